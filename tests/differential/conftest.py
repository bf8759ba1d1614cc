import os

import pytest

from hipgraphs.testing.worker import Worker


@pytest.fixture(scope="session")
def effort():
    """How many times the usual number of random cases to run."""
    return int(os.environ.get("HIPGRAPHS_TEST_EFFORT", 4 if os.environ.get("CI") else 1))


@pytest.fixture(scope="session")
def _worker(gpu):
    with Worker(gpu.kind) as worker:
        yield worker


@pytest.fixture
def worker(_worker):
    """A child process on each real driver in turn."""
    _worker.without = ()
    _worker.start()
    return _worker
