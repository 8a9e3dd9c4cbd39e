"""Kernel caching, compiled signatures and the BLAS thread limit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import kdask
from kdask.kernels.assign import assign_rows
from kdask.kernels.compile import limit_blas_threads
from kdask.kmeans.assignment import MultiKAssigner
from kdask.preprocessing.scaler import Scaler


def get_blas_thread_counts():
    """Return the set of thread counts of the loaded BLAS libraries."""
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_kernels_run_without_writable_cache(tmp_path):
    """A regular file at each cache directory's path blocks writes, even for root."""
    package = tmp_path / "kdask"
    shutil.copytree(Path(kdask.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    for blocked_path in (package / "kernels/__pycache__", tmp_path / "home"):
        blocked_path.touch()
    cache_environment = dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "home")
    )
    code = "import kdask.kernels.summary as s; print(s.__file__, len(s.hash_row_indices(0, 0, 3)))"
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | cache_environment, text=True
    )
    assert output.split() == [str(package / "kernels/summary.py"), "3"]
    assert not list(tmp_path.rglob("*.nbi"))


def test_cache_is_invalidated_by_a_change_in_another_kernel_module(tmp_path):
    package = tmp_path / "kdask/kernels"
    package.mkdir(parents=True)
    for directory in (package, package.parent):
        (directory / "__init__.py").touch()
    shutil.copy(Path(kdask.__file__).parent / "kernels/compile.py", package)
    (package / "probe.py").write_text(
        "from kdask.kernels.compile import jit_kernel\n"
        "from kdask.kernels.constants import VALUE\n"
        "@jit_kernel\n"
        "def get_value(): return VALUE\n"
    )
    code = "from kdask.kernels.probe import get_value as f; print(f(), len(f.stats.cache_hits))"

    def run_release(value):
        (package / "constants.py").write_text(f"VALUE = {value}\n")
        output = subprocess.check_output([sys.executable, "-Bc", code], cwd=tmp_path, text=True)
        return tuple(map(int, output.split()))

    assert [run_release(value) for value in (1, 2, 2)] == [(1, 0), (2, 0), (2, 1)]


def test_layout_and_writability_cause_no_compilation():
    assigner, x = MultiKAssigner(Scaler.make_identity(3), [np.eye(3)]), np.ones((10, 3))
    assigner.predict(x)
    signature_count = len(assign_rows.signatures)
    for rows in (np.asfortranarray(x), x[::2], np.broadcast_to(x, x.shape)):
        assigner.compute_statistics(rows, np.ones(2 * len(rows))[::2])
    MultiKAssigner(
        Scaler.make_identity(3), [np.asfortranarray(np.eye(3, dtype=np.float32))]
    ).predict(x)
    assert len(assign_rows.signatures) == signature_count


def test_blas_limit_is_restored_after_last_holder():
    with threadpool_limits(2):
        before, first, second = get_blas_thread_counts(), limit_blas_threads(), limit_blas_threads()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert get_blas_thread_counts() == {1}
        second.__exit__(None, None, None)
        assert get_blas_thread_counts() == before
        with pytest.raises(ZeroDivisionError), limit_blas_threads():
            _ = 1 / 0
        assert get_blas_thread_counts() == before
