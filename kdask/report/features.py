"""The columns that distinguish a cluster from all rows, and from its nearest neighbor."""

from dataclasses import dataclass

import numpy as np

from kdask.core.types import Floats
from kdask.result.column_summary import CategoryShares, ColumnSummary
from kdask.result.profile import Profile

# A feature distinguishes a cluster from this effect size on, or from this many standard errors
# if that is larger.
MIN_EFFECT_SIZE, MIN_Z_SCORE = 0.4, 3.0
# A category describes a cluster if it has this share of the cluster's rows.
MIN_CATEGORY_SHARE = 0.45
# It also does if the cluster has that share of the category's rows, and the category has at least
# this share of the cluster and this lift over its share of all rows.
MIN_SUBGROUP_SHARE, MIN_SUBGROUP_LIFT = 0.05, 2.5
# Weight of the effect sizes of columns that were not clustered.
DESCRIBED_WEIGHT = 0.85
# Neighbors differ less than a cluster and all rows do, so a smaller difference counts.
MIN_CONTRAST = 0.1
MAX_FEATURES = 8


@dataclass(frozen=True, slots=True)
class Feature:
    """A column, or one category of a column, scored for one cluster."""

    column: ColumnSummary
    category: CategoryShares | None
    score: float  # the size of the difference from all rows; 0 if it is not significant
    contrast: float  # the size of the difference from the nearest cluster


class FeatureRanking:
    """Scores each of `columns`, and each of their categories, for the clusters of `profile`."""

    def __init__(self, profile: Profile, columns: list[ColumnSummary]) -> None:
        self._features = [
            (column, category)
            for column in columns
            for category in column.categories or (None,)
            if not (category and category.pooled)
        ]
        neighbors, row_counts = profile.neighbors, np.maximum(profile.sizes, 1)
        scores, contrasts = np.zeros((2, len(self._features), len(row_counts)), np.float32)
        for index, (column, category) in enumerate(self._features):
            weight = 1.0 if column.clustered else DESCRIBED_WEIGHT
            if category:
                shares = category.shares
                scores[index] = weight * _score_category(category, profile.shares)
                differences = 2 * (shares - shares[neighbors]) * (shares >= MIN_CATEGORY_SHARE)
            else:
                scores[index] = weight * np.abs(column.effect_sizes)
                differences = np.abs(column.effect_sizes - column.effect_sizes[neighbors])
            # Clustered columns differ by construction; the others must exceed sampling noise.
            noise = 0 if column.clustered else np.sqrt(1 / row_counts + 1 / row_counts[neighbors])
            is_significant = differences >= np.maximum(MIN_CONTRAST, MIN_Z_SCORE * noise)
            contrasts[index] = np.where(is_significant, weight * differences, 0)
        # A cluster that has most of the rows is near their mean, however far it is from the others.
        scores /= np.sqrt(1 - profile.shares + 1 / row_counts.sum())
        thresholds = np.clip(MIN_Z_SCORE / np.sqrt(row_counts), MIN_EFFECT_SIZE, 1.0)
        self._scores = np.where(scores >= thresholds, scores, 0).T.copy()
        self._contrasts = contrasts.T.copy()

    def get_features(self, cluster: int, max_count: int = MAX_FEATURES) -> list[Feature]:
        """Return the features that distinguish `cluster` from all rows, by descending score."""
        scores = self._scores[cluster]
        indices = np.argsort(-scores, kind="stable")[:max_count]
        return [self._build_feature(cluster, index) for index in indices if scores[index] > 0]

    def get_contrast(self, cluster: int) -> Feature | None:
        """Return the feature in which `cluster` differs most from its nearest neighbor, if any."""
        contrasts = self._contrasts[cluster]
        return self._build_feature(cluster, contrasts.argmax()) if contrasts.any() else None

    def _build_feature(self, cluster: int, index: np.intp) -> Feature:
        """Return the feature at `index` with its scores for `cluster`."""
        score, contrast = self._scores[cluster, index], self._contrasts[cluster, index]
        return Feature(*self._features[index], float(score), float(contrast))


def _score_category(category: CategoryShares, cluster_shares: Floats) -> Floats:
    """Return how well a category distinguishes each cluster, on the scale of an effect size."""
    shares, overall = category.shares, category.overall
    # The cap stops a rare category, whose deviation is small, from dominating.
    effect_sizes = np.minimum(category.effect_sizes, 2 * (shares - overall))
    # A cluster may contain several whole categories, as a topic contains its subtopics.
    is_contained = shares * cluster_shares >= MIN_CATEGORY_SHARE * overall
    is_subgroup = is_contained & (shares >= max(MIN_SUBGROUP_SHARE, MIN_SUBGROUP_LIFT * overall))
    subgroup_scores = is_subgroup * (MIN_EFFECT_SIZE / DESCRIBED_WEIGHT + shares)
    return np.maximum(subgroup_scores, effect_sizes * (shares >= MIN_CATEGORY_SHARE))
