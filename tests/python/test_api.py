"""The Python package."""

import gc
import itertools
import math
import signal
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import numpy as np
import pytest

import qfuse
from onnx_builder import Builder, assert_matches, decibels, run_onnxruntime


@pytest.fixture(scope="module")
def network():
    g = Builder()
    x = g.Relu(g.batch_norm(g.conv(g.input(["batch", 3, 12, "width"]), 3, 16, kernel=3, name="first"), 16))
    return g.model(g.conv(x, 16, 16, kernel=3, name="second"))


@pytest.fixture(scope="module")
def model(network):
    return qfuse.load(network)


def images(count=1, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 3, 12, 10), np.float32)


def samples(count=24):
    return [images(seed=seed) for seed in range(count)]


def saved(model, folder):
    model.save(folder / "saved.onnx")
    return (folder / "saved.onnx").read_bytes()


def test_ports(model):
    assert model.inputs == [qfuse.Port("x", np.dtype(np.float32), ("batch", 3, 12, "width"))]
    assert model.outputs == [qfuse.Port("second_out", np.dtype(np.float32), ("batch", 16, 12, "width"))]
    assert "'x': float32[batch, 3, 12, width]" in repr(model)
    assert model.report is None


def test_loads_from_paths_and_bytes(network, tmp_path):
    path = tmp_path / "é model.onnx"
    path.write_bytes(network)
    models = [qfuse.load(source, threads=1) for source in (path, str(path), network, bytearray(network))]
    path.unlink()
    for model in models:
        assert model.threads == 1
        assert_matches(model.run(images(2)), run_onnxruntime(network, {"x": images(2)}))


def test_bad_files(network, tmp_path):
    with pytest.raises(qfuse.Error, match="absent.onnx: No such file"):
        qfuse.load(tmp_path / "absent.onnx")
    for contents in (b"", b"<html>", network[: len(network) // 2]):
        (tmp_path / "bad.onnx").write_bytes(contents)
        with pytest.raises(qfuse.Error, match="bad.onnx: "):
            qfuse.load(tmp_path / "bad.onnx")
    g = Builder()
    with pytest.raises(qfuse.Error, match="StringSplit"):
        qfuse.load(g.model(g.StringSplit(g.input([2, 2]))))


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"precision": "f16"}, "'f16'"), ({"threads": 0}, "threads"), ({"disable": ["nonsense"]}, "nonsense")],
)
def test_bad_options(network, options, cause):
    with pytest.raises(qfuse.Error, match=cause):
        qfuse.load(network, **options)


def test_outputs_are_named_and_in_order():
    g = Builder()
    a, b = g.input([2, 3], name="a"), g.input([3], np.int64, name="b")
    network = g.model(g.Relu(a, name="z"), g.Add(b, b, name="y"), g.Cast(a, to=9, name="flags"))
    model, feeds = qfuse.load(network), g.feeds()
    assert_matches(model.run(MappingProxyType(dict(reversed(feeds.items())))), run_onnxruntime(network, feeds))
    with pytest.raises(qfuse.Error, match="dict with the keys: a, b"):
        model.run(feeds["a"])
    with pytest.raises(qfuse.Error, match="'b' .* is missing"):
        model.run({"a": feeds["a"]})


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.uint8, np.int32, np.int64, np.bool_])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_an_output_never_shares_an_input(dtype, shape):
    g = Builder()
    model = qfuse.load(g.model(g.Identity(g.input(shape, dtype))))
    array = g.array(shape, dtype)
    (output,) = model.run(array).values()
    np.testing.assert_array_equal(output, array, strict=True)
    assert not np.shares_memory(output, array)


def test_any_memory_layout(model):
    x = images(2)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    read_only = np.frombuffer(x.tobytes(), np.float32).reshape(x.shape)
    backwards = x[..., ::-1].copy()[..., ::-1]
    for variant in (np.asfortranarray(x), x.repeat(2, 3)[..., ::2], backwards, x.astype(">f4"), unaligned, read_only):
        assert_matches(model.run(variant), model.run(x), at_least=math.inf)


def test_numpy_copies_neither_inputs_nor_outputs(model):
    x = images(100)
    tracemalloc.start()
    model.run(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 4


def test_outputs_outlive_later_runs_and_the_model(network):
    model = qfuse.load(network)
    outputs = model.run(images())
    model.run(images(seed=1))
    del model
    gc.collect()
    assert_matches(outputs, run_onnxruntime(network, {"x": images()}))
    assert outputs["second_out"].flags.writeable


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"y": images()}, "no input 'y', only: x"),
        ({0: images()}, "expected a name"),
        ({}, "'x' .* is missing"),
        (images().astype(np.float64), "'x'.*float64"),
        (images()[:, :2], r"'x'.*\[1, 2, 12, 10\]"),
        (images()[0, 0], r"'x'.*\[12, 10\]"),
        (images().astype(np.complex64), "'x'.*complex64"),
        ("cat.jpg", "'x'.*not str"),
        (None, "'x'.*NoneType"),
        ([[1], [1, 2]], "'x' is not an array"),
    ],
)
def test_bad_inputs(model, inputs, cause):
    for call in (model.run, model.plan, lambda sample: qfuse.quantize(model, [sample] * 8)):
        with pytest.raises(qfuse.Error, match=cause):
            call(inputs)
    model.run(images())


def test_threads_share_a_model(model, network):
    inputs = [images(count, seed=count) for count in range(1, 9)] * 4
    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(inputs, pool.map(model.run, inputs), strict=True):
            assert_matches(outputs, run_onnxruntime(network, {"x": x}))


def test_plan_and_disable(model, network):
    convolutions = [step for step in model.plan(images()) if step.op == "conv"]
    assert [step.macs for step in convolutions] == [120 * 16 * 27, 120 * 16 * 144]
    assert len(convolutions[0].nodes) == 3
    for name in convolutions[0].fusions:
        assert qfuse.fusions()[name]
        for disable in (name, iter([name]), "all"):
            assert all(name not in step.fusions for step in qfuse.load(network, disable=disable).plan(images()))


def test_quantize_and_save(model, network, tmp_path):
    (tmp_path / "float.onnx").write_bytes(network)
    int8 = qfuse.quantize(tmp_path / "float.onnx", samples())
    (tmp_path / "float.onnx").unlink()
    report = int8.report
    assert report.int8_share == pytest.approx(1)
    assert report.calibration_samples + report.checked_samples == 24
    assert (report.float_bytes, report.int8_bytes) == (len(network), len(saved(int8, tmp_path)))
    assert report.speedup > 0
    assert "100.0%" in repr(report)

    x = images(8, seed=100)
    result = int8.run(x)
    assert_matches(result, run_onnxruntime(saved(int8, tmp_path), {"x": x}), at_least=40)
    measured = decibels(result["second_out"], model.run(x)["second_out"])
    assert report.outputs[0].snr_db == pytest.approx(measured, abs=4)


def test_any_iterable_gives_the_same_file(model, tmp_path):
    def reusing_its_buffer():
        buffer = images()
        for sample in samples():
            buffer[:] = sample
            yield {"x": buffer}

    ways = (samples(), reusing_its_buffer(), np.concatenate(samples()))
    assert len({saved(qfuse.quantize(model, way), tmp_path) for way in ways}) == 1


def test_quantize_options(model):
    report = qfuse.quantize(model, samples(), keep_float="fir*", validate=iter(samples(5))).report
    assert [layer.node for layer in report.float_layers] == ["first"]
    assert (report.calibration_samples, report.checked_samples) == (24, 5)
    assert qfuse.quantize(model, samples(), tolerance=math.inf).report.int8_share == pytest.approx(1)
    for options in ({"tolerance": 1e-6}, {"tolerance": -1}, {"tolerance": math.nan}, {"keep_float": ["third"]}):
        with pytest.raises(qfuse.Error):
            qfuse.quantize(model, samples(), **options)
    with pytest.raises(qfuse.Error, match="sample"):
        qfuse.quantize(model, [])


def test_the_iterable_s_own_exception_passes_through(model):
    error = KeyError("mine")

    def failing():
        yield from samples(3)
        raise error

    for arguments in ({"samples": failing()}, {"samples": samples(), "validate": failing()}):
        with pytest.raises(KeyError) as caught:
            qfuse.quantize(model, **arguments)
        assert caught.value is error


def test_ctrl_c_stops_quantize(model):
    # This iterator runs no Python code, so only qfuse can notice the signal.
    endless = itertools.repeat(images())
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            qfuse.quantize(model, endless)
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_names_that_are_not_utf8():
    g = Builder()
    model = qfuse.load(g.model(g.Relu(g.input([2], name="in??"))).replace(b"in??", b"in\xff\x1b"))
    assert model.run({model.inputs[0].name: np.float32([-1, 2])})["relu0_out"].tolist() == [0, 2]
    with pytest.raises(qfuse.Error, match=r"in\\xff\\x1b"):
        model.run({})
