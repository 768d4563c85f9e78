"""oneDNN's kernels: that they run, on which weights, and that they agree with the oracles.

Sessions are strict, so that no fusion takes a node from oneDNN.
"""

import json
import os
import platform
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from support import Graph, ampc, assert_close, normal

IS_X86 = platform.machine() == "x86_64"
HAS_AVX2 = IS_X86 and " avx2" in Path("/proc/cpuinfo").read_text()
WEIGHT_TYPES = {"fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}
every_isa = pytest.mark.parametrize(
    "isa", ["ALL", "AVX512_CORE", "AVX2", "SSE41"] if IS_X86 else ["ALL"]
)


def has_every_kernel(isa):
    return HAS_AVX2 and isa != "SSE41"


def run_profiled(case, isa, folder):
    """The outputs, and the names of the kernels that made them, of which none is a reference."""
    env = {"ONEDNN_MAX_CPU_ISA": isa}
    model, inputs = case.save(folder)
    flags = ["--input", inputs, "--runs", 1, "--profile", "--json", "--strict"]
    profile = json.loads(ampc("bench", model, *flags, env=os.environ | env).stdout)["profile"]
    kernels = {entry["node"]: entry["kernel"] for entry in profile}
    assert not [name for name in kernels.values() if "ref" in name or ":any" in name]
    producers = {n.output[0]: n.name for n in case.model.graph.node}
    return case.run("--strict", env=env), [
        kernels[producers[y.name]] for y in case.model.graph.output
    ]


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


@every_isa
@pytest.mark.parametrize("weights", WEIGHT_TYPES)
def test_weights_keep_their_type(rng, tmp_path, isa, weights):
    g = Weighted(rng, WEIGHT_TYPES[weights])
    x, w = g.x, g.w
    direct = [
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
    others = [
        g.MatMul(x(9, 2000), w(2000)),
        g.Conv(x(1, 144, 9, 9), w(144, 1, 3, 3), group=144, pads=[1] * 4),
        g.Conv(x(1, 25, 13, 1), w(40, 25, 4, 1)),  # oneDNN misreads half weights for these two
        g.ConvTranspose(x(1, 25, 13, 1), w(25, 40, 4, 1)),
        g.Conv(x(2, 50, 1, 1), w(40, 50, 1, 1)),
        g.Conv(x(1, 32, 9, 9), w(32, 4, 3, 3), group=8),
        g.ConvTranspose(x(2, 24, 5, 6), w(24, 10, 3, 3), group=2, strides=[2, 2]),
    ]
    # These are held as they come, so fp32 ones need no copy.
    unpacked = [g.MatMul(w(40, 30), x(3, 30, 7)), g.MatMul(x(3, 5, 30), w(3, 30, 20))]
    case = g.case(*direct, *others, *unpacked)
    got, kernels = run_profiled(case, isa, tmp_path)
    assert_close(got, case.strict())
    if IS_X86:
        packed = kernels[: -len(unpacked)] if weights == "fp32" else kernels
        assert all(f", {weights} weights" in name for name in packed), kernels
    if has_every_kernel(isa):
        assert all(name.endswith(" weights") for name in kernels[: len(direct)]), kernels


@every_isa
def test_operands_that_are_not_constant(rng, tmp_path, isa):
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
    got, kernels = run_profiled(case, isa, tmp_path)
    assert_close(got, case.onnxruntime(), atol=1e-4)
    assert not IS_X86 or all(name.startswith("onednn") for name in kernels), kernels


@pytest.mark.parametrize("weights", WEIGHT_TYPES)
def test_transposed_convolution_to_one_channel_stays_portable(rng, tmp_path, weights):
    g = Weighted(rng, WEIGHT_TYPES[weights])
    case = g.case(g.ConvTranspose(g.x(1, 66, 20), g.w(66, 1, 64), strides=[16]))
    got, kernels = run_profiled(case, "ALL", tmp_path)
    assert_close(got, case.strict())
    assert kernels == ["portable"]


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


@every_isa
def test_layers(rng, tmp_path, isa):
    g = Graph(23)
    case = g.case(*layers(g, 3 * normal(rng, 2, 12, 15, 17) + 1, rng))
    got, kernels = run_profiled(case, isa, tmp_path)
    assert_close(got, case.onnxruntime())
    if has_every_kernel(isa):
        assert all(name.startswith("onednn") for name in kernels), kernels


@every_isa
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf, -3e38])
def test_special_values_give_what_the_portable_kernels_give(rng, isa, special):
    image = normal(rng, 2, 12, 15, 17)
    image[0, 0, 0, 3] = image[0, 5, 7, 16] = special
    image[1, 2, 4:9] = special  # whole windows and whole rows

    def run(images):
        g = Graph(23)
        results = [y for x in images for y in layers(g, x, np.random.default_rng(0))]
        return g.case(*results).run(env={"ONEDNN_MAX_CPU_ISA": isa})

    # One image alone is too small for oneDNN.
    alone = run([image[:1], image[1:]])
    half = len(alone) // 2
    wanted = [np.concatenate(pair) for pair in zip(alone[:half], alone[half:], strict=True)]
    assert_close(run([image]), wanted)
