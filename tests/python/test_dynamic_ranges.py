"""Data whose range each run finds for itself is multiplied in INT8."""

import numpy as np
import pytest

import qfuse
from chains import residual_tail
from onnx_builder import assert_matches, run_onnxruntime
from plans import check, only, operations, reorders
from qdq_builder import QdqBuilder, assert_same, within_a_step


def kinds(steps):
    return [(step.op, step.dtype) for step in steps if step.macs]


@pytest.mark.parametrize("per_channel", [True, False])
@pytest.mark.parametrize(("channels", "group"), [(3, 1), (12, 1), (12, 4), (12, 12)])
def test_one_plan_serves_every_range(channels, group, per_channel):
    g = QdqBuilder(exact=False)
    y = g.int8_conv(
        g.rounded_to_its_range(g.input([2, channels, 9, 7])), channels, 12, 3, group, per_channel=per_channel
    )
    model = g.model(residual_tail(g, y, 12, g.input([2, 12, 9, 7])))
    steps = check(model, g.feeds())
    assert operations(steps) == ["quantize", "conv"]
    assert kinds(steps) == [("conv", "int8")]
    loaded = qfuse.load(model)
    for move in (lambda x: 40 * x + 70, np.abs, lambda x: -np.abs(x) - 1, np.zeros_like):
        feeds = g.feeds()
        feeds["x"] = move(feeds["x"])
        assert_matches(loaded.run(feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("shape", [[1, 1, 1], [3, 5, 7], [2, 170, 333]], ids=str)
def test_the_bytes_the_scale_and_the_zero_point_are_the_file_s(shape):
    g = QdqBuilder()
    outputs = g.DynamicQuantizeLinear(g.Transpose(g.input(shape)), outputs=3)
    model, feeds = g.model(*outputs, g.DequantizeLinear(*outputs)), g.feeds()
    loaded = qfuse.load(model)
    assert_same(loaded.run(feeds), run_onnxruntime(model, feeds))
    assert operations(loaded.plan(feeds)) == ["quantize", "dequantize"]
    assert "plain" not in [step.kernel for step in loaded.plan(feeds)]


def test_a_pair_may_have_several_readers():
    g = QdqBuilder(exact=False)
    x = g.rounded_to_its_range(g.input([2, 5, 24]))
    outputs = [
        g.Relu(g.MatMul(x, g.int8_weights(24, 9, axis=1))),
        g.int8_linear(g.Flatten(x), 120, 7),
        g.MatMul(x, g.Transpose(x, perm=[0, 2, 1])),
        g.MatMul(x, g.rounded(g.input([24, 3]))),
        g.Tanh(x),
    ]
    steps = check(g.model(*outputs), g.feeds())
    assert kinds(steps) == [("matmul", "int8")] * 4
    assert (operations(steps).count("dequantize"), reorders(steps)) == (1, 0)


def test_images_stay_channels_last_between_layers():
    g = QdqBuilder()
    y = g.int8_conv(g.rounded(g.input([1, 3, 8, 8])), 3, 16, kernel=3)
    y = g.int8_conv(g.rounded_to_its_range(g.Relu(y)), 16, 16, kernel=3)
    steps = check(g.model(g.GlobalAveragePool(y)), g.feeds())
    assert [step.op for step in steps] == ["quantize", "conv", "quantize", "conv", "globalaveragepool"]


def test_a_fixed_range_may_follow():
    g = QdqBuilder(exact=False)
    y = g.int8_linear(g.rounded_to_its_range(g.input([9, 40])), 40, 33)
    steps = check(g.model(g.quantize(g.Relu(y), 0.013, 0)), g.feeds(), compare=within_a_step(1))
    assert operations(steps) == ["quantize", "matmul"]
    assert only(steps, "matmul").dtype == "int8"


@pytest.mark.parametrize("has_zero_point", [True, False])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_the_caller_may_give_the_range(dtype, has_zero_point):
    g = QdqBuilder(exact=False)
    x = g.DequantizeLinear(g.input([1, 5, 6, 6], dtype), g.input([]), g.input([], dtype) if has_zero_point else None)
    assert kinds(check(g.model(g.int8_conv(x, 5, 8, kernel=3)), g.feeds())) == [("conv", "int8")]
