"""The top-level documents: a result, and the parts of an exported model."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from msgspec import Meta, Struct

from kdask.core.options import CRITERIA, Options
from kdask.core.types import Ints
from kdask.result.aggregates import Aggregates
from kdask.result.aggregation import (
    get_contingency,
    get_distances,
    get_projection,
    get_stability,
    get_summaries,
)
from kdask.result.parts import CandidateClusters, FeatureStatistics, RecommendedEstimate, RunInfo
from kdask.result.record import ResultRecord
from kdask.result.schema import FORMAT_VERSION
from kdask.result.schema.aggregates import (
    ChangesSection,
    ContingencySection,
    DistancesSection,
    ProfileSection,
    ProjectionSection,
    RasterSection,
    decode_changes,
    decode_contingency,
    decode_distances,
    decode_projection,
    decode_raster,
    decode_summary,
    encode_changes,
    encode_contingency,
    encode_distances,
    encode_profile,
    encode_projection,
    encode_raster,
)
from kdask.result.schema.arrays import (
    Count,
    EncodedArray,
    Number,
    decode_floats,
    decode_integers,
    encode_array,
    encode_number,
)
from kdask.result.schema.preprocessing import (
    PreprocessingSection,
    decode_preprocessing,
    encode_preprocessing,
)
from kdask.result.schema.rows import RowsSection, decode_rows, encode_rows

RESULT_KIND = "kdask.Recommendation"
PREPROCESSOR_KIND = "kdask.ExportedPreprocessor"
KMEANS_KIND = "kdask.ExportedKMeans"

type ConfidenceCode = Literal["high", "medium", "low"]


class EstimateSection(Struct):
    """A `RecommendedEstimate`."""

    k: int
    confidence: ConfidenceCode
    alternatives: list[int]
    reason: str


class RunSection(Struct):
    """A `RunInfo`."""

    version: str
    data: str
    executor: str
    sample_rows: Count
    passes: Count
    seconds: float


class FeaturesSection(Struct):
    """The clustered features, after the transforms and before scaling."""

    names: tuple[str, ...] | None
    selection: tuple[str | int, ...] | None
    mean: EncodedArray
    std: EncodedArray
    type: Literal["columns", "series", "embedding", "sparse"] = "columns"
    raster_names: tuple[str, ...] = ()


class CandidateSection(Struct):
    """The clusters and the aggregates of one k."""

    k: Annotated[int, Meta(ge=1)]
    centers: EncodedArray  # after preprocessing
    sizes: EncodedArray
    profile: ProfileSection | None = None
    projection: ProjectionSection | None = None
    distances: DistancesSection | None = None
    weights: EncodedArray | None = None  # the totals of `sample_weight`
    names: list[tuple[Count, str]] = []  # pairs of a cluster and its name


class ResultDocument(Struct, tag_field="kind", tag=RESULT_KIND):
    """A result file."""

    format: int
    k: int
    confidence: ConfidenceCode
    alternatives: list[int]
    reason: str
    picks: dict[str, int | None]
    notes: list[str]
    n_rows: Count
    scores: dict[str, list[Number]]  # the columns of the public table, and "k"
    total_inertia: float
    run: RunSection
    options: dict[str, Any]  # the public arguments of `recommend`, which `Options` validates
    features: FeaturesSection
    preprocessing: PreprocessingSection
    candidates: list[CandidateSection]
    separated: bool | None = None  # for other readers; kdask derives it from `scores`
    recommended: EstimateSection | None = None  # if the user chose another k
    sampled_row_count: Count = 0
    example_columns: tuple[str, ...] = ()
    contingency: ContingencySection | None = None
    raster: RasterSection | None = None
    changes: ChangesSection | None = None
    parent: ResultDocument | None = None
    parents: EncodedArray | None = None
    rows: RowsSection | None = None


class PreprocessorDocument(Struct, tag_field="kind", tag=PREPROCESSOR_KIND):
    """The `FittedPreprocessor` of an exported model."""

    format: int
    preprocessing: PreprocessingSection
    unwritten: Literal["raise", "drop", "keep"]
    feature_dim: str | int | tuple[str | int, ...] | None
    library: Literal["sklearn", "dask_ml"]


class KMeansDocument(Struct, tag_field="kind", tag=KMEANS_KIND):
    """What kdask adds to scikit-learn's `KMeans`, whose own state is pickled as usual."""

    format: int
    preprocessor: PreprocessorDocument | None


type Document = ResultDocument | PreprocessorDocument | KMeansDocument


def encode_scores(scores: pd.DataFrame) -> dict[str, list[Number]]:
    """Return the columns of the score table, starting with its index as "k"."""
    table = scores.rename_axis("k").reset_index()
    return {name: list(map(encode_number, table[name].tolist())) for name in table.columns}


def encode_record(rec: ResultRecord, include_rows: bool) -> ResultDocument:
    """Return the document of `rec`, computing the aggregates that are not cached yet."""
    aggregates, estimate, run, features = rec.aggregates, rec.recommended, rec.run, rec.columns
    candidates, k_values, contingency = [], list(rec.clusters), get_contingency(rec)
    for k, summary in zip(k_values, get_summaries(rec, k_values), strict=True):
        clusters = rec.clusters[k]
        projection, distances = get_projection(rec, k), get_distances(rec, k)
        candidates.append(
            CandidateSection(
                k=k,
                centers=encode_array(clusters.centers),
                sizes=encode_array(clusters.sizes),
                weights=None if clusters.weights is None else encode_array(clusters.weights),
                names=sorted(clusters.names.items()),
                profile=encode_profile(summary, get_stability(rec, k)) if summary else None,
                projection=encode_projection(projection) if projection else None,
                distances=encode_distances(distances) if distances else None,
            )
        )
    return ResultDocument(
        format=FORMAT_VERSION,
        k=rec.k,
        confidence=rec.confidence,
        separated=rec.separated,
        alternatives=rec.alternatives,
        reason=rec.reason,
        picks=rec.picks,
        notes=rec.notes,
        n_rows=rec.n_rows,
        scores=encode_scores(rec.scores),
        total_inertia=rec.total_inertia,
        run=RunSection(
            run.version, run.data, run.executor, run.sample_rows, run.passes, run.seconds
        ),
        options=asdict(rec.options),
        features=FeaturesSection(
            names=features.names,
            selection=features.selection,
            mean=encode_array(features.mean),
            std=encode_array(features.std),
            type=aggregates.feature_kind,
            raster_names=aggregates.feature_names,
        ),
        preprocessing=encode_preprocessing(rec.preparation),
        candidates=candidates,
        recommended=EstimateSection(
            estimate.k, estimate.confidence, estimate.alternatives, estimate.reason
        )
        if estimate
        else None,
        sampled_row_count=aggregates.sampled_row_count,
        example_columns=aggregates.example_columns,
        contingency=encode_contingency(contingency) if contingency else None,
        parent=encode_record(rec.parent, include_rows) if rec.parent else None,
        parents=None if rec.parents is None else encode_array(rec.parents),
        changes=encode_changes(rec.cluster_changes) if rec.cluster_changes else None,
        raster=encode_raster(aggregates.raster) if aggregates.raster else None,
        rows=encode_rows(rec.sample) if include_rows and rec.sample else None,
    )


def decode_record(document: ResultDocument) -> ResultRecord:
    """Return the record in `document`, or raise `ValueError` if its parts are inconsistent."""
    _validate_candidates(document)
    preparation = decode_preprocessing(document.preprocessing)
    options, features, run = Options(**document.options), document.features, document.run
    width, k_values = len(preparation.scaler.mean), [item.k for item in document.candidates]
    if preparation.scaler.metric != options.metric:
        raise ValueError("the scaler and the options have different metrics")
    if features.names is not None and len(features.names) != width:
        raise ValueError(f"features must have {width} names")
    estimate, rows = document.recommended, document.rows
    return ResultRecord(
        k=document.k,
        confidence=document.confidence,
        alternatives=document.alternatives,
        reason=document.reason,
        recommended=RecommendedEstimate(
            estimate.k, estimate.confidence, estimate.alternatives, estimate.reason
        )
        if estimate
        else None,
        picks=document.picks,
        notes=document.notes,
        n_rows=document.n_rows,
        scores=_decode_scores(document.scores),
        total_inertia=document.total_inertia,
        run=RunInfo(run.version, run.data, run.executor, run.sample_rows, run.passes, run.seconds),
        options=options,
        columns=FeatureStatistics(
            names=features.names,
            selection=features.selection,
            mean=decode_floats(features.mean, "feature means", (width,)),
            std=decode_floats(features.std, "feature deviations", (width,)),
        ),
        preparation=preparation,
        clusters={item.k: _decode_clusters(item, width) for item in document.candidates},
        aggregates=_decode_aggregates(document, k_values),
        parent=decode_record(document.parent) if document.parent else None,
        parents=_decode_parents(document),
        cluster_changes=decode_changes(document.changes, k_values) if document.changes else None,
        sample=decode_rows(rows, document.sampled_row_count, k_values) if rows else None,
    )


def _validate_candidates(document: ResultDocument) -> None:
    """Raise `ValueError` unless the estimates, scores and profiles match the candidates."""
    k_values = [item.k for item in document.candidates]
    estimates = (document, document.recommended or document)
    if unknown := {k for item in estimates for k in (item.k, *item.alternatives)} - set(k_values):
        raise ValueError(f"k = {min(unknown)} is recommended but is not a candidate")
    if document.scores.get("k") != k_values or k_values != sorted(set(k_values)):
        raise ValueError("scores must have one row for each candidate, in ascending order")
    if "inertia" not in document.scores:
        raise ValueError("scores must have the column 'inertia'")
    if not set(document.picks) <= set(CRITERIA):
        raise ValueError("picks has an unknown criterion")
    has_profiles = all(item.profile for item in document.candidates)
    if document.sampled_row_count and not (document.rows or has_profiles):
        raise ValueError("each candidate must have a profile")


def _decode_clusters(section: CandidateSection, width: int) -> CandidateClusters:
    """Return the clusters of one candidate, whose centers must have `width` features."""
    k, weights = section.k, section.weights
    if any(cluster >= k for cluster, _ in section.names):
        raise ValueError(f"names at k = {k} must be for clusters in [0, {k})")
    return CandidateClusters(
        decode_floats(section.centers, f"centers at k = {k}", (k, width)),
        decode_integers(section.sizes, f"sizes at k = {k}", (k,)),
        decode_floats(weights, f"weights at k = {k}", (k,)) if weights else None,
        dict(section.names),
    )


def _decode_parents(document: ResultDocument) -> Ints | None:
    """Return each cluster's index in the parent result, all of whose clusters must have a child."""
    if document.parent is None:
        return None
    if document.parents is None or len(document.candidates) > 1:
        raise ValueError("a nested result must have parents, and only one candidate")
    parents = decode_integers(document.parents, "parents", (document.k,))
    if not np.array_equal(np.unique(parents), np.arange(document.parent.k)):
        raise ValueError(f"parents must cover the clusters 0 to {document.parent.k - 1}")
    return parents


def _decode_scores(scores: dict[str, list[Number]]) -> pd.DataFrame:
    """Invert `encode_scores`."""
    columns = {
        name: np.array(values, np.int64 if set(map(type, values)) == {int} else np.float64)
        for name, values in scores.items()
    }
    return pd.DataFrame(columns).set_index("k")


def _decode_aggregates(document: ResultDocument, k_values: list[int]) -> Aggregates:
    """Return the aggregates of all `k_values`."""
    contingency = document.contingency
    aggregates = Aggregates(
        sampled_row_count=document.sampled_row_count,
        feature_kind=document.features.type,
        feature_names=document.features.raster_names,
        example_columns=document.example_columns,
        raster=decode_raster(document.raster, k_values) if document.raster else None,
        contingency=decode_contingency(contingency, k_values) if contingency else None,
    )
    for item in document.candidates:
        if item.profile:
            aggregates.summaries[item.k] = decode_summary(item.profile, item.k)
            aggregates.stability[item.k] = decode_floats(
                item.profile.stability, f"stability at k = {item.k}", (item.k,), finite=False
            )
        if item.distances:
            aggregates.distances[item.k] = decode_distances(item.distances, item.k)
        if item.projection:
            aggregates.projections[item.k] = decode_projection(item.projection, item.k)
    return aggregates
