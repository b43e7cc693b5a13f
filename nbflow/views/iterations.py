"""The picker for a loop's iterations."""

from __future__ import annotations

from nbflow.engine.record import Records, StepRecord
from nbflow.views.markup import action, button, select, text
from nbflow.views.subjects import Turn
from nbflow.views.theme import STATUS_MARKS

_MOST_FAILED = 200
_MOST_OTHERS = 100
_MOST_STEPS = 30


def picker_html(number: int, turn: Turn) -> str:
    """The choice of iteration, failed ones first. Its action is ``turn``, with ``number`` and the iteration's index."""
    loop, index = turn.loop, turn.iteration.index
    count, troubled = len(loop.iterations), set(loop.troubled or ())
    failed = sorted(troubled, key=lambda each: (loop.iterations[each].status != "failed", each))
    listed = [*failed[:_MOST_FAILED], *sorted({*range(min(count, _MOST_OTHERS)), index, count - 1})]
    options = {each: _label(loop.iterations[each], each in troubled) for each in listed}
    markup = f"<h5>{text(loop.name, 40)}</h5>"
    markup += button("\u2039", action("turn", number, index - 1) * (index > 0), hint="Previous iteration")
    markup += select(action("turn", number), options, index, "Iteration")
    markup += button("\u203a", action("turn", number, index + 1) * (index + 1 < count), hint="Next iteration")
    if count > len(options):
        markup += f'<input type="number" min="0" max="{count - 1}" placeholder="Go to"{action("turn", number)}>'
    trouble = f", {len(troubled):,} with a failure" if troubled else ""
    return f'<div class="nbf-line">{markup}<span class="nbf-dim">of {count:,}{trouble}</span></div>'


def inner_steps(turn: Turn) -> list[StepRecord]:
    """The steps that an iteration reached, failed ones first."""
    return sorted(turn.iteration.own.values(), key=lambda record: record.status != "failed")[:_MOST_STEPS]


def inner_html(records: list[StepRecord]) -> str:
    """A button for each step, with the action ``enter``."""
    buttons = (
        button(
            f"{STATUS_MARKS[r.status]} {text(r.name, 40)}", action("enter", n), f"nbf-chip nbf-toned nbf-is-{r.status}"
        )
        for n, r in enumerate(records)
    )
    return f'<div class="nbf-line">{"".join(buttons)}</div>'


def _label(iteration: Records, troubled: bool) -> str:
    status = "warning" if troubled and iteration.status == "succeeded" else iteration.status
    return f"{STATUS_MARKS.get(status, '')} {iteration.index}{f': {iteration.label}' if iteration.label else ''} ({status})"
