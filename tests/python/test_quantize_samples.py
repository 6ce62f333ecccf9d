"""How the quantizer reads its samples."""

import math
import subprocess
import sys

import numpy as np
import pytest

import qfuse
from onnx_builder import Builder
from quantizing import Written, centred_decibels, outputs_of, quantize, samples_of, two_convolutions


@pytest.fixture(scope="module")
def model():
    return two_convolutions()[1]


@pytest.fixture
def stack():
    return Builder().array([48, 4, 10, 10])


def test_the_same_samples_give_the_same_bytes_however_they_come(model, stack):
    def reusing_a_buffer():
        buffer = np.empty_like(stack[:1])
        for sample in stack:
            buffer[0] = sample
            yield buffer

    first, expected = quantize(model, stack)
    assert (first.report.calibration_samples, first.report.checked_samples, first.report.notes) == (32, 16, ())
    for samples in (stack, [stack], np.split(stack, [5, 6, 30]), reusing_a_buffer()):
        int8, file = quantize(model, samples)
        assert (file, int8.report.outputs) == (expected, first.report.outputs)


def test_validation_samples_count_one_by_one_too(model, stack):
    apart, together = (qfuse.quantize(model, stack[:28], validate=rest).report for rest in (stack[28:], [stack[28:]]))
    assert (together.calibration_samples, together.checked_samples) == (28, 20)
    assert together.outputs == apart.outputs


def test_the_number_of_threads_does_not_change_the_file():
    g = Builder()
    x = g.Relu(g.conv(g.Relu(g.conv(g.input([1, 3, 32, 32]), 3, 64, 3)), 64, 64, 3))
    wide = g.model(g.linear(g.Flatten(g.GlobalAveragePool(x)), 64, 100))
    samples = samples_of(g)
    assert len({quantize(qfuse.load(wide, threads=threads), samples)[1] for threads in (1, 2, 3, 5)}) == 1


def test_held_back_samples_never_reach_calibration(model, stack):
    samples = stack[:6]
    int8, expected = quantize(model, samples)

    def has_no_effect(index):
        changed = samples.copy()
        changed[index] *= 3
        return quantize(model, changed, tolerance=math.inf)[1] == expected

    assert sum(map(has_no_effect, range(6))) == int8.report.checked_samples == 2


def test_validation_samples_never_reach_calibration(model, stack):
    assert len({quantize(model, stack[:32], validate=rest)[1] for rest in (stack[32:40], stack[40:] / 2)}) == 1


def test_samples_of_different_sizes():
    g, model = two_convolutions()
    samples = [g.feeds(batch=1 + index % 2, height=3 + index % 7, width=20 - index % 11) for index in range(40)]
    report = qfuse.quantize(model, samples).report
    assert report.calibration_samples + report.checked_samples == 60
    assert report.outputs[0].snr_db > 30


def masked_attention(fill, how):
    """One block with a padding mask, which puts `fill` into the logits."""
    g = Builder()
    x, keep = g.input([1, "length", 32]), g.input([1, 1, "length"], bool)

    def dense(x):
        return g.Add(g.MatMul(x, g.weights(32, 32, scale=32**-0.5)), g.weights(32, scale=0.2))

    logits = g.Mul(g.MatMul(dense(x), g.Transpose(dense(x), perm=[0, 2, 1])), 32**-0.5)
    logits = g.Where(keep, logits, fill) if how == "where" else g.Add(logits, g.Where(keep, 0.0, fill))
    return g, g.model(dense(g.Add(x, dense(g.MatMul(g.Softmax(logits, axis=-1), dense(x))))))


def sentences(g, lengths):
    """The last quarter of each is padding."""
    return [{"x": g.array([1, n, 32]), "x1": np.arange(n).reshape(1, 1, n) < n - n // 4} for n in lengths]


@pytest.mark.parametrize("order", [sorted, lambda lengths: sorted(lengths, reverse=True), list])
def test_sentences_of_different_lengths_in_any_order(order):
    g, model = masked_attention(-1e4, "add")
    lengths = order(g.random.permutation(np.arange(1, 49) * 2).tolist())
    int8 = qfuse.quantize(model, sentences(g, lengths))
    unseen = sentences(g, [1, 7, 150])
    assert int8.report.calibration_samples + int8.report.checked_samples == 48
    assert centred_decibels(outputs_of(int8, unseen), outputs_of(model, unseen)) > 30


@pytest.mark.parametrize("calibration", ["mse", "minmax"])
@pytest.mark.parametrize("mode", ["smart", "full"])
@pytest.mark.parametrize("how", ["add", "where"])
@pytest.mark.parametrize("fill", [-math.inf, float(np.finfo(np.float32).min), -1e9, -1e4])
def test_mask_values_never_reach_a_scale(fill, how, mode, calibration):
    g, model = masked_attention(fill, how)
    samples = sentences(g, range(4, 52))
    int8 = qfuse.quantize(model, samples, mode=mode, calibration=calibration)
    assert int8.report.calibration_samples + int8.report.checked_samples == 48
    assert int8.report.int8_layers >= 5
    assert np.abs(list(int8.report.ranges.values())).max(initial=0) < 100
    assert centred_decibels(outputs_of(int8, samples), outputs_of(model, samples)) > 28


@pytest.mark.parametrize("mode", ["smart", "full"])
@pytest.mark.parametrize("fill", [-math.inf, float(np.finfo(np.float32).min), -1e9])
def test_neither_do_those_of_a_mask_that_is_an_input(fill, mode):
    g = Builder()
    x, mask = g.input([1, 64]), g.input([1, 16])
    model = g.model(g.linear(g.Softmax(g.Add(g.linear(x, 64, 16), mask), axis=-1), 16, 32))
    samples = [
        {x: g.array([1, 64]), mask: np.float32([[0] * (4 + n % 12) + [fill] * (12 - n % 12)])} for n in range(96)
    ]
    int8 = qfuse.quantize(model, samples, mode=mode)
    assert int8.report.calibration_samples + int8.report.checked_samples == 96
    assert int8.report.int8_share == 1
    assert centred_decibels(outputs_of(int8, samples), outputs_of(model, samples)) > 28


@pytest.mark.parametrize("calibration", ["mse", "minmax", "entropy", "percentile"])
def test_a_tensor_that_is_zero_in_every_sample_keeps_the_bias_behind_it(calibration):
    g = Builder()
    x, state = g.input([1, 32]), g.input([1, 16])
    model = g.model(g.Add(g.linear(x, 32, 24), g.linear(state, 16, 24)))
    samples = [{x: g.array([1, 32]), state: np.zeros((1, 16), np.float32)} for _ in range(96)]
    int8 = qfuse.quantize(model, samples, calibration=calibration, tolerance=math.inf)
    blank = {name: np.zeros_like(value) for name, value in samples[0].items()}
    np.testing.assert_allclose(outputs_of(int8, [blank]), outputs_of(model, [blank]), atol=0.01)
    assert centred_decibels(outputs_of(int8, samples), outputs_of(model, samples)) > 20


@pytest.mark.parametrize(("value", "where"), [(np.nan, ...), (np.nan, (0, 0, 0)), (-np.inf, (3, 9, 9))])
def test_samples_that_are_not_finite_are_left_out(model, stack, value, where):
    spoiled = stack[:1].copy()
    spoiled[0][where] = value
    clean, expected = quantize(model, stack[:32], validate=stack[32:])

    int8, file = quantize(model, [spoiled, stack[:32]], validate=[spoiled, stack[32:]])

    assert (file, int8.report.outputs) == (expected, clean.report.outputs)
    assert (int8.report.calibration_samples, int8.report.checked_samples) == (32, 16)
    assert "Left out 2 of the 50 samples" in int8.report.notes[0]


def test_samples_that_are_all_zeros_or_empty_spoil_no_scale(model, stack):
    def steps(samples):
        written = Written(quantize(model, samples, validate=stack[32:])[1])
        return [float(written.input_step(layer)[0]) for layer in written.layers]

    assert steps([stack[:0], np.zeros_like(stack[:8]), stack[:32]]) == pytest.approx(steps(stack[:32]), rel=0.05)


def test_an_image_without_pixels_does_not_stop_it(model, stack):
    int8 = qfuse.quantize(model, [stack[:1, :, :0], stack[:32], stack[:1, :, :, :0]], validate=stack[32:])
    assert int8.report.ranges == qfuse.quantize(model, stack[:32], validate=stack[32:]).report.ranges


def test_few_samples_work_with_a_note(model, stack):
    report = qfuse.quantize(model, stack[:8]).report
    assert (report.calibration_samples, report.checked_samples) == (5, 3)
    assert "weak" in report.notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stack: [], "no calibration samples"),
        (lambda stack: stack[:1], "at least two"),
        (lambda stack: stack * np.float32("nan"), "every calibration sample is .* or brings NaN"),
        (lambda stack: stack * 0 + 0, "cannot be checked"),
        (lambda stack: [stack[:, :3]], r"calibrating a sample: the input 'x' must have the shape"),
    ],
)
def test_unusable_samples(model, stack, change, message):
    with pytest.raises(qfuse.Error, match=message):
        qfuse.quantize(model, change(stack))


# A child's peak includes that of the process that it was forked from, so a small one starts it.
PRINT_PEAK_MEMORY = """
import resource, subprocess, sys

subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
QUANTIZE_A_GENERATOR = """
import sys
import numpy as np
import qfuse

sample = np.load(sys.argv[2])
qfuse.quantize(sys.argv[1], (sample.copy() for _ in range(int(sys.argv[3]))))
"""


@pytest.mark.parametrize("source", ["generator", "folder", "array", "archive"])
def test_memory_does_not_grow_with_the_samples(source, model, qfuse_command, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(model)
    np.save(one := tmp_path / "one.npy", sample := Builder().array([1, 4, 48, 48]))

    def peak(count):
        data = tmp_path / {"array": f"{count}.npy", "archive": f"{count}.npz"}.get(source, str(count))
        command = [qfuse_command, "quantize", path, "--calib", data, "-o", tmp_path / "int8.onnx"]
        if source == "generator":
            command = [sys.executable, "-c", QUANTIZE_A_GENERATOR, path, one, str(count)]
        elif source == "array":
            np.save(data, sample.repeat(count, axis=0))
        elif source == "archive":
            np.savez(data, x=sample.repeat(count, axis=0))
        else:
            data.mkdir()
            for index in range(count):
                (data / f"{index}.npy").hardlink_to(one)
        return int(subprocess.check_output([sys.executable, "-S", "-c", PRINT_PEAK_MEMORY, *command]))

    few, many = peak(200), peak(1000)
    assert 800 * sample.nbytes / 1024 > 0.2 * few, "keeping the samples would not show"
    assert many <= 1.1 * few
