"""Products that stay in half by a power of two, and the plans that keep that."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import strict
from conversion import all_nodes, explain
from faults import Files, rms_norm
from support import Case, ampc, ampc_fails, f32
from test_convert_traps import ROWS, WIDTH, Net, body, typed
from training_runs import Problem

LOUD = 3e3  # an input's gain; a weight's of 30 then makes the result overflow


def loud(g):
    return g.dense(g.rows(), gain=LOUD)


def product(g, x):
    return g.MatMul(x, g.weight(30), name="culprit")


def a_matmul(g):
    return product(g, loud(g))


def a_gemm_with_a_bias(g):
    bias = g.normal(WIDTH, scale=1e4)
    return g.Gemm(loud(g), g.weight(30), bias, transB=1, alpha=0.9, name="culprit")


def a_convolution_with_a_shared_bias(g):
    bias = g.const(g.normal(8, scale=1e4))
    x = g.Conv(g.image(), g.normal(8, 8, 3, 3, scale=LOUD / 9), pads=[1] * 4)
    y = g.Conv(x, g.normal(8, 8, 3, 3, scale=4), bias, name="culprit")
    return g.Reshape(g.Concat(g.Reshape(y, [-1]), g.Tile(bias, [4]), axis=0), [-1, WIDTH])


def an_einsum(g):
    return g.Einsum(g.weight(30), loud(g), equation="io,bi->bo", name="culprit")


def a_transposed_weight(g):
    return g.MatMul(loud(g), g.Transpose(g.weight(30)), name="culprit")


def a_shared_weight(g):
    weight = g.weight(30)
    return g.Add(g.MatMul(loud(g), weight, name="culprit"), g.MatMul(g.rows(), weight))


def two_activations(g):
    other = g.dense(g.input(g.normal(WIDTH, WIDTH)), gain=10)
    return g.MatMul(loud(g), other, name="culprit")


def a_factor_that_overflows_itself(g):
    return g.MatMul(g.Mul(loud(g), g.dense(g.rows(), gain=40)), g.weight(0.1), name="culprit")


def a_factor_that_underflows(g):
    faint = g.Mul(g.dense(g.rows(), gain=1e-3), g.dense(g.rows(), gain=1e-4))
    return g.Mul(g.MatMul(faint, g.weight(), name="culprit"), 1e7)


def in_a_branch(g):
    x, yes, no = loud(g), g.child(), g.child()
    arms = {
        "then_branch": body(yes, [], [typed(product(yes, x))]),
        "else_branch": body(no, [], [typed(no.Neg(x))]),
    }
    return g.If(g.input(np.array(True)), **arms)


def files_for(build, folder):
    g = Net()
    return Files(g.finish(rms_norm(g, build(g))), folder)


def culprit_type(files):
    model = strict.typed(onnx.load(files.mixed))
    types = {k: v for g in strict.graphs(model.graph) for k, v in strict.element_types(g).items()}
    return types[next(n for n in all_nodes(model) if n.name == "culprit").output[0]]


@pytest.mark.parametrize(
    "build",
    [
        a_matmul,
        a_gemm_with_a_bias,
        a_convolution_with_a_shared_bias,
        an_einsum,
        a_transposed_weight,
        a_shared_weight,
        two_activations,
        a_factor_that_overflows_itself,
        a_factor_that_underflows,
        in_a_branch,
    ],
)
def test_it_stays_in_half_is_exact_in_fp32_and_replays(build, tmp_path):
    files, plan = files_for(build, tmp_path), tmp_path / "plan.json"
    blind = files.convert_blind()
    assert not files.error() <= 1e-2
    summary = files.convert("--save-plan", plan)
    onnx.checker.check_model(files.mixed, full_check=True)
    assert summary["rescaled"] == 1 and culprit_type(files) == TensorProto.FLOAT16
    assert files.error() <= 2e-3
    assert summary["weight_elements"]["half"] >= blind["weight_elements"]["half"] - WIDTH

    converted = files.mixed.read_bytes()
    files.convert("--plan", plan)
    assert files.mixed.read_bytes() == converted
    assert files.convert("--plan", plan, "--deny", "node:*")["rescaled"] == 1
    (exact,), (original,) = (
        Case(onnx.load(m), files.case.feeds).onnxruntime() for m in (files.mixed, files.model)
    )
    assert exact.tobytes() == original.tobytes()


def test_a_result_that_is_an_output_keeps_its_name_and_rules_find_it_by_that(tmp_path):
    g = Net()
    files = Files(g.finish(g.MatMul(loud(g), g.weight(30), outputs=["y"], name="")), tmp_path)
    plan = tmp_path / "plan.json"
    files.convert("--save-plan", plan)
    assert onnx.load(files.mixed).graph.output == files.case.model.graph.output
    assert explain(files.case, "--plan", plan)["y"] == ("fp16", "allow-list")
    assert explain(files.case, "--plan", plan, "--deny", "node:y")["y"] == ("fp32", "rule")


def test_explain_and_the_plan_show_it(tmp_path):
    files, plan = files_for(a_matmul, tmp_path), tmp_path / "plan.json"
    files.convert_blind("--save-plan", plan)
    assert json.loads(plan.read_text())["version"] == 1
    summary = ampc("convert", files.model, "-o", files.mixed, "--save-plan", plan).stdout
    assert "rescaled 1 product by a power of two" in summary
    saved = json.loads(plan.read_text())
    (entry,) = (node for node in saved["nodes"] if "rescale" in node)
    assert (saved["version"], entry["name"], entry["rescale"][0]) == (2, "culprit", 0)
    exponent = entry["rescale"][1]
    assert f"rescaled by 2^0 and 2^{exponent}" in ampc("explain", files.model).stdout
    name = next(n for n in files.case.model.graph.node if n.name == "culprit").input[1]
    before, after = (
        next(numpy_helper.to_array(t) for t in model.graph.initializer if t.name == name)
        for model in (files.case.model, onnx.load(files.mixed))
    )
    assert (after == np.ldexp(before, exponent).astype(np.float16)).all()


@pytest.mark.parametrize(
    ("op", "rescale", "words"),
    [
        ("MatMul", [0.5, 0], "two whole numbers from -60 to 60"),
        ("MatMul", [0, 61], "two whole numbers"),
        ("MatMul", [1, 2, 3], "two whole numbers"),
        ("MatMul", -4, "two whole numbers"),
        ("Sqrt", [0, -4], "only a product"),
    ],
)
def test_a_bad_rescale_in_a_plan_is_named(op, rescale, words, tmp_path):
    files, plan = files_for(a_matmul, tmp_path), tmp_path / "plan.json"
    files.convert("--save-plan", plan)
    saved = json.loads(plan.read_text())
    entry = next(node for node in saved["nodes"] if node["op"] == op)
    entry["rescale"] = rescale
    plan.write_text(json.dumps(saved))
    assert entry["output"] in ampc_fails(words, "explain", files.model, "--plan", plan)


def test_a_weight_whose_small_elements_would_be_lost_is_not_rescaled(tmp_path):
    g = Net()
    weight = g.normal(WIDTH, WIDTH, scale=6)
    weight[:, WIDTH // 2 :] *= 1e-8
    y = g.MatMul(loud(g), weight, name="culprit")
    files = Files(g.finish(y), tmp_path)
    assert files.convert()["rescaled"] == 0 and culprit_type(files) == TensorProto.FLOAT


def test_what_a_shut_gate_makes_faint_is_not_lifted(tmp_path):
    g = Net()
    x = g.input(g.normal(ROWS, WIDTH) + 4)
    gate = g.Sigmoid(g.Add(g.ReduceSum(g.Mul(x, 0.25), [1]), -30.0))
    gated = g.MatMul(g.Mul(gate, g.dense(x, gain=100)), g.weight(), name="culprit")
    files = Files(g.finish(g.Add(x, gated)), tmp_path)
    files.convert()
    assert files.error() <= 2e-3 and culprit_type(files) == TensorProto.FLOAT


def test_training_keeps_a_rescaled_product_in_fp32_and_its_weight_as_it_is(tmp_path):
    files, plan = files_for(a_matmul, tmp_path), tmp_path / "plan.json"
    files.convert("--save-plan", plan)
    data = {**files.case.feeds, "target": np.zeros((ROWS, WIDTH), "f4")}
    problem = Problem(tmp_path / "training", files.case.model, data, "mse")
    outcome = problem.train("--plan", plan, "--steps", 1, "--batch-size", ROWS, "--lr", 1e-6)
    assert outcome.losses[0] == pytest.approx(1, rel=1e-2)
    assert all(np.allclose(outcome.weights[k], w, atol=1e-4) for k, w in problem.start.items())


def test_check_does_not_blame_a_rescaled_product(tmp_path):
    g = Net()
    y = g.Mul(rms_norm(g, a_matmul(g)), g.input(f32([1])))
    case = g.finish(g.MatMul(y, g.weight(), name="reader"))
    files = Files(
        Case(case.model, {**case.feeds, case.model.graph.input[1].name: f32([1e5])}), tmp_path
    )
    assert files.convert()["rescaled"] == 1
    fault = files.check("--quick", status=3)["fault"]
    assert (fault["kind"], fault["node"]) == ("overflow", "reader")


def test_weights_that_are_listed_as_inputs_keep_their_values(tmp_path):
    files = files_for(a_matmul, tmp_path)
    model = files.case.model
    weights = [t for t in model.graph.initializer if len(t.dims) == 2]
    model.graph.input.extend(helper.make_tensor_value_info(t.name, 1, t.dims) for t in weights)
    onnx.save(model, files.model)
    assert files.convert()["rescaled"] == 1 and files.error() <= 2e-3
    kept = {t.name: numpy_helper.to_array(t) for t in onnx.load(files.mixed).graph.initializer}
    assert all((kept[t.name] == numpy_helper.to_array(t).astype("f2")).all() for t in weights)
