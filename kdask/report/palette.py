"""One color per cluster, the same in every plot and table."""

import colorsys

# Distinct for most kinds of color blindness.
BASE_COLORS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#6a3d9a",
    "#8c6d31",
    "#b5bd22",
    "#777777",
)
# The golden angle, as a fraction of the hue circle: no hue repeats, and successive hues differ.
HUE_STEP = 0.381966
LIGHTNESS = (0.38, 0.52, 0.66)


def get_cluster_colors(k: int) -> list[str]:
    """Return a hex color for each of `k` clusters."""
    colors = list(BASE_COLORS[:k])
    for cluster in range(len(colors), k):
        lightness = LIGHTNESS[cluster % len(LIGHTNESS)]
        rgb = colorsys.hls_to_rgb(cluster * HUE_STEP % 1, lightness, 0.6)
        colors.append("#" + bytes(round(255 * channel) for channel in rgb).hex())
    return colors
