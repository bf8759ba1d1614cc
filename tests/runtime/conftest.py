import hsa_standin
import pytest


@pytest.fixture(autouse=True)
def no_standin_faults():
    """HIP reports success for a kernel that faults on the stand-in."""
    yield
    assert not hsa_standin.is_active() or hsa_standin.take_faults() == []
