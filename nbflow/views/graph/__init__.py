"""The graph of a flow as positions and SVG. It makes no widget, so live views and pictures share it."""
