"""A data set whose number of clusters is known."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Case:
    """The input of one call of `recommend`, with its ground truth."""

    name: str
    family: str
    X: NDArray  # (n, d)
    labels: NDArray  # (n,); -1 for background noise
    accepted: tuple[int, ...]  # the correct k, normally one
    k_values: range | None
    options: dict[str, Any] = field(default_factory=dict)  # other arguments of `recommend`
