"""The pytest plugin. pytest loads it in every project, so it imports nothing more until a test asks for it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pytest

import hipgraphs

if TYPE_CHECKING:
    from hipgraphs.runtime.device import Device


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("hipgraphs").addoption(
        "--hg-device",
        action="append",
        metavar="NAME",
        help="a device for the hg_device fixture, such as hip or cuda:1, which must work; may be repeated "
        "(default: cpu, hip and cuda, skipping those that do not)",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "hg_device_name" in metafunc.fixturenames:
        names = metafunc.config.getoption("hg_device") or ["cpu", "hip", "cuda"]
        metafunc.parametrize("hg_device_name", list(dict.fromkeys(names)), scope="session")


@pytest.fixture(scope="session")
def hg_device(hg_device_name: str, pytestconfig: pytest.Config) -> Iterator[Device]:
    """Each hipgraphs device in turn."""
    try:
        device = hipgraphs.device(hg_device_name)
    except hipgraphs.DeviceError as error:
        if pytestconfig.getoption("hg_device"):
            raise
        pytest.skip(str(error))
    yield device
    device.synchronize()


@pytest.fixture(scope="session")
def assert_updatable() -> Callable[..., None]:
    """`hipgraphs.testing.assert_updatable`."""
    from hipgraphs.testing import assertions

    return assertions.assert_updatable
