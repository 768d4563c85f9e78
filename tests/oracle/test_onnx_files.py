"""Reading and writing models: nothing is lost, and a bad file gets one line with the cause."""

import io
import os
import pickle
import re
import zipfile

import numpy as np
import onnx
import pytest
from google.protobuf.descriptor import FieldDescriptor
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from launcher import launch
from raw_models import (
    FLOAT,
    branch,
    custom,
    declared,
    delimited,
    model_of,
    relu,
    varint,
    with_graph_fields,
)
from support import AMPC, NODE_TESTS, ROOT, ampc, ampc_fails, f32, i64

UNCHANGED = ("--policy", "f32", "--quiet")


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "modèle 1.onnx"
        path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
        return path

    return write


@pytest.fixture
def rewritten(save, tmp_path):
    def convert(model):
        ampc("convert", save(model), "-o", tmp_path / "out.onnx", *UNCHANGED)
        return onnx.load(tmp_path / "out.onnx")

    return convert


def declared_fields():
    """(message, label, type, name, number) for each field of the project's .proto."""
    path = []
    for line in (ROOT / "src/onnx/onnx.proto").read_text().splitlines():
        if opening := re.fullmatch(r"\s*message (\w+) \{", line):
            path.append(opening[1])
        elif line.strip() == "}":
            path.pop()
        elif path:
            yield tuple(path), *re.fullmatch(r"\s*(\w+) (\w+) (\w+) = (\d+);", line).groups()


def test_the_proto_agrees_with_onnx():
    fields = list(declared_fields())
    assert len(fields) > 80
    for path, label, kind, name, number in fields:
        message = getattr(onnx, path[0]).DESCRIPTOR
        for nested in path[1:]:
            message = message.nested_types_by_name[nested]
        field = message.fields_by_name[name]
        assert field.number == int(number), (path, name)
        if field.is_packed:
            assert (label, kind) == ("optional", "bytes"), (path, name)
            continue
        assert field.is_repeated == (label == "repeated"), (path, name)
        same_encoding = {
            FieldDescriptor.TYPE_ENUM: ["int32"],
            FieldDescriptor.TYPE_INT32: ["int32"],
            FieldDescriptor.TYPE_INT64: ["int64"],
            FieldDescriptor.TYPE_FLOAT: ["float"],
            FieldDescriptor.TYPE_BYTES: ["bytes"],
            FieldDescriptor.TYPE_STRING: ["bytes", "string"],
            FieldDescriptor.TYPE_MESSAGE: ["bytes", field.message_type and field.message_type.name],
        }
        assert kind in same_encoding[field.type], (path, name)


def test_node_tests_come_out_as_they_went_in(rewritten):
    paths = sorted(NODE_TESTS.glob("*/model.onnx"))
    special = re.compile("test_(if|loop|scan|optional|constant$|string_split_basic|ai_onnx_ml)")
    for path in paths[::25] + [p for p in paths if special.match(p.parent.name)]:
        model = onnx.load(path)
        if all(opset.domain or opset.version >= 7 for opset in model.opset_import):
            assert rewritten(model) == model, path.parent.name


def tensors_of_every_type():
    for name, element in TensorProto.DataType.items():
        if element == TensorProto.STRING:
            yield helper.make_tensor(name, element, [2], [b"", b"a\0b"])
        elif element != TensorProto.UNDEFINED:
            array = np.array([1, 0, 1, 1, 1]).astype(helper.tensor_dtype_to_np_dtype(element))
            yield helper.make_tensor(f"{name}_typed", element, [5], array)
            yield helper.make_tensor(f"{name}_empty", element, [0, 3], array[:0])
            yield numpy_helper.from_array(array, f"{name}_raw")


def test_tensors_stay_in_their_fields(rewritten):
    tensors = list(tensors_of_every_type())
    model = model_of(custom(*(t.name for t in tensors), all=tensors), initializer=tensors)
    assert rewritten(model) == model


def test_scattered_numbers_are_gathered(rewritten):
    floats = TensorProto(name="f", data_type=FLOAT, dims=[4]).SerializeToString()
    floats += b"\x25" + f32(1).tobytes() + delimited(4, f32([2, 3]).tobytes())
    floats += b"\x25" + f32(4).tobytes()
    ints = TensorProto(name="i", data_type=TensorProto.INT64).SerializeToString()
    ints += delimited(1, varint(2)) + b"\x38" + varint(2**64 - 5) + b"\x38" + varint(300)
    graph = rewritten(with_graph_fields(delimited(5, floats) + delimited(5, ints))).graph
    assert [numpy_helper.to_array(t).tolist() for t in graph.initializer] == [
        [1, 2, 3, 4],
        [-5, 300],
    ]


def sparse_tensor(name):
    values = numpy_helper.from_array(f32([5]), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(i64([[1, 0]])), [2, 2])


def model_with_everything():
    tensor = numpy_helper.from_array(f32([1, 2]), "w")
    kind = helper.make_tensor_type_proto(FLOAT, ["n", None, -1], ["DATA_BATCH", "", ""])
    single = {
        "f": -0.0,
        "i": -1,
        "s": b"a\0b",
        "t": tensor,
        "g": branch(helper.make_node("Add", ["x", "w"], ["sum"]), initializer=[tensor]),
        "sparse": sparse_tensor("inner"),
        "tp": helper.make_optional_type_proto(helper.make_sequence_type_proto(kind)),
    }
    lists = {f"{name}_list": [value, value] for name, value in single.items()}
    mystery = custom("", "called", "sparse", "table", **single, **lists)
    mystery.attribute.extend(
        [
            AttributeProto(name="implicit_zero", type=AttributeProto.INT),
            AttributeProto(name="no_items", type=AttributeProto.INTS),
            AttributeProto(name="untyped", ints=[1, 2]),
        ]
    )
    call = helper.make_node("Leak", ["x"], ["called"], domain="custom", overload="v2", must=1)
    model = model_of(
        call,
        mystery,
        initializer=[tensor],
        sparse_initializer=[sparse_tensor("sparse")],
        value_info=[declared("called", shape=None), helper.make_value_info("stale", kind)],
    )
    table = helper.make_map_type_proto(TensorProto.INT64, kind)
    model.graph.input.extend([declared("w"), helper.make_value_info("table", table)])

    leaky = helper.make_node("LeakyRelu", ["a"], ["b"], domain="ai.onnx")
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT)
    for overload in ("", "v2"):
        function = model.functions.add(
            domain="custom", name="Leak", overload=overload, input=["a"], output=["b"]
        )
        function.node.append(leaky)
        function.attribute.append("must")
        function.attribute_proto.append(helper.make_attribute("slope", 0.25))
        function.value_info.append(declared("b"))
        function.opset_import.add(domain="ai.onnx", version=17)
    model.opset_import.add(domain="ai.onnx", version=17)
    return model


def submessages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for item in value if field.is_repeated else [value]:
                yield from submessages(item)


def test_every_feature_survives(rewritten):
    model = model_with_everything()
    assert rewritten(model) == model


def test_metadata_and_unknown_fields_survive_in_every_message(rewritten):
    model = model_with_everything()
    for number, message in enumerate(list(submessages(model))):
        message.MergeFromString(delimited(999, b"new") + varint(998 << 3) + varint(number))
        if hasattr(message, "doc_string"):
            message.doc_string = f"é\0{number}"
        if hasattr(message, "metadata_props"):
            message.metadata_props.add(key="number", value=str(number))
    assert rewritten(model).SerializeToString() == model.SerializeToString()


def test_nodes_are_sorted_by_what_subgraphs_capture_too(rewritten):
    # The branch's "y" is its own, though the graph around it has one.
    nodes = [relu("x", "a"), relu("a", "b"), custom(body=branch(relu("b", "y")))]
    assert rewritten(model_of(*reversed(nodes))) == model_of(*nodes)


def test_a_sharding_annotation_follows_its_port(save, tmp_path):
    product = helper.make_node("MatMul", ["x", "x"], ["y"])
    specs = product.device_configurations.add(configuration_id="two").sharding_spec
    specs.add(tensor_name="x", device=[0, 1])
    specs.add(tensor_name="y")
    ampc("convert", save(model_of(product)), "-o", tmp_path / "out.onnx")
    _, half, _ = onnx.load(tmp_path / "out.onnx").graph.node
    assert half.input[0] != "x" and half.output[0] != "y"
    specs[0].tensor_name, specs[1].tensor_name = half.input[0], half.output[0]
    assert half.device_configurations == product.device_configurations


def test_a_long_chain_in_reverse_needs_no_deep_stack(rewritten):
    names = ["x", *map(str, range(30_000)), "y"]
    nodes = list(map(relu, names, names[1:]))
    assert rewritten(model_of(*reversed(nodes))) == model_of(*nodes)


def test_a_model_may_come_on_a_pipe(tmp_path):
    content = (ROOT / "models/digits.onnx").read_bytes()
    out = tmp_path / "out.onnx"
    ampc("convert", "/dev/stdin", "-o", out, *UNCHANGED, input=content, text=False)
    assert out.read_bytes() == content


def test_a_model_over_4_gb_is_read(save):
    size = 5 << 30
    tensor = TensorProto(name="huge", data_type=FLOAT, dims=[size // 4]).SerializeToString()
    tensor += varint(9 << 3 | 2) + varint(size)
    model = model_of()
    graph = model.graph.SerializeToString() + varint(5 << 3 | 2) + varint(len(tensor) + size)
    model.ClearField("graph")
    opening = varint(7 << 3 | 2) + varint(len(graph) + len(tensor) + size)
    path = save(model.SerializeToString() + opening + graph + tensor)
    os.truncate(path, path.stat().st_size + size)  # a hole, which takes no room
    assert f'"bytes": {size}' in ampc("inspect", path, "--json").stdout


def zip_of(name):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(name, "x")
    return content.getvalue()


TENSORFLOW_NODE = delimited(1, b"x") + delimited(2, b"Placeholder")
OTHER_FILES = {
    "is empty": b"",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "web page": b"\n\n<!DOCTYPE html>\n<html></html>",
    "PyTorch checkpoint, not": zip_of("archive/data.pkl"),
    "pickle": pickle.dumps({}, 2),
    "safetensors": (8).to_bytes(8, "little") + b'{"a":{}}',
    "TensorFlow model": delimited(1, TENSORFLOW_NODE),
    "tf2onnx": b"\x08\x01" + delimited(2, delimited(1, b"meta")),
    "TensorFlow Lite": b"\x1c\0\0\0TFL3",
    ".ort format": b"\x14\0\0\0ORTM",
    "zip archive": zip_of("model.onnx"),
    "NumPy archive": zip_of("x.npy"),
    "JSON": b'{"model_type": "bert"}',
    "not an ONNX model": b"Entry not found",
    "wrong encoding": numpy_helper.from_array(f32([1])).SerializeToString(),
    "appears a second time": model_of().SerializeToString() * 2,
    "list of numbers is malformed": with_graph_fields(delimited(5, delimited(1, b"\x80"))),
}


@pytest.mark.parametrize("words", OTHER_FILES)
def test_other_files_are_named(save, words):
    path = save(OTHER_FILES[words])
    assert f"{path}: " in ampc_fails(words, "inspect", path)


def test_a_missing_file_and_a_folder(tmp_path):
    ampc_fails("No such file", "inspect", tmp_path / "absent.onnx")
    ampc_fails("is a folder", "inspect", tmp_path)


def test_a_link_to_an_endless_device(tmp_path):
    (tmp_path / "model.onnx").symlink_to("/dev/zero")
    ampc_fails("is a device", "inspect", tmp_path / "model.onnx")


def test_truncation_anywhere_is_refused(save):
    model = model_of(relu("x", "y"), initializer=[numpy_helper.from_array(f32([1, 2]), "w")])
    del model.opset_import[1]  # without its last field, a model is still a model
    content = model.SerializeToString()
    for size in range(1, len(content)):
        ampc_fails("truncated", "inspect", save(content[:size]))


def test_damage_anywhere_is_no_crash(save, tmp_path, rng):
    content = model_with_everything().SerializeToString()
    statuses = set()
    for _ in range(200):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] = rng.integers(256)
        done = launch(AMPC, "convert", save(bytes(damaged)), "-o", tmp_path / "out", *UNCHANGED)
        assert done.stderr.count("\n") == done.returncode, done.stderr
        statuses.add(done.returncode)
    assert statuses == {0, 1}


def changed(model, **fields):
    for name, value in fields.items():
        model.ClearField(name)
        model.MergeFrom(onnx.ModelProto(**{name: value}))
    return model


def with_weight(name="w", **fields):
    return model_of(initializer=[TensorProto(name=name, **fields)])


def with_attributes(*attributes):
    model = model_of(custom())
    model.graph.node[0].attribute.extend(attributes)
    return model


def nested_graphs(depth):
    graph = b""
    for _ in range(depth):
        graph = delimited(1, delimited(5, delimited(6, graph)))
    return with_graph_fields(graph)


WEIGHT = numpy_helper.from_array(f32([1, 2]), "w")
FUNCTION = helper.make_function("custom", "F", ["a"], ["a"], [], [])
BAD_MODELS = {
    "has a cycle": model_of(relu("a", "y"), relu("y", "a")),
    "depends on its own result": model_of(custom(body=branch(relu("y", "z")))),
    "input 'nowhere' is not defined": model_of(relu("nowhere", "y")),
    "input 'inner' is not defined": model_of(custom("inner", body=branch(relu("x", "inner")))),
    "output 'y' is not defined": model_of(relu("x", "z")),
    "'y' is defined twice": model_of(relu("x", "y"), relu("x", "y")),
    "'x' is defined twice": model_of(relu("x", "x"), relu("x", "y")),
    "'w' is defined twice": model_of(initializer=[WEIGHT, WEIGHT]),
    "function 'F' is defined twice": changed(model_of(), functions=[FUNCTION, FUNCTION]),
    "zero byte in a name": model_of(relu("x\0z", "y")),
    "names no operator": model_of(helper.make_node("", ["x"], ["y"])),
    "has no graph": changed(model_of(), graph=None),
    "no IR version": changed(model_of(), ir_version=None),
    "IR version 2 is too old": changed(model_of(), ir_version=2),
    "imports no opset": changed(model_of(), opset_import=[]),
    "opset 5 is too old for Relu": model_of(opset=5),
    "nested too deeply": nested_graphs(5000),
    "initializer 'w': its data is 4 bytes": with_weight(
        data_type=FLOAT, dims=[2], raw_data=b"1234"
    ),
    "its data is 8 bytes": with_weight(data_type=FLOAT, float_data=[1, 2]),
    "its data is 1 numbers": with_weight(data_type=TensorProto.INT64, dims=[2**40], int64_data=[1]),
    "its data is 2 numbers": with_weight(data_type=TensorProto.INT4, dims=[2], int32_data=[1, 2]),
    "its data is 0 strings": with_weight(data_type=TensorProto.STRING, dims=[1]),
    "dimension is negative": with_weight(data_type=FLOAT, dims=[-1]),
    "too large: over 2^40": with_weight(data_type=FLOAT, dims=[2**32, 2**32]),
    "no element type": with_weight(),
    "element type 99": with_weight(data_type=99),
    "an initializer has no name": with_weight("", data_type=FLOAT, dims=[0]),
    "is declared as fp32": with_weight("x", data_type=TensorProto.INT64, dims=[0]),
    "indices do not match": model_of(
        sparse_initializer=[helper.make_sparse_tensor(WEIGHT, WEIGHT, [4])]
    ),
    "attribute 'a' is given twice": with_attributes(*[helper.make_attribute("a", 1)] * 2),
    "attribute 'a': it has no value": with_attributes(AttributeProto(name="a", type="TENSOR")),
    "outside any function": with_attributes(
        AttributeProto(name="a", type="INT", ref_attr_name="b")
    ),
    "does not call for": with_attributes(AttributeProto(name="a", type="INT", t=WEIGHT)),
}


@pytest.mark.parametrize("words", BAD_MODELS)
def test_a_bad_model_is_refused_and_the_old_output_survives(save, tmp_path, words):
    path, out = save(BAD_MODELS[words]), tmp_path / "out.onnx"
    out.write_bytes(b"old")
    ampc_fails(words, "convert", path, "-o", out)
    assert out.read_bytes() == b"old"
    assert set(tmp_path.iterdir()) == {path, out}
