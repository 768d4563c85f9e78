"""`--target onnxruntime`: few casts, whole patterns, and no protection given up."""

import collections
import functools
import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from conversion import BOUND, all_nodes, check_conversion, count_casts, explain
from support import Case, Graph, ampc, ampc_fails, f32, i64, normal, relative_error

TARGET = ("--target", "onnxruntime")
LOWEST = float(np.finfo(np.float32).min)
WIDTH, HEADS, TOKENS = 32, 4, 8
FP32 = TensorProto.FLOAT


def dense(g, rng, x, gain=1.0):
    weights = g.const(gain * normal(rng, WIDTH, WIDTH) / f32(WIDTH**0.5), g.fresh("safe"))
    return g.Add(normal(rng, WIDTH) / 10, g.MatMul(x, weights))


def layer_norm(g, rng, x):
    gain, shift = 1 + normal(rng, WIDTH) / 10, normal(rng, WIDTH) / 10
    if g.opset >= 17:
        return g.LayerNormalization(x, gain, shift, axis=-1, epsilon=1e-12)
    centred = g.Sub(x, g.ReduceMean(x, axes=[-1], name=g.fresh("mean")))
    deviation = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes=[-1]), 1e-12))
    return g.Add(g.Mul(g.Div(centred, deviation), gain), shift)


def by_product(g, kept, fill=LOWEST):
    return g.Mul(g.Sub(1.0, g.Cast(kept, to=FP32)), fill, name="fill")


def by_choice(g, kept):
    hidden = g.Sub(1.0, g.Cast(g.Expand(kept, [2, 1, TOKENS, TOKENS]), to=FP32))
    return g.Where(g.Cast(hidden, to=TensorProto.BOOL), LOWEST, hidden)


def by_filled_tensor(g, kept):
    value = onnx.numpy_helper.from_array(f32([LOWEST]))
    return g.Where(
        g.Cast(kept, to=TensorProto.BOOL), 0.0, g.ConstantOfShape(g.Shape(kept), value=value)
    )


def encoder(rng, opset=17, mask=by_product, lengths=(8, 5), layers=2):
    """BERT, as PyTorch exports it."""
    g = Graph(opset)
    ids = g.input(i64(rng.integers(0, 64, (2, TOKENS))), "ids", ["N", TOKENS])
    kept = g.input(i64(np.arange(TOKENS) < np.array(lengths)[:, None]), "mask", ["N", TOKENS])
    bias = mask(g, g.Unsqueeze(g.Unsqueeze(kept, [1]), [2]))
    x = layer_norm(g, rng, g.Add(g.Gather(normal(rng, 64, WIDTH), ids), normal(rng, TOKENS, WIDTH)))
    for _ in range(layers):
        q, k, v = (
            g.Transpose(g.Reshape(dense(g, rng, x), [0, 0, HEADS, WIDTH // HEADS]), perm=perm)
            for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = g.Add(g.Div(g.MatMul(q, k), (WIDTH / HEADS) ** 0.5), bias)
        heads = g.Transpose(g.MatMul(g.Softmax(scores, axis=-1), v), perm=[0, 2, 1, 3])
        x = layer_norm(g, rng, g.Add(dense(g, rng, g.Reshape(heads, [0, 0, WIDTH])), x))
        h = dense(g, rng, x)
        gelu = g.Mul(g.Mul(h, g.Add(g.Erf(g.Div(h, 2**0.5)), 1.0)), 0.5)
        x = layer_norm(g, rng, g.Add(dense(g, rng, gelu), x))
    return g.case(x)


def operators(model):
    return collections.Counter(node.op_type for node in all_nodes(model))


def after_optimiser(model):
    from onnxruntime.transformers import optimizer

    options = optimizer.FusionOptions("bert")
    options.enable_shape_inference = False
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    return operators(optimizer.optimize_model(copy, "bert", HEADS, WIDTH, options, 0).model)


def summary_of(case, folder, *flags):
    model, _ = case.save(folder)
    return json.loads(ampc("convert", model, "-o", folder / "out.onnx", "--json", *flags).stdout)


@pytest.mark.parametrize("opset", [14, 17])
@pytest.mark.parametrize(
    "mask", [by_product, by_choice, lambda g, kept: by_product(g, kept, -1e4)], ids=range(3)
)
def test_an_encoder_gets_one_cast_and_fuses_as_before(rng, opset, mask):
    case = encoder(rng, opset, mask)
    mixed = check_conversion(case, "fp16", *TARGET).model
    assert count_casts(mixed) - count_casts(case.model) == 1
    before, after = after_optimiser(case.model), after_optimiser(mixed)
    for fused, count in {"Attention": 2, "SkipLayerNormalization": 4, "BiasGelu": 2}.items():
        assert before[fused] == after[fused] >= count


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
@pytest.mark.parametrize("mask", [by_product, by_filled_tensor])
def test_a_fill_stays_finite_and_the_summary_says_what_it_became(rng, tmp_path, dtype, mask):
    case = encoder(rng, 20, mask, lengths=(3, 0))
    summary = summary_of(case, tmp_path, *TARGET, "--dtype", dtype, "--no-probe")
    (entry,) = summary["out_of_range"]
    assert (entry["value"], entry["became"]) == (LOWEST, -30000 if dtype == "fp16" else -(2.0**126))
    assert summary["casts"] == 1
    mixed = Case(onnx.load(tmp_path / "out.onnx"), case.feeds)
    assert relative_error(mixed.strict()[0], case.onnxruntime()[0]) < BOUND[dtype]


def scaled_down(g, kept):
    return g.Mul(by_product(g, kept), 1e-4)


def compared(g, kept):
    bias = by_product(g, kept)
    return g.Where(g.Equal(bias, LOWEST), bias, 0.0)


@pytest.mark.parametrize("mask", [scaled_down, compared])
def test_a_fill_whose_size_matters_keeps_its_protection(rng, tmp_path, mask):
    case = encoder(rng, mask=mask, lengths=(3, 0))
    summary = summary_of(case, tmp_path, *TARGET, "--no-probe")
    assert not summary["out_of_range"]
    assert "Softmax" in {op for entry in summary["protected"] for op in entry["operators"]}
    check_conversion(case, "fp16", *TARGET, "--no-probe")


def added_up(count, fill):
    def mask(g, kept):
        terms = [g.Mul(g.Sub(1.0, g.Cast(kept, to=FP32)), fill) for _ in range(count)]
        return functools.reduce(g.Add, terms)

    return mask


def fed(g, _):
    return g.input(np.full((2, 1, 1, TOKENS), LOWEST, np.float32))


@pytest.mark.parametrize("mask", [added_up(2, -4e4), added_up(3, -1e9), fed], ids=range(3))
def test_a_row_that_is_all_hidden_never_gives_nan(rng, mask):
    case = encoder(rng, mask=mask, lengths=(3, 0))
    assert np.isfinite(case.converted(*TARGET, "--no-probe").strict()[0]).all()


def test_a_mask_that_is_made_in_fp32_stays_so_through_its_softmax(rng):
    case = encoder(rng, lengths=(3, 0))
    flags = (*TARGET, "--deny", "node:fill", "--no-probe")
    decided = explain(case, *flags)
    assert {v for k, v in decided.items() if k.startswith("softmax")} == {("fp32", "mask")}
    check_conversion(case, "fp16", *flags)


def test_a_rule_for_a_part_covers_the_joined_norm(rng):
    case = encoder(rng, 14, layers=1)
    first = next(node.name for node in case.model.graph.node if node.name.startswith("mean"))
    decided = explain(case, *TARGET, "--deny", f"node:{first}")
    assert list(decided.values()).count(("fp32", "rule")) == 1
    assert operators(case.converted(*TARGET).model)["LayerNormalization"] == 3
    assert operators(case.converted(*TARGET, "--opset", 15).model)["ReduceMean"] == 6


def test_a_tanh_gelu_becomes_one_node_whose_cube_cannot_overflow(rng):
    g = Graph(17)
    x = dense(g, rng, g.input(normal(rng, 4, WIDTH)), gain=30)
    curve = g.Tanh(g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), (2 / np.pi) ** 0.5))
    case = g.case(dense(g, rng, g.Mul(g.Mul(x, 0.5), g.Add(curve, 1.0))))
    mixed = check_conversion(case, "fp16", *TARGET).model
    assert operators(mixed) == {"Cast": 2, "MatMul": 2, "Add": 2, "FastGelu": 1}
    assert len(mixed.graph.initializer) == 4


def test_a_norm_before_a_quantiser_is_left_as_it_is(rng):
    g = Graph(14)
    normal_rows = layer_norm(g, rng, g.input(normal(rng, 4, WIDTH)))
    case = g.case(g.DequantizeLinear(g.QuantizeLinear(normal_rows, 0.1), 0.1))
    assert case.converted(*TARGET).model == case.model


def test_protections_and_measurements_win(rng, tmp_path):
    g = Graph(17)
    x = dense(g, rng, g.input(normal(rng, 4, WIDTH)))
    huge = g.Softmax(g.Mul(x, 1e6), outputs=["huge"])
    measured = g.Softmax(g.Mul(g.Mul(x, 300.0), 300.0), outputs=["measured"])
    case = g.case(
        huge, measured, g.Softmax(x, outputs=["plain"]), g.ReduceMean(x, outputs=["mean"])
    )
    decided = explain(case, *TARGET, "--calibrate", case.save(tmp_path)[1])
    assert decided["huge"] == ("fp32", "mask")
    assert decided["measured"] == ("fp32", "large-values")
    assert decided["plain"] == ("fp16", "target")
    assert decided["mean"] == ("fp32", "deny-list")


def test_a_plan_replays_its_target_and_check_passes(rng, tmp_path):
    case = encoder(rng, 14)
    model, data = case.save(tmp_path)
    first, second, plan = tmp_path / "1.onnx", tmp_path / "2.onnx", tmp_path / "plan.json"
    ampc("convert", model, "-o", first, *TARGET, "--save-plan", plan)
    ampc("convert", model, "-o", second, "--plan", plan)
    assert first.read_bytes() == second.read_bytes()
    assert json.loads(plan.read_text())["version"] == 2
    ampc("check", model, first, "--input", data)
    assert relative_error(case.run("--plan", plan, "--strict")[0], case.run()[0]) < 1e-2
    ampc("convert", model, "-o", first, "--save-plan", plan)
    ampc_fails("for the target portable", "convert", model, "-o", first, "--plan", plan, *TARGET)


def test_the_summary_mentions_the_flag_where_it_saves_many_casts(rng, tmp_path):
    def mentions(case, *flags):
        model, _ = case.save(tmp_path)
        return "--target" in ampc("convert", model, "-o", tmp_path / "out.onnx", *flags).stdout

    assert mentions(encoder(rng, 14)) and mentions(encoder(rng))
    assert not mentions(encoder(rng), *TARGET) and not mentions(encoder(rng, layers=0))
    ampc_fails("portable|onnxruntime", "explain", "m.onnx", "--target", "cuda", status=2)
