"""Store as much of a value as the run's ``keep`` asks for, and load it again.

A ValueRef is a position in its page's list of small values, or a dict: ``value`` (the JSON itself) or ``at`` (a
BlobRef), with ``rows`` if only the first rows were kept and ``why`` if only a placeholder was. None means not kept.
``digest`` stands for all the rows of a table, and ``kept`` says that the BlobRef is in the run's kept tables.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from nbflow.core.errors import DataError, WorkspaceError
from nbflow.core.fingerprints.arrays import Memo
from nbflow.core.pipeline import Appended, Entry, Pipeline
from nbflow.core.table import is_table
from nbflow.tables.digests import Digests
from nbflow.workspace import memory
from nbflow.workspace.blob_store import BlobRef, BlobStore
from nbflow.workspace.json_encoding import NotStorable, decode, encode
from nbflow.workspace.previews import EncodedPreview
from nbflow.workspace.snapshots import Snapshots, is_small, preview, without_secrets

Extent = Literal["all", "preview", "none"]
ValueRef = int | dict[str, Any] | None

_MAX_INLINE_SIZE = 999
# Digests read about 7 GB a second, so these bounds stand for a millisecond, and for under 5% of a run.
_MIN_DIGESTED_BYTES = 8 * 10**6
_DIGESTED_BYTES_PER_SECOND = 300 * 10**6
_TOO_LARGE = 'it is too large for a preview. Run with keep="all" to keep it whole'


class NotKept(WorkspaceError, DataError):
    """The history does not hold this value."""


class ValueWriter:
    """Add values to a run's blob store. One writer serves the whole run, so nothing is stored twice."""

    def __init__(self, blobs: BlobStore) -> None:
        self._snapshots = Snapshots(blobs)
        self._small: list[Any] = []
        self._whole: dict[int, ValueRef] = {}
        self._digests = Digests(0)

    def allow_digests(self, seconds: float, memo: Memo) -> None:
        """Add digests to the previews that follow, for as many tables as a run of this length can afford."""
        self._digests = Digests(max(_MIN_DIGESTED_BYTES, seconds * _DIGESTED_BYTES_PER_SECOND), memo)

    def keep_apart(self, entry: Entry, blobs: BlobStore) -> None:
        """Store a value whole in another blob store, and refer to that from now on. It may raise NotStorable."""
        for part in filter(None, (entry.base, *entry.parts)) if isinstance(entry, Appended) else [entry]:
            if not part.whole:
                raise NotStorable("the run that it resumed has not kept all of it")
            self._whole[part.id] = {"at": blobs.add_json(Snapshots(blobs).store(part.get())), "kept": True}

    def keep_entry(self, write: Entry, extent: Extent) -> ValueRef:
        if extent == "none":
            return None
        if self._whole and write.id in self._whole:
            return self._whole[write.id]
        if extent == "preview" and write.head is not None:
            return self._with_digest(self._keep_head(write.head), write.get() if write.held else None)
        if write.held and write.whole:
            value = write.get()
        else:
            try:
                value = write.get()
            except (WorkspaceError, DataError):
                return None
            if not write.whole:
                return self._keep_preview(value)
        ref = self.keep(value, extent)
        if extent == "all" and type(ref) is dict and "at" in ref:
            self._whole[write.id] = ref
        return self._with_digest(ref, value)

    def _with_digest(self, ref: ValueRef, value: Any) -> ValueRef:
        """Add a digest to the reference of a value that was stored only in part."""
        partial = value is not None and type(ref) is dict and ("rows" in ref or "why" in ref)
        if partial and (digest := self._digests.of(value)):
            ref["digest"] = digest  # type: ignore[index]
        return ref

    def _keep_head(self, head: Callable[[], Any]) -> ValueRef:
        if isinstance(head, EncodedPreview) and (at := head.copy_to(self._snapshots.blobs)):
            return {"at": at, "rows": True}
        return self._keep_preview(head())

    def keep(self, value: Any, extent: Extent) -> ValueRef:
        if extent == "none":
            return None
        if type(value) is int and -(2**63) < value < 2**63:
            self._small.append(value)
            return len(self._small) - 1
        if extent == "preview" and (part := preview(value)) is not value:
            return self._keep_preview(part)
        try:
            data = self._snapshots.store(value)
        except NotStorable as error:
            return self._keep_placeholder(preview(value), str(error))
        if not is_small(value, _MAX_INLINE_SIZE):
            return {"at": self._snapshots.blobs.add_json(data)}
        self._small.append(data)
        return len(self._small) - 1

    def keep_inline(self, value: Any, extent: Extent) -> ValueRef:
        """Like ``keep``, but put a small value in the reference itself, so that it survives pruning."""
        if extent != "none" and is_small(value, _MAX_INLINE_SIZE):
            with suppress(NotStorable):
                return {"value": without_secrets(encode(value))}
        return self.keep(value, extent)

    def end_page(self) -> BlobRef | None:
        """Store the small values since the last page."""
        small, self._small = self._small, []
        return self._snapshots.blobs.add_json(small) if small else None

    def _keep_preview(self, part: Any) -> ValueRef:
        if not (isinstance(part, list) or is_table(part)):
            return self._keep_placeholder(part, _TOO_LARGE)
        try:
            return {"at": self._snapshots.blobs.add_json(self._snapshots.store(part)), "rows": True}
        except NotStorable as error:
            return self._keep_placeholder(part, str(error))

    def _keep_placeholder(self, part: Any, why: str) -> ValueRef:
        return {"at": self._snapshots.blobs.add_json(self._snapshots.store_preview(part)), "why": why}


class ValueReader:
    """Load referenced values lazily. Without a blob store, ``missing`` says why there is none."""

    def __init__(self, blobs: BlobStore | None, missing: str, kept: BlobStore | None = None) -> None:
        self._kept = None if kept is None else Snapshots(kept)
        self._snapshots = None if blobs is None else Snapshots(blobs)
        self._missing = missing
        self._lists: dict[int, list[Any]] = {}

    def entry(self, step: str, ref: ValueRef, page: BlobRef, shape: tuple[int, int] | None = None) -> Entry:
        """Return an entry that is ``whole`` only if it gives the value exactly. ``page`` has the small values."""
        if isinstance(ref, dict) and "value" in ref:
            return Entry(step, load=functools.partial(decode, ref["value"]))
        entry = self._stored_entry(step, ref, page, shape)
        entry.digest = ref.get("digest") if isinstance(ref, dict) else None
        return entry

    def _stored_entry(self, step: str, ref: ValueRef, page: BlobRef, shape: tuple[int, int] | None) -> Entry:
        snapshots = self._kept if isinstance(ref, dict) and "kept" in ref else self._snapshots
        if ref is None or snapshots is None:
            missing = self._missing or "The history does not hold this value."
            return Entry(step, load=_raising(missing), shape=shape, whole=False)
        if isinstance(ref, int):
            return Entry(step, load=functools.partial(self._small, page, ref), shape=shape)
        load = memory.Reloader(functools.partial(snapshots.load_from, ref["at"]))
        write = Entry(step, load=load, shape=shape, whole="rows" not in ref and "why" not in ref)
        if "why" in ref:
            # The views look at the placeholder through the entry. Code must not take it for the value.
            write.watchers = (_raising(f"The history left out what {step or 'the caller'!r} gave: {ref['why']}."),)
        return write

    def _small(self, page: BlobRef, position: int) -> Any:
        assert self._snapshots is not None
        if page[0] not in self._lists:
            self._lists[page[0]] = self._snapshots.blobs.get_json(page)
        return self._snapshots.load(self._lists[page[0]][position])


def _raising(message: str) -> Callable[..., Any]:
    def refuse(_: Pipeline | None = None) -> Any:
        raise NotKept(message)

    return refuse
