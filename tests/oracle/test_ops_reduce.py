"""Reductions, searches and running totals, against NumPy."""

import itertools

import numpy as np
import pytest

from support import NEWEST_OPSET, Graph, assert_close, f32, i64, node, normal

REDUCTIONS = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceProd": np.prod,
    "ReduceL1": lambda x, **how: np.sum(abs(x), **how),
    "ReduceSumSquare": lambda x, **how: np.sum(x * x, **how),
    "ReduceL2": lambda x, **how: np.sqrt(np.sum(x * x, **how)),
    "ReduceLogSum": lambda x, **how: np.log(np.sum(x, **how)),
    "ReduceLogSumExp": lambda x, **how: np.log(np.sum(np.exp(x), **how)),
}
WIDE_INTEGERS = [np.int32, np.int64, np.uint32, np.uint64]


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def subsets(rank):
    return [axes for size in range(rank + 1) for axes in itertools.combinations(range(rank), size)]


def expect(g, wanted, **tolerances):
    assert_close(g.case(*wanted).run(), [np.asarray(a) for a in wanted.values()], **tolerances)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_set_of_axes(name, dtype):
    rng, g, wanted = np.random.default_rng(0), Graph(), {}
    for shape in [(), (3, 1, 37, 5), (70, 2, 530), (2, 3, 2, 3)]:
        a = np.asarray(np.exp(normal(rng, *shape, dtype=dtype) / 50))
        if "Log" not in name:
            a *= rng.choice([1, 1, 1, -1], shape)
        x = g.input(a)
        for axes in subsets(a.ndim):
            keep = int(rng.integers(2))
            given = i64([axis - a.ndim * rng.integers(2) for axis in reversed(axes)])
            y = g.op(name, x, given, keepdims=keep, noop_with_empty_axes=1)
            wanted[y] = REDUCTIONS[name](np.float64(a), axis=axes, keepdims=keep).astype(dtype)
        wanted[g.op(name, x, keepdims=0)] = REDUCTIONS[name](np.float64(a)).astype(dtype)
    expect(g, wanted, rtol=1e-6 if dtype is np.float32 else 1e-11, atol=1e-6)


@pytest.mark.parametrize("dtype", WIDE_INTEGERS)
def test_integers_wrap_and_keep_every_digit(dtype):
    rng, g, wanted = np.random.default_rng(1), Graph(), {}
    a = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (5, 71, 40), dtype) | 1
    small = rng.integers(-9 if np.iinfo(dtype).min else 0, 30, a.shape).astype(dtype)
    for axes in subsets(3)[1:]:
        for name, function in REDUCTIONS.items():
            if "Log" not in name:
                data = small if name in ("ReduceMean", "ReduceL2") else a
                wide = data.astype(np.int64) if name == "ReduceL1" and data.min() < 0 else data
                y = g.op(name, g.input(data), i64(axes))
                wanted[y] = function(wide, axis=axes, keepdims=True).astype(dtype)
    expect(g, wanted)


def test_empty_sets_give_identities():
    g = Graph()
    x = g.input(np.zeros((2, 0), np.float32))
    identities = [0, 0, -np.inf, np.inf, 1, 0, 0, 0, -np.inf, -np.inf]
    wanted = {}
    for name, identity in zip(REDUCTIONS, identities, strict=True):
        wanted[g.op(name, x, [1])] = f32([[identity]] * 2)
        wanted[g.op(name, x, [0])] = np.zeros((1, 0), np.float32)
    for dtype, low, high in [(np.int8, -128, 127), (np.uint64, 0, 2**64 - 1), (bool, 0, 1)]:
        x = g.input(np.zeros(0, dtype))
        wanted |= {g.ReduceMax(x): np.array([low], dtype), g.ReduceMin(x): np.array([high], dtype)}
    expect(g, wanted)


def test_nan_wins_wherever_it_lies():
    a = normal(np.random.default_rng(2), 101, 100)
    np.fill_diagonal(a, np.nan)
    g, wanted = Graph(), {}
    x = g.input(a)
    for axis in (0, 1):
        for name in ["ReduceMax", "ReduceMin", "ReduceLogSumExp"]:
            wanted[g.op(name, x, [axis], keepdims=0)] = REDUCTIONS[name](a, axis=axis)
        wanted[g.ArgMax(x, axis=axis, keepdims=0)] = a.argmax(axis)
        wanted[g.ArgMin(x, axis=axis, keepdims=0)] = a.argmin(axis)
    expect(g, wanted)


def test_no_overflow_on_the_way():
    x = f32([[1e3, 1e3], [-1e3, -np.inf], [np.inf, 1], [-np.inf, -np.inf]])
    want = f32([1e3 + np.log(2), -1e3, np.inf, -np.inf])
    assert_close(node("ReduceLogSumExp", x, i64([1]), keepdims=0).run(), [want])
    assert_close(node("ReduceL2", f32([3e30, 4e30])).run(), [f32([5e30])])


def test_long_sums_are_accurate_and_independent_of_threads():
    a = np.random.default_rng(3).random((500_001, 2), np.float32)
    g = Graph()
    x, wide = g.input(a), np.float64(a)
    case = g.case(g.ReduceSum(x), g.ReduceSum(x, [0]), g.CumSum(x, 0))
    want = [wide.sum(keepdims=True), wide.sum(0, keepdims=True), wide.cumsum(0)]
    got = case.run("--threads", 1)
    assert_close(got, [f32(item) for item in want], rtol=2e-7, atol=0)
    assert_close(case.run("--threads", 3), got, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.uint8, np.int64, np.uint64])
def test_searches_break_ties_as_asked(dtype):
    a = np.random.default_rng(4).integers(-20, 20, (3, 45, 600)).astype(dtype)
    g, wanted = Graph(), {}
    x = g.input(a)
    for axis, (name, find) in itertools.product(
        range(-3, 0), [("ArgMax", np.argmax), ("ArgMin", np.argmin)]
    ):
        wanted[g.op(name, x, axis=axis)] = find(a, axis, keepdims=True)
        last = g.op(name, x, axis=axis, keepdims=0, select_last_index=1)
        wanted[last] = a.shape[axis] - 1 - find(np.flip(a, axis), axis)
        if name == "ArgMax" and a.dtype.kind == "f":
            wanted[g.Hardmax(x, axis=axis)] = hot = np.zeros_like(a)
            np.put_along_axis(hot, a.argmax(axis, keepdims=True), 1, axis)
    expect(g, wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, *WIDE_INTEGERS])
def test_running_totals(dtype):
    a = np.random.default_rng(5).choice([1, 1, 1, -1, 3], (4, 9, 513)).astype(dtype)
    a = a if a.dtype.kind != "f" else np.where(a == 3, dtype(1.25), a)
    g, wanted = Graph(), {}
    x = g.input(a)
    for name, operation in [("CumSum", np.add), ("CumProd", np.multiply)]:
        for axis, exclusive, reverse in itertools.product([0, 1, -1], [0, 1], [0, 1]):
            order = slice(None, None, -1 if reverse else 1)
            totals = operation.accumulate(np.moveaxis(a, axis, 0)[order], dtype=dtype)
            if exclusive:
                totals = np.roll(totals, 1, 0)
                totals[0] = operation.identity
            y = g.op(name, x, axis, exclusive=exclusive, reverse=reverse)
            wanted[y] = np.moveaxis(totals[order], 0, axis)
    expect(g, wanted)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (node("ReduceSum", f32([1]), i64([1])), "axis 1 is out of range for rank 1"),
        (node("ReduceMax", f32([1]), i64([[0]])), "'axes' must be a vector"),
        (node("ArgMax", f32([[], []]), axis=1), "no element to choose"),
        (node("ArgMin", f32(1)), "out of range for rank 0"),
        (node("Hardmax", f32([1]), axis=-2), "axis -2 is out of range"),
        (node("CumSum", f32([1]), i64([0, 0])), "'axis' must be a scalar"),
    ],
)
def test_bad_input(case, words):
    case.fails(words)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log_cum_sum_exp(rng, dtype):
    x = normal(rng, 3, 40, 700, dtype=dtype) * 300
    x.flat[rng.integers(0, x.size, 3000)] = rng.choice([-np.inf] * 8 + [np.inf, np.nan], 3000)
    g = Graph(NEWEST_OPSET)
    fed = g.input(x)
    got = g.case(*(g.LogCumSumExp(fed, axis=axis) for axis in (0, 1, -1))).run()
    with np.errstate(invalid="ignore"):
        want = [np.logaddexp.accumulate(x.astype(float), axis).astype(dtype) for axis in range(3)]
    assert_close(got, want, rtol=4 * np.finfo(dtype).eps, atol=1e-12)


def test_log_cum_sum_exp_keeps_small_terms():
    x = f32(np.append(0, np.full(100_000, -25)))
    want = f32(np.log1p(np.arange(x.size) * np.exp(-25)))
    assert_close(node("LogCumSumExp", x, opset=NEWEST_OPSET).run(), [want], rtol=1e-6, atol=0)
    node("LogCumSumExp", f32(1), opset=NEWEST_OPSET).fails("axis 0 is out of range")


def test_logarithms_no_longer_take_integers():
    node("ReduceLogSumExp", i64([1, 2]), opset=NEWEST_OPSET).fails("int64")


NGRAMS = {
    "pool_int64s": [0, 2, 1, 1, 0, 2, 2, 0, 1, 2, 1, 1, 1],
    "ngram_counts": [0, 3, 7],
    "ngram_indexes": [3, 0, 6, 1, 5, 2, 4],
    "weights": [0.5, 1.5, 2.0, 3.0, 0.25, 7.0, 9.0],
    "min_gram_length": 1,
    "max_gram_length": 3,
    "max_skip_count": 2,
    "mode": "TFIDF",
}


@pytest.mark.parametrize(
    "change", [{}, {"mode": "IDF", "min_gram_length": 2}, {"mode": "TF", "max_gram_length": 2}]
)
def test_ngrams(rng, change):
    node("TfIdfVectorizer", rng.integers(0, 4, (3, 20)), **NGRAMS | change).check()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ngram_counts": [0, 3, 99]}, "does not divide 'pool_int64s' into 2-grams"),
        ({"ngram_indexes": [0, 1]}, "the pool has 7 n-grams"),
        ({"weights": [1.0]}, "there are 1 weights for 7 n-grams"),
    ],
)
def test_a_malformed_pool_of_ngrams(change, words):
    node("TfIdfVectorizer", np.arange(4), **NGRAMS | change).fails(words)
