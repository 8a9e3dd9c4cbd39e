"""K-means for one given k: the choice of initialization, and of the iterations on all rows."""

import numpy as np

from kdask.core.seeds import RandomStream, derive_seed
from kdask.core.types import Floats
from kdask.kmeans.hierarchy import MAX_ROWS_PER_CENTER, choose_row_count
from kdask.kmeans.initialization import fit_random_rows, fit_sample
from kdask.pipeline.context import RunContext
from kdask.pipeline.large_k import fit_hierarchically
from kdask.pipeline.summarizing import RemoteSample
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.sampling.sample import SampleSummary

# A larger k is fitted hierarchically.
MAX_FLAT_K = 256
# A fit without cells, on fewer sampled rows per center than this, gets a second iteration.
FEW_ROWS_PER_CENTER = 192
# scikit-learn's defaults.
DEFAULT_MAX_ITER, DEFAULT_TOL = 300, 1e-4
# Small jobs iterate toward convergence within about this many multiplications, or half a second.
MAX_AUTO_WORK = 1e10
# A pass costs each row as much as this many more centers and features, and this much in itself.
PASS_CENTERS, PASS_FEATURES, PASS_WORK = 100, 8, 1e8


def _is_hierarchical(k: int, init: str) -> bool:
    """Return whether the method `init` fits `k` centers hierarchically."""
    return init == "auto" and k > MAX_FLAT_K


def initialize_centers(
    context: RunContext,
    preprocessor: Preprocessor,
    sample: RemoteSample,
    k: int,
    init: str,
    n_init: int,
) -> Floats:
    """Return `k` centers in scaled space, fitted on sampled rows by the method `init`."""
    if _is_hierarchical(k, init):
        return fit_hierarchically(context, preprocessor, sample, k)

    def compute_centers() -> Floats:
        if init == "random":
            seed = derive_seed(context.options, RandomStream.INITIALIZATION)
            task = context.add_sample_task("init", fit_random_rows, sample.task, k, n_init, seed)
        else:
            task = context.add_sample_task("init", fit_sample, sample.task, k, n_init - 1)
        centers: Floats = context.fetch(task)
        return centers

    context.progress.start_stage("search")
    return context.load_or_compute(f"init-{init}-{n_init}-{k}", compute_centers)


def choose_iteration_count(k: int, summary: SampleSummary, init: str) -> int:
    """Return how many Lloyd iterations on all rows should follow the initialization `init`."""
    row_count, d = summary.moments.row_count, len(summary.moments.mean)
    fitted_rows = (
        choose_row_count(k, row_count, d) if _is_hierarchical(k, init) else summary.row_count
    )
    is_undersampled = fitted_rows < min(row_count, 2 * MAX_ROWS_PER_CENTER * k)
    min_count = int(is_undersampled)
    if is_undersampled and not _is_hierarchical(k, init) and fitted_rows < FEW_ROWS_PER_CENTER * k:
        min_count = 2
    work = row_count * (k + PASS_CENTERS) * (d + PASS_FEATURES) + PASS_WORK
    return int(np.clip(MAX_AUTO_WORK // work, min_count, DEFAULT_MAX_ITER))
