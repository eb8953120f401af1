"""`open_recording`, which selects the reader for a path."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

lazy import scipy.io

from simlab.core.errors import InputError
from simlab.io.basket.discovery import PathOrPaths, is_basket
from simlab.io.basket.reader import open_baskets
from simlab.io.file_access import translate_os_errors
from simlab.recordings.adapters.conversion import apply_read_options
from simlab.recordings.channels import format_truncated_list
from simlab.recordings.options import ReadOptions, TimeLike
from simlab.recordings.recording import Recording
from simlab.recordings.source import RecordingSource, assemble_recording, resolve_bits
lazy from simlab.io.archive.reader import is_archive, open_archive
lazy from simlab.io.bids.sidecars import apply_sidecars, read_sidecars
lazy from simlab.io.formats.ant import is_ant_file, open_ant_source
lazy from simlab.io.formats.crash_check import check_parser_survives
lazy from simlab.io.formats.edf import open_edf_source
lazy from simlab.io.formats.matlab import open_matlab_source
lazy from simlab.io.formats.mne_formats import open_mne_source
lazy from simlab.io.formats.npy import open_npy_source
lazy from simlab.io.formats.text_tables import open_text_tables
lazy from simlab.io.formats.xdf import open_xdf_source
lazy from simlab.io.formats.zarr_arrays import open_zarr_source

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".asc", ".text", ".log")
_EDF_SUFFIXES = (".edf", ".bdf", ".rec")
_XDF_SUFFIXES = (".xdf", ".xdfz")
_MNE_SUFFIXES = (
    ".vhdr", ".ahdr", ".fif", ".set", ".gdf", ".cnt", ".mff", ".ds", ".nxe", ".cdt", ".sqd", ".con",
    ".snirf", ".nedf", ".lay", ".eeg", ".mefd", ".ns3",
)  # fmt: skip
_UNSUPPORTED_SUFFIXES = (
    ".xlsx", ".xls", ".ods", ".npz", ".zip", ".h5", ".parquet", ".json", ".egi", ".raw", ".ns5",
)  # fmt: skip
_SIDECAR_SUFFIXES_BY_HEADER = {".vhdr": (".vmrk", ".eeg", ".dat"), ".set": (".fdt",)}


def open_recording(
    paths: PathOrPaths,
    *,
    fs: float | None = None,
    channels: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    bits: int | None = None,
    values: Literal["sums", "frequencies", "z"] | None = None,
    clock: TimeLike | None = None,
) -> Recording:
    """Open a recording, whose samples are then read on demand.

    Parameters
    ----------
    paths : path or iterable of paths
        One EDF, BDF, BrainVision, FIF, EEGLAB, .cnt, XDF, .mat, text or .npy file, Zarr array or
        imported archive; or any number of basket files, or of REG tables with timestamps, and
        directories of them. A BIDS file's channels.tsv and events.tsv are applied.
    fs : float, optional
        The sampling rate in Hz. Required if the file does not state it; otherwise it must match.
    channels : sequence of str, optional
        The channels to use. The default is the signals of one type, unit and sampling rate.
    exclude : sequence of str
        Channels not to use.
    bits : int, optional
        The bits in a trial. Declares that a table or an array holds REG data.
    values : {"sums", "frequencies", "z"}, optional
        The representation of REG data, where it cannot be inferred. `bits` then defaults to 200.
    clock : str, datetime or numpy.datetime64, optional
        The time of the first sample, which overrides the file's. UTC unless it has a time zone.

    Returns
    -------
    Recording
        Its `read(start, stop)` returns an array of shape (time, channel). `left_out` lists the
        unused columns, and `notes` what the reader repaired or dropped.

    Raises
    ------
    InputError
        If a file is unreadable or ambiguous, or contradicts an argument.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     np.save(f"{directory}/rest.npy", np.random.default_rng(0).normal(size=(500, 3)))
    ...     recording = open_recording(f"{directory}/rest.npy", fs=250, exclude=["1"])
    ...     recording.channels, recording.samples, recording.read(0, 100).shape
    (('0', '2'), 500, (100, 2))
    """
    options = ReadOptions.from_mapping(locals())
    path_list = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    files = list(dict.fromkeys(_resolve_main_file(Path(path).expanduser()) for path in path_list))
    if not files:
        raise InputError("No file was given. Name at least one.")
    if len(files) == 1 and (recording := _open_binary_format(files[0], options)):
        return recording
    if any(map(is_basket, files)):
        return _apply_options_to_sums(open_baskets(files), options)
    return open_text_tables(_find_text_tables(files, options), options)


def _apply_options_to_sums(recording: Recording, options: ReadOptions) -> Recording:
    if options.values not in (None, "sums"):
        raise InputError(
            f"values is {options.values!r}, but basket files and archives hold bit sums. Leave out "
            "values (--values)."
        )
    return apply_read_options(recording, options)


def _get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix, ignoring a trailing ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _resolve_main_file(path: Path) -> Path:
    """Return the absolute path, or the header's if `path` is a BrainVision or EEGLAB sidecar."""
    with translate_os_errors(path):
        path.stat()
        for header_suffix, sidecar_suffixes in _SIDECAR_SUFFIXES_BY_HEADER.items():
            if path.suffix.lower() in sidecar_suffixes and path.with_suffix(header_suffix).exists():
                path = path.with_suffix(header_suffix)
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"{path} is not a regular file. Save the data to one first.")
    return path.absolute()


def _is_zarr_store(path: Path) -> bool:
    return any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup"))


def _open_binary_format(path: Path, options: ReadOptions) -> Recording | None:
    """Open `path`, or return None if it may be text or a directory of text files."""
    suffix = _get_format_suffix(path)
    with translate_os_errors(path):
        if _is_zarr_store(path):
            if is_archive(path):
                return _apply_options_to_sums(open_archive(path), options)
            return assemble_recording(open_zarr_source(path, options), options)
        if suffix == ".npy":
            return assemble_recording(open_npy_source(path, options), options)
        if suffix in (*_EDF_SUFFIXES, *_MNE_SUFFIXES, *_XDF_SUFFIXES, ".mat"):
            return assemble_recording(_open_eeg_source(path, suffix, options), options)
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(
            f"simlab does not read {suffix} files such as {path}. Save the samples as CSV, EDF or "
            ".npy, or load them in Python and pass the array."
        )
    return None


def _open_eeg_source(path: Path, suffix: str, options: ReadOptions) -> RecordingSource:
    sidecars = read_sidecars(path)
    if suffix in (".mat", ".set"):  # here, so that a worker's reload does not repeat it
        check_parser_survives(path, "a MATLAB file", scipy.io.loadmat)
    if suffix in _EDF_SUFFIXES:
        source = open_edf_source(path, options, sidecars.declarations)
    elif suffix in _XDF_SUFFIXES:
        source = open_xdf_source(path, options)
    elif suffix == ".cnt" and is_ant_file(path):
        source = open_ant_source(path)
    elif suffix == ".mat":
        source = open_matlab_source(path)
    else:
        source = open_mne_source(path)
    return apply_sidecars(source, sidecars, options)


def _has_text_suffix(path: Path) -> bool:
    return _get_format_suffix(path) in _TEXT_SUFFIXES


def _find_text_tables(paths: list[Path], options: ReadOptions) -> list[Path]:
    """Return a single table, or the REG tables that are to be joined by time."""
    if len(paths) == 1 and not paths[0].is_dir():
        return paths
    files = []
    for path in paths:
        tables = sorted(
            file for file in path.rglob("[!.]*") if _has_text_suffix(file) and file.is_file()
        )
        if tables and path.is_dir() and not _is_zarr_store(path):
            files += tables
        else:
            files.append(path)
    are_text_files = all(_has_text_suffix(file) and not file.is_dir() for file in files)
    if not resolve_bits(options) or not are_text_files:
        names = format_truncated_list(map(str, paths), max_items=3)
        raise InputError(
            f"Cannot read {names} as one recording. Only basket files, and REG tables with "
            "timestamps and bits (--bits), are joined. Name one file at a time."
        )
    return list(dict.fromkeys(files))
