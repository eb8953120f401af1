"""Summaries of the spatial maps of many epochs."""

import numpy as np

from simlab.core.types import FloatArray


def compute_principal_axis(maps: FloatArray) -> FloatArray:
    """Return the unit vector closest to the (epoch, channel) `maps`, whose signs are arbitrary."""
    maps = np.nan_to_num(maps)
    if not maps.any():
        return np.full(maps.shape[1], np.nan)
    is_wide = len(maps) < maps.shape[1]
    gram: FloatArray = maps @ maps.T if is_wide else maps.T @ maps
    axis: FloatArray = np.linalg.eigh(gram).eigenvectors[:, -1]
    if is_wide:
        axis = axis @ maps
    largest_entry = float(axis[np.abs(axis).argmax()])
    return axis * np.sign(largest_entry) / np.linalg.norm(axis)
