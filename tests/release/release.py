"""What a build offers, as lines that a later build may add to but must keep, and runs to repeat.

The folder 0.1.0 holds what that release gave here. record.py wrote it, and it never changes.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from safetensors import safe_open

from support import AMPC, ROOT, Graph, ampc, f32

HERE = Path(__file__).parent
RECORDED = HERE / "0.1.0"
MODEL, DATA, SAMPLE = (RECORDED / name for name in ("model.onnx", "data.npz", "sample.npz"))

PLANS = {
    "fp16": ["--deny", "node:head", "--half-inputs", "x"],
    "bf16": ["--policy", "p=f32,c=bf16,o=bf16", "--follow", "BatchNormalization"],
}

# Each checkpoint is from within an epoch, a warm-up and a period of the loss scale.
SAVED_STEP, LAST_STEP = 6, 14
TRAINING = ["--loss", "cross-entropy", "--batch-size", 8, "--lr", 0.02, "--warmup", 8]
GROWING_SCALE = ["--initial-scale", 64, "--scale-period", 4]
RUNS = {
    "fp32": ["--policy", "f32", "--optimizer", "sgd", "--momentum", 0.9, "--freeze", "w1"],
    "fp16": ["--dtype", "fp16", *GROWING_SCALE],
    "bf16": ["--dtype", "bf16", "--optimizer", "adam"],
    "plan": ["--plan", RECORDED / "fp16.plan.json", *GROWING_SCALE],
}


def lost(name, lines):
    """The release's lines of that name that are not among these."""
    return sorted(set((RECORDED / f"{name}.txt").read_text().splitlines()) - set(lines))


def train(folder, *flags):
    """Leaves trained.onnx, log.jsonl and checkpoint.safetensors in the folder."""
    files = ["-o", folder / "trained.onnx", "--log", folder / "log.jsonl"]
    files += ["--checkpoint", folder / "checkpoint.safetensors"]
    return ampc("train", MODEL, "--data", DATA, *files, *TRAINING, *flags)


def read_log(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def flags():
    for command in re.findall(r"^  (\w+)  ", ampc("--help").stdout, re.M):
        listing = ampc(command, "--help").stdout
        for letter, flag, value in re.findall(r"^  (-\w)?,? +(--\S+)( \S)?", listing, re.M):
            for name in filter(None, (letter, flag)):
                yield f"{command} {name}{' VALUE' if value else ''}"


def keys(path, value):
    """Each key with the kind of its value. Null fits any kind."""
    yield path
    if isinstance(value, dict):
        names_are_data = path.endswith((".operators", ".opsets"))
        for key, member in value.items():
            yield from keys(f"{path}.{'*' if names_are_data else key}", member)
    elif isinstance(value, list):
        for item in value:
            yield from keys(f"{path}[]", item)
    elif value is not None:
        yield f"{path}: {type(value).__name__}"


def save_hazards(folder):
    """A model with a subgraph and a constant that fp16 cannot hold, which overflows on its data."""
    g = Graph(17)
    x = g.input(np.full((2, 4), 300, np.float32), "x")
    square = g.Mul(g.MatMul(x, np.eye(4, dtype=np.float32)), x, name="square")
    yes, no = g.child(), g.child()
    branches = {"then_branch": yes.body(yes.Relu(square)), "else_branch": no.body(no.Neg(square))}
    chosen = g.If(g.input(np.array(True), "which"), **branches)
    case = g.case(g.Add(chosen, f32([1e6]), name="shift"), g.Mul(x, f32([1e7])))
    onnx.save(case.model, folder / "hazards.onnx")
    np.savez(folder / "hazards.npz", **case.feeds)
    return folder / "hazards.onnx", folder / "hazards.npz"


def save_samples(folder):
    folder.mkdir()
    for i, x in enumerate(np.load(DATA)["x"][:10]):
        np.savez(folder / f"{i}.npz", x=x[None])
    return folder


def documents(folder):
    """Each JSON document that the command writes, on inputs that bring out its optional keys."""

    def printed(*arguments, status=0):
        return arguments[0], json.loads(ampc(*arguments, "--json", status=status).stdout)

    hazards, data = save_hazards(folder)
    samples, half, plan = save_samples(folder / "samples"), folder / "half.onnx", folder / "plan"
    yield printed("inspect", MODEL)
    yield printed("run", MODEL, "--input", SAMPLE, "-o", folder / "y.npz")
    yield printed("bench", MODEL, "--input", SAMPLE, "--runs", 1, "--profile")
    yield printed("convert", MODEL, "-o", half, "--calibrate", samples)
    yield printed("check", MODEL, half, "--input", samples)
    yield printed("explain", hazards)
    yield printed("convert", hazards, "-o", half, "--calibrate", data, "--save-plan", plan)
    yield "plan", json.loads(plan.read_text())
    yield printed("convert", hazards, "-o", half, "--allow", "node:square,node:shift")
    yield printed("check", hazards, half, "--input", data, status=3)

    overflowing = ["--initial-scale", 1e12, "--scale-factor", 1e9, "--deny", "Tanh"]
    report = train(folder, *overflowing, "--clip-norm", 1, "--validate", DATA, "--json").stdout
    yield "train", json.loads(report)
    yield from (("log", line) for line in read_log(folder / "log.jsonl"))
    with safe_open(folder / "checkpoint.safetensors", "numpy") as file:
        metadata = file.metadata()
    yield "checkpoint", metadata | {key: json.loads(metadata[key]) for key in ("state", "settings")}


def command_keys(folder):
    return [line for name, document in documents(folder) for line in keys(name, document)]


def library_keys(folder):
    """Runs client.c, which checks its own results and leaves each report that it was given."""
    program, build = folder / "client", AMPC.parent
    linking = ["-L", build, "-lampc", "-lm", f"-Wl,-rpath,{build}"]
    subprocess.run(["cc", HERE / "client.c", "-o", program, *linking], check=True)
    subprocess.run([program, MODEL, DATA, SAMPLE], cwd=folder, check=True)
    reports = {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}
    return [line for name, report in reports.items() for line in keys(name, report)]


def python_names():
    """In a process of its own, since this one may hold another copy of the package."""
    script = [HERE / "python_names.py", ROOT / "python", AMPC.parent / "python", MODEL]
    return subprocess.check_output([sys.executable, "-B", *script], text=True).splitlines()
