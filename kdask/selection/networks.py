"""The model that selects k: five small networks in one `.npz` file, evaluated with NumPy.

`python -m benchmarks.training` rebuilds the file.
"""

from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kdask.core.types import Floats
from kdask.selection.fit_features import Features

MODEL_PATH = Path(__file__).with_name("model.npz")
# Standardized inputs are clipped to this magnitude, which bounds extrapolation.
MAX_STANDARD_SCORE = 4.0


@dataclass(frozen=True, eq=False)
class Network:
    """A linear term plus one hidden ReLU layer, which may be empty. The output is a logit."""

    names: NDArray[np.str_]  # (inputs,) feature names
    mean: Floats  # (inputs,)
    scale: Floats  # (inputs,)
    linear: Floats  # (inputs,)
    hidden: Floats  # (inputs, units)
    hidden_bias: Floats  # (units,)
    output: Floats  # (units,)
    bias: Floats  # ()

    def standardize_inputs(self, features: Features) -> Floats:
        """Return the (..., inputs) clipped standard scores of `features`. NaN becomes 0."""
        values = np.array([features[name] for name in self.names.tolist()], np.float64).T
        scores: Floats = np.nan_to_num((values - self.mean) / self.scale)
        return scores.clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)

    def compute_logits(self, features: Features) -> Floats:
        """Return one logit for each row of `features`, or a scalar if they are scalars."""
        inputs = self.standardize_inputs(features)
        activations = np.maximum(inputs @ self.hidden + self.hidden_bias, 0)
        logits: Floats = inputs @ self.linear + activations @ self.output + self.bias
        return logits

    def attribute_difference(self, inputs: Floats, baseline: Floats) -> Floats:
        """Return (inputs,) terms that sum to logit(`inputs`) - logit(`baseline`).

        Both are standard scores. The terms are integrated gradients, in closed form.
        """
        end, start = np.stack([inputs, baseline]) @ self.hidden + self.hidden_bias
        change = np.where(end == start, 1.0, end - start)
        slopes = (np.maximum(end, 0) - np.maximum(start, 0)) / change
        terms: Floats = (inputs - baseline) * (self.linear + self.hidden @ (slopes * self.output))
        return terms


@dataclass(frozen=True, eq=False)
class SelectionModel:
    """The networks. A k is good if it reaches 90% of the best agreement with the true classes."""

    ranking: Network  # per k > 1; the softmax is the probability that its fit is the best
    calibration: Network  # per k > 1; that k is good, if the data has clusters
    separated: Network  # per separated k; that it is the answer
    confidence: Network  # that the chosen k is good, if the data has clusters
    single: Network  # that the data is one cluster


def save_model(model: SelectionModel, path: Path) -> None:
    """Write `model` to the `.npz` file `path`, with float32 parameters."""
    arrays = {
        f"{network}/{name}": array if name == "names" else np.asarray(array, np.float32)
        for network, parameters in vars(model).items()
        for name, array in vars(parameters).items()
    }
    np.savez_compressed(path, allow_pickle=False, **arrays)


@cache
def load_model(path: Path = MODEL_PATH) -> SelectionModel:
    """Return the model in the `.npz` file `path`."""
    with np.load(path, allow_pickle=False) as arrays:
        return SelectionModel(
            *(
                Network(*(arrays[f"{network.name}/{field.name}"] for field in fields(Network)))
                for network in fields(SelectionModel)
            )
        )
