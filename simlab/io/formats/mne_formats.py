"""BrainVision, FIF, EEGLAB, Neuroscan and the other formats that MNE reads."""

import re
import warnings
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy import mne
lazy import scipy.io

from simlab.core.errors import InputError
from simlab.core.optional import require_extra
from simlab.io.companion_files import COMPANION_SUFFIXES
from simlab.io.file_access import call_parser, compute_sha256, translate_parser_errors
from simlab.io.formats.reloading import make_reloading_source
from simlab.recordings.adapters.mne_raw import make_mne_source
from simlab.recordings.source import RecordingSource
from simlab.recordings.units import VOLTS_PER_UNIT, normalize_unit

_PACKAGES_BY_SUFFIX = {
    ".mff": "mffpy",
    ".cdt": "curryreader",
    ".nedf": "defusedxml",
    ".mefd": "pymef",
    ".snirf": "h5py",
}
"""The packages that MNE needs for these formats, and that no extra installs."""
_MAX_NEUROSCAN_COUNT = 2**23  # a 32-bit file holds the counts of a 24-bit converter
_NEUROSCAN_BATCH_SAMPLES = 2**15


class _OpenedFile(NamedTuple):
    """An MNE Raw or Epochs, with what MNE does not record about its file."""

    data: Any
    units: dict[str, str | None]
    sidecar_paths: tuple[Path, ...] = ()
    """The files that were read, besides the main file and those in `data.filenames`."""
    notes: tuple[str, ...] = ()


def open_mne_source(path: Path) -> RecordingSource:
    """Open a file's channels in the units that the file stores, not in MNE's volts."""
    require_extra("mne", f"Reading {path}", "export the recording as EDF")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if (package := _PACKAGES_BY_SUFFIX.get(suffix)) and not find_spec(package):
        raise InputError(
            f"Reading {path} needs the package {package}. Install it, or export the recording as "
            "EDF."
        )
    open_file = {
        ".vhdr": _open_brainvision,
        ".ahdr": _open_brainvision,
        ".set": _open_eeglab,
        ".mat": _open_eeglab,
        ".cnt": _open_neuroscan,
        ".fif": _open_fif,
        ".eeg": _open_nihon_kohden,
    }.get(suffix, _open_raw)
    with translate_parser_errors(path, "a recording"), warnings.catch_warnings(action="ignore"):
        data, units, sidecar_paths, notes = open_file(path)
        source = make_mne_source(str(path), data, units)
    data_paths = [Path(name) for name in getattr(data, "filenames", ()) if name]
    files = {file.resolve(): file for file in (*data_paths, *sidecar_paths)}
    files.pop(path.resolve(), None)
    source = replace(
        source,
        read=partial(call_parser, path, "a recording", source.read),
        notes=(*source.notes, *notes),
        inputs={str(file): compute_sha256(file) for file in (path, *files.values())},
    )
    if data.preload:
        return make_reloading_source(source, partial(open_mne_source, path))
    return source


def _open_raw(path: Path, **reader_options: Any) -> _OpenedFile:
    raw = mne.io.read_raw(path, verbose="error", **reader_options)
    # MNE has no public attribute for the units that it converted from.
    units = {name: normalize_unit(unit) for name, unit in (raw._orig_units or {}).items()}
    return _OpenedFile(raw, units)


def _open_fif(path: Path) -> _OpenedFile:
    if not re.search(r"[-_]epo\.fif(\.gz)?$", path.name.lower()):
        return _open_raw(path)
    epochs = mne.read_epochs(path, proj=False, verbose="error")
    # MNE continues a file of over 2 GB in NAME-1.fif, or in BIDS's NAME_split-02_epo.fif.
    stem = re.sub(r"(_split-\d+_epo)?\.fif(\.gz)?$", "", path.name)
    part_name = re.compile(rf"{re.escape(stem)}(-\d+|_split-\d+_epo)\.fif(\.gz)?")
    parts = sorted(file for file in path.parent.iterdir() if part_name.fullmatch(file.name))
    return _OpenedFile(epochs, {}, tuple(parts))


def _open_nihon_kohden(path: Path) -> _OpenedFile:
    sidecars = map(path.with_suffix, COMPANION_SUFFIXES[".eeg"])
    return _open_raw(path)._replace(sidecar_paths=tuple(filter(Path.is_file, sidecars)))


def _open_brainvision(path: Path) -> _OpenedFile:
    header = path.read_bytes()
    notes = []
    marker_path = None
    if entry := re.search(rb"(?im)^[ \t]*MarkerFile[ \t]*[=:][ \t]*(\S.*?)\s*$", header):
        marker_path = _find_brainvision_marker_file(path, entry[1])
        if not marker_path:
            notes.append("The marker file is missing, so bad intervals and joints are unknown.")
    # The override makes MNE read the file whose checksum is recorded, and no other.
    marker_name = str(marker_path.absolute()) if marker_path else False
    raw, units, _, _ = _open_raw(path, overrides={"marker_fname": marker_name})
    _mark_voltage_channels_as_eeg(raw, units)
    entry = re.search(rb"(?im)^DataPoints=(\d+)", header)
    if entry and int(entry[1]) != raw.n_times:
        notes.append(
            f"The header counts {int(entry[1]):,} samples, and the file has {raw.n_times:,}."
        )
    return _OpenedFile(raw, units, (marker_path,) if marker_path else (), tuple(notes))


def _find_brainvision_marker_file(header_path: Path, declared_name: bytes) -> Path | None:
    """Return the declared file or, after a renaming, the one that has the header's name."""
    names = [declared_name.decode(encoding, "replace") for encoding in ("utf-8", "cp1252")]
    candidates = [header_path.parent / name for name in names]
    candidates += map(header_path.with_suffix, (".vmrk", ".amrk"))
    return next(filter(Path.is_file, candidates), None)


def _mark_voltage_channels_as_eeg(raw: Any, units: dict[str, str | None]) -> None:
    """Undo MNE's type "misc" for electrodes without coordinates, as mastoids often are."""
    new_types = {
        name: "eeg"
        for name, channel_type in zip(raw.ch_names, raw.get_channel_types(), strict=True)
        if channel_type == "misc" and units.get(name) in VOLTS_PER_UNIT
    }
    raw.set_channel_types(new_types, on_unit_change="ignore", verbose="error")


def check_matlab_version(path: Path) -> None:
    """Raise InputError for a MATLAB v7.3 file, which is HDF5."""
    with path.open("rb") as file:
        if file.read(10) == b"MATLAB 7.3":
            raise InputError(
                f"{path} is in MATLAB's v7.3 format, which simlab does not read. In MATLAB, run "
                f"""x = load('{path.name}', '-mat'); save('v7{path.suffix}', '-struct', 'x', """
                "'-v7'), or export the recording as EDF."
            )


def _open_eeglab(path: Path) -> _OpenedFile:
    if not find_spec("pymatreader"):  # with which MNE reads v7.3
        check_matlab_version(path)
    sidecar_paths: tuple[Path, ...] = ()
    try:
        data = mne.io.read_raw_eeglab(path, verbose="error")
    except TypeError as error:
        if "trials" not in str(error):
            raise
        variables = scipy.io.loadmat(path, simplify_cells=True)
        fields = variables.get("EEG", variables)
        # MNE rejects the events of some valid files, and they are not needed.
        events = np.zeros((int(fields["trials"]), 3), int)
        events[:, 0] = np.arange(len(events))
        data = mne.read_epochs_eeglab(path, events, {"trial": 0}, verbose="error")
        if isinstance(fields["data"], str):
            candidates = path.parent / fields["data"], path.with_suffix(".fdt")
            sidecar_paths = (next(filter(Path.exists, candidates)),)
    return _OpenedFile(data, dict.fromkeys(data.ch_names, "µV"), sidecar_paths)


def _open_neuroscan(path: Path) -> _OpenedFile:
    notes: tuple[str, ...] = ()
    try:
        raw = mne.io.read_raw_cnt(path, verbose="error")
    except RuntimeError as error:
        if "bytes per sample" not in str(error):
            raise
        raw, bit_count = _read_neuroscan_of_unknown_width(path)
        notes = (f"The header's sample count is wrong. The values fit {bit_count}-bit samples.",)
    return _OpenedFile(raw, dict.fromkeys(raw.ch_names, "µV"), notes=notes)


def _read_neuroscan_of_unknown_width(path: Path) -> tuple[Any, int]:
    """Return the Raw and the bits in a sample. Pairs of 16-bit samples exceed any 24-bit count."""
    read = partial(mne.io.read_raw_cnt, path, recompute_n_samples=True, verbose="error")
    raw = read(data_format="int32")
    volts_per_count = np.array([channel["cal"] for channel in raw.info["chs"]])
    # The factor allows for the channel's baseline, which MNE has subtracted.
    limits = 1.01 * _MAX_NEUROSCAN_COUNT * np.abs(volts_per_count)
    for start in range(0, raw.n_times, _NEUROSCAN_BATCH_SAMPLES):
        batch = raw.get_data(start=start, stop=start + _NEUROSCAN_BATCH_SAMPLES)
        if (np.abs(batch).max(axis=1) > limits).any():
            return read(data_format="int16"), 16
    return raw, 32
