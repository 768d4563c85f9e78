"""A kill or an error at each system call that writes an output, which strace injects."""

import collections
import os
import re
import subprocess

import numpy as np
import onnx
import pytest

from support import AMPC, IS_SANITIZED, Graph, ampc, normal

CALLS = "write,linkat,?rename,?renameat,renameat2,?unlink,unlinkat"
# LeakSanitizer needs to trace the process itself.
ENVIRONMENT = os.environ | ({"ASAN_OPTIONS": "detect_leaks=0:exitcode=99"} if IS_SANITIZED else {})


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def restore(folder, files):
    for path in folder.iterdir():
        path.unlink()
    for name, content in files.items():
        (folder / name).write_bytes(content)


def interruptions(folder, fault, *arguments):
    """For each call that meets the fault: its name, the folder as it should have become, the exit
    status and the folder as it is."""
    before, trace = contents(folder), folder.with_name("trace")

    def traced(*options):
        command = ["strace", "-o", trace, "-e", f"trace={CALLS}", *options, AMPC, *arguments]
        done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True)
        after = contents(folder)
        restore(folder, before)
        return done.returncode, after

    status, finished = traced()
    assert status == 0 and finished != before
    counts = collections.Counter(re.findall(r"^(\w+)\((?![12],)", trace.read_text(), re.MULTILINE))
    assert counts.total() >= 3
    for call, count in counts.items():
        for nth in range(1, count + 1):
            yield call, finished, *traced("-e", f"inject={call}:{fault}:when={nth}")


@pytest.fixture
def folder(tmp_path, rng):
    """in.onnx with its data, x.npy, and old outputs."""
    folder, x = tmp_path / "folder", normal(rng, 1, 200)
    folder.mkdir()
    g = Graph(17)
    model = g.case(g.MatMul(g.input(x), normal(rng, 200, 200))).model
    onnx.save(model, folder / "plain.onnx")
    onnx.save(model, folder / "in.onnx", save_as_external_data=True, location="in.onnx.data")
    np.save(folder / "x.npy", x)
    ampc("convert", folder / "in.onnx", "-o", folder / "out.onnx", "--dtype", "bf16")
    (folder / "out.npz").write_bytes(b"old")
    return folder


COMMANDS = {
    "one file": ["convert", "plain.onnx", "-o", "plain.onnx"],
    "arrays": ["run", "plain.onnx", "--input", "x.npy", "-o", "out.npz"],
    "a pair": ["convert", "in.onnx", "-o", "out.onnx"],
    "a pair in place": ["convert", "in.onnx", "-o", "in.onnx"],
    "a pair for one file": ["convert", "in.onnx", "-o", "plain.onnx"],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_full_disk_changes_nothing(folder, name):
    before = contents(folder)
    for call, finished, status, after in interruptions(folder, "error=ENOSPC", *COMMANDS[name]):
        if call.startswith("unlink"):  # of an old file, once the new ones are in place
            assert status == 0 and after.items() >= finished.items()
        else:
            assert (status, after) == (1, before)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_kill_loses_nothing_and_mixes_nothing(folder, name):
    before, out = contents(folder), COMMANDS[name][-1]
    pair = [out, f"{out}.data"]
    for _, finished, status, after in interruptions(folder, "signal=KILL", *COMMANDS[name]):
        assert status == -9
        assert all(after[other] == before[other] for other in before.keys() - pair)
        old, new, now = ([files.get(name) for name in pair] for files in (before, finished, after))
        if out in after:
            assert now in (old, new)
        else:
            assert "pair" in name and set(before.values()) <= set(after.values())


@pytest.mark.parametrize("fault", ["error=ENOSPC", "signal=KILL"])
def test_a_folder_of_outputs_is_never_part_old_and_part_new(tmp_path, fault):
    g, folder = Graph(17), tmp_path / "folder"
    x = g.input(np.ones(3, np.float32))
    model, inputs = g.case(g.Neg(x), g.Abs(x), g.Exp(x)).save(tmp_path)
    folder.mkdir()
    before = {"output_0.pb": b"old 0", "output_2.pb": b"old 2"}
    restore(folder, before)
    command = ["run", model, "--input", inputs, "-o", "."]
    for call, finished, status, after in interruptions(folder, fault, *command):
        shown = {name: content for name, content in after.items() if name in finished}
        if status == 1:
            assert after == before
        elif "output_0.pb" in after:
            assert shown in (before, finished), call
        else:
            assert shown.items() <= before.items() or shown.items() <= finished.items()
            assert set(before.values()) <= set(after.values())


@pytest.mark.parametrize("name", COMMANDS)
def test_a_read_only_folder_changes_nothing(folder, name):
    before = contents(folder)
    folder.chmod(0o555)
    as_anyone = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [*as_anyone, AMPC, *COMMANDS[name]]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    folder.chmod(0o755)
    assert done.returncode == 1 and "Permission denied" in done.stderr
    assert contents(folder) == before
