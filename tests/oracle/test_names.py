"""Names from a model stay text wherever they are shown. Paths and keywords may be spelt freely."""

import json
import re

import numpy as np
import onnx
import pytest

from support import Graph, ampc, normal

# A terminal's commands in 7 and 8 bits, line breaks, a reversal, markup, quotes and a format.
HOSTILE = "é\x1b[2J\x9b2J\r\n\u2028\u202e</script><img src=x onerror=f()>\"'\\%s%n"
COMMANDS_TO_A_TERMINAL = re.compile("[\x00-\x09\x0b-\x1f\x80-\x9f\u2028-\u202e]")
RUNS = {
    "inspect": ["inspect", "m"],
    "text form": ["inspect", "m", "--ir"],
    "explain": ["explain", "m"],
    "convert": ["convert", "m", "-o", "out", "--allow", "node:*", "--save-plan", "plan"],
    "calibrate": ["convert", "m", "-o", "out", "--calibrate", "in", "--report", "page"],
    "run": ["run", "m", "--input", "in", "-o", "out.npz"],
    "bench": ["bench", "m", "--runs", 1, "--profile"],
    "check": ["check", "m", "half", "--input", "in", "--report", "page"],
    "train": ["train", "m", "--data", "rows", "-o", "out", "--loss", "mse", "--report", "page"],
    "an error": ["explain", "m", "--deny", "node:é"],
}


@pytest.fixture(params=["valid", "malformed"])
def folder(request, tmp_path, rng):
    """A model that overflows in half, so that nodes get named. Its names may be broken UTF-8."""
    x = normal(rng, 2, 4)
    g = Graph(17)
    first = g.input(x, "x", [HOSTILE, 4])
    weight = g.const(1e3 * normal(rng, 4, 4), "w" + HOSTILE)
    large = g.MatMul(g.MatMul(first, weight), weight, name=HOSTILE, outputs=["h" + HOSTILE])
    case = g.case(g.Mul(large, 1e-9, name="m" + HOSTILE, outputs=["y" + HOSTILE]))
    case.model.producer_name = case.model.graph.name = HOSTILE
    case.save(tmp_path)
    (tmp_path / "inputs").rename(tmp_path / "in")
    np.savez(tmp_path / "rows.npz", **case.feeds, target=x)
    (tmp_path / "rows.npz").rename(tmp_path / "rows")
    content = case.model.SerializeToString()
    if request.param == "malformed":
        content = content.replace("é".encode(), b"\x9b\xff")
    (tmp_path / "m").write_bytes(content)
    ampc("convert", tmp_path / "m", "-o", tmp_path / "half", "--no-probe")
    return tmp_path


@pytest.mark.parametrize("name", RUNS)
def test_names_stay_text(folder, name):
    files = {"m", "half", "in", "rows", "out", "out.npz", "plan", "page"}
    arguments = [folder / word if word in files else word for word in RUNS[name]]
    status = {"check": 3, "an error": 1}.get(name, 0)
    for as_json in [False] if name in ("text form", "an error") else [False, True]:
        done = ampc(*arguments, *["--json"][:as_json], status=status)  # which decodes as UTF-8
        assert not COMMANDS_TO_A_TERMINAL.search(done.stdout + done.stderr)
        assert not re.search(r"^\W*</script>", done.stdout + done.stderr, re.MULTILINE)
        assert not as_json or json.loads(done.stdout)
    if "page" in RUNS[name]:
        assert "<img" not in (folder / "page").read_text()


def test_json_gives_names_back_exactly(tmp_path):
    g = Graph()
    onnx.save(g.case(g.Relu(g.input(np.ones(1, "f"), HOSTILE))).model, tmp_path / "m")
    contents = json.loads(ampc("inspect", tmp_path / "m", "--json").stdout)
    assert contents["inputs"][0]["name"] == HOSTILE


def test_spaces_accents_and_letter_case_change_nothing(tmp_path, rng):
    g = Graph(17)
    case = g.case(g.Softmax(g.MatMul(g.input(normal(rng, 2, 32)), normal(rng, 32, 32))))
    results = []
    for stem, flags in [
        ("plain", ["--policy", "p=bf16,c=bf16", "--allow", "Softmax"]),
        ("mon modèle [à 50%]", ["--policy", "P=BF16, Compute=BFloat16", "--allow", "SOFTMAX"]),
    ]:
        model, data = case.save(tmp_path / stem)
        mixed, out = model.with_name(f"{stem}.onnx"), model.with_name(f"{stem}.NPY")
        ampc("convert", model, "-o", mixed, "--external-data", f"{stem}.bin", *flags)
        ampc("run", mixed, "--input", data, "-o", out, "--strict")
        results.append((list(onnx.load(mixed).graph.node), out.read_bytes()))
    assert results[0] == results[1]
