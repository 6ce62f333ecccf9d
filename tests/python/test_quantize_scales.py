"""Channel scales keep a model's function, and give its small channels levels of their own."""

import math

import numpy as np
import onnx
import pytest

import qfuse
from onnx_builder import Builder, decibels, run_onnxruntime
from plans import moving
from quantizing import Written, centred_decibels, outputs_of, quantize

WIDTH, SIDE = 16, 16
SIZES = np.float32([1, 1 / 100, 1 / 10, 1 / 30] * 4)


def uneven(g, x, sizes=SIZES):
    return g.Conv(x, g.array([len(sizes), 8, 1, 1]) * sizes.reshape(-1, 1, 1, 1) / 3)


def shuffled(g, x):
    groups = g.Reshape(x, [0, 2, WIDTH // 2, SIDE, SIDE])
    return g.Reshape(g.Transpose(groups, perm=[0, 2, 1, 3, 4]), [0, WIDTH, SIDE, SIDE])


def gated(g, x):
    return g.Mul(x, g.Sigmoid(g.conv(g.GlobalAveragePool(x), WIDTH, WIDTH)))


def silu(g, x):
    return g.Mul(x, g.Sigmoid(x))


def spelled_hard_swish(g, x):
    return g.Div(g.Mul(x, g.Clip(g.Add(x, 3.0), 0.0, 6.0)), 6.0)


PATHS = {
    "nothing": uneven,
    "relu6": lambda g, x: g.Clip(uneven(g, x), 0.0, 6.0),
    "prelu": lambda g, x: g.PRelu(uneven(g, x), g.positive(WIDTH, 1, 1)),
    "silu": lambda g, x: silu(g, uneven(g, x)),
    "hard swish": lambda g, x: spelled_hard_swish(g, uneven(g, x)),
    "residual": lambda g, x: g.Relu(g.Add(uneven(g, x), uneven(g, x))),
    "residual of curves": lambda g, x: g.Add(g.Tanh(uneven(g, x)), silu(g, uneven(g, x))),
    "concat": lambda g, x: g.Concat(g.Relu(uneven(g, x, SIZES[:12])), g.Tanh(uneven(g, x, SIZES[1:5] / 3)), axis=1),
    "concat with a fixed part": lambda g, x: g.Concat(
        g.Sin(g.Slice(x, [0], [4], [1])), uneven(g, x, SIZES[:12]), axis=1
    ),
    "pools": lambda g, x: g.AveragePool(g.MaxPool(uneven(g, x), kernel_shape=[2, 2]), kernel_shape=[2, 2]),
    "resize": lambda g, x: g.Resize(uneven(g, x), None, [1.0, 1.0, 2.0, 2.0], mode="linear"),
    "reflected pad": lambda g, x: g.Pad(uneven(g, x), [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect"),
    "shuffle": lambda g, x: shuffled(g, uneven(g, x)),
    "reversed": lambda g, x: g.Slice(uneven(g, x), [-1], [-100], [1], [-1]),
    "gather": lambda g, x: g.Gather(uneven(g, x), [*range(3, WIDTH), 0, 1, 1], axis=1),
    "split": lambda g, x: g.Concat(*g.Split(uneven(g, x), [5, 11], axis=1, outputs=2)[::-1], axis=1),
    "gate": lambda g, x: gated(g, g.Relu(uneven(g, x))),
    "factors": lambda g, x: g.Mul(g.Relu(g.conv(x, 8, WIDTH)), SIZES.reshape(-1, 1, 1)),
}
# Scales would change what these compute.
BARRIERS = {
    "pad with ones": lambda g, x: g.Pad(uneven(g, x), [0, 0, 1, 1, 0, 0, 1, 1], 1.0),
    "shifted channels": lambda g, x: g.Pad(uneven(g, x), [0, 1, 0, 0, 0, -1, 0, 0]),
    "channels into pixels": lambda g, x: g.Transpose(uneven(g, x), perm=[0, 2, 1, 3]),
    "reshaped across channels": lambda g, x: g.Reshape(g.Reshape(uneven(g, x), [0, 8, 32, SIDE]), [0, WIDTH, 8, 32]),
    "pixels joined": lambda g, x: g.Concat(uneven(g, x), uneven(g, x, SIZES[::-1]), axis=2),
    "maximum": lambda g, x: g.Max(uneven(g, x), uneven(g, x, SIZES[::-1])),
}


def build(path, group=1, evens_out=True):
    """A model whose last layer needs the small channels as much as the large ones, and samples for it."""
    g = Builder()
    inner = path(g, g.input(["batch", 8, SIDE, SIDE]))
    stack = g.array([48, 8, SIDE, SIDE])
    spread = (
        run_onnxruntime(g.model(inner), {"x": stack})[inner].std(axis=(0, 2, 3))
        if evens_out
        else np.ones(WIDTH, np.float32)
    )
    weights = g.array([WIDTH, WIDTH // group, 3, 3]) / spread.reshape([1, -1, 1, 1] if group == 1 else [-1, 1, 1, 1])
    return g.model(g.Conv(inner, weights, group=group, pads=[1] * 4)), stack


def quality(model, stack, **options):
    int8, file = quantize(model, stack[:40], validate=stack[40:], tolerance=math.inf, **options)
    onnx.checker.check_model(file, full_check=True)
    outputs = outputs_of(int8, [stack[40:]])
    assert decibels(*outputs, *run_onnxruntime(file, {"x": stack[40:]}).values()) > 45
    return centred_decibels(outputs, outputs_of(model, [stack[40:]]))


@pytest.mark.parametrize("group", [1, WIDTH])
@pytest.mark.parametrize("path", PATHS)
def test_small_channels_get_their_own_levels(path, group):
    model, stack = build(PATHS[path], group)
    assert quality(model, stack) > max(30, quality(model, stack, calibration="minmax") + 12)


@pytest.mark.parametrize("barrier", BARRIERS)
def test_scales_stop_where_they_would_change_the_function(barrier):
    assert quality(*build(BARRIERS[barrier], evens_out=False)) > 30


@pytest.mark.parametrize("path", ["relu6", "silu", "hard swish", "residual", "concat", "shuffle", "gate"])
def test_scales_add_no_step(path):
    model, stack = build(PATHS[path])
    scaled, plain = (qfuse.quantize(model, stack, tolerance=math.inf, calibration=name) for name in ("mse", "minmax"))
    assert len(moving(scaled.plan(stack[:1]))) == len(moving(plain.plan(stack[:1])))


@pytest.mark.parametrize("layout", ["image", "channels last", "tokens"])
def test_an_inputs_small_channels_get_their_own_levels(layout):
    g = Builder()
    weights = g.array([8, WIDTH]) / SIZES
    stack = g.array([48, SIDE, SIDE, WIDTH]) * SIZES
    if layout == "tokens":
        model = g.model(g.MatMul(g.input(["batch", SIDE, SIDE, WIDTH]), weights.T))
    else:
        stack = stack if layout == "channels last" else stack.transpose(0, 3, 1, 2).copy()
        x = g.input(["batch", *stack.shape[1:]])
        model = g.model(g.Conv(x if layout == "image" else g.Transpose(x, perm=[0, 3, 1, 2]), weights[..., None, None]))
    assert quality(model, stack) > max(30, quality(model, stack, calibration="minmax") + 12)


def test_a_channel_that_calibration_seldom_saw_active_keeps_room():
    """Each sample lights up one channel, as its class does in a classifier's last layers."""
    g = Builder()
    model = g.model(g.conv(g.Relu(g.input(["batch", 64, 4, 4])), 64, 8))
    stack = g.array([64, 64, 4, 4]) / 3 - 0.6
    stack[range(64), range(64), 1, 1] = 10
    int8 = qfuse.quantize(model, stack[:40], validate=stack[40:], tolerance=math.inf)
    assert int8.report.outputs[0].snr_db > 25


@pytest.mark.parametrize("path", ["nothing", "relu6", "silu", "hard swish", "residual", "concat"])
def test_a_portable_file_rounds_each_convolution_at_once_and_keeps_its_small_channels(path):
    model, stack = build(PATHS[path])
    written = Written(quantize(model, stack, portable=True, tolerance=math.inf)[1])

    def readers(node):
        return [other for other in written.nodes if node.output[0] in other.input]

    for layer in written.layers[:-1]:
        (after,) = readers(layer)
        assert (readers(after)[0] if after.op_type in ("Relu", "Clip") else after).op_type == "QuantizeLinear"
    assert {written.constants[written.producers[layer.input[2]].input[0]].dtype for layer in written.layers} == {
        np.dtype(np.int32)
    }
    if path != "relu6":
        assert quality(model, stack, portable=True) > 28


@pytest.mark.parametrize("kept", [(), "Gemm"])
def test_onnxruntime_runs_a_portable_residual_network_on_its_int8_kernels(kept, tmp_path):
    import onnxruntime

    g = Builder()
    x = g.MaxPool(g.Relu(g.conv(g.input([1, 3, SIDE, SIDE]), 3, WIDTH, 3)), kernel_shape=[2, 2])
    for _ in range(2):
        x = g.Relu(g.Add(x, g.conv(g.Clip(g.conv(x, WIDTH, WIDTH, 3), 0.0, 6.0), WIDTH, WIDTH)))
    model = g.model(g.linear(g.Flatten(g.GlobalAveragePool(x)), WIDTH, 4))
    int8, file = quantize(model, [g.feeds() for _ in range(48)], portable=True, tolerance=math.inf, keep_float_ops=kept)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    feeds = g.feeds()

    (theirs,) = onnxruntime.InferenceSession(file, options).run(None, feeds)

    operators = [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]
    assert (operators.count("QLinearConv"), "QLinearAdd" in operators, "Conv" in operators) == (5, True, False)
    assert decibels(theirs, *int8.run(feeds).values()) > 45
