"""What a service turns on without touching its model: the overflow guard and AMPC_POLICY."""

import os

import numpy as np
import pytest
from onnx import TensorProto

from support import Graph, ampc, assert_close, f32, normal

GUARD = ("--strict", "--guard")


def f16(values):
    return np.asarray(values, np.float16)


def root_of_square(x):
    g = Graph()
    x = g.input(x)
    case = g.case(g.Sqrt(g.Mul(x, x)))
    square = case.model.graph.node[0]
    square.name = "square"
    return case, square.output[0]


def test_the_guard_names_the_node_the_tensor_and_the_value():
    case, square = root_of_square(f16([1, 300, 2]))
    assert np.isinf(case.run("--strict")[0][1])
    case.fails(
        f"node 'square' (Mul): tensor '{square}' overflows fp16 with the value 90000", *GUARD
    )


def test_the_guard_passes_what_is_never_rounded():
    case, _ = root_of_square(f16([1, 300, 2]))
    assert_close(case.run("--guard"), [f16([1, 300, 2])])


def test_the_guard_sees_a_half_output_without_strict():
    g = Graph()
    x = g.input(f16([300]))
    g.case(g.Mul(x, x)).fails("overflows fp16", "--guard")


@pytest.mark.parametrize(
    ("to", "largest", "too_large"),
    [
        (TensorProto.FLOAT16, f32([65519.996]), f32([-65520])),
        (TensorProto.FLOAT16, np.int64([65519]), np.int64([65520])),
        (TensorProto.FLOAT16, np.float64([65504]), np.float64([1e300])),
        (TensorProto.BFLOAT16, f32([3.39e38]), f32([3.4e38])),
    ],
)
def test_the_guard_draws_the_line_where_rounding_does(to, largest, too_large):
    def narrowing(x):
        g = Graph()
        return g.case(g.Cast(g.Cast(g.input(x), to=to), to=TensorProto.FLOAT))

    assert np.isfinite(narrowing(largest).run(*GUARD)).all()
    assert np.isinf(narrowing(too_large).run("--strict")).all()
    narrowing(too_large).fails("overflows", *GUARD)


def test_the_guard_sees_what_overflows_fp32_too():
    g = Graph()
    g.case(g.Exp(g.input(f16([100])))).fails("finite inputs make it infinite", *GUARD)


def test_the_guard_passes_a_mask_but_not_an_overflow_beside_it():
    def masked(x):
        g = Graph()
        return g.case(g.Softmax(g.Add(g.input(x), g.input(f16([-np.inf, 0, 60000])))))

    assert_close(masked(f16([1, 2, 3])).run(*GUARD), [f16([0, 0, 1])])
    masked(f16([1, 2, 60000])).fails("with the value 120000", *GUARD)


def test_the_guard_looks_inside_a_loop():
    g = Graph()
    x = g.input(f16([2]))
    body = g.child()
    _, goes, value = body.input(np.int64(0)), body.input(np.bool_(True)), body.input(f16([2]))
    squaring = body.body(body.Identity(goes), body.Mul(value, value))
    message = g.case(g.Loop(np.int64(5), None, x, body=squaring)).fails("65536", "--guard")
    assert "(Loop)" in message and "(Mul)" in message


@pytest.fixture
def layer(rng):
    g = Graph()
    return g.case(g.MatMul(g.input(normal(rng, 4, 64)), normal(rng, 64, 64)))


def test_the_environment_chooses_a_policy(layer):
    (plain,), (half,) = layer.run(), layer.run("--dtype", "fp16")
    assert not np.array_equal(plain, half)
    assert np.array_equal(layer.run(env={"AMPC_POLICY": "p=f16,c=f16,o=f32"})[0], half)
    assert np.array_equal(layer.run(env={"AMPC_POLICY": ""})[0], plain)


def test_an_explicit_policy_wins_over_the_environment(layer):
    env = {"AMPC_POLICY": "bf16"}
    assert np.array_equal(layer.run("--policy", "f32", env=env), layer.run())
    converted = layer.converted()
    assert np.array_equal(converted.run(env=env), converted.run())


def test_the_environments_policy_is_announced_or_refused(layer, tmp_path):
    def run(case, policy, status=0):
        model, inputs = case.save(tmp_path)
        arguments = "run", model, "--input", inputs, "-o", tmp_path / "out.npz"
        return ampc(*arguments, status=status, env={**os.environ, "AMPC_POLICY": policy}).stderr

    assert "converting the model for AMPC_POLICY=c=f16" in run(layer, "c=f16")
    assert "AMPC_POLICY is not applied" in run(layer.converted(), "c=f16")
    assert "AMPC_POLICY: " in run(layer, "c=f17", status=2)


def test_the_environment_leaves_a_checks_reference_alone(layer, tmp_path):
    model, inputs = layer.save(tmp_path)
    ampc("convert", model, "-o", tmp_path / "half.onnx")
    arguments = "check", model, tmp_path / "half.onnx", "--input", inputs, "--json"
    under_policy = ampc(*arguments, env={**os.environ, "AMPC_POLICY": "c=f16"})
    assert under_policy.stdout == ampc(*arguments).stdout
