"""What stands in for a module's `forward`. The module's class, children and hooks stay its own."""

import operator
import types
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from tilepack.torch._absent import FLOATS, Function, local, lock
from tilepack.torch._formulas import Formula, recognize
from tilepack.torch._operators import linear
from tilepack.torch._pending import NoGradient
from tilepack.torch._scope import Scope, Settings, is_transformed
from tilepack.torch._weights import Packed, is_aliased, pack_parameter, why_unpackable


def _needs_gradient(value: Any) -> bool:
    if not (isinstance(value, Tensor) and value.requires_grad):
        return False
    return not isinstance(value.grad_fn, NoGradient._backward_cls)


class Forward:
    """Runs the module's own forward inside a scope."""

    def __init__(self, module: nn.Module, settings: Settings) -> None:
        self.module, self.settings = module, settings
        self.replaced: Function | None = vars(module).get("forward")

    @property
    def __wrapped__(self) -> Function:
        """The module's own forward, whose signature `inspect` reports for this one."""
        return self.replaced or types.MethodType(type(self.module).forward, self.module)

    def __getattr__(self, name: str) -> Any:
        if name in ("__name__", "__qualname__", "__code__"):
            return getattr(self.__wrapped__, name)
        raise AttributeError(name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return _tilepack_model_cannot_be_compiled(self, *args, **kwargs)
        scope = local.scope
        if scope is not None and scope.settings is self.settings:
            return self.run(*args, **kwargs)
        if scope is not None:  # Another optimized model calls this one.
            scope.flush()
        is_recording = torch.is_grad_enabled()
        trains = is_recording and self.module.training
        differentiates = trains or (
            is_recording and any(map(_needs_gradient, tree_leaves((args, kwargs))))
        )
        return Scope(self.settings, differentiates, trains).run(self.run, args, kwargs)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)


@torch._disable_dynamo
def _tilepack_model_cannot_be_compiled(forward: Forward, *args: Any, **kwargs: Any) -> Any:
    """torch.compile calls this as it is, or with fullgraph=True names it in its error."""
    return forward(*args, **kwargs)


class SkippedForward(Forward):
    """Leaves the scope, so that PyTorch alone runs the module."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        scope = local.scope
        if scope is None or torch.overrides._get_current_function_mode() is not scope:
            return self.run(*args, **kwargs)
        scope.flush()
        local.scope = None
        try:
            with torch.overrides._pop_mode_temporarily():
                return self.run(*args, **kwargs)
        finally:
            local.scope = scope


class LayerForward(Forward):
    """Packs a layer's weights again, after something has unpacked or replaced them."""

    def __init__(self, module: nn.Module, settings: Settings, is_transposed: bool) -> None:
        super().__init__(module, settings)
        self.is_transposed = is_transposed
        self.holders = [(module, "weight")]
        if isinstance(module, nn.MultiheadAttention):  # It reads its out_proj and never calls it.
            names = "in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight"
            self.holders = [(module.out_proj, "weight"), *((module, name) for name in names)]

    def weights(self) -> list[Tensor]:
        found = (holder._parameters.get(name) for holder, name in self.holders)
        return [weight for weight in found if weight is not None]

    def run(self, *args: Any, **kwargs: Any) -> Any:
        for holder, name in self.holders:
            if type(weight := holder._parameters.get(name)) is nn.Parameter:
                self._pack_again(weight)
        return self.__wrapped__(*args, **kwargs)

    def _pack_again(self, weight: Tensor) -> None:
        with lock, torch._C.DisableTorchFunction():
            is_needed = (local.scope.differentiates and weight.requires_grad) or is_transformed()
            if not (is_needed or why_unpackable(weight) or is_aliased(weight)):
                pack_parameter(weight, self.settings.precision, self.is_transposed)


class LinearForward(LayerForward):
    """A short cut for the commonest case, a packed nn.Linear."""

    def run(self, *args: Any, **kwargs: Any) -> Any:
        parameters = self.module._parameters
        weight = parameters.get("weight")
        if type(weight) is Packed and len(args) == 1 and "bias" in parameters and not kwargs:
            result = local.scope.attempt(linear, (*args, weight, parameters["bias"]), {})
            if result is not None:
                return result
        return super().run(*args, **kwargs)


class FormulaForward(Forward):
    """Replaces a module of plain arithmetic with one function, while it computes the same."""

    def __init__(self, module: nn.Module, settings: Settings) -> None:
        super().__init__(module, settings)
        names = [name for name, value in vars(module).items() if type(value) in (float, int, bool)]
        self.read_attributes = operator.itemgetter(*names)
        self.known: tuple[Any, tuple[Formula, float | None] | None] = None, None

    def run(self, *args: Any, **kwargs: Any) -> Any:
        module = self.module
        if kwargs or len(args) != 1 or not isinstance(x := args[0], Tensor) or is_transformed():
            return self.__wrapped__(*args, **kwargs)
        weight = getattr(module, "weight", None)
        with torch._C.DisableTorchFunction():
            dtype = x.dtype
            state = dtype, weight is None or weight.dtype, self.read_attributes(vars(module))
        known_state, found = self.known
        if state != known_state:
            found = recognize(module, dtype) if dtype in FLOATS else None
            self.known = state, found
        if found is None:
            return self.__wrapped__(x)
        replacement, eps = found
        return replacement(x) if eps is None else replacement(x, weight, eps)


class EncoderForward(Forward):
    """nn.TransformerEncoder drops padded positions when it can, and then fills them with zeros.

    It does not when its operators are watched, so this gives the same zeros in the same cases.
    """

    def run(
        self, src: Tensor, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
    ) -> Any:
        encoder: Any = self.module
        result = self.__wrapped__(src, mask, src_key_padding_mask, is_causal)
        if src_key_padding_mask is None or mask is not None or src.dim() != 3:
            return result
        first, is_kept = encoder.layers[0], src_key_padding_mask.logical_not()
        if first.training or not (
            encoder.use_nested_tensor and torch.backends.mha.get_fastpath_enabled()
        ):
            return result
        if torch.is_grad_enabled() and any(x.requires_grad for x in (src, *first.parameters())):
            return result
        if encoder.mask_check and not torch._nested_tensor_from_mask_left_aligned(src, is_kept):
            return result
        zeros = result.new_zeros(result.shape[-1])
        return result.where(is_kept[..., None], encoder.norm(zeros) if encoder.norm else zeros)
