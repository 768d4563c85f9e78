"""oneDNN's AMX and AVX512-BF16 kernels on a CPU without them, through tests/emulator.

For a longer sweep:

    AMPC_SWEEP_ROUNDS=10 EMULATED_CPU=amx LD_PRELOAD=$PWD/build/tests/emulator/emulator.so \\
        build/tests/unit/unit_tests -j1 --filter 'backends/*as_the_cpu_is'
"""

import json
import os
import re
import subprocess

import numpy as np
import pytest

from backends import CPU_FLAGS, HAS_AVX512, switches
from networks import cnn, decoder, regression, transformer
from support import AMPC, IS_SANITIZED, Graph, ampc, assert_close, f32, node, relative_error
from training_runs import F32, SGD

pytestmark = [
    pytest.mark.skipif(IS_SANITIZED, reason="the sanitized build has no emulator"),
    pytest.mark.skipif("amx_bf16" in CPU_FLAGS, reason="the other tests run on this CPU's AMX"),
    pytest.mark.skipif(
        not (HAS_AVX512 and {"avx512_vnni", "cpuid_fault"} <= CPU_FLAGS),
        reason="the emulator needs AVX-512 with VNNI, and a CPUID that traps",
    ),
]

TESTS = AMPC.parent / "tests"
ROUNDING = 2**-8
STEP = *SGD, "--lr=1", "--steps=1", "--loss-scale=none", "--profile", "--json"
every_network = pytest.mark.parametrize("network", [transformer, decoder, cnn])


def emulated(cpu):
    """The variables for it. A call with any starts a new process, so LD_PRELOAD takes effect."""
    return switches() | {"LD_PRELOAD": str(TESTS / "emulator" / "emulator.so"), "EMULATED_CPU": cpu}


def case_of(network):
    return network(np.random.default_rng(0))


def profile_of(outcome):
    return json.loads(outcome.stdout)["profile"]


def product_kernels(profile):
    return {node["kernel"] for node in profile if re.search("MatMul|Conv|Attention", node["op"])}


def takes_amx(profile):
    return any("amx" in kernel for kernel in product_kernels(profile))


@pytest.mark.parametrize(("cpu", "kernel"), [("amx", "amx"), ("avx512_bf16", "avx512_core_bf16")])
def test_the_sweep_agrees_with_the_reference_kernels(cpu, kernel):
    command = TESTS / "unit" / "unit_tests", "-j1", "--filter", "backends/*as_the_cpu_is"
    env = os.environ | emulated(cpu) | {"ONEDNN_VERBOSE": "profile_exec"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    # It would pass without the emulator too.
    for primitive in ("matmul", "convolution"):
        assert re.search(f",exec,cpu,{primitive},[^,]*{kernel}", done.stdout), primitive


@every_network
def test_bf16_inference_takes_amx_and_is_as_accurate_as_a_strict_run(network):
    case, env = case_of(network), emulated("amx")
    got = case.run("--dtype=bf16", env=env)
    assert_close(case.run("--dtype=auto", env=env), got, 0, 0)
    for dtype in ("auto", "bf16"):
        assert takes_amx(case.profile("--dtype", dtype, env=env))

    exact = case.onnxruntime()
    errors, strict, widened = (
        np.array(list(map(relative_error, outputs, exact)))
        for outputs in (
            got,
            case.run("--dtype=bf16", "--strict"),
            case.run("--dtype=bf16", "--arithmetic=fp32"),
        )
    )
    assert (errors <= 1.1 * strict).all()
    assert errors.max() < 2 * ROUNDING
    assert errors[0] > 1.1 * widened[0]


@every_network
def test_a_bf16_step_takes_amx_and_is_as_accurate_as_in_fp32_arithmetic(tmp_path, network):
    rng = np.random.default_rng(0)
    problem = regression(tmp_path, rng, network(rng))

    def step(*flags, env=None):
        outcome = problem.train(*STEP, *flags, env=env)
        gradients = {name: start - outcome.weights[name] for name, start in problem.start.items()}
        return outcome.losses[0], gradients, profile_of(outcome)

    exact_loss, exact, _ = step(*F32)
    _, widened, _ = step("--dtype=bf16", "--arithmetic=fp32")
    norm = np.linalg.norm
    for dtype in ("auto", "bf16"):
        loss, half, profile = step("--dtype", dtype, env=emulated("amx"))
        assert takes_amx(profile)
        assert loss == pytest.approx(exact_loss, rel=ROUNDING / 2)
        for name, want in exact.items():
            allowed = 2 * norm(widened[name] - want) + ROUNDING * norm(want)
            assert norm(half[name] - want) <= allowed, name
        whole, wanted = (np.concatenate([g.ravel() for g in x.values()]) for x in (half, exact))
        assert relative_error(whole, wanted) < 16 * ROUNDING


def assert_fp32_arithmetic(folder, network, dtype, cpu):
    case, env = case_of(network), emulated(cpu)
    widened = case.run("--dtype", dtype, "--arithmetic=fp32", env=env)
    assert_close(case.run("--dtype", dtype, env=env), widened, 0, 0)
    inference = case.profile("--dtype", dtype, env=env)
    problem = regression(folder, np.random.default_rng(0), case)
    training = profile_of(problem.train(*STEP, "--dtype", dtype, env=env))
    assert product_kernels(inference) and product_kernels(training)
    kernels = product_kernels(inference + training)
    assert not any(re.search("amx|_bf16", kernel) for kernel in kernels), kernels


@every_network
def test_fp16_stays_in_fp32_arithmetic(tmp_path, network):
    assert_fp32_arithmetic(tmp_path, network, "fp16", "amx")


@pytest.mark.skipif("GenuineIntel" not in CPU_FLAGS, reason="AMD's AVX512-BF16 is fast")
@pytest.mark.parametrize("cpu", ["avx512_bf16", "amx_refused"])
@pytest.mark.parametrize(
    ("network", "dtype"), [(decoder, "auto"), (decoder, "bf16"), (cnn, "bf16")]
)
def test_without_tiles_the_arithmetic_is_fp32(tmp_path, network, dtype, cpu):
    assert_fp32_arithmetic(tmp_path, network, dtype, cpu)


@pytest.mark.parametrize("dtype", ["fp16", "auto"])
def test_bench_of_fp16_says_that_bf16_would_be_faster(tmp_path, dtype):
    model, inputs = case_of(decoder).save(tmp_path)
    flags = "--input", inputs, "--runs=1", "--dtype", dtype
    notes = ampc("bench", model, *flags, env=os.environ | emulated("amx")).stderr
    assert ("bf16 would be faster" in notes) == (dtype == "fp16"), notes


@pytest.mark.parametrize("channels", [3, 5, 12])
def test_a_volume_that_is_flatter_than_its_window(rng, channels):
    """oneDNN's own AMX kernel gets these wrong."""
    x, w = (f32(rng.integers(-2, 3, s)) for s in [(2, channels, 1, 4, 3), (32, channels, 3, 3, 3)])
    case = node("Conv", x, w, pads=[1] * 6, opset=17)
    assert_close(case.run("--dtype=bf16", env=emulated("amx")), case.onnxruntime(), 0, 0)


def test_a_dilated_depthwise_convolution_adds_an_fp16_residual(rng):
    g, shape = Graph(17), (1, 64, 4, 12)
    x, other, w = (f32(rng.integers(-2, 3, s)) for s in [shape, shape, (64, 1, 3, 3)])
    residual = g.Conv(g.input(other), np.ones((64, 64, 1, 1), np.float32))
    y = g.Conv(g.input(x), w, group=64, dilations=[2, 2], pads=[2] * 4)
    case = g.case(g.Conv(g.Add(y, residual), f32(np.eye(64)).reshape(64, 64, 1, 1)))
    got = case.run("--dtype=fp16", "--arithmetic=half", env=emulated("amx"))
    assert_close(got, case.onnxruntime(), 0, 0)
