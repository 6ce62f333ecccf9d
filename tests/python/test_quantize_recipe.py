"""Each step of the recipe, on data that is built for it."""

import json
import math

import numpy as np
import pytest

from onnx_builder import Builder, decibels, run_onnxruntime
from quantizing import Written, centred_decibels, outputs_of, quantize, samples_of


def quantize_product(weights, rows):
    """The dequantized weights, their scales and the bias of `x @ weights.T`, calibrated on `rows`."""
    g = Builder()
    model = g.model(g.Gemm(g.input(["batch", weights.shape[1]]), weights.astype(np.float32), transB=1))
    rows = rows.astype(np.float32)
    written = Written(quantize(model, rows, validate=rows[:4], tolerance=math.inf)[1])
    levels, scales, _ = written.weights(written.layers[0])
    return levels * scales[:, None], scales[:, None], written.constants[written.layers[0].input[2]]


@pytest.mark.parametrize("channels", [3, 70])
@pytest.mark.parametrize("spread", ["normal", "same sign", "outliers"])
def test_neighbouring_weights_keep_their_headroom(channels, spread):
    g = Builder()
    weights = g.array([16, channels, 3, 3])
    weights = {"normal": weights, "same sign": 1 + weights / 100, "outliers": weights**5}[spread]
    model = g.model(g.Conv(g.input([1, channels, 8, 8]), weights))
    # Smooth inputs make error feedback push the weights furthest.
    samples = [sample["x"].cumsum(axis=1) for sample in samples_of(g, 24)]
    written = Written(quantize(model, samples, tolerance=math.inf)[1])

    levels = written.weights(written.layers[0])[0].transpose(0, 2, 3, 1).reshape(16, -1).astype(int)

    sums = (levels[:, :-1] + levels[:, 1:])[:, :: 1 if channels % 2 else 2]
    assert np.abs(sums).max() <= 128
    assert np.abs(levels).max(axis=1).min() >= 23


def test_depthwise_weights_use_all_levels():
    g = Builder()
    written = Written(quantize(g.model(g.conv(g.input([1, 8, 8, 8]), 8, 8, 3, group=8)), samples_of(g))[1])
    assert np.abs(written.weights(written.layers[0])[0]).max(axis=(1, 2, 3)).min() >= 126


@pytest.mark.parametrize("group", [1, 8])
def test_a_rounded_layer_is_rescaled_by_an_odd_byte_over_a_power_of_two(group):
    g = Builder()
    inner = g.Clip(g.conv(g.input([1, 8, 8, 8]), 8, 8, 3, group=group), 0.0, 6.0)
    int8, file = quantize(g.model(g.conv(g.MaxPool(inner, kernel_shape=[2, 2]), 8, 8)), samples_of(g))
    written = Written(file)
    first, second = written.layers

    scales = written.input_step(first)[0] * written.weights(first)[1] / written.input_step(second)[0]

    multipliers = np.frexp(scales)[0] * 256
    np.testing.assert_allclose(multipliers, np.rint(multipliers), atol=1e-4)
    assert np.all(np.rint(multipliers) % 2 == 1)
    feeds = g.feeds()
    assert decibels(*int8.run(feeds).values(), *run_onnxruntime(file, feeds).values()) > 60


def test_eval_compares_values_whose_channels_were_scaled(cli, tmp_path):
    g = Builder()
    sizes = np.float32([1, 1 / 30] * 4).reshape(8, 1, 1, 1)
    inner = g.Relu(g.Conv(g.input(["batch", 8, 32, 32]), g.array([8, 8, 1, 1]) * sizes), name="inner")
    model = g.model(g.conv(inner, 8, 8, 3, group=8))
    stack = g.array([64, 8, 32, 32])
    _, file = quantize(model, stack)
    assert "inner_out_scaled" in Written(file).producers
    (tmp_path / "float.onnx").write_bytes(model)
    (tmp_path / "int8.onnx").write_bytes(file)
    np.save(tmp_path / "stack.npy", stack[:4])

    result = json.loads(cli("eval", "float.onnx", "int8.onnx", "--data", "stack.npy", "--json", cwd=tmp_path).stdout)

    (layer,) = (layer for layer in result["comparison"]["layers"] if layer["node"] == "inner")
    assert 30 < layer["snr_db"] < 60


def test_the_bias_makes_up_for_the_mean_of_the_rounding_error():
    random = np.random.default_rng(0)
    weights, rows = random.standard_normal((32, 64)), 5 + random.standard_normal((400, 64))
    rounded, _, bias = quantize_product(weights, rows)

    drift = (rounded - weights) @ np.full(64, 5)

    assert np.linalg.norm(drift + bias) < np.linalg.norm(drift) / 20


def test_error_feedback_beats_nearest_rounding_on_correlated_inputs():
    random = np.random.default_rng(0)
    weights = random.standard_normal((32, 64))
    rows = random.standard_normal((1000, 6)) @ random.standard_normal((6, 64))
    rounded, scales, _ = quantize_product(weights, rows[:500])

    def quality(candidate):
        return decibels(rows[500:] @ candidate.T, rows[500:] @ weights.T)

    assert quality(rounded) > quality(np.rint(weights / scales) * scales) + 6


def test_clipping_beats_the_whole_range_on_a_long_tail():
    g = Builder()
    model = g.model(g.conv(g.input([1, 1, 256, 256]), 1, 8))
    samples = g.random.laplace(size=(64, 1, 1, 256, 256)).astype(np.float32)
    samples[0, 0, 0, 0, :2] = -30, 30
    written = Written(quantize(model, samples, validate=samples[:2])[1])

    def quality(scale, zero_point):
        return decibels((np.clip(np.rint(samples / scale) + zero_point, 0, 255) - zero_point) * scale, samples)

    assert quality(*written.input_step(written.layers[0])) > quality(60 / 255, 128) + 1


@pytest.mark.parametrize(("group", "gain_db"), [(16, 12), (1, 5)])
def test_channel_scales_rescue_small_channels(group, gain_db):
    def quality(is_scalable):
        g = Builder()
        sizes = np.float32([1, 1 / 30] * 8)
        inner = g.Relu(g.Conv(g.input([1, 8, 32, 32]), g.array([16, 8, 1, 1]) * sizes.reshape(16, 1, 1, 1)))
        weights = g.array([16, 16 // group, 3, 3]) / sizes.reshape([1, 16, 1, 1] if group == 1 else [16, 1, 1, 1])
        last = g.Conv(inner, weights, group=group)
        # An output has to keep its values, so its channels cannot be scaled.
        model = g.model(last) if is_scalable else g.model(last, inner)
        samples = samples_of(g, 40)
        int8, file = quantize(model, samples[:32], validate=samples[32:], tolerance=math.inf)
        assert decibels(int8.run(samples[-1])[last], run_onnxruntime(file, samples[-1])[last]) > 40
        return centred_decibels(outputs_of(int8, samples[32:]), outputs_of(model, samples[32:]))

    assert quality(is_scalable=True) > quality(is_scalable=False) + gain_db


@pytest.mark.parametrize("group", [1, 8])
def test_tiny_zero_and_dead_channels(group):
    g = Builder()
    sizes = np.array([1, 0, 1e-6, 1e-30, 1, 1, 1, 1], np.float32).reshape(8, 1, 1, 1)
    dead = np.array([0, 0, 0, 0, -100, 0, 0, 0], np.float32)
    inner = g.Relu(g.Conv(g.input([1, 8, 32, 32]), g.array([8, 8, 1, 1]) * sizes, dead))
    model = g.model(g.conv(inner, 8, 8, 3, group=group))
    int8, file = quantize(model, samples_of(g))
    feeds = g.feeds()

    (expected,) = outputs_of(model, [feeds])

    for actual in (*int8.run(feeds).values(), *run_onnxruntime(file, feeds).values()):
        assert decibels(actual, expected) > 30
        if group == 8:
            np.testing.assert_allclose(actual[0, 1:5], expected[0, 1:5], atol=1e-3)


@pytest.mark.parametrize(
    ("data", "weights", "bias"), [(1, 0, 1), (1, 1e-6, 1), (1e-6, 1, 1), (1e-6, 1e-6, 1), (1, 1, 1e9), (1e-15, 1, 1e35)]
)
def test_a_bias_that_dwarfs_the_products_stays_right_and_fits_32_bits(data, weights, bias):
    g = Builder()
    model = g.model(g.Conv(g.input([1, 8, 6, 6]), g.weights(8, 8, 3, 3, scale=weights), g.weights(8, scale=bias)))
    samples = [sample["x"] * np.float32(data) for sample in samples_of(g)]
    int8, file = quantize(model, samples)

    assert decibels(outputs_of(int8, samples), outputs_of(model, samples)) > 80
    if bias < 1e30:
        written = Written(file)
        (layer,) = written.layers
        units = written.input_step(layer)[0].astype(np.float64) * written.weights(layer)[1]
        assert np.abs(written.constants[layer.input[2]] / units).max() < 2**31


@pytest.mark.parametrize("divisor", [127.5, 128])
def test_pixels_around_zero_are_rounded_without_loss(divisor):
    g = Builder()
    model = g.model(g.Conv(g.input(["batch", 3, 16, 16]), g.array([3, 1, 1, 1]), group=3))
    stack = (g.array([64, 3, 16, 16], np.uint8) - np.float32(127.5)) / np.float32(divisor)
    int8, file = quantize(model, stack[:48])

    (expected,) = outputs_of(model, [stack[48:]])

    for actual in (*int8.run(stack[48:]).values(), *run_onnxruntime(file, {"x": stack[48:]}).values()):
        assert decibels(actual, expected) > 80
