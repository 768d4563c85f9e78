"""Flags that have two names."""

import json

import numpy as np
import pytest

from support import ROOT, ampc, ampc_fails

DIGITS = ROOT / "models" / "digits.onnx"


@pytest.mark.parametrize("name", ["--input", "--data"])
def test_input_and_data_are_one_flag(tmp_path, name):
    data, rows = DIGITS.with_suffix(".npz"), tmp_path / "rows.npz"
    ampc("run", DIGITS, name, data, "-o", tmp_path / "y.npy")
    for words in (["bench", DIGITS, "--runs", 1], ["check", DIGITS, DIGITS]):
        assert not json.loads(ampc(*words, f"{name}={data}", "--json").stdout)["synthetic_inputs"]
    np.savez(rows, **np.load(data), target=np.load(tmp_path / "y.npy"))
    ampc("train", DIGITS, name, rows, "-o", tmp_path / "out.onnx", "--loss", "mse")
    for command in ("run", "bench", "check", "train"):
        assert f"{name} DATA" in ampc(command, "--help").stdout


@pytest.mark.parametrize("command", ["run", "train"])
@pytest.mark.parametrize("names", [("--input", "--data"), ("--data", "--input")])
def test_both_names_cannot_give_two_files(command, names):
    ampc_fails("another name", command, DIGITS, names[0], "a.npz", names[1], "b.npz", status=2)
