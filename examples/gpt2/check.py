"""Compares the GPT-2 example with transformers on PyTorch, and fails if their results differ."""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from generate import (
    MODEL_FILES,
    TOKENIZER_FILES,
    TYPES,
    add_common_options,
    find_folder,
    format_ids,
    load_tokenizer,
)
from safetensors.torch import save_model

TOLERANCE = 1e-3
PROMPTS = [
    "The meaning of life is",
    "def fibonacci(n):\n    ",
    "Café, naïve, 日本語 and 🙂 are<|endoftext|>In 1969,",
]
GREEDY_TOKENS = 64
TIMED_PROMPT, TIMED_TOKENS, TIMED_ROUNDS = 512, 32, 3


class Comparison:
    """One folder, loaded by both sides."""

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.command = [options.program, str(folder), f"--threads={options.threads}"]
        self.reference: Any = transformers.GPT2LMHeadModel.from_pretrained(
            folder, dtype=torch.float32
        )
        # The file's tensors may be misaligned, which would slow PyTorch down.
        for parameter in self.reference.parameters():
            parameter.data = parameter.data.clone()

    def run(self, ids: list[int], *flags: str) -> bytes:
        return subprocess.check_output([*self.command, *flags], input=format_ids(ids))

    def logits(self, ids: list[int], weight_type: str = "f32") -> torch.Tensor:
        output = bytearray(self.run(ids, "--logits", f"--type={weight_type}"))
        return torch.frombuffer(output, dtype=torch.float32).view(len(ids), -1)

    def reference_logits(self, ids: list[int]) -> torch.Tensor:
        return self.reference(torch.tensor([ids])).logits[0]

    def check_logits(self, name: str, ids: list[int]) -> bool:
        error = float((self.logits(ids) - self.reference_logits(ids)).abs().max())
        return report(error <= TOLERANCE, f"{name}: logits within {error:.1e}")

    def check_window(self, ids: list[int]) -> bool:
        """At a few positions in a thousand, f32 rounding shifts all logits by over TOLERANCE, in
        PyTorch too. Those are counted, and the verdict rests on what a shift leaves unchanged."""
        ours, theirs = self.logits(ids), self.reference_logits(ids)
        self.reference.double()
        exact = self.reference_logits(ids)
        self.reference.float()
        for name, left, right in [
            ("ours from PyTorch's", ours, theirs),
            ("ours from f64", ours, exact),
            ("PyTorch's from f64", theirs, exact),
        ]:
            errors = (left - right).abs().amax(-1)
            print(
                f"       logits, {name}: up to {errors.max():.1e},"
                f" over {TOLERANCE} at {(errors > TOLERANCE).sum()} of {len(ids)} positions"
            )
        error = float((ours.log_softmax(-1) - theirs.log_softmax(-1)).abs().max())
        return report(error <= TOLERANCE, f"the text: log-probabilities within {error:.1e}")

    def check_greedy(self, name: str, ids: list[int]) -> bool:
        ours = list(map(int, self.run(ids, "--temperature=0", f"--tokens={GREEDY_TOKENS}").split()))
        theirs = self.reference.generate(
            torch.tensor([ids]), do_sample=False, max_new_tokens=GREEDY_TOKENS
        )[0, len(ids) :].tolist()
        if theirs[-1] == self.reference.config.eos_token_id:
            theirs.pop()
        return report(ours == theirs, f"{name}: the same {len(theirs)} greedy tokens")


def report(passed: bool, claim: str) -> bool:
    print("ok    " if passed else "FAILED", claim, flush=True)
    return passed


def check_agreement(comparison: Comparison, folder: Path, text_ids: list[int]) -> bool:
    ours, theirs = load_tokenizer(folder), transformers.AutoTokenizer.from_pretrained(folder)
    results = []
    for prompt in PROMPTS:
        name, ids = repr(prompt[:22]), ours.encode(prompt).ids
        results += [
            report(ids == theirs(prompt).input_ids, f"{name}: the same {len(ids)} prompt tokens"),
            comparison.check_logits(name, ids),
            comparison.check_greedy(name, ids),
        ]
    window = text_ids[: comparison.reference.config.n_positions]
    return all([*results, comparison.check_window(window)])


def check_formats(options: argparse.Namespace) -> bool:
    """Saves small random models in the ways that users do."""
    variants: dict[str, dict[str, Any]] = {
        "f32": {},
        "f16": {},
        "bf16": {},
        "shards": {},
        "no head": {},
        "save_model": {},
        "untied": {"tie_word_embeddings": False},
        "n_inner": {"n_inner": 37},
        "unscaled": {"scale_attn_weights": False},
        "scaled by layer": {"scale_attn_by_inverse_layer_idx": True},
        **{name: {"activation_function": name} for name in ["gelu", "relu", "silu", "tanh"]},
    }
    sizes = {"vocab_size": 99, "n_positions": 70, "n_embd": 48, "n_layer": 2, "n_head": 3}
    results = []
    for name, settings in variants.items():
        torch.manual_seed(0)
        config = transformers.GPT2Config.from_dict({**sizes, **settings})
        model: Any = transformers.GPT2LMHeadModel(config)
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
        model.to({"f16": torch.float16, "bf16": torch.bfloat16}.get(name, torch.float32))
        with tempfile.TemporaryDirectory() as folder:
            saved = model.transformer if name == "no head" else model
            saved.save_pretrained(folder, max_shard_size="50KB" if name == "shards" else "1GB")
            if name == "save_model":
                save_model(model, f"{folder}/model.safetensors", metadata={"format": "pt"})
            comparison = Comparison(options, Path(folder))
            results.append(comparison.check_logits(f"small model, {name}", list(range(70))))
    return all(results)


def print_perplexity(comparison: Comparison, ids: list[int]) -> None:
    size = comparison.reference.config.n_positions
    sums = {name: torch.zeros(3, dtype=torch.float64) for name in ["PyTorch f32", *TYPES]}
    count = 0
    for start in range(0, len(ids) - 1, size):
        window = ids[start : start + size]
        targets = torch.tensor(window[1:])
        count += len(targets)
        expected = comparison.reference_logits(window)[:-1].log_softmax(-1)
        for name, total in sums.items():
            got = (
                comparison.logits(window, name)[:-1].log_softmax(-1) if name in TYPES else expected
            )
            total[0] += torch.nn.functional.nll_loss(got, targets, reduction="sum")
            total[1] += (expected.exp() * (expected - got)).sum()
            total[2] += (got.argmax(-1) == expected.argmax(-1)).sum()
    print(f"\n{count} predictions in windows of {size} tokens")
    print(f"{'':12}{'perplexity':>12}{'KL divergence':>15}{'same best token':>17}")
    for name, total in sums.items():
        loss, divergence, same = (total / count).tolist()
        print(f"{name:12}{math.exp(loss):12.3f}{max(divergence, 0):15.1e}{same:17.2%}")


def time_reference(model: Any, ids: list[int]) -> tuple[float, float]:  # noqa: ANN401
    """Does the work of the program's --time, without the overhead of model.generate()."""
    start = time.perf_counter()
    output = model(torch.tensor([ids]), use_cache=True, logits_to_keep=1)
    middle = time.perf_counter()
    for _ in range(TIMED_TOKENS):
        output = model(output.logits.argmax(-1), past_key_values=output.past_key_values)
    return middle - start, (time.perf_counter() - middle) / TIMED_TOKENS


def print_speed(comparison: Comparison, ids: list[int]) -> None:
    """Contenders take turns, and each figure is the best of all rounds."""
    rounds: dict[str, list[tuple[float, ...]]] = {name: [] for name in ["PyTorch f32", *TYPES]}
    for _ in range(2):
        for name, times in rounds.items():
            if name in TYPES:
                flags = [f"--type={name}", f"--tokens={TIMED_TOKENS}", f"--time={TIMED_ROUNDS}"]
                lines = comparison.run(ids, *flags).splitlines()
                times += [tuple(map(float, line.split())) for line in lines]
            else:
                times += [time_reference(comparison.reference, ids) for _ in range(TIMED_ROUNDS)]
    best = {
        name: [min(part) for part in zip(*times, strict=True)] for name, times in rounds.items()
    }
    print(f"\nPyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    print(f"{'':12}{f'prompt of {len(ids)}':>20}{'each token after it':>22}")
    their_prompt, their_token = best["PyTorch f32"]
    for name, (prompt, token) in best.items():
        print(
            f"{name:12}{1e3 * prompt:10.1f} ms{their_prompt / prompt:6.2f}x"
            f"{1e3 * token:12.2f} ms{their_token / token:6.2f}x"
        )


def main() -> int:
    parts = ["agreement", "formats", "perplexity", "speed"]
    parser = argparse.ArgumentParser(prog="./dev gpt2-check", description=__doc__)
    add_common_options(parser)
    parser.add_argument("--only", choices=parts, action="append", help="may be repeated")
    parser.add_argument(
        "--text", type=Path, default="/usr/share/common-licenses/GPL-3", help="default: %(default)s"
    )
    options = parser.parse_args()
    wanted = options.only or parts
    torch.set_num_threads(options.threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    folder = find_folder(options.model, MODEL_FILES + TOKENIZER_FILES)
    comparison = Comparison(options, folder)
    # Line breaks and indentation are layout, not language.
    ids = load_tokenizer(folder).encode(" ".join(options.text.read_text().split())).ids
    passed = True
    if "agreement" in wanted:
        passed &= check_agreement(comparison, folder, ids)
    if "formats" in wanted:
        passed &= check_formats(options)
    if "perplexity" in wanted:
        print_perplexity(comparison, ids)
    if "speed" in wanted:
        print_speed(comparison, ids[:TIMED_PROMPT])
    return 0 if passed else 1


if __name__ == "__main__":
    with torch.inference_mode():
        sys.exit(main())
