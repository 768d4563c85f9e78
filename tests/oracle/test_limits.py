"""Each limit of docs/limits.md from both sides, and graphs that are merely huge. All runs have
1 GB of address space, 10 seconds of CPU time and a small stack."""

import resource
import zipfile

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from raw_models import FLOAT, branch, custom, delimited, model_of, relu, varint, with_graph_fields
from support import IS_SANITIZED, ampc, f32, i64, peak_megabytes

CAPS = {resource.RLIMIT_AS: 10**9, resource.RLIMIT_CPU: 10, resource.RLIMIT_STACK: 256 << 10}
OPSETS = model_of().opset_import
X = f32([1, -2])

# AddressSanitizer needs terabytes of address space.
needs_caps = pytest.mark.skipif(IS_SANITIZED, reason="it is about time and memory")


def set_caps(mapped=0):
    for kind, cap in (CAPS | {resource.RLIMIT_AS: CAPS[resource.RLIMIT_AS] + mapped}).items():
        resource.setrlimit(kind, (cap, cap))


@pytest.fixture
def capped(tmp_path):
    """Runs a command on a model. `run` feeds it X and returns y."""

    def call(command, model, *flags, refused=None, data=tmp_path / "x.npy"):
        path, out = tmp_path / "model.onnx", tmp_path / "out.npy"
        path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        np.save(tmp_path / "x.npy", X)
        flags += {"run": ("--input", data, "-o", out), "convert": ("-o", out)}.get(command, ())
        options = {} if IS_SANITIZED else {"preexec_fn": set_caps}
        done = ampc(command, path, *flags, "--threads", 1, status=bool(refused), **options)
        assert not refused or (refused in done.stderr and done.stderr.count("\n") == 1), done.stderr
        return np.load(out) if command == "run" and not refused else None

    return call


def nested_types(depth):
    kind = b""
    for level in range(depth, 3, -1):  # under the graph, a value and its type
        kind = delimited(1 if level % 2 else 4, kind)
    return with_graph_fields(delimited(13, delimited(2, kind)))


def nested_graphs(depth):
    node = helper.make_node("Mystery", [], [], domain="custom").SerializeToString()
    graph = b""
    for _ in range(depth):
        graph = delimited(1, node + delimited(5, delimited(1, b"body") + delimited(6, graph)))
    return with_graph_fields(graph)


def importing(domains):
    model = model_of()
    model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in domains)
    return model


def call(number, x="a", y="b", **attributes):
    return helper.make_node(f"F{number}", [x], [y], domain="custom", **attributes)


def with_functions(*bodies, name=""):
    """A model that calls the first of these functions from a to b."""
    model = model_of(call(0, "x", "y", name=name))
    for number, body in enumerate(bodies):
        model.functions.append(helper.make_function("custom", f"F{number}", "a", "b", body, OPSETS))
    return model


def nested_calls(depth):
    return with_functions(*([call(i + 1)] for i in range(depth - 1)), [relu("a", "b")])


def graphs_nested_by_calls(depth):
    around = [
        [helper.make_node("Mystery", [], ["b"], domain="custom", body=branch(call(i + 1, y="c")))]
        for i in range(depth)
    ]
    return with_functions(*around, [relu("a", "b")])


def doubling(depth, *last, name=""):
    twice = ([call(i + 1, y="c", name="1"), call(i + 1, "c", name="2")] for i in range(depth))
    return with_functions(*twice, [*last, relu("a", "b")], name=name)


EMPTY = helper.make_graph([], "empty", [], [])
# The limit, the words of a refusal, and a model that has so many of the thing.
LIMITS = {
    "message nesting": (200, "over 200 messages", nested_types),
    "graph nesting": (48, "nested too deeply (over 48)", nested_graphs),
    "graph nesting by calls": (48, "nested too deeply (over 48)", graphs_nested_by_calls),
    "opset imports": (4096, "more than 4096 opsets", lambda n: importing(["custom"] * (n - 2))),
    "domains": (256, "more than 256 domains", lambda n: importing(map(str, range(n - 2)))),
    "attributes": (
        256,
        "more than 256 attributes",
        lambda n: model_of(custom(**{f"a{i}": i for i in range(n)})),
    ),
    "subgraphs": (256, "more than 256 subgraphs", lambda n: model_of(custom(all=[EMPTY] * n))),
    "call depth": (100, "nested over 100 deep", nested_calls),
    "call name": (4096, "over 4096 bytes", lambda n: doubling(0, name="n" * n)),
    "elements": (
        2**40,
        "over 2^40 elements",
        lambda n: model_of(initializer=[TensorProto(name="w", data_type=FLOAT, dims=[n, 0])]),
    ),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_is_exact(capped, tmp_path, name):
    limit, words, model_with = LIMITS[name]
    capped("convert", model_with(limit), "--allow", "node:*")
    capped("inspect", (tmp_path / "out.npy").read_bytes())
    capped("convert", model_with(limit + 1), refused=words)


def constant(array):
    return helper.make_node("Constant", [], ["k"], value=numpy_helper.from_array(array))


def passing_a_graph_on(depth):
    """Each function puts its graph twice into the one that it hands to the next."""

    def use(output):
        node = helper.make_node("Mystery", [], [output], domain="custom")
        node.attribute.add(name="body", type=AttributeProto.GRAPH, ref_attr_name="g")
        return node

    model = with_functions(
        *([call(i + 1, g=branch(use("c"), use("d")))] for i in range(depth)), [use("b")]
    )
    model.graph.node[0].attribute.append(helper.make_attribute("g", EMPTY))
    return model


BOMBS = {
    "nodes": ("expand to over 1048576 nodes", lambda: doubling(40)),
    "names": ("expand to over 512 MiB", lambda: doubling(40, name="n" * 3000)),
    "graphs": ("the functions expand to over", lambda: passing_a_graph_on(40)),
    "constants": ("over 16 GiB of constants", lambda: doubling(15, constant(np.zeros(1 << 17)))),
}


@needs_caps
@pytest.mark.parametrize("name", BOMBS)
def test_a_small_file_cannot_grow_without_bound(capped, name):
    words, model = BOMBS[name]
    capped("convert", model(), refused=words)


def in_model(fields):
    return model_of().SerializeToString() + fields


def in_node(fields):
    return with_graph_fields(delimited(1, custom().SerializeToString() + fields), keep_node=False)


def in_attribute(fields):
    return in_node(delimited(5, delimited(1, b"list") + fields))


TOO_MANY = "too many tiny protobuf fields"
TINY_FIELDS = {
    "metadata": (in_model, delimited(14, b"")),
    "metadata with a key": (in_node, delimited(9, delimited(1, b"k"))),
    "unknown varints": (in_model, varint(100 << 3) + b"\0"),
    "unknown fixed32": (in_model, varint(100 << 3 | 5) + bytes(4)),
    "unknown fixed64": (in_model, varint(100 << 3 | 1) + bytes(8)),
    "one field again": (in_model, b"\x08\x08"),
    "nodes": (with_graph_fields, delimited(1, b"")),
    "inputs": (in_node, delimited(1, b"")),
    "attributes": (in_node, delimited(5, b"")),
    "strings": (in_attribute, delimited(9, b"ab")),
    "numbers of two lists in turn": (in_attribute, b"\x40\1\x3d\0\0\0\0"),
}


@pytest.mark.parametrize("name", TINY_FIELDS)
def test_tiny_fields_are_refused_before_they_are_parsed(capped, name):
    model_with, field = TINY_FIELDS[name]
    capped("convert", model_with(field * 5_000_000), refused=TOO_MANY)


def test_unknown_fields_up_to_the_limit_survive(capped, tmp_path):
    """Each counts as 256 bytes. A tensor's data makes no room for more."""
    weights = [numpy_helper.from_array(np.zeros(1 << 20, np.uint8), "w")]
    model, field = model_of(initializer=weights).SerializeToString(), delimited(14, b"")
    limit = (64 << 20) // (256 - 16 * len(field))
    capped("convert", model + field * (limit - 20))
    assert (tmp_path / "out.npy").read_bytes().count(field) >= limit - 20
    capped("convert", model + field * (limit + 20), refused=TOO_MANY)


@pytest.mark.parametrize(
    "field", [delimited(6, b""), delimited(16, b"")], ids=["strings", "unknown"]
)
def test_tiny_fields_are_refused_in_a_data_file(capped, tmp_path, field):
    path = tmp_path / "x.pb"
    path.write_bytes(numpy_helper.from_array(X, "x").SerializeToString() + field * 1_000_000)
    capped("run", model_of(), data=path, refused=TOO_MANY)


def test_real_metadata_has_no_limit(capped):
    entry = delimited(9, delimited(1, b"namespace") + delimited(2, b": Net"))
    capped("convert", in_node(entry * 1_000_000))


@needs_caps
def test_numbers_that_each_are_a_field_take_only_their_own_size(tmp_path):
    path, out, numbers = tmp_path / "model.onnx", tmp_path / "out.onnx", [0, 1, 2, 300] * 10**6
    path.write_bytes(model_of().SerializeToString())
    least = peak_megabytes("convert", path, "-o", out, "--quiet")
    path.write_bytes(in_attribute(b"".join(b"\x40" + varint(n) for n in numbers[:4]) * 10**6))
    peak = peak_megabytes("convert", path, "-o", out, "--quiet")
    assert onnx.load(out).graph.node[0].attribute[0].ints[:] == numbers
    assert peak - least < 2.5 * 8 * len(numbers) / 2**20


def test_recursion_is_refused_but_a_call_within_a_call_is_not(capped):
    capped("convert", with_functions([call(1)], [call(0)]), refused="calls itself")
    choose = helper.make_node("If", ["flag"], ["b"], else_branch=branch(relu("a", "c")))
    choose.attribute.add(name="then_branch", type=AttributeProto.GRAPH, ref_attr_name="g")
    flag = helper.make_node("Constant", [], ["flag"], value=numpy_helper.from_array(np.array(True)))
    model = with_functions([flag, choose])
    inner = call(0, "x", "inner", g=branch(helper.make_node("Neg", ["x"], ["negated"])))
    model.graph.node[0].attribute.append(helper.make_attribute("g", branch(inner)))
    assert capped("run", model).tolist() == [-1, 2]


def adding(*nodes, **fields):
    """y = x + the sum of "big", which these nodes or initializers define."""
    total = helper.make_node("ReduceSum", ["big"], ["total"], keepdims=0)
    return model_of(*nodes, total, helper.make_node("Add", ["x", "total"], ["y"]), **fields)


def filled(*dims):
    shape = numpy_helper.from_array(i64(dims), "shape")
    return adding(helper.make_node("ConstantOfShape", ["shape"], ["big"]), initializer=[shape])


@needs_caps
def test_a_model_too_large_without_its_tensors(tmp_path):
    """The file is a hole, whose mapping is the only address space allowed beyond the cap."""
    path, size = tmp_path / "model.onnx", 1 << 31
    with path.open("wb") as file:
        file.write(model_of().SerializeToString() + varint(1000 << 3 | 2) + varint(size))
        file.truncate(file.tell() + size)
    done = ampc("inspect", path, "--threads", 1, status=1, preexec_fn=lambda: set_caps(size))
    assert "over 2 GB even without its tensors' data" in done.stderr


def test_rank_limits_running_but_not_converting(capped):
    assert capped("run", filled(*[1] * 12)).tolist() == X.tolist()
    capped("run", filled(*[1] * 13), refused="more than 12 dimensions")
    capped("convert", adding(initializer=[numpy_helper.from_array(f32(np.ones([1] * 40)), "big")]))


@needs_caps
def test_a_tensor_too_large_to_make(capped):
    capped("run", filled(2**20, 2**20 + 1), refused="over 2^40 elements")
    capped("run", filled(2**62, 2**62), refused="over 2^40 elements")
    capped("run", filled(2**30), refused="out of memory")
    capped("convert", filled(2**62, 2**62))


def test_a_sparse_tensor_too_large_to_make_dense(capped):
    values, where = numpy_helper.from_array(f32([3]), "big"), numpy_helper.from_array(i64([5]))
    small, large = (helper.make_sparse_tensor(values, where, [n]) for n in (9, 2**29 + 1))
    assert capped("run", adding(sparse_initializer=[small])).tolist() == [4, 1]
    capped("run", adding(sparse_initializer=[large]), refused="more than 2 GiB as a dense one")
    capped("convert", adding(sparse_initializer=[large]))


@needs_caps
def test_folding_leaves_what_would_not_fit(capped):
    """2,000 constants of 1 MB, of which a run needs only one at a time."""
    one = numpy_helper.from_array(f32([1]))
    nodes = [helper.make_node("ReduceMax", ["x"], ["0"])]
    for i in range(2000):
        nodes.append(helper.make_node("ConstantOfShape", ["shape"], [f"k{i}"], value=one))
        nodes.append(helper.make_node("Add", [str(i), f"k{i}"], [str(i + 1)]))
    nodes.append(helper.make_node("ReduceMax", ["2000"], ["big"]))
    model = adding(*nodes, initializer=[numpy_helper.from_array(i64([1 << 18]), "shape")])
    assert capped("run", model).tolist() == [2002, 1999]


@needs_caps
def test_folding_stops_where_constants_double(capped):
    nodes = [helper.make_node("Concat", [str(i)] * 2, [str(i + 1)], axis=0) for i in range(45)]
    model = adding(*nodes, relu("45", "big"), initializer=[numpy_helper.from_array(X, "0")])
    capped("run", model, refused="over 2^40 elements")


@pytest.mark.parametrize(
    ("claimed", "words"), [(2**35 + 1, "unpacks to more than 32 GiB"), (2**20, "it is damaged")]
)
def test_an_npz_that_claims_to_be_large(capped, tmp_path, claimed, words):
    path = tmp_path / "x.npz"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("x.npy", "w") as member:
            np.save(member, X)
        archive.filelist[0].file_size = claimed
    capped("run", model_of(), data=path, refused=words)


def node(op_type, inputs, outputs, more=b""):
    """Encoded by hand, which is ten times as fast as onnx.helper."""
    ports = [delimited(1, str(name).encode()) for name in inputs]
    ports += [delimited(2, str(name).encode()) for name in outputs]
    return delimited(1, b"".join(ports) + delimited(4, op_type.encode()) + more)


def weight(name):
    return delimited(5, numpy_helper.from_array(np.eye(2, dtype="f"), name).SerializeToString())


def chain(n):
    return [node("MatMul", ["x", "w"], [0]), *(node("Neg", [i - 1], [i]) for i in range(n, 0, -1))]


def alternating(n):
    steps = (
        node("Softmax", [i], [i + 1]) if i % 2 else node("MatMul", [i, "w"], [i + 1])
        for i in range(n)
    )
    return [node("Neg", ["x"], [0]), *steps]


def fan(n):
    return [*(node("Neg", ["x"], [i]) for i in range(n)), node("Sum", range(n), [n])]


def constant_chain(n):
    """Many users of a weight that lies behind ever more nodes."""
    views = [node("Identity", [f"w{i}" if i else "w"], [f"w{i + 1}"]) for i in range(n // 2)]
    users = [node("Mul", [i or "x", f"w{i // 2 + 1}"], [i + 2]) for i in range(0, n, 2)]
    return views + users


def many_graphs(n):
    flag = delimited(5, numpy_helper.from_array(np.array(True), "flag").SerializeToString())
    nodes = [flag, node("Neg", ["x"], [0])]
    for i in range(0, n, 5):
        body = node("Neg", [i], ["r"]) + delimited(12, delimited(1, b"r"))
        arms = (delimited(1, arm) + delimited(6, body) for arm in (b"then_branch", b"else_branch"))
        nodes.append(node("If", ["flag"], [i + 5], b"".join(delimited(5, arm) for arm in arms)))
    return nodes


@needs_caps
@pytest.mark.parametrize(
    ("shape", "total"),
    [(chain, -1), (alternating, 1), (fan, 100_000), (constant_chain, -1), (many_graphs, 1)],
)
def test_a_huge_graph_takes_neither_a_deep_stack_nor_quadratic_time(capped, shape, total):
    size = 100_000
    ending = node("ReduceSum", [size], ["total"]) + node("Add", ["x", "total"], ["y"])
    model = with_graph_fields(b"".join([weight("w"), *shape(size), ending]), keep_node=False)
    capped("convert", model)
    assert (capped("run", model) - X).ravel().tolist() == [total] * 2
