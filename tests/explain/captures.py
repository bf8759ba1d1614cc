"""Recorded captures, by name."""

import functools
import gzip
import json
import lzma
import tempfile
from pathlib import Path

import hipgraphs as hg
from tests.formats.examples import captured

TESTS = Path(__file__).parents[1]
BATCHES = (1, 4, 32, 256)


def loaded(text):
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(text)
        file.flush()
        return hg.load(file.name)


def llama_text(batch):
    return lzma.decompress((TESTS / f"explain/data/llama_b{batch}.json.xz").read_bytes()).decode()


@functools.cache
def llama(batch):
    return loaded(llama_text(batch))


@functools.cache
def pytorch():
    """For each family, its graphs by name."""
    with gzip.open(TESTS / "interop/data/pytorch.jsonl.gz", "rt") as lines:
        families = list(map(json.loads, lines))
    return {family["family"]: {name: loaded(text) for name, text in family["files"].items()} for family in families}


def dumped(name):
    return loaded(captured()[name]["old"]), loaded(captured()[name]["new"])


def fits(text):
    lines = text.split("\n")
    return len(lines) <= 24 and max(map(len, lines)) <= 120


def top(verdict):
    return "\n".join(str(verdict).splitlines()[:8])
