"""--arithmetic and --dtype auto as options: who takes them, and which setting wins."""

import json
import os
import subprocess

import numpy as np
import pytest

from support import AMPC, ampc, ampc_fails
from training_runs import mlp


@pytest.fixture
def problem(tmp_path, rng):
    problem = mlp(tmp_path, rng)
    np.savez(tmp_path / "x.npz", x=problem.data["x"])
    return problem


def on_cpu(has_fast_bf16, *arguments, **environment):
    """Call a copy of the command whose CPU is pretended."""
    command = [AMPC.parent / "tests" / "oracle" / "pretend_bf16", *map(str, arguments)]
    environment |= {"FAST_BF16": "1"} if has_fast_bf16 else {}
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def outputs(problem, *flags, has_fast_bf16=False, **environment):
    files = "--input", problem.folder / "x.npz", "-o", problem.folder / "y.npz"
    on_cpu(has_fast_bf16, "run", problem.model, *files, *flags, **environment)
    return np.load(problem.folder / "y.npz")["y"].tobytes()


def trained_policy(problem, *flags, has_fast_bf16=False, **environment):
    done = on_cpu(has_fast_bf16, *problem.arguments("--json", *flags), **environment)
    return json.loads(done.stdout)["settings"]["policy"]


@pytest.mark.parametrize(("is_fast", "dtype"), [(True, "bf16"), (False, "f16")])
def test_auto_is_the_cpus_fastest_half_type(problem, is_fast, dtype):
    cpu = {"has_fast_bf16": is_fast}
    runs = {name: outputs(problem, "--dtype", name, **cpu) for name in ("f16", "bf16")}
    assert runs["f16"] != runs["bf16"]
    assert outputs(problem, "--dtype", "auto", **cpu) == runs[dtype]
    assert outputs(problem, AMPC_POLICY="dtype=auto", **cpu) == runs[dtype]
    policy = f"p=f32,c={dtype},o=f32"
    assert trained_policy(problem, "--dtype", "auto", **cpu) == policy
    assert trained_policy(problem, AMPC_POLICY="dtype=auto", **cpu) == policy


@pytest.mark.parametrize("order", [1, -1])
def test_a_stated_half_type_wins_over_auto(problem, order):
    flags = ["--dtype=auto", "--policy=c=f16"][::order]
    assert trained_policy(problem, *flags, has_fast_bf16=True) == "p=f32,c=f16,o=f32"


def test_training_takes_no_types_from_the_environment(problem):
    assert trained_policy(problem, AMPC_POLICY="c=bf16,arithmetic=half") == "p=f32,c=f16,o=f32"


def test_a_written_file_never_depends_on_the_cpu(problem):
    words, auto = "never depends on the CPU", ("--dtype", "auto")
    ampc_fails(words, "convert", problem.model, "-o", problem.out, *auto, status=2)
    ampc_fails(words, "explain", problem.model, *auto, status=2)
    ampc_fails("does not take", "explain", problem.model, "--arithmetic", "half", status=2)
    assert not problem.out.exists()


def test_bench_says_when_bf16_would_be_faster(problem):
    def is_advised(is_fast, model, *flags):
        return "bf16 would be faster" in on_cpu(is_fast, "bench", model, "--runs=1", *flags).stderr

    ampc("convert", problem.model, "-o", problem.out)
    assert is_advised(True, problem.out) and is_advised(True, problem.model, "--dtype=fp16")
    assert not is_advised(False, problem.out)
    assert not is_advised(True, problem.out, "--quiet")
    assert not is_advised(True, problem.model)
    assert not is_advised(True, problem.model, "--dtype=auto")
    files = "--input", problem.folder / "x.npz", "-o", problem.folder / "y.npz"
    assert "faster" not in on_cpu(True, "run", problem.out, *files).stderr


def test_arithmetic_alone_converts_nothing(problem):
    plain = outputs(problem)
    assert outputs(problem, "--arithmetic=half") == plain
    assert outputs(problem, AMPC_POLICY="arithmetic=half") == plain
    assert outputs(problem, "--arithmetic=half", AMPC_POLICY="dtype=bf16") != plain


def test_strict_takes_half_arithmetic(problem):
    assert outputs(problem, "--dtype=bf16", "--strict", "--arithmetic=half") != outputs(problem)


def test_a_bad_arithmetic_is_bad_usage(problem):
    words, bench = "'fp16' is not auto, fp32 or half", ("bench", problem.model)
    ampc_fails(f"--arithmetic: {words}", *bench, "--arithmetic=fp16", status=2)
    environment = os.environ | {"AMPC_POLICY": "arithmetic=fp16"}
    assert f"AMPC_POLICY: {words}" in ampc(*bench, status=2, env=environment).stderr


def test_a_checkpoint_resumes_under_any_arithmetic(problem):
    flags = "--dtype=bf16", "--checkpoint", problem.checkpoint, "--resume", problem.checkpoint
    problem.train(*flags, "--steps=2", "--arithmetic=half")
    assert (
        "resuming after step 2\n" in problem.train(*flags, "--steps=3", "--arithmetic=fp32").stderr
    )


def test_python_has_the_keywords(problem, package):
    x = {"x": problem.data["x"]}
    auto = package.run(problem.model, x, dtype="auto", arithmetic="fp32")["y"]
    fixed = [package.run(problem.model, x, dtype=d, arithmetic="fp32") for d in ("fp16", "bf16")]
    assert sum(np.array_equal(auto, each["y"]) for each in fixed) == 1
    trainer = package.Trainer(problem.model, loss="mse", dtype="auto", arithmetic="half")
    assert np.isfinite(trainer.step(problem.data).loss)
    with pytest.raises(package.UsageError, match="never depends on the CPU"):
        package.convert(problem.model, dtype="auto")
