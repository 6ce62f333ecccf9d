"""Every operator and the corners of its attributes, against ONNX Runtime."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import qfuse
from onnx_builder import Builder, assert_matches, run_onnxruntime

END = 2**63 - 1


class X:
    """An input of the graph. Its axes are dynamic in the dynamic form of a case."""

    def __init__(self, *shape, dtype=np.float32):
        self.shape, self.dtype = shape, dtype


class W(X):
    """A random constant."""


@dataclass
class Case:
    op: str
    operands: tuple
    opset: int
    attributes: dict = field(default_factory=dict)

    def build(self, dynamic):
        g, sizes, operands = Builder(self.opset), {}, []
        for operand in self.operands:
            if isinstance(operand, W):
                operand = g.array(operand.shape, operand.dtype)
            elif isinstance(operand, X):
                named = {f"n{len(sizes) + axis}": size for axis, size in enumerate(operand.shape)}
                sizes |= named
                operand = g.input(named if dynamic else operand.shape, operand.dtype)
            operands.append(operand)
        outputs = g.node(self.op, *operands, **self.attributes)
        return g.model(*([outputs] if isinstance(outputs, str) else outputs)), lambda: g.feeds(**sizes)


def case(op, *operands, opset=21, **attributes):
    return Case(op, operands, opset, attributes)


def convolutions():
    image = X(2, 4, 9, 8)
    yield case("Conv", image, W(6, 4, 3, 3), opset=7)
    yield case("Conv", image, W(6, 4, 3, 2), W(6), pads=[0, 1, 2, 3], strides=[2, 3], opset=22)
    yield case("Conv", image, W(6, 2, 3, 3), W(6), group=2, dilations=[2, 1], kernel_shape=[3, 3])
    yield case("Conv", image, W(8, 1, 3, 3), group=4, pads=[1, 1, 1, 1])
    yield case("Conv", image, W(3, 4, 1, 1), W(3), pads=[2, 2, 2, 2])
    yield case("Conv", image, X(6, 4, 3, 3), X(6), kernel_shape=[3, 3])
    yield case("Conv", X(2, 3, 11), W(5, 3, 4), W(5), strides=[2], pads=[1, 2])
    yield case("Conv", X(1, 2, 5, 6, 7), W(4, 2, 2, 3, 3), W(4), strides=[1, 2, 1], pads=[1, 0, 1, 0, 1, 1])
    for auto_pad in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        yield case("Conv", image, W(6, 4, 4, 3), auto_pad=auto_pad, strides=[2, 2])


def deconvolutions():
    image = X(2, 4, 5, 3)
    for attributes in [
        {"strides": [2, 2], "pads": [1, 1, 1, 1], "opset": 7},
        {"strides": [3, 2], "pads": [0, 2, 4, 0], "output_padding": [2, 1]},
        {"strides": [5, 4], "output_padding": [4, 0], "group": 2},
        {"strides": [2, 3], "dilations": [4, 2], "pads": [7, 0, 1, 2], "group": 4},
        {"dilations": [2, 1], "pads": [1, 3, 0, 0]},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"strides": [3, 2], "auto_pad": "SAME_LOWER"},
        {"strides": [2, 2], "output_shape": [9, 8]},
    ]:
        for weights in (W(4, 3, 4, 3), X(4, 3, 4, 3)):
            bias = W(3 * attributes.get("group", 1))
            yield case("ConvTranspose", image, weights, bias, kernel_shape=[4, 3], **attributes)
    yield case("ConvTranspose", image, W(4, 8, 2, 2), strides=[2, 2])
    yield case("ConvTranspose", image, W(4, 2, 1, 1), strides=[9, 9])
    yield case("ConvTranspose", X(2, 3, 7), W(3, 2, 5), strides=[3], pads=[1, 2])
    yield case("ConvTranspose", X(1, 2, 3, 4, 2), W(2, 3, 2, 3, 4), strides=[2, 1, 3], pads=[0, 1, 1, 1, 0, 2])


def recurrences():
    def layer(op, *optional, direction="forward", **attributes):
        gates, outputs = {"RNN": (1, 2), "GRU": (3, 2), "LSTM": (4, 3)}[op]
        count = 2 if direction == "bidirectional" else 1
        known = {"bias": W(count, 10 * gates), "lengths": np.int32([4, 0, 2]), "peepholes": W(count, 15)}
        known |= {"state": X(count, 3, 5), None: None}
        operands = [X(4, 3, 6), W(count, 5 * gates, 6), W(count, 5 * gates, 5), *map(known.get, optional)]
        return case(op, *operands, direction=direction, hidden_size=5, **{"outputs": outputs, **attributes})

    for op in ("RNN", "GRU", "LSTM"):
        yield layer(op, outputs=1, opset=7)
        yield layer(op, None, "lengths", direction="reverse", clip=0.8)
        yield layer(op, "bias", "lengths", "state", direction="bidirectional")
    yield layer("RNN", "bias", direction="bidirectional", activations=["Relu", "Softsign"])
    yield layer("GRU", "bias", None, "state", linear_before_reset=1)
    yield layer("GRU", activations=["HardSigmoid", "LeakyRelu"], activation_alpha=[0.3, 0.1], activation_beta=[0.4])
    yield layer("LSTM", "bias", None, "state", "state", "peepholes", direction="bidirectional")
    yield layer("LSTM", "bias", input_forget=1, activations=["Sigmoid", "Softsign", "Relu"])


def regions():
    images = X(2, 3, 9, 11)
    boxes = np.float32([[0, 0, 10, 8], [2.2, 3.7, 6.1, 4.2], [-4, 5, 30, 21], [7, 7, 7, 7], [40, 40, 50, 44]])
    owners = [0, 1, 1, 0, 1]
    for attributes in [{"opset": 10}, {"spatial_scale": 0.5}, {"mode": "max", "sampling_ratio": 2}]:
        yield case("RoiAlign", images, boxes, owners, output_height=3, output_width=2, **attributes)
    for scale in (1.0, 0.4):
        yield case("MaxRoiPool", images, np.float32(np.c_[owners, boxes]), pooled_shape=[3, 2], spatial_scale=scale)


def pools():
    image = X(2, 3, 9, 8)
    windows = [
        {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]},
        {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [0, 1, 2, 0], "ceil_mode": 1},
        {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1},
        {"kernel_shape": [10, 9], "strides": [2, 2], "ceil_mode": 1},
        {"kernel_shape": [2, 3], "dilations": [3, 2], "pads": [1, 1, 1, 1]},
        {"kernel_shape": [4, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"kernel_shape": [4, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
        # Rounding up would add a window that starts in the trailing pad.
        {"kernel_shape": [2, 2], "strides": [2, 3], "pads": [1, 1, 1, 1], "ceil_mode": 1, "opset": 22},
    ]
    for window in windows:
        yield case("MaxPool", image, **window)
        yield case("AveragePool", image, **window)
        yield case("AveragePool", image, count_include_pad=1, **window)
    yield from (case("LpPool", image, p=p, **window) for p, window in enumerate(windows[:2], 2))
    for op in ("MaxPool", "AveragePool"):
        yield case(op, X(2, 3, 10), kernel_shape=[3], strides=[2], opset=7)
        yield case(op, X(1, 2, 5, 6, 7), kernel_shape=[2, 3, 2], pads=[1, 1, 0, 0, 1, 1])
        yield from (case(f"Global{op}", data) for data in (X(2, 3, 5), image, X(1, 2, 3, 4, 5)))
    yield from (case("MaxPool", X(1, 3, 7, 7, dtype=dtype), **windows[0]) for dtype in (np.uint8, np.int8))


def products():
    for a, b in [((3, 4), (4, 5)), ((4,), (2, 4, 5)), ((2, 3, 4), (4,)), ((4,), (4,)), ((2, 1, 3, 4), (5, 4, 2))]:
        yield case("MatMul", X(*a), X(*b))
        yield case("MatMul", X(*a), W(*b))
    yield case("MatMul", X(3, 0), X(0, 5))
    yield case("MatMul", X(2, 3, 4, dtype=np.float64), W(4, 5, dtype=np.float64))
    yield case("Gemm", *(X(*shape, dtype=np.float64) for shape in [(3, 4), (4, 5), (5,)]), alpha=0.5)
    yield case("Gemm", X(3, 4), W(4, 5))
    yield case("Gemm", X(3, 4), W(5, 4), W(5), transB=1, opset=7)
    yield case("Gemm", X(4, 3), X(5, 4), X(3, 5), transA=1, transB=1, alpha=0.5, beta=-2.0)
    yield from (case("Gemm", X(3, 4), W(4, 5), W(*bias), beta=0.25) for bias in [(), (1,), (3, 1), (1, 5)])


def normalizations():
    parameters = (W(3), W(3), W(3), [0.5, 1.0, 2.0])
    yield case("BatchNormalization", X(2, 3, 4, 5), *parameters, spatial=1, momentum=0.8, opset=7)
    yield case("BatchNormalization", X(2, 3), *parameters, epsilon=0.1, training_mode=0)
    yield case("BatchNormalization", X(2, 3, 4, dtype=np.float64), *np.arange(1.0, 13).reshape(4, 3))
    for op in ("Softmax", "LogSoftmax"):
        for opset in (11, 13):
            yield case(op, X(2, 3, 4), opset=opset)
            yield case(op, X(2, 5, 1, 1), axis=1, opset=opset)
            yield from (case(op, X(2, 3, 4), axis=axis, opset=opset) for axis in (0, -1))
        yield from (case(op, X(3, 70, 19), axis=axis) for axis in (1, 2))
        yield case(op, X(90, 131))
    yield case("LayerNormalization", X(2, 3, 4), W(4), opset=17)
    yield case("LayerNormalization", X(2, 3, 4), W(3, 4), W(3, 4), axis=1, epsilon=0.1, outputs=3)
    yield case("InstanceNormalization", X(2, 3, 4, 5), W(3), W(3), epsilon=0.1, opset=7)
    yield case("GroupNormalization", X(2, 6, 5), W(6), W(6), num_groups=2)
    yield case("LRN", X(2, 7, 3, 4), size=5, alpha=0.5, beta=0.6, bias=2.0)


def elementwise():
    activations = ("Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh")
    functions = ("Neg", "Abs", "Sqrt", "Exp", "Log", "Erf", "Floor", "Ceil", "Reciprocal")
    yield from (case(op, X(3, 50)) for op in activations + functions)
    smooth = ("Softplus", "Softsign", "Elu", "Selu", "Gelu", "Mish", "Sign", "Round", "IsNaN", "IsInf")
    angles = ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh")
    yield from (case(op, X(3, 50)) for op in smooth + angles)
    yield case("Gelu", X(50), approximate="tanh")
    yield case("Selu", X(50), alpha=0.5, gamma=3.0)
    yield case("Mod", X(50), X(50), fmod=1)
    yield from (case("Mod", X(40, 1, dtype=np.int64), [-7, 9, -1], fmod=fmod) for fmod in (0, 1))
    yield from (case(op, X(9, 1, dtype=bool), X(9, dtype=bool)) for op in ("And", "Or", "Xor"))
    yield from (case(op, X(50, 1, dtype=np.int32), X(50, dtype=np.int32)) for op in ("LessOrEqual", "GreaterOrEqual"))
    # Large enough for threads, with rows that do and do not divide the runs of the shared loop.
    for shape in [(), (7,), (1500, 1), (4, 1, 1), (4, 1, 7), (1500, 7)]:
        yield case("Where", X(4, 1500, 7, dtype=bool), X(*shape), X(7))
    yield case("Max", X(30, 1), X(1, 2000))
    yield case("Cast", X(50), to=TensorProto.FLOAT16)
    yield case("Cast", X(50, dtype=np.float16), to=TensorProto.INT32)
    yield case("LeakyRelu", X(50), alpha=0.3, opset=7)
    yield case("HardSigmoid", X(50), alpha=0.7, beta=0.1, opset=7)
    yield from (case(op, X(50, dtype=np.int32)) for op in ("Relu", "Neg", "Abs"))
    yield case("Sqrt", X(50, dtype=np.float64))
    for op in ["Add", "Sub", "Mul", "Div", "Min", "Max", "Less", "Greater"]:
        yield case(op, X(2, 1, 4), X(3, 1))
        yield case(op, W(), X(2, 3, 4))
        yield case(op, X(40, dtype=np.int64), [-7])
    yield case("Mul", X(40, dtype=np.int64), [2**62 + 1])
    yield case("Add", X(0, 3), X(1, 3))
    yield from (case(op, *inputs) for op in ("Min", "Max", "Sum") for inputs in ([X(5)], [X(4), X(3, 1), X(2, 1, 1)]))
    yield case("Pow", X(3, 4), X(4))
    yield case("Pow", X(3, 4), 3)
    yield case("Pow", X(9, dtype=np.int64), 2)
    yield case("PRelu", X(2, 3, 4, 5), W(3, 1, 1))
    yield case("Clip", X(50), min=-0.5, max=0.25, opset=7)
    yield case("Clip", X(50), max=0.25, opset=10)
    yield from (case("Clip", X(50), *bounds) for bounds in [(), (-0.5,), (None, 0.5), (X(), X()), (0.5, -0.5)])
    yield case("Clip", X(50, dtype=np.int8), np.int8(-20), np.int8(90))
    yield case("Equal", X(5, 1, dtype=bool), X(9, dtype=bool))
    yield case("Equal", X(50, 1, dtype=np.int32), X(50, dtype=np.int32))
    yield case("Not", X(20, dtype=bool))
    yield case("Where", X(4, 1, dtype=bool), X(5), X(3, 1, 1))
    for source in (np.float32, np.int64, np.uint8, bool):
        for to in (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT8, TensorProto.BOOL):
            yield case("Cast", X(50, dtype=source), to=to)


def shapes():
    data = X(2, 3, 4)
    yield case("Identity", data)
    yield case("Dropout", data, ratio=0.5, opset=7)
    yield case("Dropout", data, 0.5, False)
    yield from (case("Reshape", data, shape) for shape in ([4, 6], [0, -1], [-1], [0, 2, -1, 1]))
    yield case("Reshape", X(0, 3), [3, 0], allowzero=1)
    yield from (case("Flatten", data, axis=axis) for axis in (0, 1, 3, -1))
    yield case("Squeeze", X(1, 3, 1), axes=[-1], opset=11)
    yield case("Squeeze", X(1, 3, 1), [2, 0])
    yield case("Unsqueeze", data, axes=[0, 4], opset=7)
    yield case("Unsqueeze", data, [-1, 1])
    yield case("Transpose", data)
    yield case("Transpose", X(2, 3, 4, 5, dtype=np.uint8), perm=[0, 2, 3, 1])
    yield case("Slice", data, starts=[1, -3], ends=[100, -1], axes=[1, 2], opset=9)
    yield case("Slice", data, [0, 1], [1, END])
    for start, end, step in [
        (1, END, 2),
        (-1, -END, -1),
        (9, 0, -2),
        (3, 1, 1),
        (-9, 2, 1),
        (0, END, END),
        (7, END, 1),
    ]:
        yield case("Slice", data, [start], [end], [-1], [step])
    yield case("Expand", X(3, 1), [2, 1, 4])
    yield case("Shape", data, opset=7)
    yield from (case("Shape", data, start=start, end=end) for start, end in [(1, 9), (-2, -1), (2, 1)])
    yield case("Size", data)


def movements():
    data = X(2, 3, 4)
    yield from (case("Concat", data, data, W(2, 3, 4), axis=axis) for axis in (0, 1, -1))
    yield case("Concat", X(2, 0, 4), data, X(2, 1, 4), axis=1, opset=7)
    yield case("Gather", data, 1, axis=1)
    yield case("Gather", data, [[0, -1], [3, 3]], axis=-1)
    yield case("Gather", W(300, 5), X(2, 7, dtype=np.int32))
    yield case("Split", data, axis=2, outputs=2, opset=7)
    yield case("Split", data, axis=1, split=[1, 2], outputs=2, opset=11)
    yield case("Split", data, axis=1, outputs=3, opset=13)
    yield case("Split", data, [3, 0, 1], axis=-1, outputs=3)
    yield case("Split", X(7, 2), num_outputs=3, outputs=3)
    yield case("Pad", data, pads=[0, 1, 2, 1, 0, 3], value=1.5, opset=7)
    yield case("Pad", X(2, 3, dtype=np.uint8), [1, 2], np.uint8(7), [-1])
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield case("Pad", data, [1, 2, 0, 0, 1, 3], mode=mode)
        yield case("Pad", X(5, 6), [-1, 2, 1, -2], mode=mode)
    yield case("Gather", X(700, 30, 5), np.arange(-30, 30, 3), axis=1)
    yield from (case("Concat", X(999, width), X(999, 33 - width), axis=1) for width in (1, 2, 3, 5, 8, 13, 16))
    yield case("Concat", *(X(40, 50, width, dtype=np.uint8) for width in (1, 3, 4, 7)), axis=2)
    yield case("Tile", data, [2, 1, 3])
    yield case("Tile", data, [2, 0, 1])
    yield from (case("DepthToSpace", X(2, 18, 2, 4), blocksize=3, mode=mode) for mode in ("DCR", "CRD"))
    yield case("SpaceToDepth", X(2, 3, 4, 6), blocksize=2)
    yield case("ReverseSequence", data, [2, 1, 0])
    yield case("ReverseSequence", data, [3, 2], batch_axis=0, time_axis=1)


def indexings():
    data, places = X(3, 4, 5), np.int32([[[0, -1], [3, 1]], [[2, 2], [-4, 0]]])
    yield from (case("GatherElements", data, places, axis=axis) for axis in (1, -1))
    yield case("GatherND", data, [[0, -1], [2, 1]])
    yield case("GatherND", data, [[[1], [0]], [[-1], [2]], [[3], [3]]], batch_dims=1)
    yield case("Scatter", data, places, X(2, 2, 2), axis=1, opset=9)
    for reduction in ("add", "mul", "max", "min"):
        yield case("ScatterElements", data, places, X(2, 2, 2), axis=2, reduction=reduction)
        yield case("ScatterND", data, [[1, 3], [0, 0], [1, -1]], X(3, 5), reduction=reduction)
    yield case("ScatterND", data, [[[2]], [[-3]]], X(2, 1, 4, 5))
    yield from (case("OneHot", X(6, 5, dtype=np.int64), 60, [0.5, 2.0], axis=axis) for axis in (0, 1, -1))
    yield from (case("CumSum", data, 1, exclusive=flag, reverse=flag) for flag in (0, 1))
    yield from (case("Range", *bounds) for bounds in [(2, 11, 3), (5, -200, -2), (3, 1, 1), (0.5, 2.0, 0.25)])


def rankings():
    ties = X(3, 400, 2, dtype=np.int32)
    for op in ("ArgMax", "ArgMin"):
        yield case(op, X(5, 4, 3), opset=7)
        yield from (case(op, ties, axis=-2, keepdims=0, select_last_index=last) for last in (0, 1))
    yield case("TopK", X(4, 9), k=3, outputs=2, opset=9)
    yield case("TopK", X(3, 20000), [50], outputs=2)
    for k, largest in [(1, 0), (30, 1), (30, 0), (400, 1)]:
        yield case("TopK", ties, [k], axis=1, largest=largest, outputs=2)


def resizes():
    image = X(1, 2, 5, 6)
    for mode in ("nearest", "linear"):
        yield case("Resize", image, [1.0, 1.0, 2.0, 2.5], mode=mode, opset=10)
        yield case("Resize", image, [1.0, 1.0, 0.6, 0.75], mode=mode, opset=10)
        yield case("Resize", image, np.float32([]), np.float32([]), [1, 2, 9, 4], mode=mode, opset=11)
        yield case("Resize", image, None, [2.0, 2.0], axes=[2, 3], mode=mode)
        yield case("Upsample", image, scales=[1.0, 1.0, 2.0, 3.0], mode=mode, opset=7)


def reductions():
    data = X(2, 3, 4, 5)
    for op in ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"):
        yield case(op, data, axes=[2, 3], keepdims=0, opset=11)
        yield case(op, data)
        yield case(op, data, noop_with_empty_axes=1)
        yield from (case(op, data, axes) for axes in ([-1, -2], [0, 2]))
        yield case(op, X(4, 9, dtype=np.int32), [1], keepdims=0)
    for op in ("ReduceProd", "ReduceL1", "ReduceL2", "ReduceSumSquare"):
        yield case(op, data, axes=[1, 3], opset=11)
        yield case(op, X(9, 3, dtype=np.int32), [1], keepdims=0)
    yield case("ReduceSum", X(2, 0, 3), [1])


def quantizations():
    scales = [0.01, 0.02, 0.3]
    yield case("QuantizeLinear", X(200), 0.01, opset=10)
    yield case("QuantizeLinear", X(200), 0.01, output_dtype=TensorProto.INT8)
    yield case("DynamicQuantizeLinear", X(4, 50), outputs=3)
    yield case("DequantizeLinear", X(4, 3, dtype=np.int32), scales)
    for dtype in (np.uint8, np.int8):
        yield case("QuantizeLinear", X(200), 0.01, dtype(9))
        yield case("QuantizeLinear", X(9, 3, 5), scales, W(3, dtype=dtype), axis=-2)
        yield case("DequantizeLinear", X(200, dtype=dtype), 0.01, dtype(9), opset=10)
        yield case("DequantizeLinear", X(3, 9, dtype=dtype), scales, W(3, dtype=dtype), axis=0)


ARITHMETIC = (convolutions, pools, products, normalizations, elementwise, resizes, reductions, quantizations)
LAYERS = (deconvolutions, recurrences, regions)
CASES = [each for family in (*ARITHMETIC, *LAYERS, shapes, movements, indexings, rankings) for each in family()]


def check(model, feeds, directory):
    """qfuse runs the model as ONNX Runtime does, and saves a valid file that means the same."""
    loaded, saved = qfuse.load(model), directory / "saved.onnx"
    loaded.save(saved)
    onnx.checker.check_model(saved, full_check=True)
    for feed in feeds:
        expected = run_onnxruntime(model, feed)
        assert_matches(loaded.run(feed), expected)
        assert_matches(run_onnxruntime(saved, feed), expected)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.op}-")
def test_operator(case, dynamic, tmp_path):
    model, feeds = case.build(dynamic)
    check(model, [feeds(), feeds()], tmp_path)


def flatten_by_shape(g, x):
    return g.Reshape(x, g.Concat(g.Unsqueeze(g.Gather(g.Shape(x), 0), [0]), [-1], axis=0))


def shuffle_by_shape(g, x):
    sizes = g.Cast(g.Cast(g.Shape(x), to=TensorProto.INT32), to=TensorProto.INT64)
    batch, channels, image = (g.Slice(sizes, [start], [end]) for start, end in [(0, 1), (1, 2), (2, END)])
    return g.Transpose(g.Reshape(x, g.Concat(batch, [2], g.Div(channels, [2]), image, axis=0)), perm=[0, 2, 1, 3, 4])


def expand_by_shape(g, x):
    wanted = g.Concat(g.Shape(x, end=1), [-1], axis=0)
    ones = g.ConstantOfShape(g.Shape(wanted), value=numpy_helper.from_array(np.ones(1, np.int64)))
    return g.Expand(g.weights(1, 5), g.Where(g.Equal(wanted, g.Mul(ones, -1)), ones, wanted))


def pad_to_multiple(g, x):
    image = g.Shape(x, start=2)
    padding = g.Sub(g.Mul(g.Div(g.Add(image, 3), 4), 4), image)
    return g.Pad(x, g.Concat([0, 0, 0, 0, 0, 0], padding, axis=0))


def zeros_like(g, x):
    return g.Add(g.ConstantOfShape(g.Shape(x)), x)


def count_along_width(g, x):
    steps = g.Range(0, g.Gather(g.Shape(x), 3), 1)
    return g.Tile(g.Add(x, g.Cast(steps, to=TensorProto.FLOAT)), g.Mod(g.Shape(x), 3))


def rearrange_channels_last(g, x):
    image = g.Pad(g.conv(x, 4, 8, kernel=3), [0, 0, 1, 0, 0, 0, 1, 1], mode="reflect")
    first, second = g.Split(g.Resize(image, None, [1.0, 1.0, 2.0, 1.5], mode="linear"), [3, 5], axis=1, outputs=2)
    return g.Resize(g.Concat(g.Softmax(second, axis=1), g.LogSoftmax(first, axis=2), axis=1), None, [2.0], axes=[-1])


def branch_on_data(g, x):
    weights, doubled = g.weights(4, 1, 1), g.Add(x, x)

    def nested(inner):
        first = inner.branch(lambda g: g.Mul(doubled, weights))
        positive = inner.Greater(inner.ReduceMean(x), 0.0)
        return inner.If(positive, then_branch=first, else_branch=inner.branch(lambda g: g.Identity(x)))

    other = g.branch(lambda g: g.Relu(g.Sub(x, weights)))
    return g.If(g.Less(g.ReduceMax(x), 2.5), then_branch=g.branch(nested), else_branch=other)


def branch_on_size(g, x):
    halved = g.branch(lambda g: g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]))
    tall = g.Greater(g.Gather(g.Shape(x), 2), 4)
    return g.If(tall, then_branch=halved, else_branch=g.branch(lambda g: g.Neg(x)))


@pytest.mark.parametrize(
    "build",
    [
        flatten_by_shape,
        shuffle_by_shape,
        expand_by_shape,
        pad_to_multiple,
        zeros_like,
        count_along_width,
        rearrange_channels_last,
        branch_on_data,
        branch_on_size,
    ],
)
def test_graph_follows_the_input_size(build, tmp_path):
    g = Builder()
    model = g.model(build(g, g.input(["n", 4, "h", "w"])))
    check(model, [g.feeds(n=n, h=h, w=w) for n, h, w in [(1, 2, 2), (3, 8, 5), (2, 3, 3), (1, 3, 2)]], tmp_path)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (case("Conv", X(1, 3, 8, 8), W(4, 2, 3, 3)), "has 3 channels"),
        (case("Conv", X(1, 4, 8, 8), W(3, 2, 3, 3), group=2), "2 groups"),
        (case("Conv", X(1, 3, 8, 8), W(4, 3, 3, 3), W(5)), "the bias"),
        (case("Conv", X(1, 3, 2, 8), W(4, 3, 3, 3)), "too small"),
        (case("Conv", X(1, 3, 8, 8), W(4, 3, 3, 3), strides=[0, 1]), "strides"),
        (case("Conv", X(1, 3, 8, 8), W(4, 3, 3, 3), pads=[1, 1]), "pads"),
        (case("Conv", X(1, 3, 8, 8), W(4, 3, 3, 3), kernel_shape=[5, 5]), "kernel_shape"),
        (case("MaxPool", X(1, 3, 8, 8), kernel_shape=[2, 2], pads=[2, 0, 0, 0]), "pad of 2"),
        (case("Relu", X(3), outputs=2), "1 outputs, not 2"),
        (case("MatMul", X(2, 3), W(4, 5)), r"float32\[2, 3\].* 4"),
        (case("Gemm", X(2, 3), W(3, 5), W(4)), "the bias"),
        (case("BatchNormalization", X(2, 3), W(3), W(3), W(2), W(3)), "the mean"),
        (case("Dropout", X(2, 3), 0.5, True), "training"),
        (case("Add", X(2, 3), X(4)), "broadcast"),
        (case("Add", X(3), X(3, dtype=np.int32)), "one element type"),
        (case("Div", X(3, dtype=np.int64), 0), "divided by zero"),
        (case("Reshape", X(2, 3), [4, -1]), "cannot reshape"),
        (case("Squeeze", X(2, 3), [0]), "cannot squeeze"),
        (case("Transpose", X(2, 3), perm=[0, 0]), "permutation"),
        (case("Concat", X(2, 3), X(3, 3), axis=1), "axis 0"),
        (case("Gather", W(2, 5), X(20, dtype=np.int64)), "out of range"),
        (case("Split", X(5), [2, 2], outputs=2), "add up"),
        (case("Pad", X(0), [1, 1], mode="edge"), "empty"),
        (case("QuantizeLinear", X(2, 3), [0.1, 0.2]), "the scale"),
        (case("ConvTranspose", X(1, 3, 4, 4), W(2, 3, 2, 2)), "has 3 channels"),
        (case("ConvTranspose", X(1, 2, 1, 4), W(2, 3, 2, 2), pads=[1, 0, 1, 0]), "too small"),
        (case("LSTM", X(2, 1, 3), W(1, 8, 4), W(1, 8, 2), hidden_size=2), "weights"),
        (case("RNN", X(2, 1, 3), W(1, 2, 3), W(1, 2, 2), activations=["Swish"]), "Swish"),
        (case("GRU", X(2, 1, 3), W(1, 6, 3), W(1, 6, 2), None, np.int32([3])), "length (of )?3"),
        (case("GatherElements", X(2, 5), X(2, 20, dtype=np.int64), axis=1), "out of range"),
        (case("GatherElements", X(2, 5), np.zeros((3, 1), np.int64), axis=1), "beyond"),
        (case("GatherND", X(2, 5), [[0, 5]]), "out of range"),
        (case("ScatterND", X(2, 5), [[2]], X(1, 5)), "out of range"),
        (case("ScatterND", X(2, 5), [[1]], X(1, 4)), "the updates"),
        (case("ReverseSequence", X(2, 1), [3]), "length of 3"),
        (case("TopK", X(4), [5], outputs=2), "5 of 4"),
        (case("ArgMax", X(0, 2)), "empty"),
        (case("DepthToSpace", X(1, 6, 2, 2), blocksize=2), "multiple of 4"),
        (case("Range", 0, 5, 0), "step"),
        (case("RoiAlign", X(1, 1, 4, 4), [[0.0, 0.0, 2.0, 2.0]], [1]), "image 1"),
        (case("RoiAlign", X(1, 1, 4, 4), [[0.0, 0.0, 1e30, 2.0]], [0]), "too many samples"),
        (case("MaxRoiPool", X(1, 1, 4, 4), [[np.nan, 0.0, 0.0, 2.0, 2.0]], pooled_shape=[1, 1]), "image nan"),
        (case("NonMaxSuppression", X(1, 5, 4), X(1, 1, 6), [3]), "list of boxes"),
        (case("Relu", X(3), alpha=1.0), "no attribute alpha"),
        (case("Softmax", X(3), axis=1.0), "must be an integer"),
        (case("Concat", X(3), X(3)), "axis is missing"),
    ],
    ids=lambda value: getattr(value, "op", value),
)
def test_refusal_names_the_node_and_the_cause(case, cause, dynamic):
    model, feeds = case.build(dynamic)
    with pytest.raises(qfuse.Error, match=cause) as error:
        qfuse.load(model).run(feeds())
    assert f"'{case.op.lower()}0'" in str(error.value)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("length", [5, 100])
def test_softmax_of_extremes(op, length):
    g = Builder()
    model, x = g.model(g.node(op, g.input([5, length]))), g.array([5, length])
    x[0] *= 1e4
    x[1, 1:], x[2, 3], x[3] = -np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        shifted = np.float64(x) - x.max(1, keepdims=True)
    expected = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    (actual,) = qfuse.load(model).run({"x": x}).values()
    np.testing.assert_allclose(actual, np.exp(expected) if op == "Softmax" else expected, 1e-5, 1e-30)


def test_first_group_normalization_has_parameters_for_each_group():
    g = Builder(18)
    scale, bias = g.array([2]), g.array([2])
    model, feeds = g.model(g.GroupNormalization(g.input([3, 6, 5]), scale, bias, num_groups=2)), g.feeds()
    groups = feeds["x"].reshape(3, 2, -1)
    standard = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    (actual,) = qfuse.load(model).run(feeds).values()
    np.testing.assert_allclose(actual, (standard * scale[:, None] + bias[:, None]).reshape(3, 6, 5), atol=1e-5)


def test_recurrent_outputs_may_be_left_out(tmp_path):
    g = Builder()
    *_, cell = g.LSTM(g.input([4, 2, 3]), g.weights(1, 20, 3), g.weights(1, 20, 5), hidden_size=5, outputs=3)
    proto = g.proto(cell)
    proto.graph.node[0].output[:2] = ["", ""]
    check(proto.SerializeToString(), [g.feeds()], tmp_path)


def test_deconvolution_runs_as_one_convolution(tmp_path):
    g = Builder()
    x = g.input(["n", 8, "h", "w"])
    y = g.ConvTranspose(x, g.weights(8, 3, 3, 3), strides=[2, 2], pads=[1, 1, 1, 1], group=2, name="up")
    model = g.model(g.Relu(g.batch_norm(g.Sub(g.weights(6, 1, 1), y), 6)))
    check(model, [g.feeds(n=2, h=1, w=5), g.feeds(n=1, h=6, w=3)], tmp_path)
    (step,) = (
        each for each in qfuse.load(model).plan(g.feeds(n=1, h=6, w=3)) if each.op == "conv" or "plain" in each.kernel
    )
    assert "up" in step.nodes
    assert {"conv-batch-norm", "conv-activation"} <= set(step.fusions)


@pytest.mark.parametrize("name", ["dtln_1", "en_PP-OCRv3_det_infer", "selfie_segmentation"])
def test_published_model(name, shared_data):
    proto = onnx.load(shared_data / "onnx" / f"{name}.onnx")
    # ONNX Runtime's sigmoid is off by 1e-7, which swamps scores that are all near zero, so their logits are compared.
    [node for node in proto.graph.node if node.op_type == "Sigmoid"][-1].op_type = "Identity"
    model, g = qfuse.load(proto.SerializeToString()), Builder()
    feeds = {
        port.name: g.array(
            [size if isinstance(size, int) else 96 if axis else 1 for axis, size in enumerate(port.shape)]
        )
        for port in model.inputs
    }
    assert_matches(model.run(feeds), run_onnxruntime(proto.SerializeToString(), feeds))
    assert "convtranspose" not in [step.op for step in model.plan(feeds)]
