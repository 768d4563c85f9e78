"""ONNX's backend tests, which are folders of a model and its data, and lists of those that fail.

A list groups the names of tests, one to an indented line, under a heading of one of these forms:

    refused /PATTERN/: reason   exits with 1 and one line, in which the pattern finds the cause
    random: reason              runs and gives the right types and shapes, but other numbers
    onnxruntime: reason         runs and gives what onnxruntime gives, not the stored result
    superseded: reason          runs and gives what the newest onnx's reference evaluator gives
    undefined: reason           runs and gives the oldest onnx's result; the specification has none
    mistyped: reason            runs, but the stored result has another type than the model declares
"""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import strict
from launcher import launch
from support import AMPC, OLDEST_PACKAGES, Case, assert_close, fed_inputs, read_value

HEADING = re.compile(
    r"(?P<kind>refused|random|onnxruntime|superseded|undefined|mistyped)"
    r"(?: /(?P<pattern>.+)/)?: \S.*"
)
OLDEST_NODE_TESTS = OLDEST_PACKAGES / "onnx/backend/test/data/node"
RANDOM_OPERATORS = re.compile("Random.*|Bernoulli|Multinomial|Dropout")


@dataclass(frozen=True)
class Excuse:
    kind: str
    pattern: str | None


def read_excuses(path: Path) -> dict[str, Excuse]:
    excuses: dict[str, Excuse] = {}
    excuse = None
    for line in path.read_text().splitlines():
        if line.startswith(" "):
            assert excuse and line.strip() not in excuses, line
            excuses[line.strip()] = excuse
        elif line and not line.startswith("#"):
            heading = HEADING.fullmatch(line)
            assert heading and (heading["kind"] == "refused") == bool(heading["pattern"]), line
            excuse = Excuse(heading["kind"], heading["pattern"])
    return excuses


def assert_conforms(got: list[Any], want: list[Any]) -> None:
    """ONNX's own rule: one structure, type and shape, and values within 1e-3 (bf16: 2**-6)."""
    for item, wanted in zip(got, want, strict=True):
        is_bf16 = isinstance(wanted, np.ndarray) and wanted.dtype.name == "bfloat16"
        assert_close(item, wanted, 2**-6 if is_bf16 else 1e-3, 1e-6)


def conforms(got: list[Any], want: list[Any]) -> bool:
    try:
        assert_conforms(got, want)
    except AssertionError:
        return False
    return True


class BackendTest:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "model.onnx"
        self.data = folder / "test_data_set_0"
        self.model = onnx.load(self.path)

    def case(self) -> Case:
        inputs = enumerate(fed_inputs(self.model))
        feeds = {v.name: read_value(self.data / f"input_{i}.pb", v) for i, v in inputs}
        return Case(self.model, feeds)

    def read_outputs(self, folder: Path) -> list[Any]:
        outputs = enumerate(self.model.graph.output)
        return [read_value(folder / f"output_{i}.pb", declared) for i, declared in outputs]

    def judge(self, excuse: Excuse | None) -> None:
        """Require that `ampc run` passes the test, or fails in just the way that is excused."""
        with tempfile.TemporaryDirectory() as scratch:
            done = launch(AMPC, "run", self.path, "--input", self.data, "-o", scratch)
            if excuse and excuse.pattern:
                assert done.returncode != 0, "it runs now: take it off the list"
                assert done.returncode == 1 and done.stderr.count("\n") == 1, done.stderr
                assert re.search(excuse.pattern, done.stderr.replace(str(self.path), ""))
                return
            assert done.returncode == 0, f"exit {done.returncode}: {done.stderr}"
            got, want = self.read_outputs(Path(scratch)), self.read_outputs(self.data)
        if not excuse:
            assert_conforms(got, want)
        elif excuse.kind == "random":
            nodes = (node for graph in strict.graphs(self.model.graph) for node in graph.node)
            assert any(RANDOM_OPERATORS.fullmatch(node.op_type) for node in nodes)
            assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in want]
        elif excuse.kind == "mistyped":
            declared = [output.type.tensor_type.elem_type for output in self.model.graph.output]
            types = [onnx.helper.tensor_dtype_to_np_dtype(number) for number in declared]
            assert [x.dtype for x in got] == types != [x.dtype for x in want]
        elif excuse.kind == "undefined":
            oldest = BackendTest(OLDEST_NODE_TESTS / self.path.parent.name)
            assert_conforms(got, oldest.read_outputs(oldest.data))
        elif excuse.kind == "superseded":
            assert_conforms(got, self.case().reference())
        else:
            assert_conforms(got, self.case().onnxruntime())
        if excuse:
            assert not conforms(got, want), "it passes now: take it off the list"
