"""Which layers go back to float, and what the report says of each layer."""

import math

import numpy as np
import pytest

import qfuse
from onnx_builder import Builder, decibels, run_onnxruntime
from quantizing import Written, centred_decibels, outputs_of, quantize

SIDE = 12


def chain(fragile=(), depth=10, width=16, common=60.0):
    """The model and its samples. A fragile layer reads small differences between large inputs."""
    g = Builder()
    x = g.input(["batch", width, "height", SIDE])
    shared = g.Mul(g.ReduceMean(x, [1]), common * width**0.5)
    for index in range(depth):
        weights = np.linalg.qr(g.array([width, width]))[0]
        if index in fragile:
            x, weights = g.Add(x, shared), weights - weights.mean(axis=1, keepdims=True)
        x = g.LeakyRelu(g.Conv(x, weights.reshape(width, width, 1, 1), name=f"layer{index}"), alpha=0.7)
    return g.model(x), g.array([72, width, SIDE, SIDE])


def float_names(int8):
    return [layer.node for layer in int8.report.float_layers]


@pytest.mark.parametrize("fragile", [(), (0,), (9,), (2, 4, 7)])
def test_exactly_the_fragile_layers_go_back_to_float(fragile):
    model, stack = chain(fragile)
    int8, file = quantize(model, stack[:48])
    unseen = [stack[48:]]

    assert float_names(int8) == [f"layer{index}" for index in fragile]
    assert int8.report.int8_share == pytest.approx(1 - len(fragile) / 10)
    assert [step.dtype for step in int8.plan(stack[:1]) if step.op == "conv"] == [
        "f32" if index in fragile else "int8" for index in range(10)
    ]
    for outputs in (outputs_of(int8, unseen), list(run_onnxruntime(file, {"x": unseen[0]}).values())):
        assert centred_decibels(outputs, outputs_of(model, unseen)) == pytest.approx(
            int8.report.outputs[0].snr_db, abs=1
        )
    assert int8.report.outputs[0].snr_db > 20


def test_an_infinite_tolerance_sends_nothing_back():
    int8 = qfuse.quantize(*chain([3]), tolerance=math.inf)
    assert (float_names(int8), int8.report.outputs[0].snr_db < 10) == ([], True)


def test_a_tighter_tolerance_sends_more_back_until_nothing_is_left():
    model, stack = chain()
    reports = [qfuse.quantize(model, stack, tolerance=tolerance).report for tolerance in (1, 0.3, 0.2)]

    assert reports[0].int8_share > reports[1].int8_share > reports[2].int8_share > 0
    assert all(report.outputs[0].snr_db >= report.outputs[0].snr_limit_db for report in reports)
    with pytest.raises(qfuse.Error, match="too far from float.*No choice of layers"):
        qfuse.quantize(model, stack, tolerance=0.01)


def test_a_layers_error_is_what_rounding_only_that_layer_gives():
    model, stack = chain([5], common=10)
    calibration, validate = stack[:56], stack[56:]
    layers = qfuse.quantize(model, calibration, validate=validate, tolerance=100).report.layers

    for index in (0, 5, 9):
        others = [layer.node for layer in layers if layer.node != f"layer{index}"]
        alone = qfuse.quantize(model, calibration, validate=validate, keep_float=others, tolerance=math.inf)
        assert 20 - 10 * math.log10(layers[index].error) == pytest.approx(alone.report.outputs[0].snr_db, abs=1)


def test_of_two_equally_noisy_layers_the_cheaper_goes_back():
    g = Builder()
    x = g.input(["batch", 8, SIDE, SIDE])
    weights = g.array([8, 8, 1, 1])
    weights -= weights.mean(axis=1, keepdims=True)
    small = g.Conv(g.Slice(x, [0], [2], [2]), weights, name="small")
    large = g.Slice(g.Conv(g.Neg(x), weights, name="large"), [2], [4], [2])
    model, stack = g.model(g.Add(small, large)), g.array([72, 8, SIDE, SIDE]) + 12 * g.array([72, 1, SIDE, SIDE])
    (both,) = qfuse.quantize(model, stack, tolerance=math.inf).report.outputs

    int8 = qfuse.quantize(model, stack, tolerance=10 ** ((20 - both.snr_db - 1.5) / 20))

    assert float_names(int8) == ["small"]


def test_a_cheap_layer_with_most_of_the_error_goes_back_within_the_limits():
    model, stack = chain([6], depth=12, common=3)
    (before,) = qfuse.quantize(model, stack, tolerance=math.inf).report.outputs
    report = qfuse.quantize(model, stack).report

    assert before.snr_db > 20
    assert [(layer.node, "saves little time" in layer.reason) for layer in report.float_layers] == [("layer6", True)]
    assert report.outputs[0].snr_db > before.snr_db + 2


def test_every_round_is_checked_on_all_of_a_long_stream_of_any_sizes():
    model, stack = chain([1])
    random = np.random.default_rng(1)
    validate = [random.standard_normal((1, 16, 3 + index % 7, SIDE), np.float32) for index in range(80)]

    int8 = qfuse.quantize(model, stack, validate=iter(validate))

    assert (float_names(int8), int8.report.checked_samples) == (["layer1"], 80)
    measured = centred_decibels(outputs_of(int8, validate), outputs_of(model, validate))
    assert int8.report.outputs[0].snr_db == pytest.approx(measured, abs=0.01)


def test_the_metric_decides_how_many_layers_go_back():
    model, stack = chain([4])
    (expected,) = outputs_of(model, [stack])

    def needing(wanted):
        return lambda candidate: float(decibels(outputs_of(candidate, [stack])[0], expected) > wanted)

    lenient, strict = (qfuse.quantize(model, stack, metric=needing(wanted)) for wanted in (0, 33))

    assert len(float_names(lenient)) <= 1 < len(float_names(strict)) < 10
    assert decibels(outputs_of(strict, [stack])[0], expected) > 33
    with pytest.raises(qfuse.Error, match="the metric is 0, and needs 0.99"):
        qfuse.quantize(model, stack, metric=needing(70))


def test_the_choice_is_the_same_on_any_number_of_threads():
    model, stack = chain([2, 6])
    assert len({quantize(qfuse.load(model, threads=threads), stack)[1] for threads in (1, 2)}) == 1


def test_sizes_and_branches_that_cross_many_layers_do_not_stop_the_measuring():
    g = Builder()
    x = g.input(["batch", 8, "height", SIDE])
    shape, items = g.Shape(x), g.SequenceConstruct(x, g.Neg(x))
    for index in range(12):
        x = g.Tanh(g.conv(x, 8, 8, name=f"layer{index}"))
        if index == 5:
            x = g.Add(x, g.SequenceAt(items, 1))
    model = g.model(g.Reshape(g.Flatten(x), shape))

    layers = qfuse.quantize(model, g.array([48, 8, 5, SIDE])).report.layers

    assert [0 < layer.error < 1 for layer in layers] == [True] * 12


def test_a_background_class_does_not_hide_the_shift_of_the_others():
    g = Builder()
    bias = np.float32([5, 0])
    model = g.model(g.Softmax(g.Conv(g.input(["batch", 8, SIDE, SIDE]), g.array([2, 8, 1, 1]) / 3, bias), axis=1))
    validate = g.array([16, 8, SIDE, SIDE])
    int8 = qfuse.quantize(model, g.array([32, 8, SIDE, SIDE]), validate=validate)
    p, q = (outputs_of(each, [validate])[0][:, 1].astype(np.float64) for each in (model, int8))

    expected = np.sum(np.maximum(p, q) * abs(p - q)) / np.maximum(p, q).sum()

    assert int8.report.outputs[0].score_shift == pytest.approx(expected, rel=1e-3)


def test_a_first_axis_that_is_no_batch_stays_whole():
    g = Builder()
    model = g.model(g.linear(g.Reshape(g.input(["rows", 4]), [-1, 16]), 16, 8))
    report = qfuse.quantize(model, [g.feeds(rows=8) for _ in range(30)]).report
    assert report.calibration_samples + report.checked_samples == 30


def test_only_a_small_layer_that_is_noisy_for_its_size_gives_up_its_headroom():
    g = Builder()
    model = g.model(g.conv(g.Relu(g.conv(g.input(["batch", 32, SIDE, SIDE]), 32, 32, 3)), 32, 8))
    written = Written(quantize(model, g.array([48, 32, SIDE, SIDE]), tolerance=10)[1])

    large, small = (np.sqrt(np.mean(written.weights(layer)[0].astype(float) ** 2)) for layer in written.layers)

    assert large < 25 < 35 < small
