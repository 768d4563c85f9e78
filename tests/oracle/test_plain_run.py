"""A plain run keeps fp16 activations in fp32, even at operators whose kernels take half types."""

import numpy as np
import pytest
from onnx import TensorProto

from support import Graph, f32

HALF = TensorProto.FLOAT16
X = np.float16([[[300, 301, 302, 303]]])
SQUARES = f32(X) ** 2  # too large for fp16
TWICE = f32([1, 1, 2])

# Each operator on the squares, and what it should make of them.
OPERATORS = {
    "Resize": (lambda g, s: g.Resize(s, None, TWICE), SQUARES.repeat(2)),
    "linear Resize": (
        lambda g, s: g.Resize(s, None, f32([1, 1, 0.5]), mode="linear"),
        SQUARES.reshape(2, 2).mean(1),
    ),
    "Dropout": (lambda g, s: g.Dropout(s, 0.0, g.input(np.array(True))), SQUARES),
    "TopK": (lambda g, s: g.TopK(s, [2], outputs=2)[0], SQUARES[..., :1:-1]),
    "Unique": (lambda g, s: g.Unique(s), SQUARES),
    "Compress": (lambda g, s: g.Compress(s, np.array([True, True])), SQUARES[..., :2]),
    "CastLike": (lambda g, s: g.CastLike(s, g.input(X)), SQUARES),
    "CastLike from fp32": (lambda g, s: g.CastLike(g.input(SQUARES), s), SQUARES),
    "QuantizeLinear": (
        lambda g, s: g.Cast(g.QuantizeLinear(s, np.float16(1024)), to=HALF),
        np.round(SQUARES / 1024),
    ),
    "DequantizeLinear": (
        lambda g, s: g.DequantizeLinear(g.input(np.uint8([200])), np.float16(512)),
        f32([102400]),
    ),
    "DequantizeLinear to a type": (
        lambda g, s: g.DequantizeLinear(g.input(np.uint8([200])), 512.0, output_dtype=HALF),
        f32([102400]),
    ),
    "NonZero": (
        lambda g, s: g.Cast(g.Size(g.NonZero(g.Reciprocal(g.Mul(s, s)))), to=HALF),
        f32([12]),
    ),
    "Bernoulli": (lambda g, s: g.Bernoulli(g.Div(s, s), dtype=HALF), np.ones(4)),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_nothing_is_rounded_between_nodes(name):
    build, want = OPERATORS[name]
    g = Graph(23)
    x = g.input(X)
    (got,) = g.case(g.Cast(build(g, g.Mul(x, x)), to=TensorProto.FLOAT)).run()
    np.testing.assert_array_equal(got.ravel(), want.ravel())


def test_a_resized_input_is_not_rounded():
    g = Graph(23)
    mean = g.Resize(g.input(np.float16([2048, 2050])), None, f32([0.5]), mode="linear")
    case = g.case(g.Cast(mean, to=TensorProto.FLOAT))
    assert case.run() == [2049] and case.run("--strict") == [2048]
