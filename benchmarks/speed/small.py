"""Time the cases that fixed costs dominate: a small table, and the first call of a process."""

import json
import os
import subprocess
import sys
from tempfile import TemporaryDirectory

from numpy.typing import NDArray

from benchmarks.blobs import Blobs
from benchmarks.harness import recommend, run_in_subprocess, time_best_call
from benchmarks.tables import format_seconds, print_table

TABLE = Blobs(2_000, 2, k=4)
K_VALUES = range(1, 11)
REPEATS = 7

# Run in a new interpreter, since this package has already imported kdask's dependencies.
FIRST_CALLS_SCRIPT = """
import json, time
import numpy as np
X = np.random.default_rng(0).normal(size=(2000, 2)) + 10 * (np.arange(2000) % 4)[:, None]
timestamps = [time.perf_counter()]
from kdask import recommend
for _ in range(2):
    timestamps.append(time.perf_counter())
    recommend(X, range(1, 11), progress=False)
print(json.dumps(np.diff([*timestamps, time.perf_counter()]).tolist()))
"""


def print_small_table() -> None:
    """Print the time of kdask and of scikit-learn on a small table in memory."""
    kdask_seconds, sklearn_seconds = (
        run_in_subprocess(_time_kdask),
        run_in_subprocess(_time_sklearn),
    )
    print_table(
        f"{TABLE} in memory, k = 1..{K_VALUES[-1]}",
        ["Implementation", "Time", "Over kdask"],
        [
            ["kdask, all default criteria", format_seconds(kdask_seconds), None],
            [
                "scikit-learn, KMeans and silhouette",
                format_seconds(sklearn_seconds),
                f"{sklearn_seconds / kdask_seconds:.2f}×",
            ],
        ],
    )


def print_first_calls() -> None:
    """Print the startup times with an empty Numba cache, then with a filled one."""
    with TemporaryDirectory() as cache_directory:
        print_table(
            "The first call",
            ["Process", "Import", "First call", "Second call", "Added by starting"],
            (
                [name, *map(format_seconds, _time_first_calls(cache_directory))]
                for name in ("new install: kernels compile", "later: kernels cached")
            ),
        )


def _time_first_calls(cache_directory: str) -> list[float]:
    """Return the seconds of the import, the first call, the second call and startup in total."""
    environment = {**os.environ, "NUMBA_CACHE_DIR": cache_directory}
    output = subprocess.check_output([sys.executable, "-c", FIRST_CALLS_SCRIPT], env=environment)
    import_seconds, first, second = json.loads(output)
    return [import_seconds, first, second, import_seconds + first - second]


def _time_kdask() -> float:
    """Return kdask's best time on the small table, in seconds."""
    return time_best_call(REPEATS, recommend, TABLE.to_numpy(), K_VALUES)[0]


def _time_sklearn() -> float:
    """Return the best time of scikit-learn's k-means and silhouette on the small table."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    def sweep(X: NDArray) -> list[float]:
        models = [KMeans(k, random_state=0).fit(X) for k in K_VALUES]
        return [silhouette_score(X, model.labels_) for model in models[1:]]

    return time_best_call(REPEATS, sweep, TABLE.to_numpy())[0]
