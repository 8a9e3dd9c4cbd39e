"""A test for a small density mode in the tail of a cluster, too rare for the sample to show.

The cluster's outer rows are oversampled. One half of them proposes a direction, and the other half,
together with the inner rows of the ordinary sample, estimates the density along it without bias.
Every projection of a log-concave or elliptical cluster is unimodal, so a valley there is a mode.
"""

from collections.abc import Iterator

import numpy as np

from kdask.core.types import Bools, Floats

# A direction is seeded from this many rows at the smallest angles, so a mode needs twice as many.
SEED_ROWS = 8
# Bounds on the work: rows among which seeds are sought, seeds, and mean-shift steps for each.
MAX_SEED_CANDIDATES, MEAN_SHIFT_STEPS = 512, 4
PROPOSING_FRACTION = 1 / 3
# Positions along the direction, as fractions of the mode's distance: where the mode's rows begin,
# where a valley is sought, and the half-width of each window.
MODE_BOUNDARY, VALLEY_POSITIONS, WINDOW_RADIUS = 0.65, (0.5, 0.6, 0.7), 0.1
# The valley's density must be below the mode's by this many standard errors.
MIN_TAIL_MODE_Z = 4.0
# A column in which this fraction of the mode's rows share one value is discrete or censored. Its
# steps look like valleys, so such columns may hold at most this fraction of the squared distance.
MAX_TIED_FRACTION = 0.25


def find_tail_mode(
    outer: Floats, outer_weights: Floats, inner: Floats, inner_weights: Floats
) -> Bools | None:
    """Return a mask of the `outer` rows that form a separate density mode, or None.

    `outer` (m, d) and `inner` (n, d) are offsets from one cluster's center, in random order, of
    sampled rows beyond and within some radius. The weights are inverse sampling probabilities.
    """
    proposing_count = int(PROPOSING_FRACTION * len(outer))
    proposing, held_out = outer[:proposing_count], outer[proposing_count:]
    if proposing_count < SEED_ROWS:
        return None
    held_out_weights = outer_weights[proposing_count:] * (len(outer) / len(held_out))
    weights = np.concatenate([held_out_weights, inner_weights])
    for offset in _propose_modes(proposing):
        direction = offset / (offset @ offset)
        positions = held_out @ direction
        if (in_mode := positions > MODE_BOUNDARY).sum() < SEED_ROWS:
            continue
        # The proposing rows overestimate the distance, so the held-out rows measure it again.
        direction /= np.median(positions[in_mode])
        positions = np.concatenate([held_out @ direction, inner @ direction])
        mask: Bools = outer @ direction > MODE_BOUNDARY
        is_valley = _compute_valley_z(positions, weights) >= MIN_TAIL_MODE_Z
        if is_valley and not _follows_tied_values(outer[mask], offset):
            return mask
    return None


def _propose_modes(offsets: Floats) -> Iterator[Floats]:
    """Yield the mean offset of the most concentrated direction among the farthest `offsets`.

    Each proposal is seeded from half as many rows as the last, since in few columns the cluster's
    own tail fills every direction.
    """
    farthest = offsets[np.argsort(-np.linalg.norm(offsets, axis=1), kind="stable")]
    farthest = farthest[:MAX_SEED_CANDIDATES]
    directions = farthest / np.linalg.norm(farthest, axis=1, keepdims=True)
    cosines = directions @ directions.T
    while len(cosines) >= SEED_ROWS:
        concentration = np.partition(cosines, -SEED_ROWS, axis=1)[:, -SEED_ROWS:].sum(axis=1)
        neighbors = np.argsort(cosines[concentration.argmax()], kind="stable")[-SEED_ROWS:]
        mode = farthest[neighbors].mean(axis=0)
        for _ in range(MEAN_SHIFT_STEPS):
            mode = offsets[offsets @ mode >= MODE_BOUNDARY * (mode @ mode)].mean(axis=0)
        yield mode
        cosines = cosines[: len(cosines) // 2, : len(cosines) // 2]


def _compute_valley_z(positions: Floats, weights: Floats) -> float:
    """Return the z of the deepest valley between a center at position 0 and a mode at 1."""
    windows = np.abs(positions - np.array([1.0, *VALLEY_POSITIONS])[:, None]) < WINDOW_RADIUS
    totals, variances = windows @ weights, windows @ weights**2
    # An empty window has the variance of one row, not none.
    errors = np.sqrt(variances[0] + variances[1:] + weights.min() ** 2)
    return float(((totals[0] - totals[1:]) / errors).max())


def _follows_tied_values(rows: Floats, offset: Floats) -> bool:
    """Return whether `offset` (d,) lies largely in columns where many `rows` share one value."""
    ordered, run_length = np.sort(rows, axis=0), int(MAX_TIED_FRACTION * len(rows))
    is_tied = (ordered[run_length:] == ordered[:-run_length]).any(axis=0)
    return bool((offset[is_tied] ** 2).sum() > MAX_TIED_FRACTION * (offset @ offset))
