"""Build, draw, run and inspect data flows in Jupyter."""

import lazy_loader

# The public names are those of __init__.pyi. Each is imported on first use, so a flow pays only for its own steps.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
