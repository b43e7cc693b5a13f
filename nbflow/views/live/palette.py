"""The palette's widget: a tile for each kind of step and connection, and the help of the chosen one."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

import ipywidgets

from nbflow.model.step import COMMON, Step, settings_of
from nbflow.views.graph.drawing import emblem
from nbflow.views.html.facts import listing
from nbflow.views.html.markup import action, button, note, snippet, text
from nbflow.views.html.previews import short_repr
from nbflow.views.palette import (
    CONTROL,
    Component,
    components,
    connections,
    docstring_of,
    family_of,
    is_needed,
    is_ours,
    own_settings,
    search,
    snippet_of,
)
from nbflow.views.surface import Surface
from nbflow.views.theme import style


class Palette:
    def __init__(self) -> None:
        self._kinds: list[Component] = [*components(), *connections()]
        self._found, self._chosen = self._kinds, 0
        self.surface = surface = Surface("nbf-card nbf-palette", style("base", "data", "palette"))
        field = ipywidgets.Text(placeholder="Search the components", _dom_classes=["nbf-search"])
        surface.listen(field, self._search)
        self._tiles = surface.region("nbf-tiles", choose=self._choose)
        self._help = surface.region("nbf-help")
        surface.fill(surface.box("nbf-halves", surface.box("nbf-column", field, self._tiles), self._help))
        surface.retire_older("palette")
        self._choose(0)

    def _search(self, query: str) -> None:
        self._found = search(self._kinds, query)
        self._choose(self._kinds.index(self._found[0]) if self._found else self._chosen)

    def _choose(self, chosen: int) -> None:
        self._chosen = chosen
        groups: defaultdict[str, str] = defaultdict(str)  # The best match comes first, with its group.
        for kind in self._found:
            number, family = self._kinds.index(kind), family_of(kind)
            label = f"{emblem(kind.__name__, family, 26)}<span>{text(kind.__name__, 40)}</span>"
            tile = button(label, action("choose", number), "nbf-tile", _paragraphs(kind)[0], on=number == chosen)
            groups["Connection" if family == "connection" else "Control" if family in CONTROL else "Task"] += tile
        markup = "".join(f'<h5>{title}</h5><div class="nbf-grid">{tiles}</div>' for title, tiles in groups.items())
        self._tiles.draw(markup or note("No component mentions that."))
        self._help.draw(_help(self._kinds[chosen]) if self._found else "")


def _paragraphs(kind: Component) -> list[str]:
    return [" ".join(part.split()) for part in docstring_of(kind).partition("Example::")[0].strip().split("\n\n")]


def _help(kind: Component) -> str:
    own = "" if is_ours(kind) else f'<span class="nbf-kind">{text(kind.__module__)}</span>'
    prose = "".join(f"<p>{text(paragraph, 3000)}</p>" for paragraph in _paragraphs(kind))
    snippets = zip(["Before the flow", "In its list of steps"], snippet_of(kind), strict=True)
    markup = (
        f'<div class="nbf-line">{emblem(kind.__name__, family_of(kind), 32)}<h4>{text(kind.__name__)}</h4>{own}</div>'
        + re.sub("``(.+?)``", lambda code: f"<code>{code[1]}</code>", prose)
        + "".join(f"<h5>{title}</h5>{snippet(code)}" for title, code in snippets if code)
    )
    if not issubclass(kind, Step):
        return markup
    common = {name: trait for name, trait in settings_of(kind).items() if name in COMMON}
    summary = "<summary>The keywords that every step takes</summary>"
    return f"{markup}{_settings(own_settings(kind))}<details>{summary}{_settings(common)}</details>"


def _settings(traits: dict[str, Any]) -> str:
    return listing(
        (text(name), text(trait.help, 500), "needed" if is_needed(trait) else _default(trait.default_value))
        for name, trait in traits.items()
    )


def _default(value: Any) -> str:
    return f"<code>{text(short_repr(value, 40))}</code>" if isinstance(value, str | int | float) and value != "" else ""
