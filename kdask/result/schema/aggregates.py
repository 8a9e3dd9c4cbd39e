"""The schema of the aggregates that describe the candidates."""

from typing import Annotated, Any, Literal, cast

import numpy as np
from msgspec import Meta, Struct

from kdask.core.types import Floats
from kdask.result.aggregates import CandidateSummary, JointContingency
from kdask.result.column_summary import ColumnSummary, build_category_summary
from kdask.result.distances import TAIL_LEVELS, DistanceSummary
from kdask.result.parts import ClusterChanges
from kdask.result.projection import GRID_MAX, SILHOUETTE_QUANTILES, Projection2D, ProjectionAxis
from kdask.result.raster import RasterMap
from kdask.result.schema.arrays import (
    Count,
    EncodedArray,
    Number,
    decode_floats,
    decode_integers,
    decode_labels,
    decode_number,
    encode_array,
    encode_labels,
    encode_number,
)
from kdask.result.stored_sample import MISSING


class NumericColumnSection(Struct, tag_field="type", tag="numeric"):
    """A numeric `ColumnSummary`."""

    name: str
    clustered: bool
    statistic: Literal["median", "mean", "share"]
    overall: Number
    spread: Number
    values: EncodedArray
    margins: EncodedArray
    effect_sizes: EncodedArray
    codes: tuple[int, int] | None = None


class CategoricalColumnSection(Struct, tag_field="type", tag="categorical"):
    """A categorical `ColumnSummary`, from whose shares the modes are recomputed."""

    name: str
    clustered: bool
    categories: Annotated[list[str], Meta(min_length=1)]
    last_is_pooled: bool
    overall_shares: EncodedArray
    shares: EncodedArray
    margins: EncodedArray


class ProfileSection(Struct):
    """A `CandidateSummary` and the stability of its clusters."""

    stability: EncodedArray
    columns: list[NumericColumnSection | CategoricalColumnSection]
    keywords: list[tuple[str, list[list[str]]]]
    example_labels: EncodedArray
    example_rows: EncodedArray


class DistancesSection(Struct):
    """One candidate's distances from rows to their centers, after preprocessing."""

    medians: EncodedArray
    outlier_radii: EncodedArray
    tail_fractions: EncodedArray


class ChangesSection(Struct):
    """The change in each cluster of an updated result."""

    statuses: tuple[Literal["kept", "moved", "new", "gone"], ...]
    earlier_shares: EncodedArray
    shifts: EncodedArray


class AxisSection(Struct):
    """A `ProjectionAxis`."""

    column: str | None
    scaled: bool
    logged: bool
    variance_fraction: float | None = None


class ProjectionSection(Struct):
    """A `Projection2D`."""

    axes: Annotated[list[AxisSection], Meta(min_length=1, max_length=2)]
    extent: EncodedArray
    centers: EncodedArray
    bin_labels: EncodedArray
    bin_weights: EncodedArray
    bin_means: EncodedArray
    bin_deviations: EncodedArray
    row_count: Count
    omitted_row_count: Count
    silhouette_quantiles: EncodedArray | None
    mean_silhouette: float | None


class ContingencySection(Struct):
    """A `JointContingency`. The keys of `labels` are the candidates."""

    labels: dict[str, EncodedArray]
    weights: EncodedArray


class RasterSection(Struct):
    """A `RasterMap`. The keys of `labels` are the candidates."""

    labels: dict[str, EncodedArray]
    input_shape: Annotated[tuple[Count, ...], Meta(min_length=2)]
    axis_names: tuple[str, str]
    complete: bool


def encode_profile(summary: CandidateSummary, stability: Floats) -> ProfileSection:
    """Return the section for one candidate's `summary` and (k,) `stability`."""
    return ProfileSection(
        stability=encode_array(stability),
        columns=[_encode_column(column) for column in summary.columns],
        keywords=list(summary.keywords.items()),
        example_labels=encode_array(summary.example_labels),
        example_rows=encode_array(summary.example_rows),
    )


def decode_summary(section: ProfileSection, k: int) -> CandidateSummary:
    """Return the summary in `section`, checking that it has `k` clusters."""
    if any(len(words) != k for _, words in section.keywords):
        raise ValueError(f"keywords at k = {k} must have one list for each cluster")
    labels = decode_integers(section.example_labels, f"example labels at k = {k}", (None,), stop=k)
    return CandidateSummary(
        columns=tuple(_decode_column(column, k) for column in section.columns),
        keywords=dict(section.keywords),
        example_labels=labels,
        example_rows=decode_integers(section.example_rows, "example rows", labels.shape),
    )


def encode_distances(summary: DistanceSummary) -> DistancesSection:
    """Return the section of `summary`."""
    return DistancesSection(
        encode_array(summary.medians),
        encode_array(summary.outlier_radii),
        encode_array(summary.tail_fractions),
    )


def decode_distances(section: DistancesSection, k: int) -> DistanceSummary:
    """Return the distances of candidate `k`."""
    medians, radii = (
        decode_floats(array, f"distances at k = {k}", (k,))
        for array in (section.medians, section.outlier_radii)
    )
    fractions = decode_floats(section.tail_fractions, "tail fractions", (len(TAIL_LEVELS), k))
    return DistanceSummary(medians, radii, fractions)


def encode_changes(changes: ClusterChanges) -> ChangesSection:
    """Return the section of `changes`."""
    arrays = encode_array(changes.earlier_shares), encode_array(changes.shifts)
    return ChangesSection(changes.statuses, *arrays)


def decode_changes(section: ChangesSection, k_values: list[int]) -> ClusterChanges:
    """Return the changes of a result, which must have one candidate."""
    if k_values != [k := len(section.statuses)]:
        raise ValueError("changes must have one status for each cluster of the only candidate")
    return ClusterChanges(
        section.statuses,
        decode_floats(section.earlier_shares, "earlier shares", (k,)),
        decode_floats(section.shifts, "center shifts", (k,), finite=False),
    )


def encode_projection(projection: Projection2D) -> ProjectionSection:
    """Return the section for `projection`."""
    quantiles = projection.silhouette_quantiles
    return ProjectionSection(
        axes=[
            AxisSection(axis.column, axis.scaled, axis.logged, axis.variance_fraction)
            for axis in projection.axes
        ],
        extent=encode_array(projection.extent),
        centers=encode_array(projection.centers),
        bin_labels=encode_array(projection.bin_labels),
        bin_weights=encode_array(projection.bin_weights),
        bin_means=encode_array(projection.bin_means),
        bin_deviations=encode_array(projection.bin_deviations),
        row_count=projection.row_count,
        omitted_row_count=projection.omitted_row_count,
        silhouette_quantiles=None if quantiles is None else encode_array(quantiles),
        mean_silhouette=projection.mean_silhouette,
    )


def decode_projection(section: ProjectionSection, k: int) -> Projection2D:
    """Return the projection in `section`, checking that it has `k` clusters."""
    name, width, quantiles = f"projection at k = {k}", len(section.axes), None
    labels = decode_integers(section.bin_labels, f"labels of the {name}", (None,), stop=k)
    means, deviations = (
        decode_integers(array, f"bins of the {name}", (len(labels), width), stop=GRID_MAX + 1)
        for array in (section.bin_means, section.bin_deviations)
    )
    if section.silhouette_quantiles is not None:
        shape = k, len(SILHOUETTE_QUANTILES)
        quantiles = decode_floats(section.silhouette_quantiles, "silhouettes", shape, finite=False)
    return Projection2D(
        axes=tuple(
            ProjectionAxis(axis.column, axis.scaled, axis.logged, axis.variance_fraction)
            for axis in section.axes
        ),
        extent=decode_floats(section.extent, f"extent of the {name}", (2, width)),
        centers=decode_floats(section.centers, f"centers of the {name}", (k, width), finite=False),
        bin_labels=labels,
        bin_weights=decode_floats(section.bin_weights, f"weights of the {name}", labels.shape),
        bin_means=means,
        bin_deviations=deviations,
        row_count=section.row_count,
        omitted_row_count=section.omitted_row_count,
        silhouette_quantiles=quantiles,
        mean_silhouette=section.mean_silhouette,
    )


def encode_contingency(table: JointContingency) -> ContingencySection:
    """Return the section for `table`."""
    return ContingencySection(encode_labels(table.labels), encode_array(table.weights))


def decode_contingency(section: ContingencySection, k_values: list[int]) -> JointContingency:
    """Return the table in `section`, checking that it covers `k_values`."""
    weights = decode_floats(section.weights, "contingency weights", (None,))
    labels = decode_labels(section.labels, "contingency labels", weights.shape, k_values)
    return JointContingency(labels, weights)


def encode_raster(raster: RasterMap) -> RasterSection:
    """Return the section for `raster`."""
    vertical, horizontal = raster.axis_names
    labels = encode_labels(raster.labels)
    return RasterSection(labels, raster.shape, (vertical, horizontal), raster.complete)


def decode_raster(section: RasterSection, k_values: list[int]) -> RasterMap:
    """Return the map in `section`, checking that it covers `k_values`."""
    labels = decode_labels(section.labels, "raster labels", (None, None), k_values, MISSING)
    return RasterMap(labels, section.input_shape, section.axis_names, section.complete)


def _encode_column(column: ColumnSummary) -> NumericColumnSection | CategoricalColumnSection:
    """Return the section for `column`."""
    if categories := column.categories:
        return CategoricalColumnSection(
            name=column.name,
            clustered=column.clustered,
            categories=[category.name for category in categories],
            last_is_pooled=categories[-1].pooled,
            overall_shares=encode_array(np.array([category.overall for category in categories])),
            shares=encode_array(np.column_stack([category.shares for category in categories])),
            margins=encode_array(column.margins),
        )
    return NumericColumnSection(
        name=column.name,
        clustered=column.clustered,
        statistic=cast(Any, column.statistic),
        overall=encode_number(column.overall),
        spread=encode_number(column.spread),
        values=encode_array(column.values),
        margins=encode_array(column.margins),
        effect_sizes=encode_array(column.effect_sizes),
        codes=column.codes,
    )


def _decode_column(
    section: NumericColumnSection | CategoricalColumnSection, k: int
) -> ColumnSummary:
    """Return the column summary in `section`, checking that it has `k` clusters."""
    name = f"column {section.name!r} at k = {k}"
    margins = decode_floats(section.margins, name, (k,), finite=False)
    if isinstance(section, CategoricalColumnSection):
        width = len(section.categories)
        return build_category_summary(
            section.name,
            section.clustered,
            section.categories,
            section.last_is_pooled,
            decode_floats(section.shares, name, (k, width), finite=False),
            decode_floats(section.overall_shares, name, (width,)),
            margins,
        )
    return ColumnSummary(
        name=section.name,
        statistic=section.statistic,
        clustered=section.clustered,
        values=decode_floats(section.values, name, (k,), finite=False),
        margins=margins,
        overall=decode_number(section.overall),
        effect_sizes=decode_floats(section.effect_sizes, name, (k,), finite=False),
        spread=decode_number(section.spread),
        codes=section.codes,
    )
