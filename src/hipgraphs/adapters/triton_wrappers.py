"""What `triton.autotune` and `triton.heuristics` would add to a launch. A graph asks them once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from triton import JITFunction
from triton.runtime import Autotuner, Heuristics

from hipgraphs.errors import ArgumentError, GraphError
from hipgraphs.graph.params import Expression, value_of
from hipgraphs.memory.buffer import Buffer
from hipgraphs.memory.dlpack import name_of


def unwrapped(kernel: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, dict[str, Any], set[str]]:
    """The `triton.jit` function, its keywords, and the arguments that those were worked out from."""
    keywords, pinned = dict(keywords), set[str]()
    while type(kernel) in (Autotuner, Heuristics):
        values = dict(zip(kernel.arg_names, args, strict=False))
        if type(kernel) is Heuristics:
            for name, rule in kernel.values.items():
                keywords[name] = rule(_Watched(values | keywords, pinned))
        else:
            chosen = _tuned(kernel, values | keywords, pinned)
            for name in chosen.keys() & keywords.keys():
                raise ArgumentError(f"{name} is for the autotuner to choose; pass the kernel's .fn to choose it")
            keywords |= chosen
        kernel = kernel.fn
    if type(kernel) is not JITFunction or kernel.pre_run_hooks:
        raise ArgumentError(
            f"this {type(kernel).__name__} is no plain triton.jit function, or has hooks to run at each launch; "
            "pass the compiled kernel that a launch returns"
        )
    return kernel, keywords, pinned


def _tuned(tuner: Any, values: dict[str, Any], pinned: set[str]) -> dict[str, Any]:
    """Tuning runs the kernel, which adding a node must not do."""
    config = tuner.configs[0] if len(tuner.configs) == 1 else _remembered(tuner, values)
    if config is None:
        raise GraphError("it is not tuned for these arguments; launch it once with Triton, or pass its .fn")
    if config.pre_hook:
        raise GraphError("its configuration has a pre_hook, which no graph would run; pass its .fn")
    if tuner.early_config_prune:  # the configuration may be wrong for other sizes
        watched = _Watched(values, pinned)
        for key in values.keys() & set(tuner.keys):
            watched[key]
    return dict(config.all_kwargs())


def _remembered(tuner: Any, values: dict[str, Any]) -> Any:
    """The tuner's key ends in the arrays' dtypes, as their own library spells them."""
    given = {name: value_of(value) for name, value in values.items() if name in tuner.arg_names}
    sizes = tuple(given[key] for key in tuner.keys if key in given)
    dtypes = [_dtype_name(value) for value in given.values() if hasattr(value, "dtype")]
    for key, config in tuner.cache.items():
        if key[: len(sizes)] == sizes and [str(name).rpartition(".")[2] for name in key[len(sizes) :]] == dtypes:
            return config
    return None


def _dtype_name(array: Any) -> str:
    return name_of(array.dtype) if type(array) is Buffer else str(array.dtype).rpartition(".")[2]


class _Watched(Mapping[str, Any]):
    """Arguments by name. Each that is looked at is added to `seen`."""

    def __init__(self, values: dict[str, Any], seen: set[str]) -> None:
        self._values, self._seen = values, seen

    def __getitem__(self, name: str) -> Any:
        value = self._values[name]
        if isinstance(value, Expression) and type(value.value) is not Buffer:
            raise GraphError(f"its constants are worked out from {name}, so that cannot be a Param; pass its .fn")
        self._seen.add(name)
        return value_of(value)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
