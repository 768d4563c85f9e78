from collections.abc import Mapping
from typing import Any, Unpack

from . import _native
from ._arrays import Array, Inputs, code_of, encode, give_all, take_all
from ._errors import UsageError
from ._model import Model, Source, read_ports
from ._options import Options, RunOptions, SessionOptions


class Session:
    """A model that is prepared to run. Threads may call it at once, and share its weights.

    It converts the model first if the options hold a precision setting.
    """

    def __init__(self, model: Source, **options: Unpack[SessionOptions]) -> None:
        self._options = Options(options)
        self._handle = _native.session_new(Model(model)._handle, self._options.handle)
        self.inputs = read_ports(_native.session_port, self._handle, False)
        self.outputs = read_ports(_native.session_port, self._handle, True)
        self._output_dtypes = {port.name: port.dtype for port in self.outputs}

    def run(
        self, inputs: Inputs, out: Mapping[str, Array] | None = None, **options: Unpack[RunOptions]
    ) -> dict[str, Any]:
        """Return the outputs by name, in the model's order: arrays, or lists for sequences.

        An output that `out` names is written at the start of that array's memory, and comes back
        as a view of it.
        """
        settings = Options(options) if options else None
        targets = dict(out or {})
        owner, outputs = _native.session_run(
            self._handle,
            give_all(inputs, self.inputs),
            [self._buffer(name, array) for name, array in targets.items()],
            settings.handle if settings else None,
        )
        return take_all((owner, targets), outputs, first=targets)

    def _buffer(self, name: str, array: Array) -> "_native.Given":
        # The library sees only bytes, which an array of another type would misread.
        code = code_of(name, array.dtype)
        given = _native.dtype_name(code)
        if (dtype := self._output_dtypes.get(name, given)) != given:
            raise UsageError(f"output '{name}' is {dtype}, but its array is {given}")
        return encode(name), code, array


def run(model: Source, inputs: Inputs, **options: Unpack[SessionOptions]) -> dict[str, Any]:
    """Run a model once. To run it again, keep a `Session`."""
    return Session(model, **options).run(inputs)
