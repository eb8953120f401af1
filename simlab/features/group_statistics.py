"""Descriptive statistics of a features result, by family of measures and by group of rows."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from simlab.core.types import IntArray


def average_over_channels(result: xr.Dataset) -> pd.DataFrame:
    """Return the (row, family) means over the channels that have a value.

    Each heading is a family with its unit.
    """
    families, units = result["family"].to_numpy(), result["units"].to_numpy()
    headings = [
        family if unit == "1" else f"{family} ({unit})"
        for family, unit in zip(families, units, strict=True)
    ]
    return _get_value_table(result).T.groupby(np.array(headings), sort=False).mean().T


def compute_group_differences(
    result: xr.Dataset, rows_by_group: Mapping[str, IntArray]
) -> dict[str, pd.Series]:
    """Return each other group's means minus the first group's, in within-group SDs."""
    values = _get_value_table(result)
    groups = {name: values.iloc[rows] for name, rows in rows_by_group.items()}
    within_sd = pd.concat([group - group.mean() for group in groups.values()]).std()
    within_sd = within_sd.where(within_sd > 0)
    baseline, *others = groups
    return {name: (groups[name].mean() - groups[baseline].mean()) / within_sd for name in others}


def standardize_channel_means(result: xr.Dataset) -> pd.Series:
    """Return each measure's mean as a z-score among the channels of its family."""
    means = _get_value_table(result).mean()
    by_family = means.groupby(result["family"].to_numpy())
    family_sd = by_family.transform("std")
    return (means - by_family.transform("mean")) / family_sd.where(family_sd > 0)


def _get_value_table(result: xr.Dataset) -> pd.DataFrame:
    return pd.DataFrame(result["value"].transpose("recording", "measure").to_numpy())
