"""Find the licence notices of a library, by asking whichever package manager installed it."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

NOTICE = re.compile(r"licen[sc]e|copying|copyright|notice|third-party", re.IGNORECASE)
COMMON_LICENSES = Path("/usr/share/common-licenses")


class Origin(NamedTuple):
    package: str
    files: list[Path]


def answer(*command: str | Path) -> str:
    """What the command prints, or nothing if it fails or this system lacks it."""
    if not shutil.which(command[0]):
        return ""
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stdout.strip() if done.returncode == 0 else ""


def from_conda(library: Path) -> Origin | None:
    prefix = library.parent.parent
    for path in sorted(prefix.glob("conda-meta/*.json")):
        record = json.loads(path.read_text())
        if str(library.relative_to(prefix)) in record["files"]:
            files = [prefix / name for name in record["files"] if NOTICE.search(name)]
            if unpacked := record.get("extracted_package_dir"):  # most packages install none
                files += sorted(Path(unpacked, "info", "licenses").rglob("*"))
            terms = record.get("license", "")
            if terms.startswith("GPL-3"):  # GCC's packages hold the exception to it alone
                files.append(COMMON_LICENSES / "GPL-3")
            return Origin(f"conda package {path.stem} ({terms})", files)
    return None


def from_dpkg(library: Path) -> Origin | None:
    # dpkg may know /usr/lib by its other name.
    for path in str(library), str(library).removeprefix("/usr"):
        owner = answer("dpkg-query", "--search", path).partition(": ")[0]
        notice = Path("/usr/share/doc", owner.partition(":")[0], "copyright")
        if owner and notice.is_file():
            cited = re.findall(r"common-licenses/([\w.-]*\w)", notice.read_text(errors="replace"))
            package = answer("dpkg-query", "--show", owner).replace("\t", " ")
            return Origin(
                f"Debian package {package}", [notice, *map(COMMON_LICENSES.joinpath, cited)]
            )
    return None


def from_rpm(library: Path) -> Origin | None:
    files = answer("rpm", "--query", "--licensefiles", "--file", library).splitlines()
    package = answer("rpm", "--query", "--file", library)
    return Origin(f"RPM package {package}", list(map(Path, files))) if files else None


def from_prefix(library: Path) -> Origin:
    """Where `make install` leaves them."""
    prefix, stem = library.parent.parent, short_name(library)
    files = [
        path
        for folder in (stem, f"lib{stem}")
        for path in sorted(prefix.glob(f"share/*/{folder}/*"))
        if NOTICE.search(str(path.relative_to(prefix)))
    ]
    return Origin("no package", files)


def short_name(library: Path) -> str:
    return library.name.removeprefix("lib").partition(".so")[0]


def collect(libraries: list[Path], out: Path) -> None:
    """Make a folder for each library, with its notices and a file that says where it came from."""
    for library in map(Path.resolve, libraries):
        origin = from_conda(library) or from_dpkg(library) or from_rpm(library)
        origin = origin or from_prefix(library)
        folder = out / short_name(library)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "ORIGIN").write_text(
            f"{library.name}, from {origin.package}.\n"
            "The copy differs in its name, in the names and the search path of the libraries that\n"
            "it loads, and in that its GNU_UNIQUE symbols are ordinary ones. In a wheel, the\n"
            "names of libstdc++'s symbol versions are in lower case.\n"
        )
        files = [file for file in origin.files if file.is_file()]
        for file in files:
            shutil.copyfile(file, folder / file.name)
        if not files:
            print(f"warning: found no licence of {library}; add it to any copy", file=sys.stderr)
