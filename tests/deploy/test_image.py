"""kdask in its image: a non-root user with no home directory, and only /tmp writable."""

import pandas as pd
import pytest
import scipy.sparse
import zarr
from deltalake import write_deltalake

import kdask
from tests.deploy.image import make_shared_directory
from tests.deploy.processes import run_process

anndata = pytest.importorskip("anndata")
pytestmark = pytest.mark.deploy


@pytest.fixture
def scratch(tmp_path):
    """Return the host directory that is mounted at /tmp."""
    return make_shared_directory(tmp_path / "scratch")


@pytest.fixture
def run_in_container(image, scratch, tmp_path):
    """Return a function that runs a command in the image and returns its stdout."""
    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.1 localhost container\n")

    def run_command(*arguments, **env):
        command = image.build_command(arguments, hosts=hosts, mounts={"/tmp": (scratch, True)})
        return run_process(*command, env=image.env | env)

    return run_command


def test_user_is_not_root_and_only_tmp_is_writable(run_in_container):
    assert run_in_container("id", "-u") == "10001\n"
    probe = "for path in / ~ /opt/kdask /tmp; do if test -w $path; then echo $path; fi; done"
    assert run_in_container("sh", "-c", probe) == "/tmp\n"


def write_sparse(path, x):
    """Write the values of `x` above 2 to `path` as a sparse AnnData file."""
    obs, var = (pd.DataFrame(index=map(str, range(size))) for size in x.shape)
    anndata.AnnData(scipy.sparse.csr_matrix(x * (x > 2)), obs, var).write_h5ad(path)


def write_embeddings(path, x):
    """Write the rows of `x` to `path` as a Parquet list column."""
    pd.DataFrame({"id": range(len(x)), "vector": list(x)}).to_parquet(path)


def make_table(x):
    """Return `x` as a frame in which one column has a scale 1,000 times larger."""
    return pd.DataFrame(x * [1, 1, 1, 1, 1_000, 1, 1, 1]).add_prefix("measure ")


INPUT_WRITERS = {
    "float32.zarr": lambda path, x: zarr.create_array(path, data=x),
    "float64.zarr": lambda path, x: zarr.create_array(path, data=x.astype("f8")),
    "table.csv.gz": lambda path, x: make_table(x[:5_000]).to_csv(path, index=False),
    "table.delta": lambda path, x: write_deltalake(path, make_table(x[:5_000])),
    "embeddings.parquet": lambda path, x: write_embeddings(path, x[:5_000]),
    "cells.h5ad": lambda path, x: write_sparse(path, x[:5_000]),
}


@pytest.mark.parametrize("name", INPUT_WRITERS)
def test_recommend_compiles_no_kernel(run_in_container, scratch, points, name):
    INPUT_WRITERS[name](scratch / name, points)
    log = run_in_container(
        *("kdask", "recommend", f"/tmp/{name}", "--output=/tmp/result.json"),
        *("--report=/tmp/report.html", "--labels=/tmp/labels.parquet"),
        NUMBA_DEBUG_CACHE="1",
    )
    assert kdask.load(scratch / "result.json").k == 5
    assert pd.read_parquet(scratch / "labels.parquet")["cluster"].nunique() == 5
    assert "data loaded from" in log
    assert [line for line in log.splitlines() if "data saved to" in line] == []
