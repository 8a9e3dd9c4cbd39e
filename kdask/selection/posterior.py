"""The model's distribution over k, and the candidates that it favors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from kdask.core.types import Bools, Floats, Ints

MAX_ALTERNATIVES = 3
# An alternative must add this much to the expected best adjusted Rand index of the shortlist.
MIN_ALTERNATIVE_GAIN = 0.002
# From this probability on, k = 1 is an alternative.
MIN_SINGLE_PROBABILITY = 0.1


@dataclass(frozen=True, eq=False)
class KPosterior:
    """What the model infers for each k > 1 of the grid, independently of the candidates."""

    k_values: Ints  # (n,) in ascending order
    probabilities: Floats  # (n,) that each k is good
    single_probability: float  # that the data is one cluster
    logits: Floats  # (n,) their softmax is the probability that each fit is the best
    similarity: Floats  # (n, n) adjusted Rand index between the fits
    is_separated: Bools  # (n,) whether density valleys separate all clusters of each fit
    is_level: Bools  # (n,) whether each fit is a level of nested clusters
    max_preferred_k: float = np.inf  # larger k count only if there is no other candidate
    is_exact: bool = False  # the valley test decided the estimate, with high confidence
    single_k: int = 1  # the k that `single_probability` is for: 1 plus any rare clusters

    def add_clusters(self, count: int) -> KPosterior:
        """Return this distribution with `count` more clusters in every fit."""
        return replace(
            self,
            k_values=self.k_values + count,
            max_preferred_k=self.max_preferred_k + count,
            single_k=self.single_k + count,
        )

    def interpolate_probabilities(self, candidates: Sequence[int]) -> Floats:
        """Return the probability of each of `candidates`: linear in ln k, and 1/k past the grid."""
        k_values = np.append(self.single_k, self.k_values)
        probabilities = np.append(self.single_probability, self.probabilities)
        inside: Floats = np.interp(np.log(candidates), np.log(k_values), probabilities, left=0.0)
        return inside * np.minimum(1, k_values[-1] / np.asarray(candidates))

    def choose_candidate(self, candidates: Sequence[int], estimated_k: int) -> int:
        """Return the best of the ascending `candidates`, which lack `estimated_k`.

        A candidate's score is its expected agreement with the best fit inside their range, plus
        that with the best fit overall. k = 1 is chosen only if it is the only candidate.
        """
        candidates = [k for k in candidates if k > 1] or [1]
        weights = self._condition_on_range(candidates[0], candidates[-1])
        weights += self._condition_on_range(1, np.inf)
        scores = np.interp(np.log(candidates), np.log(self.k_values), self.similarity @ weights)
        # Below a separated estimate, candidates that only merge its clusters come first.
        separated = self.k_values[self.is_separated]
        only_merges = np.isin(candidates, separated) & (candidates[-1] < estimated_k in separated)
        # Candidates beyond the grid tie, and the one nearest to the estimate is the best of them.
        distances = np.abs(np.log(np.array(candidates) / estimated_k))
        return candidates[np.lexsort((distances, -scores, ~only_merges))[0]]

    def list_alternatives(self, k: int, candidates: Sequence[int]) -> list[int]:
        """Return the `candidates` that most raise the expected best agreement beside `k`.

        One cluster comes first if it is plausible, and coarser levels of nested clusters last.
        Those levels are the only alternatives to an exact count.
        """
        others = np.array([other for other in candidates if other > 1 and other != k], np.int64)
        is_plausible = self.single_probability >= MIN_SINGLE_PROBABILITY
        alternatives = [self.single_k] * (is_plausible and k != self.single_k in candidates)
        weights, similarity = self._condition_on_range(1, np.inf), np.maximum(self.similarity, 0)
        covered = similarity[self._find_nearest(k)] * (k > self.single_k)
        # Among candidates that share their nearest fit, the one nearest to it comes first.
        nearest = self._find_nearest(others)
        order = np.argsort(np.abs(others - self.k_values[nearest]), kind="stable")
        others, similarity = others[order], similarity[nearest[order]]
        while len(others) and len(alternatives) < MAX_ALTERNATIVES and not self.is_exact:
            gains = np.maximum(similarity - covered, 0) @ weights
            if gains.max() < MIN_ALTERNATIVE_GAIN:
                break
            alternatives.append(int(others[gains.argmax()]))
            covered = np.maximum(covered, similarity[gains.argmax()])
        levels = self.k_values[self.is_level & (self.k_values < k) & np.isin(self.k_values, others)]
        return list(dict.fromkeys(alternatives + levels.tolist()))[:MAX_ALTERNATIVES]

    def _condition_on_range(self, min_k: float, max_k: float) -> Floats:
        """Return the (n,) probability that each fit is the best, given `min_k` <= k <= `max_k`."""
        bounds = np.clip([min_k, min(max_k, self.max_preferred_k)], min_k, self.k_values[-1])
        first, last = self._find_nearest(bounds)
        weights = np.zeros(len(self.logits))
        weights[first : last + 1] = softmax(self.logits[first : last + 1])
        return weights

    def _find_nearest(self, k: int | Ints | Floats) -> Ints:
        """Return the index in `k_values` that is nearest in ln k to each of `k`."""
        indices: Ints = np.abs(np.log(np.divide.outer(k, self.k_values))).argmin(axis=-1)
        return indices
