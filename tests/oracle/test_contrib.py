"""onnxruntime's own operators, held against onnxruntime."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import contrib_cases as forms
from contrib_cases import FORMS, HEADS, SIZE, B, Form, S
from conversion import all_nodes, explain, stored_types
from support import Case, Const, ampc, assert_close, f32, i64, node, normal, relative_error
from training_runs import F32, SGD, Problem


@pytest.mark.parametrize("name", FORMS)
def test_runs_as_in_onnxruntime_and_converts_whole(name):
    form = FORMS[name]
    case = form.case()
    expected = case.check(atol=2e-5)
    mixed = case.converted("--allow", form.op_type, "--no-probe")
    (fused,) = (n for n in all_nodes(mixed.model) if n.op_type != "Cast")
    assert fused.op_type == form.op_type and fused.attribute == case.model.graph.node[0].attribute
    assert set(stored_types(mixed.model).values()) <= {TensorProto.FLOAT16}
    for outputs in (mixed.onnxruntime(), mixed.run("--strict")):
        for got, want in zip(outputs, expected, strict=True):
            assert relative_error(got, want) < 5e-3
    assert relative_error(outputs[0], expected[0]) > 1e-5


# onnxruntime has these for CUDA alone, so they are held against what they abbreviate.
@pytest.mark.parametrize("packed", ["qkv", "kv"])
def test_packed_heads(packed):
    plain = forms.multi_head(forms.weight(3 * HEADS * SIZE), keys=S)
    stack = np.stack([x.reshape(B, S, HEADS, SIZE) for x in plain.operands[:3]], 3)
    operands = [stack, None] if packed == "qkv" else [plain.operands[0], stack[:, :, :, 1:]]
    form = Form(plain.op_type, [*operands, None, plain.operands[3]], plain.attributes)
    assert_close(form.case().run(), plain.case().onnxruntime())


def test_attention_turns_its_own_queries_and_keys():
    form = forms.attention(do_rotary=1, unidirectional=1)
    x, weights, bias = form.operands[0], form.operands[1].value, form.operands[2].value
    q, k, v = np.split(x @ weights + bias, 3, -1)
    angles = np.outer(np.arange(S), 1e4 ** -np.linspace(0, 1, SIZE // 2, endpoint=False))
    tables = [i64([0]), f32(np.cos(angles)), f32(np.sin(angles))]
    q, k = (Form("RotaryEmbedding", [part, *tables]).case().onnxruntime()[0] for part in (q, k))
    plain = Form("MultiHeadAttention", [q, k, v], {"num_heads": HEADS, "unidirectional": 1})
    assert_close(form.case().run(), plain.case().onnxruntime(), atol=2e-5)


@pytest.mark.parametrize("is_last", [0, 1])
def test_group_norm(rng, is_last):
    x, gain, shift = normal(rng, 2, 6, 3, 5), Const(normal(rng, 6)), Const(normal(rng, 6))
    standard = node("GroupNormalization", x, gain, shift, num_groups=2, epsilon=0.1)
    (want,) = standard.onnxruntime()
    order = (0, 2, 3, 1) if is_last else (0, 1, 2, 3)
    want = (want / (1 + np.exp(-want)) if is_last else want).transpose(order)
    attributes = {"groups": 2, "epsilon": 0.1, "activation": is_last, "channels_last": is_last}
    case = Form("GroupNorm", [x.transpose(order), gain, shift], attributes).case()
    assert_close(case.run(), [want])
    mixed = case.converted("--allow", "GroupNorm")
    assert set(stored_types(mixed.model).values()) == {TensorProto.FLOAT}  # as CUDA reads them
    assert 1e-5 < relative_error(mixed.run("--strict")[0], want) < 2e-3


def test_a_padded_prompt():
    forms.group_query([S, 2]).case().check()


def test_a_half_model_without_a_standard_opset(rng):
    x = normal(rng, 2, 8, dtype=np.float16)
    case = node("Gelu", x, domain="com.microsoft")
    case.model.graph.output[0].type.CopyFrom(case.model.graph.input[0].type)
    want = case.onnxruntime()
    del case.model.opset_import[0]
    assert_close(case.run(), want)
    assert_close(case.run("--dtype", "fp32"), want)


def test_an_empty_batch():
    form = forms.multi_head()
    Form(form.op_type, [x[:0] for x in form.operands], form.attributes).case().check()


def test_a_product_is_scaled_before_it_is_rounded():
    ones = np.full((2, 8), 200, np.float32)
    case = Form("FusedMatMul", [ones, ones], {"alpha": 1 / 16, "transB": 1}).case()
    assert_close(case.run("--dtype", "fp16", "--strict"), case.onnxruntime())


def test_a_fed_bias_may_hold_any_fill():
    lowest = np.full((B, 1, S, 7), np.finfo(np.float32).min)
    case = forms.multi_head(None, None, lowest).case()
    assert_close(case.converted().run("--strict"), case.onnxruntime())
    assert explain(case, "--half-inputs", "*")["y0"] == ("fp16", "allow-list")


REFUSED = {
    "one buffer for its past": forms.attention(past_present_share_buffer=1),
    "this activation": forms.conv("ScaledTanh"),
    "sliding_window_cache": forms.group_query([S], sliding_window_cache=1),
    "its statistics": Form("SkipLayerNormalization", FORMS["skip norm"].operands, {}, "ff"),
    "no attribute 'novelty'": forms.attention(novelty=1),
    "a mask of shape [3] does not fit 2 rows": forms.attention(forms.i32([1, 2, 3])),
    "do not divide into 5 heads": forms.attention(num_heads=5),
    "input 5 is missing": Form(
        "GroupQueryAttention", [forms.rows()], {"num_heads": 4, "kv_num_heads": 4}
    ),
    "do_rotary needs cos_cache": forms.group_query([S], do_rotary=1),
    "node 'fused'": forms.group_query([9], tokens=1, room=3, total=4),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_cannot_run_is_refused_but_converts(words):
    case = REFUSED[words].case()
    case.fails(words)
    assert REFUSED[words].op_type in [n.op_type for n in all_nodes(case.converted().model)]


def test_a_form_that_is_unknown_stays_in_fp32_and_a_rule_for_it_warns(tmp_path):
    case = forms.attention(novelty=1).case()
    assert explain(case)["y0"] == ("fp32", "unknown-operator")
    model, _ = case.save(tmp_path)
    done = ampc("convert", model, "-o", tmp_path / "out.onnx", "--allow", "Attention", "--quiet")
    assert "warning: --allow Attention" in done.stderr and "novelty" in done.stderr


def test_a_mask_that_half_cannot_hold_protects_its_attention_but_not_the_weights(rng):
    lowest = np.finfo(np.float32).min
    case = Form(
        "Attention",
        [normal(rng, B, S, 256), forms.weight(256, 384, scale=0.06), forms.weight(384)],
        {"num_heads": HEADS},
    ).case()
    graph = case.model.graph
    graph.initializer.append(numpy_helper.from_array(np.float32(lowest), "lowest"))
    graph.input.append(helper.make_tensor_value_info("hidden", TensorProto.FLOAT, [B, 1, S, S]))
    graph.node.insert(0, helper.make_node("Mul", ["hidden", "lowest"], ["mask"]))
    graph.node[1].input.extend(["", "", "mask"])
    case = Case(case.model, {**case.feeds, "hidden": np.float32(rng.random((B, 1, S, S)) < 0.8)})
    assert explain(case, "--no-probe")["y0"] == ("fp32", "mask")
    mixed = case.converted("--no-probe")
    assert stored_types(mixed.model)[graph.node[1].input[1]] == TensorProto.FLOAT16
    assert relative_error(mixed.run("--strict")[0], case.onnxruntime()[0]) < 1e-3


@pytest.mark.parametrize("name", ["embedding", "conv, relu"])
def test_a_node_without_bf16_stays_whole_and_valid_and_its_weights_are_half(name, tmp_path):
    case = FORMS[name].case()
    mixed = case.converted("--dtype", "bf16")
    largest = max(mixed.model.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    assert largest.data_type == TensorProto.BFLOAT16
    assert FORMS[name].op_type in [n.op_type for n in all_nodes(mixed.model)]
    assert 1e-4 < relative_error(mixed.onnxruntime()[0], case.onnxruntime()[0]) < 1e-2
    model, data = case.save(tmp_path)
    ampc("check", model, mixed.save(tmp_path / "mixed")[0], "--input", data)


def test_calibration_sees_inside_and_check_names_the_fused_node(tmp_path):
    form = forms.attention(scale=1e-10)
    form.operands[0] = form.operands[0] * 3e3
    form.operands[1].value[:, : 2 * HEADS * SIZE] *= 10  # so only queries and keys overflow
    case = form.case()
    model, data = case.save(tmp_path)
    mixed = tmp_path / "mixed.onnx"
    ampc("convert", model, "-o", mixed, "--no-probe")
    report = json.loads(ampc("check", model, mixed, "--input", data, "--json", status=3).stdout)
    fault = report["fault"]
    assert (fault["kind"], fault["node"], fault["op"]) == ("overflow", "fused", "Attention")
    assert report["mend"]["nodes"] == ["fused"]
    assert explain(case, "--deny", report["mend"]["deny"])["y0"] == ("fp32", "rule")
    assert explain(case, "--calibrate", data)["y0"] == ("fp32", "large-values")


TRAINED = [
    *("bias gelu", "fast gelu, bias", "skip norm, all", "skip rms, all", "rms", "embedding"),
    *("matmul", "matmul, weight", "gemm", "conv, tanh", "attention, padding", "attention, past"),
    *("multi head", "multi head, cached cross", "group query, sinks"),
    *("quick gelu", "rotary", "group query, rotary"),
]


@pytest.mark.parametrize("name", TRAINED)
def test_gradients_are_the_slope_of_onnxruntimes_loss(name, rng, tmp_path):
    """All floats but the angles' tables are weights, and the loss is of the first output."""
    form = FORMS[name]
    x = normal(rng, *form.case().onnxruntime()[0].shape)
    operands = [Const(a) if isinstance(a, np.ndarray) else a for a in form.operands]
    model = Form(form.op_type, operands, form.attributes, form.outputs).case().model
    graph = model.graph
    graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape))
    graph.node.append(helper.make_node("Mul", ["y0", "x"], ["weighted"]))
    graph.node.append(helper.make_node("ReduceSum", ["weighted"], ["loss"], keepdims=0))
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info("loss", TensorProto.FLOAT, []))
    problem = Problem(tmp_path, model, {"x": x}, "model")
    trained = problem.train(
        *F32, *SGD, "--lr", 1, "--steps", 1, "--batch-size", len(x), "--no-shuffle"
    ).weights

    def loss_after(tensor, step):
        start = problem.start[tensor.name]
        tensor.CopyFrom(numpy_helper.from_array(start + step, tensor.name))
        (loss,) = Case(model, {"x": x}).onnxruntime()
        tensor.CopyFrom(numpy_helper.from_array(start, tensor.name))
        return float(loss)

    for tensor in graph.initializer:
        gradient = problem.start[tensor.name] - trained[tensor.name]
        if gradient.dtype != np.float32 or gradient.shape[0] == forms.POSITIONS:
            assert not gradient.any()
            continue
        size = 1e-2 * np.abs(problem.start[tensor.name]).max()
        step = np.float32(size * (gradient / np.abs(gradient).max() + normal(rng) / 10))
        slope = (loss_after(tensor, step) - loss_after(tensor, -step)) / 2
        assert slope == pytest.approx((gradient * step).sum(), rel=2e-2), tensor.name
