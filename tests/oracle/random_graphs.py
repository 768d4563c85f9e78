"""A seeded generator of valid graphs and of policies for them."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from conversion import all_nodes
from support import Graph, f32, i64

FLOAT, BOOL = TensorProto.FLOAT, TensorProto.BOOL
SCALARS = [0.5, 2.0, 1.0, 0.0, 1e-12, -1e9, 0.9999]
UNARY = ["Relu", "Tanh", "Sigmoid", "Neg", "Identity", "Transpose", "Softmax", "Sin", "Dropout"]
BINARY = ["Add", "Sub", "Mul", "Div", "MatMul", "Gemm", "PRelu"]
OTHER_OPSETS = [helper.make_opsetid(domain, 1) for domain in ("local", "com.microsoft")]
ANY_NODE = onnx.NodeProto(op_type="*", name="*")
POLICIES = ["p=f16", "p=f16", "p=f16", "p=f32", "c=f32", "o=f16"]


class RandomGraph(Graph):
    """Grows by steps, each of which adds a few nodes and returns a new fp32 tensor. Those
    are all size x size, so that any may meet any."""

    def __init__(self, rng, opset, parent=None, inputs=(), size=None):
        super().__init__(opset, parent and parent.numbers)
        self.rng, self.depth = rng, parent.depth + 1 if parent else 0
        self.values = [*(parent.values if parent else []), *inputs]
        self.weights = list(parent.weights) if parent else []
        self.functions = parent.functions if parent else []
        self.under_function = parent and parent.under_function
        self.in_function, self.size = False, size or parent.size

    def typed(self, name, element=FLOAT, rank=2):
        return helper.make_tensor_value_info(name, element, [self.size] * rank)

    def const(self, value, name=None):
        """An initializer or a Constant node. A function can hold only the latter."""
        array = f32(value) if isinstance(value, float) else np.asarray(value)
        if self.in_function or (array.dtype.kind == "f" and self.rng.random() < 0.3):
            return self.Constant(value=numpy_helper.from_array(array))
        return super().const(array)

    def pick(self):
        return self.rng.choice(self.values[-3:] if self.rng.random() < 0.7 else self.values)

    def normal(self, *shape):
        return f32(np.random.default_rng(self.rng.getrandbits(32)).normal(0, 0.2, shape))

    def weight(self):
        if not self.weights or self.rng.random() < 0.7:
            gain = self.rng.choice([1] * 8 + [1e-7, 1e6])
            self.weights.append(self.const(self.normal(self.size, self.size) * gain))
        return self.rng.choice(self.weights[-2:])

    def operand(self):
        return self.weight() if self.rng.random() < 0.25 else self.pick()

    def mean(self, x):
        return self.ReduceMean(x, axes=[-1]) if self.opset < 18 else self.ReduceMean(x, [-1])

    def maybe_cast(self, x):
        return self.Cast(x, to=FLOAT) if self.rng.random() < 0.2 else x

    def call(self, steps):
        """A call of a new function of these many steps."""
        inner = RandomGraph(self.rng, self.opset, self)
        inner.values, inner.weights = ["a", "b"], []
        inner.in_function = inner.under_function = True
        result, name = inner.grow(steps), self.fresh("Function")
        opsets = [helper.make_opsetid("", self.opset), *OTHER_OPSETS]
        self.functions.append(
            helper.make_function(
                "local", name, ["a", "b", "flag"], [result], inner.proto.node, opsets
            )
        )
        return self.op(name, self.pick(), self.operand(), "flag", domain="local")

    def grow(self, count):
        for _ in range(count):
            steps = [s for s, since in STEPS if self.opset >= since]
            steps += [s for s, since in NESTING if self.opset >= since and self.depth < 2]
            self.values.append(self.rng.choice(steps)(self))
        return self.values[-1]

    def closed(self, inputs, outputs):
        graph = self.body()
        graph.input.extend(inputs)
        graph.output.extend(outputs)
        return graph


STEPS, NESTING = [], []


def step(since=7, times=1, among=STEPS):
    return lambda build: among.extend([(build, since)] * times)


@step(times=5)
def layer(g):
    return g.MatMul(g.pick(), g.weight())


@step(times=3)
def unary(g):
    return g.op(g.rng.choice(UNARY), g.operand())


@step(times=3)
def binary(g):
    op_type = g.rng.choice(BINARY)
    return g.op(op_type, g.pick(), *(g.operand() for _ in range(1 + (op_type == "Gemm"))))


@step(times=2)
def with_constant(g):
    value = g.rng.choice([*SCALARS, g.normal(g.size), g.normal(g.size)])
    return g.op(g.rng.choice(BINARY[: 4 if np.all(value) else 3]), g.pick(), g.const(value))


@step(times=2)
def cast(g):
    through = g.rng.choice([FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, BOOL])
    return g.maybe_cast(g.Cast(g.Cast(g.operand(), to=through), to=FLOAT))


@step(since=9)
def other_arithmetic(g):
    """Casting to an integer is defined only within its range."""
    to = g.rng.choice(
        [TensorProto.INT32, TensorProto.INT64, TensorProto.FLOAT16, TensorProto.DOUBLE]
    )
    x = g.Mul(g.pick(), 10.0)
    other = g.Cast(g.Where(g.Less(g.Abs(x), 200.0), x, 0.0), to=to)
    return g.Cast(g.op(g.rng.choice(BINARY[:3]), other, g.Transpose(other)), to=FLOAT)


@step(times=2)
def broadcast(g):
    shape = g.rng.choice([(1,), (g.size, 1), (1, g.size), (2, 1, g.size), (2, 1, 1)])
    operands = [g.pick(), g.rng.choice([g.const(g.normal(*shape)), g.mean(g.pick())])]
    g.rng.shuffle(operands)
    result = g.op(g.rng.choice(BINARY[:3]), *operands)
    stack = g.Reshape(result, [-1, g.size, g.size])
    return g.Reshape(g.Gather(stack, [0]), [g.size, g.size])


@step()
def convolve(g):
    image = g.Reshape(g.pick(), [1, g.size, 2, -1])
    y = g.Conv(image, g.normal(g.size, g.size, 3, 3), g.normal(g.size), pads=[1] * 4)
    if g.rng.random() < 0.5:
        statistics = [g.normal(g.size), 1 + abs(g.normal(g.size))]
        y = g.BatchNormalization(y, g.normal(g.size), g.normal(g.size), *statistics)
    y = g.rng.choice([y, g.Relu(y), g.Add(y, image), g.MaxPool(y, kernel_shape=[1, 1])])
    return g.Reshape(y, [g.size, g.size])


@step()
def attend(g):
    scores = g.Mul(g.MatMul(g.pick(), g.Transpose(g.pick())), 0.25)
    return g.MatMul(g.Softmax(g.Add(scores, g.operand()), axis=1), g.pick())


@step(since=15)
def cast_like(g):
    return g.CastLike(g.operand(), g.operand())


@step(since=9)
def select(g):
    other = g.rng.choice([g.pick(), g.const(g.rng.choice(SCALARS))])
    return g.Where(g.Less(g.pick(), g.operand()), g.pick(), other)


@step(since=9)
def fill(g):
    value = numpy_helper.from_array(f32([g.rng.choice(SCALARS)]))
    return g.ConstantOfShape(g.Shape(g.operand()), value=value)


@step()
def rearrange(g):
    left, right = g.Split(g.operand(), outputs=2, **({"num_outputs": 2} if g.opset >= 18 else {}))
    return g.Concat(g.rng.choice([right, g.Exp(right)]), left, axis=0)


@step()
def look_up(g):
    return g.Gather(g.operand(), g.rng.choice([i64(range(g.size)), g.ArgMax(g.pick(), keepdims=0)]))


@step(times=2)
def normalise(g):
    x = g.maybe_cast(g.pick())
    if g.rng.random() < 0.5:
        x = g.Sub(x, g.mean(x))
    deviation = g.Sqrt(g.Add(g.mean(g.Pow(g.maybe_cast(x), 2.0)), 1e-5))
    scaled = g.Mul(g.maybe_cast(g.Div(x, deviation)), g.normal(g.size))
    return g.Add(scaled, g.normal(g.size))


@step(since=11)
def sequence(g):
    items = g.SequenceInsert(g.SequenceConstruct(g.operand(), g.pick()), g.pick())
    return g.SequenceAt(items, g.rng.randrange(3))


@step(since=15)
def optional(g):
    return g.OptionalGetElement(g.Optional(g.pick()))


@step()
def foreign(g):
    """In a function, the checker would find no type for its result."""
    x = g.pick()
    return g.Neg(x) if g.under_function else g.Gelu(x, domain="com.microsoft")


@step(since=15, among=NESTING)
def function(g):
    return g.call(3)


@step(among=NESTING)
def branch(g):
    arms = [RandomGraph(g.rng, g.opset, g) for _ in range(2)]
    then, otherwise = (arm.closed([], [g.typed(arm.grow(2))]) for arm in arms)
    return g.If("flag", then_branch=then, else_branch=otherwise)


@step(among=NESTING)
def loop(g):
    states = [g.fresh("state") for _ in range(2)]
    inner = RandomGraph(g.rng, g.opset, g, states)
    go = g.fresh("go")
    header = [g.typed(g.fresh("step"), TensorProto.INT64, 0), g.typed(go, BOOL, 0)]
    results = [g.typed(inner.Identity(go), BOOL, 0), g.typed(inner.grow(2)), g.typed(inner.grow(1))]
    body = inner.closed(header + [g.typed(state) for state in states], results)
    return g.rng.choice(g.Loop(2, "flag", g.operand(), g.pick(), body=body, outputs=2))


@step(since=9, among=NESTING)
def scan(g):
    state, item = g.fresh("state"), g.fresh("item")
    inner = RandomGraph(g.rng, g.opset, g, [state])
    inner.values.append(inner.Add(state, item))
    results = [g.typed(inner.grow(2)), g.typed(inner.Neg(item), rank=1)]
    body = inner.closed([g.typed(state), g.typed(item, rank=1)], results)
    return g.rng.choice(g.Scan(g.operand(), g.operand(), body=body, num_scan_inputs=1, outputs=2))


def random_case(rng, size=None):
    """At size 32 a weight counts as large, and as learned."""
    opset = rng.choice([7, 8, 9, 10, 11, 12, 13, 15, 17, 17, 18, 21, 23])
    g = RandomGraph(rng, opset, size=size or rng.choice([4, 32]))
    g.input(np.array(True), "flag")
    g.values += [g.input(g.normal(g.size, g.size), name) for name in ("x", "z")]
    last = g.grow(rng.randint(1, 10))
    case = g.case(infer=False)
    case.model.functions.extend(g.functions)
    case.model.opset_import.extend(o for o in OTHER_OPSETS if o not in case.model.opset_import)
    case.model.graph.output.extend(map(g.typed, [last, rng.choice(g.values[2:] + g.weights)]))
    if rng.random() < 0.5:
        case.model = onnx.shape_inference.infer_shapes(case.model)
    return case


def random_flags(rng, model):
    flags = ["--policy", rng.choice(POLICIES).replace("f16", rng.choice(["f16", "f16", "bf16"]))]
    for _ in range(rng.choice([0, 0, 1, 3])):
        # A call is gone once it is inlined, so a rule for it could not be given twice.
        node = rng.choice([n for n in all_nodes(model) if n.domain != "local"] or [ANY_NODE])
        pattern = rng.choice([node.op_type, f"node:{node.name}"])
        flags += [rng.choice(["--allow", "--follow", "--deny"]), pattern]
    return flags + (["--half-inputs", "x"] if rng.random() < 0.1 else [])
