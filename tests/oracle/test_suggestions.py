"""A flag that ampc suggests works when it is pasted into a shell, and names just what it means."""

import json
import os
import random
import re
import subprocess

import numpy as np
import onnx

from faults import Files
from support import Graph, ampc, f32


def pasted(text):
    """The arguments that a shell makes of the text."""
    words = subprocess.check_output(["sh"], input=f"printf '%s\\0' {text}".encode())
    return [os.fsdecode(word) for word in words.split(b"\0")[:-1]]


def overflowing(folder, culprits, bystanders):
    """Products side by side, of which the culprits overflow. Each has an output of its own."""
    g = Graph(17)
    x = g.input(np.full((1, 2), 100, np.float32), "x")
    large, small = g.const(f32([[900, 1], [800, 1]])), g.const(f32([[1, 2], [3, 4]]))
    outputs = [g.MatMul(x, large, name=n, outputs=[f"c{i}"]) for i, n in enumerate(culprits)]
    outputs += [g.MatMul(x, small, name=n, outputs=[f"b{i}"]) for i, n in enumerate(bystanders)]
    files = Files(g.case(*outputs), folder)
    files.model.write_bytes(files.model.read_bytes().replace("ÿ".encode(), b"\xff\x9b"))
    files.convert()
    return files


def printed_flag(files, start):
    text = ampc("check", files.model, files.mixed, "--input", files.data, status=3).stdout
    return next((line for line in text.splitlines() if line.startswith(f"  {start}")), None)


def require_exact(files, flag, count):
    plan = json.loads(ampc("explain", files.model, "--json", *pasted(flag)).stdout)
    denied = {node["output"] for node in plan["nodes"] if node["reason"] == "rule"}
    assert denied == {f"c{i}" for i in range(count)}
    files.convert(*pasted(flag))
    assert files.check(status=0)["passed"]


def test_any_name_is_matched_exactly(tmp_path):
    twins = {
        "a,b": "a;b",
        "star*": "starry",
        "what?": "whats",
        "w[0]": "w0",
        "back\\slash": "backslash",
        "\\x41": "A",
        " padded ": " padded",
        "two\nlines\t\u202e": "two lines ?",
        'it\'s "$HOME" `id` !! %s é': "other",
        "brokenÿ": "broken??",
        "twice": "twice",
        "b0": "named like an output",
    }
    files = overflowing(tmp_path, twins, twins.values())
    fix = files.check(status=3)["mend"]
    assert pasted(fix["flag"]) == ["--deny", fix["deny"]]
    require_exact(files, printed_flag(files, "--deny"), len(twins))


def test_many_nodes_are_named_by_globs(tmp_path):
    culprits = [f"/layers.{i}/mlp/{part}/MatMul" for i in range(100) for part in ("up", "down")]
    culprits += [f"/layers.{i}/attn[0]/MatMul_1" for i in range(100)] + ["/layers.7/attn[0]/MatMul"]
    bystanders = [f"/layers.{i}/attn[0]/MatMul" for i in range(100) if i != 7]
    files = overflowing(tmp_path, culprits, bystanders)
    flag = printed_flag(files, "--deny")
    assert flag.count("node:") == 3
    assert files.check(status=3)["mend"]["nodes"] == culprits
    require_exact(files, flag, len(culprits))


def test_a_glob_never_takes_in_another_node(tmp_path):
    culprits = [f"block.{i}.fc" for i in range(12)]
    files = overflowing(tmp_path, culprits, ["block.0.inner.fc"])
    require_exact(files, printed_flag(files, "--deny"), len(culprits))


def test_nodes_without_a_pattern_get_a_plan(tmp_path, monkeypatch):
    names = [f"{'n' * 450}{i}" for i in range(600)]
    random.Random(0).shuffle(names)
    files = overflowing(tmp_path / "it's here", names[:300], names[300:])
    assert printed_flag(files, "--deny") is None
    search, flag = printed_flag(files, "--calibrate"), files.check(status=3)["mend"]["flag"]
    assert max(map(len, pasted(flag))) < 2**17 < len(flag)
    require_exact(files, flag, 300)
    monkeypatch.chdir(tmp_path)
    files.convert(*pasted(search))
    files.convert("--plan", "plan.json")
    assert files.check(status=0)["passed"]


def test_the_flag_that_training_suggests_works(tmp_path):
    g = Graph(17)
    x = np.full((4, 32), 300, np.float32)
    weight = np.random.default_rng(0).uniform(50, 60, (32, 32)).astype(np.float32)
    product = g.MatMul(g.input(x, "x", ["batch", 32]), weight, name="it's, a [name]*\n")
    onnx.save(g.case(product).model, tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", x=x, target=x)
    words = ["train", tmp_path / "model.onnx", "--input", tmp_path / "data.npz", "--loss", "mse"]
    words += ["-o", tmp_path / "out.onnx", "--dtype", "fp16", "--steps", 200, "--quiet"]
    flag = re.search(r"--deny '.*'", ampc(*words, status=1).stderr)[0]
    ampc(*words, *pasted(flag))
