from collections.abc import Mapping
from typing import Literal, NamedTuple, Unpack

from numpy.typing import ArrayLike

from . import _native
from ._arrays import Array, give_named, take_all
from ._options import Options, ScaleOptions


class ScalerState(NamedTuple):
    value: float
    good_steps: int  # finite ones since the last overflow or full period
    overflowed: bool  # in the last step


class LossScaler:
    """A loss scale, like PyTorch's GradScaler. By default it is dynamic for fp16, and else 1."""

    def __init__(
        self, *, dtype: Literal["fp16", "bf16"] = "fp16", **options: Unpack[ScaleOptions]
    ) -> None:
        given = Options({"dtype": dtype, **options})
        self._handle = _native.scaler_new(given.handle)

    def scale(self, arrays: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Copies with their floats multiplied by the scale, each in its own type."""
        return take_all(*_native.scaler_scale(self._handle, give_named(arrays)))

    def unscale(self, arrays: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Copies with their floats divided by it, and half ones as fp32. Call it before adjust."""
        return take_all(*_native.scaler_unscale(self._handle, give_named(arrays)))

    def adjust(self, finite: bool) -> None:
        """End a step, whose gradients were all finite or not."""
        _native.scaler_adjust(self._handle, finite)

    def _state(self) -> ScalerState:
        return ScalerState(*_native.scaler_state(self._handle))

    @property
    def value(self) -> float:
        return self._state().value

    @property
    def good_steps(self) -> int:
        return self._state().good_steps

    @property
    def overflowed(self) -> bool:
        return self._state().overflowed
