"""Elementwise operators, against NumPy and onnxruntime."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from support import NEWEST_OPSET, Const, Graph, assert_close, f32, i64, node, normal

SIGNED = [np.int8, np.int16, np.int32, np.int64]
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, np.float32, np.float64]
NUMBERS = SIGNED + UNSIGNED + FLOATS


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def sample(rng, dtype, *shape):
    """Numbers from the type's whole range, half of them its edge cases."""
    if dtype in FLOATS:
        edges, usual = [0, 1, -1, 2.5, np.inf, -np.inf, np.nan], normal(rng, *shape) * 9
    elif dtype is np.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = [0, 1, 2, low, high, high - 1, -1 if low else 3]
        usual = rng.integers(low, high, shape, dtype, endpoint=True)
    chosen = rng.choice(np.array(edges, dtype), shape)
    return np.where(rng.random(shape) < 0.5, chosen, usual).astype(dtype)


def expect(g, wanted, *flags, **tolerances):
    """Require of one run that each value in the dict comes out as its array."""
    for name, got in zip(wanted, g.case(*wanted).run(*flags), strict=True):
        try:
            assert_close(got, np.asarray(wanted[name]), **tolerances)
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16, np.uint8])
def test_every_pattern_of_broadcasting(dtype):
    rng, g, wanted = np.random.default_rng(0), Graph(), {}
    for full in [(7, 3, 2500), (37, 131, 13), (9, 2001, 3), (5, 77, 131), (2, 0, 3)]:
        for kept in itertools.product([False, True], repeat=3):
            other = [not keep or rng.random() < 0.7 for keep in kept]
            a, b, c = (
                sample(rng, dtype, *np.where(mask, full, 1)[int(not mask[0]) :])
                for mask in (kept, other, rng.random(3) < 0.5)
            )
            wanted[g.Sub(g.input(a), g.input(b))] = a - b
            wanted[g.Where(g.input(c > 1), g.input(b), g.input(a))] = np.where(c > 1, b, a)
    expect(g, wanted, "--threads", 3, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_arithmetic_and_comparison(dtype):
    rng, g = np.random.default_rng(1), Graph()
    a, b, c = sample(rng, dtype, 41, 53), sample(rng, dtype, 53), sample(rng, dtype, 2, 41, 1)
    x, y, z = g.input(a), g.input(b), g.input(c)
    one, five = np.array(1, dtype), np.array(5, dtype)
    wanted = {
        g.Add(x, y): a + b,
        g.Sub(x, y): a - b,
        g.Mul(x, y): a * b,
        g.Max(x): a,
        g.Max(x, y, z): np.maximum(np.maximum(a, b), c),
        g.Min(y, x, z): np.minimum(np.minimum(a, b), c),
        g.Abs(x): np.abs(a),
        g.Sign(x): np.sign(a),
        g.Clip(x): a,
        g.Clip(x, one): np.maximum(a, one),
        g.Clip(x, None, five): np.minimum(a, five),
        g.Clip(x, one, five): np.clip(a, one, five),
        g.Clip(x, five, one): np.clip(a, five, one),
        g.Equal(x, y): a == b,
        g.Less(x, y): a < b,
        g.LessOrEqual(x, y): a <= b,
        g.Greater(x, y): a > b,
        g.GreaterOrEqual(x, y): a >= b,
    }
    if dtype not in UNSIGNED:
        wanted |= {g.Neg(x): -a, g.Relu(x): np.maximum(a, 0)}
    if np.dtype(dtype).itemsize >= 4:
        wanted[g.PRelu(x, y)] = np.where(a < 0, a * b, a)
    expect(g, wanted, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", SIGNED + UNSIGNED)
def test_integer_division_and_bits(dtype):
    rng, g = np.random.default_rng(2), Graph(NEWEST_OPSET)
    a, b = sample(rng, dtype, 3000), sample(rng, dtype, 3000)
    b[b == 0] = 7
    x, y = g.input(a), g.input(b)
    wanted = {
        g.Div(x, y): (a - np.fmod(a, b)) // b,
        g.Mod(x, y): a % b,
        g.Mod(x, y, fmod=1): np.fmod(a, b),
        g.BitwiseAnd(x, y): a & b,
        g.BitwiseOr(x, y): a | b,
        g.BitwiseXor(x, y): a ^ b,
        g.BitwiseNot(x): ~a,
    }
    # In NumPy too, a count that is negative or too large shifts every bit out.
    counts = np.where(rng.random(b.shape) < 0.8, b % 70, b)
    wanted[g.BitShift(x, counts, direction="LEFT")] = a << counts
    wanted[g.BitShift(x, counts, direction="RIGHT")] = a >> counts
    expect(g, wanted)


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_float_operators(dtype):
    rng, g = np.random.default_rng(3), Graph(NEWEST_OPSET)
    a, b = sample(rng, dtype, 30, 101), sample(rng, dtype, 101)
    x, y = g.input(a), g.input(b)
    wanted = {
        g.Div(x, y): a / b,
        g.Mod(x, y): a % b,
        g.Mod(x, y, fmod=1): np.fmod(a, b),
        g.Floor(x): np.floor(a),
        g.Ceil(x): np.ceil(a),
        g.Round(x): np.rint(a),
        g.Sqrt(x): np.sqrt(a),
        g.Reciprocal(x): 1 / a,
        g.IsNaN(x): np.isnan(a),
        g.IsInf(x): np.isinf(a),
        g.IsInf(x, detect_negative=0): np.isposinf(a),
        g.IsInf(x, detect_positive=0): np.isneginf(a),
    }
    if dtype is not np.float16:
        wanted |= {g.Sum(y, y, x): b + b + a, g.Mean(x, y, x): (a + b + a) / 3}
    expect(g, wanted, rtol=0, atol=0)


def test_logic():
    rng, g = np.random.default_rng(4), Graph()
    a, b = sample(rng, np.bool_, 50, 1, 9), sample(rng, np.bool_, 40, 9)
    x, y = g.input(a), g.input(b)
    g.case(g.And(x, y), g.Or(x, y), g.Xor(x, y), g.Not(x), g.Equal(x, y)).check()


def test_activations_with_attributes():
    g = Graph(opset=24)
    x = g.input(normal(np.random.default_rng(5), 7, 333) * 3)
    g.case(
        *(g.op(name, x) for name in ["LeakyRelu", "ThresholdedRelu", "Shrink", "HardSigmoid"]),
        *(g.op(name, x, alpha=0.7) for name in ["LeakyRelu", "ThresholdedRelu", "Elu", "Celu"]),
        g.Selu(x),
        g.Selu(x, alpha=2.0, gamma=3.0),
        g.Shrink(x, lambd=1.5, bias=0.25),
        g.HardSigmoid(x, alpha=0.3, beta=0.6),
        g.HardSwish(x),
        g.Swish(x, alpha=1.7),
    ).check()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_of_floats(dtype):
    rng, g = np.random.default_rng(6), Graph()
    a = np.append(sample(rng, dtype, 999), [-0.0, 1e-20, 1e20, 1e-40, 3e38]).astype(dtype)
    exponents = [np.array(e, dtype) for e in [*range(-8, 9), 0.5, -0.5, 1.5, np.nan, np.inf]]
    exponents += [i64(3), i64([[2]]), i64(2**24 + 1), sample(rng, dtype, a.size)]
    exponents.append(sample(rng, np.int8, a.size))
    x, wanted = g.input(a), {}
    for e in exponents:
        wanted[g.Pow(x, e)] = np.float_power(a, e).astype(dtype)
    expect(g, wanted, rtol=2 * np.finfo(dtype).eps, atol=2e-45)


def test_powers_of_integers_are_exact_and_wrap():
    g = Graph()
    x = g.input(i64([3, -3, 7, 1, -1, 2]))
    wanted = {
        g.Pow(x, i64([39, 39, 0, -5, -5, -1])): i64([3**39, -(3**39), 1, 1, -1, 0]),
        g.Pow(x, np.uint64(2**63)): i64([1, 1, 1, 1, 1, 0]),
        g.Pow(x, 2.0): i64([9, 9, 49, 1, 1, 4]),
        g.Pow(g.input(np.int32([2, 3])), i64(31)): np.int32([2, 3]) ** 31,
    }
    expect(g, wanted)


def test_casts_between_all_types():
    types = [*NUMBERS, np.bool_, ml_dtypes.bfloat16]
    g, wanted = Graph(), {}
    for source in types:
        a = (np.arange(1001) / 8).astype(source)
        x = g.input(a)
        for target in types:
            number = helper.np_dtype_to_tensor_dtype(np.dtype(target))
            wanted[g.Cast(x, to=number)] = a.astype(target)
            wanted[g.CastLike(x, np.zeros(0, target))] = a.astype(target)
            if np.dtype(target).itemsize == a.itemsize and target is not np.bool_:
                wanted[g.BitCast(x, to=number)] = a.view(target)
    expect(g, wanted, rtol=0, atol=0)


def test_a_floored_remainder_of_zero_has_the_sign_of_the_divisor():
    (got,) = node("Mod", f32([4, -4, 0, -0.0]), f32([-2, 2, -1, 1]), opset=NEWEST_OPSET).run()
    assert np.signbit(got).tolist() == [True, False, True, False]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (node("Add", f32([1, 2]), f32([1, 2, 3])), "shapes [2] and [3] do not broadcast"),
        (node("PRelu", f32([1]), f32([1, 2])), "shape [2] does not broadcast to [1]"),
        (node("Div", i64(np.ones(99999)), i64(np.arange(99999)[::-1])), "divided by zero"),
        (node("Mod", np.uint8([1]), Const(np.uint8([0]))), "divided by zero"),
        (node("SwiGLU", f32([1, 2]), f32([1]), opset=NEWEST_OPSET), "B must have shape [2]"),
        (node("GeGLU", f32([1]), f32([1]), approximate="cubic", opset=NEWEST_OPSET), "cubic"),
        (node("Pow", i64([0]), i64([-1])), "negative power"),
        (node("Clip", f32([1]), f32([])), "'min' must be a scalar"),
        (node("Celu", f32([1]), alpha=0.0), "'alpha' must not be 0"),
        (node("Gelu", f32([1]), approximate="cubic"), "cubic"),
        (node("BitShift", np.uint8([1]), np.uint8([1]), direction="UP"), "UP"),
        (node("BitCast", f32([1]), to=TensorProto.INT64), "another width"),
    ],
)
def test_bad_input(case, words):
    case.fails(words)
