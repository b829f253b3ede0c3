"""Loads the binding, and brings arguments into the two kinds that it reads."""

import ctypes
import functools
import importlib.util
import os
import sys
from typing import Any, Literal, TypeAlias

import numpy as np

# PyTorch can export its own pthreadpool and cpuinfo to the whole process, and their structures
# differ from ours. Loaded like this, the binding looks in its own libraries first.
_spec = importlib.util.find_spec("tilepack._core")
if _spec is not None and hasattr(os, "RTLD_DEEPBIND"):
    ctypes.CDLL(_spec.origin, os.RTLD_DEEPBIND)

from tilepack import _core as core  # noqa: E402

__all__ = ["Array", "Precision", "as_array", "check_precision", "connect_torch", "core", "pack"]

Array: TypeAlias = Any
Precision: TypeAlias = Literal["exact", "fast", "int8", "int4"]

_BITS = {"exact": 0, "fast": 0, "int8": 8, "int4": 4}


def check_precision(precision: Precision) -> None:
    if precision not in _BITS:
        raise ValueError(f"precision is {precision!r}, and must be one of {list(_BITS)}")


def pack(weight: Array, precision: Precision, for_any_input: bool = False) -> object:
    check_precision(precision)
    return core.pack(weight, precision == "fast", _BITS[precision], for_any_input)


@functools.cache
def connect_torch() -> None:
    """Lets the binding read PyTorch's tensors, and run on its threads."""
    import torch

    if torch.__version__ < "2.10":
        raise ImportError(f"Tilepack needs PyTorch 2.10 or later, and this is {torch.__version__}")
    library = ctypes.CDLL(torch._C.__file__)
    functions = library.torch_parallel_for, library.torch_get_num_threads
    addresses = (ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions)
    core.connect_torch(torch.Tensor.__dlpack_c_exchange_api__, *addresses)

    def leave_lost_threads() -> None:
        # GNU OpenMP in a child would wait for ever for the threads that its parent started.
        if core.has_used_torch_threads():
            torch.set_num_threads(1)

    os.register_at_fork(after_in_child=leave_lost_threads)


def as_array(value: Array) -> Array:
    """Gives a NumPy array or a PyTorch tensor, without a copy if `value` has memory to share."""
    if type(value) is np.ndarray or value is None:
        return value
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        connect_torch()
        if value.requires_grad and torch.is_grad_enabled():
            raise RuntimeError(
                "a tensor requires a gradient, which Tilepack does not compute: "
                "detach it, or use torch.no_grad()"
            )
        return value.resolve_neg() if value.is_neg() else value
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("Tilepack does not take masked arrays")
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return np.from_dlpack(value)
    return np.asarray(value)
