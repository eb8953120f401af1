"""The mapping from a source's stored rows to a recording's evenly spaced samples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simlab.core.errors import InputError
from simlab.core.types import IntArray

SampleReader = Callable[[int, int], NDArray[Any]]
"""Returns the (time, channel) values from index `start` up to index `stop`."""

_MAX_MISSING_SAMPLES = 10**9


def iter_probe_ranges(
    row_count: int, probe_count: int, probe_rows: int
) -> Iterator[tuple[int, int]]:
    """Yield about `probe_count` evenly spaced (start, stop) ranges, which cover a short source."""
    for start in range(0, row_count, max(probe_rows, row_count // probe_count)):
        yield start, min(row_count, start + probe_rows)


@dataclass(frozen=True)
class RowMap:
    """Segments of consecutive rows, in order. The samples between segments are missing."""

    first_samples: IntArray
    first_rows: IntArray
    lengths: IntArray
    sample_count: int

    @classmethod
    def from_row_count(cls, row_count: int) -> RowMap:
        """Map row i to sample i, with no gaps."""
        return cls(np.array([0]), np.array([0]), np.array([row_count]), row_count)

    @classmethod
    def from_sample_indices(
        cls, source_name: str, sample_indices: ArrayLike, record_length: int = 1
    ) -> RowMap:
        """Map each record of `record_length` rows to its index in increasing `sample_indices`."""
        indices = np.asarray(sample_indices)
        steps = np.diff(indices)
        if indices[-1] - indices[0] - len(steps) * record_length > _MAX_MISSING_SAMPLES:
            row = (int(steps.argmax()) + 1) * record_length
            raise InputError(
                f"The times in {source_name} leave over {_MAX_MISSING_SAMPLES:,} samples missing, "
                f"most of them after row {row:,} in order of time. Correct that time, or split the "
                "file there."
            )
        first_records: IntArray = np.r_[0, np.flatnonzero(steps != record_length) + 1]
        first_samples = (indices[first_records] - indices[0]).astype(np.int64)
        lengths = np.diff(first_records, append=len(indices)) * record_length
        sample_count = int(first_samples[-1] + lengths[-1])
        return cls(first_samples, first_records * record_length, lengths, sample_count)

    @classmethod
    def from_gaps(cls, row_count: int, gaps: list[tuple[int, int]]) -> RowMap:
        """Map row i to sample i, except for the rows in each (start, stop) of `gaps`."""
        bounds = np.array([*sorted(gaps), (row_count, row_count)])
        gap_starts, gap_stops = np.clip(bounds, 0, row_count).T
        starts = np.r_[0, np.maximum.accumulate(gap_stops)[:-1]]
        lengths = gap_starts - starts
        is_nonempty = lengths > 0
        return cls(starts[is_nonempty], starts[is_nonempty], lengths[is_nonempty], row_count)

    @property
    def missing_count(self) -> int:
        """The number of samples that have no row."""
        return self.sample_count - int(self.lengths.sum())

    def truncate_rows(self, row_count: int) -> RowMap:
        """Return the map of the first `row_count` rows."""
        if not len(self.lengths) or row_count >= self.first_rows[-1] + self.lengths[-1]:
            return self
        is_kept = self.first_rows < row_count
        first_samples, first_rows = self.first_samples[is_kept], self.first_rows[is_kept]
        lengths = self.lengths[is_kept].clip(max=row_count - first_rows)
        sample_count = int((first_samples + lengths).max(initial=0))
        return RowMap(first_samples, first_rows, lengths, sample_count)

    def describe_gaps(self, fs: float) -> str:
        """Return a sentence on the number of gaps and their total length."""
        gap_starts = np.r_[0, self.first_samples + self.lengths]
        gap_stops = np.r_[self.first_samples, self.sample_count]
        gap_count = np.count_nonzero(gap_stops - gap_starts)
        subject = "1 gap leaves" if gap_count == 1 else f"{gap_count:,} gaps leave"
        seconds = self.missing_count / fs
        return f"{subject} {self.missing_count:,} of the samples missing ({seconds:,.6g} s)."

    def read(self, read_rows: SampleReader, start: int, stop: int) -> NDArray[Any]:
        """Read samples, filling gaps with NaN or, for integer bit sums, the dtype's maximum."""
        stop = max(start, min(stop, self.sample_count))
        first_samples, first_rows, lengths = self._clip_segments(start, stop)
        if len(lengths):
            row_start, row_stop = int(first_rows[0]), int(first_rows[-1] + lengths[-1])
        else:  # one row gives the dtype and the channel count
            row_start, row_stop = 0, 1
        rows = read_rows(row_start, row_stop)
        if len(lengths) == 1 and lengths[0] == stop - start:
            return rows
        fill_value = np.nan if rows.dtype.kind == "f" else np.iinfo(rows.dtype).max
        samples = np.full((stop - start, rows.shape[1]), fill_value, rows.dtype)
        segment_offsets: IntArray = np.cumsum(lengths) - lengths
        offsets: IntArray = np.arange(int(lengths.sum()))
        offsets -= segment_offsets.repeat(lengths)
        row_indices: IntArray = (first_rows - row_start).repeat(lengths) + offsets
        sample_indices: IntArray = (first_samples - start).repeat(lengths) + offsets
        samples[sample_indices] = rows[row_indices]
        return samples

    def _clip_segments(self, start: int, stop: int) -> tuple[IntArray, IntArray, IntArray]:
        """Return the first sample, first row and length of each segment's part in the range."""
        first = max(0, int(self.first_samples.searchsorted(start, "right")) - 1)
        overlapping = slice(first, int(self.first_samples.searchsorted(stop)))
        segment_starts = self.first_samples[overlapping]
        segment_stops = segment_starts + self.lengths[overlapping]
        first_samples: IntArray = np.maximum(segment_starts, start)
        lengths: IntArray = np.minimum(segment_stops, stop) - first_samples
        first_rows = self.first_rows[overlapping] + first_samples - segment_starts
        is_nonempty = lengths > 0
        return first_samples[is_nonempty], first_rows[is_nonempty], lengths[is_nonempty]
