"""Choose a photo's palette size. Quantization targets a fraction of explained variance.

Saves photo_colors.png in the working directory.
"""

from matplotlib import pyplot
from sklearn.datasets import load_sample_image

import kdask


def main() -> None:
    """Plot the photo with the palettes that explain 95% and 99% of its variance."""
    photo = load_sample_image("china.jpg")
    pixels = photo.reshape(-1, 3)
    # Only the inertia matters here, so the costlier criteria are skipped.
    rec = kdask.recommend(pixels, [*range(1, 17), 24, 32, 48, 64], criteria=["elbow"])

    figure, panels = pyplot.subplots(1, 3, figsize=(12, 3.2), layout="constrained")
    panels[0].imshow(photo)
    panels[0].set_title("original")
    for axes, fraction in zip(panels[1:], (0.95, 0.99), strict=True):
        k = rec.k_explaining(fraction)
        print(f"{k} colors explain {fraction:.0%} of the variance")
        palette = rec.centers(k).round().astype("uint8")
        axes.imshow(palette[rec.predict(pixels, k)].reshape(photo.shape))
        axes.set_title(f"{k} colors: {fraction:.0%} of the variance")
    for axes in panels:
        axes.set_axis_off()
    figure.savefig("photo_colors.png")
    pyplot.close(figure)


if __name__ == "__main__":
    main()
