"""How many clusters does your data have? Start with `kdask.recommend`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kdask.core.errors import ClusterError, DataError

if TYPE_CHECKING:
    from kdask.api import evaluate, recommend
    from kdask.estimator import AutoKMeans, KMeans
    from kdask.recommendation import Recommendation, load, loads

__version__ = "0.3.0"
__all__ = [
    "AutoKMeans",
    "ClusterError",
    "DataError",
    "KMeans",
    "Recommendation",
    "evaluate",
    "load",
    "loads",
    "recommend",
]

# Dask, Numba and scikit-learn take seconds to import, so each name loads on first use.
_HOMES = {
    "AutoKMeans": "kdask.estimator",
    "KMeans": "kdask.estimator",
    "Recommendation": "kdask.recommendation",
    "evaluate": "kdask.api",
    "load": "kdask.recommendation",
    "loads": "kdask.recommendation",
    "recommend": "kdask.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kdask' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
