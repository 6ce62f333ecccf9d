"""A constant Mul for each channel, between an activation and its Q, takes no step of its own."""

import numpy as np
import pytest

from plans import check, kernels, operations
from qdq_builder import STEP, QdqBuilder, assert_same, within_a_step

ACTIVATIONS = {
    "relu6": lambda g, x, channels: g.Clip(x, np.float32(0), np.float32(1.5)),
    "clip": lambda g, x, channels: g.Clip(x, np.float32(-1), np.float32(1)),
    "silu": lambda g, x, channels: g.Mul(x, g.Sigmoid(x)),
    "hard swish": lambda g, x, channels: g.HardSwish(x),
    "sigmoid": lambda g, x, channels: g.Sigmoid(x),
    "prelu": lambda g, x, channels: g.PRelu(x, g.fractions(channels, 1, 1)),
}
LAYERS = {"gemm": (21, {}), "depthwise": (64, {"kernel": 3, "group": 64}), "winograd": (72, {"kernel": 3})}


def scaled(g, x, *shape):
    return g.Mul(x, g.random.uniform(0.5, 3, shape).astype(np.float32))


def plan(g, *outputs, step=1):
    return check(g.model(*outputs), g.feeds(), compare=within_a_step(step))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("adds", [False, True])
def test_behind_an_int8_layer(layer, activation, adds):
    g = QdqBuilder()
    filters, options = LAYERS[layer]
    y = g.int8_conv(g.rounded(g.input([1, 64, 16, 15])), 64, filters, **options)
    y = scaled(g, ACTIVATIONS[activation](g, y, filters), filters, 1, 1)
    if adds:
        y = g.Add(y, g.rounded(g.input([1, filters, 16, 15])))
    steps = plan(g, g.rounded(g.GlobalMaxPool(g.rounded(y))), g.rounded(y), step=STEP)
    assert [op for op in operations(steps) if "quantize" not in op] == ["conv", "globalmaxpool"]
    assert operations(steps).count("quantize") == 1 + adds


@pytest.mark.parametrize("layer", LAYERS)
def test_a_clip_that_the_bytes_imply_beside_fixed_point_scales(layer):
    g = QdqBuilder()
    filters, options = LAYERS[layer]
    y = g.int8_conv(g.rounded(g.input([1, 64, 9, 7])), 64, filters, **options)
    factors = (g.random.integers(64, 128, [filters, 1, 1]) * 2 + 1).astype(np.float32) / 128
    y = g.Mul(g.Clip(y, np.float32(0), np.float32(8)), factors)
    assert operations(plan(g, g.quantize(y, zero_point=0))) == ["quantize", "conv"]


def test_on_the_last_axis_behind_a_product():
    g = QdqBuilder()
    y = g.MatMul(g.rounded(g.input([2, 9, 32])), g.int8_weights(32, 40, axis=1))
    assert operations(plan(g, g.quantize(scaled(g, g.Tanh(y), 40)))) == ["quantize", "matmul"]


def test_through_a_concat_and_a_pool():
    g = QdqBuilder()
    x = g.rounded(g.input([1, 8, 10, 10]))
    parts = [scaled(g, g.HardSwish(g.int8_conv(x, 8, 12)), 12, 1, 1) for _ in range(2)]
    y = g.quantize(g.MaxPool(g.Concat(*parts, axis=1), kernel_shape=[2, 2]))
    assert operations(plan(g, y)) == ["quantize", "conv", "conv", "maxpool"]


@pytest.mark.parametrize("adds", [False, True])
def test_on_both_sides_of_an_activation_behind_the_layers_own_pair(adds):
    g = QdqBuilder()
    x = g.rounded(g.input([1, 24, 7, 7]))
    y = scaled(g, g.rounded(g.int8_conv(x, 24, 24)), 24, 1, 1)
    y = scaled(g, g.Mul(y, g.Sigmoid(y)), 24, 1, 1)
    assert operations(plan(g, g.quantize(g.Add(x, y) if adds else y))) == ["quantize", "conv"]


def test_a_scale_along_another_axis_stays_outside_the_layer():
    g = QdqBuilder()
    y = g.rounded(g.int8_conv(g.rounded(g.input([1, 8, 8, 8])), 8, 8))
    assert operations(plan(g, g.quantize(scaled(g, y, 8)))) == ["quantize", "conv", "mul"]


@pytest.mark.parametrize("forks", [False, True])
def test_behind_a_float_layer_or_in_its_quantize_step(forks):
    g = QdqBuilder()
    y = scaled(g, g.HardSwish(g.Conv(g.input([1, 8, 6, 6]), g.fractions(20, 8, 1, 1))), 20, 1, 1)
    if forks:
        assert operations(check(g.model(y, g.GlobalMaxPool(y)), g.feeds())) == ["conv", "globalmaxpool"]
    else:
        assert operations(plan(g, g.quantize(y))) == ["conv", "mul"]


@pytest.mark.parametrize(
    ("op", "make"),
    [
        ("mul", lambda g, x: g.Mul(x, g.rounded(g.input([2, 12, 1, 1])))),
        ("add", lambda g, x: g.HardSwish(g.Add(x, g.fractions(12, 1, 1)))),
        ("averagepool", lambda g, x: g.AveragePool(x, kernel_shape=[2, 2])),
        ("globalaveragepool", lambda g, x: g.GlobalAveragePool(x)),
    ],
)
def test_behind_another_step_on_bytes(op, make):
    g = QdqBuilder()
    y = scaled(g, make(g, g.rounded(g.input([2, 12, 5, 6]))), 12, 1, 1)
    assert [each for each in operations(plan(g, g.quantize(y))) if each != "quantize"] == [op]


def test_behind_a_norm():
    g = QdqBuilder()
    y = g.LayerNormalization(g.input([3, 5, 24]), g.fractions(24, scale=1), g.fractions(24))
    assert kernels(plan(g, g.quantize(scaled(g, y, 24)))) == ["norm"]


@pytest.mark.parametrize("size", [(12, 10), (37, 41), (1, 1031)])
@pytest.mark.parametrize("layout", ["nchw", "nhwc", "transposed first"])
def test_behind_an_input(layout, size):
    g = QdqBuilder()
    shape = [3] if layout == "nhwc" else [3, 1, 1]
    x = g.input([2, 3, *size] if layout == "nchw" else [2, *size, 3])
    if layout == "transposed first":
        x = g.Transpose(x, perm=[0, 3, 1, 2])
    x = g.Mul(g.Mul(x, np.float32(0.5)), np.float32([1, 2, 4]).reshape(shape))
    x = g.rounded(g.Add(x, g.fractions(*shape)))
    if layout == "nhwc":
        x = g.Transpose(x, perm=[0, 3, 1, 2])
    y = g.quantize(g.GlobalMaxPool(g.int8_conv(x, 3, 16, kernel=3)))
    steps = check(g.model(y), g.feeds(), compare=assert_same)
    assert kernels(steps) == ["pointwise", "direct", "pool"]


def test_the_rounding_of_an_average_survives_a_scale_behind_it():
    g = QdqBuilder()
    average = g.rounded(g.AveragePool(g.rounded(g.input([1, 16, 8, 8])), kernel_shape=[2, 2]))
    check(g.model(g.rounded(g.Mul(average, np.float32([4, 2] * 8).reshape(16, 1, 1)))), g.feeds(), compare=assert_same)
