"""Check that the C files given include only what their layer may, as paths from the root."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CORE = ("src/ops", "src/ir", "src/base")
# What each layer may include besides itself.
MAY_INCLUDE = {
    "include": (),
    "src/cli": ("include",),
    "src/api": ("include", "src/onnx", "src/data", "passes", "runtime", *CORE),
    "src/data": ("src/onnx", *CORE),
    "src/onnx": CORE,
    "passes": CORE,
    "runtime": CORE,
    "src/ops": ("src/ir", "src/base"),
    "src/ir": ("src/base",),
    "src/base": (),
}
# Libraries that one folder alone may see, by their headers' names.
CONFINED = {
    re.compile(r"^protobuf-c[./]|\.pb-c\.h$"): "src/onnx",
    re.compile(r"^oneapi/dnnl/|^dnnl\w*\.h$"): "runtime/dnnl",
}
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def layer_of(path: Path) -> str | None:
    return next((layer for layer in MAY_INCLUDE if path.is_relative_to(ROOT / layer)), None)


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
    layer = layer_of(path)
    if layer is None:
        yield "its folder is not a known layer"
        return
    for name in INCLUDE.findall(path.read_text()):
        header = resolve(name, path)
        if header and layer_of(header) not in (layer, *MAY_INCLUDE[layer]):
            yield f"{layer} may not include {name}"
    for name in libraries_seen(path, set()):
        for pattern, home in CONFINED.items():
            if pattern.search(name) and not path.is_relative_to(ROOT / home):
                yield f"only {home} may see {name}"


def main() -> None:
    found = [f"{name}: {problem}" for name in sys.argv[1:] for problem in violations(ROOT / name)]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
