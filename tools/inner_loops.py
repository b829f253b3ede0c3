#!/usr/bin/env python3
"""Finds the inner loop of every matrix-multiply kernel in the objects of CMake build folders.

Fails if such a loop, or one of softmax's, spills a vector to the stack. For AArch64 objects it also
prints the cycles that llvm-mca models for each family's main tile, and their share of the
multiply-add limit: the cycles that the loop's multiplications would take alone.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

ITERATIONS = 100
QUANTIZED = "families/*.dot4.c"

Code = Sequence[tuple[int, str]]  # Addresses and instructions.


@dataclass(frozen=True)
class Core:
    model: str  # llvm-mca's name.
    title: str
    sets: tuple[str, ...]


OLDER_SETS = ("neon", "neonfp16arith", "neondot")
CORES = (
    Core("cortex-a55", "Cortex-A55", OLDER_SETS),
    Core("neoverse-n1", "Neoverse N1", OLDER_SETS),
    Core("neoverse-v2", "Neoverse V2", (*OLDER_SETS, "neonfhm", "neoni8mm")),
)

KERNEL = re.compile(r"(?P<family>\w+)_gemm_(?P<rows>\d+)x(?P<columns>\d+)__(?P<set>[a-z0-9]+)\w*")
FUNCTION = re.compile(r"^[0-9a-f]+ <(.+)>:$", re.MULTILINE)
INSTRUCTION = re.compile(r"^ *([0-9a-f]+):\s+(.+?)(?:\s+(?://|# ).*)?$", re.MULTILINE)
BRANCH = re.compile(
    r"(?:(?P<always>jmpq?|callq?|bl?r?|retq?)|j\w+|b\.\w+|[ct]bn?z)"
    r"(?: .*0x(?P<target>[0-9a-f]+) <| |$)"
)
MULTIPLY = re.compile(
    r"v?(?:fn?madd|mulp|pmul|pmadd|pdp|dpbf16)|(?:f?ml|f?mul|smul|sdot|smmla).* v"
)
FRAME = re.compile(r"movq %rsp, %rbp|(?:mov|add) x29, sp")
STORE = re.compile(r"^st|\)$")
VECTOR = re.compile(r"%[xyz]mm\d|\b[vqdsh]\d+\b")
# The products that an AArch64 instruction adds into each lane of its result, if not one.
PRODUCTS_PER_LANE = {"sdot": 4, "smmla": 8}


def multiplies_in(body: Sequence[str]) -> list[str]:
    return [line for line in body if MULTIPLY.match(line)]


@dataclass(frozen=True)
class Loop:
    """A kernel's largest inner loop, with the spills of all of them."""

    kernel: str
    family: str
    rows: int
    columns: int
    isa: str
    body: tuple[str, ...]
    spills: tuple[str, ...]

    @property
    def multiplies(self) -> list[str]:
        return multiplies_in(self.body)

    @property
    def k(self) -> int:
        """The k of one iteration (AArch64 only)."""
        products = 0
        for line in self.multiplies:
            mnemonic, lanes = re.findall(r"(\w+) v\d+\.(\d+)", line)[0]
            products += int(lanes) * PRODUCTS_PER_LANE.get(mnemonic, 1)
        in_pairs = self.multiplies[0].startswith("smmla")
        return products // ((self.rows + (self.rows % 2 if in_pairs else 0)) * self.columns)


def run(*command: str, text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def parse(listing: str) -> Code:
    return [
        (int(at, 16), " ".join(line.removeprefix("{vex}").split()))
        for at, line in INSTRUCTION.findall(listing)
    ]


def functions_of(path: Path) -> Iterator[tuple[str, Code]]:
    listing = run("llvm-objdump-19", "--disassemble", "--no-show-raw-insn", str(path))
    parts = FUNCTION.split(listing)
    yield from zip(parts[1::2], map(parse, parts[2::2]), strict=True)


def functions_in(folder: Path, objects: str) -> Iterator[tuple[str, Code]]:
    for path in sorted(folder.glob(f"CMakeFiles/tilepack_*.dir/src/{objects}.o")):
        yield from functions_of(path)


def innermost_loops(code: Code) -> Iterator[list[str]]:
    """Yields each straight run of instructions that ends in a conditional branch to its start."""
    block: list[tuple[int, str]] = []
    for address, line in code:
        block.append((address, line))
        if branch := BRANCH.match(line):
            start = int(branch["target"] or "0", 16)
            if not branch["always"] and block[0][0] <= start < address:
                yield [line for at, line in block if at >= start]
            block = []


def spills_in(code: Code, stores: bool, least: int = 1) -> list[str]:
    """The vectors that a function's loops of `least` multiplications move to or from the stack."""
    has_frame = any(FRAME.match(line) for _, line in code)
    stack = r"\[(?:sp|x29)\b|\(%r[sb]p" if has_frame else r"\[sp\b|\(%rsp"
    loops = [body for body in innermost_loops(code) if len(multiplies_in(body)) >= least]
    lines = [line for body in loops for line in body]
    # A tile's loop has nothing to store, through any pointer. Those of softmax and of quantized
    # blocks store their results, and read some constants from memory, which may be the stack.
    verdict = all if stores else any
    return [
        line
        for line in lines
        if VECTOR.search(line) and verdict((re.search(stack, line), STORE.search(line)))
    ]


def find_loop(name: re.Match[str], code: Code) -> Loop:
    body = max(innermost_loops(code), key=lambda body: len(multiplies_in(body)), default=[])
    if not multiplies_in(body):
        sys.exit(f"{name[0]} has no loop that multiplies")
    rows, columns = int(name["rows"]), int(name["columns"])
    # The loop that unpacks weights stores them, and has a few multiplications if they are f16.
    least = rows + 1 if name[0].endswith("_unpacking") else 1
    spills = tuple(spills_in(code, stores=False, least=least))
    return Loop(name[0], name["family"], rows, columns, name["set"], tuple(body), spills)


def storing_loops_in(folder: Path) -> Iterator[tuple[str, Code]]:
    """Softmax's passes, and the loops that the kernels of quantized blocks call."""
    for name, code in functions_in(folder, "softmax/passes.*"):
        yield f"softmax's {name}", code
    for path in sorted(folder.glob(f"CMakeFiles/tilepack_*.dir/src/{QUANTIZED}.o")):
        for name, code in functions_of(path):
            if name.startswith(("loop_of_", "tile_of_")):
                yield f"{path.parents[2].stem}'s {path.name.split('.')[0]} {name}", code


def loops_in(folder: Path) -> Iterator[Loop]:
    quantized = {path.name.split(".")[0] for path in folder.rglob(f"{QUANTIZED}.o")}
    for symbol, code in functions_in(folder, "families/*"):
        name = KERNEL.fullmatch(symbol)
        if name and name["family"] not in quantized:
            yield find_loop(name, code)


def neon_loops(loops: Iterable[Loop]) -> list[Loop]:
    return [loop for loop in loops if loop.isa.startswith("neon")]


def model(core: Core, bodies: Sequence[Sequence[str]], figure: str, iterations: int) -> list[float]:
    """One figure of llvm-mca's summary for each body, per iteration."""
    source = "loop:\n"
    for body in bodies:
        lines = (re.sub(r"0x[0-9a-f]+ <.*", "loop", line) for line in body)
        source += "\n".join(("# LLVM-MCA-BEGIN", *lines, "# LLVM-MCA-END\n"))
    options = ["-mtriple=aarch64", f"-mcpu={core.model}", f"-iterations={iterations}"]
    options += ["-all-views=false", "-summary-view"]
    report = run("llvm-mca-19", *options, text=source) if bodies else ""
    return [float(total) / iterations for total in re.findall(rf"{figure}: +(\S+)", report)]


def model_cycles(core: Core, bodies: Sequence[Sequence[str]]) -> list[float]:
    return model(core, bodies, "Total Cycles", ITERATIONS)


def main_tiles(loops: Sequence[Loop]) -> list[Loop]:
    """The largest tile of each family and set, with its longest loop."""
    by_size = sorted(loops, key=lambda loop: (loop.rows * loop.columns, len(loop.multiplies)))
    return sorted({(i.family, i.isa): i for i in by_size}.values(), key=lambda loop: loop.kernel)


def print_model(loops: Sequence[Loop]) -> None:
    cells: dict[tuple[Core, Loop], str] = {}
    for core in CORES:
        able = [loop for loop in loops if loop.isa in core.sets]
        cycles = model_cycles(core, [loop.body for loop in able])
        limits = model(core, [loop.multiplies for loop in able], "Block RThroughput", 1)
        for loop, taken, limit in zip(able, cycles, limits, strict=True):
            cells[core, loop] = f"{taken:.1f} {limit / taken:4.0%}"
    print(f"  {'modelled cycles, share of limit':40} k", *(f"{core.title:>12}" for core in CORES))
    for loop in loops:
        print(f"  {loop.kernel:39}{loop.k:3}", *(f"{cells.get((i, loop), '-'):>12}" for i in CORES))


def report(folder: Path, pattern: str | None, shows_loops: bool) -> bool:
    """Prints what there is to say of one build. Returns whether it is free of spills."""
    loops = [loop for loop in loops_in(folder) if re.search(pattern or "", loop.kernel)]
    if not loops and pattern is None:
        sys.exit(f"{folder} holds no kernels")
    passes = list(storing_loops_in(folder)) if pattern is None else []
    spills = [(loop.kernel, list(loop.spills)) for loop in loops]
    spills += [(name, spills_in(code, stores=True)) for name, code in passes]
    spilling = [(name, lines) for name, lines in spills if lines]
    print(f"{folder}: {len(loops)} kernels, {len(passes)} other loops, {len(spilling)} spill")
    for name, lines in spilling:
        print(f"  SPILL in {name}: {len(lines)} such as {lines[0]}")
    for loop in loops if shows_loops else ():
        print(f"{loop.kernel}:", *loop.body, sep="\n    ")
    if modelled := neon_loops(loops):
        print_model(main_tiles(modelled) if pattern is None else modelled)
    return not spilling


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="BUILD_FOLDER")
    parser.add_argument("--kernels", metavar="REGEX", help="check and model just these")
    parser.add_argument("--show", action="store_true", help="print the loops' instructions")
    arguments = parser.parse_args()
    results = [report(folder, arguments.kernels, arguments.show) for folder in arguments.folders]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
