"""The cache's store: entries in this process's memory, and as files in ``.nbflow/cache/``.

Nothing is locked. A file appears whole, by a rename, and is checked against its checksum when it is read, so a kill, a
full disk or another process's eviction can only cause a miss.
"""

from __future__ import annotations

import functools
import json
import os
import shutil
import threading
import time
import weakref
from collections import OrderedDict
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from xxhash import xxh3_128_hexdigest

from nbflow.core import secrets
from nbflow.core.disk_table import DiskTable
from nbflow.core.errors import WorkspaceError
from nbflow.core.fingerprints.arrays import Memo, array_digest
from nbflow.policies.cache.store import CacheEntry, CacheMiss, Header, Results, UnreadTable
from nbflow.workspace import memory
from nbflow.workspace.arrow_encoding import MAX_ROWS_TOGETHER, ColumnReader, ColumnWriter
from nbflow.workspace.blob_store import BlobRef
from nbflow.workspace.budget import budget, parse_budget
from nbflow.workspace.cache_files import PARTIAL, BlobFiles, PinnedFile, all_intact, file_names
from nbflow.workspace.column_encoding import narrowed
from nbflow.workspace.home import Home
from nbflow.workspace.json_encoding import NotStorable
from nbflow.workspace.kept_tables import verify
from nbflow.workspace.previews import EncodedPreview
from nbflow.workspace.snapshots import Snapshots, preview, without_secrets
from nbflow.workspace.table_files import SUFFIX, size_on_disk

VERSION = 1
LIMIT_VARIABLE = "NBFLOW_CACHE"
DEFAULT_LIMIT = 5 * 10**9
MAX_FILES = 50_000

_MAX_IN_MEMORY = 10_000
_GENERATION = "generation"
_ABANDONED_SECONDS = 3600
_RECOUNT_SECONDS = 60
_DAMAGED = "its entry in the cache is damaged, or has been evicted"


@dataclass(eq=False)
class _Held:
    """An entry in memory. ``files`` are those of its copy on disk, and ``pins`` those of its unread tables."""

    key: tuple[Path, str, str]
    header: Header
    values: Any
    files: list[str] = field(default_factory=list)
    pins: list[PinnedFile] = field(default_factory=list)
    heads: dict[int, EncodedPreview] = field(default_factory=dict)


_held: OrderedDict[tuple[Path, str, str], _Held] = OrderedDict()
_read_columns: weakref.WeakValueDictionary[str, pd.Series] = weakref.WeakValueDictionary()
_lock = threading.Lock()
_usage: dict[Path, tuple[float, int, int]] = {}
"""For each folder: when it was last counted, and its bytes and files with those that this process has added since."""


def clear(home: Home) -> int:
    """Empty a workspace's cache, for every process, and return the bytes that this freed."""
    root = home.path / "cache"
    for held in [each for each in list(_held.values()) if each.key[0].parent == root]:
        _release(held)
    if not root.exists():
        return 0
    freed = sum(size for folder in root.iterdir() for _, size, _ in _list_files(folder))
    shutil.rmtree(root, ignore_errors=True)
    # Another process may be writing meanwhile, so only what is left of the old generation is a failure.
    if left := [path for folder in root.glob("*") for used, _, path in _list_files(folder) if used < time.time() - 60]:
        raise WorkspaceError(f"Cannot empty the cache: {left[0]} cannot be deleted.")
    return freed


class CacheStore:
    """One run's access to a workspace's cache. Files are written on a thread of their own, while the run goes on."""

    def __init__(self, home: Home, memo: Memo | None = None) -> None:
        self._folder = home.path / "cache" / f"v{VERSION}"
        # One folder, so that one limit holds for all environments.
        self._prefix = f"{home.env}." if home.env else ""
        self._budget = budget(home.memory)
        size = os.environ.get(LIMIT_VARIABLE)
        self._limit = parse_budget(size, LIMIT_VARIABLE) if size else DEFAULT_LIMIT
        self._blobs = BlobFiles(self._folder)
        self._snapshots = Snapshots(self._blobs)
        self._writer = ThreadPoolExecutor(1, "nbflow cache")
        self._writes: list[Future[None]] = []
        self._spellings = secrets.spellings()
        self.memo = {} if memo is None else memo
        self._used: set[str | PinnedFile] = set()
        self._written_columns: dict[Any, list[Any]] = {}

    @functools.cached_property
    def _generation(self) -> str:
        """Return the folder's id. Entries in memory belong to it, so they end when any process empties the cache."""
        path = self._folder / _GENERATION
        with suppress(OSError):
            if not path.exists():
                self._blobs.save(_GENERATION, os.urandom(8).hex().encode())
            return path.read_bytes().hex()
        return ""

    def get(self, key: str) -> CacheEntry | None:
        key = self._prefix + key
        with _lock:
            if held := _held.get((self._folder, self._generation, key)):
                _held.move_to_end(held.key)
        if held:
            return CacheEntry(held.header, functools.partial(self._use, held))
        try:
            checksum, _, text = (self._folder / f"{key}.json").read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum(key, text):
            raise CacheMiss(_DAMAGED)
        stored = json.loads(text)
        return CacheEntry(stored["header"], functools.partial(self._load, key, stored))

    def put(self, key: str, header: Header, values: Any = None, *, private: bool = False) -> None:
        held = self._hold(self._prefix + key, header, values, [])
        if not private and self._limit:
            with suppress(RuntimeError):  # The interpreter is ending, or the run has abandoned this step.
                self._writes.append(self._writer.submit(self._write, held))

    def close(self) -> list[str]:
        self._writer.shutdown()
        self._used.clear()
        faults = [fault for write in self._writes if (fault := write.exception())]
        with suppress(OSError):
            self._drop_late_secrets()
            self._evict()
        return [
            f"The cache in {self._folder.parent} cannot be written, so results are kept only in memory: "
            f"{getattr(fault, 'strerror', None) or fault}."
            for fault in faults[:1]
        ]

    def _hold(self, key: str, header: Header, values: Any, pins: list[PinnedFile]) -> _Held:
        held = _Held((self._folder, self._generation, key), header, values, pins=pins)
        with _lock:
            _held[held.key] = held
            while len(_held) > _MAX_IN_MEMORY:
                _held.popitem(last=False)
        memory.use_budget(self._budget)
        memory.track(held, values, _release)
        return held

    def _use(self, held: _Held) -> Results:
        """Mark an entry's files as used by this run, which eviction goes by."""
        pins = [pin for pin in held.pins if pin not in self._used]
        if not all_intact(pins):
            _release(held)
            raise CacheMiss(_DAMAGED)
        for name in set(held.files).difference(self._used):
            with suppress(OSError):
                os.utime(f"{self._folder}/{name}")
        for pin in pins:
            pin.note_touched()
        self._used.update(held.files, pins)
        return Results(held.values, held.heads)

    def _write(self, held: _Held) -> None:
        key, values = held.key[2], held.values
        try:
            stored = {"header": without_secrets(held.header)}
        except NotStorable:
            return
        try:
            if sum(memory.buffer_sizes(values).values()) + size_on_disk(values or ()) > self._limit:
                raise NotStorable(f"it is larger than {LIMIT_VARIABLE} allows")
            stored["values"] = [self._encode(value) for value in values or ()]
            heads = {at: EncodedPreview.of(preview(value)) for at, value in enumerate(values or ()) if _is_long(value)}
            stored["heads"] = [[at, head.write_to(self._blobs)] for at, head in heads.items()]
            held.heads = heads
        except NotStorable as error:
            stored["unstored"] = str(error)
        stored["files"] = [f"{key}.json", *file_names([stored.get("values"), stored.get("heads")])]
        for name in stored["files"]:
            if name.endswith(SUFFIX):
                os.utime(self._folder / name)
                self._blobs.written[name] = (self._folder / name).stat().st_size
        text = json.dumps(stored, separators=(",", ":")).encode()
        self._blobs.save(f"{key}.json", _checksum(key, text) + b"\n" + text)
        held.files = stored["files"]
        if size_on_disk(values or ()):  # Held in memory, they would keep their files past the cache's limit.
            _release(held)

    def _load(self, key: str, stored: dict[str, Any]) -> Results:
        if "unstored" in stored:
            raise CacheMiss(f"its result was kept only in memory, because {stored['unstored']}")
        pins: list[PinnedFile] = []
        try:
            values = [self._decode(each, pins) for each in stored["values"]]
            heads = {at: EncodedPreview.read_from(self._blobs, ref) for at, ref in stored["heads"]}
            for value in values:
                if isinstance(value, DiskTable):
                    verify(value)
        except WorkspaceError:
            raise CacheMiss(_DAMAGED) from None
        held = self._hold(key, stored["header"], values, pins)
        held.files, held.heads = stored["files"], heads
        if size_on_disk(values):
            _release(held)
        return self._use(held)

    def _encode(self, value: Any) -> list[Any]:
        if not _is_long(value):
            return ["value", self._snapshots.store(value)]
        return ["columns", without_secrets(_SharingWriter(self, value).table(value)), value.shape]

    def _decode(self, stored: list[Any], pins: list[PinnedFile]) -> Any:
        """Leave a long table unread if its files can be kept open, and add those to ``pins``."""
        if stored[0] == "value":
            return self._snapshots.load(stored[1])
        _, columns, shape = stored
        own = self._blobs.pin(columns)
        read = functools.partial(_read_table, self._snapshots, columns, own or [])
        if own is None:
            return read()
        pins += own
        return UnreadTable(memory.Reloader(read), (shape[0], shape[1]))

    def _drop_late_secrets(self) -> None:
        """Delete the files that hold a text which was found to be secret only after it was written."""
        late = [text.encode(errors="surrogateescape") for text in secrets.spellings() - self._spellings]
        for name in self._blobs.written if late else ():
            with suppress(FileNotFoundError):
                data = (self._folder / name).read_bytes()
                if any(text in data for text in late):
                    (self._folder / name).unlink()

    def _evict(self) -> None:
        """Delete the least recently used files. The folder is counted only when it may have passed a limit."""
        if not self._blobs.written:
            return
        counted, size, count = _usage.get(self._folder, (0.0, 0, 0))
        size, count = size + sum(self._blobs.written.values()), count + len(self._blobs.written)
        if size > self._limit or count > MAX_FILES or time.time() - counted > _RECOUNT_SECONDS:
            counted, files = time.time(), sorted(_list_files(self._folder))
            size, count = sum(each[1] for each in files), len(files)
            for used, length, path in files:
                partial = path.endswith(PARTIAL)
                if used < counted - _ABANDONED_SECONDS if partial else size > self._limit or count > MAX_FILES:
                    with suppress(OSError):
                        os.unlink(path)
                    size, count = size - length, count - 1
        _usage[self._folder] = counted, size, count


class _SharingWriter(ColumnWriter):
    """Encodes a column once in a run, however many tables have it."""

    def __init__(self, store: CacheStore, table: pd.DataFrame) -> None:
        super().__init__(store._blobs, store._snapshots.store)
        self._store, self._table = store, table

    def table_column(self, array: Any) -> list[Any]:
        if not (digest := array_digest(array, self._store.memo, self._table)):
            return self.column(array)
        key, known = (repr(array.dtype), digest), self._store._written_columns
        if key not in known:
            known[key] = self.column(array)
        return known[key]

    def _add(self, array: pa.Array | pa.ChunkedArray) -> BlobRef | int:
        """Store NumPy's whole numbers in as few bytes as they need: writing costs more than looking."""
        return super()._add(narrowed(array) if isinstance(array, pa.Array) and array.type == pa.int64() else array)


class _SharingReader(ColumnReader):
    """Decodes a column once while a table has it, so that tables share it as they did when they were made."""

    def __init__(self, snapshots: Snapshots) -> None:
        super().__init__(snapshots.blobs, snapshots.load)
        self._columns: list[pd.Series] = []

    def table(self, data: dict[str, Any]) -> pd.DataFrame:
        table = super().table(data)
        weakref.finalize(table, self._columns.clear).atexit = False
        return table

    def series(self, data: list[Any]) -> pd.Series:
        if data[0] == "json":  # Its cells can be changed in place.
            return super().series(data)
        if (column := _read_columns.get(key := json.dumps(data))) is None:
            column = _read_columns[key] = super().series(data)
        self._columns.append(column)
        return column


def _read_table(snapshots: Snapshots, data: dict[str, Any], pins: list[PinnedFile]) -> pd.DataFrame:
    """Read a table. Whoever can call this has ``pins``, and so its files."""
    return _SharingReader(snapshots).table(data)


def _is_long(value: Any) -> bool:
    return type(value) is pd.DataFrame and len(value) > MAX_ROWS_TOGETHER


def _release(held: _Held) -> None:
    with _lock:
        if _held.get(held.key) is held:
            del _held[held.key]


def _checksum(key: str, text: bytes) -> bytes:
    return xxh3_128_hexdigest(key.encode() + text).encode()


def _list_files(folder: Path) -> list[tuple[float, int, str]]:
    """Return each file's last use, size and path."""
    found = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                status = entry.stat()
                found += [(status.st_mtime, status.st_size, entry.path)] if entry.name != _GENERATION else []
    return found
