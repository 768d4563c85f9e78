"""Graphs that are hard to convert. Each must come out valid, accurate and really half."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from conversion import check_conversion, explain, require_safe_layers_in_half
from support import Graph, f32, i64

ROWS, WIDTH = 8, 32
FLOAT, LOWEST = TensorProto.FLOAT, float(np.finfo(np.float32).min)
TRAPS = []


class Net(Graph):
    """A graph with seeded layers. A weight named safe* has to end up half."""

    def __init__(self, opset=17, numbers=None, rng=None):
        super().__init__(opset, numbers)
        self.rng = rng or np.random.default_rng(7)

    def child(self):
        return Net(self.opset, self.numbers, self.rng)

    def normal(self, *shape, scale=1.0):
        return f32(self.rng.standard_normal(shape) * scale)

    def uniform(self, low, high, *shape):
        return f32(self.rng.uniform(low, high, shape))

    def rows(self, scale=1.0):
        return self.input(self.normal(ROWS, WIDTH, scale=scale))

    def weight(self, gain=1.0, stem="safe"):
        return self.const(self.normal(WIDTH, WIDTH, scale=gain / WIDTH**0.5), self.fresh(stem))

    def dense(self, x, gain=1.0, stem="safe"):
        return self.MatMul(x, self.weight(gain, stem))

    def image(self):
        return self.input(self.normal(1, 8, 8, 8))

    def conv(self, x):
        weight = self.const(self.normal(8, 8, 3, 3, scale=0.12), self.fresh("safe"))
        return self.Conv(x, weight, pads=[1, 1, 1, 1])

    def layer_norm(self, x, epsilon, square=None):
        centred = self.Sub(x, self.ReduceMean(x, axes=[-1]))
        squares = square(centred) if square else self.Pow(centred, 2.0)
        deviation = self.Sqrt(self.Add(self.ReduceMean(squares, axes=[-1]), epsilon))
        scaled = self.Mul(self.Div(centred, deviation), self.uniform(0.5, 1.5, WIDTH))
        return self.Add(scaled, self.normal(WIDTH, scale=0.1))

    def finish(self, *outputs):
        """The case, with outputs declared as onnxruntime finds them."""
        case = self.case(*outputs, infer=False)
        case.model.functions.extend(vars(self).get("functions", []))
        for declared, value in zip(case.model.graph.output, case.onnxruntime(), strict=True):
            element = helper.np_dtype_to_tensor_dtype(value.dtype)
            declared.type.CopyFrom(helper.make_tensor_type_proto(element, [None] * value.ndim))
        return case


def trap(opset=17, dtypes=("fp16", "bf16")):
    def register(build):
        TRAPS.extend(pytest.param(build, opset, d, id=f"{build.__name__}-{d}") for d in dtypes)

    return register


def typed(name, element=FLOAT, dims=(ROWS, WIDTH)):
    return helper.make_tensor_value_info(name, element, dims)


def body(child, inputs, outputs):
    graph = child.body()
    graph.input.extend(inputs)
    graph.output.extend(outputs)
    return graph


def loop_body(child, inputs, outputs):
    header = [typed("step", TensorProto.INT64, []), typed("go", TensorProto.BOOL, [])]
    go_on = typed(child.Identity("go"), TensorProto.BOOL, [])
    return body(child, header + inputs, [go_on, *outputs])


# Operators whose types are fixed, stated in an attribute, or hidden.


@trap(opset=11)
def resize_shares_an_empty_tensor(g):
    empty = g.const(f32([]))
    return g.conv(g.Resize(g.conv(g.image()), empty, empty, i64([1, 8, 16, 16])))


@trap()
def a_scalar_is_needed_in_both_precisions(g):
    step = g.const(0.125)
    return g.dense(g.Add(g.Mul(g.dense(g.rows()), step), g.Range(0.0, 4.0, step)))


@trap()
def results_typed_by_attributes(g):
    hidden = g.dense(g.rows())
    fill = numpy_helper.from_array(f32([0.5]))
    zeros, halves = (g.ConstantOfShape(g.Shape(hidden), **a) for a in ({}, {"value": fill}))
    flags = g.Cast(g.Greater(g.rows(), 0.0), to=FLOAT)
    noise = g.Mul(g.RandomUniformLike(hidden), 0.0)
    return g.dense(g.Sum(hidden, zeros, halves, flags, noise, g.EyeLike(hidden)))


@trap()
def constants_in_every_form(g):
    weight = g.Constant(value=numpy_helper.from_array(g.normal(WIDTH, WIDTH)), outputs=["safe"])
    scaled = g.Mul(g.MatMul(g.rows(), weight), g.Constant(value_float=0.5))
    return g.dense(g.Add(scaled, g.Constant(value_floats=g.normal(WIDTH).tolist())))


@trap()
def an_unknown_operator_hides_types(g):
    hidden = g.Max(g.Gelu(g.conv(g.image()), domain="com.microsoft"), 0.1)
    return g.conv(g.Resize(hidden, None, f32([1, 1, 2, 2])))


@trap()
def a_weight_is_transposed_and_measured(g):
    weight = g.weight()
    hidden = g.MatMul(g.rows(), g.Transpose(weight))
    return g.Reshape(g.Tile(hidden, i64([4, 1])), g.Shape(weight))


@trap(opset=18)
def a_scatter_takes_the_maximum(g):
    hidden = g.dense(g.rows())
    return g.dense(g.ScatterND(hidden, i64([[0]] * ROWS), g.dense(hidden), reduction="max"))


@trap(opset=23)
def attention_heads_share_their_keys(g):
    x = g.input(g.normal(1, ROWS, WIDTH))
    query = g.Concat(g.dense(x), g.dense(x), axis=2)
    attended = g.Attention(query, g.dense(x), g.dense(x), q_num_heads=4, kv_num_heads=2)
    return g.dense(g.Reshape(attended, i64([-1, WIDTH])))


@trap()
def outputs_are_inputs_and_operands_too(g):
    x = g.rows()
    features = g.Relu(g.dense(x))
    return features, g.dense(features), x, g.Cast(features, to=FLOAT)


# Subgraphs, sequences and functions.


@trap()
def branches_capture_outer_values(g):
    x, bias, flag = g.rows(), g.const(g.normal(WIDTH)), g.input(np.array(True))
    hidden, results = g.dense(x), []
    for condition in (flag, g.Not(flag)):
        yes, no = g.child(), g.child()
        then = body(yes, [], [typed(yes.Add(yes.dense(hidden), bias))])
        otherwise = body(no, [], [typed(no.Softmax(no.Mul(x, hidden)))])
        results.append(g.If(condition, then_branch=then, else_branch=otherwise))
    return g.dense(g.Add(*results))


@trap()
def a_loop_carries_and_stacks(g):
    weight, x, inner = g.weight(), g.rows(), g.child()
    state = inner.Tanh(inner.Add(inner.MatMul("state", weight), x))
    graph = loop_body(inner, [typed("state")], [typed(state), typed(inner.Exp(state))])
    return g.Loop(i64(3), np.array(True), np.zeros((ROWS, WIDTH), "f"), body=graph, outputs=2)


@trap()
def a_scan_carries_and_slices(g):
    inner = g.child()
    state = inner.Tanh(inner.Add(inner.dense("state"), "item"))
    graph = body(inner, [typed("state"), typed("item")], [typed(state), typed(inner.Neg(state))])
    items = g.dense(g.input(g.normal(3, ROWS, WIDTH)))
    return g.Scan(g.rows(), items, body=graph, num_scan_inputs=1, outputs=2)


@trap()
def a_loop_fills_a_sequence(g):
    x, inner = g.rows(), g.child()
    longer = inner.SequenceInsert("items", inner.dense(x))
    listed = [helper.make_tensor_sequence_value_info(n, FLOAT, None) for n in ("items", longer)]
    graph = loop_body(inner, listed[:1], listed[1:])
    items = g.Loop(i64(2), np.array(True), g.SequenceEmpty(), body=graph)
    return g.dense(g.ConcatFromSequence(items, axis=0))


@trap()
def a_sequence_is_mapped(g):
    inner = g.child()
    graph = body(inner, [typed("part", dims=None)], [typed(inner.dense("part"), dims=None)])
    parts = g.SequenceMap(g.SplitToSequence(g.dense(g.rows()), i64([4, 4])), body=graph)
    return g.dense(g.Mul(g.SequenceAt(parts, i64(0)), g.SequenceAt(parts, i64(1))))


@trap()
def functions_nest_and_take_attributes(g):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    gate, layer = g.child(), g.child()
    result = gate.Mul("v", gate.Sigmoid(gate.Mul("v", gate.Constant())))
    reference = helper.make_attribute_ref("value_float", onnx.AttributeProto.FLOAT)
    reference.ref_attr_name = "slope"
    gate.proto.node[0].attribute.append(reference)
    gated = layer.Gate(layer.MatMul("x", "w"), domain="local", slope=1.702)
    g.functions = [
        helper.make_function("local", "Gate", ["v"], [result], gate.proto.node, opsets, ["slope"]),
        helper.make_function("local", "Layer", ["x", "w"], [gated], layer.proto.node, opsets),
    ]
    return g.Layer(g.Layer(g.rows(), g.weight(), domain="local"), g.weight(), domain="local")


# Constants that half cannot hold.


@trap()
def a_weight_overflows_behind_a_transpose(g):
    huge = g.Transpose(g.weight(5e5, "huge"))
    return g.dense(g.MatMul(g.Mul(g.dense(g.rows()), 1e-3), huge), gain=0.1)


@trap()
def a_weight_is_tiny(g):
    return g.dense(g.Mul(g.dense(g.rows(), gain=1e-7, stem="tiny"), 1e7))


@trap()
def an_epsilon_comes_through_a_cast(g):
    epsilon = g.Cast(g.const(np.array(1e-12)), to=FLOAT)
    zeros = g.dense(g.input(np.zeros((ROWS, WIDTH), "f")))
    return g.dense(g.Add(g.dense(g.rows()), g.Div(zeros, g.Add(g.Abs(zeros), epsilon))))


@trap()
def one_divisor_is_tiny(g):
    scales = g.uniform(0.5, 2, WIDTH)
    scales[3] = 1e-9
    weight = g.normal(WIDTH, WIDTH, scale=0.2)
    weight[:, 3] = 0
    return g.dense(g.Div(g.MatMul(g.rows(), weight), scales))


@trap()
def a_mask_multiplies_the_lowest_float(g):
    x, keep = g.rows(), g.input(f32([[1] * 6 + [0] * 2]))
    scores = g.MatMul(g.dense(x, gain=0.4), g.Transpose(g.dense(x, gain=0.4)))
    masked = g.Add(scores, g.Mul(g.Sub(1.0, keep), LOWEST))
    return g.MatMul(g.Softmax(masked), g.dense(x))


@trap()
def a_huge_fill_reaches_a_layer(g):
    filled = g.Where(g.Greater(g.rows(), 0.0), g.dense(g.rows()), -1e9)
    return g.dense(g.Tanh(g.dense(filled, gain=1e-9, stem="tiny")))


@trap()
def infinities_are_replaced_by_the_largest_float(g):
    hidden = g.dense(g.rows())
    return g.dense(g.Where(g.And(g.IsInf(hidden), g.Less(hidden, 0.0)), LOWEST, hidden))


@trap()
def an_epsilon_goes_round_a_loop(g):
    inner, epsilon = g.child(), typed("epsilon", dims=[])
    hidden = inner.Relu(inner.dense("state"))
    state = inner.dense(inner.Div(inner.Mul(hidden, hidden), inner.Add(hidden, "epsilon")))
    results = [typed(state), typed(inner.Identity("epsilon"), dims=[])]
    graph = loop_body(inner, [typed("state"), epsilon], results)
    return g.Loop(i64(2), np.array(True), g.rows(), 1e-12, body=graph, outputs=2)[0]


@trap(opset=10)
def a_bound_is_an_attribute(g):
    zeros = g.dense(g.input(np.zeros((ROWS, WIDTH), "f")))
    return g.dense(g.Add(g.dense(g.rows()), g.Div(zeros, g.Clip(zeros, min=1e-12))))


# Differences, sums and states, whose danger made-up inputs may not show.


@trap()
def a_variance_is_taken_by_a_blur(g):
    bell = np.exp(-(np.arange(-5, 6) ** 2) / 4.5)
    window = g.const(f32(np.tile(np.outer(bell, bell) / bell.sum() ** 2, (8, 1, 1, 1))))
    x = g.input(0.8 + g.normal(1, 8, 16, 16, scale=0.01))
    mean, squares = (g.Conv(v, window, group=8) for v in (x, g.Mul(x, x)))
    return g.conv(g.Mul(g.Sub(squares, g.Mul(mean, mean)), 1e4))


@trap()
def distances_to_learned_centres_are_expanded(g):
    centres = g.normal(WIDTH, WIDTH, scale=10)
    x = g.input(centres[:ROWS] + g.normal(ROWS, WIDTH, scale=0.1))
    norms = g.Add(g.ReduceSum(g.Mul(x, x), [1]), (centres**2).sum(1))
    return g.dense(g.Exp(g.Sub(g.Mul(g.MatMul(x, centres.T), 2.0), norms)))


@trap()
def odds_come_from_a_probability_near_one(g):
    p = g.Sigmoid(g.Add(g.dense(g.rows(), gain=0.1), 7.0))
    return g.dense(g.Mul(g.Div(p, g.Sub(1.0, p)), 1e-3)), g.dense(p)


@trap()
def raw_features_lie_far_from_zero(g):
    means = g.uniform(1000, 2000, WIDTH)
    x = g.input(means + g.normal(ROWS, WIDTH))
    return g.Add(g.dense(g.Add(x, -means)), g.dense(g.Sub(x, means)))


@trap()
def a_logarithm_follows_a_fourier_basis(g):
    angles = 2 * np.pi * np.outer(np.arange(128), np.arange(WIDTH)) / 128
    tone = np.sin(2 * np.pi * 5 * np.arange(128) / 128 + 1)
    frames = g.input(f32(tone + g.normal(ROWS, 128, scale=1e-4)))
    real, imaginary = (g.MatMul(frames, f32(wave(angles))) for wave in (np.cos, np.sin))
    return g.dense(g.Log(g.Add(g.Mul(real, real), g.Mul(imaginary, imaginary))))


@trap()
def a_gram_matrix_is_divided_afterwards(g):
    x = g.Relu(g.dense(g.input(g.normal(4096, WIDTH), dims=["N", WIDTH]), gain=8))
    return g.dense(g.Div(g.MatMul(g.Transpose(x), x), 4096.0))


@trap()
def a_loop_adds_small_steps(g):
    inner = g.child()
    state = inner.Add("state", inner.Mul(inner.Tanh(inner.dense("state")), 5e-4))
    steps = loop_body(inner, [typed("state")], [typed(state)])
    return g.dense(g.Loop(400, np.array(True), g.dense(g.rows()), body=steps))


@trap()
def peaks_are_found_by_equality(g):
    heat = g.Sigmoid(g.Add(g.conv(g.image()), 6.0))
    peaks = g.Equal(heat, g.MaxPool(heat, kernel_shape=[1, 2], pads=[0, 0, 0, 1]))
    return (
        g.ReduceMean(g.Cast(peaks, to=FLOAT)),
        g.conv(heat),
        g.conv(g.MaxPool(heat, kernel_shape=[1, 1])),
    )


# Ranges that the structure predicts.


@trap()
def a_layer_norm_follows_a_cast(g):
    return g.dense(g.layer_norm(g.dense(g.rows(), gain=300), 1e-5))


@trap()
def a_layer_norm_follows_nodes_that_do_nothing(g):
    hidden = g.Mul(g.Dropout(g.Identity(g.dense(g.rows(), gain=300))), 1.0)
    return g.dense(g.layer_norm(hidden, 1e-5))


@trap(opset=14)
def a_layer_norm_squares_by_multiplying(g):
    return g.dense(g.layer_norm(g.dense(g.rows(), gain=300), 1e-3, lambda x: g.Mul(x, x)))


@trap()
def a_variance_is_a_difference_of_means(g):
    x = g.dense(g.rows(), gain=300)
    mean = g.ReduceMean(x, axes=[-1])
    variance = g.Sub(g.ReduceMean(g.Mul(x, x), axes=[-1]), g.Mul(mean, mean))
    return g.dense(g.Mul(g.Sub(x, mean), g.Reciprocal(g.Sqrt(variance))))


@trap()
def a_softplus_is_spelled_out(g):
    return g.dense(g.Log(g.Add(g.Exp(g.dense(g.rows(), gain=7)), 1.0)))


# Numbers that need all their digits.


@trap()
def angles_come_from_a_product(g):
    positions = g.Cast(g.input(i64(np.arange(3001, 3001 + ROWS)[:, None])), to=FLOAT)
    angles = g.MatMul(positions, f32(1e4 ** -np.linspace(0, 1, WIDTH))[None])
    return g.dense(g.Mul(g.dense(g.rows()), g.Cos(angles)))


@trap()
def the_nearest_point_is_an_index(g):
    points = g.input(1000 + g.normal(ROWS, 4, scale=0.1))
    return g.ArgMax(g.MatMul(points, g.input(g.normal(4, 1)))), g.dense(g.rows())


@trap()
def a_subgraph_reads_a_half_weight_through_cast_like(g):
    x, weight = g.rows(), g.const(g.normal(WIDTH, WIDTH))
    wide, arm = g.CastLike(weight, x), g.child()
    body = arm.body(arm.Softmax(wide))
    return g.If(g.input(np.array(True)), then_branch=body, else_branch=body), g.MatMul(x, weight)


# On other inputs these do go wrong in a layer named safe*, and the probe rightly says so.
SAFE_ON_THEIR_OWN_DATA_ALONE = {
    "an_epsilon_comes_through_a_cast",
    "a_bound_is_an_attribute",
    "a_huge_fill_reaches_a_layer",
}


@pytest.mark.parametrize(("build", "opset", "dtype"), TRAPS)
def test_trap(build, opset, dtype):
    g = Net(opset)
    outputs = build(g)
    case = g.finish(*([outputs] if isinstance(outputs, str) else outputs))
    check_conversion(case, dtype, "--no-probe")
    if build.__name__ not in SAFE_ON_THEIR_OWN_DATA_ALONE:
        require_safe_layers_in_half(case.model, case.converted("--dtype", dtype).model, dtype)


def test_an_index_is_protected_beyond_a_half_tensor_or_one_of_unknown_type():
    g = Net()
    products = [g.MatMul(g.rows(), g.input(g.normal(WIDTH, 4))) for _ in range(2)]
    half = g.Cast(products[0], to=TensorProto.FLOAT16)
    untyped = g.Mystery(products[1], domain="custom")
    decisions = explain(g.case(g.ArgMax(half), g.ArgMax(untyped), infer=False))
    assert [decisions[product] for product in products] == [("fp32", "index")] * 2


COMPUTED_WEIGHTS = {
    "scaled": lambda g: g.Mul(g.weight(), 0.5),
    "sliced": lambda g: g.Slice(g.normal(WIDTH, 2 * WIDTH), [0], [WIDTH], [1]),
    "adapted": lambda g: g.Add(g.weight(), g.MatMul(g.normal(WIDTH, 2), g.normal(2, WIDTH))),
    "dequantised": lambda g: g.DequantizeLinear(g.normal(WIDTH, WIDTH, scale=30).astype("i1"), 0.1),
    "modulated": lambda g: g.Mul(g.weight(), g.input(g.normal(WIDTH))),
    "picked": lambda g: g.Gather(g.normal(3, WIDTH, WIDTH), g.input(i64(1))),
    "ternary": lambda g: f32(g.rng.integers(-1, 2, (WIDTH, 2 * WIDTH))),
}


@pytest.mark.parametrize("weight", COMPUTED_WEIGHTS)
def test_a_walk_stops_at_a_weight_of_any_form(weight):
    g = Net()
    scores = g.MatMul(g.rows(), COMPUTED_WEIGHTS[weight](g))
    assert explain(g.case(g.Log(g.Sigmoid(scores))), "--no-probe")[scores][0] == "fp16"


def test_a_scan_over_stacked_weights_stays_in_half():
    g = Net()
    inner = g.child()
    product = inner.MatMul("state", "weight")
    inputs = [typed("state"), typed("weight", dims=(WIDTH, WIDTH))]
    steps = body(inner, inputs, [typed(inner.Add("state", product))])
    case = g.case(g.Scan(g.rows(), g.normal(3, WIDTH, WIDTH), body=steps, num_scan_inputs=1))
    assert explain(case, "--no-probe")[product][0] == "fp16"


@pytest.mark.parametrize(
    "masked",
    [
        lambda g, s, m: g.Sub(g.Mul(s, m), g.Mul(g.Sub(1.0, m), 1e4)),
        lambda g, s, m: g.Add(g.Mul(s, m), g.Mul(g.Sub(1.0, m), -1e4)),
        lambda g, s, m: g.Sub(s, g.uniform(0, 1, ROWS, ROWS)),
    ],
)
def test_a_mask_that_is_taken_from_attention_scores_leaves_their_product_in_half(masked):
    g = Net()
    scores = g.MatMul(g.dense(g.rows()), g.Transpose(g.dense(g.rows())))
    case = g.case(g.Softmax(masked(g, scores, g.input(np.ones(ROWS, "f4")))))
    assert explain(case, "--no-probe")[scores][0] == "fp16"


def test_an_einsum_with_an_omitted_operand_converts():
    g = Net()
    case = g.case(g.Einsum(g.rows(), None, equation="ij,jk->ik"), infer=False)
    assert "Einsum" in {node.op_type for node in case.converted().model.graph.node}
