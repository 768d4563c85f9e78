"""`--lora`: where adapters go, what they learn, and how they are written."""

import json

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file

from support import Case, Graph, ampc, normal, relative_error
from training_runs import F32, SGD, Problem

RANK, ALPHA = 2, 6
LORA = ("--lora", RANK, "--lora-alpha", ALPHA)
ORT = {"domain": "com.microsoft"}


def weight(g, rng, *shape, dtype=np.float32):
    return g.const((normal(rng, *shape) / 4).astype(dtype), "first.weight")


def codes(g, rng, *shape):
    return g.const(rng.integers(-64, 64, shape).astype(np.int8), "first.weight")


def dynamically_quantised(g, rng, x):
    levels, step, zero = g.DynamicQuantizeLinear(x, outputs=3)
    sums = g.MatMulInteger(levels, codes(g, rng, 16, 24), zero)
    return g.Mul(g.Cast(sums, to=1), g.Mul(step, np.full(24, 0.01, np.float32)))


def four_bits(g, rng, x):
    packed = g.const(rng.integers(0, 256, (24, 1, 8)).astype(np.uint8), "first.weight")
    scales = np.full(24, 0.05, np.float32)
    return g.MatMulNBits(x, packed, scales, K=16, N=24, bits=4, block_size=16, **ORT)


def in_half(g, rng, x):
    return g.Cast(g.MatMul(g.Cast(x, to=10), weight(g, rng, 16, 24, dtype=np.float16)), to=1)


def split(g, rng, x):
    parts = g.Split(weight(g, rng, 16, 24), axis=1, outputs=2)
    return g.Concat(*(g.MatMul(x, part) for part in parts), axis=1)


def called_twice(g, rng, x):
    w = weight(g, rng, 16, 24)
    return g.Add(g.MatMul(x, w), g.MatMul(g.Sin(x), w))


MERGED = {
    "MatMul": lambda g, rng, x: g.MatMul(x, weight(g, rng, 16, 24)),
    "Transpose": lambda g, rng, x: g.MatMul(x, g.Transpose(weight(g, rng, 24, 16))),
    "Gemm": lambda g, rng, x: g.Gemm(x, weight(g, rng, 24, 16), normal(rng, 24), transB=1),
    "scaled Gemm": lambda g, rng, x: g.Gemm(x, weight(g, rng, 24, 16), transB=1, alpha=0.5),
    "Einsum": lambda g, rng, x: g.Einsum(x, weight(g, rng, 16, 24), equation="ni,io->no"),
    "fp16": in_half,
    "split": split,
    "called twice": called_twice,
}
UNMERGED = {
    "int8": lambda g, rng, x: g.MatMul(x, g.DequantizeLinear(codes(g, rng, 16, 24), 0.01)),
    "dynamic int8": dynamically_quantised,
    "int4": four_bits,
}


def problem_for(folder, rng, layer=MERGED["MatMul"]):
    g = Graph(17)
    hidden = g.Tanh(layer(g, rng, g.input(normal(rng, 10, 16), "x", ["N", 16])))
    case = g.case(g.MatMul(hidden, g.const(normal(rng, 24, 3) / 4, "head.weight"), outputs=["y"]))
    case.model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, ["N", 3]))
    return Problem(folder, case.model, {**case.feeds, "target": normal(rng, 10, 3)}, "mse")


def served_loss(problem):
    model = onnx.load(problem.out)
    onnx.checker.check_model(model, full_check=True)
    (y,) = Case(model, {"x": problem.data["x"]}).onnxruntime()
    return np.mean((y - problem.data["target"]) ** 2)


@pytest.mark.parametrize("name", MERGED | UNMERGED)
def test_the_written_model_gives_the_validated_loss(tmp_path, rng, name):
    problem = problem_for(tmp_path, rng, (MERGED | UNMERGED)[name])
    flags = ["--steps", 15, "--lr", 0.02, "--validate", problem.data_path, "--loss-scale", 64]
    outcome = problem.train(*LORA, *flags, "--json")
    report = json.loads(outcome.stdout)
    assert report["trained_elements"] == RANK * (16 + 24)
    assert report["validation_loss"] < 0.7 * outcome.losses[0]
    assert served_loss(problem) == pytest.approx(report["validation_loss"], 5e-3)
    changed = {key for key, w in problem.start.items() if (outcome.weights[key] != w).any()}
    assert changed == ({"first.weight"} if name in MERGED else set())
    if name in MERGED:
        assert onnx.load(problem.out).graph.node == onnx.load(problem.model).graph.node


def test_adapters_learn_by_the_formulas_and_are_saved_as_peft_has_them(tmp_path, rng):
    problem, folder = problem_for(tmp_path, rng), tmp_path / "adapters"
    flags = [*F32, *LORA, *SGD, "--save-adapters", folder]
    names = [f"base_model.model.first.lora_{side}.weight" for side in "AB"]
    problem.train(*flags, "--lr", 0)
    a, b = map(load_file(folder / "adapter_model.safetensors").get, names)
    assert a.shape == (RANK, 16) and 0.2 < np.abs(a).max() <= 0.25 and not b.any()

    x, target, base, head = *problem.data.values(), *problem.start.values()
    scale, rate = ALPHA / RANK, 0.3
    for _ in range(3):
        hidden = np.tanh(x @ (base + scale * (b @ a).T))
        gradient = (2 * (hidden @ head - target) / target.size @ head.T * (1 - hidden**2)).T @ x
        a, b = a - rate * scale * b.T @ gradient, b - rate * scale * gradient @ a.T
    merged = problem.train(*flags, "--lr", rate, "--steps", 3).weights["first.weight"]
    saved = load_file(folder / "adapter_model.safetensors")
    assert list(saved) == names
    assert relative_error(saved[names[0]], a) < 1e-5 and relative_error(saved[names[1]], b) < 1e-5
    assert relative_error(merged - base, scale * (b @ a).T) < 1e-4
    config = json.loads((folder / "adapter_config.json").read_text())
    assert config == {"peft_type": "LORA", "r": 2, "lora_alpha": 6, "target_modules": ["first"]}


def test_a_convolution_and_a_new_head(tmp_path, rng):
    g, path = Graph(17), tmp_path / "adapters.safetensors"
    x = g.input(normal(rng, 10, 2, 5, 5), "x", ["N", 2, 5, 5])
    case = g.case(g.Tanh(g.Conv(x, g.const(normal(rng, 6, 2, 3, 3) / 4, "stem.conv.weight"))))
    problem = Problem(tmp_path, case.model, {**case.feeds, "target": normal(rng, 10, 4)}, "mse")
    problem.fails("--lora finds no product", *LORA, "--new-head", 4)
    flags = ["--lora-on", "conv", "--new-head", 4, "--save-adapters", path, "--steps", 5]
    outcome = problem.train(*F32, *LORA, *flags, "--lr", 0.05, "--validate", problem.data_path)
    assert served_loss(problem) == pytest.approx(outcome.steps[-1]["validation_loss"], 1e-4)
    saved = {key.removeprefix("base_model.model."): w for key, w in load_file(path).items()}
    a, b = saved["stem.conv.lora_A.weight"], saved["stem.conv.lora_B.weight"]
    change = outcome.weights["stem.conv.weight"] - problem.start["stem.conv.weight"]
    assert relative_error(change, 3 * np.einsum("orab,rikl->oikl", b, a)) < 1e-4
    assert (saved["classifier.weight"] == outcome.weights["classifier.weight"].T).all()


def test_an_adapter_on_a_tied_head_leaves_the_embedding(tmp_path, rng):
    g, table = Graph(17), normal(rng, 9, 8)
    words = g.Gather(g.const(table, "table"), g.input(rng.integers(0, 9, 10), "x", ["N"]))
    case = g.case(g.MatMul(g.Tanh(words), g.const(table.T, "head")))
    problem = Problem(tmp_path, case.model, {**case.feeds, "target": normal(rng, 10, 9)}, "mse")
    flags = ["--lora-on", "head", "--steps", 3, "--lr", 0.1, "--validate", problem.data_path]
    outcome = problem.train(*F32, *LORA, *flags)
    assert (outcome.weights["table"] == table).all() and (outcome.weights["head"] != table.T).all()
    assert served_loss(problem) == pytest.approx(outcome.steps[-1]["validation_loss"], 1e-4)


def test_adapters_resume_and_take_a_plan(tmp_path, rng):
    problem, plan = problem_for(tmp_path, rng), tmp_path / "plan.json"
    ampc("convert", problem.model, "-o", tmp_path / "half.onnx", "--save-plan", plan)
    flags = [*LORA, "--plan", plan, "--loss-scale", 64]
    whole = problem.train(*flags, "--steps", 4).weights["first.weight"]
    problem.train(*flags, "--steps", 2, "--checkpoint", problem.checkpoint)
    resumed = problem.train(*flags, "--steps", 4, "--resume", problem.checkpoint)
    assert (resumed.weights["first.weight"] == whole).all()


def test_a_merged_model_is_used_again_without_being_saved(package, tmp_path, rng):
    problem = problem_for(tmp_path, rng)
    model, feeds, losses = problem.model, {"x": problem.data["x"]}, []
    for options in ({"lora": RANK}, {"lora": RANK}, {"freeze": "first"}):
        trainer = package.Trainer(model, loss="mse", policy="f32", lr=0.05, **options)
        first = trainer.step(problem.data).loss
        assert not losses or first == pytest.approx(losses[-1], 1e-5)
        losses.append(trainer.evaluate(problem.data).loss)
        model = trainer.model()
        written = package.convert(model).to_onnx()
        for y in (
            package.run(model, feeds, policy="f32")["y"],
            Case(written, feeds).onnxruntime()[0],
        ):
            assert np.mean((y - problem.data["target"]) ** 2) == pytest.approx(losses[-1], 2e-3)


def test_a_model_with_unmerged_adapters_takes_more(tmp_path, rng):
    problem = problem_for(tmp_path, rng, UNMERGED["int8"])
    problem.train(*F32, *LORA)
    problem.out.replace(problem.model)
    outcome = problem.train(*F32, *LORA, "--lr", 0.05, "--validate", problem.data_path)
    assert served_loss(problem) == pytest.approx(outcome.steps[-1]["validation_loss"], 5e-3)


@pytest.mark.parametrize("name", UNMERGED)
def test_the_scales_of_a_quantised_weight_are_no_weights(tmp_path, rng, name):
    report = json.loads(problem_for(tmp_path, rng, UNMERGED[name]).train("--json").stdout)
    assert [(w["name"], w["reason"]) for w in report["frozen"]] == [("first.weight", "quantised")]
    assert [w["name"] for w in report["trained"]] == ["head.weight"]


def test_bad_requests(tmp_path, rng):
    problem = problem_for(tmp_path, rng, UNMERGED["int8"])
    problem.fails("--lora-on frist matches no layer to adapt", *LORA, "--lora-on", "frist")
    problem.fails("'first.weight' is quantised", "--train", "first")
    problem.fails("--save-adapters needs --lora", "--save-adapters", tmp_path / "a", status=2)
    problem.fails("cannot make the folder", *LORA, "--save-adapters", tmp_path / "no" / "a")
    same = ["--checkpoint", problem.checkpoint, "--save-adapters", problem.checkpoint]
    problem.fails("name the same file", *LORA, *same, status=2)
