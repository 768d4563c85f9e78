"""A stand-in for `onnxconverter_common.float16`: write `from ampc import float16`."""

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING

from . import _native
from ._convert import warn_of_probe
from ._model import Model, Source
from ._options import Options, Path, spellings

if TYPE_CHECKING:
    import onnx

# The operators that onnxconverter-common keeps in fp32 unless told otherwise.
DEFAULT_OP_BLOCK_LIST = [
    *("CumSum", "Max", "Min", "NonMaxSuppression", "RandomUniformLike", "Range", "Resize"),
    *("RoiAlign", "TopK", "Upsample"),
    # ai.onnx.ml
    *("ArrayFeatureExtractor", "Binarizer", "CastMap", "CategoryMapper", "DictVectorizer"),
    *("FeatureVectorizer", "Imputer", "LabelEncoder", "LinearClassifier", "LinearRegressor"),
    *("Normalizer", "OneHotEncoder", "SVMClassifier", "SVMRegressor", "Scaler"),
    *("TreeEnsembleClassifier", "TreeEnsembleRegressor", "ZipMap"),
]


class _Default(float):
    """A bound that the caller did not pass."""


_MIN, _MAX = _Default(1e-7), _Default(1e4)


def _warn_of_bounds(*bounds: float) -> None:
    if not all(isinstance(bound, _Default) for bound in bounds):
        warnings.warn(
            "min_positive_val and max_finite_val are unused: ampc never clamps, and keeps in fp32 "
            "what fp16 cannot hold",
            stacklevel=3,
        )


def _shared_settings(
    keep_io_types: bool | Iterable[str], op_block_list: Iterable[str]
) -> dict[str, object]:
    """The library's options for the arguments that all of the stand-ins share."""
    kept = spellings(keep_io_types) if isinstance(keep_io_types, Iterable) else None
    is_half = kept is not None or not keep_io_types
    return {"half-io": is_half, "keep-io": kept, "block-op": op_block_list}


def convert_float_to_float16(
    model: Source,
    min_positive_val: float = _MIN,
    max_finite_val: float = _MAX,
    keep_io_types: bool | Iterable[str] = False,
    disable_shape_infer: bool = False,
    op_block_list: Iterable[str] | None = None,
    node_block_list: Iterable[str] | None = None,
    check_fp16_ready: bool = True,
) -> "onnx.ModelProto":
    """Return an fp16 form of the model, which is left as it is.

    fp32 inputs and outputs become fp16, unless `keep_io_types` is true or lists their names. The
    operator types in `op_block_list` and the nodes named in `node_block_list` stay in fp32, and so
    does all that ampc's own rules and its probe keep there. Under `check_fp16_ready`, a model that
    holds fp16 already raises ValueError. The two bounds and `disable_shape_infer` are unused, as
    ampc neither clamps nor needs shapes.
    """
    _warn_of_bounds(min_positive_val, max_finite_val)
    blocked = DEFAULT_OP_BLOCK_LIST if op_block_list is None else op_block_list
    settings = Options(
        {
            **_shared_settings(keep_io_types, blocked),
            "block-node": node_block_list,
            "refuse-half": bool(check_fp16_ready),
        }
    )
    mixed = Model._of(_native.model_convert(Model(model)._handle, settings.handle))
    warn_of_probe(mixed)
    return mixed.to_onnx()


def convert_float_to_float16_model_path(
    model_path: Path,
    min_positive_val: float = _MIN,
    max_finite_val: float = _MAX,
    keep_io_types: bool | Iterable[str] = False,
) -> "onnx.ModelProto":
    """The same for a file of any size, which may have external data.

    A result over 2 GB must be saved with `onnx.save(..., save_as_external_data=True)`.
    """
    _warn_of_bounds(min_positive_val, max_finite_val)
    return convert_float_to_float16(model_path, keep_io_types=keep_io_types)
