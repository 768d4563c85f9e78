"""Write an untrained CNN with batch norm, and Fashion-MNIST as .npy files, into a folder.

The data is by H. Xiao, K. Rasul and R. Vollgraf of Zalando Research, and comes from Debian's
dataset-fashion-mnist.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

SOURCE = Path("/usr/share/datasets/fashion-mnist")
SIDE, CLASSES = 28, 10


def read_bytes(name: str, header_size: int) -> NDArray[np.uint8]:
    return np.frombuffer(
        gzip.decompress((SOURCE / name).read_bytes()), np.uint8, offset=header_size
    )


def write_rows(folder: Path, part: str) -> None:
    pixels = read_bytes(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 1, SIDE, SIDE)
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "image.npy", pixels / np.float32(255))
    np.save(folder / "target.npy", read_bytes(f"{part}-labels-idx1-ubyte.gz", 8))


class Network:
    """A chain of layers, initialised as PyTorch's are."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.last = "image"

    def add(
        self,
        op_type: str,
        name: str,
        weights: dict[str, NDArray[np.float64]] | None = None,
        **attributes: int | list[int],
    ) -> None:
        own = [
            numpy_helper.from_array(array.astype(np.float32), f"{name}.{role}")
            for role, array in (weights or {}).items()
        ]
        node = helper.make_node(op_type, [self.last, *(w.name for w in own)], [name], name)
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        self.nodes.append(node)
        self.weights += own
        self.last = name

    def uniform(self, *shape: int) -> NDArray[np.float64]:
        return self.rng.uniform(-1, 1, shape) / float(np.sqrt(np.prod(shape[1:])))

    def stage(self, number: int, before: int, after: int) -> None:
        ones, zeros = np.ones(after), np.zeros(after)
        statistics = {"weight": ones, "bias": zeros, "running_mean": zeros, "running_var": ones}
        self.add(
            "Conv", f"conv{number}", {"weight": self.uniform(after, before, 3, 3)}, pads=[1] * 4
        )
        self.add("BatchNormalization", f"norm{number}", statistics)
        self.add("Relu", f"relu{number}")
        self.add("MaxPool", f"pool{number}", kernel_shape=[2, 2], strides=[2, 2])

    def linear(self, name: str, before: int, after: int) -> None:
        self.add(
            "Gemm", name, {"weight": self.uniform(after, before), "bias": np.zeros(after)}, transB=1
        )


def cnn() -> onnx.ModelProto:
    network = Network()
    network.stage(1, 1, 16)
    network.stage(2, 16, 32)
    network.add("Flatten", "flatten")
    network.linear("hidden", 32 * (SIDE // 4) ** 2, 64)
    network.add("Relu", "relu3")
    network.linear("logits", 64, CLASSES)
    graph = helper.make_graph(
        network.nodes,
        "fashion",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 1, SIDE, SIDE])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", CLASSES])],
        network.weights,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    folder = Path(sys.argv[1])
    write_rows(folder / "train", "train")
    write_rows(folder / "test", "t10k")
    onnx.save(cnn(), folder / "cnn.onnx")


if __name__ == "__main__":
    main()
