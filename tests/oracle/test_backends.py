"""The backends: which one runs, on which weights, and that each agrees with the oracles."""

import os

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from backends import both_backends, every_backend, every_isa, has_every_fp32_kernel, switches
from support import Graph, ampc, assert_close, normal, relative_error
from training_runs import F32, SGD, Problem, mlp

WEIGHT_TYPES = {"fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}
MULTIPLIERS = "FusedMatMul", "FusedConv", "Gemm"
every_weight_type = pytest.mark.parametrize("weights", WEIGHT_TYPES)


def kernels_of(case, env):
    """The kernel of each output, from a strict run, which keeps the nodes as they are."""
    kernels = {node["node"]: node["kernel"] for node in case.profile("--strict", env=env)}
    producers = {node.output[0]: node.name for node in case.model.graph.node}
    return [kernels[producers[y.name]] for y in case.model.graph.output]


def assert_none_is_slow(kernels):
    """oneDNN's reference kernels are far slower than ampc's."""
    assert not [name for name in kernels if "ref" in name or ":any" in name]


def assert_runs_first(backend, isa, kernels):
    if backend == "default":
        assert all(name.startswith(("onednn", "ampc")) for name in kernels), kernels
    elif backend == "ampc" or has_every_fp32_kernel(isa):
        assert all(name.startswith(backend) for name in kernels), kernels


class Weighted(Graph):
    """Its weights are stored in one type and computed in fp32, so that results are not rounded."""

    def __init__(self, rng, dtype):
        super().__init__(22)
        self.rng, self.dtype = rng, dtype

    def x(self, *shape):
        return self.input(normal(self.rng, *shape))

    def w(self, *shape):
        values = (normal(self.rng, *shape) / 16).astype(self.dtype)
        if self.dtype == np.float32:
            return values
        return self.Cast(values, to=TensorProto.FLOAT)


@every_backend
@every_isa
@every_weight_type
def test_weights_keep_their_type(rng, backend, isa, weights):
    g = Weighted(rng, WEIGHT_TYPES[weights])
    x, w = g.x, g.w
    usual = [
        g.MatMul(x(1, 300), w(300, 1000)),
        g.MatMul(x(2, 19, 300), w(300, 1000)),
        g.MatMul(x(5, 70), w(1, 70, 33)),
        g.Gemm(x(9, 600), w(450, 600), normal(rng, 450), transB=1),
        g.Gemm(x(9, 60), w(60, 64), normal(rng, 1, 64)),
        g.Gemm(x(70, 9), w(70, 45), x(9, 1), transA=1, alpha=0.5, beta=-2.0),
        g.Conv(x(2, 3, 33, 35), w(20, 3, 7, 7), normal(rng, 20), strides=[2, 2], pads=[3] * 4),
        g.Conv(x(1, 40, 9, 9), w(72, 40, 1, 1)),
        g.Conv(x(1, 24, 90), w(24, 24, 5), dilations=[3], auto_pad="VALID"),
        g.Conv(x(1, 10, 5, 6, 7), w(9, 10, 3, 2, 3), pads=[1, 0, 1, 0, 1, 2]),
        g.Conv(x(1, 64, 8, 8), w(32, 32, 3, 3), group=2),
        g.ConvTranspose(x(1, 32, 20), w(32, 16, 16), normal(rng, 16), strides=[8], pads=[4, 4]),
    ]
    unusual = [
        g.MatMul(x(9, 2000), w(2000)),
        g.Conv(x(1, 144, 9, 9), w(144, 1, 3, 3), group=144, pads=[1] * 4),
        g.Conv(x(1, 25, 13, 1), w(40, 25, 4, 1)),
        g.ConvTranspose(x(1, 25, 13, 1), w(25, 40, 4, 1)),
        g.Conv(x(2, 50, 1, 1), w(40, 50, 1, 1)),
        g.Conv(x(1, 32, 9, 9), w(32, 4, 3, 3), group=8),
        g.ConvTranspose(x(2, 24, 5, 6), w(24, 10, 3, 3), group=2, strides=[2, 2]),
        g.ConvTranspose(x(1, 66, 20), w(66, 1, 64), strides=[16]),
        g.MatMul(w(40, 30), x(3, 30, 7)),
        g.MatMul(x(3, 5, 30), w(3, 30, 20)),
    ]
    case, env = g.case(*usual, *unusual), switches(backend, isa)
    want = case.strict()
    assert_close(case.run("--strict", env=env), want)
    assert_close(case.run(env=env), want)

    unfused = kernels_of(case, env)
    fused = [node["kernel"] for node in case.profile(env=env) if node["op"] in MULTIPLIERS]
    assert len(fused) == len(unfused)
    assert_none_is_slow(unfused + fused)
    assert_runs_first(backend, isa, unfused[: len(usual)])
    ending = "" if weights == "fp32" else f"{weights} weights"
    assert {name.partition(", ")[2] for name in unfused + fused} == {ending}, unfused + fused


@every_backend
@every_isa
def test_operands_that_are_not_constant(rng, backend, isa):
    g = Weighted(rng, np.float32)
    x = g.x
    case = g.case(
        g.MatMul(x(2, 3, 17, 16), x(2, 3, 16, 21)),
        g.MatMul(x(4, 1, 17, 16), x(3, 16, 21)),
        g.MatMul(x(2, 1, 3, 40, 210), x(210)),
        g.Gemm(x(30, 20), x(40, 30), x(1, 40), transA=1, transB=1),
        g.Conv(x(2, 19, 8, 8), x(21, 19, 3, 3), x(21)),
        g.ConvTranspose(x(1, 9, 6, 6), x(9, 7, 3, 3), strides=[2, 2], output_padding=[1, 1]),
    )
    env, want = switches(backend, isa), case.onnxruntime()
    assert_close(case.run("--strict", env=env), want, atol=1e-4)
    assert_close(case.run(env=env), want, atol=1e-4)
    kernels = kernels_of(case, env)
    assert_none_is_slow(kernels)
    assert_runs_first(backend, isa, kernels)


@pytest.mark.parametrize("command", ["run", "train"])
def test_an_unknown_backend_is_refused(rng, tmp_path, command):
    problem = mlp(tmp_path, rng)
    np.savez(tmp_path / "x.npz", x=problem.data["x"])
    run = ["run", problem.model, "--input", tmp_path / "x.npz", "-o", tmp_path / "y.npz"]
    arguments = run if command == "run" else problem.arguments("--quiet")
    message = ampc(*arguments, status=2, env=os.environ | switches("mkl")).stderr
    assert message.count("\n") == 1
    assert all(word in message for word in ("AMPC_BACKEND", "mkl", "onednn"))


# ---- Gradients

# An image's shape, and the filters' number, size, stride, dilation and pad. oneDNN's own kernels
# get the first two kinds wrong; the last are their nearest neighbours, which it does run.
STRIDED_POINTS = [((channels, 16, 16), 32, 1, 2, 1, 0) for channels in (1, 2, 3, 7, 15)]
STRIDED_AND_DILATED = [((4, 64), 32, 5, 2, 8, 16), ((16, 70), 16, 7, 3, 6, 18)]
NEIGHBOURS = [
    ((16, 16, 16), 32, 1, 2, 1, 0),
    ((3, 16, 16), 32, 3, 2, 1, 1),
    ((4, 64), 32, 5, 1, 8, 16),
    ((4, 64), 32, 33, 2, 1, 16),
]


def weight_gradient(x, dy, size, stride, dilation, pad):
    axes = x.ndim - 2
    padded = np.pad(x.astype(np.float64), [(0, 0)] * 2 + [(pad, pad)] * axes)
    gradient, summed = np.empty((dy.shape[1], x.shape[1], *[size] * axes)), (0, *range(2, x.ndim))
    for tap in np.ndindex(gradient.shape[2:]):
        seen = padded[:, :, *(slice(i * dilation, None, stride) for i in tap)]
        seen = seen[:, :, *map(slice, dy.shape[2:])]
        gradient[:, :, *tap] = np.tensordot(dy, seen, [summed, summed])
    return gradient


@every_isa
@pytest.mark.parametrize("threads", [1, 8])
def test_strided_and_dilated_convolutions_get_right_gradients(rng, tmp_path, isa, threads):
    """The loss is the sum of y * dy, and weights start at 0, so a step leaves their gradients."""
    g, sums, want = Graph(17), [], {}
    for (channels, *sides), filters, *window in STRIDED_POINTS + STRIDED_AND_DILATED + NEIGHBOURS:
        (size, stride, dilation, pad), axes = window, len(sides)
        positions = [(side + 2 * pad - dilation * (size - 1) - 1) // stride + 1 for side in sides]
        x, dy = normal(rng, 3, channels, *sides), normal(rng, 3, filters, *positions)
        w = g.const(np.zeros((filters, channels, *[size] * axes), np.float32))
        steps = {"strides": [stride] * axes, "dilations": [dilation] * axes}
        y = g.Conv(g.input(x), w, pads=[pad] * 2 * axes, **steps)
        sums.append(g.ReduceSum(g.Mul(y, g.input(dy)), keepdims=0))
        want[w] = weight_gradient(x, dy, *window)
    problem = Problem(tmp_path, g.case(g.Sum(*sums)).model, g.feeds, "model")
    flags = *F32, *SGD, "--lr=1", "--batch-size=3", "--threads", threads
    got = problem.train(*flags, env=switches("onednn", isa)).weights
    errors = np.array([relative_error(-got[name], gradient) for name, gradient in want.items()])
    assert (errors < 1e-5).all(), errors.round(5)


def large_batch(rng):
    """Seven images, which go in slices of four and three when they are half."""
    g = Graph(17)
    x = g.input(normal(rng, 7, 16, 110, 120) + normal(rng, 7, 16, 1, 1))
    h = g.Conv(x, g.const(normal(rng, 16, 16, 1, 1) / 4, "first"))
    h = g.Add(g.Conv(h, g.const(normal(rng, 16, 16, 3, 3) / 12, "dense"), pads=[1] * 4), h)
    return g, g.Conv(h, g.const(normal(rng, 16, 1, 3, 3) / 3, "depthwise"), group=16)


@both_backends
def test_a_large_half_batch_gives_right_results(rng, backend):
    g, y = large_batch(rng)
    case = g.case(y)
    (got,) = case.run("--dtype=fp16", "--arithmetic=half", env=switches(backend, "AVX2"))
    assert relative_error(got, case.onnxruntime()[0]) < 2e-3


@both_backends
def test_a_large_half_batch_gives_right_gradients(rng, tmp_path, backend):
    g, y = large_batch(rng)
    model = g.case(g.ReduceMean(g.Mul(y, y), keepdims=0)).model
    problem = Problem(tmp_path, model, g.feeds, "model")
    flags = *SGD, "--lr=1", "--batch-size=7", "--loss-scale=4096"
    got = problem.train(*flags, "--dtype=fp16", env=switches(backend)).weights
    want = problem.train(*flags, *F32).weights
    for start in model.graph.initializer:
        steps = (weights[start.name] - numpy_helper.to_array(start) for weights in (got, want))
        assert relative_error(*steps) < 2e-3, start.name


# ---- Operators that no backend takes


def layers(g, image, rng):
    """Every family without weights, on an image of shape [2, 12, 15, 17]."""
    x = g.input(image)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 0, 1, 1]}
    channel = normal(rng, 12), normal(rng, 12)
    return [
        g.MaxPool(x, **window),
        g.MaxPool(x, **window, ceil_mode=1),
        g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]),
        g.AveragePool(x, **window, ceil_mode=1),
        g.AveragePool(x, **window, count_include_pad=1),
        g.Softmax(x),
        g.LayerNormalization(x, normal(rng, 17), normal(rng, 17)),
        g.LayerNormalization(x, normal(rng, 1, 15, 17), axis=2, epsilon=0.5),
        g.RMSNormalization(x, normal(rng, 17)),
        g.InstanceNormalization(x, *channel),
        g.GroupNormalization(x, *channel, num_groups=3),
        g.Gelu(x),
        g.Gelu(x, approximate="tanh"),
        g.Mish(x),
    ]


@pytest.mark.parametrize("flags", [[], ["--strict"]])
def test_layers(rng, flags):
    g = Graph(23)
    g.case(*layers(g, 3 * normal(rng, 2, 12, 15, 17) + 1, rng)).check(flags=flags)


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf, -3e38])
def test_special_values_depend_on_neither_batch_nor_fusion(rng, special):
    image = normal(rng, 2, 12, 15, 17)
    image[0, 0, 0, 3] = image[0, 5, 7, 16] = special
    image[1, 2, 4:9] = special  # whole windows and whole rows

    def run(images, *flags):
        g = Graph(23)
        results = [y for x in images for y in layers(g, x, np.random.default_rng(0))]
        return g.case(*results).run(*flags)

    alone = run([image[:1], image[1:]], "--strict")
    half = len(alone) // 2
    wanted = [np.concatenate(pair) for pair in zip(alone[:half], alone[half:], strict=True)]
    assert_close(run([image]), wanted)
    assert_close(run([image], "--strict"), wanted)
    assert not np.isnan(special) or all(np.isnan(y).any() for y in wanted)


def test_normalisations_take_values_whose_squares_overflow(rng):
    g = Graph(23)
    x, channel = g.input(1e19 * normal(rng, 2, 4, 8, 8)), normal(rng, 2, 4)
    case = g.case(
        g.LayerNormalization(x, normal(rng, 8)),
        g.InstanceNormalization(x, *channel),
        g.GroupNormalization(x, *channel, num_groups=2),
    )
    assert_close(case.run(), case.run("--strict"))


def test_batch_statistics_take_values_whose_squares_overflow(rng, tmp_path):
    x, filters = normal(rng, 4, 3, 6, 6), normal(rng, 8, 3, 3, 3)

    def loss(scale, folder):
        g, ones, zeros = Graph(17), np.ones(8, np.float32), np.zeros(8, np.float32)
        y = g.BatchNormalization(g.Conv(g.input(scale * x), filters), ones, zeros, zeros, ones)
        folder.mkdir()
        model = g.case(g.ReduceMean(g.Abs(y), keepdims=0)).model
        return Problem(folder, model, g.feeds, "model").train(*F32, *SGD, "--batch-size=4").losses

    assert loss(2.0**61, tmp_path / "large") == pytest.approx(loss(1, tmp_path / "plain"), 1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_gives_no_denormals_for_a_finite_mask(axis):
    g, scores = Graph(17), np.tile(np.float32([0, -80, -100]), (20, 1))
    (got,) = g.case(g.Softmax(g.input(np.moveaxis(scores, 1, axis).copy()), axis=axis)).run()
    np.testing.assert_allclose(np.moveaxis(got, axis, 1), [[1, np.exp(-80), 0]] * 20, rtol=1e-6)
