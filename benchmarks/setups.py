"""Every pairing of an engine with a file and a precision that could be that engine's fastest."""

from dataclasses import dataclass
from pathlib import Path

from engines import Engine, OnnxRuntime, OpenVino, Qfuse
from quantizers import NNCF, QDQ, QFUSE, QOPERATOR, Quantizer


@dataclass(frozen=True)
class Setup:
    engine: type[Engine]
    label: str
    quantizer: Quantizer | None = None
    precision: str = "f32"

    def __str__(self) -> str:
        return f"{self.engine.title}, {self.label}"

    def suits_this_cpu(self) -> bool:
        return self.precision != "bf16" or "bf16" in Path("/proc/cpuinfo").read_text()


OURS = Setup(Qfuse, "INT8", QFUSE)
REFERENCE = Setup(OnnxRuntime, "f32")

SETUPS = (
    OURS,
    Setup(OnnxRuntime, "qfuse's INT8", QFUSE),
    Setup(OnnxRuntime, "its QDQ INT8", QDQ),
    Setup(OnnxRuntime, "its QOperator INT8", QOPERATOR),
    REFERENCE,
    Setup(OpenVino, "qfuse's INT8", QFUSE),
    Setup(OpenVino, "qfuse's INT8 with bf16", QFUSE, "bf16"),
    Setup(OpenVino, "ONNX Runtime's QDQ INT8", QDQ),
    Setup(OpenVino, "NNCF's INT8", NNCF),
    Setup(OpenVino, "NNCF's INT8 with bf16", NNCF, "bf16"),
    Setup(OpenVino, "bf16", precision="bf16"),
    Setup(OpenVino, "f32"),
)
