"""Each fusion happens where it should, and gives what the unfused graph gives.

A strict session fuses nothing. These graphs compute in fp32, so that it also rounds nothing.
"""

import math
from collections import Counter

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from support import NEWEST_OPSET, Const, Graph, assert_close, f32, node, normal, relative_error

every_weight_type = pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])


def computed(case, atol=2e-5):
    """Holds a case against its unfused self, and counts the operators that compute."""
    fp32 = "--arithmetic=fp32"  # or a CPU with bf16 units would fuse otherwise
    assert_close(case.run(fp32, "--threads", 3), case.run("--strict"), atol=atol)
    return Counter(node["op"] for node in case.profile(fp32))


class Net(Graph):
    """Its weights are stored in one type. They are too many to be computed while planning."""

    def __init__(self, rng, dtype=np.float32, opset=23):
        super().__init__(opset)
        self.rng, self.dtype = rng, dtype

    def x(self, *shape):
        return self.input(normal(self.rng, *shape))

    def v(self, *shape):
        return normal(self.rng, *shape)

    def w(self, *shape):
        values = (self.v(*shape) / math.sqrt(math.prod(shape) / max(shape))) / 4
        if self.dtype == np.float32:
            return f32(values)
        return self.Cast(values.astype(self.dtype), to=TensorProto.FLOAT)

    def conv(self, x, inputs, outputs, size=3, **attributes):
        attributes.setdefault("pads", [size // 2] * 4)
        return self.Conv(x, self.w(outputs, inputs, size, size), self.v(outputs), **attributes)

    def batch_norm(self, x, channels):
        return self.BatchNormalization(x, *self.v(3, channels), np.abs(self.v(channels)) + 0.5)


# ---- Idioms


def rotated(g, x, cos, sin, split, end=None, axis=-1):
    """`split` is a list of one number, or a value."""
    upper = g.Slice(x, split, [2**63 - 1], [axis])
    lower = g.Slice(x, [0], end or split, [axis])
    return g.Add(g.Mul(sin, g.Concat(g.Neg(upper), lower, axis=axis)), g.Mul(x, cos))


@pytest.mark.parametrize(
    ("x", "cos", "sin", "split"),
    [
        ((2, 3, 70, 64), (2, 1, 70, 64), (2, 1, 70, 64), 32),
        ((2, 70, 3, 10), (70, 1, 10), (1, 70, 1, 10), -3),
        ((70, 30), (2, 70, 1), (), 31),
        ((5000,), (5000,), (1,), 0),
        *(((70, 1), (70, 30), (30,), split) for split in (-2, -1, 0, 1, 2)),
        ((70, 1), (70, 0), (1,), 1),
    ],
)
def test_rotary_embedding(rng, x, cos, sin, split):
    g = Net(rng)
    x, cos, sin = g.x(*x), g.x(*cos), g.x(*sin)
    bound = g.input(np.array(split))
    late = rotated(g, x, cos, sin, g.Unsqueeze(bound, [0]), g.Unsqueeze(bound, [0]))
    assert computed(g.case(rotated(g, x, cos, sin, [split]), late))["FusedRotary"] == 2


def test_other_rotations_stay(rng):
    g = Net(rng)
    x, cos, sin, bounds = g.x(40, 40), g.x(40), g.x(40), [g.input(np.array([20])) for _ in range(2)]
    results = rotated(g, x, cos, sin, [20], axis=0), rotated(g, x, cos, sin, *bounds)
    assert "FusedRotary" not in computed(g.case(*results))


@pytest.mark.parametrize(("axis", "is_fused"), [(3, True), (-1, True), (2, False)])
def test_attention_whose_softmax_was_raised_from_an_old_opset(rng, axis, is_fused):
    g = Net(rng)
    scores = g.MatMul(g.x(2, 3, 40, 8), g.x(2, 3, 8, 30))
    weights = g.Reshape(g.Softmax(g.Flatten(scores, axis=axis), axis=-1), g.Shape(scores))
    assert computed(g.case(g.MatMul(weights, g.x(2, 3, 30, 8))))["FusedAttention"] == is_fused


def gelus(g, x, real=f32):
    root2, slope, bend = real(2**0.5), real((2 / math.pi) ** 0.5), real(0.044715)

    def exact():
        return g.Add(g.Erf(g.Div(x, root2)), 1.0)

    def gate(argument):
        return g.Add(1.0, g.Tanh(argument))

    return [
        g.Mul(g.Mul(x, exact()), 0.5),
        g.Mul(g.Mul(0.5, x), exact()),
        g.Mul(x, g.Mul(g.Add(g.Erf(g.Mul(x, real(0.5**0.5))), 1.0), 0.5)),
        g.Div(g.Mul(exact(), x), 2.0),
        g.Mul(g.Mul(x, 0.5), gate(g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), bend)), slope))),
        g.Mul(0.5, g.Mul(x, gate(g.Mul(slope, g.Add(g.Mul(bend, g.Mul(x, g.Mul(x, x))), x))))),
        g.Mul(g.Mul(x, 0.5), gate(g.Mul(g.Mul(x, slope), g.Add(g.Mul(g.Mul(x, bend), x), 1.0)))),
    ]


def test_gelu_in_every_spelling(rng):
    g = Net(rng)
    assert computed(g.case(*gelus(g, g.x(40, 50)))) == {"Gelu": 7}


def test_gelu_whose_constants_were_narrowed(rng):
    g = Net(rng)
    case = g.case(*gelus(g, g.x(40, 50), lambda number: f32(np.float16(number))))
    assert computed(case, atol=5e-4) == {"Gelu": 7}


def test_an_activation_of_a_scalar_gains_the_axis_of_a_constant(rng):
    g = Net(rng)
    x = g.input(f32(0.7))
    cubic = g.Mul(g.Add(x, g.Mul(g.Pow(x, f32([3])), 0.044715)), (2 / math.pi) ** 0.5)
    gates = (
        g.Add(g.Erf(g.Div(x, f32([2**0.5]))), 1.0),
        g.Add(g.Erf(g.Div(x, 2**0.5)), f32([1])),
        g.Add(g.Tanh(cubic), 1.0),
    )
    results = [g.Mul(g.Mul(x, gate), 0.5) for gate in gates]
    results.append(g.Mul(x, g.Sigmoid(g.Div(x, f32([2])))))
    assert [y.shape for y in g.case(*results).check()] == [(1,)] * 4


def test_swishes(rng):
    g = Net(rng)
    x = g.x(40, 50)
    case = g.case(
        g.Mul(x, g.Sigmoid(x)),
        g.Mul(g.Sigmoid(g.Mul(x, 1.702)), x),
        g.Mul(x, g.HardSigmoid(x, alpha=1 / 6)),
    )
    assert computed(case) == {"Swish": 2, "HardSwish": 1}


def test_near_misses_stay_as_they_are(rng):
    g = Net(rng)
    x, y = g.x(40, 50), g.x(40, 50)
    shared = g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)
    case = g.case(
        g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 1.42)), 1.0)), 0.5),
        g.Mul(g.Mul(y, g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)), 0.5),
        g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)), f32([[[0.5]]])),
        g.Mul(g.Mul(x, shared), 0.5),
        shared,
        g.Mul(y, g.Sigmoid(x)),
        g.Mul(x, g.HardSigmoid(x)),
        g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [0]), 1e-5))),
        g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Mul(y, y), [-1]), 1e-5))),
    )
    assert not {"Gelu", "Swish", "HardSwish", "FusedNorm"} & set(computed(case))


def test_normalisations(rng):
    g = Net(rng)

    def deviation(x):
        return g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), [-1]), 1e-3))

    def centered(x):
        return g.Sub(x, g.ReduceMean(x, [-1]))

    x, lone = g.input(3 * g.v(4, 30, 37) + 5), g.x(2000, 1)
    once, lone_centered = centered(x), centered(lone)
    case = g.case(
        g.Add(g.Mul(g.Div(once, deviation(once)), g.v(37)), g.v(37)),
        g.Div(centered(x), deviation(centered(x))),
        g.LayerNormalization(x, g.v(37), g.v(37), epsilon=0.1),
        g.RMSNormalization(x, g.v(37)),
        g.Mul(g.v(37), g.Mul(x, g.Reciprocal(deviation(x)))),
        g.Mul(g.Div(1.0, g.Sqrt(g.Add(1e-6, g.ReduceMean(g.Mul(x, x), [-1])))), x),
        g.Mul(g.Div(lone, deviation(lone)), g.v(5)),
        g.Add(g.Mul(g.Div(lone_centered, deviation(lone_centered)), g.v(5)), g.v(5)),
    )
    assert computed(case) == {"FusedNorm": 8}


# ---- Chains


def test_chains_broadcast_as_their_parts_do(rng):
    g = Net(rng)
    outputs = []
    for shape in [(3, 70, 37), (2, 45, 128), (2, 9, 600), (5, 1000, 3)]:
        a, b, c = shape
        x = g.Add(g.x(*shape), g.x(a, 1, c))
        snake = g.Add(x, g.Div(g.Pow(g.Sin(g.Mul(x, g.x(c))), 2.0), g.Exp(g.x(b, 1))))
        gated = g.Mul(g.Sigmoid(g.Neg(g.x(a, 1, c))), g.Max(g.x(b, c), g.Tanh(g.x(*shape))))
        outputs += [snake, g.Clip(g.Elu(gated, alpha=0.3), None, g.Abs(g.x(1, 1, 1, 1)))]
    assert computed(g.case(*outputs)) == {"FusedElementwise": 8}


def test_chains_keep_what_is_not_finite(rng):
    g = Net(rng, opset=24)
    values = 8 * g.v(2000)
    values[:7] = np.nan, np.inf, -np.inf, 3e38, -3e38, -90, -13.5
    x = g.Neg(g.input(-values))
    activations = [g.Relu, g.Gelu, lambda y: g.Gelu(y, approximate="tanh"), g.HardSwish, g.Swish]
    case = g.case(x, *(f(g.Mul(x, 1.0)) for f in activations))
    assert computed(case, atol=1e-6) == {"Neg": 1, "FusedElementwise": 5}
    for y in case.run()[1:]:
        assert not ((y != 0) & (abs(y) < np.finfo(np.float32).tiny)).any()


def test_chains_end_where_they_must(rng):
    g = Net(rng)
    long = wide = g.x(40, 50)
    for _ in range(15):
        long = g.Tanh(long)
    for _ in range(9):
        wide = g.Add(wide, g.x(40, 50))
    wanted, measured = g.Abs(g.x(40, 50)), g.Neg(g.x(40, 50))
    case = g.case(
        long,
        wide,
        g.Sqrt(wanted),
        wanted,
        g.Exp(measured),
        g.Shape(measured),
        g.Neg(g.Sum(long, wide, wanted)),
        g.Pow(g.Abs(g.x(1)), g.Neg(g.input(f32([-2])))),
        g.Pow(g.Abs(g.x(40, 50)), g.Neg(g.input(f32([-2])))),
    )
    assert computed(case) == {"FusedElementwise": 7, "Abs": 1, "Sqrt": 1, "Sum": 1, "Neg": 1}


def test_a_chain_with_more_operands_than_fit_at_once(rng):
    """Each small operand is read twice: as it is, and through a function."""
    g = Net(rng)
    y = g.x(40, 50)
    for _ in range(4):
        small = g.x(50)
        y = g.Mul(g.Add(y, small), g.Tanh(small))
    assert computed(g.case(y)) == {"FusedElementwise": 1}


# ---- Attention


def heads(g, *shape, perm=(0, 2, 1, 3)):
    return g.Transpose(g.x(*shape), perm=perm)


def keys(g, *shape):
    return heads(g, *shape, perm=[0, 2, 3, 1])


@pytest.mark.parametrize(("queries", "count"), [(1, 40), (7, 33), (150, 150), (50, 1500)])
def test_attention_of_each_exporter(rng, queries, count):
    g = Net(rng)
    hidden = np.where(rng.random((2, 1, queries, count)) < 0.3, -np.inf, 0)
    hidden[1, 0, 0] = -np.inf
    mask = g.input(f32(hidden))

    def operands():
        return heads(g, 2, queries, 3, 200), keys(g, 2, count, 3, 200), heads(g, 2, count, 3, 190)

    q, k, v = operands()
    weights = g.Softmax(g.Add(g.Div(g.MatMul(q, k), 14.0), mask))
    eager = g.Transpose(g.MatMul(weights, v), perm=[0, 2, 1, 3])
    q, k, v = operands()
    weights = g.Softmax(g.Add(mask, g.MatMul(g.Mul(q, 0.25), g.Mul(k, 0.25))))
    guarded = g.MatMul(g.Where(g.IsNaN(weights), 0.0, weights), v)
    assert computed(g.case(eager, guarded)) == {"FusedAttention": 2}


def test_attention_broadcasts_as_its_parts_do(rng):
    g = Net(rng)

    def attend(q, k, v, mask=None):
        scores = g.MatMul(q, k)
        return g.MatMul(g.Softmax(g.Add(scores, g.x(*mask)) if mask is not None else scores), v)

    case = g.case(
        attend(g.x(9, 8), g.x(8, 11), g.x(11, 130)),
        attend(g.x(2, 4, 9, 8), g.x(2, 1, 8, 11), g.x(11, 20), (11,)),
        attend(g.x(9, 8), g.x(3, 8, 11), g.x(2, 1, 11, 20), (5, 1, 1, 9, 1)),
        attend(g.x(1, 8), g.x(8, 1), g.x(11, 130), (9, 11)),
        attend(g.x(130, 9, 8), g.x(8, 11), g.x(11), ()),
        attend(g.x(90, 0), g.x(0, 11), g.x(11, 20)),
        attend(g.x(90, 8), g.x(8, 0), g.x(0, 20)),
        g.Transpose(
            attend(g.x(6, 9, 8), g.x(8, 11), heads(g, 20, 11, perm=[1, 0])), perm=[2, 0, 1]
        ),
    )
    assert computed(case) == {"FusedAttention": 8}


def test_attention_whose_weights_are_wanted_or_query_is_a_vector_stays(rng):
    g = Net(rng)
    weights = g.Softmax(g.MatMul(g.x(9, 8), g.x(8, 11)))
    case = g.case(
        g.MatMul(weights, g.x(11, 5)),
        weights,
        g.MatMul(g.Softmax(g.MatMul(g.x(8), g.x(3, 8, 11))), g.x(3, 11, 5)),
        g.MatMul(g.Softmax(g.MatMul(g.x(9, 8), g.x(8, 11)), axis=0), g.x(11, 5)),
    )
    assert "FusedAttention" not in computed(case)


def test_shapes_of_fused_values_stay_known(rng):
    g = Net(rng)
    q, k, v = heads(g, 2, 30, 3, 16), keys(g, 2, 40, 3, 16), heads(g, 2, 40, 3, 16)
    scores = g.MatMul(q, k)
    result = g.MatMul(g.Softmax(scores), v)
    turned = g.Transpose(result, perm=[0, 2, 1, 3])
    case = g.case(turned, *map(g.Shape, (q, k, scores, result)))
    assert computed(case) == {"FusedAttention": 1}


# ---- Layers


@every_weight_type
def test_products_absorb_their_epilogues(rng, dtype):
    g = Net(rng, dtype)
    x, shared = g.x(3, 50, 70), g.w(70, 45)
    case = g.case(
        g.MatMul(g.x(70), g.w(70, 2500)),
        g.Gelu(g.Add(g.v(45), g.MatMul(x, shared))),
        g.Add(g.x(3, 50, 45), g.Mul(g.Add(g.MatMul(x, shared), g.v(45)), 0.3)),
        g.LeakyRelu(g.Clip(g.Add(g.MatMul(x, g.w(70, 32)), g.x(3, 50, 32)), -0.5, 2.0), alpha=0.3),
        g.Clip(g.MatMul(x, g.w(70, 16)), None, 0.5),
        g.Relu(g.Gemm(g.x(9, 600), g.w(450, 600), g.v(1, 450), transB=1, beta=-2.0)),
        g.Gemm(g.x(40, 70), shared, 3.0),
        g.Gemm(g.x(40, 45), shared, transB=1),
        g.Tanh(g.Relu(g.Add(g.MatMul(x, shared), g.x(50, 1)))),
        g.Relu(g.Add(g.MatMul(g.x(1, 70), shared), g.x(2, 30, 45))),
        g.Add(g.MatMul(g.x(40, 70), shared), g.v(1, 1, 45)),
    )
    assert computed(case, atol=1e-4) == {"FusedMatMul": 11}


@every_weight_type
def test_a_gemm_with_a_factor_stays(rng, dtype):
    g = Net(rng, dtype)
    y = g.Gemm(g.x(9, 600), g.w(450, 600), g.v(1, 450), transB=1, alpha=0.5, beta=-2.0)
    assert computed(g.case(g.Relu(y)), atol=1e-4) == {"Gemm": 1, "Relu": 1}


def test_a_layer_keeps_the_order_of_its_users(rng):
    g = Net(rng)
    x, wanted = g.x(40, 70), g.MatMul(g.x(40, 70), g.w(70, 45))
    case = g.case(
        g.Add(g.Relu(g.MatMul(x, g.w(70, 45))), g.v(45)),
        g.Mul(g.Add(g.MatMul(x, g.w(70, 45)), g.x(40, 45)), g.v(45)),
        g.Relu(g.Sigmoid(g.MatMul(x, g.w(70, 45)))),
        g.Mul(g.MatMul(x, g.w(70, 45)), np.inf),
        g.Abs(wanted),
        wanted,
    )
    assert computed(case) == {"FusedMatMul": 5, "Add": 1, "Mul": 2, "Relu": 1, "Abs": 1}


@every_weight_type
def test_convolutions_of_any_window(rng, dtype):
    g = Net(rng, dtype)
    outputs = []
    for number in range(40):
        axes, channels = 1 + number % 2, int(rng.choice([1, 3, 20, 32, 43, 70]))
        is_depthwise = number % 4 > 1 and channels >= 32
        kernel, dilations = rng.integers(1, 5, axes), rng.choice([1, 1, 2], axes)
        filters = channels if is_depthwise else int(rng.choice([4, 16, 24, 50]))
        outputs.append(
            g.Conv(
                g.x(2, channels, *rng.integers(7, 20, axes)),
                g.w(filters, 1 if is_depthwise else channels, *kernel),
                g.v(filters) if number % 3 else None,
                group=channels if is_depthwise else 1,
                strides=rng.integers(1, 4, axes).tolist(),
                dilations=dilations.tolist(),
                pads=rng.integers(0, 5, 2 * axes).tolist(),
            )
        )
    assert computed(g.case(*outputs), atol=1e-4)["FusedConv"] == 40


@every_weight_type
def test_wide_three_by_three_convolutions(rng, dtype):
    """ampc's own kernel takes these by Winograd's method."""
    g = Net(rng, dtype)
    case = g.case(
        g.Relu(g.Add(g.conv(g.x(1, 32, 7, 7), 32, 40), g.x(1, 40, 7, 7))),
        g.Gelu(g.batch_norm(g.conv(g.x(3, 37, 21, 16), 37, 32, pads=[0, 3, 1, 0]), 32)),
        g.conv(g.x(2, 150, 9, 10), 150, 72, pads=[0] * 4),
    )
    assert computed(case, atol=3e-4)["FusedConv"] == 3


def test_large_tiles_are_accurate_on_any_number_of_threads(rng):
    g = Net(rng)
    case = g.case(
        g.conv(g.x(1, 64, 45, 50), 64, 40),
        g.Conv(g.x(2, 48, 1500), g.w(48, 48, 11), dilations=[3], pads=[30, 0]),
        g.Conv(g.x(1, 64, 999), g.w(64, 64, 3)),
    )
    own = {"AMPC_BACKEND": "ampc"}
    got = case.run("--threads", 1, env=own)
    assert_close(case.run("--threads", 5, env=own), got, rtol=0, atol=0)
    for y, wanted in zip(got, case.onnxruntime(), strict=True):
        assert relative_error(y, wanted) < 1e-6


@every_weight_type
def test_expansions_join_their_depthwise_convolutions(rng, dtype):
    """The images are large enough to take several bands."""
    g = Net(rng, dtype)
    endings = [lambda x: x, g.Relu, lambda x: g.Clip(x, 0.0, 0.5), lambda x: g.Elu(x, alpha=0.3)]
    outputs = []
    for number in range(16):
        axes, end = 2 - (number % 5 == 0), endings[number % 4]
        inputs, channels = int(rng.choice([3, 16, 48])), int(rng.choice([32, 75, 200]))
        x = g.x(1 + number % 3, inputs, *rng.integers(9, 70, axes))
        wide = g.batch_norm(g.Conv(x, g.w(channels, inputs, *[1] * axes)), channels)
        narrow = g.Conv(
            end(wide),
            g.w(channels, 1, *rng.integers(1, 6, axes)),
            g.v(channels),
            group=channels,
            strides=rng.integers(1, 4, axes).tolist(),
            dilations=rng.choice([1, 1, 2], axes).tolist(),
            pads=rng.integers(0, 9, 2 * axes).tolist(),
        )
        outputs.append(end(narrow))
    counts = computed(g.case(*outputs), atol=1e-4)
    assert counts["FusedExpandingConv"] == 16 and "FusedConv" not in counts


def test_other_pairs_of_convolutions_stay_apart(rng):
    g = Net(rng)
    x = g.x(2, 8, 12, 12)
    wanted = g.conv(x, 8, 32, 1)

    def depthwise(wide):
        return g.conv(wide, 1, 32, group=32)

    case = g.case(
        depthwise(g.Relu(g.conv(x, 8, 32, 1))),
        g.Relu(depthwise(g.conv(x, 8, 32, 1))),
        g.Elu(depthwise(g.Elu(g.conv(x, 8, 32, 1), alpha=0.5)), alpha=0.3),
        g.Tanh(depthwise(g.Sigmoid(g.conv(x, 8, 32, 1)))),
        g.Add(depthwise(g.conv(x, 8, 32, 1)), wanted),
        depthwise(g.Add(g.conv(x, 8, 32, 1), wanted)),
        depthwise(g.conv(x, 8, 32, 3, pads=[0] * 4)),
        depthwise(g.conv(x, 8, 32, 1, strides=[1, 2])),
        depthwise(g.conv(x, 8, 32, 1, pads=[0, 0, 1, 0])),
        depthwise(wanted),
        wanted,
    )
    counts = computed(case, atol=1e-4)
    assert counts["FusedConv"] == 20 and "FusedExpandingConv" not in counts


def test_an_expansion_refuses_other_channels(rng):
    g = Net(rng)
    g.Conv(g.conv(g.x(1, 5, 9, 9), 8, 32, 1), g.w(32, 1, 3, 3), group=32, outputs=["y"])
    g.case("y", infer=False).fails("weights [32, 8, 1, 1] do not fit input [1, 5, 9, 9]")


def test_pooling_with_the_channels_last(rng):
    g = Net(rng)
    image = g.v(2, 43, 15, 17)
    image[0, :, 3, 4], image[1, :, 5:9, 5:9] = np.nan, -np.inf
    x = g.Conv(g.input(image), np.ones((43, 1, 1, 1), "f"), group=43)
    window = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 1, 1]}
    case = g.case(
        g.MaxPool(x, **window),
        g.MaxPool(x, **window, ceil_mode=1, dilations=[2, 2]),
        g.AveragePool(x, **window, ceil_mode=1),
        g.AveragePool(x, **window, ceil_mode=1, count_include_pad=1),
        g.AveragePool(x, kernel_shape=[2, 2], pads=[3, 3, 3, 3]),
        g.AveragePool(x, kernel_shape=[4, 4], auto_pad="SAME_LOWER", strides=[2, 2]),
    )
    counts = computed(case)
    assert (counts["FusedMaxPool"], counts["FusedAveragePool"]) == (2, 4)


@every_weight_type
def test_a_cnn_keeps_one_layout(rng, dtype):
    g = Net(rng, dtype)
    stem = g.Relu(g.batch_norm(g.conv(g.x(2, 3, 40, 36), 3, 24, 7, strides=[2, 2]), 24))
    x = g.MaxPool(stem, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = g.Clip(g.conv(g.conv(x, 24, 48, 1), 1, 48, group=48), 0.0, 6.0)
    y = g.Mul(y, g.Sigmoid(g.conv(g.GlobalAveragePool(y), 48, 48, 1)))
    x = g.Relu(g.Add(g.batch_norm(g.conv(y, 48, 24, 1), 24), x))
    x = g.Concat(g.Resize(x, None, [1.0, 1.0, 2.0, 2.0], mode="linear"), stem, axis=1)
    left, right = g.Split(x, [8, 40], outputs=2, axis=-3)
    x = g.PRelu(
        g.Pad(g.batch_norm(right, 40), [0, 0, 1, 2, 0, 0, 0, 1], mode="edge"), g.v(40, 1, 1)
    )
    case = g.case(
        g.ReduceMean(g.conv(x, 40, 16), [-1, 2], keepdims=0),
        g.MatMul(g.Transpose(left, perm=[0, 2, 3, 1]), g.w(8, 8)),
        g.Shape(stem),
    )
    counts = computed(case, atol=2e-3)
    assert counts["Transpose"] == 1
    assert not {"Conv", "BatchNormalization", "Relu", "Clip", "Sigmoid"} & set(counts)


def exported_group_norm(g, x, groups, shape, **attributes):
    grouped = g.Reshape(x, [0, groups, -1])
    return g.Reshape(g.InstanceNormalization(grouped, *g.v(2, groups)), shape, **attributes)


def test_a_u_net_keeps_one_layout(rng):
    g = Net(rng)
    x = skip = g.conv(g.x(2, 3, 13, 18), 3, 24)
    x = exported_group_norm(g, x, 4, g.Shape(x))
    x = g.Add(g.Mul(x, g.v(24, 1, 1)), g.v(24, 1, 1))
    time = g.Unsqueeze(g.Gemm(g.x(2, 30), g.w(30, 20)), [2, 3])
    x = g.Add(g.conv(g.Mul(x, g.Sigmoid(x)), 24, 20), time)
    x = exported_group_norm(g, x, 2, [2, 20, 13, 18], allowzero=1)
    x = g.GroupNormalization(g.Add(x, 300.0), *g.v(2, 20), num_groups=5)
    x = g.Concat(g.x(2, 1, 13, 18), g.Slice(skip, [-2], [3], [1], [-3]), x, axis=1)
    x = g.Mul(g.InstanceNormalization(x, *g.v(2, 28)), g.ReduceMax(x, [1]))
    x = g.Transpose(g.MatMul(g.Transpose(x, perm=[0, 2, 3, 1]), g.w(28, 24)), perm=[0, 3, 1, 2])
    x = g.Add(g.Mul(x, g.v(24, 1, 1)), skip)
    counts = computed(g.case(g.conv(g.Mul(x, g.x(13, 1)), 24, 8)), atol=1e-3)
    assert counts["FusedGroupNorm"] == 4
    assert counts["Transpose"] == 5  # of the three inputs, the time and the result


def test_norms_between_other_shapes(rng):
    g = Net(rng)
    x = g.conv(g.x(2, 3, 12, 10), 3, 6)
    huge = g.Mul(x, 1e25)
    case = g.case(
        exported_group_norm(g, x, 4, g.Shape(x)),
        exported_group_norm(g, x, 3, [2, 12, 6, 10]),
        exported_group_norm(g, x, 3, [0, 0, -1, 5]),
        g.Reshape(g.InstanceNormalization(g.Reshape(x, [4, 3, -1]), *g.v(2, 3)), g.Shape(x)),
        g.InstanceNormalization(huge, *g.v(2, 6)),
        exported_group_norm(g, x, 3, [2, -1]),
    )
    counts = computed(case)
    assert (counts["FusedGroupNorm"], counts["FusedChannelNorm"]) == (5, 1)


def test_other_operators_get_the_channels_first(rng):
    g = Net(rng)
    x = g.conv(g.x(2, 8, 9, 10), 8, 10)
    case = g.case(
        g.Add(x, g.x(10)),
        g.Mul(x, g.v(10)),
        g.Add(x, g.v(1, 1, 1, 1, 1)),
        g.Concat(x, g.x(2, 3, 9, 10), axis=1),
        g.Softmax(x, axis=1),
        g.ReduceMean(x, [1, 2]),
        g.Transpose(x, perm=[3, 1, 0, 2]),
        g.Transpose(x, perm=[0, 2, 3, 1]),
        g.Greater(x, 0.0),
        *g.MaxPool(x, kernel_shape=[2, 2], outputs=2),
        x,
    )
    assert computed(case)["FusedConv"] == 1


def test_grouped_and_transposed_convolutions_keep_the_layout(rng):
    g = Net(rng)
    x = g.Relu(g.conv(g.conv(g.x(2, 8, 9, 10), 8, 10), 5, 8, group=2))
    x = g.Relu(g.ConvTranspose(x, g.w(8, 6, 3, 3), g.v(6), strides=[2, 2]))
    assert computed(g.case(x)) == {"FusedConv": 3, "Transpose": 2}


def test_layers_in_a_loop_share_outer_weights(rng):
    g = Net(rng)
    weights, outer = g.const(g.w(8, 8, 3, 3) / 4), g.x(1, 8, 12, 12)
    first = g.Conv(outer, weights, pads=[1] * 4)
    body = g.child()
    body.input(np.int64(0))
    going, state = body.input(np.bool_(True)), body.input(g.v(1, 8, 12, 12))
    step = body.Relu(body.Add(body.Conv(state, weights, pads=[1] * 4), first))
    case = g.case(g.Loop(3, None, first, body=body.body(body.Identity(going), step)))
    counts = computed(case, atol=1e-4)
    assert counts["FusedConv"] == 2 and "Relu" not in counts


def test_errors_speak_of_the_model(rng):
    g = Net(rng)
    g.Conv(g.x(1, 5, 9, 9), g.w(8, 3, 3, 3), name="stem", outputs=["y"])
    message = g.case("y", infer=False).fails("weights [8, 3, 3, 3] do not fit input [1, 5, 9, 9]")
    assert "'stem'" in message


def test_gated_units_after_convolutions(rng):
    g = Graph(NEWEST_OPSET)
    x = g.input(normal(rng, 1, 3, 5, 5))
    gate, value = (g.Conv(x, normal(rng, 8, 3, 3, 3)) for _ in range(2))
    pixel = g.Conv(g.GeGLU(gate, value), normal(rng, 4, 8, 3, 3) / 200)
    g.case(g.SwiGLU(pixel, normal(rng, 1, 4, 1, 1))).check("reference")


def test_a_convolved_mask_keeps_its_exact_counts():
    mask = np.ones((1, 64, 32, 32), np.float32)
    for has_holes in (False, True):
        mask[..., 7:22, 9:26] = not has_holes
        case = node("Conv", mask, Const(np.ones((64, 64, 3, 3), np.float32)), pads=[1] * 4)
        case.check(rtol=0, atol=0)


@pytest.mark.parametrize("window", [(7,), (11,), (3, 3)])
@pytest.mark.parametrize("later", [0, 1e9])
def test_a_convolution_leaks_nothing_into_silence_or_from_a_loud_part(rng, window, later):
    x = normal(rng, 1, 64, *([802] if len(window) == 1 else [32, 34]))
    x[..., x.shape[-1] // 2 :] *= later
    case = node("Conv", x, Const(normal(rng, 64, 64, *window) / 24))
    (got,), (want,) = case.run(), case.onnxruntime()
    np.testing.assert_array_equal(got == 0, want == 0)
    quiet = x.shape[-1] // 2 - window[-1] + 1
    assert_close(got[..., :quiet], want[..., :quiet])


def test_an_axis_that_a_reduction_lists_twice_goes_once(rng):
    g = Graph()
    image = g.Conv(g.input(normal(rng, 1, 4, 4, 4)), normal(rng, 4, 4, 1, 1))
    row = g.ReduceSum(g.input(normal(rng, 4, 4)), [0, -2], keepdims=0)
    g.case(g.Mul(image, row)).check()


def test_a_computed_scale_that_may_be_large_stays_on_the_keys(rng):
    g = Graph()
    q, k, v = (g.input((size * normal(rng, 1, 12, 12)).astype("f2")) for size in (3000, 1e-4, 1))
    keys = g.Mul(g.Transpose(k, perm=[0, 2, 1]), g.Abs(g.input(np.array(100, "f2"))))
    case = g.case(g.MatMul(g.Softmax(g.MatMul(q, keys)), v))
    assert np.isfinite(case.run("--arithmetic", "half")[0]).all()
