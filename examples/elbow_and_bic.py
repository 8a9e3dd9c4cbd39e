"""The k-means elbow, approximate BIC and mixture BIC side by side, and what a wrong k does.

Saves elbow_and_bic.png in the working directory.
"""

from matplotlib import pyplot
from sklearn.datasets import make_blobs

import kdask

CURVES = {"elbow": "inertia", "approx_bic": "approx_bic", "gmm_bic": "gmm_bic"}


def main() -> None:
    """Plot the three criteria, and the clusters at three values of k."""
    centers = [(0, 0), (9, 1), (2, 10), (12, 11)]
    points, _ = make_blobs(2_000, centers=centers, cluster_std=[0.8, 1, 1.2, 1], random_state=0)
    rec = kdask.recommend(points, range(1, 9), criteria=[*CURVES, "separation", "silhouette"])

    figure, (top, bottom) = pyplot.subplots(2, 3, figsize=(12, 7), layout="constrained")
    for axes, (name, column) in zip(top, CURVES.items(), strict=True):
        print(f"{name} picks {rec.picks[name]}")
        axes.plot(rec.scores[column], marker="o")
        axes.set(title=f"{name} picks {rec.picks[name]}", xlabel="k", ylabel=column)

    choices = {"too few": rec.k - 1, "recommended": rec.k, "too many": rec.k + 2}
    for axes, (description, k) in zip(bottom, choices.items(), strict=True):
        print(f"\n{rec.explain(k)}")
        axes.scatter(*points.T, c=rec.predict(points, k), s=6, cmap="tab10", vmin=0, vmax=9)
        axes.scatter(*rec.centers(k).T, color="black", marker="x")
        axes.set_title(f"k = {k}: {description}")
    figure.savefig("elbow_and_bic.png")
    pyplot.close(figure)


if __name__ == "__main__":
    main()
