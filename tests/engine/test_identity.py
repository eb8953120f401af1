"""The comparison of two jobs' inputs."""

from simlab.engine.identity import JobIdentity


def test_moved_and_grown_archive_continues_its_job():
    stored, current = (
        JobIdentity({"kind": "sweep", "archive": path}, {path: checksum}, "lineage")
        for path, checksum in (("/old/a.zarr", "0"), ("/new/a.zarr", "1"))
    )
    assert current.is_continuation_of(stored, {"archive"})


def test_renamed_directory_that_labels_a_recording_makes_another_job():
    stored, current = (
        JobIdentity({"kind": "spikes"}, {"/d/control/a.wav": "0", f"/d/{name}/b.wav": "1"})
        for name in ("drug", "sham")
    )
    assert "drug/b.wav had" in current.describe_changes(stored, {"files"})[0]
