"""The spellings that other tools give an INT8 network run on the same kernels, and round where the file says."""

import itertools

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import qfuse
from onnx_builder import Builder, assert_matches, decibels, run_onnxruntime
from plans import check, moving, only, operations
from qdq_builder import STEP, QdqBuilder, assert_same, within_a_step

ONE_LAYER = ["quantize", "conv"]


def check_exactly(model, feeds, disable=()):
    return check(model, feeds, disable, compare=assert_same)


def kinds(steps):
    return [(step.op, step.dtype) for step in steps if step.macs]


@pytest.mark.parametrize(
    ("dtype", "zero_points"),
    [(np.uint8, 0), (np.uint8, 140), (np.int8, 127), (np.uint8, range(0, 240, 20)), (np.int8, range(-6, 6))],
    ids=str,
)
@pytest.mark.parametrize("group", [1, 3, 12])
@pytest.mark.parametrize("fits", [True, False])
def test_weights_with_zero_points(dtype, zero_points, group, fits):
    g = QdqBuilder()
    zero_points = np.asarray(zero_points, dtype)
    levels = g.array([12, 12 // group, 3, 3], dtype)
    if fits:
        centre = zero_points.astype(int).reshape(-1, 1, 1, 1)
        levels = np.clip(levels, centre - 128, centre + 127).astype(dtype)
    weights = g.DequantizeLinear(levels, np.full(zero_points.shape, 2.0**-10, np.float32), zero_points, axis=0)
    y = g.Conv(g.rounded(g.input([1, 12, 9, 8])), weights, g.fractions(12), group=group, pads=[1] * 4)
    steps = check_exactly(g.model(g.rounded(y)), g.feeds())
    assert (operations(steps), kinds(steps)) == (ONE_LAYER, [("conv", "int8")])


def test_an_int32_bias_adds_no_error_of_its_own():
    """The bias cancels sums of a million, beside which a float cannot tell a near tie from a tie."""
    g = QdqBuilder()
    x_scale, w_scale, y_scale = np.float32([0.0213, 0.00371, 0.0133])
    levels = g.random.integers(100, 128, (64, 32, 1, 1)).astype(np.int8)
    bias = np.int32(-235 * levels.sum((1, 2, 3)))
    x = g.dequantize(g.input([1, 32, 64, 64], np.uint8), x_scale, 0)
    y = g.Conv(x, g.DequantizeLinear(levels, w_scale), g.DequantizeLinear(bias, x_scale * w_scale))
    data = g.random.integers(215, 256, (1, 32, 64, 64)).astype(np.uint8)
    (actual,) = qfuse.load(g.model(g.quantize(y, y_scale, 128))).run({"x": data}).values()
    sums = np.einsum("oi,nihw->nohw", levels[..., 0, 0].astype(int), data) + bias[:, None, None]
    exact = sums * (float(x_scale) * float(w_scale) / float(y_scale))
    clear = np.abs(exact % 1 - 0.5) > 2e-7 * np.abs(exact)
    np.testing.assert_array_equal(actual[clear], np.clip(np.round(exact) + 128, 0, 255)[clear])


def per_channel(g, channels=8):
    return np.abs(g.fractions(channels, 1, 1, scale=2))


BEHIND_A_PAIR = {
    "add": lambda g, y, x: g.Relu(g.Add(y, x)),
    "addend_first": lambda g, y, x: g.Add(x, y),
    "add_pair_relu": lambda g, y, x: g.Relu(g.rounded(g.Add(y, x))),
    "relu": lambda g, y, x: g.Relu(y),
    "clip": lambda g, y, x: g.Clip(y, -0.7, 1.3),
    "bounds_per_channel": lambda g, y, x: g.Relu(g.rounded(g.Min(y, per_channel(g)))),
    "lower_bounds": lambda g, y, x: g.Max(-per_channel(g), y),
    "leaky_relu": lambda g, y, x: g.LeakyRelu(y, alpha=0.1),
    "hard_swish": lambda g, y, x: g.HardSwish(y),
    "sigmoid": lambda g, y, x: g.Sigmoid(y),
    "rounded_silu": lambda g, y, x: g.Mul(y, g.rounded(g.Sigmoid(y), 1 / 256, 0)),
    "rounded_formula": lambda g, y, x: g.Mul(g.rounded(g.Clip(g.rounded(g.Add(y, 3.0), 1 / 16), 0.0, 6.0)), y),
    "another_scale": lambda g, y, x: g.rounded(y, 3 / 64, 7, np.int8),
}


@pytest.mark.parametrize("group", [1, 8])
@pytest.mark.parametrize("tail", BEHIND_A_PAIR)
def test_a_layer_carries_on_behind_a_pair(tail, group):
    g = QdqBuilder()
    x = g.rounded(g.input([2, 8, 9, 7]), 1 / 64)
    y = BEHIND_A_PAIR[tail](g, g.rounded(g.int8_conv(x, 8, 8, 3, group)), x)
    model, feeds = g.model(g.quantize(y)), g.feeds()
    assert operations(check_exactly(model, feeds)) == ONE_LAYER
    apart = check_exactly(model, feeds, ["conv-activation", "conv-add"])
    assert len(operations(apart)) > 2
    assert {step.dtype for step in moving(apart)[1:]} == {"int8"}


def test_a_coarse_pair_before_an_add_is_not_skipped():
    g = QdqBuilder()
    x = g.rounded(g.input([1, 8, 6, 6]))
    y = g.Add(g.rounded(g.Relu(g.int8_conv(x, 8, 8)), 1 / 4, 250), x)
    assert operations(check_exactly(g.model(g.quantize(y)), g.feeds())) == ONE_LAYER


@pytest.mark.parametrize("shape", [[], [256], [3, 8, 41, 37]], ids=str)
def test_a_table_gives_every_byte_the_file_s_result(shape):
    g = QdqBuilder()
    x = g.dequantize(g.input(shape, np.int8), 0.037, 11, np.int8)
    y = g.quantize(g.Mul(g.Erf(x), g.Sub(1.0, x)), 0.021, 200)
    model, feeds = g.model(y), g.feeds()
    if shape == [256]:
        feeds["x"] = np.arange(256).astype(np.int8)
    loaded = qfuse.load(model)
    assert_same(loaded.run(feeds), run_onnxruntime(model, feeds))
    assert only(loaded.plan(feeds), "erf").kernel.startswith("table:")


PADDINGS = {
    "between_pairs": lambda g, x, pads: g.rounded(g.Pad(g.rounded(x), pads)),
    "before_the_pair": lambda g, x, pads: g.rounded(g.Pad(x, pads), dtype=np.int8),
    "of_raw_bytes": lambda g, x, pads: g.dequantize(g.Pad(g.quantize(x), pads, np.uint8(121))),
    "with_other_bytes": lambda g, x, pads: g.dequantize(g.Pad(g.quantize(x), pads)),
    "with_ones": lambda g, x, pads: g.rounded(g.Pad(g.rounded(x), pads, 1.0)),
    "reflected": lambda g, x, pads: g.Pad(g.rounded(x), pads, mode="reflect"),
}


@pytest.mark.parametrize("padding", PADDINGS)
def test_padding_joins_the_layer_or_moves_bytes(padding):
    g = QdqBuilder()
    x = PADDINGS[padding](g, g.input([1, 8, 6, 6]), [0, 0, 0, 1, 0, 0, 2, 1])
    steps = check_exactly(g.model(g.int8_conv(x, 8, 8, 3, pads=[0] * 4)), g.feeds())
    joins = list(PADDINGS).index(padding) < 3
    assert [op for op in operations(steps) if op != "cast"] == (ONE_LAYER if joins else ["quantize", "pad", "conv"])
    assert kinds(steps) == [("conv", "int8")]


def test_each_reader_may_have_a_pair_of_its_own():
    g = QdqBuilder()
    y = g.int8_conv(g.rounded(g.input([1, 8, 6, 6])), 8, 8)
    model = g.model(*(g.int8_conv(g.rounded(y), 8, 4) for _ in range(2)))
    assert operations(check_exactly(model, g.feeds())) == [*ONE_LAYER, "conv", "conv"]


ACTIVATIONS = {
    "none": lambda g, y: y,
    "relu": lambda g, y: g.Relu(y),
    "clip_within_some_ranges": lambda g, y: g.Clip(y, -0.5, 1.5),
    "hard_swish": lambda g, y: g.HardSwish(y),
}


@pytest.mark.parametrize(("dtype", "filters"), [(np.uint8, 8), (np.int8, 16)])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_depthwise_layer_takes_a_scale_for_each_channel(activation, dtype, filters):
    g = QdqBuilder()
    y = ACTIVATIONS[activation](g, g.int8_conv(g.rounded(g.input([2, 5, 9, 7])), 5, 8))
    parameters = np.float32(2.0 ** g.random.integers(-8, -4, 8)), np.full(8, 3, dtype)
    y = g.int8_conv(g.DequantizeLinear(g.QuantizeLinear(y, *parameters), *parameters), 8, filters, 3, 8)
    steps = check_exactly(g.model(g.rounded(g.Relu(y))), g.feeds())
    assert (operations(steps), kinds(steps)) == ([*ONE_LAYER, "conv"], [("conv", "int8")] * 2)


def test_float_weights_that_are_rounded_and_then_transposed():
    g = QdqBuilder()
    parameters = np.float32(2.0 ** -np.arange(5, 11)), np.zeros(6, np.int8)
    weights = g.DequantizeLinear(
        g.QuantizeLinear(g.weights(6, 20, scale=0.1), *parameters, axis=0), *parameters, axis=0
    )
    model = g.model(g.MatMul(g.rounded(g.input([2, 3, 20])), g.Transpose(weights)))
    assert kinds(check_exactly(model, g.feeds())) == [("matmul", "int8")]


@pytest.mark.parametrize("per_row", [True, False])
def test_an_embedding_writes_the_bytes_that_its_layer_reads(per_row):
    g = QdqBuilder()
    rows = g.Gather(g.int8_weights(50, 16, per_channel=per_row), g.input([4, 3], np.int64))
    model = g.model(g.int8_linear(g.rounded(g.Flatten(rows), 3 / 512), 48, 7))
    steps = check_exactly(model, {"x": g.random.integers(0, 50, (4, 3))})
    assert operations(steps) == ["gather", "matmul"]


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_integer_products_are_exact_beyond_a_float_s_digits(dtype, constant):
    g = QdqBuilder()
    a, b = (np.iinfo(dtype).max - g.random.integers(0, 9, shape).astype(dtype) for shape in ((2, 3, 700), (700, 5)))
    zero = np.asarray(np.iinfo(dtype).min + 1, dtype)
    y = g.MatMulInteger(g.input(a.shape, dtype), b if constant else g.input(b.shape, dtype), zero, zero)
    feeds = {"x": a} if constant else {"x": a, "x1": b}
    model = qfuse.load(g.model(y))
    expected = (a.astype(np.int32) - int(zero)) @ (b.astype(np.int32) - int(zero))
    assert expected.min() > 1 << 24
    assert_same(model.run(feeds), {y: expected})
    assert only(model.plan(feeds), "matmul").kernel.startswith("gemm:" if constant else "product:")


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("group", [1, 6])
def test_integer_convolutions(group, constant):
    g = QdqBuilder()
    x, shape = g.input([2, 6, 7, 5], np.uint8), [6, 6 // group, 3, 2]
    weights = g.array(shape, np.uint8) if constant else g.input(shape, np.uint8)
    y = g.ConvInteger(x, weights, g.input([], np.uint8), np.uint8(99), group=group, pads=[1, 0, 2, 1], strides=[2, 1])
    steps = check_exactly(g.model(y), g.feeds())
    assert ("plain" not in {step.kernel for step in steps}) == constant


def test_zero_points_along_the_rows_and_the_columns():
    g = QdqBuilder()
    a_zero, b_zero = g.array([3], np.uint8), g.array([5], np.int8)
    y = g.MatMulInteger(g.input([3, 4], np.uint8), g.input([4, 5], np.int8), a_zero, b_zero)
    a, b = (feeds := g.feeds()).values()
    assert_same(qfuse.load(g.model(y)).run(feeds), {y: (np.int32(a) - a_zero[:, None]) @ (np.int32(b) - b_zero)})


def with_microsoft_domain(g, *outputs):
    proto = g.proto(*outputs)
    proto.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    for node in proto.graph.node:
        if not onnx.defs.has(node.op_type):
            node.domain = "com.microsoft"
    return proto.SerializeToString()


def meaning(scale, zero_point, dtype):
    return np.float32(scale), np.asarray(zero_point - (128 if dtype == np.int8 else 0), dtype)


def image(g, dtype, scale=0.031, shape=(2, 6, 5, 7)):
    return g.input(shape, dtype), *meaning(scale, 111, dtype)


def matrix(g, *shape, axis=-1):
    """Weights of seven bits, on which ONNX Runtime's own kernels cannot saturate."""
    scales = np.float32(g.random.uniform(2e-3, 4e-3, shape[axis]))
    return g.array(shape, np.int8) // 2, scales, np.zeros(shape[axis], np.int8)


QLINEAR = {
    "add": lambda g, t, y: g.QLinearAdd(*image(g, t), *image(g, t, 0.017, [6, 1, 1]), *y),
    "mul": lambda g, t, y: g.QLinearMul(*image(g, t), *image(g, t, 0.011), *y),
    "concat": lambda g, t, y: g.QLinearConcat(*y, *image(g, t), *image(g, t, 0.05), axis=-1),
    "sigmoid": lambda g, t, y: g.QLinearSigmoid(*image(g, t), *y),
    "leaky_relu": lambda g, t, y: g.QLinearLeakyRelu(*image(g, t), *y, alpha=0.2),
    "pool": lambda g, t, y: g.QLinearAveragePool(*image(g, t), *y, kernel_shape=[3, 2], pads=[1] * 4),
    "pool_nhwc": lambda g, t, y: g.QLinearAveragePool(*image(g, t), *y, kernel_shape=[3, 2], channels_last=1),
    "global_pool": lambda g, t, y: g.QLinearGlobalAveragePool(*image(g, t), *y),
    "softmax": lambda g, t, y: g.QLinearSoftmax(*image(g, t), *meaning(1 / 256, 0, t), axis=1, opset=13),
    "old_softmax": lambda g, t, y: g.QLinearSoftmax(*image(g, t), *meaning(1 / 256, 0, t), axis=2, opset=11),
    "where": lambda g, t, y: g.QLinearWhere(g.input([5, 7], bool), *image(g, t), *image(g, t, 0.02), *y),
    "matmul": lambda g, t, y: g.QLinearMatMul(*image(g, t), *matrix(g, 7, 9), *y),
    "conv": lambda g, t, y: g.QLinearConv(
        *image(g, t), *matrix(g, 4, 3, 3, 3, axis=0), *y, g.array([4], np.int32) * 99, group=2
    ),
    "gemm": lambda g, t, y: g.QGemm(
        *image(g, t, shape=[9, 7]), *matrix(g, 5, 7, axis=0), g.array([5], np.int32) * 99, *y, transB=1, alpha=0.5
    ),
}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("operator", QLINEAR)
def test_operators_on_bytes(operator, dtype):
    g = QdqBuilder()
    model = with_microsoft_domain(g, QLINEAR[operator](g, dtype, meaning(0.0237, 130, dtype)))
    check(model, g.feeds(), compare=within_a_step(1))


FLOAT_RESULTS = {
    "gemm": lambda g: g.QGemm(*image(g, np.uint8, shape=[9, 7]), *matrix(g, 7, 5)),
    "dynamic": lambda g: g.DynamicQuantizeMatMul(g.input([2, 9, 7]), *matrix(g, 7, 5), g.weights(5)),
    "to_float": lambda g: g.MatMulIntegerToFloat(
        *itertools.chain(*zip(image(g, np.uint8), matrix(g, 7, 5), strict=True)), g.weights(5)
    ),
}


@pytest.mark.parametrize("operator", FLOAT_RESULTS)
def test_products_that_end_in_floats(operator):
    g = QdqBuilder()
    assert kinds(check(with_microsoft_domain(g, FLOAT_RESULTS[operator](g)), g.feeds())) == [("matmul", "int8")]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda g, y: g.QLinearAdd(*image(g, np.uint8)), "input 3 is missing"),
        (lambda g, y: g.QLinearConcat(*y, axis=0), "input 2 is missing"),
        (lambda g, y: g.QLinearSigmoid(g.input([3]), *y, *y), "dequantizing float32"),
        (lambda g, y: g.QLinearConv(*image(g, np.uint8), *matrix(g, 4, 6, 1, 1, axis=1), *y), "the scale"),
        (lambda g, y: g.MatMulInteger(g.input([3, 3]), g.input([3, 3])), "must be int8 or uint8"),
        (lambda g, y: g.DequantizeLinear(g.input([4, 6], np.int8), g.positive(4, 2), block_size=2), "the scale"),
    ],
)
def test_malformed_operators_are_refused(build, cause):
    g = QdqBuilder()
    with pytest.raises(qfuse.Error, match=cause):
        qfuse.load(with_microsoft_domain(g, build(g, meaning(1, 0, np.uint8))))


def network(g, rounded=lambda x: x, weights=lambda w: w):
    """A small network of the usual blocks. `rounded` stands where NNCF rounds: before what reads bytes."""

    def conv(x, channels, filters, kernel=1, group=1):
        shape = (filters, channels // group, kernel, kernel)
        constants = weights(g.array(shape) / np.float32(np.prod(shape[1:]) ** 0.5)), g.weights(filters, scale=0.2)
        return g.Conv(x, *constants, group=group, pads=[kernel // 2] * 4)

    x = g.Relu(conv(rounded(g.input([1, 3, 16, 16])), 3, 16, 3))
    x = g.MaxPool(rounded(x), kernel_shape=[2, 2], strides=[2, 2])
    y = conv(x, 16, 32)
    y = rounded(g.Mul(y, g.Sigmoid(y)))
    y = rounded(g.Clip(conv(y, 32, 32, 3, 32), 0.0, 6.0))
    x = rounded(g.Relu(g.Add(conv(y, 32, 16), x)))
    x = rounded(g.Concat(g.LeakyRelu(conv(x, 16, 8)), conv(x, 16, 8, 3), axis=1))
    x = g.Flatten(rounded(g.GlobalAveragePool(x)))
    return g.Gemm(x, weights(g.array([10, 16]) / np.float32(4)), g.weights(10), transB=1)


def quantize_with_onnxruntime(folder, model, samples, layout, activations, weights):
    class Reader:
        feeds = iter(samples)

        def get_next(self):
            return next(self.feeds, None)

    (folder / "float.onnx").write_bytes(model)
    quantization.quantize_static(
        folder / "float.onnx",
        folder / "int8.onnx",
        Reader(),
        quantization.QuantFormat[layout],
        per_channel=True,
        reduce_range=weights == "QInt8",
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[weights],
    )
    return (folder / "int8.onnx").read_bytes()


def test_one_network_saved_four_ways_gets_one_plan(tmp_path):
    g = Builder()
    model, samples = g.model(network(g)), [g.feeds() for _ in range(4)]
    files = [
        quantize_with_onnxruntime(tmp_path, model, samples, *way)
        for way in [("QDQ", "QUInt8", "QUInt8"), ("QDQ", "QInt8", "QInt8"), ("QOperator", "QUInt8", "QInt8")]
    ]
    q = QdqBuilder()

    def rounded_weights(values):
        parameters = np.abs(values).reshape(len(values), -1).max(1) / np.float32(127), np.zeros(len(values), np.int8)
        return q.DequantizeLinear(q.QuantizeLinear(values, *parameters, axis=0), *parameters, axis=0)

    files.append(q.model(network(q, lambda x: q.rounded(x, STEP, 0, np.int8), rounded_weights)))
    plans = []
    for file in files:
        loaded = qfuse.load(file, disable=["winograd"])
        assert_matches(loaded.run(samples[0]), run_onnxruntime(file, samples[0]), at_least=40)
        plans.append([(step.op, step.kernel, step.dtype, step.output) for step in moving(loaded.plan(samples[0]))])
    # ONNX Runtime writes independent branches in another order.
    for plan in plans[1:]:
        assert sorted(plan) == sorted(plans[0])
    assert [op for op, *_ in plans[0]] == ["quantize", "conv", "maxpool", *["conv"] * 5, "globalaveragepool", "matmul"]


def quantize_dynamically(folder, model, weights, per_channel):
    (folder / "float.onnx").write_bytes(model)
    quantization.quantize_dynamic(
        folder / "float.onnx",
        folder / "int8.onnx",
        per_channel=per_channel,
        reduce_range=weights == "QInt8",
        weight_type=quantization.QuantType[weights],
    )
    return (folder / "int8.onnx").read_bytes()


@pytest.mark.parametrize("per_channel", [True, False])
@pytest.mark.parametrize("weights", ["QUInt8", "QInt8"])
def test_dynamic_quantization_is_one_step_for_each_layer(tmp_path, weights, per_channel):
    g = Builder()
    y = g.Relu(g.conv(g.input(["batch", 5, 6, 6]), 5, 8, kernel=3))
    outputs = [g.Add(g.MatMul(y, g.weights(6, 9)), g.weights(9)) for _ in range(2)]
    model, feeds = quantize_dynamically(tmp_path, g.model(*outputs), weights, per_channel), g.feeds(batch=2)
    loaded = qfuse.load(model)
    assert_matches(loaded.run(feeds), run_onnxruntime(model, feeds))
    steps = loaded.plan(feeds)
    assert operations(steps) == [*ONE_LAYER, "quantize", "matmul", "matmul"]
    assert {dtype for _, dtype in kinds(steps)} == {"int8"}


@pytest.mark.parametrize("per_channel", [True, False])
@pytest.mark.parametrize("directions", [1, 2])
def test_a_dynamically_quantized_lstm(tmp_path, directions, per_channel):
    g = Builder()
    constants = (g.weights(directions, *shape, scale=0.3) for shape in ([32, 12], [32, 8], [64]))
    direction = "bidirectional" if directions == 2 else "forward"
    y = g.LSTM(g.input([5, 2, 12]), *constants, hidden_size=8, direction=direction)
    model, feeds = quantize_dynamically(tmp_path, g.model(y), "QInt8", per_channel), g.feeds()
    loaded = qfuse.load(model)
    # ONNX Runtime rounds the hidden state to bytes too.
    assert decibels(loaded.run(feeds)[y], run_onnxruntime(model, feeds)[y]) >= 45
    assert only(loaded.plan(feeds), "lstm").dtype == ("int8" if directions == 1 else "f32")
