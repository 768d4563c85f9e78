"""`--arithmetic half` on whole networks: how accurate it is, and that tensors stay half."""

import functools
import json
import os
import re

import numpy as np
import pytest

from backends import every_isa, has_bf16_kernels, switches
from networks import cnn, decoder, regression, transformer
from support import Graph, ampc, assert_close, f32, normal, relative_error
from training_runs import F32, SGD

HALF = "--arithmetic=half"
ROUNDING = {"bf16": 2**-8, "fp16": 2**-11}
every_network = pytest.mark.parametrize("network", [transformer, decoder, cnn])
every_half_type = pytest.mark.parametrize("dtype", ROUNDING)


@functools.cache
def case_of(network):
    return network(np.random.default_rng(0))


@functools.cache
def errors_of(network, dtype, flag, isa="ALL"):
    """Of each output, against onnxruntime in fp32."""
    case = case_of(network)
    got = case.run("--dtype", dtype, flag, env=switches(isa=isa))
    return np.array(list(map(relative_error, got, case.onnxruntime())))


@every_isa
@every_half_type
@every_network
def test_it_is_as_accurate_as_a_strict_run(network, dtype, isa):
    errors = errors_of(network, dtype, HALF, isa)
    # Two ways to round differ by chance too.
    assert (errors <= 1.1 * errors_of(network, dtype, "--strict")).all()
    assert errors.max() < 2 * ROUNDING[dtype]
    # Activations are really rounded, which they are not otherwise.
    assert errors[0] > 1.1 * errors_of(network, dtype, "--arithmetic=fp32")[0]


@every_isa
@every_network
def test_no_cast_stands_between_two_products(network, isa):
    profile = case_of(network).profile("--dtype=bf16", HALF, env=switches(isa=isa))
    operators = " ".join(node["op"] for node in profile)
    product, mover = "Fused(MatMul|Conv|Attention)", "( Transpose)*"
    assert re.search(f"{product} {product}", operators)
    assert not re.search(f"{product}({mover} Cast)+{mover} {product}", operators), operators


@pytest.mark.skipif(not has_bf16_kernels("ALL"), reason="oneDNN may have no bf16 kernels here")
@every_network
def test_onednn_multiplies_bf16(tmp_path, network):
    model, inputs = case_of(network).save(tmp_path)
    flags = "--input", inputs, "-o", tmp_path / "outputs", "--dtype=bf16", HALF
    env = os.environ | switches() | {"ONEDNN_VERBOSE": "profile_exec"}
    log = ampc("run", model, *flags, env=env).stdout
    calls = re.findall(r",exec,cpu,(?:matmul|convolution),.*", log)
    assert calls and all("src:bf16" in call and "wei:bf16" in call for call in calls), calls
    assert any("dst:bf16" in call for call in calls)
    assert not any(",ref" in call for call in calls), calls


# ---- Training

# Unscaled, the gradients of attention's scores are subnormal in fp16.
STEP = *SGD, "--lr=1", "--steps=1", "--loss-scale=1024"


@pytest.fixture(scope="module")
def step(tmp_path_factory):
    """The loss and the gradients of a network's first step."""

    @functools.cache
    def take(network, *flags, isa="ALL"):
        rng = np.random.default_rng(0)
        problem = regression(tmp_path_factory.mktemp("step"), rng, network(rng))
        outcome = problem.train(*STEP, *flags, env=switches(isa=isa))
        gradients = {name: start - outcome.weights[name] for name, start in problem.start.items()}
        return outcome.losses[0], gradients

    return take


@every_isa
@every_half_type
@every_network
def test_a_training_step_is_as_accurate_as_in_fp32_arithmetic(step, network, dtype, isa):
    exact_loss, exact = step(network, *F32)
    _, widened = step(network, "--dtype", dtype, "--arithmetic=fp32")
    loss, half = step(network, "--dtype", dtype, HALF, isa=isa)
    assert loss == pytest.approx(exact_loss, rel=ROUNDING[dtype] / 2)
    assert sum(gradient.any() for gradient in exact.values()) > len(exact) / 2
    # Some gradients are all rounding error, as that of a bias before a batch normalisation.
    norm = np.linalg.norm
    for name, want in exact.items():
        allowed = 2 * norm(widened[name] - want) + ROUNDING[dtype] * norm(want)
        assert norm(half[name] - want) <= allowed, name
    whole, wanted = (np.concatenate([g.ravel() for g in each.values()]) for each in (half, exact))
    assert relative_error(whole, wanted) < 16 * ROUNDING[dtype]


@pytest.mark.skipif(not has_bf16_kernels("ALL"), reason="oneDNN may have no bf16 kernels here")
@every_network
def test_onednn_takes_every_product_of_a_step(tmp_path, rng, network):
    problem = regression(tmp_path, rng, network(rng))
    flags = "--dtype=bf16", HALF, "--steps=2", "--profile", "--json"
    profile = json.loads(problem.train(*flags, env=switches()).stdout)["profile"]
    kernels = {n["kernel"] for n in profile if re.search("MatMul|Conv|Attention", n["op"])}
    assert kernels and all(name.startswith("onednn") for name in kernels), kernels


# ---- The guard


@every_half_type
@every_network
def test_the_guard_passes_a_healthy_network_and_changes_nothing(network, dtype):
    case, flags = case_of(network), ("--dtype", dtype, HALF)
    assert_close(case.run(*flags, "--guard"), case.run(*flags), 0, 0)


@pytest.mark.parametrize("operator", ["MatMul", "Conv"])
def test_the_guard_names_a_product_that_overflows(rng, operator):
    """Its sums are about 160000, and the next product brings them back into range."""
    g = Graph(17)
    axes = () if operator == "MatMul" else (1, 1)
    x = g.input(50 + normal(rng, 8, 64, *axes))
    large = g.Relu(g.op(operator, x, 50 + normal(rng, 64, 64, *axes), name="large"))
    case = g.case(g.op(operator, large, np.full((64, 64, *axes), f32(1e-3))))
    case.check(flags=["--dtype=fp16", "--arithmetic=fp32", "--guard"], rtol=2**-9)
    case.check(flags=["--dtype=bf16", HALF, "--guard"], rtol=2**-6)
    assert np.isinf(case.run("--dtype=fp16", HALF)[0]).all()
    assert "node 'large'" in case.fails("overflows fp16", "--dtype=fp16", HALF, "--guard")


def test_the_guard_sees_an_overflow_beside_a_mask():
    g = Graph(17)
    x, mask = np.full((1, 64), 50, np.float16), np.zeros((1, 64), np.float16)
    mask[0, 0] = -np.inf
    scores = g.MatMul(g.input(x), np.full((64, 64), 50, np.float16))
    case = g.case(g.Add(scores, g.input(mask)))
    case.fails("overflows fp16", "--guard", "--arithmetic=fp32")
    case.fails("overflows fp16", "--guard", HALF)
