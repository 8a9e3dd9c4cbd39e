"""What is known of an input's columns before it is read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kdask.core.errors import DataError
from kdask.core.formatting import format_quoted
from kdask.io.matching import FittedColumns


@dataclass(frozen=True)
class InputSchema:
    """The kind of an input, and the names of its columns."""

    kind: str  # "table", "embedding" or "array"
    columns: FittedColumns  # of a batch's features
    names: tuple[str, ...] | None  # of those columns; a frame's 0, 1, 2 are no names
    requested: tuple[str, ...] | None  # what `columns=` named; None if it was not given
    vector_column: str | None
    id_column: str | None
    nodata: bool  # the input declares a value for empty cells, so their rows are dropped
    skipped_columns: tuple[str, ...] = ()  # those that are not read: lists, structs, images

    def get_column_name(self, index: int) -> str | int:
        """Return the name of the feature at `index`, or else its position in the input."""
        names, positions = self.names, self.columns.positions
        if self.kind == "embedding":
            return index
        return names[index] if names else positions[index] if positions else index

    def find_columns(
        self, option: str, columns: Iterable[str | int], selected: Sequence[int]
    ) -> list[int]:
        """Return the indices in `selected` of `columns`, the names or positions in `option`."""
        if not (columns := list(columns)):
            return []
        names = [str(self.get_column_name(index)) for index in selected]
        positions = self.columns.positions if self.kind != "embedding" else None
        indices: dict[str | int, int] = {name: i for i, name in enumerate(names)}
        indices |= {positions[index] if positions else index: i for i, index in enumerate(selected)}
        if unknown := [column for column in columns if column not in indices]:
            raise DataError(
                f"{option} names {format_quoted(unknown)}, and the clustered numeric columns are "
                f"{format_quoted(names)}."
            )
        return [indices[column] for column in columns]
