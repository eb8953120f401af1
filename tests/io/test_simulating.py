import gzip
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from simlab.core.errors import StoreError
from simlab.io import open_recording
from simlab.io.simulating import simulate_archive

MISSING = 255
TWO_PARTIAL_DAYS = {"days": 0.1, "devices": 7, "start": "2020-02-28T23:00", "rng": 3}


@pytest.mark.parametrize(("name", "bits"), [("days", 200), ("days", 1000), ("a.zarr", 200)])
def test_output_reads_back_as_the_simulated_recording(tmp_path, name, bits):
    out, progress_calls = tmp_path / name, []
    network = simulate_archive(
        out, progress=lambda *counts: progress_calls.append(counts), bits=bits, **TWO_PARTIAL_DAYS
    )
    stored, expected = open_recording(out), network.recording
    assert (stored.channels, stored.clock, stored.bits) == (expected.channels, expected.clock, bits)
    assert_array_equal(stored.read(0, stored.samples), expected.read(0, expected.samples))
    assert progress_calls == [(1, 2), (2, 2)]

    if name == "days":
        truth_path, expected_paths = out / "truth.json", {out}
    else:
        truth_path = tmp_path / "a.truth.json"
        expected_paths = {out, truth_path}
    assert set(tmp_path.iterdir()) == expected_paths
    truth = json.loads(truth_path.read_text())
    assert (truth["simlab_truth_format"], truth["seed"]) == (1, 3)
    assert len(truth["gaps"]) == len(network.gaps)
    assert "Seed     3" in str(network)
    with pytest.raises(StoreError, match="never replaces"):
        simulate_archive(out, **TWO_PARTIAL_DAYS)


def test_day_file_has_the_gcp_format(tmp_path):
    recording = simulate_archive(tmp_path, **TWO_PARTIAL_DAYS).recording
    path = tmp_path / "basketdata-2020-02-28.csv.gz"
    assert b"simulated" in gzip.decompress(path.read_bytes()).splitlines()[4]
    table = pd.read_csv(path, skiprows=8)
    assert (pd.to_datetime(table["gmtime"], unit="s") == pd.to_datetime(table["Date/Time"])).all()
    trials = recording.read(0, 3600)
    has_trials = (trials != MISSING).any(axis=0)
    assert list(table.columns[3:]) == list(np.array(recording.channels)[has_trials])
    assert_array_equal(table.iloc[:, 3:].fillna(MISSING), trials[:, has_trials])


@pytest.mark.parametrize("name", ["days", "a.zarr"])
def test_interrupted_run_leaves_no_files(tmp_path, name):
    def raise_interrupt(finished_count, day_count):
        assert not (tmp_path / name).exists()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        simulate_archive(tmp_path / name, progress=raise_interrupt, **TWO_PARTIAL_DAYS)
    assert not list(tmp_path.iterdir())


def test_existing_files_are_not_modified(tmp_path):
    existing_path = tmp_path / "a.truth.json"
    existing_path.write_text("unrelated")
    for out in (tmp_path, tmp_path / "a.zarr", existing_path, existing_path / "b"):
        with pytest.raises(StoreError):
            simulate_archive(out, **TWO_PARTIAL_DAYS)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["unrelated"]
