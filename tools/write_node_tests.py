"""Write the node tests of the installed onnx package, which it holds as code, into a folder."""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import Message
from onnx import TensorProto, ValueInfoProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases


def as_message(value: Any, declared: ValueInfoProto) -> Message:
    if declared.type.HasField("sequence_type"):
        return numpy_helper.from_list(value, declared.name)
    if declared.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, declared.name)
    if isinstance(value, TensorProto):
        return value
    return numpy_helper.from_array(np.asarray(value), declared.name)


def write_tests(root: Path) -> None:
    for case in collect_testcases():
        assert case.model and case.data_sets
        data = root / case.name / "test_data_set_0"
        data.mkdir(parents=True)
        (data.parent / "model.onnx").write_bytes(case.model.SerializeToString())
        ports = {"input": case.model.graph.input, "output": case.model.graph.output}
        for (kind, declared), values in zip(ports.items(), case.data_sets[0], strict=True):
            for i, value in enumerate(values):
                message = as_message(value, declared[i])
                (data / f"{kind}_{i}.pb").write_bytes(message.SerializeToString())


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the cases overflow and divide by zero on purpose
    write_tests(Path(sys.argv[1]))
