"""How values, tables and objects go into a fingerprint."""

from __future__ import annotations

import copyreg
import datetime as dt
import enum
import io
import json
import marshal
import sys
import types
from abc import ABC, abstractmethod
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
from xxhash import xxh3_128

from nbflow.core.disk_table import DiskTable, chunks_of, empty_like, parts_of
from nbflow.core.fingerprints.arrays import array_digest
from nbflow.core.fingerprints.findings import Findings
from nbflow.core.fingerprints.hazards import hazard_of
from nbflow.core.fingerprints.packages import is_users
from nbflow.core.secrets import Secret
from nbflow.core.values import Row

PLAIN = frozenset({str, int, float, bool, bytes, complex, type(None)})
_BY_REPR = frozenset({Decimal, Fraction, UUID, dt.date, dt.timedelta, range, type(pd.NA), type(pd.NaT), type(...)})
# Past these, text is data and not a path, a query or a password.
_MAX_NOTED_ITEMS = 1000
_MAX_NOTED_LENGTH = 10_000
_BYTES_PER_ITEM = 2000


class OverBudget(Exception):
    pass


class DataEncoder(ABC):
    """Feeds one part's content to a hash. A subclass sees to the code in it."""

    def __init__(self, owner: Findings, label: str) -> None:
        self.owner, self.usage, self._label = owner, owner.usage, label
        self.hasher = xxh3_128()
        self._room = owner.budget
        self._seen: dict[int, tuple[int, object]] = {}
        self._in_bulk = self._in_table = False

    def tag(self, *items: Any) -> None:
        self.hasher.update(marshal.dumps(items, 2))

    def value(self, value: Any) -> None:
        kind = type(value)
        if kind in PLAIN:
            self.tag(value)
            self._note(value)
        elif kind is tuple:
            self.tag("tuple")
            self.items(value)
        elif kind in _BY_REPR:
            self.tag(kind.__name__, repr(value))
        elif kind in (dt.datetime, dt.time, pd.Timestamp, pd.Timedelta):
            self.tag(repr(value), getattr(value, "unit", ""), getattr(value, "fold", 0))
        elif isinstance(value, PurePath):
            self.tag(kind.__name__)
            self.value(str(value))
        elif isinstance(value, np.generic) and not value.dtype.hasobject:
            self.tag("scalar", str(value.dtype), value.tobytes())
        elif isinstance(value, type | types.FunctionType | types.ModuleType) and is_users(value):
            self.tag(self.owner.reference(value))
        elif id(value) in self._seen:
            self.tag("seen", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._compound(value)

    def items(self, items: Any) -> None:
        self._spend(len(items))
        self.tag(len(items))
        outer, self._in_bulk = self._in_bulk, self._in_bulk or len(items) > _MAX_NOTED_ITEMS
        if PLAIN.issuperset(map(type, items)):
            self.hasher.update(marshal.dumps(tuple(items), 2))
            for item in () if self._in_bulk else items:
                self._note(item)
        else:
            for item in items:
                self.value(item)
        self._in_bulk = outer

    def _note(self, value: object) -> None:
        if type(value) is str and not self._in_bulk and len(value) <= _MAX_NOTED_LENGTH:
            self.usage.texts.add(value)

    def _give_up(self, what: str) -> None:
        """Go on without a value, so that a change to the rest of the part still shows."""
        self.owner.doubts.append(f"{self._label} holds a {what}, which cannot be fingerprinted")

    def _spend(self, amount: float) -> None:
        self._room -= amount
        if self._room < 0:
            raise OverBudget

    def _compound(self, value: Any) -> None:
        kind = type(value)
        if kind in (list, dict, set, bytearray, np.ndarray, pd.DataFrame, pd.Series):
            self.owner.mutable_cells |= self._in_table
        if kind is list:
            self.tag("list")
            self.items(value)
        elif kind in (dict, Row, types.MappingProxyType):
            self.tag(kind.__name__)
            self.items(list(value))
            self.items(list(value.values()))
        elif kind in (set, frozenset):
            self._set(value)
        elif kind is bytearray:
            self.tag("bytearray", bytes(value))
        elif kind in (pd.DataFrame, pd.Series):
            self._pandas(value)
        elif kind is DiskTable:
            self.tag("disk", [repr(part.index) if type(part.index) is range else part.rows for part in parts_of(value)])
            self.tag([chunk.checksum for chunk in chunks_of(value)])
            self._pandas(empty_like(value))
            for chunk in chunks_of(value):  # A chunk's own type says what its numbers stand for.
                self.value(chunk.dtype.categories if chunk.dtype.name == "category" else str(chunk.dtype))
        elif isinstance(value, pd.Index):
            self._index(value)
        elif kind in (np.ndarray, np.memmap):
            self.tag("array", value.shape)
            self._column(value)
        elif isinstance(value, pa.Array | pa.ChunkedArray):
            self._library_name("pyarrow.Array")
            self.tag(kind.__name__, str(value.type), array_digest(value))
        elif isinstance(value, pa.Table | pa.RecordBatch):
            self._library_name("pyarrow.Table")
            self._spend(value.nbytes / _BYTES_PER_ITEM)
            self.tag(
                kind.__name__, value.schema.serialize().to_pybytes(), len(value), *map(array_digest, value.columns)
            )
        elif kind.__module__.startswith("polars.") and kind.__name__ in ("DataFrame", "Series"):
            self._polars(value)
        elif kind.__module__ == "plotly.graph_objs._figure":
            # A copy has its settings in another order.
            self.tag("plotly", json.dumps(json.loads(value.to_json()), sort_keys=True))
            self._note_object(value)
        elif kind in (io.StringIO, io.BytesIO) and not value.closed:
            self.tag(kind.__name__, value.getvalue(), value.tell())
            self._note_object(value)
        elif kind is Secret:
            self.tag("secret", value.name)
        elif not self._code_like(value):
            self._object(value)

    def _set(self, value: Any) -> None:
        self._spend(len(value))
        digests = []
        for item in value:
            inner = type(self)(self.owner, self._label)
            inner._in_bulk = self._in_bulk or len(value) > _MAX_NOTED_ITEMS
            inner.value(item)
            digests.append(inner.hasher.digest())
        self.tag(type(value).__name__, sorted(digests))

    def _pandas(self, table: Any) -> None:
        outer, self._in_bulk = self._in_bulk, True
        # A table inside another object may be changed in place, so its memory is not remembered.
        owner = table if len(self._seen) == 1 else None
        self.tag(type(table).__name__, table.flags.allows_duplicate_labels)
        self.value(table.attrs)
        self._index(table.index)
        if isinstance(table, pd.Series):
            self.value(table.name)
            self._column(table.array, owner)
        else:
            self._index(table.columns)
            for _, column in table.items():
                self._column(column.array, owner)
        self._in_bulk = outer

    def _index(self, index: pd.Index) -> None:
        self.items(list(index.names))
        if isinstance(index, pd.RangeIndex):
            self.tag("range", index.start, index.stop, index.step)
        elif isinstance(index, pd.MultiIndex):
            self.tag("multi")
            for level, codes in zip(index.levels, index.codes, strict=True):
                self._index(level)
                self._column(codes)
        else:
            self.tag("flat", repr(getattr(index, "freq", None)))
            self._column(index.array)

    def _column(self, array: Any, table: object = None) -> None:
        if isinstance(array, pd.Categorical):
            self.tag("category", bool(array.ordered))
            self._index(array.categories)
            array = array.codes
        self._spend(array.nbytes / _BYTES_PER_ITEM)
        digest = array_digest(array, self.owner.memo, table)
        self.tag(repr(array.dtype), array.shape, digest)
        if digest is not None:
            return
        outer = self._in_bulk, self._in_table
        self._in_bulk = self._in_table = True
        if isinstance(array, np.ndarray | pd.arrays.NumpyExtensionArray):
            self.items(np.asarray(array).ravel().tolist())
        else:
            self.items(list(array))
        self._in_bulk, self._in_table = outer

    def _polars(self, value: Any) -> None:
        self._library_name("polars.DataFrame")
        frame = value.to_frame() if type(value).__name__ == "Series" else value
        if "Object" in (schema := str(frame.schema)):
            return self._give_up("polars column of objects")
        self._spend(frame.estimated_size() / _BYTES_PER_ITEM)
        self.tag(type(value).__name__, schema, *map(array_digest, frame.to_arrow().columns))

    def _object(self, value: Any) -> None:
        """Encode an object by the state that a copy of it would be given."""
        kind = type(value)
        self.value(kind)
        name = f"{kind.__module__}.{kind.__qualname__}"
        if name.startswith("nbflow.connections."):
            public = {key: each for key, each in vars(value).items() if not key.startswith("_")}
            self.items([repr(value), public])
        # Not by their state, which holds every record and table of a run.
        if name == "nbflow.api.flow.Flow":
            self.items([value.name if value._definition is self.owner.own_flow else value._definition])
            return self._give_up("flow")
        if name == "nbflow.api.run.Run":
            self.tag(value.id)
            return self._give_up("run")
        if isinstance(value, Iterator) or (not is_users(kind) and hazard_of(name)):
            return self._give_up(kind.__name__)
        try:
            reducer = copyreg.dispatch_table.get(kind)
            reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            return self._give_up(kind.__name__)
        if isinstance(reduced, str):
            self._library_name(f"{getattr(value, '__module__', kind.__module__)}.{reduced}")
        else:
            self.items([list(part) if isinstance(part, Iterator) else part for part in reduced[:5]])
        state = getattr(value, "__dict__", None)
        if isinstance(value, enum.Enum):
            return
        if state and is_users(kind):
            self.value(state)  # Its own __getstate__ may leave things out.
        if not isinstance(reduced, str) and (state or is_users(kind) or kind.__hash__ is None):
            self._note_object(value)

    def _note_object(self, value: Any) -> None:
        self.owner.objects.add(id(value))
        self.owner.held.update([id(value)] if self._label in self.owner.added else ())

    def _library_name(self, name: str) -> None:
        self.tag(name)
        self.usage.library_names.add(name)
        if (package := name.partition(".")[0]) not in sys.stdlib_module_names:
            self.usage.packages.add(package)

    @abstractmethod
    def _code_like(self, value: Any) -> bool:
        """Encode a library's function, class or module, or a wrapper round a function. Return False for any other."""
