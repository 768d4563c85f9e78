"""Rows of different lengths: cutting, padding and grouping."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from safetensors import safe_open
from safetensors.numpy import save_file

from support import f32, i64, normal, relative_error
from training_runs import F32, SGD, Problem, read_checkpoint, weights_of

WIDTH, ROWS = 40, 24
STEPS = (*SGD, "--lr", 0.5, "--batch-size", 4, "--no-shuffle")
ENCODER = """
    e = Gather(words, ids)  turned = Transpose<perm=[0,2,1]>(e)  scores = MatMul(e, turned)
    row = Unsqueeze(keep, second)  hidden = Sub(one, row)  bias = Mul(hidden, huge)
    masked = Add(scores, bias)  shares = Softmax(masked)  h = MatMul(shares, e)"""
MASKED_MEAN = """
    sums = MatMul(row, h)  count = ReduceSum(row, third)  mean = Div(sums, count)
    pooled = Squeeze(mean, second)  y = MatMul(pooled, head)"""
PLAIN_MEAN = "pooled = ReduceMean<axes=[1], keepdims=0>(h)  y = MatMul(pooled, head)"
TOKENS = "y = MatMul(h, head)"
OWN_LOSS = """
    z = MatMul(h, head)  logits = Transpose<perm=[0,2,1]>(z)
    y = SoftmaxCrossEntropyLoss<ignore_index=-100>(logits, target)"""


def parse(text, **arrays):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {text}')
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        numpy_helper.from_array(array, name) for name, array in arrays.items() if name in used
    )
    return model


def encoder(tail, length="L", keep="keep = Cast<to=1>(m)", mask="int64", head=1.0):
    """The mask is not named as one. A model with a fixed length is never cut."""
    rng = np.random.default_rng(0)
    labels = f", int64[N,{length}] target" if tail == OWN_LOSS else ""
    output = {TOKENS: f"[N,{length},3]", OWN_LOSS: ""}.get(tail, "[N,3]")
    return parse(
        f"(int64[N,{length}] ids, {mask}[N,{length}] m{labels}) => (float{output} y)"
        f"{{ {keep} {ENCODER} {tail} }}",
        words=normal(rng, 20, 8) / 2,
        head=head * normal(rng, 8, 3),
        one=f32(1),
        huge=f32(-1e4),
        second=i64([1]),
        third=i64([2]),
        ratio=f32(0.3),
        on=np.array(True),
        fixed=i64([-1, WIDTH, 8]),
    )


def sentences(rng, by_token=False, left=False, rows=ROWS):
    mask = np.arange(WIDTH) < rng.integers(2, WIDTH - 10, (rows, 1))
    mask[0] = True
    mask = mask[:, ::-1] if left else mask
    tokens = np.where(mask, rng.integers(0, 3, mask.shape), -100)
    target = tokens if by_token else rng.integers(0, 3, rows)
    return {"ids": rng.integers(1, 20, mask.shape) * mask, "m": i64(mask), "target": target}


def as_lists(data, lengths):
    return {
        name: [row[:n] for row, n in zip(array, lengths, strict=True)] if array.ndim > 1 else array
        for name, array in data.items()
    }


def save_rows(problem, lists):
    problem.data_path = problem.folder / "rows"
    problem.data_path.mkdir()
    for i in range(len(lists["ids"])):
        np.savez(problem.data_path / f"{i}.npz", **{k: v[i][None] for k, v in lists.items()})


def assert_alike(got, want, start):
    assert relative_error(got.losses, want.losses) < 1e-5
    for name in "words", "head":
        moved = [outcome.weights[name] - start[name] for outcome in (got, want)]
        assert relative_error(*moved) < 1e-4


def train_whole(folder, tail, data, loss="cross-entropy", **options):
    outcome = Problem(folder / "whole", encoder(tail, WIDTH, **options), data, loss).train(
        *F32, *STEPS
    )
    assert "longest row" not in outcome.stderr
    return outcome


@pytest.mark.parametrize("form", ["right", "left", "files"])
@pytest.mark.parametrize("tail", [MASKED_MEAN, TOKENS, OWN_LOSS], ids=["rows", "tokens", "own"])
def test_short_batches_train_as_whole_rows_do(tmp_path, rng, tail, form):
    data = sentences(rng, tail != MASKED_MEAN, form == "left")
    if tail != MASKED_MEAN and form != "files":
        data["target"][9, 2 if form == "left" else -3] = 1  # a label that the mask hides
    loss = "model" if tail == OWN_LOSS else "cross-entropy"
    problem = Problem(tmp_path, encoder(tail), data, loss)
    if form == "files":
        save_rows(problem, as_lists(data, data["m"].sum(1)))
    outcome = problem.train(*F32, *STEPS)
    assert f"each batch is {'padded' if form == 'files' else 'cut'} to its" in outcome.stderr
    assert_alike(outcome, train_whole(tmp_path, tail, data, loss), problem.start)


def test_a_mask_may_be_true_on_the_padding(tmp_path, rng):
    options = {"keep": "real = Not(m)  keep = Cast<to=1>(real)", "mask": "bool"}
    data = sentences(rng)
    lengths, data["m"] = data["m"].sum(1), data["m"] == 0
    problem = Problem(tmp_path, encoder(MASKED_MEAN, **options), data, "cross-entropy")
    save_rows(problem, as_lists(data, lengths))
    outcome = problem.train(*F32, *STEPS)
    assert "each batch is padded" in outcome.stderr
    assert_alike(outcome, train_whole(tmp_path, MASKED_MEAN, data, **options), problem.start)


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_dropout_and_rounding_do_not_prevent_cutting(tmp_path, rng, dtype):
    tail = "dropped = Dropout(h, ratio, on)" + MASKED_MEAN.replace("row, h", "row, dropped")
    problem = Problem(tmp_path, encoder(tail), sentences(rng), "cross-entropy")
    assert "each batch is cut" in problem.train("--dtype", dtype).stderr


@pytest.mark.parametrize("fault", ["pooling", "mse", "one length"])
def test_rows_stay_whole_if_padding_counts(tmp_path, rng, fault):
    """A head of zeros gives the same loss whatever it reads."""
    data, loss, tail = sentences(rng), "cross-entropy", PLAIN_MEAN
    if fault == "mse":
        data["target"], loss, tail = normal(rng, ROWS, WIDTH, 3), "mse", TOKENS
    elif fault == "one length":
        tail = "same = Reshape(h, fixed)" + MASKED_MEAN.replace("row, h", "row, same")
    problem = Problem(tmp_path, encoder(tail, head=0.0), data, loss)
    outcome = problem.train(*F32, *STEPS)
    assert "the rows are left whole" in outcome.stderr
    assert_alike(outcome, train_whole(tmp_path, tail, data, loss, head=0.0), problem.start)


def test_a_mean_over_positions_is_over_the_real_ones(tmp_path, rng):
    data = sentences(rng, rows=6) | {"target": normal(rng, 6, WIDTH, 3)}
    lists = as_lists(data, data["m"].sum(1))
    problem = Problem(tmp_path, encoder(TOKENS), data, "mse")
    save_rows(problem, lists)
    outcome = problem.train(*F32)
    assert "rows of different lengths are run apart" in outcome.stderr
    errors = []
    for ids, target in zip(lists["ids"], lists["target"], strict=True):
        e = problem.start["words"][ids]
        shares = np.exp(e @ e.T)
        errors.append(shares / shares.sum(1, keepdims=True) @ e @ problem.start["head"] - target)
    assert outcome.losses == pytest.approx([np.mean(np.concatenate(errors) ** 2)], 1e-5)


def test_rows_that_differ_need_a_mask(tmp_path, rng):
    text = "(int64[N,L] ids) => (float[N,L,3] y) { y = Gather(words, ids) }"
    data = sentences(rng, by_token=True, rows=3)
    lengths = data.pop("m").sum(1)
    problem = Problem(tmp_path, parse(text, words=normal(rng, 20, 3)), data, "cross-entropy")
    save_rows(problem, as_lists(data, lengths))
    problem.fails("needs a model that takes a mask of shape [batch, length]")


def test_python_takes_lists_of_rows(package, tmp_path, rng):
    data = sentences(rng, by_token=True)
    lists = as_lists(data, data["m"].sum(1))
    lists["ids"] = [row.tolist() for row in lists["ids"]]
    want = train_whole(tmp_path, TOKENS, data)
    options = {"policy": "f32", "optimizer": "sgd", "lr": 0.5, "batch_size": 4, "no_shuffle": True}
    fitted, stepped = (
        package.Trainer(encoder(TOKENS), loss="cross-entropy", **options) for _ in range(2)
    )
    fitted.fit(lists)
    for first in range(0, ROWS, 4):
        stepped.step({name: rows[first : first + 4] for name, rows in lists.items()})
    for trainer in fitted, stepped:
        assert relative_error(trainer.weights()["words"], want.weights["words"]) < 1e-5
    with pytest.raises(package.InvalidError, match="'ids' has 24, but 'target' has 23"):
        fitted.fit(lists | {"target": lists["target"][1:]})
    lists["target"][-1] = np.full(len(lists["ids"][-1]) + 1, -100)
    with pytest.raises(package.InvalidError, match=r"row 23, where 'm' has length .* and 'target'"):
        fitted.fit(lists)


def test_python_hears_of_its_data_once_and_not_of_cutting(package, rng, caplog):
    data = sentences(rng, by_token=True) | {"weights": np.ones(ROWS)}
    trainer = package.Trainer(encoder(TOKENS), loss="cross-entropy")
    caplog.clear()
    for _ in range(2):
        trainer.evaluate(data)
    (note,) = caplog.messages
    assert "'weights'" in note


# Its loss tells the batch's length, by too little to fail the trial, and its gradient the rows.
GAUGE = """(int64[N,1] row, int64[N,L] attention_mask) => (float loss) {
    length = Shape<start=1>(attention_mask)  number = Cast<to=1>(length)  trace = Mul(number, unit)
    picked = Gather(visits, row)  mean = ReduceMean<keepdims=0>(picked)
    part = Mul(mean, tiny)  base = Add(part, one)  loss = Add(base, trace) }"""


class Gauge(Problem):
    def __init__(self, folder, rng):
        self.lengths = rng.integers(1, 65, 403)
        arrays = {"unit": f32(2**-18), "tiny": f32(2**-40), "one": f32(1)}
        model = parse(GAUGE, visits=np.zeros(403, np.float32), **arrays)
        mask = i64(np.arange(64) < self.lengths[:, None])
        super().__init__(
            folder, model, {"row": np.arange(403)[:, None], "attention_mask": mask}, "model"
        )

    def widths(self, *flags):
        outcome = self.train(*F32, *SGD, "--lr", 1, "--batch-size", 8, *flags)
        return np.round((outcome.losses - 1) * 2**18)

    def visited(self):
        return weights_of(onnx.load(self.out))["visits"] != 0


def test_rows_are_grouped_by_length(tmp_path, rng):
    gauge = Gauge(tmp_path, rng)
    longest = [gauge.lengths[i : i + 8].max() for i in range(0, 403, 8)]
    assert np.array_equal(gauge.widths("--no-shuffle"), np.ceil(i64(longest) / 4) * 4)
    assert gauge.widths("--no-group-by-length").mean() > 55
    first, second = np.split(gauge.widths("--epochs", 2), 2)
    assert first.mean() < 40 and not np.array_equal(first, second)
    assert (np.diff(first) > 0).sum() > 15  # the steps do not go from long to short

    saving = ("--checkpoint", gauge.checkpoint, "--resume", gauge.checkpoint)
    gauge.widths("--steps", 20, *saving)
    assert np.array_equal(gauge.widths("--steps", 30, *saving), first[:30])
    gauge.widths("--epochs", 1, "--batch-size", 5, *saving)
    assert gauge.visited().all()


def test_a_run_of_the_first_version_keeps_its_order(tmp_path, rng):
    gauge = Gauge(tmp_path, rng)
    want = gauge.widths("--no-group-by-length", "--steps", 70)
    gauge.widths("--no-group-by-length", "--steps", 9, "--checkpoint", gauge.checkpoint)
    tensors, state = read_checkpoint(gauge.checkpoint)
    with safe_open(gauge.checkpoint, "numpy") as file:
        metadata = file.metadata()
    settings = json.loads(metadata["settings"])
    del state["grouped_rows"], state["never_groups"], settings["no-group-by-length"]
    del metadata["history"]
    metadata.update(version="1", state=json.dumps(state), settings=json.dumps(settings))
    save_file({"visits": tensors["visits"]}, gauge.checkpoint, metadata)
    saving = ("--checkpoint", gauge.checkpoint, "--resume", gauge.checkpoint)
    gauge.widths("--steps", 20, *saving)
    assert np.array_equal(gauge.widths("--steps", 70, *saving), want)
