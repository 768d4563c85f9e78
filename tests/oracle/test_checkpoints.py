"""Checkpoints: their format, and runs that are stopped and resumed."""

import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from support import AMPC, ROOT, ampc, f32, relative_error
from training_runs import (
    F32,
    SGD,
    Problem,
    batch_norm_and_dropout,
    mlp,
    mlp_model,
    read_checkpoint,
    wait_for_lines,
)

FIXTURE = Path(__file__).with_name("sine_checkpoint_v1.safetensors")
# All that has state: shuffling, dropout, batch norm, Adam, a schedule and a restless scale.
BUSY = [
    "--batch-size",
    8,
    "--accumulate",
    2,
    "--scale-period",
    5,
    "--warmup",
    10,
    "--schedule",
    "cosine",
]


def results(problem):
    return [path.read_bytes() for path in (problem.out, problem.log, problem.checkpoint)]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_run_that_is_killed_and_resumed_ends_with_the_same_bytes(tmp_path, rng, number):
    problem = mlp(tmp_path, rng, "cross-entropy", between=batch_norm_and_dropout)
    flags = [*BUSY, "--steps", 2000, "--validate", problem.data_path, "--quiet", "--threads", 1]
    flags += ["--checkpoint", problem.checkpoint, "--resume", problem.checkpoint]
    assert any(step["skipped"] for step in problem.train(*flags).steps[100:])
    expected = results(problem)
    for path in (problem.out, problem.log, problem.checkpoint):
        path.unlink()

    # Writing takes longer than the steps between, so many kills land in a write.
    arguments = problem.arguments(*flags, "--checkpoint-every", 3)
    for lines in [1, *np.cumsum(rng.integers(5, 40, 5))]:
        lines = max(lines, problem.log.read_bytes().count(b"\n") + 4) if lines > 1 else lines
        with subprocess.Popen([AMPC, *arguments], stderr=subprocess.PIPE, text=True) as process:
            wait_for_lines(problem.log, lines, process)
            process.send_signal(number)
            message = process.communicate(timeout=120)[1]
        assert process.returncode == -number and not problem.out.exists()
        if number != signal.SIGKILL:
            assert f"to go on, add --resume {problem.checkpoint}" in message
            assert read_checkpoint(problem.checkpoint)[1]["step"] == problem.log.read_text().count(
                "\n"
            )
    problem.train(*flags)
    assert results(problem) == expected


def test_a_finished_run_can_be_extended_and_repeated(tmp_path, rng):
    problem = mlp(tmp_path, rng, between=batch_norm_and_dropout)
    flags = ["--checkpoint", problem.checkpoint, *SGD, "--momentum", 0.9]
    problem.train(*flags, "--epochs", 4, "--seed", 7)
    expected = results(problem)
    problem.train(*flags, "--steps", 3, "--seed", 7)
    with problem.log.open("a") as log:
        log.write('{"step": 4, "loss": 1.0}\n{"step": 5, "lo')
    resumed = problem.train(*flags, "--epochs", 4, "--resume", problem.checkpoint)
    assert "resuming after step 3\n" in resumed.stderr
    assert results(problem)[:2] == expected[:2]  # the seed is the checkpoint's
    again = problem.train(*flags, "--epochs", 4, "--resume", problem.checkpoint, "--lr", 0.5)
    assert "lr is 0.5 now but 0.001 before" in again.stderr and "8 steps are done" in again.stderr
    assert results(problem)[:2] == expected[:2]


def test_the_safetensors_package_reads_the_weights_by_name(tmp_path, rng):
    problem = mlp(tmp_path, rng)
    outcome = problem.train(*F32, "--steps", 3, "--checkpoint", problem.checkpoint)
    tensors, state = read_checkpoint(problem.checkpoint)
    assert all(np.array_equal(tensors[name], weight) for name, weight in outcome.weights.items())
    assert (state["step"], state["epoch"], state["row"], state["rows"]) == (3, 1, 32, 50)


def test_version_1_keeps_resuming(tmp_path):
    """The fixture is this run after 6 steps."""
    x = f32(np.linspace(-1, 1, 40)[:, None])
    model = onnx.load(ROOT / "models" / "sine.onnx")
    problem = Problem(tmp_path, model, {"x": x, "target": np.sin(3.14 * x)}, "mse")
    flags = [*F32, "--lr", 0.01, "--batch-size", 8, "--scale-period", 4, "--steps", 12]
    whole = problem.train(*flags, "--seed", 5)
    problem.log.unlink()
    rest = problem.train(*flags, "--resume", FIXTURE)
    assert [step["scale"] for step in rest.steps] == [step["scale"] for step in whole.steps[6:]]
    assert relative_error(rest.losses, whole.losses[6:]) < 1e-4


@pytest.fixture
def saved(tmp_path, rng):
    problem = mlp(tmp_path, rng)
    problem.train("--steps", 3, "--checkpoint", problem.checkpoint)
    return problem


def refused(problem, words, *flags):
    return problem.fails(words, "--steps", 9, "--resume", problem.checkpoint, *flags)


def test_another_run_cannot_resume(saved, rng):
    refused(saved, "written with --optimizer adamw", *SGD)
    refused(saved, "it holds 12 tensors, and this run has 9", "--freeze", "w1")
    saved.fails("absent: cannot open", "--resume", saved.folder / "absent")
    saved.change_data(**{name: array[:40] for name, array in saved.data.items()})
    refused(saved, "has 40 rows, but training stopped within an epoch of 50")
    onnx.save(mlp_model(rng), saved.model)  # the same shapes, but other weights
    assert str(saved.checkpoint) in refused(saved, "the checkpoint of another model")


def with_state(**changes):
    def change(tensors, metadata):
        metadata["state"] = json.dumps({**json.loads(metadata["state"]), **changes})

    return change


EDITS = {
    "not a checkpoint of ampc's": lambda tensors, metadata: metadata.pop("format"),
    "has version '3'": lambda tensors, metadata: metadata.update(version="3"),
    '"state" is missing or damaged': lambda tensors, metadata: metadata.update(state="[]"),
    '"row" is missing or out of range': with_state(row=50),
    '"updates" is missing or out of range': with_state(updates=-1),
    '"scale" is missing or out of range': with_state(scale=0),
    "no tensor 'b1'": lambda tensors, metadata: tensors.update(other=tensors.pop("b1")),
    "'b1' is fp32 [15], not fp32 [16]": lambda t, metadata: t.update(b1=t["b1"][1:]),
    "'b1' is fp16 [16]": lambda t, metadata: t.update(b1=t["b1"].astype(np.float16)),
    "'b1' holds NaN": lambda t, metadata: t.update(b1=t["b1"] * np.nan),
}


@pytest.mark.parametrize("words", EDITS)
def test_a_checkpoint_that_was_edited_is_checked(saved, words):
    tensors = read_checkpoint(saved.checkpoint)[0]
    with safe_open(saved.checkpoint, "numpy") as file:
        metadata = file.metadata()
    save_file(tensors, saved.checkpoint, metadata)  # in another order, which is fine
    ampc(*saved.arguments("--steps", 4, "--resume", saved.checkpoint))
    EDITS[words](tensors, metadata)
    save_file(tensors, saved.checkpoint, metadata)
    refused(saved, words)


DAMAGE = {
    "not a safetensors file": lambda data: b"",
    "it ends in its header": lambda data: data[:100],
    "the file ends before this tensor does": lambda data: data[:-1],
    "bytes after the last tensor": lambda data: data + b"\0",
    "its header would have": lambda data: b"\xff" * 8 + data[8:],
    "its header is damaged": lambda data: data.replace(b'"dtype":', b'"dtype"?'),
    '"dtype" is missing or is not one': lambda data: data.replace(b'"F32"', b'"X32"'),
    '"data_offsets" do not span fp32 [6, 17]': lambda data: data.replace(b"[6,16]", b"[6,17]"),
    "does not start where": lambda data: data.replace(b"[0,384]", b"[4,388]"),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_a_damaged_checkpoint_is_named(saved, words):
    saved.checkpoint.write_bytes(DAMAGE[words](saved.checkpoint.read_bytes()))
    assert str(saved.checkpoint) in refused(saved, words)
