"""Tables on disk to and from databases, servers, functions and Dask's workers."""

import os
from dataclasses import replace
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import nbflow as nf
from nbflow.connections.sql import backend
from nbflow.workspace.table_files import TableFiles
from tests.support.clusters import dask_farm
from tests.support.disk import assert_same, on_disk, use_batches_of
from tests.support.web import Answer, web_fixture  # noqa: F401

ORDERS = pd.DataFrame(
    {
        "id": range(600),
        "item": [f"item {n % 7}" for n in range(600)],
        "late": pd.array([None] * 500 + [2**53 + 1] * 100, "Int64"),
    }
)


@pytest.fixture(autouse=True)
def tiny_batches(monkeypatch):
    use_batches_of(monkeypatch, 4000)
    monkeypatch.setattr(backend, "FETCHED_ROWS", 100)


def run(*steps, **options):
    return nf.Flow("f", steps).run(input={"t": on_disk(ORDERS)}, **options)


def test_a_table_goes_into_a_database_and_comes_back_on_disk(db):
    query = "SELECT * FROM orders WHERE id >= :low ORDER BY id"
    done = run(
        nf.Load(db, "t", "orders", key="id"),
        *(nf.Query(db, query, name, {"low": low}, on_disk=True, name=name) for name, low in [("all", 0), ("no", 9999)]),
        nf.Select("t", {"id": "{{ this.id + 598 }}"}, keep_others=True),
        nf.Load(db, "t", "orders", errors_into="refused", name="Again"),
    )
    assert_same(done.output["all"], ORDERS)
    assert_same(done.output["no"], db.query(query, {"low": 9999}))
    assert done.output["refused"].to_pandas()["id"].tolist() == [598, 599] and len(done.output["t"]) == 598
    assert len(db.query(query, {"low": 0})) == 1198


def test_an_upload_has_every_row():
    Path("remote").mkdir()
    run(nf.Upload(nf.Storage("remote"), "t", "orders.csv"))
    assert Path("remote/orders.csv").read_text() == ORDERS.to_csv(index=False, lineterminator="\n")


def test_a_refused_batch_of_requests_is_set_aside_and_offered_again(web):
    web.script({}, Answer(b"no", 422), {})
    send = nf.HttpRequest(web.url, table="t", batch_size=250, json="{{ batch.id }}", errors_into="bad")
    done = run(nf.DeltaHash("t", key="id"), send)
    assert done.output["bad"].to_pandas()["id"].tolist() == list(range(250, 500)) and len(done.output["t"]) == 350
    assert_same(run(nf.DeltaHash("t", key="id"), send).output["t"], ORDERS[250:500])


def test_a_function_gets_what_its_annotation_names():
    def lazy(t: pl.LazyFrame):
        return t.filter(pl.col("id") < 300)

    def whole(t: pd.DataFrame):
        return type(t)

    done = run(nf.Python(lambda t: type(t), into="plain"), nf.Python(whole), nf.Python(lazy))
    assert (done.output["plain"], done.output["whole"]) == (nf.DiskTable, pd.DataFrame)
    assert done.output["lazy"].to_pandas()["id"].tolist() == list(range(300))
    with pytest.raises(nf.FlowFailed, match='per_batch="name"'):
        run(nf.Python(lambda t: t[t.id > 1], into="t"))


def test_workers_read_and_write_their_own_batches(tmp_path, monkeypatch):
    def marked(t):
        if t.id.max() > limit[0]:
            raise ValueError("too far")
        return t.assign(worker=os.getpid())

    limit, table = [999], on_disk(ORDERS)
    flow = nf.Flow("f", nf.Python(marked, into="t", per_batch="t"))
    with dask_farm(tmp_path) as farm:
        farm.staff(2)
        with monkeypatch.context() as patch:
            patch.setattr(nf.DiskTable, "_load", lambda *_: pytest.fail("rows passed through the caller"))
            done = flow.run(input={"t": table}, cluster=farm.client, keep="none")
        limit[0] = 400
        assert "too far" in flow.run(input={"t": table}, cluster=farm.client, check=False).error.message
        workers = {process.pid for process in farm.processes[1:]}
        limit[0] = 999
        monkeypatch.setattr(TableFiles, "for_workers", lambda disk: replace(disk, folder=tmp_path / "not mounted"))
        apart = flow.run(input={"t": table}, cluster=farm.client)
    [warning] = apart.warnings
    assert "its rows pass through this process" in warning
    assert apart.output["t"].to_pandas().drop(columns="worker").equals(ORDERS)
    found = done.output["t"].to_pandas()
    assert set(found.pop("worker")) == workers and found.equals(ORDERS) and not done.warnings


def test_a_loop_takes_the_rows_batch_by_batch_and_resumes(monkeypatch):
    seen, broken = [], [550]

    def visit(item):
        if item.id in broken or item.id == 7:
            raise ValueError("no")
        seen.append((item.id, item.late))

    table = on_disk(ORDERS)
    monkeypatch.setattr(nf.DiskTable, "to_pandas", lambda _: pytest.fail("the table was loaded"))
    done = nf.Flow("f", nf.ForEach("t", visit, errors_into="bad")).run(input={"t": table})
    assert seen == [(n, None if n < 500 else 2**53 + 1) for n in range(600) if n not in (7, 550)]
    assert done.output["bad"]["id"].tolist() == [7, 550]

    sent = Path("sent.txt")

    def send(item):
        if item.id == 300 and not Path("mended").exists():
            raise ValueError("no")
        with sent.open("a") as file:
            print(item.id, file=file)

    flow = nf.Flow("g", nf.ForEach("t", nf.Python(send, writes=True)))
    failed = flow.run(input={"t": table}, check=False)
    Path("mended").touch()
    flow.run(resume=failed.id)
    assert sent.read_text().split() == list(map(str, range(600)))
