"""Hypothesis settings, and the fixtures that all tests share."""

import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, settings

NO_DEADLINE = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("kdask", derandomize=True, database=None, **NO_DEADLINE)
settings.load_profile("kdask")
pytest.register_assert_rewrite("tests.execution.support")


def start_cluster(n_workers=2, **options):
    """Return a `LocalCluster` of `n_workers` processes that listen on loopback only."""
    defaults = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=n_workers, **defaults | options)


@pytest.fixture(scope="session")
def client():
    """Yield a client of two workers. It is not the default, so other tests still use threads."""
    with start_cluster() as cluster, Client(cluster, set_as_default=False) as shared_client:
        yield shared_client


@pytest.fixture
def cache_disabled(monkeypatch):
    """Disable the partition cache, so that every pass reads the input, as for large data."""
    monkeypatch.setattr(
        "kdask.execution.workers.ComputeResources.can_cache", lambda self, nbytes: False
    )
