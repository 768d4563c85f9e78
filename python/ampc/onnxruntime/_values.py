"""OrtValue and IOBinding. All memory is the CPU's, so a value is a NumPy array."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike

from .. import _native
from .._arrays import Array, code_of, dtype_of
from ._errors import InvalidArgument
from ._metadata import tensor_type

if TYPE_CHECKING:
    from ._session import InferenceSession


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise RuntimeError(f"ampc has no memory on the device '{device_type}'; use 'cpu'")


def element_dtype(element_type: DTypeLike | int) -> np.dtype[Any]:
    """From NumPy's type, or ONNX's number."""
    return dtype_of(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def array_at(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> Array:
    dtype = element_dtype(element_type)
    if min(shape, default=0) < 0 or (not address and 0 not in shape):
        raise InvalidArgument(f"there is no tensor of shape {list(shape)} at address {address}")
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memoryview(memory))


def overwrite(target: Array, source: Array, what: str) -> None:
    if (target.dtype, target.shape) != (source.dtype, source.shape):
        raise RuntimeError(
            f"{what} is {source.dtype} {list(source.shape)}, but the memory for it is "
            f"{target.dtype} {list(target.shape)}"
        )
    np.copyto(target, source)


class OrtValue:
    """A tensor, a sequence or an empty optional. It shares the memory of its array."""

    def __init__(self, value: Array | list[Array] | None) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        check_device(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        check_device(device_type)
        return cls(np.zeros(shape, element_dtype(element_type)))

    def numpy(self) -> Array:
        if not isinstance(self._value, np.ndarray):
            raise RuntimeError("this OrtValue is not a tensor")
        return self._value

    def update_inplace(self, data: "Array | OrtValue") -> None:
        overwrite(self.numpy(), data.numpy() if isinstance(data, OrtValue) else data, "the update")

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def element_type(self) -> int:
        return code_of("the OrtValue", self.numpy().dtype)

    def data_type(self) -> str:
        return tensor_type(_native.dtype_name(self.element_type()))

    def data_ptr(self) -> int:
        return int(self.numpy().ctypes.data)

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False


class IOBinding:
    """A run's inputs, and where its outputs go. Memory that is bound by address must outlive it."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, OrtValue | None] = {}
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_device(device_type)
        self._inputs[name] = array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        check_device(device_type)
        if buffer_ptr is None:
            self._targets[name] = None
        elif element_type is None or shape is None:
            raise ValueError("buffer_ptr needs element_type and shape")
        else:
            self._targets[name] = OrtValue(array_at(buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[OrtValue]:
        """Of the last run, in the order of their binding."""
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [output.numpy().copy() for output in self._outputs]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._outputs = []

    def synchronize_inputs(self) -> None:
        """The CPU has nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """The CPU has nothing to wait for."""

    def _deliver(self, results: list[Any]) -> None:
        outputs = []
        for (name, target), result in zip(self._targets.items(), results, strict=True):
            if target is not None:
                overwrite(target.numpy(), OrtValue(result).numpy(), f"output '{name}'")
            outputs.append(target or OrtValue(result))
        self._outputs = outputs
