"""Parameters whose only copy is in Tilepack's layout.

A packed parameter is the same Python object as before, so ties, optimizers and `state_dict` still
find it. Whatever reads or writes it unpacks it, and its layer packs it again at its next call.
"""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from tilepack._library import Precision, core, pack
from tilepack.torch._absent import (
    FLOATS,
    METADATA,
    Absent,
    Function,
    exchange,
    local,
    lock,
    methods,
)

# Attributes that Tilepack gives to parameters.
PACK = "_tilepack_pack"
STAYS = "_tilepack_stays"  # Why it is not to be packed again.
SHARED = "_tilepack_shared"  # Something besides products reads it, and needs the same bits.


class Pack(NamedTuple):
    for_products: object
    for_reading: object  # Another pack only if the first is rounded and the weight is shared.
    precision: Precision
    is_transposed: bool  # The parameter is [K][N].
    users: weakref.WeakValueDictionary[int, Any]  # Replays, which must drop it when it is unpacked.

    def count_bytes(self) -> int:
        return sum(map(core.packed_size, {self.for_products, self.for_reading}))


# Rounding weights that are already rounded could move them, so an unpacked weight that has only
# been read goes back to the pack that it came from.
last_packs = WeakIdKeyDictionary()


def _unpack(held: Pack, like: Tensor) -> Tensor:
    values = torch.empty(like.shape, dtype=like.dtype, device="cpu")
    core.read_rows(held.for_reading, None, values.T if held.is_transposed else values)
    return values


@contextlib.contextmanager
def _plainly() -> Iterator[None]:
    """New tensors are ordinary here, whatever mode or transform the caller is in."""
    with torch.inference_mode(False), torch._C.DisableTorchFunction():  # noqa: SIM117
        with torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
            yield


def _refuse_gradient(gradient: Tensor) -> None:
    raise RuntimeError("Tilepack packed or unpacked a weight between the forward and backward pass")


def _replace(parameter: Tensor, other: Tensor) -> None:
    other.requires_grad, other.grad = parameter.requires_grad, parameter.grad
    exchange(parameter, other)
    if other.requires_grad and other._use_count() > 1:  # A graph still leads to the old tensor.
        other.register_hook(_refuse_gradient)


class Packed(Absent, nn.Parameter):
    answers = (
        METADATA
        | methods("grad grad_fn is_leaf requires_grad_")
        | {Tensor.requires_grad.__set__, Tensor.grad.__set__}
        | {torch._has_compatible_shallow_copy_type}
    )

    @staticmethod
    def shaped_as(other: Tensor) -> "Packed":
        return Tensor._make_wrapper_subclass(Packed, other.shape, dtype=other.dtype, device="cpu")

    def read(self) -> Tensor:
        with _plainly():
            return _unpack(self.__dict__[PACK], self)

    def appear(self) -> None:
        reason = local.scope and local.scope.why_unpacked()
        with lock, _plainly():
            if PACK in self.__dict__:
                other = nn.Parameter(self.read())
                _replace(self, other)
                held = vars(other)[PACK] = self.__dict__.pop(PACK)
                if held.precision != "exact" and held.for_reading is held.for_products:
                    last_packs[self] = held, self.shape
                for user in list(held.users.values()):
                    user.drop()
                if reason:  # Packing it again would only repeat this at every call.
                    self.__dict__[STAYS] = reason

    @classmethod
    def __torch_function__(
        cls, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # Module.to() ends with this, even when it has nothing to convert.
        if func == Tensor.data.__set__ and args[0] is args[1]:
            return None
        return super().__torch_function__(func, types, args, kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        with _plainly():
            twin = memo[id(self)] = Packed.shaped_as(self).requires_grad_(self.requires_grad)
        vars(twin).update(self.__dict__)  # A pack never changes, so both can use it.
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        with _plainly():
            plain = nn.Parameter(self.read(), self.requires_grad)
        vars(plain).update(self.__dict__)
        del vars(plain)[PACK]
        return plain.__reduce_ex__(protocol)


def why_unpackable(weight: Tensor) -> str | None:
    if type(weight) is not nn.Parameter:
        return f"its weight is a {type(weight).__name__}"
    if not weight.is_cpu or weight.dtype not in FLOATS or weight.layout is not torch.strided:
        return f"its weight is {weight.dtype}, {weight.layout}, on {weight.device}"
    if weight.dim() != 2 or weight.numel() == 0:
        return f"its weight has shape {tuple(weight.shape)}"
    if weight._backward_hooks or weight._post_accumulate_grad_hooks:
        return "its weight has gradient hooks"
    if weight.is_shared():
        return "its weight is shared between processes"
    return vars(weight).get(STAYS)


def is_aliased(weight: Tensor) -> bool:
    """Whether a view, a state_dict or a graph could still see the weight's memory."""
    storage = weight.untyped_storage()  # This is its second user.
    return weight._use_count() > 1 or torch._C._storage_Use_Count(storage._cdata) > 2


def _make_pack(weight: Tensor, precision: Precision, is_transposed: bool) -> Pack:
    needs_both = precision != "exact" and SHARED in vars(weight)
    last, shape = last_packs.pop(weight, (None, None))
    is_alike = last and (last.precision, shape, needs_both) == (precision, weight.shape, False)
    if is_alike and torch.equal(_unpack(last, weight), weight):
        return last
    matrix = weight.detach().T if is_transposed else weight.detach()
    for_products = pack(matrix, precision)
    for_reading = pack(matrix, "exact") if needs_both else for_products
    return Pack(for_products, for_reading, precision, is_transposed, weakref.WeakValueDictionary())


def pack_parameter(weight: Tensor, precision: Precision, is_transposed: bool) -> None:
    with _plainly():
        try:
            vars(weight)[PACK] = _make_pack(weight, precision, is_transposed)
        except ValueError as error:  # Only finite weights can be quantized.
            vars(weight)[STAYS] = str(error)
        else:
            _replace(weight, Packed.shaped_as(weight))
