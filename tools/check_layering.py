"""Check that the C files given include only what their layer may, as paths from the root."""

import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The layers right below each layer. It may include those, and all that they may.
BELOW: dict[str, tuple[str, ...]] = {
    "include": (),
    "src/cli": ("include",),
    "src/api": ("src/folder",),
    "src/folder": ("src/report", "src/probe"),
    "src/probe": ("src/check",),
    "src/report": ("src/check", "src/train"),
    "src/check": ("src/calibrate", "src/generate"),
    "src/generate": ("src/compile",),
    "src/calibrate": ("src/measure",),
    "src/measure": ("src/compile",),
    "src/train": ("src/compile",),
    "src/compile": ("include", "src/data", "passes", "runtime"),
    "src/data": ("src/onnx",),
    "src/onnx": ("src/ops",),
    "passes": ("src/ops",),
    "runtime": ("src/ops",),
    "src/ops": ("src/ir",),
    "src/ir": ("src/base",),
    "src/base": (),
}
# Parts of the runtime that may not include each other.
BACKENDS = ("runtime/cpu", "runtime/dnnl")
# Outside headers, and the only places that may see them.
CONFINED = {
    re.compile(r"^protobuf-c[./]|\.pb-c\.h$"): ("src/onnx",),
    re.compile(r"^oneapi/dnnl/|^dnnl\w*\.h$"): ("runtime/dnnl",),
    re.compile(r"intrin\.h$|^arm_\w+\.h$"): ("runtime/cpu", "src/base/half.c"),
}
# A public function arms a trap and returns a status, so the library itself has no use for one.
PUBLIC_CALL = re.compile(r"//.*|/\*[\s\S]*?\*/|\b(ampc_\w+)\(")
USES_PUBLIC_FUNCTIONS = ("include", "src/api", "src/cli")
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def place_of(path: Path, places: Iterable[str]) -> str | None:
    return next((place for place in places if path.is_relative_to(ROOT / place)), None)


def visible_from(layer: str) -> set[str]:
    return {layer}.union(*map(visible_from, BELOW[layer]))


def resolve(name: str, includer: Path) -> Path | None:
    """The project's file of that name, found as the compiler finds it."""
    folders = (includer.parent, ROOT / "include", ROOT, ROOT / "src")
    return next(((f / name).resolve() for f in folders if (f / name).is_file()), None)


def libraries_seen(path: Path, visited: set[Path]) -> Iterator[str]:
    """The outside headers that a file includes, itself or through the project's headers."""
    visited.add(path)
    for name in INCLUDE.findall(path.read_text()):
        header = resolve(name, path)
        if header is None:
            yield name
        elif header not in visited:
            yield from libraries_seen(header, visited)


def violations(path: Path) -> Iterator[str]:
    layer, backend = place_of(path, BELOW), place_of(path, BACKENDS)
    if layer is None:
        yield "its folder is not a known layer"
        return
    for name in INCLUDE.findall(path.read_text()):
        header = resolve(name, path)
        if header and place_of(header, BELOW) not in visible_from(layer):
            yield f"{layer} may not include {name}"
        if header and backend and place_of(header, BACKENDS) not in (backend, None):
            yield f"{backend} may not include {name}"
    for name in libraries_seen(path, set()):
        for pattern, homes in CONFINED.items():
            if pattern.search(name) and not place_of(path, homes):
                yield f"only {' and '.join(homes)} may see {name}"
    if layer not in USES_PUBLIC_FUNCTIONS:
        for name in filter(None, PUBLIC_CALL.findall(path.read_text())):
            yield f"{layer} may not call {name}"


def main() -> None:
    found = [f"{name}: {problem}" for name in sys.argv[1:] for problem in violations(ROOT / name)]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
