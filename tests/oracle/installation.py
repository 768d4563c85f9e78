"""What must hold of an installed ampc, by whichever route it came."""

import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import AMPC, ROOT, Case, relative_error

BUILD = AMPC.parent
DIGITS, SAMPLE = ROOT / "models" / "digits.onnx", ROOT / "models" / "digits.npz"
EXAMPLE = ROOT / "examples" / "infer.c"
ONEDNN_RAN = ",primitive,exec,"  # in its log
LOGGED_ONEDNN = {"AMPC_BACKEND": "onednn", "ONEDNN_VERBOSE": "1"}

# The system's libstdc++ is loaded first, and is used before and after oneDNN uses its own.
CXX_HOST = """
#include <iostream>
#include <sstream>
#include <stdexcept>

#define main example_main
#include "infer.c"
#undef main

int main(int argc, char **argv) {
    std::cout << "before " << 1.5 << std::endl;
    int status = example_main(argc, argv);
    try {
        std::ostringstream text;
        text << "after " << 42;
        throw std::runtime_error(text.str());
    } catch (const std::exception &error) {
        std::cout << error.what() << std::endl;
    }
    return status;
}
"""


def call(*command: object, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> str:
    """Run a program that must succeed, with nothing inherited that would help it find ampc."""
    helpful = ("LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "PYTHONPATH")
    variables = {k: v for k, v in os.environ.items() if k not in helpful} | dict(env or {})
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, env=variables, cwd=cwd)
    assert done.returncode == 0, (
        f"{shlex.join(words)}: {done.returncode}\n{done.stdout}{done.stderr}"
    )
    return done.stdout


def libraries_of(program: Path) -> dict[str, Path]:
    listing = call("ldd", program)
    assert "not found" not in listing
    return {name: Path(path).resolve() for name, path in re.findall(r"(\S+) => (\S+)", listing)}


def assert_stands_alone(program: Path, home: Path) -> None:
    """It loads its own libraries and the system's, and nothing of a checkout or a build."""
    for path in libraries_of(program).values():
        assert path.is_relative_to(home.resolve()) or path.parts[1] in ("usr", "lib", "lib64"), path


def assert_command_works(command: Path, scratch: Path) -> None:
    half, outputs = scratch / "half.onnx", scratch / "outputs.npz"
    call(command, "convert", DIGITS, "-o", half, cwd=scratch)
    assert half.stat().st_size < 0.55 * DIGITS.stat().st_size
    call(command, "run", half, "--input", SAMPLE, "-o", outputs, cwd=scratch)
    (expected,) = Case(onnx.load(DIGITS), dict(np.load(SAMPLE))).onnxruntime()
    assert relative_error(np.load(outputs)["probabilities"], expected) < 1e-2


def pkg_config(prefix: Path, *flags: str) -> list[str]:
    (description,) = prefix.rglob("ampc.pc")
    env = {"PKG_CONFIG_PATH": str(description.parent)}
    return shlex.split(call("pkg-config", *flags, "--cflags", "--libs", "ampc", env=env))


def assert_example_works(program: Path) -> str:
    printed = call(program, DIGITS)
    assert float(re.findall(r"= (\S+)", printed)[1]) > 0.5  # it draws a 1
    return printed


def assert_hosts_work(prefix: Path, scratch: Path) -> None:
    flags = pkg_config(prefix)
    call("cc", EXAMPLE, "-o", scratch / "c", *flags)
    assert_stands_alone(scratch / "c", prefix)
    printed = assert_example_works(scratch / "c")

    (scratch / "host.cc").write_text(CXX_HOST)
    call("c++", "-I", EXAMPLE.parent, scratch / "host.cc", "-o", scratch / "cxx", *flags)
    assert assert_example_works(scratch / "cxx") == f"before 1.5\n{printed}after 42\n"
    assert ONEDNN_RAN in call(scratch / "cxx", DIGITS, env=LOGGED_ONEDNN)


def assemble_package(site: Path) -> None:
    """Lay the Python package out as the wheel has it, from the build that is there."""
    for source in (ROOT / "python" / "ampc").rglob("*.py*"):
        if source.suffix != ".pyc":
            link = site / source.relative_to(ROOT / "python")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)
    (site / "ampc" / "py.typed").touch()
    (site / "_ampc_command.py").symlink_to(ROOT / "python" / "_ampc_command.py")
    extension, notices = BUILD / "python" / "_native.so", BUILD / "package" / "onednn" / "licenses"
    call(
        sys.executable,
        "-B",
        ROOT / "package" / "bundle.py",
        "wheel",
        extension,
        AMPC,
        notices,
        site / "ampc",
    )


# oneDNN's log formats numbers with its libstdc++, as onnx's printer does with the system's.
AFTER_IMPORTS = """
import importlib, sys
for name in sys.argv[3:]:
    importlib.import_module(name)
import ampc, numpy as np, onnx, onnxruntime

model, sample = onnx.load(sys.argv[1]), dict(np.load(sys.argv[2]))
half = ampc.convert_float_to_float16(model, keep_io_types=True)
ours = ampc.run(half, sample)["probabilities"]
(theirs,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, sample)
assert np.linalg.norm(ours - theirs) < 1e-2 * np.linalg.norm(theirs)
assert "float16[16,1,3,3]" in onnx.printer.to_text(half)
if "torch" in sys.modules:
    import torch
    assert torch.nn.functional.conv2d(torch.ones(8, 8, 64, 64), torch.ones(8, 8, 3, 3)).mean() == 72
"""


def assert_package_works(python: object, *imports: str, site: Path | None = None) -> None:
    env = LOGGED_ONEDNN | ({"PYTHONPATH": str(site)} if site else {})
    assert ONEDNN_RAN in call(python, "-c", AFTER_IMPORTS, DIGITS, SAMPLE, *imports, env=env)


def assert_package_carries_its_libraries(package: Path) -> None:
    everywhere = re.compile(r"lib(c|m|mvec|dl|rt|pthread|gcc_s|z|stdc\+\+)\.so")
    for program in package / "_native.abi3.so", package / "lib" / "ampc":
        for name, path in libraries_of(program).items():
            assert everywhere.match(name) or path.is_relative_to(package.resolve()), name
    carried = {path.stem.removeprefix("libampc-") for path in package.glob("lib/*.so")} - {"ampc"}
    assert {"dnnl", "gomp", "jansson", "zip", "protobuf-c"} <= carried
    for name in carried:
        texts = [path.read_text() for path in (package / "lib" / "licenses" / name).iterdir()]
        assert any("copyright" in text.lower() for text in texts), name


@contextmanager
def interrupted() -> Iterator[None]:
    """Press Ctrl-C from another thread, which cannot while a call holds the GIL."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
