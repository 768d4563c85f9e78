"""What running and training may use: stack, generated code and memory."""

import os
import resource
import sys

import numpy as np
import onnx
import pytest

from backends import HAS_AVX2, switches
from installation import call
from networks import Network, cnn, decoder, regression, transformer
from support import IS_SANITIZED, ampc, normal, peak_megabytes
from training_runs import SGD, Problem

pytestmark = pytest.mark.skipif(IS_SANITIZED, reason="the sanitizers take stack and memory too")

HALF = "--dtype=bf16", "--arithmetic=half"


def limit_stack():
    resource.setrlimit(resource.RLIMIT_STACK, (128 << 10, 128 << 10))


@pytest.mark.parametrize("network", [transformer, decoder, cnn])
@pytest.mark.parametrize(
    ("backend", "flags"),
    [("ampc", ["--dtype=fp16"]), ("onednn", ["--policy=f32"]), ("default", HALF)],
)
def test_everything_runs_on_a_stack_of_128_kb(tmp_path, rng, network, backend, flags):
    case = network(rng)
    model, inputs = case.save(tmp_path / "run")
    problem = regression(tmp_path, rng, case)
    env = os.environ | switches(backend) | {"OMP_STACKSIZE": "128K"}
    for command in ["run", model, "--input", inputs, "-o", tmp_path / "y"], problem.arguments():
        ampc(*command, *flags, "--threads=2", env=env, preexec_fn=limit_stack)


# ---- Generated code

EVERY_LENGTH = """
import sys
import ampc, numpy as np

model, dtype, arithmetic, count = sys.argv[1:]
session = ampc.Session(model, dtype=dtype, arithmetic=arithmetic, threads=1)
for length in range(1, int(count) + 1):
    feeds = {"ids": np.zeros((1, length), np.int64), "signal": np.ones((1, 16, length), "f")}
    feeds["spectrogram"] = np.ones((1, 16, length, 3), "f")
    print("length", length, flush=True)
    session.run(feeds)
"""


@pytest.mark.skipif(not HAS_AVX2, reason="oneDNN may leave this work to ampc")
@pytest.mark.parametrize("arithmetic", ["fp32", "half"])
def test_new_lengths_seldom_generate_code(tmp_path, rng, site, arithmetic):
    g, model = Network(rng), tmp_path / "model.onnx"
    x = g.embed(1, 1)
    x = g.feed_forward(g.attend(g.heads(x), g.heads(x), g.heads(x)))
    signal = g.input(normal(rng, 1, 16, 1), "signal", [1, 16, "L"])
    spectrogram = g.input(normal(rng, 1, 16, 1, 3), "spectrogram", [1, 16, "L", 3])
    heard = g.Conv(signal, normal(rng, 32, 16, 3), pads=[1, 1])
    seen = g.Conv(spectrogram, normal(rng, 32, 16, 3, 3), pads=[1] * 4)
    onnx.save(g.case(x, heard, seen).model, model)

    env = switches("onednn") | {"PYTHONPATH": str(site), "ONEDNN_VERBOSE": "profile_create"}
    log = call(sys.executable, "-c", EVERY_LENGTH, model, "bf16", arithmetic, 200, env=env)
    generates = [",create:cache_miss," in run for run in log.split("length ")[1:]]
    assert len(generates) == 200
    # Lengths share buckets of 16, and one that fills its bucket has kernels of its own.
    assert 0 < sum(generates) <= 40


EVERY_SIZE = """
import sys
import ampc, numpy as np

session = ampc.Session(sys.argv[1], threads=1)
for _ in range(3):
    print("round", flush=True)
    for size in range(80):
        session.run({"x": np.ones((1, 16, 12 + size % 12, 12 + size // 12), "f")})
"""


def four_convolutions(path, rng):
    g = Network(rng)
    x = g.input(normal(rng, 1, 16, 8, 8), "x", [1, 16, "H", "W"])
    for inputs, outputs in [(16, 32), (32, 48), (48, 32), (32, 16)]:
        x = g.Conv(x, normal(rng, outputs, inputs, 3, 3) / 16, pads=[1] * 4)
    onnx.save(g.case(x).model, path)
    return path


@pytest.mark.skipif(not HAS_AVX2, reason="oneDNN may leave this work to ampc")
def test_code_is_kept_only_while_shapes_come_back(tmp_path, rng, site):
    model = four_convolutions(tmp_path / "model.onnx", rng)
    env = switches("onednn") | {"PYTHONPATH": str(site), "ONEDNN_VERBOSE": "profile_create"}

    def generated(**more):
        log = call(sys.executable, "-c", EVERY_SIZE, model, env=env | more)
        return [run.count(",create:cache_miss,cpu,convolution") for run in log.split("round")[1:]]

    first, second, third = generated()
    assert first >= 4 * 80 and second > 0 and third == 0
    assert generated(ONEDNN_PRIMITIVE_CACHE_CAPACITY="1000")[1:] == [0, 0]


# ---- Memory


@pytest.mark.parametrize(
    "flags", [["--dtype=fp16"], HALF], ids=["fp32 arithmetic", "half arithmetic"]
)
def test_frozen_weights_are_held_once_in_half(tmp_path, rng, flags):
    def peak(layers):
        """Each frozen layer has 2 MiB in half. Gradients go through all, and so does validation."""
        g, x = Network(rng), normal(rng, 8, 16)
        h = g.MatMul(g.input(x, "x", ["N", 16]), g.const(g.weight(16, 1024, inputs=16), "first"))
        weights = g.weight(1024, 1024, inputs=1024)
        for i in range(layers):
            h = g.MatMul(h, g.const(np.roll(weights, i), f"frozen{i}"))
        data = {"x": x, "target": normal(rng, 8, 1024)}
        problem = Problem(tmp_path, g.case(h, infer=False).model, data, "mse")
        more = "--freeze=frozen*", "--validate", problem.data_path, "--threads=1", "--quiet"
        return peak_megabytes(*problem.arguments(*flags, *SGD, *more))

    assert peak(18) - peak(2) < 1.5 * 16 * 2


@pytest.mark.skipif(IS_SANITIZED or not HAS_AVX2, reason="it is about oneDNN's memory")
def test_memory_stops_growing_with_the_shapes_of_the_samples(tmp_path, rng, monkeypatch):
    """Each sample needs four new kernels, so 80 fill what the command lets oneDNN keep."""
    model = four_convolutions(tmp_path / "model.onnx", rng)
    monkeypatch.setenv("AMPC_BACKEND", "onednn")

    def peak(count):
        for i in range(count):
            (folder := tmp_path / "samples" / str(i)).mkdir(parents=True, exist_ok=True)
            np.save(folder / "x.npy", normal(rng, 1, 16, 25 - i % 16, 25 - i // 16))
        flags = "--input", folder.parent, "-o", tmp_path / f"{count} outputs", "--threads=1"
        return peak_megabytes("run", model, *flags, "--quiet")

    few = peak(80)
    assert peak(256) < 1.2 * few and len(list((tmp_path / "256 outputs").iterdir())) == 256
