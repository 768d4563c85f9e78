"""The operators that move elements, against NumPy and onnxruntime."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from conversion import explain
from support import NEWEST_OPSET, Graph, assert_close, f32, i64, node, normal

ONE_OF_EACH_SIZE = [np.uint8, np.float16, np.float32, np.int64]
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
EVERY_TYPE = [*INTEGERS, np.bool_, np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


class Expectations(Graph):
    """Many nodes in one model, each with the exact results that it must give."""

    def __init__(self):
        super().__init__(NEWEST_OPSET)
        self.names, self.wanted = [], []

    def expect(self, want, op_type, *operands, **attributes):
        want = want if isinstance(want, list) else [np.asarray(want)]
        fed = [self.input(x) if isinstance(x, np.ndarray) else x for x in operands]
        self.op(op_type, *fed, outputs=len(want), **attributes)
        self.names += self.proto.node[-1].output
        self.wanted += want

    def check(self):
        assert self.wanted
        assert_close(self.case(*self.names).run("--threads", 3), self.wanted, rtol=0, atol=0)


def values(rng, shape, dtype=np.float32):
    return np.asarray(rng.integers(0, 2 if dtype is np.bool_ else 120, shape)).astype(dtype)


def some_shape(rng, least_rank=0):
    """Has axes of 1, odd ones and, now and then, one long enough for blocks and threads."""
    shape = rng.choice([1, 2, 3, 4, 9], rng.integers(least_rank, 5))
    if shape.size and rng.random() < 0.5:
        shape[rng.integers(shape.size)] = rng.integers(60, 150)
    return tuple(map(int, shape))


def some_tensors(rng, count, least_rank=0):
    for i in range(count):
        yield values(rng, some_shape(rng, least_rank), ONE_OF_EACH_SIZE[i % 4])


def some_axis(rng, x):
    return int(rng.integers(-x.ndim, x.ndim))


@pytest.fixture
def g():
    return Expectations()


def test_every_type_moves(g, rng):
    for dtype in EVERY_TYPE:
        x = values(rng, (9, 17), dtype)
        g.expect(x.T, "Transpose", x)
        g.expect(x[:, [3, -1]], "Gather", x, [3, -1], axis=1)
        g.expect(np.concatenate([x, x], 1), "Concat", x, x, axis=1)
        g.expect(np.pad(x, 1), "Pad", x, [1, 1, 1, 1])
        g.expect(np.triu(x), "Trilu", x)
        g.expect(np.eye(9, 17, 2, dtype), "EyeLike", x, k=2)
        g.expect(i64(np.nonzero(x)), "NonZero", x)
        value = numpy_helper.from_array(np.ones(1, dtype))
        g.expect(np.ones((5, 7), dtype), "ConstantOfShape", [5, 7], value=value)
    g.check()


def test_views(g, rng):
    x = values(rng, (2, 1, 3, 4))
    g.expect(x.reshape(2, 12), "Reshape", x, [0, -1])
    g.expect(x[:0].reshape(4, 0), "Reshape", x[:0], [4, 0], allowzero=1)
    g.expect(x[:0].reshape(0, 6), "Reshape", x[:0], [-1, 6])
    g.expect(f32(5), "Reshape", f32([[5]]), i64([]))
    g.expect(x.reshape(24, 1), "Flatten", x, axis=4)
    g.expect(f32([[5]]), "Flatten", f32(5), axis=0)
    g.expect(x[:, 0], "Squeeze", x)
    g.expect(x[None, ..., None], "Unsqueeze", x, [-1, 0])
    g.expect(i64([3]), "Shape", x, start=-2, end=3)
    g.expect(i64([]), "Shape", x, start=3, end=INT64_MIN)
    g.expect(i64(1), "Size", f32(5))
    g.check()


def test_transpose(g, rng):
    for x in some_tensors(rng, 120, least_rank=1):
        order = rng.permutation(x.ndim).tolist()
        g.expect(x.transpose(order), "Transpose", x, perm=order)
    for dtype in ONE_OF_EACH_SIZE:
        for shape in [(), (0, 3), (301, 517), (3, 20011), (20011, 3), (5, 67, 131)]:
            x = values(rng, shape, dtype)
            g.expect(x.T, "Transpose", x)
    g.check()


def test_expand_and_tile(g, rng):
    for x in some_tensors(rng, 40):
        shape = (2, *(int(rng.integers(1, 5)) if dim == 1 else dim for dim in x.shape))
        g.expect(np.broadcast_to(x, shape), "Expand", x, i64(shape))
        repeats = rng.choice([0, 1, 1, 2, 2, 2, 3, 3], x.ndim)
        g.expect(np.tile(x, repeats), "Tile", x, i64(repeats))
    x = values(rng, (2,) * 12, np.uint8)
    g.expect(np.tile(x, [2, 1] * 6), "Tile", x, [2, 1] * 6)
    g.check()


def test_slice(g, rng):
    for x in some_tensors(rng, 120, least_rank=1):
        axes = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)]
        steps = rng.choice([1, 1, 2, 3, -1, -2, INT64_MAX, INT64_MIN], axes.size)
        starts = np.where(steps > 0, *rng.choice([[0, -1], [1, INT64_MAX], [-999, 1]]))
        ends = np.where(steps > 0, *rng.choice([[-1, 0], [INT64_MAX, INT64_MIN], [3, -3]]))
        cuts = [slice(None)] * x.ndim
        for axis, *cut in zip(axes, starts, ends, steps, strict=True):
            cuts[axis] = slice(*map(int, cut))
        g.expect(x[tuple(cuts)], "Slice", x, starts, ends, axes - x.ndim, steps)
    g.check()


def test_split_and_concat(g, rng):
    for x in some_tensors(rng, 40, least_rank=1):
        axis = some_axis(rng, x)
        pieces = np.split(x, np.sort(rng.integers(0, x.shape[axis] + 1, 3)), axis)
        g.expect(pieces, "Split", x, [piece.shape[axis] for piece in pieces], axis=axis)
        g.expect(x, "Concat", *pieces, axis=axis)
    x = values(rng, 100)
    g.expect(np.split(x, range(7, 100, 7)), "Split", x, num_outputs=15)
    g.check()


def test_split_may_omit_an_output(rng):
    x = values(rng, 6)
    case = node("Split", x, i64([1, 2, 3]), outputs=["a", "", "c"])
    assert_close(case.run(), [x[:1], x[3:]])


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(g, rng, mode):
    for x in some_tensors(rng, 40, least_rank=1):
        pads = rng.choice([-1, 0, 0, 1, 2, 7], (x.ndim, 2))
        pads = np.where(np.array(x.shape)[:, None] > 2, pads, np.abs(pads))
        cuts = tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in pads)
        options = {"constant_values": 7} if mode == "constant" else {}
        want = np.pad(x[cuts], np.maximum(pads, 0), mode, **options)
        g.expect(want, "Pad", x, pads.T.ravel(), np.asarray(7, x.dtype), mode=mode)
    g.check()


def test_padding_that_keeps_nothing(g):
    g.expect(f32([0, 0, 0, 0]), "Pad", f32([1, 2, 3]), [-5, 6])
    g.expect(f32([0, 0]), "Pad", f32([1, 2, 3]), [6, -7])
    g.expect(f32([0, 0]), "Pad", f32([]), [1, 1])
    g.check()


def test_gather(g, rng):
    for x in some_tensors(rng, 40, least_rank=1):
        axis = some_axis(rng, x)
        dim = x.shape[axis]
        indices = np.asarray(rng.integers(-dim, dim, some_shape(rng)[:1]), np.int32)
        g.expect(np.take(x, indices, axis), "Gather", x, indices, axis=axis)

        indices = rng.integers(-dim, dim, [max(size - 1, 1) for size in x.shape])
        where = list(np.indices(indices.shape))
        where[axis] = indices
        g.expect(x[tuple(where)], "GatherElements", x, indices, axis=axis)

        condition = rng.random(max(dim - 1, 1)) < 0.6
        g.expect(np.compress(condition, x, axis), "Compress", x, condition, axis=axis)
        g.expect(i64(np.nonzero(x > 100)), "NonZero", x > 100)
    g.check()


@pytest.mark.parametrize(("batch_dims", "depth"), [(0, 1), (0, 4), (1, 2), (2, 1)])
def test_gather_nd(rng, batch_dims, depth):
    x = normal(rng, 3, 4, 5, 67)
    bounds = np.array(x.shape[batch_dims : batch_dims + depth])
    indices = rng.integers(-bounds, bounds, (*x.shape[:batch_dims], 9, 11, depth))
    node("GatherND", x, indices, batch_dims=batch_dims).check()


REDUCERS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@pytest.mark.parametrize("reduction", ["none", *REDUCERS])
def test_scatter_applies_repeated_indices_in_order(g, rng, reduction):
    def scattered(x, where, updates):
        result = x.copy()
        if reduction == "none":
            result[where] = updates
        else:
            REDUCERS[reduction].at(result, where, updates)
        return result

    def draw(dtype, *shape):
        return rng.integers(-100, 100, shape).astype(dtype)

    for dtype in [*INTEGERS, np.bool_, np.float32, np.float64]:
        x, rows = draw(dtype, 7, 3001), rng.integers(-7, 7, 20)
        updates = draw(dtype, 20, 3001)
        want = scattered(x, rows, updates)
        g.expect(want, "ScatterND", x, rows[:, None], updates, reduction=reduction)

        indices, updates = rng.integers(-9, 9, (5, 30)), draw(dtype, 5, 30)
        want = scattered(x, (np.arange(5)[:, None], indices), updates)
        g.expect(want, "ScatterElements", x, indices, updates, axis=1, reduction=reduction)
    g.expect(f32([1]), "ScatterElements", f32([1]), i64([]), f32([]), reduction=reduction)
    g.check()


def test_scatter_mean(g, rng):
    def means(x, where, updates):
        """In Python's integers, which neither round nor overflow."""
        sums, counts = x.astype(object), np.ones(x.shape, object)
        np.add.at(sums, where, updates.astype(object))
        np.add.at(counts, where, 1)
        return (sums // counts if x.dtype in INTEGERS else sums / counts).astype(x.dtype)

    def draw(dtype, *shape):
        if dtype not in INTEGERS:
            return rng.integers(-100, 100, shape).astype(dtype)
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    for dtype in [*INTEGERS, np.float32]:
        x, rows, updates = draw(dtype, 30, 901), rng.integers(-30, 30, 40), draw(dtype, 40, 901)
        tuples = rows[:, None].astype(np.int32)
        g.expect(means(x, rows, updates), "ScatterND", x, tuples, updates, reduction="mean")

        indices, updates = rng.integers(-9, 9, (5, 30)), draw(dtype, 5, 30)
        want = means(x, (np.arange(5)[:, None], indices), updates)
        g.expect(want, "ScatterElements", x, indices, updates, axis=1, reduction="mean")
    for dtype in [np.float16, np.float32, np.float64]:
        x = np.array([np.finfo(dtype).max, np.inf, np.inf], dtype)
        want = np.array([x[0], np.inf, np.nan], dtype)
        updates = np.array([x[0], 1, -np.inf], dtype)
        g.expect(want, "ScatterElements", x, [0, 1, 2], updates, reduction="mean")
    whole = np.zeros((2, 0), np.int64)  # a tuple of no coordinates selects everything
    g.expect(f32([3, 4]), "ScatterND", f32([1, 2]), whole, f32([[3, 4], [5, 6]]), reduction="mean")
    g.check()


def test_booleans_have_no_mean():
    x = np.array([True])
    node("ScatterElements", x, i64([0]), x, reduction="mean", opset=NEWEST_OPSET).fails("booleans")


def test_gather_nd_with_int32_indices(g, rng):
    x, indices = values(rng, (3, 4, 5)), rng.integers(-4, 4, (3, 6, 1)).astype(np.int32)
    g.expect(x[np.arange(3)[:, None], indices[..., 0]], "GatherND", x, indices, batch_dims=1)
    g.check()


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_space_to_depth_undoes_depth_to_space(g, rng, mode):
    x = values(rng, (2, 18, 5, 7))
    (image,) = node("DepthToSpace", x, blocksize=3, mode=mode).onnxruntime()
    g.expect(x, "SpaceToDepth", image, blocksize=3, mode=mode)
    g.check()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_types_of_the_newest_versions(g, dtype):
    start, limit, delta, *_ = x = np.array([1, 5120, 1, 0], dtype)
    # In half, counting would stall where adding 1 changes nothing.
    g.expect(np.arange(1, 5120).astype(dtype), "Range", *map(np.asarray, (start, limit, delta)))
    g.expect(x[[3, 0, 1]], "Unique", x)
    g.expect(x[1:3], "Compress", x, np.array([False, True, True]))
    g.expect(x[np.array([[0, 1, 0]])], "OneHot", [1], 3, x[:2])
    g.expect(x[[1, 0, 2, 3], None], "ReverseSequence", x[:, None], [2])
    g.check()


def test_converting_leaves_counting_and_telling_apart_in_fp32(rng):
    g = Graph(NEWEST_OPSET)
    steps = g.Range(0.0, g.input(f32(3000)), 1.0)
    distinct = g.Unique(g.input(f32(np.arange(3000))))
    case = g.case(*(g.MatMul(x, normal(rng, 3000, 8)) for x in (steps, distinct)))
    plan = explain(case)
    assert plan[steps][0] == plan[distinct][0] == "fp32"


def test_tensor_scatter_wraps_only_the_sequence(g, rng):
    cache, update = normal(rng, 3, 9, 5, 7), normal(rng, 3, 9, 4, 7)
    for mode, starts in [("linear", [0, 1, 1]), ("circular", [3, 14, -1])]:
        want = cache.copy()
        for batch, start in enumerate(starts):
            want[batch][:, (start + np.arange(4)) % 5] = update[batch]
        g.expect(want, "TensorScatter", cache, update, starts, mode=mode)
    g.check()


def test_top_k_is_stable(g, rng):
    for dtype in [*INTEGERS, np.float16, np.float32, np.float64]:
        x = rng.integers(-50, 50, (37, 301)).astype(dtype)
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        for axis, k, largest in [(1, 10, 1), (0, 37, 0), (1, 1, 0), (0, 0, 1)]:
            order = np.argsort(-ranks if largest else ranks, axis, "stable").take(range(k), axis)
            want = [np.take_along_axis(x, order, axis), order]
            g.expect(want, "TopK", x, [k], axis=axis, largest=largest)
    x = f32([-0.0, np.inf, 0, np.nan, -np.inf])
    g.expect([x[[3, 1, 0, 2, 4]], i64([3, 1, 0, 2, 4])], "TopK", x, [5])
    g.check()


def test_unique(g, rng):
    for dtype in [np.int8, np.uint64, np.float32]:
        x = rng.integers(-1, 1, (2, 90, 2)).astype(dtype)
        for options in [{}, {"axis": 1}, {"axis": -1}]:
            y, first, inverse, counts = np.unique(x, True, True, True, **options)
            g.expect([y, first, inverse.ravel(), counts], "Unique", x, **options)
    g.expect([f32([]), i64([])], "Unique", f32([]))
    g.check()
    node("Unique", values(rng, 500), outputs=4, sorted=0).check()


def test_range(g):
    g.expect(np.arange(5, 70001, 2), "Range", i64(5), 70001, 2)
    g.expect(i64([]), "Range", 5, 9, -1)
    g.expect(i64([INT64_MAX, -1]), "Range", INT64_MAX, INT64_MIN, INT64_MIN)
    g.expect(np.int16([9, 5, 1]), "Range", np.int16(9), np.int16(-3), np.int16(-4))
    g.expect(f32(np.arange(50000) * float(f32(0.1))), "Range", 0.0, 4999.95, 0.1)
    g.check()


def test_agrees_with_onnxruntime(rng):
    g = Graph()
    x = g.input(normal(rng, 2, 18, 21, 33))
    g.case(
        g.DepthToSpace(x, blocksize=3),
        g.DepthToSpace(x, blocksize=3, mode="CRD"),
        g.SpaceToDepth(x, blocksize=3),
        g.ReverseSequence(x, [18, 5], batch_axis=0, time_axis=1),
        g.ReverseSequence(x, [1, 2] * 9),
        g.CenterCropPad(x, [40, 14], axes=[-1, 2]),
        *(g.Trilu(x, k, upper=upper) for k in (-30, -2, 3, 40) for upper in (0, 1)),
        *(g.OneHot(rng.integers(-9, 9, (5, 6)), 7, [2.0, 3.0], axis=a) for a in (0, 1, -1)),
        g.EyeLike(np.zeros((9, 4), np.float32), k=-7, dtype=TensorProto.INT32),
    ).check()


X = np.zeros((2, 3), np.float32)
IMAGE = np.zeros((1, 6, 4, 4), np.float32)
BAD_NODES = [
    ("cannot reshape [2, 3] to [4, -1]", "Reshape", [X, [4, -1]], {}),
    ("one -1", "Reshape", [X, [-1, -1]], {}),
    ("copies dimension 2", "Reshape", [X, [1, 6, 0]], {}),
    ("too large", "Reshape", [X, [2**40, 2**40]], {}),
    ("cannot squeeze axis 0", "Squeeze", [X, [0]], {}),
    ("axis 3 is listed twice", "Unsqueeze", [X, [3, -1]], {}),
    ("axis 3 is out of range", "Flatten", [X], {"axis": 3}),
    ("'perm' lists 1 axes", "Transpose", [X], {"perm": [0]}),
    ("do not broadcast", "Expand", [X, [4]], {}),
    ("too large", "Tile", [X, [INT64_MAX, 1]], {}),
    ("must not be negative", "ConstantOfShape", [[2, -1]], {}),
    ("6 channels do not divide", "DepthToSpace", [IMAGE], {"blocksize": 2}),
    ("must be positive", "SpaceToDepth", [IMAGE], {"blocksize": 0}),
    ("length 3 is out of range for 2", "ReverseSequence", [X, [1, 3, 1]], {}),
    ("cannot join shapes [2, 3] and [3, 2]", "Concat", [X, X.T], {"axis": 0}),
    ("adds up to 3", "Split", [X, [1, 2]], {"outputs": 2}),
    ("must not be negative", "Split", [X, [3, -1]], {"outputs": 2}),
    ("step along axis 0 is 0", "Slice", [X, [0], [1], [0], [0]], {}),
    ("'ends' must have 2 elements", "Slice", [X, [0, 0], [1]], {}),
    ("remove more than axis 0", "Pad", [X, [-2, 0, -1, 0]], {}),
    ("too large", "Pad", [X, [INT64_MAX, 0, 1, 0]], {}),
    ("no elements to pad with", "Pad", [X[:0], [1, 0, 0, 0]], {"mode": "edge"}),
    ("index -4 is out of range for axis 1 of size 3", "Gather", [X, [0, -4]], {"axis": 1}),
    ("index 2 is out of range for axis 0 of size 2", "GatherElements", [X, [[2]]], {}),
    ("do not fit", "GatherElements", [X, [[0, 0, 0, 0]]], {}),
    ("index 3 is out of range for axis 1 of size 3", "GatherND", [X, [[0, 3]]], {}),
    ("do not fit", "GatherND", [X, [[0, 0, 0]]], {}),
    ("selects index 2", "Compress", [X, np.ones(3, bool)], {"axis": 0}),
    ("index 5 is out of range", "ScatterND", [X, [[5]], X[:1]], {}),
    ("'updates' must have shape [1, 3]", "ScatterND", [X, [[0]], X], {}),
    ("'updates' must have shape [1, 1]", "ScatterElements", [X, [[0]], X], {}),
    ("write index 2 is out of range", "TensorScatter", [X, X[:, :2], [0, 2]], {"axis": 1}),
    ("top 4 along axis 1 of size 3", "TopK", [X, [4]], {"outputs": 2}),
    ("'delta' must not be 0", "Range", [0, 1, 0], {}),
    ("cannot count", "Range", [f32(0), f32(np.inf), f32(1)], {}),
    ("'depth' must not be negative", "OneHot", [[0], -1, f32([0, 1])], {}),
]


@pytest.mark.parametrize(("words", "op_type", "operands", "attributes"), BAD_NODES)
def test_bad_input_is_refused(words, op_type, operands, attributes):
    node(op_type, *map(np.asarray, operands), **attributes).fails(words)
