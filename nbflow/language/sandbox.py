"""Jinja's sandbox, and the rewriting that sends a template's operators, loops and output through nbflow's rules."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Iterable, Mapping, Sized
from typing import Any

from jinja2 import Template, Undefined, nodes, pass_context
from jinja2.runtime import Context, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Cycler, Joiner, Namespace

from nbflow.errors import ExpressionError
from nbflow.language import access, dates, operators
from nbflow.language.filters import FILTERS, TESTS
from nbflow.language.limits import bounded_range, budget
from nbflow.language.secrets import secret
from nbflow.language.views import Unknown, describe, fail, known, to_text, view

GLOBALS: dict[str, Any] = {
    "secret": lambda name: secret(name).reveal(),
    "now": dates.now,
    "today": dates.today,
    "timedelta": dt.timedelta,
    "range": bounded_range,
    "dict": dict,
    "namespace": Namespace,
    "cycler": Cycler,
    "joiner": Joiner,
}
# Where an expression leaves its value, and where the parts that are the same for every row are kept.
RESULT = "__result"
SHARED = "__shared"
# Macros can call themselves, so a call counts against the limit on loops, by about its cost.
_PASSES_PER_CALL = 50


class OwnText(str):
    """Text that the template's author wrote, unlike the values that it inserts."""

    __slots__ = ()

    def __str__(self) -> str:
        return self


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        return access.attribute(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return access.item(obj, argument)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(function, Undefined):
            fail(function)
        if not isinstance(function, Macro | Joiner) and not any(function is each for each in GLOBALS.values()):
            raise ExpressionError(f"templates cannot call {describe(function)}. Use a Python function.")
        budget.loop(_PASSES_PER_CALL if isinstance(function, Macro) else 0)
        return view(context.call(function, *map(known, args), **{name: known(x) for name, x in kwargs.items()}))


def _own(text: str) -> str:
    budget.write(text)
    return OwnText(text)


def _insert(value: Any) -> str:
    text = to_text(value)
    budget.write(text)
    return text


def _each(values: Any) -> Iterable[Any]:
    values = known(values)
    if not isinstance(values, Sized) or not isinstance(values, Iterable):
        raise ExpressionError(f"a for loop needs a table, list or dict, not {describe(values)}.")
    budget.loop(len(values))
    return values if isinstance(values, range | Mapping) else map(view, values)


def _compare(left: Any, *links: Any) -> bool:
    """``links`` holds each comparison's name, right side and rule for missing values, in turn."""
    for at in range(0, len(links), 3):
        if not operators.compare(left, *links[at : at + 3]):
            return False
        left = links[at + 1]
    return True


def _at_run_time(function: Callable[..., Any]) -> Callable[..., Any]:
    """Jinja would run a filter on constants while compiling, unless it takes the context."""
    return pass_context(lambda _, /, *args, **kwargs: function(*args, **kwargs))


# No template can spell these names, so they take none from users.
_INTERNAL: dict[str, Callable[..., Any]] = {
    "@own": _at_run_time(_own),
    "@insert": _at_run_time(_insert),
    "@each": _each,
    "@known": known,
    "@compare": _compare,
    "@calculate": operators.calculate,
    "@negate": operators.negate,
    "@concatenate": operators.concatenate,
    "@slice": lambda owner, *bounds: access.item(owner, slice(*map(known, bounds))),
    "@method": lambda owner, name, /, *args, **kwargs: access.call_method(ENVIRONMENT, owner, name, *args, **kwargs),
    "@is_shared": pass_context(lambda context, key: key in context.parent[SHARED]),
    "@share": pass_context(lambda context, key, value=None: context.parent[SHARED].setdefault(key, value)),
}

ENVIRONMENT = _Sandbox(
    undefined=Unknown,
    optimized=False,
    keep_trailing_newline=True,
    # Jinja cannot turn comments off, so they get marks that no text holds.
    comment_start_string="\0\uffff<",
    comment_end_string=">\uffff\0",
    extensions=["jinja2.ext.loopcontrols"],
)
ENVIRONMENT.globals = {}
ENVIRONMENT.filters = FILTERS | _INTERNAL
ENVIRONMENT.tests = TESTS


def reads_row(node: nodes.Node) -> bool:
    """Whether a part of a template depends on ``this``."""
    if isinstance(node, nodes.Name):
        return node.name == "this"
    return (isinstance(node, nodes.Filter) and node.name == "random") or any(map(reads_row, node.iter_child_nodes()))


def missing_rule(left: nodes.Node, right: nodes.Node, strict: bool) -> str:
    """How a comparison treats missing values. Writing ``none`` in it asks about them."""
    written = [left, right, *(right.items if isinstance(right, nodes.List | nodes.Tuple) else ())]
    if any(isinstance(node, nodes.Const) and node.value is None for node in written):
        return operators.AS_NONE
    if strict:
        return operators.FALSE
    return operators.UNEQUAL if reads_row(left) or reads_row(right) else operators.AS_NONE


def build(tree: nodes.Node, *, strict: bool = False, for_rows: bool = False) -> Template:
    """Compile a template, or an expression that leaves its value in `RESULT`.

    ``strict`` makes every comparison with a missing value false. ``for_rows`` works out the parts that do not
    depend on the row only once, and keeps them in `SHARED`.
    """
    bound = {node.name for node in tree.find_all(nodes.Name) if node.ctx != "load"}
    has_statements = any(not isinstance(node, nodes.Output) for node in tree.find_all(nodes.Stmt))
    rewritten = _Rewriter(strict, bound | {"loop"} if has_statements else bound).visit(tree, for_rows)
    if isinstance(rewritten, nodes.Expr):
        rewritten = nodes.Template([nodes.Assign(nodes.Name(RESULT, "store"), rewritten)])
    return ENVIRONMENT.from_string(rewritten.set_lineno(1).set_environment(ENVIRONMENT))


def _apply(name: str, value: nodes.Node, *args: Any) -> nodes.Filter:
    wrapped = [each if isinstance(each, nodes.Node) else nodes.Const(each) for each in args]
    return nodes.Filter(value, name, wrapped, [], None, None)


class _Rewriter:
    """Makes a new tree, since the parsed one is also compiled to column operations."""

    def __init__(self, strict: bool, bound: set[str]) -> None:
        self._strict = strict
        self._bound = bound

    def visit(self, node: Any, share: bool) -> Any:
        if isinstance(node, list):
            return [self.visit(each, share) for each in node]
        if not isinstance(node, nodes.Node):
            return node
        if share and self._is_shared(node):
            key = nodes.Const(id(node))
            first_time = _apply("@share", key, self.visit(node, False))
            return nodes.CondExpr(_apply("@is_shared", key), _apply("@share", key), first_time)
        if isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr):
            owner, args, *rest = self.visit(
                [node.node.node, node.args, node.kwargs, node.dyn_args, node.dyn_kwargs], share
            )
            return nodes.Filter(owner, "@method", [nodes.Const(node.node.attr), *args], *rest)
        return self._replace(node, type(node)(*[self.visit(value, share) for _, value in node.iter_fields()]))

    def _is_shared(self, node: nodes.Node) -> bool:
        if not isinstance(node, nodes.Filter | nodes.Call | nodes.Getattr | nodes.Getitem) or reads_row(node):
            return False
        # A filter with no value belongs to a {% filter %} block, and the state of a cycler or namespace is per row.
        if any(isinstance(each, nodes.Filter) and each.node is None for each in (node, *node.find_all(nodes.Filter))):
            return False
        names = {each.name for each in node.find_all(nodes.Name)}
        return (
            not names & self._bound
            and (not self._bound or names <= {"input", "now", "today", "secret"})
            and (not self._bound or bool(names))
        )

    def _replace(self, original: Any, node: Any) -> Any:
        match node:
            case nodes.Output():
                node.nodes = [
                    _apply("@own", nodes.Const(part.data))
                    if isinstance(part, nodes.TemplateData)
                    else _apply("@insert", part)
                    for part in node.nodes
                ]
            case nodes.For():
                node.iter = _apply("@each", node.iter)
            case nodes.List():
                node.items = [x if isinstance(x, nodes.Const) else _apply("@known", x) for x in node.items]
            case nodes.Pair():
                node.value = _apply("@known", node.value)
            case nodes.And() | nodes.Or() | nodes.Not():
                pass
            case nodes.BinExpr():
                return _apply("@calculate", node.left, node.operator, node.right)
            case nodes.Neg():
                return _apply("@negate", node.node)
            case nodes.Pos():
                return _apply("@calculate", nodes.Const(0), "+", node.node)
            case nodes.Concat():
                return _apply("@concatenate", *node.nodes)
            case nodes.Getitem(arg=nodes.Slice() as bounds):
                return _apply("@slice", node.node, bounds.start, bounds.stop, bounds.step)
            case nodes.Compare():
                sides = [original.expr, *(link.expr for link in original.ops)]
                links = [
                    (link.op, link.expr, missing_rule(sides[at], sides[at + 1], self._strict))
                    for at, link in enumerate(node.ops)
                ]
                return _apply("@compare", node.expr, *(part for link in links for part in link))
        return node
