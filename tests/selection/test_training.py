"""The training code, on a few small tasks."""

from functools import partial

import numpy as np
import pytest

from benchmarks.training.examples import load_example
from benchmarks.training.generators import make_few_rows
from benchmarks.training.ranking import fit_ranking_network
from benchmarks.training.tasks import Task, list_tasks
from benchmarks.training.weighting import assign_folds
from kdask.selection.networks import SelectionModel, load_model, save_model


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cache")
    tasks = [
        Task(f"task{seed}", "real", f"group{seed % 7}", partial(make_few_rows, seed))
        for seed in range(1, 33, 2)
    ]
    return [load_example(task, directory) for task in tasks]


def test_example_has_agreement_with_labels(examples):
    _, labels = make_few_rows(1)
    assert examples[0].get_ari(labels.max() + 1) == pytest.approx(1)
    assert examples[0].ari[-1] < 0.9


def test_groups_are_not_split_between_folds(examples):
    folds = assign_folds(examples, seed=0)
    assert len({(e.group, fold) for e, fold in zip(examples, folds, strict=True)}) == 7
    assert len(set(folds)) == 5


def test_tasks_of_a_labeled_set_share_its_group(tmp_path):
    (tmp_path / "index.csv").write_text("name,group,accepted_k\nfirst,source,3\n")
    tasks = [task for task in list_tasks([tmp_path]) if "first" in task.name]
    assert {task.kind for task in tasks} == {"real", "reseeded", "subset"}
    assert {task.group for task in tasks} == {"source"}


def test_saved_ranking_network_ranks_unseen_tasks(examples, tmp_path):
    network = fit_ranking_network(examples[:10], np.ones(10), seed=0)
    save_model(SelectionModel(*[network] * 5), tmp_path / "model.npz")
    ranking = load_model(tmp_path / "model.npz").ranking
    agreements = [e.ari[ranking.compute_logits(e.table.columns).argmax()] for e in examples[10:]]
    assert np.mean(agreements) > 0.9
