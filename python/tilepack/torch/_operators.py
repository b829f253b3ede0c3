"""What Tilepack does in place of PyTorch's functions.

A handler takes the scope and then the function's own arguments, under PyTorch's names. It returns
None to decline, and must do so for any arguments that PyTorch would refuse.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tilepack._library import core
from tilepack.torch._absent import FLOATS, Function, run_kernel
from tilepack.torch._pending import Node, Pending, Product, Scores, postpone
from tilepack.torch._weights import PACK, SHARED

Scope = Any  # The one in _scope.py, which imports this file.
Result: TypeAlias = Tensor | None
Redo = Callable[[Tensor], Tensor]


class Handler(NamedTuple):
    run: Callable[..., Result]
    most_arguments: int
    names: frozenset[str]
    needs_pending: bool


HANDLERS: dict[Function, Handler] = {}


def handles(*functions: Function, needs_pending: bool = True) -> Callable[[Function], Function]:
    def register(run: Function) -> Function:
        names = list(inspect.signature(run).parameters)[1:]
        handler = Handler(run, len(names), frozenset(names), needs_pending)
        HANDLERS.update(dict.fromkeys(functions, handler))
        return run

    return register


# ---- Operands ----

_PLAIN = (Tensor, nn.Parameter)
_NUMBERS = (float, int)


def _is_ready(x: Any, dtype: torch.dtype) -> bool:
    """Whether x is a tensor of `dtype` that the binding can read. A pending one is computed."""
    if type(x) is Pending:
        x.appear()
        return x.dtype is dtype
    return (
        type(x) in _PLAIN
        and x.dtype is dtype
        and x.is_cpu
        and x.layout is torch.strided
        and not (x.is_nested or x.is_neg())
    )


def _is_float(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype in FLOATS and _is_ready(x, x.dtype)


def _is_vector(x: Any, dtype: torch.dtype, size: int) -> bool:
    return x is None or (_is_ready(x, dtype) and x.shape == (size,))


def _can_wait(x: Tensor) -> bool:
    """Memory that NumPy or another library shares could change without the scope seeing it."""
    return x.untyped_storage().resizable()


def _broadcasts(shape: torch.Size, to: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(size in (1, goal) for size, goal in pairs)


def _plan_of(x: Any) -> Product | Scores | None:
    return x.node.plan if type(x) is Pending and not x.node.is_spent[0] else None


def _follow(x: Pending, plan: Product | Scores, redo: Redo, inplace: bool = False) -> Result:
    """The result of one more operation on x, which `redo` makes out of place."""
    node = Node(plan, x.node, redo)
    if not inplace:
        return postpone(node, x.shape, x.dtype)
    if x.node.is_aliased:
        return None
    x.node = node
    return x


def _fuse(x: Any, steps: tuple[Any, ...], redo: Redo, inplace: bool = False) -> Result:
    plan = _plan_of(x)
    if type(plan) is not Product or len(plan.steps) + len(steps) > core.MAX_LATER_STEPS:
        return None
    return _follow(x, Product(*plan[:3], plan.steps + steps), redo, inplace)


# ---- Linear layers and embeddings ----


def _product(x: Any, weight: Any, bias: Any, is_transposed: bool) -> Result:
    if not (_is_float(x) and x.dim() > 0 and isinstance(weight, Tensor) and weight.dim() == 2):
        return None
    dtype, shape = x.dtype, x.shape
    n, k = reversed(weight.shape) if is_transposed else weight.shape
    if k != shape[-1] or weight.dtype is not dtype or not _is_vector(bias, dtype, n):
        return None
    if (pack := vars(weight).get(PACK)) and pack.is_transposed == is_transposed:
        weights = pack.for_products
    elif _is_ready(weight, dtype):
        weights = weight.detach().T if is_transposed else weight.detach()
    else:
        return None
    result = postpone(Node(Product(x, weights, bias, ())), (*shape[:-1], n), dtype)
    if not _can_wait(x):
        result.appear()
    return result


@handles(F.linear, needs_pending=False)
def linear(scope: Scope, input: Any, weight: Any, bias: Any = None) -> Result:
    return _product(input, weight, bias, False)


@handles(torch.addmm, needs_pending=False)
def _addmm(scope: Scope, input: Any, mat1: Any, mat2: Any) -> Result:
    return _product(mat1, mat2, input, True) if mat1.dim() == 2 else None


@handles(F.embedding, needs_pending=False)
def _embedding(
    scope: Scope,
    input: Any,
    weight: Any,
    padding_idx: Any = None,
    max_norm: Any = None,
    norm_type: Any = None,
    scale_grad_by_freq: Any = None,
    sparse: Any = None,
) -> Result:
    if type(weight) is nn.Parameter:
        vars(weight)[SHARED] = True  # In case it is tied to a layer later.
    pack = vars(weight).get(PACK)
    if not pack or pack.is_transposed or max_norm is not None:
        return None
    if not (_is_ready(input, torch.int64) or _is_ready(input, torch.int32)):
        return None
    count, size = weight.shape
    rows = input.reshape(-1)
    if rows.numel() and not 0 <= int(rows.min()) <= int(rows.max()) < count:
        raise IndexError("index out of range in self")
    result = torch.empty((*input.shape, size), dtype=weight.dtype, device="cpu")
    core.read_rows(pack.for_reading, rows.int(), result.view(-1, size))
    return result


# ---- Steps that follow a product ----


def _handle_activation(step: tuple[int, float | None], name: str, *others: Function) -> None:
    plain = getattr(F if name == "silu" else torch, name)

    @handles(plain, *others)
    def activate(scope: Scope, input: Any, inplace: bool = False) -> Result:
        return _fuse(input, (step,), plain, inplace)


_handle_activation((core.MAX, 0.0), "relu", Tensor.relu, F.relu)
_handle_activation((core.SILU, None), "silu")
_handle_activation((core.SIGMOID, None), "sigmoid", Tensor.sigmoid)
_handle_activation((core.TANH, None), "tanh", Tensor.tanh)

_GELUS = {"none": ((core.GELU, None),), "tanh": ((core.GELU_TANH, None),)}


@handles(F.gelu)
def _gelu(scope: Scope, input: Any, approximate: str = "none") -> Result:
    steps = _GELUS.get(approximate)
    return steps and _fuse(input, steps, lambda x: F.gelu(x, approximate=approximate))


@handles(F.leaky_relu)
def _leaky_relu(scope: Scope, input: Any, negative_slope: float, inplace: bool) -> Result:
    steps = ((core.LEAKY_RELU, float(negative_slope)),)
    return _fuse(input, steps, lambda x: F.leaky_relu(x, negative_slope), inplace)


def _count_steps(x: Any) -> int:
    plan = _plan_of(x)
    return len(plan.steps) if type(plan) is Product else -1 if plan is None else 100


def _gate(x: Any, other: Any) -> Result:
    """activation(a @ W1) * (a @ W2), which converts `a` once."""
    plan, second = _plan_of(x), _plan_of(other)
    if type(plan) is not Product or type(second) is not Product or second.steps:
        return None
    if plan.x is not second.x or x.shape != other.shape or x.node.is_spent is other.node.is_spent:
        return None
    if any(step[0] == core.MULTIPLY_PRODUCT for step in plan.steps):
        return None
    node, step = other.node, (core.MULTIPLY_PRODUCT, second.bias, second.weights)
    return _fuse(x, (step,), lambda x: x * node.evaluate())


def _combine(kind: int, x: Any, other: Any, inplace: bool = False) -> Result:
    """Adds or multiplies. Of two pending operands, the one with fewer steps is computed now."""
    if not inplace and _count_steps(other) > _count_steps(x):
        x, other = other, x
    if _plan_of(x) is None:
        return None
    if kind == core.MULTIPLY and not inplace and (gated := _gate(x, other)) is not None:
        return gated
    is_number = type(other) in _NUMBERS
    if not (is_number or (_is_ready(other, x.dtype) and _can_wait(other))):
        return None
    plan, shape = _plan_of(x), x.shape
    redo: Redo = (lambda x: x + other) if kind == core.ADD else (lambda x: x * other)
    if type(plan) is Scores and not plan.is_normalized:
        if kind == core.MULTIPLY and is_number and not plan.masks:
            return _follow(x, plan._replace(scale=plan.scale * other), redo, inplace)
        if kind == core.ADD and not is_number and _broadcasts(other.shape, shape):
            return _follow(x, plan._replace(masks=(*plan.masks, other)), redo, inplace)
    if is_number or other.shape == shape or other.shape == shape[-1:]:
        return _fuse(x, ((kind, float(other) if is_number else other),), redo, inplace)
    return None


def _handle_arithmetic(kind: int, inplace: bool, *functions: Function) -> None:
    handles(*functions)(lambda scope, input, other: _combine(kind, input, other, inplace))


_handle_arithmetic(core.ADD, False, Tensor.add, torch.add)
_handle_arithmetic(core.ADD, True, Tensor.add_)
_handle_arithmetic(core.MULTIPLY, False, Tensor.mul, torch.mul)
_handle_arithmetic(core.MULTIPLY, True, Tensor.mul_)


@handles(Tensor.div, torch.div)
def _div(scope: Scope, input: Any, other: Any) -> Result:
    is_tame = type(other) in _NUMBERS and 1e-4 < abs(other) < 1e4
    return _combine(core.MULTIPLY, input, 1 / other) if is_tame else None


@handles(Tensor.view)
def _view(scope: Scope, x: Any, shape: Any = None) -> Result:
    """Keeps a product pending through a view that only regroups its rows, as in GPT-2's layers."""
    plan = _plan_of(x)
    if type(plan) is not Product or plan.steps or not isinstance(shape, tuple | list):
        return None
    if not (shape and all(type(size) is int and size > 0 for size in shape)):
        return None
    if shape[-1] != x.shape[-1] or math.prod(shape) != x.numel():
        return None
    plan = Product(plan.x.reshape(*shape[:-1], -1), *plan[1:])
    node = Node(plan, x.node, lambda x: x.view(shape))
    node.is_aliased = x.node.is_aliased = True
    return postpone(node, shape, x.dtype)


# ---- Norms ----


def _norm(x: Any, shape: Any, weight: Any, bias: Any, eps: float, subtract_mean: bool) -> Result:
    if not (_is_float(x) and isinstance(shape, tuple | list) and 1e-37 < eps < 1e37):
        return None
    if len(shape) != 1 or x.shape[-1:] != tuple(shape):
        return None
    if not (_is_vector(weight, x.dtype, shape[0]) and _is_vector(bias, x.dtype, shape[0])):
        return None
    return run_kernel(core.norm, x, weight, bias, eps, subtract_mean)


@handles(F.layer_norm, needs_pending=False)
def _layer_norm(
    scope: Scope, input: Any, normalized_shape: Any, weight: Any, bias: Any, eps: float
) -> Result:
    return _norm(input, normalized_shape, weight, bias, eps, True)


@handles(F.rms_norm, torch.rms_norm, needs_pending=False)
def _rms_norm(
    scope: Scope, input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None
) -> Result:
    if eps is None:  # For 16 bits, PyTorch's default depends on its version.
        eps = torch.finfo(torch.float32).eps if input.dtype is torch.float32 else 0
    return _norm(input, normalized_shape, weight, None, eps, False)


# ---- Attention ----


def _attend(
    scope: Scope, q: Any, k: Any, v: Any, mask: Any, causal: bool, scale: Any, is_grouped: bool
) -> Result:
    if not (_is_float(q) and _is_ready(k, q.dtype) and _is_ready(v, q.dtype)):
        return None
    q_shape, k_shape, v_shape = q.shape, k.shape, v.shape
    if not len(q_shape) == len(k_shape) == len(v_shape) == 4 or 0 in q_shape or 0 in k_shape:
        return None
    batch, heads, queries, size = q_shape
    _, kv_heads, keys, _ = k_shape
    if k_shape != (batch, kv_heads if is_grouped else heads, keys, size) or heads % kv_heads:
        return None
    if v_shape[:3] != k_shape[:3] or max(size, v_shape[3]) > 65536:
        return None
    if scale is not None and not 1e-37 < abs(scale) < 1e37:
        return None
    if mask is not None:
        is_readable = _is_ready(mask, torch.bool) or _is_ready(mask, q.dtype)
        if causal or not (is_readable and _broadcasts(mask.shape, (batch, heads, queries, keys))):
            return None
    if causal and keys < queries:
        return None
    if causal and keys > queries:  # PyTorch aligns the first query with the first key.
        k, v = k[:, :, :queries], v[:, :, :queries]
    # The result is laid out like q, as PyTorch's is, so that the model's next view needs no copy.
    by_position = q.stride(1) < q.stride(2) and queries > 1
    fast = scope.settings.precision != "exact"
    result = run_kernel(
        core.attention, q, k, v, mask, causal, scale or 0, 0, 0, None, fast, by_position
    )
    scope.settings.has_attended = True
    return result.transpose(1, 2) if by_position else result


@handles(F.scaled_dot_product_attention, needs_pending=False)
def _scaled_dot_product_attention(
    scope: Scope,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Result:
    result = None
    if dropout_p == 0:
        result = _attend(scope, query, key, value, attn_mask, is_causal, scale, enable_gqa)
    scope.settings.has_declined_attention |= result is None
    return result


@handles(torch.matmul, Tensor.matmul, Tensor.__matmul__, needs_pending=False)
def _matmul(scope: Scope, input: Any, other: Any) -> Result:
    plan = _plan_of(input)
    if type(plan) is Scores and plan.is_normalized and input.dtype is plan.q.dtype:
        mask = sum(plan.masks[1:], plan.masks[0]) if plan.masks else None
        k = plan.transposed_k.mT
        result = _attend(scope, plan.q, k, other, mask, False, plan.scale, False)
        return None if result is None else result.contiguous()
    if not (_is_float(input) and _is_ready(other, input.dtype) and input.dim() == other.dim() == 4):
        return None
    if other.shape[:3] != (*input.shape[:2], input.shape[3]) or other.stride(2) != 1:
        return None
    if not (_can_wait(input) and _can_wait(other)):
        return None
    node = Node(Scores(input, other), redo=lambda _: input @ other)
    return postpone(node, (*input.shape[:3], other.shape[3]), input.dtype)


@handles(Tensor.masked_fill, torch.masked_fill)
def _masked_fill(scope: Scope, input: Any, mask: Any, value: Any) -> Result:
    plan = _plan_of(input)
    if type(plan) is not Scores or plan.is_normalized or plan.masks:
        return None
    if type(value) is not float or value > -1e30:  # Adding so low a value to a score gives it.
        return None
    if not (_is_ready(mask, torch.bool) and _broadcasts(mask.shape, input.shape)):
        return None
    added = torch.zeros_like(mask, dtype=input.dtype).masked_fill_(mask, value)
    plan = plan._replace(masks=(added,))
    return _follow(input, plan, lambda x: x.masked_fill(added != 0, value))


@handles(F.softmax, torch.softmax, Tensor.softmax)
def _softmax(scope: Scope, input: Any, dim: Any, dtype: Any = None, _stacklevel: int = 0) -> Result:
    plan = _plan_of(input)
    if type(plan) is not Scores or plan.is_normalized or dim not in (-1, 3):
        return None
    if dtype not in (None, input.dtype, torch.float32):
        return None
    node = Node(plan._replace(is_normalized=True), input.node, lambda x: x.softmax(-1, dtype=dtype))
    return postpone(node, input.shape, dtype or input.dtype)


@handles(Tensor.to, Tensor.type)
def _to(scope: Scope, input: Any, dtype: Any = None) -> Result:
    """Takes the f32 of a softmax back to the 16 bits of its model."""
    plan = _plan_of(input)
    if type(plan) is not Scores or dtype is not plan.q.dtype or dtype is input.dtype:
        return None
    return postpone(Node(plan, input.node, lambda x: x.to(dtype)), input.shape, dtype)
