"""Small random models of many architectures, against the originals."""

import copy
import gc
from pathlib import Path

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

from tilepack.torch import optimize, report

SIZES = dict(hidden_size=32, intermediate_size=48, num_attention_heads=4, num_hidden_layers=2)
TEXT = dict(vocab_size=99, pad_token_id=0, bos_token_id=1, eos_token_id=2)
IDS = torch.tensor([[5, 9, 31, 7, 80, 3, 11], [0, 0, 0, 17, 4, 62, 8]])
LEFT_PADDED = dict(input_ids=IDS, attention_mask=IDS.sign())
RIGHT_PADDED = {name: x.flip(1) for name, x in LEFT_PADDED.items()}
NOISE = torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))

DECODER = SIZES | TEXT | dict(num_key_value_heads=2, head_dim=8, tie_word_embeddings=True)
VISION = SIZES | dict(image_size=16, patch_size=4)
T5 = TEXT | dict(d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4, decoder_start_token_id=0)
WHISPER = TEXT | dict(d_model=32, num_mel_bins=16, max_source_positions=8, decoder_start_token_id=1)
for side in "encoder", "decoder":
    WHISPER |= {f"{side}_layers": 2, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 48}

MODELS = {
    "bert": ("BertForMaskedLM", SIZES | TEXT, RIGHT_PADDED),
    "mpnet": ("MPNetModel", SIZES | TEXT, RIGHT_PADDED),
    "vit": ("ViTModel", VISION, dict(pixel_values=NOISE)),
    "clip": ("CLIPVisionModel", VISION, dict(pixel_values=NOISE)),
    "whisper": (
        "WhisperForConditionalGeneration",
        WHISPER,
        dict(input_features=NOISE[:, 0], decoder_input_ids=IDS),
    ),
    "t5": ("T5ForConditionalGeneration", T5, RIGHT_PADDED | dict(decoder_input_ids=IDS)),
    "gated t5": (
        "T5ForConditionalGeneration",
        T5 | dict(feed_forward_proj="gated-gelu"),
        RIGHT_PADDED | dict(decoder_input_ids=IDS),
    ),
    "gpt2": ("GPT2LMHeadModel", TEXT | dict(n_embd=32, n_layer=2, n_head=4), LEFT_PADDED),
    "llama": ("LlamaForCausalLM", DECODER, LEFT_PADDED),
    "mistral": ("MistralForCausalLM", DECODER | dict(sliding_window=11), LEFT_PADDED),
    "gemma": ("GemmaForCausalLM", DECODER, LEFT_PADDED),
}

# No part of the name of an operator that is left to PyTorch.
MOVED = "linear addmm matmul attention softmax norm rsqrt gelu silu relu sigmoid".split()


def make(name, **more):
    kind, config, inputs = MODELS[name]
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**config, **more)).eval()
    for parameter in model.parameters():  # The defaults would hide a lost bias or norm weight.
        parameter.add_(torch.randn_like(parameter) * 0.1)
    return model, inputs


def relative_error(actual, expected):
    return ((actual.double() - expected).norm() / expected.double().norm()).item()


@pytest.mark.parametrize("attention", ["default", "eager"])
@pytest.mark.parametrize("name", MODELS)
def test_same_outputs_without_pytorchs_operators(name, attention, torch_calls):
    model, inputs = make(name, **({"attn_implementation": "eager"} if attention == "eager" else {}))
    more = dict(output_hidden_states=True, output_attentions=attention == "eager", use_cache=False)
    expected = model(**inputs, **more)
    optimize(model)
    assert_close(dict(model(**inputs, **more)), dict(expected), atol=2e-5, rtol=1e-4)
    for _ in range(3):
        assert_close(model(**inputs)[0], expected[0], atol=2e-5, rtol=1e-4)
    left = [x for x in torch_calls(lambda: model(**inputs)) if any(y in x for y in MOVED)]
    assert left == (["gelu"] if name == "whisper" else [])  # Those follow convolutions.
    assert "not packed" not in report(model)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["bert", "vit", "whisper", "t5", "gpt2", "llama", "gemma"])
def test_16_bits_are_as_near_to_f64_as_pytorch(name, dtype):
    model, inputs = make(name)
    model.to(dtype)

    def run(model):
        floats = {key: x.to(dtype).to(model.dtype) for key, x in inputs.items() if x.dim() > 2}
        return model(**inputs | floats)[0][0]  # The first sequence has no padding.

    exact, original = run(copy.deepcopy(model).double()), run(model)
    result = run(optimize(model))
    assert result.dtype is dtype
    assert relative_error(result, exact) < 1.5 * relative_error(original, exact)


@pytest.mark.parametrize(("precision", "error"), [("fast", 1e-3), ("int8", 0.05), ("int4", 0.5)])
def test_precisions(precision, error):
    config = transformers.BertConfig(**SIZES | TEXT | dict(hidden_size=128))
    model = transformers.BertModel(config).eval()
    expected = model(**RIGHT_PADDED)[0]
    assert relative_error(optimize(model, precision)(**RIGHT_PADDED)[0], expected) < error


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llama", {}),
        ("llama", {"input_ids": IDS[:1], "attention_mask": IDS[:1].sign()}),
        ("mistral", {}),
        ("llama", {"num_beams": 3}),
        ("llama", {"cache_implementation": "static"}),
        ("gpt2", {}),
        ("t5", {"num_beams": 2}),
        ("whisper", {}),
        ("whisper", {"num_beams": 2}),
    ],
)
def test_generate(name, options):
    model, inputs = make(name)
    options = {key: x for key, x in (inputs | options).items() if key != "decoder_input_ids"}
    options |= dict(min_new_tokens=8, max_new_tokens=8)
    options |= dict(output_scores=True, return_dict_in_generate=True)
    expected = model.generate(**options)
    optimize(model).generate(
        **{key: x.flip(0) if key in inputs else x for key, x in options.items()}
    )
    result = model.generate(**options)
    assert torch.equal(result.sequences, expected.sequences)
    assert_close(result.scores, expected.scores, atol=2e-5, rtol=1e-4)
    assert "not packed" not in report(model) and "replayed" in report(model)


def test_save_pretrained_and_resized_embeddings(tmp_path):
    model, inputs = make("gpt2")
    original = copy.deepcopy(model)
    optimize(model).save_pretrained(tmp_path)
    loaded = transformers.GPT2LMHeadModel.from_pretrained(tmp_path)
    assert_close(loaded.state_dict(), original.state_dict(), atol=0, rtol=0)
    optimize(loaded)  # Its weights were mapped from the file, which must not stay in memory.
    gc.collect()
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    model.resize_token_embeddings(120, mean_resizing=False)
    assert_close(model(**inputs)[0][..., :99], original(**inputs)[0], atol=2e-5, rtol=1e-4)
    assert "not packed" not in report(model)


def test_sentence_transformers(tmp_path):
    from sentence_transformers import SentenceTransformer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "few", "words"]
    transformers.BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(tmp_path)
    make("bert")[0].bert.save_pretrained(tmp_path)
    model = SentenceTransformer(str(tmp_path), device="cpu")
    sentences = ["words", "a few words a few words"]
    expected = model.encode(sentences)
    assert_close(optimize(model).encode(sentences), expected, atol=2e-5, rtol=1e-4)
    assert "Tilepack has run attention" in report(model) and "not packed" not in report(model)


PADDING = RIGHT_PADDED["input_ids"] == 0


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("batch_first", [False, True])
def test_transformer_encoder_layer(norm_first, batch_first, torch_calls):
    layer = nn.TransformerEncoderLayer(32, 4, 48, 0.1, "gelu", 1e-5, batch_first, norm_first).eval()
    x = torch.randn((2, 7, 32) if batch_first else (7, 2, 32))
    causal = torch.ones(7, 7, dtype=torch.bool).triu(1)
    cases = [{}, {"src_key_padding_mask": PADDING}, {"src_mask": causal, "is_causal": True}]
    expected = [layer(x, **case) for case in cases]
    optimize(layer)
    assert_close([layer(x, **case) for case in cases], expected)
    assert [x for x in torch_calls(lambda: layer(torch.ones(2, 7, 32))) if x in MOVED] == []
    assert "Tilepack has run attention" in report(layer) and "not packed" not in report(layer)


@pytest.mark.filterwarnings("ignore:.*nested")
@pytest.mark.parametrize("padding", [PADDING, PADDING.flip(1)])
def test_transformer_also_at_padded_positions(padding):
    model = nn.Transformer(32, 4, 2, 2, 48, batch_first=True).eval()
    nn.init.normal_(model.encoder.norm.bias)
    source, target = torch.randn(2, 7, 32), torch.randn(2, 5, 32)
    expected = model(source, target, src_key_padding_mask=padding)
    assert_close(optimize(model)(source, target, src_key_padding_mask=padding), expected)


def test_multihead_attention_gives_its_weights():
    model = nn.MultiheadAttention(32, 4, kdim=8, vdim=12, add_bias_kv=True).eval()
    inputs = torch.randn(5, 2, 32), torch.randn(7, 2, 8), torch.randn(7, 2, 12), PADDING
    expected = model(*inputs)
    assert_close(optimize(model)(*inputs), expected)
