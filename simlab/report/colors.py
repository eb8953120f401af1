"""The report's colors, which stay distinguishable under the common kinds of color blindness."""

import numpy as np
from numpy.typing import ArrayLike

from simlab.core.types import FloatArray

FOREGROUND = "#1f2933"
DATA = "#1d5c96"
NULL = "#69727d"
SIGNIFICANT = "#cc3311"
MISSING = "#8d877d"
BACKGROUND = "#ffffff"
UNLABELED = "#b4bac1"
CATEGORIES = (
    *("#e69f00", "#009e73", "#aa4499", "#0072b2", "#56b4e9"),
    *("#882255", "#999933", "#332288", "#ee8899", "#8c510a"),
)
# Viridis, without the yellow end, which has too little contrast on white.
_COLORMAP_STOPS = (
    *("#440154", "#482878", "#3e4989", "#31688e", "#26828e"),
    *("#1f9e89", "#35b779", "#6ece58", "#b5de2b"),
)


def sample_colormap(positions: ArrayLike) -> list[str]:
    """Return the hex colors at `positions`, from 0 to 1, on the sequential colormap."""
    stop_positions: FloatArray = np.linspace(0, 1, len(_COLORMAP_STOPS))
    stop_colors = [bytes.fromhex(color.removeprefix("#")) for color in _COLORMAP_STOPS]
    sample_positions: FloatArray = np.asarray(positions, float)
    components = [
        np.interp(sample_positions, stop_positions, stop_values).tolist()
        for stop_values in zip(*stop_colors, strict=True)
    ]
    return ["#" + bytes(map(round, rgb)).hex() for rgb in zip(*components, strict=True)]
