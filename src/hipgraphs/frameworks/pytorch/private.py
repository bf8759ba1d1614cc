"""Every name of PyTorch's that is not public, so that a new version has one file to break."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType, MethodType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hipgraphs.frameworks.guards.known import words
from hipgraphs.frameworks.interrupts import code_in_call

_C = torch._C
_frames = _C._dynamo.eval_frame
_Key = _C.DispatchKey
_version = _C.TensorBase._version.__get__
_COUNT_OF_MODES = _C._len_torch_dispatch_stack.__name__

# Tensors and operators.
TensorBase = _C.TensorBase
OPERATOR_TYPES = (torch._ops.OpOverload, torch._ops.OpOverloadPacket, torch._ops._OpNamespace, type(torch.ops))
TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
VIEWED = "_base"
TENSOR_FIELDS = ("grad_fn", "is_leaf", "retains_grad", VIEWED, "_version")
empty_strided_on_current_gpu = _C._dynamo.guards._empty_strided_cuda
storage_at = _C._construct_storage_from_data_pointer
has_storage = _C._has_storage
increment_versions = _C._increment_version
copy_each = torch._foreach_copy_
set_grad_enabled = _C._set_grad_enabled
inference_mode = _C._InferenceMode
no_dispatch_modes = _C._DisableTorchDispatch


def version_of(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def owns_memory(tensor: Any) -> bool:
    """Whether no other tensor or array shares it. The storage's Python object is one more user."""
    storage = tensor.untyped_storage()
    return bool(storage.resizable() and _C._storage_Use_Count(storage._cdata) <= 2)


def generator_id(generator: Any) -> int:
    """An operator is given a new Python object each time."""
    return int(generator._cdata)


def forms_check(tensors: list[Any]) -> Callable[..., bool]:
    """Compares types, dispatch keys, dtypes, devices, shapes, strides and `requires_grad`, in C++."""
    return _C._dynamo.guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check  # type: ignore[no-any-return]


def schema_of(operator: Any) -> Any:
    return getattr(operator, "_schema", None)


def decomposition(operator: Any) -> Callable[..., Any] | None:
    """For an operator that only calls others. Inference mode hands those over whole."""
    keys = _Key.CompositeImplicitAutograd, _Key.CPU, _Key.CUDA, _Key.CompositeExplicitAutograd
    composite, *others = (_C._dispatch_has_kernel_for_dispatch_key(operator.name(), key) for key in keys)
    return (lambda *a, **k: operator._op_dk(keys[0], *a, **k)) if composite and not any(others) else None


def python_kernels(operator: Any) -> list[Any]:
    """The functions of an operator that was made with `torch.library.custom_op`."""
    definitions = getattr(sys.modules.get("torch._library.custom_ops"), "OPDEFS", {})
    return list(found._backend_fns.values()) if (found := definitions.get(operator._schema.name)) else []


def call_kernel(operator: Any, device: Any, args: Any, kwargs: Any) -> Any:
    return operator.redispatch(_C.DispatchKeySet(_Key.CPU if device.type == "cpu" else _Key.CUDA), *args, **kwargs)


@contextlib.contextmanager
def as_recorded(*, below_autograd: bool = True) -> Iterator[None]:
    """Recorded operators have been through autocast, autograd and every mode already."""
    below = _C._AutoDispatchBelowADInplaceOrView if below_autograd else contextlib.nullcontext
    with _C.DisableTorchFunction(), _C._DisableAutocast(), torch.set_grad_enabled(torch.is_grad_enabled()), below():
        yield


class DispatchMode(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise `torch.compile` would fall back to eager."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """That would import the compiler, which takes seconds. `hide_from_compiler` does the same."""
        return False

    def leave_early(self) -> bool:
        """Whether it could. Some code fails under any mode, as TorchScript's may.

        Code that has counted the modes goes on to take that many, and PyTorch puts a mode back after each operator.
        """
        own = type(self).__torch_dispatch__.__code__
        if not self._is_on_top() or any(
            code is own or _COUNT_OF_MODES in code.co_names for code in code_in_call(sys._getframe(1))
        ):
            return False
        _C._pop_torch_dispatch_stack(None)
        return True

    def _is_on_top(self) -> bool:
        return bool(count := _C._len_torch_dispatch_stack()) and _C._get_dispatch_stack_at(count - 1) is self

    def __exit__(self, *failure: object) -> None:
        if not self._is_on_top():
            _C._push_on_torch_dispatch_stack(self)
        super().__exit__(*failure)


def has_own_dispatch(kind: type) -> bool:
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__  # type: ignore[attr-defined]


# Modes and settings, by the names that a miss shows.
def _function_modes() -> tuple[Any, ...]:
    return tuple(map(_C._get_function_stack_at, range(_C._len_torch_function_stack())))


FOREIGN_MODES: dict[str, Callable[[], Any]] = {
    "a dispatch mode": _C._len_torch_dispatch_stack,
    "a torch.func transform": _C._are_functorch_transforms_active,
    "torch.jit.trace": _C._is_tracing,
    "anomaly detection": torch.is_anomaly_enabled,
}
MODES: dict[str, Callable[[], Any]] = {
    "grad mode": torch.is_grad_enabled,
    "inference mode": torch.is_inference_mode_enabled,
    "autocast": _C._is_any_autocast_enabled,
    "the default dtype": torch.get_default_dtype,
    "deterministic algorithms": _C._get_deterministic_algorithms,
    "the number of function modes": _C._len_torch_function_stack,
}
FUNCTION_MODES = "the function modes", _function_modes
FORWARD_AD_LEVEL = "_current_level"
SETTINGS: dict[str, Callable[[], Any]] = {
    name.removeprefix("_get_"): getattr(_C, name)
    for name in sorted(
        words("""_get_cudnn_enabled _get_cudnn_benchmark _get_cudnn_deterministic _get_mkldnn_enabled
    _get_flash_sdp_enabled _get_mem_efficient_sdp_enabled _get_math_sdp_enabled _get_cudnn_sdp_enabled
    _get_overrideable_sdp_enabled _get_math_sdp_allow_fp16_bf16_reduction
    _get_cublas_allow_fp16_accumulation _get_cublas_allow_fp16_reduced_precision_reduction
    _get_cublas_allow_bf16_reduced_precision_reduction _get_deterministic_algorithms_warn_only
    _get_deterministic_fill_uninitialized_memory _get_default_device _get_blas_preferred_backend
    _get_linalg_preferred_backend _get_miopen_immediate""")
    )
}
SETTINGS["the order of attention's back ends"] = lambda: tuple(_C._get_sdp_priority_order())
SETTINGS |= {
    f"the float32 precision of {backend} {operator}": functools.partial(
        _C._get_fp32_precision_getter, backend, operator
    )
    for backend, operator in (("cuda", "matmul"), ("cuda", "conv"), ("cuda", "rnn"), ("mkldnn", "matmul"))
}
SETTING_CALLS = re.compile(r"_get_(cudnn|cublas|mkldnn|float32|fp32|deterministic|default|\w*sdp)|_set_sdp_")
"""These read `SETTINGS`, or choose among attention's operators, which are recorded after the choice."""
ATTENTION_SETTERS = ("_cur_sdpa_kernel_backends", "_sdpa_kernel")
"""These make such calls by computed names."""
SAFE_FUNCTIONS = words(
    """_has_torch_function _has_torch_function_unary _has_torch_function_variadic _is_torch_function_mode_enabled
    _is_torch_function_enabled _is_torch_function_all_disabled _get_tracing_state _is_tracing _set_grad_enabled
    _are_functorch_transforms_active _len_torch_dispatch_stack _len_torch_function_stack _is_any_autocast_enabled
    _log_api_usage_once _get_privateuse1_backend_name _is_autocast_available _remove_obj_from_tls
    _is_fwd_grad_enabled _stash_obj_in_tls _get_dispatch_mode _infer_size _parse_to _cuda_getDevice
    _cuda_getDeviceCount _cuda_isInBadFork _get_accelerator _accelerator_getAccelerator _mps_is_available
    _is_functional_tensor _is_view _nn_get_generator _pop_torch_function_stack _push_on_torch_function_stack
    _get_function_stack_at _get_torch_function_state unwrap_if_dead is_functorch_wrapped_tensor is_batchedtensor
    peek_interpreter_stack _is_flash_attention_available _group_tensors_by_device_and_dtype _increment_version
    _get_cpu_capability _xpu_getDeviceCount _is_zerotensor _get_dispatch_stack_at"""
)
SAFE_CLASSES = frozenset(
    {TensorBase, type(torch.Tensor), _C._FunctionBase, _C._InferenceMode, _C.DisableTorchFunctionSubclass}
    | {_C._LegacyVariableBase, *torch._tensor_classes}
)
CONSTANT_TYPES = (*OPERATOR_TYPES, _C._VariableFunctionsClass, _C._ImperativeEngine)
ENUM_TYPES = (_C._SDPBackend, _C._BlasBackend, _C._LinalgBackend, _Key)

# Modules.
MODULE_CALL = torch.nn.Module._wrapped_call_impl.__code__
CALL_OVERRIDE = "_compiled_call_impl"
"""A module calls this attribute of its own in place of its hooks and `forward`. Copies and pickles leave it out."""
MODULE_TABLES = ("_parameters", "_buffers", "_modules")


_PLAIN_CALL = torch.nn.Module._call_impl.__code__
_CALL_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def plain_call(module: Any) -> Any:
    return module._call_impl


def module_called(function: Any) -> Any:
    """The module, if `function` is one or is its `plain_call`, and PyTorch's own code alone leads to its `forward`."""
    if type(function) is MethodType:
        return function.__self__ if getattr(function, "__code__", None) is _PLAIN_CALL else None
    if (
        not isinstance(function, torch.nn.Module)
        or getattr(type(function).__call__, "__code__", None) is not MODULE_CALL
    ):
        return None
    return module_called(plain_call(function))


def has_hooks(module: Any) -> bool:
    return any(getattr(module, name) or getattr(torch.nn.modules.module, f"_global{name}") for name in _CALL_HOOKS)


# Autograd.
saved_tensor_hooks: Callable[[bool], Any] = _C._autograd._top_saved_tensors_default_hooks
keeps_graph: Callable[[], bool] = _C._autograd._get_current_graph_task_keep_graph
backward_pass_id: Callable[[], int] = _C._current_graph_task_id
wants_all_gradients: Callable[[], bool] = torch.autograd._is_checkpoint_valid
BACKWARD_CALL = torch.autograd.graph._engine_run_backward.__code__


def applied_function(builtin: Any) -> Any:
    """The custom autograd function whose `apply` this C function is, if it is one."""
    owner = builtin.__self__
    is_custom = builtin.__name__ == "apply" and isinstance(owner, type) and issubclass(owner, _C._FunctionBase)
    return owner if is_custom else None


def applier(function: Any) -> Callable[..., Any]:
    """`function.apply`, without the Python that looks through its arguments for those of `torch.func`."""
    return super(torch.autograd.Function, function).apply  # type: ignore[no-any-return]


def versions_of(tensors: list[Any]) -> list[int]:
    try:
        return list(map(_version, tensors))
    except RuntimeError:  # an inference tensor has none
        return list(map(version_of, tensors))


def outside_vmap() -> contextlib.AbstractContextManager[object]:
    """Batched gradients are computed under a mode that forbids random operators."""
    return _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(_C._parse_dispatch_key("VmapMode")))  # type: ignore[no-any-return]


def passes_gradients(tensor: Any) -> bool:
    """A view that was taken with gradients off says that it needs one, but is not connected to its base."""
    if not tensor.requires_grad or not tensor._is_view() or not tensor._base.requires_grad:
        return bool(tensor.requires_grad)
    return _C._autograd._get_creation_meta(tensor).name not in ("NO_GRAD_MODE", "INFERENCE_MODE")


def is_wanted(node: Any) -> bool:
    """Whether the backward pass that is running goes on to this node."""
    try:
        return node is not None and _C._will_engine_execute_node(node)
    except RuntimeError:  # it is a leaf whose gradient `autograd.grad` returns
        return True


def sequence_number(node: Any) -> int:
    return int(node._sequence_nr())


def gradient_form(node: Any, slot: int) -> Any:
    """Has the `shape` and `dtype` of the gradient that the node takes there."""
    return node._input_metadata[slot]


def gradient_count(node: Any) -> int:
    return len(node._input_metadata)


def function_of(node: Any) -> Any:
    """The `torch.autograd.Function` that made a node, if one did."""
    return getattr(type(node), "_forward_cls", None)


@contextlib.contextmanager
def without_saved_tensor_hooks() -> Iterator[None]:
    removed = []
    try:
        while (hooks := saved_tensor_hooks(False)) is not None:
            _C._autograd._pop_saved_tensors_default_hooks()
            removed.append(hooks)
        yield
    finally:
        for hooks in reversed(removed):
            _C._autograd._push_saved_tensors_default_hooks(*hooks)


def checkpoint_frame(pack: Any) -> Any:
    """The state of the `checkpoint` call whose first run has this hook. Its `recompute_fn` makes the second."""
    if not getattr(pack, "__qualname__", "").startswith("_checkpoint_hook."):
        return None
    values = (cell.cell_contents for cell in pack.__closure__)
    return next((value for value in values if hasattr(value, "recompute_fn")), None)


# The compiler.
is_compiling: Callable[[], bool] = torch.compiler.is_dynamo_compiling
COMPILED_GRAPH = "torch._inductor.output_code", "CompiledFxGraph", "__call__"
COMPILED_KERNEL = "torch._inductor.runtime.triton_heuristics", "CachingAutotuner", "run"
COMPILING_FILES = ("_dynamo/convert_frame.py", "_inductor/compile_fx.py", "_inductor/runtime/benchmarking.py")
WRAPPER_FILES = ("_dynamo/eval_frame.py", "_dynamo/external_utils.py", "_compile.py", "_library/custom_ops.py")
"""Their functions call the user's."""
OPAQUE_FILES = (
    "_dynamo/",
    "_inductor/",
    "_functorch/_aot_autograd/",
    "_functorch/aot_autograd.py",
    "_ops.py",
    "_library/",
)
COMPILER_MODULES = ("torch._inductor.", "torch._functorch._aot_autograd.")
ALWAYS_FOLLOWED_FILES = ("nn/", "optim/", "_tensor.py")
WRAPPED_NAMES = (" fn", "__wrapped__", "_orig_mod", "_torchdynamo_orig_callable", "forward")
COMPILED_CALL = "compile_wrapper"
COMPILED_CODE_IGNORES_MODES = hasattr(_C._dynamo.guards, "set_is_in_mode_without_ignore_compile_internals")
"""Without that, as in PyTorch 2.9, a function is compiled anew for each call under a dispatch mode."""
HOST_RANDOM_NAME = "__gen_rand_values"


def hide_from_compiler(*functions: Any) -> None:
    """Dynamo would compile our callbacks, which run inside the user's compiled functions."""
    skip = _frames._FrameAction.SKIP
    for function in functions:
        _frames.set_code_exec_strategy(getattr(function, "__code__", function), _frames._FrameExecStrategy(skip, skip))


def is_compiled(code: CodeType) -> bool:
    """Whether Dynamo wrote it."""
    return code in getattr(sys.modules.get("torch._dynamo.utils"), "orig_code_map", ())


def compilations() -> int:
    utilities = sys.modules.get("torch._dynamo.utils")
    return int(utilities.counters["frames"]["total"]) if utilities else 0


def compiled_guards(code: CodeType) -> str:
    """The text of its guards, which name all that the functions which it stands for read."""
    entries = _frames._debug_get_cache_entry_list(sys.modules["torch._dynamo.utils"].orig_code_map[code])
    text = "".join(str(entry.guard_manager) for entry in entries if entry.code is code)
    return re.sub(r"(?m)(  # |, (type|accessed_by)=).*$", "", text)


def without_buffer_reuse() -> contextlib.AbstractContextManager[object]:
    """A buffer that Inductor reuses would order kernels that are independent."""
    config = sys.modules.get("torch._inductor.config")
    return config.patch({"allow_buffer_reuse": False}) if config else contextlib.nullcontext()


def is_compiled_module(module: Any) -> bool:
    return type(module).__name__ == "OptimizedModule"


# The GPU. A build for the CPU has none of these.
CAPTURE_QUERY = "torch.cuda.graphs", None, "_cuda_isCurrentStreamCapturing"
HELPER_THREADS = ("/_utils/pin_memory", "/_inductor/compile_worker/", "/_inductor/async_compile")
"""PyTorch's own threads in these files draw no random numbers."""
FFT_CACHE_CLEAR = "_cufft_clear_plan_cache"


def on_gpu(name: str) -> Any:
    return getattr(_C, f"_cuda_{name}")


def record_allocations(on: bool) -> None:
    if on:
        torch.cuda.memory._record_memory_history("all", context=None, stacks="python")
    else:
        torch.cuda.memory._record_memory_history(None)


def allocation_history(index: int) -> list[dict[str, Any]]:
    return torch.cuda.memory._snapshot()["device_traces"][index]  # type: ignore[no-any-return]


@contextlib.contextmanager
def patched(module: str, owner: str | None, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    """Replaces a function for a while, if its module has been imported."""
    if (place := sys.modules.get(module)) is None:
        yield
        return
    place = getattr(place, owner) if owner else place
    original, own = getattr(place, name), name in vars(place)
    setattr(place, name, wrap(original))
    try:
        yield
    finally:
        setattr(place, name, original) if own else delattr(place, name)
