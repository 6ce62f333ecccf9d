"""Small float models and samples for the quantizer's tests, and a reader for the files that it writes."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import qfuse
from onnx_builder import Builder

SIZES = {"batch": 1, "height": 10, "width": 10}


def samples_of(g, count=48, **sizes):
    return [g.feeds(**{**SIZES, **sizes}) for _ in range(count)]


def two_convolutions():
    """The builder and its model."""
    g = Builder()
    x = g.input(["batch", 4, "height", "width"])
    return g, g.model(g.conv(g.Relu(g.conv(x, 4, 8, 3, name="stem")), 8, 8, 3, name="head"))


def quantize(model, samples, **options):
    """The INT8 model, and the bytes of its file."""
    int8 = qfuse.quantize(model, samples, **options)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "int8.onnx"
        int8.save(path)
        return int8, path.read_bytes()


def centred_decibels(actual, expected):
    """The signal-to-noise ratio of a list of arrays, with each one's mean removed from the signal."""
    expected = [np.asarray(array, np.float64) for array in expected]
    signal = sum(np.sum((array - array.mean()) ** 2) for array in expected)
    noise = sum(np.sum((a - e) ** 2) for a, e in zip(actual, expected, strict=True))
    return 10 * np.log10(signal / noise) if noise else np.inf


def outputs_of(model, samples):
    """The first output for each sample."""
    model = model if isinstance(model, qfuse.Model) else qfuse.load(model)
    return [next(iter(model.run(sample).values())) for sample in samples]


class Written:
    """A quantized file."""

    def __init__(self, file):
        self.proto = onnx.load_from_string(file)
        self.nodes = self.proto.graph.node
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in self.proto.graph.initializer}
        self.producers = {output: node for node in self.nodes for output in node.output}
        self.layers = [node for node in self.nodes if node.op_type in ("Conv", "Gemm", "MatMul")]

    def weights(self, layer):
        """Its levels, scales and zero points."""
        return [self.constants[name] for name in self.producers[layer.input[1]].input]

    def input_step(self, layer):
        """The scale and zero point of its data."""
        return [self.constants[name] for name in self.producers[layer.input[0]].input[1:]]
