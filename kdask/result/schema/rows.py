"""The schema of the sampled rows, which a file holds only with `include_rows=True`."""

from typing import Literal

from msgspec import Struct

from kdask.result.schema.arrays import (
    EncodedArray,
    decode_floats,
    decode_integers,
    decode_labels,
    decode_positive_floats,
    encode_array,
    encode_labels,
)
from kdask.result.stored_sample import MISSING, SampleColumn, StoredSample


class RowColumnSection(Struct):
    """A `SampleColumn`."""

    name: str
    type: Literal["number", "boolean", "category", "text", "id"]
    clustered: bool
    logged: bool
    categories: tuple[str, ...]
    last_is_pooled: bool
    values: EncodedArray


class RowsSection(Struct):
    """A `StoredSample`."""

    indices: EncodedArray
    weights: EncodedArray
    points: EncodedArray
    residuals: EncodedArray
    labels: dict[str, EncodedArray]
    columns: list[RowColumnSection]


def encode_rows(sample: StoredSample) -> RowsSection:
    """Return the section for `sample`."""
    return RowsSection(
        indices=encode_array(sample.row_indices),
        weights=encode_array(sample.weights),
        points=encode_array(sample.points),
        residuals=encode_array(sample.residuals),
        labels=encode_labels(sample.labels),
        columns=[
            RowColumnSection(
                name=column.name,
                type=column.kind,
                clustered=column.clustered,
                logged=column.logged,
                categories=column.categories,
                last_is_pooled=column.pooled,
                values=encode_array(column.values),
            )
            for column in sample.columns
        ],
    )


def decode_rows(section: RowsSection, row_count: int, k_values: list[int]) -> StoredSample:
    """Return the sample in `section`, checking it against `row_count` and `k_values`."""
    if not row_count:
        raise ValueError("rows must not be empty")
    shape = (row_count,)
    return StoredSample(
        row_indices=decode_integers(section.indices, "row indices", shape, MISSING),
        weights=decode_positive_floats(section.weights, "row weights", shape),
        points=decode_floats(section.points, "row points", (row_count, None)),
        residuals=decode_floats(section.residuals, "row residuals", shape),
        labels=decode_labels(section.labels, "row labels", shape, k_values),
        columns=tuple(_decode_column(column, row_count) for column in section.columns),
    )


def _decode_column(section: RowColumnSection, row_count: int) -> SampleColumn:
    """Return the column in `section`, checking that it has `row_count` values."""
    name, shape = f"column {section.name!r}", (row_count,)
    return SampleColumn(
        name=section.name,
        kind=section.type,
        clustered=section.clustered,
        values=decode_floats(section.values, name, shape, finite=False)
        if section.type in ("number", "boolean")
        else decode_integers(section.values, name, shape, MISSING, len(section.categories)),
        categories=section.categories,
        logged=section.logged,
        pooled=section.last_is_pooled,
    )
