"""The files that are read with a recording, although no job names them."""

import re
from pathlib import Path

from simlab.io.bids.sidecars import find_sidecar_paths
from simlab.io.markers import find_marker_file

COMPANION_SUFFIXES = {
    ".vhdr": (".vmrk", ".eeg", ".dat"),
    ".ahdr": (".amrk", ".eeg"),
    ".set": (".fdt",),
    ".cnt": (".evt", ".trg", ".seg"),
    ".eeg": (".21E", ".LOG", ".PNT"),
    ".lay": (".dat",),
}
"""By the main file's suffix, the suffixes of its companions, which share its stem."""

_BRAINVISION_FILE_ENTRY = re.compile(rb"(?im)^[ \t]*(?:Data|Marker)File[ \t]*[=:][ \t]*(\S.*?)\s*$")


def find_companion_files(path: Path) -> list[Path]:
    """Return the existing data, marker and BIDS sidecar files of the recording at `path`."""
    suffix = path.suffix.lower()
    candidates = [path.with_suffix(other) for other in COMPANION_SUFFIXES.get(suffix, ())]
    if suffix in (".eeg", ".vmrk", ".dat") and (header := path.with_suffix(".vhdr")).is_file():
        candidates += [header, *find_companion_files(header)]
    if suffix in (".vhdr", ".ahdr"):
        # A header names its files without a directory. Any other entry is not followed.
        candidates += [
            path.parent / Path(name.decode(encoding, "replace")).name
            for name in _BRAINVISION_FILE_ENTRY.findall(path.read_bytes())
            for encoding in ("utf-8", "cp1252")
        ]
    if marker_file := find_marker_file(path):
        candidates.append(marker_file)
    candidates += find_sidecar_paths(path)
    return [file for file in dict.fromkeys(candidates) if file != path and file.is_file()]
