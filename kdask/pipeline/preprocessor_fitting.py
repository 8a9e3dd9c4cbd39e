"""Fit the preprocessor from the first pass's `DataSummary`."""

from dataclasses import dataclass, replace

import numpy as np

from kdask.core.batch import Batch
from kdask.core.errors import DataError
from kdask.core.formatting import format_quoted
from kdask.core.options import Options
from kdask.core.types import Bools
from kdask.kernels.compile import limit_blas_threads
from kdask.pipeline.ambiguities import find_ambiguities
from kdask.preprocessing.anomalies import RobustScale, estimate_robust_scale
from kdask.preprocessing.column_roles import ColumnRoles, infer_column_roles
from kdask.preprocessing.input_schema import InputSchema
from kdask.preprocessing.names import ID, match_name
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.preprocessing.rows import RowFilter
from kdask.preprocessing.scaler import Scaler
from kdask.preprocessing.summary import ALL_COLUMNS, PreprocessingSummary
from kdask.preprocessing.transforms import TRANSFORMS, Transform
from kdask.preprocessing.transforms.base import Names
from kdask.preprocessing.transforms.components import Components
from kdask.preprocessing.transforms.dense import MAX_DENSE_COLUMNS
from kdask.sampling.priority import SampledRows, compute_sampling_weights
from kdask.sampling.summary import DataSummary

# The roles of the columns that describe the clusters, unless `describe` names others.
DEFAULT_DESCRIBED_ROLES = ("number", "category", "yes/no")


@dataclass(frozen=True, eq=False)
class UnscaledPreprocessor:
    """Fitted transforms without their scaler, which needs the moments in feature space."""

    preprocessor: Preprocessor
    is_standardized: Bools  # (d,) the columns of feature space to standardize
    robust_scale: RobustScale | None = None  # of those columns

    def fit_scaler(self, summary: DataSummary) -> Preprocessor:
        """Return the preprocessor with its scaler fitted to `summary`, given in feature space."""
        summary.moments.check_range()
        unscaled = self.preprocessor
        scaler = summary.moments.fit_scaler(unscaled.scaler.metric, self.is_standardized)
        if self.robust_scale is not None:
            scaler = self.robust_scale.adjust(scaler, self.is_standardized)
        has_no_dropped_rows = not summary.dropped_row_count
        return replace(
            unscaled,
            scaler=replace(scaler, names=unscaled.scaler.names),
            row_filter=replace(unscaled.row_filter, assume_finite=has_no_dropped_rows),
        )


def requires_nonzero_rows(options: Options) -> bool:
    """Return whether `options` alone make all-zero rows invalid, as cosine distance does."""
    return options.metric == "cosine" and not options.standardize


def fit_unscaled_preprocessor(
    summary: DataSummary, priority_threshold: float, schema: InputSchema, options: Options
) -> UnscaledPreprocessor:
    """Infer the column roles and fit the transforms on the sample of a trimmed `summary`.

    Only rows (input units) below `priority_threshold` are used, so chunking has no effect.
    """
    sample = summary.sample.take_below(priority_threshold)
    # Values whose squares overflow are rejected later, unless a log transform reduces them.
    statistics, batch, row_indices = (
        summary.column_statistics,
        sample.to_batch(),
        sample.row_indices,
    )
    assert row_indices is not None
    with limit_blas_threads(), np.errstate(over="ignore", invalid="ignore"):
        column_roles = infer_column_roles(schema, batch, row_indices, statistics, options)
    row_filter = _build_row_filter(
        summary, schema, column_roles, is_dense=isinstance(sample.rows, np.ndarray)
    )
    transforms, transformed = _fit_transforms(sample, priority_threshold, column_roles)
    feature_count = transformed.features.shape[1]
    if not feature_count:
        raise DataError(
            "The columns to cluster are empty: "
            f"{format_quoted(column_roles.config.categorical_columns)}."
        )

    column_indices = column_roles.feature_indices
    feature_names = names = (
        tuple(schema.names[column] for column in column_indices) if schema.names else None
    )
    for transform in transforms:
        feature_names = transform.get_feature_names(feature_names)
        names = names if transform.combines_features else feature_names
    is_reduced = any(isinstance(transform, Components) for transform in transforms)
    preprocessor = Preprocessor(
        schema.columns.select_columns(
            list(column_indices), column_roles.config.categorical_columns
        ),
        row_filter,
        Scaler(np.zeros(feature_count), np.ones(feature_count), options.metric, feature_names),
        replace(_build_preprocessing_summary(schema, column_roles, names), reduced=is_reduced),
        column_roles.selected_indices,
        transforms,
    )
    # Components are fitted on standardized columns, and are not standardized again.
    is_standardized = column_roles.config.get_standardized_mask(feature_count) & (not is_reduced)
    with limit_blas_threads(), np.errstate(all="ignore"):
        robust_scale = estimate_robust_scale(transformed, is_standardized, column_roles.config)
        diagnostics = find_ambiguities(schema, column_roles, transforms, batch)
    preprocessor = replace(preprocessor, diagnostics=tuple(diagnostics))
    return UnscaledPreprocessor(preprocessor, is_standardized, robust_scale)


def derive_preprocessed_summary(
    summary: DataSummary, unscaled: UnscaledPreprocessor, sample_size: int, options: Options
) -> DataSummary | None:
    """Convert `summary` from input units to feature space, or return None if that needs a pass.

    The result has the usable rows of a sample of about `sample_size`.
    """
    preprocessor, moments = unscaled.preprocessor, summary.moments
    if any(
        transform.modifies_values(summary.column_statistics)
        for transform in preprocessor.transforms
    ):
        return None
    drops_zero_rows = preprocessor.row_filter.reject_zero_rows
    if preprocessor.selected_indices is not None:
        # An excluded column may be the reason that a row was dropped, or that it was nonzero.
        if summary.dropped_row_count or drops_zero_rows:
            return None
        moments = moments.select_columns(preprocessor.selected_indices)
    drops_missing = preprocessor.row_filter.missing == "drop"
    drops_same_rows = drops_missing and drops_zero_rows == requires_nonzero_rows(options)
    if summary.dropped_row_count and not drops_same_rows:
        return None
    moments.check_range()
    threshold = moments.get_priority_threshold(sample_size)
    if summary.priority_threshold < threshold:
        return None
    sample = summary.sample.take_below(threshold)
    row_filter = replace(preprocessor.row_filter, assume_finite=not summary.dropped_row_count)
    rows = replace(preprocessor, row_filter=row_filter).transform_batch(sample.to_batch())
    sample = replace(sample, rows=rows.batch.features, metadata_columns=None)
    usable = sample if rows.mask is None else sample.take(rows.mask)
    return DataSummary(moments, summary.column_statistics, [usable], threshold)


def drop_unused_columns(
    summary: DataSummary, schema: InputSchema, unscaled: UnscaledPreprocessor
) -> DataSummary:
    """Return `summary` without the values of columns that are neither clustered nor described.

    Numeric columns are overwritten with zeros, so that column indices stay valid.
    """
    preprocessor, sample, statistics = (
        unscaled.preprocessor,
        summary.sample,
        summary.column_statistics,
    )
    used_names = {*preprocessor.clustered, *preprocessor.described}
    if (table := sample.metadata_columns) is not None:
        names = [name for name in table.column_names if name in used_names]
        sample = replace(sample, metadata_columns=table.select(names) if names else None)
    if (clustered := preprocessor.selected_indices) is not None:
        is_used = np.array(
            [str(schema.get_column_name(i)) in used_names for i in range(schema.columns.width)]
        )
        is_used[list(clustered)] = True
        sample = replace(sample, rows=np.where(is_used, sample.rows, 0))
        if len(statistics.minimum):
            low, high = np.where(is_used, [statistics.minimum, statistics.maximum], 0)
            statistics = replace(statistics, minimum=low, maximum=high)
    return replace(summary, column_statistics=statistics, partial_samples=[sample])


def _build_row_filter(
    summary: DataSummary, schema: InputSchema, column_roles: ColumnRoles, *, is_dense: bool
) -> RowFilter:
    """Return the row filter for the clustered columns.

    Raises `DataError` at once if `summary` has missing values that the filter would reject.
    """
    config, statistics = column_roles.config, summary.column_statistics
    missing = config.options.missing
    imputable = is_dense or schema.columns.width <= MAX_DENSE_COLUMNS
    missing = "raise" if missing == "impute" and not imputable else missing
    missing = "drop" if missing == "raise" and schema.nodata else missing
    column_indices = column_roles.feature_indices
    if missing == "raise":
        incomplete = [
            column for column in sorted(statistics.missing_counts) if column in column_indices
        ]
        statistics.check_no_missing(
            incomplete,
            [schema.get_column_name(column) for column in incomplete],
            imputable=imputable,
        )
    drops_zero_rows = config.options.metric == "cosine" and not (
        config.standardize or config.categorical_columns
    )
    has_names = schema.names or schema.columns.positions or column_roles.selected_indices
    names = tuple(map(schema.get_column_name, column_indices)) if has_names else None
    return RowFilter(missing, drops_zero_rows, names)


def _fit_transforms(
    sample: SampledRows, priority_threshold: float, column_roles: ColumnRoles
) -> tuple[tuple[Transform, ...], Batch]:
    """Fit the transforms on `sample` (input units); return them and the transformed sample."""
    rows = (
        sample.rows
        if column_roles.selected_indices is None
        else sample.rows.take(column_roles.selected_indices, axis=1)
    )
    batch = Batch(
        0,
        rows,
        compute_sampling_weights(sample.weights, priority_threshold),
        None,
        sample.metadata_columns,
    )
    transforms: list[Transform] = []
    with limit_blas_threads(), np.errstate(over="ignore", invalid="ignore"):
        for transform_class in TRANSFORMS:
            if transform := transform_class.fit(batch, column_roles.config):
                transforms.append(transform)
                batch = transform(batch)
    return tuple(transforms), batch


def _build_preprocessing_summary(
    schema: InputSchema, column_roles: ColumnRoles, names: Names
) -> PreprocessingSummary:
    """Return the per-column record of the preprocessing, whose features are called `names`."""
    config, inferences = column_roles.config, column_roles.inferences
    roles = {name: inference.role for name, inference in inferences.items()}
    column_indices = column_roles.feature_indices

    def get_column_names(indices: tuple[int, ...]) -> tuple[str, ...]:
        """Return the names of the clustered numeric columns at `indices`."""
        return tuple(str(schema.get_column_name(column_indices[index])) for index in indices)

    if schema.kind == "table":
        numeric_names = get_column_names(tuple(range(len(column_indices))))
    elif schema.kind == "embedding" and schema.columns.names:
        numeric_names = schema.columns.names
    else:
        numeric_names = ("other columns" if column_roles.selected_indices else ALL_COLUMNS,)
    clustered = (*numeric_names, *config.categorical_columns)
    clustered_set = set(clustered)
    unclustered = [name for name in roles if name not in clustered_set]
    described = config.options.describe
    if described is None:
        described = tuple(name for name in unclustered if roles[name] in DEFAULT_DESCRIBED_ROLES)
    id_columns = (
        [name for name in unclustered if roles[name] == "id"] if schema.kind != "array" else []
    )
    if "id" not in roles.values():
        # With no other ID, the first column of unique names, such as "New Zealand", is the ID.
        unique = [name for name in unclustered if inferences[name].reason == "unique_text"]
        id_columns = [name for name in unique if name not in described][:1]
        roles |= dict.fromkeys(id_columns, "id")
    # An ID-like name is stronger evidence than values that happen to be unique.
    id_columns.sort(key=lambda name: not match_name(ID, name))
    return PreprocessingSummary(
        roles=roles,
        clustered=clustered,
        names=names,
        described=described,
        logged=get_column_names(config.log_indices),
        categorical=(*get_column_names(config.binary_indices), *config.categorical_columns),
        id_column=schema.id_column or next(iter(id_columns), None),
        standardized=config.standardize,
        on_sphere=config.sphere_indices is not None,
        reasons={name: inference.reason for name, inference in inferences.items()},
        cyclic=get_column_names(tuple(config.periods)),
        normalized=config.normalize is not None,
    )
