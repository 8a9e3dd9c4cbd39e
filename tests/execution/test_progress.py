import io
import logging
import sys
import threading

import pytest

import kdask
from kdask.execution.progress import STAGES, Progress
from tests.execution.support import FAST_OPTIONS, call_at_stage, make_blobs, wait_until

X = make_blobs(500)[0]
DEFAULT_STAGES = ["survey", "search", "score", "refine", "measure"]


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def test_stages_are_logged_and_nothing_is_printed(caplog, capfd):
    caplog.set_level(logging.INFO, "kdask")
    kdask.recommend(X, range(1, 5), **FAST_OPTIONS)
    lines = [record for record in caplog.records if hasattr(record, "stage")]
    assert [line.stage for line in lines] == DEFAULT_STAGES
    assert all(line.levelname == "INFO" and STAGES[line.stage] in line.message for line in lines)
    assert capfd.readouterr() == ("", "")


def test_bar_names_each_stage_and_is_cleared(capsys):
    kdask.recommend(X, range(1, 5), progress=True, **FAST_OPTIONS)
    out, err = capsys.readouterr()
    assert [stage for stage, description in STAGES.items() if description in err] == DEFAULT_STAGES
    assert out == err.rstrip("\r").rpartition("\r")[2].strip() == ""


def test_terminal_shows_bar_unless_disabled(monkeypatch):
    monkeypatch.setattr("kdask.execution.progress.DELAY_SECONDS", 0.01)
    monkeypatch.setattr(sys, "stderr", terminal := FakeTerminal())
    kdask.recommend(X, range(1, 5), progress=False, **FAST_OPTIONS)
    assert terminal.getvalue() == ""
    with Progress(None) as progress:
        progress.start_stage("survey")
        wait_until(lambda: terminal.getvalue().count(STAGES["survey"]) > 2)


def test_bar_thread_stops_after_error():
    kdask.recommend(X, range(1, 5), **FAST_OPTIONS)
    before = set(threading.enumerate())
    with call_at_stage("score", lambda: 1 / 0), pytest.raises(ZeroDivisionError):
        kdask.recommend(X, range(1, 5), progress=True, **FAST_OPTIONS)
    assert [thread for thread in set(threading.enumerate()) - before if thread.daemon] == []
