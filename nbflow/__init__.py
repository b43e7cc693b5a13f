"""Build, draw, run and inspect data flows in Jupyter."""

import lazy_loader

# The public names are those of __init__.pyi. Each is imported on first use, so a flow pays only for its own steps.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# Steps that other tools have, and what does their work here.
_INSTEAD = {
    **dict.fromkeys(("Join", "Merge"), "nf.Lookup adds columns from another table, and nf.Sql does any other join."),
    **dict.fromkeys(
        ("Sort", "GroupBy", "Aggregate", "Distinct", "Union", "Concat", "Pivot"),
        "Use nf.Sql, or a pandas function as a step: nf.Python(function, into=...).",
    ),
}


def __getattr__(name: str) -> object:
    if name in _INSTEAD:
        raise AttributeError(f"nbflow has no step {name}. {_INSTEAD[name]} nf.palette() lists the steps.")
    return _load(name)
