"""Resizing, sampling and detection operators, against onnxruntime and onnx.reference."""

import itertools

import numpy as np
import pytest

from support import Graph, assert_close, f32, i64, node, normal

THREADS = ["--threads", 3]
MAPPINGS = [
    "align_corners",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "asymmetric",
]
SIZES = [[2, 5, 70, 91], [2, 5, 11, 17], [2, 5, 1, 100], [2, 5, 37, 9]]
SCALES = [[1.0, 1.0, 2.0, 2.0], [1.0, 1.0, 0.7, 1.3], [1.0, 1.0, 0.25, 1.0]]


@pytest.mark.parametrize(
    "method",
    [
        *(
            {"nearest_mode": m}
            for m in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
        ),
        {"mode": "linear"},
        {"mode": "cubic"},
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic", "antialias": 1, "exclude_outside": 1},
    ],
    ids=str,
)
def test_resize(rng, method):
    g = Graph()
    x = g.input(normal(rng, 2, 5, 37, 50))
    outputs = [
        g.Resize(x, None, None, sizes, coordinate_transformation_mode=mapping, **method)
        for mapping, sizes in itertools.product(MAPPINGS, SIZES)
    ]
    outputs += [
        g.Resize(x, None, scales, coordinate_transformation_mode=mapping, **method)
        for mapping, scales in itertools.product(MAPPINGS, SCALES)
    ]
    g.case(*outputs).check(flags=THREADS, atol=5e-5)


def test_resize_breaks_ties_as_asked():
    x = np.arange(14, dtype=np.float32)
    for size, (mode, want) in itertools.product(
        [19, 39], [("round_prefer_floor", 6), ("round_prefer_ceil", 7)]
    ):
        (y,) = node("Resize", x, None, None, i64([size]), nearest_mode=mode).run()
        assert y[size // 2] == want


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.uint8, np.int32])
def test_resize_any_axes_of_any_type(rng, mode, dtype):
    x = rng.uniform(0, 255, (3, 2, 5)).astype(dtype)
    got = node("Resize", x, None, f32([2, 0.5, 4]), mode=mode).run()
    (want,) = node("Resize", x.astype(np.float64), None, f32([2, 0.5, 4]), mode=mode).reference()
    if np.issubdtype(dtype, np.integer):
        want = np.clip(np.rint(want), np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert_close(got, [want.astype(dtype)])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_crops_and_keeps_aspect(rng, mode):
    g = Graph()
    x = g.input(normal(rng, 1, 1, 150, 201))
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    outputs = [
        g.Resize(x, roi, None, [170, 300], axes=[2, 3], mode=mode, **crop)
        for roi in ([0.1, 0.2, 0.7, 0.9], [-0.3, 1.2, 0.6, -0.1], [2.0, 0.0, 3.0, 1.0])
    ]
    outputs += [
        g.Resize(x, None, None, [90, 70], axes=[3, 2], mode=mode, keep_aspect_ratio_policy=policy)
        for policy in ("not_larger", "not_smaller")
    ]
    g.case(*outputs).check(flags=THREADS, atol=5e-5)


@pytest.mark.parametrize("plane", [(13, 29), (5, 6, 7)])
def test_grid_sample(rng, plane):
    g = Graph()
    x = g.input(normal(rng, 2, 3, *plane))
    grid = g.input(2 * normal(rng, 2, *[31, 23, 2][: len(plane)], len(plane)))
    modes = ["linear", "nearest", "cubic"] if len(plane) == 2 else ["linear", "nearest"]
    settings = itertools.product(modes, ["zeros", "border", "reflection"], [0, 1])
    outputs = [
        g.GridSample(x, grid, mode=m, padding_mode=p, align_corners=a) for m, p, a in settings
    ]
    g.case(*outputs).check(flags=THREADS, atol=5e-5)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample_far_outside(mode):
    x, grid = f32([[[np.inf, 2, 3]]]), f32([[[1e30], [-np.inf], [np.nan]]])
    assert_close(node("GridSample", x, grid, mode=mode).run(), [f32([[[0, 0, np.nan]]])])
    mirrored = node("GridSample", f32([[[5]]]), grid, mode=mode, padding_mode="reflection")
    assert_close(mirrored.run(), [f32([[[5, np.nan, np.nan]]])])


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("size", [[3, 1, 67, 130], [2, 4, 5, 6, 7]])
def test_affine_grid(rng, size, align_corners):
    theta = normal(rng, size[0], len(size) - 2, len(size) - 1)
    node("AffineGrid", theta, i64(size), align_corners=align_corners).check(flags=THREADS)


def regions(rng, count):
    """Some reach outside a 30 by 40 image when halved."""
    corner = rng.uniform(-15, 70, (count, 2))
    return f32(np.hstack([corner, corner + rng.uniform(0.1, 50, (count, 2))]))


def test_roi_pooling(rng):
    g = Graph(opset=21)  # onnxruntime has no later kernels for these
    x = g.input(normal(rng, 2, 5, 30, 40))
    rois, images = regions(rng, 41), rng.integers(0, 2, 41)
    outputs = [
        g.RoiAlign(
            *(x, rois, images),
            mode=mode,
            sampling_ratio=ratio,
            coordinate_transformation_mode=mapping,
            output_height=7,
            output_width=5,
            spatial_scale=0.5,
        )
        for mode, ratio, mapping in itertools.product(
            ["avg", "max"], [0, 2], ["half_pixel", "output_half_pixel"]
        )
    ]
    indexed = f32(np.hstack([images[:, None], rois]))
    outputs.append(g.MaxRoiPool(x, indexed, pooled_shape=[3, 4], spatial_scale=0.5))
    g.case(*outputs).check(flags=THREADS)


@pytest.mark.parametrize("center_point_box", [0, 1])
def test_non_max_suppression(rng, center_point_box):
    g = Graph()
    boxes = g.input(np.abs(regions(rng, 6000)).reshape(2, 3000, 4))
    scores = g.input(normal(rng, 2, 7, 3000).round(1))
    limits = [([50], [0.5], [0.3]), ([2**62], [0.1]), ([5], [1.0], [99.0]), ([5],), ()]
    outputs = [
        g.NonMaxSuppression(boxes, scores, *limit, center_point_box=center_point_box)
        for limit in limits
    ]
    g.case(*outputs).check(flags=THREADS)


def test_deform_conv(rng):
    x, w = normal(rng, 2, 6, 5, 6), normal(rng, 4, 3, 2, 3)
    offset, mask = 2 * normal(rng, 2, 36, 3, 4), normal(rng, 2, 18, 3, 4)
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 2]}
    bias = normal(rng, 4)
    node("DeformConv", x, w, offset, bias, mask, group=2, offset_group=3, **window).check(
        "reference"
    )


@pytest.mark.parametrize("plane", [(300,), (19, 23), (6, 7, 8)])
def test_deform_conv_by_whole_steps_is_a_shifted_conv(rng, plane):
    rank = len(plane)
    x, w = normal(rng, 2, 8, *plane), normal(rng, 6, 4, *[3] * rank)
    offset = np.ones((2, rank * 3**rank, *plane), np.float32)
    got = node("DeformConv", x, w, offset, group=2, pads=[1] * 2 * rank).run(*THREADS)
    assert_close(got, node("Conv", x, w, group=2, pads=[0] * rank + [2] * rank).onnxruntime())


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_col2im(rng, rank):
    image, block = i64([13, 8, 9][:rank]), i64([3, 2, 4][:rank])
    strides, dilations, pads = i64([2, 1, 3][:rank]), i64([1, 3, 2][:rank]), i64([2, 0, 1][:rank])
    positions = (image + pads + 1 - dilations * (block - 1) - 1) // strides + 1
    columns = normal(rng, 2, 5 * block.prod(), positions.prod())
    window = {"strides": strides, "dilations": dilations, "pads": [*pads, *[1] * rank]}
    # In three dimensions onnxruntime departs from the reference on these settings.
    node("Col2Im", columns, image, block, **window).check("reference", flags=THREADS)


X = np.zeros((1, 2, 4, 4), np.float32)
BOX = f32([[0, 0, 2, 2]])
BAD_NODES = [
    ("exactly one of 'scales' and 'sizes'", "Resize", [X], {}),
    ("'scales' must have 4 elements", "Resize", [X, None, f32([2, 2])], {}),
    ("positive and finite", "Resize", [X, None, f32([1, 1, np.nan, 1])], {}),
    ("too large", "Resize", [X, None, f32([1, 1, 1e30, 1])], {}),
    ("cannot resize empty axis 0", "Resize", [X[:0], None, None, i64([1, 2, 4, 4])], {}),
    ("cannot be 'area'", "Resize", [X, None, f32([1, 1, 2, 2])], {"mode": "area"}),
    ("does not fit", "GridSample", [X, X], {}),
    ("empty input", "GridSample", [X[..., :0], X[..., :2]], {}),
    ("'theta' must have shape [1, 2, 3]", "AffineGrid", [X[0], i64([1, 1, 4, 4])], {}),
    ("batch index 1 is out of range for 1", "RoiAlign", [X, BOX, i64([1])], {}),
    ("not finite", "RoiAlign", [X, BOX + np.inf, i64([0])], {}),
    ("samples along one side", "RoiAlign", [X, BOX * 1e30, i64([0])], {}),
    ("must be positive", "RoiAlign", [X, BOX, i64([0])], {"output_width": 0}),
    ("batch index -1", "MaxRoiPool", [X, f32([[-1, 0, 0, 2, 2]])], {"pooled_shape": [1, 1]}),
    ("'boxes' must have shape [2, 4, 4]", "NonMaxSuppression", [BOX[None], X[0]], {}),
    ("between 0 and 1", "NonMaxSuppression", [X[0], X[0], i64([1]), f32([2])], {}),
    ("'offset' must have shape [1, 32, 1, 1]", "DeformConv", [X, X, X], {}),
    ("0 offset groups", "DeformConv", [X, X, X], {"offset_group": 0}),
    ("does not hold 9 blocks", "Col2Im", [X[0], i64([4, 4]), i64([2, 2])], {}),
    ("int64", "Col2Im", [i64(X[0]), i64([3, 3]), i64([2, 2])], {}),
]


@pytest.mark.parametrize(("words", "op_type", "operands", "attributes"), BAD_NODES)
def test_bad_input_is_refused(words, op_type, operands, attributes):
    node(op_type, *operands, **attributes).fails(words)
