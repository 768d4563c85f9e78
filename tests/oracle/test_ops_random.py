"""Random operators: their distributions, and that seeds alone decide their results.

Each statistical bound is one that a perfect generator would break about once in a million seeds.
"""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from support import Graph, assert_close, f32, node, normal

COUNT = 200_001
SIGMAS = 5
FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]


def assert_uniform(x):
    """Kolmogorov and Smirnov's test."""
    distance = np.abs(np.sort(x.ravel()) - (np.arange(x.size) + 0.5) / x.size).max()
    assert distance * math.sqrt(x.size) < 2.7


def assert_uncorrelated(a, b):
    assert abs(np.corrcoef(a, b)[0, 1]) * math.sqrt(a.size) < SIGMAS


def assert_frequency(hits, chance):
    assert abs(hits.mean() - chance) <= SIGMAS * math.sqrt(chance * (1 - chance) / hits.size)


def test_uniform():
    (x,) = node("RandomUniform", shape=[COUNT], low=-3.0, high=5.0, seed=1.0).run()
    assert x.dtype == np.float32
    assert_uniform((x + 3) / 8)
    for lag in [1, 2, 3, 512, 4096]:
        assert_uncorrelated(x[lag:], x[:-lag])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("low", "high"), [(0.0, 1.0), (-2.0, 0.0), (128.0, 130.0)])
def test_uniform_stays_below_high(dtype, low, high):
    like = np.zeros((100, 200), dtype)
    (x,) = node("RandomUniformLike", like, low=low, high=high, seed=2.0).run()
    assert (x.dtype, x.shape) == (like.dtype, like.shape)
    x = x.astype(np.float64)
    assert low <= x.min() < x.max() < high


def test_normal():
    like = np.zeros(COUNT, np.int8)
    attributes = {"mean": 2.0, "scale": 3.0, "seed": 3.0, "dtype": TensorProto.DOUBLE}
    (x,) = node("RandomNormalLike", like, **attributes).run()
    assert x.dtype == np.float64
    z = (x - 2) / 3
    assert_uniform((1 + np.vectorize(math.erf)(z / math.sqrt(2))) / 2)
    assert_frequency(np.abs(z) > 3, math.erfc(3 / math.sqrt(2)))
    assert_uncorrelated(z[1:], z[:-1])
    assert_uncorrelated(z[1:] ** 2, z[:-1] ** 2)


def test_bernoulli():
    chances = [0, 0.01, 0.5, 0.9, 1]
    p = np.tile(f32(chances), (40_000, 1))
    (x,) = node("Bernoulli", p, seed=4.0, dtype=TensorProto.BOOL).run()
    assert x.dtype == bool
    for column, chance in zip(x.T, chances, strict=True):
        assert_frequency(column, chance)


@pytest.mark.parametrize("dtype", [TensorProto.INT32, TensorProto.INT64])
def test_multinomial(dtype):
    chances = np.array([[0, 0.1, 0.2, 0.7, 0], [0.25, 0.25, 0, 0, 0.5], [0, 0, 0, 1, 0]])
    with np.errstate(divide="ignore"):
        logits = np.log(chances) + np.array([[1000], [-1000], [0]])
    (x,) = node("Multinomial", logits, sample_size=30_001, seed=5.0, dtype=dtype).run()
    assert (x.shape, x.itemsize) == ((3, 30_001), 4 if dtype == TensorProto.INT32 else 8)
    for (row, category), chance in np.ndenumerate(chances):
        assert_frequency(x[row] == category, chance)


@pytest.mark.parametrize("dtype", FLOATS)
def test_dropout_in_training(rng, dtype):
    x = normal(rng, 301, 101, dtype=dtype)
    y, mask = node("Dropout", x, f32(0.75), np.True_, outputs=2, seed=6).run()
    assert_frequency(mask, 0.25)
    assert_close(y, (x.astype(np.float64) * mask * 4).astype(dtype), 0, 0)
    assert_close(node("Dropout", x, f32(0.75), np.True_, seed=6).run(), [y], 0, 0)


@pytest.mark.parametrize("operands", [(), (f32(0.9),), (f32(0.9), np.False_), (f32(0), np.True_)])
def test_dropout_otherwise_changes_nothing(rng, operands):
    x = normal(rng, 5, 7, dtype=np.float16)
    assert_close(node("Dropout", x, *operands, outputs=2).run(), [x, np.ones(x.shape, bool)], 0, 0)


def test_results_do_not_depend_on_threads(rng):
    g = Graph()
    p = g.input(f32(rng.random((300, 333))))
    case = g.case(
        g.RandomUniformLike(p, seed=1.0),
        g.RandomNormal(shape=[COUNT], seed=1.0),
        g.Bernoulli(p, seed=1.0),
        g.Multinomial(p, sample_size=99, seed=1.0),
        g.Dropout(p, None, np.True_, seed=1),
    )
    assert_close(case.run("--threads", 1), case.run("--threads", 3), 0, 0)


def test_streams_are_independent():
    g = Graph()
    seeds = [{"seed": 0.0}, {"seed": 1.0}, {"seed": 1.5}, {}, {}]
    streams = g.case(*(g.RandomUniform(shape=[20_000], **seed) for seed in seeds)).run()
    for i, stream in enumerate(streams):
        for other in streams[:i]:
            assert_uncorrelated(stream, other)
            assert len(np.intersect1d(stream, other)) < 100  # so neither is the other, shifted


def test_empty_and_scalar_results():
    assert node("RandomNormal", shape=[3, 0]).run()[0].shape == (3, 0)
    assert node("RandomNormalLike", f32(0)).run()[0].shape == ()


BAD = {
    "must not be negative, but is [2, -1]": node("RandomNormal", shape=[2, -1]),
    "finite and in order": node("RandomUniform", shape=[2], low=1.0, high=0.0),
    "element 1 is 1.5": node("Bernoulli", f32([0.5, 1.5])),
    "[batch, classes]": node("Multinomial", f32([[]])),
    "'sample_size' must not be negative": node("Multinomial", f32([[0]]), sample_size=-1),
    "row 1 is no distribution": node("Multinomial", f32([[0, 0], [-np.inf, -np.inf]])),
    "ratio must lie in [0, 1)": node("Dropout", f32([1]), f32(1), np.True_),
    "ratio must be one number": node("Dropout", f32([1]), f32([]), np.True_),
}


@pytest.mark.parametrize("words", BAD)
def test_bad_input(words):
    BAD[words].fails(words)
