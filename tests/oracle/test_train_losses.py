"""The next-token loss, label smoothing, --loss-on, and how a model's own loss is split."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import decoders
from support import (
    IS_SANITIZED,
    Graph,
    ampc,
    f32,
    i64,
    normal,
    onnxruntime_session,
    peak_megabytes,
    relative_error,
)
from training_runs import F32, SGD, Problem, mlp

ONE_STEP = (*SGD, "--lr", 1, "--steps", 1, "--no-shuffle")


def cross_entropy(logits, labels, smoothing=0.0):
    """PyTorch's, over the last axis: the loss, its gradient, and the accuracy."""
    logits = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    logs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    hot = labels[..., None] == np.arange(logits.shape[-1])
    kept = hot.any(-1, keepdims=True)
    wanted = (1 - smoothing) * hot + smoothing / logits.shape[-1]
    count = kept.sum()
    correct = (logits.argmax(-1) == labels).sum()
    return (
        -(wanted * logs * kept).sum() / count,
        (np.exp(logs) - wanted) * kept / count,
        correct / count,
    )


def shifted(labels):
    return np.pad(labels[:, 1:], [(0, 0), (0, 1)], constant_values=-100)


def gradients_in(problem, outcome):
    return {
        name: start - outcome.weights[name]
        for name, start in problem.start.items()
        if start.dtype == np.float32
    }


def report_of(problem, *flags):
    return json.loads(ampc(*problem.arguments("--json", *flags)).stdout)


# ---- Next-token: the output layer

WORDS, DEPTH = 2100, 16  # three slabs of the vocabulary, of which the last is short


def language_model(rng, head, words=WORDS):
    """logits = tanh(words[input_ids]) @ matrix + bias, and those two as fp64."""
    g = Graph(21)
    g.input(i64([[0]]), "input_ids", ["batch", "tokens"])
    table, matrix, bias = normal(rng, words, DEPTH), normal(rng, DEPTH, words) / 2, np.zeros(words)
    hidden = g.Tanh(g.Gather(g.const(table, "words"), "input_ids"))
    if head == "tied":
        weights, matrix = g.Transpose("words"), table.T
    elif head in ("codes", "transposed_codes"):
        codes, scales = np.int8(np.round(matrix * 30)), f32(rng.uniform(0.02, 0.04, words))
        weights = (
            g.DequantizeLinear(codes, scales, axis=1)
            if head == "codes"
            else g.Transpose(g.DequantizeLinear(codes.T, scales, axis=0))
        )
        matrix = codes * scales
    else:
        weights = g.const(matrix, "head")
    logits = g.MatMul(hidden, weights)
    if head == "biased":
        bias = normal(rng, words)
        logits = g.Add(logits, g.const(bias, "bias"))
    tails = {
        "softmax": g.Softmax,
        "apart": lambda z: g.Neg(g.Neg(z)),
        "scaled": lambda z: g.Div(g.Mul(3.0, z), 4.0),
        "capped": lambda z: g.Mul(g.Tanh(g.Div(z, 2.0)), 3.0),
    }
    g.Identity(tails.get(head, g.Identity)(logits), outputs=["logits"])
    return g.case("logits").model, np.float64(matrix), bias


def tokens(rng, rows, length, words=WORDS):
    ids = rng.integers(0, words, (rows, length))
    ids[0, 1:5] = [0, 1023, 1024, words - 1]
    labels = np.where(rng.random(ids.shape) < 0.2, -100, ids)
    labels[0, :5], labels[1] = ids[0, :5], -100
    return {"input_ids": ids, "labels": labels}


def check_language_model(folder, rng, head, frozen, smoothing, shape=(4, 9), flags=F32, bound=2e-4):
    model, matrix, bias = language_model(rng, head)
    problem = Problem(folder, model, tokens(rng, *shape), "next-token")
    ids, labels = problem.data["input_ids"], problem.data["labels"]
    hidden = np.tanh(np.float64(problem.start["words"][ids]))
    labels[2, 1:5] = (hidden @ matrix + bias).argmax(-1)[2, :4]
    problem.change_data(labels=labels)
    z = hidden @ matrix + bias
    logits, slopes = {
        "scaled": (0.75 * z, 0.75),
        "capped": (3 * np.tanh(z / 2), 1.5 / np.cosh(z / 2) ** 2),
    }.get(head, (z, 1))
    loss, errors, accuracy = cross_entropy(logits, shifted(labels), smoothing)
    errors *= slopes
    want = {"head": np.einsum("btd,btw->dw", hidden, errors), "bias": errors.sum((0, 1))}
    want["words"] = want["head"].T.copy() * (head == "tied")
    np.add.at(want["words"], ids, errors @ matrix.T * (1 - hidden**2))
    flags = (*flags, "--label-smoothing", smoothing, *(f"--freeze={name}" for name in frozen))
    outcome = problem.train(*SGD, "--lr", 64, "--steps", 1, *flags)
    assert outcome.losses[0] == pytest.approx(loss, rel=bound / 100)
    got = gradients_in(problem, outcome)
    for name in want.keys() & got.keys():
        if name in frozen:
            assert not got[name].any()
        else:
            assert relative_error(got[name] / 64, want[name]) < bound, name
    return problem, loss, accuracy


@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize(
    ("head", "frozen"),
    [
        ("plain", ()),
        ("plain", ("head",)),
        ("plain", ("words",)),
        ("tied", ()),
        ("biased", ("head",)),
        ("biased", ("head", "bias")),
        ("codes", ()),
        ("transposed_codes", ()),
        ("scaled", ("head",)),
        ("capped", ("head",)),
        ("softmax", ()),
        ("apart", ()),
    ],
)
def test_next_token_gives_pytorchs_gradients(tmp_path, rng, head, frozen, smoothing):
    check_language_model(tmp_path, rng, head, frozen, smoothing)


@pytest.mark.parametrize("frozen", [(), ("head",)])
def test_next_token_in_half_and_in_several_blocks_of_rows(tmp_path, rng, frozen):
    check_language_model(tmp_path, rng, "plain", frozen, 0.1, (8, 170), ("--loss-scale", 64), 1e-2)


@pytest.mark.parametrize("head", ["biased", "apart"])
def test_validation_gives_the_smoothed_loss_and_the_accuracy(tmp_path, rng, head):
    problem, loss, accuracy = check_language_model(tmp_path, rng, head, (), 0.1)
    flags = ("--lr", 0, "--label-smoothing", 0.1, "--batch-size", 1, *F32)
    last = problem.train("--validate", problem.data_path, *flags).steps[-1]
    assert accuracy > 0
    assert last["validation_loss"] == pytest.approx(loss, rel=1e-5)
    assert last["validation_accuracy"] == pytest.approx(accuracy)


@pytest.mark.skipif(IS_SANITIZED, reason="it measures memory")
@pytest.mark.parametrize("head", ["tied", "transposed_codes", "capped"])
def test_the_logits_are_never_held(tmp_path, rng, head):
    words, length = 32_000, 1024
    model = language_model(rng, head, words)[0]
    problem = Problem(tmp_path, model, tokens(rng, 2, length, words), "next-token")
    problem.change_data(labels=None)
    logits_in_half = 2 * length * words * 2 / 1e6
    assert (
        peak_megabytes(*problem.arguments("--steps=1", "--loss-scale=1", "--quiet"))
        < logits_in_half * 0.7
    )


# ---- Next-token: decoders, and the data that they need


def padded_tokens(rng):
    mask = i64(np.arange(9) < np.array([[9], [4], [7], [2]]))
    return {"input_ids": rng.integers(0, decoders.WORDS, mask.shape), "attention_mask": mask}


def decoder_loss(data, labels):
    inputs = decoders.step_inputs(data["input_ids"], 0)
    inputs["attention_mask"] = data.get("attention_mask", inputs["attention_mask"])
    logits = onnxruntime_session(decoders.decoder("no_cache")).run(None, inputs)[0]
    return cross_entropy(logits, shifted(labels))[0]


@pytest.fixture(scope="module")
def without_cache(tmp_path_factory):
    """The data, and the gradients of the decoder that has no cache."""
    data = padded_tokens(np.random.default_rng(0))
    problem = Problem(
        tmp_path_factory.mktemp("plain"), decoders.decoder("no_cache"), data, "next-token"
    )
    return data, gradients_in(problem, problem.train(*ONE_STEP, *F32))


@pytest.mark.parametrize("form", decoders.IN_PLACE)
def test_a_decoder_trains_with_empty_caches_and_keeps_them(tmp_path, without_cache, form):
    data, want = without_cache
    model = decoders.decoder(form)
    problem = Problem(tmp_path, model, data, "next-token")
    outcome = problem.train(*ONE_STEP, *F32)
    labels = np.where(data["attention_mask"], data["input_ids"], -100)
    assert outcome.losses[0] == pytest.approx(decoder_loss(data, labels), rel=1e-5)
    got = gradients_in(problem, outcome)
    for name in ("words", "places", "k0", "v1", "head"):
        assert relative_error(got[name], want[name]) < 1e-3, name
    assert "but for those where 'attention_mask' is 0" in outcome.stderr
    assert "lacks 'position_ids'" in outcome.stderr
    assert "--loss-on" not in outcome.stderr
    trained = onnx.load(problem.out)
    assert trained.graph.input == model.graph.input and trained.graph.node == model.graph.node


@pytest.mark.parametrize("form", ["spelled_out", "group_query"])
def test_no_empty_cache_is_joined(tmp_path, rng, form):
    problem = Problem(tmp_path, decoders.decoder(form), padded_tokens(rng), "next-token")
    profile = report_of(problem, "--steps", 1, "--profile", "--loss-scale", 1)["profile"]
    operators = [row["op"] for row in profile if row["kernel"] != "planned"]
    assert not {"Concat", "Append", "Softmax"} & set(operators)
    assert "LinearObjective" in operators


def test_a_fused_attention_and_a_recurrent_state_start_from_nothing(tmp_path, rng):
    g = Graph(17)
    data = {"input_ids": rng.integers(0, 20, (3, 5))}
    words = g.const(normal(rng, 20, 8), "words")
    x = g.Gather(words, g.input(data["input_ids"], "input_ids", ["batch", "tokens"]))
    past = g.input(np.zeros((2, 3, 2, 0, 4), np.float32), "past_0", [2, "batch", 2, "before", 4])
    state = g.input(np.zeros((3, 1, 8), np.float32), "past_state", ["batch", 1, 8])
    options = {"num_heads": 2, "unidirectional": 1, "domain": "com.microsoft"}
    weights = g.const(normal(rng, 8, 24) / 3, "qkv"), g.const(normal(rng, 24), "bias")
    y = g.Attention(g.Add(x, state), *weights, None, past, outputs=["y", "present_0"], **options)[0]
    g.MatMul(y, g.const(normal(rng, 8, 20), "head"), outputs=["logits"])
    g.ReduceMean(y, axes=[1], outputs=["present_state"])
    model = g.case(infer=False).model
    for name in ("present_0", "present_state", "logits"):
        model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    logits = onnxruntime_session(model).run(["logits"], g.feeds)[0]
    outcome = Problem(tmp_path, model, data, "next-token").train(*ONE_STEP, *F32)
    want = cross_entropy(logits, shifted(data["input_ids"]))[0]
    assert outcome.losses[0] == pytest.approx(want, rel=1e-5)


def test_the_labels_are_the_target_or_labels_or_the_tokens(tmp_path, rng):
    data = {"input_ids": padded_tokens(rng)["input_ids"]}
    problem = Problem(tmp_path, decoders.decoder(), data, "next-token")
    others = {name: rng.integers(0, decoders.WORDS, (4, 9)) for name in ("labels", "target", "y")}
    cases = [
        ({}, (), data["input_ids"], "the tokens of 'input_ids', all of them"),
        ({"labels": others["labels"]}, (), others["labels"], "the labels are the array 'labels'"),
        (others, (), others["target"], "lacks 'attention_mask', 'position_ids'"),
        (others, ("--target", "y"), others["y"], ""),
    ]
    for arrays, flags, labels, note in cases:
        problem.change_data(**arrays)
        outcome = problem.train(*ONE_STEP, *F32, *flags)
        assert outcome.losses[0] == pytest.approx(decoder_loss(data, labels), rel=1e-5)
        assert note in outcome.stderr
    problem.fails("there is no array 'z'", "--target", "z")


@pytest.mark.parametrize("shift", [0, 1])
def test_labels_that_are_shifted_already_are_noted(tmp_path, rng, shift):
    text = rng.integers(0, decoders.WORDS, (4, 10))
    data = {"input_ids": text[:, :9], "labels": text[:, shift : 9 + shift]}
    said = Problem(tmp_path, decoders.decoder(), data, "next-token").train(*ONE_STEP, *F32).stderr
    assert ("'labels' seems to be 'input_ids' shifted by one already" in said) == bool(shift)


def test_a_mask_tells_the_padding_of_a_model_that_takes_none(tmp_path, rng):
    model, matrix, _ = language_model(rng, "plain")
    problem = Problem(tmp_path, model, padded_tokens(rng), "next-token")
    ids, mask = problem.data["input_ids"], problem.data["attention_mask"]
    logits = np.tanh(problem.start["words"][ids]) @ matrix
    want = cross_entropy(logits, shifted(np.where(mask, ids, -100)))[0]
    assert problem.train(*ONE_STEP, *F32).losses[0] == pytest.approx(want, rel=1e-5)


@pytest.mark.parametrize("form", ["spelled_out", "group_query"])
def test_rows_of_different_lengths_need_no_mask(tmp_path, rng, form):
    data = padded_tokens(rng)
    problem = Problem(tmp_path, decoders.decoder(form), data, "next-token")
    problem.data_path = tmp_path / "rows"
    problem.data_path.mkdir()
    for i, (ids, mask) in enumerate(zip(*data.values(), strict=True)):
        np.savez(problem.data_path / f"{i}.npz", input_ids=ids[None, : mask.sum()])
    outcome = problem.train(*ONE_STEP, *F32)
    labels = np.where(data["attention_mask"], data["input_ids"], -100)
    assert outcome.losses[0] == pytest.approx(decoder_loss(data, labels), rel=1e-5)
    assert "each batch is padded" in outcome.stderr
    np.savez(problem.data_path / "4.npz", input_ids=ids[None], labels=ids[None])
    problem.fails("array 'labels' is in some samples and not in others")


def test_what_next_token_refuses(tmp_path, rng):
    data = padded_tokens(rng)
    ids, mask = data.values()
    problem = Problem(tmp_path, decoders.decoder("group_query"), data, "next-token")
    for arrays, words in [
        ({"labels": f32(ids)}, "token ids as integers"),
        ({"labels": ids[:, 1:]}, "the labels have shape [2, 8]"),
        ({"labels": np.where(np.arange(9) == 3, decoders.WORDS, ids)}, "vocabulary of 61"),
        ({"labels": None, "attention_mask": mask[:, ::-1]}, "padded on the right"),
    ]:
        problem.change_data(**arrays)
        problem.fails(words)
    model = decoders.decoder()
    model.graph.input[3].type.tensor_type.shape.dim[2].dim_value = 5
    Problem(tmp_path, model, data, "next-token").fails("always holds 5 earlier tokens")


# ---- Label smoothing


def test_label_smoothing_along_an_inner_axis(tmp_path, rng):
    g = Graph()
    x, labels = normal(rng, 6, 5, 2, 3), rng.integers(0, 5, (6, 2, 3))
    labels[:, 0, 1] = -100
    g.Add(g.input(x, "x", ["N", 5, 2, 3]), g.const(normal(rng, 5, 2, 3), "b"), outputs=["y"])
    problem = Problem(tmp_path, g.case("y").model, {"x": x, "target": labels}, "cross-entropy")
    loss, errors, _ = cross_entropy(np.moveaxis(x + problem.start["b"], 1, -1), labels, 0.3)
    outcome = problem.train(*ONE_STEP, *F32, "--label-smoothing", 0.3, "--train", "b")
    assert outcome.losses[0] == pytest.approx(loss, rel=1e-6)
    want = np.moveaxis(errors, -1, 1).sum(0)
    assert relative_error(gradients_in(problem, outcome)["b"], want) < 1e-4


@pytest.mark.parametrize("loss", ["mse", "bce"])
def test_label_smoothing_is_for_classes(tmp_path, rng, loss):
    words = "--label-smoothing is for --loss cross-entropy and next-token"
    mlp(tmp_path, rng, loss).fails(words, "--label-smoothing", 0.1, status=2)


# ---- The output that the loss reads


def with_outputs(folder, rng, *outputs):
    g = Graph()
    x = normal(rng, 8, 6)
    body, head = g.const(normal(rng, 6, 4), "body"), g.const(normal(rng, 4, 3), "head")
    features = g.Tanh(g.MatMul(g.input(x, "x", ["N", 6]), body), outputs=["features"])
    g.ArgMax(g.MatMul(features, head, outputs=["logits"]), axis=1, outputs=["best"])
    g.Mul(features, 2.0, outputs=["doubled"])
    return Problem(
        folder, g.case(*outputs).model, {"x": x, "target": np.arange(8) % 3}, "cross-entropy"
    )


def test_loss_on_chooses_the_output(tmp_path, rng):
    problem = with_outputs(tmp_path, rng, "features", "best", "logits")
    features = np.tanh(problem.data["x"] @ problem.start["body"])
    outcome = problem.train(*ONE_STEP, *F32)
    assert outcome.losses[0] == pytest.approx(cross_entropy(features, problem.data["target"])[0])
    assert "reads the output 'features'" in outcome.stderr
    assert "You probably want --loss-on logits" in outcome.stderr
    outcome = problem.train(*ONE_STEP, *F32, "--loss-on", "logits")
    want = cross_entropy(features @ problem.start["head"], problem.data["target"])[0]
    assert outcome.losses[0] == pytest.approx(want)
    assert "--loss-on" not in outcome.stderr
    names = "floating-point outputs are 'features', 'logits'"
    assert names in problem.fails("no such output", "--loss-on", "logit")
    assert names in problem.fails("that output is", "--loss-on", "best")


def test_other_float_outputs_are_noted(tmp_path, rng):
    said = with_outputs(tmp_path, rng, "features", "doubled").train(*ONE_STEP).stderr
    assert "the loss reads the output 'features' and not 'doubled'; --loss-on chooses" in said
    assert "--loss-on" not in with_outputs(tmp_path, rng, "logits", "best").train(*ONE_STEP).stderr


# ---- A model's own loss, in parts

CLASS_WEIGHTS = f32([1, 2, 0.5, 3, 0.1])


def total(g, x):
    return g.ReduceSum(x, keepdims=0)


def mean_loss(g, z, labels, *weights, **options):
    return g.SoftmaxCrossEntropyLoss(z, labels, *weights, ignore_index=-100, **options)


def each(g, z, labels):
    return mean_loss(g, z, labels, reduction="none")


def is_kept(g, labels):
    return g.Not(g.Equal(labels, -100))


def kept(g, labels):
    return g.Cast(is_kept(g, labels), to=TensorProto.FLOAT)


def over(divisor):
    return lambda g, z, y: g.Div(total(g, each(g, z, y)), divisor(g, total(g, kept(g, y))))


def as_float(g, x):
    return g.Cast(x, to=TensorProto.FLOAT)


def decomposed(g, z, y):
    """As torch.export writes nll_loss."""
    places = g.Unsqueeze(g.Where(is_kept(g, y), y, 0), [1])
    picked = g.Neg(g.Squeeze(g.GatherElements(g.LogSoftmax(z), places, axis=1), [1]))
    count = total(g, g.Cast(is_kept(g, y), to=TensorProto.INT64))
    return g.Div(total(g, g.Where(is_kept(g, y), picked, 0.0)), as_float(g, count))


def squares(g, z):
    return g.Mul(z, z)


OWN_LOSSES = {
    "ignore_index": mean_loss,
    "class_weights": lambda g, z, y: mean_loss(g, z, y, CLASS_WEIGHTS),
    "likelihood_behind_factors": lambda g, z, y: g.Div(
        g.Mul(
            3.0, g.Reshape(g.NegativeLogLikelihoodLoss(g.LogSoftmax(z), y, ignore_index=-100), [1])
        ),
        2.0,
    ),
    "decomposed": decomposed,
    "clamped": over(lambda g, count: g.Clip(count, 4.0)),
    "maximum_and_epsilon": over(lambda g, count: g.Add(0.5, g.Max(g.Mul(count, 2.0), 1.0))),
    "terms_without_labels": lambda g, z, y: g.Div(
        total(g, squares(g, z)), g.Max(total(g, kept(g, y)), 1.0)
    ),
    "reciprocal": lambda g, z, y: g.Mul(
        total(g, each(g, z, y)), g.Reciprocal(total(g, kept(g, y)))
    ),
    "shares": lambda g, z, y: total(
        g, g.Mul(each(g, z, y), g.Div(kept(g, y), total(g, kept(g, y))))
    ),
    "two_means": lambda g, z, y: g.Div(
        g.ReduceMean(each(g, z, y), keepdims=0), g.ReduceMean(kept(g, y), keepdims=0)
    ),
    "selected": lambda g, z, y: g.ReduceMean(
        g.GatherND(each(g, z, y), g.Transpose(g.NonZero(is_kept(g, y)))), keepdims=0
    ),
    "two_terms_and_a_penalty": lambda g, z, y: g.Add(
        g.Add(mean_loss(g, z, y), mean_loss(g, g.Neg(z), y)), total(g, squares(g, "w"))
    ),
    "over_the_rows": lambda g, z, y: g.Div(
        total(g, each(g, z, y)), as_float(g, g.Gather(g.Shape("x"), 0))
    ),
    "plain_mean": lambda g, z, y: g.ReduceMean(squares(g, z), keepdims=0),
    "sum": lambda g, z, y: mean_loss(g, z, y, reduction="sum"),
    "spelled_out_sum": lambda g, z, y: g.Mul(total(g, g.ReduceSum(squares(g, z), [1])), 0.3),
}


def own_loss(folder, formula, batch="N"):
    """In batches of 2 rows, the first has no labels, and the second few."""
    rng, g = np.random.default_rng(0), Graph(18)
    x, labels = normal(rng, 8, 6, 4), rng.integers(0, 5, (8, 6))
    labels[:2], labels[2:4, 1:] = -100, -100
    z = g.MatMul(g.input(x, "x", [batch, 6, 4]), g.const(normal(rng, 4, 5), "w"))
    flat = g.Reshape(g.input(labels, "labels", [batch, 6]), [-1])
    g.Reshape(formula(g, g.Reshape(z, [-1, 5]), flat), i64([]), outputs=["loss"])
    model = g.case(infer=False).model
    model.graph.output.append(helper.make_tensor_value_info("loss", TensorProto.FLOAT, []))
    return Problem(folder, model, {"x": x, "labels": labels}, "model")


def loss_of(path, data):
    return float(onnxruntime_session(onnx.load(path)).run(None, data)[0])


@pytest.mark.parametrize("name", OWN_LOSSES)
def test_batches_add_up_to_one_large_batch(tmp_path, name):
    problem = own_loss(tmp_path, OWN_LOSSES[name])
    whole = problem.train(*ONE_STEP, *F32, "--batch-size", 8)
    parts = problem.train(
        *ONE_STEP, *F32, "--batch-size", 2, "--accumulate", 4, "--validate", problem.data_path
    )
    want = loss_of(problem.model, problem.data)
    assert [*whole.losses, *parts.losses] == pytest.approx([want, want], rel=1e-5)
    assert relative_error(*(gradients_in(problem, run)["w"] for run in (parts, whole))) < 1e-5
    validated = parts.steps[0]["validation_loss"]
    assert validated == pytest.approx(loss_of(problem.out, problem.data), rel=1e-5)
    assert "does not show" not in parts.stderr
    assert ("add up" in parts.stderr, "add up" in whole.stderr) == ("sum" in name, False)


@pytest.mark.parametrize("name", ["class_weights", "decomposed", "selected"])
def test_a_step_without_labels_has_no_loss_and_no_gradient(tmp_path, name):
    problem = own_loss(tmp_path, OWN_LOSSES[name])
    outcome = problem.train(*ONE_STEP, "--batch-size", 2, "--loss-scale", 8)
    assert (outcome.steps[0]["loss"], outcome.steps[0]["skipped"]) == (0, False)
    assert not gradients_in(problem, outcome)["w"].any()


def test_a_fixed_batch_is_run_in_parts_that_add_up(tmp_path):
    def divided_by(rows):
        return lambda g, z, y: g.Div(total(g, each(g, z, y)), rows)

    for fixed, free in [(mean_loss, mean_loss), (divided_by(2.0), divided_by(8.0))]:
        whole = own_loss(tmp_path / "free", free)
        outcome = own_loss(tmp_path / "fixed", fixed, 2).train(*ONE_STEP, *F32, "--batch-size", 8)
        assert outcome.losses[0] == pytest.approx(loss_of(whole.model, whole.data), rel=1e-5)


def test_a_sum_over_one_fixed_row_is_a_mean_over_the_rows(tmp_path):
    whole = own_loss(tmp_path / "free", OWN_LOSSES["sum"])
    fixed = own_loss(tmp_path / "fixed", OWN_LOSSES["sum"], 1)
    outcome = fixed.train(*ONE_STEP, *F32, "--batch-size", 8)
    assert outcome.losses[0] == pytest.approx(loss_of(whole.model, whole.data) / 8, rel=1e-5)


@pytest.mark.parametrize(
    "formula",
    [
        lambda g, z, y: g.Add(mean_loss(g, z, y), g.ReduceMean(squares(g, z), keepdims=0)),
        lambda g, z, y: g.Div(total(g, each(g, z, y)), total(g, squares(g, z))),
        lambda g, z, y: g.Sqrt(total(g, squares(g, z))),
        lambda g, z, y: g.Div(total(g, squares(g, z)), as_float(g, g.Gather(g.Shape(y), -1))),
    ],
)
def test_a_divisor_that_does_not_show_is_noted_where_it_matters(tmp_path, formula):
    problem = own_loss(tmp_path, formula)
    problem.change_data(labels=np.maximum(problem.data["labels"], 0))
    assert "does not show" not in problem.train(*ONE_STEP, *F32, "--batch-size", 8).stderr
    outcome = problem.train(*ONE_STEP, *F32, "--batch-size", 4, "--accumulate", 2)
    assert outcome.stderr.count("batches are weighted by their rows") == 1
    halves = [{k: v[rows] for k, v in problem.data.items()} for rows in (slice(4), slice(4, 8))]
    want = np.mean([loss_of(problem.model, half) for half in halves])
    assert outcome.losses[0] == pytest.approx(want, rel=1e-5)
