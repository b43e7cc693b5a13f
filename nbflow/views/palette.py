"""The palette: every kind of step, with its help and a snippet to copy."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
import re
import textwrap
from typing import Any

import nbflow.steps
from nbflow.model.settings import Setting
from nbflow.model.step import COMMON, Step, settings_of
from nbflow.views.graph.drawing import emblem
from nbflow.views.html.facts import listing, step_classes
from nbflow.views.html.markup import action, button, note, snippet, style, text
from nbflow.views.html.values import spelt

_CONTROL = ("block", "loop", "gate")
_FAMILIES = (*_CONTROL, "code", "call", "variable", "table", "file", "database", "network")


def palette() -> Any:
    """A widget that lists the components, your own included, each with its help and a snippet to copy.

    Example::

        nf.palette()
    """
    return _Palette().surface.widget


def components() -> list[type[Step]]:
    """The kinds of step that can be used now, by family. Of a class whose cell was run twice, the later one."""
    for module in pkgutil.iter_modules(nbflow.steps.__path__, "nbflow.steps."):
        importlib.import_module(module.name)
    usable = (kind for kind in step_classes() if kind.run is not Step.run and not kind.__name__.startswith("_"))
    latest = {(kind.__module__, kind.__qualname__): kind for kind in usable}
    return sorted(latest.values(), key=lambda kind: ((*_FAMILIES, kind.family).index(kind.family), kind.__name__))


def snippet_of(kind: type[Step]) -> str:
    """The example in its docstring, or else a call with the settings that it needs."""
    if example := re.search(r"Example::\n((?:\n| +.*)+)", _docstring(kind)):
        return textwrap.dedent(example[1]).strip()
    needed = [name for name, trait in settings_of(kind).items() if _is_needed(trait)]
    return f"{'nf.' * _is_ours(kind)}{kind.__name__}({', '.join(f'{name}=...' for name in needed)})"


class _Palette:
    def __init__(self) -> None:
        import ipywidgets

        from nbflow.views.surface import Surface

        self._kinds, self._chosen, self._wanted = components(), 0, ""
        self.surface = surface = Surface("nbf-card nbf-palette", style("base", "data", "palette"))
        search = ipywidgets.Text(placeholder="Search the components", _dom_classes=["nbf-search"])
        surface.listen(search, self._search)
        self._tiles = surface.region("nbf-tiles", choose=self._choose)
        self._help = surface.region("nbf-help")
        surface.fill(surface.box("nbf-halves", surface.box("nbf-column", search, self._tiles), self._help))
        surface.retire_older("palette")
        self._choose(0)

    def _search(self, wanted: str) -> None:
        self._wanted = wanted.strip().casefold()
        found = self._found()
        named = [number for number, kind in found.items() if self._wanted in kind.__name__.casefold()]
        self._choose(next(iter(named or found), self._chosen))

    def _found(self) -> dict[int, type[Step]]:
        numbered = enumerate(self._kinds)
        return {n: kind for n, kind in numbered if self._wanted in f"{kind.__name__} {_docstring(kind)}".casefold()}

    def _choose(self, chosen: int) -> None:
        self._chosen = chosen
        groups = {"Control": "", "Task": ""}
        for number, kind in self._found().items():
            label = f"{emblem(kind.__name__, kind.family, 26)}<span>{text(kind.__name__, 40)}</span>"
            tile = button(label, action("choose", number), "nbf-tile", _paragraphs(kind)[0], on=number == chosen)
            groups["Control" if kind.family in _CONTROL else "Task"] += tile
        markup = "".join(
            f'<h5>{title}</h5><div class="nbf-grid">{tiles}</div>' for title, tiles in groups.items() if tiles
        )
        self._tiles.draw(markup or note("No component mentions that."))
        self._help.draw(_help(self._kinds[chosen]))


def _is_ours(kind: type[Step]) -> bool:
    return kind.__module__.startswith("nbflow.")


def _is_needed(trait: Any) -> bool:
    return isinstance(trait, Setting) and trait.required and trait.default_value is None


def _docstring(kind: type[Step]) -> str:
    """Its own. An inherited one would describe another step."""
    return inspect.cleandoc(kind.__doc__ or "")


def _paragraphs(kind: type[Step]) -> list[str]:
    return [" ".join(part.split()) for part in _docstring(kind).partition("Example::")[0].strip().split("\n\n")]


def _help(kind: type[Step]) -> str:
    own = "" if _is_ours(kind) else f'<span class="nbf-kind">{text(kind.__module__)}</span>'
    prose = "".join(f"<p>{text(paragraph, 3000)}</p>" for paragraph in _paragraphs(kind))
    rows = [
        (text(name), text(trait.help, 500), "needed" if _is_needed(trait) else _default(trait.default_value))
        for name, trait in settings_of(kind).items()
    ]
    specific = [row for row in rows if row[0] not in COMMON]
    return (
        f'<div class="nbf-line">{emblem(kind.__name__, kind.family, 32)}<h4>{text(kind.__name__)}</h4>{own}</div>'
        f"{re.sub('``(.+?)``', lambda code: f'<code>{code[1]}</code>', prose)}{snippet(snippet_of(kind))}"
        f"{listing(specific)}<details><summary>The keywords that every step takes</summary>"
        f"{listing(row for row in rows if row[0] in COMMON)}</details>"
    )


def _default(value: Any) -> str:
    return f"<code>{text(spelt(value, 40))}</code>" if isinstance(value, str | int | float) and value != "" else ""
