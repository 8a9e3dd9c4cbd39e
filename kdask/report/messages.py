"""The wording of a run's `reason` and `notes`."""

from collections.abc import Iterable, Sequence
from typing import Any

from kdask.core.formatting import format_count
from kdask.core.options import Options
from kdask.io.source import Source
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.sampling.sample import SampleSummary
from kdask.selection.estimate import Code, Diagnostic

# A column with this fraction of the total variance determines the clusters by itself.
DOMINANT_VARIANCE_FRACTION = 0.9

# The wording of each key of `kdask.selection.inference.EVIDENCE_PREFIXES`.
EVIDENCE_NAMES = {
    "silhouette": "the silhouette and related indices",
    "elbow": "the elbow of the inertia curve",
    "gap": "the gap statistic",
    "bic": "the mixture likelihoods (BIC)",
    "modularity": "the modularity of the neighbor graph",
    "stability": "its stability across neighboring k",
    "valleys": "the depth of the density valleys",
    "sizes": "the balance of cluster sizes",
}

# A `str.format` template for each code. `_derive_fields` adds to the diagnostic's own values.
TEMPLATES: dict[str, str] = {
    Code.UNIMODAL: (
        "The valley test and the mixture likelihoods indicate unimodal data. It can still be "
        "partitioned, and the alternatives are the most useful partitions."
    ),
    Code.SEPARATED: (
        "A density valley separates each of {k} clusters from its neighbors, and the next larger k "
        "find no further mode."
    ),
    Code.BEST_RANKED: "{valley_test} k = {k} ranks highest on all criteria combined.",
    Code.DECIDING_EVIDENCE: "It is favored over k = {rival} mainly by {evidence}.",
    Code.IDENTICAL_ROWS: "All rows are identical, apart from any outliers.",
    Code.TOO_FEW_ROWS: "There are too few rows for two clusters of min_cluster_size.",
    Code.VOTE: (
        "Of the requested criteria, {votes} in {total} pick {k}. Without separation, nothing "
        "tests whether the clusters are real."
    ),
    Code.NO_VOTES: "None of the requested criteria is defined on this data.",
    Code.RARE_CLUSTERS: "{rare_clusters} compact and far from all other rows. {remainder}",
    Code.FINE_CLUSTERS: (
        "A dense sample of one region shows density valleys between many small clusters. A fit "
        "with more centers than that merges into {k:,} clusters."
    ),
    Code.SPLIT: (
        "k was chosen inside each cluster of the level above, on a sample of its own rows. Of "
        "those "
        "{parent_k:,} clusters, {split_count:,} were divided, which gives {k:,} in all."
    ),
    Code.FINER_LEVEL: (
        "There is a finer level of roughly {n_clusters:,} clusters within these. Pass depth=2 to "
        "fit it."
    ),
    Code.BEST_PARTITION_IN_RANGE: (
        "The data is unimodal. Of the candidates, k = {k} partitions it best."
    ),
    Code.BEST_IN_RANGE: (
        "The data seems to have about {n_clusters} clusters. Of the candidates, k = {k} ranks "
        "highest."
    ),
    Code.NEAREST_CANDIDATE: (
        "The data seems to have about {n_clusters} clusters, and {k} is the nearest candidate."
    ),
    Code.REFITTED_FROM_MODES: (
        "The centers were initialized from the density modes. Plain k-means reaches a lower "
        "inertia by splitting a large cluster and merging others."
    ),
    Code.LOW_SILHOUETTE: (
        "The silhouette is low: rows are barely nearer to their own cluster than to the next. "
        "Sparse data, such as short texts, also forms clusters around single columns, so consider "
        "the smaller alternatives."
    ),
    Code.MASKED_COLUMN_VALLEY: (
        "There is a clear density valley in {column}, but columns of higher variance mask it. "
        "Pass standardize=True, or leave those columns out."
    ),
    Code.MASKED_AXIS_VALLEY: (
        "There is a clear density valley along principal axis {axis}, but columns of higher "
        "variance mask it. Pass standardize=True, or leave those columns out."
    ),
    Code.DUPLICATE_ROW_CLUSTERS: "Each cluster consists of duplicates of one row.",
    Code.DISCRETE_SPLIT: (
        "At k = {k}, a split only follows the {column_kind} {column}. Its values are not "
        "clusters, so consider leaving it out."
    ),
    Code.POINT_MASS: (
        "{fraction:.0%} of one cluster's rows have exactly the value {value:g} in {column}. Such a "
        "point mass looks like a cluster. If it is a missing-value code or an imputed value, "
        'replace it with NaN and pass missing="impute" or "drop".'
    ),
    Code.DUPLICATE_ROW_MASS: (
        "{fraction:.0%} of one cluster's rows are duplicates of one row. Such a point mass looks "
        "like a cluster. If those rows are empty or imputed, leave them out."
    ),
    Code.NEAR_DUPLICATES: (
        "The rows form about {n_groups} groups of near-duplicates, like replicates of a few "
        "measurements. Each group looks like a cluster, so average any replicates."
    ),
    Code.BELOW_MIN_CLUSTER_SIZE: (
        "A group of about {row_count:,.0f} rows is separated from the others, but is below "
        "min_cluster_size. Lower that to count it."
    ),
    Code.UNIMODAL_OUTSIDE_RANGE: (
        "There seem to be no separate clusters, so these are segments of unimodal data."
    ),
    Code.OUTSIDE_RANGE: (
        "There seem to be about {n_clusters} clusters, which is not a candidate.{advice}"
    ),
}


def format_diagnostics(
    diagnostics: Iterable[Diagnostic], feature_names: Sequence[str] | None
) -> list[str]:
    """Return the message of each diagnostic. `feature_names` are those of the scaled space."""
    return [
        TEMPLATES[item.code].format_map(item.values | _derive_fields(item, feature_names))
        for item in diagnostics
    ]


def _derive_fields(diagnostic: Diagnostic, feature_names: Sequence[str] | None) -> dict[str, Any]:
    """Return the template fields that are phrases, not plain values of `diagnostic`."""
    values, fields = diagnostic.values, {}
    if "column" in values:
        fields["column"] = _format_column(feature_names, values["column"])
    match diagnostic.code:
        case Code.DISCRETE_SPLIT:
            fields["column_kind"] = "yes/no" if values["is_binary"] else "discrete"
        case Code.BEST_RANKED:
            fields["valley_test"] = (
                "Density valleys separate the clusters, but do not decide their number."
                if values["mode_count"] == values["k"]
                else "Some clusters overlap, so density valleys do not decide their number."
            )
        case Code.DECIDING_EVIDENCE:
            fields["evidence"] = " and ".join(EVIDENCE_NAMES[key] for key in values["evidence"])
        case Code.OUTSIDE_RANGE:
            fields["advice"] = " Widen k_values, or leave it out." * values["has_k_values"]
        case Code.RARE_CLUSTERS:
            sizes = ", ".join(f"{size:,.0f}" for size in values["sizes"])
            fields["rare_clusters"] = (
                f"One small cluster, of about {sizes} rows, is"
                if len(values["sizes"]) == 1
                else f"{len(values['sizes'])} small clusters, of about {sizes} rows, are"
            )
            fields["remainder"] = "As for the rest:" if values["k"] > 1 else "The rest is unimodal."
    return fields


def format_data_notes(
    source: Source,
    preprocessor: Preprocessor,
    summary: SampleSummary,
    options: Options,
    k_values: Sequence[int],
    outlier_count: int,
) -> list[str]:
    """Return the notes on dropped rows, capped candidates, outliers and a dominant column."""
    notes = list(source.notes)
    if source.nodata and (
        nodata_count := source.n_rows - summary.moments.row_count - summary.dropped_row_count
    ):
        notes.append(f"{_format_rows_were(nodata_count)} dropped as nodata.")
    if summary.dropped_row_count:
        drops_zeros = preprocessor.row_filter.reject_zero_rows
        cause = "NaN, infinity or only zeros" if drops_zeros else "NaN or infinity"
        notes.append(f"{_format_rows_were(summary.dropped_row_count)} dropped for holding {cause}.")
    if options.k_values and k_values[-1] < options.k_values[-1]:
        notes.append(
            f"Candidates are capped at k = {k_values[-1]}: the "
            f"{'data' if summary.has_all_rows else 'sample'} has only "
            f"{format_count(max(summary.distinct_row_count, k_values[-1]), 'distinct row')}"
            f"{', outliers apart' * bool(outlier_count)}."
        )
    if outlier_count:
        notes.append(
            f"{_format_rows_were(outlier_count)} far from every cluster. Such outliers get no "
            "center, but count in sizes and inertia."
        )
    variances, account = summary.variances, preprocessor.summary
    combines_features = any(transform.combines_features for transform in preprocessor.transforms)
    is_rescaled = account.standardized or account.categorical or combines_features
    if len(variances) > 1 and not is_rescaled and variances.any():
        column = int(variances.argmax())
        fraction = variances[column] / variances.sum()
        if fraction >= DOMINANT_VARIANCE_FRACTION:
            notes.append(
                f"The variance is {min(fraction, 0.99):.0%}{' or more' * bool(fraction > 0.99)} in "
                f"{_format_column(summary.scaler.names, column)}, which decides the clusters "
                "almost "
                "alone. If columns have different units, pass standardize=True."
            )
    return notes


def _format_column(names: Sequence[str] | None, index: int) -> str:
    """Return "column 'age'", or "column 3" if the columns have no names."""
    return f"column {names[index]!r}" if names else f"column {index}"


def _format_rows_were(row_count: int) -> str:
    """Return "1 row was" or "2,000 rows were"."""
    return "1 row was" if row_count == 1 else f"{row_count:,} rows were"
