"""The base table for formats whose column types are inferred from text, and then verified."""

import copy
from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa

from kdask.io.table import Table
from kdask.io.tables.csv.cells import ARROW_TYPES, CellCounts, ColumnType, infer_column_types

# One task scans this many bytes, in about a second. A file that cannot be split is one task.
SCAN_BYTES = 2**26


class TextTable(Table):
    """A table whose types are inferred from a sample, and corrected by a scan of all rows."""

    schema: pa.Schema
    types: dict[str, ColumnType]
    list_fields: Mapping[str, pa.Field] = {}  # of the columns that hold lists
    ambiguities: dict[str, str]  # what each column of unclear type holds

    def infer_types(
        self, sample: pa.Table, names: Sequence[str], separator: str, id_column: str | int | None
    ) -> None:
        """Set the provisional `types` of the columns `names` from a `sample` of strings."""
        inferred, self.ambiguities = infer_column_types(sample, separator)
        self.types = {name: inferred.get(name, ".") for name in names}
        if isinstance(id_column, int) and -len(names) <= id_column < len(names):
            id_column = names[id_column]
        self._id_column = id_column
        if id_column in self.types:
            self.types[str(id_column)] = "integer"

    def verify_type(self, name: str, counts: CellCounts) -> None:
        """Make column `name` text if `counts`, over all rows, include cells of another type."""
        if self.types.setdefault(name, ".") in (".", ",") and counts.is_mixed_numeric:
            self.ambiguities[name] = f"numbers, but also {counts.invalid_example!r}"
        if counts.invalid:
            self.types[name] = "verbatim" if name == self._id_column else "text"

    def build_schema(self, *, has_names: bool) -> None:
        """Set `schema`, `n_columns` and `names`. Unnamed numeric columns have only positions."""
        self.schema = pa.schema(
            self.list_fields.get(name, pa.field(name, ARROW_TYPES[column_type]))
            for name, column_type in self.types.items()
        )
        self.n_columns = len(self.types)
        has_text = pa.string() in self.schema.types
        needs_names = has_names or has_text or self.column_errors or self.list_fields
        self.names = tuple(self.types) if needs_names else None

    def with_text_columns(self, names: Collection[str]) -> Table:
        """Return a table that reads the columns `names` as text, unless they are integer IDs."""
        table = copy.copy(self)
        text_columns = [name for name in names if self.types.get(name, "integer") != "integer"]
        table.types = self.types | dict.fromkeys(text_columns, "verbatim")
        table.build_schema(has_names=False)
        table.names = self.names
        return table


def format_cell(value: object) -> str:
    """Return the text of a typed `value`, from which a number is parsed exactly."""
    if not isinstance(value, float):
        return str(value)
    text = repr(value).removesuffix(".0")
    # Next to text cells such as "1,5", the point in 1.234 would be taken to separate thousands.
    return f"{text}0" if text[-4:-3] == "." and text[-3:].isdecimal() else text
