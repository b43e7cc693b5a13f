"""Work that other processes do: a notebook's kernel, a database server and Dask workers."""

import pandas as pd

import nbflow as nf
from tests.benchmarks.measuring import Figure, Unavailable
from tests.benchmarks.samples import orders
from tests.support.notebooks import write_notebook
from tests.support.postgres import postgres_programs, postgres_server


def notebook(bench):
    import papermill

    cells = ["import pandas as pd", "total = int(pd.Series(range(count)).sum())\nprint(total)"]
    write_notebook("sum.ipynb", *cells, parameters="count = 1")
    flow = nf.Flow("notebook", nf.ExecuteIntegration("sum.ipynb", {"count": 100}, outputs=["total"]))

    def script():
        executed = papermill.execute_notebook("sum.ipynb", "executed.ipynb", {"count": 100}, progress_bar=False)
        return int(executed.cells[-1].outputs[0].text)

    flow.run()
    times, results = bench.race(lambda: flow.run().output["total"], script, rounds=5)
    assert results == [sum(range(100))] * 2
    work = "A three-cell notebook step, run again in the same process"
    yield Figure(work, "`papermill.execute_notebook`", *times, bar=0.2, goal=0.1)


def postgres(bench):
    import sqlalchemy

    if not postgres_programs():
        raise Unavailable("PostgreSQL's initdb")
    table = orders(bench.size(100_000))
    with postgres_server() as url:
        engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
        flow = nf.Flow("load", nf.Load(nf.Database(url), "orders", "ours"))

        def drop():
            with engine.begin() as connection:
                connection.exec_driver_sql("DROP TABLE IF EXISTS ours, theirs")

        times, _ = bench.race(
            lambda: flow.run(input={"orders": table}), lambda: table.to_sql("theirs", engine, index=False), before=drop
        )
        loaded = [pd.read_sql(f"SELECT * FROM {name} ORDER BY id", engine) for name in ("ours", "theirs")]
        engine.dispose()
    assert len(loaded[0]) == len(table)
    pd.testing.assert_frame_equal(*loaded, check_exact=True)
    yield Figure(f"`Load` {len(table):,} rows into PostgreSQL", "`DataFrame.to_sql`", *times, bar=1)


def cluster(bench):
    from distributed import Client, LocalCluster

    turns, items = bench.size(5_000_000), list(range(bench.size(16)))

    def spin(item):
        return sum(turn * item % 7 for turn in range(turns))

    flow = nf.Flow("spin", nf.ForEach(items, nf.Python(spin), parallel=4, collect=["spin"]))
    workers = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with workers, Client(workers) as client:
        times, results = bench.race(lambda: flow.run(cluster=client).output["spin"], lambda: flow.run().output["spin"])
    assert results[0] == results[1] and len(results[0]) == len(items)
    work = f"{len(items)} CPU-bound loop iterations on two Dask workers"
    yield Figure(work, "the same run without a cluster", *times, bar=1.6, goal=1.9, speedup=True)


CASES = [notebook, postgres, cluster]
