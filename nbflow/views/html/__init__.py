"""Steps, values and runs as HTML. It makes no widget, so the panel and the reports share it."""
