"""The picker for a loop's iterations."""

from __future__ import annotations

from collections.abc import Mapping

from nbflow.core.disk_table import some_rows
from nbflow.core.table import is_frame
from nbflow.core.values import rows
from nbflow.records.run import Records, StepRecord
from nbflow.views.html.markup import action, button, select, shorten, text
from nbflow.views.html.previews import short_repr
from nbflow.views.theme import STATUS_MARKS
from nbflow.views.turns import Turn

_MAX_FAILED = 200
_MAX_OTHERS = 100
_MAX_STEPS = 30


def picker_html(number: int, turn: Turn, steps: list[StepRecord]) -> str:
    """The choice of iteration, failed ones first, and a button for each of ``steps``.

    The actions are ``turn``, with ``number`` and the iteration's index, and ``enter``, with the step's place.
    """
    loop, index = turn.loop, turn.iteration.index
    count, troubled = len(loop.iterations), set(loop.troubled or ())
    failed = sorted(troubled, key=lambda each: (loop.iterations[each].status != "failed", each))
    listed = [*failed[:_MAX_FAILED], *sorted({*range(min(count, _MAX_OTHERS)), index, count - 1})]
    items = _items(loop, listed)
    options = {each: _label(loop.iterations[each], each in troubled, items.get(each)) for each in listed}
    markup = f"<h5>{text(loop.name, 40)}</h5>"
    markup += button("\u2039", action("turn", number, index - 1) * (index > 0), hint="Previous iteration")
    markup += select(action("turn", number), options, index, "Iteration")
    markup += button("\u203a", action("turn", number, index + 1) * (index + 1 < count), hint="Next iteration")
    if count > len(options):
        markup += f'<input type="number" min="0" max="{count - 1}" placeholder="Go to"{action("turn", number)}>'
    trouble = f", {len(troubled):,} with a failure" if troubled else ""
    markup += f'<span class="nbf-dim">of {count:,}{trouble}</span>'
    for place, step in enumerate(steps):
        label, css = f"{STATUS_MARKS[step.status]} {text(step.name, 40)}", f"nbf-chip nbf-toned nbf-is-{step.status}"
        markup += button(label, action("enter", place), css, "Show this step in this iteration")
    item = f'<div class="nbf-line nbf-dim nbf-item"><code>{text(items[index], 2000)}</code></div>' if items else ""
    return f'<div class="nbf-line">{markup}</div>{item}'


def inner_steps(turn: Turn) -> list[StepRecord]:
    """The steps that an iteration reached, failed ones first."""
    return sorted(turn.iteration.own.values(), key=lambda record: record.status != "failed")[:_MAX_STEPS]


def _items(loop: StepRecord, indexes: list[int]) -> dict[int, str]:
    """Return all the columns of these iterations' items as text, if the items are rows and were kept."""
    items = loop.result.decisions.get("items") if loop.result else None
    if is_frame(items):
        chosen = rows(some_rows(items, indexes))
    elif items and all(isinstance(items[index], Mapping) for index in indexes):
        chosen = (items[index] for index in indexes)
    else:
        return {}
    lines = (", ".join(f"{name}={short_repr(value, 60)}" for name, value in row.items()) for row in chosen)
    return dict(zip(indexes, lines, strict=True))


def _label(iteration: Records, troubled: bool, item: str | None) -> str:
    status = "warning" if troubled and iteration.status == "succeeded" else iteration.status
    label = f": {shorten(item or iteration.label, 60)}" if iteration.label else ""
    return f"{STATUS_MARKS.get(status, '')} {iteration.index}{label} ({status})"
