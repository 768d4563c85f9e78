"""Writes the fixtures, but for the header. AMPC must name the release's command:

AMPC=RELEASE/build/ampc PYTHONPATH=tests/oracle .deps/venv/bin/python tests/release/record.py
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx

import release
from release import DATA, LAST_STEP, MODEL, PLANS, RECORDED, RUNS, SAMPLE, SAVED_STEP
from support import Graph, ampc, normal


def record_problem():
    """It has no kink and no weight without a gradient, where rounding would change the course."""
    rng = np.random.default_rng(0)
    x, g = normal(rng, 32, 1, 4, 4), Graph(17)
    kernel = g.const(0.4 * normal(rng, 3, 1, 3, 3), "w0")
    h = g.Conv(g.input(x, "x", ["N", 1, 4, 4]), kernel, name="conv")
    parts = {"gamma": 1, "beta": 0, "mean": 0, "var": 1}
    h = g.BatchNormalization(h, *(g.const([float(v)] * 3, k) for k, v in parts.items()))
    h = g.Tanh(g.Gemm(g.Flatten(h), g.const(0.3 * normal(rng, 12, 4), "w1"), name="hidden"))
    w2, b2 = g.const(normal(rng, 4, 3), "w2"), g.const(0.1 * normal(rng, 3), "b2")
    onnx.save(g.case(g.Gemm(h, w2, b2, name="head", outputs=["y"])).model, MODEL)
    np.savez(DATA, x=x, target=x.reshape(32, -1)[:, 5:8].argmax(1))
    np.savez(SAMPLE, x=x[:4])


def record_run(folder, name):
    release.train(folder, *RUNS[name], "--seed", 5, "--steps", SAVED_STEP)
    shutil.copy(folder / "checkpoint.safetensors", RECORDED / f"{name}.safetensors")
    release.train(folder, *RUNS[name], "--seed", 5, "--steps", LAST_STEP)
    shutil.copy(folder / "checkpoint.safetensors", RECORDED / f"{name}.last.safetensors")
    shutil.copy(folder / "log.jsonl", RECORDED / f"{name}.jsonl")


def record_lines(name, lines):
    (RECORDED / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(set(lines))))


if __name__ == "__main__":
    record_problem()
    for name, flags in PLANS.items():
        plan = RECORDED / f"{name}.plan.json"
        ampc("convert", MODEL, "-o", RECORDED / f"{name}.onnx", "--save-plan", plan, *flags)
    with tempfile.TemporaryDirectory() as scratch:
        for name in RUNS:
            record_run(Path(scratch), name)
        record_lines("command_keys", release.command_keys(Path(scratch)))
        record_lines("library_keys", release.library_keys(Path(scratch)))
    record_lines("flags", release.flags())
    record_lines("python", release.python_names())
