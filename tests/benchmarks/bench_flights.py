"""Whole change-detection jobs on real data, beside the script that an analyst would write in pandas."""

import io
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import nbflow as nf
from tests.benchmarks.measuring import Figure
from tests.benchmarks.samples import ALL_FLIGHTS, flight_lines

KEY = ["time_hour", "carrier", "flight"]
ADDED = {"route": "{{ this.origin }}-{{ this.dest }}", "gain": "{{ this.dep_delay - this.arr_delay }}"}
REPORTED = [*KEY, "tailnum", "arr_delay"]


class _Script:
    """Read and DeltaHash in pandas. Unless ``strict``, it leaves times as text and does not look at the key."""

    def __init__(self, strict):
        self.strict, self.file = strict, Path("strict.npy" if strict else "bare.npy")

    def changed_flights(self):
        # Left to guess, pandas would hash every row anew on the day that a column gains its first gap.
        gappy = dict.fromkeys(["dep_time", "dep_delay", "arr_time", "arr_delay", "air_time"], "Int64")
        flights = pd.read_csv("flights.csv", dtype=gappy)
        if self.strict:
            flights["time_hour"] = pd.to_datetime(flights["time_hour"])  # Quicker than parse_dates.
            assert not flights.duplicated(KEY).any()
        self.hashes = pd.util.hash_pandas_object(flights, index=False)
        return flights[~self.hashes.isin(np.load(self.file))] if self.file.exists() else flights

    def save(self):
        np.save(self.file, self.hashes)


def _forget(flow):
    nf.Flow("forget", nf.Manage("reset_state", flow)).run()
    for file in Path().glob("*.npy"):
        file.unlink()


def _with_added(flights):
    return flights.assign(route=flights.origin + "-" + flights.dest, gain=flights.dep_delay - flights.arr_delay)


def _check_equal(ours, theirs):
    """The two CSVs hold the same values. Their text may differ in the spelling of times."""
    ours, theirs = (pd.read_csv(source, parse_dates=["time_hour"]) for source in (ours, theirs))
    assert len(theirs)
    pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


def flights(bench):
    header, rows = flight_lines(bench.size(ALL_FLIGHTS, tiny=2000))
    a_year_on = [
        row.replace("2013,", "2014,", 1).replace(",2014-", ",2015-").replace(",2013-", ",2014-") for row in rows
    ]
    Path("flights.csv").write_text("".join([header, *rows, *a_year_on]))
    flow = nf.Flow(
        "flights",
        [
            nf.Read("flights.csv", into="flights"),
            nf.DeltaHash("flights", key=KEY),
            nf.Select("flights", ADDED, keep_others=True),
            nf.Write("flights", "ours.csv"),
        ],
    )

    def job(script):
        _with_added(script.changed_flights()).to_csv("theirs.csv", index=False)
        script.save()

    times, _ = bench.race(flow.run, partial(job, _Script(strict=False)), rounds=7, before=lambda: _forget(flow))
    _check_equal("ours.csv", "theirs.csv")
    work = f"Read {2 * len(rows):,} flights, DeltaHash, Select, write a CSV"
    yield Figure(work, "`read_csv`, `hash_pandas_object`, `assign`, `to_csv`", *times, bar=0.5, goal=0.3)


def _corrected(header, rows, count, minutes):
    """The file with ``minutes`` as the arrival delay of ``count`` flights."""
    place, rows = header.split(",").index("arr_delay"), list(rows)
    for row in np.random.default_rng(0).choice(len(rows), count, replace=False):
        fields = rows[row].split(",")
        fields[place] = str(minutes)
        rows[row] = ",".join(fields)
    return "".join([header, *rows])


def corrections(bench):
    header, rows = flight_lines(bench.size(ALL_FLIGHTS, tiny=2000))
    source, count = Path("flights.csv"), bench.size(300, tiny=10)
    flow = nf.Flow(
        "late-flights",
        [
            nf.Read("flights.csv", into="flights"),
            nf.DeltaHash("flights", key=KEY),
            nf.Filter("flights", "this.arr_delay > 15"),
            nf.Select("flights", {name: f"{{{{ this.{name} }}}}" for name in REPORTED} | ADDED),
            nf.ToCsv("flights", into="csv"),
        ],
    )

    def job(script):
        flights = script.changed_flights()
        text = _with_added(flights[flights.arr_delay > 15])[[*REPORTED, *ADDED]].to_csv(index=False)
        script.save()
        return text

    def race(work, before):
        peers = [partial(job, _Script(strict)) for strict in (True, False)]
        (ours, strict, bare), (text, *texts) = bench.race(
            lambda: flow.run().output["csv"], *peers, rounds=7, before=before
        )
        for theirs in texts:
            _check_equal(io.StringIO(text), io.StringIO(theirs))
        yield Figure(work, "the same job in pandas", ours, strict, bar=1)
        yield Figure("The same run", "pandas, with times left as text and the key unchecked", ours, bare, goal=1)
        return ours, strict

    source.write_text("".join([header, *rows]))
    first = yield from race(f"Read {len(rows):,} flights, DeltaHash, Filter, Select, ToCsv", lambda: _forget(flow))

    delays = iter(range(2000, 3000))  # Longer than any real delay, and new in each round.
    again = f"That flow again, after {count} corrections"
    second = yield from race(again, lambda: source.write_text(_corrected(header, rows, count, next(delays))))
    assert len(flow.last_run.output["flights"]) == count
    yield Figure("Both runs together", "the same job in pandas", first[0] + second[0], first[1] + second[1], bar=1)


CASES = [flights, corrections]
