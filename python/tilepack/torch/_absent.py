"""Tensors whose values are not in memory, and that turn into ordinary ones when they are needed.

Packed weights are one kind, and products that wait for their next step are the other. Neither
imitates a tensor's behaviour: anything beyond a look at its shape makes it an ordinary tensor, in
place, and PyTorch does the rest.
"""

import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

Function = Callable[..., Any]

# PyTorch promises nothing of these, so their absence should show here and not inside a model.
_PRIVATE = """_swap_tensor_impl _storage_Use_Count _DisableFuncTorch _DisableTorchDispatch
    _is_any_autocast_enabled _len_torch_dispatch_stack _len_torch_function_stack _is_tracing
    _are_functorch_transforms_active DisableTorchFunction DisableTorchFunctionSubclass
    _dispatch_has_kernel_for_dispatch_key"""
_missing = [name for name in _PRIVATE.split() if not hasattr(torch._C, name)]
_missing += [name for name in ("_make_wrapper_subclass", "_use_count") if not hasattr(Tensor, name)]
if _missing:
    raise ImportError(f"Tilepack needs {_missing}, which PyTorch {torch.__version__} lacks")

FLOATS = (torch.float32, torch.bfloat16, torch.float16)


class _Local(threading.local):
    scope: Any = None  # The innermost call of an optimized model on this thread.
    recording: Any = None  # Of a block in it.


local = _Local()


def methods(names: str) -> frozenset[Function]:
    """Tensor's methods and property getters, as __torch_function__ receives them."""
    found = (getattr(Tensor, name) for name in names.split())
    return frozenset(member if callable(member) else member.__get__ for member in found)


METADATA = methods(
    "shape dtype device layout ndim itemsize nbytes requires_grad size dim numel nelement __len__ "
    "element_size is_cpu is_cuda is_meta is_nested is_sparse is_floating_point is_complex"
) | {torch.is_floating_point}
CASTS = methods("to type type_as float half bfloat16 cpu contiguous")

_CONTAINERS = (tuple, list, dict, slice)
_PROBES = {dtype: torch.empty(0, dtype=dtype, device="cpu") for dtype in FLOATS}

# Held while a tensor changes kind, so that neither a thread nor a fork finds one half changed.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def changes_nothing(cast: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether one of CASTS would return its absent tensor as it is."""
    probe = _PROBES[args[0].dtype]
    return "memory_format" not in kwargs and cast(probe, *args[1:], **kwargs) is probe


def exchange(a: Tensor, b: Tensor) -> None:
    """Swaps what two tensors are, and leaves each Python object where it is referred to."""
    torch._C._swap_tensor_impl(a, b)
    a.__class__, b.__class__ = b.__class__, a.__class__


def leaves(value: Any) -> list[Any]:
    """All that is in nested arguments or results."""
    if isinstance(value, dict):
        value = tuple(value.values())
    elif type(value) is slice:
        value = value.start, value.stop, value.step
    elif not isinstance(value, (tuple, list)):
        return [value]
    found: list[Any] = []
    for item in value:
        found += leaves(item) if isinstance(item, _CONTAINERS) else (item,)
    return found


def make_appear(values: Iterable[Any]) -> None:
    for value in values:
        if isinstance(value, Absent):
            value.appear()


def run_kernel(kernel: Function, *args: Any) -> Tensor:
    recording = local.recording
    return kernel(*args) if recording is None else recording.run_kernel(kernel, args)


class Absent(Tensor):
    """A contiguous float tensor on the CPU, without storage."""

    answers = METADATA  # What it can be asked as it is.

    def read(self) -> Tensor:
        """Gives the values in another tensor."""
        raise NotImplementedError

    def appear(self) -> None:
        """Becomes an ordinary tensor, unless another thread has just made it one."""
        raise NotImplementedError

    @classmethod
    def __torch_function__(
        cls, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            if func in cls.answers:
                return func(*args, **kwargs)
            is_cast = func in CASTS and isinstance(args[0], Absent)
            if is_cast and changes_nothing(func, args, kwargs):
                return args[0]
            make_appear(leaves((args, kwargs)))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Serves C++ code, which holds on to the tensor as it is and so can only read it."""
        if func._schema.is_mutable and isinstance(args[0], Absent):
            raise RuntimeError(
                f"compiled code applies {func} to a tensor that Tilepack holds: "
                "name its module in optimize(skip=...)"
            )
        args, kwargs = tree_map_only(Absent, lambda x: x.read(), (args, kwargs or {}))
        return func(*args, **kwargs)
