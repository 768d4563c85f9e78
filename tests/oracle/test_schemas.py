"""What a schema decides: in opsets that ampc knows, in later ones, and before its first."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from conversion import all_nodes, check_conversion, explain, stored_types
from support import NEWEST_OPSET, Case, Graph, ampc, ampc_fails, assert_close, node, normal

LATER = NEWEST_OPSET + 2
X = np.arange(8, dtype=np.float32).reshape(2, 4)


def at_opset(case, opset):
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    model.opset_import[0].version = opset
    return Case(model, case.feeds)


def two_layers(rng, between, opset=NEWEST_OPSET):
    g = Graph(opset)
    hidden = g.MatMul(g.input(normal(rng, 4, 32), "x"), g.const(normal(rng, 32, 32), "safe1"))
    hidden = between(g, hidden)
    case = g.case(g.MatMul(hidden, g.const(normal(rng, 32, 32), "safe2")), infer=False)
    declared = helper.make_tensor_type_proto(TensorProto.FLOAT, [4, 32])
    case.model.graph.output[0].type.CopyFrom(declared)
    return case


@pytest.mark.parametrize("opset", range(27, NEWEST_OPSET + 1))
def test_the_newest_opsets_convert_and_run(rng, opset):
    case = two_layers(rng, lambda g, x: g.Relu(x), opset)
    case.check("reference")
    mixed = case.converted().model
    onnx.checker.check_model(mixed, full_check=True)
    assert set(stored_types(mixed).values()) == {TensorProto.FLOAT16}


def test_bf16_does_not_raise_a_model_beyond_what_runtimes_load(rng):
    case = two_layers(rng, lambda g, x: g.Einsum(x, normal(rng, 32, 32), equation="ij,jk"), 17)
    assert case.converted("--dtype", "bf16").model.opset_import[0].version == 17
    assert explain(case, "--dtype", "bf16", "--opset", 28)["einsum_4"][0] == "bf16"


def test_a_later_opset_converts_and_runs_as_the_newest_does_with_a_note(rng, tmp_path):
    known = two_layers(rng, lambda g, x: g.Softmax(x))
    later = at_opset(known, LATER)
    assert later.converted().model == at_opset(known.converted(), LATER).model
    assert_close(later.run(), known.run(), 0, 0)

    model, data = later.save(tmp_path)
    mixed, plan, rows = tmp_path / "mixed.onnx", tmp_path / "plan.json", tmp_path / "rows.npz"
    np.savez(rows, target=normal(rng, 4, 32), **later.feeds)
    for command in (
        ["convert", model, "-o", mixed, "--save-plan", plan],
        ["convert", model, "-o", mixed, "--plan", plan],
        ["run", model, "--input", data, "-o", tmp_path / "out.npz"],
        ["check", model, mixed, "--input", data],
        ["train", model, "--data", rows, "--loss", "mse", "-o", tmp_path / "trained.onnx"],
    ):
        assert ampc(*command).stderr.count(f"the model has opset {LATER}") == 1, command


# The operator, the operands after the first, its attributes, and why it does not fit.
MISFITS = {
    "attribute": ("MatMul", [np.eye(32, dtype=np.float32)], {"transA": 1}, "attribute 'transA'"),
    "attribute's type": ("LeakyRelu", [], {"alpha": [0.1, 0.2]}, "holds floats"),
    "input": ("Relu", [0.5], {}, "it has 2 inputs"),
    "mixed types": ("Add", [np.float64(1)], {}, "must have one type"),
    "new type": ("Mul", [np.array(True)], {}, "is bool"),
    "result type": ("Cast", [], {"to": 31}, "element type 31"),
    "operator": ("Sparkle", [], {}, "does not know the operator"),
}


@pytest.mark.parametrize("kind", MISFITS)
def test_what_a_later_opset_changed_stays_in_fp32_and_does_not_run(rng, kind, tmp_path):
    op_type, operands, attributes, why = MISFITS[kind]

    def changed(g, x):
        return g.op(op_type, x, *operands, outputs=["new"], name="odd", **attributes)

    case = at_opset(two_layers(rng, changed), LATER)
    model, _ = case.save(tmp_path)
    notes = ampc("convert", model, "-o", model, "--allow", "node:*").stderr
    assert f"1 new or changed node stays in fp32, such as 'odd' ({op_type}): " in notes
    assert why in notes
    mixed = onnx.load(model)
    assert stored_types(mixed)["safe1"] == stored_types(mixed)["safe2"] == TensorProto.FLOAT16
    (odd,) = (n for n in all_nodes(mixed) if n.name == "odd")
    (cast,) = (n for n in all_nodes(mixed) if n.output[0] == odd.input[0])
    assert (cast.op_type, cast.attribute[0].i) == ("Cast", TensorProto.FLOAT)
    assert explain(case)["new"] == ("fp32", "unknown-operator")
    case.fails("operator Sparkle" if kind == "operator" else why, "--quiet")


STRANGERS = {
    "attribute 'alpha' holds an integer, not a float": node("LeakyRelu", X, alpha=2),
    "no attribute 'temperature'; it has axis": node("Softmax", X, temperature=2.0),
    "no attribute 'alpha'; it has none": node("Relu", X, alpha=0.1),
    "opset 18 defined it, has no attribute 'axes'": node("ReduceMean", X, axes=[0], opset=18),
    "opset 13 defined it, has no attribute 'allowzero'": node(
        "Reshape", X, np.int64([8]), allowzero=1, opset=13
    ),
}


@pytest.mark.parametrize("words", STRANGERS)
def test_an_attribute_that_the_version_lacks_is_an_error(words, tmp_path):
    assert f"({STRANGERS[words].model.graph.node[0].op_type})" in STRANGERS[words].fails(words)
    model, _ = STRANGERS[words].save(tmp_path)
    ampc_fails(words, "convert", model, "-o", tmp_path / "mixed.onnx")


def test_so_is_one_in_a_subgraph_or_a_function(tmp_path):
    g = Graph(17)
    arm = g.child()
    body = arm.body(arm.Softmax(g.input(X), temperature=2.0))
    branching = g.case(g.If(np.array(True), then_branch=body, else_branch=body), infer=False)
    branching.fails("'temperature'")

    calling = node("Hot", X, domain="local", opset=17)
    inner = helper.make_node("Softmax", ["a"], ["b"], temperature=2.0)
    opsets = calling.model.opset_import
    calling.model.functions.append(
        helper.make_function("local", "Hot", ["a"], ["b"], [inner], opsets)
    )
    calling.fails("'temperature'")


def test_a_tools_private_attribute_is_valid():
    node("Relu", X, __origin="layer.py").check()


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_operators_that_onnxruntime_had_before_onnx(rng, dtype):
    def early(g, x):
        norm = g.LayerNormalization(x, normal(rng, 32), normal(rng, 32), epsilon=1e-3)
        return g.ThresholdedRelu(norm, alpha=-9.0)

    case = two_layers(rng, early, 9)
    case.check()
    raised = case.converted("--dtype", dtype, "--opset", 17)
    check_conversion(at_opset(case, 17), dtype)
    assert raised.model.graph == at_opset(case, 17).converted("--dtype", dtype).model.graph


def test_a_plan_from_before_an_operator_was_known_replays(rng, tmp_path):
    def norm(op_type):
        def build(g, x):
            return g.Relu(g.Neg(g.op(op_type, x, np.ones(32, np.float32), outputs=["norm"])))

        return two_layers(np.random.default_rng(0), build, 14)

    plan = tmp_path / "plan.json"
    then = norm("Unknown").converted("--save-plan", plan).model
    plan.write_text(plan.read_text().replace('"op": "Unknown"', '"op": "LayerNormalization"'))
    assert any(row["variable"] == "all" for row in json.loads(plan.read_text())["nodes"])
    now = norm("LayerNormalization").converted("--plan", plan).model
    assert [(n.input, n.output) for n in now.graph.node] == [
        (n.input, n.output) for n in then.graph.node
    ]
