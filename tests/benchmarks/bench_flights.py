"""Whole change-detection jobs on real data, beside the script that an analyst would write in pandas."""

import io
from pathlib import Path

import numpy as np
import pandas as pd

import nbflow as nf
from tests.benchmarks.measuring import Figure
from tests.benchmarks.samples import ALL_FLIGHTS, flight_lines

KEY = ["time_hour", "carrier", "flight"]
ADDED = {"route": "{{ this.origin }}-{{ this.dest }}", "gain": "{{ this.dep_delay - this.arr_delay }}"}
REPORTED = [*KEY, "tailnum", "arr_delay"]
HASHES = Path("hashes.npy")
SCRIPT = "the same script in pandas"


def _changed_flights():
    """pandas' Read and DeltaHash. Call the second result to save the hashes, once the rows are delivered."""
    # Left to guess, pandas would hash every row anew on the day that a column gains its first gap or loses its last.
    gappy = dict.fromkeys(["dep_time", "dep_delay", "arr_time", "arr_delay", "air_time"], "float64")
    flights = pd.read_csv("flights.csv", dtype=gappy)
    hashes = pd.util.hash_pandas_object(flights, index=False)
    if HASHES.exists():
        flights = flights[~hashes.isin(np.load(HASHES))]
    return flights, lambda: np.save(HASHES, hashes)


def _forget(flow):
    nf.Flow("forget", nf.Manage("reset_state", flow)).run()
    HASHES.unlink(missing_ok=True)


def _with_added(flights):
    return flights.assign(route=flights.origin + "-" + flights.dest, gain=flights.dep_delay - flights.arr_delay)


def _check_equal(ours, theirs):
    """The two CSVs hold the same values. Their text differs: pandas writes 517.0, and leaves times as they were."""
    ours, theirs = (pd.read_csv(source, parse_dates=["time_hour"]) for source in (ours, theirs))
    assert len(theirs)
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, check_exact=True)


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

    def script():
        flights, save = _changed_flights()
        _with_added(flights).to_csv("theirs.csv", index=False)
        save()

    times, _ = bench.race(flow.run, script, before=lambda: _forget(flow))
    _check_equal("ours.csv", "theirs.csv")
    yield Figure(f"Read {2 * len(rows):,} flights, DeltaHash, Select, write a CSV", SCRIPT, *times, bar=0.5, goal=0.3)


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

    def script():
        flights, save = _changed_flights()
        text = _with_added(flights[flights.arr_delay > 15])[[*REPORTED, *ADDED]].to_csv(index=False)
        save()
        return text

    def race(before):
        times, texts = bench.race(lambda: flow.run().output["csv"], script, rounds=5, before=before)
        _check_equal(*map(io.StringIO, texts))
        return times, len(texts[0].splitlines()) - 1

    source.write_text("".join([header, *rows]))
    times, _ = race(lambda: _forget(flow))
    yield Figure(f"Read {len(rows):,} flights, DeltaHash, Filter, Select, ToCsv", SCRIPT, *times, bar=1)

    delays = iter(range(2000, 3000))  # Longer than any real delay, and new in each round.
    times, sent = race(lambda: source.write_text(_corrected(header, rows, count, next(delays))))
    assert sent == count
    yield Figure(f"The same again, after {count} corrections", SCRIPT, *times, bar=1)


CASES = [flights, corrections]
