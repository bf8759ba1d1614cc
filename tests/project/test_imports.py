"""No module needs itself, however far round, and none reaches another through `importlib`."""

import re
from pathlib import Path

import networkx
import pytest

SOURCE = Path(__file__).parents[2] / "src" / "hipgraphs"


def test_there_is_no_import_cycle():
    graph = pytest.importorskip("grimp").build_graph("hipgraphs", exclude_type_checking_imports=True, cache_dir=None)
    imports = networkx.DiGraph((a, b) for a in graph.modules for b in graph.find_modules_directly_imported_by(a))
    assert len(imports) > 100
    assert [sorted(group) for group in networkx.strongly_connected_components(imports) if len(group) > 1] == []


def test_only_packages_import_their_own_parts_by_name():
    by_name = re.compile(r'import_module\(f?"hipgraphs\.(?!_native)')
    assert [path.name for path in SOURCE.rglob("*.py") if by_name.search(path.read_text())] == ["__init__.py"] * 2
