"""Small recordings, and a way to read them, for the tests of readers and adapters."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import xarray as xr

from simlab.recordings.adapters.conversion import as_recording
from simlab.recordings.options import ReadOptions

SIGNAL = np.random.default_rng(0).normal(0, 20, (1000, 4))
SUMS = np.random.default_rng(1).binomial(200, 0.5, (1000, 4)).astype(np.uint8)
CHANNELS = ("Fz", "Cz", "Pz", "Oz")
NOON = np.datetime64("2021-08-14T12:00")
DATA_ARRAY = xr.DataArray(
    SIGNAL,
    {"time": NOON + np.arange(1000) * np.timedelta64(10, "ms"), "channel": list(CHANNELS)},
    attrs={"units": "uV"},
)


def convert_object(data, **options):
    return as_recording(data, ReadOptions(**options))


def read_as_worker(recording):
    """Read all samples as a worker does: from a pickled copy, in chunks, on several threads."""
    read = pickle.loads(pickle.dumps(recording)).read
    edges = np.linspace(0, recording.samples, 8).astype(int).tolist()
    with ThreadPoolExecutor(3) as pool:
        return np.vstack(list(pool.map(read, edges[:-1], edges[1:])))
