"""Write sine.onnx beside this file: an untrained 1-50-1 tanh network, for examples/sine.c."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

HIDDEN = 50


def main() -> None:
    rng = np.random.default_rng(0)
    weights = {
        "hidden.weight": rng.uniform(-2, 2, (1, HIDDEN)),
        "hidden.bias": rng.uniform(-1, 1, HIDDEN),
        "output.weight": rng.uniform(-1, 1, (HIDDEN, 1)) / np.sqrt(HIDDEN),
        "output.bias": np.zeros(1),
    }
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["x", "hidden.weight", "hidden.bias"], ["sums"], "hidden"),
            helper.make_node("Tanh", ["sums"], ["features"], "tanh"),
            helper.make_node("Gemm", ["features", "output.weight", "output.bias"], ["y"], "output"),
        ],
        "sine",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 1])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 1])],
        [numpy_helper.from_array(w.astype(np.float32), name) for name, w in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, Path(__file__).with_name("sine.onnx"))


if __name__ == "__main__":
    main()
