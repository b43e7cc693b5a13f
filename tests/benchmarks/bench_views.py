"""The live view in real JupyterLab, on a large run beside a small one."""

from pathlib import Path

from tests.benchmarks.measuring import Figure, Unavailable

SETUP = """
import numpy as np, pandas as pd, nbflow as nf

def table(rows):
    ids = np.arange(rows)
    return pd.DataFrame({"id": ids, "amount": ids / 7, "region": pd.Series(["north", "south"]).take(ids % 2).array})

def chain(count):
    return nf.Flow("chain", [nf.Log("x") for _ in range(count)])
"""


def views(bench):
    from tests.support.browser import find_chromium, jupyter

    if not (chromium := find_chromium()):
        raise Unavailable("Chromium")
    with jupyter(Path.cwd(), chromium) as server, server.notebook() as lab:
        lab.run(SETUP)
        yield from _clicks(bench, lab)

        counts = [bench.size(1000, tiny=100), bench.size(100, tiny=10)]
        lab.run(f"flows = {{count: chain(count) for count in {counts}}}")

        def draw(count):
            lab.run(f"flows[{count}]")
            lab.until("cy.nodes().length && Object.values(cy.renderer().imageCache).every(each => each.image.complete)")

        times, _ = bench.race(lambda: draw(counts[0]), lambda: draw(counts[1]), rounds=5)
        yield Figure(f"A flow of {counts[0]:,} steps on screen", f"one of {counts[1]:,}", *times, bar=2)


def _clicks(bench, lab):
    """The first click on each table of a new view, so that nothing about it is known yet."""
    sizes = {"large": bench.size(5_000_000), "small": 100}
    steps = ", ".join(f"nf.Python(lambda: table({rows}), 't', name={name!r})" for name, rows in sizes.items())
    lab.run(f"flow = nf.Flow('tables', [nf.Log('first'), {steps}])")

    def show():
        lab.run("flow.run(keep='none')")
        lab.click("Log")
        lab.view.locator(".nbf-head", has_text="Log").wait_for()

    def click(name):
        lab.received.clear()
        lab.click(name)
        lab.page.wait_for_function(
            "text => document.querySelector('.nbf-output').textContent.includes(text)", arg=f"of {sizes[name]:,} rows"
        )
        return sum(lab.received)

    times, (sent, _) = bench.race(lambda: click("large"), lambda: click("small"), rounds=5, before=show)
    work = f"A click in JupyterLab on a step with {sizes['large']:,} rows"
    yield Figure(work, "one with 100 rows", *times, bar=2)
    yield Figure("What that click sends", "the limit", sent / 1000, 100, bar=1, unit="KB")


CASES = [views]
