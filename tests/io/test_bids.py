"""BIDS studies and the sidecars of their recordings."""

import json
from pathlib import Path

import edfio
import numpy as np
import pytest

import simlab
from simlab.core.errors import InputError
from simlab.io import open_recording
from simlab.io.participants import open_participants
from tests.support.sample_data import CHANNELS, SIGNAL

FILES = [
    "sub-01/ses-a/eeg/sub-01_ses-a_task-rest_eeg.edf",
    "sub-01/ses-b/eeg/sub-01_ses-b_task-rest_eeg.edf",
    "sub-02/eeg/sub-02_task-rest_eeg.edf",
    "sub-04/eeg/sub-04_task-rest_eeg.edf",
]


def write_channels(path, bad_channel):
    rows = [f"{name}\tEEG\t{'bad' if name == bad_channel else 'n/a'}\n" for name in CHANNELS]
    path.write_text("name\ttype\tstatus\n" + "".join(rows))


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "study"
    for shift, name in enumerate([*FILES, f"derivatives/clean/{FILES[2]}"]):
        (root / name).parent.mkdir(parents=True)
        signals = [
            edfio.EdfSignal(np.roll(values, shift), 100, label=label, physical_dimension="uV")
            for label, values in zip(CHANNELS, SIGNAL.T, strict=True)
        ]
        edfio.Edf(signals).write(root / name)
    (root / "participants.tsv").write_text(
        "participant_id\tgroup\nsub-02\tpatient\nsub-01\tcontrol\nsub-03\tcontrol\n"
    )
    return root


@pytest.mark.parametrize("name", ["", "participants.tsv"])
def test_study_has_a_row_for_each_recording(root, name):
    table, files, _, _ = open_participants(root / name)
    assert table.to_dict("list") == {
        "participant_id": ["sub-02", "sub-01", "sub-01"],
        "group": ["patient", "control", "control"],
        "session": ["", "a", "b"],
        "task": ["rest"] * 3,
        "file": files,
    }
    assert files == [FILES[2], *FILES[:2]]
    assert [note.split(": ")[1] for note in table.attrs["notes"]] == ["sub-03.", "sub-04."]


def test_study_needs_no_participants_file_but_one_row_for_each_participant(root):
    (root / "participants.tsv").write_text("participant_id\tage\nsub-01\t20\nsub-01\t21\n")
    with pytest.raises(InputError, match="sub-01 more than once"):
        open_participants(root)
    (root / "participants.tsv").unlink()
    assert open_participants(root).files == FILES


def test_table_that_names_files_selects_them(root):
    (root / "first.csv").write_text(f"participant_id,file\nsub-01,{FILES[0]}\n")
    assert open_participants(root / "first.csv").files == FILES[:1]


def test_nearest_applicable_channels_file_is_used(root):
    path = root / FILES[2]
    write_channels(root.parent / "channels.tsv", "Fz")
    write_channels(path.with_name("sub-02_task-other_channels.tsv"), "Fz")
    assert open_recording(path).channels == CHANNELS
    inherited, own = root / "task-rest_channels.tsv", path.with_name("sub-02_channels.tsv")
    for sidecar, bad_channel in ((inherited, "Cz"), (own, "Oz")):
        write_channels(sidecar, bad_channel)
        recording = open_recording(path)
        assert recording.left_out == {bad_channel: "marked bad"}
        assert list(recording.inputs) == [str(path), str(sidecar)]


def test_events_give_gaps_and_joints(root):
    events = root / FILES[2].replace("eeg.edf", "events.tsv")
    rows = ["1\t0.5\tBAD_blink\t1", "3\tn/a\tn/a\tboundary", "n/a\t1\tgo\t-99"]
    events.write_text("onset\tduration\ttrial_type\tvalue\n" + "\n".join(rows))
    recording = open_recording(root / FILES[2])
    assert recording.joints == (300,)
    assert np.flatnonzero(np.isnan(recording.read(0, 1000)[:, 0])).tolist() == [*range(100, 150)]
    assert str(events) in recording.inputs
    events.write_text("onset\tduration\ttrial_type\nn/a\t1\tBAD_blink\n")
    with pytest.raises(InputError, match="Give both in seconds"):
        open_recording(root / FILES[2])


def test_events_file_may_have_no_rows(root):
    (root / "task-rest_events.tsv").write_text("onset\tduration\ttrial_type\n")
    assert open_recording(root / FILES[2]).samples == 1000


def test_features_job_omits_bad_channel_and_notices_a_changed_sidecar(root, tmp_path):
    job = {"kind": "features", "table": root, "measures": "alpha"}
    write_channels(root / "task-rest_channels.tsv", "Oz")
    result = simlab.run(job, tmp_path / "a.zarr")
    assert "sub-03" in str(result.attrs)
    assert result["measure"].values.tolist() == ["alpha_Fz", "alpha_Cz", "alpha_Pz"]
    write_channels(root / "task-rest_channels.tsv", "Pz")
    with pytest.raises(simlab.SimlabError, match="overwrite"):
        simlab.run(job, tmp_path / "a.zarr")


def test_missing_channels_file_is_noted(root):
    assert "no channels.tsv" in open_recording(root / FILES[2]).notes[-1]
    write_channels(root / "task-rest_channels.tsv", "Oz")
    assert "no channels.tsv" not in str(open_recording(root / FILES[2]).notes)


def test_sidecar_search_stops_at_a_study_root_named_eeg(root):
    write_channels(root.parent / "channels.tsv", "Fz")
    assert open_recording(root.rename(root.with_name("eeg")) / FILES[2]).channels == CHANNELS


def test_result_is_kept_after_its_study_is_renamed(root):
    job = {"kind": "features", "measures": "alpha"}
    first = simlab.run(job | {"table": root}, root / "a.zarr")
    moved = root.rename(root.with_name("moved"))
    assert simlab.run(job | {"table": moved}, moved / "a.zarr").attrs == first.attrs


def test_result_is_kept_after_its_table_moves_without_the_recordings(root, tmp_path):
    job = {"kind": "features", "measures": "alpha"}
    project = tmp_path / "project"
    project.mkdir()
    (project / "a.csv").write_text(f"id,file\n1,{root / FILES[2]}\n2,{root / FILES[3]}\n")
    first = simlab.run(job | {"table": project / "a.csv"}, project / "a.zarr")
    moved = project.rename(tmp_path / "moved")
    assert simlab.run(job | {"table": moved / "a.csv"}, moved / "a.zarr").attrs == first.attrs


def test_study_directory_is_not_an_input(root):
    result = simlab.run({"kind": "features", "table": root, "measures": "alpha"})
    assert not any(Path(path).is_dir() for path in json.loads(result.attrs["inputs"]))
