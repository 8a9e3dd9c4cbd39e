"""Locating the fitted columns in new data, for `predict` and the exported models."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from kdask.core.errors import DataError
from kdask.core.formatting import format_quoted


@dataclass(frozen=True)
class FittedColumns:
    """The names and positions of the columns that the clusters were fitted on."""

    width: int  # the number of features in a row
    names: tuple[str, ...] | None = None  # of the feature columns; includes default labels 0, 1, 2
    positions: tuple[int, ...] | None = None  # None if they were all the columns, or not recorded
    input_column_count: int | None = None  # how many columns the input had
    has_embedding: bool = (
        False  # an embedding is among them, so there are fewer columns than features
    )
    metadata_columns: tuple[str, ...] = ()  # metadata columns that the transforms need

    @classmethod
    def from_selection(
        cls, names: Sequence[str] | None, selection: Sequence[str | int] | None, width: int
    ) -> FittedColumns:
        """Build the record from the fitted `names` and the `columns` argument, `selection`."""
        positions = tuple(position for position in selection or () if isinstance(position, int))
        return cls(
            width, tuple(names or ()) or None, positions if len(positions) == width else None
        )

    def select_columns(
        self, values: Sequence[int], attributes: Iterable[str] = ()
    ) -> FittedColumns:
        """Keep the feature columns at indices `values`, and require the columns `attributes`.

        An embedding is kept whole.
        """
        if self.has_embedding or list(values) == list(range(self.width)):
            return replace(self, metadata_columns=tuple(attributes))
        fit_indices = self.positions or range(self.width)
        return replace(
            self,
            width=len(values),
            names=self.names and tuple(self.names[i] for i in values),
            positions=tuple(fit_indices[i] for i in values),
            metadata_columns=tuple(attributes),
        )


def match_columns(fitted: FittedColumns, names: Sequence[str] | None, count: int) -> Sequence[int]:
    """Return the positions of the `fitted` feature columns among `count` columns called `names`.

    Columns are matched by name if both sides have names, and otherwise by position. Raises
    `DataError` if they are missing, or if the match is ambiguous.
    """
    fit_indices = fitted.positions or range(fitted.width)
    # The labels 0, 1, 2 and so on that a frame gets by default say no more than positions do.
    fitted_named = fitted.names is not None and list(fitted.names) != list(map(str, fit_indices))
    named = names is not None and list(names) != list(map(str, range(count)))
    if names is not None and fitted.names is not None:
        if fitted_named:
            by_name = named or (_are_integers(fitted.names) and set(fitted.names) <= set(names))
        else:
            by_name = named and _are_integers(names)
        if by_name:
            return _match_by_name(fitted.names, names, fit_indices)
    if names is not None and _are_integers(names) and list(names) != sorted(names, key=int):
        raise DataError(
            f"The clusters were fitted on columns without labels, and this frame's are "
            f"{format_quoted(map(int, names))}: they could be matched by label or by position. "
            "Pass "
            "df.sort_index(axis=1) for the first, or df.to_numpy() for the second."
        )
    return _match_by_position(fitted, count, fitted_named)


def _are_integers(names: Sequence[str]) -> bool:
    """Return whether every name is the text of an integer."""
    return all(name.removeprefix("-").isdecimal() for name in names)


def _match_by_name(
    expected: Sequence[str], names: Sequence[str], fit_indices: Sequence[int]
) -> Sequence[int]:
    """Return the position in `names` of each `expected` name.

    Duplicate names are accepted only at their `fit_indices`.
    """
    name_counts = Counter(names)
    if missing := [name for name in expected if not name_counts[name]]:
        raise DataError(
            f"The clusters were fitted on columns that this data lacks: {format_quoted(missing)}. "
            f"It has {format_quoted(names)}."
        )
    if repeated := [
        name for name, repeats in Counter(expected).items() if max(repeats, name_counts[name]) > 1
    ]:
        if list(names) == list(expected):
            return range(len(names))
        if max(fit_indices) < len(names) and [names[position] for position in fit_indices] == list(
            expected
        ):
            return fit_indices
        raise DataError(f"Columns share a name, so {format_quoted(repeated)} cannot be told apart.")
    index_by_name = {name: position for position, name in enumerate(names)}
    return [index_by_name[name] for name in expected]


def _match_by_position(fitted: FittedColumns, count: int, fitted_named: bool) -> Sequence[int]:
    """Return the positions in data that has either all the input's columns or only the fitted."""
    as_fitted_only = range(count) if count == fitted.width else None
    as_full_input = None
    if fitted.positions and not fitted.has_embedding:
        in_bounds = all(-count <= position < count for position in fitted.positions)
        if in_bounds and fitted.input_column_count in (None, count):
            as_full_input = [position % count for position in fitted.positions]
    if as_full_input and as_fitted_only and as_full_input != list(as_fitted_only) and fitted_named:
        raise DataError(
            f"The clusters were fitted on {format_quoted(fitted.names or ())}, which is not the "
            "order "
            "that their table had. This data has no column names, so it could be in either. "
            "Pass a frame with those names."
        )
    if (positions := as_full_input or as_fitted_only) is not None:
        return positions
    names_text = f" ({format_quoted(fitted.names or ())})" if fitted_named else ""
    total_text = (
        f" of {fitted.input_column_count:,}"
        if fitted.positions and fitted.input_column_count
        else ""
    )
    hint = " For a single row, pass [row]." if count == 1 else ""
    raise DataError(
        f"The clusters were fitted on {fitted.width:,} columns{names_text}{total_text}, and this "
        f"data has {count:,}.{hint}"
    )
