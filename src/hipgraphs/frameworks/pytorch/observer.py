"""Running a trace's operators under a capture, and noting the nodes and the memory of each."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import torch

from hipgraphs.frameworks.graphs.capture import Recording
from hipgraphs.frameworks.pytorch import private
from hipgraphs.frameworks.pytorch.allocations import Allocations, Traffic, blocks
from hipgraphs.frameworks.pytorch.bypasses import COMPILED
from hipgraphs.frameworks.pytorch.operators import Operator, operands, operator_of, preparing, tensors_in
from hipgraphs.frameworks.pytorch.trace import TracedOp
from hipgraphs.graph.origin import Origin
from hipgraphs.memory.ranges import Ranges

_NUMBERS = (bool, int, float, complex, str, type(None))


class Observer:
    """With no `allocations` it notes only where each node came from, which is all that a plain chain needs."""

    def __init__(self, recording: Recording, device: Any, allocations: Allocations | None, traffic: Traffic) -> None:
        self._recording, self._device, self._allocations, self.traffic = recording, device, allocations, traffic

    def run(self, op: TracedOp, args: list[Any], kwargs: dict[str, Any]) -> Any:
        self._recording.running = op.origin
        launches = not op.operator.only_allocates and any(0 not in form[0] for _, _, form in op.made)
        if self._allocations is None:
            result = op.function(*args, **kwargs)
            self._recording.end_op(op.origin, launches=launches and op.operator.name != COMPILED)
            return result
        if op.operator.name == COMPILED:
            with self._looking_inside(op.origin):
                return op.function(*args, **kwargs)
        given = operands(op.operator, args, kwargs)
        given += [(t, True) for t in tensors_in(list(kwargs.values())) if op.operator.name.startswith("triton.")]
        return self.observe(op.operator, op.origin, given, lambda: op.function(*args, **kwargs))

    def observe(
        self, operator: Operator, origin: Origin, given: list[tuple[Any, bool]], call: Callable[[], Any]
    ) -> Any:
        assert self._allocations is not None
        result = call()
        operation = self._recording.end_op(origin, known=operator.known, preparing=preparing(operator, given))
        inputs = {tensor.untyped_storage() for tensor, _ in given}
        made = [tensor for tensor in tensors_in(result) if tensor.untyped_storage() not in inputs]
        storages = []
        for tensor, written in (*given, *((tensor, True) for tensor in made)):
            if tensor.is_cuda and (storage := tensor.untyped_storage()).nbytes():
                storages.append(storage)
                operation.accesses.append((storage.data_ptr(), storage.data_ptr() + storage.nbytes(), written))
        self._allocations.close(operation, storages, [tensor.untyped_storage() for tensor in made])
        return result

    def close_gap(self) -> None:
        """Compiled code allocates between its kernels."""
        assert self._allocations is not None
        self._allocations.close(self._recording.end_op())

    @contextlib.contextmanager
    def _looking_inside(self, origin: Origin) -> Iterator[None]:
        thread = threading.get_ident()

        def wrap(launch: Callable[..., Any]) -> Callable[..., Any]:
            def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
                if threading.get_ident() != thread:
                    return launch(kernel, *args, **kwargs)
                name, names = kernel.fn.__name__, [*kernel.triton_meta["signature"], *[""] * len(args)]
                generated = name.startswith("triton_") and not kernel.inductor_meta.get("custom_kernel")
                known = generated and all(isinstance(arg, (torch.Tensor, *_NUMBERS)) for arg in args)
                given = [
                    (arg, not (known and key.startswith("in_ptr") and key not in kernel.mutated_arg_names))
                    for key, arg in zip(names, args, strict=False)
                    if isinstance(arg, torch.Tensor)
                ]
                with private.no_dispatch_modes():
                    self.close_gap()
                    call = lambda: launch(kernel, *args, **kwargs)  # noqa: E731
                    return self.observe(Operator(name, known), attrs.evolve(origin, operator=name), given, call)

            return run

        with private.patched(*private.COMPILED_KERNEL, wrap), _Inside(self, origin):
            yield
        self.close_gap()

    def finish(self, pool: tuple[int, int]) -> None:
        recording = self._recording
        if self._allocations is not None:
            self._allocations.assign(pool)
            seen = Ranges([*recording.workspaces, *(access[:2] for o in recording.operations for access in o.accesses)])
            recording.library_allocations = [block for block in blocks(self._device) if not seen.meet(*block)]
        del self._recording, self._allocations


class _Inside(private.DispatchMode):
    def __init__(self, observer: Observer, origin: Origin) -> None:
        super().__init__()
        self._observer, self._origin = observer, origin

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operator, named = operator_of(function), kwargs or {}
        if operator.is_view or operator.has_no_work:
            return function(*args, **named)
        self._observer.close_gap()
        origin = attrs.evolve(self._origin, operator=operator.name)
        return self._observer.observe(
            operator, origin, operands(operator, args, named), lambda: function(*args, **named)
        )
