"""Tells whether the Python code that a user wrote for a block only computes.

Such code may be replayed. Any other may count, log or draw lots, and so has to run. The test is
strict, and goes by the names in the code: it stores to none, and each stands for a constant, an
operator, a part of the block, or a function that passes the same test.
"""

import builtins
import dis
import functools
import inspect
import math
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tilepack.torch._forward import Forward

TRUSTED = ("torch", "transformers", "kernels")  # The layers of these packages only compute.
CONSTANTS = (type(None), bool, int, float, str)

_BUILTINS = """abs all any bool divmod enumerate float int isinstance len list map max min range
    reversed round slice sum super tuple zip RuntimeError TypeError ValueError"""
_LIBRARIES = (math, torch, nn, nn.functional)
_HARMLESS = {id(x) for x in (*_LIBRARIES, Tensor, *map(vars(builtins).get, _BUILTINS.split()))}


def package_of(name: str | None) -> str:
    return (name or "").partition(".")[0]


def _is_operator(name: str) -> bool:
    """Whether an attribute of this name computes or is constant, on a tensor or a library."""
    if name.startswith("_") or "grad" in name:  # A replay does not depend on autograd's state.
        return False
    owners = (Tensor, list, math, nn, nn.functional, torch.ops.aten)
    is_dtype = name == "finfo" or type(vars(torch).get(name)) is torch.dtype
    return is_dtype or any(hasattr(owner, name) for owner in owners)


class OwnCode:
    """All code from outside the trusted packages that the forwards of a block can reach."""

    def __init__(self, block: nn.Module) -> None:
        self.modules = list(block.modules())
        self.kinds = {kind for module in self.modules for kind in type(module).__mro__}
        self.functions: set[types.FunctionType] = set()
        self.codes: set[types.CodeType] = set()
        self.facts: list[tuple[Callable[[], Any], Any]] = []  # How to read each, and its value.
        forwards = (inspect.getattr_static(type(module), "forward") for module in self.modules)
        self.only_computes = all(map(self._is_harmless, forwards))

    def _rely_on(self, read: Callable[..., Any], *args: Any) -> None:
        self.facts.append((functools.partial(read, *args), read(*args)))

    def _is_harmless(self, value: Any) -> bool:
        if type(value) in (*CONSTANTS, torch.dtype, torch.device) or id(value) in _HARMLESS:
            return True
        if type(value) in (tuple, torch.Size):
            return all(map(self._is_harmless, value))
        if type(value) is staticmethod:
            return self._is_harmless(value.__func__)
        if type(value) is types.BuiltinFunctionType:
            is_known = package_of(value.__module__) in ("torch", "math")
            return is_known and _is_operator(value.__name__)
        if type(value) is types.FunctionType:
            is_trusted = package_of(value.__globals__.get("__name__")) in TRUSTED
            return is_trusted or self._is_harmless_function(value)
        return isinstance(value, Forward)

    def _is_harmless_function(self, function: types.FunctionType) -> bool:
        if function in self.functions:
            return True
        self.functions.add(function)
        self._rely_on(getattr, function, "__code__")  # A notebook's autoreload replaces it.
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        return (
            {*function.__code__.co_freevars} <= {"__class__"}
            and self._is_harmless(defaults)
            and self._is_harmless_code(function.__code__, function.__globals__)
        )

    def _is_harmless_code(self, code: types.CodeType, names: dict[str, Any]) -> bool:
        self.codes.add(code)
        uses = {(x.opname, x.argval) for x in dis.get_instructions(code) if x.opcode in dis.hasname}
        if not all(self._is_harmless_use(*use, names) for use in uses):
            return False
        inner = (x for x in code.co_consts if type(x) is types.CodeType)
        return all(self._is_harmless_code(x, names) for x in inner)

    def _is_harmless_use(self, operation: str, name: str, names: dict[str, Any]) -> bool:
        if operation == "LOAD_GLOBAL":
            self._rely_on(names.get, name)
            return self._is_harmless(names.get(name, vars(builtins).get(name)))
        if operation not in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            return False
        # Whose attribute it is shows only when the code runs, so all that have it must pass.
        of_modules = [vars(x)[name] for x in self.modules if name in vars(x)]
        of_classes = [vars(x)[name] for x in self.kinds if name in vars(x)]
        parts = (held for x in self.modules for held in (x._modules, x._parameters, x._buffers))
        is_known = of_modules or of_classes or any(name in x for x in parts) or _is_operator(name)
        values = (*(x for x in of_modules if type(x) is not Tensor), *of_classes)
        return bool(is_known) and self._is_harmless(values)
