"""`ampc train`: updates, batches, loss scaling, results and bad input."""

import json
import os
import pty
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from support import (
    AMPC,
    IS_SANITIZED,
    ROOT,
    Graph,
    ampc,
    f32,
    normal,
    onnxruntime_session,
    relative_error,
)
from training_runs import (
    F32,
    SGD,
    Problem,
    Reference,
    batch_norm,
    batch_norm_and_dropout,
    mlp,
    mlp_loss,
    mlp_model,
    read_checkpoint,
    read_log,
    wait_for_lines,
)


def assert_follows(problem, outcome, reference, bound=1e-5):
    losses, weights = reference.run(problem)
    assert relative_error(outcome.losses, losses) < bound
    for name, start in problem.start.items():
        assert relative_error(outcome.weights[name] - start, weights[name] - start) < 50 * bound


@pytest.mark.parametrize(
    "reference",
    [
        Reference(),
        Reference(lr=0.01, weight_decay=0.5, beta1=0.8, beta2=0.9, epsilon=1e-3),
        Reference(optimizer="adam", lr=0.01),
        Reference(optimizer="adam", lr=0.01, weight_decay=0.1),
        Reference(optimizer="sgd", lr=0.1, weight_decay=0.1),
        Reference(optimizer="sgd", lr=0.1, momentum=0.9, weight_decay=0.1),
        Reference(optimizer="sgd", lr=0.1, clip_norm=0.5),
        Reference(optimizer="sgd", lr=0.1, warmup=4, schedule="cosine"),
    ],
    ids=lambda reference: " ".join(reference.flags()[3:]),
)
def test_updates_follow_pytorchs_formulas(tmp_path, rng, reference):
    problem = mlp(tmp_path, rng)  # 50 rows, so each fourth batch is short
    outcome = problem.train(*F32, "--loss-scale", 1024, *reference.flags())
    assert_follows(problem, outcome, reference)
    assert [step["step"] for step in outcome.steps] == list(range(1, 13))
    assert [step["lr"] for step in outcome.steps] == pytest.approx(
        [*map(reference.rate, range(12))]
    )


@pytest.mark.parametrize("loss", ["mse", "cross-entropy", "bce"])
def test_each_precision_follows_the_fp32_curve_in_its_own_way(tmp_path, rng, loss):
    problem, reference = mlp(tmp_path, rng, loss), Reference(steps=40, lr=0.01)
    curves = set()
    for policy, bound in {"f32": 1e-5, "c=f16": 2e-3, "c=bf16": 2e-2}.items():
        outcome = problem.train("--policy", policy, "--loss-scale", 128, *reference.flags())
        assert_follows(problem, outcome, reference, bound)
        curves.add(tuple(outcome.losses))
    assert len(curves) == 3


def test_gradients_that_underflow_in_fp16_need_the_scale(tmp_path, rng):
    g = Graph(17)
    x, start = normal(rng, 64, 32), 1e-4 * normal(rng, 32, 32)
    model = g.case(g.MatMul(g.input(x, "x", ["N", 32]), g.const(start, "w"))).model
    problem = Problem(tmp_path, model, {"x": x, "target": x @ (1.01 * start)}, "mse")
    flags = [*SGD, "--lr", 8, "--steps", 20, "--batch-size", 64]
    scaled, unscaled = problem.train(*flags), problem.train(*flags, "--loss-scale", "none")
    assert scaled.losses[-1] < 0.05 * scaled.losses[0]
    assert unscaled.losses[-1] > 0.9 * unscaled.losses[0]


@pytest.mark.parametrize("loss", ["mse", "cross-entropy"])
def test_accumulated_batches_are_one_large_batch(tmp_path, rng, loss):
    problem = mlp(tmp_path, rng, loss)
    if loss == "cross-entropy":  # the first batch has no label at all, and the others not alike
        problem.change_data(target=np.where(np.arange(50) % 21 < 9, -100, problem.data["target"]))
    reference = Reference(optimizer="sgd", lr=0.3, batch_size=21)
    outcome = problem.train(*F32, *reference.flags(), "--batch-size", 7, "--accumulate", 3)
    assert_follows(problem, outcome, reference)


def test_a_model_with_a_fixed_batch_size_runs_in_parts(tmp_path, rng):
    problem, reference = mlp(tmp_path, rng, batch=2), Reference(lr=0.01)
    problem.fails("--batch-size must be a multiple", "--batch-size", 5)
    assert_follows(problem, problem.train(*F32, *reference.flags()), reference)
    problem.change_data(**{name: array[:49] for name, array in problem.data.items()})
    problem.fails("exactly 2 rows at a time, which does not divide 49")


def test_each_epoch_visits_each_row_once_in_a_seeded_order(tmp_path, rng):
    problem = mlp(tmp_path, rng, rows=20)
    flags = [*F32, "--lr", 0, "--batch-size", 1, "--epochs", 2]
    in_order = problem.train(*flags, "--no-shuffle").losses[:20]
    first, again, other = (problem.train(*flags, "--seed", seed).losses for seed in (0, 0, 1))
    orders = [in_order, first[:20], first[20:], other[:20], other[20:]]
    assert all(sorted(order) == sorted(in_order) for order in orders)
    assert len({tuple(order) for order in orders}) == 5
    assert list(first) == list(again)


def test_dropout_differs_from_step_to_step_and_is_off_in_validation(tmp_path, rng):
    problem = mlp(tmp_path, rng, between=lambda g, h: g.Dropout(h, 0.5, np.array(True)))
    flags = ["--lr", 0, "--batch-size", 50, "--no-shuffle", "--validate", problem.data_path]
    outcome = problem.train(*F32, *flags, "--epochs", 3)
    assert len(set(outcome.losses)) == 3
    without = mlp_loss(problem.start, *problem.data.values(), "mse")[0]
    assert [step["validation_loss"] for step in outcome.steps] == pytest.approx([without] * 3)


@pytest.mark.parametrize("layout", ["folder", "shards", "other types"])
def test_every_form_of_data_trains_alike(tmp_path, rng, layout):
    problem, folder = mlp(tmp_path, rng, "cross-entropy"), tmp_path / "rows"
    expected = problem.train("--epochs", 2)
    x, target = problem.data.values()
    folder.mkdir()
    if layout == "shards":
        for i, rows in enumerate([slice(7), slice(7, 7), slice(7, 50)]):
            np.savez(folder / f"{i}.npz", x=x[rows], label=target[rows])
    else:
        is_plain = layout == "folder"
        np.save(folder / "x.npy", x if is_plain else np.asfortranarray(x, np.float64))
        np.save(folder / "label.npy", target if is_plain else target.astype(np.uint8))
    assert (
        problem.train("--epochs", 2, "--data", folder, "--target", "label").steps == expected.steps
    )


@pytest.mark.skipif(IS_SANITIZED, reason="it measures resident memory")
def test_mapped_data_does_not_stay_in_memory(tmp_path, rng):
    width, rows, folder = 4096, 40000, tmp_path / "rows"
    problem = Problem(tmp_path, mlp_model(rng, sizes=(width, 4, 1)), {}, "mse")
    folder.mkdir()
    np.lib.format.open_memmap(folder / "x.npy", "w+", np.float32, (rows, width))  # a sparse file
    np.save(folder / "target.npy", np.zeros((rows, 1), np.float32))
    arguments = problem.arguments("--data", folder, "--quiet", "--epochs", 100, "--batch-size", 8)
    with subprocess.Popen([AMPC, *arguments]) as process:
        try:
            wait_for_lines(problem.log, 300, process)
            status = Path(f"/proc/{process.pid}/status").read_text()
        finally:
            process.kill()
    assert int(re.search(r"RssFile:\s*(\d+)", status)[1]) * 1024 < rows * width * 4 / 4


def test_an_input_may_be_its_own_label(tmp_path, rng):
    problem = Problem(tmp_path, mlp_model(rng, sizes=(6, 16, 6)), {"x": normal(rng, 32, 6)}, "mse")
    losses = problem.train("--target", "x", "--lr", 0.03, "--steps", 60).losses
    assert losses[-1] < 0.2 * losses[0]


def test_a_model_may_compute_its_own_loss(tmp_path, rng):
    g, x = Graph(17), normal(rng, 10, 3)
    distance = g.Sub(g.input(x, "x", ["N", 3]), g.const(f32([0, 0, 0]), "centre"))
    model = g.case(g.ReduceMean(g.Mul(distance, distance), keepdims=0)).model
    problem = Problem(tmp_path, model, {"x": x}, "model")
    flags = [*SGD, "--lr", 1.5, "--batch-size", 4, "--accumulate", 3]  # one step reaches the mean
    assert problem.train(*F32, *flags).weights["centre"] == pytest.approx(x.mean(0), abs=1e-6)


@pytest.mark.parametrize(
    "flags, scale",
    [
        ([], 65536),
        (["--dtype", "bf16"], 1),
        (F32, 1),
        (["--loss-scale", "none"], 1),
        (["--loss-scale", 0.5], 0.5),
        (["--max-scale", 64], 64),
        (["--dtype", "bf16", "--loss-scale", "dynamic"], 65536),
    ],
)
def test_the_first_scale(tmp_path, rng, flags, scale):
    assert mlp(tmp_path, rng).train(*flags).steps[0]["scale"] == scale


@pytest.mark.parametrize("factor, low, high", [(2, 1, 2**24), (4, 2**16, 2**25)])
def test_the_scale_follows_its_rule(tmp_path, rng, factor, low, high):
    flags = ["--scale-factor", factor, "--min-scale", low, "--max-scale", high]
    outcome = mlp(tmp_path, rng, rows=64).train(
        "--initial-scale", 2**24, "--scale-period", 5, "--steps", 60, *flags
    )
    scale, good, growths = 2**24, 0, 0
    for step in outcome.steps:
        assert step["scale"] == scale and step["loss"] > 0
        assert ("overflow" in step) == step["skipped"]
        good = 0 if step["skipped"] else good + 1
        if step["skipped"]:
            scale = max(scale / factor, low)
        elif good == 5:
            scale, good, growths = min(scale * factor, high), 0, growths + 1
    skips = [step["step"] for step in outcome.steps if step["skipped"]]
    assert skips[0] == 1 and skips[-1] > 20 and growths > 3
    assert re.search(
        r"step 1 is skipped at scale 16777216: fp16 '.+' overflowed in the gradient", outcome.stderr
    )


def test_a_scale_that_changes_every_step_changes_no_result(tmp_path, rng):
    problem, reference = mlp(tmp_path, rng), Reference(optimizer="sgd", lr=0.1)
    outcome = problem.train(
        *F32, *reference.flags(), "--initial-scale", 1, "--scale-period", 1, "--max-scale", 512
    )
    assert [step["scale"] for step in outcome.steps] == [min(2**i, 512) for i in range(12)]
    assert_follows(problem, outcome, reference)


def test_a_skipped_step_changes_nothing(tmp_path, rng):
    problem = mlp(tmp_path, rng, between=batch_norm)
    problem.data["target"][40] = 1e7
    problem.change_data()
    flags = [
        "--no-shuffle",
        "--batch-size",
        10,
        "--initial-scale",
        256,
        "--checkpoint",
        problem.checkpoint,
    ]
    saved = []
    for steps in (3, 4, 5):
        assert [s["skipped"] for s in problem.train(*flags, "--steps", steps).steps][-1] == (
            steps == 5
        )
        tensors, state = read_checkpoint(problem.checkpoint)
        del tensors["history/loss_and_scale"]
        saved.append({name: tensor.tobytes() for name, tensor in tensors.items()})
    assert {"w1", "mean", "var", "optimizer/exp_avg/w1", "optimizer/exp_avg_sq/gamma"} <= set(
        tensors
    )
    assert saved[2] == saved[1] != saved[0]
    assert (state["step"], state["updates"], state["scale"]) == (5, 4, 128)


def test_a_run_that_only_skips_warns(tmp_path, rng):
    problem = mlp(tmp_path, rng)
    outcome = problem.train("--initial-scale", 2**24, "--quiet")
    assert "every step overflowed" in outcome.stderr
    assert all((outcome.weights[name] == start).all() for name, start in problem.start.items())


@pytest.mark.parametrize("flags, steps", [([], 19), (["--loss-scale", "none"], 10)])
def test_lasting_overflow_names_the_node_to_deny(tmp_path, rng, flags, steps):
    g, x = Graph(17), 100 + normal(rng, 16, 32)
    large = g.MatMul(g.input(x, "x", ["N", 32]), g.const(100 + normal(rng, 32, 32)), name="large")
    model = g.case(g.LayerNormalization(large, np.ones(32, np.float32))).model
    problem = Problem(tmp_path, model, {"x": x, "target": normal(rng, 16, 32)}, "mse")
    message = ampc(*problem.arguments("--steps", 30, "--quiet", *flags), status=1).stderr
    assert (
        "overflowed in node 'large' (MatMul); keep it in fp32 with --deny 'node:large'" in message
    )
    assert len(read_log(problem.log)) == steps and not problem.out.exists()
    outcome = problem.train("--steps", 5, "--deny", "node:large", *flags)
    assert not any(step["skipped"] for step in outcome.steps)


@pytest.mark.parametrize("loss", ["mse", "cross-entropy", "bce"])
def test_validation_after_each_epoch_and_at_the_end(tmp_path, rng, loss):
    problem, held_out = mlp(tmp_path, rng, loss), tmp_path / "held_out.npz"
    x, target = (array[:37].copy() for array in problem.data.values())
    if loss == "cross-entropy":
        target[:5] = -100
    np.savez(held_out, x=x, target=target)
    outcome = problem.train(*F32, "--steps", 5, "--lr", 0.05, "--validate", held_out, "--json")
    assert [step["step"] for step in outcome.steps if "validation_loss" in step] == [2, 4]
    report = json.loads(outcome.stdout)
    expected, _, y = mlp_loss(outcome.weights, x, target, loss)
    right = (y.argmax(1) == target)[5:] if loss == "cross-entropy" else (y > 0) == target
    assert report["validation_loss"] == pytest.approx(expected, 1e-5)
    assert report["validation_accuracy"] == (None if loss == "mse" else pytest.approx(right.mean()))


def test_the_result_is_the_original_graph_with_new_weights(tmp_path, rng):
    model = onnx.load(ROOT / "models" / "digits.onnx")
    onnx.helper.set_model_props(model, {"licence": "kept"})
    images = np.load(ROOT / "models" / "digits.npz")["image"]
    labels = (onnxruntime_session(model).run(None, {"image": images})[0].argmax(1) + 1) % 10
    problem = Problem(tmp_path, model, {"image": images, "target": labels}, "cross-entropy")
    outcome = problem.train("--steps", 60, "--lr", 0.01, "--freeze", "conv1*", "--json")
    trained, report = onnx.load(problem.out), json.loads(outcome.stdout)
    onnx.checker.check_model(trained, full_check=True)
    assert (onnxruntime_session(trained).run(None, {"image": images})[0].argmax(1) == labels).all()

    changed = {name for name, w in outcome.weights.items() if (w != problem.start[name]).any()}
    assert changed == {name for name in problem.start if not name.startswith("conv1")}
    assert changed == {w["name"] for w in report["trained"] + report["statistics"]}
    assert (
        f"Training {len(report['trained'])} weights" in outcome.stderr
        and "2 frozen" in outcome.stderr
    )
    for tensor, original in zip(trained.graph.initializer, model.graph.initializer, strict=True):
        assert numpy_helper.to_array(tensor).dtype == np.float32
        tensor.raw_data = original.raw_data
    assert trained == model


def test_weights_are_written_back_where_and_as_they_were(tmp_path, rng):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17, "own": 1]>
        line (float[N, 2] x) => (float[N, 2] y) <float[2] gain = {1, 1}, float[2] bias = {0, 0}> {
            shift = Constant <value = float[2] {0, 0}> ()
            wide = Cast <to = 1> (bias)
            scaled = own.Scale (x, gain)
            y = Sum (scaled, shift, wide)
        }
        <domain: "own", opset_import: ["": 17]>
        Scale (a, b) => (c) { c = Mul (a, b) }
    """)
    model.graph.initializer[1].CopyFrom(numpy_helper.from_array(np.zeros(2, np.float16), "bias"))
    x = normal(rng, 32, 2)
    problem = Problem(tmp_path, model, {"x": x, "target": 2 * x + 1}, "mse")
    flags = [*SGD, "--lr", 0.3, "--steps", 60, "--train", "shift", "--external-data", "weights"]
    weights = problem.train(*flags).weights
    trained = onnx.load(problem.out)
    onnx.checker.check_model(trained, full_check=True)
    assert trained.functions == model.functions and weights["bias"].dtype == np.float16
    shift = numpy_helper.to_array(trained.graph.node[0].attribute[0].t)
    assert [*weights["gain"], *weights["bias"], *shift] == pytest.approx([2] * 2 + [0.5] * 4, 0.01)


@pytest.mark.parametrize("culprit", ["x", "w1"])
def test_what_half_cannot_hold_is_blamed_on_its_user(tmp_path, rng, culprit):
    model, x = mlp_model(rng), normal(rng, 8, 6)
    if culprit == "w1":  # the first step takes it there
        flags = ["--optimizer", "adam", "--lr", 1e5, "--freeze", "b1,w2,b2"]
    else:
        x, flags = 1e6 * x, []
    problem = Problem(tmp_path, model, {"x": x, "target": normal(rng, 8, 4)}, "mse")
    flags += ["--steps", 20, "--loss-scale", "none", "--quiet"]
    assert "--deny 'node:first'" in ampc(*problem.arguments(*flags), status=1).stderr
    assert not any(step["skipped"] for step in problem.train(*flags, "--deny", "node:first").steps)


def test_results_do_not_depend_on_the_run(tmp_path, rng):
    problem = mlp(tmp_path, rng, between=batch_norm_and_dropout)
    assert problem.train("--epochs", 3).steps == problem.train("--epochs", 3).steps


def test_a_terminal_shows_loss_and_scale(tmp_path, rng):
    ours, theirs = pty.openpty()
    arguments = mlp(tmp_path, rng).arguments("--steps", 10**9)
    with (
        subprocess.Popen([AMPC, *arguments], stderr=theirs) as process,
        open(ours, "rb", 0) as terminal,
    ):
        os.close(theirs)
        try:
            shown = b""
            while not re.search(rb"\[[#.]+\] +\d+% \d+/1000000000 loss [\d.e-]+ scale \d+", shown):
                assert len(shown) < 10000
                shown += terminal.read(1000)
        finally:
            process.kill()


def with_element(array, index, value):
    changed = array.astype(np.result_type(array, value))
    changed[index] = value
    return changed


BAD_DATA = [
    (
        "mse",
        "the labels are missing: there is no array 'target' (it has 'x')",
        lambda x, t: (x, None),
    ),
    ("mse", "the model's input 'x' is missing", lambda x, t: (None, t)),
    ("mse", "the rows differ in number: 'x' has 50, but 'target' has 49", lambda x, t: (x, t[1:])),
    ("mse", "it has no rows", lambda x, t: (x[:0], t[:0])),
    ("mse", "array 'x' holds NaN in row 47", lambda x, t: (with_element(x, (47, 2), np.nan), t)),
    ("mse", "'x' holds an infinity in row 3", lambda x, t: (with_element(x, 3, np.inf), t)),
    ("mse", "'target' holds NaN in row 49", lambda x, t: (x, with_element(t, 49, np.nan))),
    ("mse", "'x' holds 1e+300 in row 1", lambda x, t: (with_element(x, 1, np.float64(1e300)), t)),
    ("mse", "array 'x': the model takes size 6 on axis 1", lambda x, t: (x[:, :5], t)),
    ("mse", "array 'x': the model takes rank 2", lambda x, t: (x[:, 0], t)),
    ("mse", "array 'x': expected fp32, but got uint8", lambda x, t: (x.astype(np.uint8), t)),
    ("mse", "[2, 3]", lambda x, t: (x, t[:, :3])),
    ("bce", "holds 2 in row 44, but bce takes", lambda x, t: (x, with_element(t, 44, 2))),
    ("cross-entropy", "row 48, where 'target' holds 4", lambda x, t: (x, with_element(t, 48, 4))),
    ("cross-entropy", "the class -1 in row 48", lambda x, t: (x, with_element(t, 48, -1))),
    ("cross-entropy", "class indices as integers, not fp32", lambda x, t: (x, f32(t))),
]


@pytest.mark.parametrize("loss, words, spoil", BAD_DATA, ids=[case[1] for case in BAD_DATA])
def test_bad_data_is_named_before_the_first_step(tmp_path, rng, loss, words, spoil):
    problem, good = mlp(tmp_path, rng, loss), tmp_path / "good.npz"
    np.savez(good, **problem.data)
    problem.change_data(**dict(zip(problem.data, spoil(*problem.data.values()), strict=True)))
    assert "data.npz" in problem.fails(words, "--no-shuffle", "--checkpoint", problem.checkpoint)
    assert "data.npz" in problem.fails(words, "--data", good, "--validate", problem.data_path)


def test_a_misnamed_array_in_a_folder_is_named(tmp_path, rng):
    problem, folder = mlp(tmp_path, rng), tmp_path / "rows"
    folder.mkdir()
    np.save(folder / "features.npy", problem.data["x"])
    np.save(folder / "target.npy", problem.data["target"])
    problem.fails("input 'x' is missing (it has 'features', 'target')", "--data", folder)


def test_a_token_out_of_range_is_named_before_the_first_step(tmp_path, rng):
    g, ids = Graph(17), rng.integers(0, 10, (50, 3))
    ids[45, 1] = 10
    model = g.case(g.Gather(g.const(normal(rng, 10, 4)), g.input(ids, "ids", ["N", 3]))).model
    problem = Problem(tmp_path, model, {"ids": ids, "target": normal(rng, 50, 3, 4)}, "mse")
    problem.fails("row 45, where 'ids' holds 10")


@pytest.mark.parametrize(
    "words, flags",
    [
        ("--loss: 'hinge' is not mse, cross-entropy, bce, model, next-token", "--loss hinge"),
        ("--lr: '-1' is not a number from 0", "--lr -1"),
        ("--lr: 'nan' is not a number", "--lr nan"),
        ("--batch-size: '0' is not a whole number", "--batch-size 0"),
        ("'big' is not dynamic, none or a number", "--loss-scale big"),
        ("--loss-scale: '0' is not a number from", "--loss-scale 0"),
        ("--scale-factor: '1' is not a number", "--scale-factor 1"),
        ("--epochs and --steps are both given", "--steps 1 --epochs 1"),
        ("--momentum is for --optimizer sgd", "--momentum 0.9"),
        ("--beta1 is for adam and adamw", "--optimizer sgd --beta1 0.5"),
        ("--min-scale is for --loss-scale dynamic", "--loss-scale 8 --min-scale 2"),
        ("is not between --min-scale 8 and --max-scale 4", "--min-scale 8 --max-scale 4"),
        ("--checkpoint-every needs --checkpoint", "--checkpoint-every 5"),
        ("--reduce-dtype needs --distributed", "--reduce-dtype fp16"),
        ("which is the input of --data", "--log {0}/data.npz"),
        ("--output and --checkpoint name the same file", "--checkpoint {0}/trained.onnx"),
        ("which is the input model", "--checkpoint {0}/model.onnx"),
    ],
)
def test_bad_usage(tmp_path, rng, words, flags):
    mlp(tmp_path, rng).fails(words, *flags.format(tmp_path).split(), status=2)


@pytest.mark.parametrize("flag", ["-o", "--log", "--checkpoint"])
def test_a_file_that_cannot_be_written_stops_the_run_at_once(tmp_path, rng, flag):
    mlp(tmp_path, rng).fails("cannot write", flag, tmp_path / "absent" / "file", "--steps", 10**9)


def test_the_example_fits_a_sine():
    command = [AMPC.parent / "examples" / "sine", ROOT / "models" / "sine.onnx"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert float(re.search(r"largest error: (\S+)", shown)[1]) < 0.05
    assert "scale 65536" in shown and shown.count("*") > 55


def test_a_profile_times_the_nodes_of_the_steps_after_the_first(tmp_path, rng):
    problem = mlp(tmp_path, rng)
    flags = ["--steps", 4, "--batch-size", 5, "--accumulate", 2, "--validate", problem.data_path]
    plain, profiled = (problem.train(*flags, "--json", *more) for more in ([], ["--profile"]))
    assert profiled.steps == plain.steps and "profile" not in json.loads(plain.stdout)
    report = json.loads(profiled.stdout)
    assert {node["calls"] for node in report["profile"]} == {3 * 2}
    assert 0 < sum(node["ms"] for node in report["profile"]) < 1e3 * report["seconds_per_step"]
    assert report["profile"][0]["op"] in problem.train(*flags, "--profile").stdout


def test_a_graphs_own_loss_keeps_its_differences_in_fp32(tmp_path, rng):
    """The loss is a variance, taken as E[y*y] - E[y]*E[y] by a fixed filter."""
    g = Graph(17)
    x = 0.8 + 0.01 * normal(rng, 4, 1, 32)
    y = g.Mul(g.input(x, "x", ["N", 1, 32]), g.const(f32([1]), "gain"))
    box = g.const(np.full((1, 1, 8), 1 / 8, "f4"), "box")
    mean = g.Conv(y, box)
    case = g.case(g.ReduceMean(g.Sub(g.Conv(g.Mul(y, y), box), g.Mul(mean, mean)), keepdims=0))
    problem = Problem(tmp_path, case.model, {"x": x}, "model")
    outcome = problem.train("--steps", 1, "--batch-size", 4, "--freeze", "box")
    assert outcome.losses[0] == pytest.approx(case.onnxruntime()[0], rel=1e-2)
