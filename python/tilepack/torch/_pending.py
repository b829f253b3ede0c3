"""Results that wait to see whether the next operation can be fused into them.

The model's own Python code runs unchanged. A linear layer returns a Pending tensor, an activation
or an addition on that returns another with one more step, and the first operation of any other kind
computes it. The scope computes those that are left before any write to a tensor, and at its end.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilepack._library import core
from tilepack.torch._absent import Absent, exchange, lock, run_kernel


class Product(NamedTuple):
    """The arguments of core.linear."""

    x: Tensor
    weights: object
    bias: Tensor | None
    steps: tuple[tuple[Any, ...], ...]


class Scores(NamedTuple):
    """Attention that a model spells out, as far as it has got. PyTorch computes it if it stops."""

    q: Tensor
    transposed_k: Tensor
    scale: float = 1.0
    masks: tuple[Tensor, ...] = ()
    is_normalized: bool = False


class Node:
    """How to get one result: at once by its plan, or by `redo` from the result of its parent."""

    __slots__ = ("is_aliased", "is_spent", "parent", "plan", "redo", "value")

    def __init__(
        self,
        plan: Product | Scores,
        parent: "Node | None" = None,
        redo: Callable[[Any], Tensor] | None = None,
    ) -> None:
        self.plan, self.parent, self.redo = plan, parent, redo
        self.value: Tensor | None = None
        self.is_aliased = False  # It is a view, or has one.
        # One flag for all nodes of a product: it has been computed, so fusing would repeat it.
        self.is_spent: list[bool] = parent.is_spent if parent else [False]

    def evaluate(self) -> Tensor:
        if self.value is None:
            plan, parent, redo = self.plan, self.parent, self.redo
            is_view = self.is_aliased and parent is not None and parent.is_aliased
            if type(plan) is Product and not (parent and (self.is_spent[0] or is_view)):
                self.value = run_kernel(core.linear, *plan, None)
            else:
                assert redo is not None
                self.value = redo(parent and parent.evaluate())
            self.is_spent[0] = True
        return self.value


class Pending(Absent):
    node: Node

    def read(self) -> Tensor:
        return self.node.evaluate()

    def appear(self) -> None:
        node = self.__dict__.get("node")
        if node is None:
            return
        with torch._C.DisableTorchFunction():
            value = node.evaluate().detach()
            with lock:
                if "node" in self.__dict__:
                    exchange(self, without_gradient(value) if self.requires_grad else value)
                    value.node = self.__dict__.pop("node")


def postpone(node: Node, shape: Any, dtype: torch.dtype) -> Pending:
    pending = Tensor._make_wrapper_subclass(Pending, shape, dtype=dtype)
    pending.node = node
    return pending


def finish_products(values: list[Any]) -> None:
    """Computes pending products, but not attention's weights, which callers mostly throw away."""
    for value in values:
        if type(value) is Pending and type(value.node.plan) is Product:
            value.appear()


class NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, anchor: Tensor, box: list[Tensor]) -> Tensor:
        return box[0]

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise RuntimeError(
            "this result came from Tilepack, which computes no gradients. They are PyTorch's own "
            "after model.train(), if an input requires one, or after tilepack.torch.restore(model)"
        )


with torch.inference_mode(False):
    _ANCHOR = torch.empty(0, device="cpu", requires_grad=True)


def without_gradient(result: Tensor) -> Tensor:
    """Makes a new tensor require a gradient, as PyTorch's would, but fail if it is asked for."""
    with torch.enable_grad():
        NoGradient.apply(_ANCHOR, [result])
    return result
