"""The Resize operator against ONNX Runtime."""

import numpy as np
import pytest

import qfuse
from onnx_builder import Builder, assert_matches, run_onnxruntime

COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
TARGETS = [
    (None, [1.0, 1.0, 2.0, 3.0]),
    (None, [1.0, 1.0, 0.6, 1.7]),
    (None, None, [2, 3, 5, 29]),
    (None, None, [2, 3, 1, 4]),
]


def check(target, dtype=np.float32, **attributes):
    g = Builder()
    model = g.model(g.Resize(g.input([2, 3, 12, 17], dtype), *target, **attributes))
    feeds = g.feeds()
    assert_matches(qfuse.load(model).run(feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest(target, coordinates, rounding):
    check(target, np.uint8, coordinate_transformation_mode=coordinates, nearest_mode=rounding)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize(
    "attributes",
    [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1}],
)
def test_interpolation(target, coordinates, attributes):
    check(target, coordinate_transformation_mode=coordinates, **attributes)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("exclude_outside", [0, 1])
def test_antialias(target, mode, exclude_outside):
    check(target, mode=mode, antialias=1, exclude_outside=exclude_outside)


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_axes_and_aspect_ratio(policy):
    check((None, None, [9, 8]), mode="linear", axes=[3, 2], keep_aspect_ratio_policy=policy)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_region_that_reaches_outside(mode):
    region = [0.0, 0.0, 0.2, -0.3, 1.0, 1.0, 1.3, 0.7]
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    check((region, None, [2, 3, 7, 9]), mode=mode, **attributes)


def test_dynamic_sizes():
    g = Builder()
    model = g.model(g.Resize(g.input(["n", 3, "h", "w"]), None, [1.0, 1.0, 2.0, 0.5], mode="linear"))
    loaded = qfuse.load(model)
    for feeds in (g.feeds(n=1, h=5, w=9), g.feeds(n=2, h=8, w=4)):
        assert_matches(loaded.run(feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize(
    ("target", "attributes", "cause"),
    [
        ((None, [1.0, 2.0]), {"mode": "area"}, "mode must be one of"),
        ((None, [1.0, 0.0]), {}, "scales must be positive"),
        ((None, [2.0]), {}, "needs 2 scales or sizes"),
        ((), {}, "either scales or sizes"),
    ],
)
def test_refusals(target, attributes, cause):
    g = Builder()
    model = g.model(g.Resize(g.input([2, 3]), *target, **attributes))
    with pytest.raises(qfuse.Error, match=cause):
        qfuse.load(model)
