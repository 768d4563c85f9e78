"""ampc check: the figures, the node that it names, and the flag that it prints."""

import json
import re
import shlex

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import faults
import strict
from faults import Files, layers
from support import ROOT, Case, ampc, ampc_fails, f32, relative_error
from test_convert_traps import LOWEST, ROWS, WIDTH, Net

DIGITS = ROOT / "models" / "digits.onnx"


def carelessly_converted(model, rename=False):
    """As other converters do it: all in fp16, the interface too, with the constants clamped."""
    mixed = onnx.ModelProto()
    mixed.CopyFrom(model)
    graph = mixed.graph
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            x = numpy_helper.to_array(tensor)
            x = np.sign(x) * np.clip(abs(x), 1e-7, 1e4)
            tensor.CopyFrom(numpy_helper.from_array(x.astype(np.float16), tensor.name))
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16
    inner = {o for node in graph.node for o in node.output} - {o.name for o in graph.output}
    for node in graph.node if rename else ():
        node.name = ""
        for names in (node.input, node.output):
            names[:] = [f"renamed {name}" if name in inner else name for name in names]
    return mixed


def careless_files(case, folder, rename=False):
    files = Files(case, folder)
    onnx.save(carelessly_converted(case.model, rename), files.mixed)
    return files


def test_the_figures_are_the_oracles(tmp_path):
    mixed, data = tmp_path / "mixed.onnx", DIGITS.with_suffix(".npz")
    ampc("convert", DIGITS, "-o", mixed, "--dtype", "bf16")
    report = json.loads(ampc("check", DIGITS, mixed, "--input", data, "--json").stdout)
    feeds = dict(np.load(data))
    got, want = (strict.run(onnx.load(path), feeds)[0] for path in (mixed, DIGITS))
    (output,) = report["outputs"]
    assert report["passed"] and report["tolerance"] == 8e-2 and not report["synthetic_inputs"]
    assert report["fault"] is None and report["mend"] is None
    assert report["error"] == output["error"] == pytest.approx(relative_error(got, want), rel=0.1)
    assert output["largest_error"] == pytest.approx(abs(got - want).max(), rel=0.1)
    a, b = got.astype("f8").ravel(), want.astype("f8").ravel()
    assert 1 - output["cosine"] == pytest.approx(1 - a @ b / np.sqrt(a @ a * (b @ b)), rel=0.2)
    assert output["top1"] == np.mean(got.argmax(1) == want.argmax(1))
    assert ampc("check", DIGITS, mixed, "--input", data, "--quiet").stdout == ""
    tight = ampc("check", DIGITS, mixed, "--input", data, "--tolerance", 1e-5, status=3).stdout
    assert tight.startswith("FAILED") and "probabilities" in tight and "--deny 'node:" in tight


def test_top_1_counts_the_rows_that_agree(tmp_path):
    g = Net()
    scores = f32([[1, 2], [2, 1], [1, 1.0001], [3, 0]])
    files = careless_files(g.finish(g.Relu(g.input(scores))), tmp_path)
    assert files.check(status=0)["outputs"][0]["top1"] == 0.75


def table_of(files):
    text = ampc("check", files.model, files.mixed, "--input", files.data).stdout
    return [re.split(" {2,}", line.strip()) for line in text.split("\n\n")[1].splitlines()]


def test_a_family_of_outputs_is_one_row_with_its_worst(tmp_path):
    g = Net()
    x = g.input(np.ones((1, 2, 8), np.float32))
    names = [f"present.{i}.{kind}" for i in range(30) for kind in ("key", "value")]
    for name in ["head_1", *names, "head_2"]:
        scale = 1.0004 if name == "present.17.value" else 1
        g.MatMul(x, f32(scale * np.eye(8)), outputs=[name])
    files = Files(g.case("head_1", *names, "head_2"), tmp_path)
    files.convert_blind()
    header, *rows = table_of(files)
    assert "top-1" not in header
    assert [row[:2] for row in rows] == [
        ["head_1", "0.0e+00"],
        ["present.* (worst of 60: present.17.value)", "4.0e-04"],
        ["head_2", "0.0e+00"],
    ]
    assert len(files.check(status=0)["outputs"]) == 62


def test_top_1_is_shown_for_class_scores_alone(tmp_path):
    g = Net()
    rows, tokens, w = g.rows(), g.input(g.normal(2, 3, WIDTH)), g.normal(WIDTH, WIDTH) / WIDTH
    shown = [
        g.MatMul(tokens, w, outputs=["lm_logits"]),
        g.Softmax(g.MatMul(tokens, w), outputs=["a"]),
        g.Add(g.normal(WIDTH), g.MatMul(rows, w), outputs=["b"]),
    ]
    hidden = [
        g.MatMul(tokens, w, outputs=["c"]),
        g.MatMul(rows, w, outputs=["image_embeds"]),
        g.Tanh(g.MatMul(rows, w), outputs=["d"]),
    ]
    files = Files(g.case(*shown, *hidden), tmp_path)
    files.convert_blind()
    assert [row[0] for row in table_of(files)[1:] if row[4] != "-"] == shown
    assert all(output["top1"] > 0 for output in files.check(status=0)["outputs"])


@pytest.mark.parametrize("build", [*faults.OVERFLOWS, faults.a_tensor_underflows])
def test_it_names_the_node_and_its_flag_fixes_the_model(build, tmp_path):
    files = Files(build(), tmp_path)
    files.convert_blind()
    report = files.check(status=3)
    fault = report["fault"]
    assert fault["node"] == "culprit"
    assert fault["kind"] == ("overflow" if build in faults.OVERFLOWS else "flush")
    assert (fault["error_made"] or np.inf) > 1e-2
    files.convert_blind(*shlex.split(report["mend"]["flag"]))
    assert files.error() <= 1e-2 and files.check(status=0)["passed"]


def test_an_amplified_error_is_told_from_one_that_is_made(tmp_path):
    files = Files(faults.a_difference_cancels(), tmp_path)
    files.convert_blind()
    report = files.check(status=3)
    fault = report["fault"]
    assert (fault["kind"], fault["node"]) == ("drift", "difference")
    assert fault["error_made"] < 1e-3 and fault["error_inherited"] > 1e-2
    assert fault["origin"] in ("culprit", "twin", "shift")
    assert len(report["mend"]["nodes"]) <= 4
    files.convert_blind("--deny", report["mend"]["deny"])
    assert files.error() <= 1e-2


def test_the_rounding_of_a_weight_is_made_at_its_node(tmp_path):
    files = Files(faults.a_weight_cancels(), tmp_path)
    files.convert_blind()
    fault = files.check(status=3)["fault"]
    assert fault["node"] == "culprit" and fault["error_made"] > 1e-2 > fault["error_inherited"]


def a_scale_is_clamped(g):
    return g.dense(g.Div(g.rows(1e4), 32768.0, name="culprit")), "constant"


def an_epsilon_is_clamped(g):
    x = g.input(f32(g.normal(ROWS, WIDTH) * np.array([[1e-4]] + [[1]] * (ROWS - 1))))
    variance = g.Add(g.ReduceMean(g.Mul(x, x), axes=[-1]), 1e-12, name="culprit")
    return g.dense(g.Div(x, g.Sqrt(variance))), "constant"


def a_divisor_flushes(g):
    x = g.input(f32(g.uniform(1, 2, ROWS, WIDTH) * np.array([[1e-4]] + [[1]] * (ROWS - 1))))
    return g.dense(g.Div(x, g.Sqrt(g.Mul(x, x, name="culprit")))), "flush"


def a_sum_overflows_into_zeros(g):
    x = g.input(g.uniform(50, 100, ROWS, WIDTH))
    return g.dense(g.Div(x, g.Sqrt(g.ReduceSum(g.Mul(x, x), [-1], name="culprit")))), "overflow"


def harmless_damage_comes_first(g):
    saturated = g.Sigmoid(g.Exp(g.rows(8)))
    mask = g.Mul(g.input(f32(np.arange(WIDTH) % 2)), LOWEST)
    x = g.Softmax(g.Add(g.dense(saturated), mask))
    return g.Log(g.Exp(g.Mul(x, 150.0), name="culprit")), "overflow"


@pytest.mark.parametrize("rename", [False, True])
@pytest.mark.parametrize(
    "build",
    [
        a_scale_is_clamped,
        an_epsilon_is_clamped,
        a_divisor_flushes,
        a_sum_overflows_into_zeros,
        harmless_damage_comes_first,
    ],
)
def test_another_converters_fault_is_named(build, rename, tmp_path):
    g = Net()
    output, kind = build(g)
    report = careless_files(g.finish(output), tmp_path, rename).check(status=3)
    assert (report["fault"]["node"], report["fault"]["kind"]) == ("culprit", kind)
    assert "culprit" in report["mend"]["nodes"] and report["mend"]["error"] <= 1e-2


def test_a_model_that_rounding_stops_is_a_failed_check(tmp_path):
    g = Net()
    index = g.Cast(g.Mul(g.input(f32([1365])), 3.0, name="culprit"), to=TensorProto.INT64)
    case = g.finish(g.Gather(g.input(g.normal(4096)), index))
    report = careless_files(case, tmp_path).check(status=3)
    assert "4096" in report["failure"] and report["fault"]["origin"] == "culprit"


def test_other_weights_are_found_and_no_flag_is_promised(tmp_path):
    g = Net()
    files = Files(g.finish(layers(g, g.rows(), 3)), tmp_path)
    other = onnx.load(files.model)
    weight = other.graph.initializer[1]
    weight.CopyFrom(numpy_helper.from_array(g.normal(WIDTH, WIDTH), weight.name))
    onnx.save(other, files.mixed)
    report = files.check(status=3)
    assert weight.name in report["fault"]["text"] and report["mend"] is None


@pytest.mark.parametrize("name", ["it's, a [name]*", ""])
def test_the_flag_survives_a_shell_and_any_name(name, tmp_path):
    files = Files(faults.a_product_overflows(name=name), tmp_path)
    files.convert_blind()
    text = ampc("check", files.model, files.mixed, "--input", files.data, status=3).stdout
    (flag,) = [line for line in text.splitlines() if line.startswith("  --deny")]
    files.convert_blind(*shlex.split(flag))
    assert files.error() <= 1e-2


def test_the_worst_sample_is_the_one_traced(tmp_path):
    files = Files(faults.a_product_overflows(), tmp_path)
    files.use_samples([{k: x * s for k, x in files.case.feeds.items()} for s in (0.1, 1, 0.1)])
    files.convert_blind()
    report = files.check(status=3)
    assert report["worst_sample"].endswith("1.npz") and report["fault"]["node"] == "culprit"
    assert report["outputs"][0]["non_finite_samples"] == 1


def test_synthetic_inputs_are_seeded_and_said_to_be_so(tmp_path):
    mixed = tmp_path / "mixed.onnx"
    ampc("convert", DIGITS, "-o", mixed)
    first, second = (ampc("check", DIGITS, mixed, "--shape", "batch=5") for _ in range(2))
    assert first.stdout == second.stdout and "Synthetic inputs" in first.stdout
    assert "image [5, 1, 8, 8]" in first.stderr
    assert "[3, 1, 8, 8]" in ampc("check", DIGITS, mixed, "--shape", "image=3x1x8x8").stderr
    assert json.loads(ampc("check", DIGITS, mixed, "--json").stdout)["synthetic_inputs"]
    for shape, words, status in [
        ("bach=2", "did you mean batch?", 1),
        ("batch=2x3", "takes one number", 1),
        ("image=1x3x8x8", "axis 1 is fixed at 1", 1),
        ("image=8x8", "rank 4", 1),
        ("batch=-1", "batch=4", 2),
        ("batch", "batch=4", 2),
    ]:
        ampc_fails(words, "check", DIGITS, mixed, "--shape", shape, status=status)
    data = DIGITS.with_suffix(".npz")
    ampc_fails("synthetic", "check", DIGITS, mixed, "--shape", "batch=1", "--input", data, status=2)


def test_sequences_are_compared(tmp_path):
    g = Net()
    case = g.case(g.SplitToSequence(g.dense(g.rows())))
    files = Files(case, tmp_path)
    files.convert_blind()
    assert 0 < files.check(status=0)["error"] < 1e-3


def test_models_that_do_not_belong_together_are_refused(tmp_path):
    g = Net()
    files = Files(g.finish(g.dense(g.rows())), tmp_path)
    ampc_fails("input 'image' is not in the original", "check", files.model, DIGITS, "--quiet")
    other = Case(onnx.load(files.model), {})
    other.model.graph.node.append(
        helper.make_node("Relu", [other.model.graph.output[0].name], ["z"])
    )
    other.model.graph.output[0].name = "z"
    onnx.save(other.model, files.mixed)
    ampc_fails("is not in this model", "check", files.model, files.mixed, "--quiet")
    ampc_fails("only one model", "check", files.model, status=2)
    ampc_fails("two models", "check", files.model, files.model, files.model, status=2)
