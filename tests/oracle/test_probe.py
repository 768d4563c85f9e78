"""Converting without data: what made-up inputs reveal, what they must not, and when to skip."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import faults
from conversion import require_safe_layers_in_half
from faults import Files, layers, rms_norm
from support import ROOT, Graph, ampc, ampc_fails, f32, i64
from test_convert_traps import ROWS, WIDTH, Net, body, loop_body, typed

DIGITS = ROOT / "models/digits.onnx"


def amplified(g, x, gain):
    """A product that overflows if x is a few times larger than 1 / gain of fp16's range."""
    return g.finish(g.dense(rms_norm(g, g.dense(x, gain=gain, stem="loud"))))


def a_special_token_excites_a_gate(token):
    """Its row is no louder than the others, but it alone has the feature that the gate reads."""
    g = Net()
    table, gate = g.normal(5000, WIDTH), g.normal(WIDTH, WIDTH, scale=0.2)
    table[:, 0], table[token, 0], gate[0] = 0, 1, 400
    x = g.Gather(table, g.input(i64([[100, token, 2000]]), dims=["batch", 3]))
    gated = g.Mul(g.MatMul(x, gate), g.MatMul(x, gate.copy()))
    return g.finish(g.dense(rms_norm(g, g.dense(gated, stem="down"))))


def a_low_id_is_special():
    return a_special_token_excites_a_gate(1)


def the_highest_id_is_special():
    return a_special_token_excites_a_gate(4999)


def one_row_in_the_middle_is_loud():
    g = Net()
    table = g.normal(5000, WIDTH)
    table[2345] *= 3000
    return amplified(g, g.Gather(table, g.input(i64([7, 2345]))), 16)


def ids_are_offset_and_come_as_floats():
    g = Net()
    table = g.normal(100, WIDTH)
    table[99] *= 3000
    ids = g.Add(g.Cast(g.input(f32([3, 97])), to=TensorProto.INT64), 2)
    return amplified(g, g.Gather(table, ids), 16)


def padding_overflows():
    g = Net()
    mask = g.Cast(g.input(i64([[1] * 24 + [0] * 8] * ROWS)), to=TensorProto.FLOAT)
    return amplified(g, g.Add(g.dense(g.rows()), g.Mul(g.Sub(1.0, mask), 1e4)), 16)


def a_sum_over_a_free_axis_meets_a_layer():
    g = Net()
    points = g.input(g.uniform(0, 1, 1, 4000, WIDTH), dims=[1, "points", WIDTH])
    return amplified(g, g.ReduceSum(g.Elu(g.dense(points)), [1]), 60)


def a_smooth_image_cancels_in_a_filter():
    g = Net()
    ramp = np.linspace(0.5, 0.6, 32)
    image = g.input(f32(np.tile(ramp, (1, 3, 32, 1))), dims=[1, 3, "height", "width"])
    edges = g.normal(8, 3, 3, 3)
    edges -= edges.mean((2, 3), keepdims=True)
    features = g.Conv(g.AveragePool(image, kernel_shape=[16, 16]), edges)
    return g.finish(g.conv(g.LpNormalization(features, axis=1)))


def values_underflow():
    g = Net()
    faint = g.dense(g.dense(g.rows(), gain=1e-3), gain=1e-3, stem="faint")
    return g.finish(g.dense(rms_norm(g, g.Mul(g.dense(faint, stem="faint"), 1e6))))


@pytest.mark.parametrize(
    "build",
    [
        a_low_id_is_special,
        the_highest_id_is_special,
        one_row_in_the_middle_is_loud,
        ids_are_offset_and_come_as_floats,
        padding_overflows,
        a_sum_over_a_free_axis_meets_a_layer,
        a_smooth_image_cancels_in_a_filter,
        values_underflow,
    ],
)
def test_it_repairs_what_the_graph_alone_does_not_show(build, tmp_path):
    files = Files(build(), tmp_path)
    assert files.convert_blind()["probe"] is None
    assert not files.error() <= 1e-2
    assert files.convert()["probe"]["warnings"] == []
    assert files.error() <= 1e-2
    require_safe_layers_in_half(files.case.model, onnx.load(files.mixed))


def inputs_have_their_own_units():
    """Of unit size, the first half would overflow the gate and the second underflow it."""
    g = Net()
    means, deviations = g.uniform(1e3, 2e3, WIDTH), g.uniform(0.01, 0.1, WIDTH)
    x = g.input(
        np.hstack([means + deviations * g.normal(ROWS, WIDTH), g.normal(ROWS, WIDTH) * 1e5])
    )
    first, second = g.Split(x, axis=1, outputs=2)
    parts = g.Div(g.Sub(first, means), deviations), g.Mul(second, 1e-5)
    return g.finish(*(g.dense(g.Mul(g.dense(part), g.dense(part))) for part in parts))


def inputs_must_be_positive():
    g = Net()
    return g.finish(layers(g, g.Sqrt(g.input(g.uniform(0, 4, ROWS, WIDTH))), 2))


def one_score_may_be_near_zero():
    g = Net()
    weight = g.const(g.normal(WIDTH, 1), "safe_head")
    return g.finish(g.MatMul(layers(g, g.input(g.normal(1, WIDTH)), 2), weight))


def a_pick_among_many_meets_ties():
    g = Net()
    scores = g.dense(g.input(g.normal(4096, WIDTH)))
    return g.finish(g.Gather(g.normal(WIDTH, 4), g.ArgMax(scores, axis=1, name="pick")))


def lengths_must_agree():
    g = Net()
    x = g.input(g.normal(1, 5, WIDTH), dims=["batch", "time", WIDTH])
    lengths = g.input(i64([5]), dims=["batch"])
    steps = g.Range(0, g.ReduceMax(lengths, keepdims=0), 1)
    keep = g.Cast(g.Less(steps, g.Unsqueeze(lengths, [1])), to=TensorProto.FLOAT)
    return g.finish(g.MatMul(g.Unsqueeze(keep, [1]), g.dense(x)))


def audio_must_be_long():
    g = Net()
    audio = g.input(g.normal(1, 1, 4000), dims=[1, 1, "samples"])
    return g.finish(g.Conv(audio, g.const(g.normal(8, 1, 400, scale=0.05), "safe"), strides=[160]))


@pytest.mark.parametrize(
    "build",
    [
        inputs_have_their_own_units,
        inputs_must_be_positive,
        one_score_may_be_near_zero,
        a_pick_among_many_meets_ties,
        lengths_must_agree,
        audio_must_be_long,
        faults.a_recurrence_is_chaotic,
    ],
)
def test_it_runs_and_changes_nothing_where_half_is_not_at_fault(build, tmp_path):
    files = Files(build(), tmp_path)
    files.convert_blind()
    blind = files.mixed.read_bytes()
    assert files.convert()["probe"]["samples"] >= 3
    assert files.mixed.read_bytes() == blind


def test_an_error_that_is_spread_leaves_only_the_harmless_layers_in_half(tmp_path):
    g = Net()
    x = g.input(g.uniform(-1, 1, 64, WIDTH))
    for _ in range(6):
        x = g.Sin(g.MatMul(x, f32(g.normal(WIDTH, WIDTH, scale=0.6).astype("f2"))))
    files = Files(g.finish(g.dense(g.Relu(g.dense(x)))), tmp_path)
    assert files.convert()["probe"]["error_before_search"] > 2.5e-2 and files.error() <= 2.5e-3
    require_safe_layers_in_half(files.case.model, onnx.load(files.mixed))


def test_a_small_delicate_weight_stays_in_fp32(tmp_path):
    files = Files(faults.a_weight_cancels(), tmp_path)
    probe = files.convert()["probe"]
    assert (probe["promoted_weights"], probe["warnings"]) == (1, [])
    assert probe["error_before_search"] > 1e-2 >= files.error()
    require_safe_layers_in_half(files.case.model, onnx.load(files.mixed))


@pytest.mark.parametrize(
    ("build", "node", "words"),
    [
        (faults.every_weight_cancels, "culprit", "too many weights"),
        (faults.a_recurrence_is_chaotic, "culprit", "itself unstable"),
        (a_pick_among_many_meets_ties, "pick", "near tie"),
    ],
)
def test_what_it_cannot_repair_is_a_warning_that_names_the_node(build, node, words, tmp_path):
    files = Files(build(), tmp_path)
    done = ampc("convert", files.model, "-o", files.mixed, "--json", "--quiet")
    summary = json.loads(done.stdout)
    (warning,) = summary["probe"]["warnings"]
    assert warning["node"] == node and f"'{node}'" in warning["text"] and words in warning["text"]
    assert done.stderr == f"ampc: warning: {warning['text']}\n"
    assert ampc("explain", files.model).stderr == done.stderr
    assert summary["probe"]["promoted_weights"] == 0 and not files.error() <= 1e-2


def test_it_leaves_your_rules_and_never_fails(tmp_path):
    files = Files(a_low_id_is_special(), tmp_path)
    (warning,) = files.convert("--allow", "Mul")["probe"]["warnings"]
    assert (warning["kind"], warning["op"]) == ("overflow", "Mul")
    assert "you asked for" in warning["text"]


def test_the_result_is_the_same_whatever_the_threads(tmp_path):
    g = Net()
    image = g.input(g.normal(1, 8, 40, 40))
    features = g.Reshape(g.conv(g.Relu(g.conv(image))), [-1, 1, 256])
    weights = (g.normal(1, 4 * 64, n, scale=0.1) for n in (256, 64))
    steps = g.Reshape(g.LSTM(g.Reshape(features, [5, 10, 256]), *weights, hidden_size=64), [2, -1])
    wide = g.MatMul(steps, g.normal(1600, 512, scale=0.03))
    files = Files(
        g.finish(wide, g.ReduceSum(features), g.MatMul(g.Transpose(wide), steps)), tmp_path
    )
    flags = "--probe", "--tolerance", 5e-4
    results = [(files.convert(*flags, "--threads", n), files.mixed.read_bytes()) for n in (1, 2, 5)]
    assert results[0][0]["probe"]["promoted_nodes"] > 0
    assert results[0] == results[1] == results[2]


def an_operator_is_unknown(g):
    return g.Mystery(g.dense(g.rows()), domain="custom")


def the_original_is_never_finite(g):
    return g.Sqrt(g.Sub(-1.0, g.Abs(g.dense(g.Neg(g.dense(g.rows()))))))


def a_loop_never_ends(g):
    inner = g.child()
    steps = loop_body(inner, [typed("state")], [typed(inner.Identity("state"))])
    return g.Loop(None, np.array(True), g.dense(g.rows()), body=steps)


def a_tensor_is_enormous(g):
    return g.Expand(g.dense(g.rows()), [1 << 24, ROWS, WIDTH])


def an_empty_loop_never_ends(g):
    header = [typed("step", TensorProto.INT64, []), typed("go", TensorProto.BOOL, [])]
    steps = body(g.child(), [*header, typed("state")], [header[1], typed("state")])
    return g.Loop(None, g.input(np.array(True)), g.dense(g.rows()), body=steps)


def an_input_has_no_shape(g):
    kind = onnx.helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    return g.dense(g.input(g.normal(ROWS, WIDTH), kind=kind))


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (an_operator_is_unknown, "Mystery"),
        (the_original_is_never_finite, "is not finite in fp32"),
        (a_loop_never_ends, "too much time or memory"),
        (an_empty_loop_never_ends, "too much time or memory"),
        (a_tensor_is_enormous, "too much time or memory"),
        (an_input_has_no_shape, "declares no shape"),
    ],
)
def test_it_is_skipped_with_a_note_where_it_cannot_run(build, words, tmp_path):
    g = Net()
    files = Files(g.case(build(g), infer=False), tmp_path)
    files.convert_blind()
    blind = files.mixed.read_bytes()
    done = ampc("convert", files.model, "-o", files.mixed, "--json")
    assert "note: the probe was skipped" in done.stderr and words in done.stderr
    summary = json.loads(done.stdout)
    assert words in summary["probe_skipped"]
    assert summary["probe"] is None and files.mixed.read_bytes() == blind


def test_over_2_gb_of_weights_it_must_be_forced(tmp_path):
    g = Net()
    case = g.finish(g.dense(g.rows()))
    unused = case.model.graph.initializer.add(name="unused", data_type=TensorProto.UINT8)
    unused.dims.append(2_100_000_000)
    unused.data_location = TensorProto.EXTERNAL
    unused.external_data.add(key="location", value="sparse.bin")
    with (tmp_path / "sparse.bin").open("wb") as file:
        file.truncate(unused.dims[0])
    model, _ = case.save(tmp_path)
    assert "over 2 GB of weights; --probe forces it" in ampc("explain", model).stderr
    assert ampc("explain", model, "--probe").stderr == ""


def test_a_plan_is_probed_only_on_request_and_then_not_changed(tmp_path):
    files, plan = Files(a_low_id_is_special(), tmp_path), tmp_path / "plan.json"
    files.convert_blind("--save-plan", plan)
    blind = files.mixed.read_bytes()
    assert files.convert("--plan", plan)["probe"] is None
    assert files.convert("--plan", plan, "--probe")["probe"]["warnings"]
    assert files.mixed.read_bytes() == blind


def test_a_session_does_not_probe():
    (result,) = a_low_id_is_special().run("--dtype", "fp16", "--strict")
    assert not np.isfinite(result).all()


def test_flags_that_make_no_sense_together(tmp_path):
    convert = "convert", DIGITS, "-o", tmp_path / "out.onnx"
    samples = DIGITS.with_suffix(".npz")
    ampc_fails(
        "cannot be given with --calibrate", *convert, "--probe", "--calibrate", samples, status=2
    )
    ampc_fails("or --probe", *convert, "--tolerance", 0.1, status=2)
    ampc_fails("did you mean probabilities?", *convert, "--probe", "--tolerance", "probability=1")


def test_a_model_with_nothing_to_convert_is_not_run(tmp_path):
    g = Graph(17)
    files = Files(g.case(g.Softmax(g.input(f32([[1, 2]])))), tmp_path)
    assert files.convert()["probe"] is None
