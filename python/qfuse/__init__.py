"""A CPU inference engine and INT8 quantizer for ONNX models and MXNet checkpoints."""

from qfuse._core import Error, __version__
from qfuse._model import Inputs, Model, Port, Step, fusions, load, quantize
from qfuse._report import FloatLayer, OutputError, Report

__all__ = [
    "Error",
    "FloatLayer",
    "Inputs",
    "Model",
    "OutputError",
    "Port",
    "Report",
    "Step",
    "__version__",
    "fusions",
    "load",
    "quantize",
]
