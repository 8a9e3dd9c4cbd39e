import pytest


@pytest.fixture(autouse=True)
def _disable_retry_delays(monkeypatch):
    """Retry failed reads without a delay."""
    monkeypatch.setattr("kdask.io.locations.RETRY_DELAYS", (0, 0))


@pytest.fixture
def small_blocks(monkeypatch):
    """Reduce the size limits to kilobytes, so that small inputs make many partitions."""
    for module in ("projection", "files", "arrays.stored", "arrays.sparse"):
        monkeypatch.setattr(f"kdask.io.{module}.BATCH_BYTES", 1_000)
    monkeypatch.setattr("kdask.io.table.MIN_PARTITION_BYTES", 4_000)
    monkeypatch.setattr("kdask.io.arrays.stored.WINDOW_BYTES", 6_000)
    monkeypatch.setattr("kdask.io.arrays.sparse.CSC_PARTITION_BYTES", 8_000)
