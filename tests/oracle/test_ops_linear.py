"""Matrix products, convolutions, Einsum and Det. test_backends.py has their fast kernels."""

import itertools

import numpy as np
import pytest

from backends import every_backend, switches
from conversion import HALF_TYPE
from support import NEWEST_OPSET, Const, Graph, assert_close, i64, node, normal, relative_error

INTEGERS = [np.int32, np.int64, np.uint32, np.uint64]


def check(g, wanted, **tolerance):
    """Run the graph, and compare each named value with its array."""
    assert_close(g.case(*wanted).run(), list(wanted.values()), **tolerance)


def sample(rng, shape, dtype):
    if np.issubdtype(dtype, np.floating):
        return normal(rng, *shape, dtype=dtype)
    limits = np.iinfo(dtype)  # the whole range, so that sums wrap
    return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, *INTEGERS])
def test_matmul(rng, dtype):
    g, wanted = Graph(), {}
    for shapes in [
        [(7,), (7,)],
        [(7,), (3, 7, 5)],
        [(3, 5, 7), (7,)],
        [(131, 300), (300, 530)],
        [(2, 1, 9, 33), (5, 33, 17)],
        [(4, 9, 6), (1, 1, 6, 2)],
        [(3, 0), (0, 4)],
        [(0, 3, 2), (2, 4)],
    ]:
        a, b = (sample(rng, shape, dtype) for shape in shapes)
        wanted[g.MatMul(g.input(a), g.input(b))] = np.asarray(a @ b)
    check(g, wanted, atol=1e-4 if dtype == np.float32 else None)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, *INTEGERS])
def test_gemm(rng, dtype):
    g, wanted = Graph(), {}
    for i, c_shape in enumerate([(), (1,), (19,), (6, 1), (1, 19), (6, 19), None, (19,)]):
        a, b = sample(rng, (6, 11), dtype), sample(rng, (11, 19), dtype)
        c = None if c_shape is None else sample(rng, c_shape, dtype)
        turn_a, turn_b = i % 2, i // 2 % 2
        operands = g.input(a.T if turn_a else a), g.input(b.T if turn_b else b), c
        y = g.Gemm(*operands, transA=turn_a, transB=turn_b, alpha=2.0, beta=3.0)
        wanted[y] = dtype(2) * (a @ b) + (dtype(0) if c is None else np.multiply(dtype(3), c))
    check(g, wanted)


@every_backend
@pytest.mark.parametrize("flags", [[], ["--strict"]])
def test_gemm_of_any_rank(rng, backend, flags):
    g, wanted = Graph(NEWEST_OPSET), {}
    for lead, turn_a, turn_b in itertools.product([(), (9,), (1, 9), (2, 3, 9)], (0, 1), (0, 1)):
        a, b = normal(rng, *lead, 40), normal(rng, 40, 33)
        x = g.input(np.swapaxes(a, -1, -2) if turn_a and lead else a)
        for c, alpha in [(normal(rng, 33), 1.0), (normal(rng, *lead, 1), 0.5)]:
            y = g.Gemm(x, b.T if turn_b else b, c, transA=turn_a, transB=turn_b, alpha=alpha)
            row = normal(rng, 1, 33)  # which raises the rank of a vector
            wanted[g.Add(y, row)] = alpha * (a @ b) + c + row
    got = g.case(*wanted).run(*flags, env=switches(backend))
    assert_close(got, list(wanted.values()))


def test_gemm_refuses_a_bias_of_a_higher_rank(rng):
    a, b, c = normal(rng, 3), normal(rng, 3, 5), normal(rng, 1, 5)
    node("Gemm", a, Const(b), Const(c), opset=NEWEST_OPSET).fails("at least 2 dimensions")
    node("Gemm", a, b, c, opset=NEWEST_OPSET).fails("does not broadcast")


def test_gemm_truncates_integers_once():
    a, b, c = (np.array(x, np.int32) for x in ([[3], [-7]], [[1]], [1]))
    assert_close(node("Gemm", a, b, c, alpha=0.5, beta=0.5).run(), [np.int32([[2], [-3]])])


def test_gemm_ignores_c_when_beta_is_zero(rng):
    node("Gemm", normal(rng, 2, 3), normal(rng, 3, 4), np.float32([np.nan]), beta=0.0).check()


@every_backend
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_grouped_matmul(rng, backend, dtype):
    g, wanted = Graph(NEWEST_OPSET), {}
    for tokens, depth, turns in itertools.product((1, 150), (0, 70), (0, 1)):
        x, w, bias = (sample(rng, s, dtype) for s in [(tokens, depth), (6, depth, 45), (6, 45)])
        chosen = rng.choice([0, 2, 2, 2, 3, 5], (tokens, 3))
        operands = g.input(x), w.swapaxes(1, 2) if turns else w, g.input(chosen)
        products = np.einsum("mk,mskn->msn", x, w[chosen])
        wanted[g.GroupedMatMul(*operands, transB=turns)] = products
        wanted[g.GroupedMatMul(*operands, bias, transB=turns)] = products + bias[chosen]
    assert_close(g.case(*wanted).run(env=switches(backend)), list(wanted.values()))


@every_backend
@pytest.mark.parametrize(("half", "bound"), [("fp16", 1e-3), ("bf16", 8e-3)])
def test_experts_are_stored_and_read_in_half(rng, backend, half, bound):
    g = Graph(NEWEST_OPSET)
    x, chosen = g.input(normal(rng, 40, 64)), g.input(rng.integers(0, 4, (40, 2)))
    gate = g.GroupedMatMul(x, normal(rng, 4, 64, 48) / 8, chosen, normal(rng, 4, 48))
    value = g.GroupedMatMul(x, normal(rng, 4, 48, 64) / 8, chosen, transB=1)
    case = g.case(g.SwiGLU(gate, value))
    mixed = case.converted("--dtype", half)
    assert {w.data_type for w in mixed.model.graph.initializer} == {HALF_TYPE[half]}
    for flags in [[], ["--strict"], ["--arithmetic", "half"]]:
        (got,) = mixed.run(*flags, env=switches(backend))
        assert 0 < relative_error(got, case.reference()[0]) < bound


@pytest.mark.parametrize(
    ("shapes", "chosen", "words"),
    [
        ([(2, 3), (4, 3, 5)], [[0], [4]], "group index 4 is out of range for 4"),
        ([(2, 3), (4, 3, 5)], [[0], [-1]], "group index -1 is out of range"),
        ([(2, 3), (4, 3, 5)], [[0]], "group_indices must have shape [2, 1]"),
        ([(2, 3), (4, 3, 5)], [0, 0], "group_indices must have 2 dimensions"),
        ([(2, 3), (4, 5, 3)], [[0], [0]], "weights must have shape [4, 3, 3]"),
        ([(2, 3), (3, 5)], [[0], [0]], "weights must have 3 dimensions"),
        ([(3,), (4, 3, 5)], [[0]], "input must have 2 dimensions"),
        ([(2, 3), (4, 3, 5), (5,)], [[0], [0]], "bias must have shape [4, 5]"),
    ],
)
def test_bad_groups(shapes, chosen, words):
    x, weights, *bias = (np.ones(shape, np.float32) for shape in shapes)
    node("GroupedMatMul", x, weights, i64(chosen), *bias, opset=NEWEST_OPSET).fails(words)


def test_einsum_tells_capitals_apart_and_sorts_them_first(rng):
    x, y = normal(rng, 2, 3), normal(rng, 3, 4)
    assert_close(node("Einsum", x, y, equation="aA,AZ").run(), [(x @ y).T])


def test_long_products_stay_accurate():
    x = np.full(1 << 20, 0.1, np.float32)
    assert_close(node("Einsum", x, x, equation="i,i").run(), [np.asarray(np.float32(0.01 * 2**20))])


def random_convolution(rng, op):
    """Operands and attributes, on inputs that every window fits into."""
    rank, group = int(rng.integers(1, 4)), int(rng.choice([1, 1, 2, 5]))
    inputs, outputs = rng.integers(1, 7, 2)
    kernel, strides, dilations = (rng.integers(1, 4, rank) for _ in range(3))
    attributes = {"group": group, "strides": strides.tolist()}
    mode = rng.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    if mode == "NOTSET":
        attributes |= {"pads": rng.integers(0, 4, 2 * rank).tolist()}
        attributes |= {"dilations": dilations.tolist()}
        if op == "ConvTranspose":
            attributes["output_padding"] = rng.integers(0, strides).tolist()
    else:
        attributes["auto_pad"] = str(mode)
        kernel = np.maximum(kernel, strides)
    x = normal(rng, rng.integers(1, 3), group * inputs, *rng.integers(7, 12, rank))
    channels = (group * outputs, inputs) if op == "Conv" else (group * inputs, outputs)
    bias = normal(rng, group * outputs) if rng.random() < 0.7 else None
    return [x, normal(rng, *channels, *kernel), bias], attributes


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_convolutions(rng, op, dtype):
    """fp64 always runs on the portable kernel. onnxruntime judges it in fp32."""
    calls = [random_convolution(rng, op) for _ in range(60)]
    # Several chunks of positions, which end in the middle of a line.
    calls.append(([normal(rng, 2, 40, 23, 29), normal(rng, 40, 40, 3, 3)], {"pads": [1, 0, 2, 1]}))

    def case(dtype):
        g, results = Graph(22), []
        for operands, attributes in calls:
            x, *rest = (None if x is None else x.astype(dtype) for x in operands)
            results.append(g.op(op, g.input(x), *rest, **attributes))
        return g.case(*results)

    wanted = [y.astype(dtype) for y in case(np.float32).onnxruntime()]
    assert_close(case(dtype).run(), wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("output_shape", [[9, 11], [8, 10], [10, 12]])
def test_conv_transpose_output_shape(rng, output_shape):
    x, w = normal(rng, 1, 3, 4, 5), normal(rng, 3, 2, 3, 3)
    node("ConvTranspose", x, Const(w), opset=22, strides=[2, 2], output_shape=output_shape).check()


def test_conv_without_input_channels_gives_the_bias(rng):
    bias = normal(rng, 3)
    got = node("Conv", normal(rng, 2, 0, 5), normal(rng, 3, 0, 2), bias).run()
    assert_close(got, [np.broadcast_to(bias[:, None], (2, 3, 4))])


EQUATIONS = [
    ("ij->ji", (5, 7)),
    ("ij->", (5, 700)),
    ("ijk->j", (5, 7, 3)),
    ("ii", (6, 6)),
    ("iji->ij", (4, 3, 4)),
    ("...ii ->...i", (2, 3, 4, 4)),
    ("bA", (2, 3)),
    ("->", ()),
    (",i->i", (), (3,)),
    ("i,i", (300,), (300,)),
    ("i,j", (5,), (6,)),
    ("ij,ij->ij", (5, 6), (5, 6)),
    ("ij,jk", (133, 270), (270, 37)),
    ("ji,kj->ki", (270, 2), (37, 270)),
    ("ij,jk->ik", (2, 270), (270, 600)),
    ("bqhd,bkhd->bhqk", (2, 9, 3, 8), (2, 7, 3, 8)),
    ("abc,dcb->a", (2, 3, 4), (5, 4, 3)),
    ("...ij,...jk", (2, 1, 3, 4), (5, 4, 6)),
    ("i...j,j...->...i", (2, 3, 4), (4, 3)),
    ("ij,ij->i", (4, 1), (4, 6)),
    ("ij,kl,jk,lm->mi", (2, 3), (4, 5), (3, 4), (5, 6)),
    ("i,i,i->", (9,), (9,), (9,)),
    ("ij,jk", (3, 0), (0, 2)),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.uint16, np.int32, np.int64])
def test_einsum(rng, dtype):
    g, wanted = Graph(), {}
    for equation, *shapes in EQUATIONS:
        operands = [sample(rng, shape, dtype) for shape in shapes]
        y = g.Einsum(*map(g.input, operands), equation=equation)
        wanted[y] = np.asarray(np.einsum(equation, *operands))
    check(g, wanted, atol=1e-4 if dtype == np.float32 else None)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_det(rng, dtype):
    g, wanted = Graph(), {}
    singular, swap = np.ones((3, 3), dtype), np.eye(2, dtype=dtype)[::-1]
    randoms = (normal(rng, *shape, dtype=dtype) for shape in [(1, 1), (2, 300, 9, 9), (2, 0, 0)])
    for x in [singular, swap, *randoms]:
        wanted[g.Det(g.input(x))] = np.asarray(np.linalg.det(x.astype(np.float64)), dtype)
    check(g, wanted)


def test_det_survives_a_product_that_leaves_the_range():
    assert_close(node("Det", np.diag([1e200, 1e200, 1e-200, 1e-200])).run(), [np.array(1.0)])


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "words"),
    [
        ("MatMul", [(2, 3), (4, 5)], {}, "[2, 3] and [4, 5] cannot be multiplied"),
        ("MatMul", [(), (1,)], {}, "cannot be multiplied"),
        ("MatMul", [(2, 2, 3), (3, 3, 5)], {}, "do not broadcast"),
        ("Gemm", [(2, 3), (3, 5)], {"transB": 1}, "[3, 5] transposed cannot be multiplied"),
        ("Gemm", [(), (1, 5)], {}, "cannot be multiplied"),
        ("Gemm", [(2, 3), (1, 3, 5)], {}, "B must have 2 dimensions"),
        ("Gemm", [(2, 3), (3, 5), (2,)], {}, "does not broadcast"),
        ("Conv", [(1, 4), (2, 4)], {}, "at least 3"),
        ("Conv", [(1, 4, 5), (2, 3, 1)], {}, "do not fit input [1, 4, 5]"),
        ("Conv", [(1, 4, 5), (2, 4, 1)], {"group": 0}, "with group 0"),
        ("Conv", [(1, 4, 5), (3, 2, 1)], {"group": 2}, "with group 2"),
        ("Conv", [(1, 4, 5), (2, 4, 1), (3,)], {}, "bias of shape [2]"),
        ("ConvTranspose", [(1, 4, 5), (2, 4, 1)], {}, "do not fit"),
        ("Einsum", [(2, 3)], {"equation": "i"}, "names 1 axes"),
        ("Einsum", [(2, 3)], {"equation": "ii"}, "needs size 2 on axis 1"),
        ("Einsum", [(2,)], {"equation": "i,i"}, "a term for each of 1 inputs"),
        ("Einsum", [(2,), (2,)], {"equation": "i"}, "a term for each of 2 inputs"),
        ("Einsum", [(2,), (3,)], {"equation": "i,i"}, "needs size 2"),
        ("Einsum", [(2,)], {"equation": "i->j"}, "no input has"),
        ("Einsum", [(2,)], {"equation": "i->ii"}, "repeats a letter"),
        ("Einsum", [(2,)], {"equation": "i..->i"}, "malformed at '..->i'"),
        ("Einsum", [(2,)], {"equation": "i-i"}, "malformed at '-i'"),
        ("Det", [(2, 3)], {}, "square"),
    ],
)
def test_bad_input(op, shapes, attributes, words):
    node(op, *(np.ones(shape, np.float32) for shape in shapes), **attributes).fails(words)
