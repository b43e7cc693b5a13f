"""What every view that is made of widgets needs from ipywidgets."""

from __future__ import annotations

from typing import Any

import ipywidgets


def reveal(widget: Any, shown: object) -> None:
    """Show or hide a widget. A hidden one keeps what was typed in it."""
    widget.layout.display = None if shown else "none"


def style_widget(css: str) -> Any:
    """A style sheet that holds for as long as the widget lives."""
    return ipywidgets.HTML(f"<style>{css}</style>", layout={"display": "none"})


def close_widgets(root: Any) -> None:
    """Close a widget with all that it holds. ipywidgets would keep its children, layout and style for ever."""
    parts = (*getattr(root, "children", ()), getattr(root, "layout", None), getattr(root, "style", None))
    root.close()
    for part in parts:
        if isinstance(part, ipywidgets.Widget):
            close_widgets(part)
