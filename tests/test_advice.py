"""Advice in messages uses the syntax of the command line there, and works when it is followed."""

import json
import re
import shlex

import numpy as np
import pytest
from click.testing import CliRunner

import kdask
from kdask.cli import main
from kdask.cli.advice import translate_advice

COMMAND = main.commands["recommend"]


def invoke(*arguments):
    cheap = ["--k", "1-2", "--criteria", "silhouette", "--quiet"]
    return CliRunner().invoke(main, ["recommend", *map(str, arguments), *cheap])


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ('Pass missing="impute" or "drop".', "Pass --missing impute or --missing drop."),
        ("kdask's rule (standardize=False) isn't", "kdask's rule (--no-standardize) isn't"),
        ("Use columns= or describe=.", "Use --columns or --describe."),
        ("Pass fewer k_values, or reduce=50 to", "Pass fewer --k, or --reduce 50 to"),
        ("Pass k_values, such as range(1, 9).", "Pass --k, such as 1-8."),
        ("Try k_values=range(10, 401, 10).", "Try --k 10-400:10."),
    ],
)
def test_arguments_become_options(message, expected):
    assert translate_advice(message, COMMAND.params) == expected


@pytest.mark.parametrize(
    "message",
    [
        "Column ' missing=\"drop\" ' and column 'feature_dim' have missing columns.",
        "Could not read /data/reduce=50 or /data/id_column.",
        "Pass df.drop(axis=1, columns=['a']) or read_csv(path, sep=';').",
        "The best is k=3 with seed=1.",
    ],
)
def test_other_text_is_unchanged(message):
    assert translate_advice(message, COMMAND.params) == message


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("columns", ["a b", "c,d", "2024", 3, "$(x); it's"]),
        ("feature_dim", [-1]),
        ("id_column", "a,b"),
        ("log", False),
        ("normalize", False),
        ("period", {"wind angle": 360, "7": 7.5, 2: 24}),
        ("standardize", True),
    ],
)
def test_option_parses_to_advised_value(name, value):
    words = shlex.split(translate_advice(f"{name}={value!r}", COMMAND.params))
    assert COMMAND.make_context("recommend", ["data", *words]).params[name] == value


@pytest.mark.parametrize(("shape", "flag"), [((60, 2), "--missing"), ((2, 6, 10), "--feature-dim")])
def test_following_error_succeeds(tmp_path, shape, flag):
    values = np.random.default_rng(0).normal(size=shape)
    if flag == "--missing":
        values[3, 1] = np.nan
    np.save(path := tmp_path / "a.npy", values)
    failure = invoke(path)
    assert failure.exit_code == 2
    assert "=" not in failure.stderr
    assert invoke(path, *re.search(rf"{flag} (drop|\d)", failure.stderr)[0].split()).exit_code == 0


def test_error_keeps_stated_k(monkeypatch, tmp_path):
    def fail(*_, **__):
        raise kdask.DataError("At k=3 a cluster is empty. Pass min_cluster_size=1.")

    monkeypatch.setattr(kdask, "recommend", fail)
    assert "At k=3 a cluster is empty. Pass --min-cluster-size 1." in invoke(tmp_path).stderr


def test_printed_preparation_uses_options(tmp_path):
    np.save(path := tmp_path / "a.npy", np.random.default_rng(0).poisson(3, (60, 8)))
    assert "--normalize none" in " ".join(invoke(path, "--normalize", "counts").stdout.split())


def test_printed_note_uses_options_and_saved_note_does_not(tmp_path):
    rows = np.random.default_rng(0).normal(size=(200, 2)) * [1, 1_000]
    np.save(path := tmp_path / "a.npy", rows)
    printed = json.loads(invoke(path, "--json", "--output", tmp_path / "a.json").stdout)
    assert "--standardize" in " ".join(printed["notes"])
    assert "standardize=True" in " ".join(kdask.load(tmp_path / "a.json").notes)
