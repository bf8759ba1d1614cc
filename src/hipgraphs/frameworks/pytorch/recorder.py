"""Recording one call of a PyTorch function."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch

from hipgraphs.frameworks.guards.known import Refusal
from hipgraphs.frameworks.guards.watch import Watch
from hipgraphs.frameworks.inputs import inputs_of
from hipgraphs.frameworks.library import CallProgram, Library, Recorder
from hipgraphs.frameworks.pytorch import private
from hipgraphs.frameworks.pytorch.backward import BackwardRecorder
from hipgraphs.frameworks.pytorch.bypasses import following_bypasses
from hipgraphs.frameworks.pytorch.known import autocast_modes
from hipgraphs.frameworks.pytorch.operators import WAITS
from hipgraphs.frameworks.pytorch.trace import Trace
from hipgraphs.frameworks.pytorch.tracer import Tracer

_AS_CAPTURE = "as a capture"


class PyTorchRecorder(Recorder):
    def __init__(self, library: Library, watch: Watch, notes: set[str]) -> None:
        super().__init__(library, watch, notes)
        known: Any = library.known
        self._device = known.device
        self._tracer, self._thread = Tracer(watch, self._device), threading.get_ident()
        self._backward = BackwardRecorder(self._tracer)
        self._asked = False
        watch.withdraw = self._tracer.mode.leave_early
        self.state.on_array.append(self._tracer.add_input)
        self._getters = {"settings": private.SETTINGS, "autocast": autocast_modes()}
        self._before = {name: get() for getters in self._getters.values() for name, get in getters.items()}
        private.hide_from_compiler(*watch.callbacks(), self._answering)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        torch.clear_autocast_cache()  # a weight that was cast in an earlier call would be no input
        compilations = private.compilations()
        with contextlib.ExitStack() as stack:
            stack.enter_context(private.patched(*private.CAPTURE_QUERY, lambda query: lambda: self._answering(query)))
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))  # only this thread is watched
            stack.enter_context(following_bypasses(self._tracer))
            stack.enter_context(self._tracer.mode)
            yield
        if private.compilations() != compilations:  # the compiler's own work is no part of the call
            self.watch.refusal = Refusal("it compiles", passing=True)
        refusal = self.watch.refusal
        if refusal is not None and str(refusal) == WAITS and self._asked and _AS_CAPTURE not in self.notes:
            self.notes.add(_AS_CAPTURE)
            refusal.passing = True

    def _answering(self, original: Any) -> Any:
        """transformers leaves out its reads on the host while a stream is captured, and gives the same results."""
        if (
            threading.get_ident() == self._thread
            and sys._getframe(3).f_globals.get("__package__") == "transformers.utils"
        ):
            self._asked = True
            if _AS_CAPTURE in self.notes:
                return True
        return self.watch.unwatched(original) if threading.get_ident() == self._thread else original()

    def finish(self, outputs: list[Any], names: list[str]) -> tuple[CallProgram, list[int]]:
        tracer, state, ops = self._tracer, self.state, self._tracer.ops
        if not ops:
            raise Refusal(f"it launches nothing on {self._device}")
        for name, tensor in zip(names, outputs, strict=True):
            if type(tensor) is not torch.Tensor or vars(tensor) or (tensor.requires_grad and tensor.is_leaf):
                raise Refusal(f"{name} is a new parameter or leaf, or has attributes, which a graph cannot repeat")
            if tensor.is_conj():
                raise Refusal(f"{name} is a lazy conjugate")
        results, generators = [tracer.operand(tensor) for tensor in outputs], list(tracer.generators.values())
        changing = [*(slot.number for slot in tracer.slots if slot.written), *(result.slot for result in results)]
        ops = tracer.own_constants(changing) + ops
        self._check_history()
        extra, kept, needed = self._backward.record(outputs, results)
        used = {*(slot for op in ops for slot in op.used), *(result.slot for result in results), *needed}
        used |= {number for tie in tracer.ties for number in tie}
        slots = [slot for slot in tracer.slots if slot.step is not None and slot.number in used]
        step_of = {slot.number: slot.step for slot in slots if slot.step is not None}
        inputs = inputs_of(
            self.library.arrays,
            state,
            {step_of[slot.number]: slot.reach for slot in slots},
            {step_of[slot.number] for slot in slots if slot.written},
            [[step_of[number] for number in tie] for tie in tracer.ties],
            {step_of[slot.number] for slot in slots if slot.fixed},
        )
        constants = {
            number: tracer.slots[number].constant for number in used if tracer.slots[number].constant is not None
        }
        names = [*names, *["a saved tensor"] * len(extra)]
        trace = Trace(ops, inputs, list(step_of), constants, [*results, *extra, *kept], names, generators, len(kept))
        versions = (
            private.version_of(state.values[step]) != slot.version
            for slot, step in zip(slots, step_of.values(), strict=True)
        )
        trace.bumped = [place for place, changed in enumerate(versions) if changed]
        trace.backward = self._backward.finish(trace)
        made = [tensor for tensor, result in zip(outputs, results, strict=True) if result.slot not in step_of]
        if other := sum(tensor.is_inference() != torch.is_inference_mode_enabled() for tensor in made):
            if other < len(made) or trace.backward is not None:
                raise Refusal("it makes some results in inference mode and others outside it")
            trace.inference = made[0].is_inference()
        if trace.may_use_libraries() or trace.backward is not None:
            self.watch.facts.add("settings")
        self._guard_settings()
        return trace, list(step_of.values())

    def _check_history(self) -> None:
        """An input's own history is autograd's, and a graph can neither extend it nor go back through it."""
        for slot in self._tracer.slots:
            tensor = self.state.values[slot.step] if slot.step is not None else None
            if tensor is not None and tensor.grad_fn is not None and slot.touched:
                if "backward" in self.watch.facts or private.version_of(tensor) != slot.version:
                    raise Refusal(f"it changes or differentiates {self.state.name(slot.step)}, which has a history")  # type: ignore[arg-type]
            elif tensor is not None and tensor.requires_grad and slot.written:
                self.state.mention("is_leaf")

    def _guard_settings(self) -> None:
        for getters in (getters for fact, getters in self._getters.items() if fact in self.watch.facts):
            for name, getter in getters.items():
                self.state.add_reading(name, getter, self._before[name])
        self.state.check_readings()

    def release(self) -> None:
        self.watch.withdraw = self.watch.on_accepted = bool
        self.watch.awaited = None
        self._tracer.__dict__.clear()
        self._backward.__dict__.clear()
