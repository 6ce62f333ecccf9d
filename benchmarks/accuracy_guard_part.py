"""How well the guard's limits tell bad INT8 models from good ones, on variants that are spoiled on purpose."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import qfuse
import report
from accuracy_store import Store
from accuracy_tasks import Classes, Detection, Mask, Picture, Score, Task
from accuracy_trial import Trial
from quantizers import qfuse_build

# The fast cases that have a target, with their numbers of evaluation samples.
CASES = {
    "selfie": 100,
    "ocr_detection": 30,
    "carn": 12,
    "lapsrn": 12,
    "super_resolution": 6,
    "yunet": 150,
    "ultraface": 150,
    "fastestdet": 100,
    "yolox_nano": 150,
    "cifar_v1": 236,
    "cifar_v2": 236,
    "mnist": 2000,
    "mnist_cnn": 2000,
    "mnist_lstm": 2000,
    "mnist_rnn": 2000,
    "ocr_direction": 1000,
    "tflite_mobilenetv1": 1370,
    "mobilenetv3_small": 685,
}
KINDS = {Classes: "Classifiers", Detection: "Detectors", Mask: "Masks", Picture: "Super-resolution"}
CALIBRATION, CHECKED = 16, 32
# Accepts everything, as an infinite one does, but the report's limits can be scaled back.
WIDE_TOLERANCE = 1000


@dataclass
class Variant:
    case: str
    title: str
    task: Task
    figures: dict[str, float]
    outputs: list[qfuse.OutputError]
    """The guard's figures, with the default limits."""

    @property
    def is_good(self) -> bool:
        return bool(self.task.is_met(self.figures))

    def passes(self, tolerance: float = 1) -> bool:
        return all(
            output.snr_db >= output.snr_limit_db - 20 * math.log10(tolerance)
            and (output.score_shift or 0) <= output.score_shift_limit * tolerance
            for output in self.outputs
        )

    def __str__(self) -> str:
        shifts = [output.score_shift for output in self.outputs if output.score_shift is not None]
        return (
            f"{self.case}, {self.title}: {self.task.describe(self.figures)} is {'good' if self.is_good else 'bad'} and "
            f"{'passes' if self.passes() else 'is refused'} at {min(output.snr_db for output in self.outputs):.1f} dB"
            + (f", shift {max(shifts):.4f}" if shifts else "")
        )


def recipes(ranges: dict[str, tuple[float, float]]) -> Iterator[tuple[str, dict[str, Any]]]:
    yield "no float layers", {}
    yield "two samples", {"samples": 2}
    yield "minmax", {"calibration": "minmax"}
    yield "entropy", {"calibration": "entropy"}
    yield "per-tensor weights", {"granularity": "tensor"}
    yield "full mode", {"mode": "full"}
    for factor in (0.5, 2, 4, 8):
        scaled = {name: (low * factor, high * factor) for name, (low, high) in ranges.items()}
        yield f"ranges times {factor}", {"ranges": scaled}


def make_variants(trial: Trial) -> Iterator[Variant]:
    evaluation = list(trial.evaluation(CASES[trial.name]))

    def measure(tolerance: float, samples: int = CALIBRATION, **options: Any) -> tuple[qfuse.Report, dict[str, float]]:
        calibration, checked = trial.calibration[:samples], trial.calibration[-CHECKED:]
        int8 = qfuse.quantize(trial.model, calibration, validate=checked, tolerance=tolerance, **options)
        assert int8.report
        return int8.report, Score.of(trial.task, trial.tallies(trial.runner(int8), evaluation)).figures

    def variant(title: str, found: qfuse.Report, figures: dict[str, float]) -> Variant:
        outputs = [
            replace(
                output,
                snr_limit_db=wide.snr_limit_db + 20 * math.log10(WIDE_TOLERANCE),
                score_shift_limit=wide.score_shift_limit / WIDE_TOLERANCE,
            )
            for output, wide in zip(found.outputs, first.outputs, strict=True)
        ]
        return Variant(trial.name, title, trial.task, figures, outputs)

    first, figures = measure(WIDE_TOLERANCE, trust_data=True)
    yield variant("cheap float layers", first, figures)
    for title, options in recipes(first.ranges):
        yield variant(title, *measure(math.inf, **options))


def variants(name: str, store: Store) -> list[Variant]:
    trial = Trial(name, store)
    found = store.value(f"{trial.folder}/variants-{qfuse_build()[:12]}", partial(list[Variant], make_variants(trial)))
    print(*found, sep="\n", file=sys.stderr, flush=True)
    return found


def counts(group: Sequence[Variant]) -> Iterator[str]:
    bad, good = ([each for each in group if each.is_good == is_good] for is_good in (False, True))
    yield from (str(len({each.case for each in group})), str(len(bad)), str(len(good)))
    for tolerance in (0.5, 1, 2):
        yield f"{sum(each.passes(tolerance) for each in bad)} / {sum(not each.passes(tolerance) for each in good)}"


def section(found: Sequence[Variant]) -> report.Section:
    groups = {title: [each for each in found if isinstance(each.task, kind)] for kind, title in KINDS.items()}
    header = ["Kind", "Models", "Bad", "Good", "Tolerance 0.5", "**Default**", "Tolerance 2"]
    rows = ([title, *counts(group)] for title, group in {**groups, "All": found}.items() if group)
    missed = [f"- {each}" for each in found if each.passes() and not each.is_good]
    paragraphs = ["Bad variants that pass / good ones that are refused:", report.table(header, rows)]
    return report.Section("The guard's limits", paragraphs, missed, failed=False)
