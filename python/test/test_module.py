"""An optimized model still behaves as a module."""

import copy
import gc
import inspect
import io
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
import torch.nn.utils.prune
from torch import nn
from torch.testing import assert_close

import tilepack
from tilepack.torch import optimize, report, restore


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32)
        self.drop, self.norm = nn.Dropout(0.5), nn.LayerNorm(32)

    def forward(self, x, scale=1.0):
        return self.norm(x + self.drop(self.down(self.act(self.up(x)))) * scale)


@pytest.fixture
def pair():
    original = Block().eval()
    return optimize(copy.deepcopy(original)), original


X = torch.linspace(-3, 3, 5 * 32).view(5, 32).sin()


def is_packed(model):
    return "not packed" not in report(model)


def dot_with_1_and_2():
    layer = nn.Linear(2, 1, bias=False).eval()
    layer.weight.data = torch.tensor([[1.0, 2.0]])
    return optimize(layer)


def test_arrays_may_be_tensors():
    x = torch.arange(8.0).view(2, 4)[:, ::2]
    assert tilepack.Linear(torch.ones(1, 2))(x).tolist() == [[2], [10]]
    assert tilepack.matmul(torch._neg_view(x), torch.ones(2)).tolist() == [-2, -10]
    assert_close(tilepack.softmax(X.bfloat16()), X.bfloat16().softmax(-1))
    layer = nn.Linear(32, 3).bfloat16()
    assert_close(tilepack.Linear(layer.weight, layer.bias)(X.bfloat16()), layer(X.bfloat16()))
    with pytest.raises(RuntimeError, match="requires a gradient"), torch.enable_grad():
        tilepack.softmax(X.clone().requires_grad_())
    with pytest.raises(TypeError, match="float64"):
        tilepack.matmul(x, x.double())
    with pytest.raises((ValueError, RuntimeError, BufferError), match="meta|CPU"):
        tilepack.softmax(x.to("meta"))


def test_strides_and_empty_batches():
    layer = dot_with_1_and_2()
    assert layer(torch.arange(8.0).view(2, 4)[:, ::2]).tolist() == [[4], [16]]
    assert layer(torch.ones(0, 3, 2)).shape == (0, 3, 1)
    assert layer(torch.ones(2)).tolist() == [3]
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        layer(torch.ones(1, 3))
    with pytest.raises(RuntimeError, match="dtype"):
        layer(torch.ones(1, 2).double())


def test_looks_the_same(pair):
    model, original = pair
    assert repr(model) == repr(original)
    assert inspect.signature(model.forward) == inspect.signature(original.forward)
    for ours, theirs in zip(model.parameters(), original.parameters(), strict=True):
        assert isinstance(ours, nn.Parameter) and ours.requires_grad
        assert (ours.shape, ours.dtype, ours.device) == (theirs.shape, theirs.dtype, theirs.device)
    model.to("cpu").float().requires_grad_(False).zero_grad()
    assert is_packed(model)
    assert type(model(X)) is torch.Tensor


def test_weights_are_not_kept_twice():
    model = Block()
    storage = weakref.ref(model.up.weight.untyped_storage())
    optimize(model)
    assert storage() is None
    state = model.state_dict()
    model(X)
    assert not is_packed(model) and "0 weights packed" in report(model)
    storage = weakref.ref(state["up.weight"].untyped_storage())
    del state
    model(X)
    assert is_packed(model) and storage() is None


def through_torch_save(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), through_torch_save]
)
def test_copies(duplicate):
    first = dot_with_1_and_2()
    second = duplicate(first)
    first.weight.zero_()
    del first
    gc.collect()
    assert second(torch.tensor([3.0, 4.0])).item() == 11 and is_packed(second)
    assert isinstance(second.weight, torch.Tensor) and second.weight.tolist() == [[1, 2]]


@pytest.mark.parametrize("precision", ["fast", "int8", "int4"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_reading_rounded_weights_changes_no_result(precision, dtype):
    model, x = optimize(nn.Linear(256, 128).to(dtype), precision), torch.randn(3, 256).to(dtype)
    expected, weight = model(x), model.weight.clone()
    for _ in range(2):
        assert torch.equal(model(x), expected) and torch.equal(model.weight, weight)
    if dtype is torch.float32:  # 16 bits cannot hold the rounded weights exactly.
        assert torch.equal(pickle.loads(pickle.dumps(model))(x), expected)
    model.weight.data.neg_()
    assert_close(model(x) - model.bias, model.bias - expected, atol=0.05, rtol=0)


@pytest.mark.parametrize(
    "edit",
    [
        lambda m: m.up.weight.mul_(2),
        lambda m: m.up.weight.data[3].zero_(),
        lambda m: m.up.weight.detach().numpy().fill(0.1),
        lambda m: m.state_dict()["up.weight"].T.add_(1),
        lambda m: setattr(m.up.weight, "data", torch.ones(64, 32)),
        lambda m: setattr(m.up, "weight", nn.Parameter(torch.ones(64, 32))),
        lambda m: m.up.bias.data.add_(1),
        lambda m: m.load_state_dict({k: v * 3 for k, v in m.state_dict().items()}),
        lambda m: m.load_state_dict({k: v * 3 for k, v in m.state_dict().items()}, assign=True),
        lambda m: m.half().float(),
        lambda m: m.share_memory(),
        lambda m: setattr(m, "act", nn.Tanh()),
        lambda m: setattr(m.norm, "eps", 1.0),
        lambda m: nn.utils.prune.l1_unstructured(m.up, "weight", 0.5),
        lambda m: nn.utils.parametrizations.weight_norm(m.down),
        lambda m: m.up.register_forward_hook(lambda module, args, y: y.clamp_(max=0.1)),
        lambda m: m.act.register_forward_pre_hook(lambda module, args: args[0] * 2),
    ],
)
def test_edits_take_effect(pair, edit):
    model, original = pair
    model(X)
    edit(model), edit(original)
    for _ in range(2):
        assert_close(model(X), original(X))
    assert_close(model.state_dict(), original.state_dict(), atol=0, rtol=0)


def test_a_view_of_a_weight_stays_live(pair):
    views = [model.up.weight.data[:9] for model in pair]
    for _ in range(2):
        assert_close(pair[0](X), pair[1](X))
        for view in views:
            view.add_(1)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_to_another_dtype(pair, dtype):
    model, original = (x.to(dtype) for x in pair)
    tolerance = torch.finfo(dtype).eps * 4
    assert_close(model(X.to(dtype)), original(X.to(dtype)), atol=tolerance, rtol=tolerance)
    assert is_packed(model) == (dtype is torch.bfloat16)


def test_hooks_see_every_value(pair):
    seen = [], []
    for model, values in zip(pair, seen, strict=True):
        for module in model.modules():
            module.register_forward_hook(lambda _, args, y, to=values: to.append((args, y)))
        model(X)
    assert_close(*seen)
    assert {type(y) for _, y in seen[0]} == {torch.Tensor}


@pytest.mark.parametrize("precision", ["exact", "int8", "int4"])
def test_a_tied_embedding_keeps_its_bits(precision):
    model = nn.Sequential(nn.Embedding(70, 32), nn.Linear(32, 70, bias=False))
    model[1].weight = model[0].weight
    table, ids = model[0].weight.clone(), torch.tensor([[69, 0], [5, 5]])
    optimize(model, precision)
    assert torch.equal(model[0](ids), table[ids])
    assert_close(model(ids), table[ids] @ table.T, atol=3, rtol=0.1)
    assert is_packed(model) and model[1].weight is model[0].weight
    with pytest.raises(IndexError):
        model(ids + 1)
    assert torch.equal(model[0].weight, table)


def test_weights_that_share_only_memory_stay_shared():
    model = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 4))
    model[1].weight = nn.Parameter(model[0].weight.T)
    optimize(model)[0].weight.zero_()
    assert not model[1].weight.any() and "shares memory" in report(model)


@torch.enable_grad()
def test_an_input_gets_its_gradient():
    layer, x = dot_with_1_and_2(), torch.tensor([3.0, 4.0], requires_grad=True)
    layer(x).backward()
    assert x.grad.tolist() == [1, 2] and layer.weight.grad.tolist() == [[3, 4]]
    assert layer(x.detach()).item() == 11 and is_packed(layer)
    assert layer.weight.grad.tolist() == [[3, 4]]


@torch.enable_grad()
def test_evaluation_needs_no_no_grad_but_says_why_it_has_no_gradients(pair):
    model, original = pair
    result = model(X)
    assert is_packed(model) and result.requires_grad
    assert_close(result, original(X))
    with pytest.raises(RuntimeError, match=r"Tilepack.*model.train\(\)"):
        result.sum().backward()
    assert not model.requires_grad_(False)(X).requires_grad


@torch.enable_grad()
def test_training(pair):
    for model in pair:
        torch.manual_seed(1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        for _ in range(2):
            optimizer.zero_grad()
            model.train()(X).pow(3).mean().backward()
            optimizer.step()
            model.eval()(X)
    assert_close(pair[0].state_dict(), pair[1].state_dict(), atol=0, rtol=0)
    assert "trained" in report(pair[0]) and is_packed(optimize(pair[0]))


def test_dropout_in_training_mode_without_gradients(pair):
    assert_close(*(torch.manual_seed(1) and model.train()(X) for model in pair))


def test_inference_mode(pair):
    model, original = pair
    with torch.inference_mode():
        model.state_dict()
        assert_close(model(X), original(X))
    model.up.weight.zero_()


def autocast(model):
    with torch.autocast("cpu"):
        return model(X)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "transform",
    [
        autocast,
        lambda m: torch.vmap(m)(X),
        lambda m: torch.func.jvp(m, (X,), (X,)),
        lambda m: torch.func.functional_call(m, {"up.weight": torch.ones(64, 32)}, X),
        lambda m: torch.compile(m, backend="aot_eager")(X),
        lambda m: torch.compile(lambda x: m.up(x + 1) * 2, backend="aot_eager")(X),
        lambda m: torch.export.export(m, (X,)).module()(X * 2),
        lambda m: torch.fx.symbolic_trace(m)(X),
    ],
)
def test_transforms(pair, transform):
    model, original = pair
    assert_close(transform(model), transform(original))
    assert_close(model(X), original(X))


def test_threads(pair):
    model, original = pair

    @torch.no_grad()
    def call(index):
        if index % 5 == 0:
            model.state_dict()
        assert_close(model(X + index), original(X + index), atol=1e-4, rtol=1e-4)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(200)))


def test_an_exception_leaves_nothing_behind(pair):
    with pytest.raises(TypeError):
        pair[0](X, scale=None)
    assert type(F.linear(X, X)) is torch.Tensor and not torch.overrides.has_torch_function((X,))


@pytest.mark.parametrize("skip", ["1", ["1.*"], Block])
def test_skip(skip, torch_calls):
    model = nn.Sequential(nn.Linear(32, 32), Block()).eval()
    weight = model[1].up.weight.clone()
    optimize(model, "int4", skip)
    assert {"linear", "layer_norm"} <= torch_calls(lambda: model(X))
    assert torch.equal(model[1].up.weight, weight)
    assert "1 weights packed" in report(model) and "skipped" in report(model)


def test_restore(pair):
    model, original = pair
    restore(model)
    assert torch.equal(model(X), original(X)) and b"tilepack" not in pickle.dumps(model)
    assert "not been optimized" in report(model)


def test_what_cannot_be_packed_runs_as_before():
    model = nn.Sequential(nn.Conv1d(5, 5, 1), nn.Linear(32, 4), nn.Linear(4, 4))
    model[2].weight[0, 0] = torch.inf
    assert optimize(model, "int8")(X)[:, 0].isinf().all()
    assert "finite" in report(model) and "no such operator" in report(model)


def test_bad_arguments():
    with pytest.raises(TypeError, match="not str"):
        optimize("bert")
    with pytest.raises(ValueError, match="'int2'"):
        optimize(Block(), "int2")
    with pytest.raises(ValueError, match="'side'"):
        optimize(Block(), skip=["side"])
    with pytest.raises(ValueError, match="already rounded to 'int8'"):
        optimize(optimize(Block(), "int8"))
