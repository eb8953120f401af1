"""The search for the best pair of spikes, against brute force."""

import jax
import numpy as np

from simlab.spikes.sorter.grid import TimeGrid
from simlab.spikes.sorter.template_dictionary import MAX_SHIFT, TemplateDictionary
from tests.support.spikes import (
    FS,
    evaluate_waveform,
)

AMPLITUDE_SD = 0.1
PRIOR_PRECISION = 100


def build_three_template_dictionary():
    grid = TimeGrid(FS)
    ms = (np.arange(grid.template_length) - grid.peak_index) / 10
    shapes = [(20, 0.15), (14, 0.22), (9, 0.3)]
    templates = np.array(
        [peak * evaluate_waveform(ms, width) for peak, width in shapes], np.float32
    )
    return TemplateDictionary(
        templates[..., None], np.full(3, AMPLITUDE_SD), np.full(3, 1e-3), grid
    )


def test_pair_search_matches_brute_force():
    dictionary, rng = build_three_template_dictionary(), np.random.default_rng(0)
    windows = dictionary.atoms[0, MAX_SHIFT + rng.integers(-20, 20, 12)]
    windows += dictionary.atoms[rng.integers(1, 3, 12), MAX_SHIFT + rng.integers(-70, 70, 12)]
    windows += rng.standard_normal(windows.shape)

    atoms = dictionary.atoms.reshape(-1, windows.shape[1]).astype(float)
    atom_templates = np.repeat(np.arange(3), 2 * MAX_SHIFT + 1)
    pairs = np.argwhere(atom_templates[:, None] < atom_templates)
    pair_grams = (atoms @ atoms.T)[pairs[:, :, None], pairs[:, None]]
    covariances = np.linalg.inv(pair_grams + PRIOR_PRECISION * np.eye(2))
    products = (windows @ atoms.T + PRIOR_PRECISION)[:, pairs]
    gains = np.einsum("wpi,pij,wpj->wp", products, covariances, products) / 2
    gains += dictionary.bias[atom_templates[pairs]].sum(1)

    with jax.enable_x64(False):
        first, second = dictionary.fit_spike_pairs(windows)
    np.testing.assert_allclose(first.gain, gains.max(1), rtol=5e-3)
    expected_templates = atom_templates[pairs[gains.argmax(1)]]
    assert np.array_equal(np.sort(np.c_[first.template, second.template]), expected_templates)
