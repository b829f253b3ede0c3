"""Skips the Python code of a block, once it has run a few times on inputs of the same shape.

That code takes longer than the arithmetic of a short input, since the weights push it out of the
processor's caches. A replay runs the same kernels and gives the same bits. It stands only while
nothing that the code could have read has changed.
"""

import gc
import itertools
import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks
from torch.utils._pytree import tree_map_only

from tilepack._library import core
from tilepack.torch._absent import Function, leaves, local
from tilepack.torch._forward import Forward, SkippedForward
from tilepack.torch._own_code import CONSTANTS, OwnCode, package_of
from tilepack.torch._pending import finish_products, without_gradient
from tilepack.torch._recording import Recording, describe_cache, is_cache, is_dense, is_growing_mask
from tilepack.torch._scope import Settings, is_transformed
from tilepack.torch._weights import PACK

# A recording costs what a few replays save. A void one is tried again now and then.
_CALLS_BEFORE_RECORDING = 2
_CALLS_BETWEEN_TRIES = 200
_MOST_SHAPES = 1024

_UNUSED_BY_FORWARD = {name for name in vars(nn.Module()) if "hooks" in name}
_UNUSED_BY_FORWARD -= {"_forward_hooks", "_forward_pre_hooks"}


class _Watch:
    """Tells whether some dictionaries and lists still hold the very same objects."""

    def __init__(self) -> None:
        self.owners: dict[int, Any] = {}
        self.containers: list[Any] = []
        self.contents: list[Any] = []

    def add(self, owner: Any, with_inner: bool = True) -> None:
        """Takes a container or an object's attributes, and the containers among those."""
        held = owner if isinstance(owner, dict | list) else getattr(owner, "__dict__", None)
        if held is None or id(owner) in self.owners:
            return
        if isinstance(owner, type):  # A class shows its dictionary only through a proxy.
            (held,) = gc.get_referents(held)
        values = list(held if isinstance(held, list) else dict.values(held))
        self.owners[id(owner)] = owner
        self.contents += (*values, held)
        self.containers.append(held)
        for name, value in list(held.items()) if with_inner and isinstance(held, dict) else ():
            if isinstance(value, dict | list) and name not in _UNUSED_BY_FORWARD:
                self.add(value, with_inner=False)

    def holds(self) -> bool:
        return core.still_hold(self.containers, self.contents)


_code = _Watch()  # The globals and classes that any recording has met, in case one gets patched.


def _current_code() -> _Watch:
    global _code
    if local.scope.checked_code is not _code:  # Once in a call of the model is enough.
        local.scope.checked_code = _code = _code if _code.holds() else _Watch()
    return _code


class _Replays(dict[Any, Function]):
    """A block's replays by the description of their arguments, and the state that they assume."""

    def __init__(self, block: nn.Module) -> None:
        self.code: _Watch | None = _current_code()
        self.code.add(nn.functional, with_inner=False)
        self.own_code = OwnCode(block)
        self.state = _Watch()
        self.tensors: list[Tensor] = []
        for owner in (_global_forward_hooks, _global_forward_pre_hooks, *block.modules()):
            self.state.add(owner)
        for value in list(self.state.contents):
            if isinstance(value, Tensor) and PACK in vars(value):
                vars(value)[PACK].users[id(self)] = self
            elif isinstance(value, Tensor) and is_dense(value):
                self.tensors.append(value)
            elif package_of(type(value).__module__) == "transformers":  # A configuration.
                self.state.add(value)
        self.addresses = list(map(Tensor.data_ptr, self.tensors))

    def are_valid(self) -> bool:
        if self.code is not _current_code() or not self.state.holds():
            return False
        if any(read() is not value for read, value in self.own_code.facts):
            return False
        return list(map(Tensor.data_ptr, self.tensors)) == self.addresses

    def drop(self) -> None:
        """Lets go of the packed weights, because one has been unpacked."""
        self.code = None
        self.clear()

    def add(self, key: Any, recording: Recording) -> None:
        for names in recording.frames.values():
            _code.add(names, with_inner=False)
        for owner in recording.objects.values():
            self.state.add(owner)
        for owner in self.state.owners.values():
            for kind in type(owner).__mro__:
                _code.add(kind)
        self[key] = recording.compile()


def _describe(value: Any, has_cache: bool) -> Any:
    """What a replay may assume of an argument. It raises TypeError for one of an unknown kind."""
    kind = type(value)
    if kind is Tensor and is_dense(value):
        if has_cache and is_growing_mask(value):
            return value.dtype, len(value)
        return value.dtype, value.shape, value.stride(), value.is_neg(), value.is_conj()
    if kind is tuple:
        return tuple(
            [(type(x), x) if type(x) in CONSTANTS else _describe(x, has_cache) for x in value]
        )
    if is_cache(value):
        return describe_cache(value)
    raise TypeError


class BlockForward(Forward):
    def __init__(self, module: nn.Module, settings: Settings) -> None:
        super().__init__(module, settings)
        self.calls: dict[Any, int] = {}
        self.calls_before_recording = _CALLS_BEFORE_RECORDING
        self.replays: _Replays | None = None

    def __reduce__(self) -> Any:
        return BlockForward, (self.module, self.settings), {"replaced": self.replaced}

    def run(self, *args: Any, **kwargs: Any) -> Any:
        is_alone = torch._C._len_torch_function_stack() == 1 and not is_transformed()
        if is_alone and not local.scope.differentiates:
            inputs, replays = leaves((args, kwargs)), self.replays
            with torch._C.DisableTorchFunction():
                finish_products(inputs)
                try:
                    has_cache = any(map(is_cache, inputs))
                    key = *kwargs, _describe((*args, *kwargs.values()), has_cache)
                except TypeError:
                    key = None
                if replays and (replay := replays.get(key)):
                    if replays.are_valid():
                        return self._without_autograd(inputs, replay, *inputs)
                    self._start_over()
            if key is not None and self._is_due(key) and self._can_record():
                return self._without_autograd(inputs, self._record, key, inputs, args, kwargs)
        result = self.__wrapped__(*args, **kwargs)
        finish_products(leaves(result))  # As after a replay, so that both round alike.
        return result

    def _without_autograd(self, inputs: list[Any], function: Function, *args: Any) -> Any:
        if not torch.is_grad_enabled():
            return function(*args)
        with torch.no_grad():
            result = function(*args)
        sources = itertools.chain(inputs, self.module.parameters())
        if not any(isinstance(x, Tensor) and x.requires_grad for x in sources):
            return result
        return tree_map_only(
            Tensor, lambda x: without_gradient(x.detach()) if x.is_floating_point() else x, result
        )

    def _start_over(self) -> None:
        """Waits longer each time, or state that keeps changing would be recorded without end."""
        self.replays = None
        self.calls_before_recording = min(2 * self.calls_before_recording, _CALLS_BETWEEN_TRIES - 1)

    def _is_due(self, key: Any) -> bool:
        if len(self.calls) > _MOST_SHAPES:
            self.calls.clear()
        calls = self.calls.get(key, 0)
        self.calls[key] = (calls + 1) % _CALLS_BETWEEN_TRIES
        return calls == self.calls_before_recording and len(self.replays or ()) < _MOST_SHAPES

    def _can_record(self) -> bool:
        if sys.getprofile() or sys.gettrace():  # A profiler or a debugger is to see the code run.
            return False
        if _global_forward_hooks or _global_forward_pre_hooks:
            return False
        inner = list(self.module.modules())[1:]
        if any(type(vars(x).get("forward")) is SkippedForward for x in inner):
            return False
        return not any(x._forward_hooks or x._forward_pre_hooks for x in inner)

    def _record(self, key: Any, inputs: list[Any], args: Any, kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            local.scope.flush()
            replays = self.replays
            if replays is None or not replays.are_valid():
                replays = self.replays = _Replays(self.module)
            recording = Recording(inputs, replays.own_code.codes)
            recording.void_if(not replays.own_code.only_computes)
            # A tensor of the block's that is also an input could not be told from that input.
            recording.void_if(any(map(recording.is_variable, replays.tensors)))
        result = recording.run(self.__wrapped__, args, kwargs)
        with torch._C.DisableTorchFunction():
            if not recording.is_void and replays.are_valid():
                replays.add(key, recording)
                self.calls.pop(key, None)
        return result


def _can_be_block(module: nn.Module) -> bool:
    if not module._modules or not OwnCode(module).only_computes:
        return False
    return type(module).forward is not nn.Module.forward


def find_blocks(model: nn.Module) -> set[nn.Module]:
    """What to replay: the members of lists, and the largest modules that are clear of those."""
    lists = (x for x in model.modules() if isinstance(x, nn.ModuleList | nn.Sequential))
    blocks = {x for members in lists for x in members.children() if _can_be_block(x)}
    covered = {inner for block in blocks for inner in block.modules()}
    for module in model.modules():
        if module not in covered and blocks.isdisjoint(module.modules()) and _can_be_block(module):
            blocks.add(module)
            covered.update(module.modules())
    return blocks
