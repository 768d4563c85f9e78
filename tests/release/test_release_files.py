"""The release's plans replay, and its checkpoints resume, to the results that it had itself."""

import json

import numpy as np
import onnx
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

from release import LAST_STEP, MODEL, PLANS, RECORDED, RUNS, SAMPLE, SAVED_STEP, read_log, train
from support import Case, ampc, assert_close, relative_error

# A run may round elsewhere than the release did, so these allow for several roundings of its type.
ERRORS = {"fp32": 1e-4, "fp16": 2**-7, "plan": 2**-7, "bf16": 2**-4}


def weights_of(path):
    return {w.name: onnx.numpy_helper.to_array(w) for w in onnx.load(path).graph.initializer}


def decisions(path):
    lists = {key: rows for key, rows in json.loads(path.read_text()).items() if type(rows) is list}
    return {
        (key, row["name"], row.get("variable"), row["precision"])
        for key, rows in lists.items()
        for row in rows
    }


def state_of(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["state"])


@pytest.mark.parametrize("name", PLANS)
def test_a_plan_replays(tmp_path, name):
    plan, theirs = RECORDED / f"{name}.plan.json", RECORDED / f"{name}.onnx"
    ours, saved = tmp_path / "half.onnx", tmp_path / "plan.json"
    ampc("convert", MODEL, "-o", ours, "--plan", plan, "--save-plan", saved)
    assert decisions(saved) >= decisions(plan)
    got, want = weights_of(ours), weights_of(theirs)
    assert got.keys() == want.keys()
    for key in want:
        assert_close(got[key], want[key], 0, 0)

    # The oracle rounds every half tensor, so equal outputs mean equal precisions throughout.
    got, want = onnx.load(ours), onnx.load(theirs)
    assert (got.graph.input, got.graph.output) == (want.graph.input, want.graph.output)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(want.graph.input[0].type.tensor_type.elem_type)
    feeds = {"x": np.load(SAMPLE)["x"].astype(dtype)}
    expected = Case(want, feeds).strict()
    assert_close(Case(got, feeds).strict(), expected, 0, 0)
    assert relative_error(Case(want, feeds).run()[0], expected[0]) < ERRORS[name]


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_is_read_exactly(tmp_path, name):
    saved = RECORDED / f"{name}.safetensors"
    train(tmp_path, *RUNS[name], "--resume", saved, "--steps", SAVED_STEP)
    tensors = load_file(saved)
    assert {"mean", "var"} <= tensors.keys()
    for key, start in weights_of(MODEL).items():
        assert_close(weights_of(tmp_path / "trained.onnx")[key], tensors.get(key, start), 0, 0)


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_resumes(tmp_path, name):
    saved, last = RECORDED / f"{name}.safetensors", RECORDED / f"{name}.last.safetensors"
    done = train(tmp_path, *RUNS[name], "--resume", saved, "--steps", LAST_STEP)
    assert f"resuming after step {SAVED_STEP}\n" in done.stderr  # and no setting is said to differ

    got, want = read_log(tmp_path / "log.jsonl"), read_log(RECORDED / f"{name}.jsonl")[SAVED_STEP:]
    for ours, theirs in zip(got, want, strict=True):
        assert ours["loss"] == pytest.approx(theirs.pop("loss"), ERRORS[name])
        assert ours.items() >= theirs.items()

    ours, theirs = state_of(tmp_path / "checkpoint.safetensors"), state_of(last)
    assert ours["loss"] == pytest.approx(theirs.pop("loss"), ERRORS[name])
    assert ours.items() >= theirs.items()

    # Weights, moments and statistics are judged by how they moved, or standing still would pass.
    got, start = load_file(tmp_path / "checkpoint.safetensors"), load_file(saved)
    for key, end in load_file(last).items():
        assert relative_error(got[key] - start[key], end - start[key]) < ERRORS[name], key
