"""The cache's files of columns: one for each Arrow stream, named by its checksum, so that entries share them."""

from __future__ import annotations

import os
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from xxhash import xxh3_128

from nbflow.core.errors import WorkspaceError
from nbflow.workspace.blob_store import BlobRef, BlobStore, TablePlace
from nbflow.workspace.table_files import SUFFIX

PARTIAL = ".partial"
# A quarter of the files that a process may have open. Windows cannot delete a file that is open.
MAX_PINNED = min(256, os.sysconf("SC_OPEN_MAX") // 4) if hasattr(os, "preadv") else 0

_IN_FILE = -1
"""Stands in a reference for the offset."""
_CHECKED_BYTES = 2**18


class PinnedFile:
    """An open file, which can be read even after another process has evicted it or emptied the cache."""

    def __init__(self, path: str, checksum: int) -> None:
        self._path, self._checksum = path, checksum
        self._descriptor = os.open(path, os.O_RDONLY)
        self._checked: tuple[int, int] | None = None
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    def read_into(self, buffer: memoryview, offset: int = 0) -> int:
        """Fill the buffer as far as the file goes, and return the number of bytes."""
        filled = 0
        while filled < len(buffer) and (count := os.preadv(self._descriptor, [buffer[filled:]], offset + filled)):
            filled += count
        return filled

    def is_intact(self, buffer: memoryview) -> bool:
        """Compare the file with its checksum, through ``buffer``, unless it is as it was when last compared."""
        with suppress(OSError):
            if (stamp := self._stamp()) == self._checked:
                return True
            digest, offset = xxh3_128(), 0
            while count := self.read_into(buffer, offset):
                digest.update(buffer[:count])
                offset += count
            if digest.intdigest() == self._checksum:
                self._checked = stamp
                return True
        if _pinned.get(self._path) is self:
            _pinned.pop(self._path, None)
        return False

    def note_touched(self) -> None:
        """Accept the new time of a file that has just been found intact and marked as used."""
        with suppress(OSError):
            self._checked = self._stamp()

    def _stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns


_pinned: weakref.WeakValueDictionary[str, PinnedFile] = weakref.WeakValueDictionary()


def all_intact(files: list[PinnedFile]) -> bool:
    """Check files without loading them. One small buffer does for all."""
    buffer = memoryview(pa.allocate_buffer(_CHECKED_BYTES if files else 0))
    return all(file.is_intact(buffer) for file in files)


class BlobFiles(BlobStore):
    """A blob store with a file for each stream. ``written`` has the size of each file that it saved."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._label, self.tables = folder, "the cache", TablePlace(folder, folder.parent.parent)
        self.written: dict[str, int] = {}

    def save(self, name: str, data: bytes | pa.Buffer) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        partial = self._folder / f"{os.urandom(8).hex()}{PARTIAL}"
        try:
            partial.write_bytes(data)
            partial.replace(self._folder / name)
        except OSError:
            partial.unlink(missing_ok=True)
            raise
        self.written[name] = len(data)

    def pin(self, data: Any) -> list[PinnedFile] | None:
        """Open the files that the references in this JSON point to, or return None if too many would be open."""
        paths = {self._path(part[2]): part[2] for part in _parts(data) if _is_reference(part)}
        if len(_pinned) + sum(path not in _pinned for path in paths) > MAX_PINNED:
            return None
        try:
            return [_pinned.get(path) or _pinned.setdefault(path, PinnedFile(path, paths[path])) for path in paths]
        except OSError as error:
            raise WorkspaceError(f"Cannot read {self._label}: {error.strerror}.") from error

    def _write(self, data: pa.Buffer, checksum: int) -> BlobRef:
        # A file that was there before is written again, since it may be damaged.
        if (name := _blob_name(checksum)) not in self.written:
            self.save(name, data)
        return [_IN_FILE, data.size, checksum]

    def _read(self, ref: BlobRef) -> pa.Buffer:
        data, path = pa.allocate_buffer(ref[1]), self._path(ref[2])
        if pinned := _pinned.get(path):
            return data.slice(0, pinned.read_into(memoryview(data)))
        with open(path, "rb") as file:
            return data.slice(0, file.readinto(memoryview(data)))

    def _path(self, checksum: int) -> str:
        return os.path.join(self._folder, _blob_name(checksum))


def file_names(data: Any) -> set[str]:
    """Return the files that the references in this JSON point to, and those of its tables on disk."""
    parts = _parts(data)
    tables = {part for part in parts if isinstance(part, str) and part.endswith(SUFFIX)}
    return tables | {_blob_name(part[2]) for part in parts if _is_reference(part)}


def _blob_name(checksum: int) -> str:
    return f"{checksum:032x}.arrows"


def _parts(data: Any) -> list[Any]:
    """Return this JSON and every value inside it."""
    found = [data]
    for item in found:
        if isinstance(item, list | dict):
            found += item.values() if isinstance(item, dict) else item
    return found


def _is_reference(item: Any) -> bool:
    return type(item) is list and len(item) == 3 and item[0] == _IN_FILE and type(item[1]) is type(item[2]) is int
