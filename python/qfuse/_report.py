"""What `quantize` found."""

from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any, Self

from qfuse import _core

_MOST_LINES = 6
"""Of a list that may have dozens."""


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


@dataclass(frozen=True)
class LayerReport:
    """A node that multiplies, and what rounding does to it."""

    node: str
    is_int8: bool
    share: float
    """Its share of the multiply-adds."""
    error: float | None
    """The noise at the worst output when only this layer is rounded, over the most that the default limits accept."""
    input: str
    """The value that it reads."""
    seen: tuple[float, float] | None
    """That value's range in calibration."""
    kept: tuple[float, float] | None
    """What its levels cover."""
    channel_spread: float | None
    """How many times larger its largest channel is than the median one."""
    float_ms: float | None
    """The time of its step in the float model."""
    int8_ms: float | None


@dataclass(frozen=True)
class InputSummary:
    """The finite values that the samples bring to one input."""

    name: str
    min: float
    max: float
    mean: float
    deviation: float
    expected_mean: float | None
    """That of the training images, as far as the model's first batch norm tells."""
    expected_deviation: float | None


@dataclass(frozen=True)
class MetricScores:
    """What `metric` gave for both models, and the lowest that is accepted."""

    float_score: float
    int8_score: float
    limit: float


@dataclass(frozen=True)
class Verdict:
    """What to know of a result before anything else."""

    status: str
    """One of "passed", "doubtful" (passed, but with warnings), "past_limits" and "unchecked"."""
    headline: str
    detail: str


def _shortened(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MOST_LINES else [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more"]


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
    verdict: Verdict
    warnings: tuple[str, ...]
    """Reasons to doubt the samples' preprocessing."""
    inputs: tuple[InputSummary, ...]
    float_confidence: float | None
    """For a classifier: the mean of the float model's top score."""
    metric: MetricScores | None
    layers: tuple[LayerReport, ...]

    @property
    def speedup(self) -> float | None:
        return self.float_ms / self.int8_ms if self.float_ms and self.int8_ms else None

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the full report, as one self-contained page (.html) or as JSON (.json)."""
        if "_files" not in vars(self):
            raise _core.Error("only a report that quantize made can be saved")
        _core.save_report(path, *vars(self)["_files"])

    @classmethod
    def _from_native(cls, values: dict[str, Any], files: tuple[str, str]) -> Self:
        lists = {"outputs": OutputError, "float_layers": FloatLayer, "layers": LayerReport, "inputs": InputSummary}
        for name, kind in lists.items():
            values[name] = tuple(kind(**item) for item in values[name])
        values["verdict"] = Verdict(**values["verdict"])
        values["metric"] = values["metric"] and MetricScores(**values["metric"])
        report = cls(**{known.name: values[known.name] for known in fields(cls)})
        vars(report)["_files"] = files  # Not a field, so that `asdict` and comparisons go without it.
        return report

    def __repr__(self) -> str:
        errors = sorted(self.outputs, key=lambda error: error.snr_db)
        confidence = [] if self.float_confidence is None else [f"float's confidence: {self.float_confidence:.1%}"]
        lines = [
            f"{self.verdict.headline}. {self.verdict.detail}",
            *(f"Warning: {warning}" for warning in self.warnings),
            f"{self.int8_share:.1%} of the multiply-adds in INT8, "
            f"{self.float_bytes / 1e6:.3g} MB -> {self.int8_bytes / 1e6:.3g} MB",
            *_shortened([f"{error.name!r}: {error.snr_db:.1f} dB from float" for error in errors]),
            *_shortened([f"{x.name!r} goes from {x.min:.4g} to {x.max:.4g}, mean {x.mean:.3g}" for x in self.inputs]),
            *confidence,
            *_shortened([f"{layer.node!r} stayed float: {layer.reason}" for layer in self.float_layers]),
            *self.notes,
        ]
        return "<qfuse.Report: " + "\n  ".join(lines) + ">"
