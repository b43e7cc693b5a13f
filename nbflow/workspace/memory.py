"""The memory budget: when the snapshots of this process's runs pass it, the oldest move to disk."""

from __future__ import annotations

import functools
import os
import re
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from nbflow.engine.events import Listener
from nbflow.engine.pipeline import Write
from nbflow.engine.record import Records, StepRecord
from nbflow.engine.run import RunRecord
from nbflow.errors import FlowError
from nbflow.workspace.footprints import Footprint, footprint
from nbflow.workspace.packs import Pack
from nbflow.workspace.snapshots import Snapshots, shorten
from nbflow.workspace.values import NotStorable

MEMORY_VARIABLE = "NBFLOW_MEMORY"
DEFAULT_BUDGET = 2 * 10**9

_SMALLEST_COUNTED = 4096
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_NOT_LOADED = object()


def parse_budget(size: object, what: str) -> int:
    """Bytes, from a number of them or from text such as ``"500MB"`` or ``"2 GiB"``."""
    if not (found := re.fullmatch(r"(\d+\.?\d*(?:e\+?\d\d?)?) *(?:([kmgt])(i?))?b?", str(size).strip().lower())):
        raise FlowError(f'{what} must be a number of bytes or a size such as "500MB", not {size!r}.')
    number, unit, binary = found.groups("")
    return int(float(number) * (1024 if binary else 1000) ** _UNITS[unit])


def budget(chosen: int | None) -> int:
    """A workspace's own budget, or else the environment's, or else the default."""
    if chosen is not None:
        return chosen
    size = os.environ.get(MEMORY_VARIABLE)
    return parse_budget(size, MEMORY_VARIABLE) if size else DEFAULT_BUDGET


class _Account:
    """What is in memory, oldest first. A buffer that several values share is counted once.

    It refers to the holders weakly, so that it keeps nothing alive.
    """

    def __init__(self) -> None:
        self.limit = DEFAULT_BUDGET
        self.used = 0
        self._held: OrderedDict[weakref.ref[Any], tuple[Footprint, Callable[[Any], None]]] = OrderedDict()
        self._buffers: dict[int, tuple[int, int]] = {}
        self._dead: list[weakref.ref[Any]] = []
        self._lock = threading.Lock()

    def charge(self, holder: object, value: Any, release: Callable[[Any], None]) -> None:
        """Count ``value`` for as long as ``holder`` lives, or until ``release(holder)`` is called to make room."""
        buffers = footprint(value)
        if sum(buffers.values()) < _SMALLEST_COUNTED:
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
            self._make_room()

    def _make_room(self) -> None:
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


_account = _Account()
_heads: weakref.WeakKeyDictionary[Write, Any] = weakref.WeakKeyDictionary()


def use_budget(limit: int) -> None:
    """The process has one budget: that of the workspace which was used last."""
    _account.limit = limit


def in_memory() -> int:
    """The bytes that count against the budget."""
    return _account.used


def first_part(write: Write) -> Any:
    """The first part of a large value that was moved to disk, so that its preview need not load it."""
    return _heads.get(write)


class Reloader:
    """Loads a value when called, and holds it for as long as the budget has room."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load, self._value = load, _NOT_LOADED

    def __call__(self) -> Any:
        if (value := self._value) is _NOT_LOADED:
            value = self._value = self._load()
            _account.charge(self, value, Reloader._release)
        return value

    def _release(self) -> None:
        self._value = _NOT_LOADED


class MemoryGuard(Listener):
    """Counts a run's snapshots against the budget.

    What moves to disk goes to a file with no name, which ends with the run's last snapshot or with the process. So it
    depends neither on ``keep`` nor on pruning.
    """

    purpose = "Keeping snapshots within the memory budget"

    def __init__(self, folder: Path, limit: int) -> None:
        self._limit = limit
        self._snapshots = Snapshots(Pack(functools.partial(_nameless_file, folder), "a snapshot that moved to disk"))
        self._warnings: list[str] = []

    def run_started(self, run: RunRecord) -> None:
        if run.parent is None:
            self._warnings = run.warnings
        for write in run.input.entries().values():
            self._count(write)

    def step_ended(self, run: RunRecord, scope: Records, step: StepRecord) -> None:
        if (effects := step.effects) is not None:
            for write in effects.written.values():
                self._count(write)
            for _, write in effects.rejected:
                self._count(write)

    def _count(self, write: Write) -> None:
        if write.held and type(value := write.get()) is not int:
            use_budget(self._limit)
            _account.charge(write, value, self._move)

    def _move(self, write: Write) -> None:
        value = write.get()
        try:
            place = self._snapshots.pack.add_json(self._snapshots.store(value))
        except NotStorable:
            return
        except OSError as error:
            warning = f"Snapshots stay in memory, past its budget, because they cannot move to disk: {error.strerror}."
            self._warnings += [] if warning in self._warnings else [warning]
            return
        if (head := shorten(value)) is not value:
            _heads[write] = _detached(head) if isinstance(head, pd.DataFrame | pd.Series) else head
        write.evict(Reloader(functools.partial(self._snapshots.load_from, place)))


def _detached(head: pd.DataFrame | pd.Series) -> pd.DataFrame | pd.Series:
    """Rows that do not keep their whole table alive, as a slice does.

    ``copy`` shares Arrow columns and the index, and ``take`` shares everything if the rows stay in order.
    """
    backwards = range(len(head) - 1, -1, -1)
    return head.take(backwards).take(backwards)


def _nameless_file(folder: Path) -> IO[bytes]:
    # The system's folder for temporary files may itself be in memory.
    usable = os.access(folder, os.W_OK) and folder.is_dir()
    return tempfile.TemporaryFile(dir=folder if usable else None)
