"""Float fusions: what becomes one step, where that stops and why, and that no switch changes the numbers."""

import math

import numpy as np
import onnx
import pytest

import qfuse
from chains import ACTIVATIONS, residual_tail
from onnx_builder import Builder, assert_matches, run_onnxruntime
from plans import check, declined, only, operations


@pytest.mark.parametrize("addend_first", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_whole_chain_is_one_step(activation, addend_first):
    g = Builder()
    x, addend = g.input([2, 5, 9, 7]), g.input([2, 19, 9, 7])
    model = g.model(residual_tail(g, g.conv(x, 5, 19, kernel=3), 19, addend, activation, addend_first))
    steps = check(model, g.feeds())
    assert operations(steps) == ["conv"]
    conv = only(steps, "conv")
    optional = {"silu", "activation-formula", "add-in-place"}
    assert set(conv.fusions) - optional == {"conv-batch-norm", "conv-activation", "conv-add"}
    assert (conv.dtype, conv.macs) == ("f32", 2 * 19 * 9 * 7 * 5 * 3 * 3)


@pytest.mark.parametrize("image", [[11], [6, 7], [4, 5, 6]], ids=str)
@pytest.mark.parametrize(
    ("channels", "filters", "group"), [(8, 8, 1), (12, 18, 3), (32, 32, 2), (20, 20, 20), (4, 8, 4)]
)
def test_any_rank_and_grouping(image, channels, filters, group):
    g = Builder()
    x, addend = g.input([2, channels, *image]), g.input([2, filters, *image])
    window = [channels // group] + [3] * len(image)
    y = g.Conv(x, g.weights(filters, *window, scale=0.3), group=group, pads=[1] * 2 * len(image))
    steps = check(g.model(residual_tail(g, y, filters, addend)), g.feeds())
    assert operations(steps) == ["conv"]
    assert only(steps, "conv").macs == 2 * filters * math.prod(image) * math.prod(window)


@pytest.mark.parametrize(
    "attributes",
    [
        {"stride": 2},
        {"dilations": [2, 3]},
        {"pads": [0, 2, 1, 0], "strides": [1, 3]},
        {"pads": [4, 3, 3, 5]},
        {"auto_pad": "SAME_LOWER", "stride": 2},
        {"auto_pad": "VALID", "bias": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("group", [1, 16])
def test_any_window(attributes, group):
    g = Builder()
    y = g.conv(g.input([1, 16, 12, 13]), 16, 16, kernel=3, group=group, **attributes)
    assert operations(check(g.model(g.Relu(g.batch_norm(y, 16))), g.feeds())) == ["conv"]


@pytest.mark.parametrize("channels", [2, 17, 36])
@pytest.mark.parametrize(
    ("image", "window", "dilations"), [([7, 3], [7, 5], [1, 2]), ([4, 6, 7], [3, 3, 3], [1, 1, 2])]
)
def test_dilated_depthwise_windows(image, window, dilations, channels):
    g = Builder()
    x = g.input([2, channels, *image])
    pads = [size // 2 * dilation for size, dilation in zip(window, dilations, strict=True)]
    y = g.Conv(x, g.weights(channels, 1, *window), group=channels, dilations=dilations, pads=pads * 2)
    steps = check(g.model(residual_tail(g, y, channels, x)), g.feeds())
    assert only(steps, "conv").macs == 2 * channels * math.prod(image) * math.prod(window)


PRODUCTS = {
    "gemm": lambda g, x: g.linear(x, 24, 10),
    "scaled_gemm": lambda g, x: g.Gemm(x, g.weights(24, 10), g.weights(1, 10), alpha=0.3, beta=-2.0),
    "scalar_bias": lambda g, x: g.Gemm(x, g.weights(24, 10), g.weights(1)),
    "matmul": lambda g, x: g.Add(g.weights(10), g.MatMul(x, g.weights(24, 10))),
}


@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize("product", PRODUCTS)
def test_matrix_products_take_the_same_chain(product, rows):
    g = Builder()
    x, addend = g.input(["rows", 24]), g.input(["rows", 10])
    steps = check(g.model(residual_tail(g, PRODUCTS[product](g, x), 10, addend)), g.feeds(rows=rows))
    assert [(step.op, step.macs) for step in steps] == [("matmul", rows * 24 * 10)]


@pytest.mark.parametrize("leading", [[], [2, 3], [2, 1, 3]], ids=str)
def test_a_matmul_of_any_rank(leading):
    g = Builder()
    x = g.input([*leading, 16])
    y = g.Add(g.Tanh(g.Add(g.MatMul(x, g.weights(16, 16, scale=0.2)), g.weights(16))), x)
    assert [step.op for step in check(g.model(y), g.feeds())] == ["matmul"]


def test_a_product_of_two_inputs_counts_its_multiply_adds():
    g = Builder()
    steps = check(g.model(g.MatMul(g.input([2, 1, 5, 8]), g.input([3, 8, 6]))), g.feeds())
    assert [(step.op, step.macs) for step in steps] == [("matmul", 2 * 3 * 5 * 6 * 8)]


@pytest.mark.parametrize("sizes", [(1, 8, 8), (3, 11, 6), (2, 1, 1)], ids=str)
def test_dynamic_sizes_fuse_as_fixed_ones_do(sizes):
    g = Builder()
    x = g.input(["batch", 8, "height", "width"])
    y = residual_tail(g, g.conv(x, 8, 16, kernel=3, stride=2), 16, g.conv(x, 8, 16, stride=2))
    model = g.model(g.Reshape(y, g.Concat(g.Shape(y, end=1), [-1], axis=0)))
    steps = check(model, g.feeds(**dict(zip(("batch", "height", "width"), sizes, strict=True))))
    assert operations(steps) == ["conv", "conv"]


def test_reading_an_inner_value_s_shape_does_not_stop_the_chain():
    g = Builder()
    y = g.conv(g.input(["batch", 4, "height", 5]), 4, 8)
    height = g.Cast(g.Gather(g.Shape(y), 2), to=onnx.TensorProto.FLOAT)
    steps = check(g.model(g.Mul(g.Relu(y), g.Reciprocal(g.Sqrt(height)))), g.feeds(batch=2, height=3))
    assert operations(steps) == ["conv", "mul"]


@pytest.mark.parametrize("reader", ["output", "node"])
@pytest.mark.parametrize(
    ("fork", "fusion"), [(0, "conv-batch-norm"), (1, "conv-activation"), (2, "conv-add"), (3, "conv-activation")]
)
def test_the_chain_stops_at_a_value_that_is_needed_elsewhere(cli, tmp_path, fork, fusion, reader):
    g = Builder()
    x, addend = g.input([1, 8, 6, 6]), g.input([1, 8, 6, 6])
    names = ["conv", "norm", "first", "add", "last"]
    y = g.batch_norm(g.conv(x, 8, 8, name="conv"), 8, name="norm")
    y = g.Relu(g.Add(g.LeakyRelu(y, name="first"), addend, name="add"), name="last")
    inner = f"{names[fork]}_out"
    model = g.model(y, inner if reader == "output" else g.Neg(inner))
    assert set(only(check(model, g.feeds()), "conv").nodes) == set(names[: fork + 1])
    reason = f"'{inner}' " + ("is an output" if reader == "output" else "has another reader")
    assert (fusion, names[fork + 1], reason) in declined(cli, tmp_path, model)
    assert reason in cli("inspect", tmp_path / "model.onnx", "--plan").stdout


def test_a_chain_that_fuses_declines_nothing(cli, tmp_path):
    g = Builder()
    x = g.input([1, 8, 6, 6])
    shared = g.Relu(g.conv(x, 8, 8))
    assert declined(cli, tmp_path, g.model(residual_tail(g, g.conv(shared, 8, 8), 8, shared, addend_first=True))) == []


def test_each_reason_is_given_once(cli, tmp_path):
    g = Builder()
    x = g.input([1, 8, 6, 6])
    a, b = g.conv(x, 8, 8, name="a"), g.conv(x, 8, 8, name="b")
    assert sorted(declined(cli, tmp_path, g.model(g.Add(a, b, name="add"), a, b))) == [
        ("conv-add", "add", "'a_out' is an output"),
        ("conv-add", "add", "'b_out' is an output"),
    ]


def test_a_value_added_to_itself():
    g = Builder()
    y = g.conv(g.input([1, 8, 6, 6]), 8, 8)
    assert operations(check(g.model(g.Relu(g.Add(y, y))), g.feeds())) == ["conv", "add"]


@pytest.mark.parametrize("shape", [[1, 8, 1, 1], [6], [1, 8, 6, 6], [3, 2, 8, 6, 6], ["n", 8, 6, 6]], ids=str)
def test_a_broadcast_add_stays_apart(cli, tmp_path, shape):
    g = Builder()
    model = g.model(g.Add(g.conv(g.input([2, 8, 6, 6]), 8, 8), g.input(shape), name="add"))
    assert operations(check(model, g.feeds(n=1))) == ["conv", "add"]
    ((fusion, node, reason),) = declined(cli, tmp_path, model)
    assert (fusion, node) == ("conv-add", "add")
    assert "may differ" in reason


def test_a_layer_takes_one_addend():
    g = Builder()
    x, a, b = (g.input([1, 8, 6, 6]) for _ in range(3))
    assert operations(check(g.model(g.Add(g.Add(g.conv(x, 8, 8), a), b)), g.feeds())) == ["conv", "add"]


def test_a_constant_addend_is_not_reordered_in_each_run():
    g = Builder()
    y = g.Add(g.conv(g.input([1, 8, 6, 6]), 8, 8), g.weights(1, 8, 6, 6))
    assert [step.op for step in check(g.model(y), g.feeds())] == ["conv", "reorder"]


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div"])
@pytest.mark.parametrize("shape", [[], [8, 1, 1], [8, 1], [8], [8, 1, 1, 1]], ids=str)
@pytest.mark.parametrize("constant_first", [False, True])
def test_arithmetic_with_a_constant_folds_only_along_the_channels(op, shape, constant_first):
    g = Builder()
    y = g.conv(g.input([8, 3, 8, 8]), 3, 8)
    if op == "Div" and constant_first:
        y = g.Sigmoid(y)
    constant = g.positive(*shape)
    steps = check(g.model(g.node(op, *((constant, y) if constant_first else (y, constant)))), g.feeds())
    folds = shape in ([], [8, 1, 1]) and not (op == "Div" and constant_first)
    assert operations(steps) == (["conv"] if folds else ["conv", op.lower()])


def test_a_batch_norm_along_another_axis_stays_apart(cli, tmp_path):
    g = Builder()
    model = g.model(g.batch_norm(g.MatMul(g.input([2, 6, 6]), g.weights(6, 6)), 6, name="norm"))
    assert operations(check(model, g.feeds())) == ["matmul", "batchnormalization"]
    assert declined(cli, tmp_path, model) == [
        ("conv-batch-norm", "norm", "it runs along axis 1, not along the channels")
    ]


def test_a_batch_norm_behind_an_activation_stays_apart():
    g = Builder()
    y = g.Relu(g.batch_norm(g.Relu(g.conv(g.input([1, 4, 5, 5]), 4, 8)), 8))
    assert operations(check(g.model(y), g.feeds())) == ["conv", "batchnormalization"]


def test_a_long_chain_of_activations_goes_on_in_a_second_step():
    g = Builder()
    y = g.conv(g.input([1, 4, 5, 5]), 4, 8)
    for _ in range(40):
        y = g.LeakyRelu(y, alpha=0.98)
    assert operations(check(g.model(y), g.feeds())) == ["conv", "leakyrelu"]


def test_folding_leaves_shared_weights_alone():
    g = Builder()
    x, weights, bias = g.input([1, 8, 5, 5]), g.weights(8, 8, 1, 1), g.weights(8)
    normed = [g.batch_norm(g.Conv(x, weights, bias), 8) for _ in range(2)]
    steps = check(g.model(*normed, g.Conv(x, weights, bias), g.Identity(weights)), g.feeds())
    assert operations(steps) == ["conv"] * 3


@pytest.mark.parametrize("role", ["input", "output", "read later", "dead afterwards"])
@pytest.mark.parametrize("kernel", [1, 3])
def test_an_addend_that_is_the_layer_s_own_input_stays_intact(role, kernel):
    g = Builder()
    x = g.input([1, 16, 9, 9])
    if role != "input":
        x = g.conv(x, 16, 16)
    y = g.conv(g.Add(x, g.conv(x, 16, 16, kernel=kernel)), 16, 16)
    outputs = {"output": lambda: [y, x], "read later": lambda: [g.Add(y, x)]}.get(role, lambda: [y])()
    assert set(operations(check(g.model(*outputs), g.feeds()))) == {"conv"}


@pytest.mark.parametrize(
    ("pads", "options", "folds"),
    [
        ([0, 0, 1, 2, 0, 0, 0, 1], {}, True),
        ([0, 0, 1, 1, 0, 0, 1, 1], {"mode": "reflect"}, False),
        ([0, 0, 1, 1, 0, 0, 1, 1], {"value": 0.5}, False),
        ([0, 0, -1, 1, 0, 0, 1, 1], {}, False),
        ([1, 0, 1, 1, 0, 0, 1, 1], {}, False),
    ],
)
def test_only_zeros_around_the_image_become_the_convolution_s_padding(pads, options, folds):
    g = Builder()
    padded = g.Pad(g.input([1, 4, 6, 7]), pads, options.get("value"), mode=options.get("mode", "constant"))
    steps = check(g.model(g.conv(padded, 4, 8, kernel=3)), g.feeds())
    assert operations(steps) == (["conv"] if folds else ["pad", "conv"])


@pytest.mark.parametrize(
    "switch",
    ["conv-pad", "conv-batch-norm", "conv-activation", "conv-add", "silu", "pointwise-chain"],
)
def test_each_switch_changes_the_plan_and_not_the_numbers(switch):
    g = Builder()
    x = g.input([2, 8, 6, 6])
    y = g.conv(g.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]), 8, 8, kernel=3, pads=[0] * 4)
    y = g.Tanh(g.Relu(g.MaxPool(residual_tail(g, y, 8, x, "silu"), kernel_shape=[2, 2])))
    model, feeds = g.model(y), g.feeds()
    fused, apart = check(model, feeds), check(model, feeds, disable=[switch])
    assert any(switch in step.fusions for step in fused)
    assert not any(switch in step.fusions for step in apart)
    assert len(operations(apart)) > len(operations(fused)) == 3


def test_the_plan_covers_nodes_that_leave_no_step():
    g = Builder()
    x = g.Identity(g.input([1, 4, 5, 5]))
    weights = g.Transpose(g.Constant(value=onnx.numpy_helper.from_array(g.array([1, 1, 4, 8]))), perm=[3, 2, 0, 1])
    y = g.Identity(g.Clip(g.Conv(x, weights), g.Constant(value_float=0.0), g.Constant(value_float=6.0)))
    steps = check(g.model(y, g.Identity(g.input([3])), g.Neg(g.weights(2))), g.feeds())
    assert operations(steps) == ["conv"]


@pytest.mark.parametrize(
    "name",
    [
        "FastestDet",
        "basic_pitch",
        "ch_ppocr_mobile_v2.0_cls_infer",
        "mnist",
        "mnist_mlp_mxnet",
        "mosaic_nc8_zeropad_128x128",
        "super_resolution",
        "ultraface_RFB_320",
        "vitTracker",
        "yolox_nano",
        "yunet_n_dynamic",
    ],
)
def test_real_float_models(shared_data, name):
    proto = onnx.load(shared_data / "onnx" / f"{name}.onnx")
    # ONNX Runtime's sigmoid is off by 1e-7, which swamps scores that are all near zero, so their logits are compared.
    for node in proto.graph.node:
        if node.op_type == "Sigmoid" and any(output.name in node.output for output in proto.graph.output):
            node.op_type = "Identity"
    source, random = proto.SerializeToString(), np.random.default_rng(0)
    models = [qfuse.load(source, disable=disable) for disable in ((), "all")]
    feeds = {}
    for port in models[0].inputs:
        shape = [size if isinstance(size, int) else 96 if axis else 1 for axis, size in enumerate(port.shape)]
        feeds[port.name] = random.standard_normal(shape, np.float32)
    expected = run_onnxruntime(source, feeds)
    for model in models:
        assert_matches(model.run(feeds), expected)
        assert not any("ref" in step.kernel for step in model.plan(feeds))
