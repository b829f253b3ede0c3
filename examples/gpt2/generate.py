"""Continues a text with GPT-2 on Tilepack."""

import argparse
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from tokenizers import ByteLevelBPETokenizer, Tokenizer
from tokenizers.decoders import DecodeStream

DEFAULT_MODEL = "openai-community/gpt2"
TYPES = ["f32", "f16", "fast-f16", "int8", "int4"]
TOKENIZER_FILES = ["tokenizer.json", "vocab.json", "merges.txt", "added_tokens.json"]
MODEL_FILES = ["config.json", "model*.safetensors", "model.safetensors.index.json"]


def add_common_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--program", required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "--model",
        default=DEFAULT_MODEL,
        help="a folder, or OWNER/NAME on Hugging Face (default: %(default)s)",
    )
    parser.add_argument(
        "--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: %(default)s"
    )


def find_folder(name: str, files: list[str]) -> Path:
    """Returns the folder `name`, or else downloads `files` from the model of that name."""
    if Path(name).is_dir():
        return Path(name)
    if Path(name).exists():
        sys.exit(f"gpt2: {name} is a file; name the folder that holds it")
    if name.startswith(("/", ".", "~")) or name.count("/") != 1:
        sys.exit(f"gpt2: {name} is not a folder, nor a name such as {DEFAULT_MODEL}")
    from huggingface_hub import snapshot_download  # Slow to import.

    try:
        return Path(snapshot_download(name, allow_patterns=files))
    except Exception as error:  # The client's errors share no narrower base.
        sys.exit(f"gpt2: {name} is not a folder, and downloading it failed: {error}")


def load_tokenizer(folder: Path) -> Tokenizer:
    whole, vocabulary, merges, added = (folder / name for name in TOKENIZER_FILES)
    if not whole.exists() and not (vocabulary.exists() and merges.exists()):
        sys.exit(
            f"gpt2: {folder} has neither tokenizer.json nor vocab.json with merges.txt;"
            f" if the model keeps GPT-2's vocabulary, add --tokenizer {DEFAULT_MODEL}"
        )
    try:
        if whole.exists():
            tokenizer = Tokenizer.from_file(str(whole))
        else:
            parts = ByteLevelBPETokenizer(str(vocabulary), str(merges))
            tokenizer = Tokenizer.from_str(parts.to_str())
            ids = json.loads(added.read_bytes()) if added.exists() else {}
            tokenizer.add_special_tokens(["<|endoftext|>", *sorted(ids, key=ids.__getitem__)])
    except Exception as error:  # tokenizers raises plain Exception.
        sys.exit(f"gpt2: the tokenizer in {folder} is damaged: {error}")
    # A tokenizer saved after training keeps these settings, which would alter the prompt.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def format_ids(ids: Iterable[int]) -> bytes:
    return " ".join(map(str, ids)).encode()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev gpt2", description=__doc__)
    parser.add_argument("prompt", help="the text to continue, or - for standard input")
    add_common_options(parser)
    parser.add_argument("--tokenizer", help="like --model, if the model comes without one")
    parser.add_argument(
        "--type", choices=TYPES, default="f32", help="of the weights (default: f32)"
    )
    parser.add_argument("--tokens", type=int, default=100, help="the most to add (default: 100)")
    parser.add_argument(
        "--temperature", type=float, default=0.8, help="0 takes the likeliest token (default: 0.8)"
    )
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="default: random")
    return parser.parse_args()


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    options = parse_arguments()
    raw = sys.stdin.buffer.read() if options.prompt == "-" else os.fsencode(options.prompt)
    try:
        prompt = raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        sys.exit(f"gpt2: the prompt is not UTF-8: {error}")
    folder = find_folder(options.model, MODEL_FILES + TOKENIZER_FILES)
    tokenizer = load_tokenizer(
        find_folder(options.tokenizer, TOKENIZER_FILES) if options.tokenizer else folder
    )
    ids = tokenizer.encode(prompt).ids

    passed_on = ["type", "tokens", "temperature", "seed", "threads"]
    flags = [f"--{name}={getattr(options, name)}" for name in passed_on]
    command = [options.program, *flags, "--", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        assert program.stdin and program.stdout
        # A program that refuses its input may exit before reading it all, and says why itself.
        with contextlib.suppress(BrokenPipeError), program.stdin:
            program.stdin.write(format_ids(ids))
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        stream = DecodeStream(skip_special_tokens=False)
        started = False
        for line in program.stdout:
            text = stream.step(tokenizer, int(line)) or ""  # None inside a character.
            print(text if started else prompt + text, end="", flush=True)
            started = True
    if started or program.returncode == 0:
        print("" if started else prompt)
    if program.returncode < 0:
        sys.exit(f"gpt2: {signal.strsignal(-program.returncode)}")
    return program.returncode


if __name__ == "__main__":
    sys.exit(main())
