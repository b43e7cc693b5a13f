"""Steps that call any action of a connection, or any program."""

from __future__ import annotations

import inspect
import os
import shlex
import signal
from typing import Any, Unpack

import pandas as pd
from traitlets import Bool

from nbflow.connections import urls
from nbflow.connections.base import Connection
from nbflow.connections.credentials import protect_arguments, protect_written
from nbflow.connections.database import Database
from nbflow.connections.http import READS, Http
from nbflow.connections.programs import run_program
from nbflow.connections.smtp import Smtp
from nbflow.connections.storage import Storage
from nbflow.engine.context import StepContext
from nbflow.errors import ActionError, DataError, FlowError, plural, suggest
from nbflow.language.secrets import mask
from nbflow.language.templates import Value, is_template, literal
from nbflow.language.views import describe, to_text
from nbflow.model.plan import Node
from nbflow.model.settings import Connected, Name, Property, Setting, Template, Templates, Text
from nbflow.model.step import Common, Step
from nbflow.steps.paths import render_path
from nbflow.tables.frames import show_value

_SHOWN_OUTPUT = 2000


class _Arguments(Templates):
    def compile(self, value: Any, node: Node) -> Any:
        given = dict(value or {})
        if isinstance(given.get("sql"), str):
            given["sql"] = literal(given["sql"])
        return super().compile(given, node)


class Action(Step):
    """Call an action of any connection, your own too. ``into`` gets what it returns.

    Each of ``parameters`` is a value, a template or a function, except ``sql``, which is never a template. A
    parameter that takes a table may name a property.

    Example::

        nf.Action("inbox", "list", {"pattern": "*.csv"}, into="files")
        nf.Action("inbox", "move", {"path": "{{ input.files[0].path }}", "to": "done/latest.csv"})
    """

    connection = Connected(Connection, required=True, help="The connection, or its key in the flow's.")
    action = Name(required=True, help="The action to call.")
    parameters = _Arguments(help="The action's parameters, by name.")
    into = Property(help="The property that gets the result.")

    family = "network"

    def __init__(
        self,
        connection: Connection | str,
        action: str,
        parameters: dict[str, Any] | None = None,
        into: str | None = None,
        **common: Unpack[Common],
    ) -> None:
        protect_written(parameters)
        super().__init__(connection, action, parameters, into, **common)

    def summary(self) -> str:
        return str(self.action)

    def is_write(self, node: Node) -> bool:
        connection, given = node.compiled["connection"], self.parameters or {}
        if isinstance(connection, Http) and self.action == "request":
            has_body = given.get("json") is not None or given.get("body") is not None
            method = given.get("method") or ("POST" if has_body else "GET")
            return not (isinstance(method, str) and method.upper() in READS)
        return bool(connection.actions().get(self.action, True))

    def check(self, node: Node) -> None:
        connection, given = node.compiled["connection"], node.compiled["parameters"]
        kind, actions = type(connection).__name__, connection.actions()
        if self.action not in actions:
            unmarked = not self.action.startswith("_") and self.action in vars(type(connection))
            fix = "Mark the method with @nf.action." if unmarked else suggest(self.action, actions)
            raise FlowError(f"{kind} has no action {self.action!r}. {fix}")
        method = getattr(connection, self.action)
        if inspect.iscoroutinefunction(inspect.unwrap(method)):
            raise FlowError(f"{kind}.{self.action} is async. Make it a plain method, or await it in a Python step.")
        taken = inspect.signature(method).parameters.values()
        names = [each.name for each in taken if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
        if not any(each.kind is each.VAR_KEYWORD for each in taken):
            for name in (name for name in given if name not in names):
                paged = isinstance(connection, Http) and name in ("rows", "next_page", "table", "batch_size")
                fix = "Use HttpRequest for pages and batches." if paged else suggest(name, names)
                raise FlowError(f"{kind}.{self.action} has no parameter {name!r}. {fix}")
        for each in taken:
            if each.name in names and each.default is each.empty and each.name not in given:
                raise FlowError(f"{kind}.{self.action} needs the parameter {each.name!r}.")

    def preview(self, ctx: StepContext) -> str:
        connection = ctx.compiled["connection"]
        shown = ", ".join(
            f"{name}={urls.shown(value) if name == 'url' and isinstance(value, str) else _brief(value)}"
            for name, value in self._arguments(ctx).items()
        )
        return f"would have called {type(connection).__name__}.{self.action}({shown})"

    def run(self, ctx: StepContext) -> None:
        arguments = self._arguments(ctx)
        connection = ctx.connection(ctx.compiled["connection"])
        result = getattr(connection, self.action)(**arguments)
        if inspect.isgenerator(result):
            result = list(result)  # Until now, none of it has run.
        if isinstance(connection, Database | Storage) and self.action in ("load", "upload"):
            sent = arguments.get("table", arguments.get("data"))
            ctx.count_sent(len(sent) if isinstance(sent, pd.DataFrame | list) else 0)
        if self.into:
            ctx.put(self.into, result)
        outcome = "is done" if result is None else f"gave {_brief(result)}"
        ctx.say(f"{type(connection).__name__}.{self.action} {outcome}.")

    def _arguments(self, ctx: StepContext) -> dict[str, Any]:
        return {name: self._argument(ctx, name, value) for name, value in ctx.compiled["parameters"].items()}

    def _argument(self, ctx: StepContext, name: str, value: Value) -> Any:
        connection, scope = ctx.compiled["connection"], ctx.scope()
        if isinstance(connection, Storage) and name in ("path", "to") and not value.constant:
            return render_path(value, scope)
        if isinstance(connection, Http) and name == "url":
            return value.render_text(scope, urls.escape)
        if isinstance(connection, Smtp) and name == "attach" and isinstance(value.source, dict):
            return {
                file: ctx.input[content] if _is_name(value.source[file]) else content
                for file, content in value.render(scope).items()
            }
        if _is_name(value.source):
            parameter = inspect.signature(getattr(connection, self.action)).parameters.get(name)
            takes_table = _takes_table(parameter) if parameter else False
            if takes_table and (isinstance(connection, Database) or value.source in ctx.input):
                return ctx.input[value.source]
        return value.render(scope)


class _Argv(Template):
    info_text = "a list of arguments, such as ['gzip', '-k', 'members.csv'] (there is no shell)"

    def accepts(self, value: Any) -> bool:
        return (isinstance(value, list | tuple) and bool(value)) or is_template(value) or callable(value)


class _Encoding(Setting):
    info_text = "the name of an encoding, such as 'utf-8' or 'cp1252'"

    def accepts(self, value: Any) -> bool:
        try:
            "".encode(value)
        except (LookupError, TypeError):
            return False
        return True


class Command(Step):
    """Run a program, with no shell. ``into`` gets ``{"status", "stdout", "stderr"}``; a status other than 0 fails.

    Each item of ``argv`` is one argument, whatever it holds; an item that gives a list is several. A time-out or a
    cancel kills the program and those that it started.

    Example::

        nf.Command(["gpg", "--encrypt", "--recipient", "partner", "--", "{{ input.file }}"], timeout=60)
    """

    argv = _Argv(required=True, help="The program and its arguments.")
    into = Property(help="The property that gets the status and the output.")
    cwd = Text(help="The folder to run it in.")
    env = Templates(help="Environment variables to add. The place for secrets, since others can see arguments.")
    stdin = Template(help="Text or bytes for its input.")
    encoding = _Encoding("utf-8", required=True, help="The encoding of its input and output.")
    writes = Bool(True, help="False if it only reads, so that a dry run runs it.")

    family = "code"

    def __init__(
        self,
        argv: Any,
        *,
        into: str | None = None,
        cwd: Any = None,
        env: dict[str, Any] | None = None,
        stdin: Any = None,
        encoding: str = "utf-8",
        writes: bool = True,
        **common: Unpack[Common],
    ) -> None:
        protect_arguments(argv)
        protect_written(env)
        super().__init__(argv, into, cwd, env, stdin, encoding, writes, **common)

    def summary(self) -> str:
        program = self.argv[0] if isinstance(self.argv, list | tuple) else None
        return os.path.basename(program) if isinstance(program, str) else ""

    def preview(self, ctx: StepContext) -> str:
        return f"would have run {shlex.join(map(mask, self._argv(ctx)))}"

    def run(self, ctx: StepContext) -> None:
        argv, stdin = self._argv(ctx), ctx.render("stdin")
        cwd = None if self.cwd is None else render_path(ctx.compiled["cwd"], ctx.scope())
        env = {name: to_text(value) for name, value in ctx.render("env").items()}
        if not isinstance(stdin, str | bytes | None):
            raise DataError(f"stdin is {describe(stdin)}, not text or bytes. ToCsv turns a table into text.")
        done = run_program(argv, cwd, env, stdin.encode(self.encoding) if isinstance(stdin, str) else stdin or b"")
        stdout, stderr = (output.decode(self.encoding, "replace") for output in (done.stdout, done.stderr))
        for output in filter(str.strip, (stdout, stderr)):
            ctx.log(_end_of(output))
        program, status = os.path.basename(argv[0]), done.returncode
        if status:
            how = f"ended with status {status}" if status > 0 else f"got signal {-status} ({signal.strsignal(-status)})"
            said = _end_of(stderr) or _end_of(stdout)
            raise ActionError(f"{program!r} {how}" + (f":\n{said}" if said else ", and printed nothing."))
        if self.into:
            ctx.put(self.into, {"status": status, "stdout": stdout, "stderr": stderr})
        ctx.say(f"{program!r} ended with status 0.")

    def _argv(self, ctx: StepContext) -> list[str]:
        given = ctx.render("argv")
        if not isinstance(given, list | tuple):
            raise DataError(f"argv gave {describe(given)}, not a list of arguments. There is no shell.")
        items = [each for item in given for each in (item if isinstance(item, list | tuple) else [item])]
        if not items:
            raise DataError("argv gave an empty list, which names no program.")
        for place, item in enumerate(items, 1):
            if item is None or isinstance(item, pd.DataFrame | dict):
                raise DataError(f"item {place} of argv is {describe(item)}, which cannot be an argument.")
        return [os.fsdecode(item) if isinstance(item, bytes) else to_text(item) for item in items]


def _is_name(setting: Any) -> bool:
    """Plain text, and neither a template nor a literal."""
    return type(setting) is str and not is_template(setting)


def _takes_table(parameter: inspect.Parameter) -> bool:
    if parameter.annotation is parameter.empty:
        return parameter.name == "table"
    annotation = str(parameter.annotation)
    return "DataFrame" in annotation or annotation == "Table"


def _brief(value: Any) -> str:
    if isinstance(value, pd.DataFrame):
        return f"a table of {plural(len(value), 'row')}"
    return plural(len(value), "byte") if isinstance(value, bytes) else show_value(value)


def _end_of(output: str) -> str:
    # Masked before it is cut, since half a secret would not be recognised.
    text = mask(output[-100_000:]).strip()
    return text if len(text) <= _SHOWN_OUTPUT else f"...{text[-_SHOWN_OUTPUT:]}"
