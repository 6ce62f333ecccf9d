"""A graph that grows by random steps, and keeps only those whose result every correct engine must agree on.

ONNX Runtime evaluates each step as it is added, so a step needs no shape arithmetic and may simply be invalid. It also
evaluates two twins of each value, disturbed by far more than rounding. A step that pulls them apart is taken back.
"""

from typing import NamedTuple

import numpy as np
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from onnx_builder import onnxruntime_session
from qdq_builder import QdqBuilder

MOST_ELEMENTS = 40_000
DISTURBANCE, LARGEST_DRIFT = 1e-5, 5e-4
# ONNX Runtime lets these pass where ONNX does not: an axis of a scalar, a vector for a matrix, operands that are wider
# than the data, a window that is wider than its image. That takes an input that has shrunk since the step was made.
LENIENT = ("Reduce", "Gemm", "PRelu", "Einsum", "MaxPool", "AveragePool")
REFUSALS = (
    ort_errors.Fail,
    ort_errors.InvalidArgument,
    ort_errors.InvalidGraph,
    ort_errors.NotImplemented,
    ort_errors.RuntimeException,
)


class Value(str):
    """A name that knows its array's shape and type."""

    def __new__(cls, name, array):
        value = super().__new__(cls, name)
        value.shape, value.rank, value.size, value.dtype = array.shape, array.ndim, array.size, array.dtype
        return value


class Twins(NamedTuple):
    exact: np.ndarray
    above: np.ndarray
    below: np.ndarray

    def scale(self):
        return np.sqrt(np.square(self.exact, dtype=float).mean())

    def is_stable(self):
        if not 0 < self.exact.size <= MOST_ELEMENTS or any(twin.shape != self.exact.shape for twin in self):
            return False
        if self.exact.dtype.kind != "f":
            return all(np.array_equal(twin, self.exact) for twin in self)
        drift = np.max([np.abs(twin - self.exact).max() for twin in self])
        return 0.01 < self.scale() < 1000 and drift <= LARGEST_DRIFT * self.scale()

    def disturbed(self, random):
        if self.exact.dtype != np.float32:
            return self
        size = DISTURBANCE * np.maximum(np.abs(self.exact), max(self.scale(), 0.1))
        noise = size * random.uniform(1, 2, self.exact.shape) * random.choice([-1, 1], self.exact.shape)
        return Twins(self.exact, np.asarray(self.above + noise, "f"), np.asarray(self.below - noise, "f"))


def names_read(nodes):
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from names_read(attribute.g.node)


def is_lenient(nodes):
    return any(
        node.op_type.startswith(LENIENT) or any(is_lenient(each.g.node) for each in node.attribute) for node in nodes
    )


def has_shrunk(value, array):
    return array.ndim != value.rank or any(np.less(array.shape, value.shape))


class GrowingGraph:
    def __init__(self, seed):
        self.g = QdqBuilder(exact=False, seed=seed, opset=(18, 19, 21, 21, 22, 23)[seed % 6])
        self.random = self.g.random
        self.values, self.unread, self.twins, self.steps = [], {}, {}, []
        self.feeds, self.sizes = {}, {}

    def between(self, low, high):
        return int(self.random.integers(low, high, endpoint=True))

    def pick(self, *choices):
        return choices[self.between(0, len(choices) - 1)]

    def chance(self, probability):
        return self.random.random() < probability

    def new_input(self, shape):
        self.sizes.update({f"size{size}": size for size in shape})
        name = self.g.input([f"size{size}" if self.chance(0.3) else size for size in shape])
        self.feeds[name] = array = self.g.array(shape)
        self.twins[name] = Twins(array, array, array).disturbed(self.random)
        self.values.append(Value(name, array))
        return self.values[-1]

    def take(self, fits):
        """Mostly the newest value, which makes chains; any other makes a fork."""
        candidates = [value for value in self.values if fits(value)]
        return (candidates[-1] if self.chance(0.65) else self.pick(*candidates)) if candidates else None

    def grow(self, build):
        """Keeps the nodes that `build()` adds and the values that it returns, and says so, or takes all back."""
        nodes, constants = self.g._nodes, self.g._constants
        first_node, first_constant = len(nodes), len(constants)
        outputs = np.atleast_1d(build()).tolist()
        read = [value for value in self.values if value in set(names_read(nodes[first_node:]))]
        graph = helper.make_graph(
            nodes[first_node:],
            "step",
            [helper.make_tensor_value_info(x, helper.np_dtype_to_tensor_dtype(x.dtype), None) for x in read],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            constants[first_constant:],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.g.opset)], ir_version=10)
        try:
            step = (onnxruntime_session(model.SerializeToString()), read, outputs, is_lenient(graph.node))
        except REFUSALS:
            step = None
        if not step or not self.evaluate(step, self.twins):
            del nodes[first_node:], constants[first_constant:]
            return False
        self.steps.append(step)
        self.values += [Value(name, self.twins[name].exact) for name in outputs]
        self.unread = {name: None for name in (*self.unread, *outputs) if name not in read}
        return True

    def evaluate(self, step, twins):
        session, inputs, outputs, lenient = step
        if lenient and any(has_shrunk(value, twins[value].exact) for value in inputs):
            return False
        try:
            runs = [session.run(None, {name: twins[name][twin] for name in inputs}) for twin in range(3)]
        except REFUSALS:
            return False
        results = [Twins(*arrays) for arrays in zip(*runs, strict=True)]
        with np.errstate(all="ignore"):
            if not all(result.is_stable() for result in results):
                return False
        twins.update((name, result.disturbed(self.random)) for name, result in zip(outputs, results, strict=True))
        return True

    def other_feeds(self):
        """Inputs with larger dynamic sizes, if a few tries find some that every step takes, and is stable on."""
        for _ in range(3):
            sizes = {name: self.pick(size, self.between(size, 2 * size + 1)) for name, size in self.sizes.items()}
            feeds = self.g.feeds(**sizes)
            twins = {
                name: Twins(x, x, x).disturbed(self.random) for name, x in feeds.items() if x.size <= MOST_ELEMENTS
            }
            if len(twins) == len(feeds) and all(self.evaluate(step, twins) for step in self.steps):
                return [feeds]
        return []

    def model(self):
        inner = [value for value in self.values if value not in self.feeds and self.chance(0.08)]
        graph = self.g.graph(*dict.fromkeys([*self.unread, *inner]))
        opsets = [helper.make_opsetid("", self.g.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
