"""Writes down the kernels that one call of a block runs, as a function that repeats them.

Tensors are told apart by their storage, so a view leaves no trace but its strides. A recording is
void if the call does anything that the function could not repeat. The call itself runs as always.
"""

import functools
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tilepack._library import core
from tilepack.torch._absent import CASTS, METADATA, Absent, Function, leaves, local, methods
from tilepack.torch._operators import HANDLERS
from tilepack.torch._own_code import TRUSTED, package_of
from tilepack.torch._pending import finish_products

_HARMLESS = "tilepack abc collections contextlib enum functools inspect os typing".split()

_COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
_UNREPEATABLE = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.inplace_view,
    torch.Tag.nondeterministic_seeded,
}
# These may take a tensor without handing it to an operator, and yet do not read its values.
_READ_NO_VALUES = METADATA | CASTS | methods("stride is_contiguous view_as reshape_as expand_as")
_IGNORE_LENGTH = methods("dtype device ndim dim") | {F.scaled_dot_product_attention}


def is_dense(x: Tensor) -> bool:
    """Whether a tensor is all in its storage and strides."""
    return x.is_cpu and x.layout is torch.strided and not (x.is_nested or x.is_quantized)


def is_cache(value: Any) -> bool:
    return type(value).__module__ == "transformers.cache_utils"


def describe_cache(cache: Any) -> Any:
    """An encoder-decoder's cache is a pair, and says which layers have the encoder's keys yet."""
    return type(cache), *vars(cache).get("is_updated", {}).items()


def is_growing_mask(value: Any) -> bool:
    """Whether an argument beside a cache looks like one new query's mask, [batch][1][1][keys]."""
    return type(value) is Tensor and value.dim() == 4 and value.shape[1:3] == (1, 1)


def _flush() -> None:
    """Comes before a write, which results that are pending outside the block must not see."""
    local.scope.flush()


def _is_repeatable(func: Any, args: Any) -> bool:
    if func is torch.ops.aten.index.Tensor:  # Only a mask makes its shape depend on values.
        return all(x is None or x.dtype in (torch.int32, torch.int64) for x in args[1])
    return func.namespace == "aten" and _UNREPEATABLE.isdisjoint(func.tags)


def _may_have_read(func: Function, unseen: list[Tensor], result: Any) -> bool:
    """Whether func used values that reached no operator, as tolist() and tensor([x]) do."""
    if func in _READ_NO_VALUES or func in HANDLERS or func is F.multi_head_attention_forward:
        return False
    is_in_place = getattr(func, "__name__", "_").endswith("_")
    return any(is_in_place or x is not result for x in unseen)


def _geometry(x: Tensor) -> tuple[Any, ...]:
    return x.dtype, (x.is_neg(), x.is_conj()), x.storage_offset(), tuple(x.shape), x.stride()


def _storage(x: Tensor) -> StorageWeakRef:
    with torch._C.DisableTorchFunction():
        return StorageWeakRef(x.untyped_storage())


class _Growing(NamedTuple):
    """Cached keys or values, or their mask. Only attention may take them, at any length."""

    name: str
    tensor: Tensor
    axis: int


class _Cache(NamedTuple):
    name: str
    cache: Any
    description: Any
    readable: tuple[str, ...]


class _Length(int):
    """How many positions a cache has, which will differ next time. Using it voids the recording."""


def _void_on_use(name: str) -> None:
    def use(*args: Any) -> Any:
        if local.recording is not None:
            local.recording.is_void = True
        return getattr(int, name)(*args)

    setattr(_Length, name, use)


for _name in "add sub mul truediv floordiv mod divmod pow and or xor lshift rshift".split():
    _void_on_use(f"__{_name}__")
    _void_on_use(f"__r{_name}__")
for _name in "eq ne lt le gt ge neg abs bool hash int float".split():
    _void_on_use(f"__{_name}__")


@functools.cache
def _watched(kind: type, readable: tuple[str, ...]) -> type:
    """A kind of cache on which only update() and `readable` do not void the recording."""

    def get(cache: Any, name: str) -> Any:
        if (recording := local.recording) is not None:
            if name == "update":
                return functools.partial(recording.update_cache, cache)
            recording.void_if(name != "__class__" and name not in readable)
        return object.__getattribute__(cache, name)

    return type(kind.__name__, (kind,), {"__getattribute__": get})


class _Functions(TorchFunctionMode):
    """Sees what Python learns of tensors besides their fixed shapes."""

    def __torch_function__(
        self, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if (recording := local.recording) is None:
            return func(*args, **(kwargs or {}))
        recording.operands.clear()
        result = func(*args, **(kwargs or {}))
        operands = leaves((args, kwargs))
        if any(id(x) in recording.growing for x in operands) and func not in _IGNORE_LENGTH:
            if type(result) is torch.Size and len(result) == 4:
                axis = recording.growing[id(args[0])].axis
                return torch.Size([_Length(x) if i == axis else x for i, x in enumerate(result)])
            recording.is_void = True
        recording.void_if(any(type(x) is _Length for x in operands))
        unseen = [x for x in operands if isinstance(x, Tensor) and id(x) not in recording.operands]
        recording.void_if(_may_have_read(func, unseen, result))
        return result


class _Operators(TorchDispatchMode):
    """Sees the operators that PyTorch itself runs."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # That would take seconds to import it.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (recording := local.recording) is None:
            return func(*args, **kwargs)
        # In inference mode, operators arrive whole that are made of others. func.decompose() would
        # prefer the compiler's Python versions of them, which are slower and round differently.
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
            with self:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        result = func(*args, **kwargs)
        recording.operands.update(map(id, leaves((args, kwargs))))
        with torch._C.DisableTorchFunction():
            recording.void_if(not _is_repeatable(func, args))
            tensors = [x for x in leaves((args, kwargs, result)) if isinstance(x, Tensor)]
            recording.void_if(any(isinstance(x, Absent) or not is_dense(x) for x in tensors))
        if not recording.is_void:
            recording.note_operator(func, args, kwargs, result)
        return result


class Recording:
    def __init__(self, inputs: list[Any], own_codes: set[types.CodeType]) -> None:
        self.own_codes = own_codes
        self.is_void = False
        self.lines: list[tuple[str, set[str]]] = []  # Each with the variables that it reads.
        self.reads: set[str] = set()
        self.operands: set[int] = set()  # The ids of what the current function's operators took.
        self.constants: dict[str, Any] = {}
        self.variables: dict[StorageWeakRef, tuple[str, tuple[Any, ...]]] = {}
        self.growing: dict[int, _Growing] = {}  # By id.
        self.frames: dict[types.CodeType, dict[str, Any]] = {}  # Code that ran, and its globals.
        self.objects: dict[int, Any] = {}  # Those whose methods ran.
        self.parameters = [f"x{i}" for i in range(len(inputs))]
        self.caches: dict[int, _Cache] = {}  # By id.
        for name, value in zip(self.parameters, inputs, strict=True):
            if is_cache(value):
                self._add_cache(name, value)
            elif is_growing_mask(value) and any(map(is_cache, inputs)):
                self.growing[id(value)] = _Growing(name, value, axis=3)
            elif isinstance(value, Tensor):
                self.void_if(_storage(value) in self.variables)
                self._define(name, value)

    def void_if(self, condition: object) -> None:
        if condition:
            self.is_void = True

    def _add_cache(self, name: str, cache: Any, readable: tuple[str, ...] = ()) -> None:
        self.void_if(id(cache) in self.caches)
        if hasattr(cache, "is_updated"):
            readable = ("is_updated", "self_attention_cache", "cross_attention_cache")
            own, cross = cache.self_attention_cache, cache.cross_attention_cache
            self._add_cache(f"{name}.self_attention_cache", own)
            self._add_cache(f"{name}.cross_attention_cache", cross, ("layers",))
        for i, layer in enumerate(cache.layers if "layers" in readable else ()):
            for part in "keys", "values":
                if isinstance(x := vars(layer).get(part), Tensor):
                    self.growing[id(x)] = _Growing(f"{name}.layers[{i}].{part}", x, axis=2)
        self.caches[id(cache)] = _Cache(name, cache, describe_cache(cache), readable)

    def _define(self, name: str, x: Tensor) -> None:
        with torch._C.DisableTorchFunction():
            self.variables[_storage(x)] = name, _geometry(x)

    def _spell(self, value: Any) -> str:
        if type(value) in (tuple, list):
            items = "".join(f"{self._spell(item)}, " for item in value)
            return f"({items})" if type(value) is tuple else f"[{items}]"
        if type(value) is dict:
            return f"dict({self._spell(list(value.items()))})"
        if id(value) in self.growing:
            return self.growing[id(value)].name
        if isinstance(value, Tensor) and (known := self.variables.get(_storage(value))):
            with torch._C.DisableTorchFunction():
                name, base, view = known[0], known[1], _geometry(value)
            self.reads.add(name)
            self.void_if(view[:2] != base[:2])
            offset = f"{name}.storage_offset() + {view[2] - base[2]}"
            if view[2] == base[2]:
                return name if view == base else f"{name}.as_strided{view[3:]}"
            return f"{name}.as_strided(*{view[3:]}, {offset})"
        # Another kind of container would keep this call's tensors for ever.
        self.void_if(any(isinstance(x, Tensor) and x is not value for x in leaves(value)))
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def _write(self, targets: list[str], function: str, args: Any, kwargs: dict[str, Any]) -> None:
        operands = [*map(self._spell, args), *(f"{k}={self._spell(x)}" for k, x in kwargs.items())]
        assigned = f"{', '.join(targets)} = " if targets else ""
        self.lines.append((f"{assigned}{function}({', '.join(operands)})", self.reads))
        self.reads = set()

    def _note(self, function: Function, args: Any, kwargs: Any, results: list[Tensor]) -> None:
        names = [f"t{len(self.lines)}_{i}" for i in range(len(results))]
        self._write(names, self._spell(function), args, kwargs)
        for name, result in zip(names, results, strict=True):
            self._define(name, result)

    def note_operator(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        operands = [x for x in leaves((args, kwargs)) if isinstance(x, Tensor)]
        results = leaves(result)
        if any(id(x) in self.growing for x in operands) or {*map(type, results)} != {Tensor}:
            self.is_void = True
        elif func._schema.is_mutable:  # It may change the call's own tensors, and no others.
            self.void_if(any(_storage(x) not in self.variables for x in results))
            self._note(_flush, (), {}, [])
            self._note(func, args, kwargs, [])
        elif not {*map(_storage, results)} <= {*map(_storage, operands)}:
            self.void_if(len(results) == 1 and results[0] is not result)
            self._note(func._op, args, kwargs, results)

    def run_kernel(self, kernel: Function, args: Any) -> Tensor:
        with torch._C._DisableTorchDispatch():
            result = kernel(*args)
        if kernel is core.attention and self.growing:  # Causality would depend on the length.
            self.void_if(args[4])
        if kernel is core.linear:  # Holding on to plain weights would keep them from being packed.
            self.void_if(
                any(isinstance(x, Tensor) for x in (args[1], *(s[2:] and s[2] for s in args[3])))
            )
        if not self.is_void:
            self._note(kernel, args, {}, [result])
        return result

    def update_cache(self, cache: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The cache's own code runs at every call, so it is not recorded."""
        _flush()
        self._note(_flush, (), {}, [])
        name = f"t{len(self.lines)}"
        self._write(
            [f"{name}_k", f"{name}_v"], f"{self.caches[id(cache)].name}.update", args, kwargs
        )
        local.recording = None
        keys, values = result = cache.update(*args, **kwargs)
        local.recording = self
        self.growing[id(keys)] = _Growing(f"{name}_k", keys, axis=2)
        self.growing[id(values)] = _Growing(f"{name}_v", values, axis=2)
        return result

    def _see_call(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if event != "call" or local.recording is not self or frame.f_code in self.own_codes:
            return
        package = package_of(frame.f_globals.get("__name__"))
        if package not in TRUSTED:
            self.void_if(package not in _HARMLESS and not package.startswith("namedtuple_"))
            return
        self.frames[frame.f_code] = frame.f_globals
        if package == "transformers" and (owner := frame.f_locals.get("self")) is not None:
            self.objects[id(owner)] = owner

    def run(self, forward: Function, args: Any, kwargs: Any) -> Any:
        for _, cache, description, readable in self.caches.values():
            cache.__class__ = _watched(description[0], readable)
        local.recording = self
        try:
            with _Operators(), _Functions():
                sys.setprofile(self._see_call)
                result = forward(*args, **kwargs)
                finish_products(leaves(result))
        finally:
            sys.setprofile(None)
            local.recording = None
            for _, cache, description, _ in self.caches.values():
                cache.__class__ = description[0]
                self.void_if(describe_cache(cache) != description)
        self.void_if(not all(x is None or self._is_own(x) for x in leaves(result)))
        if not self.is_void:
            self.lines.append((f"return {self._spell(result)}", self.reads))
        return result

    def is_variable(self, x: Tensor) -> bool:
        """Whether x lies in the memory of an input or of a result."""
        return is_dense(x) and _storage(x) in self.variables

    def _is_own(self, x: Any) -> bool:
        return type(x) is Tensor and self.is_variable(x) and id(x) not in self.growing

    def _statements(self) -> Iterator[str]:
        last_read = {name: i for i, (_, reads) in enumerate(self.lines) for name in reads}
        for i, (line, reads) in enumerate(self.lines):
            yield line
            yield from (f"del {name}" for name in sorted(reads) if last_read[name] == i)

    def compile(self) -> Function:
        """The function takes the inputs that the recording was made with, in their order."""
        body = "\n    ".join(self._statements())
        exec(f"def replay({', '.join(self.parameters)}):\n    {body}", self.constants)
        replay: Function = self.constants.pop("replay")
        return replay
