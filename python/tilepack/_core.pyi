"""The binding, from python/binding. An array is NumPy's, or after connect_torch() a tensor."""

from typing import Any, TypeAlias

Array: TypeAlias = Any
Weights: TypeAlias = object  # From pack(), or where a product takes them also an [N][K] array.

VERSION: str
INSTRUCTION_SET: str
MAX_LATER_STEPS: int

# A step is (kind, operand): None, a float, or an array that broadcasts to the result.
ADD: int
MULTIPLY: int
MIN: int
MAX: int
LEAKY_RELU: int
GELU: int
GELU_TANH: int
SILU: int
SIGMOID: int
TANH: int
MULTIPLY_PRODUCT: int  # This step is (kind, bias, weights).

def pack(weight: Array, fast: bool, bits: int, for_any_input: bool, /) -> Weights:
    """Packs an [N][K] array, for input of its own dtype or of any. `bits` is 8, 4, or 0."""

def packed_size(weights: Weights, /) -> int: ...
def read_rows(weights: Weights, indices: Array | None, out: Array, /) -> Array:
    """Fills `out` with the rows that a vector of int32 names, or with all of them."""

def linear(
    x: Array,
    weights: Weights,
    bias: Array | None,
    steps: tuple[tuple[Any, ...], ...],
    out: Array | None,
    /,
) -> Array: ...
def matmul(a: Array, b: Array, /) -> Array: ...
def softmax(x: Array, /) -> Array: ...
def norm(x: Array, weight: Array, bias: Array, eps: float, subtract_mean: bool, /) -> Array: ...
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    causal: bool,
    scale: float,
    window: int,
    softcap: float,
    sinks: Array | None,
    fast: bool,
    by_position: bool,
    /,
) -> Array:
    """A number that is 0 is absent. `by_position` gives [batch][queries][heads][size]."""

def set_num_threads(count: int | None, /) -> None: ...
def get_num_threads() -> int: ...
def connect_torch(exchange_api: object, parallel_for: int, get_num_threads: int, /) -> None: ...
def has_used_torch_threads() -> bool: ...
def still_hold(containers: list[Any], contents: list[Any], /) -> bool:
    """Whether `contents` has each dict's or list's very values, and then that container itself."""
