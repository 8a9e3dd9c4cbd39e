"""Seeded data whose number of clusters is known."""

import numpy as np

import kdask

TRIANGLE_CENTERS = [[0, 0], [10, 0], [5, 9]]


def make_blobs_at(centers, sizes, seed=0):
    """Return shuffled rows of unit Gaussians at `centers`, with `sizes` rows each."""
    rng = np.random.default_rng(seed)
    means = np.repeat(np.array(centers, float), sizes, axis=0)
    return rng.permutation(means + rng.normal(size=means.shape))


def make_grid_centers(side, step=10):
    """Return the (side², 2) points of a square grid with spacing `step`."""
    return step * np.indices((side, side)).reshape(2, -1).T


def has_note(result, text):
    """Return whether any note of `result` contains `text`."""
    return any(text in note for note in result.notes)


def recommend_by_model(data, k_values=range(1, 9), **options):
    """Call `recommend` with the only criterion that the model needs."""
    return kdask.recommend(data, k_values, criteria=["separation"], **options)
