"""The report of a spike sorting."""

import base64
import io
import re

import numpy as np
import soundfile

from simlab import report, spikes
from tests.support.spikes import (
    FS,
    simulate_two_units,
)


def test_page_has_every_figure_and_the_audio():
    truth = simulate_two_units()
    page = report.html(spikes.sort(truth.signal, FS, markers=truth.markers))
    assert re.findall(r'<figure id="(.*?)"', page) == [
        "signal",
        "excerpt",
        "thresholds",
        "waveforms",
        "amplitudes",
        "basis",
        "coefficients",
        "features",
        "reconstructions",
        "correlations",
        "densities",
        "counts",
        "count-pairs",
        "intervals",
        "spectra",
        "responses-1",
    ]
    assert "media-src data:" in page
    wav_bytes = base64.b64decode(re.search(r'src="data:audio/wav;base64,(.*?)"', page)[1])
    audio, audio_rate = soundfile.read(io.BytesIO(wav_bytes))
    assert audio_rate == FS
    assert np.corrcoef(audio, truth.signal[: 6 * FS])[0, 1] > 0.999
