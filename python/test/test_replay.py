"""A replayed block gives what its own code would, also after anything changes."""

import copy
import pickle
import weakref

import pytest
import torch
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
