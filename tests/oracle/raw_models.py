"""Models that need not be valid, and protobuf's encoding for those that no library would write."""

from onnx import TensorProto, helper

FLOAT = TensorProto.FLOAT


def declared(name, element=FLOAT, shape=(2,)):
    return helper.make_tensor_value_info(name, element, shape)


def relu(x, y):
    return helper.make_node("Relu", [x], [y])


def model_of(*nodes, opset=17, **graph_fields):
    """A model from x to y, which may use the domain "custom"."""
    nodes = nodes or [relu("x", "y")]
    graph = helper.make_graph(nodes, "g", [declared("x")], [declared("y")], **graph_fields)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("custom", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def custom(*inputs, **attributes):
    return helper.make_node("Mystery", ["x", *inputs], ["y"], domain="custom", **attributes)


def branch(*nodes, **graph_fields):
    return helper.make_graph(nodes, "branch", [], [declared(nodes[-1].output[0])], **graph_fields)


def varint(number):
    low = bytes([number & 0x7F | (0x80 if number > 0x7F else 0)])
    return low + varint(number >> 7) if number > 0x7F else low


def delimited(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def with_graph_fields(encoded, keep_node=True):
    """The plain model, with bytes that no protobuf library would write added to its graph."""
    model = model_of()
    del model.graph.node[keep_node:]
    graph = model.graph.SerializeToString() + encoded
    model.ClearField("graph")
    return model.SerializeToString() + delimited(7, graph)
