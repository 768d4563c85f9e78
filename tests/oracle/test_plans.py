"""Saving, editing and replaying plans."""

import json
from pathlib import Path

import onnx
import pytest
from onnx import TensorProto

from conversion import stored_types
from support import ROOT, ampc, ampc_fails

DIGITS = ROOT / "models" / "digits.onnx"


@pytest.fixture
def plan(tmp_path):
    ampc("convert", DIGITS, "-o", tmp_path / "first.onnx", "--save-plan", tmp_path / "plan.json")
    return tmp_path / "plan.json"


def converted(folder, *flags):
    ampc("convert", DIGITS, "-o", folder / "result.onnx", *flags)
    return (folder / "result.onnx").read_bytes()


def edit(path, change):
    plan = json.loads(path.read_text())
    change(plan)
    path.write_text(json.dumps(plan))


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--dtype", "bf16"],
        ["--policy", "p=f16,c=f32"],
        ["--policy", "p=f32,o=f16"],
        ["--deny", "Gemm", "--follow", "BatchNormalization", "--half-inputs", "*"],
    ],
)
def test_a_replay_gives_the_same_model_and_the_same_plan(tmp_path, flags):
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    model = converted(tmp_path, "--save-plan", first, *flags)
    assert converted(tmp_path, "--plan", first, "--save-plan", second) == model
    assert first.read_text() == second.read_text()


def test_a_plan_of_version_1_still_replays(tmp_path):
    stored = Path(__file__).parent / "digits_plan_v1.json"
    model = onnx.load_from_string(converted(tmp_path, "--plan", stored))
    types = stored_types(model)
    weights = {n.name: types[n.input[1]] for n in model.graph.node if n.op_type == "Gemm"}
    assert weights == {"/hidden/Gemm": TensorProto.FLOAT16, "/classifier/Gemm": TensorProto.FLOAT}
    assert model.graph.input[0].type.tensor_type.elem_type == TensorProto.FLOAT16


def test_an_edit_or_a_rule_overrides_a_line_and_the_weights_follow(plan, tmp_path):
    denied = converted(tmp_path, "--deny", "node:/conv1/Conv")
    assert converted(tmp_path, "--plan", plan, "--deny", "node:/conv1/Conv") == denied
    edit(plan, lambda p: p["nodes"][0].update(precision="fp32"))
    assert converted(tmp_path, "--plan", plan) == denied
    assert "an edit of the plan" in ampc("explain", DIGITS, "--plan", plan).stdout


def test_a_plan_survives_editors(plan, tmp_path):
    model = converted(tmp_path, "--plan", plan)
    edit(plan, lambda p: p["nodes"].reverse())
    edit(plan, lambda p: p.update(version=1.0, opset=float(p["opset"])))
    text = json.dumps(json.loads(plan.read_text()), indent=1, sort_keys=True)
    plan.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert converted(tmp_path, "--plan", plan) == model
    plan.write_bytes(text.encode("utf-16"))
    ampc_fails("UTF-16", "explain", DIGITS, "--plan", plan)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda p: p.update(version=3), "version 3"),
        (lambda p: p.update(version=3.0), "version 3,"),
        (lambda p: p.update(version=1.5), '"version" is 1.5'),
        (lambda p: p.update(version="1"), '"version" is missing or is not a number'),
        (lambda p: p.update(opset=1e30), '"opset" is 1e+30'),
        (lambda p: p.update(opset=999), "opset 999"),
        (lambda p: p.pop("format"), "not a plan"),
        (lambda p: p.update(dtype="int8"), "'int8' is not a type"),
        (lambda p: p.update(nodes=3), '"nodes" is missing'),
        (lambda p: p["nodes"].pop(), "no decision for T of the Softmax"),
        (lambda p: p["nodes"].append(p["nodes"][0]), "twice"),
        (lambda p: p["nodes"][0].update(output="other"), "for another model"),
        (lambda p: p["nodes"][0].update(precision="bf16"), "not fp32 or fp16"),
    ],
)
def test_a_bad_plan_is_named(plan, tmp_path, change, words):
    edit(plan, change)
    assert "plan.json" in ampc_fails(words, "explain", DIGITS, "--plan", plan)


def test_a_plan_never_replaces_the_model(tmp_path):
    model = tmp_path / "model.onnx"
    model.write_bytes(DIGITS.read_bytes())
    ampc_fails("would replace", "convert", model, "-o", tmp_path / "o.onnx", "--save-plan", model)
    assert model.read_bytes() == DIGITS.read_bytes()
