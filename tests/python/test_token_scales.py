"""Layers whose data has a scale for each token."""

import numpy as np
import pytest

import qfuse
from onnx_builder import Builder, assert_matches, run_onnxruntime
from plans import check, operations


def rounded(g, x, lopsided=False, axis=-1, dtype=np.uint8):
    """The levels and their scales."""
    if lopsided:
        scale = g.Max(g.Div(g.ReduceMax(x, [axis]), 190.0), g.Div(g.ReduceMin(x, [axis]), -60.0), 1e-20)
    else:
        scale = g.Max(g.Div(g.ReduceMax(g.Abs(x), [axis]), 127.0), 1e-20)
    zero = dtype((64 if lopsided else 128) - (128 if dtype == np.int8 else 0))
    return g.DequantizeLinear(g.QuantizeLinear(g.Div(x, scale), 1.0, zero), 1.0, zero), scale


def layer(g, data, features, outputs, largest=50):
    levels, scale = data
    weights = g.random.integers(-largest, largest, (features, outputs), np.int8, endpoint=True)
    scales = np.float32(g.random.uniform(1, 2, outputs) / largest / features**0.5)
    return g.Add(g.Mul(g.MatMul(levels, g.DequantizeLinear(weights, scales, axis=1)), scale), g.weights(outputs))


def closely(actual, expected):
    """A value next to a tie may round either way."""
    assert_matches(actual, expected, at_least=65)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("largest", [50, 127])
@pytest.mark.parametrize("lopsided", [False, True])
def test_a_layer_multiplies_the_bytes(lopsided, largest, dtype):
    g = Builder()
    x = g.input(["batch", "length", 72])
    model = g.model(layer(g, rounded(g, x, lopsided, dtype=dtype), 72, 40, largest))
    feeds = g.feeds(batch=2, length=9)
    feeds["x"] *= np.float32(10.0 ** np.arange(-4, 5))[:, None]
    feeds["x"][0, 3] = 0
    steps = check(model, feeds, compare=closely)
    assert [(step.op, step.dtype) for step in steps] == [("quantize", "f32"), ("matmul", "int8")]
    np.testing.assert_allclose(
        *(next(iter(run.values()))[:, :4] for run in (qfuse.load(model).run(feeds), run_onnxruntime(model, feeds))),
        atol=1e-3,
    )


@pytest.mark.parametrize("approximate", ["none", "tanh"])
@pytest.mark.parametrize("adds_norm", [False, True])
def test_a_feed_forward_block_is_four_steps(approximate, adds_norm):
    g = Builder()
    x = g.input([2, 11, 48])
    normed = g.LayerNormalization(x, g.positive(48), g.weights(48))
    smooth = g.Add(g.Mul(normed, g.positive(48)), g.weights(48))
    inner = g.Mul(g.Gelu(layer(g, rounded(g, smooth), 48, 100), approximate=approximate), g.positive(100))
    model = g.model(g.Add(layer(g, rounded(g, inner, lopsided=True), 100, 48), normed if adds_norm else x))
    assert operations(check(model, g.feeds(), compare=closely)) == ["norm", "matmul", "quantize", "matmul"]


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_the_gelu_is_accurate_everywhere(approximate):
    g = Builder()
    levels, scale = rounded(g, g.input([4001, 1]))
    product = g.Mul(g.MatMul(levels, g.DequantizeLinear(np.int8([[1, -1]]), 1.0)), scale)
    model = g.model(g.Gelu(product, approximate=approximate))
    feeds = {"x": np.linspace(0, 12, 4001, dtype=np.float32)[:, None]}
    loaded = qfuse.load(model)
    assert operations(loaded.plan(feeds)) == ["quantize", "matmul"]
    np.testing.assert_allclose(
        *loaded.run(feeds).values(), *run_onnxruntime(model, feeds).values(), atol=3e-6, rtol=1e-6
    )


def test_layers_share_a_rounding():
    g = Builder()
    data = rounded(g, g.input([1, 5, 32]))
    model = g.model(g.Relu(layer(g, data, 32, 8)), g.Tanh(layer(g, data, 32, 24)))
    assert operations(check(model, g.feeds(), compare=closely)) == ["quantize", "matmul", "matmul"]


def test_a_nan_spoils_its_own_token_only():
    g = Builder()
    model = qfuse.load(g.model(layer(g, rounded(g, g.input([1, 7, 40])), 40, 20)))
    feeds = g.feeds()
    (clean,) = model.run(feeds).values()
    feeds["x"][0, 2, 37] = clean[0, 2] = np.nan
    np.testing.assert_array_equal(*model.run(feeds).values(), clean)


def test_a_scale_along_another_axis_is_honoured():
    g = Builder()
    levels, scale = rounded(g, g.input([1, 16, 16]), axis=1)
    model = g.model(layer(g, (levels, scale), 16, 16), g.Mul(levels, scale))
    check(model, g.feeds(), compare=closely)


def test_a_scale_from_another_value_is_honoured():
    g = Builder()
    x, other = g.input([3, 24]), g.input([3, 24])
    scale = g.Max(g.Div(g.ReduceMax(g.Abs(other), [-1]), 127.0), 1e-20)
    levels = g.DequantizeLinear(g.QuantizeLinear(g.Div(x, scale), 1.0, np.uint8(128)), 1.0, np.uint8(128))
    check(g.model(layer(g, (levels, scale), 24, 9)), g.feeds(), compare=closely)
