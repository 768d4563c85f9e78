"""What a training step fuses or leaves out changes its speed, and not what it learns."""

import json

import numpy as np
import pytest

from support import Graph, normal
from training_runs import F32, SGD, Problem

ROWS, TOKENS, WIDTH = 6, 5, 8
STEP = (*SGD, "--lr", "1", "--steps", "1", "--batch-size", ROWS, "--profile", "--json")


def problem_of(folder, body):
    """`body` makes [rows, ...] of a graph, its input and a source of weights."""
    rng, g = np.random.default_rng(0), Graph(17)
    data = normal(rng, ROWS, TOKENS, WIDTH)
    x = g.input(data, "x", ["N", "T", WIDTH])
    y = body(g, x, lambda name, *shape: g.const(0.4 * normal(rng, *shape), name))
    model = g.case(g.Identity(y, outputs=["y"])).model
    return Problem(folder, model, {"x": data}, "model")


def operators(outcome):
    profile = json.loads(outcome.stdout)["profile"]
    return [node["op"] for node in profile if node["kernel"] not in ("planned", "shape alone")]


def assert_same_step(problem, got, wanted, tolerance):
    np.testing.assert_allclose(got.losses, wanted.losses, rtol=tolerance)
    for name in (name for name, start in problem.start.items() if name.startswith("w")):
        gradient, expected = (problem.start[name] - run.weights[name] for run in (got, wanted))
        assert np.abs(expected).max() > 1e-3, name
        assert np.abs(gradient - expected).max() <= tolerance * np.abs(expected).max(), name


def encoder(g, x, weight):
    """The running sum mixes the tokens, and all after it treats each alone."""
    h = g.CumSum(g.MatMul(x, weight("w1", WIDTH, WIDTH)), 1)
    wide = g.Tanh(g.Add(g.MatMul(h, weight("w2", WIDTH, 12)), weight("w3", 12)))
    pooled = g.ReduceMean(h, axes=[1])  # broadcast along the tokens
    total = g.Add(g.Add(g.MatMul(wide, weight("w4", 12, WIDTH)), h), pooled)
    return g.LayerNormalization(total, weight("w5", WIDTH), weight("w6", WIDTH)), wide


SELECTIONS = {
    "first": (0, lambda g, h: g.Gather(h, 0, axis=1), True),
    "last": (-1, lambda g, h: g.Gather(h, -1, axis=-2), True),
    "first slice": (0, lambda g, h: g.Slice(h, [0], [1], [1]), True),
    "last slice": (-1, lambda g, h: g.Slice(h, [-1], [2**63 - 1], [1]), True),
    "second": (1, lambda g, h: g.Gather(h, 1, axis=1), False),
}


@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("reads_more", [False, True])
def test_only_the_token_that_the_head_reads_is_computed(tmp_path, selection, reads_more):
    position, select, is_early = SELECTIONS[selection]
    mask = np.zeros((TOKENS, 1), np.float32)
    mask[position] = 1

    def by_mask(g, h):
        return g.ReduceSum(g.Mul(h, g.Cast(mask > 0, to=1)), [1])

    def with_head(pick):
        def body(g, x, weight):
            h, wide = encoder(g, x, weight)
            loss = g.ReduceMean(g.Sin(pick(g, h)), keepdims=0)
            return g.Add(loss, g.ReduceMean(wide, keepdims=0)) if reads_more else loss

        return body

    problem = problem_of(tmp_path / "selected", with_head(select))
    got = problem.train(*STEP, *F32)
    wanted = problem_of(tmp_path / "masked", with_head(by_mask)).train(*STEP, *F32)
    assert_same_step(problem, got, wanted, 1e-4)
    assert (operators(got).count("Slice") > 1) == is_early


@pytest.mark.parametrize("pools", [False, True])
def test_an_add_takes_over_its_products(tmp_path, pools):
    """With `pools`, the adapter's result is broadcast along the tokens."""

    def body(g, x, weight):
        h = g.Tanh(g.MatMul(x, weight("w0", WIDTH, WIDTH)))
        total = h
        for i in range(3):
            base = g.Add(
                g.MatMul(h, weight(f"w{i}", WIDTH, WIDTH) if i else "w0"), weight(f"wb{i}", WIDTH)
            )
            thin = g.MatMul(g.ReduceMean(h, axes=[1]) if pools else h, weight(f"wA{i}", WIDTH, 2))
            total = g.Add(total, g.Add(base, g.MatMul(thin, weight(f"wB{i}", 2, WIDTH))))
        return g.ReduceMean(g.Sin(total), keepdims=0)

    problem = problem_of(tmp_path, body)
    got = problem.train(*STEP, "--allow", "node:*", "--loss-scale", "256")
    assert_same_step(problem, got, problem.train(*STEP, *F32), 1e-2)
    assert operators(got).count("FusedProductSum") >= 5
    assert operators(got).count("Add") <= 3  # of some twenty


def test_a_bias_and_a_residual_after_an_adapter_join_its_sum(tmp_path):
    def body(g, x, weight):
        change = g.MatMul(g.MatMul(x, weight("wA", WIDTH, 2)), weight("wB", 2, WIDTH))
        layer = g.Add(g.Add(g.MatMul(x, weight("w", WIDTH, WIDTH)), change), weight("wb", WIDTH))
        return g.ReduceMean(g.Sin(g.Add(layer, x)), keepdims=0)

    problem = problem_of(tmp_path, body)
    got = problem.train(*STEP, "--allow", "node:*", "--loss-scale", "256")
    assert_same_step(problem, got, problem.train(*STEP, *F32), 1e-2)
    assert operators(got).count("FusedProductSum") == 1 and "Add" not in operators(got)


def test_a_frozen_embedding_reads_the_half_copy_of_the_layer_that_is_tied_to_it(tmp_path, rng):
    g, tokens = Graph(17), rng.integers(0, 64, (ROWS, TOKENS))
    table = g.const(0.3 * normal(rng, 64, 32), "table")
    h = g.MatMul(
        g.Gather(table, g.input(tokens, "x", ["N", "T"])), g.const(normal(rng, 32, 32) / 6, "w")
    )
    model = g.case(g.MatMul(h, g.Transpose(table), outputs=["y"])).model
    problem = Problem(tmp_path, model, {"x": tokens, "target": tokens}, "cross-entropy")
    got = problem.train(*STEP, "--freeze", "table", "--loss-scale", "256")
    assert_same_step(problem, got, problem.train(*STEP, "--freeze", "table", *F32), 1e-2)
    kernels = {node["op"]: node["kernel"] for node in json.loads(got.stdout)["profile"]}
    assert kernels["Gather"] == "portable, fp16 weights"
