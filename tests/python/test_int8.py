"""Models of Q/DQ pairs run as INT8 steps, and round where the file says."""

import itertools

import numpy as np
import onnx
import pytest
from PIL import Image

import qfuse
from chains import ACTIVATIONS, residual_tail
from onnx_builder import decibels, run_onnxruntime
from plans import check, declined, moving, only, operations
from qdq_builder import STEP, QdqBuilder, assert_same, within_a_step

ONE_LAYER = ["quantize", "conv"]
ROUNDINGS = [(np.uint8, 0), (np.uint8, 97), (np.uint8, 255), (np.int8, -128), (np.int8, 0), (np.int8, 13)]


def check_exactly(model, feeds, disable=()):
    return check(model, feeds, disable, compare=assert_same)


@pytest.mark.parametrize("bias", [np.float32, np.int32, None])
@pytest.mark.parametrize("per_channel", [True, False])
@pytest.mark.parametrize(("dtype", "zero_point"), ROUNDINGS)
def test_the_whole_chain_is_one_int8_step(dtype, zero_point, per_channel, bias):
    g = QdqBuilder(exact=False)
    x = g.rounded(g.input([2, 7, 9, 6]), 0.023, zero_point, dtype)
    addend = g.rounded(g.input([2, 21, 9, 6]), 0.031, 40, dtype)
    y = residual_tail(g, g.int8_conv(x, 7, 21, kernel=3, bias=bias, per_channel=per_channel), 21, addend)
    steps = check(g.model(g.rounded(y, 0.019, 3, dtype)), g.feeds(), compare=within_a_step(0.019))
    assert operations(steps) == ["quantize", "quantize", "conv"]
    conv = only(steps, "conv")
    assert (conv.dtype, conv.macs) == ("int8", 2 * 21 * 9 * 6 * 7 * 3 * 3)
    assert {"conv-batch-norm", "conv-activation", "conv-add"} <= set(conv.fusions)


@pytest.mark.parametrize("group", [1, 4, 24])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_and_grouping(activation, group):
    g = QdqBuilder(exact=False)
    x = g.rounded(g.input([1, 24, 7, 10]), 0.027)
    y = residual_tail(g, g.int8_conv(x, 24, 24, kernel=3, group=group), 24, x, activation, addend_first=True)
    steps = check(g.model(g.quantize(y, 0.017, 90)), g.feeds(), compare=within_a_step(1))
    assert operations(steps) == ONE_LAYER
    assert only(steps, "conv").dtype == "int8"


@pytest.mark.parametrize(
    "attributes",
    [
        {"kernel": 1, "strides": [2, 2]},
        {"kernel": 1, "pads": [1, 0, 0, 2]},
        {"kernel": 3, "strides": [2, 1], "pads": [0, 2, 1, 0]},
        {"kernel": 3, "dilations": [2, 3]},
        {"kernel": 3, "pads": [4, 3, 3, 5]},
        {"kernel": 5},
        {"kernel": 7, "strides": [2, 2]},
        {"kernel": 2, "pads": None, "auto_pad": "SAME_UPPER", "strides": [3, 3]},
    ],
    ids=str,
)
@pytest.mark.parametrize(("channels", "filters", "group"), [(3, 70, 1), (20, 20, 20), (6, 12, 6)])
def test_padding_stands_for_zero_in_any_window(attributes, channels, filters, group):
    g = QdqBuilder()
    x = g.rounded(g.input(["batch", channels, "height", "width"]), zero_point=77)
    model = g.model(g.rounded(g.int8_conv(x, channels, filters, group=group, **attributes)))
    assert operations(check_exactly(model, g.feeds(batch=2, height=9, width=14))) == ONE_LAYER


def test_one_spatial_axis():
    g = QdqBuilder()
    y = g.Conv(g.rounded(g.input([2, 5, 33])), g.int8_weights(9, 5, 3), pads=[2, 1], strides=[2])
    assert only(check_exactly(g.model(g.rounded(y)), g.feeds()), "conv").dtype == "int8"


@pytest.mark.parametrize(
    "attributes",
    [{}, {"pads": [1, 0, 2, 2, 1, 0], "strides": [2, 1, 2]}, {"pads": [2] * 6, "dilations": [2, 1, 2]}],
    ids=str,
)
@pytest.mark.parametrize(("channels", "filters", "group"), [(3, 20, 1), (10, 10, 10), (6, 9, 3)])
def test_three_spatial_axes(attributes, channels, filters, group):
    g = QdqBuilder()
    x = g.rounded(g.input([2, channels, 5, 6, 7]), zero_point=77)
    y = g.Conv(x, g.int8_weights(filters, channels // group, 3, 2, 3), g.fractions(filters), group=group, **attributes)
    steps = check_exactly(g.model(g.rounded(g.Relu(y))), g.feeds())
    assert operations(steps) == ONE_LAYER
    assert only(steps, "conv").dtype == "int8"


PRODUCTS = {
    "gemm": lambda g, x: g.int8_linear(x, 40, 40),
    "scaled_gemm": lambda g, x: g.Gemm(x, g.int8_weights(40, 40, axis=1), g.bias(40, np.int32), alpha=0.5, beta=2.0),
    "matmul": lambda g, x: g.Add(g.MatMul(x, g.int8_weights(40, 40, axis=1)), g.fractions(40)),
    "unsigned_weights": lambda g, x: g.MatMul(x, g.int8_weights(40, 40, axis=1, dtype=np.uint8)),
    "bias_of_bytes": lambda g, x: g.Add(
        g.MatMul(x, g.int8_weights(40, 40, axis=1)), g.dequantize(g.array([40], np.uint8), STEP / 4)
    ),
}


@pytest.mark.parametrize("product", PRODUCTS)
def test_matrix_products(product):
    g = QdqBuilder()
    leading = [7] if "gemm" in product else [2, 7]
    x = g.rounded(g.input([*leading, 40]))
    steps = check_exactly(g.model(g.rounded(g.Relu(g.Add(PRODUCTS[product](g, x), x)))), g.feeds())
    assert [step.op for step in steps] == ["quantize", "matmul"]
    assert (steps[1].dtype, steps[1].macs) == ("int8", np.prod(leading) * 40 * 40)


def test_weights_that_the_file_quantizes_itself():
    g = QdqBuilder()
    weights = g.rounded(g.weights(8, 8, 3, 3, scale=0.1), 1 / 256, 0, np.int8)
    y = g.Conv(g.rounded(g.input([1, 8, 6, 6])), weights)
    assert only(check_exactly(g.model(y), g.feeds()), "conv").dtype == "int8"


def test_layers_that_share_weights_keep_their_own_zero_points():
    g = QdqBuilder()
    x, weights = g.input([1, 8, 6, 6]), g.int8_weights(8, 8, 3, 3)
    outputs = [g.Conv(g.rounded(x, zero_point=zero_point), weights, pads=[1] * 4) for zero_point in (50, 200)]
    assert [step.dtype for step in check_exactly(g.model(*outputs), g.feeds()) if step.op == "conv"] == ["int8"] * 2


def in_blocks(g, *shape):
    scales = np.float32(2.0 ** g.random.integers(-9, -6, (shape[0], shape[1] // 4, *shape[2:])))
    return g.DequantizeLinear(g.array(shape, np.int8), scales, axis=1, block_size=4)


@pytest.mark.parametrize(
    ("shape", "weights", "reason"),
    [
        ([1, 8, 5, 5], lambda g: in_blocks(g, 8, 8, 1, 1), "not bytes with one scale, or one for each channel"),
        ([1, 8, 5, 5], lambda g: g.int8_weights(8, 8, 1, 1, axis=1), "do not run along the output channels"),
        ([2, 70_000, 1, 1], lambda g: g.int8_weights(2, 70_000, 1, 1), "could overflow 32 bits"),
    ],
)
def test_a_layer_that_the_kernels_cannot_take_runs_in_float(cli, tmp_path, shape, weights, reason):
    g = QdqBuilder()
    model = g.model(g.Conv(g.rounded(g.input(shape)), weights(g), name="conv"))
    assert only(check(model, g.feeds()), "conv").dtype == "f32"
    ((fusion, node, given),) = declined(cli, tmp_path, model)
    assert (fusion, node) == ("int8-layer", "conv")
    assert reason in given


def test_scales_per_channel_of_the_data_are_honoured():
    g = QdqBuilder()
    parameters = (np.float32([1 / 8, 1 / 16, 1 / 32, 1 / 64]), np.uint8([100, 110, 120, 130]))
    x = g.DequantizeLinear(g.QuantizeLinear(g.input([1, 4, 5, 5]), *parameters), *parameters)
    assert only(check_exactly(g.model(g.int8_conv(x, 4, 8)), g.feeds()), "conv").dtype == "f32"


def two_layers(g):
    y = g.rounded(g.Relu(g.int8_conv(g.rounded(g.input([1, 8, 6, 6])), 8, 16, kernel=3)), zero_point=0)
    return g.int8_conv(y, 16, 8)


@pytest.mark.parametrize(
    ("disable", "expected"),
    [
        ([], ["conv", "conv"]),
        (["fold-requantize"], ["conv", "requantize", "conv"]),
        (["fold-dequantize"], ["conv", "conv", "dequantize"]),
        (["fold-requantize", "fold-dequantize"], ["conv", "requantize", "conv", "dequantize"]),
    ],
)
def test_requantize_and_dequantize_fold_under_separate_switches(disable, expected):
    g = QdqBuilder()
    steps = check_exactly(g.model(two_layers(g)), g.feeds(), disable)
    assert operations(steps) == ["quantize", *expected]
    first, last = (step for step in steps if step.op == "conv")
    assert (first.dtype, last.dtype) == ("int8", "int8")
    assert first.output.startswith("int32" if "fold-requantize" in disable else "uint8")
    assert last.output.startswith("int32" if "fold-dequantize" in disable else "float32")


@pytest.mark.parametrize(("disable", "tail"), [([], []), (["fold-dequantize"], ["dequantize"])])
def test_a_last_pair_still_rounds_when_it_is_folded(disable, tail):
    g = QdqBuilder()
    steps = check_exactly(g.model(g.rounded(two_layers(g), 1 / 128, 11, np.int8)), g.feeds(), disable)
    assert operations(steps) == ["quantize", "conv", "conv", *tail]


def test_a_result_that_is_needed_in_float_too_is_quantized_apart(cli, tmp_path):
    g = QdqBuilder()
    y = g.int8_conv(g.rounded(g.input([1, 8, 6, 6])), 8, 8, name="conv")
    model = g.model(y, g.int8_conv(g.dequantize(g.quantize(y, name="round")), 8, 8))
    assert operations(check_exactly(model, g.feeds())) == ["quantize", "conv", "quantize", "conv"]
    assert declined(cli, tmp_path, model) == [("fold-requantize", "round", "'conv_out' is an output")]


def test_bytes_that_another_layer_reads_are_dequantized_apart():
    g = QdqBuilder()
    y = g.rounded(g.int8_conv(g.rounded(g.input([1, 8, 6, 6])), 8, 8))
    steps = check_exactly(g.model(y, g.int8_conv(y, 8, 8)), g.feeds())
    assert operations(steps) == ["quantize", "conv", "dequantize", "conv"]


def test_a_float_addend():
    g = QdqBuilder()
    x = g.input([1, 8, 6, 6])
    y = g.rounded(g.Add(g.int8_conv(g.rounded(x), 8, 8), x))
    assert operations(check(g.model(y), g.feeds(), compare=within_a_step(STEP))) == ONE_LAYER


@pytest.mark.parametrize(
    ("role", "overwritten"),
    [("dead", True), ("disabled", False), ("read later", False), ("viewed", False), ("output", False), ("data", False)],
)
@pytest.mark.parametrize(("channels", "kernel", "group"), [(72, 1, 1), (19, 3, 1), (40, 3, 40), (16, 3, 16)])
def test_only_an_addend_that_nothing_needs_is_overwritten(role, overwritten, channels, kernel, group):
    g = QdqBuilder()
    x = g.rounded(g.input([2, channels, 23, 19]))
    stored = g.quantize(g.int8_conv(x, channels, channels))
    addend = g.dequantize(stored)
    view = g.Transpose(addend, perm=[0, 1, 3, 2]) if role == "viewed" else None
    y = g.int8_conv(addend if role == "data" else x, channels, channels, kernel, group, name="residual")
    outputs = [g.int8_conv(g.rounded(g.Add(y, addend)), channels, channels)]
    if role == "read later":
        outputs = [g.Add(outputs[0], addend)]
    elif role == "viewed":
        outputs.append(g.int8_conv(view, channels, channels))
    elif role == "output":
        outputs.append(stored)
    steps = check_exactly(g.model(*outputs), g.feeds(), ["add-in-place"] if role == "disabled" else [])
    (residual,) = (step for step in steps if "residual" in step.nodes)
    assert "conv-add" in residual.fusions
    assert ("add-in-place" in residual.fusions) == overwritten


def test_the_caller_s_bytes_are_never_the_place_of_a_result():
    g = QdqBuilder()
    x, addend = (g.dequantize(g.input([4, 32], np.uint8)) for _ in range(2))
    y = g.int8_linear(g.rounded(g.Add(g.int8_linear(x, 32, 32), addend)), 32, 8)
    assert operations(check_exactly(g.model(y), g.feeds())).count("matmul") == 2


MOVES = {
    "reshape": (lambda g, x: g.Reshape(x, [2, 8, 4, 6]), 8),
    "regroup": (lambda g, x: g.Reshape(x, [2, 16, 3, 4]), 16),
    "transpose": (lambda g, x: g.Transpose(x, perm=[0, 2, 3, 1]), 6),
    "slice": (lambda g, x: g.Slice(x, [2], [7], [1]), 5),
    "shuffle": (
        lambda g, x: g.Reshape(g.Transpose(g.Reshape(x, [2, 2, 4, 6, 4]), perm=[0, 2, 1, 3, 4]), [2, 8, 6, 4]),
        8,
    ),
    "flatten": (lambda g, x: g.Flatten(x), 192),
    "maxpool": (lambda g, x: g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 8),
}


def layers_around(g, move, pairs, dtype=np.uint8):
    """Two layers with a move between them. `pairs` says where the file puts its Q and DQ."""
    apply, channels = MOVES[move]
    y = g.int8_conv(g.rounded(g.input([2, 4, 6, 4])), 4, 8)
    if pairs == "around":
        y = g.dequantize(apply(g, g.quantize(y, dtype=dtype)), dtype=dtype)
    else:
        y = apply(g, y if pairs == "after" else g.rounded(y, dtype=dtype))
        y = y if pairs == "before" else g.rounded(y, dtype=dtype)
    return g.model(g.int8_linear(y, channels, 5) if move == "flatten" else g.int8_conv(y, channels, 5))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("move", "pairs"),
    # Quantizing ahead of a slice would round elements that nothing reads.
    [case for case in itertools.product(MOVES, ["before", "after", "both", "around"]) if case != ("slice", "after")],
)
def test_moves_between_int8_steps_stay_int8(move, pairs, dtype):
    g = QdqBuilder()
    steps = check_exactly(layers_around(g, move, pairs, dtype), g.feeds())
    pool, last = ["maxpool"] if move == "maxpool" else [], "matmul" if move == "flatten" else "conv"
    assert operations(steps) == [*ONE_LAYER, *pool, last]
    assert {step.dtype for step in steps[1:-1]} == {"int8"}
    assert not any(step.kernel == "plain" for step in steps)


@pytest.mark.parametrize(("move", "switch"), [("flatten", "int8-reshape"), ("maxpool", "int8-pool")])
def test_with_their_switch_off_moves_run_in_float(move, switch):
    g = QdqBuilder()
    model, feeds = layers_around(g, move, "both"), g.feeds()
    assert any(switch in step.fusions for step in check_exactly(model, feeds))
    steps = check_exactly(model, feeds, [switch])
    assert operations(steps).count("quantize") == 2
    assert not any(switch in step.fusions for step in steps)


def test_a_reshape_between_two_scales_costs_no_step():
    g = QdqBuilder()
    y = g.rounded(g.int8_conv(g.rounded(g.input([2, 4, 3, 3])), 4, 8))
    y = g.int8_linear(g.rounded(g.Flatten(y), 1 / 8, 9, np.int8), 72, 5)
    assert operations(check_exactly(g.model(y), g.feeds())) == [*ONE_LAYER, "matmul"]


POOLS = {
    "max": lambda g, x: g.MaxPool(x, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
    "dilated_max": lambda g, x: g.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 3], pads=[1, 0, 1, 1]),
    "average": lambda g, x: g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "average_with_padding": lambda g, x: g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
    "rounded_up_average": lambda g, x: g.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    "global_average": lambda g, x: g.GlobalAveragePool(x),
    "mean": lambda g, x: g.ReduceMean(x, [-1, -2], keepdims=0),
}


@pytest.mark.parametrize("dtype", ["int8", "f32"])
@pytest.mark.parametrize(
    ("pool", "attributes"),
    [("MaxPool", {"dilations": [2, 1, 1]}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})],
    ids=str,
)
def test_pools_of_three_spatial_axes(pool, attributes, dtype):
    g = QdqBuilder()
    x = g.input([2, 11, 7, 6, 5])
    window = {"kernel_shape": [3, 2, 3], "strides": [2, 2, 1], "pads": [1, 0, 1, 1, 1, 0], **attributes}
    if dtype == "int8":
        y = g.quantize(g.node(pool, g.rounded(x, 0.0231), **window), 0.01713)
        steps = check(g.model(y), g.feeds(), compare=within_a_step(1))
    else:
        steps = check(g.model(g.node(pool, x, **window)), g.feeds())
    assert only(steps, pool.lower()).dtype == dtype
    assert only(steps, pool.lower()).kernel.startswith("pool:")


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("pool", POOLS)
def test_pools_read_and_write_bytes(pool, dtype):
    g = QdqBuilder()
    y = POOLS[pool](g, g.rounded(g.input([2, 70, 9, 7]), 0.0231, dtype=dtype))
    steps = check(g.model(g.quantize(y, 0.01713)), g.feeds(), compare=within_a_step(1))
    (pooling,) = (step for step in steps if step.op.endswith("pool"))
    assert pooling.dtype == "int8"
    assert pooling.output.startswith("uint8")
    assert "dequantize" not in operations(steps)


@pytest.mark.parametrize("output", [np.uint8, np.int8])
@pytest.mark.parametrize("given", [np.uint8, np.int8])
def test_inputs_and_outputs_of_bytes(given, output):
    g = QdqBuilder()
    x = g.dequantize(g.input([2, 3, 8, 8], given), dtype=given)
    y = g.quantize(g.int8_conv(x, 3, 8, kernel=3), dtype=output)
    steps = check_exactly(g.model(y), g.feeds())
    assert {step.dtype for step in moving(steps)} == {"int8"}


def test_a_dequantize_may_read_bytes_under_other_parameters():
    g = QdqBuilder()
    y = g.quantize(g.input([1, 8, 4, 4]), dtype=np.int8)
    outputs = [g.int8_conv(g.dequantize(y, 1 / 8, zero_point, np.int8), 8, 4) for zero_point in (-5, 30)]
    assert operations(check_exactly(g.model(y, *outputs), g.feeds())).count("conv") == 2


def test_values_far_outside_the_range_saturate():
    g = QdqBuilder()
    y = g.rounded(g.int8_conv(g.rounded(g.input([1, 8, 6, 6])), 8, 8), 2.0**-40)
    model, feeds = g.model(y), g.feeds()
    feeds["x"].flat[:4] = [1e30, -1e30, np.inf, -np.inf]
    assert operations(check_exactly(model, feeds)) == ONE_LAYER


ODD_USES = {
    "inverted_clip": lambda g, y: g.quantize(g.Clip(y, 1.0, -1.0)),
    "unbounded_clip": lambda g, y: g.quantize(g.Clip(y, -np.inf, np.inf)),
    "zero_and_negative_factors": lambda g, y: g.quantize(g.Relu(g.Mul(y, np.float32([0, -2] * 4).reshape(8, 1, 1)))),
    "negative_scale": lambda g, y: g.quantize(g.MaxPool(y, kernel_shape=[2, 2]), -0.125),
    "scale_from_an_input": lambda g, y: g.QuantizeLinear(y, g.Abs(g.input([]))),
    "transposed_weights": lambda g, y: g.MatMul(g.rounded(y), g.Transpose(g.int8_weights(4, 6))),
    "constant_data": lambda g, y: g.Add(g.int8_conv(g.rounded(g.fractions(2, 8, 5, 6)), 8, 8), y),
    "pooled_raw_bytes": lambda g, y: g.MaxPool(g.Transpose(g.quantize(y, dtype=np.int8)), kernel_shape=[2, 2]),
    "joined_raw_bytes": lambda g, y: g.dequantize(g.Concat(g.quantize(y), g.input([2, 3, 5, 6], np.uint8), axis=1)),
}


@pytest.mark.parametrize("use", ODD_USES)
def test_odd_uses_of_a_layer_s_result(use):
    g = QdqBuilder()
    x = g.rounded(g.input([2, 8, 5, 6]))
    steps = check_exactly(g.model(ODD_USES[use](g, g.int8_conv(x, 8, 8, name="layer")), x), g.feeds())
    assert [step.dtype for step in steps if "layer" in step.nodes] == ["int8"]


REAL_MODELS = ["mobilenet_v1_0.5_128_quant", "mobilenet_v2_1.0_224_int8_per_tensor"]


def photos(shared_data, source):
    (port,) = qfuse.load(source).inputs
    for photo in sorted((shared_data / "imagenet" / "calib").iterdir())[:3]:
        yield {port.name: np.asarray(Image.open(photo).convert("RGB").resize(port.shape[1:3]))[None]}


@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_int8_models(shared_data, name):
    proto = onnx.load(shared_data / "onnx" / f"{name}.onnx")
    # The scores are so coarse that one level hides or swamps all else, so the logits are compared.
    (logits,) = next(node.input for node in proto.graph.node if node.op_type == "Softmax")
    proto.graph.output.append(onnx.helper.make_empty_tensor_value_info(logits))
    source = proto.SerializeToString()
    cases = [(feeds, run_onnxruntime(source, feeds)[logits]) for feeds in photos(shared_data, source)]
    for disable in ((), "all"):
        model = qfuse.load(source, disable=disable)
        for feeds, expected in cases:
            assert decibels(model.run(feeds)[logits], expected) >= 25
    steps = qfuse.load(source).plan(cases[0][0])
    assert {step.dtype for step in steps if step.macs} == {"int8"}
    assert "plain" not in {step.kernel for step in steps}


@pytest.mark.parametrize("name", REAL_MODELS)
def test_each_layer_of_a_real_model_rounds_alike_from_the_same_bytes(shared_data, name):
    proto = onnx.load(shared_data / "onnx" / f"{name}.onnx")
    graph = proto.graph
    rounded = [node.output[0] for node in graph.node if node.op_type == "QuantizeLinear"]
    del graph.output[:]
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, rounded))
    source = proto.SerializeToString()
    cases = [(feeds, run_onnxruntime(source, feeds)) for feeds in photos(shared_data, source)]

    for node in graph.node:
        node.input[:] = [f"given {value}" if value in rounded else value for value in node.input]
    for value, levels in cases[0][1].items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(levels.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(f"given {value}", dtype, levels.shape))
    for disable in ((), "all"):
        model = qfuse.load(proto.SerializeToString(), disable=disable)
        for feeds, expected in cases:
            given = {f"given {value}": levels for value, levels in expected.items()}
            actual = model.run(feeds | given)
            for value, levels in expected.items():
                errors = np.abs(actual[value].astype(int) - levels)
                assert errors.max() <= 1, value
                # A mean of 16 bytes under their own scale is a tie once in 16 times.
                assert np.mean(errors) <= (1 / 16 if "AvgPool" in value else 1 / 500), value


def test_slices_that_interleave_are_joined_before_they_are_quantized():
    g = QdqBuilder()
    x = g.input([1, 3, 12, 20])
    parts = [g.Slice(x, [top, left], [99, 99], [2, 3], [2, 2]) for top in (0, 1) for left in (0, 1)]
    y = g.int8_conv(g.rounded(g.Concat(*parts, axis=1)), 12, 8)
    steps = check(g.model(g.quantize(y)), g.feeds(), compare=assert_same)
    assert operations(steps) == ["concat", "quantize", "conv"]
