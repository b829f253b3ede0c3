"""Times whole models through tilepack.torch, beside PyTorch and whichever peers are installed.

Peers get each model at its fixed shape. Their files are made once, and kept in --cache.
"""

import argparse
import copy
import importlib.util
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import tilepack.torch

MINILM, BERT = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"
LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = {
    "minilm-1x32": f"{MINILM}:1x32",
    "minilm-32x128": f"{MINILM}:32x128",
    "bert-1x128": f"{BERT}:1x128",
    "bert-1x512": f"{BERT}:1x512",
    "vit": "google/vit-base-patch16-224:1x3x224x224",
    "whisper": "openai/whisper-tiny:1x80x3000",
}
PRECISIONS = ("exact", "fast", "int8", "int4")
PEERS = {"openvino": ("f32", "bf16"), "onnxruntime": ("f32", "int8")}
ENGINES = ("torch", *PRECISIONS, *(f"{peer}-{kind}" for peer in PEERS for kind in PEERS[peer]))
RATIOS = (
    ("exact", "torch"),
    ("exact", "openvino-f32"),
    ("exact", "onnxruntime-f32"),
    ("fast", "openvino-f32"),
    ("fast", "openvino-bf16"),
    ("int8", "onnxruntime-int8"),
)

Run = Callable[[], Any]


class Encoder(torch.nn.Module):
    """A model as a function from one tensor to another, which exporters take most easily."""

    def __init__(self, name: str) -> None:
        super().__init__()
        model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x)[0]


def tokens(name: str, batch: int, length: int) -> torch.Tensor:
    text = (Path(__file__).parent.parent / "LICENSE").read_text()
    ids = transformers.AutoTokenizer.from_pretrained(name)(" ".join(text.split()))["input_ids"]
    return torch.from_numpy(np.resize(ids, (batch, length)))


def make_input(name: str, shape: list[int]) -> torch.Tensor:
    if len(shape) == 2:
        return tokens(name, *shape)
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def start_openvino(model: Encoder, x: torch.Tensor, kind: str, stem: str, threads: int) -> Any:
    import openvino

    core, path = openvino.Core(), Path(stem + ".xml")
    if kind == "bf16" and "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        return None
    if not path.exists():
        converted = openvino.convert_model(torch.export.export(model, (x,)), input=[list(x.shape)])
        openvino.save_model(converted, path, compress_to_fp16=False)
    settings = {"INFERENCE_PRECISION_HINT": kind, "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(path, "CPU", settings).create_infer_request()
    return lambda: request.infer([x.numpy()], share_inputs=True, share_outputs=True)[0]


def start_onnxruntime(model: Encoder, x: torch.Tensor, kind: str, stem: str, threads: int) -> Any:
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    floats, path = Path(stem + "-f32.onnx"), Path(f"{stem}-{kind}.onnx")
    if not floats.exists():
        torch.onnx.export(model, (x,), floats, external_data=False, verbose=False)
    if not path.exists():
        # Without VNNI its sums saturate, unless the weights have only 7 bits.
        saturates = tilepack.instruction_set() in ("avx2", "avx512")
        quantize_dynamic(floats, path, ["MatMul"], per_channel=True, reduce_range=saturates)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, {session.get_inputs()[0].name: x.numpy()})[0]


def variants(model: Any, engines: list[str]) -> Iterator[tuple[str, Any]]:
    for engine in engines:
        if engine == "torch":
            yield engine, model
        elif engine in PRECISIONS:
            yield engine, tilepack.torch.optimize(copy.deepcopy(model), engine)  # type: ignore[arg-type]


def best_seconds(runs: dict[str, Run], rounds: int) -> dict[str, float]:
    """The engines take turns, and each one's best call counts."""
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(rounds):
        for engine, run in runs.items():
            time.sleep(0.03)  # The last engine's threads stop spinning.
            end = time.perf_counter() + 0.15
            while (start := time.perf_counter()) < end:
                run()
                best[engine] = min(best[engine], time.perf_counter() - start)
    return best


def time_encoder(case: str, options: argparse.Namespace) -> dict[str, float]:
    name, sizes = CASES.get(case, case).split(":")
    model, x = Encoder(name).eval(), make_input(name, [int(size) for size in sizes.split("x")])
    stem = str(options.cache / f"{name.replace('/', '-')}-{sizes}")
    runs: dict[str, Run] = {}
    for engine, variant in variants(model, options.engines):
        runs[engine] = lambda variant=variant: variant(x).numpy()  # type: ignore[misc]
    for peer, _, kind in (engine.partition("-") for engine in options.engines):
        if peer in PEERS and importlib.util.find_spec(peer):
            start = start_openvino if peer == "openvino" else start_onnxruntime
            if run := start(model, x, kind, stem, options.threads):
                runs[f"{peer}-{kind}"] = run
    expected = model(x).numpy()
    for engine in runs.keys() & PRECISIONS:  # With the next call, its blocks have been recorded.
        runs[engine](), runs[engine]()
    errors = {engine: np.linalg.norm(run() - expected) for engine, run in runs.items()}
    seconds = best_seconds(runs, options.rounds)
    for engine in runs:
        error = errors[engine] / np.linalg.norm(expected)
        print(
            f"{case:16} {engine:18} {seconds[engine] * 1e3:8.2f} ms   error {error:.1e}", flush=True
        )
    return seconds


def time_language_model(options: argparse.Namespace) -> None:
    prompt, count = tokens(LANGUAGE_MODEL, 1, 512), 32
    model = transformers.AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=torch.float32)
    model.generation_config.eos_token_id = None  # It never stops early.
    for engine, variant in variants(model, options.engines):

        def generate(length: int, new: int, model: Any = variant) -> Any:
            ids = prompt[:, :length]
            return model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=new)

        runs: dict[str, Run] = {
            "prompt": lambda: generate(512, 1),
            "text": lambda: generate(1, count),
        }
        seconds = best_seconds(runs, options.rounds)
        rates = f"prompt {512 / seconds['prompt']:6.0f}, generation {count / seconds['text']:5.1f}"
        print(f"{'smollm2':16} {engine:18} {rates} tokens/s", flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = f"of {', '.join(CASES)}, smollm2, or any model and input shape such as {BERT}:4x77"
    parser.add_argument("cases", nargs="*", default=[*CASES, "smollm2"], help=names)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cache", type=Path, default=Path(__file__).parent.parent / "build/models")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(options.threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    results = [time_encoder(case, options) for case in options.cases if case != "smollm2"]
    for ours, peer in RATIOS:
        if ratios := [x[peer] / x[ours] for x in results if ours in x and peer in x]:
            each = " ".join(f"{ratio:.2f}" for ratio in ratios)
            print(f"{ours} over {peer}: {statistics.geometric_mean(ratios):.2f} ({each})")
    if "smollm2" in options.cases:
        time_language_model(options)


if __name__ == "__main__":
    main()
