"""Random valid graphs under random policies. AMPC_SEEDS=N tries more of them, and -rP tells how
each was judged."""

import itertools
import json
import os
import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import oldest_onnxruntime
import strict
from conversion import all_nodes, stored_types
from random_graphs import random_case, random_flags
from support import Case, ampc, onnxruntime_session

# Far below one rounding to the half type, so that a missing one shows.
BOUNDS = {"fp32": 1e-5, "strict": 2e-5}
MOST_FREE_CHOICES = 6
FOUND = [184, 475, 899, 1831, 1840, 2066, 2223]  # seeds that have shown a fault
HALF = TensorProto.FLOAT16
INEXACT = {"MatMul", "Gemm", "Conv", "BatchNormalization", "ReduceMean", "Softmax"}
INEXACT |= {"Tanh", "Sigmoid", "Sin", "Exp", "Pow", "Div"}


def distance(got, want):
    """Like a relative L2 error, but no element adds more than 1, as an unequal infinity does."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = want[np.isfinite(want)]
    scale = np.linalg.norm(finite) / max(finite.size, 1) ** 0.5
    with np.errstate(all="ignore"):
        errors = np.fmin(abs(got - want) / (abs(want) + scale), 1)
    errors[(got == want) | (np.isnan(got) & np.isnan(want))] = 0
    return np.sqrt(np.mean(errors**2))


def shaken(model, seed, amount):
    """The strict oracle's model, with noise on each result that two right kernels may differ in."""
    model = strict.widened(model)
    # onnxruntime has no random numbers after opset 21, and no operator here has changed since.
    model.opset_import[0].version = min(model.opset_import[0].version, 21)
    for graph in list(strict.graphs(model.graph))[::-1]:
        nodes = []
        for node in graph.node:
            nodes.append(node)
            if node.op_type in INEXACT:
                y = node.output[0]
                exact, size, largest, unit, noise = (f"{y}/{i}" for i in range(5))
                node.output[0] = exact
                uniform = {"low": -amount, "high": amount, "seed": float(seed + len(nodes))}
                nodes += [
                    helper.make_node("Abs", [exact], [size]),
                    helper.make_node("ReduceMax", [size], [largest], keepdims=0),
                    helper.make_node("RandomUniformLike", [exact], [unit], **uniform),
                    helper.make_node("Mul", [unit, largest], [noise]),
                    helper.make_node("Add", [exact, noise], [y]),
                ]
        del graph.node[:]
        graph.node.extend(nodes)
    return onnxruntime_session(model)


def check_agreement(case, got, want, kind):
    """Random graphs divide by nearly nothing, compare nearly equal values and round near ties. So
    a larger distance passes where the oracle itself moves as far under noise of a few fp32 ulps."""
    distances = [distance(*pair) for pair in zip(got, want, strict=True)]
    if max(distances) <= BOUNDS[kind]:
        print(f"{kind}: within the bound")
        return
    feeds = {k: v.astype(np.float32) if v.dtype != bool else v for k, v in case.feeds.items()}
    spread = np.zeros(len(want))
    for seed in range(0, 20_000, 1000):
        noisy = shaken(case.model, seed, 1e-6).run(None, feeds)
        with np.errstate(over="ignore"):
            moved = [distance(n.astype(w.dtype), w) for n, w in zip(noisy, want, strict=True)]
        spread = np.maximum(spread, moved)
        if all(distances <= BOUNDS[kind] + 2 * spread):
            print(f"{kind}: within the oracle's own spread")
            return
    raise AssertionError(f"{kind}: the distances are {distances}, and the oracle's {spread}")


def every_node(model):
    bodies = [model.graph, *model.functions]
    return [node for body in bodies for graph in strict.graphs(body) for node in graph.node]


def runnable(model, feeds):
    """With a standard operator in the place of the one that ampc does not know."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for node in every_node(model):
        if node.domain == "com.microsoft":
            node.domain, node.op_type = "", "Neg"
    types = strict.element_types(model.graph)
    as_declared = {k: v.astype(helper.tensor_dtype_to_np_dtype(types[k])) for k, v in feeds.items()}
    return Case(model, as_declared)


def onnxruntime_error(model, feeds):
    """With its optimiser, which rejects a few valid graphs even in fp32."""
    try:
        onnxruntime_session(model, optimise=True).run(None, feeds)
    except Exception as error:
        return error
    return None


def casts_in(path):
    """Counted as a NodeProto's op_type is encoded, which is quicker than parsing."""
    return sum(map(path.read_bytes().count, [b"\x22\x04Cast", b"\x22\x08CastLike"]))


def check_fewest_casts(original, mixed, plan_path, scratch):
    """Replays the plan with every choice of precisions for the nodes that were free to follow. A
    cast of a constant is not: in half, it would round the constant a second time."""
    plan = json.loads(plan_path.read_text())
    free = [node for node in plan["nodes"] if node["reason"] in ("saves-cast", "saves-no-cast")]
    model = onnx.load(mixed)
    constants = stored_types(model)
    casts = (n for n in all_nodes(model) if n.op_type in ("Cast", "CastLike"))
    fixed = {n.name for n in casts if n.input[0] in constants}
    free = [node for node in free if node.get("name") not in fixed]
    if not 0 < len(free) <= MOST_FREE_CHOICES:
        return
    ours = casts_in(mixed)
    for choice in itertools.product(["fp32", plan["dtype"]], repeat=len(free)):
        for node, precision in zip(free, choice, strict=True):
            node["precision"] = precision
        plan_path.unlink()
        plan_path.write_text(json.dumps(plan))
        scratch.unlink()
        replay = "convert", original, "-o", scratch, "--plan", plan_path
        ampc(*replay)
        if casts_in(scratch) < ours:
            # A sequence cannot be cast, so fp32 at one end overrules a rule at the other.
            ampc(*replay, "--save-plan", plan_path)
            outcome = json.loads(plan_path.read_text())["nodes"]
            pairs = zip(plan["nodes"], outcome, strict=True)
            assert any(a not in free and a["precision"] != b["precision"] for a, b in pairs), choice
    print("casts: as few as brute force finds")


@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("AMPC_SEEDS", "60"))), *FOUND}))
def test_a_random_graph(seed, tmp_path):
    rng = random.Random(seed)
    case = random_case(rng)
    flags = random_flags(rng, case.model)
    original, mixed, again, plan = (tmp_path / n for n in ("in", "mixed", "again", "plan"))
    original.write_bytes(case.model.SerializeToString())
    try:
        onnx.checker.check_model(case.model, full_check=True)
    except onnx.shape_inference.InferenceError:
        pytest.skip("the checker cannot type a subgraph that reads the unknown operator's result")

    done = ampc("convert", original, "-o", mixed, "--save-plan", plan, "--json", *flags)
    is_searched = (json.loads(done.stdout)["probe"] or {}).get("promoted_nodes")
    model = onnx.load(mixed)
    onnx.checker.check_model(model, full_check=True)
    half = runnable(model, case.feeds)
    if "bf16" not in flags[1]:  # onnxruntime has no bf16 arithmetic
        error = onnxruntime_error(model, half.feeds)
        assert not error or onnxruntime_error(case.model, case.feeds), error
        error = oldest_onnxruntime.load_error(model)
        assert not error or oldest_onnxruntime.load_error(case.model), error

    ampc("convert", original, "-o", again, "--plan", plan)
    assert again.read_bytes() == mixed.read_bytes(), "the plan replays differently"
    # A rule may narrow the very constant that a protection rests on, and a search end elsewhere.
    if "--allow" not in flags and not is_searched:
        ampc("convert", mixed, "-o", again, *flags)
        assert again.read_bytes() == mixed.read_bytes(), "converting twice changes more"
    check_fewest_casts(original, mixed, plan, again)

    check_agreement(half, half.run("--strict"), half.strict(), "strict")
    # A plain run may skip a rounding that the graph spells out. Without any, the oracle is plain
    # onnxruntime.
    full = runnable(case.model, case.feeds)
    if any(n.op_type == "Cast" and n.attribute[0].i == HALF for n in every_node(full.model)):
        check_agreement(full, full.run("--strict"), full.strict(), "strict")
    else:
        check_agreement(full, full.run(), full.strict(), "fp32")
