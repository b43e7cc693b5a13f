"""Table steps on a million rows, beside vectorised pandas."""

import pandas as pd

import nbflow as nf
from tests.benchmarks.measuring import Figure
from tests.benchmarks.samples import orders


def template_steps():
    columns = {
        "id": "{{ this.id }}",
        "label": "{{ this.customer }} ({{ this.region | upper }})",
        "total": "{{ this.quantity * this.price }}",
        "large": "{{ this.quantity >= 10 }}",
    }
    return [nf.Filter("orders", "this.price > 50 and this.region != 'west'"), nf.Select("orders", columns)]


def templates(bench):
    table, flow = orders(bench.size(1_000_000)), nf.Flow("templates", template_steps())

    def script():
        kept = table[(table.price > 50) & (table.region != "west")]
        return kept[["id"]].assign(
            label=kept.customer + " (" + kept.region.str.upper() + ")",
            total=kept.quantity * kept.price,
            large=kept.quantity >= 10,
        )

    times, results = bench.race(lambda: flow.run(input={"orders": table}).output["orders"], script, rounds=7)
    pd.testing.assert_frame_equal(*(result.reset_index(drop=True) for result in results), check_exact=True)
    work = f"`Select` and `Filter` with templates on {len(table):,} rows"
    yield Figure(work, "vectorised pandas", *times, bar=1.5, goal=1)


def diff(bench):
    everything = orders(bench.size(1_010_000))
    edge = len(everything) // 101
    before, after = everything[:-edge], everything[edge:].sample(frac=1, random_state=0)
    after.loc[after.index[:edge], "price"] += 1
    step = nf.Flow("diff", nf.Python(lambda: after, into="orders")).run(input={"orders": before})["Python"]

    def ours():
        found = step.diff("orders", key="id")
        return found.added, found.removed, found.changed

    def script():
        both = before.merge(after, on="id", how="outer", suffixes=("_old", ""), indicator=True)
        differs = pd.Series(False, both.index)
        for name in before.columns.drop("id"):
            old, new = both[f"{name}_old"], both[name]
            differs |= (old != new) & (old.notna() | new.notna())
        side = both["_merge"]
        return both[side == "right_only"], both[side == "left_only"], both[(side == "both") & differs]

    times, results = bench.race(ours, script, rounds=5)
    for found, expected in zip(*results, strict=True):
        assert len(found) and sorted(found["id"]) == sorted(expected["id"])
    yield Figure(f"`diff` by key on {len(after):,} rows", "a pandas merge and compare", *times, bar=1, goal=0.5)


CASES = [templates, diff]
