"""What flows remember between runs: watermarks, delta states, and whether they are disabled."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass
from sqlite3 import Connection
from typing import Any, Protocol

import pandas as pd

from nbflow.core.disk_table import Disk
from nbflow.core.errors import FlowError, WorkspaceError
from nbflow.core.secrets import mask
from nbflow.workspace.home import Home
from nbflow.workspace.json_encoding import NotStorable, decode, encode
from nbflow.workspace.sqlite import Store
from nbflow.workspace.table_files import TableFiles

_MIGRATIONS = [
    [
        "CREATE TABLE disabled (flow TEXT PRIMARY KEY)",
        """CREATE TABLE parameters (
            flow TEXT, name TEXT, value TEXT NOT NULL, run TEXT NOT NULL, saved REAL NOT NULL,
            PRIMARY KEY (flow, name))""",
        """CREATE TABLE deltas (
            flow TEXT, name TEXT, key TEXT NOT NULL, offer TEXT NOT NULL,
            keys INTEGER NOT NULL DEFAULT 0, unsaved INTEGER NOT NULL DEFAULT 0, run TEXT, saved REAL,
            PRIMARY KEY (flow, name))""",
        """CREATE TABLE ledgers (
            flow TEXT, name TEXT, role TEXT, part INTEGER, checksum BLOB NOT NULL, data BLOB NOT NULL,
            PRIMARY KEY (flow, name, role, part))""",
        "CREATE TABLE resets (flow TEXT PRIMARY KEY, forgot REAL NOT NULL)",
        "CREATE TABLE holders (flow TEXT, name TEXT, run TEXT NOT NULL, lock TEXT NOT NULL, PRIMARY KEY (flow, name))",
    ],
    # Version 2. A key may hold a placeholder for a secret, and a parameter's name may end in its ``per`` values.
    # The addresses of a delta state's rows, as JSON, when it was last saved and when it last passed rows on.
    ["ALTER TABLE deltas ADD COLUMN sent_to TEXT", "ALTER TABLE deltas ADD COLUMN offered_to TEXT"],
    # Version 3. Whether the marks alone make the next base, and whether those two are filed under each other's name.
    [f"ALTER TABLE deltas ADD COLUMN {flag} INTEGER NOT NULL DEFAULT 0" for flag in ("complete", "swapped")],
]
_LISTING = """
    SELECT flow, name AS state, 'delta' AS kind, keys, unsaved, NULL AS value, saved, run FROM deltas
    UNION ALL SELECT flow, name, 'parameter', NULL, NULL, value, saved, run FROM parameters
    UNION ALL SELECT flow, '', 'disabled', NULL, NULL, NULL, NULL, NULL FROM disabled
    ORDER BY flow, kind, state
"""
_SAVER_SINCE = """
    SELECT run FROM (SELECT flow, run, saved FROM deltas UNION ALL SELECT flow, run, saved FROM parameters)
    WHERE flow = ? AND saved > ? AND run != ? ORDER BY saved DESC LIMIT 1
"""


class Change(Protocol):
    """Something that ``StateStore.save`` can save."""

    def apply(self, db: Connection, run_id: str, now: float, disk: Disk) -> str | None:
        """Write it inside the open transaction, and return a warning if any of it was left out."""


def to_stored_text(value: Any, ensure_ascii: bool = True) -> str:
    """Return a parameter's value as JSON. Raises NotStorable if it has no such form, or holds a secret."""
    text = json.dumps(encode(value), ensure_ascii=ensure_ascii)
    if isinstance(value, str | list | tuple | set | dict) and mask(text) != text:
        raise NotStorable("it holds a secret")
    return text


@dataclass(frozen=True)
class Remembered:
    """A parameter's next default, as stored text. It is saved only over ``expected``, the text that its run read."""

    flow: str
    name: str
    text: str
    expected: str | None
    problem: str = ""
    """Why its value has no text. Saving it raises that."""

    @classmethod
    def of(cls, flow: str, name: str, value: Any, expected: str | None = None) -> Remembered:
        try:
            return cls(flow, name, to_stored_text(value), expected)
        except NotStorable as error:
            return cls(flow, name, "", expected, str(error))

    def apply(self, db: Connection, run_id: str, now: float, disk: Disk) -> str | None:
        if self.problem:
            raise WorkspaceError(
                f"the parameter {self.name!r} cannot be remembered: {self.problem}. Assign it a number, text or date."
            )
        row = db.execute("SELECT value FROM parameters WHERE flow = ? AND name = ?", [self.flow, self.name]).fetchone()
        if (row and row["value"]) not in (self.expected, self.text):
            return (
                f"The parameter {self.name!r} of {self.flow!r} was not saved, because it was reset, or saved by "
                "another run, after this one had read it."
            )
        db.execute("REPLACE INTO parameters VALUES (?, ?, ?, ?, ?)", [self.flow, self.name, self.text, run_id, now])
        return None


class StateStore:
    """The saved state of every flow in a workspace. It holds nothing open, and reading creates nothing.

    Example::

        store = StateStore(find_home())
        store.save("run-1", [Remembered.of("orders", "since", 42)])
        store.remembered("orders")  # {"since": "42"}
    """

    def __init__(self, home: Home) -> None:
        # Large pages, because most of the file is blobs of many megabytes.
        self.file = Store(home.state_folder / "state.db", "the saved state", _MIGRATIONS, page_size=16384)
        self.env, self._home = home.env, home

    @property
    def disk(self) -> Disk:
        """Where a state goes while it is worked on, if it is too large for memory."""
        return TableFiles.of(self._home)

    def reset_code(self, flow: str) -> str:
        """Return the call that resets a flow's state here, for messages."""
        return f"nf.Workspace().reset_state({flow!r}{f', env={self.env!r}' if self.env else ''})"

    def remembered(self, flow: str) -> dict[str, str]:
        """Return the stored text of the flow's remembered parameters, by name."""
        return dict(map(tuple, self.file.rows("SELECT name, value FROM parameters WHERE flow = ?", [flow])))

    def is_truncated(self) -> bool:
        """Return whether the file is there but has no bytes, as after a failed copy or restore."""
        with self.file.explained("read"):
            return self.file.path.is_file() and not self.file.path.stat().st_size

    def is_disabled(self, flow: str) -> bool:
        return bool(self.file.rows("SELECT 1 FROM disabled WHERE flow = ?", [flow]))

    def set_disabled(self, flow: str, disabled: bool) -> None:
        with self.file.writing() as db:
            db.execute(
                "REPLACE INTO disabled VALUES (?)" if disabled else "DELETE FROM disabled WHERE flow = ?", [flow]
            )

    def saver_since(self, flow: str, since: float, *, other_than: str) -> str | None:
        """The id of another run that has saved any state of this flow after that Unix time."""
        rows = self.file.rows(_SAVER_SINCE, [flow, since, other_than])
        return rows[0]["run"] if rows else None

    def forgot_parameters_since(self, flow: str, since: float) -> bool:
        """Whether a reset has removed remembered parameters of this flow after that Unix time."""
        return bool(self.file.rows("SELECT 1 FROM resets WHERE flow = ? AND forgot > ?", [flow, since]))

    def save(self, run_id: str, changes: Iterable[Change]) -> list[str]:
        """Save all the changes in one durable transaction. Returns warnings about what had to be left out."""
        changes = list(changes)
        if not changes:
            return []
        with self.file.writing() as db:
            now = time.time()
            return [warning for change in changes if (warning := change.apply(db, run_id, now, self.disk))]

    def reset(self, flow: str) -> int:
        """Forget the flow's delta states and remembered parameters, and say how many there were.

        A disabled flow stays disabled. A run that is under way will not save what it had already read or passed on.
        """
        if not self.file.path.exists():
            return 0
        with self.file.writing() as db:
            db.execute("DELETE FROM ledgers WHERE flow = ?", [flow])
            deltas = db.execute("DELETE FROM deltas WHERE flow = ?", [flow]).rowcount
            if parameters := db.execute("DELETE FROM parameters WHERE flow = ?", [flow]).rowcount:
                db.execute("REPLACE INTO resets VALUES (?, ?)", [flow, time.time()])
            return deltas + parameters

    def copy_from(self, source: StateStore, flow: str) -> int:
        """Copy all that another store has of a flow, and return the number of states. None may be here already."""
        with source.file.reading() as db:
            tables = {
                table: db.execute(f"SELECT * FROM {table} WHERE flow = ?", [flow]).fetchall() if db else []
                for table in ("deltas", "parameters", "ledgers", "disabled")
            }
        if not any(tables.values()):
            return 0
        with self.file.writing() as db:
            if any(row["flow"] == flow and row["kind"] != "disabled" for row in db.execute(_LISTING).fetchall()):
                option = f" --env {self.env}" if self.env else ""
                raise FlowError(
                    f"{flow!r} already has saved state in {self.file.path.parent}, so nothing was copied. "
                    f"To replace it, first run: nbflow state reset {flow!r}{option}"
                )
            for table, rows in tables.items():
                for row in rows:
                    db.execute(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", row)
        return len(tables["deltas"]) + len(tables["parameters"])

    def states(self) -> pd.DataFrame:
        """A row for each delta state, remembered parameter and disabled flow; ``kind`` says which.

        A delta state has ``keys`` saved and ``unsaved`` keys that will be offered again. A parameter has a
        ``value``. ``saved`` (UTC) and ``run`` say when it was last saved, and by which run.
        """
        rows = self.file.rows(_LISTING)
        columns = ["flow", "state", "kind", "keys", "unsaved", "value", "saved", "run"]
        table = pd.DataFrame(map(tuple, rows), columns=columns)
        values = [row["value"] and self.decode(row["value"]) for row in rows]
        return table.astype({"keys": "Int64", "unsaved": "Int64"}).assign(
            value=pd.Series(values, dtype=object),
            saved=pd.to_datetime(table["saved"].astype(float), unit="s", utc=True).dt.floor("s"),
        )

    def decode(self, text: str) -> Any:
        try:
            return decode(json.loads(text))
        except (ValueError, WorkspaceError) as error:
            raise self.file.damaged() from error
