"""The division of a sweep into spans and chunks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simlab import descriptors
from simlab.descriptors.sweeps import spans
from simlab.descriptors.sweeps.blocks import run_span
from simlab.descriptors.sweeps.options import SweepOptions
from simlab.descriptors.sweeps.plan import build_plan
from simlab.descriptors.sweeps.settings import SweepSettings
from simlab.descriptors.sweeps.streaming import chunks
from simlab.recordings.adapters.conversion import as_recording
from simlab.recordings.options import ReadOptions
from simlab.recordings.recording import Recording
from tests.support.reference import simulate_bit_sums
from tests.support.sweeps import assert_matches_definitions


@given(
    seed=st.integers(0, 1000),
    chunk_length=st.sampled_from([31, 200, 3000]),
    overlap=st.sampled_from([0, 0.5, 7, "17s"]),
    grid=st.sampled_from(["start", "utc"]),
    first_sample=st.integers(0, 200),
    bits=st.sampled_from([None, 200]),
)
def test_epochs_lie_on_their_grid_for_any_span_and_chunk_length(
    seed, chunk_length, overlap, grid, first_sample, bits
):
    samples = simulate_bit_sums(seed, (1500, 4))
    samples[np.random.default_rng(seed).integers(1500, size=3), 0] = np.nan
    options = {
        "clock": np.datetime64(86_000, "s"),
        "start": first_sample,
        "stop": 1450,
        "bits": bits,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_VALUES", chunk_length * 4)
        patch.setattr(spans, "SPAN_VALUES", chunk_length * 12)
        result = descriptors.sweep(
            samples, 1, 20, scales=[1, 3, 12, 35], overlap=overlap, grid=grid, **options
        )
    hop = 20 - {0: 0, 0.5: 10, 7: 7, "17s": 17}[overlap]
    offset = 86_000 if grid == "utc" else -first_sample
    for scale in (1, 3, 12, 35):
        rows = result.isel(epoch=result["scale"].values == scale)
        starts = [
            start
            for start in range(first_sample, 1451 - 20 * scale)
            if (start + offset) % (hop * scale) == 0
        ]
        assert rows["start"].values.tolist() == starts
        u = np.array(
            [samples[start : start + 20 * scale].reshape(20, scale, 4).mean(1) for start in starts]
        )
        complete = [index for index, epoch in enumerate(u) if not np.isnan(epoch).any()][::9]
        if complete:
            centered = u / 200 - 0.5 if bits else u - u.mean(1, keepdims=True)
            assert_matches_definitions(rows.isel(epoch=complete), centered[complete], 1 / scale)
    present_counts = result["samples_present"].sum("period")
    assert np.array_equal(present_counts, (~np.isnan(samples[first_sample:1450])).sum(0))


def test_a_year_is_read_once_and_one_day_at_a_time():
    read_lengths = []

    def read_samples(start, stop):
        read_lengths.append(stop - start)
        return np.full((stop - start, 60), 255, np.uint8)

    year = Recording(read_samples, tuple(map(str, range(60))), 365 * 86_400, 1.0, bits=200)
    options = SweepOptions(epoch=300, scales=[1, 3, 10, 30, 60, 300, 600, 3600])
    settings = SweepSettings.from_options(year, options)
    year_spans = spans.split_into_spans(settings)
    assert sum(len(span.get_sample_range(300)) for span in year_spans) == year.samples
    assert len(year_spans) > 20
    assert len(run_span(settings, year_spans[-1])["n"]) > 720
    assert max(read_lengths) == 86_400


@pytest.mark.parametrize(
    ("bits", "options", "other_keys"),
    [
        (None, {"eigenvalues": True, "maps": 1}, "peak samples_flat eigenvalues maps"),
        (
            200,
            {"calibration": "0/50"},
            "netvar netvar_df phi_score step netvar_sum netvar_count samples_implausible "
            "samples_stuck samples_faulty samples_sum samples_squares "
            "reference_present reference_sum reference_squares",
        ),
    ],
)
def test_blocks_return_the_keys_that_existing_checkpoints_have(bits, options, other_keys):
    recording = as_recording(simulate_bit_sums(0, (100, 4)), ReadOptions(fs=1, bits=bits))
    plan = build_plan(recording, SweepOptions(epoch=20, **options), seed=0)
    keys = {key for index in range(plan.block_count) for key in plan.get_block(index).task()}
    common_keys = (
        "scale first sigma phi log_omega n k members period samples_present samples_listed"
    )
    assert keys == {*common_keys.split(), *other_keys.split()}
