"""The best weights, the history, a scale below 1, and the note on the learning rate."""

import json

import numpy as np
import pytest

from support import Graph, f32, normal
from training_runs import F32, SGD, Problem, batch_norm, mlp, mlp_loss, read_checkpoint

NOTE = "made the loss much worse"


def test_the_best_weights_are_written_and_survive_a_resume(tmp_path, rng):
    problem = mlp(tmp_path, rng, rows=8, between=batch_norm)
    held_out = tmp_path / "held_out.npz"
    np.savez(held_out, x=problem.data["x"], target=problem.data["target"] * 0.2)
    flags = [*F32, "--lr", 0.01, "--batch-size", 4, "--validate", held_out]
    last = problem.train(*flags, "--steps", 120)
    best = min(last.steps[1::2], key=lambda step: step["validation_loss"])
    assert 2 < best["step"] < 100
    want = problem.train(*flags, "--steps", best["step"]).weights

    flags += ["--keep-best", "--checkpoint", problem.checkpoint, "--resume", problem.checkpoint]
    assert f"after step {best['step']}," in problem.train(*flags, "--steps", 101).stdout
    kept = problem.train(*flags, "--steps", 120, "--json")
    report = json.loads(kept.stdout)
    assert report["best_step"] == best["step"]
    assert report["validation_loss"] == pytest.approx(best["validation_loss"])
    assert all(np.array_equal(kept.weights[name], want[name]) for name in want)
    assert np.array_equal(read_checkpoint(problem.checkpoint)[0]["w1"], last.weights["w1"])

    # On other data the old score says nothing. These losses are all higher, and fall to the end.
    np.savez(held_out, x=problem.data["x"], target=problem.data["target"] * 9)
    assert json.loads(problem.train(*flags, "--steps", 122, "--json").stdout)["best_step"] == 122
    problem.fails("--keep-best needs --validate", "--keep-best", status=2)


def test_the_last_validation_can_be_the_best(tmp_path, rng):
    problem = mlp(tmp_path, rng)
    flags = [*F32, "--keep-best", "--validate", problem.data_path, "--steps", 3]
    weights = problem.train(*flags, "--checkpoint", problem.checkpoint).weights
    tensors = read_checkpoint(problem.checkpoint)[0]
    assert np.array_equal(tensors["w1"], weights["w1"])
    assert np.array_equal(tensors["best/w1"], weights["w1"])


def test_the_page_keeps_its_steps_over_a_resume(tmp_path, rng):
    problem, page = mlp(tmp_path, rng), tmp_path / "run.html"
    flags = ["--initial-scale", 2**22, "--validate", problem.data_path, "--report", page]
    assert problem.train(*flags, "--steps", 21).steps[0]["skipped"]
    want = page.read_text()
    flags += ["--checkpoint", problem.checkpoint, "--resume", problem.checkpoint]
    for steps in 8, 21, 21:
        problem.train(*flags, "--steps", steps)
        assert (page.read_text() == want) == (steps == 21)


def line(folder, rng, x, target):
    g = Graph(17)
    y = g.MatMul(g.input(x, "x", ["N", 8]), g.const(normal(rng, 8, 8), "w"), name="product")
    model = g.case(g.MatMul(y, g.const(normal(rng, 8, 1), "v"))).model
    return Problem(folder, model, {"x": x, "target": target}, "mse")


def test_the_scale_falls_below_1_only_where_that_cures_the_overflow(tmp_path, rng):
    x = normal(rng, 2, 8)
    problem = line(tmp_path, rng, x, f32([[3e6], [-2e6]]))
    flags = [*SGD, "--lr", 1e-9, "--checkpoint", problem.checkpoint]
    outcome = problem.train(*flags, "--steps", 30)
    last = outcome.steps[-1]
    assert not last["skipped"] and last["scale"] < 2**-5
    assert not np.array_equal(outcome.weights["w"], problem.start["w"])
    resumed = problem.train(*flags, "--steps", 31, "--resume", problem.checkpoint)
    assert resumed.steps[-1]["scale"] == last["scale"]

    stuck = "step 19: overflow persists, for 3 steps at the minimum loss scale 1:"
    problem.log = tmp_path / "logs" / "log.jsonl"
    problem.log.parent.mkdir()
    problem.fails(stuck, *SGD, "--steps", 30, "--min-scale", 1)
    problem.change_data(x=x * 3e4)
    assert "--deny 'node:product'" in problem.fails(stuck, *SGD, "--steps", 30)


def test_a_rate_that_ruins_a_trained_model_gets_one_note(tmp_path, rng):
    problem = mlp(tmp_path, rng, rows=200, sizes=(6, 512, 4))
    outputs = mlp_loss(problem.start, problem.data["x"], 0, "mse")[2]
    problem.change_data(target=f32(outputs) + normal(rng, 200, 4) / 20)
    message = problem.train("--steps", 20).stderr
    assert message.count(NOTE) == 1 and "try --lr 5e-05" in message
    assert NOTE not in problem.train("--steps", 20, "--lr", 1e-5).stderr


@pytest.mark.parametrize("is_pretrained", [False, True])
def test_a_brief_rise_matters_only_for_weights_that_have_learned(tmp_path, rng, is_pretrained):
    """Training leaves heavy tails. Either way the first update multiplies the error by -1.5."""
    g, x = Graph(17), np.ones((1, 4096), np.float32)
    w = f32((rng.laplace if is_pretrained else rng.normal)(size=(4096, 1))) / 100
    model = g.case(g.MatMul(g.input(x, "x"), g.const(w, "w"))).model
    problem = Problem(tmp_path, model, {"x": x, "target": x @ w + 4.096 / 2.5}, "mse")
    outcome = problem.train(*F32, "--steps", 2, "--weight-decay", 0)
    assert outcome.losses[1] / outcome.losses[0] == pytest.approx(2.25, 0.01)
    assert (NOTE in outcome.stderr) == is_pretrained
    # Adam's second step, from gradients of -1 and 1.5: looking at the loss has not disturbed it.
    second = (0.15 - 0.09) / 0.19 / np.sqrt((0.999 + 2.25) / 1.999)
    assert np.allclose(outcome.weights["w"] - w, 1e-3 * (1 - second), rtol=1e-3)


@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_brief_rise_matters_for_a_small_model_that_fits_its_data(tmp_path, rng, is_fitted):
    """Either way the first update multiplies the error by -2."""
    g, x = Graph(17), normal(rng, 32, 1)
    w = f32([[0.99 if is_fitted else 0]])
    model = g.case(g.MatMul(g.input(x, "x", ["N", 1]), g.const(w, "w"))).model
    problem = Problem(tmp_path, model, {"x": x, "target": x}, "mse")
    outcome = problem.train(*F32, *SGD, "--steps", 2, "--train", "w", "--lr", 1.5 / np.mean(x**2))
    assert outcome.losses[1] / outcome.losses[0] == pytest.approx(4, 0.01)
    assert (NOTE in outcome.stderr) == is_fitted


@pytest.mark.parametrize("loss", ["mse", "cross-entropy"])
def test_noisy_batches_get_no_note(tmp_path, rng, loss):
    problem, highest = mlp(tmp_path, rng, loss, gain=3), 0
    for seed in range(6):
        outcome = problem.train(*F32, "--steps", 22, "--batch-size", 1, "--seed", seed)
        assert NOTE not in outcome.stderr
        highest = max(highest, outcome.losses.max() / outcome.losses[0])
    assert highest > 3
