"""How k is chosen for handwritten digits: some metrics of each fit, and its probability."""

from matplotlib import pyplot
from sklearn.datasets import load_digits

import kdask

criteria = ["separation", "modularity", "silhouette", "valley_depth"]
columns = [*criteria, "probability"]
rec = kdask.recommend(load_digits().data, range(1, 23), criteria=criteria)
print(rec)

figure, panels = pyplot.subplots(1, len(columns), figsize=(13, 2.6), layout="constrained")
for axes, column in zip(panels, columns, strict=True):
    axes.plot(rec.scores[column], marker=".")
    axes.axvline(rec.k, color="black", linestyle=":")
    axes.set(title=column, xlabel="k")
figure.savefig("quality.png")
