"""Sizes and ranks that depend on the data, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import qfuse
from control_builder import unchecked
from onnx_builder import Builder, assert_matches, run_onnxruntime


def check(model, feeds):
    loaded = qfuse.load(model)
    for feed in [*feeds, feeds[0]]:
        assert_matches(loaded.run(feed), run_onnxruntime(model, feed))
    return loaded.plan(feeds[0])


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
    assert {"nonzero", "gathernd", "scatternd"} <= {step.op for step in steps}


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
    check(g.model(x), [g.feeds()])


def test_sizes_that_a_plan_knows_split_nothing():
    g = Builder()
    x = g.input(["n", 6])
    half = g.Cast(g.Mul(g.Cast(g.Shape(x, end=1), to=TensorProto.FLOAT), 0.5), to=TensorProto.INT64)
    steps = check(g.model(g.ReduceSum(g.Slice(x, [0], half), [0])), [g.feeds(n=8), g.feeds(n=5)])
    assert [step.kernel for step in steps if step.op == "slice"] == ["view"]


def test_a_size_that_a_layer_computes_from_sizes():
    g = Builder()
    x = g.input(["n", 4])
    scores = g.Tanh(g.linear(g.Add(g.ConstantOfShape(g.Shape(x)), g.weights(4)), 4, 1))
    count = g.ReduceSum(g.Cast(g.Greater(scores, -2.0), to=TensorProto.INT64), [0], keepdims=0)
    check(g.model(g.Tile(x, g.Concat(count, [1], axis=0))), [g.feeds(n=2), g.feeds(n=3)])


def test_scales_computed_from_sizes_on_both_sides_of_a_split():
    g = Builder()
    x = g.input(["n", 4])
    rows = g.Gather(g.Concat(x, g.Abs(x), axis=0), g.Squeeze(g.NonZero(g.Relu(g.ReduceMax(x, [1], keepdims=0))), [0]))
    before, after = (g.Cast(g.Shape(value), to=TensorProto.FLOAT) for value in (x, rows))
    scales = g.Ceil(g.Mul(g.Div(g.Add(g.Mul(before, 2.0), after), after), 0.5))
    check(g.model(g.Resize(rows, None, scales)), [g.feeds(n=7), g.feeds(n=12)])


def test_outputs_of_such_sizes_own_their_elements():
    g = Builder()
    x = g.input([9])
    places = g.NonZero(g.Relu(x))
    model = g.model(places, g.Identity(places), g.Identity(x), g.Neg(places), sum_of_positives(g, x))
    feeds = g.feeds()
    check(model, [feeds, g.feeds(), {"x": -np.ones(9, np.float32)}])
    first, second, same, *_ = qfuse.load(model).run(feeds).values()
    assert not np.shares_memory(first, second)
    assert not np.shares_memory(same, feeds["x"])


def upsample_by_durations(g, x):
    """As a speech synthesizer does: the length of what the decoder reads is a sum of predicted durations."""
    length = g.Cast(g.ReduceSum(g.Ceil(g.Abs(g.conv(x, 4, 1))), keepdims=0), to=TensorProto.INT64)
    frames = g.Gather(x, g.Mod(g.Range(0, length, 1), 3), axis=3)
    return g.Add(g.conv(g.Relu(g.conv(frames, 4, 8, kernel=3)), 8, 4), frames)


def test_layers_behind_a_length_from_the_data_are_fused():
    g = Builder()
    model = g.model(upsample_by_durations(g, g.input([1, 4, 2, "n"])))
    steps = check(model, [g.feeds(n=n) for n in range(3, 25)])
    assert {"conv-activation", "conv-add"} <= {fusion for step in steps for fusion in step.fusions}


def test_layers_behind_a_length_from_the_data_are_quantized(tmp_path):
    g = Builder()
    x = g.input([1, 16, 4, 12])
    kept = g.Slice(x, [0], g.Add(g.ArgMax(g.Reshape(g.Slice(x, [0, 0], [1, 1], [1, 2]), [-1])), 1), [3])
    model = g.model(g.conv(g.Relu(g.conv(kept, 16, 16, kernel=3)), 16, 16))
    int8 = qfuse.quantize(model, [g.feeds() for _ in range(40)])
    assert int8.report.int8_share == 1
    int8.save(tmp_path / "int8.onnx")
    feeds = g.feeds()
    assert_matches(int8.run(feeds), run_onnxruntime(tmp_path / "int8.onnx", feeds), at_least=35)


def test_a_size_computed_in_one_region_decides_in_another():
    g = Builder()
    x = g.input(["n", "m"])
    rows = g.Gather(x, g.Squeeze(g.NonZero(g.Relu(g.ReduceSum(x, [1], keepdims=0))), [0]))
    shape = g.Concat([-1, 2], g.Div(g.Shape(x, start=1), 2), axis=0)
    check(g.model(g.Tanh(g.Reshape(rows, shape))), [g.feeds(n=9, m=4), g.feeds(n=12, m=6)])


@pytest.mark.parametrize(
    ("build", "lists"),
    [
        (lambda g, x, a: g.ReduceSum(x, a, keepdims=0), [[0], [1], [-1, 0], [], [3, 1, 2]]),
        (lambda g, x, a: g.Unsqueeze(x, a), [[0], [4], [1, 3]]),
        (lambda g, x, a: g.Squeeze(x, a), [[1], [-3]]),
        (lambda g, x, a: g.Reshape(x, a), [[24], [4, -1], [0, 2, 6], [6, -1]]),
        (lambda g, x, a: g.Expand(x, a), [[5, 1, 1], [2, 1, 1, 1, 1]]),
        (lambda g, x, a: g.Pad(x, a, mode="edge"), [[0, 1, 2, 0, 1, 0, 0, 3], [0] * 8]),
        (lambda g, x, a: g.Slice(x, [1], [3], a), [[0], [2], [-1]]),
        (lambda g, x, a: g.Tile(x, a), [[1, 2, 1, 3], [2, 1, 1, 1]]),
        (lambda g, x, a: g.Resize(x, None, None, a), [[2, 1, 6, 8], [2, 1, 2, 9]]),
        (lambda g, x, a: g.Add(g.ConstantOfShape(a), g.ReduceMax(x, keepdims=0)), [[3], [2, 5], []]),
    ],
)
def test_lists_fed_as_inputs(build, lists):
    g = Builder()
    length = len(lists[0]) if len(set(map(len, lists))) == 1 else "k"
    y = build(g, g.Relu(g.input([2, 1, 3, 4])), g.input([length], np.int64))
    model = g.model(g.Sigmoid(g.Mul(y, 0.5)))
    check(model, [{"x": g.array([2, 1, 3, 4]), "x1": np.array(each, np.int64)} for each in lists])


def test_more_axes_than_specializations_are_kept():
    g = Builder()
    model = g.model(g.ReduceMax(g.input([2, 3, 4, 5]), g.input([2], np.int64), keepdims=0))
    pairs = [(a, b) for a in range(4) for b in range(-4, 0) if a != b + 4]
    check(model, [{"x": g.array([2, 3, 4, 5]), "x1": np.array(pair)} for pair in pairs * 3])


def test_squeeze_without_axes_on_dynamic_sizes():
    g = Builder(opset=11)
    model = g.model(g.Softmax(g.Squeeze(g.Relu(g.input(["n", 3, "m", 2]))), axis=1))
    check(model, [g.feeds(n=n, m=m) for n, m in [(1, 1), (2, 1), (1, 4), (2, 4)]])


def test_an_input_of_unknown_rank(tmp_path):
    g = Builder()
    proto = g.proto(g.Relu(g.Add(g.MatMul(g.input([3]), g.weights(3, 5)), g.weights(5))))
    for port in (*proto.graph.input, *proto.graph.output):
        port.type.tensor_type.ClearField("shape")
    del proto.graph.value_info[:]
    feeds = [{"x": g.array(shape)} for shape in [(2, 3), (3,), (4, 2, 3), (7, 3)]]
    check(proto.SerializeToString(), feeds)
    model = qfuse.load(proto.SerializeToString())
    assert (model.inputs[0].shape, model.outputs[0].shape) == (None, None)
    with pytest.raises(qfuse.Error, match="matmul0"):
        model.run(g.array([2, 4]))
    model.save(tmp_path / "saved.onnx")
    assert not onnx.load(tmp_path / "saved.onnx").graph.input[0].type.tensor_type.HasField("shape")


def test_an_error_inside_a_region_names_its_node():
    g = Builder()
    model = g.model(g.ReduceSum(g.Gather(g.weights(2), g.NonZero(g.input([9])), name="lookup")))
    with pytest.raises(qfuse.Error, match=r"'lookup'.*out of range"):
        qfuse.load(model).run({"x": np.ones(9, np.float32)})


def test_tuples_of_indices_whose_length_only_a_run_tells():
    g = Builder()
    x = g.input([3, 4, 5])
    indices = g.input([2, "length"], np.int64)
    picked = g.Relu(g.GatherND(x, indices))
    model = g.model(g.Reshape(picked, [-1]), g.ScatterND(x, indices, picked))
    feeds = g.feeds(length=1)
    check(model, [feeds | {indices: np.array([[2, 1, 4], [0, 3, 1]])[:, :length].copy()} for length in (1, 3, 2)])


def test_a_norm_along_the_last_axes_needs_no_rank():
    g = Builder(opset=23)
    x = g.Squeeze(g.input(["n", 3, 4]))
    model = unchecked(g, g.RMSNormalization(x, g.positive(3, 4), axis=-2))
    check(model, [g.feeds(n=1), g.feeds(n=2)])
