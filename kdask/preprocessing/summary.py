"""What preprocessing did with each column: codes, and the documented strings made from them."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

type Role = Literal[
    "clustered",
    "number",
    "category",
    "yes/no",
    "id",
    "code",
    "date",
    "text",
    "constant",
    "empty",
    "unsupported",
]
type Reason = Literal[
    "measurement",
    "dependent",
    "modes",
    "shared_unit",
    "categorical",
    "requested",
    "not_selected",
    "single_value",
    "two_values",
    "few_values",
    "many_values",
    "mostly_constant",
    "serial",
    "code_distribution",
    "date_digits",
    "time_range",
    "unique_text",
    "words",
    "type",
    "name",
]
type Treatment = Literal[
    "unchanged", "transformed", "categorical", "spherical", "described", "excluded"
]

# For each treatment, the value in `dict(rec.preparation)` and the heading in the summary.
TREATMENT_TEMPLATES: dict[Treatment, tuple[str, str]] = {
    "unchanged": ("clustered as it is", "Clustered unchanged"),
    "transformed": ("clustered ({})", "Clustered ({})"),
    "categorical": ("clustered as a category", "Clustered as a category"),
    "spherical": ("clustered on the sphere, in km", "Clustered on the sphere, in km"),
    "described": ("describes the clusters", "Describing the clusters"),
    "excluded": ("left out ({})", "Left out"),
}
EXCLUSION_REASONS: dict[Role, str] = {
    "id": "ID",
    "code": "code",
    "date": "date",
    "text": "free text",
    "constant": "constant",
    "empty": "empty",
    "unsupported": "a list, struct or other object",
}
REASON_TEXTS: dict[Reason, str] = {
    "measurement": "its values are distributed like a measurement",
    "dependent": "it varies with other measurements",
    "modes": "its values have several separate modes",
    "shared_unit": "it has the unit of the other columns",
    "categorical": "it is associated with other categories, or the table has no measurement",
    "requested": "an option names it",
    "not_selected": "it is a number beside the columns that are clustered",
    "single_value": "it has at most one distinct value",
    "two_values": "it has two values",
    "few_values": "it has few distinct values",
    "many_values": "it is text with too many distinct values for a category",
    "mostly_constant": "it is mostly one value, and no measurement varies with it",
    "serial": "it counts the rows, or repeats less often than a measurement would",
    "code_distribution": "its values are uniform or erratic, and no measurement varies with it",
    "date_digits": "its values spell dates",
    "time_range": "its values are in the range of timestamps",
    "unique_text": "it is text that never repeats",
    "words": "it holds sentences",
    "type": "its data type",
    "name": "its name, as its values allow either role",
}
# The single name for the columns of an array, which are all treated alike.
ALL_COLUMNS = "all columns"
# A line of the summary lists this many columns, and counts the rest.
MAX_LISTED_NAMES = 8


@dataclass(frozen=True)
class PreprocessingSummary:
    """The input's columns by name. Those of a frame without names go by their indices."""

    roles: dict[str, Role]  # an array's columns have none
    clustered: tuple[str, ...]
    names: tuple[str, ...] | None  # of the centers' columns
    described: tuple[str, ...] = ()
    logged: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()  # clustered as categories
    id_column: str | None = None
    standardized: bool = False
    on_sphere: bool = False
    reduced: bool = False
    reasons: dict[str, Reason] = field(default_factory=dict)
    cyclic: tuple[str, ...] = ()
    normalized: bool = False  # row by row

    @cached_property
    def descriptions(self) -> dict[str, str]:
        """The documented string for each column."""
        return {
            name: TREATMENT_TEMPLATES[treatment][0].format(detail)
            for name, (treatment, detail) in self._get_treatments().items()
        }

    def format_lines(self) -> list[str]:
        """Return one sentence for each group of columns with the same treatment."""
        groups = defaultdict(list)
        for name, key in self._get_treatments().items():
            groups[key].append(name)
        lines, exclusions = [], []
        for treatment, detail in sorted(groups, key=lambda key: key[0] == "described"):
            names = _format_names(groups[treatment, detail])
            if treatment == "excluded":
                exclusions.append(f"{names} ({detail})")
            else:
                lines.append(f"{TREATMENT_TEMPLATES[treatment][1].format(detail)}: {names}.")
        if exclusions:
            lines.append(f"{TREATMENT_TEMPLATES['excluded'][1]}: {'; '.join(exclusions)}.")
        return lines

    def _get_treatments(self) -> dict[str, tuple[Treatment, str]]:
        """Return each column's treatment, and the argument of its template."""
        described = set(self.described)
        treatments = {name: self._get_clustered_treatment(name) for name in self.clustered}
        for name, role in self.roles.items():
            reason = EXCLUSION_REASONS.get(role, "not asked for")
            treatments.setdefault(
                name, ("described", "") if name in described else ("excluded", reason)
            )
        return treatments

    def _get_clustered_treatment(self, name: str) -> tuple[Treatment, str]:
        if name in self.categorical:
            return "categorical", ""
        if self.on_sphere:
            return "spherical", ""
        steps = ["logarithm"] * (name in self.logged) + ["normalized by row"] * self.normalized
        steps += ["cyclic"] * (name in self.cyclic) + ["standardised"] * self.standardized
        steps += ["leading components"] * self.reduced
        return "transformed" if steps else "unchanged", ", then ".join(steps)


def _format_names(names: list[str]) -> str:
    # A terminal would execute the control characters in a name.
    listed = [
        name if name.isprintable() and name else repr(name) for name in names[:MAX_LISTED_NAMES]
    ]
    omitted_count = len(names) - len(listed)
    return ", ".join(listed) + (f" and {omitted_count:,} more" if omitted_count else "")
