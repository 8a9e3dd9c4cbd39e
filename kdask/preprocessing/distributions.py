"""Tests of a sampled column's distribution, which are the evidence for its role."""

import numpy as np

from kdask.core.types import Bools, Floats, Ints

# With fewer rows, no distribution can be told from another.
MIN_ROWS = 20
# Measurements are all distinct less than once in 1,000 if this many ties are expected.
MIN_EXPECTED_TIES = 7
# The log-likelihood ratio of a uniform over a normal fit that no small normal sample reaches.
MIN_UNIFORM_LLR = 10
# The frequencies of consecutive codes differ by 6 times the Poisson variance, and are unrelated.
MIN_ROUGHNESS, MAX_AUTOCORRELATION = 1.5, 0.45
# A value with under this fraction of the highest count is empty, as a valley between modes is.
MAX_VALLEY_RATIO = 0.08
# Dependence is tested between this many quantile bins, at this level for all partners together.
QUANTILE_BINS, DEPENDENCE_ALPHA = 5, 1e-4
# The bounds of each field of a date, and the orders of fields in integers such as 20240131.
YEAR, MONTH, DAY, HOUR, SIXTY = (1900, 2100), (1, 12), (1, 31), (0, 23), (0, 59)
DATE_FORMATS = [(YEAR, MONTH, DAY, HOUR, SIXTY, SIXTY)[:count] for count in range(2, 7)]
DATE_FORMATS += [(DAY, MONTH, YEAR), (MONTH, DAY, YEAR)]


def is_row_counter(values: Floats, row_indices: Ints) -> bool:
    """Return whether `values` mostly rise by 1 per row. The count may restart, as per group."""
    order = np.argsort(row_indices)
    matches = np.diff(values[order]) == np.diff(row_indices[order])
    return len(values) >= MIN_ROWS and bool(matches.mean() > 0.95)


def is_serial(distinct: Floats, row_count: int) -> bool:
    """Return whether `row_count` integers have far fewer ties than measurements would have."""
    steps = np.diff(distinct).astype(np.int64)
    expected_ties = len(distinct) * np.gcd.reduce(steps) / (2 * np.median(steps))
    is_testable = row_count >= MIN_ROWS and expected_ties > MIN_EXPECTED_TIES
    return bool(is_testable and row_count - len(distinct) < expected_ties / 20)


def has_code_distribution(distinct: Floats, counts: Ints) -> bool:
    """Return whether integers have uniform or erratic frequencies, unlike measurements."""
    from scipy.special import chdtri

    offsets = (distinct - distinct[0]).astype(np.int64)
    offsets //= np.gcd.reduce(offsets)
    row_count, span = counts.sum(), offsets[-1] + 1.0
    # Square roots have constant Poisson noise. The cap ignores a point mass, as at zero.
    roots = np.sqrt(np.minimum(counts, np.quantile(counts, 0.9)))
    squares, products = roots @ roots, (roots[1:] * roots[:-1])[np.diff(offsets) == 1].sum()
    if np.median(counts) > 1 and squares - products > MIN_ROUGHNESS * len(counts):
        baseline = roots.sum() ** 2 / span
        if products - baseline < MAX_AUTOCORRELATION * (squares - baseline):
            return True
    variance = np.cov(offsets, fweights=counts)
    if row_count * np.log(np.sqrt(2 * np.pi * np.e * variance) / span) < MIN_UNIFORM_LLR:
        return False
    edges = np.linspace(0, span, int(min(span, row_count / 10, 64)) + 1).round()
    observed = np.histogram(offsets, edges, weights=counts)[0]
    expected = row_count * np.diff(edges) / span
    return bool(((observed - expected) ** 2 / expected).sum() < chdtri(len(expected) - 1, 1e-4))


def has_separate_modes(distinct: Floats, counts: Ints) -> bool:
    """Return whether small integers form several runs of frequent values, with valleys between."""
    frequent = distinct[counts > MAX_VALLEY_RATIO * counts.max()]
    runs = np.split(frequent, np.flatnonzero(np.diff(frequent) != 1) + 1)
    return sum(len(run) > 1 for run in runs) > 1 and bool(counts.max() >= MIN_ROWS)


def spells_dates(distinct: Floats) -> bool:
    """Return whether ascending integers are all dates in one of `DATE_FORMATS`."""
    for fields in DATE_FORMATS if distinct[0] > 100 * YEAR[0] else ():
        remainder, is_valid = distinct, True
        for low, high in reversed(fields):
            remainder, field = np.divmod(remainder, 10 ** len(str(high)))
            is_valid &= low <= field.min() and field.max() <= high
        if is_valid and not remainder.any():
            return True
    return False


def bin_quantiles(values: Floats) -> Ints:
    """Return each value's quantile bin within its column, for `values` of shape (n, d)."""
    bins = np.empty(values.shape, np.intp)
    for index, (column, ordered) in enumerate(zip(values.T, np.sort(values.T), strict=True)):
        ranks = ordered.searchsorted(column, "left") + ordered.searchsorted(column, "right")
        bins[:, index] = ranks * QUANTILE_BINS // (2 * len(values))
    return bins


def is_dependent(groups: Ints | Bools, partner_bins: Ints) -> bool:
    """Return whether a G-test finds `groups`, (n,), dependent on any of `partner_bins`, (n, d)."""
    from scipy.special import chdtrc, xlogy

    row_count, partner_count = partner_bins.shape
    shape = partner_count, int(groups.max()) + 1, QUANTILE_BINS
    cells = np.ravel_multi_index((np.arange(partner_count), groups[:, None], partner_bins), shape)
    observed = np.bincount(cells.ravel(), minlength=np.prod(shape)).reshape(shape)
    rows, columns = observed.sum(axis=2, keepdims=True), observed.sum(axis=1, keepdims=True)
    ratios = observed * row_count / np.maximum(rows * columns, 1)
    freedom = ((rows > 0).sum(axis=(1, 2)) - 1) * ((columns > 0).sum(axis=(1, 2)) - 1)
    p_values = chdtrc(np.maximum(freedom, 1), 2 * xlogy(observed, ratios).sum(axis=(1, 2)))
    return bool((p_values * partner_count < DEPENDENCE_ALPHA).any())
