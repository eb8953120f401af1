"""Detection of the shifts of mean that several REGs share, which are signals and not faults.

Faults are independent, so two of them seldom start and end at the same times.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlab.core.types import BoolArray, FloatArray, IntArray
from simlab.recordings.screening.binomial_bounds import MINUTES_PER_HOUR, TRIALS_PER_HOUR
from simlab.recordings.screening.reg_moments import TrialRules, find_measured_trials, sum_by_minute

_MIN_JUMP_Z = 3
_MIN_JUMP_DEVICES = 3

_BIN_TRIALS = 15
_BIN_COUNT = TRIALS_PER_HOUR // _BIN_TRIALS
_SEARCH_MARGIN_BINS = 12  # how far outside a shift a peer's own interval is searched for
_MAX_FULL_WEIGHT_VARIANCE = 1.5  # of a bin, over that of a fair device
_MIN_PEER_Z = 3.5
_MAX_SHIFTS_PER_HOUR = 6
# These are differences of log likelihood.
_MIN_SHIFT_EVIDENCE = 12  # over no shift, and over a bias that lasts the whole hour
_MAX_ALIGNMENT_LOSS = 7  # of one interval for two devices, against an interval for each


def find_shared_jumps(trials: NDArray[Any], rules: TrialRules) -> tuple[IntArray, IntArray]:
    """Return the row and the device of each implausible trial that is near its row's median.

    Most devices of the row must be beyond 3 SD on one side. A value that most of them have is a
    missing-value code.
    """
    center, min_jump = rules.bits / 2, _MIN_JUMP_Z * math.sqrt(rules.bits) / 2
    is_measured = find_measured_trials(trials, rules.bits)
    is_far = (trials > math.floor(center + min_jump)) | (trials < math.ceil(center - min_jump))
    far_counts = np.bincount(np.flatnonzero(is_far & is_measured) // trials.shape[1])
    rows: IntArray = np.flatnonzero(far_counts >= _MIN_JUMP_DEVICES)
    if not len(rows):
        return rows, rows
    sums: FloatArray = np.where(is_measured[rows], trials[rows], np.nan).astype(np.float64)
    medians: FloatArray = np.nanmedian(sums, axis=1, keepdims=True)
    departures: FloatArray = (sums - center) * np.sign(medians - center)
    half_counts: FloatArray = is_measured[rows].sum(axis=1) / 2
    jump_counts: IntArray = (departures > min_jump).sum(axis=1)
    tie_counts: IntArray = (sums == medians).sum(axis=1)
    is_jump: BoolArray = (jump_counts > half_counts) & (tie_counts <= half_counts)
    is_jump &= jump_counts >= _MIN_JUMP_DEVICES
    is_implausible: BoolArray = (sums < rules.low) | (sums > rules.high)
    is_near_median: BoolArray = np.abs(sums - medians) <= rules.high - center
    indices, devices = np.nonzero(is_implausible & is_near_median & is_jump[:, None])
    return rows[indices], devices


def find_shift_candidates(moments: FloatArray, is_faulty: BoolArray, bits: int) -> list[int]:
    """Return the faulty devices that may share a shift, from an hour's (3, minute, device) moments.

    Such a device's mean changes in the hour, and another's is far from chance in its faulty
    minutes. This test is cheap, and most independent faults fail it.
    """
    devices: IntArray = np.flatnonzero(is_faulty.any(axis=0))
    counts, sums = is_faulty[:, devices].T.astype(np.float64) @ moments[:2]
    is_shifted: BoolArray = sums**2 > _MIN_PEER_Z**2 * bits / 4 * counts
    is_shifted[np.arange(len(devices)), devices] = False
    devices = devices[is_shifted.any(axis=1)]
    if not len(devices):
        return []
    totals = _accumulate_bins(moments[0][:, devices], moments[1][:, devices], bits)
    interval_z = _compute_z(totals, *_list_intervals(MINUTES_PER_HOUR))
    hour_z = _compute_z(totals, 0, MINUTES_PER_HOUR)
    evidence: FloatArray = ((interval_z**2).max(axis=1) - hour_z**2) / 2
    return devices[evidence >= _MIN_SHIFT_EVIDENCE / 2].tolist()  # whole minutes fit less well


def subtract_shared_shifts(
    trials: NDArray[Any], is_usable: BoolArray, candidates: list[int], bits: int
) -> FloatArray | None:
    """Return an hour's (3, minute, device) moments without its shared shifts. None if it has none.

    `trials` and `is_usable` are (3600, device), and `candidates` are devices.
    """
    deviations: FloatArray = np.where(is_usable, trials - np.float64(bits / 2), 0)
    bin_counts: IntArray = _sum_bins(is_usable)
    bin_weights = _compute_bin_weights(deviations, bin_counts, bits)
    # Bit i marks the ith shift, so trials with equal labels lie in the same set of shifts.
    labels = np.zeros(trials.shape, np.uint8)
    for shift_index in range(_MAX_SHIFTS_PER_HOUR):
        bin_sums: FloatArray = _sum_bins(deviations)
        totals = _accumulate_bins(bin_weights * bin_counts, bin_weights * bin_sums, bits)
        shifts = _find_shared_shifts(totals, candidates)
        if not shifts:
            break
        for device, rows in shifts.items():
            labels[rows, device] |= 1 << shift_index
            device_labels = labels[:, device] * is_usable[:, device]
            sizes: IntArray = np.bincount(device_labels).clip(min=1)
            means: FloatArray = np.bincount(device_labels, deviations[:, device]) / sizes
            means[0] = 0
            deviations[:, device] -= means[device_labels]
    if not labels.any():
        return None
    return np.array([sum_by_minute(terms) for terms in (is_usable, deviations, deviations**2)])


def _sum_bins(terms: NDArray[Any]) -> NDArray[Any]:
    return terms.reshape(_BIN_COUNT, _BIN_TRIALS, -1).sum(axis=1)


def _compute_bin_weights(deviations: FloatArray, counts: IntArray, bits: int) -> FloatArray:
    """Weight each (bin, device) by its precision, so that a noisy device's mean is no shift."""
    squared_sums: FloatArray = _sum_bins(deviations) ** 2
    squares: FloatArray = _sum_bins(deviations**2) - squared_sums / counts.clip(min=1)
    variances: FloatArray = squares / (counts - 1).clip(min=1)
    max_variance = _MAX_FULL_WEIGHT_VARIANCE * bits / 4
    return max_variance / variances.clip(min=max_variance)


def _accumulate_bins(counts: NDArray[Any], sums: FloatArray, bits: int) -> FloatArray:
    """Return the trials' count and their sum of z before each bin edge, as (2, device, edge)."""
    bin_count, device_count = counts.shape
    totals: FloatArray = np.zeros((2, device_count, bin_count + 1))
    totals[..., 1:] = np.cumsum([counts.T, sums.T * (2 / math.sqrt(bits))], axis=2)
    return totals


@functools.cache
def _list_intervals(bin_count: int) -> tuple[IntArray, IntArray]:
    """Return the first and the last edge of every interval of whole bins."""
    starts, stops = np.triu_indices(bin_count + 1, 1)
    return starts, stops


def _compute_z(totals: FloatArray, starts: IntArray | int, stops: IntArray | int) -> FloatArray:
    """Return the z score of the mean in each interval, from `_accumulate_bins`'s totals."""
    counts, sums = totals.take(stops, axis=-1) - totals.take(starts, axis=-1)
    return sums / np.sqrt(np.maximum(counts, 1))


def _compute_log_likelihood(z: FloatArray, sign: float) -> FloatArray:
    """Return the log likelihood ratio of the best shift with this `sign`, against none."""
    return np.maximum(sign * z, 0) ** 2 / 2


def _find_shared_shifts(totals: FloatArray, candidates: list[int]) -> dict[int, slice]:
    """Return the rows of each candidate's strongest shift, for all the devices that share it."""
    shifts: dict[int, slice] = {}
    for device in candidates:
        if device not in shifts:
            shifts = _match_strongest_shift(totals, device) | shifts
    return shifts


def _match_strongest_shift(totals: FloatArray, device: int) -> dict[int, slice]:
    """Map `device` and the peers that share its strongest shift to their rows. Empty if none do."""
    starts, stops = _list_intervals(_BIN_COUNT)
    z = _compute_z(totals[:, device], starts, stops)
    strongest = int(np.abs(z).argmax())
    sign = float(np.sign(z[strongest]))
    peer_z = sign * _compute_z(totals, starts[strongest], stops[strongest])
    peer_z[device] = 0
    devices: IntArray = np.append(device, np.flatnonzero(peer_z > _MIN_PEER_Z))
    totals = totals[:, devices]
    is_near: BoolArray = starts >= starts[strongest] - _SEARCH_MARGIN_BINS
    is_near &= stops <= stops[strongest] + _SEARCH_MARGIN_BINS
    starts, stops = starts[is_near], stops[is_near]

    # These are (device, interval), and then along `devices`, of which `device` is the first.
    likelihoods = _compute_log_likelihood(_compute_z(totals, starts, stops), sign)
    losses: FloatArray = likelihoods.max(axis=1, keepdims=True) - likelihoods
    pair_losses: FloatArray = losses + losses[0]
    pair_intervals: IntArray = pair_losses.argmin(axis=1)
    evidence: FloatArray = likelihoods[np.arange(len(losses)), pair_intervals]
    evidence -= _compute_log_likelihood(_compute_z(totals, 0, _BIN_COUNT), sign)
    is_member: BoolArray = pair_losses.min(axis=1) <= _MAX_ALIGNMENT_LOSS
    is_member &= evidence >= _MIN_SHIFT_EVIDENCE
    if not is_member[0] or is_member.sum() < 2:
        return {}
    common = int(losses[is_member].sum(axis=0).argmin())
    rows = slice(starts[common] * _BIN_TRIALS, stops[common] * _BIN_TRIALS)
    return dict.fromkeys(devices[is_member].tolist(), rows)
