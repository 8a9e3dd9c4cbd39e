"""The training tasks: labeled sets, subsets of their classes, and generated sets."""

import csv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import cycle
from pathlib import Path
from zlib import crc32

import numpy as np

from benchmarks.accuracy import fu_perry, unfiltered
from benchmarks.accuracy.case import Case
from benchmarks.accuracy.generator import draw_log_uniform
from benchmarks.training import generators
from benchmarks.training.generators import Dataset, standardize_columns

# For an index with no `group` column: a set whose name contains a key is in that key's group.
GROUPS_BY_KEYWORD = {
    "mnist": "mnist",
    "clinc": "clinc",
    "mixology": "mix",
    "orl_": "orl",
    "bbc": "bbc",
    "usps": "usps",
    "wine": "wine",
    "pbmc": "pbmc",
    "zheng": "pbmc",
}
SUBSETS_PER_SET, SEEDS_PER_SET = 10, 5
# The generators of the tasks with sample weights, in rotation. Their number is coprime to the
# numbers of families, so that every family appears.
WEIGHTED_KINDS = (
    *["structureless"] * 4,
    "single",
    "separated",
    "overlapping",
    "overlapping",
    "latent",
)
WEIGHTED_TASK_COUNT = 360


@dataclass(frozen=True)
class Task:
    """One data set, which is loaded on demand. A `group` is never split between folds."""

    name: str
    kind: str
    group: str
    load: Callable[[], Dataset]
    seed: int = 0  # of the row order and the valley test
    accepted: tuple[int, ...] = ()  # the correct k, if it is not the number of labels
    weight_sigma: float = 0.0  # of the lognormal sample weights


def list_tasks(directories: Sequence[Path]) -> Iterator[Task]:
    """Yield the tasks of the labeled sets in `directories`, then the generated tasks."""
    for directory in directories:
        with (directory / "index.csv").open(newline="") as index:
            for entry in csv.DictReader(index):
                yield from _list_labeled_tasks(directory, entry)
    for kind, (make_dataset, task_count) in GENERATORS.items():
        for seed in range(task_count):
            yield Task(f"{kind}.{seed}", kind, f"{kind}.{seed}", partial(make_dataset, seed))
    weighted_kinds = cycle(WEIGHTED_KINDS)
    for seed in range(1_000, 1_000 + WEIGHTED_TASK_COUNT):
        name, load = f"weighted.{seed}", partial(GENERATORS[next(weighted_kinds)][0], seed)
        yield Task(name, "weighted", name, load, seed, weight_sigma=0.5 + 0.1 * (seed % 11))


def _list_labeled_tasks(directory: Path, entry: dict[str, str]) -> Iterator[Task]:
    """Yield the tasks of one `entry` of the index in `directory`.

    A real set gives one task per seed and its class subsets. A set with a `k_max`, whose count is
    exact, gives one task.
    """
    name, prefix = entry["name"], f"{directory.name}.{entry['name']}"
    load = partial(_load_labeled_set, directory / f"{name}.npz", entry.get("prep", "none"))
    accepted = tuple(map(int, entry["accepted_k"].replace(";", " ").split()))
    groups = (group for keyword, group in GROUPS_BY_KEYWORD.items() if keyword in name)
    if "k_max" in entry:
        # Variants of one synthetic set differ in a numeric suffix.
        group = next(groups, name.rstrip("0123456789_"))
        yield Task(f"{prefix}.0", "public", group, load, accepted=accepted)
        return
    group = entry.get("group") or next(groups, name)
    for seed in range(SEEDS_PER_SET):
        yield Task(f"{prefix}.{seed}", "reseeded" if seed else "real", group, load, seed, accepted)
    for index in range(SUBSETS_PER_SET):
        draw = partial(_draw_subset, load, [crc32(f"{prefix}.0".encode()), index])
        yield Task(f"subset.{prefix}.{index}", "subset", group, draw)


@lru_cache(maxsize=1)
def _load_labeled_set(path: Path, preprocessing: str) -> Dataset:
    """Return the rows in `path` after `preprocessing`, and labels with one column per level."""
    with np.load(path) as arrays:
        X, labels = arrays["X"].astype(np.float64), arrays["labels"]
    if preprocessing == "standardize":
        X = standardize_columns(X)
    elif preprocessing == "cosine":
        X /= np.linalg.norm(X, axis=1, keepdims=True)
    return X, labels.reshape(len(X), -1)


def _draw_subset(load: Callable[[], Dataset], seed: list[int]) -> Dataset:
    """Return random classes of the set from `load`, at uneven sizes and sometimes projected."""
    rng = np.random.default_rng(seed)
    X, labels = load()
    level = labels[:, rng.integers(labels.shape[1])]
    classes, sizes = np.unique(level, return_counts=True)
    classes = classes[sizes >= min(8, np.sort(sizes)[-2])]
    chosen = rng.choice(classes, draw_log_uniform(rng, 2, min(len(classes), 40)), replace=False)
    rates = rng.choice([1.0, 1.0, 3.0, 6.0]) ** -rng.random(len(chosen))
    rates /= rates.max()
    members = [rng.permutation(np.flatnonzero(level == label)) for label in chosen]
    rows = np.concatenate(
        [
            indices[: max(8, int(len(indices) * rate))]
            for indices, rate in zip(members, rates, strict=True)
        ]
    )
    rows = rng.permutation(rows)[: max(draw_log_uniform(rng, 200, 2_500), 20 * len(chosen))]
    X, d = X[rows], X.shape[1]
    if d > 4 and rng.random() < 0.35:
        X = standardize_columns(X @ rng.standard_normal((d, draw_log_uniform(rng, 4, min(d, 40)))))
    elif d > 128:
        X = X @ np.linalg.qr(X.T @ (X @ rng.standard_normal((d, 128))))[0]
    return X, labels[rows]


def _make_from_case(make_case: Callable[[int], Case], seed: int) -> Dataset:
    """Return the rows and labels of `make_case(seed)`."""
    case = make_case(seed)
    return case.X, case.labels


# Each kind's generator and number of seeds. The benchmarks report on seeds from 300,000.
GENERATORS: dict[str, tuple[Callable[[int], Dataset], int]] = {
    "few_rows": (generators.make_few_rows, 300),
    "overlapping": (partial(_make_from_case, unfiltered.make_overlapping_case), 320),
    "structureless": (generators.make_structureless, 300),
    "separated": (generators.make_separated_clusters, 280),
    "single": (generators.make_single_cluster, 120),
    "latent": (generators.make_latent_mixture, 200),
    "table": (generators.make_segmented_table, 160),
    "fu_perry": (partial(_make_from_case, partial(fu_perry.make_case, 0)), 50),
    "topics": (partial(_make_from_case, unfiltered.make_topics_case), 24),
    "small_topics": (generators.make_small_topics, 70),
    "lattice": (generators.make_lattice, 30),
    "titles": (lambda seed: generators.make_short_texts(1_000 + seed, 13, 0.45), 75),
    "wide": (generators.make_wide_gaussian, 40),
    "texts": (generators.make_short_texts, 90),
    "autocorrelated": (generators.make_autocorrelated_cluster, 70),
    "tsne": (generators.make_tsne_cluster, 12),
}
