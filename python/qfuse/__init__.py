"""A CPU inference engine and INT8 quantizer for ONNX models and MXNet checkpoints."""

from qfuse._core import Error, __version__
from qfuse._model import Inputs, Model, Port, Step, fusions, load, quantize
from qfuse._report import FloatLayer, InputSummary, LayerReport, MetricScores, OutputError, Report, Verdict
from qfuse._session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    ModelMetadata,
    NodeArg,
    SessionOptions,
    get_available_providers,
)

__all__ = [
    "Error",
    "ExecutionMode",
    "FloatLayer",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InputSummary",
    "Inputs",
    "LayerReport",
    "MetricScores",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "OutputError",
    "Port",
    "Report",
    "SessionOptions",
    "Step",
    "Verdict",
    "__version__",
    "fusions",
    "get_available_providers",
    "load",
    "quantize",
]
