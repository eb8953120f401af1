"""Sweeps of files and archives."""

import json

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
import xarray as xr

import simlab
from simlab import InputError, StoreError, descriptors, io
from simlab.descriptors.sweeps import blocks, network_variance, spans
from simlab.report import summary
from tests.support.paths import DATA_DIRECTORY
from tests.support.reference import compute_log_omega_by_svd, simulate_bit_sums

EEG_DIRECTORY = DATA_DIRECTORY / "eeg"
MIDNIGHT_UNIX_TIME = 1_600_041_600
needs_eeg = pytest.mark.skipif(
    not EEG_DIRECTORY.exists(), reason="real EEG is not part of the repository"
)


def expand_channel_sets(result):
    """Replace the set indices, whose numbering is arbitrary, with each epoch's channel mask."""
    is_used = result["set_members"][result["used_set"]]
    return result.assign(is_used=is_used).drop_vars(["set_members", "used_set"])


def assert_sweeps_close(actual, expected):
    xr.testing.assert_allclose(
        expand_channel_sets(actual), expand_channel_sets(expected), rtol=1e-8, atol=1e-9
    )


@pytest.mark.parametrize("span_values", [500, 5000])
def test_blocks_and_files_do_not_change_the_result(write_basket, monkeypatch, span_values):
    bit_sums = simulate_bit_sums(7, (3000, 12))
    bit_sums[np.random.default_rng(1).random(bit_sums.shape) < 0.01] = bit_sums[:, 3] = bit_sums[
        900:1000
    ] = np.nan
    bit_sums[950, 0], bit_sums[1225:1245, 5] = 7, 99
    settings = {"epoch": 20, "scales": [1, 4, 7, 60, 1000], "overlap": 0.25}
    table = pd.DataFrame(bit_sums, columns=[str(100 + i) for i in range(12)])
    expected = descriptors.sweep(table, 1, bits=200, clock="2020-09-13T12:26:40", **settings)
    files = [
        write_basket(bit_sums[1234:], "b.csv", 1_600_001_234),
        write_basket(bit_sums[:1234], "a.csv"),
    ]
    monkeypatch.setattr(spans, "SPAN_VALUES", span_values)
    result = simlab.run({"kind": "sweep", "files": files, **settings}, workers=1)
    assert_sweeps_close(result, expected)
    assert result["samples_implausible"].values.tolist() == [[1] + [0] * 11]
    assert result["samples_stuck"][0, 5] >= 19
    assert result.attrs["silent_channels"] == ["103"]


def test_lists_of_bad_devices_and_events_are_applied(write_basket, tmp_path):
    write_basket(simulate_bit_sums(1, (600, 5)), start=MIDNIGHT_UNIX_TIME)
    (tmp_path / "bad.csv").write_text("device,start,stop\n101,2020-09-14 00:01,2020-09-14 00:03\n")
    (tmp_path / "events.csv").write_text("name,start,stop\n=cmd,0s,2min\n")
    (tmp_path / "job.toml").write_text(
        'kind = "sweep"\nfiles = "basket.csv"\nepoch = "1min"\nbad = ["bad.csv", "104=9min/"]\n'
        'events = ["events.csv", {late = [2020-09-14T00:08:00Z, 2020-09-14T00:10:00Z]}]\n'
        'out = "s.zarr"'
    )
    result = simlab.run(tmp_path / "job.toml")
    assert result["k"].values.tolist() == [5, 4, 4, 5, 5, 5, 5, 5, 5, 4]
    assert result["samples_listed"].values.tolist() == [[0, 120, 0, 0, 60]]
    labels = simlab.report.main_table(result)["label"].tolist()
    assert labels == ["=cmd"] * 2 + [""] * 6 + ["late"] * 2
    xr.testing.assert_equal(simlab.run(json.loads(result.attrs["spec"])), result)
    (tmp_path / "bad.csv").write_text("102\n")
    with pytest.raises(StoreError, match=r"bad\.csv is new or changed"):
        simlab.run(tmp_path / "job.toml")


@pytest.mark.parametrize("options", [{}, {"overlap": 0.5, "eigenvalues": True, "maps": 1}])
def test_a_sweep_is_extended_as_its_archive_grows(write_basket, tmp_path, monkeypatch, options):
    monkeypatch.setattr(network_variance, "_MAX_STEPS", 5000)
    monkeypatch.setattr(spans, "SPAN_VALUES", 2**19)
    archive, out = tmp_path / "archive.zarr", tmp_path / "sweep.zarr"
    job = {"kind": "sweep", "files": archive, "epoch": 2000, "scales": [1, 30], **options}
    job["events"] = {"e": "2020-09-14T23:00:07/2020-09-15T00:30"}
    arrivals = [  # (day, device count)
        (1, 3),
        (4, 3),
        (6, 5),  # new devices
        (2, 4),  # a late file
        (0, 3),  # one that moves the first sample
    ]
    reused_fractions = []
    for day, device_count in arrivals:
        bit_sums = simulate_bit_sums(day, (8000, device_count))
        bit_sums[1000:1600] += 3  # which the calibration excludes
        io.import_archive(
            write_basket(bit_sums, f"{day}.csv", MIDNIGHT_UNIX_TIME + day * 86_400 - 4000), archive
        )
        extended = simlab.run(job, out, workers=1)
        assert_sweeps_close(extended, simlab.run(job, workers=1))
        reused_fractions.append(extended.attrs["reused_epochs"] / extended.sizes["epoch"])
    assert reused_fractions[0] == reused_fractions[4] == 0
    assert min(reused_fractions[2:4]) > 0.3
    assert_sweeps_close(xr.open_zarr(out).load(), extended)

    io.import_archive(tmp_path / "1.csv", tmp_path / "other.zarr")
    for overrides in ({"files": tmp_path / "other.zarr"}, {"epoch": 1000}):
        with pytest.raises(StoreError, match="another job"):
            simlab.run(job | overrides, out)


def test_a_sweep_with_an_archive_imports_its_files_first(write_basket, tmp_path, monkeypatch):
    monkeypatch.setattr(network_variance, "_MAX_STEPS", 5000)
    monkeypatch.setattr(spans, "SPAN_VALUES", 2**19)
    incoming = tmp_path / "incoming"
    incoming.mkdir()
    archive, out = tmp_path / "archive.zarr", tmp_path / "sweep.zarr"
    settings = {"kind": "sweep", "epoch": 48, "scales": [1, "1h"], "overlap": 0.5}  # up to two days
    job = settings | {"files": incoming, "archive": archive}
    bit_sums = simulate_bit_sums(0, (7 * 86_400, 3))
    daily_arrivals = [  # each file's day, and the hours of it that have arrived
        {0: 24, 1: 24},
        {3: 24, 4: 24, 5: 6},
        {5: 24},  # a file that has grown
        {2: 24},  # a late one, in the middle of two long epochs
        {},
    ]
    long_epoch_sizes = []
    for arrivals in daily_arrivals:
        for day, hours in arrivals.items():
            first_sample = day * 86_400
            write_basket(
                bit_sums[first_sample : first_sample + hours * 3600],
                f"incoming/{day}.csv",
                MIDNIGHT_UNIX_TIME + first_sample,
            )
        if not archive.exists():
            assert simlab.jobs.estimate(job).blocks > 0
            assert not archive.exists()
        result = simlab.run(job, out, workers=1)
        long_epoch_sizes.append(result["n"].values[result["scale"] == 3600].tolist())
    assert long_epoch_sizes[0] == [48]
    assert long_epoch_sizes[2] != long_epoch_sizes[3] == long_epoch_sizes[4] == [48] * 5
    assert 0 < result.attrs["reused_epochs"] < result.sizes["epoch"]
    assert_sweeps_close(
        result, simlab.run(settings | {"files": incoming, "grid": "utc"}, workers=1)
    )


def test_a_seed_without_surrogates_is_refused(write_basket):
    path = write_basket(simulate_bit_sums(0, (100, 3)), "day.csv", MIDNIGHT_UNIX_TIME)
    with pytest.raises(InputError, match="seed=1 requires null='surrogate'"):
        simlab.run({"kind": "sweep", "files": path, "epoch": 20, "seed": 1}, workers=1)


def test_read_options_apply_to_the_import_into_an_archive(tmp_path):
    bit_sums = simulate_bit_sums(1, (600, 4))
    pd.DataFrame(bit_sums, columns=list("abcd")).to_csv(tmp_path / "t.csv", index=False)
    job = {"kind": "sweep", "files": tmp_path / "t.csv", "epoch": 60, "channels": "a,b,c"}
    job |= {"fs": 1, "bits": 200, "clock": "2020-09-14"}
    result = simlab.run(job | {"archive": tmp_path / "archive.zarr"})
    assert_sweeps_close(result, simlab.run(job))
    assert len(io.open_recording(tmp_path / "archive.zarr").channels) == 4


def test_a_real_basket_file_matches_the_definitions(real_basket):
    job = {"kind": "sweep", "files": real_basket, "epoch": 120, "scales": [1, 5]}
    result = simlab.run(job)
    table = pd.read_csv(real_basket, skiprows=8).iloc[:, 3:]
    assert result.attrs["silent_channels"] == ["1237", "2083"]
    assert result.attrs["verdict"] == "chance"
    vectors = table.dropna(axis=1).to_numpy().reshape(30, 120, 19) / 200 - 0.5
    np.testing.assert_allclose(result["log_omega"][:30], compute_log_omega_by_svd(vectors))
    assert result["time"].values[31] == np.datetime64("2021-08-01T00:10")
    pair = simlab.run(job | {"channels": [1, "37"]})["log_omega"][:30]
    np.testing.assert_allclose(pair, compute_log_omega_by_svd(vectors[..., :2]))


@needs_eeg
@pytest.mark.parametrize(
    ("name", "options", "channels", "omitted_text"),
    [
        ("biosemi.bdf", {"epoch": 64}, None, "Status"),
        ("biosemi.bdf", {"epoch": 1024, "reference": "average"}, None, "Status"),
        ("bv_export_edf+.edf", {"epoch": "1s"}, None, "flat"),
        ("bv_export_bv_txt_bin_multi.vhdr", {"epoch": "1s"}, None, "flat"),
        ("openbci_sd.txt", {"epoch": 100, "fs": 250}, 8, "counter"),
    ],
)
def test_real_eeg_files_match_the_definitions(name, options, channels, omitted_text):
    result = simlab.run({"kind": "sweep", "files": EEG_DIRECTORY / name, **options})
    recording = io.open_recording(EEG_DIRECTORY / name, fs=options.get("fs"))
    n, k = result.attrs["epoch_length"], channels or len(recording.channels)
    u = recording.read(0, result.sizes["epoch"] * n).astype(float).reshape(-1, n, k)
    u -= u.mean(1, keepdims=True)
    if "reference" in options:
        u -= u.mean(2, keepdims=True)
    np.testing.assert_allclose(result["log_omega"], compute_log_omega_by_svd(u), atol=1e-6)
    assert omitted_text in summary(result)
    assert "p_omega" not in result


@needs_eeg
def test_real_eeg_reproduces_the_known_group_means():
    for group, omega, phi in [("c", 5.20, 9.90), ("p", 5.63, 9.31)]:
        results = [
            descriptors.sweep(io.open_recording(path), epoch="2s", reference="average")
            for path in EEG_DIRECTORY.glob(f"schizophrenia/{group}[0-9]*.edf")
        ]
        assert np.mean([result["omega"].mean() for result in results]) == pytest.approx(
            omega, abs=0.005
        )
        assert np.mean([result["phi"].mean() for result in results]) == pytest.approx(
            phi, abs=0.005
        )


def test_blocks_run_on_one_blas_thread_and_restore_the_callers_limit(tmp_path, monkeypatch):
    def get_blas_thread_counts():
        pools = threadpoolctl.threadpool_info()
        return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}

    def record_and_run_span(*arguments):
        thread_counts.append(get_blas_thread_counts())
        return blocks.run_span(*arguments)

    thread_counts = []
    monkeypatch.setattr("simlab.descriptors.sweeps.plan.run_span", record_and_run_span)
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(100, 3)))
    with threadpoolctl.threadpool_limits(2):
        simlab.run({"kind": "sweep", "files": tmp_path / "x.npy", "fs": 1, "epoch": 50})
        assert (thread_counts, get_blas_thread_counts()) == ([{1}], {2})
