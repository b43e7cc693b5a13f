"""Watching what a call really does: the files and environment variables that it reads, and its side effects.

Python's audit events report files, sockets and processes. What has no event is seen through wrappers, which are in
place only while a watch needs them. Neither sees what native code does; ``hazards`` covers that.
"""

from __future__ import annotations

import functools
import os
import random
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

import numpy as np
from pandas.core.computation.scope import Scope
from pandas.io.parquet import PyArrowImpl  # type: ignore[attr-defined]

from nbflow.core.fingerprints import hazards
from nbflow.core.fingerprints.facts import NOT_A_FILE, Fact, observe
from nbflow.core.fingerprints.packages import is_library_file, library_folders
from nbflow.core.secrets import mask

MAX_FACTS = 10_000
QUICK_FILE_BYTES = 2**20
"""A watch that is not thorough knows a larger file by its size and times."""

_EFFECTS = {
    hazards.NETWORK: "socket.connect socket.bind socket.sendto socket.sendmsg socket.getaddrinfo socket.gethostbyname "
    "http.client.send ftplib.sendcmd smtplib.send imaplib.send",
    hazards.PROCESS: "subprocess.Popen os.system os.exec os.fork os.forkpty os.posix_spawn os.spawn os.startfile",
    hazards.DATABASE: "sqlite3.connect",
    "it changes a file": "os.remove os.rename os.rmdir os.mkdir os.link os.symlink os.truncate os.chmod os.chown "
    "os.utime shutil.copyfile",
    "it changes the environment": "os.putenv os.unsetenv os.chdir",
    "it asks for input": "builtins.input",
}
_DOUBTS = {event: doubt for doubt, events in _EFFECTS.items() for event in events.split()}
_EVENTS = frozenset({"open", "os.listdir", "os.scandir", *_DOUBTS})
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# What is done for an import, a warning, a log record or a font has no part in a result.
_BYSTANDERS = frozenset({
    "importlib._bootstrap", "importlib.metadata", "linecache", "logging", "threadpoolctl", "matplotlib.font_manager",
    "ipykernel.iostream", "joblib.externals.loky.backend.context", "nbflow.workspace.memory",
})  # fmt: skip

_current: ContextVar[Watch | None] = ContextVar("nbflow watch", default=None)
_lock = threading.Lock()
_originals: dict[tuple[object, str], object] = {}
_users: Counter[tuple[object, str]] = Counter()
"""How many watches need each wrapper."""
_thorough: set[Watch] = set()

Wrapper = tuple[object, str, Callable[[Any], Any]]


class Watch:
    """What one call did. ``facts`` are what it read, and ``doubts`` are why it cannot be left out another time."""

    def __init__(self, thorough: bool) -> None:
        self.thorough = thorough
        self.facts: dict[tuple[str, str], Fact] = {}
        self.doubts: list[str] = []
        self.secret = False
        """Whether it read a secret."""
        self.queried: set[str] = set()
        """The variables that its queries named with ``@``."""
        self.generator: dict[str, Any] | None = None
        """The state in which it left NumPy's shared generator, if it seeded that before it used it."""
        self._first_state: object = None
        self._seeded = self._had_company = False
        self._open = True
        self._entropy: set[object] = set()

    def read(self, kind: str, name: str = "") -> None:
        """Note a fact as it is now, before the call uses it."""
        if (kind, name) in self.facts or not self._open:
            return
        if len(self.facts) >= MAX_FACTS:
            self.doubt(f"it uses more than {MAX_FACTS:,} files")
            return
        with unwatched():
            fact = observe(kind, name) if self.thorough else observe(kind, name, QUICK_FILE_BYTES)
        self.facts[kind, name] = fact
        if fact.digest == NOT_A_FILE and name != os.devnull:
            self.doubt(f"it reads {name!r}, which is not a regular file")

    def doubt(self, reason: str) -> None:
        if self._open and reason not in self.doubts:
            self.doubts.append(reason)


@contextmanager
def watching(*, thorough: bool = True, audit: bool = True) -> Iterator[Watch]:
    """Watch the code in this block, and the threads that it gives work to.

    A watch that is not ``thorough`` sees only files and folders, and joins any watch that is already on. Without
    ``audit`` it has only what ``depend_on`` tells it, and spares the process an audit hook, which cannot be removed.
    """
    if not thorough and (shared := _current.get()) is not None:
        yield shared
        return
    if audit:
        library_folders()  # Finding them looks at files, and the watch would ask for them at each look.
        _install_audit_hook()
    watch = Watch(thorough)
    wrappers = [*(_file_wrappers() if audit else ()), *(_other_wrappers() if thorough else ())]
    _install(watch, wrappers)
    python_state, watch._first_state = (random.getstate(), _numpy_state()) if thorough else (None, None)
    outer = _current.set(watch)
    try:
        yield watch
    finally:
        _current.reset(outer)
        _uninstall(watch, wrappers)
        if thorough:
            state = _numpy_state()
            if watch._seeded and not watch._had_company:
                watch.generator = state
            elif watch._seeded or state != watch._first_state:
                watch.doubt(hazards.RANDOMNESS)
            if watch._entropy or python_state != random.getstate():
                watch.doubt(hazards.RANDOMNESS)
            values = [os.environ.get(name, "") for kind, name in list(watch.facts) if kind == "variable"]
            watch.secret = any(mask(value) != value for value in values)
        watch._open = False


@contextmanager
def unwatched() -> Iterator[None]:
    """Hide the code in this block from the watch that is on."""
    outer = _current.set(None)
    try:
        yield
    finally:
        _current.reset(outer)


def report(reason: str) -> None:
    """Tell the watch that is on, if any, why the call may give another result next time."""
    if (watch := _current.get()) is not None:
        watch.doubt(reason)


def depend_on(kind: str, name: str) -> None:
    """Tell the watch that is on, if any, of a file or folder that native code is about to read."""
    if (watch := _current.get()) is not None:
        watch.read(kind, name)


def _numpy_state() -> dict[str, Any]:
    """Return the state of NumPy's shared generator as JSON, which ``numpy.random.set_state`` takes."""
    state: Any = np.random.get_state(legacy=False)
    return {**state, "state": {key: np.asarray(value).tolist() for key, value in state["state"].items()}}


def _callers() -> Iterator[str]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame.f_globals.get("__name__", "")
        frame = frame.f_back


def _is_incidental() -> bool:
    """Return whether the event comes from an import or the like, and not from the watched code's own work."""
    for module in _callers():
        if module.startswith(("nbflow.runtime.", "nbflow.policies.")) and module != "nbflow.runtime.capture":
            return False
        if module in _BYSTANDERS:
            return True
    return False


def _path(given: object) -> str | None:
    """Return a path as text, or None for a descriptor or a part of an installed package."""
    if not isinstance(given, str | bytes | os.PathLike):
        return None
    path = os.fsdecode(given)
    return None if is_library_file(path) else path


@functools.cache
def _install_audit_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or (watch := _current.get()) is None or _is_incidental():
        return
    if event in _DOUBTS:
        watch.doubt(_DOUBTS[event])
    elif (path := _path("." if arguments[0] is None else arguments[0])) is None:
        return
    elif event != "open":
        watch.read("listing", path)
    elif not arguments[2] & _WRITING:
        watch.read("file", path)
    elif path != os.devnull:
        watch.doubt(f"it changes the file {path!r}")


# Wrappers


def _on_stat(watch: Watch, path: object = None, *_: object, **__: object) -> None:
    if (name := _path(path)) is not None:
        watch.read("exists", name)


def _on_read_parquet(watch: Watch, _: object, path: object, *__: object, **options: object) -> None:
    for name in filter(None, map(_path, path if isinstance(path, list | tuple) else [path])):
        if "://" in name or options.get("filesystem") is not None:
            watch.doubt(hazards.NETWORK)
        else:
            watch.read("tree" if os.path.isdir(name := os.path.expanduser(name)) else "file", name)


def _on_write_parquet(watch: Watch, _: object, table: object, path: object, *__: object, **___: object) -> None:
    if (name := _path(path)) is not None:
        watch.doubt(f"it changes the file {name!r}")


def _on_resolve(watch: Watch, _: object, key: str, is_local: bool) -> None:
    watch.queried.update([key] if is_local else ())


def _on_numpy_seed(watch: Watch, seed: object = None) -> None:
    if seed is None or not (watch._seeded or _numpy_state() == watch._first_state):
        watch.doubt(hazards.RANDOMNESS)
    watch._seeded = True


def _on_polars_sample(watch: Watch, *args: object, seed: object = None, **_: object) -> None:
    if seed is None:
        watch.doubt(hazards.RANDOMNESS)


def _on_seed(watch: Watch, _: object, a: object = None, *__: object, **___: object) -> None:
    if a is None:
        watch.doubt(hazards.RANDOMNESS)


def _noticing(notice: Callable[..., None]) -> Callable[[Any], Any]:
    def wrap(original: Any) -> Any:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if (watch := _current.get()) is not None and not _is_incidental():
                notice(watch, *args, **kwargs)
            return original(*args, **kwargs)

        return wrapper

    return wrap


def _carry(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that runs under this thread's watch on any thread."""
    if (watch := _current.get()) is None:
        return function

    def carried(*args: Any, **kwargs: Any) -> Any:
        outer = _current.set(watch)
        try:
            return function(*args, **kwargs)
        finally:
            _current.reset(outer)

    return carried


def _wrap_start(original: Any) -> Any:
    def start(thread: Any) -> None:
        if _current.get() is not None:
            thread.run = _carry(thread.run)
        original(thread)

    return start


def _wrap_submit(original: Any) -> Any:
    return lambda pool, function, /, *args, **kwargs: original(pool, _carry(function), *args, **kwargs)


class _Entropy(int):
    """A seed that NumPy drew from the system.

    ``RandomState(0)`` draws one too, and throws it away before it returns. So a seed counts as used unless it is freed
    within the very call that drew it.
    """

    watch: Watch
    place: tuple[int, int]

    def __del__(self) -> None:
        caller = sys._getframe().f_back
        if caller is not None and (id(caller), caller.f_lasti) == self.place:
            self.watch._entropy.discard(int(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def _wrap_randbits(original: Any) -> Any:
    def randbits(count: int) -> int:
        if (watch := _current.get()) is None or _is_incidental():
            return int(original(count))
        seed, caller = _Entropy(original(count)), sys._getframe(1)
        seed.watch, seed.place = watch, (id(caller), caller.f_lasti)
        watch._entropy.add(int(seed))
        return seed

    return randbits


def _file_wrappers() -> list[Wrapper]:
    return [
        (os, "stat", _noticing(_on_stat)),
        (os, "lstat", _noticing(_on_stat)),
        (os, "access", _noticing(_on_stat)),
        # On Windows these do not go through os.stat.
        *((os.path, name, _noticing(_on_stat)) for name in ("exists", "isfile", "isdir")),
        (PyArrowImpl, "read", _noticing(_on_read_parquet)),
        (PyArrowImpl, "write", _noticing(_on_write_parquet)),
    ]


def _other_wrappers() -> list[Wrapper]:
    environment, polars = type(os.environ), sys.modules.get("polars")
    samplers = [getattr(polars, name) for name in ("DataFrame", "Series", "Expr") if hasattr(polars, name)]
    return [
        (os, "getcwd", _noticing(lambda watch: watch.read("cwd"))),
        (environment, "__getitem__", _noticing(lambda watch, _, name: watch.read("variable", os.fsdecode(name)))),
        (environment, "__iter__", _noticing(lambda watch, _: watch.read("variables"))),
        (random.Random, "seed", _noticing(_on_seed)),
        (np.random, "seed", _noticing(_on_numpy_seed)),
        *(
            (kind, name, _noticing(_on_polars_sample))
            for kind in samplers
            for name in ("sample", "shuffle")
            if hasattr(kind, name)
        ),
        (Scope, "resolve", _noticing(_on_resolve)),
        (np.random.bit_generator, "randbits", _wrap_randbits),
        (threading.Thread, "start", _wrap_start),
        (ThreadPoolExecutor, "submit", _wrap_submit),
    ]


def _install(watch: Watch, wrappers: list[Wrapper]) -> None:
    """Put in place the wrappers that no other watch has."""
    with _lock:
        _thorough.update([watch] if watch.thorough else ())
        for each in _thorough if len(_thorough) > 1 else ():
            each._had_company = True
        for owner, name, wrap in wrappers:
            _users[owner, name] += 1
            if (owner, name) not in _originals:
                original = _originals[owner, name] = getattr(owner, name)
                _replace(owner, name, functools.wraps(original)(wrap(original)))


def _uninstall(watch: Watch, wrappers: list[Wrapper]) -> None:
    """Take away the wrappers that no other watch needs."""
    with _lock:
        _thorough.discard(watch)
        for owner, name, _ in wrappers:
            _users[owner, name] -= 1
            if not _users[owner, name]:
                _replace(owner, name, _originals.pop((owner, name)))


def _replace(owner: object, name: str, new: Any) -> None:
    old = getattr(owner, name)
    setattr(owner, name, new)
    # The standard library asks these what a function can do.
    for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if old in able:
            able.add(new)
            able.difference_update([old] if hasattr(old, "__wrapped__") else ())
