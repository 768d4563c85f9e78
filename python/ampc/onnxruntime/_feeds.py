"""What a run takes and gives, by onnxruntime's rules."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _native
from .._arrays import BF16, DTYPES, dtype_of, give, take
from .._errors import Error
from .._model import Port
from ._errors import InvalidArgument
from ._metadata import NodeArg, tensor_type
from ._values import OrtValue

if TYPE_CHECKING:
    from .._native import Given, Made

CODES = {_native.dtype_name(code): code for code in (*DTYPES, BF16)}
# Copying this much takes about as long as lending it, and lets all of the run's memory go.
LARGEST_COPY = 64 << 10


def check_type(port: Port, code: int) -> None:
    if code != CODES.get(port.dtype):
        given = tensor_type(_native.dtype_name(code))
        raise InvalidArgument(f"input '{port.name}' is {tensor_type(port.dtype)}, but got {given}")


def check_shape(port: Port, shape: tuple[int, ...]) -> None:
    if port.shape is not None and (
        len(shape) != len(port.shape)
        or any(type(a) is int and a != b for a, b in zip(port.shape, shape, strict=True))
    ):
        raise InvalidArgument(
            f"input '{port.name}' has the shape {list(port.shape)}, but got {list(shape)}"
        )


def give_tensor(port: Port, value: Any) -> "Given":
    try:
        if not hasattr(value, "dtype") and port.dtype in CODES:  # Python's numbers have no type
            value = np.asarray(value, dtype_of(CODES[port.dtype]))
        given = give(port.name, value)
    except Error as error:
        raise InvalidArgument(str(error)) from None
    except (TypeError, ValueError, OverflowError) as error:
        raise RuntimeError(f"input '{port.name}' is no tensor of its type: {error}") from None
    check_type(port, given[1])
    return given


def give_input(port: Port, value: Any) -> "Given":
    if isinstance(value, OrtValue):
        value = value._value
    if port.is_sequence:
        if not isinstance(value, list | tuple):
            raise InvalidArgument(f"input '{port.name}' is a sequence, so it takes a list")
        return give(port.name, [give_tensor(port, item)[2] for item in value], is_sequence=True)
    name, code, array = give_tensor(port, value)
    if port.shape == () and array.size == 1:  # onnxruntime lets [x] pass for a scalar
        array = array.reshape(())
    check_shape(port, array.shape)
    return name, code, array


class Inputs:
    """A model's inputs, which turn a feed into the extension's tensors."""

    def __init__(self, inputs: Iterable[NodeArg]) -> None:
        self.ports = {each.name: each._port for each in inputs}
        self.required = {name for name, port in self.ports.items() if not port.may_omit}

    def give(self, feed: Mapping[str, Any]) -> list["Given"]:
        if missing := self.required.difference(feed.keys()):
            raise ValueError(f"the inputs {sorted(missing)} are missing from {list(feed.keys())}")
        given = []
        for name, value in feed.items():
            if value is None or (isinstance(value, OrtValue) and not value.has_value()):
                continue
            if name not in self.ports:
                raise InvalidArgument(
                    f"the model has no input '{name}' to feed; it takes {list(self.ports)}"
                )
            given.append(give_input(self.ports[name], value))
        return given


def without_small_loans(value: Any) -> Any:
    if isinstance(value, list):
        return [without_small_loans(item) for item in value]
    return value.copy() if value is not None and value.nbytes <= LARGEST_COPY else value


def take_outputs(owner: object, tensors: list["Made"], places: list[int]) -> list[Any]:
    """The outputs at those places. Each holds its own memory alone, and the others' is freed."""
    leases = [_native.tensors_lease(owner, i) for i in range(len(tensors))]
    taken: set[int] = set()
    return [without_small_loans(take(leases[i], tensors[i], taken)) for i in places]
