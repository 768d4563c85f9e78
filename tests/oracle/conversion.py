"""What a converted model must satisfy, and ways to look at one."""

import json
import tempfile
from pathlib import Path

import onnx
from onnx import TensorProto

import oldest_onnxruntime
import strict
from support import Case, ampc, onnxruntime_session, relative_error

HALF_TYPE = {"fp16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}
BOUND = {"fp16": 1e-2, "bf16": 8e-2}


def all_nodes(model):
    return [node for graph in strict.graphs(model.graph) for node in graph.node]


def stored_types(model):
    """The element type of each initializer and Constant tensor, at any depth."""
    types = {t.name: t.data_type for g in strict.graphs(model.graph) for t in g.initializer}
    for node in all_nodes(model):
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            types[node.output[0]] = node.attribute[0].t.data_type
    return types


def count_casts(model):
    return sum(node.op_type == "Cast" for node in all_nodes(model))


def interface(model):
    weights = {tensor.name for tensor in model.graph.initializer}
    return [v for v in model.graph.input if v.name not in weights], list(model.graph.output)


def explain(case, *flags):
    """`ampc explain`, as {output: (precision, reason)} of each node's first type variable."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.onnx")
        onnx.save(case.model, path)
        nodes = json.loads(ampc("explain", path, "--json", *flags).stdout)["nodes"]
    return {node["output"]: (node["precision"], node["reason"]) for node in reversed(nodes)}


def require_safe_layers_in_half(original, mixed, dtype="fp16"):
    """Weights named safe* are stored in half, and used so."""
    stored = stored_types(mixed)
    cast = {node.input[0] for node in all_nodes(mixed) if node.op_type == "Cast"}
    for name in stored_types(original):
        if name.startswith("safe"):
            assert stored[name] == HALF_TYPE[dtype] and name not in cast


def check_conversion(case: Case, dtype="fp16", *flags):
    """Convert, and require a valid and accurate model whose weights named safe* are half."""
    mixed = case.converted("--dtype", dtype, *flags)
    onnx.checker.check_model(mixed.model, full_check=True)
    assert interface(mixed.model) == interface(case.model)
    expected = case.onnxruntime()
    results = [mixed.strict()]
    if dtype == "fp16":  # onnxruntime has no bf16 arithmetic
        results.append(onnxruntime_session(mixed.model, optimise=True).run(None, dict(case.feeds)))
        error = oldest_onnxruntime.load_error(mixed.model)
        assert not error or oldest_onnxruntime.load_error(case.model), error
    for outputs in results:
        for got, want in zip(outputs, expected, strict=True):
            assert relative_error(got, want) <= (BOUND[dtype] if want.dtype.kind == "f" else 0)

    require_safe_layers_in_half(case.model, mixed.model, dtype)
    assert mixed.converted("--dtype", dtype, *flags).model == mixed.model
    return mixed
