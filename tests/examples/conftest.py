import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))  # as when an example is run as a script


@pytest.fixture
def chosen(dev, monkeypatch):
    """Each device in turn, as the one that `hipgraphs.device()` gives."""
    monkeypatch.setenv("HIPGRAPHS_DEVICE", dev.kind)
    return dev
