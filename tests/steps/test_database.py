"""Query and Load in flows, and what a dry run, a time-out or a cancel does to a connection."""

import os
import signal
import threading
import time
from pathlib import Path

import pandas as pd
import pytest

import nbflow as nf
from tests.support.databases import db, pg, postgres_url, rows, sqlite

__all__ = ["db", "pg", "postgres_url", "sqlite"]

ORDERS = pd.DataFrame({"id": [1, 2, 3], "n": [5, -1, 7]})
ENDLESS = "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c WHERE x < 2000000000) SELECT max(x) FROM c"


@pytest.fixture
def shop(db):
    db.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, n INTEGER CHECK (n >= 0))")
    db.execute("INSERT INTO orders VALUES (9, 9)")
    return db


def run(database, steps, **options):
    flow = nf.Flow("f", steps, connections={"db": database}, parameters={"least": 1})
    return flow.run(input={"orders": ORDERS}, check=False, **options)


def ids(database):
    return database.query("SELECT id FROM orders ORDER BY id")["id"].tolist()


def test_a_table_goes_in_and_a_query_with_templates_brings_it_back(db):
    parameters = {"least": "{{ least }}", "ids": "{{ input.orders.id }}"}
    done = run(
        db,
        [
            nf.Load("db", "orders", "copy_{{ least }}"),
            nf.Query("db", "SELECT id FROM copy_1 WHERE n > :least AND id IN :ids ORDER BY id", "found", parameters),
        ],
    )
    assert done.output["found"]["id"].tolist() == [1, 3]
    assert done["Load"].message == "Loaded 3 rows into the new table 'copy_1' (append)."
    assert done.result.success_rows == 3


def test_a_refused_row_fails_the_step_and_is_shown(shop):
    done = run(shop, nf.Load("db", "orders", "orders"))
    assert "row 2 (id=2, n=-1)" in done.error.message
    assert (ids(shop), done.result.success_rows) == ([9], 0)


def test_refused_rows_leave_the_table_for_errors_into(shop):
    done = run(shop, nf.Load("db", "orders", "orders", mode="upsert", key="id", errors_into="refused"))
    assert (done.status, done.result.success_rows, done.result.error_rows) == ("warning", 2, 1)
    assert done.output["orders"]["id"].tolist() == [1, 3]
    [refused] = done.output["refused"].to_dict("records")
    assert (refused["id"], refused["step"], "check" in refused["error"].lower()) == (2, "Load", True)
    assert ids(shop) == [1, 3, 9]


def test_errors_into_is_made_even_if_empty(sqlite):
    done = run(sqlite, nf.Load("db", "orders", "orders", errors_into="refused"))
    assert done.status == "succeeded"
    assert done.output["refused"].to_dict("list") == {"id": [], "n": [], "error": [], "step": []}


def test_a_key_that_does_nothing_draws_a_warning(sqlite):
    sqlite.load(ORDERS, "orders")
    assert 'mode="upsert"' in run(sqlite, nf.Load("db", "orders", "orders", key="id")).warnings[0]


def test_a_dry_run_reads_and_says_what_it_would_load(shop):
    steps = [nf.Query("db", "SELECT * FROM orders", "old"), nf.Load("db", "orders", "orders", mode="replace")]
    done = run(shop, steps, dry_run=True)
    assert len(done.output["old"]) == 1
    assert "3 rows into 'orders'" in done["Load"].message
    assert ids(shop) == [9]


def test_a_query_writes_only_in_a_real_run(shop):
    step = nf.Query("db", "DELETE FROM orders RETURNING id", "gone")
    assert "cannot write in a dry run" in run(shop, step, dry_run=True).error.message
    assert ids(shop) == [9]
    assert run(shop, step).output["gone"]["id"].tolist() == [9]
    assert ids(shop) == []


def test_a_commit_inside_a_query_does_not_end_the_dry_run(pg):
    pg.load([{"id": 9}], "orders")
    assert not run(pg, nf.Query("db", "SELECT 1; COMMIT; DELETE FROM orders", "x"), dry_run=True).ok
    assert ids(pg) == [9]


def test_a_dry_run_creates_no_sqlite_file():
    done = run(nf.Database("sqlite:///new.db"), nf.Query("db", "SELECT 1", "x"), dry_run=True)
    assert "'new.db' does not exist" in done.error.message
    assert not Path("new.db").exists()


def test_a_time_out_interrupts_the_statement(shop):
    done = run(shop, nf.Query("db", ENDLESS, "x", timeout=0.5))
    assert (done.error.type, done.warnings) == ("TimeoutError", [])
    assert ids(shop) == [9]


def test_an_interrupt_ends_a_statement_on_the_calling_thread(shop):
    timer = threading.Timer(0.7, os.kill, [os.getpid(), signal.SIGINT])
    flow = nf.Flow("f", nf.Query(shop, ENDLESS, "x"))
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            flow.run()
    finally:
        timer.cancel()
    assert (flow.last_run.status, ids(shop)) == ("cancelled", [9])


def slow_down_inserts(database):
    if "sqlite" in database.url:
        database.execute(f"CREATE VIEW endless AS {ENDLESS}")
        database.execute("CREATE TRIGGER slow AFTER INSERT ON orders BEGIN SELECT * FROM endless; END")
    else:
        database.execute(
            "CREATE FUNCTION slow() RETURNS trigger AS $$ BEGIN PERFORM pg_sleep(100); END $$ LANGUAGE plpgsql;"
            "CREATE TRIGGER slow AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION slow()"
        )


def test_a_cancelled_load_is_rolled_back_and_sets_no_row_aside(shop):
    slow_down_inserts(shop)
    step = nf.Load(shop, [{"id": 1, "n": 1}], "orders", mode="replace", errors_into="refused")
    started = nf.Flow("f", step).start(check=False)
    time.sleep(0.7)
    started.cancel()
    assert (started.wait().status, started.warnings, started.result.error_rows) == ("cancelled", [], 0)
    assert ids(shop) == [9]


def test_a_function_that_outlives_its_time_out_writes_nothing(shop):
    ended = threading.Event()

    def late(ctx):
        while not ctx.cancelled:
            time.sleep(0.01)
        try:
            nf.Storage("out").upload("x", "late.txt")
        finally:
            try:
                shop.execute("DELETE FROM orders")
            finally:
                ended.set()

    assert run(shop, nf.Python(late, timeout=0.1)).error.type == "TimeoutError"
    assert ended.wait(30)
    assert (ids(shop), Path("out/late.txt").exists()) == ([9], False)


def test_parallel_loads_share_a_database_that_closes_with_the_run(pg):
    own = nf.Database(f"{pg.url}?application_name=flow")
    assert run(own, nf.Parallel(*(nf.Load("db", "orders", "all_orders") for _ in range(4)))).ok
    assert rows(pg, "SELECT count(*) FROM all_orders") == [(12,)]
    while rows(pg, "SELECT 1 FROM pg_stat_activity WHERE application_name = 'flow'"):
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nf.Load("db", "orders", "t", mode="upsert"), "Step 'Load'.*key=\"id\""),
        (lambda: nf.Load("db", "orders", "t", mode="insert"), "Step 'Load'.*'upsert'"),
        (lambda: nf.Query("files", "SELECT 1", "x"), "Step 'Query'.*is a Storage, not a Database"),
        (lambda: nf.Query("db", "SELECT 1", "x", [1]), "Step 'Query'.*must be a dict"),
    ],
)
def test_a_wrong_step_is_refused_when_the_flow_is_built(make, message):
    with pytest.raises(nf.FlowError, match=message):
        nf.Flow("f", make(), connections={"db": nf.Database("sqlite://"), "files": nf.Storage(".")})


def test_a_night_with_no_rows_does_not_fix_the_columns_and_types_of_new_tables(db):
    steps = [
        nf.Select("orders", {"id": "{{ this.id }}", "n": "{{ this.n | int }}"}, errors_into="bad"),
        nf.Load(db, "orders", "orders"),
        nf.Load(db, "bad", "bad", name="Keep"),
    ]
    flow = nf.Flow("f", steps)
    assert "will be created when there are rows" in flow.run(input={"orders": []})["Keep"].message
    flow.run(input={"orders": [{"id": 1, "n": "5"}, {"id": 2, "n": "x"}]})
    assert (rows(db, "SELECT * FROM orders"), rows(db, "SELECT id, n FROM bad")) == ([(1, 5)], [(2, "x")])


def test_a_new_column_that_is_text_for_want_of_a_type_draws_a_warning(pg):
    table = pd.DataFrame({"id": [1, 2], "amount": [1.5, "n/a"], "note": [None, None], "name": ["a", None]})
    flow = nf.Flow("f", nf.Load(pg, "t", "t"))
    mixed, blank = flow.run(input={"t": table.astype({"name": object})}).warnings
    assert "'amount' mixes text and other values" in mixed and "'note' has no values" in blank
    assert flow.run(input={"t": table}).warnings == []


def test_appending_a_key_that_is_there_points_to_upsert(shop):
    assert 'mode="upsert"' in run(shop, nf.Load("db", [{"id": 9, "n": 1}], "orders")).error.message
