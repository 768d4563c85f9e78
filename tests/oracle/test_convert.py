"""The commands convert, explain and inspect: policies, rules, plans and reports."""

import json
import os
import pty
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import oldest_onnxruntime
from conversion import check_conversion, count_casts, explain, stored_types
from support import AMPC, ROOT, Case, Graph, ampc, ampc_fails, normal, relative_error

FLOAT, HALF = TensorProto.FLOAT, TensorProto.FLOAT16
DIGITS = ROOT / "models" / "digits.onnx"


@pytest.fixture
def digits():
    return Case(onnx.load(DIGITS), dict(np.load(DIGITS.with_suffix(".npz"))))


def decoder(rng):
    """One step of a decoder with a cache."""
    g = Graph(17)
    x, past = g.input(normal(rng, 1, 32), "x"), g.input(normal(rng, 4, 32), "past.0")
    key = g.MatMul(x, g.const(normal(rng, 32, 32) / 6, "w"), name="project", outputs=["key"])
    present = g.Concat(past, key, axis=0, outputs=["present.0"])
    scores = g.MatMul(x, g.Transpose(present), outputs=["scores"])
    return g.case(g.Softmax(scores, outputs=["logits"]), present)


def types_of(values):
    return {value.name: value.type.tensor_type.elem_type for value in values}


def test_the_example_keeps_its_answers_at_half_the_size(digits):
    mixed = check_conversion(digits)
    assert mixed.model.ByteSize() < 0.53 * digits.model.ByteSize()
    assert stored_types(mixed.model).keys() == stored_types(digits.model).keys()
    assert (mixed.strict()[0].argmax(1) == digits.onnxruntime()[0].argmax(1)).all()


@pytest.mark.parametrize("flags", [["--deny", "node:*"], ["--deny", "*"], ["--policy", "f32"]])
def test_denying_everything_changes_nothing(digits, flags):
    assert digits.converted(*flags).model == digits.model


def test_denying_everything_keeps_functions(rng):
    g, inner = Graph(17), Graph(17)
    case = g.case(g.Square(g.input(normal(rng, 4, 4)), domain="local"), infer=False)
    result, opsets = inner.MatMul("v", "v"), [helper.make_opsetid("", 17)]
    function = helper.make_function("local", "Square", ["v"], [result], inner.proto.node, opsets)
    case.model.functions.append(function)
    case.model.graph.output[0].type.CopyFrom(case.model.graph.input[0].type)
    assert case.converted("--deny", "Square").model == case.model
    assert count_casts(case.converted().model) == 2


def test_allowing_everything_twice_adds_no_casts(rng):
    mixed = decoder(rng).converted("--allow", "*")
    assert mixed.converted("--allow", "*").model == mixed.model


def test_a_sparse_constant_is_measured(rng):
    g = Graph(17)
    values = helper.make_tensor("values", FLOAT, [1], [1e9])
    indices = helper.make_tensor("indices", TensorProto.INT64, [1], [3])
    weight = g.Constant(sparse_value=helper.make_sparse_tensor(values, indices, [4, 4]))
    case = g.case(g.MatMul(g.input(normal(rng, 4, 4)), weight, outputs=["y"]))
    assert explain(case)["y"] == ("fp32", "overflow")


def test_the_bytes_do_not_depend_on_the_run_or_the_threads(tmp_path):
    for threads in (1, 3):
        ampc("convert", DIGITS, "-o", tmp_path / f"{threads}.onnx", "--threads", threads)
    assert (tmp_path / "1.onnx").read_bytes() == (tmp_path / "3.onnx").read_bytes()


def test_a_half_cache_needs_no_casts(rng):
    mixed = decoder(rng).converted("--half-inputs", "past.*", "--half-outputs", "present.*")
    onnx.checker.check_model(mixed.model, full_check=True)
    assert types_of(mixed.model.graph.input) == {"x": FLOAT, "past.0": HALF}
    assert types_of(mixed.model.graph.output) == {"logits": FLOAT, "present.0": HALF}
    assert count_casts(mixed.model) == 2


def test_policy_can_make_all_outputs_half(rng):
    mixed = decoder(rng).converted("--policy", "output=float16")
    onnx.checker.check_model(mixed.model, full_check=True)
    assert types_of(mixed.model.graph.input) == {"x": FLOAT, "past.0": FLOAT}
    assert types_of(mixed.model.graph.output) == {"logits": HALF, "present.0": HALF}


@pytest.mark.parametrize(
    ("policy", "stored", "computed"), [("p=f16,c=f32", HALF, "fp32"), ("p=f32", FLOAT, "fp16")]
)
def test_storage_and_arithmetic_are_set_apart(rng, policy, stored, computed):
    case = decoder(rng)
    mixed = check_conversion(case, "fp16", "--policy", policy)
    assert stored_types(mixed.model)["w"] == stored
    assert explain(case, "--policy", policy)["key"][0] == computed


def test_a_huge_table_is_stored_in_half_though_used_in_fp32(rng):
    g = Graph(17)
    table = g.const(normal(rng, 256, 256), "table")
    case = g.case(g.Softmax(g.Add(g.input(normal(rng, 256, 256)), table)))
    assert stored_types(check_conversion(case).model)["table"] == HALF
    assert case.converted("--deny", "Add").model == case.model


def test_a_default_that_callers_may_replace_keeps_its_type(rng):
    g = Graph(17)
    gain = g.const(normal(rng, 32), g.input(normal(rng, 32), "gain"))
    hidden = g.MatMul(g.input(normal(rng, 4, 32)), g.const(normal(rng, 32, 32), "safe"))
    mixed = check_conversion(g.case(g.MatMul(g.Mul(hidden, gain), normal(rng, 32, 32))))
    assert types_of(mixed.model.graph.input)["gain"] == FLOAT


@pytest.mark.parametrize("ir_version", [3, 8])
def test_weights_that_are_all_listed_as_inputs_are_narrowed(rng, ir_version):
    g = Graph(8)
    case = g.case(g.MatMul(g.input(normal(rng, 4, 32)), g.const(normal(rng, 32, 32), "safe")))
    case.model.graph.input.append(helper.make_tensor_value_info("safe", FLOAT, [32, 32]))
    case.model.ir_version = ir_version
    listed = types_of(check_conversion(case).model.graph.input)
    assert listed.get("safe") == (HALF if ir_version == 3 else None)  # where it need not be


@pytest.mark.parametrize(
    ("element", "dims", "keeps_shape"),
    [(FLOAT, [1, 32], True), (TensorProto.DOUBLE, [1, 32], True), (FLOAT, [1, 7], False)],
)
def test_value_info_is_kept_and_corrected(rng, element, dims, keeps_shape):
    case = decoder(rng)
    case.model.graph.value_info.append(helper.make_tensor_value_info("key", element, dims))
    case.model.graph.value_info.append(helper.make_tensor_value_info("x_fp16", FLOAT, [9]))
    mixed = case.converted().model
    onnx.checker.check_model(mixed, full_check=True)
    declared = mixed.graph.value_info[0].type.tensor_type
    assert (declared.elem_type, declared.HasField("shape")) == (HALF, keeps_shape)


def test_bf16_raises_the_opset_and_says_so(tmp_path):
    result = tmp_path / "mixed.onnx"
    assert "from 17 to 22" in ampc("convert", DIGITS, "-o", result, "--dtype", "bf16").stderr
    assert onnx.load(result).opset_import[0].version == 22


def test_forcing_half_against_a_protection_warns(rng, tmp_path):
    g = Graph(17)
    model, _ = g.case(g.Mul(g.input(normal(rng, 4)), 1e6, name="scale")).save(tmp_path)
    warning = ampc("convert", model, "-o", model, "--allow", "Mul", "--quiet").stderr
    assert "warning" in warning and "'scale'" in warning and "too large" in warning


@pytest.mark.parametrize(
    ("flags", "words", "status"),
    [
        (["--deny", "Sofmax"], "matches no operator; did you mean Softmax?", 1),
        (["--deny", "node:/conv9/Conv"], "did you mean node:/conv1/Conv?", 1),
        (["--allow", "/relu1/Relu"], "did you mean node:/relu1/Relu?", 1),
        (["--half-inputs", "imgae"], "did you mean image?", 1),
        (["--opset", "11"], "11", 1),
        (["--deny", "Conv,,Gemm"], "empty item", 2),
        (["--dtype", "fp8"], "'fp8' is not a type", 2),
        (["--policy", "q=f16"], "'q' is not a policy's key", 2),
        (["--dtype", "bf16", "--policy", "c=f16"], "choose one", 2),
        (["--threads", "0"], "whole number", 2),
        (["--runs", "3"], "convert does not take --runs", 2),
        (["--deny"], "needs a value", 2),
    ],
)
def test_a_bad_flag_leaves_the_old_output(tmp_path, flags, words, status):
    result = tmp_path / "mixed.onnx"
    result.write_text("old")
    ampc_fails(words, "convert", DIGITS, "-o", result, *flags, status=status)
    assert result.read_text() == "old"


def test_the_summary_tells_what_was_written(tmp_path):
    result = tmp_path / "mixed.onnx"
    summary = json.loads(ampc("convert", DIGITS, "-o", result, "--json").stdout)
    assert summary["size_before"] == DIGITS.stat().st_size
    assert summary["size_after"] == result.stat().st_size
    assert summary["casts"] == count_casts(onnx.load(result))
    assert sum(summary["nodes"].values()) == len(onnx.load(DIGITS).graph.node)
    assert "on made-up inputs" in ampc("convert", DIGITS, "-o", result).stdout
    assert "Accuracy is unmeasured" in ampc("convert", DIGITS, "-o", result, "--no-probe").stdout
    assert ampc("convert", DIGITS, "-o", result, "--quiet").stdout == ""


def test_long_work_shows_a_bar_on_a_terminal(tmp_path):
    reader, terminal = pty.openpty()
    command = [AMPC, "convert", "/dev/stdin", "-o", tmp_path / "mixed.onnx"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": terminal}
    with subprocess.Popen(command, **pipes) as process:
        # The pipe holds less than the model, so this returns only once ampc is reading.
        process.stdin.write(DIGITS.read_bytes())
        process.stdin.flush()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
    assert process.returncode == 0
    assert b"% measuring weights" in os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)


def test_explain_gives_every_node_a_precision_and_a_reason(digits):
    rows = ampc("explain", DIGITS, "--deny", "node:/conv2/*").stdout.splitlines()[1:]
    assert [row.split()[0] for row in rows] == [node.name for node in digits.model.graph.node]
    assert rows[0].split(None, 2)[2].split(None, 1) == ["fp16", "on the allow list"]
    assert rows[3].endswith("by your rule: --deny node:/conv2/*")


def test_inspect_agrees_with_onnx(digits):
    contents, graph = json.loads(ampc("inspect", DIGITS, "--json").stdout), digits.model.graph
    assert contents["opsets"] == {"ai.onnx": 17}
    assert contents["inputs"][0]["shape"][1:] == [1, 8, 8]
    assert contents["operators"]["Conv"] == 3
    listed = [(w["name"], w["shape"], w["bytes"]) for w in contents["weights"]]
    assert listed == [(t.name, list(t.dims), len(t.raw_data)) for t in graph.initializer]
    total = sum(len(t.raw_data) for t in graph.initializer)
    last_row = ampc("inspect", DIGITS).stdout.splitlines()[-1]
    assert last_row.split() == ["total", f"{total // 4:,}", f"{total:,}"]


def test_odd_names_stay_text(rng, tmp_path):
    g = Graph(17)
    model, _ = g.case(g.Relu(g.input(normal(rng, 2)), name='\x1b[2J"\n@@')).save(tmp_path)
    model.write_bytes(model.read_bytes().replace(b"@@", b"\xff\xfe"))
    assert b"\x1b" not in ampc("explain", model, text=False).stdout
    ampc("convert", model, "-o", tmp_path / "a.onnx", "--save-plan", tmp_path / "plan.json")
    ampc("convert", model, "-o", tmp_path / "b.onnx", "--plan", tmp_path / "plan.json")
    assert json.loads((tmp_path / "plan.json").read_text())["nodes"][0]["name"].endswith("\\xfe")


def test_a_converted_model_runs_within_its_bound(digits):
    assert relative_error(digits.converted().run()[0], digits.onnxruntime()[0]) < 1e-2


@pytest.mark.parametrize("place", ["output", "inside", "branch", "after a reshape"])
@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_shapes_that_a_newer_opset_infers_differently_are_dropped(rng, pool, place):
    """Before opset 22, ONNX counted a last window that starts in the padding."""

    def pooled(g, x):
        return g.op(pool, x, kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1)

    g = Graph(17)
    x = g.Conv(g.input(normal(rng, 1, 8, 5, 5), dims=["N", 8, 5, 5]), normal(rng, 8, 8, 1, 1))
    if place == "after a reshape":
        x = g.Reshape(x, g.Shape(x))
        g.proto.value_info.append(helper.make_tensor_value_info(x, FLOAT, ["N", 8, 5, 5]))
    if place == "branch":
        arm = g.child()
        body = arm.body(pooled(arm, x))
        y = g.If(g.input(np.array(True)), then_branch=body, else_branch=body)
    else:
        y = pooled(g, x)
    case = g.case(g.Relu(y) if place == "inside" else y, infer=False)
    case.model = onnx.shape_inference.infer_shapes(case.model)
    if place == "output":
        del case.model.graph.value_info[:]
    assert case.model.graph.output[0].type.tensor_type.shape.dim[2].dim_value == 4

    mixed = case.converted("--dtype", "bf16")
    onnx.checker.check_model(mixed.model, full_check=True)
    dims = mixed.model.graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_param or dim.dim_value for dim in dims] == ["N", 8, 0, 0]
    assert relative_error(mixed.run()[0], case.onnxruntime()[0]) < 2e-2


def test_spelled_out_norms_that_are_forced_into_half_load_in_onnxruntime(rng):
    g = Graph(14)
    x, two = g.input(normal(rng, 4, 32)), g.const(2.0)
    for _ in range(2):
        deviation = g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, two), axes=[-1]), 1e-3))
        x = g.MatMul(g.Mul(g.Div(x, deviation), normal(rng, 32)), normal(rng, 32, 32) / 6)
    mixed = g.case(x).converted("--allow", "node:*").model
    assert not oldest_onnxruntime.load_error(mixed)


def test_bf16_raises_the_ir_version_even_if_the_opset_stays(rng):
    g = Graph(13)
    x, w = g.input(normal(rng, 2, 32)), g.input(normal(rng, 32, 32), "w")
    case = g.case(g.MatMul(x, g.const(g.feeds.pop(w), w)))
    case.model.ir_version = 3
    model = case.converted("--dtype", "bf16").model
    onnx.checker.check_model(model, full_check=True)
    assert model.ir_version == 4 and [i.name for i in model.graph.input] == [x]
