"""The files of tables on disk, in ``.nbflow/tables/``.

Each process has a folder there, and holds its lock. A file is removed when no table refers to it any more, and a folder
whose process has died is removed by the next process that writes a table. The history and the cache keep a table by
hard links to its files.
"""

from __future__ import annotations

import atexit
import errno
import gc
import os
import shutil
import threading
import time
import uuid
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from xxhash import xxh3_128_intdigest

from nbflow.core.disk_table import Chunk, DiskTable, chunks_of, column_size, moved_to
from nbflow.core.errors import DataError, WorkspaceError
from nbflow.core.fingerprints.watching import unwatched
from nbflow.core.memory_limit import reuse_freed_memory, show_bytes
from nbflow.runtime.capture import running
from nbflow.tables.querying import interrupting
from nbflow.workspace.budget import budget, parse_budget
from nbflow.workspace.column_encoding import decode_column, encode_column, narrowed
from nbflow.workspace.home import Home
from nbflow.workspace.run_folder import RunFolder

DISK_VARIABLE = "NBFLOW_DISK"
MIN_BATCH_BYTES, MAX_BATCH_BYTES = 2**15, 2**26
MIN_DUCKDB_BYTES = 150 * 10**6
SUFFIX = ".chunks"

# A step holds a batch as it came and as it leaves, and the columns of its templates in between.
_BATCHES_IN_BUDGET = 8
_BYTES_PER_THREAD = 100 * 10**6
_LOCKING_SECONDS = 10

_lock = threading.RLock()
_folders: dict[tuple[int, Path], RunFolder] = {}
_sizes: defaultdict[Path, dict[str, int]] = defaultdict(dict)
"""By folder, the bytes of each file that this process owns."""
_owned: weakref.WeakValueDictionary[Path, ChunkFile] = weakref.WeakValueDictionary()
releasable: OrderedDict[str, Callable[[], None]] = OrderedDict()
"""For each run that has ended, oldest first, a call that lets go of its tables."""


class ChunkFile:
    """A file of chunks. If it is ``owned``, it is removed with this object. A pickled copy owns nothing."""

    def __init__(self, path: Path, owned: bool = False) -> None:
        self.path = path
        if owned:
            self.own()

    def own(self) -> None:
        _sizes[self.path.parent][self.path.name], _owned[self.path] = self.path.stat().st_size, self
        weakref.finalize(self, _remove, self.path, os.getpid())

    def __reduce__(self) -> tuple[Any, ...]:
        return _file_at, (self.path,)


def _file_at(path: Path) -> ChunkFile:
    return _owned.get(path) or ChunkFile(path)


@dataclass(frozen=True, eq=False, slots=True)
class FileChunk:
    """An Arrow stream of one column, somewhere in a file."""

    file: ChunkFile
    offset: int
    length: int
    checksum: int
    dtype: Any
    size: int

    def read(self) -> pa.Buffer:
        try:
            with unwatched(), pa.OSFile(str(self.file.path)) as file:
                file.seek(self.offset)
                data = file.read_buffer(self.length)
        except OSError as error:
            raise self._lost(os.strerror(error.errno) if error.errno else str(error)) from None
        if xxh3_128_intdigest(data) != self.checksum:
            raise self._lost("the file is damaged")
        return data

    def load(self) -> pd.Series[Any]:
        return decode_column(pa.ipc.open_stream(self.read()).read_next_batch().column(0), self.dtype)

    def _lost(self, cause: str) -> WorkspaceError:
        return WorkspaceError(
            f"Cannot read a table on disk from {self.file.path}: {cause}. Run the flow again to get the data."
        )


@dataclass(frozen=True)
class TableFiles:
    """A workspace's place for tables. ``folder`` is set to write into another process's folder."""

    root: Path
    budget: int
    folder: Path | None = None

    @classmethod
    def of(cls, home: Home) -> TableFiles:
        reuse_freed_memory()
        return cls(home.path / "tables", budget(home.memory))

    @property
    def batch_bytes(self) -> int:
        return min(max(self.budget // _BATCHES_IN_BUDGET, MIN_BATCH_BYTES), MAX_BATCH_BYTES)

    encode = staticmethod(encode_column)
    decode = staticmethod(decode_column)

    def check(self) -> None:
        if (ctx := running.get()) is not None:
            ctx.check()

    def write(self, columns: Sequence[pd.Series[Any]], known: Mapping[int, Chunk]) -> list[Chunk]:
        chunks: list[Chunk] = []
        file, fresh, offset = ChunkFile(Path()), [], 0
        for column in columns:
            data = _stream(column)
            checksum, size = xxh3_128_intdigest(data), column_size(column)
            if isinstance(same := known.get(checksum), FileChunk):
                chunks.append(replace(same, dtype=column.dtype, size=size))
            else:
                chunks.append(FileChunk(file, offset, data.size, checksum, column.dtype, size))
                fresh.append(data)
                offset += data.size
        if fresh:
            with self._explained(), unwatched():
                file.path = self.new_path()
                self._make_room(offset)
                _write_file(file.path, fresh)
                if self.folder is None:
                    file.own()
        return chunks

    def for_workers(self) -> TableFiles:
        """Return this place for other processes, whose tables `take_over` then makes this one's."""
        return replace(self, folder=self.own_folder())

    def borrow(self, path: Path) -> ChunkFile:
        """Return another owner's file under a name of this process's own, which that owner cannot remove."""
        with _lock:
            own = self.own_folder() / path.name
            if (file := _owned.get(own)) is None:
                own = self.new_path() if own.exists() else own
                os.link(path, own)
                file = ChunkFile(own, owned=True)
            return file

    def new_path(self, suffix: str = SUFFIX) -> Path:
        return self.own_folder() / f"{uuid.uuid4().hex}{suffix}"

    def own_folder(self) -> Path:
        """Return this process's folder, which is made on first use."""
        if self.folder is not None:
            return self.folder
        with _lock, unwatched():
            folder = _folders.get(key := (os.getpid(), self.root))
            if folder is None or not folder.path.is_dir():
                remove_abandoned(self.root)
                folder = _folders[key] = RunFolder(self.root / uuid.uuid4().hex)
                folder.lock()
                atexit.register(_close, folder, os.getpid())
            return folder.path

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with self._explained(), unwatched():
            (path := self.new_path("")).mkdir()
        try:
            with self._explained(path):
                yield path
        finally:
            with unwatched():
                shutil.rmtree(path, ignore_errors=True)

    @contextmanager
    def database(self, **config: Any) -> Iterator[Any]:
        import duckdb

        memory = max(self.budget // 2, MIN_DUCKDB_BYTES)
        with self.scratch() as path:
            config |= {
                "memory_limit": f"{memory}B",
                "threads": max(1, min(pa.cpu_count(), memory // _BYTES_PER_THREAD)),
                "temp_directory": str(path),
                "max_temp_directory_size": f"{max(self._limit() - self._used(), 0)}B",
            }
            ctx = running.get()
            try:
                with duckdb.connect(config=config) as db, interrupting(db, ctx.on_cancel) if ctx else nullcontext():
                    yield db
            except (duckdb.Error, OSError, pa.ArrowException) as error:
                self.check()
                if "max_temp_directory_size" in str(error) or os.strerror(errno.ENOSPC) in str(error):
                    raise self._full("there is no room for DuckDB to spill") from None
                if isinstance(error, duckdb.OutOfMemoryException) or "Out of Memory Error" in str(error):
                    raise DataError(
                        f"DuckDB cannot do this in {show_bytes(memory)} of memory. Raise NBFLOW_MEMORY, of which it "
                        "gets half, or drop long columns first."
                    ) from None
                raise

    def _used(self) -> int:
        return sum(list(_sizes[self.own_folder()].values()))

    def _limit(self) -> int:
        """Return the bytes that this process's tables may take: by default, nine tenths of the room there is."""
        if size := os.environ.get(DISK_VARIABLE):
            return parse_budget(size, DISK_VARIABLE)
        return (self._used() + shutil.disk_usage(self.own_folder()).free) * 9 // 10

    def _make_room(self, size: int) -> None:
        """Keep the tables of runs that have ended to half the limit, and all tables to the limit."""
        limit = self._limit()
        while self._used() + size > limit / 2 and releasable:
            with suppress(KeyError):
                releasable.popitem(last=False)[1]()
            gc.collect()
        if self._used() + size > limit and (gc.collect(), self._used() + size > limit)[1]:
            raise self._full(f"its tables would pass their limit of {show_bytes(limit)}")

    def _full(self, cause: str) -> WorkspaceError:
        return WorkspaceError(
            f"cannot keep a table in {self.root}: {cause}. Free some disk space, raise {DISK_VARIABLE} if it is set, "
            "or move the workspace with NBFLOW_HOME."
        )

    @contextmanager
    def _explained(self, within: Path | None = None) -> Iterator[None]:
        """Explain a fault of the disk. With ``within``, only one that is plainly about that folder."""
        try:
            yield
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            if within is not None and not is_full:
                raise
            raise self._full("the disk is full" if is_full else error.strerror or str(error)) from None


def remove_abandoned(root: Path) -> None:
    """Remove the folders of processes that have died."""
    for path in root.glob("*"):
        with suppress(OSError):
            # A folder is made a moment before it is locked, and holds no table until then.
            is_new = time.time() - path.stat().st_mtime < _LOCKING_SECONDS and len(os.listdir(path)) < 2
            if not is_new and not RunFolder(path).is_locked():
                RunFolder(path).remove()


def take_over(table: DiskTable, disk: TableFiles) -> DiskTable:
    """Own the files of a table that came from another process, so that it outlives that one."""
    files = {chunk.file for chunk in chunks_of(table) if isinstance(chunk, FileChunk)}
    with disk._explained(), unwatched():
        for file in (file for file in files if file.path not in _owned):
            if file.path.parent != disk.own_folder():
                link(file.path, own := disk.new_path())
                file.path = own
            file.own()
        disk._make_room(0)
    return moved_to(table, disk)


def size_on_disk(values: Iterable[object]) -> int:
    """Return the bytes of those of the values that are tables on disk."""
    chunks = (chunk for value in values if isinstance(value, DiskTable) for chunk in chunks_of(value))
    return sum(chunk.length for chunk in chunks if isinstance(chunk, FileChunk))


def link(source: Path, target: Path) -> None:
    """Give a file a second name, or copy it where the file system has no links."""
    try:
        os.link(source, target)
    except OSError:
        _write_file(target, [source.read_bytes()])


def _write_file(path: Path, pieces: Sequence[pa.Buffer | bytes]) -> None:
    try:
        with path.open("wb") as file:
            file.writelines(pieces)
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def _stream(column: pd.Series[Any]) -> pa.Buffer:
    batch, sink = pa.record_batch([narrowed(encode_column(column))], [""]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def _remove(path: Path, owner: int) -> None:
    if owner == os.getpid():  # A forked child has copies of its parent's objects.
        _sizes[path.parent].pop(path.name, None)
        with suppress(OSError), unwatched():
            path.unlink()


def _close(folder: RunFolder, owner: int) -> None:
    if owner == os.getpid():
        with suppress(Exception):
            folder.unlock()
        folder.remove()
