"""`help()` on a public name tells of each of its parameters."""

import inspect
import re
from pathlib import Path

import hipgraphs as hg

API = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
MADE_BY_THE_LIBRARY = (hg.Buffer, hg.Device, hg.Executable, hg.Node, hg.Stream, hg.UpdateResult, hg.Verdict)


def public_objects():
    """What the modules export, and the members of those classes that a table row with the class's name lists."""
    for module in (hg, hg.ops, hg.testing):
        for name in module.__all__:
            exported = getattr(module, name)
            yield name, exported
            if inspect.isclass(exported) and not issubclass(exported, Exception):
                rows = "".join(re.findall(rf"^\| `{name}\b.*", API, re.MULTILINE))
                for member in re.findall(rf"`(?:{name}\.)?(\w+)[`(]", rows):
                    found = getattr(exported, member, None)
                    if callable(found) or isinstance(found, property):
                        yield f"{name}.{member}", found


def parameters_of(subject):
    if isinstance(subject, property) or subject in MADE_BY_THE_LIBRARY:
        return []
    if inspect.isclass(subject) and issubclass(subject, Exception):
        return []
    return [name for name in inspect.signature(subject).parameters if name != "self"]


def test_every_public_docstring_names_each_parameter():
    public = dict(public_objects())
    assert {"Graph.kernel", "Kernel.from_binary", "Executable.launch", "Buffer.size", "pack", "graphs"} <= set(public)
    assert [name for name, subject in public.items() if not subject.__doc__] == []
    unnamed = [
        f"{name}({parameter})"
        for name, subject in public.items()
        for parameter in parameters_of(subject)
        if f"`{parameter}`" not in subject.__doc__
    ]
    assert unnamed == []
