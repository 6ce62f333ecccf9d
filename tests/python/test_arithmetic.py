"""Arithmetic on two tensors runs as one vector step, on floats and on bytes, however they broadcast."""

import itertools

import numpy as np
import pytest

from onnx_builder import Builder
from plans import check, only, operations, reorders
from qdq_builder import QdqBuilder, assert_same

IMAGE = [2, 11, 5, 9]
PAIRS = [
    (IMAGE, IMAGE),
    (IMAGE, [2, 11, 1, 1]),
    (IMAGE, [11, 1, 1]),
    (IMAGE, [2, 1, 5, 9]),
    (IMAGE, [9]),
    (IMAGE, []),
    ([2, 1, 5, 1], [11, 1, 9]),
    ([3, 7001], [3, 1]),
    ([5, 301, 37], [5, 1, 37]),
]


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Min", "Max"])
@pytest.mark.parametrize("shapes", PAIRS, ids=str)
def test_floats(shapes, op):
    g = Builder()
    a, b = (g.input(shape) for shape in shapes)
    feeds = g.feeds()
    feeds[a].flat[3] = np.nan
    steps = check(g.model(g.Abs(g.node(op, a, b)), g.node(op, b, a)), feeds, compare=assert_same)
    assert [(step.op, step.kernel.split(":")[0]) for step in steps] == [(op.lower(), "pointwise")] * 2


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul"])
@pytest.mark.parametrize("shapes", PAIRS[:7], ids=str)
@pytest.mark.parametrize("signs", list(itertools.product([np.uint8, np.int8], repeat=2)), ids=["uu", "us", "su", "ss"])
def test_bytes(signs, shapes, op):
    g = QdqBuilder()
    a, b = (
        g.rounded(g.input(shape), g.random.uniform(0.02, 0.03), dtype=sign)
        for shape, sign in zip(shapes, signs, strict=True)
    )
    outputs = g.rounded(g.Relu(g.node(op, a, b)), 0.017, dtype=signs[0]), g.node(op, b, a)
    steps = check(g.model(*outputs), g.feeds(), compare=assert_same)
    assert [(step.op, step.dtype) for step in steps[2:]] == [(op.lower(), "int8")] * 2


@pytest.mark.parametrize("first", [False, True])
def test_an_activation_on_either_side_joins_the_add(first):
    g = Builder()
    a, b = g.Relu(g.input(IMAGE)), g.input([11, 1, 1])
    assert len(check(g.model(g.Add(a, b) if first else g.Add(b, a)), g.feeds())) == 1


@pytest.mark.parametrize("int8", [False, True], ids=["f32", "int8"])
@pytest.mark.parametrize("batch", [1, 3])
def test_a_squeeze_and_excite_gate_keeps_the_order(batch, int8):
    g = QdqBuilder()
    conv, rounded = (g.int8_conv, g.rounded) if int8 else (g.conv, lambda x: x)
    y = rounded(conv(rounded(g.input(["batch", 1, 4, 8])), 1, 24))
    gate = rounded(g.HardSigmoid(conv(rounded(g.GlobalAveragePool(y)), 24, 24), alpha=0.25))
    steps = check(g.model(conv(rounded(g.Mul(gate, y)), 24, 1)), g.feeds(batch=batch))
    assert (only(steps, "mul").dtype, reorders(steps)) == ("int8" if int8 else "f32", 0)


def test_a_gate_is_computed_before_it_is_spread():
    g = Builder()
    y = g.Mul(g.Sigmoid(g.input([2, 11, 1, 1])), g.input(IMAGE))
    assert operations(check(g.model(y), g.feeds())) == ["sigmoid", "mul"]


@pytest.mark.parametrize("height", [5, 1])
def test_sizes_that_only_the_plan_knows_and_a_crop_that_is_read_in_place(height):
    g = Builder()
    lateral = g.conv(g.input([1, 1, "height", 6]), 1, 8)
    cropped = g.Slice(g.conv(g.input([1, 1, "more", 8]), 1, 8), [0, 1], [5, 7], [2, 3])
    y = g.Add(lateral, cropped)
    y = g.Add(g.conv(y, 8, 8), g.MaxPool(y, kernel_shape=[1, 1]))
    steps = check(g.model(g.conv(y, 8, 1)), g.feeds(height=height, more=6))
    assert only(steps, "add").kernel.startswith("pointwise")
    assert reorders(steps) == 0


@pytest.mark.parametrize("rounded", ["before", "behind"])
def test_an_upsampled_shortcut_stays_on_bytes(rounded):
    g = QdqBuilder()
    y = g.int8_conv(g.rounded(g.input([1, 4, 3, 5])), 4, 8)
    y = g.Resize(g.rounded(y) if rounded == "before" else y, None, [1.0, 1.0, 2.0, 2.0], mode="nearest")
    y = g.Add(g.rounded(y) if rounded == "behind" else y, g.rounded(g.input([1, 8, 6, 10])))
    steps = check(g.model(y), g.feeds(), compare=assert_same)
    assert [step.dtype for step in steps if step.op in ("conv", "resize", "add")] == ["int8"] * 3
    assert "dequantize" not in operations(steps)


def test_operands_in_other_orders_and_with_gaps():
    g = Builder()
    a = g.Transpose(g.input([9, 5, 11, 2]))
    b = g.Slice(g.input([11, 5, 18]), [17], [0], [2], [-2])
    column = g.Slice(g.input([2, 11, 5, 3]), [1], [2], [3])
    outputs = (
        g.Sub(a, b),
        g.Mul(b, column),
        g.Sub(column, g.Abs(column)),
        g.Div(g.weights(5, 9), a),
        g.Add(g.Expand(column, IMAGE), a),
    )
    steps = check(g.model(*outputs), g.feeds(), compare=assert_same)
    assert not any(step.kernel == "plain" for step in steps)


@pytest.mark.parametrize("constant", [(3, 1, 1, 1), (7, 1), (5,)])
def test_constants_along_any_axis_of_one_strided_channel(constant):
    g = QdqBuilder()
    layer = g.rounded(g.int8_conv(g.rounded(g.input([3, 4, 7, 5])), 4, 2))
    shifted = g.Add(g.Slice(layer, [1], [2], [1]), g.fractions(*constant, scale=1))
    check(g.model(g.int8_conv(g.rounded(shifted, 1 / 16), 1, 3)), g.feeds(), compare=assert_same)
