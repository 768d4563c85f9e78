"""A stand-in for the module of this name in onnxconverter-common."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ._errors import UsageError
from ._model import Model, Source
from ._validate import Feed, Search, Test, are_close

if TYPE_CHECKING:
    import onnx


def auto_convert_mixed_precision(
    model: Source,
    feed_dict: Feed,
    validate_fn: Test | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    keep_io_types: bool | Iterable[str] = False,
) -> "onnx.ModelProto":
    """Return the model with as much in fp16 as keeps its outputs on `feed_dict` acceptable.

    They must pass `validate_fn(original_outputs, new_outputs)` if that is given, and also
    `numpy.allclose` if `rtol` or `atol` is. If no conversion does, ValueError is raised.
    """
    compares = rtol is not None or atol is not None
    if validate_fn is None and not compares:
        raise UsageError("give validate_fn, rtol or atol to say which outputs are acceptable")
    bounds = 1e-5 if rtol is None else rtol, 1e-8 if atol is None else atol

    def test(expected: list[Any], outputs: list[Any]) -> bool:
        if validate_fn is not None and not validate_fn(expected, outputs):
            return False
        return not compares or are_close(expected, outputs, *bounds)

    return Search(Model(model), feed_dict, test, keep_io_types).run().to_onnx()
