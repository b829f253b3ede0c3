"""A replayed block gives what its own code would, also after anything changes."""

import copy
import math
import pickle
import random
import weakref

import pytest
import torch
import torch.nn.functional as F
import transformers
from test_models import IDS, LEFT_PADDED, MODELS, RIGHT_PADDED, make
from torch import nn
from torch.testing import assert_close
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.bert import modeling_bert

from tilepack.torch import optimize, report


def warm_up(model, **inputs):
    for _ in range(4):
        result = model(**inputs)[0]
    return result


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("name", MODELS)
def test_same_bits_on_other_values(name, mode):
    model, inputs = make(name)
    optimize(model.bfloat16())
    inputs = {key: x.bfloat16() if x.is_floating_point() else x for key, x in inputs.items()}
    others = {key: x.flip(0) for key, x in inputs.items()}
    with mode():
        expected = model(**others, use_cache=False)[0]
        warm_up(model, **inputs, use_cache=False)
        assert "replayed" in report(model)
        result = model(**others, use_cache=False)[0]
    assert torch.equal(result, expected) and result.requires_grad == expected.requires_grad


@torch.enable_grad()
def test_no_gradient_is_lost_silently():
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    original, x = nn.TransformerEncoder(layer, 1).eval(), torch.randn(1, 3, 8)
    model = optimize(copy.deepcopy(original))
    with pytest.raises(RuntimeError, match="Tilepack"):
        warm_up(model, src=x).sum().backward()
    assert "replayed" in report(model)
    x.requires_grad_()
    assert_close(*(torch.autograd.grad(each(x)[0, 0, 0], x) for each in (model, original)))


def doubled_attention(*args, **kwargs):
    return sdpa_attention_forward(*args, **kwargs)[0] * 2, None


def negate(module, args, result):
    return -result if isinstance(module, nn.LayerNorm) else None


@pytest.mark.parametrize(
    "change",
    [
        lambda x, _: x.output.dense.weight.mul_(2),
        lambda x, _: x.output.dense.bias.add_(torch.arange(32)),
        lambda x, _: setattr(x.output.dense.bias, "data", torch.arange(32.0)),
        lambda x, _: setattr(x.output.dense, "bias", None),
        lambda x, _: setattr(x.attention.self, "scaling", 3.0),
        lambda x, _: setattr(x.attention.self, "is_causal", True),
        lambda x, _: setattr(x.intermediate, "intermediate_act_fn", nn.Tanh()),
        lambda x, _: setattr(
            x.intermediate.dense, "forward", lambda x: x.repeat(1, 1, 2)[..., :48]
        ),
        lambda x, _: x.output.LayerNorm.register_forward_hook(negate),
        lambda x, _: x.register_forward_hook(lambda module, args, result: result * 2),
        lambda x, _: x.train(),
        lambda x, patch: patch.setattr(type(x.output), "forward", lambda self, x, y: y),
        lambda x, patch: patch.setattr(torch.nn.functional, "layer_norm", lambda x, *_: x),
        lambda x, patch: patch.setattr(modeling_bert, "apply_chunking_to_forward", lambda *x: x[3]),
        lambda x, patch: patch.setitem(ALL_ATTENTION_FUNCTIONS, "sdpa", doubled_attention),
        lambda x, patch: patch.setitem(nn.modules.module._global_forward_hooks, -1, negate),
    ],
)
def test_changes_take_effect(change, monkeypatch):
    original = make("bert")[0].bert
    model = optimize(copy.deepcopy(original))
    before = warm_up(model, input_ids=IDS)
    for each in model, original:
        change(each.encoder.layer[1], monkeypatch)
    for seed in range(6):
        result, expected = (torch.manual_seed(seed) and x(IDS)[0] for x in (model, original))
        assert_close(result, expected, atol=2e-5, rtol=1e-4)
        assert not torch.allclose(result, before, atol=1e-3)


def test_a_change_of_configuration_gives_attention_weights():
    model = optimize(make("bert")[0])
    warm_up(model, **RIGHT_PADDED)
    model.set_attn_implementation("eager")
    assert model(**RIGHT_PADDED, output_attentions=True).attentions[1].shape == (2, 4, 7, 7)


def test_other_peoples_code_always_runs():
    model, calls = optimize(make("bert")[0]), []
    activation = model.bert.encoder.layer[0].intermediate
    del activation.intermediate_act_fn
    activation.intermediate_act_fn = lambda x: calls.append(x) or x
    for _ in range(6):
        model(IDS)
    assert len(calls) == 6


def test_code_that_branches_on_values_always_runs():
    config = MODELS["llama"][1] | dict(num_local_experts=4, experts_implementation="eager")
    original = transformers.MixtralModel(transformers.MixtralConfig(**config)).eval()
    model = optimize(copy.deepcopy(original))
    for shift in range(6):
        assert_close(*(x(IDS + shift, use_cache=False)[0] for x in (model, original)))


@pytest.mark.filterwarnings("ignore:.*past_key_values")  # Later releases rename it.
def test_a_cache_that_was_filled_by_other_calls():
    original = make("llama")[0]
    model = optimize(copy.deepcopy(original))
    results = []
    for each in model, original:
        logits = []
        for sizes in [7], [7], [7], [7], [1] * 7, [2, 2, 2, 1], [2, 2, 2, 1], [2, 2, 2, 1]:
            cache = transformers.DynamicCache()
            logits += [each(ids, past_key_values=cache)[0] for ids in IDS.split(sizes, dim=1)]
            assert type(cache) is transformers.DynamicCache and cache.get_seq_length() == 7
        results.append(logits)
    assert_close(*results, atol=2e-5, rtol=1e-4)


def test_copies_and_unpacking_leave_no_replay_behind():
    model = optimize(make("llama")[0])
    expected = warm_up(model, **LEFT_PADDED, use_cache=False)
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert torch.equal(warm_up(twin, **LEFT_PADDED, use_cache=False), expected)
    replay = weakref.ref(*model.model.layers[0].forward.replays.values())
    model.state_dict()
    assert replay() is None


# ---- Blocks that a user wrote ----

SCALE, LOG = 2.0, []


def halve(x):
    return x / 2


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.heads, self.order = nn.Linear(8, 24), 2, torch.tensor([2, 0, 1])
        self.calls, self.counter, self.options = 0, iter(range(9)), ([],)
        self.register_buffer("total", torch.zeros(()))
        self.register_buffer("sparse", torch.eye(8).to_sparse())

    def split(self, x):
        return [part.view(2, 3, self.heads, -1) for part in self.a(x).chunk(3, -1)]

    def forward(self, x):
        q, k, v = self.split(halve(x[:, self.order]))
        weights = F.softmax(q @ k.mT * SCALE / math.sqrt(q.size(-1)), -1)
        return F.interpolate(weights @ v, scale_factor=1.7, mode="bilinear").flatten(1)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("kind", [Own, lambda: nn.Sequential(nn.Linear(8, 8), nn.ReLU())])
def test_a_small_model_is_replayed_whole(kind, mode, monkeypatch):
    model, (x, other) = optimize(kind().eval()), torch.randn(2, 2, 3, 8)
    with mode():
        expected = model(other)
        for _ in range(3):
            model(x.clone())
        monkeypatch.setitem(globals(), "UNRELATED", 1)
        assert torch.equal(model(other), expected) and model.forward.replays


@pytest.mark.parametrize(
    "change",
    [
        lambda x, patch: patch.setitem(globals(), "SCALE", 9.0),
        lambda x, patch: patch.setitem(globals(), "halve", torch.sin),
        lambda x, patch: patch.setattr(halve, "__code__", (lambda x: x * 3).__code__),
        lambda x, patch: patch.setattr(Own, "split", lambda self, x: [x.view(2, 3, 2, 4)] * 3),
        lambda x, _: setattr(x, "order", torch.tensor([0, 0, 1])),
        lambda x, _: x.order.fill_(1),
    ],
)
def test_changes_to_own_code_take_effect(change, monkeypatch):
    original, x = Own().eval(), torch.randn(2, 3, 8)
    model = optimize(copy.deepcopy(original))
    before = warm_up(model, x=x)
    for each in model, original:
        change(each, monkeypatch)
    assert_close(model(x), original(x))
    assert not torch.allclose(model(x)[0], before, atol=1e-3)


def count(self, x):
    self.calls += 1
    return self.a(x) * self.calls


@pytest.mark.parametrize(
    "forward",
    [
        count,
        lambda self, x: self.a(x) * next(self.counter),
        lambda self, x: self.a(x) * len(self.options[0]),
        lambda self, x: self.a(x) * self.total.add_(1),
        lambda self, x: self.a(x) * len(LOG),
        lambda self, x, log=LOG: self.a(x) * len(log),
        lambda self, x: self.a(x) * random.random(),
        lambda self, x: self.a(x) * torch.rand(1),
        lambda self, x: self.a(x) if x.sum() > 0 else x,
        lambda self, x: self.a(x)[x[:, 0] > 0],
        lambda self, x: self.a(x) * torch.tensor([x.sum()]),
        lambda self, x: self.a(x) * x.new_tensor((x.sum(),)),
        lambda self, x: self.a(x) * torch.Tensor([x.sum()]),
        lambda self, x: self.a(x)[:, [x[0].argmax(), 1]],
        lambda self, x: self.a(x) * torch.full((), x.sum()),
        lambda self, x: self.a(x) * x.tolist()[0][0],
        lambda self, x: self.a(x) * x.untyped_storage()[0],
        lambda self, x: self.a(x).tensor_split(x[0].argmax().view(1))[0].sum(0),
        lambda self, x: self.a(x.clone().apply_(abs)),
        lambda self, x: self.a(x.clone().map_(x * 2, max)),
        lambda self, x: self.a(x) * float(f"{x.sum():.1f}"),
        lambda self, x: self.a(x).max(-1),
        lambda self, x: self.a(torch.mm(self.sparse, x)).to_sparse(),
    ],
)
def test_own_code_that_does_more_than_compute_always_runs(forward):
    original, results = type("Odd", (Own,), {"forward": forward})().eval(), []
    for model in optimize(type(original)().eval()), original:
        model.a.load_state_dict(original.a.state_dict())
        torch.manual_seed(1), random.seed(1), LOG.clear(), results.append([])
        for step in range(6):
            LOG.append(step), model.options[0].append(step)
            results[-1].append(model(torch.randn(8, 8) + (-1) ** step))
    assert_close(*results, atol=1e-4, rtol=1e-4)


def test_an_input_is_not_taken_for_a_tensor_that_the_block_holds():
    model = type("Shifted", (Own,), {"forward": lambda self, x: x + self.total})()
    optimize(model.eval())
    for _ in range(4):
        model(model.total)
    assert model(torch.tensor(3.0)) == 3


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="later releases lack TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_layer_inside_a_model():
    model = nn.Sequential(nn.Linear(8, 8), torch.jit.script(nn.Linear(8, 8))).eval()
    x = torch.randn(2, 8)
    expected = model(x)[0]
    assert_close(warm_up(optimize(model), input=x), expected)


def test_state_that_keeps_changing_is_seldom_recorded():
    model, x, recordings = optimize(Own().eval()), torch.randn(2, 3, 8), 0
    for step in range(40):
        model.calls = step
        model(x)
        recordings += bool(model.forward.replays)
    assert 0 < recordings <= 4
