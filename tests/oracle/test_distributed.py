"""`ampc train --distributed`, on this machine alone."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import AMPC, ampc, relative_error
from test_train_lengths import TOKENS, encoder, sentences
from test_train_losses import OWN_LOSSES, own_loss
from training_runs import (
    F32,
    SGD,
    Problem,
    batch_norm,
    mlp,
    mlp_model,
    read_checkpoint,
    wait_for_lines,
)

# Open MPI's settings, which MPICH ignores: as root, on too few cores, and through shared memory.
ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "LSAN_OPTIONS": "detect_leaks=0",  # MPI's own leaks would fail a sanitized command
}
PATIENCE = 120


@contextmanager
def job(ranks, **environment):
    """mpirun, with each rank's own arguments. Whatever happens, it ends."""
    words = [w for rank in ranks for w in (":", "-n", "1", AMPC, *rank, "--distributed")]
    with subprocess.Popen(
        ["mpirun", *words[1:]],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, **ENVIRONMENT, **environment},
    ) as process:
        try:
            yield process
        finally:
            for rank in descendants(process.pid) if process.poll() is None else []:
                with suppress(ProcessLookupError):
                    os.kill(rank, signal.SIGKILL)
            process.kill()


def descendants(parent):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if int(fields[1]) == parent:
            found += [int(path.parent.name), *descendants(int(path.parent.name))]
    return found


def rank_process(process, rank):
    names = {f"OMPI_COMM_WORLD_RANK={rank}".encode(), f"PMI_RANK={rank}".encode()}
    environments = {p: Path(f"/proc/{p}/environ").read_bytes() for p in descendants(process.pid)}
    return next(pid for pid, text in environments.items() if names & set(text.split(b"\0")))


def finish(process):
    stdout, stderr = process.communicate(timeout=PATIENCE)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def train(problem, ranks, *flags, **environment):
    """A run that ends well has also compared the ranks' weights and optimizers, bit for bit."""
    with job([problem.arguments(*flags)] * ranks, **environment) as process:
        done = finish(process)
    assert done.returncode == 0, done.stderr
    return problem.outcome(done)


def failure(problem, *ranks):
    with job(ranks) as process:
        done = finish(process)
    assert done.returncode != 0 and not problem.out.exists() and not problem.log.exists()
    (line,) = [line for line in done.stderr.splitlines() if line.startswith("ampc: ")]
    return line


def assert_alike(got, expected, bound):
    assert np.abs(got.losses - expected.losses).max() < bound
    assert all(relative_error(got.weights[k], w) < bound for k, w in expected.weights.items())


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_follow_one_process(tmp_path, rng, ranks):
    problem = mlp(tmp_path, rng, "cross-entropy", rows=41)  # a last batch of one row
    problem.change_data(target=np.where(rng.random(41) < 0.3, -100, problem.data["target"]))
    flags = [*F32, "--batch-size", 10, "--accumulate", 2, "--epochs", 10, "--lr", 0.01, "--json"]
    flags += ["--clip-norm", 0.5, "--validate", problem.data_path]
    alone, together = problem.train(*flags), train(problem, ranks, *flags)
    assert_alike(together, alone, 1e-5)
    report, expected = json.loads(together.stdout), json.loads(alone.stdout)  # printed once
    assert report["ranks"] == ranks and together.stderr.count("Training 4 weights") == 1
    for key in ("validation_loss", "validation_accuracy"):
        assert report[key] == pytest.approx(expected[key], 1e-5)


@pytest.mark.parametrize(
    "dtype, size, bound", [("fp32", 4, 1e-5), ("fp16", 2, 1e-3), ("bf16", 2, 1e-2)]
)
def test_gradients_travel_in_buckets_over_tcp(tmp_path, rng, dtype, size, bound):
    problem = mlp(tmp_path, rng, rows=12, sizes=(6, 100_001, 4), gain=1e-3)
    flags = [*F32, *SGD, "--lr", 1e-5, "--steps", 3, "--loss-scale", 64, "--json"]
    alone = problem.train(*flags)
    loopback = {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}
    together = train(problem, 3, *flags, "--reduce-dtype", dtype, **loopback)
    moved = [outcome.weights["w2"] - problem.start["w2"] for outcome in (together, alone)]
    assert relative_error(*moved) < bound
    report = json.loads(together.stdout)
    assert report["reduced_bytes_per_step"] == pytest.approx(
        size * report["trained_elements"], 1e-3
    )


def test_overflow_on_one_rank_skips_the_step_on_all(tmp_path, rng):
    problem = mlp(tmp_path, rng, rows=40)
    problem.data["target"][19] = 1e7
    problem.change_data()
    flags = ["--no-shuffle", "--batch-size", 10, "--epochs", 2, "--initial-scale", 256]
    alone, together = problem.train(*flags), train(problem, 2, *flags)
    assert [step["step"] for step in together.steps if step["skipped"]] == [2, 6]
    assert [step["scale"] for step in together.steps] == [256, 256, 128, 128, 128, 128, 64, 64]
    assert together.steps[1]["overflow"].startswith("on rank 1, fp16 ")
    assert all(relative_error(together.weights[k], w) < 1e-2 for k, w in alone.weights.items())


def test_ranks_share_a_models_own_token_loss(tmp_path):
    problem = own_loss(tmp_path, OWN_LOSSES["clamped"])
    flags = (*F32, *SGD, "--lr", 1, "--steps", 2, "--no-shuffle", "--batch-size", 8)
    alone = problem.train(*flags)
    assert_alike(train(problem, 3, *flags), alone, 1e-5)


def test_running_statistics_are_averaged(tmp_path, rng):
    problem = mlp(tmp_path, rng, rows=9, between=batch_norm)
    weights = train(problem, 2, *F32, "--no-shuffle").weights
    features = np.tanh(problem.data["x"] @ problem.start["w1"] + problem.start["b1"])
    variance = (5 * features[:5].var(0, ddof=1) + 4 * features[5:].var(0, ddof=1)) / 9
    assert weights["mean"] == pytest.approx(0.1 * features.mean(0), abs=1e-6)
    assert weights["var"] == pytest.approx(0.9 + 0.1 * variance, abs=1e-6)


@pytest.mark.parametrize(
    "rank, number", [(1, signal.SIGKILL), (0, signal.SIGKILL), (1, signal.SIGTERM)]
)
def test_a_killed_rank_ends_the_job_and_others_resume_it(tmp_path, rng, rank, number):
    problem = mlp(tmp_path, rng)
    flags = [*F32, "--batch-size", 16, "--checkpoint", problem.checkpoint]
    with job([problem.arguments(*flags, "--steps", 10**9, "--checkpoint-every", 3)] * 2) as process:
        wait_for_lines(problem.log, 20, process)
        os.kill(rank_process(process, rank), number)
        assert finish(process).returncode != 0
    assert not problem.out.exists()
    done, logged = (
        read_checkpoint(problem.checkpoint)[1]["step"],
        problem.log.read_text().count("\n"),
    )
    assert done == logged if number == signal.SIGTERM else done >= logged - 3

    flags += ["--steps", done + 10]
    resumed = [*flags, "--resume", problem.checkpoint]
    together = train(problem, 3, *resumed) if rank else problem.train(*resumed)
    assert_alike(together, problem.train(*flags), 1e-4)


def test_ranks_that_differ_say_how(tmp_path, rng):
    problem, model, data = mlp(tmp_path, rng), tmp_path / "other.onnx", tmp_path / "other.npz"
    onnx.save(mlp_model(rng), model)
    np.savez(data, x=problem.data["x"][::-1], target=problem.data["target"])
    other = problem.arguments("--data", data, "--lr", 0.5, "--deny", "Tanh")
    other[1] = str(model)
    line = failure(problem, problem.arguments(), problem.arguments(), other)
    assert line.startswith("ampc: the ranks differ: lr is 0.5 on rank 2 but 0.001 on rank 0; ")
    assert all(
        words in line for words in ("--deny Tanh", "the model's hash is", 'the data is "50 rows')
    )


def test_a_rank_that_resumes_alone_is_found_out(tmp_path, rng):
    problem = mlp(tmp_path, rng)
    problem.train("--checkpoint", problem.checkpoint)
    problem.out.unlink()
    problem.log.unlink()
    line = failure(problem, problem.arguments(), problem.arguments("--resume", problem.checkpoint))
    assert "step is 2 on rank 1 but 0 on rank 0" in line and "the weights' hash" in line


def test_a_rank_that_fails_ends_the_job(tmp_path, rng):
    problem, absent = mlp(tmp_path, rng), tmp_path / "absent.npz"
    line = failure(problem, problem.arguments(), problem.arguments("--data", absent))
    assert line.startswith(f"ampc: rank 1: {absent}: cannot open")


def test_a_rank_that_never_joins_ends_the_job(tmp_path, rng):
    problem = mlp(tmp_path, rng)
    assert "--lr: 'fast'" in failure(
        problem, problem.arguments(), problem.arguments("--lr", "fast")
    )


def test_an_error_of_all_ranks_is_told_once(tmp_path, rng):
    problem = mlp(tmp_path, rng)
    problem.change_data(target=None)
    assert "the labels are missing" in failure(problem, *[problem.arguments()] * 2)


def test_the_command_itself_needs_no_mpi(tmp_path, rng):
    assert "libmpi" not in subprocess.check_output(["ldd", AMPC], text=True)
    problem, alone = mlp(tmp_path, rng), shutil.copy(AMPC, tmp_path)
    done = subprocess.run(
        [alone, *problem.arguments("--distributed")], capture_output=True, text=True
    )
    assert done.returncode == 1 and "this ampc has no MPI" in done.stderr
    assert (
        "without --distributed"
        in ampc(*problem.arguments(), env={**os.environ, "PMI_SIZE": "2"}).stderr
    )


def test_ranks_group_rows_by_length_alike(tmp_path, rng):
    problem = Problem(tmp_path, encoder(TOKENS), sentences(rng, True, rows=70), "cross-entropy")
    flags = [*F32, "--batch-size", 4, "--lr", 0.01]
    alone, together = problem.train(*flags), train(problem, 2, *flags)
    assert together.stderr.count("each batch is cut") == 1
    assert_alike(together, alone, 1e-4)
