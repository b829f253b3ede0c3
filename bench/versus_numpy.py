"""Times tilepack.matmul beside numpy.matmul on the products of cases.txt, and tiny calls."""

import argparse
import collections
import functools
import itertools
import os
import statistics
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

COLD_BYTES = 256 << 20


def seconds(call: Callable[[], Any]) -> float:
    """The best of some windows of at least 4 ms."""
    count = int(0.004 / timeit.timeit(call, number=1)) + 1
    return min(timeit.repeat(call, number=count, repeat=3)) / count


def compare_products(dtype: str, threads: int) -> None:
    import numpy as np

    import tilepack

    noise = np.random.default_rng(0).standard_normal(1 << 20).astype(dtype)
    memory = np.resize(noise, COLD_BYTES // noise.itemsize)
    ratios = collections.defaultdict(list)
    for line in (Path(__file__).parent / "cases.txt").read_text().splitlines():
        words = line.split()
        if line.startswith("#") or not {"hot", "cold"} & {*words}:
            continue
        m, n, k = map(int, words[1:4])
        heads = [int(word[6:]) for word in words if word.startswith("heads=")]
        size = n * k * sum(heads or [1])
        weights = memory[: len(memory) // size * size if "cold" in words else size]
        a = np.resize(noise, (*heads, m, k))
        for layout in "[K][N]", "[N][K]":
            b = weights.reshape(-1, *heads, k, n)
            if layout == "[N][K]":
                b = weights.reshape(-1, *heads, n, k).swapaxes(-1, -2)
            turns, times = itertools.cycle(list(b)), []
            for matmul in np.matmul, tilepack.matmul:
                time.sleep(0.15 if threads > 1 else 0)  # The other's threads stop spinning.
                times.append(seconds(lambda: matmul(a, next(turns))))  # noqa: B023
            ratios[words[0], layout].append(times[0] / times[1])
    for (group, layout), values in ratios.items():
        each = " ".join(f"{ratio:.2f}" for ratio in values)
        print(f"{group:8} by {layout}: {statistics.geometric_mean(values):.2f} x NumPy ({each})")


def time_smallest_calls() -> None:
    import numpy as np

    import tilepack

    x, q = np.ones((1, 8), np.float32), np.ones((1, 1, 1, 8), np.float32)
    calls = {
        "Linear": functools.partial(tilepack.Linear(x, x[0, :1]), x, "relu", x[:, :1]),
        "matmul": functools.partial(tilepack.matmul, x, x.T),
        "softmax": functools.partial(tilepack.softmax, x),
        "layer_norm": functools.partial(tilepack.layer_norm, x, x[0], x[0]),
        "attention": functools.partial(tilepack.attention, q, q, q),
    }
    for name, call in calls.items():
        print(
            f"{name:10} {min(seconds(call) for _ in range(9)) * 1e6:.2f} us, the library included"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = str(options.threads)  # NumPy reads it when imported.
    import tilepack

    tilepack.set_num_threads(options.threads)
    compare_products(options.dtype, options.threads)
    time_smallest_calls()


if __name__ == "__main__":
    main()
