"""The table of a BIDS study's recordings."""

import re
from pathlib import Path

import pandas as pd

from simlab.core.errors import InputError
from simlab.io.bids.sidecars import DATA_TYPES, parse_entities
from simlab.recordings.channels import format_truncated_list

PARTICIPANTS_FILE_NAME = "participants.tsv"
ID_COLUMN = "participant_id"

_RECORDING_SUFFIXES = (".edf", ".bdf", ".vhdr", ".set", ".fif", ".mefd", ".ds", ".con", ".sqd")
_COLUMNS_BY_ENTITY = {"ses": "session", "task": "task", "acq": "acquisition", "run": "run"}
_LATER_PART = re.compile(r"_split-(?!0*1_)\d+_")
"""MNE reads the later parts of a FIF file with the first."""


def list_participant_ids(root: Path) -> list[str]:
    """Return the names of the participants' directories: none unless `root` is a BIDS study."""
    return sorted(path.name for path in root.glob("sub-*") if path.is_dir())


def build_study_table(root: Path, participants: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return a row for each recording of `participants`, and the paths relative to `root`.

    A row has the participant's columns, the entities in the file's name, and the path. The table's
    `attrs["notes"]` name the participants who have no recording, and those who are not listed.
    """
    ids = "sub-" + participants[ID_COLUMN].str.removeprefix("sub-")
    if ids.duplicated().any():
        raise InputError(
            f"{root / PARTICIPANTS_FILE_NAME} lists {format_truncated_list(ids[ids.duplicated()])} "
            "more than once. Give each participant one row."
        )
    paths_by_id = _find_recordings(root)
    paths = [path for participant_id in ids for path in paths_by_id.get(participant_id, ())]
    if not paths:
        raise InputError(
            f"No participant of {root} has a recording such as sub-01/eeg/sub-01_task-rest_eeg.edf"
            f". Check the paths, and the column {ID_COLUMN} of {PARTICIPANTS_FILE_NAME}."
        )
    recording_counts = [len(paths_by_id.get(participant_id, ())) for participant_id in ids]
    table = participants.loc[participants.index.repeat(recording_counts)].reset_index(drop=True)
    files = [path.as_posix() for path in paths]
    entities = [parse_entities(path.name) for path in paths]
    new_columns = {
        name: [values.get(entity, "") for values in entities]
        for entity, name in _COLUMNS_BY_ENTITY.items()
    }
    for name, cells in (new_columns | {"file": files}).items():
        if any(cells):
            table[f"bids_{name}" if name in table else name] = cells
    omitted = {
        "have no recording": set(ids) - set(paths_by_id),
        f"are not in {PARTICIPANTS_FILE_NAME}": set(paths_by_id) - set(ids),
    }
    table.attrs["notes"] = [
        f"These participants {reason}, and were left out: {format_truncated_list(sorted(names))}."
        for reason, names in omitted.items()
        if names
    ]
    return table, files


def _find_recordings(root: Path) -> dict[str, list[Path]]:
    """Return each participant's relative paths, of the first data type that the study has."""
    paths_by_id: dict[str, list[Path]] = {}
    for data_type in DATA_TYPES:
        pattern = f"{data_type}/sub-*_{data_type}.*"
        for path in sorted((*root.glob(f"sub-*/{pattern}"), *root.glob(f"sub-*/ses-*/{pattern}"))):
            if path.suffix.lower() in _RECORDING_SUFFIXES and not _LATER_PART.search(path.name):
                relative_path = path.relative_to(root)
                paths_by_id.setdefault(relative_path.parts[0], []).append(relative_path)
        if paths_by_id:
            break
    return paths_by_id
