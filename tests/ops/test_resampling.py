import numpy as np
from nn_cases import assert_refused, combinations, each, normal, run_op
from oracle import assert_op_matches, load, one_node_model

import flowgraph as fg

X = normal(2, 3, 7, 10)
NOTHING = np.float32([])
COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
FILTERS = [
    *combinations(nearest_mode=["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    *combinations(mode=["linear", "cubic"], antialias=[0, 1]),
    {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
]


@each("attributes", FILTERS)
@each("coordinates", COORDINATES)
def test_resize(attributes, coordinates):
    options = {"opset": 19, "coordinate_transformation_mode": coordinates, "atol": 2e-5, **attributes}
    assert_op_matches("Resize", [X, None, np.float32([1, 1, 1.7, 0.7])], constants=[2], **options)
    assert_op_matches("Resize", [X, None, None, np.array([2, 3, 3, 15])], **options)


@each("policy", ["stretch", "not_larger", "not_smaller"])
def test_resize_of_some_axes(policy):
    options = {"axes": [3, 2], "keep_aspect_ratio_policy": policy, "mode": "linear", "constants": [3]}
    assert_op_matches("Resize", [X, None, None, np.array([6, 9])], opset=18, atol=1e-5, **options)


@each("mode", ["nearest", "linear", "cubic"])
def test_crop_and_resize(mode):
    inputs = [X, np.float32([0, 0, 0.2, -0.3, 1, 1, 1.3, 0.8]), NOTHING, np.array([2, 3, 5, 6])]
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    assert_op_matches("Resize", inputs, opset=11, mode=mode, atol=1e-5, **options)


@each("mode", ["nearest", "linear"])
def test_older_forms(mode):
    scales, options = np.float32([1, 1, 2, 1.7]), {"mode": mode, "atol": 1e-5}
    assert_op_matches("Upsample", [X], opset=7, scales=scales.tolist(), **options)
    assert_op_matches("Upsample", [X, scales], opset=9, **options)
    assert_op_matches("Resize", [X, np.float32([1, 1, 1.7, 0.6])], opset=10, **options)


@each("producer", ["pytorch", "tf2onnx"])
def test_opset_10_rounds_as_its_exporter_means(producer):
    model, feeds = one_node_model("Resize", [np.arange(10), np.float32([0.6])], opset=10)
    model.producer_name = producer
    assert fg.Session(load(model)).run(None, feeds)[0].tolist() == [0, 1, 3, 5, 6, 8]


# The pixel that output i takes, in whole numbers.
NEAREST = {
    ("asymmetric", "floor"): lambda i, old, new: i * old // new,
    ("asymmetric", "ceil"): lambda i, old, new: -(-i * old // new),
    ("half_pixel", "round_prefer_ceil"): lambda i, old, new: (2 * i + 1) * old // (2 * new),
    ("half_pixel", "round_prefer_floor"): lambda i, old, new: ((2 * i + 1) * old - 1) // (2 * new),
    ("tf_half_pixel_for_nn", "floor"): lambda i, old, new: (2 * i + 1) * old // (2 * new),
    ("align_corners", "floor"): lambda i, old, new: i * (old - 1) // max(new - 1, 1),
}


@each("modes", NEAREST)
def test_nearest_pixels_are_exact(modes):
    b, options = fg.GraphBuilder(), dict(zip(["coordinate_transformation_mode", "nearest_mode"], modes))
    x, sizes, scales = (b.placeholder(*each) for each in [("x", "int64"), ("sizes", "int64"), ("scales", "float32")])
    results = [b.op("Resize", x, None, None, sizes, **options), b.op("Resize", x, None, scales, **options)]
    session = fg.Session(b.graph, "python")
    for old, new in [*((old, new) for old in range(1, 30) for new in range(1, 30)), (160_001, 44_101)]:
        expected = NEAREST[modes](np.arange(new), old, new).clip(0, old - 1)
        for result in session.run(results, [np.arange(old), [new], np.float32([new / old])]):
            assert result.tolist() == expected.tolist(), (old, new)


@each("case", [(14, 1 / 7, [0, 7]), (7, 0.6, [0, 1, 3, 5]), (2, 1.2, [0, 0]), (9, 1 / 3, [0, 3, 6])])
def test_scales_give_the_pixels_that_pytorch_takes(case, engine):
    (size, scale, expected), options = case, {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    assert run_op("Resize", [np.arange(size), None, np.float32([scale])], 19, engine, **options)[0].tolist() == expected


def test_interpolated_integers_are_rounded():
    """onnxruntime truncates them."""
    (y,) = run_op("Resize", [np.uint8([0, 1, 255, 255]), None, np.float32([2])], mode="linear")
    assert y.tolist() == [0, 0, 1, 64, 192, 255, 255, 255]
    assert (run_op("Resize", [np.full(7, 255, np.uint8), None, None, np.array([100])], mode="linear")[0] == 255).all()


def test_a_long_signal_is_interpolated_at_the_right_places():
    """In float32 a place near 300,000 would be off by up to 0.02."""
    x = np.float32(np.arange(300_000) % 2)
    (y,) = run_op("Resize", [x, None, None, np.array([70_001])], mode="linear")
    places = (np.arange(70_001) + 0.5) * 300_000 / 70_001 - 0.5
    np.testing.assert_allclose(y, np.interp(places, np.arange(300_000), x), atol=1e-6)


def test_resize_as_tensorflow_does():
    options = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    assert_op_matches("Resize", [X, NOTHING, np.float32([1, 1, 1.5, 0.6])], opset=11, **options)


@each("attributes", combinations(padding_mode=["zeros", "border", "reflection"], align_corners=[0, 1]))
@each("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, attributes):
    old_name = mode if mode == "nearest" else f"bi{mode}"
    assert_op_matches("GridSample", [X, normal(2, 5, 4, 2) * 2], opset=16, mode=old_name, atol=2e-5, **attributes)
    if mode != "cubic":
        inputs = [normal(2, 2, 3, 4, 5), normal(2, 3, 2, 4, 3)]
        assert_op_matches("GridSample", inputs, opset=20, mode=mode, atol=1e-5, **attributes)


@each("aligned", [0, 1])
def test_affine_grid(aligned):
    assert_op_matches("AffineGrid", [normal(2, 3, 4), np.array([2, 1, 2, 3, 4])], opset=20, align_corners=aligned)


BOXES = np.float32([[0, 0, 9, 6], [2.5, 1.2, 7.1, 5.9], [-4, -3, 22, 4], [3, 3, 3.2, 3.1], [30, 30, 35, 35]])


@each("attributes", combinations(opset=[10, 16], mode=["avg", "max"], sampling_ratio=[0, 2], spatial_scale=[1.0, 0.6]))
def test_roi_align(attributes):
    assert_op_matches("RoiAlign", [X, BOXES, np.array([0, 1, 1, 0, 1])], output_height=2, output_width=3, **attributes)


@each("scale", [1.0, 0.5])
def test_max_roi_pool(scale):
    rois = np.column_stack([np.float32([0, 1, 1, 0, 1]), BOXES])
    assert_op_matches("MaxRoiPool", [X, rois], opset=7, pooled_shape=[2, 3], spatial_scale=scale)


@each("attributes", combinations(opset=[10, 11], center_point_box=[0, 1]))
@each("given", [2, 3, 4, 5])
def test_non_max_suppression(attributes, given):
    inputs = [abs(normal(2, 40, 4)), normal(2, 3, 40).round(1), np.array([9]), np.float32([0.2]), np.float32([0.5])]
    assert_op_matches("NonMaxSuppression", inputs[:given], **attributes)


def test_bad_input_is_named():
    assert_refused("either scales or sizes", "Resize", [X])
    assert_refused("must be positive", "Resize", [X, None, np.float32([1, 1, 0, 1])], constants=[2])
    assert_refused("one of the 2 images", "RoiAlign", [X, BOXES[:1], np.array([-1])])
