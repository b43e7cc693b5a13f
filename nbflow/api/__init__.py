"""The public Flow, Run and Workspace, which wire the rest together."""

import nbflow.steps  # noqa: F401  It lets a bare function stand for a step.
