"""ampc explain on a model of many nodes: --only, and the groups that a terminal gets."""

import json
import os
import pty

import numpy as np
import onnx
import pytest

from support import Graph, ampc, ampc_fails, normal

LAYERS = 20


@pytest.fixture
def model(tmp_path, rng):
    g = Graph(17)
    x = g.input(normal(rng, 2, 32), "x")
    for i in range(LAYERS):
        x = g.MatMul(x, g.const(normal(rng, 32, 32), f"layer.{i}.weight"), name=f"/layer.{i}/fc")
        x = g.Softmax(x, name=f"/layer.{i}/softmax")
    last = g.Mul(x, np.float32(1e6), name="", outputs=["y[0]"])
    onnx.save(g.case(last).model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def on_a_terminal(*arguments):
    reader, writer = pty.openpty()
    ampc(*arguments, capture_output=False, stdout=writer)
    os.write(writer, b"\0")
    text = b""
    while not text.endswith(b"\0"):
        text += os.read(reader, 4096)
    os.close(writer)
    os.close(reader)
    return [" ".join(line.split()) for line in text[:-1].decode().splitlines()]


def first_words(text):
    return [line.split()[0] for line in text.splitlines() if line]


def test_a_pipe_gets_a_line_for_each_node(model):
    names = [f"/layer.{i}/{kind}" for i in range(LAYERS) for kind in ("fc", "softmax")]
    assert first_words(ampc("explain", model).stdout)[: 2 * LAYERS + 2] == ["node", *names, "y[0]"]


def test_a_terminal_gets_the_nodes_by_reason(model):
    lines = on_a_terminal("explain", model)
    assert lines[:2] == ["fp16: on the allow list (20 nodes)", "MatMul /layer.0/fc and 19 more"]
    assert len(lines) < 20 and "--only" in lines[-1]
    assert any(line.startswith("Mul y[0]") for line in lines)
    asked = on_a_terminal("explain", model, "--only", "MatMul")
    assert asked[1:] == [f"MatMul /layer.{i}/fc" for i in range(LAYERS)]


@pytest.mark.parametrize(
    ("globs", "want"),
    [
        (["/layer.3/*"], ["node", "/layer.3/fc", "/layer.3/softmax"]),
        (["node:/layer.3/fc", "*.1/s*"], ["node", "/layer.1/softmax", "/layer.3/fc"]),
        (["Mul,layer.2.*"], ["node", "y[0]", "weight", "layer.2.weight"]),
        (["y[0]"], ["node", "y[0]", "output", "y[0]"]),
        (["x"], ["input", "x"]),
    ],
)
def test_only_shows_what_matches(model, globs, want):
    flags = [word for glob in globs for word in ("--only", glob)]
    assert first_words(ampc("explain", model, *flags).stdout) == want


def test_only_filters_the_json(model):
    whole = json.loads(ampc("explain", model, "--json").stdout)
    part = json.loads(ampc("explain", model, "--json", "--only", "/layer.1/*").stdout)
    assert part == whole | {
        "nodes": whole["nodes"][2:4],
        "inputs": [],
        "outputs": [],
        "weights": [],
    }


def test_a_glob_that_matches_nothing_is_an_error(model):
    ampc_fails("--only conv* matches no node", "explain", model, "--only", "x", "--only", "conv*")
    ampc_fails("did you mean '*layer.3*'?", "explain", model, "--only", "layer.3", "--json")
    ampc_fails("empty item", "explain", model, "--only", "x,", status=2)
    ampc_fails("--only", "explain", model, "--only", "x", "--ir", status=2)
