"""What each kind of model is judged by. A task tallies one sample at a time, so any set of samples can be summed."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from boxes import Boxes, overlaps
from real_inputs import Array

Outputs = Sequence[Array]
Tally = dict[str, float]

CONFIDENT = 0.5
SHOWN = 0.3
"""The score from which a detector's box counts as found."""
SAME_BOX = 0.5


class Task:
    """Judges by the outputs' error alone."""

    unit = ""

    def tally(self, expected: Outputs, actual: Outputs, label: int | None) -> Tally:
        return {}

    def figures(self, sums: Tally) -> dict[str, float]:
        return {}

    def describe(self, figures: dict[str, float]) -> str:
        return "-"

    def describe_float(self, figures: dict[str, float]) -> str:
        return "-"

    def is_met(self, figures: dict[str, float]) -> bool | None:
        """Whether the figures reach the task's target, if it has one."""
        return None


@dataclass
class Classes(Task):
    output: int = 0
    among: slice = field(default_factory=lambda: slice(None))
    unit = "Top-1 accuracy (and disagreement with float), %"

    def tally(self, expected: Outputs, actual: Outputs, label: int | None) -> Tally:
        before, after = (int(outputs[self.output].ravel()[self.among].argmax()) for outputs in (expected, actual))
        counts: Tally = {"samples": 1, "disagreement": before != after}
        return counts if label is None else {**counts, "float": before == label, "top1": after == label}

    def figures(self, sums: Tally) -> dict[str, float]:
        return {name: 100 * sums[name] / sums["samples"] for name in ("float", "top1", "disagreement") if name in sums}

    def describe(self, figures: dict[str, float]) -> str:
        top1 = f"{figures['top1']:.2f} " if "top1" in figures else ""
        return f"{top1}({figures['disagreement']:.2f})"

    def describe_float(self, figures: dict[str, float]) -> str:
        return f"{figures['float']:.2f}" if "float" in figures else "-"

    def is_met(self, figures: dict[str, float]) -> bool | None:
        return round(figures["float"] - figures["top1"], 6) <= 1 if "top1" in figures else None


@dataclass
class Detection(Task):
    decode: Callable[[Outputs, float], Boxes]
    unit = "Float's confident boxes kept (and boxes invented), %"

    def tally(self, expected: Outputs, actual: Outputs, label: int | None) -> Tally:
        before, after = self.decode(expected, SHOWN), self.decode(actual, SHOWN)
        same = (overlaps(before.corners, after.corners) >= SAME_BOX) & (before.classes[:, None] == after.classes)
        return {
            "boxes": np.sum(before.scores >= CONFIDENT),
            "kept": np.sum((before.scores >= CONFIDENT) & same.any(axis=1)),
            "invented": np.sum((after.scores >= CONFIDENT) & ~same.any(axis=0)),
        }

    def figures(self, sums: Tally) -> dict[str, float]:
        shares = {name: 100 * sums[name] / max(sums["boxes"], 1) for name in ("kept", "invented")}
        return {"boxes": sums["boxes"], **shares}

    def describe(self, figures: dict[str, float]) -> str:
        return "{kept:.1f} ({invented:.1f})".format_map(figures)

    def describe_float(self, figures: dict[str, float]) -> str:
        return "{boxes:.0f} boxes".format_map(figures)

    def is_met(self, figures: dict[str, float]) -> bool:
        return figures["kept"] >= 98


@dataclass
class Mask(Task):
    threshold: float
    unit = "IoU with float's mask, %"

    def tally(self, expected: Outputs, actual: Outputs, label: int | None) -> Tally:
        before, after = expected[0] > self.threshold, actual[0] > self.threshold
        return {"both": int(np.sum(before & after)), "either": int(np.sum(before | after))}

    def figures(self, sums: Tally) -> dict[str, float]:
        return {"iou": 100 * sums["both"] / sums["either"]}

    def describe(self, figures: dict[str, float]) -> str:
        return f"{figures['iou']:.1f}"

    def is_met(self, figures: dict[str, float]) -> bool:
        return figures["iou"] >= 97


class Picture(Task):
    """An image in 0..1."""

    unit = "PSNR against float, dB"

    def tally(self, expected: Outputs, actual: Outputs, label: int | None) -> Tally:
        error = actual[0].clip(0, 1) - expected[0].clip(0, 1)
        return {"pixels": error.size, "error": np.square(error, dtype=np.float64).sum()}

    def figures(self, sums: Tally) -> dict[str, float]:
        return {"psnr": decibels(sums["pixels"], sums["error"])}

    def describe(self, figures: dict[str, float]) -> str:
        return f"{figures['psnr']:.1f}"

    def is_met(self, figures: dict[str, float]) -> bool:
        return figures["psnr"] > 45


def decibels(signal: float, noise: float) -> float:
    if not math.isfinite(noise):
        return -math.inf
    return 10 * math.log10(signal / noise) if noise else math.inf


def tally(task: Task, expected: Outputs, actual: Outputs, label: int | None) -> Tally:
    counts: dict[str, Any] = {**task.tally(expected, actual, label)}
    for index, (before, after) in enumerate(zip(expected, actual, strict=True)):
        values = before.astype(np.float64).ravel()
        error = after.ravel() - values
        moments = {"size": values.size, "sum": values.sum(), "square": values @ values, "noise": error @ error}
        counts |= {f"{name} {index}": value for name, value in moments.items()}
    return {name: float(value) for name, value in counts.items()}


@dataclass
class Score:
    """One engine's result on a case."""

    figures: dict[str, float]
    output_decibels: list[float]
    """The variance of each float output over its mean squared error."""

    @classmethod
    def of(cls, task: Task, tallies: Iterable[Tally]) -> "Score":
        counter = Counter[str]()
        for counts in tallies:
            counter.update(counts)
        sums: Tally = dict(counter.items())
        outputs = range(sum(name.startswith("noise ") for name in sums))
        signals = (sums[f"square {index}"] - sums[f"sum {index}"] ** 2 / sums[f"size {index}"] for index in outputs)
        return cls(task.figures(sums), [decibels(signal, sums[f"noise {i}"]) for i, signal in enumerate(signals)])

    @property
    def decibels(self) -> float:
        return min(self.output_decibels)
