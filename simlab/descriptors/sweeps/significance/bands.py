"""The null interval of each epoch of a finished sweep."""

import numpy as np
from scipy import special
lazy import xarray as xr

from simlab.core.errors import InputError
from simlab.core.types import BoolArray, FloatArray, IntArray
from simlab.core.validation import validate_number
from simlab.descriptors.sweeps.ranges import select_intervals
from simlab.descriptors.sweeps.significance.calibration import (
    CalibrationPeriod,
    DeviceCalibration,
)
from simlab.descriptors.sweeps.significance.white_null import EpochSizes, WhiteNull

SURROGATE_CONFIDENCE = 0.95
"""The coverage of the only band that a sweep stores for its surrogates."""


def null_bands(
    result: xr.Dataset, confidence: float = 0.95
) -> dict[str, tuple[FloatArray, FloatArray]]:
    """Return the central interval of each epoch's null distribution, for each measure with one.

    Parameters
    ----------
    result : xarray.Dataset
        The result of a sweep, or a selection of its epochs.
    confidence : float
        The probability in the interval, from 0 to below 1. Surrogates have a band at 0.95 only.

    Returns
    -------
    dict of str to (ndarray, ndarray)
        The lower and upper limits, of shape (epoch,), in each measure's unit. The keys are
        "log_omega" under either null, "phi" under the white null, and for REGs also "sigma" and
        "netvar". A limit is NaN where the epoch has no test. A sweep without a null gives {}.

    Examples
    --------
    >>> import numpy as np
    >>> from simlab import descriptors
    >>> bit_sums = np.random.default_rng(0).binomial(200, 0.5, (240, 8))
    >>> result = descriptors.sweep(bit_sums, fs=1, epoch=120, bits=200)
    >>> low, high = descriptors.null_bands(result)["netvar"]
    >>> print(low.round(2), high.round(2))
    [0.76 0.76] [1.27 1.27]
    """
    validate_number("confidence", confidence, lambda value: 0 <= value < 1, "from 0 to below 1")
    if result.attrs["null"] == "surrogate":
        if confidence != SURROGATE_CONFIDENCE:
            raise InputError(
                f"confidence must be {SURROGATE_CONFIDENCE} for a sweep with null='surrogate', "
                f"which stores no other band, not {confidence!r}."
            )
        return {"log_omega": (result["surrogate_low"].values, result["surrogate_high"].values)}
    if result.attrs["null"] != "white":
        return {}
    null, group_indices = _build_grouped_null(result)
    score, fs = special.ndtri((1 + confidence) / 2), result.attrs["fs"]
    low, high = null.compute_quantiles(-score, fs), null.compute_quantiles(score, fs)
    return {name: (low[name][group_indices], high[name][group_indices]) for name in low}


def read_calibration_period(result: xr.Dataset) -> CalibrationPeriod:
    """Return the period of a result that has a calibration."""
    samples = range(*result.attrs["calibration_samples"])
    if "interval_excluded" not in result:
        return CalibrationPeriod(samples)
    starts: FloatArray = result["interval_start"].values * result.attrs["fs"]
    is_excluded: BoolArray = result["interval_excluded"].values
    excluded = select_intervals(starts.round().astype(np.int64), samples.stop, is_excluded)
    return CalibrationPeriod(samples, excluded)


def _build_grouped_null(result: xr.Dataset) -> tuple[WhiteNull, IntArray]:
    """Return the null of each group of equivalent epochs, and each epoch's group.

    Quantiles are slow to compute, and most epochs have the same null.
    """
    attrs = result.attrs
    calibration, period = DeviceCalibration.make_ideal(result.sizes["channel"]), CalibrationPeriod()
    if "variance_ratio" in result:
        calibration = DeviceCalibration(*(result[name].values for name in calibration._fields))
        period = read_calibration_period(result)
    sizes: dict[str, IntArray] = {
        name: result[name].values for name in EpochSizes._fields if name in result
    }
    starts: FloatArray = result["start"].values * attrs["fs"]
    stops: FloatArray = starts + attrs["epoch_length"] * sizes["scale"]
    fractions = period.compute_fractions(starts, stops)
    set_indices: IntArray = result["used_set"].values
    set_members: BoolArray = result["set_members"].values

    key_columns = [*sizes.values(), set_indices] if period.samples else list(sizes.values())
    keys: FloatArray = np.column_stack([*key_columns, fractions.round(1)])
    _, first_epochs, group_indices = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    group_sizes = {name: column[first_epochs] for name, column in sizes.items()}
    null = WhiteNull(
        EpochSizes(
            group_sizes["n"], group_sizes["k"], group_sizes["scale"], group_sizes.get("netvar_df")
        ),
        calibration.average_over_sets(set_members[set_indices[first_epochs]]),
        fractions[first_epochs],
        attrs.get("bits"),
        attrs["center"],
        None if attrs["reference"] == "none" else "average",
    )
    return null, group_indices
