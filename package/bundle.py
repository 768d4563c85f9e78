#!/usr/bin/env python3
"""Make private copies of shared libraries, which no other copy in a process can stand in for.

bundle.py onednn LIBDNNL OUT
    oneDNN, with what it needs from its own folder.
bundle.py wheel EXTENSION COMMAND NOTICES OUT
    The Python package's binaries, with every library that a user may lack. NOTICES is the folder
    of licences that the first form made, if it ran.
"""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
from pathlib import Path

import elf
import notices

PRIVATE = "libampc-"
# Every system has these, and a process must not hold two of them.
BASE = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|gcc_s))\.so")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def libraries_of(file: Path) -> dict[str, Path]:
    """All that the file loads, by the names under which it asks for them."""
    found = dict(re.findall(r"^\s*(\S+) => (.*?)(?: \(0x\w+\))?$", output_of("ldd", file), re.M))
    for name, path in found.items():
        if path == "not found":
            sys.exit(f"{file} needs {name}, which is not installed")
    return {name: Path(path) for name, path in found.items() if not BASE.match(name)}


def private_name(name: str) -> str:
    if name.startswith(PRIVATE):
        return name
    return PRIVATE + name.removeprefix("lib").partition(".so")[0] + ".so"


def copy(source: Path, target: Path, carried: dict[str, Path], run_path: str) -> None:
    """Copy a program or a library, so that it loads the private copies of those carried."""
    target.unlink(missing_ok=True)  # a running program may have it mapped
    shutil.copyfile(source, target)
    target.chmod(0o755)
    # One kind of change a call, since older versions of patchelf drop some when given several.
    if target.name.startswith(PRIVATE) and not source.name.startswith(PRIVATE):
        elf.unshare_symbols(target)
        output_of("patchelf", "--set-soname", target.name, target)
    for name in output_of("patchelf", "--print-needed", target).split():
        if name in carried and name != private_name(name):
            output_of("patchelf", "--replace-needed", name, private_name(name), target)
    output_of("patchelf", "--set-rpath", run_path, target)


def fill(folder: Path, carried: dict[str, Path]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, path in carried.items():
        copy(path, folder / private_name(name), carried, "$ORIGIN")


def bundle_onednn(library: Path, out: Path) -> None:
    # OpenMP stays the compiler's, so that ampc and a host that uses it share their threads.
    carried = {
        name: path
        for name, path in libraries_of(library).items()
        if path.parent.samefile(library.parent) and not name.startswith("libgomp.")
    }
    fill(out / "support", carried)
    copy(library, out / private_name(library.name), carried, "$ORIGIN/support")
    shutil.rmtree(out / "licenses", ignore_errors=True)
    notices.collect([library, *carried.values()], out / "licenses")


def bundle_wheel(extension: Path, command: Path, known_notices: Path, out: Path) -> None:
    # Python itself needs zlib, and NumPy the system's libstdc++.
    carried = {
        name: path
        for name, path in (libraries_of(extension) | libraries_of(command)).items()
        if not name.startswith(("libz.", "libstdc++."))
    }
    fill(out / "lib", carried)
    for library in (out / "lib").iterdir():
        elf.make_versions_private(library, private_name("libstdc++.so"))
    copy(command, out / "lib" / "ampc", carried, "$ORIGIN")
    copy(extension, out / "_native.abi3.so", carried, "$ORIGIN/lib")
    if known_notices.is_dir():
        shutil.copytree(known_notices, out / "lib" / "licenses")
    new = [path for name, path in carried.items() if not name.startswith("libampc")]
    notices.collect(new, out / "lib" / "licenses")


if __name__ == "__main__":
    paths = [Path(argument).absolute() for argument in sys.argv[2:]]
    if sys.argv[1:2] == ["onednn"]:
        bundle_onednn(*paths)
    elif sys.argv[1:2] == ["wheel"]:
        bundle_wheel(*paths)
    else:
        sys.exit(__doc__)
