"""The quantising operators, against onnxruntime and exact integer arithmetic."""

import numpy as np
import pytest
from onnx import TensorProto

from support import Graph, assert_close, f32, node, normal

BYTES = [np.uint8, np.int8]
# The scale's shape and the attributes, for an input of shape [6, 70, 33].
GRANULARITIES = [
    ((), {}),
    ((1,), {}),
    ((6,), {"axis": 0}),
    ((70,), {}),
    ((33,), {"axis": -1}),
    ((6, 7, 33), {"block_size": 10}),
    ((6, 5, 33), {"block_size": 16}),
    ((6, 70, 3), {"axis": 2, "block_size": 11}),
    ((6, 70, 2), {"axis": 2, "block_size": 32}),
    ((1, 70, 33), {"axis": 0, "block_size": 100}),
]


def levels(rng, dtype, *shape):
    limits = np.iinfo(dtype)
    return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))


def scales(rng, *shape):
    return f32(rng.uniform(0.01, 0.1, shape))


@pytest.mark.parametrize("dtype", [*BYTES, np.uint16, np.int16])
def test_there_and_back_at_every_granularity(dtype):
    rng, g, outputs = np.random.default_rng(0), Graph(opset=21), []
    x = g.input(normal(rng, 6, 70, 33) * np.iinfo(dtype).max / 50)
    for shape, attributes in GRANULARITIES:
        scale, zero = scales(rng, *shape), levels(rng, dtype, *shape)
        y = g.QuantizeLinear(x, scale, zero, **attributes)
        outputs += [y, g.DequantizeLinear(y, scale, zero, **attributes)]
        outputs += [g.QuantizeLinear(x, scale, **attributes)]
        outputs += [g.DequantizeLinear(y, scale, **attributes)]
    g.case(*outputs).check("reference", rtol=0, atol=0)


def test_ties_go_to_even_and_extremes_saturate():
    x = f32([1, 3, 5, -1, -3, 1e30, -1e30, np.inf, -np.inf])
    want = np.int8([1, 3, 3, 1, -1, 127, -128, 127, -128])
    assert_close(node("QuantizeLinear", x, f32(2), np.int8(1)).run(), [want])


def test_precision_sets_the_type_of_the_division():
    g = Graph()
    x, zero = g.input(f32([2049, 4099])), np.int16(0)
    types = [TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16]
    case = g.case(*(g.QuantizeLinear(x, 1.0, zero, precision=number) for number in types))
    assert_close(case.run(), [np.int16(y) for y in ([2049, 4099], [2048, 4100], [2048, 4096])])


def test_half_and_32_bit_types():
    rng, g = np.random.default_rng(1), Graph()
    wide, half = levels(rng, np.int32, 999), normal(rng, 999, dtype=np.float16)
    scale, small = np.float16(0.013), levels(rng, np.int8, 999)
    case = g.case(
        g.DequantizeLinear(g.input(wide), 0.25),
        g.DequantizeLinear(g.input(small), scale),
        g.DequantizeLinear(g.input(small), scale, output_dtype=TensorProto.FLOAT),
        g.QuantizeLinear(g.input(half), scale, output_dtype=TensorProto.INT16),
        g.QuantizeLinear(g.input(wide), np.int32(70_001), output_dtype=TensorProto.INT16),
        infer=False,
    )
    want = [f32(wide) / 4, small * scale, small * f32(scale)]
    want += [np.int16(np.rint(f32(half) / f32(scale))), np.int16(np.rint(wide / 70_001))]
    assert_close(case.run(), want, rtol=0, atol=0)


@pytest.mark.parametrize(("low", "high"), [(-3, 5), (2, 9), (-9, -2), (0, 0)])
def test_dynamic_quantisation(low, high):
    x = f32(np.random.default_rng(2).uniform(low, high, (97, 501)))
    node("DynamicQuantizeLinear", x, outputs=3).check(rtol=0, atol=0)


def requantized(sums, factor, zero):
    limits = np.iinfo(zero.dtype)
    return np.clip(np.rint(f32(sums) * factor) + zero, limits.min, limits.max).astype(zero.dtype)


@pytest.mark.parametrize(("left", "right"), [BYTES, BYTES[::-1]])
@pytest.mark.parametrize(
    ("a_shape", "a_each", "b_shape", "b_each"),
    [
        ((17, 700), (), (700, 35), ()),
        ((9, 9), (9,), (9, 9), (9,)),
        ((2, 1, 5, 8), (2, 1, 5, 1), (3, 8, 7), (3, 1, 7)),
        ((8,), (), (3, 8, 7), (3, 1, 7)),
        ((2, 5, 8), (5,), (8,), ()),
        ((4, 0), (), (0, 3), (3,)),
    ],
)
def test_matrix_products(left, right, a_shape, a_each, b_shape, b_each):
    rng, g = np.random.default_rng(3), Graph()
    a, a_scale, a_zero = (
        levels(rng, left, *a_shape),
        scales(rng, *a_each),
        levels(rng, left, *a_each),
    )
    b, b_scale, b_zero = (
        levels(rng, right, *b_shape),
        scales(rng, *b_each),
        levels(rng, right, *b_each),
    )
    x, scale, zero = g.input(a), f32(2), left(3)
    case = g.case(
        g.MatMulInteger(x, b),
        g.MatMulInteger(x, b, a_zero, b_zero),
        g.QLinearMatMul(x, a_scale, a_zero, b, b_scale, b_zero, scale, zero),
    )
    if len(a_each) == 1:
        a_scale, a_zero = a_scale[:, None], a_zero[:, None]
    sums = (np.int32(a) - a_zero) @ (np.int32(b) - b_zero)
    factor = a_scale * b_scale / scale
    if min(a.ndim, b.ndim) == 1:
        factor = factor.squeeze()
    assert_close(case.run(), [np.int32(a) @ np.int32(b), sums, requantized(sums, factor, zero)])


@pytest.mark.parametrize(("left", "right"), [BYTES, BYTES[::-1]])
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "attributes"),
    [
        ((2, 3, 40), (5, 3, 4), {"pads": [1, 2], "strides": [3]}),
        ((2, 6, 13, 11), (4, 3, 3, 2), {"group": 2, "pads": [1, 2, 0, 1], "dilations": [2, 1]}),
        ((1, 700, 5, 5), (3, 700, 3, 3), {"pads": [1, 1, 1, 1]}),  # sums too long for fp32
        ((1, 2, 4, 5, 6), (3, 2, 2, 2, 2), {}),
    ],
)
def test_convolutions(left, right, x_shape, w_shape, attributes):
    rng, g = np.random.default_rng(4), Graph()
    x, x_scale, x_zero = levels(rng, left, *x_shape), scales(rng), left(100)
    w, filters = levels(rng, right, *w_shape), w_shape[0]
    w_scale, w_zero = scales(rng, filters), levels(rng, right, filters)
    bias, scale, zero = np.int32(rng.integers(-9999, 9999, filters)), f32(x_shape[1] / 2), left(9)
    name = g.input(x)
    case = g.case(
        g.ConvInteger(name, w, x_zero, w_zero, **attributes),
        g.QLinearConv(name, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias, **attributes),
    )
    each = (-1,) + (1,) * (w.ndim - 2)
    centered = np.float64(x) - x_zero, np.float64(w) - w_zero.reshape(*each, 1)
    (sums,) = node("Conv", *centered, **attributes).reference()
    y = requantized(sums + bias.reshape(each), (x_scale * w_scale / scale).reshape(each), zero)
    assert_close(case.run(), [np.int32(sums), y])


X, LEVELS = np.ones((2, 6), np.float32), np.ones((2, 2), np.uint8)
IMAGE = np.ones((1, 1, 3), np.uint8)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (node("QuantizeLinear", X, f32([1, 1])), "expected one scale or [6] for axis 1"),
        (node("QuantizeLinear", X, f32([1, 1]), axis=2), "axis 2 is out of range"),
        (node("QuantizeLinear", X, f32(1), np.uint8([0, 0])), "but the zero point [2]"),
        (node("QuantizeLinear", X, X, block_size=4), "expected a scale of shape [2, 2]"),
        (node("QuantizeLinear", X, X, block_size=-1), "must not be negative"),
        (node("QuantizeLinear", X, f32(1), precision=TensorProto.INT8), "'precision' must be"),
        (node("DequantizeLinear", LEVELS, f32([])), "but got shape [0]"),
        (node("MatMulInteger", LEVELS, LEVELS, np.uint8([0, 0, 0])), "or have shape [2]"),
        (node("ConvInteger", IMAGE, IMAGE, np.uint8([0, 0])), "input 2 must be a scalar"),
        (node("ConvInteger", IMAGE, LEVELS), "of one rank"),
    ],
)
def test_bad_input(case, words):
    case.fails(words)
