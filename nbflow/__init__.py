"""Build, draw, run and inspect data flows in Jupyter."""

from nbflow.api.flow import Flow
from nbflow.api.run import Run
from nbflow.api.workspace import Workspace
from nbflow.connections.base import Connection, action
from nbflow.connections.database import Database
from nbflow.connections.http import Http
from nbflow.connections.imis import Imis
from nbflow.connections.smtp import Smtp
from nbflow.connections.storage import Storage
from nbflow.engine.events import Listener
from nbflow.errors import (
    ActionError,
    DataError,
    ExpressionError,
    FlowError,
    FlowFailed,
    NbflowError,
    NotebookError,
    Raised,
    StepError,
    WorkspaceError,
)
from nbflow.language.secrets import secret
from nbflow.language.templates import literal
from nbflow.model import settings
from nbflow.model.options import Edge, Parameter, Result, Retry
from nbflow.model.step import Step
from nbflow.steps.actions import Action
from nbflow.steps.basics import Log, SetVariables, Wait
from nbflow.steps.blocks import DataFlow, If, Parallel, TryCatch
from nbflow.steps.command import Command
from nbflow.steps.database import Load, Query
from nbflow.steps.files import Read, ToCsv, Upload, Write
from nbflow.steps.gates import FlowControl, Gate, Raise, Stop
from nbflow.steps.http import HttpRequest
from nbflow.steps.imis import FetchIqa
from nbflow.steps.integration import ExecuteIntegration
from nbflow.steps.joins import Lookup, Sql
from nbflow.steps.loops import ForEach, While
from nbflow.steps.mail import Email
from nbflow.steps.python import Python
from nbflow.steps.rows import Check, Filter, RowCount, Select, Split
from nbflow.steps.state import DeltaHash, Manage
from nbflow.views.palette import palette

__all__ = [
    "Action",
    "ActionError",
    "Check",
    "Command",
    "Connection",
    "DataError",
    "DataFlow",
    "Database",
    "DeltaHash",
    "Edge",
    "Email",
    "ExecuteIntegration",
    "ExpressionError",
    "FetchIqa",
    "Filter",
    "Flow",
    "FlowControl",
    "FlowError",
    "FlowFailed",
    "ForEach",
    "Gate",
    "Http",
    "HttpRequest",
    "If",
    "Imis",
    "Listener",
    "Load",
    "Log",
    "Lookup",
    "Manage",
    "NbflowError",
    "NotebookError",
    "Parallel",
    "Parameter",
    "Python",
    "Query",
    "Raise",
    "Raised",
    "Read",
    "Result",
    "Retry",
    "RowCount",
    "Run",
    "Select",
    "SetVariables",
    "Smtp",
    "Split",
    "Sql",
    "Step",
    "StepError",
    "Stop",
    "Storage",
    "ToCsv",
    "TryCatch",
    "Upload",
    "Wait",
    "While",
    "Workspace",
    "WorkspaceError",
    "Write",
    "action",
    "literal",
    "palette",
    "secret",
    "settings",
]
