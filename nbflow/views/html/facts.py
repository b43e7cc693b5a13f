"""The facts about a step or a run as HTML, for the panel and the report alike."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

from nbflow.core.errors import plural
from nbflow.core.secrets import mask
from nbflow.model.outline import StepOutline
from nbflow.model.step import Steps, settings_of
from nbflow.records.failures import Error
from nbflow.records.run import RunRecord, StepRecord
from nbflow.views.html.markup import note, text
from nbflow.views.html.previews import kind_of, short_repr
from nbflow.views.palette import step_classes
from nbflow.views.text import backfill_command, can_resume, duration, job_text, outcome, why_it_ran

MAX_LOG_LENGTH = 20_000
_MAX_LISTED = 20
_MAX_VARIABLES = 200
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def step_facts(record: StepRecord) -> list[str]:
    """Return when a step ran, for how long and how often."""
    facts = []
    if record.started is not None and record.status not in ("skipped", "pending"):
        facts.append(f"{datetime.fromtimestamp(record.started):%H:%M:%S}")
        if record.status != "running" and not (record.reused or record.died):
            facts.append(duration(record.seconds))
    if record.attempts > 1:
        facts.append(plural(record.attempts, "attempt"))
    if record.iterations:
        facts.append(plural(len(record.iterations), "iteration"))
    if record.status == "running" and record.progress:
        done, total = record.progress
        facts.append(f"{done:,g} of {total:,g} done" if total else f"{done:,g} done")
    return facts + ["reused from an earlier run"] * record.reused + ["taken from the cache"] * record.cached


def run_facts(run: RunRecord) -> list[str]:
    """Return a run's id, start, duration and outcome."""
    facts = [run.id, f"{run.started:%Y-%m-%d %H:%M:%S}"]
    if run.ended and not run.died:
        facts.append(duration(run.seconds))
    notable = {"dry run": run.dry_run, f"resumed from {run.resumed_from}": run.resumed_from}
    facts += filter(None, [run.env and f"environment {run.env}", job_text(run)])
    return [*facts, *outcome(run), *(fact for fact, holds in notable.items() if holds)]


def resume_html(run: RunRecord) -> str:
    """Say how to resume a run, if it is one that can be."""
    if not can_resume(run):
        return ""
    if command := backfill_command(run):
        return f"To resume it, use <code>{text(command)}</code>."
    in_code, in_shell = f'flow.run(resume="{text(run.id)}")', f"nbflow run FILE --resume {text(run.id)}"
    return f"To resume it, use <code>{in_code}</code> or <code>{in_shell}</code>."


def facts_html(facts: Iterable[str]) -> str:
    return f'<span class="nbf-dim">{" · ".join(map(text, facts))}</span>'


def error_html(error: Error, *, named: bool = False) -> str:
    """Render an error, with the user's own traceback."""
    where = f"<b>{text(error.step)}</b> " if named else ""
    where += f"(for {text(error.item)}) " if error.item else ""
    handled = ' <span class="nbf-tag nbf-is-warning">handled</span>' * error.handled
    lines = f"<pre>{ending(error.traceback, 8000)}</pre>" if error.traceback else ""
    return f'<div class="nbf-note nbf-error nbf-is-failed">{where}{text(error.cause, 3000)}{handled}{lines}</div>'


def step_remarks(record: StepRecord) -> str:
    """Render a step's message, why it was not cached, its error and its warnings."""
    is_news = record.message and (record.error is None or record.message != record.error.cause)
    markup = f'<p class="nbf-message">{text(record.message, 2000)}</p>' if is_news else ""
    if record.cache_reason:
        markup += f'<p class="nbf-dim nbf-reason">{text(why_it_ran(record), 1000)}</p>'
    if record.error is not None:
        markup += error_html(record.error, named=record.error.step != record.name)
    return markup + _warnings(record.result.warnings if record.result else [])


def notes_html(step: StepOutline) -> str:
    return f'<p class="nbf-notes">{text(step.notes, 2000)}</p>' if step.notes else ""


def run_remarks(run: RunRecord) -> str:
    """Render a run's errors and warnings."""
    errors = run.errors or ([run.error] if run.error else [])
    markup = "".join(error_html(error, named=True) for error in errors[:5])
    if len(errors) > 5:
        markup += note(f"There are {len(errors) - 5:,} more in run.errors.", "failed")
    return markup + _warnings(run.warnings)


def settings_html(step: StepOutline, *, defaults: bool = True) -> str:
    """Render a step's given settings and, if this process knows its class, the others and their help."""
    kind = next((each for each in reversed(step_classes()) if each.__name__ == step.kind), None)
    traits = settings_of(kind) if kind else {}
    given = dict(step.settings)
    if step.edges:
        given["after"] = ", ".join(e.source + (f" when {e.when}" if e.when else "") for e in step.edges[:_MAX_LISTED])
    rows = [
        (text(name), f"<code>{text(value, 2000)}</code>", text(traits[name].help if name in traits else ""))
        for name, value in given.items()
    ]
    markup = listing(rows) if rows else note("Every setting has its default.")
    others = [
        (text(name), f"<code>{text(short_repr(trait.default_value, 60))}</code>", text(trait.help))
        for name, trait in traits.items()
        if name not in given and name not in ("name", "notes") and not isinstance(trait, Steps)
    ]
    if defaults and others:
        markup += (
            f"<details><summary>{plural(len(others), 'setting')} left as default</summary>{listing(others)}</details>"
        )
    return markup


def variables_html(variables: Mapping[str, Any], assigned: Iterable[str] = ()) -> str:
    """Render each variable on a line. Those in ``assigned`` come first, marked."""
    if not variables:
        return note("There are none.")
    marked = {name: '<span class="nbf-tag nbf-is-warning">set here</span>' for name in assigned if name in variables}
    rows = [
        (text(name, 60) + marked.get(name, ""), f"<code>{text(short_repr(value, 200))}</code>", text(kind_of(value)))
        for name in islice({**marked, **variables}, _MAX_VARIABLES)
        for value in [variables[name]]
    ]
    rest = len(variables) - len(rows)
    return listing(rows) + (note(f"There are {rest:,} more.") if rest else "")


def log_html(log: str, longest: int = MAX_LOG_LENGTH) -> str:
    return f'<pre class="nbf-text">{ending(log, longest)}</pre>' if log else note("It printed and logged nothing.")


def ending(whole: str, longest: int) -> str:
    """Return the end of a log or traceback, masked and escaped."""
    whole = _COLOUR.sub("", mask(whole))
    cut = f"<i>{len(whole) - longest:,} earlier characters are left out.</i>\n" if len(whole) > longest else ""
    return cut + text(mask(whole)[-longest:].rstrip(), longest)


def _warnings(warnings: Sequence[str]) -> str:
    rest = [f"There are {len(warnings) - _MAX_LISTED:,} more warnings."] * (len(warnings) > _MAX_LISTED)
    return "".join(note(warning, "warning") for warning in [*warnings[:_MAX_LISTED], *rest])


def listing(rows: Iterable[tuple[str, str, str]]) -> str:
    body = "".join(f"<tr><th>{name}</th><td>{value}</td><td>{more}</td></tr>" for name, value, more in rows)
    return f'<table class="nbf-listing">{body}</table>'
