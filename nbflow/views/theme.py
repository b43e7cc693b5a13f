"""Colours and style sheets. The graph is drawn once, in light colours; a filter turns it for a dark theme."""

from __future__ import annotations

from urllib.parse import quote

FONT = "Helvetica, Arial, sans-serif"
INK, FAINT, LINE, PAPER, GROUND = "#1b2333", "#5d687c", "#b3bccb", "#ffffff", "#f8f9fc"
ACCENT, NOTE = "#2563eb", "#e8b400"

STATUS_COLOURS = {
    "pending": "#8a94a6",
    "running": ACCENT,
    "paused": "#d97706",
    "succeeded": "#1f9d5b",
    "warning": "#d97706",
    "failed": "#dc2f3c",
    "skipped": "#8a94a6",
    "cancelled": "#5d687c",
}
STATUS_MARKS = {
    "pending": "○",
    "running": "▸",
    "paused": "‖",
    "succeeded": "✓",
    "warning": "!",
    "failed": "✗",
    "skipped": "-",
    "cancelled": "⊘",
}
TRACE_COLOURS = {"appeared": "#1f9d5b", "changed": "#8b3fd9", "dropped": "#dc2f3c"}

# Red and green are left to the statuses.
_FAMILY_COLOURS = {
    "table": "#4450ce",
    "file": "#0b86c4",
    "database": "#0d8a96",
    "network": "#7a35cc",
    "code": "#2f6fb3",
    "gate": "#dd8500",
    "variable": "#b02f8e",
    "call": "#e0661b",
}


def family_colour(family: str) -> str:
    return _FAMILY_COLOURS.get(family, "#55627a")


def tint(colour: str, share: float) -> str:
    """That share of ``colour``, on white."""
    return "#" + "".join(f"{round(255 - (255 - channel) * share):02x}" for channel in bytes.fromhex(colour[1:]))


# A canvas cannot read the theme's variables, and the kernel cannot learn the theme. This matrix turns light to dark
# and keeps hues. It weighs the channels more evenly than CSS's invert and hue-rotate,
# which would turn yellow to brown.
_DARKEN = quote(
    '<svg xmlns="http://www.w3.org/2000/svg"><filter id="dark" color-interpolation-filters="sRGB"><feColorMatrix '
    'values=".4 -.76 -.49 0 .96  -.55 .19 -.49 0 .965  -.55 -.76 .46 0 .98  0 0 0 1 0"/></filter></svg>'
)

CSS = f"""
.nbv {{ --nbv-line: color-mix(in srgb, var(--jp-ui-font-color1) 14%, transparent);
  border: 1px solid var(--nbv-line); border-radius: 10px; background: var(--jp-layout-color1); overflow: hidden;
  color: var(--jp-ui-font-color1); font-family: var(--jp-ui-font-family); width: 100%; margin: 2px 0; }}
.nbv > *, .nbv-graph > * {{ margin: 0; flex: none; }}
.nbv-bar {{ align-items: center; flex-wrap: wrap; gap: 4px 6px; padding: 7px 12px; overflow: visible; }}
.nbv-bar > * {{ margin: 0; }}
.nbv-ruled {{ border-top: 1px solid var(--nbv-line); }}
.nbv-grow {{ flex: 1 1 200px; min-width: 0; }}
.nbv-bar .widget-html-content, .nbv-notice .widget-html-content {{ line-height: 1.5; overflow-wrap: anywhere; }}
.nbv-title {{ font-size: 15px; font-weight: 600; margin-right: 8px; }}
.nbv-faint {{ color: var(--jp-ui-font-color2); font-size: 12px; }}
.nbv-status {{ border-radius: 11px; padding: 2px 10px; margin-right: 8px; font-size: 12px; font-weight: 600;
  white-space: nowrap; color: color-mix(in srgb, var(--nbv-tone) 80%, var(--jp-ui-font-color0));
  background: color-mix(in srgb, var(--nbv-tone) 15%, transparent); }}
.nbv-line {{ display: block; padding: 6px 12px; border-left: 3px solid var(--nbv-tone); font-size: 12.5px;
  background: color-mix(in srgb, var(--nbv-tone) 10%, transparent); }}
.nbv .nbv-button {{ width: auto; height: 28px; line-height: 26px; padding: 0 11px; border-radius: 6px;
  font-size: 12.5px; border: 1px solid var(--nbv-line); background: var(--jp-layout-color1); color: var(--jp-ui-font-color1); }}
.nbv .nbv-button:is(:hover, :focus, :active):enabled {{ box-shadow: none; outline: none; border-color: {ACCENT}; }}
.nbv .nbv-button i {{ font-size: 11px; }}
.nbv .nbv-primary, .nbv .nbv-primary:active {{ background: {ACCENT}; border-color: {ACCENT};
  color: #fff; font-weight: 600; }}
.nbv .nbv-small {{ height: 24px; line-height: 22px; padding: 0 8px; font-size: 12px; }}
.nbv .nbv-crumb {{ border-color: transparent; color: var(--jp-content-link-color); padding: 0 4px; max-width: 260px; }}
.nbv .nbv-crumb:disabled {{ color: var(--jp-ui-font-color1); font-weight: 600; opacity: 1; }}
.nbv-crumb + .nbv-crumb::before {{ content: "/"; margin-right: 10px; color: var(--jp-ui-font-color2); }}
.nbv .nbv-breakpoint i {{ color: {STATUS_COLOURS["failed"]}; }}
.nbv-timeline {{ padding: 8px 12px; }}
.nbv .nbv-drawer > .nbf-panel {{ border: 0; border-radius: 0; margin: 0; }}
.nbv-fields {{ gap: 6px 18px; }}
.nbv .nbv-field {{ width: auto; }}
.nbv .nbv-field .widget-label {{ width: auto; max-width: none; font-size: 12px; color: var(--jp-ui-font-color2); }}
.nbv .nbv-field :is(input:not([type=checkbox]), select) {{ width: 140px; flex: none; border-radius: 6px;
  border-color: var(--nbv-line); }}
.nbv .nbv-field select {{ appearance: auto; background-image: none; padding-right: 4px; }}
.nbv .nbv-field input[type=number] {{ width: 90px; }}
.nbv-stage {{ background: radial-gradient(#e6eaf1 1px, transparent 1.2px) 0 0 / 18px 18px, {GROUND};
  overflow: hidden; }}
.nbv-stage .custom-widget, .nbv-stage .custom-widget:hover {{ height: 100%; margin: 0; border: 0; background: none;
  resize: none; overflow: hidden; cursor: pointer; }}
/* Cytoscape remembers where it is on the page until an animation ends, and output above it may have moved it. */
.nbv-stage:hover {{ animation: nbv-wake 1ms; }}
@keyframes nbv-wake {{ to {{ opacity: 1; }} }}
.nbv-legend span {{ white-space: nowrap; display: inline-block; margin-right: 9px; font-size: 11px;
  color: var(--jp-ui-font-color2); }}
.nbv-legend svg {{ vertical-align: -3px; margin-right: 3px; }}
body[data-jp-theme-light="false"] .nbv-stage {{ filter: url("data:image/svg+xml,{_DARKEN}#dark"); }}
/* Safari takes no filter from a URL. */
@supports (background: -webkit-named-image(i)) {{
  body[data-jp-theme-light="false"] .nbv-stage {{ filter: invert(0.9) hue-rotate(180deg); }}
}}
"""
