"""The ways to send rows to a table. Each is a context manager that gives a function of some rows."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from nbflow.connections.sql.targets import Target

Rows = Sequence[tuple[Any, ...]]
Write = Callable[[Rows], None]


def writer(connection: sa.Connection, target: Target, upsert: bool) -> contextlib.AbstractContextManager[Write]:
    """The fastest way that this target allows. Neither way of upserting needs a unique constraint."""
    if connection.dialect.driver == "psycopg":
        return _postgres(connection, target, upsert)
    return _portable(connection, target, upsert)


@contextlib.contextmanager
def _portable(connection: sa.Connection, target: Target, upsert: bool) -> Iterator[Write]:
    table = target.clause()
    # A column's own name may be anything, so it cannot name a parameter.
    slots: dict[str, sa.BindParameter[Any]] = {
        name: sa.bindparam(f"nbflow_{number}") for number, name in enumerate(target.columns)
    }
    statements: list[sa.Executable] = [table.insert().values(slots)]
    if upsert:
        same_key = [table.c[name] == slots[name] for name in target.key]
        absent = sa.select(*slots.values()).where(~sa.exists().where(*same_key))
        changes = {name: slot for name, slot in slots.items() if name not in target.key}
        statements = [table.update().where(*same_key).values(changes)] if changes else []
        statements.append(table.insert().from_select(list(table.c), absent))
    names = [slot.key for slot in slots.values()]

    def write(rows: Rows) -> None:
        values = [dict(zip(names, row, strict=True)) for row in rows]
        for statement in statements:
            connection.execute(statement, values)

    if not upsert or connection.dialect.name != "sqlite" or _key_is_indexed(connection, target):
        yield write
        return
    # With no index, SQLite would read the whole table for each row.
    columns = [sa.Column(column.name, sa.Text) for column in table.c]
    indexed = sa.Table(table.name, sa.MetaData(), *columns, schema=table.schema)
    index = sa.Index(_unique_name(), *(indexed.c[name] for name in target.key))
    index.create(connection)
    yield write
    index.drop(connection)


def _key_is_indexed(connection: sa.Connection, target: Target) -> bool:
    inspector = sa.inspect(connection)
    if target.name in inspector.get_view_names(target.schema):
        return True  # Its tables' indexes are all that it can have.
    covered = [inspector.get_pk_constraint(target.name, target.schema)["constrained_columns"]]
    covered += [each["column_names"] for each in inspector.get_unique_constraints(target.name, target.schema)]
    return any(set(columns) == set(target.key) for columns in covered)


@contextlib.contextmanager
def _postgres(connection: sa.Connection, target: Target, upsert: bool) -> Iterator[Write]:
    from psycopg import sql

    def listed(pattern: str, names: Sequence[str], separator: str = ", ") -> sql.Composed:
        return sql.SQL(separator).join(sql.SQL(pattern).format(sql.Identifier(name)) for name in names)

    others = [name for name in target.columns if name not in target.key]
    parts = {
        "target": sql.Identifier(*filter(None, (target.schema, target.name))),
        "staged": sql.Identifier("pg_temp", _unique_name()),
        "columns": listed("{}", list(target.columns)),
        "key": listed("{}", target.key),
        "same_key": listed("old.{0} = new.{0}", target.key, " AND "),
        "changes": listed("{0} = new.{0}", others),
    }
    driver: Any = connection.connection.driver_connection
    with driver.cursor() as cursor:

        def run(statement: str) -> None:
            cursor.execute(sql.SQL(statement).format(**parts))

        def copy(rows: Rows, into: str) -> None:
            with cursor.copy(sql.SQL("COPY {} ({}) FROM STDIN").format(parts[into], parts["columns"])) as stream:
                for row in rows:
                    stream.write_row(row)

        # COPY skips rules, and cannot write to most views or under row-level security.
        takes_copy = "SELECT relkind IN ('r', 'p') AND NOT relrowsecurity AND NOT relhasrules FROM pg_class"
        cursor.execute(f"{takes_copy} WHERE oid = %s::regclass", [parts["target"].as_string(driver)])
        if not upsert and cursor.fetchone()[0]:
            yield lambda rows: copy(rows, "target")
            return

        run("CREATE TEMPORARY TABLE {staged} ON COMMIT DROP AS SELECT {columns} FROM {target} WITH NO DATA")
        if upsert:
            # Keys that differ in the table can be equal in the database, as "7" and "07" are in an integer column.
            run("ALTER TABLE {staged} ADD UNIQUE ({key})")

        def write(rows: Rows) -> None:
            copy(rows, "staged")
            if upsert and others:
                run("UPDATE {target} AS old SET {changes} FROM {staged} AS new WHERE {same_key}")
            absent = " WHERE NOT EXISTS (SELECT FROM {target} AS old WHERE {same_key})" if upsert else ""
            run(
                "INSERT INTO {target} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {staged} AS new"
                + absent
            )
            run("TRUNCATE {staged}")

        yield write


def _unique_name() -> str:
    return f"nbflow_{uuid.uuid4().hex}"
