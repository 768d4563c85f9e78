"""Packages that were written for onnxruntime, on ampc with only the import swapped.

Run with `tools/test tests/real/test_real_clients.py -n0 -rP`. It installs them in .deps/clients,
and two of them download a model.
"""

import fcntl
import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from installation import assemble_package, call
from support import ROOT, relative_error

HERE = Path(__file__).parent
CLIENTS = ["magika", "rapidocr", "fastembed", "piper", "faster_whisper"]


@pytest.fixture(scope="module")
def python():
    venv, requirements = ROOT / ".deps" / "clients", HERE / "requirements-clients.txt"
    stamp = venv / requirements.name
    with requirements.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != requirements.read_text():
            call(sys.executable, "-m", "venv", "--clear", venv)
            call(venv / "bin" / "pip", "install", "--requirement", requirements)
            stamp.write_text(requirements.read_text())
    return venv / "bin" / "python"


@pytest.fixture(scope="module")
def answers(python, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("clients")
    site = scratch / "site"
    assemble_package(site)

    @functools.cache
    def answers(client, how, policy=None):
        if client == "faster_whisper":
            answers("piper", "onnxruntime")
        folder = scratch / "-".join(filter(None, [client, how, policy]))
        folder.mkdir()
        env = os.environ | {"PYTHONPATH": str(site)} | ({"AMPC_POLICY": policy} if policy else {})
        command = [python, HERE / "clients.py", how, client, folder]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert ("converting the model for AMPC_POLICY" in done.stderr) == bool(policy)
        assert "ampc ignores" not in done.stderr
        return dict(np.load(folder / "answers.npz"))

    return answers


def worst_error(ours, theirs):
    """Of the floats. All else must be the same."""
    errors = []
    for name, expected in theirs.items():
        assert ours[name].dtype == expected.dtype, name
        if expected.dtype.kind == "f":
            errors.append(relative_error(ours[name], expected))
        else:
            np.testing.assert_array_equal(ours[name], expected, name)
    print(f"relative error {np.max(errors):.1e}")
    return np.max(errors)


def as_heard(answers):
    """Piper rounds each sound's length up to whole frames, and one more shifts all that follows."""
    if "audio" not in answers:
        return answers
    frames = answers["audio"].reshape(-1, 256)
    spectrum = np.sqrt(np.mean(np.abs(np.fft.rfft(frames)) ** 2, axis=0))
    return {"length": np.float32([len(frames)]), "spectrum": spectrum}


@pytest.mark.parametrize("how", ["edited", "replaced"])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_gets_onnxruntimes_answers(answers, client, how):
    assert worst_error(answers(client, how), answers(client, "onnxruntime")) < 1e-4


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_gets_mixed_precision_from_the_policy(answers, client):
    ways = ("edited", "f16"), ("edited",), ("onnxruntime",)
    mixed, plain, theirs = (as_heard(answers(client, *way)) for way in ways)
    assert worst_error(mixed, plain) > 0
    assert worst_error(mixed, theirs) < 1e-2
