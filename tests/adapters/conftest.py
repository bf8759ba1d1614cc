from tests.interop.conftest import cuda, cupy, no_standin_faults, torch  # noqa: F401
