"""The schema of the fitted preprocessing, which is all that prediction needs beside the centers."""

from typing import Annotated, Any, Literal, cast

import numpy as np
from msgspec import Meta, Struct

from kdask.io.matching import FittedColumns
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.preprocessing.rows import RowFilter
from kdask.preprocessing.scaler import Scaler
from kdask.preprocessing.summary import PreprocessingSummary, Reason
from kdask.preprocessing.transforms import Transform
from kdask.preprocessing.transforms.components import Components
from kdask.preprocessing.transforms.cyclic import Cyclic
from kdask.preprocessing.transforms.dense import Densify
from kdask.preprocessing.transforms.impute import Impute
from kdask.preprocessing.transforms.logarithm import Logarithm
from kdask.preprocessing.transforms.missing_codes import MissingCodes
from kdask.preprocessing.transforms.normalize import NormalizeCounts, NormalizeZScore
from kdask.preprocessing.transforms.one_hot import OneHot
from kdask.preprocessing.transforms.sphere import Sphere
from kdask.result.schema.arrays import (
    Count,
    EncodedArray,
    decode_floats,
    decode_integers,
    decode_positive_floats,
    encode_array,
)

type Names = tuple[str, ...]
type RoleCode = Literal[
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


class DensifyStep(Struct, tag_field="step", tag="densify"):
    """Converts sparse rows to dense rows."""


class LogStep(Struct, tag_field="step", tag="log"):
    """Takes the logarithm of `columns`, with `offsets`."""

    columns: EncodedArray
    offsets: EncodedArray


class ImputeStep(Struct, tag_field="step", tag="impute"):
    """Fills missing values from the nearest of `donors`."""

    donors: EncodedArray
    scale: EncodedArray


class SphereStep(Struct, tag_field="step", tag="sphere"):
    """Maps latitude and longitude to the unit sphere."""

    latitude_index: Annotated[int, Meta(ge=0, le=1)]
    longitude_index: Annotated[int, Meta(ge=0, le=1)]
    min_longitude: float


class OneHotStep(Struct, tag_field="step", tag="one_hot"):
    """Appends an indicator per category, and weights the features."""

    categories: list[tuple[str, Names]]  # pairs, since the order of the columns matters
    weights: EncodedArray


class PcaStep(Struct, tag_field="step", tag="pca"):
    """Projects `columns` onto principal `axes`."""

    columns: EncodedArray
    mean: EncodedArray
    scale: EncodedArray
    axes: EncodedArray
    explained_variance_ratio: float


class MissingCodesStep(Struct, tag_field="step", tag="missing_codes"):
    columns: EncodedArray
    codes: EncodedArray


class NormalizeCountsStep(Struct, tag_field="step", tag="normalize_counts"):
    total: Annotated[float, Meta(gt=0)]


class NormalizeZScoreStep(Struct, tag_field="step", tag="normalize_zscore"):
    """Gives each row mean 0 and standard deviation 1."""


class CyclicStep(Struct, tag_field="step", tag="cyclic"):
    columns: EncodedArray
    periods: EncodedArray
    radii: EncodedArray
    origins: EncodedArray


type Step = (
    MissingCodesStep
    | NormalizeCountsStep
    | NormalizeZScoreStep
    | CyclicStep
    | DensifyStep
    | LogStep
    | ImputeStep
    | SphereStep
    | OneHotStep
    | PcaStep
)


class InputSection(Struct):
    """The columns that new data must have."""

    feature_count: Count
    feature_names: Names | None
    feature_indices: tuple[int, ...] | None
    column_count: Count | None
    has_embedding: bool
    categorical_columns: Names


class RowFilterSection(Struct):
    """A `RowFilter`."""

    missing: Literal["raise", "drop", "impute"]
    reject_zero_rows: bool
    column_labels: tuple[str | int, ...] | None


class ScalerSection(Struct):
    """A `Scaler`."""

    mean: EncodedArray
    scale: EncodedArray
    metric: Literal["euclidean", "cosine"]
    feature_names: Names | None


class ColumnRolesSection(Struct):
    """A `PreprocessingSummary`."""

    roles: list[tuple[str, RoleCode]]
    clustered: Names
    center_columns: Names | None
    described: Names
    logged: Names
    categorical: Names
    id_column: str | None
    standardized: bool
    on_sphere: bool
    reduced: bool
    reasons: list[tuple[str, Reason]] = []
    cyclic: Names = ()
    normalized: bool = False


class PreprocessingSection(Struct):
    """A `Preprocessor`."""

    input: InputSection
    row_filter: RowFilterSection
    steps: list[Step]
    scaler: ScalerSection
    columns: ColumnRolesSection


def encode_preprocessing(preparation: Preprocessor) -> PreprocessingSection:
    """Return the parts of `preparation` that apply to new data."""
    columns, row_filter = preparation.columns, preparation.row_filter
    scaler, summary = preparation.scaler, preparation.summary
    return PreprocessingSection(
        input=InputSection(
            feature_count=columns.width,
            feature_names=columns.names,
            feature_indices=columns.positions,
            column_count=columns.input_column_count,
            has_embedding=columns.has_embedding,
            categorical_columns=columns.metadata_columns,
        ),
        row_filter=RowFilterSection(
            cast(Any, row_filter.missing), row_filter.reject_zero_rows, row_filter.names
        ),
        steps=[_encode_step(transform) for transform in preparation.transforms],
        scaler=ScalerSection(
            mean=encode_array(scaler.mean),
            scale=encode_array(scaler.scale),
            metric="cosine" if scaler.metric == "cosine" else "euclidean",
            feature_names=scaler.names,
        ),
        columns=ColumnRolesSection(
            roles=list(summary.roles.items()),
            clustered=summary.clustered,
            center_columns=summary.names,
            described=summary.described,
            logged=summary.logged,
            categorical=summary.categorical,
            id_column=summary.id_column,
            standardized=summary.standardized,
            on_sphere=summary.on_sphere,
            reduced=summary.reduced,
            reasons=list(summary.reasons.items()),
            cyclic=summary.cyclic,
            normalized=summary.normalized,
        ),
    )


def decode_preprocessing(section: PreprocessingSection) -> Preprocessor:
    """Return the preprocessing for new data, or raise `ValueError` if its shapes do not match."""
    source, row_filter, columns = section.input, section.row_filter, section.columns
    width, transforms = source.feature_count, []
    for step in section.steps:
        transform, width = _decode_step(step, width)
        transforms.append(transform)
    preparation = Preprocessor(
        columns=FittedColumns(
            width=source.feature_count,
            names=source.feature_names,
            positions=source.feature_indices,
            input_column_count=source.column_count,
            has_embedding=source.has_embedding,
            metadata_columns=source.categorical_columns,
        ),
        row_filter=RowFilter(
            cast(Any, row_filter.missing), row_filter.reject_zero_rows, row_filter.column_labels
        ),
        scaler=Scaler(
            decode_floats(section.scaler.mean, "scaler mean", (width,)),
            decode_positive_floats(section.scaler.scale, "scaler scale", (width,)),
            section.scaler.metric,
            section.scaler.feature_names,
        ),
        summary=PreprocessingSummary(
            roles=dict(columns.roles),
            clustered=columns.clustered,
            names=columns.center_columns,
            described=columns.described,
            logged=columns.logged,
            categorical=columns.categorical,
            id_column=columns.id_column,
            standardized=columns.standardized,
            on_sphere=columns.on_sphere,
            reduced=columns.reduced,
            reasons=dict(columns.reasons),
            cyclic=columns.cyclic,
            normalized=columns.normalized,
        ),
        transforms=tuple(transforms),
    )
    center_width = preparation.inverse_transform(np.zeros((1, width))).shape[1]
    if columns.center_columns and len(columns.center_columns) != center_width:
        raise ValueError(f"center_columns must have {center_width} names")
    return preparation


def _encode_step(transform: Transform) -> Step:
    """Return the step for `transform`."""
    match transform:
        case Densify():
            return DensifyStep()
        case MissingCodes():
            return MissingCodesStep(encode_array(transform.columns), encode_array(transform.codes))
        case NormalizeCounts():
            return NormalizeCountsStep(transform.total)
        case NormalizeZScore():
            return NormalizeZScoreStep()
        case Cyclic():
            arrays = transform.columns, transform.periods, transform.radii, transform.origins
            return CyclicStep(*map(encode_array, arrays))
        case Logarithm():
            return LogStep(encode_array(transform.columns), encode_array(transform.offsets))
        case Impute():
            return ImputeStep(encode_array(transform.donors), encode_array(transform.scale))
        case Sphere():
            return SphereStep(transform.latitude, transform.longitude, transform.min_longitude)
        case OneHot():
            categories = [(name, tuple(values)) for name, values in transform.categories.items()]
            return OneHotStep(categories, encode_array(transform.weights))
        case Components():
            arrays = transform.columns, transform.mean, transform.scale, transform.axes
            columns, mean, scale, axes = map(encode_array, arrays)
            return PcaStep(columns, mean, scale, axes, transform.explained_variance_ratio)
    raise TypeError(f"The result schema has no step for {type(transform).__name__}.")


def _decode_step(step: Step, width: int) -> tuple[Transform, int]:
    """Return the transform for rows of `width` features, and the width of its output."""
    match step:
        case DensifyStep():
            return Densify(), width
        case MissingCodesStep():
            columns = decode_integers(step.columns, "missing_codes columns", (None,), stop=width)
            codes = decode_floats(step.codes, "missing_codes codes", columns.shape)
            return MissingCodes(columns, codes), width
        case NormalizeCountsStep():
            return NormalizeCounts(step.total), width
        case NormalizeZScoreStep():
            return NormalizeZScore(), width
        case CyclicStep():
            columns = decode_integers(step.columns, "cyclic columns", (None,), stop=width)
            periods = decode_positive_floats(step.periods, "cyclic periods", columns.shape)
            radii = decode_positive_floats(step.radii, "cyclic radii", columns.shape)
            origins = decode_floats(step.origins, "cyclic origins", columns.shape)
            return Cyclic(columns, periods, radii, origins), width + len(columns)
        case LogStep():
            columns = decode_integers(step.columns, "log columns", (None,), stop=width)
            offsets = decode_positive_floats(step.offsets, "log offsets", columns.shape)
            return Logarithm(columns, offsets), width
        case ImputeStep():
            donors = decode_floats(step.donors, "impute donors", (None, width))
            scale = decode_positive_floats(step.scale, "impute scale", (width,))
            if not len(donors):
                raise ValueError("impute donors must not be empty")
            return Impute(donors, scale), width
        case SphereStep():
            if width != 2 or step.latitude_index == step.longitude_index:
                raise ValueError("the sphere step needs one latitude and one longitude column")
            return Sphere(step.latitude_index, step.longitude_index, step.min_longitude), 3
        case OneHotStep():
            width += sum(len(values) for _, values in step.categories)
            weights = decode_floats(step.weights, "one_hot weights", (width,))
            return OneHot(dict(step.categories), weights), width
        case PcaStep():
            columns = decode_integers(step.columns, "pca columns", (None,), stop=width)
            mean = decode_floats(step.mean, "pca mean", columns.shape)
            scale = decode_positive_floats(step.scale, "pca scale", columns.shape)
            axes = decode_floats(step.axes, "pca axes", (len(columns), None))
            ratio = step.explained_variance_ratio
            return Components(width, columns, mean, scale, axes, ratio), axes.shape[1]
