"""Pooling, softmax, normalisations and losses."""

import numpy as np
import pytest

from support import NEWEST_OPSET, Const, Graph, assert_close, f32, i64, node, normal


def random_window(rng):
    """An input that the window fits, and the window's attributes."""
    rank = int(rng.integers(1, 4))
    kernel = rng.integers(1, 5, rank)
    window = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, 4, rank).tolist()}
    if rng.random() < 0.25:
        # onnxruntime mishandles automatic padding that is dilated or would be negative.
        window["auto_pad"] = str(rng.choice(["VALID", "SAME_UPPER", "SAME_LOWER"]))
        window["strides"] = np.minimum(window["strides"], kernel).tolist()
    else:
        window["dilations"] = rng.integers(1, 3, rank).tolist()
        window["pads"] = rng.integers(0, np.tile(kernel, 2)).tolist()
        window["ceil_mode"] = int(rng.integers(2))
    return normal(rng, 2, 3, *rng.integers(7, 60 // rank, rank)), window


@pytest.mark.parametrize("seed", range(5))
def test_pooling_over_random_windows(seed):
    rng = np.random.default_rng(seed)
    g, outputs = Graph(), []
    for _ in range(12):
        values, window = random_window(rng)
        x, tied = g.input(values), g.input(values.round())
        outputs += [
            g.MaxPool(x, **window),
            *g.MaxPool(tied, outputs=2, storage_order=int(rng.integers(2)), **window),
            g.AveragePool(x, count_include_pad=0, **window),
            g.AveragePool(x, count_include_pad=1, **window),
            g.LpPool(x, p=int(rng.integers(1, 4)), **window),
        ]
    g.case(*outputs).check()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float16, np.float64])
def test_max_pool_types(dtype):
    x = np.random.default_rng(0).integers(-128, 256, (2, 16, 45, 47)).astype(dtype)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 2), (2, 3))[:, :, ::2]
    got = node("MaxPool", x, kernel_shape=[3, 2], strides=[2, 1]).run()
    assert_close(got, [windows.max((4, 5))], 0, 0)


def test_pooling_in_four_dimensions():
    x = normal(np.random.default_rng(0), 1, 2, 4, 5, 3, 6)
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 3, 1, 2), (2, 3, 4, 5))
    got = node("AveragePool", x, kernel_shape=[2, 3, 1, 2]).run()
    assert_close(got, [windows.mean((6, 7, 8, 9))])


def test_dilated_same_padding_keeps_the_size():
    x = f32([[[1, 2, 3, 4, 5]]])
    case = node("AveragePool", x, kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER")
    assert_close(case.run(), [f32([[[2, 3, 3, 3, 4]]])])


def test_maxima_keep_nan_and_minus_infinity():
    x = f32([[[1, np.nan, np.nan, 2, -np.inf, -np.inf]]])
    got = node("MaxPool", x, outputs=2, kernel_shape=[2], strides=[2]).run()
    assert_close(got, [f32([[[np.nan, np.nan, -np.inf]]]), i64([[[1, 2, 4]]])])
    assert_close(node("GlobalMaxPool", x.reshape(1, 3, 2)).run(), [got[0].reshape(1, 3, 1)])


def test_max_unpool_undoes_max_pool():
    x = normal(np.random.default_rng(0), 2, 3, 9, 11)
    g, window = Graph(), {"kernel_shape": [2, 2], "strides": [2, 2]}
    odd = g.MaxPool(g.input(x), outputs=2, **window)
    even = g.MaxPool(g.input(x[:, :, :8, :10]), outputs=2, **window)
    case = g.case(g.MaxUnpool(*odd, i64(x.shape), **window), g.MaxUnpool(*even, **window))
    unpooled, _ = case.check()
    assert np.array_equal(unpooled[unpooled != 0], x[unpooled != 0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(2, 3, 5), (3, 70, 33, 31), (1, 2, 3, 4, 5)])
def test_global_pooling(shape, dtype):
    values, axes = normal(np.random.default_rng(0), *shape, dtype=dtype), range(2, len(shape))
    g = Graph()
    x = g.input(values)
    got = g.case(g.GlobalAveragePool(x), g.GlobalMaxPool(x), g.GlobalLpPool(x, p=3)).run()
    over = {"axis": tuple(axes), "keepdims": True}
    want = [values.mean(**over), values.max(**over), np.cbrt((abs(values) ** 3).sum(**over))]
    assert_close(got, want)


def log_softmax(x, axis):
    shifted = x.astype(np.float64) - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1,), (5, 37, 301), (2, 100_003), (100_003, 2)])
def test_softmax_along_every_axis(shape, dtype):
    values = 4 * normal(np.random.default_rng(0), *shape, dtype=dtype) - 1000
    g, outputs, want = Graph(), [], []
    x = g.input(values)
    for axis in range(-len(shape), 0):
        outputs += [g.Softmax(x, axis=axis), g.LogSoftmax(x, axis=axis)]
        want += [np.exp(log_softmax(values, axis)), log_softmax(values, axis)]
    assert_close(g.case(*outputs).run(), [w.astype(dtype) for w in want])


def test_softmax_of_special_values():
    x = f32([[0, -np.inf, 0], [-np.inf] * 3, [1, np.nan, 2], [3e38, -3e38, 0]])
    want = f32([[0.5, 0, 0.5], [np.nan] * 3, [np.nan] * 3, [1, 0, 0]])
    assert_close(node("Softmax", x).run(), [want], 0, 0)
    assert_close(node("Softmax", x.T.copy(), axis=0).run(), [want.T], 0, 0)


def standardized(x, axes, epsilon=1e-5):
    x = x.astype(np.float64)
    variance = x.var(axes, keepdims=True) + np.float32(epsilon)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(variance)


def far_from_zero(rng, shape, dtype):
    """Values whose variance is lost if it comes from the mean of their squares in fp32."""
    return 3000 + normal(rng, *shape, dtype=dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(300, 130), (3, 6, 17), (4, 12, 37, 41)])
def test_batch_normalization(shape, dtype):
    rng = np.random.default_rng(0)
    x, axes = far_from_zero(rng, shape, dtype), (0, *range(2, len(shape)))
    scale, bias, mean, variance = parameters = abs(normal(rng, 4, shape[1], dtype=dtype))
    node("BatchNormalization", x - 3000, *parameters, epsilon=0.125).check()

    case = node("BatchNormalization", x, *parameters, outputs=3, training_mode=1, momentum=0.75)
    want = [
        (standardized(x, axes).swapaxes(1, -1) * scale + bias).swapaxes(1, -1),
        0.75 * mean + 0.25 * x.mean(axes, np.float64),
        0.75 * variance + 0.25 * x.var(axes, np.float64),
    ]
    assert_close(case.run(), [w.astype(dtype) for w in want])


# The mean may be summed in fp32, as stash_type allows, and so be off by a few of its last places.
@pytest.mark.parametrize(
    ("dtype", "center", "atol"),
    [
        (np.float32, 1, None),
        (np.float64, 3000, None),
        (np.float32, 3000, 4 * np.spacing(f32(3000))),
    ],
)
def test_normalization_in_groups(dtype, center, atol):
    rng = np.random.default_rng(0)
    x = center + normal(rng, 3, 12, 37, 41, dtype=dtype)
    scale, bias = rng.uniform(-1, 1, (2, 12)).astype(dtype)
    g = Graph()
    operands = g.input(x), scale, bias
    outputs = [g.GroupNormalization(*operands, num_groups=groups) for groups in (1, 4)]
    case = g.case(*outputs, g.InstanceNormalization(*operands))
    want = [standardized(x.reshape(3, groups, -1), 2).reshape(x.shape) for groups in (1, 4, 12)]
    want = [(w * scale[:, None, None] + bias[:, None, None]).astype(dtype) for w in want]
    assert_close(case.run(), want, atol=atol)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("axis", "scale_shape", "bias_shape"),
    [(-1, (771,), (771,)), (1, (771,), (19, 1)), (2, (3, 1, 771), ()), (0, (3, 19, 771), None)],
)
def test_layer_and_rms_normalization(axis, scale_shape, bias_shape, dtype):
    rng = np.random.default_rng(0)
    x, axes = far_from_zero(rng, (3, 19, 771), dtype), tuple(range(axis % 3, 3))
    scale = normal(rng, *scale_shape, dtype=dtype)
    bias = None if bias_shape is None else normal(rng, *bias_shape, dtype=dtype)
    want = [
        (standardized(x, axes) * scale + (0 if bias is None else bias)).astype(dtype),
        f32(x.mean(axes, np.float64, keepdims=True)),
        f32((x.var(axes, np.float64, keepdims=True) + 1e-5) ** -0.5),
    ]
    assert_close(node("LayerNormalization", x, scale, bias, outputs=3, axis=axis).run(), want)

    root = np.sqrt((x.astype(np.float64) ** 2).mean(axes, keepdims=True) + 0.5)
    got = node("RMSNormalization", x, scale, axis=axis, epsilon=0.5).run()
    assert_close(got, [(x / root * scale).astype(dtype)])


def test_operands_of_different_precisions():
    rng = np.random.default_rng(0)
    x, scale = normal(rng, 5, 8), normal(rng, 8, dtype=np.float64)
    want = x / np.sqrt((x.astype(np.float64) ** 2).mean(1, keepdims=True) + 0.5) * scale
    assert_close(node("RMSNormalization", x, scale, epsilon=0.5).run(), [want])
    one = np.ones(8, np.float16)
    got = node("BatchNormalization", x, scale, scale, one, one, epsilon=3.0).run()
    assert_close(got, [f32((x - 1) / 2 * scale + scale)])


def test_normalizations_without_parameters():
    values = normal(np.random.default_rng(0), 3, 21, 19, 23)
    values[0, :, 0] = 0
    g = Graph()
    x = g.input(values)
    g.case(
        *(g.LpNormalization(x, axis=axis, p=p) for axis in (0, 1, -1) for p in (1, 2)),
        g.LRN(x, size=5, alpha=0.3),
        g.LRN(x, size=31, alpha=0.3, beta=0.4, bias=2.0),
    ).check()


def test_lrn_of_even_size_looks_further_ahead():
    got = node("LRN", f32([[1, 2, 3]]), size=2, alpha=2.0, beta=1.0, bias=0.0).run()
    assert_close(got, [f32([[1 / 5, 2 / 13, 3 / 9]])])


@pytest.mark.parametrize("axes", [(0, 2, 3), (1,), (-1, 1), (0, 1, 2, 3)])
def test_mean_variance_normalization(axes):
    x = far_from_zero(np.random.default_rng(0), (3, 21, 19, 23), np.float32)
    got = node("MeanVarianceNormalization", x, axes=axes).run()
    assert_close(got, [f32(standardized(x, axes, 0))])


def test_mean_variance_normalization_adds_epsilon_to_the_deviation(rng):
    x = normal(rng, 2, 3, 4, 5)
    node("MeanVarianceNormalization", x, epsilon=0.5, opset=NEWEST_OPSET).check("reference")


def test_average_pool_does_not_count_the_overhang_as_padding():
    """As in PyTorch and onnxruntime. The reference of onnx 1.24 gives 2.5 for the last window."""
    window = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    got = node("AveragePool", f32([[[1, 2, 3, 4, 5]]]), **window).check()
    assert_close(got, [f32([[[1.5, 3.5, 5]]])])


@pytest.mark.parametrize("label_type", [np.int32, np.int64])
@pytest.mark.parametrize("shape", [(67, 1001), (3, 7, 19, 23)])
def test_losses(shape, label_type):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, shape[1], (shape[0], *shape[2:])).astype(label_type)
    g, outputs = Graph(), []
    x, weights = g.input(3 * normal(rng, *shape)), abs(normal(rng, shape[1]))
    plain, masked = g.input(labels), g.input(np.where(labels % 3 == 0, -100, labels))
    for reduction in ("none", "sum", "mean"):
        for operands, options in (((plain,), {}), ((masked, weights), {"ignore_index": -100})):
            options = {**options, "reduction": reduction}
            loss, logs = g.SoftmaxCrossEntropyLoss(x, *operands, outputs=2, **options)
            outputs += [loss, logs, g.SoftmaxCrossEntropyLoss(x, *operands, **options)]
            outputs += [g.NegativeLogLikelihoodLoss(logs, *operands, **options)]
    g.case(*outputs).check("reference")


def ones(*shape):
    return np.ones(shape, np.float32)


def test_empty_batches():
    g = Graph()
    x, channel, labels = g.input(ones(0, 4, 6)), ones(4), np.ones((0, 6), np.int64)
    got = g.case(
        g.MaxPool(x, kernel_shape=[2]),
        g.GlobalAveragePool(x),
        g.Softmax(x),
        g.InstanceNormalization(x, channel, channel),
        g.LayerNormalization(x, ones(6)),
        g.SoftmaxCrossEntropyLoss(x, labels, reduction="sum"),
    ).run()
    assert_close(got, [ones(0, 4, 5), ones(0, 4, 1), *[ones(0, 4, 6)] * 3, f32(0)])


IMAGE = ones(1, 4, 5, 5)
BAD = [
    ("'kernel_shape' is missing", "MaxPool", [IMAGE], {}),
    ("at least 3 dimensions", "MaxPool", [ones(4, 4)], {"kernel_shape": [2]}),
    ("rank of the spatial", "AveragePool", [IMAGE], {"kernel_shape": [2]}),
    ("spans 9 elements", "MaxPool", [IMAGE], {"kernel_shape": [2, 9]}),
    ("kernel dimension must be", "LpPool", [IMAGE], {"kernel_shape": [2, 2**62]}),
    ("strides must be between", "MaxPool", [IMAGE], {"kernel_shape": [2, 2], "strides": [1, 0]}),
    ("pads must have 4", "MaxPool", [IMAGE], {"kernel_shape": [2, 2], "pads": [1, 1]}),
    ("auto_pad", "MaxPool", [IMAGE], {"kernel_shape": [2, 2], "auto_pad": "SAME"}),
    ("p must be positive", "GlobalLpPool", [IMAGE], {"p": 0}),
    ("index 2 is out", "MaxUnpool", [ones(1, 1, 1), i64([[[2]]])], {"kernel_shape": [2]}),
    ("I must have shape", "MaxUnpool", [ones(1, 1, 2), i64([[[0]]])], {"kernel_shape": [2]}),
    (
        "must have the batch and the channels",
        "MaxUnpool",
        [ones(1, 1, 1), i64([[[0]]]), Const(i64([1, 2, 2]))],
        {"kernel_shape": [2]},
    ),
    ("axis 4 is out of range", "Softmax", [IMAGE], {"axis": 4}),
    ("variance must have shape [4]", "BatchNormalization", [IMAGE, *ones(3, 4), ones(5)], {}),
    ("only in training mode", "BatchNormalization", [IMAGE, *ones(4, 4)], {"outputs": 3}),
    ("into 3 groups", "GroupNormalization", [IMAGE, *ones(2, 4)], {"num_groups": 3}),
    ("must be positive", "GroupNormalization", [IMAGE, *ones(2, 4)], {"num_groups": 0}),
    ("does not broadcast", "LayerNormalization", [IMAGE, ones(4)], {}),
    ("p must be 1 or 2", "LpNormalization", [IMAGE], {"p": 3}),
    ("size must be positive", "LRN", [IMAGE], {"size": 0}),
    ("axis 2 is out of range", "MeanVarianceNormalization", [ones(2, 2)], {}),
    ("label 3 is out", "SoftmaxCrossEntropyLoss", [ones(2, 3), i64([0, 3])], {}),
    ("label -1 is out", "NegativeLogLikelihoodLoss", [ones(2, 3), i64([0, -1])], {}),
    ("labels must have shape [2]", "NegativeLogLikelihoodLoss", [ones(2, 3), i64([0])], {}),
]


@pytest.mark.parametrize(("words", "op_type", "operands", "attributes"), BAD)
def test_bad_input(words, op_type, operands, attributes):
    node(op_type, *operands, **attributes).fails(words)
