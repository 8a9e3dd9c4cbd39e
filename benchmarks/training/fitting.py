"""Training of the whole model, and its grouped cross-validation."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from benchmarks.training.examples import Example
from benchmarks.training.ranking import fit_ranking_network
from benchmarks.training.weighting import FOLD_COUNT, assign_folds, compute_weights
from kdask.selection import inference
from kdask.selection.fit_features import Features
from kdask.selection.networks import MAX_STANDARD_SCORE, Network, SelectionModel

type Observation = tuple[Features, Any, float]  # features, their target or targets, and a weight

# For these kinds, a separated k is correct only if it is the true count.
EXACT_KINDS = {
    *("public", "overlapping", "separated", "fu_perry"),
    *("topics", "small_topics", "lattice", "few_rows"),
}
# Every feature of the substructure is an input too.
SEPARATED_INPUTS = (
    *("log_k", "min_z", "elbow", "mode_persistence", "min_size", "rows_per_cluster", "silhouette"),
    *("log_edge_cut", "min_separation", "valley_depth", "bic.log_deficit"),
    *("mixture_likelihood.log_deficit", "log_regret", "log_posterior"),
)
CALIBRATION_INPUTS = ("relative_ari", "log_regret", "log_uncertainty")
# More inputs order the answers on real sets worse, out of fold.
CONFIDENCE_INPUTS = ("logit", "log_uncertainty", "size_balance", "min_size", "inner_pooled_z.max")
# L2 penalties.
DEFAULT_ALPHA, CONFIDENCE_ALPHA = 5.0, 10.0
# Single clusters are rarer in users' data than among the generated tasks.
SINGLE_PRIOR_ODDS = 0.6
SINGLE_MEMBER_COUNT, SINGLE_UNIT_COUNT = 8, 12


def train_model(
    examples: Sequence[Example], seed: int = 0
) -> tuple[SelectionModel, list[SelectionModel]]:
    """Return the model of all `examples`, and for each example the model that lacks its fold."""
    folds = assign_folds(examples, seed)
    training_sets = [list(compress(examples, folds != fold)) for fold in range(FOLD_COUNT)]
    training_sets.append(list(examples))
    rankings = [
        fit_ranking(training_set, seed * len(training_sets) + index)
        for index, training_set in enumerate(training_sets)
    ]
    logits = {
        example: inference.compute_ranking_logits(rankings[fold], example.table)
        for example, fold in zip(examples, folds, strict=True)
    }
    models = [
        fit_classifiers(training_set, ranking, logits)
        for training_set, ranking in zip(training_sets, rankings, strict=True)
    ]
    return models[-1], [models[fold] for fold in folds]


def fit_ranking(examples: Sequence[Example], seed: int) -> Network:
    """Return the ranking network of the weighted `examples`."""
    weights = compute_weights(examples, "ranking")
    return fit_ranking_network(list(weights), np.array(list(weights.values())), seed)


def fit_classifiers(
    examples: Sequence[Example], ranking: Network, logits: Mapping[Example, NDArray]
) -> SelectionModel:
    """Return `ranking` with the other networks, which are fitted on its out-of-fold `logits`."""
    singles, separated, calibration, confidence = [], [], [], []
    for example, weight in compute_weights(examples, "classifiers").items():
        features = inference.build_single_features(example.table, logits[example])
        singles.append((features, example.is_single, weight * SINGLE_PRIOR_ODDS**example.is_single))
        for k in example.table.separated:
            features = inference.build_choice_features(example.table, logits[example], k)
            is_exact = example.kind in EXACT_KINDS
            target = k in example.accepted if is_exact else example.is_good(k)
            separated.append((features, target, weight))
    substructure = [name for name in singles[0][0] if name.startswith("inner_")]
    gate = _fit_logistic([*SEPARATED_INPUTS, *substructure], separated)
    for example, weight in compute_weights(examples, "calibration").items():
        inputs = example.table, logits[example]
        k, _ = inference.choose_partition(gate, *inputs)
        targets = example.is_good(example.table.k_values)
        calibration.append((inference.build_posterior_features(*inputs), targets, weight))
        confidence.append((inference.build_choice_features(*inputs, k), example.is_good(k), weight))
    return SelectionModel(
        ranking=ranking,
        calibration=_fit_logistic(CALIBRATION_INPUTS, calibration),
        separated=gate,
        confidence=_fit_logistic(CONFIDENCE_INPUTS, confidence, CONFIDENCE_ALPHA),
        single=_fit_ensemble(list(singles[0][0]), singles),
    )


def _stack_observations(
    names: Sequence[str], observations: Sequence[Observation]
) -> tuple[tuple[NDArray, ...], tuple[NDArray, ...]]:
    """Return the (names, mean, scale) of the inputs, and (standard scores, targets, weights)."""
    features, targets, weights = zip(*observations, strict=True)
    blocks = [np.atleast_2d(np.array([row[name] for name in names], float).T) for row in features]
    X = np.concatenate(blocks)
    mean, scale = X.mean(axis=0), X.std(axis=0) + 1e-6
    scores = np.clip((X - mean) / scale, -MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
    row_weights = np.repeat(weights, list(map(len, blocks)))
    return (np.array(names), mean, scale), (scores, np.hstack(targets), row_weights)


def _fit_logistic(
    names: Sequence[str], observations: Sequence[Observation], alpha: float = DEFAULT_ALPHA
) -> Network:
    """Return the logistic regression on the features `names`, with the L2 penalty `alpha`."""
    inputs, data = _stack_observations(names, observations)
    fit = LogisticRegression(alpha=alpha, max_iter=500).fit(*data)
    empty_layer = np.zeros((len(names), 0)), np.zeros(0), np.zeros(0)
    return Network(*inputs, fit.coef_[0], *empty_layer, fit.intercept_[0])


def _fit_ensemble(names: Sequence[str], observations: Sequence[Observation]) -> Network:
    """Return the mean of `SINGLE_MEMBER_COUNT` perceptrons on the features `names`."""
    inputs, data = _stack_observations(names, observations)
    options = {"solver": "lbfgs", "alpha": DEFAULT_ALPHA, "max_iter": 100}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fits = [
            MLPClassifier((SINGLE_UNIT_COUNT,), random_state=member, **options).fit(*data)
            for member in range(SINGLE_MEMBER_COUNT)
        ]
    return Network(
        *inputs,
        linear=np.zeros(len(names)),
        hidden=np.hstack([fit.coefs_[0] for fit in fits]),
        hidden_bias=np.concatenate([fit.intercepts_[0] for fit in fits]),
        output=np.concatenate([fit.coefs_[1][:, 0] for fit in fits]) / len(fits),
        bias=np.mean([fit.intercepts_[1] for fit in fits]),
    )
