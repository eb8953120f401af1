"""Synthetic EEG for the tests of feature extraction."""

import numpy as np
import pandas as pd
from scipy import signal

FS = 64
CHANNELS = ["Fz", "Cz", "Pz", "O1", "O2"]
PEAK_HZ = 10.2
FEW_POINTS = {"points": 512}


def simulate_eeg(seed=0, seconds=20, fs=FS):
    """Return AR(1) noise plus an alpha rhythm that is strongest at the occipital channels."""
    innovations = np.random.default_rng(seed).normal(size=(seconds * fs, len(CHANNELS)))
    noise = signal.lfilter([1], [1, -0.7], innovations, axis=0)
    alpha = np.sin(2 * np.pi * PEAK_HZ * np.arange(len(noise)) / fs)
    return pd.DataFrame(10 * noise + np.outer(alpha, [5, 8, 10, 20, 20]), columns=CHANNELS)
