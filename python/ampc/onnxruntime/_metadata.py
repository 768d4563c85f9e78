"""A model's inputs, outputs and metadata, in onnxruntime's words."""

from collections.abc import Mapping
from dataclasses import dataclass

from .._model import Model, Port

ELEMENT_NAMES = {"fp32": "float", "fp16": "float16", "bf16": "bfloat16", "fp64": "double"}
NO_VERSION = 2**63 - 1


def tensor_type(dtype: str) -> str:
    return f"tensor({ELEMENT_NAMES.get(dtype, dtype)})"


class NodeArg:
    """An input or output, as the file declares it."""

    def __init__(self, port: Port, is_optional: bool, sizes: Mapping[str, int]) -> None:
        if port.shape is not None:
            shape = (
                sizes.get(size, size) if isinstance(size, str) else size for size in port.shape
            )
            port = port._replace(shape=tuple(shape))
        self._port, self._is_optional = port, is_optional

    @property
    def name(self) -> str:
        return self._port.name

    @property
    def type(self) -> str:
        text = tensor_type(self._port.dtype)
        text = f"seq({text})" if self._port.is_sequence else text
        return f"optional({text})" if self._is_optional else text

    @property
    def shape(self) -> list[int | str | None]:
        """A new list. It is empty for a scalar, a sequence and an unknown rank alike."""
        return [] if self._port.is_sequence else list(self._port.shape or ())

    def __repr__(self) -> str:
        return f"NodeArg(name='{self.name}', type='{self.type}', shape={self.shape})"


def describe_inputs(model: Model, sizes: Mapping[str, int]) -> tuple[list[NodeArg], list[NodeArg]]:
    """Those without a default, and those with one."""
    with_default = {port.name for port in model.inputs if port.may_omit}
    if with_default:  # the others that may be omitted are optionals
        with_default -= {entry["name"] for entry in model.contents()["inputs"]}
    return (
        [NodeArg(p, p.may_omit, sizes) for p in model.inputs if p.name not in with_default],
        [NodeArg(p, False, sizes) for p in model.inputs if p.name in with_default],
    )


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def describe_model(model: Model) -> ModelMetadata:
    metadata = model.metadata()
    version = metadata["model_version"]
    return ModelMetadata(
        metadata["producer_name"],
        metadata["graph_name"],
        metadata["domain"],
        metadata["doc_string"],
        metadata["graph_doc_string"],
        NO_VERSION if version is None else version,
        metadata["metadata_props"],
    )
