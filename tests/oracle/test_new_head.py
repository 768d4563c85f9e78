"""`--new-head` replaces a classifier's last layer, or adds one to features."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from support import Case, Graph, normal, relative_error
from training_runs import F32, Problem

CLASSES = 3


def rows(g, rng):
    x = g.input(normal(rng, 12, 6), "x", ["N", 6])
    return g.Tanh(g.MatMul(x, g.const(normal(rng, 6, 8), "body")))


def images(g, rng):
    x = g.input(normal(rng, 12, 2, 4, 4), "x", ["N", 2, 4, 4])
    return g.Relu(g.Conv(x, g.const(normal(rng, 8, 2, 3, 3), "body")))


def tokens(g, rng):
    ids = g.input(rng.integers(0, 9, (12, 5)), "x", ["N", "T"])
    mask = np.int64(np.arange(5) < rng.integers(1, 6, (12, 1)))
    g.input(mask, "attention_mask", ["N", "T"])
    return g.Tanh(g.Gather(g.const(normal(rng, 9, 8), "body"), ids))


def gemm(g, rng):
    weight, bias = g.const(normal(rng, 7, 8), "fc.weight"), g.const(normal(rng, 7), "fc.bias")
    return g.Gemm(rows(g, rng), weight, bias, transB=1)


def with_softmax_and_argmax(g, rng):
    scores = g.Add(g.MatMul(rows(g, rng), normal(rng, 8, 7)), normal(rng, 7))
    return g.Softmax(scores), g.ArgMax(scores, axis=1)


def convolution_and_reshape(g, rng):
    scores = g.Conv(g.GlobalAveragePool(images(g, rng)), normal(rng, 7, 8, 1, 1))
    return g.Reshape(scores, [-1, 7])


def reshaped_by_rows(g, rng):
    scores = g.MatMul(rows(g, rng), normal(rng, 8, 7))
    return g.Reshape(scores, g.Concat(g.Shape(scores, end=1), [7], axis=0))


def last_token(g, rng):
    return g.Gather(g.MatMul(tokens(g, rng), normal(rng, 8, 7)), np.int64(-1), axis=1)


def scaled_by_class(g, rng):
    return g.Mul(g.MatMul(rows(g, rng), normal(rng, 8, 7)), normal(rng, 7))


def quantised(g, rng):
    codes = rng.integers(-100, 100, (8, 7)).astype(np.int8)
    return g.MatMul(rows(g, rng), g.DequantizeLinear(codes, 0.01))


def after_features(g, rng):
    features = rows(g, rng)
    return features, g.MatMul(features, normal(rng, 8, 7))


def problem_for(folder, rng, build, labels=(12,), opset=17):
    g = Graph(opset)
    outputs = build(g, rng)
    case = g.case(*([outputs] if isinstance(outputs, str) else outputs))
    model = onnx.shape_inference.infer_shapes(case.model)  # which the new size outdates
    target = rng.integers(0, CLASSES, labels)
    return Problem(folder, model, {**case.feeds, "target": target}, "cross-entropy")


def trained(problem, *flags):
    """The written model's scores, which must be those that validation saw, and its weights."""
    flags = ["--new-head", CLASSES, "--steps", 20, "--lr", 0.05, "--json", *flags]
    outcome = problem.train(*F32, "--validate", problem.data_path, *flags)
    model, report = onnx.load(problem.out), json.loads(outcome.stdout)
    onnx.checker.check_model(model, full_check=True)
    feeds = {name: array for name, array in problem.data.items() if name != "target"}
    names = [output.name for output in model.graph.output]
    scores = Case(model, feeds).onnxruntime()[names.index(report["loss_output"])]
    shares = scores if (scores > 0).all() and np.allclose(scores.sum(-1), 1) else np.exp(scores)
    hit = np.take_along_axis(shares, problem.data["target"][..., None], -1)[..., 0]
    assert scores.shape[-1] == CLASSES and outcome.losses[-1] < outcome.losses[0]
    assert -np.log(hit / shares.sum(-1)).mean() == pytest.approx(report["validation_loss"], 1e-3)
    return scores, outcome.weights


@pytest.mark.parametrize(
    "build",
    [
        gemm,
        with_softmax_and_argmax,
        convolution_and_reshape,
        reshaped_by_rows,
        last_token,
        scaled_by_class,
        quantised,
        after_features,
    ],
)
def test_the_last_layer_is_replaced(tmp_path, rng, build):
    problem = problem_for(tmp_path, rng, build)
    _, weights = trained(problem, "--freeze", "*")
    module = "fc" if build is gemm else "head"
    floats = {name for name, w in weights.items() if w.dtype != np.int64 and w.ndim}
    assert floats == {"body", f"{module}.weight", f"{module}.bias"}
    assert (weights["body"] == problem.start["body"]).all()
    before, after = (onnx.load(path).graph.output for path in (problem.model, problem.out))
    assert [output.name for output in before] == [output.name for output in after]


@pytest.mark.parametrize("pool", ["auto", "first", "none"])
def test_tokens_are_pooled_for_an_added_layer(tmp_path, rng, pool):
    problem = problem_for(tmp_path, rng, tokens, (12, 5) if pool == "none" else (12,), opset=11)
    scores, w = trained(problem, "--pool", pool)
    states, mask = np.tanh(w["body"][problem.data["x"]]), problem.data["attention_mask"][..., None]
    pooled = {"auto": (states * mask).sum(1) / mask.sum(1), "first": states[:, 0], "none": states}
    want = pooled[pool] @ w["classifier.weight"] + w["classifier.bias"]
    assert relative_error(scores, want) < 1e-5


@pytest.mark.parametrize("build", [rows, images])
def test_features_get_a_layer(tmp_path, rng, build):
    _, weights = trained(problem_for(tmp_path, rng, build))
    assert weights["classifier.weight"].shape == (8, CLASSES)


def test_a_new_head_follows_the_seed_and_resumes(tmp_path, rng):
    problem = problem_for(tmp_path, rng, gemm)
    flags = ["--new-head", CLASSES, "--no-shuffle"]
    whole = problem.train(*flags, "--steps", 4)
    assert problem.train(*flags, "--steps", 1, "--seed", 1).losses[0] != whole.losses[0]
    problem.train(*flags, "--steps", 2, "--checkpoint", problem.checkpoint)
    resumed = problem.train(*flags, "--steps", 4, "--resume", problem.checkpoint)
    assert (resumed.weights["fc.weight"] == whole.weights["fc.weight"]).all()


def test_a_models_own_loss_keeps_its_place(tmp_path, rng):
    g = Graph(17)
    labels = g.input(rng.integers(0, CLASSES, 12), "labels", ["N"])
    case = g.case(g.SoftmaxCrossEntropyLoss(gemm(g, rng), labels))
    outcome = Problem(tmp_path, case.model, case.feeds, "model").train("--new-head", CLASSES)
    assert outcome.weights["fc.weight"].shape == (CLASSES, 8)


def test_what_cannot_have_a_head_is_refused(tmp_path, rng):
    problem = problem_for(tmp_path, rng, rows)
    problem.fails("--pool is for an output of [rows, tokens", "--new-head", 2, "--pool", "first")
    problem.fails("--pool needs --new-head", "--pool", "mean", status=2)
    model = onnx.load(problem.model)
    model.graph.output[0].CopyFrom(
        onnx.helper.make_tensor_value_info(model.graph.output[0].name, TensorProto.FLOAT, None)
    )
    onnx.save(model, problem.model)
    problem.fails("is not declared as rows of features", "--new-head", 2)
