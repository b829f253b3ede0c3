"""The functions on arrays, against plain NumPy in f64."""

import copy
import itertools
import math
import pickle
import tracemalloc

import numpy as np
import pytest

import tilepack

rng = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def layouts(x):
    """The same values in every kind of memory that an array may have."""
    yield x
    yield np.asfortranarray(x)
    yield np.flip(np.flip(x).copy())
    yield np.repeat(x, 2, axis=-1)[..., ::2]
    yield np.concatenate([x, x], axis=-1)[..., : x.shape[-1]]
    yield np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    records = np.zeros(x.shape, [("value", x.dtype), ("tag", np.uint8)])
    records["value"] = x
    yield records["value"]
    yield OnlyDLPack(x)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def assert_near(actual, expected, tolerance=2e-5):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True), dtype=np.float64)
    return powers / powers.sum(-1, keepdims=True)


ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("rows", [(), (1,), (2, 3)])
def test_linear(activation, rows):
    w, bias, x, residual = normal(19, 37), normal(19), normal(*rows, 37), normal(*rows, 19)
    expected = ACTIVATIONS[activation](x @ w.T.astype(float) + bias) + residual
    assert_near(tilepack.Linear(w, bias)(x, activation, residual), expected)


def test_linear_takes_any_strides():
    w, x, residual = normal(5, 7), normal(2, 3, 7), normal(3, 5)
    expected = x @ w.T.astype(float) + residual
    for a, b, c in itertools.product(layouts(w), layouts(x), layouts(residual)):
        assert_near(tilepack.Linear(a)(b, residual=c), expected)
    for out in layouts(np.zeros((2, 3, 5), np.float32)):
        if isinstance(out, np.ndarray) and out.flags.writeable:
            assert tilepack.Linear(w)(x, residual=residual, out=out) is out
            assert_near(out, expected)
    ones = tilepack.Linear(np.ones((1, 2), np.float32))
    assert ones(np.arange(8, dtype=np.float32).reshape(2, 4)[:, ::2]).tolist() == [[2], [10]]


@pytest.mark.parametrize("rows", [1, 3])
def test_out_may_be_the_residual_but_not_the_input(rows):
    w, x, y = normal(8, 8), normal(rows, 8), normal(rows, 8)
    expected = x @ w.T + y
    assert_near(tilepack.Linear(w)(x, residual=y, out=y), expected)
    with pytest.raises(ValueError, match="overlaps"):
        tilepack.Linear(w)(x, out=x)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("precision", "error", "bytes_each"),
    [("exact", 1e-6, 4), ("fast", 3e-4, 4), ("int8", 0.012, 1.2), ("int4", 0.1, 0.6)],
)
def test_precisions(precision, error, bytes_each, dtype):
    w, x = normal(128, 256, dtype=dtype), normal(9, 256)
    layer = tilepack.Linear(w, normal(128) * 0, precision)
    expected = x @ w.T.astype(float)
    y = layer(x)
    assert np.linalg.norm(y - expected) < error * np.linalg.norm(expected)
    assert layer.nbytes <= bytes_each * w.size
    assert layer(x.astype(np.float16)).dtype == np.float16
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert np.linalg.norm(twin(x) - y) <= 3e-4 * np.linalg.norm(y)


def test_linear_keeps_its_own_copies():
    w, bias = np.float32([[1, 2]]), np.float32([5])
    layer = tilepack.Linear(w, bias)
    w[:], bias[:] = 0, 0
    assert layer(np.float32([3, 4])).tolist() == [16]
    assert layer.weight.tolist() == [[1, 2]]


def test_linear_in_f64():
    w, bias, x = (normal(*shape, dtype=np.float64) for shape in [(3, 5), (3,), (2, 5)])
    assert_near(tilepack.Linear(w, bias)(x), x @ w.T + bias, 1e-14)
    with pytest.raises(ValueError, match="f64"):  # It could not give its weight back exactly.
        pickle.dumps(tilepack.Linear(w))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5, 7), (7, 3)),
        ((7,), (7, 3)),
        ((5, 7), (7,)),
        ((7,), (7,)),
        ((2, 5, 7), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 3, 5, 7), (7, 4)),
        ((3, 1, 7), (7, 4)),
        ((2, 1, 5, 7), (3, 7, 4)),
        ((131, 9, 7), (131, 7, 4)),
        ((131, 3, 4), (131, 4, 2)),
        ((20, 33), (33,)),
        ((20, 33), (2, 3, 33, 1)),
        ((2, 1, 20, 33), (2, 3, 33, 1)),
        ((2, 3, 1, 33), (2, 1, 33, 20)),
    ],
)
def test_matmul(a, b):
    a, b = normal(*a), normal(*b)
    for x, y in itertools.product(layouts(a), layouts(b)):
        result = tilepack.matmul(x, y)
        assert type(result) is type(a @ b)
        assert_near(result, a.astype(float) @ b)


def test_matmul_promotes_and_wraps_as_numpy_does():
    for left, right in itertools.product("?bBhHiefd", repeat=2):
        high = 5 if "e" in (left, right) else 100
        a, b = (
            rng.integers(0, high, (3, 9)).astype(left),
            rng.integers(0, high, (9, 2)).astype(right),
        )
        result = tilepack.matmul(a, b)
        assert result.dtype == (a @ b).dtype and np.array_equal(result, a @ b)
    assert tilepack.matmul([[1.0, 2.0]], np.array([3, 4], ">f4")).tolist() == [11]


def test_empty_sizes():
    assert np.array_equal(tilepack.matmul(normal(2, 3, 0), normal(2, 0, 4)), np.zeros((2, 3, 4)))
    assert tilepack.matmul(normal(0, 3), normal(3, 4)).shape == (0, 4)
    assert tilepack.matmul(normal(0, 2, 3), normal(1, 3, 4)).shape == (0, 2, 4)
    for precision in "exact", "int8":
        assert tilepack.Linear(normal(4, 3), None, precision)(normal(0, 3)).shape == (0, 4)
        assert tilepack.Linear(normal(0, 3), None, precision)(normal(2, 3)).shape == (2, 0)
        assert tilepack.Linear(normal(1, 0), [7], precision)(normal(2, 0)).tolist() == [[7], [7]]
    for function in tilepack.softmax, tilepack.layer_norm, tilepack.rms_norm:
        assert function(normal(0, 3)).shape == (0, 3) and function(normal(3, 0)).shape == (3, 0)
    q, none = normal(1, 2, 3, 4), normal(1, 2, 0, 4)
    assert np.array_equal(tilepack.attention(q, none, none), np.zeros_like(q))
    assert tilepack.attention(none, q, q, np.ones((0, 3), bool)).shape == none.shape


def test_softmax_and_norms():
    x, weight, bias = normal(2, 3, 21), normal(21), normal(21, dtype=np.float64)
    centred = x - x.mean(-1, keepdims=True, dtype=float)
    for a, w in itertools.product(layouts(x), layouts(weight)):
        assert_near(tilepack.softmax(a), softmax(x))
        expected = centred / np.sqrt(centred.var(-1, keepdims=True) + 0.5) * weight + bias
        assert_near(tilepack.layer_norm(a, w, bias, eps=0.5), expected)
        expected = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight
        assert_near(tilepack.rms_norm(a, w), expected)
    repeated = np.broadcast_to(weight, (4, 21))
    assert_near(tilepack.softmax(repeated), softmax(repeated))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_any_order_of_axes(dtype):
    x, layer = normal(3, 1, 37, 21, dtype=dtype), tilepack.Linear(normal(21, 21))
    for order in itertools.permutations(range(4)):
        permuted = x.transpose(order).copy().transpose(np.argsort(order))
        assert np.array_equal(tilepack.softmax(permuted), tilepack.softmax(x))
        assert np.array_equal(layer(x, out=permuted), layer(x))


def attention(q, k, v, mask=None, causal=False, scale=None, window=None, softcap=None, sinks=None):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1).astype(float) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    queries, keys = scores.shape[2:]
    behind = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    scores = np.where((causal & (behind < 0)) | (abs(behind) >= (window or keys)), -np.inf, scores)
    sinks = np.broadcast_to(np.reshape(sinks or -1e300, (-1, 1, 1)), (*scores.shape[:3], 1))
    return softmax(np.concatenate([scores, sinks], -1))[..., :-1] @ v


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True, "scale": -0.3},
        {"window": 2, "causal": True},
        {"window": 3, "softcap": 1.5, "sinks": [0.0, 1.0, -1.0, 2.0]},
        {"mask": normal(5, 7, dtype=np.float64)},
        {"mask": normal(4, 7, 5).swapaxes(1, 2)},
        {"mask": normal(2, 1, 1, 7) > 0},
        {"mask": normal(5, 1) > 0},
        {"mask": np.array(True)},
    ],
)
def test_attention(options):
    q, k, v = normal(2, 4, 5, 8), normal(2, 2, 7, 8), normal(1, 2, 7, 6)
    for arrays in zip(layouts(q), layouts(k), layouts(v), strict=True):
        assert_near(tilepack.attention(*arrays, **options), attention(q, k, v, **options))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_broadcast_mask_is_not_copied_whole(dtype):
    q, row = normal(1, 2, 500, 1), normal(1000, dtype=dtype)[::2]
    tracemalloc.start()
    result = tilepack.attention(q, q, q, np.broadcast_to(row, (1, 2, 500, 500)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 and np.array_equal(result, tilepack.attention(q, q, q, row))


LAYER, X, Q = tilepack.Linear(normal(3, 4)), normal(2, 4), normal(1, 2, 3, 4)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("precision is 'int2'", lambda: tilepack.Linear(X, precision="int2")),
        ("weight has 4 axes", lambda: tilepack.Linear(Q)),
        ("weight has dtype int64", lambda: tilepack.Linear([[1, 2]])),
        ("finite", lambda: tilepack.Linear(X * np.inf, precision="int8")),
        (r"bias has shape \(3,\)", lambda: tilepack.Linear(X, normal(3))),
        (r"x has shape \(2, 5\)", lambda: LAYER(normal(2, 5))),
        (r"x has shape \(\)", lambda: LAYER(np.float32(1))),
        ("f64", lambda: LAYER(X.astype(float))),
        ("x has dtype >f4", lambda: LAYER(X.astype(">f4"))),
        ("x has 17 axes", lambda: LAYER(normal(*[1] * 16, 4))),
        ("x must be an array", lambda: LAYER(None)),
        ("masked", lambda: LAYER(np.ma.masked_less(X, 0))),
        ("activation is 'swish'", lambda: LAYER(X, "swish")),
        ("residual has shape", lambda: LAYER(X, residual=X)),
        ("out has shape", lambda: LAYER(X, out=normal(3))),
        ("read-only", lambda: LAYER(X, out=np.broadcast_to(np.float32(0), (2, 3)))),
        ("out must be an array", lambda: LAYER(X, out=[[0.0] * 3] * 2)),
        (r"\(2, 4\).*multiplied.*\(2, 4\)", lambda: tilepack.matmul(X, X)),
        ("multiplied", lambda: tilepack.matmul(normal(2, 1, 1), normal(3, 1, 1))),
        ("multiplied", lambda: tilepack.matmul(2.0, X)),
        ("complex64", lambda: tilepack.matmul(X * 1j, X.T)),
        ("f64", lambda: tilepack.softmax([1.0])),
        ("scalar", lambda: tilepack.softmax(np.float32(1))),
        ("weight has shape", lambda: tilepack.rms_norm(X, normal(3))),
        ("epsilon", lambda: tilepack.layer_norm(X, eps=-1)),
        ("q has 2 axes", lambda: tilepack.attention(X, Q, Q)),
        ("k has shape", lambda: tilepack.attention(Q, Q[..., :1], Q)),
        ("v has shape", lambda: tilepack.attention(Q, Q, Q[:, :, :1])),
        ("kv_heads 2", lambda: tilepack.attention(Q[:, :1], Q, Q)),
        ("mask has shape", lambda: tilepack.attention(Q, Q, Q, X)),
        ("mask has dtype int64", lambda: tilepack.attention(Q, Q, Q, [1, 1, 0])),
        ("scale is 0", lambda: tilepack.attention(Q, Q, Q, scale=0)),
        ("window is 0", lambda: tilepack.attention(Q, Q, Q, window=0)),
        ("sinks has shape", lambda: tilepack.attention(Q, Q, Q, sinks=[1.0])),
        ("threads is 0", lambda: tilepack.set_num_threads(0)),
    ],
)
def test_bad_input_is_named(message, call):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
