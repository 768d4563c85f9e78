"""Convert ONNX models to mixed precision, check them, run them and train them.

    mixed = ampc.convert("model.onnx", "half.onnx")
    print(ampc.check("model.onnx", mixed).passed)
    outputs = ampc.run(mixed, {"image": image})

Options are the command's flags, with underscores for dashes.
"""

from ._check import Check, check
from ._convert import convert, convert_folder
from ._errors import (
    AccuracyWarning,
    Error,
    FileError,
    HalfOverflowError,
    InaccurateError,
    InternalError,
    InvalidError,
    OutOfMemoryError,
    TimedOutError,
    UnsupportedError,
    UsageError,
)
from ._generate import Decoder, Generation, generate
from ._model import Model, Port
from ._native import VERSION as __version__
from ._scaler import LossScaler, ScalerState
from ._session import Session, run
from ._state import State
from ._train import Evaluation, Gradients, Step, Trainer, train
from .auto_mixed_precision import auto_convert_mixed_precision
from .auto_mixed_precision_model_path import auto_convert_mixed_precision_model_path
from .float16 import convert_float_to_float16, convert_float_to_float16_model_path
from .onnxruntime import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    InferenceSession,
    IOBinding,
    ModelMetadata,
    NodeArg,
    OrtValue,
    RunOptions,
    SessionOptions,
    capi,
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    preload_dlls,
    replace_onnxruntime,
    set_default_logger_severity,
    set_default_logger_verbosity,
)

__all__ = [
    "AccuracyWarning",
    "Check",
    "Decoder",
    "Error",
    "Evaluation",
    "ExecutionMode",
    "ExecutionOrder",
    "FileError",
    "Generation",
    "Gradients",
    "GraphOptimizationLevel",
    "HalfOverflowError",
    "IOBinding",
    "InaccurateError",
    "InferenceSession",
    "InternalError",
    "InvalidError",
    "LossScaler",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "OutOfMemoryError",
    "Port",
    "RunOptions",
    "ScalerState",
    "Session",
    "SessionOptions",
    "State",
    "Step",
    "TimedOutError",
    "Trainer",
    "UnsupportedError",
    "UsageError",
    "__version__",
    "auto_convert_mixed_precision",
    "auto_convert_mixed_precision_model_path",
    "capi",
    "check",
    "convert",
    "convert_float_to_float16",
    "convert_float_to_float16_model_path",
    "convert_folder",
    "disable_telemetry_events",
    "generate",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "replace_onnxruntime",
    "run",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "train",
]
