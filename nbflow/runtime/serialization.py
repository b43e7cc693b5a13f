"""Functions, values and errors as bytes, for the trip to a worker and back. They are never stored."""

from __future__ import annotations

import functools
import io
import marshal
import pickle
import traceback
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, TracebackType
from typing import Any, cast

import cloudpickle
from tblib.pickling_support import pickle_exception, pickle_traceback

from nbflow.core.errors import DataError, StepError, raise_error
from nbflow.core.pipeline import Entry, NeedsWithheld, Pipeline
from nbflow.core.secrets import Secret
from nbflow.records.failures import Error

# Loading a class that a cell defined would overwrite that class's methods, here, with copies that see stale globals.
# So a class that the caller sent comes back as a number.
_sent: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
Classes = Mapping[type, int]


@dataclass(frozen=True, repr=False)
class _CarriedSecret(Secret):
    """A secret on a worker, with the value that it has in the caller's environment."""

    value: str

    def reveal(self) -> str:
        return self.value


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, returning: Classes | None) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._returning = returning
        self.classes: dict[type, int] = {}

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, type):
            return self._reduce_class(value)
        if issubclass(kind, BaseException):
            return pickle_exception(value)
        if kind is TracebackType:
            return _traceback, pickle_traceback(value)
        if kind is CodeType:
            # cloudpickle drops the file's name, without which a traceback cannot show the user's lines.
            return marshal.loads, (marshal.dumps(value),)
        if kind is Pipeline:
            return _pipeline, (_readers(value),)
        if kind is _CarriedSecret:
            return Secret, (value.name,)
        if kind is Secret and self._returning is None:
            # One that the caller lacks may be set on the worker, or never be used.
            with suppress(StepError):
                return _CarriedSecret, (value.name, value.reveal())
        return super().reducer_override(value)

    def _reduce_class(self, kind: type) -> Any:
        if self._returning and kind in self._returning:
            return _sent_class, (self._returning[kind],)
        reduced = super().reducer_override(kind)
        if reduced is not NotImplemented and self._returning is None:
            _sent[id(kind)] = kind
            self.classes[kind] = id(kind)
        return reduced


def pack(value: Any) -> bytes:
    """On the caller: a value for a worker."""
    packer = _Packer(file := io.BytesIO(), None)
    packer.dump(value)
    packer.dump(dict(packer.classes))
    return file.getvalue()


def unpack(data: bytes) -> tuple[Any, Classes]:
    """On a worker: the value, and the classes that came with it."""
    unpacker = pickle.Unpickler(io.BytesIO(data))
    return unpacker.load(), unpacker.load()


def pack_reply(value: Any, classes: Classes) -> bytes:
    """On a worker: a value for the caller, who reads it with ``pickle.loads``."""
    _Packer(file := io.BytesIO(), classes).dump(value)
    return file.getvalue()


@dataclass(frozen=True)
class PackedError:
    """An exception on its way back. If it cannot travel whole, its name, message, class and traceback still do."""

    name: str
    message: str
    whole: bytes
    frames: bytes
    ancestry: list[bytes]

    @classmethod
    def of(cls, exception: BaseException, classes: Classes) -> PackedError:
        def packed(value: Any) -> bytes:
            with suppress(Exception):
                return pack_reply(value, classes)
            return b""

        # This also drops nbflow's leading frames, which the caller would not know by their paths.
        error = Error.of(exception, "", "")
        ancestry = [packed(kind) for kind in type(exception).__mro__ if issubclass(kind, BaseException)]
        return cls(error.type, error.message, packed(exception), packed(exception.__traceback__), ancestry)

    def open(self) -> BaseException:
        with suppress(Exception):
            return cast(BaseException, pickle.loads(self.whole))
        text = {"__str__": lambda _: self.message, "__repr__": lambda _: f"{self.name}({self.message!r})"}
        exception: BaseException
        for ancestor in self.ancestry:
            with suppress(Exception):
                base = pickle.loads(ancestor)
                exception = base.__new__(type(self.name, (base,), {**text, "__module__": base.__module__}))
                break
        return exception.with_traceback(pickle.loads(self.frames))


def _traceback(rebuild: Callable[..., TracebackType], parts: tuple[Any, ...]) -> TracebackType | None:
    """tblib's frames hold stand-in code, by which Python would underline the wrong part of each line."""
    bare = None
    for frame, line in reversed(list(traceback.walk_tb(rebuild(*parts)))):
        bare = TracebackType(bare, frame, -1, line)
    return bare


def _sent_class(number: int) -> type:
    return _sent[number]


def _readers(pipeline: Pipeline) -> dict[str, tuple[Callable[[Any], Any], Any]]:
    """How to read each property. One that cannot be read must fail only the function that does read it."""
    readers: dict[str, tuple[Callable[[Any], Any], Any]] = {}
    for name in pipeline:
        try:
            readers[name] = (_give, pipeline[name])
        except (DataError, NeedsWithheld) as refusal:
            readers[name] = (raise_error, refusal)
    return readers


def _pipeline(readers: Mapping[str, tuple[Callable[[Any], Any], Any]]) -> Pipeline:
    loads = {name: functools.partial(read, packed) for name, (read, packed) in readers.items()}
    return Pipeline().with_writes({name: Entry("", load=load) for name, load in loads.items()})


def _give(value: Any) -> Any:
    return value
