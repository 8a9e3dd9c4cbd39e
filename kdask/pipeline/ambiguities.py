"""Cluster the sample under each other interpretation of the input, and report those that matter."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from kdask.core.batch import Batch
from kdask.core.types import Floats, Ints
from kdask.kmeans.path import fit_path
from kdask.preprocessing.alternatives import Alternative, list_alternatives
from kdask.preprocessing.anomalies import mask_outliers
from kdask.preprocessing.column_roles import ColumnRoles
from kdask.preprocessing.input_schema import InputSchema
from kdask.preprocessing.scaler import normalize_l2
from kdask.preprocessing.transforms import Transform
from kdask.preprocessing.transforms.components import Components

# The size of the comparison, which bounds it to a few milliseconds for each alternative.
COMPARED_ROWS, COMPARED_VALUES, MIN_COMPARED_ROWS = 1024, 2**18, 30
MAX_COMPARED_K, MAX_ALTERNATIVES = 10, 8
# Two partitions differ below this adjusted Rand index; below the second if k differs too.
MIN_AGREEMENT, MIN_AGREEMENT_ACROSS_K = 0.8, 0.95
# Below this simplified silhouette a partition cuts unimodal data, and any change moves its cuts.
MIN_SILHOUETTE = 0.5
# Adding an informative column lowers the silhouette by less than this, and adding noise by more.
MAX_SILHOUETTE_LOSS = 0.05


def find_ambiguities(
    schema: InputSchema,
    roles: ColumnRoles,
    transforms: Sequence[Transform],
    sample: Batch,
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the code and values of a note for each alternative under which the clusters differ.

    `sample` is in input units. Codes for a missing value always get a note.
    """
    config, table = roles.config, sample.metadata_columns
    if codes := config.missing_codes:
        names = [schema.get_column_name(roles.feature_indices[index]) for index, _ in codes]
        values = sorted({code for _, code in codes})
        yield "missing_code", {"names": list(dict.fromkeys(names)), "codes": values}
    if not isinstance(sample.features, np.ndarray) or config.sphere_indices:
        return
    count = int(np.clip(COMPARED_VALUES // max(schema.columns.width, 1), 256, COMPARED_ROWS))
    sample = Batch(0, sample.features[:count], None, None, table and table[:count])
    listed = list_alternatives(schema, roles, sample)
    if not (alternatives := list(islice(listed, MAX_ALTERNATIVES))):
        return
    points = _compute_points(roles, transforms, sample)
    is_usable = np.isfinite(points).all(axis=1)
    if is_usable.sum() < MIN_COMPARED_ROWS:
        return
    points, is_cosine = points[is_usable], config.options.metric == "cosine"
    spreads = points.std(axis=0)
    is_standardized = config.get_standardized_mask(len(spreads)) & (spreads > 0)
    points = (points - is_standardized * points.mean(axis=0)) / np.where(
        is_standardized, spreads, 1
    )
    baseline, spreads = _fit_partitions(points, is_cosine), points.std(axis=0)
    for other in alternatives:
        changed = np.delete(points, other.removed, axis=1)
        if other.added is not None:
            is_cyclic = other.code == "cyclic_column"
            scale = (
                spreads[other.removed]
                if is_cyclic
                else np.median(spreads[spreads > spreads.max() / 10])
            )
            changed = np.hstack([changed, other.added[is_usable] * scale])
        is_valid = changed.size and np.isfinite(changed).all()
        if is_valid and _has_other_clusters(other, baseline, _fit_partitions(changed, is_cosine)):
            yield other.code, other.values


def _compute_points(roles: ColumnRoles, transforms: Sequence[Transform], sample: Batch) -> Floats:
    """Return the features of `sample` before any reduction, with NaN for outliers."""
    sample = replace(sample, features=sample.features[:, roles.feature_indices])
    for transform in transforms:
        sample = sample if isinstance(transform, Components) else transform(sample)
    return mask_outliers(sample.features)


type Partitions = dict[int, tuple[float, Ints]]


def _fit_partitions(points: Floats, is_cosine: bool) -> Partitions:
    """Return the simplified silhouette and the labels of k-means for each small k."""
    from scipy.spatial.distance import cdist

    points = normalize_l2(points) if is_cosine else points
    points = points - points.mean(axis=0)
    points = np.ascontiguousarray(points / (abs(points).max() or 1), np.float32)
    k_values = range(2, min(MAX_COMPARED_K, len(points) // 10) + 1)
    fits, partitions = fit_path(points, np.ones(len(points)), k_values), {}
    for k in set(k_values).intersection(fits):
        nearest, second = np.sort(cdist(points, fits[k].centers), axis=1).T[:2]
        partitions[k] = float(1 - np.mean(nearest / np.maximum(second, 1e-30))), fits[k].labels
    return partitions


def _has_other_clusters(other: Alternative, baseline: Partitions, changed: Partitions) -> bool:
    """Return whether the best partitions of `baseline` and of `changed` conflict."""
    if not baseline or baseline.keys() != changed.keys():
        return False
    k, other_k = (max(fits, key=lambda k: fits[k][0]) for fits in (baseline, changed))
    (score, labels), (other_score, other_labels) = baseline[k], changed[other_k]
    agreement = _compute_adjusted_rand(labels, other_labels)
    if agreement >= (MIN_AGREEMENT if k == other_k else MIN_AGREEMENT_ACROSS_K):
        return False
    match other.code:
        case "packed_bits" | "list_column":  # the widths differ, so scores are not comparable
            return True
        case "cyclic_column":  # joining the ends must merge clusters, or improve them
            return other_score >= MIN_SILHOUETTE and (other_k < k or other_score > score)
        case "excluded_number":  # a column that only adds noise is rightly excluded
            return other_score > max(score - MAX_SILHOUETTE_LOSS, MIN_SILHOUETTE)
    return max(score, other_score) >= MIN_SILHOUETTE


def _compute_adjusted_rand(labels: Ints, other_labels: Ints) -> float:
    """Return the adjusted Rand index, without the second that importing scikit-learn takes."""
    both, first, second = (
        (counts * (counts - 1.0)).sum()
        for counts in map(
            np.bincount, (labels * MAX_COMPARED_K + other_labels, labels, other_labels)
        )
    )
    expected = first * second / (len(labels) * (len(labels) - 1))
    return float((both - expected) / max((first + second) / 2 - expected, 1))
