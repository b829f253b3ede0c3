"""Fast neural-network operators for CPUs.

Arrays are NumPy's, PyTorch's, or any others with DLPack, of any strides. A result has the dtype of
the first argument. It is a tensor if that is PyTorch's, and otherwise a NumPy array.

`tilepack.torch.optimize` puts a whole model on these operators.
"""

import operator
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from tilepack._library import Array, Precision, as_array, check_precision, core, pack

__version__ = core.VERSION
__all__ = [
    "Linear",
    "attention",
    "get_num_threads",
    "instruction_set",
    "layer_norm",
    "matmul",
    "rms_norm",
    "set_num_threads",
    "softmax",
]

Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh"]

_STEPS: dict[str | None, tuple[tuple[int, float | None], ...]] = {
    None: (),
    "relu": ((core.MAX, 0.0),),
    "gelu": ((core.GELU, None),),
    "gelu_tanh": ((core.GELU_TANH, None),),
    "silu": ((core.SILU, None),),
    "sigmoid": ((core.SIGMOID, None),),
    "tanh": ((core.TANH, None),),
}

_NDARRAY, _FLOAT32, _FLOAT64 = np.ndarray, np.dtype(np.float32), np.dtype(np.float64)


def _as_single(value: Array) -> Array:
    """For small operands such as a mask, which NumPy makes f64 unless it is told otherwise."""
    value = as_array(value)
    if type(value) is not _NDARRAY or value.dtype.char != "d":
        return value
    if 0 not in value.strides:
        return value.astype(np.float32)
    once = value[tuple(slice(None if stride else 1) for stride in value.strides)]
    return np.broadcast_to(once.astype(np.float32), value.shape)


class Linear:
    """`activation(x @ weight.T + bias) + residual`, for a `weight` of [N][K].

    The layer packs its own copy of the weight and the bias, in f16, bf16 or f32. Any number of
    threads may call it at once.
    """

    def __init__(
        self, weight: Array, bias: Array | None = None, precision: Precision = "exact"
    ) -> None:
        weight, bias = as_array(weight), as_array(bias)
        self._weights = pack(weight, precision, for_any_input=True)
        self.precision = precision
        self.out_features, self.in_features = weight.shape
        self._is_double = str(weight.dtype).endswith("float64")
        if bias is not None:
            if tuple(bias.shape) != (self.out_features,):
                raise ValueError(
                    f"bias has shape {tuple(bias.shape)}, and must be ({self.out_features},)"
                )
            values = bias if isinstance(bias, np.ndarray) else bias.detach().double().numpy()
            bias = values.astype(np.float64 if self._is_double else np.float32, casting="same_kind")
        self._bias = bias

    def __call__(
        self,
        x: Array,
        activation: Activation | None = None,
        residual: Array | None = None,
        out: Array | None = None,
    ) -> Array:
        """Takes x of [...][K]. `residual` broadcasts to the result, and may be `out`."""
        steps = _STEPS.get(activation)
        if steps is None:
            raise ValueError(f"activation is {activation!r}, and must be one of {list(_STEPS)}")
        if residual is not None:
            steps += ((core.ADD, as_array(residual)),)
        if out is None:
            return core.linear(as_array(x), self._weights, self._bias, steps, None)
        if not hasattr(out, "__dlpack__"):
            raise TypeError(f"out must be an array, not {type(out).__name__}")
        core.linear(as_array(x), self._weights, self._bias, steps, as_array(out))
        return out

    @property
    def weight(self) -> Array:
        """A read-only f32 copy of the weight, as the layer's precision has rounded it."""
        weight = np.empty((self.out_features, self.in_features), np.float32)
        core.read_rows(self._weights, None, weight)
        weight.flags.writeable = False
        return weight

    @property
    def nbytes(self) -> int:
        """The memory that the packed weight takes."""
        return core.packed_size(self._weights)

    def __repr__(self) -> str:
        return f"tilepack.Linear(K={self.in_features}, N={self.out_features}, {self.precision})"

    def __deepcopy__(self, memo: object) -> Self:
        return self  # It never changes.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.weight, self._bias, self.precision)


def matmul(a: Array, b: Array) -> Array:
    """As numpy.matmul, for floats and for integers of up to 32 bits."""
    if type(a) is type(b) is _NDARRAY and (dtype := a.dtype) is b.dtype and b.ndim > 1:  # noqa: SIM102
        if dtype is _FLOAT32 or dtype is _FLOAT64:
            return core.matmul(a, b)  # The usual cases, in the least time.
    a, b = as_array(a), as_array(b)
    if type(a) is not np.ndarray or type(b) is not np.ndarray:
        if a is None or b is None or a.dtype != b.dtype:
            kinds = (f"{type(x).__name__} of {getattr(x, 'dtype', None)}" for x in (a, b))
            raise TypeError("a tensor needs a tensor of its dtype, not {} and {}".format(*kinds))
        return core.matmul(a, b)
    dtype = np.result_type(a, b)
    # Wrapping sums of 32 bits hold those of every narrower integer.
    wide = np.dtype(np.int32) if dtype.kind in "biu" and dtype.itemsize <= 4 else dtype
    result = core.matmul(a.astype(wide, copy=False), b.astype(wide, copy=False))
    result = result.astype(dtype, copy=False)
    return result if result.ndim else result[()]


def softmax(x: Array) -> Array:
    """Softmax along the last axis."""
    return core.softmax(as_array(x))


def layer_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, eps: float = 1e-5
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, along the last axis."""
    return core.norm(as_array(x), _as_single(weight), _as_single(bias), eps, True)


def rms_norm(x: Array, weight: Array | None = None, eps: float = 1e-6) -> Array:
    """`x / sqrt(mean(x * x) + eps) * weight`, along the last axis."""
    return core.norm(as_array(x), _as_single(weight), None, eps, False)


def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
    precision: Precision = "exact",
) -> Array:
    """`softmax(scale * q @ k.T + mask) @ v`, on arrays of [batch][heads][positions][size].

    k and v may have fewer heads than q. `mask` broadcasts, and is added or, if boolean, hides a key
    where it is false. `causal` aligns the last query with the last key, and `window` counts the
    query's own position. `sinks` has a logit for each head. A query that sees no key gives zeros.
    """
    # The library would take a 0 for None.
    if scale is not None and abs(scale) < 1e-37 or softcap is not None and softcap < 1e-37:
        raise ValueError(f"scale is {scale} and softcap is {softcap}, but neither may be 0")
    if window is not None and operator.index(window) < 1:
        raise ValueError(f"window is {window}, and must be at least 1")
    if sinks is not None:
        sinks = as_array(sinks)
        sinks = sinks.astype(np.float32) if isinstance(sinks, np.ndarray) else sinks.float()
    check_precision(precision)
    q, k, v, mask = as_array(q), as_array(k), as_array(v), _as_single(mask)
    fast = precision != "exact"
    return core.attention(
        q, k, v, mask, causal, scale or 0, window or 0, softcap or 0, sinks, fast, False
    )


def set_num_threads(n: int | None) -> None:
    """Limits calls on NumPy's arrays to `n` threads, or with None to the usable cores.

    Calls on PyTorch's tensors run on its threads, and follow `torch.set_num_threads`.
    """
    core.set_num_threads(n)


def get_num_threads() -> int:
    """The threads that a call on NumPy's arrays may use."""
    return core.get_num_threads()


def instruction_set() -> str:
    """The best instruction set in use, such as "avx2"."""
    return core.INSTRUCTION_SET
