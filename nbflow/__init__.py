"""Build, draw, run and inspect data flows in Jupyter."""

import importlib
from typing import Any

_HOMES = {
    "errors": "NbflowError FlowError FlowFailed StepError WorkspaceError",
    "language.secrets": "secret",
    "language.templates": "literal",
    "model.options": "Edge Retry Parameter Result",
    "engine.events": "Listener",
    "model.step": "Step",
    "connections.base": "Connection action",
    "connections.database": "Database",
    "connections.storage": "Storage",
    "connections.http": "Http",
    "connections.smtp": "Smtp",
    "connections.imis": "Imis",
    "steps.blocks": "If Parallel TryCatch DataFlow",
    "steps.gates": "Raise Stop Gate FlowControl",
    "steps.loops": "ForEach While",
    "steps.basics": "SetVariables Wait Log",
    "steps.python": "Python",
    "steps.integration": "ExecuteIntegration",
    "steps.files": "Read Write ToCsv Upload",
    "steps.rows": "Select Filter Split Check RowCount",
    "steps.joins": "Lookup Sql",
    "steps.state": "DeltaHash Manage",
    "steps.database": "Query Load",
    "steps.http": "HttpRequest FetchIqa",
    "steps.mail": "Email",
    "steps.actions": "Action Command",
    "views.palette": "palette",
    "api.flow": "Flow",
    "api.run": "Run",
    "api.workspace": "Workspace",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "settings":
        return importlib.import_module("nbflow.model.settings")
    if name not in _MODULES:
        raise AttributeError(name)
    importlib.import_module("nbflow.steps.python")
    return getattr(importlib.import_module(f"nbflow.{_MODULES[name]}"), name)
