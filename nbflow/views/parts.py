"""The small widgets that the live view is built from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import ipywidgets

from nbflow.views.lettering import clean

Guard = Callable[[Callable[..., None]], Callable[..., None]]
"""Wraps a callback so that it has the view to itself, and its fault is shown."""


def styled(widget: Any, *classes: str) -> Any:
    for name in classes:
        widget.add_class(name)
    return widget


def bar(children: Sequence[Any], *classes: str) -> Any:
    return styled(ipywidgets.HBox(list(children)), "nbv-bar", *classes)


def button(text: str, action: Callable[[], None], *classes: str, **traits: Any) -> Any:
    made = styled(ipywidgets.Button(description=text, **traits), "nbv-button", *classes)
    made.on_click(lambda _: action())
    return made


def reveal(widget: Any, visible: object) -> None:
    widget.layout.display = None if visible else "none"


def span(text: str, *classes: str, colour: str = "") -> str:
    """Masked and escaped text. Jupyter would typeset dollars as mathematics, if not told to leave them."""
    tone = f' style="--nbv-tone:{colour}"' if colour else ""
    return f'<span class="{" ".join(classes)} tex2jax_ignore mathjax_ignore"{tone}>{escape(clean(text))}</span>'


def close_all(*widgets: Any) -> None:
    """Close widgets with all that they hold. Left to itself, each keeps its children, layout and style alive."""
    for widget in widgets:
        close_all(*getattr(widget, "children", ()))
        for part in (widget, widget.layout, getattr(widget, "style", None)):
            if part is not None:
                part.close()
