"""How the quantizer reads its samples."""

import math
import subprocess
import sys

import numpy as np
import pytest

import qfuse
from onnx_builder import Builder
from quantizing import Written, quantize, samples_of, two_convolutions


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
    one, two = (quantize(qfuse.load(wide, threads=threads), samples)[1] for threads in (1, 2))
    assert one == two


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


def test_few_samples_work_with_a_note(model, stack):
    report = qfuse.quantize(model, stack[:8]).report
    assert (report.calibration_samples, report.checked_samples) == (5, 3)
    assert "weak" in report.notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stack: [], "no calibration samples"),
        (lambda stack: stack[:1], "at least two"),
        (lambda stack: stack * np.float32("nan"), "every calibration sample brings NaN"),
        (lambda stack: stack * 0 + 0, "cannot be checked"),
        (lambda stack: [stack[:, :3]], r"calibrating a sample: the input 'x' must have the shape"),
    ],
)
def test_unusable_samples(model, stack, change, message):
    with pytest.raises(qfuse.Error, match=message):
        qfuse.quantize(model, change(stack))


PRINT_PEAK_MEMORY = """
import sys
import numpy as np
import qfuse

sample = np.random.default_rng(0).standard_normal((1, 4, 128, 128), np.float32)
model = sys.stdin.buffer.read()
for count in (100, 500):
    qfuse.quantize(model, (sample for _ in range(count)))
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def test_samples_are_streamed(model):
    run = subprocess.run([sys.executable, "-c", PRINT_PEAK_MEMORY], input=model, capture_output=True, check=True)
    few, many = map(int, run.stdout.split())
    added_kilobytes = 400 * 4 * 128 * 128 * 4 / 1024
    assert many - few < added_kilobytes / 5
