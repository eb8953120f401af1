"""The options of the subset scan, the forward selection and the cross-validation."""

from dataclasses import dataclass
from typing import Literal

from simlab.core.options import Options, declare_option
from simlab.fratio.options import MAX_JOINT_MEASURES

type Denominator = Literal["fixed", "split"]
"""Whether F's denominator is the same in every split, or each split's own error as in the paper.

That error's variance over the splits sets a lower bound on T, whatever the effect. With heavy tails
or few persons, some noise measure then has as low a T as a measure that separates the groups.
"""
type WeightCorrection = Literal["paper"] | None

MAX_FOLD_FITS = 10_000


@dataclass(frozen=True, kw_only=True)
class SelectionResamplingOptions(Options):
    """The splits and resamples that the subset scan and the forward selection share."""

    splits: int = declare_option(200, help="Random subsets of the persons.", ge=5, le=2000)
    replicates: int = declare_option(
        999, help="Bootstrap resamples of the persons.", ge=19, le=99_999
    )
    denominator: Denominator = declare_option(
        "fixed", help="F's denominator. split gives the paper's statistic."
    )


@dataclass(frozen=True, kw_only=True)
class ScanOptions(SelectionResamplingOptions):
    """The options of `scan`."""

    largest: int | None = declare_option(
        None,
        help="The maximum number of measures in a scanned subset.",
        ge=1,
        le=MAX_JOINT_MEASURES,
        default_text="up to 3",
    )


@dataclass(frozen=True, kw_only=True)
class ForwardSelectionOptions(SelectionResamplingOptions):
    """The length of a forward selection, and its weights."""

    most: int = declare_option(20, help="The maximum number of measures to select.", ge=1, le=100)
    correction: WeightCorrection = declare_option(
        None, help="paper gives weight 0.48 at p = 0.1, instead of 0.5."
    )


@dataclass(frozen=True, kw_only=True)
class SelectorOptions(ForwardSelectionOptions):
    """The options of `WeightedSelector`."""

    floor: float = declare_option(0.0, help="The minimum weight of a column.", ge=0, le=1)


@dataclass(frozen=True, kw_only=True)
class DiscriminantOptions(ForwardSelectionOptions):
    """The options of `discriminate`."""

    folds: int = declare_option(7, help="Folds of the cross-validation.", ge=2, le=1000)
    repeats: int = declare_option(
        10, help="Repeats of the cross-validation.", ge=1, le=MAX_FOLD_FITS // 2
    )
    floor: float | None = declare_option(
        None,
        help="The classifier's weight for unselected measures.",
        ge=0,
        le=1,
        default_text="fitted in each fold",
    )


@dataclass(frozen=True, kw_only=True)
class SelectOptions(DiscriminantOptions, ScanOptions):
    """The options of `select`."""
