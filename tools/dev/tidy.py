"""Runs clang-tidy once on each source.

A kernel source has a compile command for each instruction set. Checking them all would repeat
nearly the same work, so the sets take turns, which still reaches every set's own headers.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import sysconfig
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# For a file that no configured target builds, such as those of the Python module.
PLAIN_FLAGS = ["-I.", "-Iinclude", "-D_DEFAULT_SOURCE", "-Wall", "-Wextra", "-Wshadow"]
PLAIN_FLAGS += ["-Wconversion", "-Wno-sign-conversion", "-isystem", sysconfig.get_path("include")]


def read_flags(builds: list[Path]) -> dict[Path, dict[str, list[str]]]:
    """Maps each source to its flags under each instruction set, or under "" if it has none."""
    flags: dict[Path, dict[str, list[str]]] = defaultdict(dict)
    for build in builds:
        for entry in json.loads((build / "compile_commands.json").read_text()):
            isa = re.search(r"-DTP_ISA=(\w+)", entry["command"])
            words = shlex.split(entry["command"])
            flags[Path(entry["file"]).resolve()].setdefault(
                isa[1] if isa else "", words[1 : words.index("-o")]
            )
    return flags


def take_turns(flags: dict[Path, dict[str, list[str]]]) -> dict[Path, list[str]]:
    turns: Counter[str] = Counter()
    chosen = {}
    for source, by_isa in sorted(flags.items()):
        isa = min(by_isa, key=turns.__getitem__)
        turns[isa] += 1
        chosen[source] = by_isa[isa]
    return chosen


def passes(source: Path, flags: list[str]) -> bool:
    config = "test/.clang-tidy" if source.suffix == ".cc" else ".clang-tidy"
    command = ["clang-tidy-19", "--quiet", f"--config-file={config}", str(source), "--", *flags]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        print(result.stdout, flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, action="append", required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("sources", type=Path, nargs="+")
    arguments = parser.parse_args()

    known = take_turns(read_flags(arguments.build))
    chosen = [known.get(source.resolve(), PLAIN_FLAGS) for source in arguments.sources]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        return 0 if all(list(pool.map(passes, arguments.sources, chosen))) else 1


if __name__ == "__main__":
    sys.exit(main())
