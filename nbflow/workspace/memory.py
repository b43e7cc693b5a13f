"""The memory budget: when the snapshots of this process's runs pass it, the oldest move to disk."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Collection
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nbflow.core.disk_table import DiskTable
from nbflow.core.pipeline import Entry
from nbflow.core.table import column_arrays, is_pandas, is_table, kind_of
from nbflow.records.events import Listener
from nbflow.records.run import Records, RunRecord, StepRecord
from nbflow.workspace.blob_store import BlobStore
from nbflow.workspace.json_encoding import NotStorable
from nbflow.workspace.previews import EncodedPreview
from nbflow.workspace.snapshots import Snapshots, preview
from nbflow.workspace.table_files import releasable

BufferSizes = dict[int, int]
"""Bytes by address."""

_SAMPLE = 20


def buffer_sizes(value: Any, depth: int = 4) -> BufferSizes:
    """Measure the buffers of a value: exactly for columns of numbers and text, and by a sample for Python objects."""
    if is_pandas(value):
        found = _of_index(value.index, depth)
        for array in [value.array] if isinstance(value, pd.Series) else column_arrays(value):
            found |= _of_array(array, depth)
        return found
    if isinstance(value, np.ndarray):
        return _of_numpy(value, depth)
    size = sys.getsizeof(value, 0) if (kind := kind_of(value)) is None else kind.size(value)
    if isinstance(value, list | tuple | set | frozenset | dict):
        size += _of_items(value.values() if isinstance(value, dict) else value, depth)
    return {id(value): size}


def _of_index(index: pd.Index, depth: int) -> BufferSizes:
    if isinstance(index, pd.RangeIndex):
        return {}
    if isinstance(index, pd.MultiIndex):
        parts = [*(_of_index(level, depth) for level in index.levels), *(_of_numpy(c, depth) for c in index.codes)]
        return {address: size for part in parts for address, size in part.items()}
    return _of_array(index.array, depth)


def _of_array(array: Any, depth: int) -> BufferSizes:
    if isinstance(array, np.ndarray | pd.arrays.NumpyExtensionArray):
        return _of_numpy(np.asarray(array), depth)
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        buffers = [buffer for chunk in array.__arrow_array__().chunks for buffer in chunk.buffers()]
        return {buffer.address: buffer.size for buffer in buffers if buffer is not None}
    if isinstance(array, pd.Categorical):
        return _of_numpy(array.codes, depth) | _of_index(array.categories, depth)
    # pandas has no public way to the buffer of a nullable column. Without it, a shared column only counts twice.
    inner = getattr(array, "asi8", getattr(array, "_data", None))
    return _of_numpy(inner, depth) if isinstance(inner, np.ndarray) else {id(array): array.nbytes}


def _of_numpy(array: np.ndarray[Any, Any], depth: int) -> BufferSizes:
    """Measure the base array, all of which a view keeps alive."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    size = array.nbytes
    if array.dtype == object and array.size:
        sample = array.flat[:: -(-array.size // _SAMPLE)]
        size += _of_items(sample, depth) * array.size // len(sample)
    return {array.__array_interface__["data"][0]: size}


def _of_items(items: Collection[Any], depth: int) -> int:
    sample = list(itertools.islice(items, _SAMPLE)) if depth else []
    sampled = sum(sum(buffer_sizes(item, depth - 1).values()) for item in sample)
    return sampled * len(items) // max(len(sample), 1)


_MIN_COUNTED = 4096
_NOT_LOADED = object()


class _MemoryTracker:
    """Track the values in memory, oldest first, counting a shared buffer once.

    Holders are referenced weakly, so the tracker keeps nothing alive.
    """

    def __init__(self) -> None:
        self.limit = sys.maxsize
        self.used = 0
        self._held: OrderedDict[weakref.ref[Any], tuple[BufferSizes, Callable[[Any], None]]] = OrderedDict()
        self._buffers: dict[int, tuple[int, int]] = {}
        self._dead: list[weakref.ref[Any]] = []
        self._lock = threading.Lock()

    def track(self, holder: object, value: Any, release: Callable[[Any], None]) -> None:
        """Count ``value`` for as long as ``holder`` lives, or until ``release(holder)`` is called to make room."""
        buffers = buffer_sizes(value)
        if sum(buffers.values()) < _MIN_COUNTED:
            return
        with self._lock:
            # First, because a new buffer may have the address of a dead one.
            while self._dead:
                self._forget(self._dead.pop())
            reference = weakref.ref(holder, self._dead.append)
            self._forget(reference)
            self._held[reference] = buffers, release
            for address, size in buffers.items():
                counted, users = self._buffers.get(address, (0, 0))
                self._buffers[address] = max(size, counted), users + 1
                self.used += max(size - counted, 0)
        if self.used > self.limit:
            self._evict_oldest()

    def _evict_oldest(self) -> None:
        while True:
            with self._lock:
                # The newest is in use.
                if self.used <= self.limit or len(self._held) < 2:
                    break
                reference, (_, release) = next(iter(self._held.items()))
                self._forget(reference)
            if (holder := reference()) is not None:
                release(holder)
        pa.default_memory_pool().release_unused()

    def _forget(self, reference: weakref.ref[Any]) -> None:
        for address in self._held.pop(reference, ((),))[0]:
            size, users = self._buffers.pop(address)
            if users > 1:
                self._buffers[address] = size, users - 1
            else:
                self.used -= size


_tracker = _MemoryTracker()


def use_budget(limit: int) -> None:
    """Set the budget. The process has only one: that of the workspace used last."""
    _tracker.limit = limit


def track(holder: object, value: Any, release: Callable[[Any], None]) -> None:
    """Count ``value`` against the budget while ``holder`` lives. ``release(holder)`` is called to make room."""
    _tracker.track(holder, value, release)


def in_memory() -> int:
    """Return the bytes that count against the budget."""
    return _tracker.used


class Reloader:
    """Load a value when called, and hold it for as long as the budget has room."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load, self._value = load, _NOT_LOADED

    def __call__(self) -> Any:
        if (value := self._value) is _NOT_LOADED:
            value = self._value = self._load()
            _tracker.track(self, value, Reloader._release)
        return value

    def _release(self) -> None:
        self._value = _NOT_LOADED


class MemoryGuard(Listener):
    """Count a run's snapshots against the budget.

    Evicted values spill to an anonymous temporary file, which lasts as long as the run's snapshots. So spilling
    depends neither on ``keep`` nor on pruning.
    """

    purpose = "Keeping snapshots within the memory budget"

    def __init__(self, folder: Path, limit: int) -> None:
        self._limit = limit
        self._snapshots = Snapshots(BlobStore(functools.partial(_spill_file, folder), "a snapshot that moved to disk"))
        self._warnings: list[str] = []
        self._on_disk: weakref.WeakSet[Entry] = weakref.WeakSet()

    def run_started(self, run: RunRecord) -> None:
        if run.parent is None:
            self._warnings = run.warnings
        for write in run.input.entries().values():
            self._count(write)

    def step_ended(self, run: RunRecord, scope: Records, step: StepRecord) -> None:
        if (result := step.result) is not None:
            for write in result.written.values():
                if type(write.value) is not int:
                    self._count(write)
            for _, write in result.rejected:
                self._count(write)

    def run_ended(self, run: RunRecord) -> None:
        if run.parent is None and self._on_disk:
            self._on_disk -= {*run.output.entries().values(), *run.input.entries().values()}
            releasable[run.id] = functools.partial(_cut_to_previews, self._on_disk)
            weakref.finalize(run, releasable.pop, run.id, None)

    def _count(self, write: Entry) -> None:
        if write.held and isinstance(write.value, DiskTable):
            self._on_disk.add(write)
        elif write.held:
            use_budget(self._limit)
            _tracker.track(write, write.get(), self._spill)

    def _spill(self, write: Entry) -> None:
        value = write.get()
        try:
            ref = self._snapshots.blobs.add_json(self._snapshots.store(value))
        except NotStorable:
            return
        except OSError as error:
            warning = f"Snapshots stay in memory, past its budget, because they cannot move to disk: {error.strerror}."
            self._warnings += [] if warning in self._warnings else [warning]
            return
        if write.head is None and (head := preview(value)) is not value:
            write.head = EncodedPreview.of(head) if is_table(head) else lambda: head
        write.evict(Reloader(functools.partial(self._snapshots.load_from, ref)))


def _cut_to_previews(writes: Collection[Entry]) -> None:
    """Keep only the first rows of these tables on disk, as the history does."""
    for write in list(writes):
        if write.held and (head := preview(write.value)) is not write.value:
            write.whole, write.value = False, _detached(head)


def _detached(head: pd.DataFrame | pd.Series) -> pd.DataFrame | pd.Series:
    """Copy rows so that they do not keep their whole table alive, as a slice does.

    ``copy`` shares Arrow columns and the index, and ``take`` shares everything if the rows stay in order.
    """
    backwards = range(len(head) - 1, -1, -1)
    return head.take(backwards).take(backwards)


def _spill_file(folder: Path) -> IO[bytes]:
    # The system's folder for temporary files may itself be in memory.
    usable = os.access(folder, os.W_OK) and folder.is_dir()
    return tempfile.TemporaryFile(dir=folder if usable else None)
