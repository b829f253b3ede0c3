"""One call of an optimized model, during which every PyTorch function passes through here."""

import functools
import types
import weakref
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode

from tilepack._library import Precision
from tilepack.torch._absent import CASTS, METADATA, Function, local, make_appear, methods
from tilepack.torch._operators import HANDLERS
from tilepack.torch._pending import Pending, without_gradient
from tilepack.torch._weights import Packed

_KNOWN_TYPES = frozenset((Tensor, nn.Parameter, Pending, Packed))

# Through these, memory can change where the scope does not see it.
_EXPOSING = methods("numpy data_ptr storage untyped_storage __array__ __dlpack__")

# PyTorch hands a mode this function whole. A copy that does not do so shows the calls inside it.
_multi_head_attention = types.FunctionType(
    F.multi_head_attention_forward.__code__,
    vars(F) | {"has_torch_function": lambda tensors: False},
    argdefs=F.multi_head_attention_forward.__defaults__,
)


@dataclass
class Settings:
    """What all modules of one optimized model share."""

    precision: Precision
    has_attended: bool = False
    has_declined_attention: bool = False


@functools.lru_cache(maxsize=4096)
def _may_write(func: Function) -> bool:
    name = getattr(func, "__name__", "_")
    if name.startswith("__"):
        return name.startswith(("__set", "__i")) or func in _EXPOSING
    is_custom = isinstance(func, torch._ops.OperatorBase | torch._ops.OpOverloadPacket)
    return name.endswith("_") or is_custom or func in _EXPOSING


def is_transformed() -> bool:
    """Whether autocast, vmap, a tracer or the like must see PyTorch's own operators."""
    return bool(
        torch._C._is_any_autocast_enabled()
        or (torch._C._len_torch_dispatch_stack() and local.recording is None)
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


class Scope(TorchFunctionMode):
    def __init__(self, settings: Settings, differentiates: bool, trains: bool) -> None:
        self.settings = settings
        self.differentiates = differentiates  # Whatever autograd records is left to PyTorch.
        self.trains = trains
        self.waiting: list[weakref.ref[Pending]] = []
        self.checked_code: object = None  # For _replay.py.

    def why_unpacked(self) -> str | None:
        """Why a weight that has just been unpacked should stay so, or None if it need not."""
        if self.trains:
            return "it has been trained"
        return None if self.differentiates or is_transformed() else "the model reads its weight"

    def flush(self) -> None:
        """Computes every pending tensor that is still in use, the oldest first."""
        waiting, self.waiting = self.waiting, []
        make_appear([reference() for reference in waiting])

    def __torch_function__(
        self, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_pending = Pending in types
        if (handler := HANDLERS.get(func)) is not None:
            run, most, names, needs_pending = handler
            if is_pending or not needs_pending:
                fits = len(args) <= most and names.issuperset(kwargs)
                if fits and _KNOWN_TYPES.issuperset(types):
                    result = self.attempt(run, args, kwargs)
                    if result is not None:
                        return result
        elif func in METADATA:
            if not is_pending:
                return func(*args, **kwargs)
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        elif func is F.dropout and 0 <= kwargs["p"] <= (0 if kwargs["training"] else 1):
            return args[0]
        elif func is F.multi_head_attention_forward:
            with self:
                return _multi_head_attention(*args, **kwargs)
        if self.waiting and (_may_write(func) or "out" in kwargs or kwargs.get("inplace")):
            self.flush()
        if is_pending and func not in CASTS and type(args and args[0]) is Pending:
            args[0].appear()  # It would by itself, but only after another round of dispatch.
        return func(*args, **kwargs)

    def attempt(self, handler: Function, args: Any, kwargs: Any) -> Tensor | None:
        with torch._C.DisableTorchFunction():
            is_recorded = torch.is_grad_enabled() and any(
                isinstance(x, Tensor) and x.requires_grad for x in (*args, *kwargs.values())
            )
            if (is_recorded and self.differentiates) or is_transformed():
                return None
            result: Tensor | None = handler(self, *args, **kwargs)
            if type(result) is Pending:
                self.waiting.append(weakref.ref(result))
            if is_recorded and result is not None and not result.requires_grad:
                return without_gradient(result if type(result) is Pending else result.detach())
            return result

    def run(self, forward: Function, args: Any, kwargs: Any) -> Any:
        outer, local.scope = local.scope, self
        try:
            with self:
                return forward(*args, **kwargs)
        finally:
            self.flush()
            local.scope = outer
