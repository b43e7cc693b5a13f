"""Tables on disk: many years of flights under a small memory budget."""

import os
import sys
import time
from pathlib import Path

import duckdb
import pandas as pd

import nbflow as nf
from tests.benchmarks.measuring import MEGABYTE, Figure, in_new_process
from tests.benchmarks.samples import ALL_FLIGHTS, flight_lines

YEARS, BUDGET, MAX_RESIDENT = 60, "500MB", 1000
KEY = ["time_hour", "carrier", "flight"]
KEPT = [*KEY, "name", "tailnum", "arr_delay"]
ADDED = {"route": "{{ this.origin }}-{{ this.dest }}", "gain": "{{ this.dep_delay - this.arr_delay }}"}


def _write_years(bench, years=YEARS):
    """A file for each year, with the flights of 2013 moved to it. Return how many rows they have in all."""
    header, rows = flight_lines(bench.size(ALL_FLIGHTS, tiny=100))
    text = "\n" + "".join(rows)
    Path("flights").mkdir()
    for number in range(years):
        year = 2020 + number
        moved = text.replace("\n2013,", f"\n{year},").replace(",2014-", f",{year + 1}-").replace(",2013-", f",{year}-")
        Path(f"flights/{number:02}.csv").write_text(header + moved[1:])
    carriers = sorted({row.split(",")[header.split(",").index("carrier")] for row in rows})
    pd.DataFrame({"carrier": carriers, "name": [f"{code} Airlines" for code in carriers]}).to_csv(
        "airlines.csv", index=False
    )
    return years * len(rows)


def _late_flights(pattern):
    steps = [
        nf.Read(pattern, into="flights", on_disk=True),
        nf.Read("airlines.csv", into="airlines", name="Read airlines"),
        nf.Filter("flights", "this.arr_delay > 15"),
        nf.Join("flights", "airlines", on="carrier"),
        nf.Select("flights", {name: f"{{{{ this.{name} }}}}" for name in KEPT} | ADDED),
        nf.Write("flights", "ours.parquet"),
    ]
    return len(nf.Flow("late", steps).run().output["flights"])


def _in_duckdb(pattern):
    with duckdb.connect(config={"memory_limit": BUDGET}) as db:
        db.execute("SET enable_progress_bar = false")
        return db.execute(f"""
            COPY (
                SELECT {", ".join(KEPT)}, origin || '-' || dest AS route, dep_delay - arr_delay AS gain
                FROM read_csv('{pattern}', nullstr = 'NA') JOIN 'airlines.csv' USING (carrier) WHERE arr_delay > 15
            ) TO 'duckdb.parquet'
        """).fetchone()[0]


def _changed_flights(pattern):
    steps = [nf.Read(pattern, into="flights", on_disk=True), nf.DeltaHash("flights", key=KEY)]
    return len(nf.Flow("changed", steps).run().output["flights"])


def _peak_resident():
    if sys.platform == "linux":  # Its getrusage would count the parent's memory too.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _timed(job, pattern):
    os.environ["NBFLOW_MEMORY"] = BUDGET
    assert nf.Read and nf.Flow  # Imports them.
    start = time.perf_counter()
    rows = job(pattern)
    return time.perf_counter() - start, _peak_resident() / MEGABYTE, rows


def _measure(job, pattern="flights/*.csv"):
    """The seconds that a job takes in a new process, that whole process's peak megabytes, and the job's rows."""
    return in_new_process(_timed, job, pattern)


def disk(bench):
    count = _write_years(bench)
    jobs = [(_late_flights, "flights/0[0-5].csv"), (_late_flights,), (_in_duckdb,)]
    rounds = [[_measure(*job) for job in jobs] for _ in range(bench.size(2, tiny=1))]
    tenth, ours, theirs = map(min, zip(*rounds, strict=True))
    assert ours[2] == theirs[2] == 10 * tenth[2] > 0
    assert not duckdb.sql("FROM 'ours.parquet' EXCEPT ALL FROM 'duckdb.parquet' LIMIT 1").to_arrow_table()
    work = f"{count:,} flights in {YEARS} CSV files, on disk: Filter, Join, Select, write Parquet"
    yield Figure(work, "one DuckDB statement", ours[0], theirs[0], bar=2, goal=1)
    yield Figure("Its resident memory", "1 GB", ours[1], MAX_RESIDENT, bar=1, unit="MB")
    yield Figure("The same run", "a tenth of the rows", ours[0], tenth[0], bar=12, goal=10)
    yield Figure("Its resident memory", "a tenth of the rows", ours[1], tenth[1], bar=1.5, goal=1, unit="MB")


def disk_delta(bench):
    count = _write_years(bench)
    first = _measure(_changed_flights)
    header, row, rest = (file := Path("flights/30.csv")).read_text().split("\n", 2)
    file.write_text("\n".join([header, row.replace(",N14228,", ",N0,"), rest]))
    second = _measure(_changed_flights)
    assert (first[2], second[2]) == (count, 1)
    for name, (seconds, peak, _) in {"first": first, "second": second}.items():
        work = f"Resident memory of Read and DeltaHash on {count:,} flights, {name} run ({seconds:.0f} s)"
        yield Figure(work, "1 GB", peak, MAX_RESIDENT, bar=1, unit="MB")


def per_batch(bench):
    from distributed import Client, LocalCluster

    os.environ["NBFLOW_MEMORY"] = BUDGET
    _write_years(bench, years=3)

    def score(flights):
        return flights.assign(score=[sum(number * turn % 7 for turn in range(60)) for number in flights.flight])

    flights = nf.Flow("read", nf.Read("flights/*.csv", into="flights", on_disk=True)).run().output
    flow = nf.Flow("score", nf.Python(score, into="flights", per_batch="flights"))
    workers = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with workers, Client(workers) as client:
        times, runs = bench.race(lambda: flow.run(input=flights, cluster=client), lambda: flow.run(input=flights))
    ours, theirs = (run.output["flights"].to_pandas() for run in runs)
    assert ours.equals(theirs) and not runs[0].warnings
    work = f"A CPU-bound `per_batch` function on {len(ours):,} flights, on two Dask workers"
    yield Figure(work, "the same run without a cluster", *times, bar=1.6, goal=1.9, speedup=True)


CASES = [disk, disk_delta, per_batch]
