"""Run a mixed-precision model on onnxruntime with every half tensor really rounded.

onnxruntime's CPU provider runs most fp16 nodes in fp32 and drops the casts between them, so a
model that overflows on a GPU looks healthy there. This module rewrites the model to fp32 and
rounds each tensor that was typed fp16 or bf16 where it is produced. It shares no code with ampc,
whose --strict has the same meaning: fp32 arithmetic inside a node, one rounding at each output.
"""

import copy
import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

HALF = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype", "output_dtype")
UNKNOWN = "strict/unknown_shape"


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph and all graphs nested in it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def element_types(graph: onnx.GraphProto) -> dict[str, int]:
    """The element type of each tensor that this one graph declares."""
    types = {t.name: t.data_type for t in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        if value.type.tensor_type.elem_type:
            types[value.name] = value.type.tensor_type.elem_type
    return types


@functools.cache
def _runtime_schemas() -> dict[tuple[str, str], Any]:
    """onnxruntime's schemas by domain and name, each in its first version."""
    schemas = sorted(get_all_operator_schema(), key=lambda schema: -schema.since_version)
    return {(schema.domain, schema.name): schema for schema in schemas}


def _is_onnxruntimes(node: onnx.NodeProto, opsets: Mapping[str, int]) -> bool:
    """Whether only onnxruntime knows the operator, as it alone knows LayerNormalization-1."""
    return (
        node.domain in opsets
        and not onnx.defs.has(node.op_type, opsets[node.domain], node.domain)
        and (node.domain, node.op_type) in _runtime_schemas()
        and not any(attribute.HasField("g") for attribute in node.attribute)
    )


def _stand_ins(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """ONNX nodes that give the outputs the types of onnxruntime's schema, and no shapes."""
    schema = _runtime_schemas()[node.domain, node.op_type]
    inputs = zip(schema.inputs, node.input, strict=False)
    bound = {formal.typeStr: name for formal, name in reversed(list(inputs)) if name}
    for formal, name in zip(schema.outputs, node.output, strict=False):
        if not name:
            continue
        if formal.typeStr not in bound and len(formal.types) == 1:
            (only,) = formal.types
            kind = TensorProto.DataType.Value(only.removeprefix("tensor(")[:-1].upper())
            yield helper.make_node("Cast", [UNKNOWN], [f"{name}/typed"], to=kind)
            like = f"{name}/typed"
        elif formal.typeStr in bound:
            like = bound[formal.typeStr]
        elif node.op_type.endswith("Attention"):  # a first cache, or the scores
            like = node.input[0]
        else:
            continue
        yield helper.make_node("Reshape", [like, UNKNOWN], [name])


def typed(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with local functions inlined and tensor types inferred.

    ONNX's inference leaves all that follows an operator of onnxruntime's untyped, and so unrounded.
    It is therefore run on a sketch, in which nodes that it knows stand in for those.
    """
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    if not any(_is_onnxruntimes(n, opsets) for graph in graphs(model.graph) for n in graph.node):
        return onnx.shape_inference.infer_shapes(model)

    sketch, result = copy.deepcopy(model), copy.deepcopy(model)
    sketch.graph.input.append(helper.make_tensor_value_info(UNKNOWN, TensorProto.INT64, [None]))
    if "" not in opsets:
        sketch.opset_import.append(helper.make_opsetid("", 13))
    for graph in graphs(sketch.graph):
        nodes = [_stand_ins(n) if _is_onnxruntimes(n, opsets) else [n] for n in graph.node]
        replaced = list(itertools.chain.from_iterable(nodes))
        del graph.node[:]
        graph.node.extend(replaced)
    sketch = onnx.shape_inference.infer_shapes(sketch)
    for graph, inferred in zip(graphs(result.graph), graphs(sketch.graph), strict=True):
        del graph.value_info[:], graph.output[:]
        graph.value_info.extend(v for v in inferred.value_info if not v.name.endswith("/typed"))
        graph.output.extend(inferred.output)
    return result


def _widen_tensor(tensor: TensorProto) -> None:
    if tensor.data_type in HALF:
        values = numpy_helper.to_array(tensor).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def _widen_type(kind: onnx.TypeProto) -> None:
    if kind.HasField("sequence_type"):
        _widen_type(kind.sequence_type.elem_type)
    elif kind.HasField("optional_type"):
        _widen_type(kind.optional_type.elem_type)
    elif kind.tensor_type.elem_type in HALF:
        kind.tensor_type.elem_type = TensorProto.FLOAT


def _widen_attribute(attribute: onnx.AttributeProto) -> None:
    if attribute.HasField("g"):
        _widen_graph(attribute.g)
    elif attribute.HasField("t"):
        _widen_tensor(attribute.t)
    elif attribute.HasField("tp"):
        _widen_type(attribute.tp)
    elif attribute.name in TYPE_ATTRIBUTES and attribute.i in HALF:
        attribute.i = TensorProto.FLOAT
    elif attribute.name == "accuracy_level":  # which lets MatMulNBits quantise its activations
        attribute.i = 0


def _shielded(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Even unoptimised, onnxruntime merges casts, and so loses a value that a subgraph reads."""
    if node.op_type not in ("Cast", "CastLike") or node.output[0].endswith("/narrow"):
        return [node]
    name = node.output[0]
    node.output[0] = f"{name}/cast"
    return [node, helper.make_node("Identity", node.output, [name])]


def _widen_graph(graph: onnx.GraphProto) -> None:
    types = element_types(graph)
    nodes = []
    for node in graph.node:
        for attribute in node.attribute:
            _widen_attribute(attribute)
        nodes.append(node)
        for i, name in enumerate(node.output):
            if types.get(name) in HALF:
                node.output[i], narrow = f"{name}/exact", f"{name}/narrow"
                nodes.append(helper.make_node("Cast", [node.output[i]], [narrow], to=types[name]))
                nodes.append(helper.make_node("Cast", [narrow], [name], to=TensorProto.FLOAT))
    del graph.node[:]
    graph.node.extend(itertools.chain.from_iterable(map(_shielded, nodes)))
    del graph.value_info[:]
    for tensor in graph.initializer:
        _widen_tensor(tensor)
    for value in (*graph.input, *graph.output):
        _widen_type(value.type)


def widened(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in fp32 that rounds where the model had a half type."""
    model = typed(model)
    _widen_graph(model.graph)
    return model


def session(model: onnx.ModelProto) -> ort.InferenceSession:
    """A strictly rounding session. Half inputs and outputs travel as fp32."""
    model = widened(model)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def run(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> list[Any]:
    """The outputs, in their declared types. What is fed to a half input is rounded first."""
    types = element_types(model.graph)

    def as_declared(name: str, value: Any) -> Any:
        return value.astype(helper.tensor_dtype_to_np_dtype(types[name]))

    fed = {
        name: as_declared(name, value).astype(np.float32) if types.get(name) in HALF else value
        for name, value in feeds.items()
    }
    return [
        as_declared(output.name, value) if types.get(output.name) in HALF else value
        for output, value in zip(model.graph.output, session(model).run(None, fed), strict=True)
    ]
