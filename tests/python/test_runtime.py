"""Plans, packed weights and memory stay right across shapes, threads, processes and instruction sets."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import qfuse
from onnx_builder import assert_matches, run_onnxruntime
from plans import check
from qdq_builder import QdqBuilder, assert_same

both_precisions = pytest.mark.parametrize("int8", [False, True], ids=["f32", "int8"])

# More than a model keeps plans for, and with the same sizes in other places.
SHAPES = [
    {"batch": batch, "height": height, "width": width}
    for batch in (1, 2, 5)
    for height in (5, 12, 33)
    for width in (5, 12, 33)
]


def network(int8, exact=True):
    """A builder and its model, with a step of each kernel family."""
    g = QdqBuilder(exact)
    conv, linear, stored = (g.int8_conv, g.int8_linear, g.rounded) if int8 else (g.conv, g.linear, g.Identity)
    y = conv(stored(g.input(["batch", 3, "height", "width"])), 3, 40, kernel=3, pads=[0] * 4)
    y = stored(g.MaxPool(g.Relu(y), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))
    inner = stored(g.Clip(conv(y, 40, 40, kernel=3, group=40), 0.0, 2.0))
    y = stored(g.Relu(g.Add(conv(inner, 40, 40), y)))
    activate = g.Relu if exact else g.HardSwish
    y = stored(g.Concat(conv(y, 40, 24, kernel=3), activate(conv(y, 40, 70)), axis=1))
    pooled = g.GlobalMaxPool(y) if exact else g.GlobalAveragePool(y)
    return g, g.model(y, linear(stored(g.Flatten(pooled)), 94, 10))


def cases(g, source):
    return [(feeds, run_onnxruntime(source, feeds)) for feeds in (g.feeds(**sizes) for sizes in SHAPES)]


@both_precisions
def test_many_shapes_in_turn(int8):
    g, source = network(int8)
    model, known = qfuse.load(source), cases(g, source)
    for feeds, expected in [*known, *reversed(known), *known[::4]]:
        assert_matches(model.run(feeds), expected)


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


@both_precisions
def test_memory_levels_off_over_many_shapes(int8):
    model = qfuse.load(network(int8)[1])
    sizes = [(height, width) for height in range(44, 4, -1) for width in range(44, 4, -1)]
    pixels = np.ones(3 * 44 * 44, np.float32)

    def after(part):
        for height, width in part:
            model.run(pixels[: 3 * height * width].reshape(1, 3, height, width))
        return resident_megabytes()

    settled = after(sizes[::4])
    assert after(sizes) < settled + 4


def test_shapes_that_differ_in_a_later_input_only():
    g = QdqBuilder()
    source = g.model(g.Add(g.Relu(g.input([3, 4])), g.input(["rows", "columns"])))
    model = qfuse.load(source)
    for rows, columns in (3, 4), (1, 4), (3, 1), (3, 4):
        feeds = g.feeds(rows=rows, columns=columns)
        assert_matches(model.run(feeds), run_onnxruntime(source, feeds))


LAYER = {
    "seed": 0, "zero_point": 100, "input_scale": 1 / 32, "output_scale": 1 / 16, "bias": 0.0, "high": 1.0, "slope": 0.5,
    "pads": [1, 1, 1, 1], "strides": [1, 1], "dilations": [1, 1], "adds": False,
}  # fmt: skip
CHANGES = {
    "seed": 1, "zero_point": 200, "input_scale": 1 / 8, "output_scale": 1 / 4, "bias": 0.5, "high": 0.5, "slope": 0.25,
    "pads": [2, 0, 0, 2], "strides": [2, 1], "dilations": [1, 2], "adds": True,
}  # fmt: skip


def layer(g, x, int8, fields):
    g.random = np.random.default_rng(fields["seed"])
    x = g.rounded(x, fields["input_scale"], fields["zero_point"])
    weights = g.int8_weights(16, 16, 3, 3) if int8 else g.fractions(16, 16, 3, 3, scale=0.1)
    window = {name: fields[name] for name in ("pads", "strides", "dilations")}
    y = g.Conv(x, weights, np.full(16, fields["bias"], np.float32), **window)
    y = g.LeakyRelu(g.Clip(g.Add(y, x) if fields["adds"] else y, None, fields["high"]), alpha=fields["slope"])
    return g.rounded(y, fields["output_scale"])


@both_precisions
@pytest.mark.parametrize("field", CHANGES)
def test_layers_and_models_that_differ_in_one_field_share_nothing(field, int8):
    g = QdqBuilder()
    x = g.input([1, 16, 8, 8])
    twins = [layer(g, x, int8, LAYER), layer(g, x, int8, {**LAYER, field: CHANGES[field]})]
    feeds = g.feeds()
    expected = run_onnxruntime(g.model(*twins), feeds)
    assert not np.array_equal(*expected.values())
    models = [qfuse.load(g.model(*outputs)) for outputs in (twins[:1], twins[1:], twins)]
    for model in models * 2:
        actual = model.run(feeds)
        assert_same(actual, {name: expected[name] for name in actual})


@both_precisions
def test_many_threads_with_different_shapes(int8):
    g, source = network(int8)
    model, known = qfuse.load(source), cases(g, source)
    together = threading.Barrier(8)

    def work(seed):
        together.wait()
        for index in np.random.default_rng(seed).integers(len(known), size=40):
            assert_matches(model.run(known[index][0]), known[index][1])

    with ThreadPoolExecutor(together.parties) as pool:
        assert len(list(pool.map(work, range(together.parties)))) == together.parties


def succeeds_in_a_child(work):
    child = os.fork()
    if child == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)  # A child that hangs must not hang the suite.
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@both_precisions
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("busy", [False, True], ids=["idle", "while another thread plans"])
def test_before_and_after_fork(busy, int8):
    g, source = network(int8)
    model, known = qfuse.load(source), cases(g, source)
    done = threading.Event()

    def run_all():
        for feeds, expected in known:
            assert_matches(model.run(feeds), expected)

    def keep_planning():
        while busy and not done.is_set():
            for feeds, _ in known:
                model.plan(feeds)

    run_all()
    with ThreadPoolExecutor(1) as pool:
        planning = pool.submit(keep_planning)
        try:
            assert all(succeeds_in_a_child(run_all) for _ in range(5))
        finally:
            done.set()
        planning.result()
    run_all()


def test_int8_results_do_not_depend_on_the_threads_or_the_batch():
    g, source = network(int8=True, exact=False)
    images = g.feeds(batch=5, height=61, width=47)["x"]
    expected = qfuse.load(source, threads=1).run(images)
    for threads in 1, 2:
        model = qfuse.load(source, threads=threads)
        for rows in slice(0, 5), slice(0, 1), slice(4, 5), slice(1, 4):
            assert_same(model.run(images[rows]), {name: output[rows] for name, output in expected.items()})


@both_precisions
@pytest.mark.parametrize("isa", ["baseline", "avx2", "avxvnni", "avx512", "avx512vnni", "amx", "neon"])
def test_each_instruction_set(cli, tmp_path, isa, int8):
    """QFUSE_ISA is a cap, so one that the machine lacks runs the next below."""
    g, source = network(int8, exact=False)
    feeds = g.feeds(batch=2, height=45, width=38)
    (tmp_path / "model.onnx").write_bytes(source)
    np.savez(tmp_path / "in.npz", **feeds)
    result = cli("run", "model.onnx", "in.npz", "-o", "out.npz", env={"QFUSE_ISA": isa}, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    with np.load(tmp_path / "out.npz") as outputs:
        (assert_same if int8 else assert_matches)(dict(outputs), qfuse.load(source).run(feeds))


@both_precisions
@pytest.mark.parametrize("disable", [(), "all"])
def test_an_empty_batch(disable, int8):
    g, source = network(int8, exact=False)
    model = qfuse.load(source, disable=disable)
    feeds = g.feeds(batch=0, height=9, width=9)
    assert [output.shape for output in model.run(feeds).values()] == [(0, 94, 4, 4), (0, 10)]
    assert sum(step.macs for step in model.plan(feeds)) == 0
    feeds = g.feeds(batch=1, height=9, width=9)
    assert_same(model.run(feeds), qfuse.load(source, disable=disable).run(feeds))


@both_precisions
@pytest.mark.parametrize(("height", "cause"), [(2, "too small"), (0, "empty")])
def test_an_image_that_is_too_small_is_refused_and_harms_nothing(height, cause, int8):
    g, source = network(int8)
    model = qfuse.load(source)
    with pytest.raises(qfuse.Error, match=rf"node 'conv\d+' \(Conv\): the image is {cause}"):
        model.run(g.feeds(batch=1, height=height, width=9))
    feeds = g.feeds(batch=1, height=3, width=3)
    assert_matches(model.run(feeds), run_onnxruntime(source, feeds))


def test_a_run_that_fails_midway_harms_nothing():
    g = QdqBuilder()
    source = g.model(g.Gather(g.Relu(g.input([4, 3])), g.input([2], np.int64), name="pick"))
    model, feeds = qfuse.load(source), {**g.feeds(), "x1": np.int64([3, 0])}
    with pytest.raises(qfuse.Error, match="pick.*out of range"):
        model.run({**feeds, "x1": np.int64([0, 4])})
    assert_matches(model.run(feeds), run_onnxruntime(source, feeds))


def odd_outputs():
    g = QdqBuilder()
    x = g.input(["batch", 4, 3, 3])
    y, levels = g.conv(x, 4, 4), g.quantize(x)
    views = [g.Identity(x), g.Flatten(x), g.Identity(y), g.Flatten(y), g.Transpose(y, perm=[0, 2, 3, 1])]
    constants = [g.Identity(g.weights(2, 3)), g.Shape(y), g.Expand(g.weights(1), g.Shape(x))]
    return g, g.model(x, y, *views, g.Slice(y, [1], [2]), *constants, levels, g.Identity(levels), g.dequantize(levels))


def test_outputs_that_are_inputs_constants_or_one_value_twice():
    g, source = odd_outputs()
    assert [step.op for step in check(source, g.feeds(batch=2)) if step.macs] == ["conv"]


def test_each_output_is_the_caller_s_own():
    g, source = odd_outputs()
    model, feeds = qfuse.load(source), g.feeds(batch=2)
    expected = run_onnxruntime(source, {"x": feeds["x"].copy()})
    first, second = model.run(feeds), model.run(feeds)
    arrays = [*feeds.values(), *first.values(), *second.values()]
    assert not any(np.shares_memory(a, b) for index, a in enumerate(arrays) for b in arrays[:index])
    for output in second.values():
        output[...] = 0
    assert_matches(model.run(feeds), expected)
    model.run(g.feeds(batch=2))
    model.run(g.feeds(batch=50))
    del model
    assert_matches(first, expected)
