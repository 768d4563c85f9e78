"""Gradients through rounding and at zero, modes, recurrent layers and recomputation."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from support import Graph, f32, normal, relative_error
from training_runs import F32, SGD, Problem, mlp

ONE_STEP = (*F32, *SGD, "--lr", 1, "--steps", 1, "--no-shuffle")


def run(model, **feeds):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def by_reference(model, **feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def slope(loss, at):
    nudges = 1e-6 * np.eye(at.size).reshape(-1, *at.shape)
    return np.reshape([(loss(at + nudge) - loss(at - nudge)) / 2e-6 for nudge in nudges], at.shape)


class Shifted:
    """y = layer(x + w) + c. So the gradient of w is that of the layer's input."""

    def __init__(self, folder, rng, layer, oracle=run):
        g = Graph(21)
        self.x, target = normal(rng, 8, 4), normal(rng, 8, 4)
        h = g.Add(g.input(self.x, "x"), g.const(np.zeros((8, 4), np.float32), "w"))
        model = g.case(g.Add(layer(g, h), g.const(np.zeros(4, np.float32), "c"))).model
        self.dy = 2 * (oracle(model, x=self.x)[0] - target) / target.size
        self.problem = Problem(folder, model, {"x": self.x, "target": target}, "mse")
        self.outcome = self.problem.train(*ONE_STEP)
        self.gradient = -self.outcome.weights["w"]

    def require(self, gradient):
        assert relative_error(self.gradient, gradient) < 1e-4
        after = self.outcome.weights
        changed = {k for k, v in self.problem.start.items() if not np.array_equal(v, after[k])}
        assert changed == {"w", "c"}
        assert relative_error(-after["c"], self.dy.sum(0)) < 1e-4


# ---- Straight through

STEPS = f32([0.1, 0.2, 0.15, 0.3])
ZEROS = np.int8([0, 1, -2, 3])
CODES = np.int8([[3, -7, 1, 0], [2, 5, -4, 9], [-8, 1, 6, 2], [4, 4, -3, -5]])


def nearest_code(g, h):
    book = g.const(f32(CODES) / 4)
    gaps = g.Sub(g.Unsqueeze(h, [1]), book)
    return g.Gather(book, g.ArgMin(g.ReduceSumSquare(gaps, [2], keepdims=0), axis=1, keepdims=0))


def with_own_scale(g, h):
    scale = g.Div(g.ReduceMax(g.Abs(h)), 7.0)
    return g.Mul(g.Round(g.Div(h, scale)), scale)


def dynamic(g, h):
    return g.DequantizeLinear(*g.DynamicQuantizeLinear(h, outputs=3))


def hard(g, h):
    return g.OneHot(g.ArgMax(h, axis=1, keepdims=0), 4, [0.0, 1.0])


IDENTITIES = {
    "x+(f-x)": lambda g, h: g.Add(h, g.Sub(g.Round(h), h)),
    "(f-x)+x": lambda g, h: g.Add(g.Sub(hard(g, h), g.Identity(h)), h),
    "x-(x-f)": lambda g, h: g.Sub(h, g.Sub(h, g.Floor(h))),
    "f+(x-x)": lambda g, h: g.Add(g.Where(g.Greater(h, 0.0), 1.0, -1.0), g.Sub(h, h)),
    "(f+x)-x": lambda g, h: g.Sub(g.Add(g.Sign(h), h), h),
    "sum": lambda g, h: g.Sum(g.Neg(h), g.Ceil(h), h),
    "codebook": lambda g, h: g.Add(h, g.Sub(nearest_code(g, h), h)),
    "scaled_inside": lambda g, h: g.Add(h, g.Sub(with_own_scale(g, h), h)),
    "own_scale": with_own_scale,
    "inverse": lambda g, h: g.Mul(g.Round(g.Mul(h, 1 / STEPS)), STEPS),
    "dynamic": dynamic,
}


@pytest.mark.parametrize("form", IDENTITIES)
def test_a_gradient_passes_straight_through(tmp_path, rng, form):
    case = Shifted(tmp_path, rng, IDENTITIES[form])
    case.require(case.dy)
    assert "straight through" in case.outcome.stderr


def clipped_codes(g, h):
    codes = g.Clip(g.QuantizeLinear(h, STEPS, ZEROS), np.int8(-4), np.int8(5))
    return g.Transpose(g.DequantizeLinear(g.Transpose(codes), STEPS, ZEROS, axis=0))


def saturated_codes(g, h):
    zeros = ZEROS + np.int8(122)
    return g.DequantizeLinear(g.QuantizeLinear(h, STEPS, zeros), STEPS, zeros)


def spelled_out(g, h, rounding=lambda g, levels: g.Round(levels)):
    steps, zeros = g.const(STEPS), g.const(f32(ZEROS))
    levels = g.Clip(g.Add(rounding(g, g.Div(h, steps)), zeros), -4.0, 5.0)
    return g.Mul(g.Sub(levels, zeros), steps)


def with_lost_detach(g, h):
    return spelled_out(g, h, lambda g, v: g.Add(g.Sub(g.Round(v), v), v))


def with_its_error_read(g, h):
    rounded = spelled_out(g, h)
    return g.Add(rounded, g.Floor(g.Sub(rounded, h)))


def with_computed_zeros(g, h):
    zeros = g.Add(g.Mul(g.ReduceMin(h), 0.0), f32(ZEROS))
    levels = g.Clip(g.Add(g.Round(g.Div(h, STEPS)), zeros), -4.0, 5.0)
    return g.Mul(g.Sub(levels, zeros), STEPS)


def by_way_of_integers(g, h):
    return spelled_out(
        g, h, lambda g, v: g.Cast(g.Cast(g.Round(v), to=TensorProto.INT32), to=TensorProto.FLOAT)
    )


@pytest.mark.parametrize(
    "layer",
    [
        clipped_codes,
        saturated_codes,
        spelled_out,
        with_lost_detach,
        with_its_error_read,
        with_computed_zeros,
        by_way_of_integers,
    ],
)
def test_fake_quantisation_passes_no_gradient_where_it_saturates(tmp_path, rng, layer):
    case = Shifted(tmp_path, rng, layer)
    levels = np.round(case.x / STEPS) + ZEROS
    is_inside = (levels <= 5) & ((levels >= -4) | (layer is saturated_codes))
    assert not is_inside.all()
    case.require(case.dy * is_inside)


@pytest.mark.parametrize(
    ("levels", "step", "low", "high"),
    [(TensorProto.INT4, 0.1, -8.5, 7.5), (TensorProto.FLOAT8E4M3FN, 0.002, -448, 448)],
)
def test_narrow_codes_saturate_at_their_own_limits(tmp_path, rng, levels, step, low, high):
    steps = f32(step * rng.uniform(1, 2, (8, 2)))
    blocks = {"axis": 1, "block_size": 2}

    def layer(g, h):
        codes = g.QuantizeLinear(h, steps, output_dtype=levels, **blocks)
        return g.DequantizeLinear(codes, steps, **blocks)

    case = Shifted(tmp_path, rng, layer, oracle=by_reference)
    scaled = case.x / steps.repeat(2, axis=1)
    is_inside = (scaled > low) & (scaled < high)
    assert not is_inside.all()
    case.require(case.dy * is_inside)


def integer_product(g, h):
    codes, scale, zero = g.DynamicQuantizeLinear(h, outputs=3)
    sums = g.Cast(g.MatMulInteger(codes, CODES, zero, ZEROS), to=TensorProto.FLOAT)
    return g.Mul(sums, g.Mul(scale, STEPS))


def integer_convolution(g, h):
    codes, scale, zero = g.DynamicQuantizeLinear(g.Unsqueeze(h, [2, 3]), outputs=3)
    filters = np.uint8(CODES.T - ZEROS[:, None] + 20).reshape(4, 4, 1, 1)
    sums = g.Cast(g.ConvInteger(codes, filters, zero, np.uint8(20)), to=TensorProto.FLOAT)
    return g.Flatten(g.Mul(sums, scale))


def requantised_product(g, h):
    given, result = (f32(0.05), np.int8(1)), (f32(0.11), np.int8(-2))
    codes = g.QuantizeLinear(h, *given)
    return g.DequantizeLinear(g.QLinearMatMul(codes, *given, CODES, STEPS, ZEROS, *result), *result)


def requantised_convolution(g, h):
    given, result = (f32(0.05), np.int8(1)), (f32(0.11), np.int8(-2))
    codes = g.QuantizeLinear(g.Unsqueeze(h, [2, 3]), *given)
    filters = ((CODES - ZEROS).T.reshape(4, 4, 1, 1), STEPS, 0 * ZEROS)
    sums = g.QLinearConv(codes, *given, *filters, *result, np.int32([50, -70, 3, 20]))
    return g.DequantizeLinear(g.Flatten(sums), *result)


@pytest.mark.parametrize(
    "layer", [integer_product, integer_convolution, requantised_product, requantised_convolution]
)
def test_what_lies_before_an_integer_product_learns(tmp_path, rng, layer):
    case = Shifted(tmp_path, rng, layer)
    case.require(case.dy @ ((CODES - ZEROS) * (1 if layer is integer_convolution else STEPS)).T)


def around_a_mean(g, h):
    whole = g.Add(h, g.Round(h))
    mean = g.ReduceMean(whole, [1])
    return g.Add(g.Sub(whole, mean), mean)


def masked_layer(g, h):
    """A product whose negative results are masked."""
    inner = g.MatMul(h, g.Cast(np.diag(np.int32([1, 2, 3, 4])), to=TensorProto.FLOAT))
    return g.Where(g.Greater(inner, 0.0), inner, 0.0)


def masked_slope(x):
    return (x > 0) * np.arange(1, 5)


def within_a_cell(g, h):
    return g.Mul(g.Add(g.Floor(g.Div(h, 0.5)), g.Tanh(h)), 0.5)


def wrapped(g, h):
    return g.Sub(h, g.Mul(g.Round(g.Div(g.Sub(h, g.Sign(h)), 0.3)), 0.3))


def unwrapped(g, h):
    return g.Add(h, g.Mul(g.Round(g.Div(g.Sub(g.Sign(h), h), 0.3)), 0.3))


@pytest.mark.parametrize(
    ("layer", "derivative"),
    [
        (lambda g, h: g.Add(h, g.Sub(g.Tanh(h), h)), lambda x: 1 - np.tanh(x) ** 2),
        (lambda g, h: g.Sub(h, g.Mul(g.Round(g.Div(h, 0.3)), 0.3)), np.ones_like),
        (lambda g, h: g.Add(h, g.Mul(g.Round(g.Mul(h, 3.0)), 0.5)), np.ones_like),
        (lambda g, h: g.Mul(h, g.Floor(h)), np.floor),
        (around_a_mean, np.ones_like),
        (lambda g, h: g.Add(h, g.Sub(masked_layer(g, h), h)), masked_slope),
        (lambda g, h: g.Sub(g.Add(h, masked_layer(g, h)), h), masked_slope),
        (within_a_cell, lambda x: 0.5 * (1 - np.tanh(x) ** 2)),
        (wrapped, np.ones_like),
        (unwrapped, np.ones_like),
    ],
)
def test_other_graphs_keep_their_own_gradient(tmp_path, rng, layer, derivative):
    case = Shifted(tmp_path, rng, layer)
    case.require(case.dy * derivative(case.x))
    assert "straight through" not in case.outcome.stderr


def test_a_weight_before_plain_rounding_is_not_trained(tmp_path, rng):
    case = Shifted(tmp_path, rng, lambda g, h: g.Round(h))
    case.problem.fails("'w' cannot be trained", "--train", "w")


# ---- Zero times infinity


@pytest.mark.parametrize(
    ("layer", "derivative"),
    [
        (lambda g, r: g.Sqrt(g.Mul(r, r)), np.ones_like),
        (lambda g, r: g.Pow(g.Pow(r, 3.0), 1 / 3), np.ones_like),
        (lambda g, r: g.Where(g.Greater(r, 0.0), g.Log(r), 0.0), lambda x: 1 / x),
        (lambda g, r: g.Where(g.Greater(r, 0.0), g.Div(g.Mul(r, r), r), 0.0), np.ones_like),
    ],
    ids=["sqrt", "pow", "log", "div"],
)
def test_an_infinite_slope_at_zero_adds_no_gradient(tmp_path, rng, layer, derivative):
    case = Shifted(tmp_path, rng, lambda g, h: layer(g, g.Mul(g.Add(g.Abs(h), h), 0.5)))
    case.require(case.dy * derivative(case.x) * (case.x > 0))


# ---- Modes


def standardised(x):
    return (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)


@pytest.mark.parametrize("by_sample", [False, True])
def test_a_norm_of_huge_values_has_the_gradient_of_small_ones(tmp_path, rng, by_sample):
    """The square of its factor is too small for fp32."""

    def layer(g, h):
        ones, zeros = (g.Constant(value_floats=[value] * 4) for value in (1.0, 0.0))
        huge = g.Mul(h, 1e25)
        if by_sample:
            normed = g.InstanceNormalization(g.Unsqueeze(g.Transpose(huge), [0]), ones, zeros)
            return g.Transpose(g.Squeeze(normed, [0]))
        stale = g.ConstantOfShape([4])
        return g.BatchNormalization(huge, ones, zeros, stale, stale, training_mode=1, outputs=3)[0]

    case = Shifted(tmp_path, rng, layer, lambda _, x: [standardised(1e25 * np.float64(x))])
    case.require(slope(lambda at: (standardised(1e25 * at) * case.dy).sum(), np.float64(case.x)))


@pytest.mark.parametrize("training_mode", [0, 1])
def test_batch_norm_without_stored_statistics_always_measures(tmp_path, rng, training_mode):
    def layer(g, h):
        ones = g.Constant(value_floats=[1.0] * 4)
        zeros = g.Constant(value_floats=[0.0] * 4)
        if not training_mode:
            mean = g.ReduceMean(h, [0], keepdims=0)
            variance = g.ReduceMean(g.Pow(g.Sub(h, mean), 2.0), [0], keepdims=0)
            return g.BatchNormalization(h, ones, zeros, mean, variance)
        stale = g.ConstantOfShape([4])
        return g.BatchNormalization(h, ones, zeros, stale, stale, training_mode=1, outputs=3)[0]

    case = Shifted(tmp_path, rng, layer)
    case.require(slope(lambda at: (standardised(at) * case.dy).sum(), np.float64(case.x)))
    step = case.problem.train(*ONE_STEP, "--validate", case.problem.data_path).steps[0]
    weights = case.outcome.weights
    y = standardised(case.x + weights["w"]) + weights["c"]
    assert relative_error(run(onnx.load(case.problem.out), x=case.x)[0], y) < 1e-5
    loss = np.mean((y - case.problem.data["target"]) ** 2)
    assert step["validation_loss"] == pytest.approx(loss, rel=1e-5)


def in_training_mode(g, x, parameters):
    if g.opset < 14:
        normal_x, mean, *_ = g.BatchNormalization(x, *parameters, outputs=5)
    else:
        normal_x, mean, _ = g.BatchNormalization(x, *parameters, outputs=3, training_mode=1)
    if g.opset < 12:
        return g.Dropout(normal_x), mean
    on = g.Constant(value=helper.make_tensor("on", TensorProto.BOOL, [], [True]))
    return g.Dropout(normal_x, g.Constant(value_float=0.5), on), mean


@pytest.mark.parametrize(("opset", "place"), [(9, ""), (13, ""), (17, "function"), (17, "branch")])
def test_the_written_model_is_for_inference(tmp_path, rng, opset, place):
    g, x = Graph(opset), 2 + normal(rng, 16, 4)
    parameters = [g.const(1 + 0.1 * normal(rng, 4)) for _ in range(4)]
    g.input(x, "x", ["N", 4])
    inner = g.child()
    if place == "function":
        results = in_training_mode(inner, "x", parameters)
        y, mean = g.Block("x", *parameters, outputs=2, domain="local")
    elif place == "branch":
        branch = inner.body(*in_training_mode(inner, "x", parameters))
        y, mean = g.If(np.array(True), then_branch=branch, else_branch=branch, outputs=2)
    else:
        y, mean = in_training_mode(g, "x", parameters)
    model = g.case(g.MatMul(y, g.const(normal(rng, 4, 4), "w")), mean, infer=False).model
    for output, dims in zip(model.graph.output, (["N", 4], [4]), strict=True):
        output.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, dims))
    if place == "function":
        ports = (["x", *parameters], results, inner.proto.node, model.opset_import[:1])
        model.functions.append(helper.make_function("local", "Block", *ports))
    problem = Problem(tmp_path, model, {"x": x, "target": x}, "mse")
    frozen = ["--freeze", "*", "--train", "w"] if place == "branch" else []
    step = problem.train(*F32, *frozen, "--steps", 3, "--validate", problem.data_path).steps[-1]
    written = onnx.load(problem.out)
    onnx.checker.check_model(written, full_check=True)
    assert (written.graph.input, written.graph.output) == (model.graph.input, model.graph.output)
    served = np.concatenate([run(written, x=row[None])[0] for row in x])
    assert np.mean((served - x) ** 2) == pytest.approx(step["validation_loss"], rel=1e-5)


def test_an_input_that_switches_dropout_is_off_by_default(tmp_path, rng):
    g, x = Graph(17), normal(rng, 16, 4)
    h = g.MatMul(g.input(x, "x"), g.const(normal(rng, 4, 4), "w"))
    on = g.input(np.array(True), g.const(np.array(True), "on"))
    problem = Problem(tmp_path, g.case(g.Dropout(h, 0.5, on)).model, {"x": x, "target": x}, "mse")
    w = problem.train(*ONE_STEP).weights["w"]
    written = onnx.load(problem.out)
    assert relative_error(run(written, x=x)[0], x @ w) < 1e-6
    assert not run(written, x=x, on=np.array(True))[0].all()


def test_a_note_names_what_stays_random(tmp_path, rng):
    def drop_path(g, h):
        return g.Mul(h, g.Floor(g.Add(g.RandomUniformLike(h, name="coin"), 0.9)))

    note = "node 'coin' draws random numbers in validation and in the written model too"
    assert note in mlp(tmp_path, rng, between=drop_path).train(*ONE_STEP).stderr


# ---- Recurrent layers


@pytest.mark.parametrize(("op_type", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_threads_and_freezing_leave_a_recurrent_gradient_alone(tmp_path, rng, op_type, gates):
    g, x = Graph(17), normal(rng, 19, 5, 8)
    lengths = rng.integers(0, 6, 19, np.int32)
    h = g.MatMul(g.input(x, "x"), g.const(normal(rng, 8, 8), "first"))
    weights = [0.3 * normal(rng, 1, gates * 32, size) for size in (8, 32)]
    y = g.op(op_type, h, *weights, None, g.input(lengths, "n"), hidden_size=32, layout=1)
    data = {"x": x, "n": lengths, "target": normal(rng, 19, 5, 1, 32)}
    problem = Problem(tmp_path, g.case(y).model, data, "mse")
    frozen = ("--freeze", "*", "--train", "first")
    alone, *others = (
        problem.train(*ONE_STEP, "--lr", 100, *flags).weights["first"] - problem.start["first"]
        for flags in (("--threads", 1), ("--threads", 3), ("--threads", 2, *frozen))
    )
    assert all(relative_error(other, alone) < 1e-4 for other in others)


# ---- Recomputation


def residual_network(rng):
    """Four blocks with batch norm and dropout, and then four with layer norm."""
    g = Graph(17)
    h = g.input(normal(rng, 4, 8, 6), "x", ["N", 8, 6])
    for _ in range(4):
        parameters = [1 + 0.1 * normal(rng, 8) for _ in range(4)]
        inner = g.BatchNormalization(g.Conv(h, 0.3 * normal(rng, 8, 8, 1)), *parameters)
        inner = g.Dropout(g.Relu(inner), 0.25, np.array(True))
        h = g.Add(h, g.Conv(inner, 0.3 * normal(rng, 8, 8, 1)))
    for _ in range(4):
        wide = g.MatMul(g.LayerNormalization(h, 1 + normal(rng, 6)), 0.3 * normal(rng, 6, 24))
        h = g.Add(h, g.MatMul(g.Tanh(wide), 0.3 * normal(rng, 24, 6), name=g.fresh("narrow")))
    return g.case(h).model


@pytest.mark.parametrize("policy", ["f32", "c=f16"])
def test_recomputing_gives_the_same_bytes(tmp_path, rng, policy):
    data = {"x": normal(rng, 8, 8, 6), "target": normal(rng, 8, 8, 6)}
    problem = Problem(tmp_path, residual_network(rng), data, "mse")
    flags = ("--policy", policy, "--steps", 3, "--batch-size", 4, "--loss-scale", 8)
    kept = problem.train(*flags)
    model = problem.out.read_bytes()
    again = problem.train(*flags, "--recompute", "--profile", "--json")
    assert not any(step["skipped"] for step in kept.steps)
    assert again.steps == kept.steps and problem.out.read_bytes() == model
    rows = [row for row in json.loads(again.stdout)["profile"] if "_recomputed" in row["node"]]
    repeated = [row["op"] for row in rows]
    assert repeated.count("Dropout") == repeated.count("FusedChannelNorm") == 4
    assert repeated.count("FusedConv") == repeated.count("FusedMatMul") == 4
    assert not any("narrow" in row["node"] for row in rows)


def test_a_deep_model_keeps_every_second_border(tmp_path, rng):
    """The first block is an odd one out, after which the pairs must fall into step."""
    g, x = Graph(17), normal(rng, 4, 6)
    h = g.input(x, "x")
    for name, width in [("first", 6), *[("cheap", 6), ("dear", 24)] * 7]:
        inner = g.Tanh(g.MatMul(h, 0.3 * normal(rng, 6, width)))
        h = g.Add(h, g.MatMul(inner, 0.1 * normal(rng, width, 6), name=g.fresh(name)))
    problem = Problem(tmp_path, g.case(h).model, {"x": x, "target": x}, "mse")
    flags = ("--steps", 2, "--loss-scale", 8)
    kept = problem.train(*flags)
    again = problem.train(*flags, "--recompute", "--profile", "--json")
    assert again.steps == kept.steps
    names = [row["node"] for row in json.loads(again.stdout)["profile"]]
    repeated = [name.split("_")[0] for name in names if "_recomputed" in name]
    assert (repeated.count("cheap"), repeated.count("dear")) == (6, 0)
