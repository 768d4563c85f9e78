"""`train --plan` builds the graph that the plan's policy builds."""

import json

import onnx
import pytest

from support import ampc, normal
from test_convert_traps import ROWS, WIDTH, Net
from training_runs import Problem, mlp

STEPS = ("--steps=3", "--batch-size", ROWS, "--loss-scale=none", "--lr=0.01")


def blocks(folder, rng, opset):
    """Has allowed, denied, following and protected nodes, and some that a newer opset rewrites."""
    g = Net(opset)
    x = g.input(g.normal(ROWS, WIDTH), "x")
    h = g.Add(x, g.Relu(g.MatMul(x, g.weight(), name="first")))
    h = g.layer_norm(h, 1e-12)
    h = g.Mul(g.Softmax(g.Add(g.dense(h), g.normal(WIDTH))), 3.0, name="gain")
    if opset >= 17:
        h = g.LayerNormalization(g.Relu(g.dense(h)), g.uniform(0.5, 1.5, WIDTH))
    y = g.Add(g.Tanh(g.dense(h)), g.normal(WIDTH))
    data = {"x": normal(rng, ROWS, WIDTH), "target": normal(rng, ROWS, WIDTH)}
    return Problem(folder, g.finish(y).model, data, "mse")


def plan_for(problem, *flags, name="plan.json"):
    plan = problem.folder / name
    ampc("convert", problem.model, "-o", problem.out, *flags, "--save-plan", plan)
    return plan


def bits(problem, *flags):
    return problem.train(*STEPS, *flags).steps, onnx.load(problem.out).SerializeToString()


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(
    "flags",
    [
        "--dtype=fp16",
        "--dtype=bf16",
        "--policy=c=f32",
        "--policy=o=f16",
        "--deny=node:first,Tanh",
        "--dtype=bf16 --allow=Softmax,node:gain",
        "--follow=node:first,Softmax",
    ],
)
def test_a_plan_trains_to_the_bits_of_its_policy(tmp_path, rng, opset, flags):
    problem = blocks(tmp_path, rng, opset)
    assert bits(problem, "--plan", plan_for(problem, *flags.split())) == bits(
        problem, *flags.split()
    )


def test_edits_of_a_plan_and_rules_beside_it_count(tmp_path, rng):
    problem = blocks(tmp_path, rng, 17)
    plan, denied = plan_for(problem), bits(problem, "--deny=node:first")
    assert bits(problem, "--plan", plan) != denied
    assert bits(problem, "--plan", plan, "--deny=node:first") == denied
    decisions = json.loads(plan.read_text())
    decisions["nodes"][0]["precision"] = "fp32"
    plan.write_text(json.dumps(decisions))
    assert bits(problem, "--plan", plan) == denied


def test_a_checkpoint_holds_the_plan_as_rules(tmp_path, rng):
    problem = mlp(tmp_path, rng)
    plan = plan_for(problem, "--deny=node:second,Tanh")
    other = plan_for(problem, name="other.json")
    files = "--checkpoint", problem.checkpoint, "--resume", problem.checkpoint
    report = json.loads(problem.train("--plan", plan, *files, "--steps=1", "--json").stdout)
    first, tanh, second = (node.output[0] for node in onnx.load(problem.model).graph.node)
    rules = [f"--allow node:{first}", f"--deny node:{tanh}", f"--deny node:{second}"]
    assert report["settings"]["rules"] == rules
    assert "after step 1\n" in problem.train("--plan", plan, *files, "--steps=2").stderr
    assert "after step 2; rules is" in problem.train("--plan", other, *files, "--steps=3").stderr
