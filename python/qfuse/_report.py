"""What `quantize` found."""

from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class OutputError:
    """How far one output is from float, and the limits that it was held to."""

    name: str
    snr_db: float
    snr_limit_db: float
    score_shift: float | None
    """For scores and class logits: the change of the scores, weighted by their size. 0 is none, 1 is all."""
    score_shift_limit: float
    top1_agreement: float | None
    """For a classifier: the share of samples whose top class is float's."""


@dataclass(frozen=True)
class FloatLayer:
    """A layer that stayed float."""

    node: str
    reason: str
    share: float
    """Its share of the multiply-adds."""


@dataclass(frozen=True, repr=False)
class Report:
    """What runs in INT8, how far it is from float, and what it gains on this machine."""

    int8_share: float
    """The share of the multiply-adds that run in INT8, from 0 to 1."""
    int8_layers: int
    calibration_samples: int
    checked_samples: int
    """The samples that calibration never saw, on which the errors were measured."""
    outputs: tuple[OutputError, ...]
    float_layers: tuple[FloatLayer, ...]
    notes: tuple[str, ...]
    float_bytes: int
    int8_bytes: int
    float_ms: float | None
    """The time of one run, if there was a sample to time."""
    int8_ms: float | None
    ranges: dict[str, tuple[float, float]] = field(hash=False)
    """Those of the activations with a fixed scale, as `quantize` takes them."""

    @property
    def speedup(self) -> float | None:
        return self.float_ms / self.int8_ms if self.float_ms and self.int8_ms else None

    @classmethod
    def _from_native(cls, fields: dict[str, Any]) -> Self:
        outputs = tuple(OutputError(*output) for output in fields.pop("outputs"))
        float_layers = tuple(FloatLayer(*layer) for layer in fields.pop("float_layers"))
        return cls(outputs=outputs, float_layers=float_layers, **fields)

    def __repr__(self) -> str:
        speed = f"{self.speedup:.2f}x as fast, " if self.speedup else ""
        lines = [
            f"{self.int8_share:.1%} of the multiply-adds in INT8, {speed}"
            f"{self.float_bytes / 1e6:.3g} MB -> {self.int8_bytes / 1e6:.3g} MB",
            *(f"{error.name!r}: {error.snr_db:.1f} dB on {self.checked_samples} samples" for error in self.outputs),
            *(f"{layer.node!r} stayed float: {layer.reason}" for layer in self.float_layers),
            *self.notes,
        ]
        return "<qfuse.Report: " + "\n  ".join(lines) + ">"
