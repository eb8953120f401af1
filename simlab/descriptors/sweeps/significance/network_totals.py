"""The tests of the network variance over the whole sweep and over each event."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simlab.core.types import BoolArray, FloatArray, IntArray
from simlab.descriptors.sweeps.network_variance import StepSums
from simlab.descriptors.sweeps.ranges import compute_overlap_fractions
from simlab.descriptors.sweeps.records import PeriodCounts
from simlab.descriptors.sweeps.settings import SweepSettings
from simlab.descriptors.sweeps.significance.calibration import SweepCalibration
from simlab.descriptors.sweeps.significance.white_null import (
    compute_netvar_scores,
    convert_to_p_values,
)
from simlab.recordings.recording import SAMPLES_PER_PERIOD


class NetworkVarianceResult(NamedTuple):
    """The mean of Z² and its high-tail p-value. The p-values are None without the white null."""

    steps: StepSums
    step_excess: FloatArray
    """Each step's sum of Z² less its expected value."""
    overall_mean: float
    overall_p: float | None
    event_means: FloatArray
    event_p: FloatArray | None


def analyze_network_variance(
    settings: SweepSettings,
    steps: StepSums,
    period_counts: PeriodCounts,
    calibration: SweepCalibration,
) -> NetworkVarianceResult:
    """Compare the steps' sums of Z² with what the calibrated devices of each period would give."""
    recording, period_count = settings.recording, len(period_counts.period)
    step_days: IntArray = (steps.start_sample + recording.start_index) // SAMPLES_PER_PERIOD
    step_periods: IntArray = np.searchsorted(period_counts.period, step_days)
    period_samples = np.bincount(step_periods, steps.sample_count, period_count).clip(min=1)
    presence: FloatArray = period_counts.present / period_samples[:, None]
    period_moments = calibration.devices.average_over_sets(presence)
    expected: FloatArray = (
        steps.sample_count * period_moments.compute_expected_netvar(1)[step_periods]
    )
    calibration_fractions = calibration.period.compute_fractions(
        steps.start_sample, steps.stop_sample
    )

    def compute_mean_and_p(windows: Sequence[range]) -> tuple[float, float]:
        is_inside: BoolArray = (
            compute_overlap_fractions(windows, steps.start_sample, steps.stop_sample) > 0.5
        )
        counts: IntArray = steps.sample_count * is_inside
        if not counts.any():
            return np.nan, np.nan
        total, df = float(steps.total[is_inside].sum()), int(counts.sum())
        period_weights: FloatArray = np.bincount(step_periods, counts, period_count) / df
        devices = period_moments.merge_sets(period_weights)
        bit_counts: FloatArray = (recording.bits or 0) * devices.device_count
        scores = compute_netvar_scores(total / float(expected[is_inside].sum()), df, bit_counts)
        variance = devices.compute_variance_factor(df, counts @ calibration_fractions / df)
        return total / df, convert_to_p_values("netvar", scores / np.sqrt(variance))[0]

    window_lists = [[settings.sample_range], *settings.event_windows.values()]
    means, p_values = np.array([compute_mean_and_p(windows) for windows in window_lists]).T
    is_tested = settings.null == "white"
    return NetworkVarianceResult(
        steps=steps,
        step_excess=steps.total - expected,
        overall_mean=means[0],
        overall_p=p_values[0] if is_tested else None,
        event_means=means[1:],
        event_p=p_values[1:] if is_tested else None,
    )
