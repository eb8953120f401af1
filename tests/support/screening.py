"""Screening of arrays in memory, and the slow search for runs that it is compared with."""

import itertools

import numpy as np

from simlab.recordings.recording import Recording
from simlab.recordings.screening import Screen


class RangeLoggingReader:
    """Reads an array as read-only, and logs each (start, stop) in `ranges`."""

    def __init__(self, values):
        self.values = values
        self.ranges = []

    def __call__(self, start, stop):
        assert 0 <= start <= stop <= len(self.values)
        self.ranges.append((start, stop))
        rows = self.values[start:stop]
        rows.flags.writeable = False
        return rows


def make_screen(values, bits=200, fs=1, clock=None, **screen_options):
    channels = tuple(map(str, range(values.shape[1])))
    recording = Recording(RangeLoggingReader(values), channels, len(values), fs, clock, bits=bits)
    return Screen.of(recording, **screen_options)


def screen_array(values, **options):
    """Return the mask of unusable samples and the tally, for all of `values`."""
    screened = make_screen(values, **options).read(0, len(values))
    return get_missing_mask(screened), screened.tally


def get_missing_mask(screened):
    return np.zeros(screened.values.shape, bool) if screened.missing is None else screened.missing


def find_run_rows(column, rows, min_length):
    """Return those of `rows` that are in a run of at least `min_length` equal values."""
    runs = [list(run) for _, run in itertools.groupby(rows, key=lambda row: column[row])]
    return [row for run in runs if len(run) >= min_length for row in run]


def draw_normals(*shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape)


def convert_z_to_sums(z):
    return np.clip(np.rint(100 + z * 50**0.5), 0, 200).astype(np.uint8)
