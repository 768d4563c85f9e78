"""If, Loop, Scan, SequenceMap, sequences and optionals."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from support import Graph, assert_close, f32, i64, node, normal

rng = np.random.default_rng(0)
TRUE, FALSE = np.array(True), np.array(False)


def loop_body(g, *carried):
    """A child graph with a counter, a condition and inputs of any shape like those given."""
    body = g.child()
    names = [body.input(i64(0)), body.input(TRUE)]
    for value in carried:
        dims = None if isinstance(value, list) else [None] * value.ndim
        names.append(body.input(value, dims=dims))
    return body, *names


def branch(g, build):
    child = g.child()
    return child.body(build(child))


@pytest.mark.parametrize("condition", [TRUE, FALSE])
def test_branches_of_different_shapes_feed_later_nodes(condition):
    g = Graph()
    x = g.Relu(g.input(normal(rng, 4, 6)))
    chosen = g.If(
        g.input(condition),
        then_branch=branch(g, lambda b: b.Concat(x, x, axis=0)),
        else_branch=branch(g, lambda b: b.Identity(x)),
    )
    g.case(g.MatMul(chosen, normal(rng, 6, 3)), g.Shape(chosen)).check()


def test_a_value_lives_until_the_nested_graph_that_reads_it():
    g = Graph()
    x = g.input(normal(rng, 64))
    captured = g.Reshape(g.Exp(x), [8, 8])
    overwriter = g.Tanh(g.Neg(g.Abs(g.Sin(x))))
    go = g.input(TRUE)

    def inner(b):
        return b.If(
            go,
            then_branch=branch(b, lambda c: c.Neg(captured)),
            else_branch=branch(b, lambda c: c.Abs(captured)),
        )

    nested = g.If(go, then_branch=branch(g, inner), else_branch=branch(g, inner))
    g.case(nested, g.Neg(overwriter)).check()


@pytest.mark.parametrize("taken", [False, True])
def test_a_bad_constant_fails_only_in_a_branch_that_runs(taken):
    g = Graph()
    chosen = g.If(
        g.input(np.array(taken)),
        then_branch=branch(g, lambda b: b.Gather(f32([1, 2]), [7], name="bad")),
        else_branch=branch(g, lambda b: b.Identity(f32([3]))),
        name="choice",
    )
    if taken:
        assert "node 'choice' (If): node 'bad' (Gather)" in g.case(chosen).fails("index 7")
    else:
        assert_close(g.case(chosen).run(), [f32([3])])


def test_a_growing_loop_outlasts_the_plan_cache():
    """Each trip has a new shape, and the outer loop comes back to shapes that were evicted."""
    g = Graph()
    row, weight = normal(rng, 1, 8), normal(rng, 8, 8) / 3
    outer, _, outer_go, start = loop_body(g, row)
    inner, _, go, rows = loop_body(outer, row)
    mean = inner.ReduceMean(inner.Tanh(inner.MatMul(rows, weight)), [0])
    grown = inner.Concat(rows, mean, axis=0)
    body = inner.body(inner.Identity(go), grown, inner.Shape(grown))
    all_rows, shapes = outer.Loop(40, TRUE, start, body=body, outputs=2)
    body = outer.body(outer.Identity(outer_go), outer.ReduceMax(all_rows, [0]), shapes)
    g.case(*g.Loop(3, TRUE, g.input(row), body=body, outputs=2)).check()


def test_a_while_loop_swaps_its_values():
    g = Graph()
    body, _, _, a, b = loop_body(g, i64(0), i64(0))
    total = body.Add(a, b)
    graph = body.body(body.Less(total, 100), body.Identity(b), total, body.Identity(a))
    outputs = g.Loop(None, TRUE, g.input(i64(0)), g.input(i64(1)), body=graph, outputs=3)
    assert g.case(*outputs).check()[1] == 144


@pytest.mark.parametrize(("trips", "go"), [(0, TRUE), (5, FALSE), (-1, TRUE)])
def test_a_loop_of_no_trips(trips, go):
    g = Graph()
    x = normal(rng, 3)
    body, _, goes_on, value = loop_body(g, x)
    graph = body.body(body.Identity(goes_on), body.Neg(value), body.Abs(value))
    graph.output[2].type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, [3]))
    outputs = g.Loop(g.input(i64(trips)), g.input(go), g.input(x), body=graph, outputs=2)
    assert_close(g.case(*outputs).run(), [x, np.zeros((0, 3), np.float32)])


def test_a_loop_counts_in_int64():
    g = Graph()
    body = g.child()
    trip, go = body.input(f32(0)), body.input(TRUE)
    graph = body.body(body.Identity(go), body.Neg(trip))
    g.case(g.Loop(g.input(i64(3)), TRUE, body=graph), infer=False).fails("must be int64")


def test_collected_values_must_keep_their_shape():
    g = Graph()
    body, trip, go = loop_body(g)
    graph = body.body(body.Identity(go), body.Range(0, trip, 1))
    g.case(g.Loop(g.input(i64(3)), TRUE, body=graph)).fails("shape [1], which does not fit")


def test_a_half_accumulator_is_rounded_on_every_trip():
    g = Graph()
    start = np.float16([2048, 60000])
    body, _, go, total = loop_body(g, start)
    graph = body.body(body.Identity(go), body.Add(total, np.float16([1, 2000])))
    case = g.case(g.Loop(4, TRUE, g.input(start), body=graph))
    assert_close(case.check("strict", flags=["--strict"]), [np.float16([2048, np.inf])])


def scan_case(first, second, **attributes):
    g = Graph()
    body = g.child()
    state, a, b = (body.input(normal(rng, 2, 3)) for _ in range(3))
    total = body.Add(state, body.Mul(a, b))
    graph = body.body(total, body.Tanh(total), body.Identity(a))
    inputs = g.input(normal(rng, 2, 3)), g.input(first), g.input(second)
    return g.case(*g.Scan(*inputs, body=graph, num_scan_inputs=2, outputs=3, **attributes))


def test_scan_along_any_axis_in_either_direction():
    scan_case(
        normal(rng, 2, 5, 3),
        normal(rng, 2, 3, 5),
        scan_input_axes=[1, -1],
        scan_input_directions=[1, 0],
        scan_output_axes=[-1, 1],
        scan_output_directions=[0, 1],
    ).check()


def test_scan_refuses_what_does_not_line_up():
    x = normal(rng, 5, 2, 3)
    scan_case(x, x[:4]).fails("lengths 5 and 4")
    scan_case(x, x, scan_input_axes=[0]).fails("too few")
    scan_case(x, x, scan_input_axes=[0, 3]).fails("axis 3")


def test_a_sequence_keeps_items_whose_memory_is_reused():
    g = Graph()
    body, trip, go, items = loop_body(g, [f32([0])])
    item = body.Mul(g.input(normal(rng, 2, 3)), body.Cast(trip, to=TensorProto.FLOAT))
    graph = body.body(body.Identity(go), body.SequenceInsert(items, item, 0))
    built = g.SequenceErase(g.Loop(5, TRUE, g.SequenceEmpty(), body=graph), -2)
    stacked = g.ConcatFromSequence(built, axis=-1, new_axis=1)
    joined = g.ConcatFromSequence(built, axis=1)
    g.case(built, stacked, joined, g.SequenceAt(built, -4), g.SequenceLength(built)).check()


@pytest.mark.parametrize(
    ("split", "keepdims"), [(None, 0), (None, 1), (i64(1), 0), (i64(3), 1), (i64([2, 0, 5]), 1)]
)
def test_split_to_sequence(split, keepdims):
    g = Graph()
    x = g.input(normal(rng, 3, 7, 2))
    g.case(g.SplitToSequence(x, split, axis=-2, keepdims=keepdims)).check()


def test_sequence_map_over_items_of_many_shapes():
    g = Graph()
    items = [normal(rng, n, 4) for n in (1, 3, 0, 3)]
    body = g.child()
    item, bias = body.input(items[0], dims=[None, 4]), body.input(normal(rng, 4))
    graph = body.body(body.Add(item, bias))
    offset = normal(rng, 4)
    case = g.case(g.SequenceMap(g.input(items), g.input(offset), body=graph))
    assert_close(case.run(), [[x + offset for x in items]])


PAIR = [f32([1, 2]), f32([[3]])]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (node("SequenceAt", PAIR, i64(2)), "position 2 is out of range"),
        (node("SequenceAt", PAIR, i64(-3)), "position -3 is out of range"),
        (node("SequenceInsert", PAIR, f32([1]), i64(3)), "position 3 is out of range"),
        (node("SequenceInsert", PAIR, i64([1])), "int64"),
        (node("SequenceErase", []), "sequence of 0"),
        (node("ConcatFromSequence", PAIR, axis=0), "does not fit"),
        (node("ConcatFromSequence", [], axis=0), "empty"),
        (node("SplitToSequence", f32([1, 2, 3]), i64([1, 1])), "add up to 2"),
        (node("SplitToSequence", f32([1, 2, 3]), i64([4, -1])), "does not fit"),
        (node("SplitToSequence", f32([1, 2, 3]), i64(0)), "must be positive"),
    ],
)
def test_bad_sequences(case, words):
    case.fails(words)


def test_an_empty_optional_has_no_element():
    g = Graph()
    empty = g.Optional(type=helper.make_tensor_type_proto(TensorProto.FLOAT, [2]))
    full = g.Optional(g.input(f32([1, 2])))
    outputs = g.OptionalHasElement(empty), g.OptionalHasElement(full), g.OptionalGetElement(full)
    assert_close(g.case(*outputs).run(), [FALSE, TRUE, f32([1, 2])])
    g.case(g.OptionalGetElement(empty)).fails("the optional is empty")


def test_a_branch_that_yields_the_wrong_kind_is_caught():
    g = Graph()
    x = g.input(f32([1, 2]))
    chosen = g.If(
        g.input(FALSE),
        then_branch=branch(g, lambda b: b.SequenceConstruct(x)),
        else_branch=branch(g, lambda b: b.Neg(x)),
    )
    g.case(g.SequenceAt(chosen, 1), infer=False).fails("is a tensor, against its type")
