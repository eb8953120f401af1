"""Centering and the average reference, and the degrees of freedom that they remove."""

from typing import Literal

lazy import numpy as np
lazy from numpy.typing import ArrayLike

from simlab.core.errors import InputError
from simlab.core.options import get_choices
from simlab.core.validation import check_choice, validate_integers
lazy from simlab.core.types import IntArray

Center = Literal["theoretical", "mean"]
Reference = Literal["average"] | None


def get_effective_sizes(
    n: ArrayLike, k: ArrayLike, center: Center, reference: Reference, minimum: int = 1
) -> tuple[IntArray, IntArray]:
    """Return N and K, broadcast together, each at least `minimum`.

    Centering on the mean takes one from N, and the average reference takes one from K.
    """
    check_choice("center", center, *get_choices(Center))
    check_choice("reference", reference, None, "average")
    n_reduction, k_reduction = int(center == "mean"), int(reference == "average")
    n_name = "n, centred on the mean," if n_reduction else "n"
    k_name = "k, with an average reference," if k_reduction else "k"
    n = validate_integers(n_name, n, minimum + n_reduction)
    k = validate_integers(k_name, k, minimum + k_reduction)
    try:
        n, k = np.broadcast_arrays(n, k)
    except ValueError:
        raise InputError(
            f"n has shape {n.shape} and k has shape {k.shape}, which do not broadcast. "
            "For a grid, give n as a column and k as a row."
        ) from None
    return n - n_reduction, k - k_reduction
