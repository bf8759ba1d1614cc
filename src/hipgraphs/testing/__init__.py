"""Tools for testing graphs, and the checker. pytest imports this package at start-up, so names load on first use."""

import importlib
from typing import TYPE_CHECKING

_MODULES = {
    "assert_updatable": "assertions",
    "buffers": "strategies",
    "graph_pairs": "strategies",
    "graphs": "strategies",
    "mutations": "strategies",
    "node_changes": "strategies",
    "nodes": "strategies",
}

if TYPE_CHECKING:
    from hipgraphs.testing.assertions import assert_updatable as assert_updatable
    from hipgraphs.testing.strategies import buffers as buffers
    from hipgraphs.testing.strategies import graph_pairs as graph_pairs
    from hipgraphs.testing.strategies import graphs as graphs
    from hipgraphs.testing.strategies import mutations as mutations
    from hipgraphs.testing.strategies import node_changes as node_changes
    from hipgraphs.testing.strategies import nodes as nodes
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'hipgraphs.testing' has no attribute {name!r}")
        return getattr(importlib.import_module(f"hipgraphs.testing.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = list(_MODULES)
