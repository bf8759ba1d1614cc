"""The manual's code runs, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import hipgraphs as hg

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- needs: gpu -->\n)?```python\n(.*?)```", re.DOTALL)


def pages_with(text):
    return pytest.mark.parametrize("page", [p for p in PAGES if text in p.read_text()], ids=lambda page: page.name)


def run_page(page, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HIPGRAPHS_DEVICE", kind)
    text, namespace, ran = page.read_text(), {"__name__": "__main__"}, 0
    for block in BLOCK.finditer(text):
        if kind == "cuda" or not block[1]:
            exec(compile("\n" * text.count("\n", 0, block.start(2)) + block[2], str(page), "exec"), namespace)
            ran += 1
    return ran


@pages_with("```python")
@pytest.mark.parametrize("kind", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_code_runs(page, kind, tmp_path, monkeypatch):
    if not run_page(page, kind, tmp_path, monkeypatch):
        pytest.skip("all of this page's code needs an NVIDIA GPU")


@pages_with("](")
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_api_page_has_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text()
    modules = [hg, hg.ops, hg.testing]
    names = [name for module in modules for name in module.__all__ if getattr(module, name)]
    assert [name for name in names if not re.search(rf"`(\w+\.)?{name}\b", page)] == []
