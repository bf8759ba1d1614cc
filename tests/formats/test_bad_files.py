"""Damaged, foreign and oversized files."""

import json
import random
import re
import resource
import subprocess
import sys

import pytest

import hipgraphs as hg
from hipgraphs.formats.dumps import from_dump
from hipgraphs.formats.identity import Identities
from hipgraphs.formats.json_reader import from_json
from hipgraphs.formats.json_writer import to_json
from hipgraphs.formats.limits import MAX_FILE_BYTES
from tests.formats.examples import GOLDEN, packed

ODD_VALUES = [
    None, True, -1, 0, 1, 3, 2**31, 2**64, 10**400, 0.5, float("nan"), "", "x", "graph0", "kernel", "memcpy", "|V8",
    "\ud800", [], [[]], [0, 0], [1, 1, 1], ["a", "a"], {}, {"param": "n"}, {"param": "input"}, {"bytes": "00"},
    {"base": "<f4", "shape": [2]}, {"buffer": "x", "dtype": "<f4", "shape": []},
]  # fmt: skip


def survives(read, text):
    """Whether the text is a graph. If it is, all that can be done with a graph works on it."""
    try:
        graph = read(text)
    except hg.FormatError:
        return False
    for driver in ("cuda", "hip"):
        assert str(hg.diff(graph, graph, driver))
    assert hg.draw(graph).svg and to_json(graph, Identities())
    return True


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


def test_fuzzed_json_raises_only_format_errors():
    choose, document = random.Random(1), json.loads(GOLDEN.read_text())
    places, read = list(slots(document)), 0
    for _ in range(400):
        holder, key = choose.choice(places)
        donor, other = choose.choice(places)
        before, holder[key] = holder[key], choose.choice([*ODD_VALUES, *[json.loads(json.dumps(donor[other]))] * 8])
        read += survives(lambda text: from_json(text, {}, {}), json.dumps(document))
        holder[key] = before
    assert 10 < read < 200


def test_fuzzed_dumps_raise_only_format_errors():
    choose, cases, read = random.Random(2), packed("cuda_dumps.jsonl.gz"), 0
    texts = [cases[name]["old"][flags] for name in ("every-node", "every-conditional", "scratch") for flags in "013"]
    odd = ["", "0", "-1", "9" * 30, "9" * 5000, '"', "{", "}", "|", "\\", "\n", "]", "graph_1", "KERNEL", "child", "\0"]
    split = [re.findall(r"\w+|\W", text) for text in texts]
    for _ in range(400):
        words = list(choose.choice(split))
        for _ in range(choose.randint(1, 2)):
            words[choose.randrange(len(words))] = choose.choice([*odd, *choose.choices(words, k=8)])
        read += survives(from_dump, "".join(words))
    assert 30 < read < 370


def test_every_cut_of_a_dump_is_refused_as_cut_off():
    text = packed("cuda_dumps.jsonl.gz")["conditional-6-6"]["old"]["0"].rstrip()
    for length in range(len("digraph"), len(text)):
        with pytest.raises(hg.FormatError, match="cut off"):
            from_dump(text[:length])


def document(graph, **tables):
    return json.dumps({"format": "hipgraphs", "version": 1, "graph": graph, **tables})


def nested(levels, uses, innermost=None, **tables):
    graphs = {str(at): {"nodes": [{"op": "child", "graph": str(at + 1)}] * uses} for at in range(levels)}
    return document(graphs["0"], graphs=graphs | {str(levels): innermost or {"nodes": []}}, **tables)


def nested_dump(levels, uses):
    def cluster(at):
        nodes = (f'"{at}_{use}"[label="{use}\ngraph_{at + 1}"];' for use in range(uses if at < levels else 0))
        return f"subgraph cluster_{at} {{{''.join(nodes)}}}"

    return f"digraph dot {{{''.join(map(cluster, range(levels + 1)))}}}"


TWINS = {"op": "memcpy", **{side: {"buffer": side, "dtype": "|u1", "shape": [4]} for side in ("dst", "src")}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (document({"nodes": []}, version=2), "version 2 of the format"),
        (document({"nodes": [{"op": "empty", "afer": [0]}]}), "node #0: unknown member 'afer'"),
        (document({"nodes": [{"op": "empty", "after": [0]}]}), "cycle"),
        (document({"nodes": [{"op": "empty", "after": [-1]}]}), "a node that is not there"),
        (document({"nodes": [TWINS]}, buffers={"dst": {"bytes": 4}, "src": {"bytes": 4}}), "same members and instance"),
        (document({"nodes": [TWINS]}, buffers={"dst": {"bytes": 3}}), "outside its buffer of 3 bytes"),
        (document(level := {"nodes": [{"op": "child", "graph": "g"}]}, graphs={"g": level}), "holds itself"),
        (GOLDEN.read_text().replace('"name": "axpy"', '"name": "a(); b"'), "is not a kernel's name"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_file_names_its_fault(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(hg.FormatError, match=f"bad.json: .*{cause}"):
        hg.load(tmp_path / "bad.json")


def test_files_past_the_limits_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    complete = {"nodes": [{"op": "empty", "after": list(range(at))} for at in range(100)]}
    files = {
        "limit of 4,000,000 nodes": [
            '{"format": "hipgraphs", "graph": {"nodes": [' + '{"op":"empty"},' * 4_000_001,
            "digraph dot { subgraph cluster_1 {" + '"a"[label=""]' * 4_000_001,
        ],
        "limit of 16,000,000": ["[" + "[]," * 16_000_001, "digraph dot {" + "->" * 16_000_001, nested(13, 2, complete)],
        "limited to 4,000,000 nodes": [nested(60, 2), nested_dump(60, 2)],
        "nested": [nested(101, 1), nested(5000, 1), nested_dump(5000, 1), "[" * 1_000_000],
        "limit of 268,435,456 bytes": [None],
    }
    causes = [cause for cause, texts in files.items() for _ in texts]
    for number, text in enumerate(text for texts in files.values() for text in texts):
        with open(tmp_path / str(number), "w") as file:
            file.write(text) if text else file.truncate(MAX_FILE_BYTES + 1)
    script = f"""
import hipgraphs as hg
for number in range({len(causes)}):
    try:
        hg.load(str(number))
    except hg.FormatError as error:
        print(error)
"""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (500 << 20, 500 << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, preexec_fn=cap, capture_output=True, text=True)
    for path in tmp_path.iterdir():
        path.unlink()
    assert not run.stderr
    for cause, line in zip(causes, run.stdout.splitlines(), strict=True):
        assert cause in line


def test_a_symbol_that_demangles_without_end_stays_mangled():
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    symbol = "_Z1f1pIiiE" + "".join(f"S_IS{digit}_S{digit}_E" for digit in digits)
    text = packed("cuda_dumps.jsonl.gz")["kernel-0-0"]["old"]["0"].replace("_ZN2ns3bigIdLi3EEEvT_", symbol)
    assert from_dump(text).ops[1].kernel.name == symbol
