"""Recognizes modules that spell out an activation or an RMS norm, by what they compute."""

import dis
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tilepack.torch._absent import Function

Formula = Callable[..., Tensor]

_OPERATIONS = "add mul div pow square sqrt rsqrt mean tanh erf sigmoid".split()
_CASTS = ["to", "float", "type_as"]
_HARMLESS_NAMES = {*_OPERATIONS, *_CASTS, "weight", "dtype", "torch", "math", "pi"}
_HARMLESS_NAMES |= {"float16", "bfloat16", "float32"}


def is_plain_arithmetic(module: nn.Module, name: str = "forward", depth: int = 2) -> bool:
    """Whether a method of one tensor can do nothing but compute, whatever the tensor's shape."""
    code = getattr(getattr(type(module), name, None), "__code__", None)
    if code is None or code.co_argcount != 2 or code.co_freevars or depth == 0:
        return False
    if any(step.opname in ("STORE_ATTR", "STORE_SUBSCR") for step in dis.get_instructions(code)):
        return False
    return all(
        used in _HARMLESS_NAMES
        or type(vars(module).get(used)) in (float, int, bool)
        or is_plain_arithmetic(module, used, depth - 1)
        for used in code.co_names
    )


class _Transcript(TorchFunctionMode):
    """Writes each result as an expression, in one order however a product or a sum is arranged."""

    def __init__(self, named: dict[str, Tensor]) -> None:
        self.dtypes = (named["x"].dtype, torch.float32)
        # Holding the tensors keeps their ids apart.
        self.terms: dict[int, tuple[Any, Tensor]] = {id(x): (name, x) for name, x in named.items()}

    def term(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self.terms[id(value)][0]
        return f"{value:.6g}" if type(value) in (int, float) else repr(value)

    def __torch_function__(
        self, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, result = func.__name__, func(*args, **(kwargs or {}))
        if isinstance(result, torch.dtype):
            return result
        operands = [self.term(value) for value in (*args, *(kwargs or {}).values())]
        if name in _CASTS and result.dtype in self.dtypes:
            term = operands[0]
        elif name in ("add", "mul") and not kwargs:
            parts = [part for x in operands for part in (x[1:] if x[0] == name else [x])]
            term = (name, *sorted(parts, key=repr))
        else:
            term = ("pow", *operands, "2") if name == "square" else (name, *operands)
        self.terms[id(result)] = term, result
        return result


def _transcribe(formula: Callable[[Tensor], Tensor], named: dict[str, Tensor]) -> Any:
    with _Transcript(named) as transcript:
        result = formula(named["x"])
    return transcript.term(result) if result.dtype is named["x"].dtype else None


def _gelu(x: Tensor) -> Tensor:
    return F.gelu(x)


def _gelu_tanh(x: Tensor) -> Tensor:
    return F.gelu(x, approximate="tanh")


def _quick_gelu(x: Tensor) -> Tensor:
    return F.silu(x * 1.702) / 1.702


def _rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return torch.rms_norm(x, weight.shape, weight, eps)


def _offset_rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return torch.rms_norm(x.float(), weight.shape, 1 + weight.float(), eps).to(x.dtype)


_C = math.sqrt(2 / math.pi)

# Each is a formula as models write it, and its replacement.
_ACTIVATIONS: list[tuple[Formula, Formula]] = [
    (lambda x: 0.5 * x * (1 + torch.erf(x / math.sqrt(2))), _gelu),
    (lambda x: 0.5 * x * (1 + torch.tanh(_C * (x + 0.044715 * x**3))), _gelu_tanh),
    (lambda x: 0.5 * x * (1 + torch.tanh(_C * x * (1 + 0.044715 * x * x))), _gelu_tanh),
    (lambda x: x * torch.sigmoid(1.702 * x), _quick_gelu),
]
_NORMS: list[tuple[Formula, Formula]] = [
    (lambda x, w, eps: w * x * torch.rsqrt((x**2).mean(-1, True) + eps), _rms_norm),
    (lambda x, w, eps: (1 + w) * x * torch.rsqrt((x**2).mean(-1, True) + eps), _offset_rms_norm),
]


def recognize(module: nn.Module, dtype: torch.dtype) -> tuple[Formula, float | None] | None:
    """What replaces a module of plain arithmetic on input of `dtype`, and a norm's epsilon."""
    weight = getattr(module, "weight", None)
    named = {"x": torch.ones(1, 1, 2, dtype=dtype, device="cpu")}
    candidates: list[tuple[Formula, Formula, tuple[Any, ...]]] = [(*x, ()) for x in _ACTIVATIONS]
    if weight is not None:
        if type(weight) is not nn.Parameter or weight.dim() != 1 or len(weight) < 2:
            return None
        if weight.dtype is not dtype or not weight.is_cpu:
            return None
        named = {"x": torch.ones_like(weight)[None, None], "weight": weight}
        numbers = [value for value in vars(module).values() if type(value) is float]
        candidates = [(*norm, (weight, eps)) for norm in _NORMS for eps in numbers]
    try:
        found = _transcribe(lambda x: type(module).forward(module, x), named)
    except Exception:  # It is for other input than this, and so none of the formulas.
        return None
    for formula, replacement, more in candidates:
        if found == _transcribe(lambda x: formula(x, *more), named):  # noqa: B023
            return replacement, more[1] if more else None
    return None
