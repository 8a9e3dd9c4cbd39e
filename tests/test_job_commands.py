"""The Job's COMMAND setting, run as its client role against a local cluster."""

import json
import os
import sysconfig

import click
import numpy as np
import pytest
from sklearn.datasets import make_blobs

import kdask
from kdask import job


@pytest.fixture
def run_job(client, tmp_path, monkeypatch):
    """Return a function that runs the client role with settings, in a directory with two blobs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    points, labels = make_blobs([200, 100], centers=[(0, 0), (30, 0)], random_state=0)
    np.save("points.npy", points)
    np.save("labels.npy", labels)
    kdask.recommend(points[labels == 0], [1], criteria=["bic"]).save("earlier.json")

    def run_with(**settings):
        settings |= {"INPUT_URL": "points.npy", "OUTPUT_URL": "out", "RUN_ID": "first"}
        settings["DASK_SCHEDULER_ADDRESS"] = client.scheduler.address
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        return job.run_client()

    return run_with


def test_job_updates_an_earlier_result(run_job, tmp_path):
    assert run_job(COMMAND="update", RESULT_URL="earlier.json", OPTIONS="--distance") == 0
    assert kdask.load("out/result.json").changes["status"].tolist() == ["kept", "new"]
    assert (tmp_path / "out/labels.zarr/outlier/zarr.json").exists()


def test_job_evaluates_labels(run_job, tmp_path):
    assert run_job(COMMAND="evaluate", OPTIONS="--labels labels.npy") == 0
    assert json.loads((tmp_path / "out/result.json").read_text())["k"] == 2


@pytest.mark.parametrize(("command", "cause"), [("show", "COMMAND must"), ("update", "RESULT_URL")])
def test_job_rejects_incomplete_settings(run_job, command, cause):
    with pytest.raises(click.UsageError, match=cause):
        run_job(COMMAND=command)
