import contextlib
import itertools
import json
import os
import tempfile
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, Unpack

from . import _native
from ._arrays import decode
from ._errors import UnsupportedError
from ._options import CallOptions, Options, Path, Samples

if TYPE_CHECKING:
    import onnx

Source: TypeAlias = "Model | Path | bytes | bytearray | memoryview | onnx.ModelProto"

# By ampc_report.
CONTENTS, IR, SUMMARY, PLAN, METADATA = range(5)


class Port(NamedTuple):
    """An input or output as the model declares it."""

    name: str
    dtype: str  # "fp32", "int64"
    shape: tuple[int | str | None, ...] | None  # a free size is its name, or None
    is_sequence: bool
    may_omit: bool


def read_ports(
    read: Callable[[Any, bool, int], "_native.Port | None"], handle: object, is_output: bool
) -> tuple[Port, ...]:
    ports = []
    for i in itertools.count():
        if not (port := read(handle, is_output, i)):
            break
        name, dtype, dims, is_sequence, may_omit = port
        sizes = (decode(size) if isinstance(size, bytes) else size for size in dims or ())
        shape = None if dims is None else tuple(sizes)
        ports.append(Port(decode(name), dtype, shape, bool(is_sequence), bool(may_omit)))
    return tuple(ports)


class Model:
    """An ONNX model, which never changes, so threads may share it.

    One from a path leaves its weights in its files, which may be replaced or deleted but not
    rewritten in place while it lives.
    """

    _handle: "_native.Model"

    def __init__(self, source: Source) -> None:
        if isinstance(source, Model):
            self._handle = source._handle
        elif isinstance(source, str | os.PathLike):
            self._handle = _native.model_load(os.fsencode(source))
        elif isinstance(source, bytes | bytearray | memoryview):
            self._handle = _native.model_load_bytes(source)
        elif hasattr(source, "SerializeToString"):
            self._handle = _native.model_load_bytes(source.SerializeToString())
        else:
            kind = type(source).__name__
            raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {kind}")

    @classmethod
    def _of(cls, handle: "_native.Model") -> Self:
        model = cls.__new__(cls)
        model._handle = handle
        return model

    @cached_property
    def inputs(self) -> tuple[Port, ...]:
        return read_ports(_native.model_port, self._handle, False)

    @cached_property
    def outputs(self) -> tuple[Port, ...]:
        return read_ports(_native.model_port, self._handle, True)

    def contents(self) -> dict[str, Any]:
        """What `ampc inspect --json` prints."""
        return self._report(CONTENTS)

    def metadata(self) -> dict[str, Any]:
        """What the file says about itself, under ONNX's names, such as `metadata_props`."""
        return self._report(METADATA)

    def summary(self) -> dict[str, Any]:
        """Of a converted model: counts, casts, protections and any measured accuracy."""
        return self._report(SUMMARY)

    def plan(self) -> dict[str, Any]:
        """Of a converted model: every decision and its reason."""
        return self._report(PLAN)

    def ir(self) -> str:
        """The graph as text."""
        return _native.model_report(self._handle, IR)

    def _check_paths(
        self, options: Options, output: Path | None, data: object = None, validate: object = None
    ) -> None:
        """Refuse an output that could not be saved, before the work that makes it."""

        def encoded(path: object) -> bytes | None:
            return os.fsencode(path) if isinstance(path, str | bytes | os.PathLike) else None

        paths = encoded(data), encoded(validate), encoded(output)
        _native.model_check_paths(self._handle, options.handle, *paths)

    def _report(self, kind: int) -> dict[str, Any]:
        return dict(json.loads(_native.model_report(self._handle, kind)))

    def save(
        self, path: Path, *, external_data: str | None = None, **options: Unpack[CallOptions]
    ) -> None:
        """Write the model, whole or not at all."""
        settings = Options({"external_data": external_data, **options})
        _native.model_save(self._handle, os.fsencode(path), settings.handle)

    def save_plan(self, path: Path) -> None:
        """Write a converted model's plan, for the option `plan` to replay."""
        _native.model_save_plan(self._handle, os.fsencode(path))

    def save_report(
        self, path: Path, data: Samples | None = None, **options: Unpack[CallOptions]
    ) -> None:
        """Write a converted model's HTML page. With data, it shows ranges and errors."""
        settings = Options(options)
        settings.add_samples("calibrate", data, self.inputs)
        _native.model_save_page(self._handle, os.fsencode(path), settings.handle)

    def to_bytes(self) -> bytes:
        """The ONNX file with its weights inside, which must then be under 2 GB."""
        settings = Options({})
        return _native.model_save_bytes(self._handle, settings.handle)

    def to_onnx(self) -> "onnx.ModelProto":
        """The model with all its weights in memory, at any size."""
        import onnx

        with contextlib.suppress(UnsupportedError):
            return onnx.load_model_from_string(self.to_bytes())
        # Protobuf parses no message over 2 GB, but can fill one in from a data file.
        with tempfile.TemporaryDirectory(prefix="ampc-") as folder:
            path = os.path.join(folder, "model.onnx")
            self.save(path, external_data="model.onnx.data")
            return onnx.load(path)
