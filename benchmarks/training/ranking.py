"""Training of the ranking network: Adam on the expected relative ARI of a softmax over k."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import expit

from benchmarks.training.examples import Example
from kdask.selection.networks import MAX_STANDARD_SCORE, Network

MEMBER_COUNT, UNIT_COUNT = 16, 24
EPOCH_COUNT, BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 16, 64, 0.01, 0.01
# The standard deviation of one offset per task and input, which all k of the task share.
INPUT_NOISE = 0.3
# The weight of the log loss on (ARI / best ARI)².
POINTWISE_WEIGHT = 0.02
# The weight of the cross-entropy against softmax(relative ARI / TEMPERATURE).
LISTWISE_WEIGHT, TEMPERATURE = 0.05, 0.05


def fit_ranking_network(examples: Sequence[Example], weights: NDArray, seed: int) -> Network:
    """Return the mean of `MEMBER_COUNT` networks fitted to `examples`, as one wide network."""
    names = list(examples[0].table.columns)
    blocks = [np.array([e.table.columns[name] for name in names], np.float32).T for e in examples]
    stacked = np.concatenate(blocks)
    mean, scale = stacked.mean(axis=0), stacked.std(axis=0) + 1e-6
    blocks = [
        np.clip((block - mean) / scale, -MAX_STANDARD_SCORE, MAX_STANDARD_SCORE) for block in blocks
    ]
    targets = [np.float32(np.maximum(e.ari, 0) / e.ari.max()) for e in examples]
    weights = np.float32(weights / weights.mean())
    members = [
        _fit_member(blocks, targets, weights, np.random.default_rng([seed, member]))
        for member in range(MEMBER_COUNT)
    ]
    linear, hidden, hidden_bias, output, bias = zip(*members, strict=True)
    return Network(
        names=np.array(names),
        mean=mean,
        scale=scale,
        linear=np.mean(linear, axis=0),
        hidden=np.hstack(hidden),
        hidden_bias=np.concatenate(hidden_bias),
        output=np.concatenate(output) / MEMBER_COUNT,
        bias=np.mean(bias),
    )


def _fit_member(
    blocks: list[NDArray], targets: list[NDArray], weights: NDArray, rng: Generator
) -> list[NDArray]:
    """Return the parameters of one network. Each task has a (k, inputs) block and (k,) targets."""
    d = blocks[0].shape[1]
    initial = (
        np.zeros(d),
        rng.normal(0, 0.5 / d**0.5, (d, UNIT_COUNT)),
        np.zeros(UNIT_COUNT),
        rng.normal(0, 0.1, UNIT_COUNT),
        np.zeros(1),
    )
    linear, hidden, hidden_bias, output, bias = parameters = list(map(np.float32, initial))
    moments = [(np.zeros_like(parameter), np.zeros_like(parameter)) for parameter in parameters]
    batch_count = -(-len(blocks) // BATCH_SIZE)
    epochs = (np.array_split(rng.permutation(len(blocks)), batch_count) for _ in range(EPOCH_COUNT))
    batches = list(chain.from_iterable(epochs))
    for step, batch in enumerate(batches, start=1):
        noise = INPUT_NOISE * rng.standard_normal((len(batch), d), np.float32)
        lengths = np.array([len(targets[i]) for i in batch])
        inputs = np.concatenate([blocks[i] for i in batch]) + noise.repeat(lengths, axis=0)
        activations = np.maximum(inputs @ hidden + hidden_bias, 0)
        logits = inputs @ linear + activations @ output + bias
        errors = _differentiate_loss(logits, np.concatenate([targets[i] for i in batch]), lengths)
        errors *= weights[batch].repeat(lengths) / len(batch)
        hidden_errors = np.outer(errors, output) * (activations > 0)
        gradients = (
            errors @ inputs + WEIGHT_DECAY * linear,
            inputs.T @ hidden_errors + WEIGHT_DECAY * hidden,
            hidden_errors.sum(axis=0),
            errors @ activations + WEIGHT_DECAY * output,
            errors.sum(),
        )
        rate = LEARNING_RATE * min(1, step / 10) * (1 - step / len(batches))
        for parameter, gradient, (first, second) in zip(
            parameters, gradients, moments, strict=True
        ):
            first += 0.1 * (gradient - first)
            second += 0.01 * (gradient**2 - second)
            deviation = np.sqrt(second / (1 - 0.99**step)) + 1e-8
            parameter -= rate * first / (1 - 0.9**step) / deviation
    return parameters


def _differentiate_loss(logits: NDArray, targets: NDArray, lengths: NDArray) -> NDArray:
    """Return the gradient of the loss in `logits`. `lengths` splits the rows into tasks."""
    starts = np.cumsum(lengths) - lengths

    def reduce_by_task(function: np.ufunc, values: NDArray) -> NDArray:
        """Return each task's reduction of `values` by `function`, repeated for its rows."""
        return function.reduceat(values, starts).repeat(lengths)

    def compute_softmax(values: NDArray) -> NDArray:
        """Return the softmax of `values` within each task."""
        exponentials = np.exp(values - reduce_by_task(np.maximum, values))
        return exponentials / reduce_by_task(np.add, exponentials)

    posterior = compute_softmax(logits)
    return 3 * (
        posterior * (reduce_by_task(np.add, posterior * targets) - targets)
        + LISTWISE_WEIGHT * (posterior - compute_softmax(targets / TEMPERATURE))
        + POINTWISE_WEIGHT * (expit(logits) - targets**2)
    )
