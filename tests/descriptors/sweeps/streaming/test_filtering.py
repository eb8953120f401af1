"""The band-pass filter."""

import numpy as np
import pytest
import xarray as xr

from simlab import descriptors
from simlab.descriptors.sweeps import spans
from simlab.descriptors.sweeps.streaming import chunks
from simlab.descriptors.sweeps.streaming.filtering import BandPassFilter
from tests.support.sweeps import assert_matches_definitions


@pytest.mark.parametrize("band", [(1, 40), (None, 30), (8, None), (8, 12)])
def test_the_filter_keeps_the_passband_and_removes_the_stopband(band):
    frequencies = np.array([0, 3, 10, 25, 60, 100])
    samples = np.cos(2 * np.pi * np.arange(256 * 30)[:, None] / 256 * frequencies + 0.1)
    filtered = BandPassFilter.from_band(band, 256).apply(samples, None, slice(2000, 5000))
    in_passband = (frequencies >= (band[0] or 0)) & (frequencies <= (band[1] or 128))
    np.testing.assert_allclose(filtered, samples[2000:5000] * in_passband, atol=0.006)


def test_filtering_depends_neither_on_chunks_nor_on_offsets(monkeypatch):
    samples = np.random.default_rng(11).standard_normal((20_000, 3))
    taps = BandPassFilter.from_band((4, 30), 128).taps
    padded = np.pad(samples, ((len(taps) // 2,) * 2, (0, 0)), "edge")
    u = np.array([np.convolve(channel, taps, "valid") for channel in padded.T]).T.reshape(
        -1, 250, 3
    )
    assert_matches_definitions(
        descriptors.sweep(samples, 128, 250, band=(4, 30)), u - u.mean(1, keepdims=True), 128
    )
    samples[3000:3150] = samples[7000:9000, 1] = samples[::501, 2] = np.nan
    expected = descriptors.sweep(samples, 128, 250, band=(4, 30))
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 100)
    monkeypatch.setattr(spans, "SPAN_VALUES", 3000)
    chunked = descriptors.sweep(samples + np.array([1e6, 0, -1e5]), 128, 250, band=(4, 30))
    xr.testing.assert_allclose(chunked, expected, rtol=1e-8)
