"""The error for a measurement that is stored as text, without which k may be wrong."""

from typing import TYPE_CHECKING, Any

import numpy as np

from kdask.core.errors import DataError
from kdask.core.options import Options
from kdask.core.types import Ints
from kdask.preprocessing.roles import LOW_CARDINALITY, Inference, infer_marginal_role

if TYPE_CHECKING:
    import pyarrow as pa

# A currency before a number, or a unit after it.
AFFIX = (
    r"^\s*[A-Z]{3} |\s([a-zµ°][A-Za-z/²]{0,6}|[A-Z]{1,3})\s*$|(kg|g|mm|cm|km|m|lbs?|ml|°[CF]?)\s*$"
)
IP_ADDRESS = r"^\d+(\.\d+){3}$"
# With this fraction of leading zeros, or of cells such as "C536379", digits are codes.
MIN_CODE_FRACTION = 0.02


def check_no_numeric_text(
    table: "pa.Table | None", metadata: dict[str, Inference], row_indices: Ints, options: Options
) -> None:
    """Raise `DataError` if a string column of the sampled `table` holds a measurement."""
    for name in table.column_names if table is not None else ():
        column = table[name] if table is not None else None
        is_candidate = metadata[name].role in ("text", "category", "code", "id")
        if not is_candidate or name in (*(options.describe or ()), options.id_column):
            continue
        if example := _find_example(name, column, row_indices):
            raise DataError(
                f"Numbers are held as text in {name!r}, such as {example!r}. To cluster them, "
                "remove units and other text, and use pandas.to_numeric. Or leave the column out, "
                "with columns= or describe=."
            )


def _find_example(name: str, column: Any, row_indices: Ints) -> str | None:
    """Return a cell of `column`, preferably no number, if the column holds a measurement."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from kdask.io.tables import numeric_text as parsing
    from kdask.io.tables.categorical_text import is_categorical
    from kdask.io.tables.csv.cells import CODE

    if column.type != pa.string():
        return None
    text = column.drop_null()
    if 2 * parsing.count_matches(text, r"^\W*([A-Z]{3} )?\d") <= len(text):
        return None
    digits = pc.replace_substring_regex(text, AFFIX, "")
    numbers = parsing.parse_numbers(digits, parsing.infer_decimal_mark(digits) or ".").values
    others, values = text.filter(numbers.is_null()), numbers.to_numpy()
    code_count = parsing.count_matches(text, rf"^\s*0\d+\s*$|^\+|{IP_ADDRESS}|{CODE}")
    if 2 * len(others) > len(text) or code_count > max(2, MIN_CODE_FRACTION * len(text)):
        return None
    example = (others if len(others) else text)[0].as_py()
    if len(numbers.drop_null().unique()) <= LOW_CARDINALITY:
        return example if len(others) and not is_categorical(text) else None
    extremes = np.array([np.nanmin(values), np.nanmax(values)])
    indices = row_indices[: len(column)][column.is_valid().to_numpy()]
    role, reason, _ = infer_marginal_role(name, values, extremes, indices)
    is_formatted = 2 * parsing.count_matches(text, r"[.,%\p{Sc}a-z]") > len(text)
    # Short uniform integers may be a code, unless they have units or text among them.
    is_uniform = reason == "code_distribution" and len(others) and extremes[1] < 10_000
    return (
        example
        if role == "clustered"
        or reason == "mostly_constant"
        or is_uniform
        or (is_formatted and reason != "name")
        else None
    )
