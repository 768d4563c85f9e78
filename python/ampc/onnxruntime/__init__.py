"""onnxruntime's Python interface, on ampc's runtime.

    from ampc import onnxruntime  # was: import onnxruntime

`ampc` itself has the same names, but its own `__version__`.
"""

import sys

from .. import capi
from ._metadata import ModelMetadata, NodeArg
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ._process import (
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from ._session import InferenceSession
from ._values import IOBinding, OrtValue

# The release of onnxruntime that the tests compare with, for programs that ask for a recent one.
__version__ = "1.32.0"

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def replace_onnxruntime() -> None:
    """Make `import onnxruntime` give this module from now on, in packages that you cannot edit."""
    stand_in = sys.modules[__name__]
    if sys.modules.get("onnxruntime") not in (None, stand_in):
        raise RuntimeError(
            "onnxruntime is imported already, and whatever imported it would go on using it: "
            "call replace_onnxruntime() first"
        )
    sys.modules["onnxruntime"] = stand_in
    for module in capi, capi.onnxruntime_pybind11_state:
        sys.modules["onnxruntime" + module.__name__.removeprefix("ampc")] = module
