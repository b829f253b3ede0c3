"""Runs a PyTorch model on Tilepack: `model = tilepack.torch.optimize(model)`."""

import collections
import ctypes
import fnmatch
import itertools
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias, TypeVar

import torch
from torch import Tensor, nn

from tilepack._library import Precision, check_precision, connect_torch
from tilepack.torch import _formulas, _forward, _replay, _weights
from tilepack.torch._absent import make_appear
from tilepack.torch._scope import Settings

connect_torch()

__all__ = ["optimize", "report", "restore"]

Model = TypeVar("Model", bound=nn.Module)
Skip: TypeAlias = str | type[nn.Module] | nn.Module


def optimize(
    model: Model, precision: Precision = "exact", skip: Skip | Iterable[Skip] = ()
) -> Model:
    """Moves the model's linear layers, attention, norms, activations and residuals onto Tilepack.

    It changes the model in place, and returns it. Any `precision` but "exact" rounds the weights
    for good. `skip` names modules that PyTorch is to run, with all inside them: by a name from
    `named_modules()` that may have wildcards, by class, or as the module itself.
    """
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(f"model must be an eager torch.nn.Module, not {type(model).__name__}")
    check_precision(precision)
    skipped = _find_skipped(model, skip)
    for forward in _forwards(model):
        if forward.settings.precision not in ("exact", precision):
            raise ValueError(
                f"the model's weights were already rounded to {forward.settings.precision!r}: "
                "load them afresh, or call restore(model) to go on with the rounded ones"
            )
    restore(model)

    settings = Settings(precision)
    inside_skipped = {inner for module in skipped for inner in module.modules()}
    blocks = _replay.find_blocks(model)
    for module in model.modules():
        if module in inside_skipped:
            vars(module)["forward"] = _forward.SkippedForward(module, settings)
        elif chosen := _choose_forward(module, settings, module in blocks):
            vars(module)["forward"] = chosen
    _pack_weights(model, inside_skipped, precision)
    return model


def restore(model: Model) -> Model:
    """Undoes `optimize` in place, except that rounded weights stay rounded. Returns the model."""
    for forward in list(_forwards(model)):
        del vars(forward.module)["forward"]
        if forward.replaced is not None:
            vars(forward.module)["forward"] = forward.replaced
    make_appear(model.parameters())
    for parameter in model.parameters():
        _weights.last_packs.pop(parameter, None)
        vars(parameter).pop(_weights.STAYS, None)
        vars(parameter).pop(_weights.SHARED, None)
    return model


def report(model: nn.Module) -> str:
    """Says what Tilepack runs of an optimized model, what it does not, and why."""
    settings = next((forward.settings for forward in _forwards(model)), None)
    if settings is None:
        return "This model has not been optimized."
    groups: collections.Counter[tuple[str, str, str]] = collections.Counter()
    for name, module in model.named_modules():
        if status := _describe(module):
            groups[re.sub(r"\b\d+\b", "*", name) or "(model)", type(module).__name__, status] += 1
    rows = [(name, f"{count} x {kind}", status) for (name, kind, status), count in groups.items()]
    widths = [max((len(row[i]) for row in rows), default=0) for i in (0, 1)]
    packs = [vars(x)[_weights.PACK] for x in model.parameters() if _weights.PACK in vars(x)]
    megabytes = sum(pack.count_bytes() for pack in packs) / 1e6
    lines = [
        f"Precision {settings.precision!r}: {len(packs)} weights packed in {megabytes:.1f} MB."
    ]
    lines += [f"{name:{widths[0]}}  {kind:{widths[1]}}  {status}" for name, kind, status in rows]
    blocks = [x for x in _forwards(model) if isinstance(x, _replay.BlockForward)]
    if replayed := sum(bool(block.replays) for block in blocks):
        lines.append(f"{replayed} blocks are replayed, without their Python code, at known shapes.")
    lines.append("Activations and residuals are fused where they follow a linear layer.")
    if settings.has_declined_attention:
        lines.append("PyTorch has run attention that has dropout, or shapes that Tilepack lacks.")
    lines.append(
        "Tilepack has run attention."
        if settings.has_attended
        else "Attention is found while the model runs, and Tilepack has run none so far."
    )
    if model.training:
        lines.append("The model is in training mode, so PyTorch runs it unless gradients are off.")
    return "\n".join(lines)


def _forwards(model: nn.Module) -> Iterator[_forward.Forward]:
    found = (vars(module).get("forward") for module in model.modules())
    return (forward for forward in found if isinstance(forward, _forward.Forward))


def _find_skipped(model: nn.Module, skip: Skip | Iterable[Skip]) -> list[nn.Module]:
    skipped = []
    for item in [skip] if isinstance(skip, str | type | nn.Module) else skip:
        matches = [
            module
            for name, module in model.named_modules(remove_duplicate=False)
            if module is item
            or (isinstance(item, type) and isinstance(module, item))
            or (isinstance(item, str) and fnmatch.fnmatchcase(name, item))
        ]
        if not matches and not isinstance(item, type):
            raise ValueError(f"skip has {item!r}, which is none of the model's modules")
        skipped += matches
    return skipped


def _choose_forward(
    module: nn.Module, settings: Settings, is_block: bool
) -> _forward.Forward | None:
    kind = type(module)
    if isinstance(module, torch.jit.ScriptModule) or kind.forward is nn.Module.forward:
        return None
    if kind is nn.Linear and "forward" not in vars(module):
        return _forward.LinearForward(module, settings, is_transposed=False)
    if isinstance(module, nn.Linear | nn.MultiheadAttention):
        return _forward.LayerForward(module, settings, is_transposed=False)
    if kind.__name__ == "Conv1D":  # The linear layer of GPT-2 and its relatives.
        return _forward.LayerForward(module, settings, is_transposed=True)
    if kind.forward is nn.TransformerEncoder.forward:
        return _forward.EncoderForward(module, settings)
    if "forward" not in vars(module) and _formulas.is_plain_arithmetic(module):
        dtype = next((x.dtype for x in module.parameters()), torch.float32)
        if _formulas.recognize(module, dtype):
            return _forward.FormulaForward(module, settings)
    if is_block:
        return _replay.BlockForward(module, settings)
    # A scope costs a little, and is already open unless the module is called by itself.
    has_work = module._modules or module._parameters or not kind.__module__.startswith("torch.nn")
    return _forward.Forward(module, settings) if has_work else None


def _find_overlapping(tensors: Iterable[Tensor]) -> set[int]:
    """The ids of tensors that share memory with another of them."""
    spans = []
    for x in tensors:
        if (
            type(x) in (Tensor, nn.Parameter)
            and x.is_cpu
            and x.layout is torch.strided
            and x.numel()
        ):
            last = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
            spans.append((x.data_ptr(), x.data_ptr() + last * x.itemsize, id(x)))
    found, reach, farthest = set(), -1, 0
    for start, end, identity in sorted(spans):
        if start <= reach:
            found |= {identity, farthest}
        reach, farthest = max((reach, farthest), (end, identity))
    return found


def _is_mapped(x: Tensor) -> bool:
    is_plain = type(x) is nn.Parameter and x.is_cpu and x.layout is torch.strided
    return is_plain and not (x.untyped_storage().resizable() or x.is_shared() or x.is_inference())


def _pack_weights(model: nn.Module, skipped: set[nn.Module], precision: Precision) -> None:
    layers = [x for x in _forwards(model) if isinstance(x, _forward.LayerForward)]
    chosen = {id(weight): (weight, x.is_transposed) for x in layers for weight in x.weights()}
    layer_modules = {layer.module for layer in layers}
    overlapping = _find_overlapping(itertools.chain(model.parameters(), model.buffers()))
    for module in model.modules():
        for weight in module.parameters(recurse=False):
            if id(weight) not in chosen:
                continue
            if module in skipped:
                vars(weight)[_weights.STAYS] = "a skipped module has its weight"
            elif id(weight) in overlapping:
                vars(weight)[_weights.STAYS] = "its weight shares memory with another tensor"
            elif module not in layer_modules:
                vars(weight)[_weights.SHARED] = True

    def pack(weight: Tensor, is_transposed: bool) -> None:
        if _weights.why_unpackable(weight) is None:
            _weights.pack_parameter(weight, precision, is_transposed)

    mapped = [x for x in model.parameters() if _is_mapped(x) and id(x) not in overlapping]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(lambda pair: pack(*pair), chosen.values()))

    # A checkpoint's file stays in memory, packed weights included, while any tensor lies in it.
    rest = [x for x in mapped if _weights.PACK not in vars(x)]
    if 0 < sum(x.nbytes for x in rest) <= 0.8 * sum(x.nbytes for x in mapped):
        with torch.inference_mode(False):
            for parameter in rest:
                parameter.data = parameter.data.clone()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps what was freed.
        trim(0)


def _describe(module: nn.Module) -> str | None:
    forward = vars(module).get("forward")
    if isinstance(forward, _forward.LayerForward):
        for weight in forward.weights():
            if _weights.PACK not in vars(weight):
                reason = _weights.why_unpackable(weight)
                return f"not packed: {reason or 'its weight was read, and may still be in use'}"
        return "packed" if forward.weights() else "not packed: its weight is computed at each call"
    if module._modules:
        return None
    if isinstance(forward, _forward.SkippedForward):
        return "PyTorch: skipped"
    if isinstance(forward, _forward.FormulaForward):
        return "Tilepack: recognized by its formula"
    if isinstance(module, nn.LayerNorm | nn.RMSNorm):
        return "Tilepack" if len(module.normalized_shape) == 1 else "PyTorch: it has several axes"
    if isinstance(module, nn.Embedding) and _weights.PACK in vars(module.weight):
        return "Tilepack: read from the layer that it is tied to"
    return "PyTorch: Tilepack has no such operator" if module._parameters else None
