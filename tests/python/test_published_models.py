"""Other people's ONNX files match ONNX Runtime on photos, speech and digits, as they are and saved again."""

import numpy as np
import onnx
import pytest

import qfuse
from onnx_builder import decibels, onnxruntime_session, run_onnxruntime
from real_inputs import REAL_INPUTS, feeds_for

# The input that a streaming model's second output goes back into.
STATES = {"dtln_1": "input_3", "silero_vad": "state"}
QUANTIZED = ("mobilenet_v1_0.5_128_quant", "mobilenet_v2_1.0_224_int8_per_tensor")
FLOAT = [name for name in REAL_INPUTS if name not in QUANTIZED]


def assert_close(actual, expected):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape), name
        # ONNX Runtime's sigmoid is accurate only in absolute terms, which shows in a map of scores near zero.
        assert decibels(actual[name], wanted) >= 80 or np.abs(actual[name] - wanted).max() < 1e-6, name


def run_all(run, runs, state):
    """Each engine carries its own state, so that errors add up as they would for a user."""
    results, streams = [], {}
    for feeds in runs:
        shapes = tuple(array.shape for array in feeds.values())
        results.append(run(feeds | streams.get(shapes, {})))
        if state:
            streams[shapes] = {state: list(results[-1].values())[1]}
    return results


def test_none_is_left_out(shared_data):
    assert {path.stem for path in shared_data.glob("onnx/*.onnx")} == set(REAL_INPUTS)


@pytest.mark.parametrize("name", FLOAT)
def test_float_model(name, shared_data, tmp_path):
    path, saved = shared_data / "onnx" / f"{name}.onnx", tmp_path / "saved.onnx"
    runs, model, session = feeds_for(path), qfuse.load(path), onnxruntime_session(path)
    expected = run_all(lambda feeds: run_onnxruntime(session, feeds), runs, STATES.get(name))
    assert np.ptp(np.concatenate([next(iter(outputs.values())).ravel() for outputs in expected])) > 0.01

    for actual, wanted in zip(run_all(model.run, runs, STATES.get(name)), expected, strict=True):
        assert_close(actual, wanted)
    model.save(saved)
    onnx.checker.check_model(saved)
    assert_close(run_onnxruntime(saved, runs[0]), expected[0])


@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized_model(name, shared_data):
    """A tie may round either way, and later layers spread that: ONNX Runtime fused and unfused agree to 22 dB."""
    path = shared_data / "onnx" / f"{name}.onnx"
    model, session = qfuse.load(path), onnxruntime_session(path)
    for feeds in feeds_for(path):
        (actual,), (expected,) = model.run(feeds).values(), run_onnxruntime(session, feeds).values()
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_array_equal(actual.argmax(-1), expected.argmax(-1))
        assert decibels(actual, expected) >= 20
