"""Weights that stay codes: behind DequantizeLinear, and in onnxruntime's operators."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from support import (
    IS_SANITIZED,
    Graph,
    ampc,
    assert_close,
    f32,
    i64,
    normal,
    peak_megabytes,
    relative_error,
)
from training_runs import F32, SGD, Problem

MICROSOFT = {"domain": "com.microsoft"}


def codes(rng, dtype, *shape):
    if "float" in np.dtype(dtype).name:
        return (normal(rng, *shape) * 2).astype(dtype)
    limits = ml_dtypes.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)


def scales(rng, *shape, dtype=np.float32):
    return np.asarray(rng.uniform(0.005, 0.02, shape)).astype(dtype)


def dequantized(g, rng, dtype, shape, scale_shape, scale_type=np.float32, **attributes):
    zero = None if "float" in np.dtype(dtype).name else codes(rng, dtype, *scale_shape)
    scale = scales(rng, *scale_shape, dtype=scale_type)
    return g.DequantizeLinear(codes(rng, dtype, *shape), scale, zero, **attributes)


def kernels(case, *flags):
    return [n["kernel"] for n in case.profile(*flags) if "weights" in n["kernel"]]


# For codes of [70, 45]: their type, the scale's shape, the attributes, and whether a product by
# them, and one by their transpose, has them in its panels.
MATRICES = {
    "int8": (np.int8, (), {}, (True, True)),
    "uint8": (np.uint8, (45,), {"axis": 1}, (True, False)),
    "int4": (ml_dtypes.int4, (3, 45), {"axis": 0, "block_size": 32}, (True, False)),
    "uint4": (ml_dtypes.uint4, (70, 3), {"axis": 1, "block_size": 16}, (False, True)),
    "int2": (ml_dtypes.int2, (10, 45), {"axis": 0, "block_size": 7}, (False, False)),
    "float8e4m3fn": (ml_dtypes.float8_e4m3fn, (70,), {"axis": 0}, (False, True)),
}


@pytest.mark.parametrize("name", MATRICES)
def test_products_and_tables_read_the_codes(rng, name):
    dtype, scale_shape, attributes, in_panels = MATRICES[name]
    g = Graph()
    w = dequantized(g, rng, dtype, (70, 45), scale_shape, **attributes)
    case = g.case(
        g.Relu(g.Add(g.MatMul(g.input(normal(rng, 1, 70)), w), normal(rng, 45))),
        g.MatMul(g.input(normal(rng, 2, 9, 45)), g.Transpose(w)),
        g.Gemm(g.input(normal(rng, 3, 45)), w, normal(rng, 70), transB=1),
        g.Gather(w, g.input(i64([[69, 0], [-2, 33]]))),
        g.Gather(g.Transpose(w), g.input(i64([5, 68])), axis=1),
    )
    for flags in ([], ["--strict"]):
        case.check("reference", flags=flags)
    case.check("reference", flags=["--threads", 3])
    assert_close(case.run(env={"AMPC_BACKEND": "onednn"}), case.reference())
    found = kernels(case)
    assert len(found) == 5 and all(kernel.endswith(f", {name} weights") for kernel in found)
    unpacked = sum("dequantising" in kernel for kernel in found)
    assert unpacked == (not in_panels[0]) + 2 * (not in_panels[1])


def test_convolutions_read_the_codes(rng):
    g = Graph()
    x = g.input(normal(rng, 1, 32, 9, 9))
    filters = dequantized(g, rng, np.int8, (40, 32, 3, 3), (40,), axis=0)
    channels_last = dequantized(g, rng, np.uint8, (3, 3, 32, 8), (8,), axis=3)
    case = g.case(
        g.Conv(x, filters, normal(rng, 40), pads=[1] * 4),
        g.Conv(x, g.Transpose(channels_last, perm=[3, 2, 0, 1]), strides=[2, 2]),
        g.ConvTranspose(x, dequantized(g, rng, np.int8, (32, 4, 3, 3), ())),
    )
    case.check(atol=2e-4)
    found = kernels(case)
    assert len(found) == 3 and sum("dequantising" in kernel for kernel in found) == 1


def test_the_channels_stay_last_through_a_quantiser(rng):
    def transposes(scale):
        g = Graph()
        y = g.Conv(g.input(f32(rng.integers(-3, 4, (1, 4, 4, 4)))), f32(np.tri(4)[..., None, None]))
        y = g.DequantizeLinear(g.QuantizeLinear(y, scale), scale)
        case = g.case(g.Conv(y, normal(rng, 5, 4, 1, 1)))
        case.check()
        return sum(n["op"] == "Transpose" for n in case.profile())

    assert (transposes(f32(0.7)), transposes(f32([0.7, 1.3, 3, 5]))) == (2, 4)


def test_a_strict_run_rounds_half_weights_and_a_plain_one_need_not(rng):
    g = Graph()
    w = dequantized(g, rng, np.int8, (64, 32), (32,), np.float16)
    x = g.input(np.eye(64, dtype=np.float32)[:2])
    case = g.case(g.MatMul(x, g.Cast(w, to=TensorProto.FLOAT)))
    (rounded,) = case.check("reference", flags=["--strict"], rtol=0, atol=0)
    assert 0 < relative_error(case.run()[0], rounded) < 2**-11


def test_a_gather_checks_its_indices(rng):
    g = Graph()
    table = dequantized(g, rng, np.int8, (64, 32), ())
    g.case(g.Gather(table, g.input(i64([64])))).fails("index 64")


def n_bits(g, rng, x, depth, columns, bits=4, block=32, zeros=None, flat=False, **extra):
    blocks, dtype = -(-depth // block), extra.pop("dtype", np.float32)
    zero = {
        None: None,
        "packed": codes(rng, np.uint8, columns, -(-blocks * bits // 8)),
        "float": rng.uniform(0, 1 << bits, (columns, blocks)).astype(dtype),
    }[zeros]
    parameters = [scales(rng, columns, blocks, dtype=dtype), zero]
    parameters = [p.ravel() if flat and p is not None else p for p in parameters]
    groups = rng.permutation(depth).astype(np.int32) // block if extra.pop("groups", 0) else None
    bias = normal(rng, columns, dtype=dtype) if extra.pop("bias", False) else None
    weights = codes(rng, np.uint8, columns, blocks, block * bits // 8)
    weights = g.input(weights) if extra.pop("fed", False) else weights
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block} | extra
    return g.MatMulNBits(x, weights, *parameters, groups, bias, **attributes, **MICROSOFT)


def typed_case(g, output, dtype=TensorProto.FLOAT):
    case = g.case(output, infer=False)
    case.model.graph.output[0].type.CopyFrom(helper.make_tensor_type_proto(dtype, None))
    return case


N_BITS = {
    "plain": (64, {}),
    "ragged": (70, {"zeros": "packed", "bias": True}),
    "flat": (96, {"zeros": "packed", "flat": True, "block": 16}),
    "float zeros": (70, {"zeros": "float"}),
    "2 bits": (70, {"bits": 2}),
    "2 bits, zeros": (160, {"bits": 2, "zeros": "packed"}),
    "8 bits": (70, {"bits": 8, "block": 128}),
    "8 bits, zeros": (96, {"bits": 8, "zeros": "packed"}),
    "groups": (96, {"groups": True}),
    "groups, float zeros": (96, {"groups": True, "zeros": "float"}),
    "fed": (70, {"fed": True}),
}


@pytest.mark.parametrize("name", N_BITS)
def test_matmul_n_bits(rng, name):
    depth, options = N_BITS[name]
    g = Graph(21)
    case = typed_case(g, n_bits(g, rng, g.input(normal(rng, 1, 3, depth)), depth, 37, **options))
    case.check()
    if not options.keys() & {"groups", "fed"}:
        (product,) = case.profile()
        assert product["kernel"].endswith(f", uint{options.get('bits', 4)} weights")
        assert "dequantising" not in product["kernel"]


# onnxruntime ignores packed zero points beside g_idx, so it is given them as floats.
def test_matmul_n_bits_with_groups_and_packed_zeros(rng):
    x, weights, zeros = normal(rng, 3, 96), codes(rng, np.uint8, 8, 3, 16), codes(rng, "u1", 8, 2)
    scale, groups = scales(rng, 8, 3), rng.permutation(96).astype(np.int32) // 32

    def case(zero):
        g, attributes = Graph(21), {"K": 96, "N": 8, "block_size": 32} | MICROSOFT
        return typed_case(g, g.MatMulNBits(g.input(x), weights, scale, zero, groups, **attributes))

    floats = f32(np.stack([zeros & 15, zeros >> 4], -1).reshape(8, 4)[:, :3])
    assert_close(case(zeros).run(), case(floats).onnxruntime())


def test_matmul_n_bits_in_half(rng):
    g, half = Graph(21), np.float16
    y = n_bits(g, rng, g.input(normal(rng, 9, 64, dtype=half)), 64, 40, bias=True, dtype=half)
    case = typed_case(g, y, TensorProto.FLOAT16)
    for flags in ([], ["--strict"], ["--arithmetic", "half"]):
        assert relative_error(case.run(*flags)[0], case.onnxruntime()[0]) < 1e-3
        assert kernels(case, *flags)[0].endswith(", uint4 weights")


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"N": 41}, "(Reshape)"),
        ({"K": 60}, "cannot be multiplied"),
        ({"K": -1}, "attribute 'K' must be between 1 and"),
        ({"block_size": 1 << 40}, "attribute 'block_size' must be between 1 and"),
        ({"bits": 3}, "attribute 'bits' must be 2, 4 or 8, but is 3"),
        ({"weight_prepacked": 1}, "MatMulNBits with weights that are prepacked for a GPU"),
    ],
)
def test_a_malformed_matmul_n_bits_is_refused(rng, attributes, words):
    g = Graph(21)
    operands = g.input(normal(rng, 2, 64)), codes(rng, np.uint8, 40, 2, 16), scales(rng, 80)
    attributes = {"K": 64, "N": 40, "block_size": 32} | attributes
    typed_case(g, g.MatMulNBits(*operands, **attributes, **MICROSOFT)).fails(words)


# The type and shape of the codes, those of the scales and zero points, and the attributes.
TABLES = {
    "int4": (ml_dtypes.int4, (40, 45), (40, 3), (40, 3), {}),
    "uint4": (ml_dtypes.uint4, (40, 45), (3, 45), None, {"quantize_axis": 0, "gather_axis": 1}),
    "small": (ml_dtypes.int4, (9, 17), (9, 2), (9, 2), {}),
    "nibbles": (np.uint8, (40, 24), (40, 3), (40, 2), {}),
    "2 bits": (np.uint8, (40, 12), (40, 3), None, {"bits": 2}),
    "bytes": (np.uint8, (40, 48), (40, 3), None, {"bits": 8}),
    "float8": (ml_dtypes.float8_e4m3fn, (40, 45), (1, 1), None, {"block_size": 0}),
}


@pytest.mark.parametrize("name", TABLES)
def test_gather_block_quantized(rng, name):
    dtype, shape, scale_shape, zero_shape, attributes = TABLES[name]
    g = Graph(21)
    operands = codes(rng, dtype, *shape), g.input(i64([[8, -1, 0]])), scales(rng, *scale_shape)
    zero = zero_shape and codes(rng, dtype, *zero_shape)
    y = g.GatherBlockQuantized(*operands, zero, **{"block_size": 16} | attributes, **MICROSOFT)
    typed_case(g, y).check()


@pytest.mark.parametrize("dtype", [np.uint16, ml_dtypes.int4])
def test_onnxruntimes_quantize_and_dequantize(rng, dtype):
    g, parameters = Graph(17), (scales(rng, 5) * 9, codes(rng, dtype, 5))
    levels = g.QuantizeLinear(g.input(normal(rng, 5, 7)), *parameters, axis=0, **MICROSOFT)
    typed_case(g, g.DequantizeLinear(levels, *parameters, axis=0, **MICROSOFT)).check()


def test_measuring_and_converting(rng, tmp_path):
    g = Graph(21)
    hidden = g.Tanh(n_bits(g, rng, g.input(normal(rng, 4, 70)), 70, 64, zeros="packed"))
    w = dequantized(g, rng, ml_dtypes.int4, (64, 32), (2, 32), axis=0, block_size=32)
    case = typed_case(g, g.MatMul(hidden, w))
    model, data = case.save(tmp_path)
    ampc("convert", model, "-o", tmp_path / "mixed.onnx", "--calibrate", data)
    ampc("check", model, tmp_path / "mixed.onnx", "--input", data)
    assert relative_error(case.converted().run()[0], case.onnxruntime()[0]) < 3e-3


def test_gradients_pass_through_frozen_codes(rng, tmp_path):
    x = normal(rng, 6, 70)

    def trained(folder, make_product):
        g = Graph(21)
        hidden = g.Mul(g.input(x, "x"), g.const(np.ones(70, np.float32), "gain"))
        case = typed_case(g, g.ReduceSumSquare(make_product(g, hidden), keepdims=0))
        folder.mkdir()
        problem = Problem(folder, case.model, {"x": x}, "model")
        result = problem.train(*F32, *SGD, "--lr", 1, "--steps", 1, "--batch", len(x))
        return problem.start, result.weights

    def product(g, hidden):
        return n_bits(g, np.random.default_rng(0), hidden, 70, 40, zeros="packed")

    g = Graph(21)
    (w,) = typed_case(g, product(g, g.input(np.eye(70, dtype=np.float32)))).onnxruntime()
    start, weights = trained(tmp_path / "codes", product)
    assert_close(weights.pop("gain"), 1 - (2 * x @ w @ w.T * x).sum(0))
    assert weights and all(np.array_equal(weights[name], start[name]) for name in weights)


@pytest.mark.skipif(IS_SANITIZED, reason="the sanitizers keep freed memory")
def test_no_float_copy_is_resident(rng, tmp_path):
    def peak(size):
        g = Graph(21)
        table = dequantized(g, rng, np.int8, (size * size // 64, 64), ())
        rows = g.input(i64([1]), dims=["rows"])
        x = g.Add(g.Gather(table, rows), g.Gather(table, g.Shape(rows)))
        case = typed_case(g, n_bits(g, rng, x, 64, size * size // 64))
        model, data = case.save(tmp_path)
        return peak_megabytes("run", model, "--input", data, "-o", tmp_path / "out", "--quiet")

    assert peak(2048) - peak(64) < 12  # a float copy of either weight takes 16
