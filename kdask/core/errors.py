"""Exception classes. Invalid options raise a plain `ValueError` or `TypeError` instead."""

from importlib import import_module
from typing import Any


class DataError(ValueError):
    """The input data is invalid or unsupported. The message gives the cause and a fix.

    Examples
    --------
    >>> import numpy as np, kdask
    >>> try:
    ...     kdask.recommend(np.array([[0.0], [1.0], [np.nan]]))
    ... except kdask.DataError as error:
    ...     print('missing="drop"' in str(error))
    True
    """


class ClusterError(RuntimeError):
    """The Dask cluster is unusable: it has no workers, or their software is incompatible.

    Examples
    --------
    >>> import dask, dask.array as da, distributed, kdask
    >>> with (
    ...     dask.config.set({"kdask.worker-timeout": "10ms"}),
    ...     distributed.Client(n_workers=0, processes=False, dashboard_address="127.0.0.1:0"),
    ... ):
    ...     kdask.recommend(da.ones((100, 2)))
    Traceback (most recent call last):
    kdask.core.errors.ClusterError: ...
    """


class UnreachableError(OSError):
    """Storage is overloaded or unreachable. The error is transient, so a retry may succeed."""


def import_optional(module: str) -> Any:
    """Import `module` of an optional dependency, or raise an error with its install command."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        library = (error.name or module).partition(".")[0]
        raise ModuleNotFoundError(
            f"This needs {library}. Install it with: pip install {library}", name=error.name
        ) from None
