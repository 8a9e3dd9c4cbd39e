"""Which of the input's columns are clustered, and the configuration of their transforms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kdask.core.batch import Batch
from kdask.core.errors import DataError
from kdask.core.formatting import format_quoted
from kdask.core.options import Options
from kdask.core.types import Floats, Ints
from kdask.preprocessing import anomalies, names
from kdask.preprocessing.column_statistics import ColumnStatistics
from kdask.preprocessing.input_schema import InputSchema
from kdask.preprocessing.numeric_text import check_no_numeric_text
from kdask.preprocessing.roles import Inference, infer_metadata_role, infer_numeric_roles
from kdask.preprocessing.transforms import PreprocessingConfig
from kdask.preprocessing.transforms.normalize import are_raw_counts
from kdask.preprocessing.transforms.one_hot import find_associated_categories
from kdask.preprocessing.units import infer_scaling, is_long_tailed

# Roles and units are inferred from this many sampled rows, and about this many values.
INFERENCE_ROWS, INFERENCE_VALUES = 4096, 2**20
# With more columns of one unit, such as pixels, one with few values is no category.
MATRIX_COLUMNS = 32
# An array's column is taken for the row index only if it equals that in this many rows.
MIN_INDEXED_ROWS = 100


@dataclass(frozen=True)
class ColumnRoles:
    """Each column's role, and the transforms of those that are clustered."""

    inferences: dict[str, Inference]
    selected_indices: tuple[int, ...] | None  # of the clustered numeric columns; None is all
    config: PreprocessingConfig
    has_ambiguous_units: bool = False

    @property
    def feature_indices(self) -> Sequence[int]:
        """The indices of the clustered numeric columns."""
        count = self.config.numeric_count
        return range(count) if self.selected_indices is None else self.selected_indices


def infer_column_roles(
    schema: InputSchema,
    sample: Batch,
    row_indices: Ints,
    statistics: ColumnStatistics,
    options: Options,
) -> ColumnRoles:
    """Infer the roles from `sample`, whose rows are at `row_indices` of the input."""
    width, table = schema.columns.width, sample.metadata_columns
    is_dense = isinstance(sample.features, np.ndarray)
    row_count = int(np.clip(INFERENCE_VALUES // max(width, 1), 256, INFERENCE_ROWS))
    values, metadata = sample.features[:row_count], dict[str, Inference]()
    if table is not None:
        table = table.slice(0, INFERENCE_ROWS)
        for name in table.column_names:
            metadata[name] = infer_metadata_role(name, table[name], row_indices[:INFERENCE_ROWS])
    metadata |= dict.fromkeys(schema.skipped_columns, Inference("unsupported", "type"))
    if schema.id_column is not None:
        metadata[schema.id_column] = Inference("id", "requested")
    categories = tuple(name for name in schema.requested or () if name in metadata)
    if dates := [name for name in categories if metadata[name].role == "date"]:
        raise DataError(
            f"columns names dates: {format_quoted(dates)}. To cluster by one, make it a number of "
            f"days: pandas.to_datetime(df[{dates[0]!r}]).sub(pandas.Timestamp('2000')).dt.days."
        )
    codes = []
    is_narrow = width <= anomalies.MAX_CODE_COLUMNS and schema.kind != "embedding"
    if is_dense and is_narrow and options.standardize is None and not are_raw_counts(values):
        codes = anomalies.find_missing_codes(values)
        values = values.astype(np.float64)
        for index, code in codes:
            values[values[:, index] == code, index] = np.nan

    config = PreprocessingConfig(options, bool(options.standardize), categorical_columns=categories)
    selected, numeric = list(range(width)), dict[int, Inference]()
    if schema.kind == "table":
        values = anomalies.mask_outliers(values)
        extremes = np.column_stack([statistics.minimum, statistics.maximum])
        for index, _ in codes:
            extremes[index] = np.nanmin(values[:, index]), np.nanmax(values[:, index])
        numeric = _infer_table_roles(schema, values, extremes, row_indices[:row_count], options)
        if schema.requested is None:
            check_no_numeric_text(table, metadata, row_indices, options)
            categories = _select_columns(schema, sample, numeric, metadata, options)
            selected = [index for index in selected if numeric[index].is_clustered]
            anomalies.check_no_totals_row(sample.features[:row_count], selected, statistics)
        flags = [i for i, index in enumerate(selected) if numeric[index].role == "yes/no"]
        binary_indices = () if options.standardize is False else tuple(flags)
        multimodal = tuple(
            i for i, index in enumerate(selected) if numeric[index].reason == "modes"
        )
        config = replace(config, binary_indices=binary_indices, categorical_columns=categories)
        config = replace(config, multimodal_indices=multimodal)
    elif schema.kind == "array" and schema.requested is None and options.standardize is not False:
        numeric = dict.fromkeys(_find_row_indices(values, row_indices), Inference("id", "serial"))
        selected = [index for index in selected if index not in numeric]

    config = replace(
        config,
        numeric_count=len(selected),
        missing_codes=tuple((selected.index(i), code) for i, code in codes if i in selected),
    )
    values = values if len(selected) == width else values[:, selected]
    config, is_ambiguous = _configure_transforms(config, schema, selected, values)
    inferences = {str(schema.get_column_name(index)): item for index, item in numeric.items()}
    selected_indices = None if len(selected) == width else tuple(selected)
    return ColumnRoles(inferences | metadata, selected_indices, config, is_ambiguous)


def _infer_table_roles(
    schema: InputSchema, values: Floats, extremes: Floats, row_indices: Ints, options: Options
) -> dict[int, Inference]:
    """Return the role of each numeric column of a table, by index."""
    labels: list[str | None] = list(schema.names or [None] * len(extremes))
    results = dict(enumerate(infer_numeric_roles(labels, values, extremes, row_indices)))
    by_values = ("few_values", "two_values", "mostly_constant", "code_distribution")
    optional = [i for i, item in results.items() if item.reason in by_values and item.role != "id"]
    measured = [index for index, item in results.items() if item.role == "clustered"]
    varying = sorted({*measured, *optional})
    labeled = schema.names and [schema.names[index] for index in varying]
    is_matrix = len(measured) > MATRIX_COLUMNS and (
        are_raw_counts(values[:, varying])
        or not infer_scaling(labeled, values[:, varying]).standardize
    )
    if is_matrix or (labeled and len(labeled) > 1 and names.names_share_unit(labeled)):
        results |= dict.fromkeys(varying, Inference("clustered", "shared_unit"))
    cyclic = schema.find_columns("period", dict(options.period or ()), range(len(labels)))
    for index in cyclic if schema.requested is None else results:
        is_id = (
            results[index].role == "id"
            and len(schema.requested or ()) == schema.columns.input_column_count
        )
        role = results[index].role if results[index].role == "yes/no" else "clustered"
        results[index] = Inference(role, "requested", is_ambiguous=is_id)
    return results


def _select_columns(
    schema: InputSchema,
    sample: Batch,
    numeric: dict[int, Inference],
    metadata: dict[str, Inference],
    options: Options,
) -> tuple[str, ...]:
    """Mark the categories to cluster in `numeric` and `metadata`, and return those of `metadata`.

    Beside measurements, these are the categories that are associated with each other.
    """
    flags = [index for index, item in numeric.items() if item.role == "yes/no"]
    categories = [
        name
        for name, item in metadata.items()
        if item.role in ("category", "yes/no") and name not in (options.describe or ())
    ]
    associated = find_associated_categories(sample, flags, categories)
    if not any(item.is_clustered for item in numeric.values()):
        varying = [i for i, item in numeric.items() if item.role not in ("empty", "yes/no")]
        uniform = [i for i in varying if numeric[i].role in ("number", "code")]
        uniform = [i for i in uniform if numeric[i].reason == "code_distribution"]
        if (flags or categories) and (associated or not uniform):
            associated = [*flags, *categories]
        elif remaining := uniform or [i for i in varying if numeric[i].reason != "name"]:
            numeric |= dict.fromkeys(remaining, Inference("clustered", "measurement"))
        else:
            roles = {schema.get_column_name(i): item for i, item in numeric.items()} | metadata
            listed = ", ".join(f"{name!r} ({item.role})" for name, item in [*roles.items()][:12])
            raise DataError(
                f"No column holds numbers or categories to cluster: {listed}. Convert numeric text "
                "with pandas.to_numeric, or turn free text into an embedding column."
            )
    numeric |= {i: Inference("yes/no", "categorical") for i in flags if i in associated}
    categories = [name for name in categories if name in associated]
    metadata |= {name: Inference(metadata[name].role, "categorical") for name in categories}
    return tuple(categories)


def _find_row_indices(values: Floats, row_indices: Ints) -> list[int]:
    """Return an array's columns that count its rows from 0 or 1, if other columns vary."""
    if not isinstance(values, np.ndarray) or len(values) < MIN_INDEXED_ROWS:
        return []
    values = values[:MIN_INDEXED_ROWS]
    offsets = values - row_indices[:MIN_INDEXED_ROWS, None]
    is_index = (offsets == 0).all(axis=0) | (offsets == 1).all(axis=0)
    return np.flatnonzero(is_index).tolist() if (values != values[0])[:, ~is_index].any() else []


def _configure_transforms(
    config: PreprocessingConfig, schema: InputSchema, selected: list[int], values: Floats
) -> tuple[PreprocessingConfig, bool]:
    """Complete `config` for the `selected` columns, and return whether units are ambiguous."""
    options, is_ambiguous, periods = config.options, False, dict(config.options.period or ())
    if (options.log or periods) and not isinstance(values, np.ndarray):
        raise DataError("log and period do not apply to sparse data. For logarithms: x.log1p().")
    cyclic = dict(
        zip(schema.find_columns("period", periods, selected), periods.values(), strict=True)
    )
    is_default = options.standardize is None and options.log is None and not periods
    normalize = options.normalize
    if normalize is None and is_default and options.metric == "euclidean":
        normalize = "counts" if not config.categorical_columns and are_raw_counts(values) else None
    logged = []
    if options.log is True:
        logged = [index for index, column in enumerate(values.T) if is_long_tailed(column)]
    elif options.log:
        logged = sorted(set(schema.find_columns("log", options.log, selected)))
    if schema.kind == "table" and options.standardize is None and not normalize:
        numbers = [index for index in range(len(selected)) if index not in config.binary_indices]
        labels = schema.names and [schema.names[selected[index]] for index in numbers]
        if labels and len(selected) == len(labels) == 2 and not config.categorical_columns:
            for order in ((0, 1), (1, 0)) if options.metric == "euclidean" else ():
                patterns = zip((names.LATITUDE, names.LONGITUDE), order, strict=True)
                is_named = all(names.match_name(pattern, labels[i]) for pattern, i in patterns)
                is_in_range = not (abs(values[:, order]) > (90, 360)).any()
                if is_named and is_in_range and not (logged or cyclic):
                    return replace(config, sphere_indices=order), False
        standardize, is_logged, is_ambiguous = infer_scaling(labels, values[:, numbers])
        config = replace(config, standardize=standardize or 0 < len(logged) < len(numbers))
        if options.log is None:
            logged = [index for index, flag in zip(numbers, is_logged, strict=True) if flag]
    log_indices = tuple(index for index in logged if index not in cyclic)
    config = replace(config, normalize=normalize or None, log_indices=log_indices, periods=cyclic)
    return config, is_ambiguous
