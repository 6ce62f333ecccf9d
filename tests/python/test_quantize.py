"""The files that the quantizer writes, and how they run."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import qfuse
from onnx_builder import Builder, assert_matches, decibels, run_onnxruntime
from plans import assert_sound, moving, operations
from quantizing import SIZES, Written, quantize, samples_of, two_convolutions

# Engines differ only where float rounding tips a tie, which is far less than the noise of rounding itself.
AGREEMENT_DB = 40
FLOAT_DB = 25


def image(g, channels=8):
    return g.input(["batch", channels, "height", "width"])


def residual(g):
    stem = g.Relu(g.batch_norm(g.conv(image(g, 3), 3, 16, 3, bias=False), 16))
    stem = g.MaxPool(stem, kernel_shape=[2, 2], strides=[2, 2])
    inner = g.Relu(g.batch_norm(g.conv(stem, 16, 16, 3), 16))
    block = g.Relu(g.Add(g.batch_norm(g.conv(inner, 16, 16, 3), 16), stem))
    wide = g.batch_norm(g.conv(g.Relu(g.conv(block, 16, 24, 3, stride=2)), 24, 24, 3), 24)
    block = g.Relu(g.Add(wide, g.batch_norm(g.conv(block, 16, 24, stride=2), 24)))
    return [g.linear(g.Flatten(g.GlobalAveragePool(block)), 24, 40)]


def inverted_residual(g):
    x = g.conv(image(g), 8, 8)
    wide = g.Clip(g.conv(x, 8, 24), 0.0, 6.0)
    return [g.Add(g.conv(g.Relu(g.conv(wide, 24, 24, 3, group=24)), 24, 8), x)]


def groups(g):
    x = g.Relu(g.conv(g.Relu(g.conv(image(g), 8, 12, 3, group=4)), 12, 18, 3, group=2, dilations=[2, 1]))
    return [g.conv(x, 18, 36, 3, group=18, auto_pad="SAME_UPPER")]


def one_dimensional(g):
    x = g.Relu(g.Conv(g.input(["batch", 5, "width"]), g.weights(8, 5, 3, scale=0.3), pads=[1, 1]))
    return [g.Conv(x, g.weights(6, 8, 5, scale=0.2), g.weights(6), strides=[2], pads=[2, 0])]


def gemm(c_shape=(12,), **attributes):
    def build(g):
        x = g.input([16, 3] if attributes.get("transA") else [3, 16])
        weights = g.weights(*([12, 16] if attributes.get("transB") else [16, 12]), scale=0.25)
        c = [] if c_shape is None else [g.input([3, 12]) if c_shape == "input" else g.weights(*c_shape)]
        return [g.linear(g.Relu(g.Gemm(x, weights, *c, **attributes)), 12, 20)]

    return build


def matmuls(*rows):
    def build(g):
        x = g.Relu(g.Add(g.MatMul(g.input([*rows, 16]), g.weights(16, 24, scale=0.25)), g.weights(24, scale=0.2)))
        return [g.Add(g.weights(20, scale=0.2), g.MatMul(x, g.weights(24, 20, scale=0.2)))]

    return build


def shared_weights(g):
    weights, bias = g.weights(8, 8, 1, 1, scale=0.35), g.weights(8, scale=0.2)
    return [g.Conv(g.Relu(g.batch_norm(g.Conv(image(g), weights, bias), 8)), weights, bias)]


def several_inputs_and_outputs(g):
    joined = g.Relu(g.Add(g.conv(image(g), 8, 8, 3), g.conv(image(g, 3), 3, 8)))
    return [g.conv(joined, 8, 4), g.conv(joined, 8, 6, 3)]


def inner_output(g):
    inner = g.Relu(g.conv(image(g), 8, 8, 3))
    return [g.conv(inner, 8, 8), inner]


def read_along_two_axes(g):
    x = g.Relu(g.conv(g.input(["batch", 8, 10, 10]), 8, 8))
    return [g.conv(x, 8, 8), g.MatMul(x, g.weights(10, 6))]


def fixed_batch(g):
    return [g.conv(g.Relu(g.conv(g.input([4, 3, 8, 8]), 3, 8, 3)), 8, 8, 3)]


NETWORKS = {
    **{build.__name__: build for build in (residual, inverted_residual, groups, one_dimensional, shared_weights)},
    **{build.__name__: build for build in (several_inputs_and_outputs, inner_output, read_along_two_axes, fixed_batch)},
    "gemm": gemm(),
    "gemm_without_bias": gemm(None, transB=1),
    "gemm_with_factors": gemm((1, 12), alpha=0.5, beta=-2.0, transB=1),
    "gemm_with_scalar_bias": gemm(()),
    "gemm_with_transposed_data": gemm(transA=1, alpha=2.0, beta=0.5),
    "gemm_with_bias_by_row": gemm((3, 1), beta=0.5),
    "gemm_with_addend": gemm("input", beta=0.5),
    "matmul_of_rank_1": matmuls(),
    "matmul_of_rank_2": matmuls("batch"),
    "matmul_of_rank_3": matmuls("batch", "width"),
}


class Case:
    """A network, quantized with the default options, and inputs of other sizes than it was calibrated on."""

    def __init__(self, build):
        g = Builder()
        self.float_file = g.model(*build(g))
        self.int8, self.file = quantize(self.float_file, samples_of(g, 96))
        self.feeds = g.feeds(batch=3, height=13, width=17)
        self.outputs = self.int8.run(self.feeds)
        self.steps = self.int8.plan(self.feeds)


@pytest.fixture(scope="module")
def cases():
    return {name: Case(build) for name, build in NETWORKS.items()}


@pytest.fixture(params=NETWORKS)
def case(request, cases):
    return cases[request.param]


def test_every_layer_runs_in_int8_and_stays_close_to_float(case):
    assert (case.int8.report.int8_share, case.int8.report.float_layers) == (1, ())
    assert case.int8.report.int8_layers == sum(step.macs > 0 and step.dtype == "int8" for step in case.steps)
    assert_sound(case.file, case.steps)
    assert_matches(case.outputs, run_onnxruntime(case.float_file, case.feeds), FLOAT_DB)


def test_the_file_is_standard_qdq(case):
    written = Written(case.file)
    onnx.checker.check_model(written.proto, full_check=True)
    assert [(opset.domain, opset.version) for opset in written.proto.opset_import] == [("", 21)]
    assert {node.domain for node in written.nodes} == {""}
    assert written.proto.graph.input == onnx.load_from_string(case.float_file).graph.input
    for layer in written.layers:
        scale, zero_point = written.input_step(layer)
        assert (scale.shape, zero_point.shape, zero_point.dtype) == ((), (), np.uint8)
        levels, scales, zero_points = written.weights(layer)
        by_rows = layer.op_type == "Conv" or any(field.name == "transB" and field.i for field in layer.attribute)
        assert (levels.dtype, scales.shape) == (np.int8, (levels.shape[0 if by_rows else 1],))
        assert levels.min() >= -127
        assert not zero_points.any()


def test_onnx_runtime_agrees(case):
    assert_matches(case.outputs, run_onnxruntime(case.file, case.feeds), AGREEMENT_DB)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    optimized = onnxruntime.InferenceSession(case.file, options).run(None, case.feeds)
    assert_matches(case.outputs, dict(zip(case.outputs, optimized, strict=True)), AGREEMENT_DB)


RUN_OPENVINO = """
import sys
import numpy as np
import openvino

core = openvino.Core()
for stem in sys.argv[1:]:
    run = core.compile_model(f"{stem}.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    np.savez(f"{stem}.out.npz", *run(dict(np.load(f"{stem}.npz"))).values())
"""


def test_openvino_agrees(cases, tmp_path):
    for name, case in cases.items():
        (tmp_path / f"{name}.onnx").write_bytes(case.file)
        np.savez(tmp_path / f"{name}.npz", **case.feeds)

    # In a process of its own, since it crashes on some files.
    run = subprocess.run([sys.executable, "-c", RUN_OPENVINO, *cases], cwd=tmp_path, capture_output=True, text=True)

    assert run.returncode == 0, run.stderr
    # It gives the product of a vector a batch axis, so only the elements are compared.
    ratios = {
        (name, output): decibels(theirs.ravel(), ours.ravel())
        for name, case in cases.items()
        for (output, ours), theirs in zip(
            case.outputs.items(), np.load(tmp_path / f"{name}.out.npz").values(), strict=True
        )
    }
    assert not {key: ratio for key, ratio in ratios.items() if ratio < AGREEMENT_DB}


def test_residual_blocks_are_single_int8_steps_and_the_last_step_writes_float(cases):
    steps = cases["residual"].steps
    layers = [step for step in steps if step.macs > 0]
    assert [(step.op, step.dtype) for step in layers] == [("conv", "int8")] * 6 + [("matmul", "int8")]
    assert sum("conv-add" in step.fusions for step in layers) == 2
    assert operations(steps) == ["quantize", "conv", "maxpool", *["conv"] * 5, "globalaveragepool", "matmul"]
    assert all(step.output.startswith("uint8") for step in layers[:5])
    assert moving(steps)[-1] == layers[-1]
    assert layers[-1].output.startswith("float32")


BETWEEN = {
    "reshape": lambda g, x: g.Reshape(x, [0, 8, 4, 16]),
    "transpose": lambda g, x: g.Transpose(x, perm=[0, 2, 1, 3]),
    "shuffle": lambda g, x: g.Reshape(g.Transpose(g.Reshape(x, [0, 2, 4, 8, 8]), perm=[0, 2, 1, 3, 4]), [0, 8, 8, 8]),
    "max pool": lambda g, x: g.MaxPool(x, kernel_shape=[3, 3]),
    "average pool": lambda g, x: g.AveragePool(x, kernel_shape=[2, 2]),
    "concat": lambda g, x: g.Concat(x, g.conv("x", 8, 8), axis=2),
    "concat with a layer's input": lambda g, x: g.Concat(x, g.conv(x, 8, 8), axis=3),
    "pooled concat": lambda g, x: g.MaxPool(g.Concat(x, g.conv("x", 8, 8), axis=-1), kernel_shape=[2, 2]),
}


@pytest.mark.parametrize("between", BETWEEN)
def test_values_stay_bytes_between_int8_steps(between):
    g = Builder()
    x = g.Relu(g.conv(g.input(["batch", 8, 8, 8]), 8, 8, 3))
    model = g.model(g.conv(BETWEEN[between](g, x), 8, 8))
    int8, file = quantize(model, samples_of(g))
    feeds = g.feeds(batch=2)

    steps = int8.plan(feeds)

    assert (operations(steps).count("quantize"), operations(steps).count("dequantize")) == (1, 0)
    last = max(index for index, step in enumerate(steps) if step.macs > 0)
    # Rounding before an average would be a second rounding, so its layer hands it floats.
    expected = ["conv"] if between == "average pool" else []
    assert [step.op for step in steps[:last] if not step.output.startswith("uint8")] == expected
    assert_matches(int8.run(feeds), run_onnxruntime(model, feeds), FLOAT_DB)
    assert_matches(int8.run(feeds), run_onnxruntime(file, feeds), AGREEMENT_DB)


@pytest.mark.parametrize("pattern", ["stem", ["s?em", "st*"]])
def test_keep_float(pattern):
    g, model = two_convolutions()
    int8, file = quantize(model, samples_of(g), keep_float=pattern)

    (layer,) = int8.report.float_layers
    assert (layer.node, layer.reason) == ("stem", "it was asked for")
    assert (layer.share, int8.report.int8_share) == pytest.approx((1 / 3, 2 / 3))
    assert [step.dtype for step in int8.plan(g.feeds(**SIZES)) if step.macs] == ["f32", "int8"]
    assert Written(file).layers[0].input[0] == "x"


def test_keep_float_knows_a_layer_by_what_was_folded_into_it():
    g = Builder()
    model = g.model(g.conv(g.batch_norm(g.conv(image(g), 8, 8, name="stem"), 8, name="norm"), 8, 8))
    assert [layer.node for layer in qfuse.quantize(model, samples_of(g), keep_float="norm").report.float_layers] == [
        "stem"
    ]


def test_a_quantized_model_is_refused():
    g, model = two_convolutions()
    with pytest.raises(qfuse.Error, match="quantized already"):
        qfuse.quantize(qfuse.quantize(model, samples_of(g)), samples_of(g))


def test_a_model_without_layers_is_refused():
    g = Builder()
    with pytest.raises(qfuse.Error, match="nothing can run in INT8: .* no convolution"):
        qfuse.quantize(g.model(g.Relu(image(g))), samples_of(g))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_float": "*"}, "nothing can run in INT8.*asked for"),
        ({"keep_float": "tail"}, "is named 'tail'"),
        ({"tolerance": 0}, "tolerance must be above 0"),
        ({"tolerance": np.nan}, "tolerance must be above 0"),
    ],
)
def test_wrong_options(options, message):
    g, model = two_convolutions()
    with pytest.raises(qfuse.Error, match=message):
        qfuse.quantize(model, samples_of(g), **options)
