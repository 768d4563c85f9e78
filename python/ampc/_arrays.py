"""NumPy arrays to and from the extension's tensors. Neither way copies a C-contiguous array."""

from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import UnsupportedError, UsageError

if TYPE_CHECKING:
    from ._model import Port
    from ._native import Given, Made

Array: TypeAlias = NDArray[Any]
# Values by name, or the array of a model's only input.
Inputs: TypeAlias = Mapping[str, ArrayLike | Sequence[ArrayLike] | None] | Array

# Numbered as in ONNX.
NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
}
DTYPES = {code: np.dtype(name) for code, name in NAMES.items()}
CODES = {dtype: code for code, dtype in DTYPES.items()}
BF16 = 16


def encode(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def decode(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def code_of(name: str, dtype: np.dtype[Any]) -> int:
    if dtype in CODES:
        return CODES[dtype]
    if dtype.name == "bfloat16":
        return BF16
    raise UsageError(f"'{name}' has the type {dtype}, which ampc does not take")


def dtype_of(code: int) -> np.dtype[Any]:
    if code in DTYPES:
        return DTYPES[code]
    if code != BF16:
        raise UnsupportedError(f"NumPy has no type for ONNX's element type {code}")
    try:
        import ml_dtypes
    except ImportError:
        raise UnsupportedError("a bf16 array needs the package ml_dtypes") from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def give(name: str, value: Any, is_sequence: bool = False) -> "Given":
    if value is None:
        return encode(name), 0, None
    if is_sequence and isinstance(value, list | tuple):
        items = [give(name, item) for item in value]
        return encode(name), items[0][1] if items else 0, items
    array = np.asarray(value, order="C")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    return encode(name), code_of(name, array.dtype), array


def give_named(arrays: Mapping[str, ArrayLike]) -> list["Given"]:
    if not isinstance(arrays, Mapping):
        raise TypeError(f"expected a dict of arrays by name, not {type(arrays).__name__}")
    return [give(name, value) for name, value in arrays.items()]


def give_all(inputs: Inputs, ports: Sequence["Port"]) -> list["Given"]:
    if not isinstance(inputs, Mapping):
        names = [port.name for port in ports if not port.may_omit] or [port.name for port in ports]
        if len(names) != 1:
            raise UsageError(f"the model takes {names or 'no input'}, so pass a dict of arrays")
        inputs = {names[0]: inputs}
    sequences = {port.name for port in ports if port.is_sequence}
    return [give(name, value, name in sequences) for name, value in inputs.items()]


class Memory:
    """Lends NumPy a tensor of the library's, which lives until the last such array is gone."""

    def __init__(self, owner: object, dtype: np.dtype[Any], shape: list[int], address: int) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": dtype.str,
            "shape": tuple(shape),
            "data": (address, False),
        }


def take(owner: object, made: "Made", taken: set[int]) -> Any:
    _, code, value = made
    if value is None:
        return None
    if isinstance(value, list):
        return [take(owner, item, taken) for item in value]
    dtype, (shape, address) = dtype_of(code), value
    if 0 in shape:
        return np.empty(shape, dtype)
    array = np.asarray(Memory(owner, dtype, shape, address))
    if address in taken:  # two outputs are one value, and writing to one must not change the other
        array = array.copy()
    taken.add(address)
    return array.view(dtype) if code == BF16 else array


def take_all(owner: object, tensors: list["Made"], first: Container[str] = ()) -> dict[str, Any]:
    """By name. Those in `first` are sure not to be copies."""
    named = {decode(made[0]): made for made in tensors}
    taken: set[int] = set()
    arrays = {name: take(owner, made, taken) for name, made in named.items() if name in first}
    return {
        name: arrays[name] if name in first else take(owner, made, taken)
        for name, made in named.items()
    }
