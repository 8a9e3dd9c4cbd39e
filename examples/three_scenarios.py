"""Three blobs, then a fourth close by, then a fourth far away: where the criteria disagree.

Saves a figure of every criterion for each scenario in the working directory.
"""

from matplotlib import pyplot
from sklearn.datasets import make_blobs

import kdask

BASE_CENTERS = [(0, 0), (12, 0), (5, 11)]
SCENARIOS = {
    "three_blobs": BASE_CENTERS,
    "fourth_close": [*BASE_CENTERS, (15.5, 3.5)],
    "fourth_far": [*BASE_CENTERS, (60, 45)],
}


def main() -> None:
    """Print and plot the criteria for each scenario."""
    for name, centers in SCENARIOS.items():
        points, _ = make_blobs(2_000, centers=centers, random_state=0)
        rec = kdask.recommend(points, range(1, 11))
        print(f"{name}: k = {rec.k}, {rec.confidence} confidence. Picks: {rec.picks}")
        figure = rec.plot()
        figure.savefig(f"{name}.png")
        pyplot.close(figure)


if __name__ == "__main__":
    main()
