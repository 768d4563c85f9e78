"""Many threads on one session: the same answers, flat memory, one copy of the weights, no race."""

import json
import os
import subprocess

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from backends import switches
from support import AMPC, IS_SANITIZED, ROOT, normal

BUILD = AMPC.parent
STRESS = "tests/embedding/stress"
MIB = 1 << 20
# Each backend has caches of its own, and a strict session runs the operators unfused.
SESSIONS = ("ampc", "false"), ("onednn", "true")

# Packed weights, products of activations, shape arithmetic, shapes that depend on data, and a loop.
MODEL = """
<ir_version: 8, opset_import: ["": 17]>
model (int64[B, L] ids) => (float[B, L, 64] y, float[N, 64] picked, float[B, L, 64] looped) {
    x = Gather(table, ids)
    wide = MatMul(x, up)
    active = Relu(wide)
    q = MatMul(active, down)
    k = Transpose<perm = [0, 2, 1]>(x)
    scores = MatMul(q, k)
    weights = Softmax(scores)
    mixed = MatMul(weights, x)
    rows = Flatten<axis = 2>(mixed)
    shape = Shape(x)
    y = Reshape(rows, shape)

    half = Constant<value = int64 {50}>()
    is_high = Greater(ids, half)
    where = NonZero(is_high)
    positions = Transpose(where)
    chosen = GatherND(x, positions)
    picked = MatMul(chosen, square)

    trips = Constant<value = int64 {3}>()
    looped = Loop(trips, , y) <body = body (int64 i, bool goes, float[B, L, 64] state)
                                      => (bool goes_on, float[B, L, 64] next) {
        goes_on = Identity(goes)
        product = MatMul(state, square)
        next = Tanh(product)
    }>
}
"""


def save_model(path):
    rng = np.random.default_rng(0)
    model = onnx.parser.parse_model(MODEL)
    shapes = {"table": (100, 64), "up": (64, 128), "down": (128, 64), "square": (64, 64)}
    for name, shape in shapes.items():
        weight = normal(rng, *shape) / np.float32(np.sqrt(shape[0]))
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    onnx.save(model, path)
    return path


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-6000:]
    return done.stdout


def memory_of(model, threads, calls, backend="default", strict="false"):
    env = os.environ | switches(backend)
    return json.loads(call(BUILD / STRESS, model, strict, threads, calls, env=env))


@pytest.mark.parametrize(("backend", "strict"), SESSIONS)
def test_ten_thousand_calls_get_the_single_threaded_answers_in_flat_memory(
    backend, strict, tmp_path
):
    calls = 400 if IS_SANITIZED else 10_000  # there, for the answers and the plans' lifetimes alone
    memory = memory_of(save_model(tmp_path / "model.onnx"), 8, calls, backend, strict)
    assert IS_SANITIZED or memory["end"] - memory["halfway"] < 2 * MIB


@pytest.mark.skipif(IS_SANITIZED, reason="freed memory is quarantined")
def test_threads_share_the_weights(tmp_path):
    model = save_model(tmp_path / "model.onnx")
    heavy = onnx.load(model)
    # A table that is transposed, and so has to be held in memory: 32 MiB in fp16.
    rows = np.resize(numpy_helper.to_array(heavy.graph.initializer[0]), (1 << 18, 64))
    heavy.graph.initializer[0].CopyFrom(numpy_helper.from_array(rows.T.copy(), "columns"))
    heavy.graph.node.insert(0, onnx.helper.make_node("Transpose", ["columns"], ["table"]))
    onnx.save(heavy, model)
    alone, together = memory_of(model, 1, 160), memory_of(model, 8, 160)
    assert alone["end"] > 32 * MIB
    assert together["end"] - alone["end"] < 16 * MIB


def build_with_thread_sanitizer():
    folder = BUILD / "tsan"
    if not (folder / "build.ninja").exists():
        options = json.loads((BUILD / "meson-info" / "intro-buildoptions.json").read_text())
        prefix = next(option["value"] for option in options if option["name"] == "onednn_prefix")
        settings = "b_sanitize=thread", "optimization=0", "unit_tests=disabled"
        flags = [f"-D{setting}" for setting in (*settings, f"onednn_prefix={prefix}")]
        call("meson", "setup", folder, ROOT, *flags)
    call("ninja", "-C", folder, STRESS)
    return folder / STRESS


@pytest.mark.skipif(IS_SANITIZED, reason="it has a build of its own")
def test_there_is_no_race(tmp_path):
    # It sees no locking inside oneDNN, which is not built for it.
    env = {**os.environ, "TSAN_OPTIONS": "halt_on_error=1 ignore_noninstrumented_modules=1"}
    model = save_model(tmp_path / "model.onnx")
    stress = build_with_thread_sanitizer()
    calls = os.environ.get("AMPC_RACE_CALLS", 400)
    for backend, strict in SESSIONS:
        call(stress, model, strict, 8, calls, env=env | switches(backend))
