"""Simulated recordings with known spikes, for examples and exercises."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from simlab.core.errors import InputError
from simlab.core.types import BoolArray, FloatArray, IntArray, RngLike
from simlab.core.validation import resolve_seed, validate_positive_numbers
from simlab.spikes.options import SpikeSimulationOptions
from simlab.spikes.traces import CHUNK_SAMPLES, validate_sampling_rate

_NOISE_SD = 0.02
_AMPLITUDE_SD = 0.04
_REFRACTORY_SECONDS = 0.003
_START_MARGIN_SECONDS, _END_MARGIN_SECONDS = 0.003, 0.005
_WAVEFORM_SECONDS_BEFORE, _WAVEFORM_SECONDS_AFTER = 0.0015, 0.003
_STIMULUS_PERIOD_SECONDS, _STIMULUS_SECONDS = 5.0, 0.8
_STIMULUS_GAINS = (
    4,
    1,
    0.25,
)  # the factor by which a stimulus changes each unit's rate, cyclically
_MAX_VALUES = 4 * 10**8


@dataclass(frozen=True)
class SimulatedSpikeRecording:
    """A simulated recording and its ground truth. `simulate` returns it.

    Attributes
    ----------
    signal : (time,) for one channel, and (time, channel) for more
        Its noise has an SD of 0.02.
    fs
        The sampling rate in Hz.
    sample : (spike,)
        The index of each spike's peak, in order.
    unit : (spike,)
        Each spike's neuron.
    markers
        The stimuli's onsets in seconds, under the name "touch".
    """

    signal: FloatArray
    fs: float
    sample: IntArray
    unit: IntArray
    markers: dict[str, list[float]]


def simulate(
    seconds: float = 30,
    fs: float = 22_050,
    *,
    units: int = 3,
    channels: int = 1,
    rate: float = 12,
    snr: ArrayLike | None = None,
    rng: RngLike = None,
) -> SimulatedSpikeRecording:
    """Simulate neurons of different sizes and shapes in white noise, with a touch every 5 s.

    Parameters
    ----------
    seconds
        The recording's duration.
    fs
        The sampling rate in Hz.
    units, channels
        The numbers of neurons and of channels.
    rate
        Each unit's approximate firing rate, in Hz. A touch excites unit 0, does not affect unit 1
        and inhibits unit 2, and so on cyclically.
    snr : float or (unit,)
        Each unit's peak over the noise's SD. The default decreases from 20 to 8.
    rng
        A seed or a Generator. None draws a fresh seed.

    Returns
    -------
    SimulatedSpikeRecording
        `signal`, `fs`, the true `sample` and `unit` of each spike, and `markers`.

    Examples
    --------
    >>> truth = simulate(seconds=4, fs=10_000, channels=2, rng=1)
    >>> truth.signal.shape, truth.markers
    ((40000, 2), {'touch': [2.5]})
    """
    fs = validate_sampling_rate("the simulation", fs)
    options = SpikeSimulationOptions.from_mapping(locals())
    unit_snrs = _resolve_snrs(options)
    if options.seconds * fs * options.channels > _MAX_VALUES:
        raise InputError(
            f"seconds={options.seconds:g} gives over {_MAX_VALUES:,} samples on all channels. "
            "Simulate fewer seconds."
        )
    return _generate_recording(options, unit_snrs, np.random.default_rng(resolve_seed(rng)))


def _resolve_snrs(options: SpikeSimulationOptions) -> FloatArray:
    if options.snr is None:
        return np.geomspace(20, 8, options.units)
    if not options.units:
        raise InputError("snr has no effect with units=0. Omit it, or simulate a neuron.")
    snrs = validate_positive_numbers("snr", options.snr).ravel()
    if len(snrs) not in (1, options.units):
        raise InputError(
            f"snr has {len(snrs)} values for {options.units} units. Give one for each."
        )
    return np.broadcast_to(snrs, options.units)


def _generate_recording(
    options: SpikeSimulationOptions, unit_snrs: FloatArray, rng: np.random.Generator
) -> SimulatedSpikeRecording:
    fs, channel_count = options.fs, options.channels
    signal = rng.standard_normal((round(options.seconds * fs), channel_count), np.float32)
    signal *= _NOISE_SD
    onsets = np.arange(
        _STIMULUS_PERIOD_SECONDS / 2, options.seconds - _STIMULUS_SECONDS, _STIMULUS_PERIOD_SECONDS
    )
    lags = np.arange(-int(_WAVEFORM_SECONDS_BEFORE * fs), int(_WAVEFORM_SECONDS_AFTER * fs))
    widths_ms = rng.permutation(np.linspace(0.1, 0.18, options.units))
    unit_samples: list[IntArray] = []
    for unit, snr in enumerate(unit_snrs):
        channel_gains = rng.uniform(0.3, 0.8, channel_count)
        channel_gains[unit % channel_count] = 1
        rebound = rng.uniform(0.25, 0.55)
        stimulus_gain = _STIMULUS_GAINS[unit % len(_STIMULUS_GAINS)]
        positions: FloatArray = fs * _draw_spike_times(options, stimulus_gain, onsets, rng)
        unit_samples.append(positions.round().astype(np.int64))
        batch_count = 1 + len(positions) * len(lags) // CHUNK_SAMPLES
        for batch in np.array_split(positions[:, None], batch_count):
            indices: IntArray = batch.round().astype(np.int64) + lags[None]
            amplitudes: FloatArray = _NOISE_SD * snr * rng.normal(1, _AMPLITUDE_SD, batch.shape)
            lags_ms: FloatArray = 1000 * (indices - batch) / fs
            waveforms = amplitudes * _evaluate_waveform(lags_ms, widths_ms[unit], rebound)
            by_channel: FloatArray = np.multiply.outer(waveforms, channel_gains)
            np.add.at(signal, indices, by_channel.astype(np.float32))
    sample: IntArray = np.concatenate([np.zeros(0, np.int64), *unit_samples])
    labels: IntArray = np.repeat(np.arange(options.units), list(map(len, unit_samples)))
    order = sample.argsort(kind="stable")
    return SimulatedSpikeRecording(
        signal=signal[:, 0] if channel_count == 1 else signal,
        fs=fs,
        sample=sample[order],
        unit=labels[order],
        markers={"touch": onsets.tolist()},
    )


def _evaluate_waveform(ms: FloatArray, width_ms: float, rebound: float) -> FloatArray:
    """Evaluate a trough of depth 1 near 0 ms, between a small crest and a slower one."""

    def evaluate_gaussian(center: float, sd: float) -> FloatArray:
        return np.exp(-0.5 * ((ms / width_ms - center) / sd) ** 2)

    leading_crest = 0.15 * evaluate_gaussian(-3, 1)
    return leading_crest - evaluate_gaussian(0, 1) + rebound * evaluate_gaussian(4.5, 1.6)


def _draw_spike_times(
    options: SpikeSimulationOptions,
    stimulus_gain: float,
    onsets: FloatArray,
    rng: np.random.Generator,
) -> FloatArray:
    """Draw a stimulus-modulated Poisson train by thinning, and enforce a refractory period."""
    max_rate = options.rate * max(stimulus_gain, 1)
    count = rng.poisson(max_rate * options.seconds)
    last_time = options.seconds - _END_MARGIN_SECONDS
    times: FloatArray = np.sort(rng.uniform(_START_MARGIN_SECONDS, last_time, count))
    offsets: FloatArray = onsets + _STIMULUS_SECONDS
    is_stimulated: BoolArray = onsets.searchsorted(times) > offsets.searchsorted(times)
    rates: FloatArray = options.rate * np.where(is_stimulated, stimulus_gain, 1)
    times = times[rng.random(len(times)) * max_rate < rates]
    return times[np.diff(times, prepend=-1) > _REFRACTORY_SECONDS]
