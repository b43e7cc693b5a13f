import pytest

from tests.support.kernel_memory import forget_cache


@pytest.fixture
def new_kernel():
    """Call it to forget all that the cache holds in memory."""
    return forget_cache
