"""Watching a PyTorch function run, operator by operator."""

from __future__ import annotations

import contextlib
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hipgraphs.frameworks.pytorch.allocations import Allocations
from hipgraphs.frameworks.pytorch.operators import (
    Operator,
    flat,
    obstacle_after,
    obstacle_before,
    operands,
    operator_of,
    preparing,
    tensors_in,
)
from hipgraphs.frameworks.recording import Recording, first_line, frames, origin_of
from hipgraphs.graph.origin import Origin

_MODULE_CALL = torch.nn.Module._call_impl.__code__
_PLAIN = torch.Tensor.__torch_dispatch__
_NUMBERS = (bool, int, float, complex, str)


class Observer(TorchDispatchMode):  # type: ignore[misc]
    """In a warm-up it finds what the function uses. In a capture it also records each operator."""

    supports_higher_order_operators = True

    def __init__(self, recording: Recording, device: Any, allocations: Allocations | None = None) -> None:
        super().__init__()
        self.recording, self._device, self._allocations = recording, device, allocations
        self.modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.generators: dict[int, Any] = {}
        self.is_capture, self.may_draw = allocations is not None, False
        self._leaves: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.differentiated: set[int] = set()
        """The sequence numbers of the autograd nodes that ran."""
        self._host_made: weakref.WeakSet[Any] = weakref.WeakSet()
        self._busy = threading.local()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise `torch.compile` would fall back to eager."""
        return True

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(kind.__torch_dispatch__ is not _PLAIN for kind in types):  # a subclass turns it into other operators
            return NotImplemented
        kwargs = kwargs or {}
        operator = operator_of(function)
        return self._run(operator, args, kwargs, operands(operator, args, kwargs), lambda: function(*args, **kwargs))

    def learners(self) -> list[Any]:
        """The leaves that outlive the call, and to which a backward pass in it led."""
        return list(self._leaves.values())

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Inductor launches its kernels without the dispatcher."""
        with contextlib.ExitStack() as stack:
            heuristics = sys.modules.get("torch._inductor.runtime.triton_heuristics")
            if heuristics and self._allocations:
                launch = heuristics.CachingAutotuner.run
                stack.callback(setattr, heuristics.CachingAutotuner, "run", launch)
                heuristics.CachingAutotuner.run = self._wrapped(launch)
            stack.enter_context(self)
            yield

    def _wrapped(self, launch: Callable[..., Any]) -> Callable[..., Any]:
        def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            if not torch.cuda.is_current_stream_capturing():  # another thread's
                return launch(kernel, *args, **kwargs)
            name, names = kernel.fn.__name__, [*kernel.triton_meta["signature"], *[""] * len(args)]
            generated = name.startswith("triton_") and not kernel.inductor_meta.get("custom_kernel")
            known = generated and all(isinstance(arg, (torch.Tensor, *_NUMBERS, type(None))) for arg in args)
            given = [
                (arg, not (known and key.startswith("in_ptr") and key not in kernel.mutated_arg_names))
                for key, arg in zip(names, args, strict=False)
                if isinstance(arg, torch.Tensor)
            ]
            with torch._C._DisableTorchDispatch():
                return self._run(Operator(name, known), args, {}, given, lambda: launch(kernel, *args, **kwargs))

        return run

    def _run(self, operator: Operator, args: Any, kwargs: Any, given: list[Any], call: Callable[[], Any]) -> Any:
        if getattr(self._busy, "now", False):  # inside an operator that is being recorded as a whole
            return call()
        self._busy.now = True
        try:
            self._notice(args, kwargs, given)
            self.may_draw |= torch.Tag.nondeterministic_seeded in operator.tags or not operator.known
            origin = origin_of(operator.name)
            if why := obstacle_before(operator, args, [t for t, _ in given if self._is_on_gpu(t)]):
                self.recording.refuse(origin, why)
            if self._allocations is None:
                result = call()
                self._check(operator, origin, given, result)
                return result
            return self._record(self._allocations, operator, origin, args, kwargs, given, call)
        finally:
            self._busy.now = False

    def _is_on_gpu(self, tensor: Any) -> bool:
        return bool(tensor.device.type == self._device.type)

    def _is_on_host(self, tensor: Any) -> bool:
        return bool(tensor.is_cpu and tensor.layout is torch.strided)

    def _notice(self, args: Any, kwargs: Any, given: list[Any]) -> None:
        if (node := torch._C._current_autograd_node()) is not None:
            self.differentiated.add(node._sequence_nr())
            self._leaves.update((id(n.variable), n.variable) for n, _ in node.next_functions if hasattr(n, "variable"))
            self._leaves.update([(id(node.variable), node.variable)] if hasattr(node, "variable") else [])
        for value in (*args, *kwargs.values()):
            if isinstance(value, torch.Generator) and value.device.type == self._device.type:
                self.generators[value._cdata] = value
        for frame, _ in frames() if self._allocations is None else ():
            if frame.f_code is _MODULE_CALL:
                if id(module := frame.f_locals["self"]) in self.modules:
                    break
                self.modules[id(module)] = module

    def _check(self, operator: Operator, origin: Origin, given: list[Any], result: Any) -> None:
        made, refuse = tensors_in(result), self.recording.refuse
        tensors = [*(tensor for tensor, _ in given), *made]
        on_gpu, on_host = list(filter(self._is_on_gpu, tensors)), list(filter(self._is_on_host, tensors))
        if why := obstacle_after(operator, on_host, on_gpu):
            refuse(origin, why)
        for tensor in (tensor for tensor in on_gpu if tensor.device != self._device):
            refuse(origin, f"it uses {tensor.device}, and the graph is for {self._device}")
        old = [(tensor.untyped_storage(), written) for tensor, written in given if self._is_on_host(tensor)]
        new = {tensor.untyped_storage() for tensor in made if self._is_on_host(tensor)}
        self._host_made |= new if operator.name == "aten.lift_fresh" else new - {storage for storage, _ in old}
        if operator.known and not on_gpu and any(written and s not in self._host_made for s, written in old):
            refuse(origin, "it changes a tensor on the host, which a graph would not repeat")

    def _record(
        self,
        allocations: Allocations,
        operator: Operator,
        origin: Origin,
        args: Any,
        kwargs: Any,
        given: list[Any],
        call: Callable[[], Any],
    ) -> Any:
        recording = self.recording
        allocations.close(recording.cut())
        try:
            result = call()
        except RuntimeError as error:
            if "captur" in str(error).lower():
                recording.refuse(origin, first_line(error))
            raise
        operation = recording.cut(origin, known=operator.known, preparing=preparing(operator, given))
        self._check(operator, origin, given, result)
        inputs = {tensor.untyped_storage() for tensor, _ in given if tensor.layout is torch.strided}
        made = [t for t in tensors_in(result) if t.layout is not torch.strided or t.untyped_storage() not in inputs]
        storages, scalars = [], []
        for tensor, written in (*given, *((tensor, True) for tensor in made)):
            if tensor.layout is torch.strided and self._is_on_gpu(tensor):
                if (storage := tensor.untyped_storage()).nbytes() and storage.data_ptr():
                    storages.append(storage)
                    operation.accesses.append((storage.data_ptr(), storage.data_ptr() + storage.nbytes(), written))
            elif tensor.layout is not torch.strided or tensor.ndim:
                operation.known &= not tensor.numel()
                recording.kept.append(tensor)
            elif not written and self._is_on_host(tensor):
                scalars.append(tensor.item())
        if storages and not allocations.is_captured() and not _is_idle(operator, result):
            recording.refuse(origin, "it runs on a stream that does not wait for the function's own")
        numbers = [value for value in flat([args, list(kwargs.values())]) if type(value) in _NUMBERS] + scalars
        operation.values = repr(numbers) if numbers and storages else None
        allocations.close(operation, storages, [t.untyped_storage() for t in made if t.layout is torch.strided])
        return result


def _is_idle(operator: Operator, result: Any) -> bool:
    """Whether it only allocated, or made a view."""
    views = isinstance(result, torch.Tensor) and result._is_view() and not operator.written
    return views or "empty" in operator.name or operator.name in ("aten.detach", "aten.record_stream")
