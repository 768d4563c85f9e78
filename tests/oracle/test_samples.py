"""One file of data serves every command: spare arrays are passed over, and stacks are divided."""

import json
import resource

import numpy as np
import onnx
import pytest

from support import Case, Graph, ampc, ampc_fails, assert_close, normal
from training_runs import Problem, mlp, mlp_model

COMMANDS = ["run", "check", "bench", "calibrate", "train"]
SPARE = {
    "names": np.array(["a.jpg", "b.jpg"]),
    "pickled": np.array([{"a": 1}, None], object),
    "records": np.zeros(2, [("a", "f4"), ("b", "i2")]),
}


def arguments(command, problem, data=None):
    model, data, out = problem.model, data or problem.data_path, problem.folder / "out"
    return {
        "run": ["run", model, "--data", data, "-o", out.with_suffix(".npz")],
        "check": ["check", model, model, "--data", data],
        "bench": ["bench", model, "--data", data, "--runs", 1],
        "calibrate": ["convert", model, "--calibrate", data, "-o", out],
        "train": ["train", model, "--input", data, "--loss=mse", "--batch-size=4", "-o", out],
    }[command]


def outputs_of(problem):
    ampc(*arguments("run", problem))
    return dict(np.load(problem.folder / "out.npz"))


def save_folder(folder, arrays):
    folder.mkdir(parents=True)
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return folder


# ---- Spare arrays


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("form", ["npz", "folder", "folders"])
def test_spare_arrays_get_one_note(tmp_path, rng, command, form):
    problem = mlp(tmp_path, rng, rows=8)
    problem.change_data(**SPARE)
    data = problem.data_path if form == "npz" else tmp_path / "data"
    for member in {"npz": [], "folder": [""], "folders": ["0", "1", "2"]}[form]:
        save_folder(data / member, problem.data)
    words = arguments(command, problem, data)
    if command == "run":
        words[-1] = tmp_path / "results"
    (note,) = [line for line in ampc(*words).stderr.splitlines() if "not used" in line]
    assert all(f"'{name}'" in note for name in SPARE)
    assert ("'target'" in note) == (command != "train")


@pytest.mark.parametrize("command", COMMANDS[:-1])
def test_a_misspelt_input_is_no_spare_array(tmp_path, rng, command):
    g = Graph()
    image, gain = g.input(normal(rng, 2, 3), "image"), g.input(normal(rng, 3), "gain")
    g.const(normal(rng, 3), "gain")  # so that the run could do without
    problem = Problem(tmp_path, g.case(g.Mul(image, gain)).model, g.feeds, "mse")
    for right, wrong in ("image", "images"), ("gain", "gian"):
        np.savez(problem.data_path, **{k.replace(right, wrong): v for k, v in g.feeds.items()})
        ampc_fails(f"did you mean '{right}'?", *arguments(command, problem))


def test_spare_arrays_may_be_named_like_weights_or_be_protobufs(tmp_path, rng):
    problem = mlp(tmp_path, rng, rows=8)
    want, losses = outputs_of(problem)["y"], problem.train().losses
    (folder := tmp_path / "data").mkdir()
    for i, (name, array) in enumerate({**problem.data, "b1": np.ones(16, "f")}.items()):
        onnx.save_tensor(onnx.numpy_helper.from_array(array, name), folder / f"input_{i}.pb")
    assert "'target', 'b1' are not used" in ampc(*arguments("run", problem, folder)).stderr
    assert np.array_equal(np.load(tmp_path / "out.npz")["y"], want)
    assert np.array_equal(problem.train("--data", folder).losses, losses)


# ---- Stacks


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("has_new_axis", [False, True])
def test_stacked_rows_are_samples(tmp_path, rng, batch, has_new_axis):
    problem = mlp(tmp_path, rng, rows=12, batch=batch)
    x, count = problem.data["x"], 12 // batch
    model = onnx.load(problem.model)
    parts = [Case(model, {"x": part}).onnxruntime()[0] for part in np.split(x, count)]
    flat = problem.train("--batch-size", 4)
    if has_new_axis:
        problem.change_data(**{k: np.stack(np.split(v, count)) for k, v in problem.data.items()})

    assert_close([outputs_of(problem)["y"]], [(np.stack if has_new_axis else np.vstack)(parts)])
    done = ampc(*arguments("check", problem), "--json")
    assert json.loads(done.stdout)["samples"] == count and f"as {count} samples" in done.stderr
    assert np.array_equal(problem.train("--batch-size", 4).losses, flat.losses)


def test_calibration_sees_every_stacked_row(tmp_path, rng):
    g = Graph()
    x = g.MatMul(g.input(normal(rng, 1, 32), "x"), normal(rng, 32, 32))
    rows = normal(rng, 9, 32)
    rows[6] *= 1e5
    problem = Problem(tmp_path, g.case(x).model, {"x": rows}, "mse")
    check = ["check", problem.model, tmp_path / "out", "--input", problem.data_path, "--json"]
    ampc("convert", problem.model, "-o", tmp_path / "out")
    assert json.loads(ampc(*check, status=3).stdout)["worst_sample"].endswith("row 6")
    ampc(*arguments("calibrate", problem))
    ampc(*check)


def test_an_input_without_a_batch_axis_goes_to_every_sample(tmp_path, rng):
    g = Graph()
    x, shift = g.input(normal(rng, 1, 3), "x"), g.input(normal(rng, 3), "shift")
    y = g.Add(x, shift, outputs=["y"])
    model = g.case(y, g.ReduceSum(y, keepdims=0, outputs=["total"])).model
    data = {"x": normal(rng, 3, 3), "shift": g.feeds["shift"]}
    got, want = outputs_of(Problem(tmp_path, model, data, "mse")), data["x"] + data["shift"]
    assert_close([got["y"], got["total"]], [want, want.sum(1)])


def test_an_open_axis_is_never_divided_by_chance(tmp_path, rng):
    def problem(dims):
        g = Graph()
        x, shift = g.input(normal(rng, 1, 4), "x", dims), g.input(normal(rng, 4), "shift", ["S"])
        return Problem(tmp_path, g.case(g.Add(x, shift, outputs=["y"])).model, data, "mse")

    data = {"x": normal(rng, 4, 4), "shift": normal(rng, 4)}
    want = data["x"] + data["shift"]
    assert_close([outputs_of(problem([1, "S"]))["y"]], [want])
    unclear = problem([1, 4])
    ampc_fails("numpy.stack", *arguments("run", unclear))
    unclear.change_data(x=data["x"][:, None])
    assert_close([outputs_of(unclear)["y"]], [want[:, None]])


def test_labels_do_not_make_one_batch_stand_for_all_rows(tmp_path, rng):
    problem = mlp(tmp_path, rng, rows=8, batch=4)
    problem.change_data(x=problem.data["x"][:4])
    problem.fails("the rows differ in number")


def test_each_file_of_stacks_has_one_result(tmp_path, rng):
    problem = mlp(tmp_path, rng, rows=5, batch=1)
    want = outputs_of(problem)["y"]
    data = save_folder(tmp_path / "data", {"a": problem.data["x"][:3], "b": problem.data["x"][3:]})
    ampc("run", problem.model, "--input", data, "-o", tmp_path / "results")
    got = [np.load(path)["y"] for path in sorted((tmp_path / "results").iterdir())]
    assert_close(got, np.split(want, [3]), 0, 0)


def test_stacks_that_do_not_come_out_even_are_refused(tmp_path, rng):
    ampc_fails("leaves 2 over", *arguments("check", mlp(tmp_path, rng, rows=10, batch=4)))
    g = Graph()
    model = g.case(g.Add(g.input(normal(rng, 1, 3), "a"), g.input(normal(rng, 1, 3), "b"))).model
    problem = Problem(tmp_path, model, {"a": normal(rng, 4, 3), "b": normal(rng, 5, 3)}, "mse")
    ampc_fails("the samples differ in number", *arguments("run", problem))


def test_outputs_of_changing_shape_cannot_be_stacked(tmp_path):
    g, rows = Graph(), np.tri(3, dtype=np.float32)
    problem = Problem(tmp_path, g.case(g.NonZero(g.input(rows[:1], "x"))).model, {"x": rows}, "mse")
    assert "row 1" in ampc_fails("cannot be stacked", *arguments("run", problem), "--quiet")
    assert not (tmp_path / "out.npz").exists()


# ---- Many files


def test_training_reads_more_files_than_it_may_open(tmp_path, rng):
    """Each is too large to be copied, and the rows come out as they do from one file."""
    data = {"x": normal(rng, 300, 1100), "target": normal(rng, 300, 4)}
    problem = Problem(tmp_path, mlp_model(rng, sizes=(1100, 4, 4)), data, "mse")
    whole = problem.train()
    for i in range(300):
        save_folder(tmp_path / "data" / str(i), {k: v[i : i + 1] for k, v in data.items()})
    done = ampc(
        *problem.arguments("--data", tmp_path / "data"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    assert np.array_equal(problem.outcome(done).losses, whole.losses)
