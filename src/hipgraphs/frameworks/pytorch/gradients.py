"""A graph has no autograd history, so a result that needs one is refused."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch

from hipgraphs.errors import CaptureError
from hipgraphs.frameworks.trees import replaced, result_leaves


def without_history(result: Any, differentiated: Collection[int]) -> Any:
    """A loss on which the function itself called `backward` needs its history no more."""
    spent = {}
    for name, value in result_leaves(result, "result", (torch.Tensor,)):
        if isinstance(value, torch.Tensor) and value.grad_fn is not None:
            if not _reaches(value.grad_fn, differentiated):
                raise CaptureError(
                    f"{name} requires grad, and no gradient can flow back through a graph. Call the function under "
                    "torch.no_grad(), detach the result, or put the backward pass inside the function."
                )
            spent[id(value)] = value.detach()
    return replaced(result, lambda leaf: spent.get(id(leaf), leaf)) if spent else result


def _reaches(start: Any, differentiated: Collection[int]) -> bool:
    pending, seen = [start] if differentiated else [], {start}
    while pending:
        if (node := pending.pop())._sequence_nr() in differentiated and not hasattr(node, "variable"):
            return True
        following = {other for other, _ in node.next_functions if other is not None} - seen
        seen |= following
        pending += following
    return False
