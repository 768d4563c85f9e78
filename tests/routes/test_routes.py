"""Every way to install ampc, from the committed HEAD. Run with `tools/test tests/routes`.

Each builds from scratch outside the checkout, fetches oneDNN unless the system has it, and deletes
its sources and its build before it uses the result.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import installation
from installation import EXAMPLE, call
from support import ROOT

URL = ROOT.as_uri()


def clone(folder: Path) -> Path:
    call("git", "clone", "--quiet", URL, folder)
    return folder


def assert_installs(source: Path, scratch: Path) -> None:
    prefix = scratch / "prefix"
    call("meson", "setup", "build", f"--prefix={prefix}", cwd=source)
    call("meson", "install", "-C", "build", cwd=source)
    shutil.rmtree(source)
    installation.assert_stands_alone(prefix / "bin" / "ampc", prefix)
    installation.assert_command_works(prefix / "bin" / "ampc", scratch)
    installation.assert_hosts_work(prefix, scratch)


def new_venv(folder: Path) -> Path:
    call(sys.executable, "-m", "venv", folder)
    return folder / "bin"


def assert_package_installs(what: object, scratch: Path) -> Path:
    scripts = new_venv(scratch / "venv")
    call(scripts / "pip", "install", what)
    installation.assert_command_works(scripts / "ampc", scratch)
    (package,) = scratch.glob("venv/lib/*/site-packages/ampc")
    installation.assert_package_carries_its_libraries(package)
    call(scripts / "pip", "install", "onnx", "onnxruntime")
    installation.assert_package_works(scripts / "python", "onnxruntime")
    return scripts


def test_a_dist_tarball(tmp_path):
    source = clone(tmp_path / "clone")
    call("meson", "setup", "build", cwd=source)
    call("meson", "dist", "-C", "build", "--no-tests", cwd=source)
    (tarball,) = source.glob("build/meson-dist/*.tar.xz")
    shutil.unpack_archive(tarball, tmp_path / "unpacked")
    shutil.rmtree(source)
    (unpacked,) = (tmp_path / "unpacked").iterdir()
    assert_installs(unpacked, tmp_path)


def test_a_clone(tmp_path):
    source = clone(tmp_path / "clone")
    call(source / "tools" / "ampc", "--version")  # so oneDNN is in its .deps
    shutil.rmtree(source / "build")
    assert_installs(source, tmp_path)


def test_a_wheel(tmp_path):
    source = clone(tmp_path / "clone")
    call(new_venv(tmp_path / "builder") / "pip", "wheel", "--no-deps", "-w", tmp_path, source)
    shutil.rmtree(source)
    (wheel,) = tmp_path.glob("ampc-*-abi3-linux_*.whl")
    scripts = assert_package_installs(wheel, tmp_path)

    call(scripts / "pip", "install", "mypy")
    (tmp_path / "user.py").write_text("import ampc\nampc.convert('a.onnx', opset='new')\n")
    checked = subprocess.run([scripts / "mypy", "user.py"], cwd=tmp_path, capture_output=True)
    assert b'Argument "opset" to "convert" has incompatible type' in checked.stdout


def test_pip_from_git(tmp_path):
    assert_package_installs(f"git+{URL}", tmp_path)


@pytest.mark.skipif("TORCH_PYTHON" not in os.environ, reason="TORCH_PYTHON names no interpreter")
@pytest.mark.parametrize("imports", [["torch"], ["ampc", "torch"]], ids="-".join)
def test_the_package_shares_a_process_with_torch(imports, tmp_path):
    installation.assemble_package(tmp_path)
    installation.assert_package_works(os.environ["TORCH_PYTHON"], *imports, site=tmp_path)


def test_a_subproject(tmp_path):
    clone(tmp_path / "subprojects" / "ampc")
    shutil.copy(EXAMPLE, tmp_path)
    (tmp_path / "host.cc").write_text(installation.CXX_HOST)
    (tmp_path / "meson.build").write_text("""
        project('host', 'c', 'cpp')
        executable('shared', 'host.cc', dependencies: dependency('ampc', fallback: 'ampc'))
        executable('static', 'infer.c', dependencies: dependency('ampc', static: true))
    """)
    call("meson", "setup", "build", "--force-fallback-for=ampc", cwd=tmp_path)
    call("meson", "compile", "-C", "build", cwd=tmp_path)
    for kind in "shared", "static":
        installation.assert_example_works(tmp_path / "build" / kind)
        libraries = installation.libraries_of(tmp_path / "build" / kind)
        assert ("libampc.so.0" in libraries) == (kind == "shared")


def test_without_the_libraries_pip_names_them(tmp_path):
    command = [new_venv(tmp_path / "venv") / "pip", "install", f"git+{URL}"]
    env = os.environ | {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": "", "CMAKE": "false"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "like them: libjansson-dev libprotobuf-c-dev libzip-dev" in done.stdout + done.stderr


def test_without_onednn_setup_says_what_to_do(tmp_path):
    source = clone(tmp_path / "clone")
    command = ["meson", "setup", "build", "--wrap-mode=nodownload"]
    done = subprocess.run(command, cwd=source, capture_output=True, text=True)
    if done.returncode == 0:
        pytest.skip("the system has oneDNN")
    assert "needs oneDNN 3.11 or newer" in done.stdout and "-Donednn_prefix=DIR" in done.stdout
