"""The sorter's filters, against SciPy."""

import numpy as np
from scipy.signal import butter, sosfiltfilt

from simlab.spikes.sorter.preprocessing import choose_pass_band, read_band_passed
from tests.support.spikes import (
    FS,
    build_two_unit_recording,
)


def test_band_passed_segment_equals_that_of_the_whole_signal():
    signal = (build_two_unit_recording().signal + 1000).astype(np.int16)
    sos = butter(2, choose_pass_band(FS), "bandpass", fs=FS, output="sos")
    segment = read_band_passed(lambda start, stop: signal[start:stop], 5000, 6000, len(signal), FS)
    np.testing.assert_allclose(segment, sosfiltfilt(sos, signal, axis=0)[5000:6000], atol=1e-6)
