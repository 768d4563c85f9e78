"""Every way to install ampc, from the committed HEAD. Run with `tools/test tests/routes`.

Each builds from scratch outside the checkout, fetches oneDNN unless the system has it, and deletes
its sources and its build before it uses the result.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import installation
from installation import DIGITS, EXAMPLE, SAMPLE, call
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


def audited_glibc(wheel: Path, scripts: Path) -> int:
    """The minor version in the tag that auditwheel finds the wheel to deserve."""
    call(scripts / "pip", "install", "auditwheel")
    verdict = " ".join(call(scripts / "auditwheel", "show", wheel).split())
    return int(
        re.search(r'consistent with the following platform tag: "manylinux_2_(\d+)', verdict)[1]
    )


ON_OLD_GLIBC = """
import os, sys, ampc, numpy as np
sample = dict(np.load(sys.argv[2]))
(exact,) = ampc.InferenceSession(sys.argv[1]).run(None, sample)
half = ampc.run(ampc.convert(sys.argv[1]), sample, threads=2)["probabilities"]
assert 0 < np.linalg.norm(half - exact) < 1e-2 * np.linalg.norm(exact)
files = {line.split()[-1] for line in open("/proc/self/maps") if ".so" in line}
assert all(file.startswith(sys.argv[3]) for file in files), files
print(os.confstr("CS_GNU_LIBC_VERSION"))
"""


def assert_works_on_glibc_2_28(packages: Path, scratch: Path) -> None:
    """Under that release's own loader, with none of this system's libraries."""
    prefix, subdir = scratch / "old", "linux-" + platform.machine().replace("x86_64", "64")
    python = f"python={sys.version_info.major}.{sys.version_info.minor}"
    call(ROOT / "package" / "conda-forge", prefix, f"sysroot_{subdir}=2.28", python, "libstdcxx")
    (loader,) = prefix.glob("*/sysroot/lib64/ld-2.28.so")
    old = [loader, "--inhibit-cache", "--library-path", f"{loader.parent}:{prefix / 'lib'}"]
    env = installation.LOGGED_ONEDNN | {"PYTHONPATH": str(packages), "LD_BIND_NOW": "1"}
    script = [prefix / "bin" / "python", "-c", ON_OLD_GLIBC, DIGITS, SAMPLE, scratch]
    printed = call(*old, *script, env=env)
    assert "glibc 2.28\n" in printed and installation.ONEDNN_RAN in printed
    call(*old, packages / "ampc" / "lib" / "ampc", "bench", DIGITS, env=env)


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
    assert audited_glibc(wheel, scripts) <= int(platform.libc_ver()[1].split(".")[1])

    call(scripts / "pip", "install", "mypy")
    (tmp_path / "user.py").write_text("import ampc\nampc.convert('a.onnx', opset='new')\n")
    checked = subprocess.run([scripts / "mypy", "user.py"], cwd=tmp_path, capture_output=True)
    assert b'Argument "opset" to "convert" has incompatible type' in checked.stdout


def test_the_manylinux_wheel(tmp_path):
    source = clone(tmp_path / "clone")
    wheel = Path(call(source / "tools" / "wheel", tmp_path / "dist").strip())
    shutil.rmtree(source)
    assert wheel.name.endswith(f"-abi3-manylinux_2_28_{platform.machine()}.whl")
    scripts = assert_package_installs(wheel, tmp_path)
    assert audited_glibc(wheel, scripts) <= 28
    assert_works_on_glibc_2_28(*tmp_path.glob("venv/lib/*/site-packages"), tmp_path)
    if python := os.environ.get("TORCH_PYTHON"):
        call(scripts / "pip", "install", "--no-deps", "--target", tmp_path / "alone", wheel)
        for imports in ["torch", "onnxruntime"], ["ampc", "torch"]:
            installation.assert_package_works(python, *imports, site=tmp_path / "alone")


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
