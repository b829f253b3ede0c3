"""Postponing and fusing operations changes no result, whatever a model does in between."""

import copy
import math
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from tilepack.torch import optimize, report


class Program(nn.Module):
    def __init__(self, code):
        super().__init__()
        self.a, self.b, self.code = nn.Linear(8, 8), nn.Linear(8, 8, bias=False), code

    def forward(self, x):
        return self.code(self, x)


def check(code, shape=(2, 3, 8)):
    original, x = Program(code).eval(), torch.randn(shape)
    model = optimize(copy.deepcopy(original))
    assert_close(model(x.clone()), original(x.clone()), atol=1e-4, rtol=1e-4, equal_nan=True)
    return lambda: model(x.clone())


@pytest.mark.parametrize(
    "code",
    [
        lambda m, x: x + F.gelu(m.a(x), approximate="tanh") * 2,
        lambda m, x: torch.tanh(m.a(x) / 3).sigmoid().mul_(m.a.bias),
        lambda m, x: F.leaky_relu(m.a(x), 0.2, inplace=True).add_(x),
        lambda m, x: F.silu(m.a(x)) * m.b(x),
        lambda m, x: m.a(x) * F.relu(m.b(x)) + 1,
        lambda m, x: m.a(x) + m.b(x) * 0.5,
        lambda m, x: F.gelu(m.a(x.view(6, 8)).view((2, 3, 8))) + x,
    ],
)
def test_fused(code, torch_calls):
    arithmetic = "linear add add_ mul mul_ div gelu silu relu leaky_relu_ tanh sigmoid".split()
    assert torch_calls(check(code)).isdisjoint(arithmetic)


def behind_its_back(m, x):
    memory = x.numpy()
    y = m.a(x) + x
    memory[:] = 0
    return y


@pytest.mark.parametrize(
    "code",
    [
        behind_its_back,
        lambda m, x: (m.a(x), m.a.bias.add_(1))[0],
        lambda m, x: (m.a(x), m.a.weight.zero_())[0],
        lambda m, x: (m.a(x), torch.neg(x, out=x)),
        lambda m, x: (m.a(x), torch.ops.aten.zero_(x)),
        lambda m, x: (m.a(x), setattr(x, "data", x * 2))[0],
        lambda m, x: (m.a(x).tolist(), m.a(x).numpy(), m.a(x).clone().stride()),
        lambda m, x: torch.add(m.a(x), x, alpha=2) + torch.div(m.a(x), 2, rounding_mode="floor"),
        lambda m, x: (
            m.a(x) + x.double(),
            m.a(x) * x[:, :1],
            m.a(x[0]) + x,
            m.a(x) * torch.tensor(2),
        ),
        lambda m, x: (m.a(x).view(torch.int32).float() / 2**31, m.a(x).view((-1, 8))),
        lambda m, x: x @ m.a.weight.T + F.linear(x, m.b.weight[:4].repeat(2, 1)),
        lambda m, x: copy.deepcopy(m.a(x)),
        lambda m, x: torch.ops.aten.sin(m.a(x)),
        lambda m, x: F.layer_norm(m.a(x), (3, 8)) + F.rms_norm(x, (8,)),
    ],
)
def test_unusual_code(code):
    check(code)


STEPS = [
    lambda m, x, y: m.a(x),
    lambda m, x, y: m.b(x),
    lambda m, x, y: m.a(x),
    lambda m, x, y: x + y,
    lambda m, x, y: x * y.tanh(),
    lambda m, x, y: x * y / 4,
    lambda m, x, y: F.silu(x),
    lambda m, x, y: F.relu(x, inplace=True),
    lambda m, x, y: x.add_(y),
    lambda m, x, y: x.mul_(0.5),
    lambda m, x, y: x.view((2, 3, 8)),
    lambda m, x, y: x.contiguous(),
    lambda m, x, y: x.cos(),
    lambda m, x, y: x.__setitem__(0, 1.0) or x,
]


@pytest.mark.parametrize("seed", range(10))
def test_random_programs(seed):
    for number in range(seed * 30, seed * 30 + 30):

        def code(m, x, number=number):
            choose, values = random.Random(number).choice, [x]
            for _ in range(12):
                result = choose(STEPS)(m, choose(values[-2:]), choose(values))
                values = [value for value in values if choose([True, True, False])] + [result]
            return values

        check(code)


HIDDEN = torch.ones(6, 6, dtype=torch.bool).triu(1)
LOWEST = torch.full((6, 6), torch.finfo(torch.float32).min)
BIAS = torch.linspace(-2, 2, 3 * 36).view(3, 6, 6)


@pytest.mark.parametrize(
    ("is_fused", "weigh"),
    [
        (True, lambda s: (s / math.sqrt(8)).masked_fill(HIDDEN, -math.inf).softmax(-1)),
        (True, lambda s: F.softmax(BIAS + s * 0.3 + BIAS[0], dim=3)),
        (True, lambda s: torch.softmax(s.add_(BIAS), -1, torch.float32).to(torch.float32)),
        (False, lambda s: ((s + BIAS) * 0.3).softmax(-1)),
        (False, lambda s: s.masked_fill(HIDDEN, 0.0).softmax(-1)),
        (False, lambda s: (s + LOWEST).masked_fill(LOWEST < 0, LOWEST.min().item()).softmax(-1)),
        (False, lambda s: s.softmax(-2)),
        (False, lambda s: s.softmax(-1) * 2),
        (False, lambda s: s.softmax(-1).softmax(-1)),
        (False, lambda s: (s * 0).softmax(-1)),
        (False, lambda s: s),
    ],
)
def test_attention_that_is_spelled_out(is_fused, weigh, torch_calls):
    call = check(lambda m, x: weigh(m.a(x) @ x.transpose(2, 3)) @ m.b(x), (2, 3, 6, 8))
    assert ("matmul" not in torch_calls(call)) == is_fused


@pytest.mark.parametrize("queries", [1, 4, 6])
@pytest.mark.parametrize("keys", [4, 6])
def test_scaled_dot_product_attention(queries, keys):
    def code(m, x):
        q, k, attend = x[:, :, :queries], x[:, :, :keys].cos(), F.scaled_dot_product_attention
        return (
            attend(q, k, k, is_causal=True),
            attend(q, k[:, :1], k[:, 1:2], enable_gqa=True, scale=0.7),
            attend(q, k, k, HIDDEN[:queries, :keys]),
            attend(q, k[:1, :1], k[:1, :1], BIAS[:, :queries, :keys]),
            attend(q[0], k[0], k[0]),
        )

    check(code, (2, 3, 6, 8))


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.eps, self.power = nn.Parameter(torch.randn(8)), 1e-6, 2

    def forward(self, x):
        return x * torch.rsqrt(self.eps + x.pow(self.power).mean(-1, keepdim=True)) * self.weight


class CountingNorm(Norm):
    def forward(self, x):
        self.eps += 1
        return x * torch.rsqrt(self.eps + x.pow(2).mean(-1, keepdim=True)) * self.weight


class WideningNorm(Norm):
    def forward(self, x):
        return x * torch.rsqrt(self.eps + x.float().pow(2).mean(-1, keepdim=True)) * self.weight


@pytest.mark.parametrize("kind", [Norm, CountingNorm, WideningNorm])
def test_a_formula_is_replaced_only_while_it_holds(kind):
    original, x = kind(), torch.randn(3, 8)
    model = optimize(copy.deepcopy(original))
    assert ("recognized" in report(model)) == (kind is not CountingNorm)
    for name, value in ("eps", 1e-6), ("eps", 2.0), ("power", 4), ("power", 2):
        setattr(model, name, value), setattr(original, name, value)
        assert_close(model(x), original(x))
    assert_close(model.half()(x.half()), original.half()(x.half()), atol=0.01, rtol=0.01)
