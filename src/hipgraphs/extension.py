"""The native hot loops. Without them everything still works, through Python."""

from __future__ import annotations

import importlib
from typing import Any

try:
    native: Any = importlib.import_module("hipgraphs._native")
except ModuleNotFoundError:
    native = None
