"""Threads, fork, and other libraries in the same process."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilepack

CORES = tilepack.get_num_threads()


def run_python(code):
    """Runs code in a fresh interpreter, where a crash or a hang fails only this test."""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=600)


def test_needs_only_numpy_and_takes_the_cores_that_it_may_use():
    run_python("""
import os, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import tilepack
assert tilepack.get_num_threads() == 1 and "torch" not in sys.modules
""")


def test_a_counting_thread_counts_on():
    a, count, is_done = np.ones((1024, 1024), np.float32), 0, threading.Event()

    def keep_counting():
        nonlocal count
        while not is_done.wait(1e-4):
            count += 1

    # With this interval, the other thread runs only while a call has let go of the GIL.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    thread = threading.Thread(target=keep_counting)
    thread.start()
    before = count
    for _ in range(100):
        if count == before:
            tilepack.matmul(a, a)
    after = count
    is_done.set()
    sys.setswitchinterval(interval)
    thread.join()
    assert after > before


def test_threads_share_a_layer_while_the_pool_changes():
    x = np.random.default_rng(0).standard_normal((256, 256), np.float32)
    layer = tilepack.Linear(x)
    expected = layer(x)

    def call(index):
        tilepack.set_num_threads(1 + index % 3)
        return np.array_equal(layer(x), expected)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(call, range(40)))
    tilepack.set_num_threads(None)
    assert tilepack.get_num_threads() == CORES


FORK = """
import os, signal
expected = call()
if (child := os.fork()) == 0:
    signal.alarm(300)
    os._exit(0 if (call() == expected).all() else 1)
assert os.waitpid(child, 0)[1] == 0 and (call() == expected).all()
"""


def test_fork():
    run_python(f"""
import numpy, tilepack
x = numpy.random.rand(512, 512)
call = lambda: tilepack.matmul(x, x)
{FORK}""")


@pytest.mark.skipif(CORES < 2, reason="one core needs no pool")
def test_beside_pytorch_with_global_symbols():
    """PyTorch's pthreadpool and cpuinfo come first in the process, and it forks on OpenMP."""
    run_python(f"""
import os, sys
sys.setdlopenflags(os.RTLD_GLOBAL | os.RTLD_NOW)
import torch, tilepack.torch
assert tilepack.instruction_set() == {tilepack.instruction_set()!r}

count_threads = lambda: len(os.listdir("/proc/self/task"))
torch.set_num_threads(1)
torch.set_grad_enabled(False)
model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.Softplus())
x = torch.randn(512, 512)
expected = model(x)
call = lambda: model(x)
tilepack.torch.optimize(model)
model[0](x)
before = count_threads()
model[0](x)
assert count_threads() <= before and not tilepack._core.has_used_torch_threads()
torch.set_num_threads(2)
assert torch.allclose(call(), expected, atol=1e-4) and tilepack._core.has_used_torch_threads()

before = count_threads()
assert torch.equal(torch.from_numpy(tilepack.matmul(x.numpy(), x.numpy())), tilepack.matmul(x, x))
assert count_threads() == before + {CORES - 1}
tilepack.set_num_threads(1)
{FORK}""")


def test_exports_no_name_of_the_library():
    import ctypes

    module = ctypes.CDLL(tilepack._core.__file__, os.RTLD_NOLOAD)
    assert hasattr(module, "PyInit__core")
    assert not hasattr(module, "xnn_initialize") and not hasattr(module, "tp_gemm")
