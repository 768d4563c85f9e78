"""Build small models, and run them on ampc and on the oracles.

    node("Conv", x, Const(w), None, pads=[1, 1, 1, 1]).check()     # against onnxruntime
    node("Split", x, outputs=2, num_outputs=2).check("reference")  # against onnx.reference
    assert_close(node("Abs", x).run(), [np.abs(x)])
    node("Gather", x, i64([9])).fails("index 9")

    g = Graph(opset=17)
    case = g.case(g.Relu(g.MatMul(g.input(x), w)))
    case.check(flags=["--dtype", "fp16"], atol=1e-2)

A value is an array, a list of arrays for a sequence, or None for an empty optional.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

import strict
from launcher import launch

ROOT = Path(__file__).resolve().parents[2]
AMPC = Path(os.environ.get("AMPC", ROOT / "build" / "ampc")).resolve()
IS_SANITIZED = AMPC.parent.name == "build-sanitized"
NODE_TESTS = ROOT / ".deps" / "oracles" / "node-tests"
OLDEST_PACKAGES = ROOT / ".deps" / "oracles" / "oldest"  # of tests/requirements-oldest.txt
NEWEST_OPSET = onnx.defs.onnx_opset_version()
OPSET = 26  # of a test's model by default; onnxruntime lags behind the newest
# (rtol, atol) by type: a few roundings for the half types, a short sum's error for the others.
TOLERANCES = {
    "bfloat16": (2**-6, 1e-3),
    "float16": (2**-9, 1e-4),
    "float32": (1e-4, 1e-5),
    "float64": (1e-9, 1e-11),
}


def ampc(*arguments: object, status: int = 0, **options: Any) -> subprocess.CompletedProcess[str]:
    """Call the command and require its exit status. Options go to subprocess.run."""
    done = launch(AMPC, *arguments, **options)
    assert done.returncode == status, f"exit {done.returncode}, not {status}: {done.stderr}"
    return done


def ampc_fails(words: str, *arguments: object, status: int = 1) -> str:
    """Require that the command fails with one line that holds the words; return the line."""
    message = ampc(*arguments, status=status).stderr
    assert message.count("\n") == 1, f"not one line: {message}"
    assert words in message
    return message


def peak_megabytes(*arguments: object) -> float:
    """From a small parent, since a child's peak starts at its parent's size."""
    script = (
        "import os,sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2][2])"
    )
    words = [sys.executable, "-S", "-c", script, AMPC, *arguments]
    return int(subprocess.run([*map(str, words)], capture_output=True, check=True).stdout) / 1024


def f32(values: Any) -> np.ndarray:
    return np.asarray(values, np.float32)


def i64(values: Any) -> np.ndarray:
    return np.asarray(values, np.int64)


def normal(rng: np.random.Generator, *shape: int, dtype: Any = np.float32) -> np.ndarray:
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def assert_close(got: Any, want: Any, rtol: float | None = None, atol: float | None = None) -> None:
    """Require one structure, type and shape; floats close, with NaN for NaN; all else equal."""
    if want is None:
        assert got is None
    elif isinstance(want, list | tuple):
        assert isinstance(got, list) and len(got) == len(want)
        for item, wanted in zip(got, want, strict=True):
            assert_close(item, wanted, rtol, atol)
    else:
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.name not in TOLERANCES:
            np.testing.assert_array_equal(got, want)
            return
        usual_rtol, usual_atol = TOLERANCES[want.dtype.name]
        np.testing.assert_allclose(
            got.astype(np.float64),
            want.astype(np.float64),
            usual_rtol if rtol is None else rtol,
            usual_atol if atol is None else atol,
        )


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    """The relative L2 error; NaN, which is below no bound, if `got` holds one."""
    assert got.shape == want.shape
    wide = want.astype(np.float64)
    return float(np.linalg.norm(got.astype(np.float64) - wide) / max(np.linalg.norm(wide), 1e-30))


def write_value(path: Path, value: Any, declared: onnx.ValueInfoProto) -> None:
    proto: Any
    if declared.type.HasField("optional_type"):
        proto = numpy_helper.from_optional(value, declared.name)
    elif declared.type.HasField("sequence_type"):
        proto = numpy_helper.from_list(value, declared.name)
    else:
        proto = numpy_helper.from_array(np.asarray(value), declared.name)
    path.write_bytes(proto.SerializeToString())


def read_value(path: Path, declared: onnx.ValueInfoProto) -> Any:
    data = path.read_bytes()
    if declared.type.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(data))
    if declared.type.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(data))
    return numpy_helper.to_array(onnx.TensorProto.FromString(data))


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The inputs that have no initializer, which input_N.pb counts."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def onnxruntime_session(model: onnx.ModelProto, optimise: bool = False) -> ort.InferenceSession:
    options = ort.SessionOptions()
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


@dataclass
class Case:
    """A model and its inputs. Each way to run it returns the list of its outputs."""

    model: onnx.ModelProto
    feeds: Mapping[str, Any]

    def save(self, folder: Path) -> tuple[Path, Path]:
        """Write model.onnx and inputs/input_N.pb into the folder; return those two paths."""
        path, inputs = folder / "model.onnx", folder / "inputs"
        inputs.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.model.SerializeToString())
        for i, declared in enumerate(fed_inputs(self.model)):
            write_value(inputs / f"input_{i}.pb", self.feeds[declared.name], declared)
        return path, inputs

    @contextmanager
    def _run_arguments(self) -> Iterator[tuple[list[object], Path]]:
        with tempfile.TemporaryDirectory() as scratch:
            model, inputs = self.save(Path(scratch))
            outputs = Path(scratch, "outputs")
            yield ["run", model, "--input", inputs, "-o", outputs], outputs

    def run(self, *flags: object, env: Mapping[str, str] | None = None) -> list[Any]:
        """`ampc run`, with these variables added to its environment."""
        with self._run_arguments() as (arguments, folder):
            ampc(*arguments, *flags, env={**os.environ, **env} if env else None)
            outputs = self.model.graph.output
            if not all(output.HasField("type") for output in outputs):
                outputs = onnx.shape_inference.infer_shapes(self.model).graph.output
            return [read_value(folder / f"output_{i}.pb", o) for i, o in enumerate(outputs)]

    def profile(self, *flags: object, env: Mapping[str, str] | None = None) -> list[dict[str, Any]]:
        """The nodes that compute in `ampc bench --profile`, each with its "op" and "kernel"."""
        with tempfile.TemporaryDirectory() as scratch:
            model, inputs = self.save(Path(scratch))
            flags += ("--input", inputs, "--runs", 1, "--profile", "--json")
            done = ampc("bench", model, *flags, env={**os.environ, **env} if env else None)
        idle = ("planned", "view", "shape alone")
        return [n for n in json.loads(done.stdout)["profile"] if n["kernel"] not in idle]

    def fails(self, words: str, *flags: object, status: int = 1) -> str:
        """Require that `ampc run` fails with one line that holds the words."""
        with self._run_arguments() as (arguments, _):
            return ampc_fails(words, *arguments, *flags, status=status)

    def converted(self, *flags: object) -> "Case":
        """The same inputs, for what `ampc convert` makes of the model."""
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.onnx")
            path.write_bytes(self.model.SerializeToString())
            ampc("convert", path, "-o", path, *flags)
            return Case(onnx.load(path), self.feeds)

    def onnxruntime(self) -> list[Any]:
        return list(onnxruntime_session(self.model).run(None, dict(self.feeds)))

    def reference(self) -> list[Any]:
        from onnx.reference import ReferenceEvaluator  # slow to import

        return list(ReferenceEvaluator(self.model).run(None, dict(self.feeds)))

    def strict(self) -> list[Any]:
        """onnxruntime in fp32 with half tensors rounded, so it takes bf16 too."""
        return strict.run(self.model, self.feeds)

    def check(
        self,
        oracle: str = "onnxruntime",
        *,
        flags: Sequence[object] = (),
        rtol: float | None = None,
        atol: float | None = None,
    ) -> list[Any]:
        """Require that ampc agrees with "onnxruntime", "reference" or "strict"; return ampc's."""
        got = self.run(*flags)
        assert_close(got, getattr(self, oracle)(), rtol, atol)
        return got


def type_of(value: Any, dims: Sequence[int | str | None] | None = None) -> onnx.TypeProto:
    if isinstance(value, list):
        element = helper.np_dtype_to_tensor_dtype(value[0].dtype if value else np.dtype("float32"))
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(element, None))
    element = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_type_proto(element, value.shape if dims is None else dims)


class Graph:
    """Collects one graph. Values are names: g.Relu(x) appends a node and returns its output.

    An operand may also be None, which omits it, or an array, a float, an integer or a list of
    either, which becomes an initializer. Python's numbers become fp32 and int64.
    """

    def __init__(self, opset: int = OPSET, numbers: Iterator[int] | None = None) -> None:
        self.opset = opset
        self.numbers = numbers or itertools.count()
        self.proto = onnx.GraphProto(name=self.fresh("graph"))
        self.feeds: dict[str, Any] = {}

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *operands, **options: self.op(op_type, *operands, **options)

    def fresh(self, stem: str) -> str:
        return f"{stem}_{next(self.numbers)}"

    def child(self) -> "Graph":
        """A graph for an attribute, which may use this one's values. Finish it with body()."""
        return Graph(self.opset, self.numbers)

    def input(
        self,
        value: Any,
        name: str | None = None,
        dims: Sequence[int | str | None] | None = None,
        kind: onnx.TypeProto | None = None,
    ) -> str:
        """An input that is fed this value, and declared like it unless dims or kind is given."""
        name = name or self.fresh("input")
        value = np.asarray(value) if isinstance(value, np.generic) else value
        self.proto.input.append(helper.make_value_info(name, kind or type_of(value, dims)))
        self.feeds[name] = value
        return name

    def const(self, value: Any, name: str | None = None) -> str:
        name = name or self.fresh("const")
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            array = f32(array)
        self.proto.initializer.append(numpy_helper.from_array(array, name))
        return name

    def op(
        self,
        op_type: str,
        *operands: Any,
        outputs: int | Sequence[str] = 1,
        name: str | None = None,
        **attributes: Any,
    ) -> Any:
        """Append a node. `outputs` is their number or their names, of which "" omits one."""
        inputs = ["" if x is None else x if isinstance(x, str) else self.const(x) for x in operands]
        if isinstance(outputs, int):
            outputs = [self.fresh(op_type.lower()) for _ in range(outputs)]
        name = self.fresh(op_type) if name is None else name
        self.proto.node.append(helper.make_node(op_type, inputs, outputs, name, **attributes))
        return outputs[0] if len(outputs) == 1 else outputs

    def body(self, *outputs: str) -> onnx.GraphProto:
        """The finished graph, whose outputs' types are left to inference."""
        graph = onnx.GraphProto()
        graph.CopyFrom(self.proto)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return graph

    def case(self, *outputs: str, infer: bool = True) -> Case:
        """The finished model. Inference declares its outputs, as ONNX's checker demands."""
        standard = [helper.make_opsetid("", self.opset)]
        nodes = (n for graph in strict.graphs(self.proto) for n in graph.node)
        others = [helper.make_opsetid(d, 1) for d in sorted({n.domain for n in nodes} - {""})]
        # Before IR version 4, every initializer had to be an input too.
        ir_version = max(4, helper.find_min_ir_version_for(standard))
        model = helper.make_model(
            self.body(*outputs), opset_imports=standard + others, ir_version=ir_version
        )
        if infer:
            model = onnx.shape_inference.infer_shapes(model)
            del model.graph.value_info[:]
        return Case(model, dict(self.feeds))


@dataclass
class Const:
    """Marks an operand of node() as an initializer."""

    value: Any


def node(
    op_type: str,
    *operands: Any,
    outputs: int | Sequence[str] = 1,
    opset: int = OPSET,
    **attributes: Any,
) -> Case:
    """A model of one node, which need not be valid. Operands are fed, unless Const or None."""
    g = Graph(opset)
    names = [
        None if x is None else g.const(x.value) if isinstance(x, Const) else g.input(x)
        for x in operands
    ]
    g.op(op_type, *names, outputs=outputs, **attributes)
    return g.case(*filter(None, g.proto.node[0].output), infer=False)
