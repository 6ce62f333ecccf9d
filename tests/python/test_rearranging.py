"""Operators that move elements take any layout, and channels-last models lose their transposes."""

import itertools

import numpy as np
import pytest

import qfuse
from onnx_builder import Builder
from plans import check, kernels, lying, operations, reorders
from qdq_builder import assert_same

both_orders = pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["planar", "channels-last"])
every_size = pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64])


def run(g, *outputs):
    feeds = g.feeds()
    model = qfuse.load(g.model(*outputs))
    assert "plain" not in kernels(model.plan(feeds))
    return feeds["x"], list(model.run(feeds).values())


@every_size
@pytest.mark.parametrize("shape", [[2, 3, 37], [17, 33, 70], [300, 2, 131], [4, 1030, 16]], ids=str)
def test_transposes_and_steps(shape, dtype):
    g = Builder()
    x, orders, steps = g.input(shape, dtype), list(itertools.permutations(range(3))), [2, 3, -1, -2]
    ends = [[-1, -9999] if step < 0 else [1, 9999] for step in steps]
    slices = [g.Slice(x, [start], [end], [2], [step]) for (start, end), step in zip(ends, steps, strict=True)]
    data, outputs = run(g, *(g.Transpose(x, perm=order) for order in orders), *slices)
    expected = [data.transpose(order) for order in orders] + [data[..., 1 if s > 0 else -1 :: s] for s in steps]
    for output, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(output, wanted, strict=True)


@both_orders
@every_size
@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pads(mode, dtype, order):
    cases = [
        [0, 0, 1, 2, 0, 0, 3, 1],
        [1, 2, 0, 0, 0, 1, 0, 0],
        [0, 0, 13, 0, 0, 0, 9, 45],
        [0, -1, 2, -3, 0, 1, -1, 4],
    ]
    g = Builder()
    x = lying(g, [2, 5, 6, 21], order, dtype)
    data, outputs = run(g, *(g.Pad(x, pads, dtype(7), mode=mode) for pads in cases))
    for output, pads in zip(outputs, cases, strict=True):
        sides = np.reshape(pads, [2, 4]).T
        kept = data.transpose(np.argsort(order))[tuple(slice(max(-a, 0), min(b, 0) or None) for a, b in sides)]
        value = {"constant_values": 7} if mode == "constant" else {}
        np.testing.assert_array_equal(output, np.pad(kept, sides.clip(0), mode, **value), strict=True)


def test_a_pad_takes_its_value_from_the_run():
    g = Builder()
    y = g.Pad(g.input([3, 9]), [2, 1], g.input([]), [-1])
    assert kernels(check(g.model(y), g.feeds(), compare=assert_same)) == ["strided copy"]


@pytest.mark.parametrize(
    ("pool", "value", "relu", "folds"),
    [
        ({"op_type": "AveragePool"}, 0.0, False, True),
        ({"op_type": "AveragePool", "pads": [0, 1, 1, 0], "count_include_pad": 1}, 0.0, False, True),
        ({"op_type": "AveragePool", "pads": [0, 1, 1, 0]}, 0.0, False, False),
        ({"op_type": "AveragePool", "ceil_mode": 1}, 0.0, False, False),
        ({"op_type": "MaxPool"}, -np.inf, False, True),
        ({"op_type": "MaxPool"}, 0.0, True, True),
        ({"op_type": "MaxPool"}, 0.0, False, False),
        ({"op_type": "MaxPool", "pads": [2, 0, 0, 0]}, 0.0, True, False),
    ],
    ids=str,
)
def test_a_pad_joins_a_pool_that_would_count_it_alike(pool, value, relu, folds):
    g = Builder()
    x, attributes = g.input([2, 4, 8, 7]), dict(pool)
    y = g.Pad(g.Relu(x) if relu else x, [0, 0, 1, 0, 0, 0, 1, 1], value)
    y = g.node(attributes.pop("op_type"), y, kernel_shape=[3, 3], strides=[2, 2], **attributes)
    assert ("pad" not in operations(check(g.model(y), g.feeds()))) == folds


MOVES = {
    "pad": (lambda g, x: g.Pad(x, [0, 0, 1, 2, 0, 0, 2, 1], mode="reflect"), 12),
    "tile": (lambda g, x: g.Tile(x, [1, 2, 3, 2]), 24),
    "dcr": (lambda g, x: g.DepthToSpace(x, blocksize=2), 3),
    "crd": (lambda g, x: g.DepthToSpace(x, blocksize=2, mode="CRD"), 3),
    "space_to_depth": (lambda g, x: g.SpaceToDepth(x, blocksize=2), 48),
    "channels": (lambda g, x: g.Gather(x, [3, -1, 0, 3, 7], axis=1), 5),
    "rows": (lambda g, x: g.Gather(x, [5, 0, -2], axis=2), 12),
    "repeat": (lambda g, x: g.Resize(x, None, [1.0, 1.0, 2.0, 3.0]), 12),
    "nearest": (lambda g, x: g.Resize(x, None, [1.0, 1.0, 1.5, 0.7]), 12),
    "linear": (lambda g, x: g.Resize(x, None, [1.0, 1.0, 2.0, 2.3], mode="linear"), 12),
    "linear_rows": (lambda g, x: g.Resize(x, None, [1.0, 1.0, 2.5, 1.0], mode="linear"), 12),
    "linear_columns": (lambda g, x: g.Resize(x, None, [1.0, 1.0, 1.0, 0.6], mode="linear"), 12),
    "cubic": (lambda g, x: g.Resize(x, None, [1.0, 1.0, 0.8, 1.7], mode="cubic"), 12),
    "antialias": (lambda g, x: g.Resize(x, None, [1.0, 1.0, 0.5, 0.3], mode="linear", antialias=1), 12),
}


@pytest.mark.parametrize("name", MOVES)
def test_a_move_between_layers_is_one_step(name):
    move, channels = MOVES[name]
    g = Builder()
    y = move(g, g.conv(g.input([2, 1, 38, 26]), 1, 12, 3))
    steps = check(g.model(g.conv(y, channels, 1, 3)), g.feeds())
    assert (len(operations(steps)), reorders(steps)) == (3, 0)
    assert "plain" not in kernels(steps)


@both_orders
@pytest.mark.parametrize("name", MOVES)
def test_a_move_into_a_concat(name, order):
    g = Builder()
    parts = [MOVES[name][0](g, lying(g, [1, 12, 6, 10], order)) for _ in range(2)]
    assert "plain" not in kernels(check(g.model(g.Concat(*parts, axis=1)), g.feeds()))


@pytest.mark.parametrize("channels", [1, 3, 9])
def test_an_infinity_reaches_only_the_pixels_that_it_is_a_part_of(channels):
    g = Builder()
    y = g.Resize(g.input([1, 6, 7, channels]), None, [1.0, 2.0, 2.0, 1.0], mode="linear")
    x = g.feeds()["x"]
    x[0, 0, 0, 0], x[0, 3, 4, -1] = np.inf, np.nan
    output = qfuse.load(g.model(y)).run({"x": x})[y]
    assert np.array_equal(np.argwhere(np.isinf(output))[:, 1:3], list(np.ndindex(3, 3)))
    assert np.array_equal(np.argwhere(np.isnan(output))[:, 1:3], np.add(list(np.ndindex(4, 4)), [5, 7]))


def test_a_gather_refuses_an_index_out_of_range():
    g = Builder()
    model = qfuse.load(g.model(g.Gather(g.input([4, 5]), g.input([2, 2], np.int32), axis=1, name="pick")))
    with pytest.raises(qfuse.Error, match=r"'pick'.*index 5 is out of range"):
        model.run({"x": g.array([4, 5]), "x1": np.int32([[0, 1], [5, 2]])})


@pytest.mark.parametrize(("disable", "expected"), [([], 3), (["sink-transposes"], 7)])
def test_layers_between_transposes_take_their_bias_activation_add_and_padding(disable, expected):
    g = Builder()

    def layer(x, channels, kernel):
        y = g.conv(g.Transpose(x, perm=[0, 3, 1, 2]), channels, 8, kernel, pads=[0] * 4, bias=False)
        return g.Add(g.Mul(g.Transpose(y, perm=[0, 2, 3, 1]), g.weights(8)), g.weights(1, 1, 1, 8))

    first = g.Min(g.Relu(layer(g.input([2, 9, 7, 5]), 5, 1)), np.full([8], 1.5, np.float32))
    second = layer(g.Pad(first, [0, 0, 1, 0, 0, 2, 1, 0]), 8, 3)
    y = g.PRelu(layer(g.Add(g.Mul(second, g.Sigmoid(second)), first), 8, 1), g.weights(8))
    steps = check(g.model(y), g.feeds(), disable)
    assert (len(operations(steps)), reorders(steps)) == (expected, 0)


def test_functions_reach_their_layer_through_views():
    g = Builder()
    x = g.input([2, 5, 12])

    def layer():
        return g.MatMul(x, g.weights(12, 6))

    heads = g.Mul(g.Transpose(g.Reshape(layer(), [2, 5, 3, 2]), perm=[0, 2, 1, 3]), 0.3)
    normed = g.HardSwish(g.Reshape(g.batch_norm(g.Flatten(layer(), axis=2), 6), [2, 5, 6]))
    regrouped = g.batch_norm(g.Reshape(layer(), [6, 10]), 10)
    turned = g.Mul(g.Transpose(g.MatMul(x, g.weights(12, 5)), perm=[0, 2, 1]), g.weights(5))
    steps = check(g.model(heads, normed, regrouped, turned), g.feeds(), disable="merge-layers")
    assert operations(steps) == ["matmul"] * 3 + ["batchnormalization", "matmul", "mul"]


def test_reading_a_size_without_a_formula_keeps_nothing_from_a_layer():
    g = Builder()
    y = g.conv(g.Slice(g.input([1, 1, "height", 5]), [3], [99], [2]), 1, 8)
    sizes = g.Shape(y)
    y = g.Add(g.Relu(g.batch_norm(y, 8)), g.Expand(g.input([]), sizes))
    assert operations(check(g.model(y), g.feeds(height=9))) == ["conv", "add"]


def test_the_concats_of_a_dense_block_share_one_buffer():
    g = Builder()
    parts = [g.conv(g.input([2, 1, 6, 7]), 1, 8)]
    for count in range(1, 5):
        parts.append(g.conv(g.Relu(g.batch_norm(g.Concat(*parts, axis=1), 8 * count)), 8 * count, 8, 3))
    steps = check(g.model(g.conv(g.Concat(*parts, axis=1), 40, 1)), g.feeds())
    assert "concat" not in operations(steps)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_concat_of_strided_slices(batch):
    g = Builder()
    x = g.input([batch, 3, 38, 42])
    parts = [g.Slice(x, list(start), [99, 99], [2, 3], [2, 2]) for start in np.ndindex(2, 2)]
    steps = check(g.model(g.conv(g.Concat(*parts, axis=1), 12, 1)), g.feeds())
    assert (operations(steps), reorders(steps)) == (["concat", "conv"], 0)


SHAPES = {
    "ch_ppocr_mobile_v2.0_cls_infer": {"x": [1, 3, 48, 192]},
    "en_PP-OCRv3_det_infer": {"x": [1, 3, 96, 128]},
    "silero_vad": {"input": [1, 576], "state": [2, 1, 128]},
    "yunet_n_dynamic": {"input": [1, 3, 96, 128]},
}


def test_no_real_model_has_a_plain_step_on_more_than_a_few_elements(shared_data):
    paths = sorted((shared_data / "onnx").glob("*.onnx"))
    assert paths
    for path in paths:
        model = qfuse.load(path)
        feeds = {}
        for each in model.inputs:
            shape = SHAPES.get(path.stem, {}).get(each.name) or [n if isinstance(n, int) else 1 for n in each.shape]
            feeds[each.name] = np.full(shape, 16000 if each.name == "sr" else 1, each.dtype)
        for step in (step for step in model.plan(feeds) if step.kernel == "plain"):
            sizes = [int(size) for size in step.output.split("[")[1][:-1].split(",") if size]
            assert np.prod(sizes) <= 16 and not step.op.startswith("reduce"), (path.name, step)


@pytest.mark.parametrize("mode", ["constant", "reflect", "wrap"])
@pytest.mark.parametrize("bounds", [(0, 3, 1), (1, 9, 3), (8, 2, -2), (0, 99, 1)], ids=str)
def test_a_pad_writes_enough_for_the_slice_behind_it(mode, bounds):
    g = Builder()
    padded = g.Pad(g.input([2, 6, 5]), [0, 2, 1, 0, 4, 3], mode=mode)
    start, end, step = bounds
    check(g.model(g.Slice(padded, [start, 1], [end, 4], [1, 2], [step, 1])), g.feeds(), compare=assert_same)
