"""A driver's answers, kept with their cases as compressed JSON lines, to test the checker where the driver is not."""

from __future__ import annotations

import json
import lzma
import os
from collections.abc import Iterator

from hipgraphs.backends.protocol import Answer
from hipgraphs.testing.plans import Case, case_from_json, case_to_json
from hipgraphs.update.result import UpdateResult


def corpus_line(case: Case, answer: Answer) -> str:
    return json.dumps({"case": case_to_json(case), "answer": answer}, separators=(",", ":")) + "\n"


def read_corpus(path: str | os.PathLike[str]) -> Iterator[tuple[Case, Answer]]:
    with lzma.open(path, "rt") as file:
        for entry in map(json.loads, file):
            code, *paths = entry["answer"]
            yield case_from_json(entry["case"]), Answer(UpdateResult(code), *(path and tuple(path) for path in paths))
