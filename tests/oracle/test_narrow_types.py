"""Floats of 8, 6 and 4 bits and integers of 4 and 2, against onnx's reference and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from support import NEWEST_OPSET, Const, Graph, f32, i64, node, normal

FLOAT8 = ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]
MINIFLOATS = [*FLOAT8, "FLOAT6E2M3", "FLOAT6E3M2", "FLOAT4E2M1"]
INTEGERS = ["INT4", "UINT4", "INT2", "UINT2"]


def numpy_type(name):
    return helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))


def every_code(name):
    dtype = numpy_type(name)
    bits = (ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo)(dtype).bits
    return np.arange(1 << bits, dtype=np.uint8).view(dtype)


def assert_same(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("name", [*MINIFLOATS, "FLOAT8E8M0", *INTEGERS])
def test_every_code_is_read_fed_or_stored_and_moved(name):
    codes = np.concatenate([every_code(name), every_code(name)[:1]])  # an odd number
    g = Graph(NEWEST_OPSET)
    fed, stored = g.input(codes), g.const(codes)
    outputs = [g.Cast(x, to=TensorProto.FLOAT) for x in (fed, stored)]
    expected = [f32(codes)] * 2
    if not name.startswith("FLOAT6"):  # which ONNX does not let move
        matrix = np.resize(codes, (3, 5))
        outputs += [g.Transpose(g.input(matrix)), g.Transpose(matrix)]
        expected += [matrix.T] * 2
    for got, want in zip(g.case(*outputs).run(), expected, strict=True):
        assert_same(got, want)


@pytest.mark.parametrize("name", MINIFLOATS)
def test_rounding_at_and_beside_every_tie(name):
    values = np.unique(every_code(name).astype(np.float32))
    values = values[np.isfinite(values)]
    values = np.concatenate([[2 * values[0] - values[1]], values, [2 * values[-1] - values[-2]]])
    ties = (values[1:] + values[:-1]) / 2
    beside = [np.nextafter(ties, f32(toward)) for toward in (-np.inf, np.inf)]
    x = np.concatenate([values, ties, *beside, f32([np.inf, -np.inf, 1e30, -1e-30, -0.0, np.nan])])
    g, to = Graph(NEWEST_OPSET), getattr(TensorProto, name)
    fed = g.input(x)
    outputs = [g.Cast(fed, to=to, saturate=flag) for flag in (0, 1)]
    outputs += [g.QuantizeLinear(fed, 0.5, output_dtype=to, saturate=flag) for flag in (0, 1)]
    case = g.case(*outputs)
    for got, want in zip(case.run(), case.reference(), strict=True):
        assert_same(got, want)


def test_exponents_round_and_saturate_as_specified():
    tiny, huge, nan = 2.0**-127, 2.0**127, np.nan
    x = f32([1, 1.25, 1.5, 1.75, tiny, tiny / 4, 0, 1.75 * huge, np.inf, nan])
    expected = {
        ("up", 1): [1, 2, 2, 2, tiny, tiny, tiny, huge, huge, nan],
        ("down", 1): [1, 1, 1, 1, tiny, tiny, tiny, huge, huge, nan],
        ("nearest", 0): [1, 1, 2, 2, tiny, nan, nan, nan, nan, nan],
    }
    g, to = Graph(), TensorProto.FLOAT8E8M0
    fed = g.input(x)
    outputs = g.case(*(g.Cast(fed, to=to, round_mode=m, saturate=s) for m, s in expected)).run()
    for got, want in zip(outputs, expected.values(), strict=True):
        assert_same(f32(got), f32(want))
    node("Cast", x, to=to, round_mode="even").fails("'round_mode'")


@pytest.mark.parametrize("name", [*INTEGERS, "FLOAT8E4M3FN", "FLOAT4E2M1"])
def test_quantising_in_blocks_and_back(rng, name):
    scale = f32(rng.uniform(0.1, 0.5, (5, 3)))
    zero = rng.choice(every_code(name), (5, 3)) if name in INTEGERS else None
    g, blocks = Graph(), {"axis": 1, "block_size": 4}
    x = g.input(normal(rng, 5, 11) * 3)
    codes = g.QuantizeLinear(x, scale, zero, output_dtype=getattr(TensorProto, name), **blocks)
    case = g.case(codes, g.DequantizeLinear(codes, scale, zero, **blocks))
    for got, want in zip(case.run(), case.reference(), strict=True):
        assert_same(got, want)


def test_scales_that_are_exponents(rng):
    codes = rng.choice(every_code("FLOAT4E2M1"), (32, 64))
    scale = every_code("FLOAT8E8M0")[rng.integers(120, 130, (32, 2))]
    want = f32(codes) * np.repeat(f32(scale), 32, 1)
    for operands in ((codes, scale), (Const(codes), Const(scale))):
        case = node("DequantizeLinear", *operands, block_size=32, output_dtype=TensorProto.FLOAT)
        assert_same(case.run()[0], want)


@pytest.mark.parametrize("name", [*MINIFLOATS, *INTEGERS])
def test_products_decode_every_code(name):
    """Each column holds one code and zeros. Few rows and many are decoded by different loops."""
    values = every_code(name)
    codes = np.zeros((259, len(values)), values.dtype)
    codes[np.arange(len(values)) * 3 % 259, np.arange(len(values))] = values
    g = Graph(NEWEST_OPSET)
    w = g.DequantizeLinear(codes, 0.5)
    case = g.case(*(g.MatMul(g.input(np.ones((rows, 259), np.float32)), w) for rows in (3, 9)))
    want = np.where(np.isfinite(f32(values)), f32(values) / 2, np.nan)
    for got in case.run():
        np.testing.assert_array_equal(got, np.broadcast_to(want, got.shape))


def test_operators_that_compute_refuse_them():
    codes = every_code("FLOAT8E5M2")
    node("IsNaN", codes).fails("does not support: IsNaN on float8e5m2")
    node("Add", codes, codes).fails("float8e5m2")
    node("Gather", every_code("INT4"), i64([0])).fails("int4")
