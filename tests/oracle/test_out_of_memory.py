"""Each allocation fails in turn: see fail_allocations.c."""

import subprocess

import numpy as np
import onnx
import pytest

import decoders
from support import AMPC, Graph, normal


@pytest.mark.parametrize("work", ["convert", "run", "generate", "train", "loop"])
def test_each_allocation_may_fail(work, tmp_path, rng, monkeypatch):
    # The time is quadratic in the allocations, and a second layer would only repeat the first's.
    monkeypatch.setattr(decoders, "LAYERS", 1)
    monkeypatch.setattr(decoders, "SLOTS", decoders.SLOTS[:2])
    g = Graph(17 if work == "loop" else 11)
    data = {"x": normal(rng, 2, 2, 4, 4)}
    x = g.input(data["x"], "x", ["N", 2, 4, 4] if work == "loop" else None)
    features = g.Relu(g.Conv(x, normal(rng, 4, 2, 3, 3)))
    if work == "loop":  # which has state beside the weights
        features = g.BatchNormalization(features, *(1 + normal(rng, 4) / 9 for _ in range(4)))
        features = g.Dropout(features, 0.25, np.array(True))
    features = g.Flatten(features)
    y = g.MatMul(features, normal(rng, 16, 16))
    if work in ("train", "loop"):
        data["target"] = normal(rng, 2, 16)
    else:
        arm = g.child()
        body = arm.body(arm.Softmax(y))
        y = g.If(np.array(True), then_branch=body, else_branch=body)
    onnx.save(
        decoders.decoder("attention") if work == "generate" else g.case(y).model,
        tmp_path / "model.onnx",
    )
    np.savez_compressed(tmp_path / "data.npz", **data)
    program = AMPC.parent / "tests" / "oracle" / "fail_allocations"
    command = [program, work, "model.onnx", "data.npz"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 50
