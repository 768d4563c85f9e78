"""Nodes that ONNX's text forbids or leaves open, but exporters write and onnxruntime runs."""

import numpy as np
import pytest

from support import i64, node, normal

rng = np.random.default_rng(0)
ROW, IMAGE = normal(rng, 1, 5, 1), normal(rng, 2, 64, 6, 6)
OVERHANGING = {"kernel_shape": [7, 8], "strides": [7, 3], "opset": 19}
HABITS = {
    "stft_without_parts": node("STFT", normal(rng, 2, 40), i64(4), normal(rng, 8), opset=17),
    "slice_back_to_int64_max": node("Slice", ROW, *i64([[-1], [2**63 - 1], [1], [-1]]), opset=13),
    "slice_back_to_int32_max": node("Slice", ROW, *i64([[3], [2**31 - 1], [1], [-2]]), opset=13),
    "squeeze_empty_axes": node("Squeeze", ROW, i64([]), opset=13),
    "split_empty_sizes": node("Split", IMAGE, i64([]), outputs=2, opset=13),
    "reduce_axis_of_scalar": node("ReduceSum", normal(rng), i64([-1]), opset=13),
    "mean_of_nothing": node("ReduceMean", IMAGE[:0], axes=[0], opset=13),
    "max_pool_overhangs": node("MaxPool", IMAGE, **OVERHANGING),
    "max_pool_overhangs_with_indices": node("MaxPool", IMAGE, outputs=2, **OVERHANGING),
    "average_pool_overhangs": node("AveragePool", IMAGE, **OVERHANGING),
    "average_pool_overhangs_padding": node(
        "AveragePool", IMAGE, pads=[0, 1, 0, 0], count_include_pad=1, **OVERHANGING
    ),
}


@pytest.mark.parametrize("name", HABITS)
def test_agrees_with_onnxruntime(name):
    HABITS[name].check()
