import multiprocessing
import multiprocessing.forkserver
from contextlib import contextmanager
from types import SimpleNamespace

import dask
import pytest
from distributed import Client

import kdask
from kdask.cli.cluster import WORKER_RESTART_CONFIG
from tests.conftest import start_cluster
from tests.execution.support import make_blobs_with_rare_cluster, write_zarr

# Workers hold little data here, so memory_limit only determines what kdask caches.
NO_MEMORY_MANAGEMENT = {
    f"distributed.worker.memory.{name}": False for name in ("spill", "pause", "terminate")
}


@pytest.fixture(scope="session")
def make_cluster():
    """Return a context manager that starts a private process cluster and yields its client.

    Workers are forked from a server that has loaded the imports and kernels, which saves seconds
    each.
    """
    multiprocessing.set_forkserver_preload(["distributed", "tests.execution.warm_up"])
    multiprocessing.forkserver.ensure_running()

    @contextmanager
    def start(n_workers, **options):
        forkserver_config = {"distributed.worker.multiprocessing-method": "forkserver"}
        with (
            dask.config.set(forkserver_config | WORKER_RESTART_CONFIG | NO_MEMORY_MANAGEMENT),
            start_cluster(n_workers, **options) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            yield client

    return start


@pytest.fixture(scope="module")
def small_sample():
    """Limit the sample to 2,000 rows, so that small data is sampled as large data is."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kdask.sampling.sample.MAX_SAMPLE_ROWS", 2_000)
        yield


def make_job(directory, row_count):
    """Write a store whose rare cluster triggers every stage; return it with options and result.

    `row_count` must be about ten times the sample size, so that the sample misses the cluster.
    """
    x = make_blobs_with_rare_cluster(row_count, d=2)[0].astype("float32")
    path = directory / "points.zarr"
    write_zarr(path, x)
    options = {"k_values": range(1, 6), "gap_references": 2, "strength_splits": 1}
    options["silhouette_rows"] = 500
    return SimpleNamespace(x=x, path=path, options=options, answer=kdask.recommend(x, **options))


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """The result of `make_job` for the default sample size."""
    return make_job(tmp_path_factory.mktemp("job"), 700_000)
