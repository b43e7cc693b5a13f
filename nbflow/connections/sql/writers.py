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

# Statistics do not see a transaction's own rows. Taking the target for empty, PostgreSQL would choose to read all of
# it for each row. This leaves it hash joins, whose time is in proportion to their input.
_BARRED_PLANS = ("enable_nestloop", "enable_mergejoin", "enable_seqscan", "enable_bitmapscan", "jit")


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

    searched = upsert and connection.dialect.name == "sqlite"
    if not searched or _first_indexed(connection, target) or _is_view(connection, target):
        yield write
        return
    # With no index, SQLite would read the whole table for each row.
    columns = [sa.Column(column.name, sa.Text) for column in table.c]
    indexed = sa.Table(table.name, sa.MetaData(), *columns, schema=table.schema)
    index = sa.Index(_unique_name(), *(indexed.c[name] for name in target.key))
    index.create(connection)
    yield write
    index.drop(connection)


def _is_view(connection: sa.Connection, target: Target) -> bool:
    return target.name in sa.inspect(connection).get_view_names(target.schema)


def _first_indexed(connection: sa.Connection, target: Target) -> str | None:
    """The first column of an index on the key, if there is one."""
    inspector = sa.inspect(connection)
    covered: list[Sequence[str | None]] = [
        inspector.get_pk_constraint(target.name, target.schema)["constrained_columns"]
    ]
    covered += [each["column_names"] for each in inspector.get_unique_constraints(target.name, target.schema)]
    if connection.dialect.name == "postgresql":
        indexes = inspector.get_indexes(target.name, target.schema)
        covered += [
            each["column_names"] for each in indexes if not each.get("dialect_options", {}).get("postgresql_where")
        ]
    return next((columns[0] for columns in covered if set(columns) == set(target.key)), None)


@contextlib.contextmanager
def _postgres(connection: sa.Connection, target: Target, upsert: bool) -> Iterator[Write]:
    from psycopg import sql

    def listed(pattern: str, names: Sequence[str], separator: str = ", ") -> sql.Composed:
        return sql.SQL(separator).join(sql.SQL(pattern).format(sql.Identifier(name)) for name in names)

    others = [name for name in target.columns if name not in target.key]
    parts = {
        "target": sql.Identifier(*filter(None, (target.schema, target.name))),
        "staged": sql.Identifier("pg_temp", _unique_name()),
        "number": sql.Identifier(_unique_name()),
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
        # Each batch is the rows numbered after the last one's. Emptying the table in between is far slower.
        run("ALTER TABLE {staged} ADD {number} bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY")
        if upsert:
            # Keys that differ in the table can be equal in the database, as "7" and "07" are in an integer column.
            run("ALTER TABLE {staged} ADD UNIQUE ({key})")
            run("; ".join(f"SET LOCAL {setting} = off" for setting in _BARRED_PLANS))
        if first := _first_indexed(connection, target) if upsert else None:
            parts["first"] = sql.Identifier(first)
        last = 0

        def write(rows: Rows) -> None:
            nonlocal last
            copy(rows, "staged")
            batch = f"(SELECT * FROM {{staged}} WHERE {{number}} > {last:d}) AS new"
            # The second condition lets the index pick out the target's rows, so a small batch costs little.
            matches = "{same_key}" + (
                f" AND old.{{first}} = ANY(ARRAY(SELECT {{first}} FROM {batch}))" if first else ""
            )
            if upsert and others:
                run("UPDATE {target} AS old SET {changes} FROM " + batch + " WHERE " + matches)
            absent = " WHERE NOT EXISTS (SELECT FROM {target} AS old WHERE " + matches + ")" if upsert else ""
            run("INSERT INTO {target} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM " + batch + absent)
            run("SELECT max({number}) FROM {staged}")
            last = cursor.fetchone()[0]

        yield write


def _unique_name() -> str:
    return f"nbflow_{uuid.uuid4().hex}"
