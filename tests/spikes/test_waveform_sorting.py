"""`spikes.sort_waveforms`, on the waveforms of simulated units."""

import numpy as np
import pytest

from simlab import report, spikes
from simlab.spikes import practical


@pytest.mark.parametrize("unit_count", [1, 2, 3])
def test_number_of_units_is_inferred(unit_count):
    truth = spikes.simulate(20, 22_050, units=unit_count, rng=unit_count)
    waveforms = practical.cut_waveforms(truth.signal, truth.fs, truth.sample)
    result = spikes.sort_waveforms(waveforms, truth.fs)
    assert result.sizes["cluster"] == unit_count
    assert np.mean(result["unit"] == truth.unit) > 0.95
    assert "The four coefficients" in report.html(result)
    assert report.main_table(result)["unit"].tolist() == result["unit"].values.tolist()
