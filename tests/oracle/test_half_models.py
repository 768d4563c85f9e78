"""Models that are half already: from one half type to the other, and back to fp32."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import strict
from conversion import HALF_TYPE, all_nodes, count_casts, interface, stored_types
from support import Case, Graph, ampc, ampc_fails, assert_close, normal, relative_error
from training_runs import SGD, Problem, mlp

FP32 = TensorProto.FLOAT
OTHER = {"fp16": "bf16", "bf16": "fp16"}
halves = pytest.mark.parametrize("dtype", HALF_TYPE)


def in_half(array, dtype):
    return np.asarray(array).astype(helper.tensor_dtype_to_np_dtype(HALF_TYPE[dtype]))


def network(rng, dtype, between=lambda g, x: g.Softmax(x), change=lambda w: w, half_io=False):
    """All in half, as other converters leave a model."""
    g = Graph(22)
    x = normal(rng, 4, 32)
    x = g.input(in_half(x, dtype), "x") if half_io else g.Cast(g.input(x, "x"), to=HALF_TYPE[dtype])
    first = g.const(in_half(change(normal(rng, 32, 32) / 4), dtype), "first")
    second = g.const(in_half(normal(rng, 32, 32), dtype), "second")
    y = g.MatMul(between(g, g.MatMul(x, first)), second)
    return g.case(g.Identity(y, outputs=["y"]) if half_io else g.Cast(y, to=FP32, outputs=["y"]))


def types_in(model):
    graphs = strict.graphs(strict.typed(model).graph)
    return {kind for graph in graphs for kind in strict.element_types(graph).values()}


def convert(case, folder, *flags):
    model, _ = case.save(folder)
    return ampc("convert", model, "-o", folder / "out.onnx", *flags)


@halves
def test_one_half_type_becomes_the_other_with_its_protections(rng, dtype):
    case = network(rng, dtype)
    mixed = case.converted("--dtype", OTHER[dtype])
    onnx.checker.check_model(mixed.model, full_check=True)
    assert types_in(mixed.model) == {FP32, HALF_TYPE[OTHER[dtype]]}
    assert set(stored_types(mixed.model).values()) == {HALF_TYPE[OTHER[dtype]]}
    assert count_casts(mixed.model) == 4  # two of them around the softmax
    assert relative_error(mixed.strict()[0], case.strict()[0]) < 2e-2
    assert_close(case.run("--dtype", OTHER[dtype], "--strict"), mixed.run("--strict"), 0, 0)
    assert case.converted("--dtype", dtype).model == case.model
    assert case.converted("--policy", "f32").model == case.model


def through_subgraphs(g, x):
    zeros = g.ConstantOfShape(g.Shape(x), value=onnx.numpy_helper.from_array(np.float16([0.5])))
    then, otherwise = g.child(), g.child()
    picked = g.SequenceAt(g.SequenceConstruct(x, zeros), 0)
    branches = then.body(then.Add(picked, zeros)), otherwise.body(otherwise.Neg(x))
    return g.If(np.array(True), then_branch=branches[0], else_branch=branches[1])


def test_widening_leaves_no_half_and_no_cast_and_is_exact(rng, tmp_path):
    case = network(rng, "fp16", through_subgraphs, half_io=True)
    wide = case.converted("--dtype", "fp32").model
    onnx.checker.check_model(wide, full_check=True)
    assert TensorProto.FLOAT16 not in types_in(wide) and count_casts(wide) == 0
    for before, after in zip(case.model.graph.initializer, wide.graph.initializer, strict=True):
        assert (onnx.numpy_helper.to_array(before) == onnx.numpy_helper.to_array(after)).all()
    fed = Case(wide, {"x": case.feeds["x"].astype(np.float32)})
    assert relative_error(fed.onnxruntime()[0], case.strict()[0]) < 1e-3
    assert case.run("--dtype", "fp32")[0].dtype == np.float16  # a session keeps its interface
    assert "widened  to fp32" in convert(case, tmp_path, "--dtype", "fp32").stdout
    assert "widened  nothing" in convert(fed, tmp_path, "--dtype", "fp32").stdout
    model = tmp_path / "model.onnx"
    for flags in (["--allow", "MatMul"], ["--policy", "c=f16"], ["--half-inputs", "x"]):
        ampc_fails("whole model fp32", "explain", model, "--dtype", "fp32", *flags, status=2)


def test_what_ampc_cannot_retype_keeps_its_type_between_casts(rng):
    case = network(rng, "fp16", lambda g, x: g.Mystery(x, domain="example"))
    wide = case.converted("--dtype", "fp32").model
    assert [n.op_type for n in all_nodes(wide)] == ["MatMul", "Cast", "Mystery", "Cast", "MatMul"]
    assert set(stored_types(wide).values()) == {FP32}


@halves
def test_half_inputs_and_outputs_keep_their_type_unless_asked(rng, tmp_path, dtype):
    case, other = network(rng, dtype, half_io=True), OTHER[dtype]
    kept = case.converted("--dtype", other)
    assert interface(kept.model) == interface(case.model)
    assert relative_error(kept.run("--strict")[0], case.strict()[0]) < 2e-2
    assert (
        f"--half-inputs GLOB makes them {other}" in convert(case, tmp_path, "--dtype", other).stdout
    )
    moved = case.converted("--dtype", other, "--half-inputs", "*", "--half-outputs", "*").model
    assert types_in(moved) == {FP32, HALF_TYPE[other]} and count_casts(moved) == 2


def with_outlier(value):
    def change(weights):
        weights[0, :2] = value
        return weights

    return change


@pytest.mark.parametrize(
    ("value", "flags", "words", "stored"),
    [
        (2.0**20, [], "'first': 1.05e+06 and 1 more stayed, in fp32", FP32),
        (2.0**20, ["--allow", "MatMul"], "1.05e+06 and 1 more became infinite", HALF_TYPE["fp16"]),
        (2.0**-40, [], "'first': 9.09e-13 and 1 more became 0", HALF_TYPE["fp16"]),
    ],
)
def test_the_summary_says_what_a_value_out_of_range_became(
    rng, tmp_path, value, flags, words, stored
):
    case = network(rng, "bf16", change=with_outlier(value))
    assert words in convert(case, tmp_path, "--no-probe", *flags).stdout
    assert stored_types(onnx.load(tmp_path / "out.onnx"))["first"] == stored


def test_the_probe_finds_what_only_bf16_could_hold(rng):
    case = network(rng, "bf16", lambda g, x: g.Mul(x, in_half(1e-4, "bf16")), lambda w: w * 6e4)
    assert not np.isfinite(case.converted("--no-probe").strict()[0]).all()
    assert relative_error(case.converted().strict()[0], case.strict()[0]) < 2e-2


@pytest.mark.parametrize("dtype", ["bf16", "fp32"])
def test_a_plan_replays_the_widening(rng, tmp_path, dtype):
    case, plan = network(rng, "fp16"), tmp_path / "plan.json"
    first = case.converted("--dtype", dtype, "--save-plan", plan)
    assert json.loads(plan.read_text())["widened"] == ["fp16"]
    assert case.converted("--plan", plan).model == first.model


def test_denying_what_is_half_already_warns(rng, tmp_path):
    case = network(rng, "fp16")
    warning = convert(case, tmp_path, "--deny", "Softmax", "--quiet").stderr
    assert "--deny Softmax has no effect" in warning and "--dtype fp32" in warning
    assert not convert(case, tmp_path, "--deny", "Softmax", "--dtype", "bf16", "--quiet").stderr


def test_training_takes_the_half_type_that_is_named(rng, tmp_path):
    problem = mlp(tmp_path / "fp32", rng)
    model = Case(onnx.load(problem.model), {}).converted("--no-probe").model
    half = Problem(tmp_path / "fp16", model, problem.data, "mse")
    wide = Case(model, {}).converted("--dtype", "fp32").model
    widened = Problem(tmp_path / "widened", wide, problem.data, "mse")
    flags = (*SGD, "--steps", 3, "--dtype", "bf16")
    assert (half.train(*flags).losses == widened.train(*flags).losses).all()
