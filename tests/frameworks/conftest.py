import pytest

from tests.runtime.conftest import no_standin_faults  # noqa: F401


@pytest.fixture(scope="session")
def cupy():
    return pytest.importorskip("cupy")
