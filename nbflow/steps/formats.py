"""The base of the steps whose settings include the options of a file format."""

from __future__ import annotations

from dataclasses import fields
from typing import Any, ClassVar

from nbflow.core.errors import FlowError
from nbflow.model import settings
from nbflow.model.step import Step, settings_of
from nbflow.runtime.context import StepContext
from nbflow.tables.formats import PANDAS_NAMES, FormatOptions, Remarks


class FormatOption(settings.Setting):
    """An option of a format. The step's ``Options`` class checks it."""


class FormatStep(Step):
    """A step whose settings include the options of a format."""

    family = "file"
    options_class: ClassVar[type[FormatOptions]]

    def __init__(self, **given: Any) -> None:
        known = settings_of(type(self))
        for key in given.keys() - known.keys():
            if PANDAS_NAMES.get(key) in known:
                name = given.get("name") or self.default_name()
                raise FlowError(f"Step {name!r}: it has no setting {key!r}. Did you mean {PANDAS_NAMES[key]!r}?")
        super().__init__(**given)

    def _options(self, ctx: StepContext | None = None) -> dict[str, Any]:
        """The options that were given. With ``ctx``, a template for ``sheet`` is rendered."""
        options = {
            option.name: value
            for option in fields(self.options_class)
            if (value := getattr(self, option.name, None)) is not None and value != option.default
        }
        if "sheet" in options and ctx:
            options["sheet"] = ctx.render("sheet")
        elif callable(options.get("sheet")):
            options["sheet"] = "a name to come"
        return options

    def _tell(self, ctx: StepContext, done: str, remarks: Remarks) -> None:
        report_outcome(ctx, done, remarks)


def report_outcome(ctx: StepContext, done: str, remarks: Remarks) -> None:
    """Set a step's message to what it has ``done`` and its notes, and pass on its warnings."""
    for warning in remarks.warnings:
        ctx.warn(warning)
    ctx.say(" ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in [done, *remarks.notes]))
