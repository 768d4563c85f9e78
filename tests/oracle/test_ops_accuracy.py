"""The smooth functions over all of fp32, in units of the last place of the fp64 result."""

import math

import numpy as np
import pytest

from support import NEWEST_OPSET, assert_close, f32, node

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def gated(x, gate):
    return np.where(gate == 0, 0, x * gate)


FUNCTIONS = {
    "Exp": (np.exp, 1.5),
    "Log": (np.log, 1.5),
    "Expm1": (np.expm1, 2),
    "Log1p": (np.log1p, 2),
    "Erf": (erf, 3),
    "Tanh": (np.tanh, 3),
    "Sigmoid": (sigmoid, 3),
    "Softplus": (lambda x: np.logaddexp(0, x), 3),
    "Softsign": (lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + abs(x))), 2),
    "Elu": (lambda x: np.where(x < 0, np.expm1(x), x), 2),
    "Gelu": (lambda x: gated(x, erfc(-x / math.sqrt(2)) / 2), 8),
    **{name: (getattr(np, name.lower()), 3) for name in ["Sin", "Cos", "Tan", "Sinh", "Cosh"]},
    **{
        name: (getattr(np, "arc" + name[1:]), 3)
        for name in ["Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"]
    },
}


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(scope="module")
def x():
    rng = np.random.default_rng(0)
    anywhere = rng.integers(0, 2**32, 40_000, np.uint32).view(np.float32)
    edges = f32([0, 1, 1e-45, 1.2e-38, 3.4e38, 88.72, 88.73, 103.9, 104.1, np.inf, np.nan])
    usual = [f32(rng.uniform(-limit, limit, 20_000)) for limit in (1, 5, 15, 110)]
    return np.concatenate([anywhere, edges, -edges, *usual])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_fp32_is_within_a_few_ulp(name, x):
    function, ulp = FUNCTIONS[name]
    (got,) = node(name, x, opset=NEWEST_OPSET).run()
    exact = function(x.astype(np.float64))
    finite = np.isfinite(f32(exact))
    np.testing.assert_array_equal(got[~finite], f32(exact)[~finite])
    assert (abs(got - exact) / np.spacing(abs(f32(exact))))[finite].max() <= ulp


@pytest.mark.parametrize("name", FUNCTIONS)
def test_fp64(name, x):
    wide = x[::20].astype(np.float64)
    got = node(name, wide, opset=NEWEST_OPSET).run()
    assert_close(got, [FUNCTIONS[name][0](wide)], rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gated_activations(dtype, x):
    wide, x = x.astype(np.float64), x.astype(dtype)
    cubic = math.sqrt(8 / math.pi) * (wide + 0.044715 * wide**3)
    for case, gate, roundings in [
        (node("Swish", x), sigmoid(wide), 50),
        (node("Mish", x), np.tanh(np.logaddexp(0, wide)), 50),
        # In the far tail, the exponential magnifies its argument's rounding a hundredfold.
        (node("Gelu", x, approximate="tanh"), sigmoid(cubic), 300),
    ]:
        want = gated(wide, gate).astype(dtype)
        assert_close(case.run(), [want], rtol=roundings * np.finfo(dtype).eps, atol=1e-40)


@pytest.mark.parametrize("name", ["Expm1", "Log1p"])
def test_zero_keeps_its_sign(name):
    (got,) = node(name, f32([0.0, -0.0]), opset=NEWEST_OPSET).run()
    assert np.signbit(got).tolist() == [False, True]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("unit", "activation", "attributes"),
    [
        ("SwiGLU", "Swish", {}),
        ("SwiGLU", "Swish", {"alpha": 1.702}),
        ("GeGLU", "Gelu", {}),
        ("GeGLU", "Gelu", {"approximate": "tanh"}),
    ],
)
def test_gated_linear_units(unit, activation, attributes, dtype, x):
    a, b = x.astype(dtype), x[::-1].astype(dtype)
    want = node(activation, a, **attributes).run()[0] * b
    got = node(unit, a, b, opset=NEWEST_OPSET, **attributes).run()
    assert_close(got, [want], rtol=2 * np.finfo(dtype).eps, atol=0)
