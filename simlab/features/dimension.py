"""The correlation dimension D2 of Grassberger and Procaccia, and how it unfolds with m."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simlab.core.errors import InputError
from simlab.core.types import FloatArray, IntArray
from simlab.core.validation import validate_integer
from simlab.features.embedding import (
    Embedding,
    embed_channels,
    embed_delays,
    find_decorrelation_lag,
)
from simlab.features.options import MAX_POINTS
from simlab.kernels.signals.correlation_sum import (
    MAX_EMBEDDING_DIMENSION,
    SQUARED_EDGES,
    count_pairs_by_distance,
)

_MIN_POINTS = 128
_THEILER_LAGS = 3  # The default Theiler window, in decorrelation lags.
_RADII: FloatArray = np.sqrt(SQUARED_EDGES.astype(float))
_LOG_RADII: FloatArray = np.log(_RADII)

# The scaling region is searched for on levels of log C that are _LEVEL_STEP apart.
_MIN_PAIRS = 500
_MIN_PAIRS_PER_TIE = 4
_MAX_CORRELATION_SUM = 0.1  # Beyond it, the attractor's boundary bends the curve.
_LEVEL_STEP: float = np.log(10) / 8
_REGION_LEVELS = 17  # A factor of 100 in C.
_MIN_REGION_LEVELS = 7  # A factor of 5.6.

# m* is searched for from _MIN_M_STAR to _MAX_M_STAR_FACTOR times the largest m.
_MIN_M_STAR = 0.05
_MAX_M_STAR_FACTOR = 100
_GRID_SIZE = 65
_GRID_REFINEMENTS = 5
_MIN_FITTED_DIMENSIONS = 3


class CorrelationSum(NamedTuple):
    """`pairs[m − 1, i]` of the `total` pairs are closer than `radius[i]` in m dimensions."""

    radius: FloatArray
    pairs: IntArray
    total: int


class Unfolding(NamedTuple):
    """The fit D2(m) = b0 (1 − exp(−m/m*)), with χ = m*/b0 and the D2 of m = 1, 2, …"""

    b0: float
    m_star: float
    chi: float
    d2: FloatArray

    @property
    def parameters(self) -> tuple[float, float, float]:
        """b0, m* and χ."""
        return self.b0, self.m_star, self.chi


def correlation_sum(
    x: ArrayLike,
    dimension: int | None = None,
    *,
    delay: int | None = None,
    theiler: int | None = None,
    points: int | None = None,
) -> CorrelationSum:
    """Count the pairs of points within each Euclidean distance, in 1 to `dimension` dimensions.

    Parameters
    ----------
    x : array_like, shape (time,) or (time, channel)
        A series, which is embedded by delays, or multichannel data, whose first m channels are the
        m coordinates. NaN is missing.
    dimension : int, optional
        The largest embedding dimension, up to 32. A series requires it. The default for
        multichannel data is the number of channels.
    delay : int, optional
        For a series, the samples between coordinates. The default is the first lag at which the
        autocorrelation is below 1/e.
    theiler : int, optional
        Pairs that are at most this many samples apart are excluded. The default is three such
        lags plus the length of a delay vector.
    points : int, optional
        Use only this many evenly spaced points, from 128 to 200,000. The time grows with their
        square.

    Returns
    -------
    CorrelationSum
        `radius`, shape (radius,), in the unit of `x`; the cumulative counts `pairs`, shape
        (dimension, radius); and the `total` number of pairs.

    Examples
    --------
    >>> import numpy as np
    >>> from simlab import features
    >>> x = np.random.default_rng(0).random((200, 2))
    >>> radius, pairs, total = features.correlation_sum(x, theiler=0)
    >>> total, pairs[:, -1].tolist()
    (19900, [19900, 19900])
    """
    embedding, theiler = _embed_signal(x, dimension, delay, theiler, points)
    counts, distance_unit = _count_pairs(embedding, theiler, min_dimension=1)
    # The first bin, of distance 0, lies far below the others.
    nonzero_distance_counts: IntArray = counts[:, 1:]
    occupied: IntArray = np.flatnonzero(nonzero_distance_counts.any(axis=0))
    bins = slice(occupied[0], occupied[-1] + 2) if len(occupied) else slice(1)
    pairs: IntArray = counts.cumsum(axis=1)
    return CorrelationSum(_RADII[bins] * distance_unit, pairs[:, bins], int(pairs[0, -1]))


def correlation_dimension(
    x: ArrayLike,
    dimension: int | None = None,
    *,
    delay: int | None = None,
    theiler: int | None = None,
    points: int | None = None,
) -> float:
    """Estimate the correlation dimension D2 in one embedding dimension.

    D2 is the slope of log C against log r in the most linear region over which the correlation
    sum C grows a hundredfold, between 500 pairs and a tenth of all pairs.

    Parameters
    ----------
    x : array_like, shape (time,) or (time, channel)
        A series or multichannel data. NaN is missing.
    dimension, delay, theiler, points : int, optional
        The embedding, as for `correlation_sum`.

    Returns
    -------
    float
        D2, or NaN if the pairs are too few for a scaling region or too many of them coincide.

    Examples
    --------
    >>> import numpy as np
    >>> from simlab import features
    >>> square = np.random.default_rng(0).random((1000, 2))
    >>> round(features.correlation_dimension(square))
    2
    """
    embedding, theiler = _embed_signal(x, dimension, delay, theiler, points)
    counts, _ = _count_pairs(embedding, theiler, min_dimension=embedding.points.shape[1])
    return _fit_scaling_slope(counts[0])


def unfolding(
    x: ArrayLike,
    dimension: int | None = None,
    *,
    delay: int | None = None,
    theiler: int | None = None,
    points: int | None = None,
) -> Unfolding:
    """Fit D2(m) = b0 (1 − exp(−m/m*)) to the correlation dimensions of m = 1 to `dimension`.

    Parameters
    ----------
    x : array_like, shape (time,) or (time, channel)
        A series or multichannel data. NaN is missing.
    dimension, delay, theiler, points : int, optional
        The embedding, as for `correlation_sum`.

    Returns
    -------
    Unfolding
        `b0`, `m_star`, `chi` = m*/b0, and `d2`, shape (dimension,). The first three are NaN with
        fewer than three finite D2. Where D2 does not saturate, `b0` and `m_star` are NaN.

    Examples
    --------
    >>> import numpy as np
    >>> from simlab import features
    >>> rng = np.random.default_rng(0)
    >>> plane = rng.random((1000, 2)) @ rng.normal(size=(2, 4))
    >>> features.unfolding(plane).d2.round().tolist()
    [1.0, 2.0, 2.0, 2.0]
    """
    return estimate_unfolding(*_embed_signal(x, dimension, delay, theiler, points))


def estimate_unfolding(embedding: Embedding, theiler: int) -> Unfolding:
    """Estimate D2 in each dimension of `embedding`, and fit the unfolding curve."""
    counts, _ = _count_pairs(embedding, theiler, min_dimension=1)
    return fit_unfolding_curve(np.array([_fit_scaling_slope(row) for row in counts]))


def fit_unfolding_curve(d2: FloatArray) -> Unfolding:
    """Fit by least squares. The curve is linear in b0, so only m* is searched for, on grids."""
    indices: IntArray = np.flatnonzero(~np.isnan(d2))
    if len(indices) < _MIN_FITTED_DIMENSIONS:
        return Unfolding(np.nan, np.nan, np.nan, d2)
    dimensions: IntArray = indices + 1
    observed: FloatArray = d2[indices]
    max_m_star = _MAX_M_STAR_FACTOR * len(d2)
    log_low, log_high = np.log([_MIN_M_STAR, max_m_star]).tolist()
    for _ in range(_GRID_REFINEMENTS):
        log_m_stars: FloatArray = np.linspace(log_low, log_high, _GRID_SIZE)
        rates: FloatArray = np.exp(-log_m_stars)
        exponents: FloatArray = np.outer(rates, dimensions)
        curves: FloatArray = -np.expm1(-exponents)
        squared_norms: FloatArray = np.vecdot(curves, curves)
        b0s: FloatArray = curves @ observed / squared_norms
        residuals: FloatArray = curves * b0s[:, None] - observed
        squared_errors: FloatArray = (residuals**2).sum(axis=1)
        best = int(squared_errors.argmin())
        log_low = log_m_stars[max(best - 1, 0)]
        log_high = log_m_stars[min(best + 1, _GRID_SIZE - 1)]
    b0, m_star = float(b0s[best]), float(np.exp(log_m_stars[best]))
    if m_star > 0.99 * max_m_star:  # D2 does not saturate, so only the ratio is determined.
        return Unfolding(np.nan, np.nan, m_star / b0, d2)
    return Unfolding(b0, m_star, m_star / b0, d2)


def _validate_signal(x: Any) -> FloatArray:
    """Return `x` as (time, channel) floats, with NaN for masked values."""
    try:
        x = np.ma.filled(x.astype(float), np.nan) if np.ma.isMaskedArray(x) else np.asarray(x)
        x = x.astype(float, casting="unsafe" if x.dtype == object else "same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"x must contain real numbers: {error}.") from None
    if x.ndim not in (1, 2) or not x.size or np.isinf(x).any():
        raise InputError(
            f"x must be a series or (time, channel) data, finite or NaN. Its shape is {x.shape}."
        )
    return x.reshape(len(x), -1)


def _embed_signal(
    x: ArrayLike, dimension: int | None, delay: int | None, theiler: int | None, points: int | None
) -> tuple[Embedding, int]:
    """Validate the public functions' arguments, and return the embedding and Theiler window."""
    signal = _validate_signal(x)
    channel_count = signal.shape[1]
    if points is not None:
        points = validate_integer("points", points, _MIN_POINTS, MAX_POINTS)
    if channel_count > 1:
        if delay is not None:
            raise InputError(
                f"delay is for one series, but x has {channel_count} channels, which are embedded "
                "in parallel. Omit delay."
            )
        dimension = validate_integer(
            "dimension, the number of channels to use,",
            channel_count if dimension is None else dimension,
            1,
            min(channel_count, MAX_EMBEDDING_DIMENSION),
        )
        signal = signal[:, :dimension]
        embedding = embed_channels(signal, points)
    else:
        series: FloatArray = signal[:, 0]
        dimension = validate_integer("dimension", dimension, 1, MAX_EMBEDDING_DIMENSION)
        if delay is None:
            delay = find_decorrelation_lag(series)
        else:
            delay = validate_integer("delay", delay, 1)
        embedding = embed_delays(series, dimension, delay, points or MAX_POINTS + 1)
    if len(embedding.times) > MAX_POINTS:
        raise InputError(f"x has over {MAX_POINTS:,} points. Give `points` to subsample them.")
    if theiler is not None:
        return embedding, validate_integer("theiler", theiler, 0)
    max_lag = max(find_decorrelation_lag(channel) for channel in signal.T)
    return embedding, _THEILER_LAGS * max_lag + embedding.span


def _count_pairs(embedding: Embedding, theiler: int, min_dimension: int) -> tuple[IntArray, float]:
    """Return the (dimension, distance bin) counts of pairs, and the unit of the bins' edges."""
    points, distance_unit = embedding.points, 1.0
    if len(points):
        # Subtracting a point and dividing by a power of two brings any data into float32's range.
        points = points - points[len(points) // 2]
        magnitudes: FloatArray = np.abs(points)
        _, exponent = np.frexp(magnitudes.max())
        distance_unit = float(np.ldexp(1.0, exponent))
    scaled_points: FloatArray = points / distance_unit
    counts = count_pairs_by_distance(scaled_points, embedding.times, theiler, min_dimension)
    return counts, distance_unit


def _fit_scaling_slope(counts: IntArray) -> float:
    """Return the slope of log C against log r in its most linear region, from counts by bin."""
    pairs: IntArray = counts.cumsum()
    # Quantized samples coincide, which makes the curve a staircase at small distances.
    min_pairs = max(_MIN_PAIRS, _MIN_PAIRS_PER_TIE * int(counts[0]))
    max_pairs = max(_MAX_CORRELATION_SUM * int(pairs[-1]), 1)
    log_max_pairs: float = np.log(max_pairs)
    log_min_pairs: float = np.log(min_pairs)
    levels: FloatArray = np.arange(log_max_pairs, log_min_pairs, -_LEVEL_STEP)
    if len(levels) < _MIN_REGION_LEVELS:
        return np.nan
    first_bin = int(np.searchsorted(pairs, 1))
    log_pairs: FloatArray = np.log(pairs[first_bin:])
    log_radii: FloatArray = np.interp(levels, log_pairs, _LOG_RADII[first_bin:])

    region_length = min(_REGION_LEVELS, len(levels))
    offsets: IntArray = np.arange(region_length)
    starts: IntArray = np.arange(len(levels) - region_length + 1)
    indices: IntArray = starts[:, None] + offsets
    region_radii: FloatArray = log_radii[indices]
    region_radii -= region_radii.mean(axis=1, keepdims=True)
    centered_offsets: FloatArray = offsets - offsets.mean()
    region_levels: FloatArray = -_LEVEL_STEP * centered_offsets
    cross_products: FloatArray = region_radii @ region_levels
    sums_of_squares: FloatArray = np.vecdot(region_radii, region_radii)
    if not sums_of_squares.all():
        return np.nan
    explained: FloatArray = cross_products**2 / sums_of_squares
    best = int(explained.argmax())
    return float(cross_products[best] / sums_of_squares[best])
