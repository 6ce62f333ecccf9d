"""Every operator and the corners of its attributes, against ONNX Runtime and against ONNX's own test cases."""

import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import qfuse
from onnx_builder import Builder, assert_matches, run_onnxruntime

END = 2**63 - 1
OPERATORS_PAGE = Path(__file__).resolve().parents[2] / "docs" / "operators.md"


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
    yield case("Gemm", X(3, 4), W(4, 5))
    yield case("Gemm", X(3, 4), W(5, 4), W(5), transB=1, opset=7)
    yield case("Gemm", X(4, 3), X(5, 4), X(3, 5), transA=1, transB=1, alpha=0.5, beta=-2.0)
    yield from (case("Gemm", X(3, 4), W(4, 5), W(*bias), beta=0.25) for bias in [(), (1,), (3, 1), (1, 5)])


def normalizations():
    parameters = (W(3), W(3), W(3), [0.5, 1.0, 2.0])
    yield case("BatchNormalization", X(2, 3, 4, 5), *parameters, spatial=1, momentum=0.8, opset=7)
    yield case("BatchNormalization", X(2, 3), *parameters, epsilon=0.1, training_mode=0)
    for op in ("Softmax", "LogSoftmax"):
        for opset in (11, 13):
            yield case(op, X(2, 3, 4), opset=opset)
            yield case(op, X(2, 5, 1, 1), axis=1, opset=opset)
            yield from (case(op, X(2, 3, 4), axis=axis, opset=opset) for axis in (0, -1))
    yield case("LRN", X(2, 7, 3, 4), size=5, alpha=0.5, beta=0.6, bias=2.0)


def elementwise():
    activations = ("Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh")
    functions = ("Neg", "Abs", "Sqrt", "Exp", "Log", "Erf", "Floor", "Ceil", "Reciprocal")
    yield from (case(op, X(3, 50)) for op in activations + functions)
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


def resizes():
    image = X(1, 2, 5, 6)
    for mode in ("nearest", "linear"):
        yield case("Resize", image, [1.0, 1.0, 2.0, 2.5], mode=mode, opset=10)
        yield case("Resize", image, [1.0, 1.0, 0.6, 0.75], mode=mode, opset=10)
        yield case("Resize", image, np.float32([]), np.float32([]), [1, 2, 9, 4], mode=mode, opset=11)
        yield case("Resize", image, None, [2.0, 2.0], axes=[2, 3], mode=mode)


def reductions():
    data = X(2, 3, 4, 5)
    for op in ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"):
        yield case(op, data, axes=[2, 3], keepdims=0, opset=11)
        yield case(op, data)
        yield case(op, data, noop_with_empty_axes=1)
        yield from (case(op, data, axes) for axes in ([-1, -2], [0, 2]))
        yield case(op, X(4, 9, dtype=np.int32), [1], keepdims=0)
    yield case("ReduceSum", X(2, 0, 3), [1])


def quantizations():
    scales = [0.01, 0.02, 0.3]
    yield case("QuantizeLinear", X(200), 0.01, opset=10)
    yield case("QuantizeLinear", X(200), 0.01, output_dtype=TensorProto.INT8)
    yield case("DequantizeLinear", X(4, 3, dtype=np.int32), scales)
    for dtype in (np.uint8, np.int8):
        yield case("QuantizeLinear", X(200), 0.01, dtype(9))
        yield case("QuantizeLinear", X(9, 3, 5), scales, W(3, dtype=dtype), axis=-2)
        yield case("DequantizeLinear", X(200, dtype=dtype), 0.01, dtype(9), opset=10)
        yield case("DequantizeLinear", X(3, 9, dtype=dtype), scales, W(3, dtype=dtype), axis=0)


ARITHMETIC = (convolutions, pools, products, normalizations, elementwise, resizes, reductions, quantizations)
CASES = [each for family in (*ARITHMETIC, shapes, movements) for each in family()]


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
    [flatten_by_shape, shuffle_by_shape, expand_by_shape, pad_to_multiple, zeros_like, branch_on_data, branch_on_size],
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
        (case("MaxPool", X(1, 3, 8, 8), kernel_shape=[2, 2], outputs=2), "optional output"),
        (case("MatMul", X(2, 3), W(4, 5)), r"float32\[2, 3\].* 4"),
        (case("Gemm", X(2, 3), W(3, 5), W(4)), "the bias"),
        (case("BatchNormalization", X(2, 3), W(3), W(3), W(2), W(3)), "the mean"),
        (case("BatchNormalization", X(2, 3), W(3), W(3), W(3), W(3), training_mode=1), "training"),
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
        (case("QuantizeLinear", X(2, 4), W(2, 2), block_size=2), "blocked"),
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


def documented_operators():
    return set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*\|", OPERATORS_PAGE.read_text(), re.MULTILINE))))


def uses_only(graph, operators):
    return all(
        node.op_type in operators and all(uses_only(each.g, operators) for each in node.attribute)
        for node in graph.node
    )


@pytest.fixture(scope="module")
def onnx_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return collect_testcases()


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def as_in_real_models(model, feeds):
    """ONNX's cases feed axes, shapes and scales as inputs, where real models have constants."""
    lists = {name for name, array in feeds.items() if array.dtype in (np.int32, np.int64) and array.ndim == 1}
    lists |= feeds.keys() & {"roi", "scales"}
    frozen = onnx.ModelProto.FromString(model.SerializeToString())
    # They also declare the oldest opset that has their operator in its present form.
    frozen.opset_import[0].version = max(frozen.opset_import[0].version, 7)
    frozen.graph.initializer.extend(numpy_helper.from_array(feeds[name], name) for name in lists)
    return frozen, {name: array for name, array in feeds.items() if name not in lists}


ALLOWED_REFUSALS = re.compile(
    r"element type \w+ is not supported|float16 is not supported|quantizing (to )?u?int16|blocked quantization"
    r"|only tensors are supported|optional output|training mode"
    r"|\((MatMul|LogSoftmax|Softmax|Gemm)\): float64 is not supported|\(Gemm\): the inputs must be matrices"
)

# This case divides by taps that lie beyond the padding, which ONNX Runtime does not.
FOLLOWS_ONNXRUNTIME = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@pytest.mark.parametrize("op", sorted(documented_operators()))
def test_onnx_node_cases(op, onnx_cases):
    operators, passed = documented_operators(), 0
    for each in onnx_cases:
        graph = each.model.graph
        tensors_only = all(value.type.HasField("tensor_type") for value in [*graph.input, *graph.output])
        if not (tensors_only and graph.node[-1].op_type == op and uses_only(graph, operators)):
            continue
        for inputs, outputs in each.data_sets:
            feeds = {value.name: as_array(array) for value, array in zip(graph.input, inputs, strict=True)}
            model, feeds = as_in_real_models(each.model, feeds)
            try:
                results = qfuse.load(model.SerializeToString()).run(feeds)
            except qfuse.Error as error:
                assert ALLOWED_REFUSALS.search(str(error)), f"{each.name}: {error}"
                continue
            if each.name == FOLLOWS_ONNXRUNTIME:
                outputs = run_onnxruntime(model.SerializeToString(), feeds).values()
            for actual, expected in zip(results.values(), map(as_array, outputs), strict=True):
                assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), each.name
                np.testing.assert_allclose(actual, expected, each.rtol, max(each.atol, 1e-6), err_msg=each.name)
            passed += 1
    assert passed > 0
