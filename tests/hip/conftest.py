from tests.runtime.conftest import no_standin_faults  # noqa: F401
