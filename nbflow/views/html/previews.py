"""Any value as readable HTML of a bounded size: text as it is, and JSON as a tree that folds."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import pandas as pd

from nbflow.core import table
from nbflow.core.errors import NbflowError, plural
from nbflow.core.figures import ReportPage, image_html, is_figure, shows_secret
from nbflow.core.pipeline import Ambiguous, Appended, Entry, Withheld
from nbflow.core.secrets import mask
from nbflow.core.values import plain
from nbflow.views.html.markup import note, shorten, text

MAX_TEXT_LENGTH = 10_000
MAX_NODES = 200
_MAX_FIGURES = 8
_MAX_ITEMS = 50
_MAX_DEPTH = 20
_OPEN_DEPTH = 2
_CONTAINERS = (Mapping, list, tuple, set, frozenset)


def value_html(value: Any, longest: int = MAX_TEXT_LENGTH, nodes: int = MAX_NODES) -> str:
    """Render a value that is not shown as a table."""
    if is_visual(value):
        return visual_html(value)
    if isinstance(value, _CONTAINERS):
        return f'<div class="nbf-tree">{_Tree(nodes).node("", value, 0)}</div>'
    if isinstance(value, bytes | bytearray):
        value = value.decode(errors="replace")
    whole = value if isinstance(value, str) else _scalar(value)
    rest = note(f"These are the first {longest:,} of {len(whole):,} characters.") if len(whole) > longest else ""
    return f'<pre class="nbf-text">{text(whole, longest) or "<i>empty text</i>"}</pre>{rest}'


def is_visual(value: Any) -> bool:
    """Return whether a value is a report, a figure, or a list that starts with a figure."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(value, ReportPage) or is_figure(first)


def visual_html(value: Any) -> str:
    """Return a report or figures as they look, with no need of a style sheet."""
    if isinstance(value, ReportPage):
        return value.masked().body
    if isinstance(value, list | tuple):
        rest = note(f"These are the first {_MAX_FIGURES} of {len(value):,}.") if len(value) > _MAX_FIGURES else ""
        return "".join(map(value_html, value[:_MAX_FIGURES])) + rest
    try:
        if shows_secret(value):
            return note("This figure is not shown, since a secret is in its text.")
        return f'<div class="nbf-figure">{image_html(value, "A figure")}</div>'
    except NbflowError as error:
        return note(error)


def one_line(value: Any, limit: int) -> str:
    """Return the masked start of a value, not yet escaped. The work does not grow with its length."""
    return _line([value] if isinstance(value, str) else _pieces(value), limit)


def short_repr(value: Any, limit: int) -> str:
    """Return what ``one_line`` does, but with text in quotes."""
    return _line(_pieces(value), limit)


def _line(pieces: Iterable[str], limit: int) -> str:
    line = ""
    for piece in pieces:
        line += mask(piece)
        if len(line) > limit:
            break
    return shorten(line, limit).replace("\r", "␍").replace("\n", "↵")


def kind_of(value: Any) -> str:
    """Describe a value's kind and size in a few words."""
    if (table_kind := table.kind_of(value)) is not None:
        return size_of(shape) if (shape := table.shape_of(value)) else table_kind.label
    if type(value) is Withheld:
        return "withheld"
    if isinstance(value, ReportPage) or is_figure(value):
        return "report" if isinstance(value, ReportPage) else "figure"
    for kinds, unit in ((str, "character"), ((bytes, bytearray), "byte"), (Mapping, "key"), (_CONTAINERS, "item")):
        if isinstance(value, kinds):
            return plural(len(value), unit)
    return "none" if value is None else type(value).__name__


def size_of(shape: tuple[int, int]) -> str:
    return f"{shape[0]:,} \N{MULTIPLICATION SIGN} {shape[1]:,}"


def glance(write: Entry) -> str:
    """Describe a property's kind and size, without loading it."""
    if isinstance(write, Ambiguous):
        return "ambiguous"
    if isinstance(write, Appended) and not write.shape:
        return plural(sum(part.shape[0] for part in (write.base, *write.parts) if part and part.shape), "row")
    return size_of(write.shape) if write.shape else kind_of(write.get()) if write.held else ""


def _scalar(value: Any) -> str:
    value = plain(value)
    if isinstance(value, ReportPage) or is_figure(value):
        return f"a {kind_of(value)}"
    if isinstance(value, str):
        # Masked first, since quoting would change how a secret is spelt.
        return f'"{mask(value)}"'
    if table.is_frame(value):
        return f"a table of {kind_of(value)}" if table.shape_of(value) else f"a {kind_of(value)}"
    if table.is_table(value) or isinstance(value, pd.Index):
        # pandas would cut long text, and with it a secret, before it could be masked.
        return f"a column of {plural(len(value), 'value')}"
    if type(value) is Withheld:
        return "withheld in this dry run"
    try:
        return str(value) if isinstance(value, dt.date | dt.time | dt.timedelta) else _own_words(value)
    except Exception as fault:
        return f"<{type(value).__name__}, which cannot be shown: {type(fault).__name__}>"


def _own_words(value: Any) -> str:
    return repr(value) if isinstance(value, bytes | bytearray | BaseException) else str(value)


def _items(value: Any) -> Iterator[tuple[Any, Any]]:
    return iter(value.items()) if isinstance(value, Mapping) else enumerate(value)


def _pieces(value: Any, depth: int = 0) -> Iterator[str]:
    if not isinstance(value, _CONTAINERS):
        yield _scalar(value)
        return
    keyed = isinstance(value, Mapping)
    yield "{" if keyed else "["
    if depth == _MAX_DEPTH:
        yield "…"
    else:
        for number, (key, item) in enumerate(_items(value)):
            yield f"{', ' if number else ''}{f'{key}: ' if keyed else ''}"
            yield from _pieces(item, depth + 1)
    yield "}" if keyed else "]"


class _Tree:
    """Draws nodes until its allowance is used up, and says how many it left out."""

    def __init__(self, nodes: int) -> None:
        self._left = nodes

    def node(self, label: str, value: Any, depth: int) -> str:
        self._left -= 1
        if not isinstance(value, _CONTAINERS) or not value or depth == _MAX_DEPTH or self._left <= 0:
            kind = "nbf-string" if isinstance(value, str) else "nbf-constant"
            return f'<div>{label}<span class="{kind}">{text(short_repr(value, 160))}</span></div>'
        children = []
        for key, item in islice(_items(value), _MAX_ITEMS if depth else None):
            if self._left <= 0:
                break
            children.append(self.node(f"<b>{text(key, 60)}</b>", item, depth + 1))
        if rest := len(value) - len(children):
            children.append(f"<div><i>and {rest:,} more</i></div>")
        opened = " open" * (depth < _OPEN_DEPTH)
        return f"<details{opened}><summary>{label}<i>{kind_of(value)}</i></summary>{''.join(children)}</details>"
