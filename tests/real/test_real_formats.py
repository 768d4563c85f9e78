"""Fused, quantised, half and multi-file models, as models/fetch.py brings them."""

import json
from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.optimizer import optimize_model

import strict
from conversion import interface
from support import ROOT, ampc, relative_error

REAL = ROOT / "models" / "real"
FUSED = ["minilm-fused", "distilgpt2-fused", "resnet18-fused"]


def path_of(name):
    assert (REAL / name).exists(), f"run: python models/fetch.py {name}"
    return REAL / name / "model.onnx"


@pytest.fixture
def mixed(tmp_path):
    yield tmp_path / "mixed.onnx"
    (tmp_path / "mixed.onnx").unlink(missing_ok=True)


def convert(name, result, *flags):
    done = ampc("convert", path_of(name), "-o", result, "--json", *flags, timeout=3600)
    return json.loads(done.stdout)


def fused_nodes(model):
    return Counter(node.op_type for node in model.graph.node if node.domain == "com.microsoft")


def held_out_error(name, result):
    samples = [dict(np.load(path)) for path in (REAL / name / "held_out").iterdir()]
    sessions = (strict.session(onnx.load(path)) for path in (result, path_of(name)))
    got, want = ([x for s in samples for x in session.run(None, s)] for session in sessions)
    return np.max([relative_error(*pair) for pair in zip(got, want, strict=True)])


@pytest.mark.filterwarnings("ignore:the float32 number")
def test_the_oracle_rounds_after_onnxruntimes_operators():
    model = convert_float_to_float16(onnx.load(path_of("minilm-fused")))
    del model.graph.value_info[:]
    names = {name for node in strict.widened(model).graph.node for name in node.output}
    fused = [node for node in model.graph.node if node.domain == "com.microsoft"]
    assert fused and all(f"{node.output[0]}/narrow" in names for node in fused)


@pytest.mark.parametrize("name", FUSED)
def test_a_fused_model_halves_and_keeps_its_nodes(name, mixed):
    convert(name, mixed)
    assert mixed.stat().st_size <= 0.51 * path_of(name).stat().st_size
    assert fused_nodes(onnx.load(mixed)) == fused_nodes(onnx.load(path_of(name)))
    ort.InferenceSession(mixed, providers=["CPUExecutionProvider"])
    assert held_out_error(name, mixed) <= 1e-2


@pytest.mark.parametrize("name", FUSED)
def test_a_fused_model_runs_as_in_onnxruntime(name, tmp_path):
    sample, result = REAL / name / "test_data_set_0", tmp_path / "outputs.npz"
    ampc("run", path_of(name), "--input", sample, "-o", result)
    outputs = np.load(result)
    for tensor in map(onnx.load_tensor, sample.glob("output_*.pb")):
        assert relative_error(outputs[tensor.name], onnx.numpy_helper.to_array(tensor)) <= 1e-4


def test_for_onnxruntime_bert_has_few_casts_and_all_its_attentions_fuse(mixed):
    assert convert("bert-base-eager", mixed, "--target", "onnxruntime")["casts"] <= 6
    assert fused_nodes(optimize_model(str(mixed), "bert", opt_level=0).model)["Attention"] == 12


def test_no_cast_splits_a_quantised_group(mixed):
    convert("resnet50-qdq", mixed)
    nodes = onnx.load(mixed).graph.node
    producers = {name: node.op_type for node in nodes for name in node.output}
    convolutions = [node for node in nodes if node.op_type == "Conv"]
    assert {producers[name] for node in convolutions for name in node.input} == {"DequantizeLinear"}
    quantised = {node.input[0] for node in nodes if node.op_type == "QuantizeLinear"}
    assert all(node.output[0] in quantised for node in convolutions)


@pytest.mark.parametrize(
    ("name", "op", "scales"),
    [("minilm-int4", "DequantizeLinear", 1), ("smollm2-q4", "MatMulNBits", 2)],
)
def test_the_scales_of_quantised_weights_go_to_half(name, op, scales, mixed):
    convert(name, mixed, "--no-probe")
    ort.InferenceSession(mixed, providers=["CPUExecutionProvider"])
    graph = strict.typed(onnx.load(mixed)).graph
    types = strict.element_types(graph)
    assert {types[n.input[scales]] for n in graph.node if n.op_type == op} == {TensorProto.FLOAT16}


@pytest.mark.parametrize(
    ("dtype", "kind"), [("bf16", TensorProto.BFLOAT16), ("fp32", TensorProto.FLOAT)]
)
def test_a_half_model_changes_its_type(dtype, kind, mixed):
    convert("minilm-fp16", mixed, "--dtype", dtype)
    onnx.checker.check_model(mixed, full_check=True)
    graph = strict.typed(onnx.load(mixed)).graph
    types = strict.element_types(graph)
    assert TensorProto.FLOAT16 not in types.values()
    assert kind in {types[node.output[0]] for node in graph.node if node.op_type == "MatMul"}


def test_a_pipeline_keeps_its_files_and_interfaces_and_loads_quietly(tmp_path, capfd):
    folder, result = path_of("whisper-tiny-pipeline").parent, tmp_path / "mixed"
    ampc("convert", folder, "-o", result, timeout=3600)
    for path in filter(lambda path: path.is_file(), folder.iterdir()):
        written = result / path.name
        if path.suffix == ".onnx":
            assert written.stat().st_size <= 0.55 * path.stat().st_size
            assert interface(onnx.load(written)) == interface(onnx.load(path))
            capfd.readouterr()
            ort.InferenceSession(written, providers=["CPUExecutionProvider"])
            assert path.stem != "decoder_model_merged" or not capfd.readouterr().err
        else:
            assert written.read_bytes() == path.read_bytes()
