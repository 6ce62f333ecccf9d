"""Builds small ONNX models with seeded random weights, and runs ONNX Runtime as the oracle for them.

g = Builder()
x = g.input([1, 8, "height", "width"])
model = g.model(g.Relu(g.batch_norm(g.conv(x, 8, 16, kernel=3), 16)))
feeds = g.feeds(height=9, width=7)
assert_matches(qfuse.load(model).run(feeds), run_onnxruntime(model, feeds))
"""

import functools
import math

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Builder:
    """A graph under construction. Any ONNX operator is a method: `g.Concat(a, b, axis=1)`.

    Values are names. Where an operator takes a value, it also takes None for one that is left out, or an array, a list
    or a number for a constant (Python's floats become float32 and its integers int64).
    """

    def __init__(self, opset=21, seed=0, prefix=""):
        self.opset = opset
        self.random = np.random.default_rng(seed)
        self._prefix = prefix
        self._inputs = {}
        self._nodes = []
        self._constants = []

    def __getattr__(self, op_type):
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self.node, op_type)

    def input(self, shape, dtype=np.float32, name=None):
        """Declares an input: "x", then "x1", and so on. A string in `shape` is a dynamic size."""
        name = name or f"x{len(self._inputs) or ''}"
        self._inputs[name] = (list(shape), np.dtype(dtype))
        return name

    def constant(self, value, name=None):
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32)
        name = name or f"{self._prefix}constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def node(self, op_type, *inputs, name=None, outputs=1, **attributes):
        """Adds a node, and returns its output, which is named after it, or a list of them if there are several."""
        name = name or f"{self._prefix}{op_type.lower()}{len(self._nodes)}"
        names = [f"{name}_out{index or ''}" for index in range(outputs)]
        values = [
            "" if value is None else value if isinstance(value, str) else self.constant(value) for value in inputs
        ]
        self._nodes.append(helper.make_node(op_type, values, names, name, **attributes))
        return names[0] if outputs == 1 else names

    def array(self, shape, dtype=np.float32):
        """Random elements: standard normal floats, the whole range of a byte, and wider integers within ±100."""
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            return np.asarray(self.random.standard_normal(shape), dtype)
        if dtype.kind == "b":
            return np.asarray(self.random.random(shape) < 0.5)
        limits = np.iinfo(dtype)
        low, high = (limits.min, limits.max) if dtype.itemsize == 1 else (max(limits.min, -100), 100)
        return np.asarray(self.random.integers(low, high, shape, dtype, endpoint=True))

    def weights(self, *shape, scale=1.0):
        return self.constant(np.asarray(self.array(shape) * scale, np.float32))

    def positive(self, *shape):
        return self.constant(np.asarray(self.random.uniform(0.5, 1.5, shape), np.float32))

    def conv(self, x, channels, filters, kernel=1, stride=1, group=1, bias=True, **attributes):
        """A 2-D convolution that keeps the magnitude of its input and, unless told otherwise, pads to keep its size."""
        if "auto_pad" not in attributes:
            attributes.setdefault("pads", [kernel // 2] * 4)
        attributes.setdefault("strides", [stride] * 2)
        shape = (filters, channels // group, kernel, kernel)
        constants = [self.weights(*shape, scale=math.prod(shape[1:]) ** -0.5)]
        if bias:
            constants.append(self.weights(filters, scale=0.2))
        return self.Conv(x, *constants, group=group, **attributes)

    def batch_norm(self, x, channels, **attributes):
        bias, mean = self.weights(channels, scale=0.2), self.weights(channels, scale=0.2)
        return self.BatchNormalization(x, self.positive(channels), bias, mean, self.positive(channels), **attributes)

    def linear(self, x, features, outputs, **attributes):
        weights = self.weights(outputs, features, scale=features**-0.5)
        return self.Gemm(x, weights, self.weights(outputs, scale=0.2), transB=1, **attributes)

    def branch(self, build):
        """The subgraph whose outputs are what `build(g)` returns. It may use this graph's values."""
        seed = self.random.integers(1 << 32)
        inner = Builder(self.opset, seed, prefix=f"branch{seed}_")
        outputs = build(inner)
        return inner.graph(*([outputs] if isinstance(outputs, str) else outputs))

    def graph(self, *outputs):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)
            for name, (shape, dtype) in self._inputs.items()
        ]
        untyped = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self._nodes, "test", inputs, untyped, self._constants)

    def proto(self, *outputs):
        opsets = [helper.make_opsetid("", self.opset)]
        version = max(helper.find_min_ir_version_for(opsets), 4)
        model = helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=version)
        return onnx.shape_inference.infer_shapes(model)

    def model(self, *outputs):
        """The serialized model with these outputs."""
        return self.proto(*outputs).SerializeToString()

    def feeds(self, **sizes):
        """New random inputs, with the dynamic sizes given by name."""
        return {
            name: self.array([sizes.get(size, size) for size in shape], dtype)
            for name, (shape, dtype) in self._inputs.items()
        }


def onnxruntime_session(model):
    """For bytes or a path. Nothing is fused, so every node rounds where the file says."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_mem_reuse = False  # It trusts inferred sizes that a broadcast can make wrong.
    options.log_severity_level = 4
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_onnxruntime(model, feeds):
    """The outputs by name, for bytes, a path or a session."""
    session = model if isinstance(model, onnxruntime.InferenceSession) else onnxruntime_session(model)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds), strict=True))


def decibels(actual, expected):
    """The signal-to-noise ratio of `actual`: infinite if it is exact. NaN and infinities must be in place."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return -math.inf
    signal, noise = np.sum(expected[finite] ** 2), np.sum((actual[finite] - expected[finite]) ** 2)
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if signal > 0 and np.isfinite(noise) else -math.inf


def assert_matches(actual, expected, at_least=80.0):
    """Two runs have the same outputs, types and shapes; floats agree to `at_least` dB and all else exactly."""
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        got = actual[name]
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), f"{name}: {got.dtype}{list(got.shape)}"
        if wanted.dtype.kind == "f":
            assert (ratio := decibels(got, wanted)) >= at_least, f"{name}: {ratio:.1f} dB"
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)
