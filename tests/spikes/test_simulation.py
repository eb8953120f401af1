"""The arguments of `spikes.simulate`."""

import pytest

from simlab import InputError, spikes
from simlab.spikes.options import SpikeSimulationOptions
from tests.support.options import assert_signature_matches


def test_signature_matches_the_options():
    assert_signature_matches(spikes.simulate, SpikeSimulationOptions, other_parameters=["rng"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": 1e6}, "fewer seconds"),
        ({"snr": [5, 6]}, "2 values for 3 units"),
        ({"rate": 0}, "rate must be"),
        ({"fs": 25}, "in Hz"),
    ],
)
def test_invalid_arguments_are_named(options, message):
    with pytest.raises(InputError, match=message):
        spikes.simulate(**options)
