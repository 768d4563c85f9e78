"""Converting and checking models that are quantised already."""

import collections
import json

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto

from conversion import check_conversion, explain, stored_types
from support import Graph, ampc, assert_close, f32, normal


def codes(rng, *shape, dtype=np.int8):
    return rng.integers(-7, 8, shape).astype(dtype)


def requantized(g, x, step=0.05):
    zero = np.uint8(128)
    return g.DequantizeLinear(g.QuantizeLinear(x, step, zero), step, zero)


def dense(g, rng, x, width=32):
    return g.MatMul(x, g.const(normal(rng, width, 32) / 6, g.fresh("safe")))


def optimised_operators(model, path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    ort.InferenceSession(model.SerializeToString(), options)
    return collections.Counter(node.op_type for node in onnx.load(path).graph.node)


@pytest.mark.parametrize("opset", [13, 21])
def test_groups_stay_whole_and_the_float_layers_after_them_are_half(rng, tmp_path, opset):
    g = Graph(opset)
    x = requantized(g, g.input(normal(rng, 1, 8, 4, 4)))
    stored = g.DequantizeLinear(codes(rng, 8, 8, 3, 3), 0.02)
    trained = requantized(g, g.const(normal(rng, 8, 8, 1, 1) / 3), 0.01)
    y = requantized(g, g.Relu(g.Conv(x, stored, normal(rng, 8), pads=[1, 1, 1, 1])))
    y = requantized(g, g.Add(requantized(g, g.Conv(y, trained)), x))
    rows = requantized(g, g.Flatten(y))
    scores = g.MatMul(rows, g.DequantizeLinear(codes(rng, 128, 32), 0.01))
    case = g.case(dense(g, rng, scores))
    mixed = check_conversion(case).model
    before, after = (optimised_operators(m, tmp_path / "o.onnx") for m in (case.model, mixed))
    assert before["QLinearConv"] and before["QLinearAdd"] and before["MatMulIntegerToFloat"]
    assert after - before == {"Cast": after["Cast"]} and not before - after
    assert mixed.opset_import[0].version == opset


def test_a_dynamically_quantised_model_gives_the_same_bits(rng):
    g = Graph(17)

    def layer(x):
        levels, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
        sums = g.Cast(g.MatMulInteger(levels, codes(rng, 32, 32), zero), to=TensorProto.FLOAT)
        return g.Add(g.Mul(sums, g.Mul(scale, 0.05)), normal(rng, 32))

    x = layer(g.input(normal(rng, 8, 32)))
    case = g.case(layer(g.MatMul(g.Softmax(g.MatMul(x, g.Transpose(x))), x)))
    assert case.converted().model == case.model


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
@pytest.mark.parametrize(
    ("opset", "levels", "blocks"), [(13, np.int8, {}), (21, ml_dtypes.int4, {"block_size": 16})]
)
def test_quantised_weights_get_half_scales_and_arithmetic(rng, dtype, opset, levels, blocks):
    g = Graph(opset)
    x = g.input(normal(rng, 4, 32))
    for _ in range(2):
        scales = g.const(f32(rng.uniform(0.02, 0.04, (32, 2) if blocks else 32)), g.fresh("safe"))
        axis = 1 if blocks else 0
        weights = g.DequantizeLinear(codes(rng, 32, 32, dtype=levels), scales, axis=axis, **blocks)
        x = g.Relu(g.MatMul(x, g.Transpose(weights)))
    mixed = check_conversion(g.case(x), dtype).model
    assert sum(node.op_type == "Cast" for node in mixed.graph.node) == 2
    assert mixed.opset_import[0].version == max(opset, 19)


@pytest.mark.parametrize(("scale", "reason"), [(1e-7, "underflow"), (2e4, "overflow")])
def test_scales_that_half_would_spoil_stay_in_fp32(rng, scale, reason):
    g = Graph(21)
    weights = g.DequantizeLinear(codes(rng, 32, 32), g.const(scale, "scale"), outputs=["weights"])
    case = g.case(g.MatMul(g.input(normal(rng, 4, 32) / f32(scale * 20) ** 0.5), weights))
    assert explain(case, "--no-probe")["weights"] == ("fp32", reason)
    mixed = case.converted("--no-probe")
    assert stored_types(mixed.model)["scale"] == TensorProto.FLOAT
    assert_close(mixed.strict(), case.onnxruntime())


def check(case, folder, status):
    model, data = case.save(folder)
    ampc("convert", model, "-o", folder / "mixed.onnx", "--no-probe")
    arguments = ["check", model, folder / "mixed.onnx", "--input", data]
    text = ampc(*arguments, status=status).stdout
    return json.loads(ampc(*arguments, "--json", status=status).stdout), text


def stepped(rng, after=lambda g, x: x):
    g = Graph(21)
    x = g.input(normal(rng, 256, 32))
    for _ in range(3):
        x = requantized(g, dense(g, rng, x), 0.5)
    return g.case(after(g, x))


def test_check_does_not_blame_half_for_a_quantisers_step(rng, tmp_path):
    report, text = check(stepped(rng), tmp_path, 0)
    assert report["error"] < 1e-3 and report["error_with_quantizer_steps"] > 1e-2
    assert "quantiser's step" in text


def test_check_still_finds_a_fault_behind_the_steps(rng, tmp_path):
    def overflowing(g, x):
        return g.MatMul(g.Tanh(x), normal(rng, 32, 32) * 1e4, name="culprit")

    report, _ = check(stepped(rng, overflowing), tmp_path, 3)
    assert (report["fault"]["kind"], report["fault"]["node"]) == ("overflow", "culprit")


def test_check_finds_a_fault_that_a_quantiser_would_hide_from_it(rng, tmp_path):
    g = Graph(21)
    large = g.MatMul(g.input(normal(rng, 64, 32)), normal(rng, 32, 32) * 1e4, name="culprit")
    report, _ = check(g.case(requantized(g, large, 2e3)), tmp_path, 3)
    assert report["fault"]["node"] == "culprit"
