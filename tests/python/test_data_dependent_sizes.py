"""Sizes that depend on the data inside a model, and end in fixed ones, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto

import qfuse
from onnx_builder import Builder, assert_matches, run_onnxruntime


def check(model, feeds, regions=1):
    loaded = qfuse.load(model)
    for feed in feeds:
        assert_matches(loaded.run(feed), run_onnxruntime(model, feed))
    steps = loaded.plan(feeds[0])
    assert [step.op for step in steps].count("dynamic") == regions
    return steps


def ranks_of_kept_boxes(g, boxes, scores, *limits, **attributes):
    """Each box's place in the selection, counted from 1, or 0 if it was dropped."""
    selected = g.NonMaxSuppression(boxes, scores, *limits, **attributes)
    ranks = g.Range(1, g.Add(g.Gather(g.Shape(selected), 0), 1), 1)
    return g.ScatterND(g.ConstantOfShape(g.Shape(scores)), selected, g.Cast(ranks, to=TensorProto.FLOAT))


@pytest.mark.parametrize(
    ("limits", "by_centre"),
    [((), 0), (([7],), 0), (([500], [0.4]), 0), (([500], [0.2], [0.3]), 1), (([9], [0.5], [99.0]), 0)],
)
def test_non_max_suppression(limits, by_centre):
    g = Builder()
    boxes, scores = g.Abs(g.input(["n", "k", 4])), g.Round(g.Mul(g.input(["n", 3, "k"]), 8.0))
    model = g.model(ranks_of_kept_boxes(g, boxes, scores, *limits, center_point_box=by_centre))
    check(model, [g.feeds(n=2, k=300), g.feeds(n=1, k=1), g.feeds(n=5, k=2500)])


def sum_of_positives(g, x):
    return g.ReduceSum(g.GatherND(x, g.Transpose(g.NonZero(g.Relu(x)))), keepdims=0)


def test_layers_around_a_region_stay_fused():
    g = Builder()
    x = g.input([1, 4, "h", 6])
    places = g.Transpose(g.NonZero(g.Relu(g.conv(x, 4, 4))))
    beside = g.Relu(g.conv(x, 4, 4))
    y = g.ScatterND(beside, places, g.GatherND(x, places))
    steps = check(g.model(g.Relu(g.conv(y, 4, 4))), [g.feeds(h=5), g.feeds(h=2)])
    assert [step.op for step in steps if "conv-activation" in step.fusions] == ["conv"] * 3
    (region,) = (step for step in steps if step.op == "dynamic")
    assert [name.rstrip("0123456789") for name in region.nodes] == ["nonzero", "transpose", "gathernd", "scatternd"]


def test_a_fixed_result_may_feed_its_own_region_and_be_an_output():
    g = Builder()
    x = g.input([40])
    head = g.Slice(x, [0], g.Add(g.ArgMax(x), 1))
    mean = g.ReduceMean(head)
    check(g.model(mean, g.ReduceMax(g.Sub(head, g.Tanh(mean)))), [g.feeds(), g.feeds()])


def test_a_size_without_a_formula_can_end_a_region():
    g = Builder()
    x = g.Slice(g.input(["n"]), [3], [2**62])
    model = g.model(
        g.ScatterND(x, g.Transpose(g.NonZero(g.Relu(x))), g.Neg(g.Gather(x, g.Squeeze(g.NonZero(g.Relu(x)), [0]))))
    )
    check(model, [g.feeds(n=20), g.feeds(n=9)])


def test_regions_in_a_row():
    g = Builder()
    x = g.input([5, 6])
    for _ in range(30):
        x = g.Sin(g.Add(x, g.Div(sum_of_positives(g, x), 100.0)))
    check(g.model(x), [g.feeds()], regions=30)


def test_sizes_that_a_plan_knows_make_no_region():
    g = Builder()
    x = g.input(["n", 6])
    half = g.Cast(g.Mul(g.Cast(g.Shape(x, end=1), to=TensorProto.FLOAT), 0.5), to=TensorProto.INT64)
    check(g.model(g.ReduceSum(g.Slice(x, [0], half), [0])), [g.feeds(n=8), g.feeds(n=5)], regions=0)


def test_an_output_of_such_a_size_is_refused():
    g = Builder()
    x = g.input([9])
    model = g.model(sum_of_positives(g, x), g.Neg(g.NonZero(x, name="places")))
    with pytest.raises(qfuse.Error, match=r"'places'.*depends on the data"):
        qfuse.load(model).run(g.feeds())


def test_an_error_inside_a_region_names_its_node():
    g = Builder()
    model = g.model(g.ReduceSum(g.Gather(g.weights(2), g.NonZero(g.input([9])), name="lookup")))
    with pytest.raises(qfuse.Error, match=r"'lookup'.*out of range"):
        qfuse.load(model).run({"x": np.ones(9, np.float32)})
