"""The quantizer's options: calibrators, given ranges, modes, granularity and exclusions."""

import numpy as np
import onnx
import pytest

import qfuse
from onnx_builder import Builder, assert_matches, run_onnxruntime
from quantizing import Written, centred_decibels, outputs_of, quantize, samples_of, two_convolutions

INF = float("inf")


def one_layer():
    g = Builder()
    return g, g.model(g.linear(g.input(["batch", 4096]), 4096, 8))


def calibrated_range(data, **options):
    """The report's range for an input with these rows, which must also be the file's."""
    _, model = one_layer()
    int8, file = quantize(model, [data], validate=[data[:2]], tolerance=INF, **options)
    low, high = int8.report.ranges["x"]
    written = Written(file)
    scale, zero_point = written.input_step(written.layers[0])
    assert scale == pytest.approx((high - low) / 255)
    assert zero_point == round(-low / scale)
    return low, high


def long_tailed(rows=64):
    return np.random.default_rng(1).laplace(0.3, 1, (rows, 4096)).astype(np.float32)


def check(g, model, at_least=25, **options):
    """Quantizes, compares with float and with ONNX Runtime's run of the file, and returns the model and its steps."""
    int8, file = quantize(model, samples_of(g), **options)
    onnx.checker.check_model(file, full_check=True)
    unseen = samples_of(g, 8)
    assert centred_decibels(outputs_of(int8, unseen), outputs_of(model, unseen)) > at_least
    assert_matches(int8.run(unseen[0]), run_onnxruntime(file, unseen[0]), 45)
    return int8, int8.plan(unseen[0])


def dtype_of(steps, node):
    (dtype,) = {step.dtype for step in steps if node in step.nodes}
    return dtype


def test_minmax_takes_the_extremes():
    data = long_tailed()
    assert calibrated_range(data, calibration="minmax") == pytest.approx((data.min(), data.max()))


@pytest.mark.parametrize("percentile", [90, 99.9, 100])
def test_percentile_agrees_with_numpy(percentile):
    data = long_tailed()
    expected = np.percentile(data, [100 - percentile, percentile])
    assert calibrated_range(data, calibration="percentile", percentile=percentile) == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize("signed", [True, False])
def test_entropy_agrees_with_mxnet(mxnet, signed):
    data = long_tailed(256) if signed else np.abs(long_tailed(256))
    data[0, 0] = 60
    expected = mxnet.execute(
        "from mxnet.contrib.quantization import _get_optimal_threshold\n"
        "hist = np.histogram(x, 8001, (-60, 60))\n"
        "result = float(_get_optimal_threshold((*hist, x.min(), x.max(), 60), 'auto')[2])",
        x=data,
    )
    assert expected < 20
    assert calibrated_range(data, calibration="entropy")[1] == pytest.approx(expected, rel=0.15)


def test_entropy_is_not_misled_by_the_zeros_of_a_relu():
    data = np.abs(long_tailed())
    with_zeros = np.concatenate([data, np.zeros_like(data)])
    assert calibrated_range(with_zeros, calibration="entropy") == calibrated_range(data, calibration="entropy")


@pytest.mark.parametrize("granularity", ["channel", "tensor"])
@pytest.mark.parametrize("calibration", ["mse", "minmax", "entropy", "percentile", "none"])
def test_each_calibrator_and_granularity_gives_a_close_int8_model(calibration, granularity):
    g, model = two_convolutions()
    int8, steps = check(g, model, calibration=calibration, granularity=granularity)
    assert [step.dtype for step in steps if step.macs] == ["int8", "int8"]
    assert int8.report.int8_share == 1


@pytest.mark.parametrize(("granularity", "shape"), [("channel", (8,)), ("tensor", ())])
def test_granularity_decides_how_many_scales_the_weights_have(granularity, shape):
    g, model = two_convolutions()
    written = Written(quantize(model, samples_of(g), granularity=granularity)[1])
    assert [written.weights(layer)[1].shape for layer in written.layers] == [shape, shape]


def test_one_scale_for_all_weights_leaves_room_for_the_bias():
    g = Builder()
    model = g.model(g.Conv(g.input(["batch", 4, 6, 6]), g.weights(8, 4, 3, 3, scale=1e-6), g.weights(8)))
    samples = [{"x": feeds["x"] * np.float32(1e-6)} for feeds in samples_of(g)]
    written = Written(quantize(model, samples, granularity="tensor", tolerance=INF)[1])
    (layer,) = written.layers
    assert (
        np.abs(written.constants[layer.input[2]]).max() / written.input_step(layer)[0] / written.weights(layer)[1]
        < 2**31
    )


def test_without_calibration_the_ranges_follow_the_data():
    g, model = two_convolutions()
    int8 = qfuse.quantize(model, None, calibration="none")
    assert "not checked" in int8.report.notes[0]
    assert (int8.report.ranges, int8.report.int8_share) == ({}, 1)
    for size in (0.5, 1000):
        samples = [{"x": feeds["x"] * np.float32(size)} for feeds in samples_of(g, 4)]
        assert centred_decibels(outputs_of(int8, samples), outputs_of(model, samples)) > 30


def test_without_calibration_all_samples_go_to_the_check():
    g, model = two_convolutions()
    report = qfuse.quantize(model, samples_of(g, 20), calibration="none").report
    assert (report.calibration_samples, report.checked_samples) == (0, 20)


def test_a_report_s_ranges_replace_the_samples():
    g, model = two_convolutions()
    first, file = quantize(model, samples_of(g), calibration="minmax")
    second, again = quantize(model, None, ranges=first.report.ranges)
    assert second.report.ranges == first.report.ranges
    assert len(first.report.ranges) == 2
    steps = [[written.input_step(layer) for layer in written.layers] for written in (Written(file), Written(again))]
    assert steps[0] == steps[1]
    unseen = samples_of(g, 8)
    assert centred_decibels(outputs_of(second, unseen), outputs_of(model, unseen)) > 30


@pytest.mark.parametrize(("calibration", "other"), [("mse", "QuantizeLinear"), ("none", "DynamicQuantizeLinear")])
def test_a_given_range_wins_and_the_calibrator_finds_the_others(calibration, other):
    g, model = two_convolutions()
    written = Written(quantize(model, samples_of(g), calibration=calibration, ranges={"x": (-5.1, 5.1)})[1])
    assert written.input_step(written.layers[0])[0] == pytest.approx(0.04)
    assert [node.op_type for node in written.nodes if node.op_type.endswith("QuantizeLinear")] == [
        "QuantizeLinear",
        other,
    ]


@pytest.mark.parametrize("operator", ["Identity", "Pad"])
def test_a_range_outlives_the_node_that_preparing_removes(operator):
    g = Builder()
    copy = g.node(operator, g.input([1, 4, 6, 6]), *([[0, 0, 1, 1] * 2] if operator == "Pad" else []))
    written = Written(quantize(g.model(g.conv(g.Identity(copy), 4, 8)), None, ranges={copy: (-5.1, 5.1)})[1])
    assert written.input_step(written.layers[0])[0] == pytest.approx(0.04)


def test_the_report_notes_a_range_that_nothing_uses():
    g, model = two_convolutions()
    notes = qfuse.quantize(model, samples_of(g), ranges={"head_out": (-1, 1), "x": (-4, 4)}).report.notes
    assert [note for note in notes if "range" in note] == [
        "The range given for 'head_out' is not used: nothing is rounded to it."
    ]


@pytest.mark.parametrize("mode", ["smart", "full"])
def test_ranges_are_of_the_model_s_own_values_where_preparing_adds_others(mode):
    g = Builder()
    wider = g.ConvTranspose(g.input([1, 8, 3, 3]), g.weights(8, 2, 2, 2), strides=[2, 2])
    model = g.model(g.Gemm(g.Reshape(wider, [12, 6]), g.weights(12, 8), transA=1))
    ranges = check(g, model, mode=mode)[0].report.ranges
    assert list(qfuse.load(model, outputs=list(ranges)).run(g.feeds())) == list(ranges)
    assert qfuse.quantize(model, None, ranges=ranges, mode=mode).report.ranges == ranges


def test_without_samples_the_share_counts_layers_whose_size_has_no_formula():
    g = Builder()
    model = g.model(g.conv(g.Slice(g.input([1, 4, "height", 6]), [3], [99], [2]), 4, 8))
    assert qfuse.quantize(model, None, calibration="none").report.int8_share == 1


def test_indices_are_made_of_unrounded_values():
    g = Builder()
    x = g.input(["batch", 16])
    rows = g.Gather(g.weights(1000, 8), g.Cast(g.Abs(g.Mul(x, 100.0)), to=onnx.TensorProto.INT64))
    check(g, g.model(g.MatMul(rows, g.weights(8, 8)), g.linear(x, 16, 8)))


def test_the_full_mode_leaves_sizes_alone():
    g = Builder()
    x = g.input(["batch", 4, "height", "width"])
    sizes = g.Cast(g.Shape(x), to=onnx.TensorProto.FLOAT)
    doubled = g.Cast(g.Add(sizes, sizes), to=onnx.TensorProto.INT64)
    check(g, g.model(g.conv(g.Resize(x, None, None, doubled), 8, 8)), mode="full")


def test_a_split_passes_bytes_on_with_their_range():
    g = Builder()
    x = g.input(["batch", 8, 6, 6])
    parts = g.Split(x, [4, 4], axis=1, outputs=2, name="it")
    int8, steps = check(g, g.model(*(g.conv(part, 4, 8) for part in parts), g.conv(x, 8, 8)))
    assert list(int8.report.ranges) == ["x"]
    assert [step.op for step in steps if step.op.endswith("quantize")] == ["quantize"]
    assert dtype_of(steps, "it") == "int8"


def test_without_samples_weights_that_were_int8_keep_their_levels():
    g = Builder()
    levels = g.random.integers(-127, 128, (8, 64))
    weights = levels * g.random.uniform(0.001, 0.01, (8, 1))
    model = g.model(g.Gemm(g.input(["batch", 64]), weights.astype(np.float32), transB=1))
    written = Written(quantize(model, None, ranges={"x": (-4, 4)})[1])
    np.testing.assert_array_equal(written.weights(written.layers[0])[0], levels)


def test_without_samples_the_weights_errors_cancel_on_a_shared_mean():
    g = Builder()
    weights = g.array((16, 32, 3, 3))
    model = g.model(g.Conv(g.input(["batch", 32, 6, 6]), weights))
    written = Written(quantize(model, None, ranges={"x": (0, 4)})[1])
    levels, scales, _ = written.weights(written.layers[0])
    exact = weights / scales.reshape(-1, 1, 1, 1)
    for axes in [(1, 2, 3), (2, 3)]:
        assert (exact - levels).sum(axes).std() < 0.6 * (exact - np.rint(exact)).sum(axes).std()


OTHER_OPERATORS = {
    "add": lambda g, a, b: g.Add(a, b, name="it"),
    "add, broadcast": lambda g, a, b: g.Add(a, g.GlobalAveragePool(b), name="it"),
    "sub": lambda g, a, b: g.Sub(a, b, name="it"),
    "mul": lambda g, a, b: g.Mul(a, b, name="it"),
    "concat": lambda g, a, b: g.Concat(a, b, a, axis=1, name="it"),
    "batch norm": lambda g, a, b: g.Relu(g.batch_norm(a, 8, name="it")),
    "relu": lambda g, a, b: g.Relu(a, name="it"),
    "max pool": lambda g, a, b: g.MaxPool(a, kernel_shape=[2, 2], name="it"),
    "average pool": lambda g, a, b: g.AveragePool(a, kernel_shape=[2, 2], name="it"),
    "transpose": lambda g, a, b: g.Transpose(g.conv(a, 8, 8), name="it"),
}


@pytest.mark.parametrize("operator", OTHER_OPERATORS)
def test_only_the_full_mode_rounds_an_operator_that_no_layer_follows(operator):
    g = Builder()
    a, b = (g.input(["batch", 8, 6, 6]) for _ in range(2))
    model = g.model(OTHER_OPERATORS[operator](g, a, b), g.conv(g.input(["batch", 8, 6, 6]), 8, 8))
    assert dtype_of(check(g, model, mode="full")[1], "it") == "int8"
    assert dtype_of(check(g, model, mode="smart")[1], "it") == "f32"
    assert dtype_of(check(g, model, mode="full", keep_float="it")[1], "it") == "f32"


def test_the_parts_of_nested_concats_share_one_scale_and_are_written_in_place():
    g = Builder()
    x = g.input(["batch", 8, 6, 6])
    parts = [g.Conv(x, g.weights(8, 8, 1, 1, scale=scale)) for scale in (1, 2, 3, 4)]
    model = g.model(g.Concat(g.Concat(*parts[:2], axis=1), *parts[2:], axis=1))
    written = Written(quantize(model, samples_of(g), mode="full", tolerance=2)[1])
    scales = {float(written.constants[node.input[1]]) for node in written.nodes if node.input[0] in parts}
    assert len(scales) == 1
    steps = check(g, model, mode="full")[1]
    assert [(step.dtype, step.kernel) for step in steps if step.op == "concat"] == [("int8", "in place")] * 2


def test_the_guard_sees_what_a_shared_scale_does_to_a_small_part():
    g = Builder()
    x = g.input(["batch", 8, 6, 6])
    model = g.model(g.Concat(*(g.Conv(x, g.weights(8, 8, 1, 1, scale=scale)) for scale in (1, 1000)), axis=1))
    qfuse.quantize(model, samples_of(g))
    with pytest.raises(qfuse.Error, match="too far from float"):
        qfuse.quantize(model, samples_of(g), mode="full")


def test_the_full_mode_keeps_channel_scales_away_from_a_rounded_pool():
    g = Builder()
    scales = np.geomspace(0.1, 1, 8).reshape(8, 1, 1, 1)
    first = g.Conv(g.input(["batch", 4, 32, 32]), (g.array((8, 4, 3, 3)) * scales).astype(np.float32))
    pooled = g.MaxPool(g.Relu(first), kernel_shape=[2, 2])
    check(g, g.model(g.Conv(pooled, (g.array((8, 8, 1, 1)) / scales.reshape(8, 1, 1)).astype(np.float32))), mode="full")


@pytest.mark.parametrize("granularity", ["channel", "tensor"])
def test_the_full_mode_stores_an_embedding_in_bytes(granularity):
    g = Builder()
    model = g.model(g.Gather(g.weights(200, 64), g.input(["batch", 12], np.int64), name="it"))
    int8, steps = check(g, model, at_least=35, mode="full", granularity=granularity)
    assert "int8" in {step.dtype for step in steps if "it" in step.nodes}
    assert int8.report.int8_bytes < 0.3 * len(model)


@pytest.mark.parametrize("calibration", ["mse", "none"])
def test_a_product_of_two_activations_runs_in_int8(calibration):
    g = Builder()
    keys = g.Transpose(g.input(["batch", 3, 20, 16]), perm=[0, 1, 3, 2])
    model = g.model(g.MatMul(g.Relu(g.input(["batch", 3, 12, 16])), keys))
    int8, steps = check(g, model, calibration=calibration)
    assert [step.dtype for step in steps if step.macs] == ["int8"]
    assert int8.report.int8_layers == 1


@pytest.mark.parametrize(
    ("options", "expected"), [({}, "int8"), ({"calibration": "minmax"}, "f32"), ({"mode": "full"}, "int8")]
)
def test_attention_is_rounded_by_token_or_in_the_full_mode(options, expected):
    g = Builder()
    queries, keys, values = (g.MatMul(g.input(["batch", 12, 16]), g.weights(16, 16, scale=0.25)) for _ in range(3))
    logits = g.Mul(g.MatMul(queries, g.Transpose(keys, perm=[0, 2, 1]), name="logits"), 0.25)
    _, steps = check(g, g.model(g.MatMul(g.Softmax(logits), values, name="weighing")), **options)
    assert [dtype_of(steps, name) for name in ("logits", "weighing")] == [expected] * 2


def test_the_report_counts_a_product_that_finds_both_sides_rounded():
    g = Builder()
    x = g.input(["batch", 2, 16, 16])
    turned = g.Transpose(x, perm=[0, 1, 3, 2])
    others = [g.MatMul(value, g.weights(16, 8)) for value in (x, g.Mul(turned, turned))]
    int8, steps = check(g, g.model(g.MatMul(turned, turned, name="it"), *others), at_least=20, keep_float="it")
    assert (dtype_of(steps, "it"), int8.report.int8_layers, int8.report.float_layers) == ("int8", 3, ())


def recurrent(g, operator, gates, direction="forward", inputs=12, **attributes):
    sides = 2 if direction == "bidirectional" else 1
    weights = [g.weights(sides, gates * 16, width, scale=0.25) for width in (inputs, 16)]
    x = g.input([7, "batch", inputs])
    biases = g.weights(sides, 2 * gates * 16)
    return g.node(operator, x, *weights, biases, hidden_size=16, direction=direction, name="it", **attributes)


@pytest.mark.parametrize("calibration", ["mse", "none"])
@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
def test_an_lstm_runs_in_int8(direction, calibration):
    g = Builder()
    _, steps = check(g, g.model(recurrent(g, "LSTM", 4, direction)), at_least=30, calibration=calibration)
    assert {step.dtype for step in steps if step.macs} == {"int8"}


@pytest.mark.parametrize(("mode", "data"), [("smart", "f32"), ("full", "int8")])
def test_an_lstm_with_few_inputs_multiplies_them_in_float(mode, data):
    g = Builder()
    _, steps = check(g, g.model(recurrent(g, "LSTM", 4, inputs=5)), at_least=30, mode=mode)
    assert [(step.op, step.dtype) for step in steps if step.macs] == [("matmul", data), ("lstm", "int8")]


@pytest.mark.parametrize(
    ("operator", "gates", "attributes"), [("GRU", 3, {}), ("RNN", 1, {}), ("LSTM", 4, {"clip": 2.0})]
)
def test_other_recurrent_layers_stay_float(operator, gates, attributes):
    g = Builder()
    int8, _ = check(g, g.model(g.MatMul(recurrent(g, operator, gates, **attributes), g.weights(16, 8))))
    assert [(layer.node, "LSTM" in layer.reason) for layer in int8.report.float_layers] == [("it", True)]


def test_transposed_and_three_dimensional_convolutions_run_in_int8():
    g = Builder()
    wider = g.ConvTranspose(g.input(["batch", 8, 5, 5]), g.weights(8, 6, 4, 4), strides=[2, 2], pads=[1] * 4)
    deep = g.Conv(g.Unsqueeze(wider, [1]), g.weights(4, 1, 3, 3, 3), pads=[1] * 6)
    assert check(g, g.model(deep))[0].report.int8_share == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"keep_float_ops": "Conv"}, ["stem"]),
        ({"keep_float_ops": ["MatMul"]}, ["middle"]),
        ({"keep_float_ops": "Gemm", "keep_float": "mid*"}, ["middle", "head"]),
        ({"keep_float": "activation"}, ["stem"]),
    ],
)
def test_exclusions(options, expected):
    g = Builder()
    features = g.Relu(g.batch_norm(g.conv(g.input(["batch", 4, 3, 3]), 4, 8, name="stem"), 8), name="activation")
    middle = g.MatMul(g.Flatten(features), g.weights(72, 16), name="middle")
    int8, steps = check(g, g.model(g.linear(middle, 16, 8, name="head")), at_least=20, tolerance=INF, **options)
    assert [layer.node for layer in int8.report.float_layers] == expected
    assert [name for name in ("stem", "middle", "head") if dtype_of(steps, name) == "f32"] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_float": "stme"}, "no node is named 'stme'"),
        ({"keep_float_ops": "Convolution"}, "no node is a 'Convolution'.*Conv, Relu"),
        ({"ranges": {"stem_outt": (0, 1)}}, "no value has that name.*stem_out"),
        ({"ranges": {"x": (1, -1)}}, "range of 'x' cannot be"),
        ({"ranges": {"x": (0, INF)}}, "range of 'x' cannot be"),
        ({"ranges": {"x": (-1, 1)}}, "no calibration samples, and no range is given for 'relu1_out'"),
        ({"calibration": "percentile", "percentile": 0.999}, "percentile must be above 50"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(qfuse.Error, match=message):
        qfuse.quantize(two_convolutions()[1], [], **options)
