"""A delta state on disk: comparing a table with it, marking what goes on, and saving what was delivered."""

from __future__ import annotations

import io
import json
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from sqlite3 import Connection
from typing import cast

import pandas as pd
import pyarrow as pa
from xxhash import xxh3_64_digest

from nbflow.core.disk_table import AnyTable, Disk, batches_of, disk_of, parts_of, project_at, write_table
from nbflow.core.errors import DataError, StepError, WorkspaceError, plural
from nbflow.tables.delta import DELETED, NEW, Delta, no_entries
from nbflow.tables.disk.changes import are_equal, compact, compare, count_fate, passed_rows, settle, stack, survey
from nbflow.tables.disk.streams import load
from nbflow.workspace.json_encoding import NotStorable, decode, encode
from nbflow.workspace.locks import StateLocks
from nbflow.workspace.redaction import has_placeholder, holds_secret, redact, restore
from nbflow.workspace.state import StateStore

PART_BYTES = 2**20  # SQLite copies a blob twice to store it, and refuses one of more than a gigabyte.
_RECENT_SHARE = 1 / 8
_OF_ROLE = "flow = ? AND name = ? AND (role = ?3 OR role LIKE ?3 || ' %')"
_STATES_IN_BUDGET = 6
_SWAPPED = {"base": "marks", "marks": "base"}
_TAGGED = ":json"


@dataclass(frozen=True)
class Offer:
    """The rows that one DeltaHash passed on. Saving it records them as delivered.

    Their keys and hashes are already on disk, as marks, so an offer is only a few plain values.
    """

    flow: str
    state: str
    id: str
    key: tuple[Hashable, ...]
    rejected: tuple[pd.DataFrame, ...] = field(default=(), repr=False, compare=False)

    def less(self, rejected: Sequence[pd.DataFrame]) -> Offer:
        """The offer without the rows that later steps rejected."""
        return replace(self, rejected=(*self.rejected, *rejected))

    def apply(self, db: Connection, run_id: str, now: float, disk: Disk) -> str | None:
        stored = _StoredState(db, self.flow, self.state, len(self.key), disk)
        subject = f"The state {self.state!r} of {self.flow!r}"
        if not stored.row or stored.row["offer"] != self.id:
            return f"{subject} was not saved, because it was reset, or used by another run, after it was compared."
        if not any(map(len, self.rejected)) and stored.promote_marks():
            keys, unsaved, count = stored.row["unsaved"], 0, 0
        elif settled := settle(stored.read("marks"), _in_order(self.key), self.rejected):
            delivered, marks, count = settled
            keys, unsaved = stored.add(delivered), len(marks)
            stored.write("marks", marks)
        else:
            return (
                f"{subject} was not saved, because rejected rows have keys that it did not pass on "
                f"({', '.join(map(str, self.key))}). All its rows will be offered again. "
                "Keep the key unchanged up to the step that rejects rows."
            )
        db.execute(
            """UPDATE deltas SET keys = ?, unsaved = ?, run = ?, saved = ?, sent_to = offered_to, complete = 0
            WHERE flow = ? AND name = ?""",
            [keys, unsaved, run_id, now, self.flow, self.state],
        )
        if count:
            return f"{subject} was saved without {plural(count, 'rejected row')}, which will be offered again."
        return None


@dataclass(frozen=True)
class Comparison:
    """``offer`` is None if nothing goes on. ``old_key`` is set if the state had another key."""

    delta: Delta
    rows: AnyTable
    """The rows that go on."""
    offer: Offer | None
    found_state: bool
    old_key: list[str] | None
    lost_secret: bool
    """Whether a deleted key has a placeholder in place of a secret."""
    sent_to: Mapping[str, str]
    """The addresses of its rows when it was last saved, if that is known."""


def offer_changes(
    store: StateStore,
    flow: str,
    state: str,
    table: AnyTable,
    *,
    key: Sequence[Hashable],
    columns: Sequence[Hashable] | None = None,
    deletions: bool = False,
    label: str = "the table",
    locks: StateLocks | None,
    check_deleted: Callable[[int, int], None] = lambda deleted, total: None,
    addresses: Mapping[str, str] | None = None,
) -> Comparison:
    """Compare ``table`` with a state, and durably mark the keys that are about to travel.

    With ``locks=None`` it only looks: it takes no lock and leaves no mark. ``check_deleted`` gets the numbers of
    deleted and of known keys, and may raise before anything is marked.
    """
    if locks:
        locks.take(flow, state)
    ordered = _in_order(key)
    names = [str(name) for name in ordered]
    now = survey(table, ordered, columns, label)
    saved: AnyTable = no_entries(len(key))
    marks = saved
    found_state, old_key, last_offer, sent_to, keys = False, None, None, {}, 0
    with store.file.reading() as db:
        if db and (row := (stored := _StoredState(db, flow, state, len(key), store.disk)).row):
            if json.loads(row["key"]) == names:
                saved, marks = stack([stored.read("base"), stored.read("recent")]), stored.read("marks")
                found_state, last_offer, keys = row["run"] is not None, row["offer"], row["keys"]
                sent_to = json.loads(row["sent_to"] or "{}")
            else:
                old_key = json.loads(row["key"])
    if old_key and deletions:
        raise DataError(
            f"the state {state!r} was kept by the key {old_key}, not {names}, so it cannot tell which rows were "
            f"deleted. Go back to that key, or start afresh with {store.reset_code(flow)}."
        )
    delta = compare(now, saved, marks, key=ordered, deletions=deletions, label=label)
    deleted = project_at(delta.deleted, [ordered.index(name) for name in key])
    delta = replace(delta, deleted=deleted if disk_of(table) else load(deleted))
    check_deleted(len(delta.deleted), delta.changed + delta.unchanged + len(delta.deleted))
    rows = passed_rows(table, delta)
    travels = bool(len(rows) or len(delta.deleted))
    offer = Offer(flow, state, uuid.uuid4().hex, ordered)
    if last_offer and are_equal(delta.marks, marks):  # Either run can then still be resumed, and save.
        offer = replace(offer, id=last_offer)
    if locks and (travels or old_key or len(marks)):
        with store.file.writing() as db:
            locks.take_within(db, flow, state)
            complete = delta.changed == keys and len(delta.marks) == len(rows)
            _mark(db, store.disk, offer, delta.marks, addresses or {}, afresh=bool(old_key), complete=complete)
    lost_secret = any(has_placeholder(batch) for _, batch in batches_of(delta.deleted))
    return Comparison(delta, rows, offer if travels else None, found_state, old_key, lost_secret, sent_to)


def take_up(locks: StateLocks, offer: Offer, since: float) -> None:
    """Take a state for a run that passes on the rows of an earlier offer, unless a rival has saved ``since`` then.

    An offer of no rows has no id.
    """
    locks.take(offer.flow, offer.state)
    if rival := locks.store.saver_since(offer.flow, since, other_than=locks.run_id):
        raise StepError(
            f"run {rival} has saved the state of {offer.flow!r} since this one began, so going on could send old rows "
            "over newer ones. Run the flow afresh."
        )
    if offer.id:
        # These rows may land on top of a later offer's, which therefore can no longer count as delivered.
        with locks.store.file.writing() as db:
            values = [uuid.uuid4().hex, offer.flow, offer.state, offer.id]
            db.execute("UPDATE deltas SET offer = ? WHERE flow = ? AND name = ? AND offer != ?", values)


def _mark(
    db: Connection,
    disk: Disk,
    offer: Offer,
    marks: AnyTable,
    addresses: Mapping[str, str],
    *,
    afresh: bool,
    complete: bool,
) -> None:
    """Store an offer's marks. They are ``complete`` if, once delivered, they are all that the state has to hold."""
    if afresh:
        for table in ("deltas", "ledgers"):
            db.execute(f"DELETE FROM {table} WHERE flow = ? AND name = ?", [offer.flow, offer.state])
    _StoredState(db, offer.flow, offer.state, len(offer.key), disk).write("marks", marks)
    key = json.dumps(list(map(str, offer.key)))
    db.execute(
        """INSERT INTO deltas (flow, name, key, offer, unsaved, offered_to, complete) VALUES (?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (flow, name) DO UPDATE SET offer = ?4, unsaved = ?5, offered_to = ?6, complete = ?7""",
        [offer.flow, offer.state, key, offer.id, len(marks), json.dumps(addresses), complete],
    )


def _in_order(key: Sequence[Hashable]) -> tuple[Hashable, ...]:
    """The key's columns as they are stored, whatever the order in which they were named."""
    return tuple(sorted(key, key=str))


class _StoredState:
    """One state's hash tables, inside a transaction. Each is an Arrow file, cut into parts.

    One that was too large for memory is several such files, under roles such as "base 2/9".

    Beside the "marks", what was saved is split into "base" and "recent", so that saving a few rows writes little.
    Complete marks become the base by swapping the two names, since SQLite rewrites a blob whose row changes.
    """

    def __init__(self, db: Connection, flow: str, state: str, key_width: int, disk: Disk) -> None:
        self._db, self._disk = db, disk
        self._owner = [flow, state]
        self._key_width = key_width
        self.row = db.execute("SELECT * FROM deltas WHERE flow = ? AND name = ?", self._owner).fetchone()
        self._swapped = bool(self.row and self.row["swapped"])

    def read(self, role: str) -> AnyTable:
        """Return the entries: on disk if the budget has no room for them."""
        files = self._files(role)
        if sum(files.values()) > self._disk.budget // _STATES_IN_BUDGET:
            hashes = write_table(self._disk, map(self._read_file, files), renumber=True)
        else:
            hashes = stack([self._read_file(name) for name in files] or [no_entries(self._key_width)])
        if role == "marks" and len(hashes) != self.row["unsaved"]:
            raise self._damaged()
        return cast(AnyTable, hashes)

    def _stored_name(self, role: str) -> str:
        return _SWAPPED.get(role, role) if self._swapped else role

    def _files(self, role: str) -> dict[str, int]:
        """Return the sizes of a role's files by name, in order."""
        query = f"SELECT role, sum(length(data)) FROM ledgers WHERE {_OF_ROLE} GROUP BY role"
        sizes = dict(self._db.execute(query, [*self._owner, self._stored_name(role)]).fetchall())
        if sizes.keys() != set(names := _file_names(self._stored_name(role), len(sizes))):
            raise self._damaged()
        return {name: sizes[name] for name in names}

    def _content(self, name: str) -> bytes:
        query = "SELECT checksum, data FROM ledgers WHERE flow = ? AND name = ? AND role = ? ORDER BY part"
        parts = self._db.execute(query, [*self._owner, name]).fetchall()
        if any(xxh3_64_digest(data) != checksum for checksum, data in parts):
            raise self._damaged()
        return b"".join(data for _, data in parts)

    def _read_file(self, name: str) -> pd.DataFrame:
        try:
            return _from_arrow(self._content(name))
        except pa.ArrowInvalid as error:
            raise self._damaged() from error

    def promote_marks(self) -> bool:
        """Save all the marks as they are stored, if they are complete and need no redaction. Return whether it did."""
        if not self.row["complete"] or not (files := self._files("marks")) or holds_secret(map(self._content, files)):
            return False
        for role in ("base", "recent"):
            self.write(role, no_entries(self._key_width))
        self._swapped = not self._swapped
        self._db.execute("UPDATE deltas SET swapped = ? WHERE flow = ? AND name = ?", [self._swapped, *self._owner])
        return True

    def add(self, delivered: AnyTable) -> int:
        """Record marks as saved, and say how many keys are saved now."""
        recent = self.read("recent")
        keys: int = self.row["keys"]
        if len(recent) + len(delivered) <= keys * _RECENT_SHARE and not count_fate(delivered, DELETED):
            self.write("recent", compact([recent, delivered]))
            return keys + count_fate(delivered, NEW)
        base = compact([self.read("base"), recent, delivered])
        self.write("base", base)
        self.write("recent", no_entries(self._key_width))
        return len(base)

    def write(self, role: str, hashes: AnyTable) -> None:
        role = self._stored_name(role)
        self._db.execute(f"DELETE FROM ledgers WHERE {_OF_ROLE}", [*self._owner, role])
        count = min(len(hashes), 1) if isinstance(hashes, pd.DataFrame) else len(parts_of(hashes))
        for name, (_, batch) in zip(_file_names(role, count), batches_of(hashes), strict=False):
            data = _to_arrow(batch.reset_index(drop=True))
            for number, start in enumerate(range(0, len(data), PART_BYTES)):
                part = data[start : start + PART_BYTES]
                values = [*self._owner, name, number, xxh3_64_digest(part), part]
                self._db.execute("INSERT INTO ledgers VALUES (?, ?, ?, ?, ?, ?)", values)

    def _damaged(self) -> WorkspaceError:
        flow, state = self._owner
        return WorkspaceError(
            f"The saved state {state!r} of {flow!r} is damaged. Restore state.db from a backup, or send every row "
            f"again with nf.Workspace().reset_state({flow!r}), adding env= if the run has one. "
            "Nothing stored has changed."
        )


def _file_names(role: str, count: int) -> list[str]:
    return [role] if count == 1 else [f"{role} {number}/{count}" for number in range(1, count + 1)]


def _to_arrow(hashes: pd.DataFrame) -> memoryview:
    columns = {}
    for name, column in hashes.items():
        if column.dtype == object:  # Arrow would refuse mixed types, or change them.
            try:
                columns[f"{name}{_TAGGED}"] = pd.Series([json.dumps(encode(value)) for value in column], dtype="str")
            except NotStorable as error:
                raise DataError(f"the key cannot be saved: {error}. Turn the key into text first.") from None
        else:
            columns[str(name)] = column
    table = pa.Table.from_pandas(redact(pd.DataFrame(columns, copy=False)), preserve_index=False, nthreads=1)
    sink = io.BytesIO()  # Arrow's own stream copies all that it holds each time it grows.
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getbuffer()


def _from_arrow(data: bytes) -> pd.DataFrame:
    hashes = restore(pa.ipc.open_file(data).read_all().to_pandas(split_blocks=True, use_threads=False))
    for name in hashes.columns:
        if name.endswith(_TAGGED):
            hashes[name] = pd.Series(decode(json.loads(f"[{','.join(hashes[name].tolist())}]")), dtype=object)
    return hashes.rename(columns=lambda name: name.removesuffix(_TAGGED))
