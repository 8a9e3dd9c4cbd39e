"""Numba compilation options for all kernels, and the BLAS thread limit for tasks."""

import gc
import hashlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import resources
from typing import Any, cast

import numba
import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it can be limited)
from numba.core import event
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

# Serial and nogil: Dask supplies the threads. These flags vectorize sums and keep NaN checks.
_JIT_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
    "no_cfunc_wrapper": True,
}


@cache
def _hash_kernel_sources() -> str:
    """Return a digest of every module in this package."""
    digest = hashlib.sha256()
    for file in sorted(resources.files(__package__).iterdir(), key=lambda file: file.name):
        if file.name.endswith(".py"):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def jit_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on first use, and cache it on disk if a cache directory is writable.

    Numba invalidates a cached function only when its own file changes, although the machine code
    includes constants and functions from other files. It names cache files after `__qualname__`,
    so a digest there invalidates every kernel when any module of this package changes.
    """
    function.__qualname__ += f"_{_hash_kernel_sources()}"
    try:
        return cast(F, numba.njit(cache=True, **_JIT_OPTIONS)(function))
    except RuntimeError:
        return cast(F, numba.njit(**_JIT_OPTIONS)(function))


def jit_internal[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` for calls from kernels only. Omitting the Python wrapper is faster."""
    options: dict[str, Any] = _JIT_OPTIONS | {"no_cpython_wrapper": True}
    return cast(F, numba.njit(**options)(function))


class _GcPauseListener(event.Listener):
    """Disables garbage collection while a kernel compiles, which saves about a second."""

    active_dispatcher: Any = None

    def on_start(self, event: Any) -> None:
        """Disable garbage collection if `event` is the compilation of a kdask kernel."""
        dispatcher = event.data["dispatcher"]
        if gc.isenabled() and str(dispatcher.py_func.__module__).startswith(__package__):
            self.active_dispatcher = dispatcher
            gc.disable()

    def on_end(self, event: Any) -> None:
        """Enable garbage collection when the compilation that disabled it ends."""
        if event.data["dispatcher"] is self.active_dispatcher:
            self.active_dispatcher = None
            gc.enable()


event.register("numba:compile", _GcPauseListener())


def as_readonly(array: NDArray[Any]) -> NDArray[Any]:
    """Return `array` as C-contiguous and read-only, so that all inputs share one signature."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@cache
def _get_threadpool_controller() -> Any:
    """Return the cached controller of the loaded thread pools."""
    return ThreadpoolController()


class _BlasLimit:
    """A reference-counted, process-wide limit of one BLAS thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder_count = 0
        self._limiter: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        """Hold the limit. The first holder to enter sets it, and the last to exit restores it."""
        with self._lock:
            if not self._holder_count:
                self._limiter = _get_threadpool_controller().limit(limits=1, user_api="blas")
            self._holder_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._holder_count -= 1
                if not self._holder_count:
                    self._limiter.restore_original_limits()


limit_blas_threads = _BlasLimit()
