"""What to do when a test needs something that the machine may lack."""

import os

import pytest


def need(found, what):
    """Give ``found`` back. If it is absent, skip the test and name ``what``; with NBFLOW_TEST_ALL=1, fail it."""
    if found:
        return found
    if os.environ.get("NBFLOW_TEST_ALL") == "1":
        pytest.fail(f"needs {what}, and NBFLOW_TEST_ALL=1 allows no skipping", pytrace=False)
    pytest.skip(f"needs {what}")
