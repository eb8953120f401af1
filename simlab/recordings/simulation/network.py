"""`simulated_regs`: a simulated REG network, and its ground truth."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simlab.core.errors import InputError
from simlab.core.types import FloatArray, RngLike
from simlab.core.validation import resolve_seed
from simlab.recordings.options import TimeLike
from simlab.recordings.recording import SAMPLES_PER_PERIOD, Recording
from simlab.recordings.simulation.fault_intervals import (
    ALL_DEVICES,
    FAULT_KINDS,
    INTERVAL_DTYPE,
    IntervalArray,
    draw_faults,
    draw_gaps,
)
from simlab.recordings.simulation.options import RegSimulationOptions
from simlab.recordings.simulation.random_streams import RandomStream, StreamId
from simlab.recordings.simulation.signals import SharedSignal, SignalLike, resolve_signals
from simlab.recordings.simulation.trials import TrialGenerator
from simlab.recordings.times import Window, parse_utc_time

_MAX_SCATTERED_GAPS_PER_DAY = 100


class SimulatedFault(NamedTuple):
    """An interval in which one simulated device is faulty.

    Attributes
    ----------
    kind
        "stuck", "wild" (all sums are equally likely), "biased" or "noisy".
    window
        The device's name, and the interval in UTC.
    size
        By kind: the constant z score; 0; the bias in standard deviations; or the ratio of the
        variance to a fair device's.

    Examples
    --------
    >>> network = simulated_regs(devices=8, gaps=False, rng=0)
    >>> sorted({fault.kind for fault in network.faults})
    ['biased', 'noisy', 'stuck', 'wild']
    """

    kind: str
    window: Window
    size: float


@dataclass(frozen=True)
class SimulatedNetwork:
    """A simulated recording and its ground truth. Printing it gives a summary.

    Attributes
    ----------
    recording
        The (time, device) bit sums, which are generated as they are read.
    seed
        The seed that reproduces the network.
    variance_ratios
        By device, the true variance divided by bits / 4.
    scattered
        By device, the fraction of seconds that are missing in isolation, apart from `gaps`.
    gaps
        Windows in UTC, each named for its device or "*" for all. They may overlap.
    faults
        The faults, in order of their start.
    signals
        The planted signals, with bounds in UTC and the scale in seconds.

    Examples
    --------
    >>> print(simulated_regs(devices=4, gaps=False, faults=False, variance_spread=0, rng=1))
    Seed     1
    Days     1 from 2020-01-01T00:00:00 UTC
    Devices  4 of 200 bits, with exact variances
    Gaps     none
    Faults   none
    Signal   none
    """

    recording: Recording
    seed: int
    variance_ratios: Mapping[str, float]
    scattered: Mapping[str, float]
    gaps: tuple[Window, ...]
    faults: tuple[SimulatedFault, ...]
    signals: tuple[SharedSignal, ...]

    def __str__(self) -> str:
        recording = self.recording
        spread = max(abs(ratio - 1) for ratio in self.variance_ratios.values())
        variances = f"variances off by up to {100 * spread:.2g}%" if spread else "exact variances"
        network_gap_count = sum(gap.name == "*" for gap in self.gaps)
        gaps = (
            f"{len(self.gaps) - network_gap_count:,} of one device, {network_gap_count:,} of all, "
            "and scattered seconds"
        )
        counts = Counter(fault.kind for fault in self.faults)
        faults = ", ".join(f"{counts[kind]:,} {kind}" for kind in FAULT_KINDS if counts[kind])
        signals = [
            f"{signal.start} to {signal.stop}, correlation {signal.rho:g} at {signal.scale:,} s"
            for signal in self.signals
        ]
        lines = [
            f"Seed     {self.seed}",
            f"Days     {recording.samples / SAMPLES_PER_PERIOD:,g} from {recording.clock} UTC",
            f"Devices  {len(recording.channels)} of {recording.bits} bits, with {variances}",
            f"Gaps     {gaps if self.gaps else 'none'}",
            f"Faults   {faults or 'none'}",
        ]
        lines += [f"Signal   {signal}" for signal in signals or ["none"]]
        return "\n".join(lines)


def simulated_regs(
    *,
    days: float = 1.0,
    devices: int = 20,
    start: TimeLike = "2020-01-01",
    bits: int = 200,
    gaps: bool = True,
    faults: bool = True,
    variance_spread: float = 0.0025,
    signals: Sequence[SignalLike] = (),
    rng: RngLike = None,
) -> SimulatedNetwork:
    """Simulate a network of REGs that each give one bit sum per second.

    Trials are generated as they are read, and do not depend on the order or size of the reads.

    Parameters
    ----------
    days
        The length, from one minute to 15,000 days. `days` × `devices` is at most 2 million.
    devices
        The number of REGs, up to 500.
    start
        The time of the first trial in UTC: a whole second from 1970 to 2200.
    bits
        The bits in a trial, from 8 to 10,000.
    gaps
        Whether devices join and leave, have outages and miss single seconds, and the whole
        network has outages.
    faults
        Whether devices have stuck, wild, biased and noisy intervals.
    variance_spread
        Each device's variance has a relative error drawn uniformly within ± this, at most 0.05.
    signals
        Up to 1,000 signals that all devices share. Each is a `SharedSignal`, a dict of its fields,
        or text such as "6h/12h,rho=0.1,scale=1min". Overlapping signals add.
    rng
        A seed or a NumPy Generator. By default the seed is drawn from system entropy.

    Returns
    -------
    SimulatedNetwork
        The `recording`, and the true variances, gaps, faults and signals.

    Examples
    --------
    >>> network = simulated_regs(days=2, devices=4, signals=["6h/12h,rho=0.1,scale=1min"], rng=1)
    >>> network.recording.read(0, 3600).shape
    (3600, 4)
    >>> print(network.signals[0])
    2020-01-01T06:00:00/2020-01-01T12:00:00,rho=0.1,scale=60
    """
    options = RegSimulationOptions.from_mapping(locals())
    clock = _parse_start_time(options.start)
    sample_count = round(options.days * SAMPLES_PER_PERIOD)
    resolved_signals = resolve_signals(options.signals, clock, sample_count)
    seed = resolve_seed(rng)

    stream = RandomStream(seed, StreamId.DEVICES)
    channels = _draw_device_ids(stream, options.devices)
    spread = options.variance_spread
    variance_ratios = 1 + stream.draw_uniform(options.devices, -spread, spread)
    scattered: FloatArray = np.zeros(options.devices)
    if options.gaps:
        gaps_per_day = stream.draw_log_uniform(options.devices, 1, _MAX_SCATTERED_GAPS_PER_DAY)
        scattered = gaps_per_day.round() / SAMPLES_PER_PERIOD
    first_second = int(clock.astype(np.int64))
    intervals = _draw_intervals(options, seed, first_second, first_second + sample_count)

    generator = TrialGenerator(
        seed, first_second, options.bits, variance_ratios, scattered, intervals, resolved_signals
    )
    notes = (f"The trials are simulated, with seed {seed}.",)
    recording = Recording(
        generator, channels, sample_count, fs=1.0, clock=clock, bits=options.bits, notes=notes
    )
    true_gaps, true_faults = _describe_intervals(intervals, channels)
    return SimulatedNetwork(
        recording=recording,
        seed=seed,
        variance_ratios=dict(zip(channels, variance_ratios.tolist(), strict=True)),
        scattered=dict(zip(channels, scattered.tolist(), strict=True)),
        gaps=true_gaps,
        faults=true_faults,
        signals=tuple(
            SharedSignal(_to_time(signal.start), _to_time(signal.stop), signal.rho, signal.scale)
            for signal in resolved_signals
        ),
    )


def _to_time(unix_second: int) -> np.datetime64:
    return np.datetime64(unix_second, "s")


def _parse_start_time(start: TimeLike) -> np.datetime64:
    time = parse_utc_time("start", start)
    clock = time.astype("M8[s]")
    if time != clock or not np.datetime64("1970") <= time < np.datetime64("2200"):
        raise InputError(f"start must be a whole second between 1970 and 2200, not {start!r}.")
    return clock


def _draw_device_ids(stream: RandomStream, device_count: int) -> tuple[str, ...]:
    """Draw IDs distributed like the GCP's: a few below 100, more below 1,000, and most above."""
    ids = np.arange(1, 5000)
    weights: FloatArray = np.select([ids < 100, ids < 1000], [4, 1.5], 1)
    exponentials: FloatArray = -np.log(stream.draw_uniform(len(ids)))
    order = np.argsort(exponentials / weights)
    return tuple(map(str, sorted(ids[order[:device_count]].tolist())))


def _draw_intervals(
    options: RegSimulationOptions, seed: int, start: int, stop: int
) -> IntervalArray:
    """Draw the faults and the gaps that the options request, and return them in that order."""
    gaps = np.empty(0, INTERVAL_DTYPE)
    if options.gaps:
        gaps = draw_gaps(RandomStream(seed, StreamId.GAPS), options.devices, start, stop)
    if not options.faults:
        return gaps
    faults = draw_faults(RandomStream(seed, StreamId.FAULTS), options.devices, start, stop, gaps)
    return np.concatenate([faults, gaps])


def _describe_intervals(
    intervals: IntervalArray, channels: tuple[str, ...]
) -> tuple[tuple[Window, ...], tuple[SimulatedFault, ...]]:
    """Convert the intervals to gaps and faults, each in order of their start."""
    gaps, faults = [], []
    order = np.argsort(intervals["start"], kind="stable")
    for kind, device, start, stop, size in intervals[order].tolist():
        name = "*" if device == ALL_DEVICES else channels[device]
        window = Window(name, _to_time(start), _to_time(stop))
        if kind in FAULT_KINDS:
            faults.append(SimulatedFault(kind, window, size))
        else:
            gaps.append(window)
    return tuple(gaps), tuple(faults)
