"""Pass on the penguins that are new or changed since the last run. Edit this file, and run the demo again."""

from pathlib import Path

import nbflow as nf

HERE = Path(__file__).parent

flow = nf.Flow(
    "penguins",
    [
        nf.Read("penguins.csv", into="penguins", connection="here"),
        nf.DeltaHash("penguins", key="id", name="Detect changes"),
        nf.Gate(stop_if="input.penguins | length == 0"),
        nf.Parallel(
            nf.Write("penguins", "changes.csv", connection="here", name="Write changes"),
            [
                nf.ExecuteIntegration(
                    HERE / "summary.ipynb", inputs=["penguins"], outputs=["summary"], writes=False, name="Call notebook"
                ),
                nf.Write("summary", "summary.csv", connection="here", name="Write summary"),
            ],
        ),
    ],
    connections={"here": nf.Storage(HERE)},
    result=nf.Result(success_rows="input.penguins | length"),
    workspace=HERE,
)
