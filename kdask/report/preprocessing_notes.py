"""The wording of the notes on how the input was interpreted, which precede all other notes."""

from kdask.core.formatting import format_quoted
from kdask.preprocessing.preprocessor import Preprocessor

# A `str.format` template for each code of `Preprocessor.diagnostics`.
TEMPLATES = {
    "clustered_code": (
        "Column {name!r} is clustered, but may be an ID, a code or a date, and the clusters differ "
        "without it. Name the columns to cluster in columns=."
    ),
    "excluded_number": (
        "Column {name!r} is not clustered, as it may be a code or a category, but the clusters "
        "differ with it. Name the columns to cluster in columns=."
    ),
    "excluded_duration": (
        "Column {name!r} holds durations, which are not clustered, but the clusters differ with "
        "it. Convert it to seconds with .dt.total_seconds(), or name the others in columns=."
    ),
    "ambiguous_units": (
        "Column {name!r} has the widest spread, and the values do not show whether all columns "
        "share a unit. The clusters depend on it, so pass standardize=True or standardize=False."
    ),
    "cyclic_column": (
        "Column {name!r} may be cyclic: clusters meet across its two ends. If it is, pass "
        "period={{{name!r}: {period:.7g}}}."
    ),
    "list_column": (
        "Only the list column {name!r} is clustered, but it may be no embedding, and the numeric "
        "columns form other clusters. Name the columns to cluster in columns=."
    ),
    "packed_bits": (
        "The values look like packed bits, which form other clusters once unpacked: "
        "numpy.unpackbits(x.astype('uint8'), axis=1). If they are numbers, pass standardize=False."
    ),
    "missing_code": (
        "In {names}, {codes} looks like a code for a missing value, so it is filled in from "
        "similar rows. To cluster the values as they are, pass standardize=True or "
        "standardize=False."
    ),
}


def format_preprocessing_notes(preprocessor: Preprocessor) -> list[str]:
    """Return the message of each of `preprocessor.diagnostics`."""
    notes = []
    for code, values in preprocessor.diagnostics:
        if code == "missing_code":
            names = f"column{'s' * (len(values['names']) > 1)} {format_quoted(values['names'])}"
            codes = " or ".join(f"{value:.12g}" for value in values["codes"])
            notes.append(TEMPLATES[code].format(names=names, codes=codes))
        else:
            notes.append(TEMPLATES[code].format_map(values))
    return notes
