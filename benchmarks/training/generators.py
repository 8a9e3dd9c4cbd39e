"""Generated training sets that complement the generators of `benchmarks.accuracy`.

Each function maps a seed to `(X, labels)`. One distinct label means a single cluster.
"""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial.distance import pdist

from benchmarks.accuracy import generator, unfiltered
from benchmarks.accuracy.generator import draw_log_uniform

type Dataset = tuple[NDArray, NDArray]


def draw_labels(rng: Generator, n_clusters: int, row_count: int) -> NDArray:
    """Return `row_count` labels of `n_clusters` classes, with size ratios of up to 8."""
    fractions = rng.choice([1.0, 2.0, 4.0, 8.0]) ** rng.random(n_clusters)
    return rng.choice(n_clusters, row_count, p=fractions / fractions.sum())


def standardize_columns(X: NDArray) -> NDArray:
    """Return `X` with columns of mean 0 and variance 1. Constant columns become 0."""
    return (X - X.mean(axis=0)) / np.maximum(X.std(axis=0), 1e-12)


def make_latent_mixture(seed: int) -> Dataset:
    """Return anisotropic latent classes, embedded with a power-law spectrum and often skewed."""
    rng = np.random.default_rng([10, seed])
    k, rank = draw_log_uniform(rng, 2, 30), draw_log_uniform(rng, 2, 20)
    d = draw_log_uniform(rng, rank, 64)
    labels = draw_labels(rng, k, min(3_000, k * draw_log_uniform(rng, 25, 400) + 60))
    centers = rng.standard_normal((k, rank))
    distances = np.linalg.norm(centers[:, None] - centers, axis=2) + np.diag(np.full(k, np.inf))
    centers *= rng.uniform(2.5, 6) / np.median(distances.min(axis=1))
    latent = rng.standard_normal((len(labels), rank))
    for label in range(k):
        shape = np.eye(rank) + rng.uniform(0, 0.8) * rng.standard_normal((rank, rank)) / rank**0.5
        latent[labels == label] @= shape * rng.lognormal(-0.1, 0.25)
    if rng.random() < 0.4:
        latent *= np.sqrt(6 / rng.chisquare(8, (len(labels), 1)))
    latent = (latent + centers[labels]) * np.arange(1, rank + 1) ** -rng.uniform(0, 0.7)
    X = standardize_columns(latent @ rng.standard_normal((rank, d)))
    X += rng.uniform(0.02, 0.5) * rng.standard_normal(X.shape)
    if rng.random() < 0.5:
        X = standardize_columns(np.exp(X * rng.uniform(0.05, 0.7, d)))
    return X, labels


def make_segmented_table(seed: int) -> Dataset:
    """Return 2 to 7 overlapping segments in a few skewed, discrete or censored columns."""
    rng = np.random.default_rng([15, seed])
    k, d = draw_log_uniform(rng, 2, 7), draw_log_uniform(rng, 2, 10)
    labels = draw_labels(rng, k, draw_log_uniform(rng, 400, 10_000))
    X = rng.standard_normal((k, d))[labels] * rng.uniform(2.5, 5) / d**0.5
    X = standardize_columns(X + rng.standard_normal(X.shape))
    for column in X.T:
        kind = rng.integers(5)
        if kind == 0:
            column[:] = np.exp(rng.uniform(0.3, 1) * column)
        elif kind == 1:
            column[:] = np.rint(np.clip(column, *rng.uniform([-1.6, 0.9], [-0.9, 1.6])) * 20)
        elif kind == 2:
            steps = rng.standard_normal(draw_log_uniform(rng, 4, 16))
            column[:] = steps[np.abs(column[:, None] - steps).argmin(axis=1)]
            column += rng.uniform(0.01, 0.1) * rng.standard_normal(len(column))
        elif kind == 3:
            column[:] = np.maximum(column, rng.uniform(-1.2, 0.2))
    if rng.random() < 0.4:
        X = np.column_stack([X, (X[:, :2] - X[:, :2].min(axis=0)).prod(axis=1)])
    return standardize_columns(X), labels


def make_single_cluster(seed: int) -> Dataset:
    """Return one Gaussian, unchanged or with skewed, discrete or zero-inflated columns."""
    rng = np.random.default_rng([11, seed])
    row_count, d = draw_log_uniform(rng, 60, 3_000), draw_log_uniform(rng, 2, 40)
    X = rng.standard_normal((row_count, d))
    kind = seed % 5
    if kind == 0:
        X *= np.arange(1, d + 1) ** -rng.uniform(0, 1)
    else:
        correlation = rng.uniform(0, 0.5) * rng.integers(2)
        X = (1 - correlation) ** 0.5 * X + correlation**0.5 * rng.standard_normal((row_count, 1))
    if kind == 2:
        X = np.exp(rng.uniform(0.2, 0.9) * X)
    elif kind == 3:
        X = rng.poisson(rng.uniform(0.5, 8) * np.exp(0.2 * X)).astype(float)
    elif kind == 4:
        X = np.maximum(np.exp(0.5 * X) - rng.uniform(0.5, 1.1), 0)
    return X, np.zeros(row_count, int)


def make_wide_gaussian(seed: int) -> Dataset:
    """Return one Gaussian with about as many columns as rows, or more."""
    rng = np.random.default_rng([18, seed])
    row_count, d = draw_log_uniform(rng, 30, 600), draw_log_uniform(rng, 40, 800)
    scales = np.arange(1, d + 1) ** -rng.choice([0, 0, 0.25])
    return rng.standard_normal((row_count, d)) * scales, np.zeros(row_count, int)


def make_autocorrelated_cluster(seed: int) -> Dataset:
    """Return a stationary Gaussian AR(1) process."""
    from scipy.signal import lfilter

    rng = np.random.default_rng([12, seed])
    row_count, d = draw_log_uniform(rng, 1_000, 4_000), draw_log_uniform(rng, 2, 16)
    coefficient = 1 - 1 / draw_log_uniform(rng, 4, 100)
    X = lfilter([1], [1, -coefficient], rng.standard_normal((row_count + 500, d)), axis=0)
    return X[500:], np.zeros(row_count, int)


def make_tsne_cluster(seed: int) -> Dataset:
    """Return the t-SNE embedding of one Gaussian."""
    from sklearn.manifold import TSNE

    rng = np.random.default_rng([13, seed])
    X = rng.standard_normal((draw_log_uniform(rng, 400, 1_200), draw_log_uniform(rng, 2, 6)))
    tsne = TSNE(perplexity=rng.uniform(12, 30), max_iter=500, angle=0.8, random_state=seed)
    return tsne.fit_transform(X), np.zeros(len(X), int)


def make_short_texts(
    seed: int, max_length: int = 30, max_topical_fraction: float = 0.55
) -> Dataset:
    """Return the truncated SVD of the TF-IDF of short texts. Every third seed has no topics.

    A text has up to `max_length` words, of which up to `max_topical_fraction` are from its topic.
    """
    from scipy.sparse import csr_array
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfTransformer

    rng = np.random.default_rng([14, seed])
    k = 1 if seed % 3 == 0 else draw_log_uniform(rng, 3, 14)
    vocabulary_size, length = (
        draw_log_uniform(rng, 1_500, 5_000),
        draw_log_uniform(rng, 8, max_length),
    )
    labels = draw_labels(rng, k, draw_log_uniform(rng, 1_200, 3_500))

    def draw_zipf(size: int) -> NDArray:
        """Return a word index below `size` for each position of each text, by Zipf's law."""
        frequencies = 1 / np.arange(1, size + 1)
        return rng.choice(size, (len(labels), length), p=frequencies / frequencies.sum())

    words, topic_size = draw_zipf(vocabulary_size), draw_log_uniform(rng, 80, 300)
    topic_words = rng.integers(100, vocabulary_size, (k, topic_size))
    is_topical = rng.random(words.shape) < rng.uniform(0.3, max_topical_fraction) * (k > 1)
    words = np.where(is_topical, topic_words[labels[:, None], draw_zipf(topic_size)], words)
    rows = np.repeat(np.arange(len(labels)), length)
    counts = csr_array((np.ones(words.size), (rows, words.ravel())))
    svd = TruncatedSVD(int(rng.choice([50, 100])), n_iter=3, random_state=seed)
    X = svd.fit_transform(TfidfTransformer().fit_transform(counts))
    if rng.random() < 0.6:
        X /= np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-12)
    return X, labels


def make_lattice(seed: int) -> Dataset:
    """Return 9 to about 130 spherical clusters on a lattice, 3.5 to 5.5 deviations apart."""
    rng = np.random.default_rng([17, seed])
    sides = rng.integers(3, 6, 3) if seed % 4 == 0 else rng.integers(3, 12, 2)
    centers = np.indices(sides).reshape(len(sides), -1).T * rng.uniform(3.5, 5.5)
    centers += rng.uniform(0, 0.4) * rng.standard_normal(centers.shape)
    labels = rng.integers(
        len(centers), size=min(10_000, len(centers) * draw_log_uniform(rng, 60, 250))
    )
    return centers[labels] + rng.standard_normal((len(labels), len(sides))), labels


def make_small_topics(seed: int) -> Dataset:
    """Return topics like those of `unfiltered`, but fewer, smaller and mostly noisier."""
    rng = np.random.default_rng([16, seed])
    k, d = draw_log_uniform(rng, 4, 50), int(rng.choice([48, 64, 128]))
    labels = draw_labels(rng, k, min(3_500, k * draw_log_uniform(rng, 40, 250)))
    centers = rng.standard_normal((k, d), np.float32)
    return unfiltered.draw_topic_rows(rng, centers, labels, rng.uniform(0.9, 1.7)), labels


def make_separated_clusters(seed: int, max_rows: int = 2_500) -> Dataset:
    """Return a clustered case of `generator`, with at most `max_rows` unless it needs more."""
    distribution = generator.make_clustered_distribution(seed)
    case = distribution.draw(max(distribution.min_rows, min(distribution.default_rows, max_rows)))
    return case.X, case.labels


def make_structureless(seed: int) -> Dataset:
    """Return a unimodal case of `generator`, with at most 3,000 rows on two seeds in three."""
    distribution = generator.make_structureless_distribution(seed)
    case = distribution.draw(min(distribution.default_rows, 3_000 if seed % 3 else 10_000))
    return case.X, case.labels


def make_few_rows(seed: int) -> Dataset:
    """Return 5 to 80 rows: one Gaussian or box on even seeds, else 2 to 5 distant clusters."""
    rng = np.random.default_rng([19, seed])
    k, d = draw_log_uniform(rng, 2, 5) if seed % 2 else 1, draw_log_uniform(rng, 1, 12)
    row_count = draw_log_uniform(rng, max(5, 3 * k), 80)
    labels = np.append(np.arange(2 * k) % k, draw_labels(rng, k, row_count - 2 * k))
    shape = (row_count, d)
    noise = rng.standard_normal(shape) if seed % 3 else rng.uniform(-1.7, 1.7, shape)
    centers = rng.standard_normal((k, d))
    centers *= rng.uniform(7, 25) / pdist(centers).min(initial=np.inf)
    return centers[labels] + noise, labels
