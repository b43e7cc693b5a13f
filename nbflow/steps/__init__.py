"""The components, one file a family."""

from nbflow.model.step import Step
from nbflow.steps.python import Python

__all__ = ["Step"]

Step.for_function = Python
