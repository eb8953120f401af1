"""A stream that computes the checksum of what is read from it."""

import hashlib
from io import BufferedIOBase
from typing import Any


class HashingStream(BufferedIOBase):
    """Hashes a file while it is read, so that the checksum is of exactly the parsed bytes."""

    def __init__(self, file: BufferedIOBase) -> None:
        self._file = file
        self._sha256 = hashlib.sha256()

    def read(self, size: int | None = -1) -> bytes:
        content = self._file.read(size)
        self._sha256.update(content)
        return content

    def readinto(self, buffer: Any) -> int:
        size = self._file.readinto(buffer)
        self._sha256.update(memoryview(buffer)[:size])
        return size

    def finalize_checksum(self) -> str:
        """Read to the end of the file and return its SHA-256."""
        while self.read(1 << 20):
            pass
        return self._sha256.hexdigest()
