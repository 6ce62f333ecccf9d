"""qfuse and its peers on each case of the accuracy benchmark."""

import argparse
import math
import sys
import tempfile
import textwrap
import time
from dataclasses import dataclass, field
from pathlib import Path

import qfuse
from accuracy_peers import PEERS
from accuracy_store import Store
from accuracy_tasks import Score, Task
from accuracy_trial import Trial

OURS = "qfuse"


@dataclass
class Measurement:
    name: str
    task: Task
    samples: int = 0
    scores: dict[str, Score] = field(default_factory=dict)
    """By engine."""
    failures: dict[str, str] = field(default_factory=dict)
    int8_share: float = 0
    float_layers: list[str] = field(default_factory=list)
    guard: list[str] = field(default_factory=list)
    seconds: float = 0
    lost_in_onnxruntime: float | None = None
    """The decibels that qfuse's file loses when ONNX Runtime runs it."""

    @property
    def margin(self) -> float | None:
        """Over the best of the peers, in decibels."""
        theirs = [score.decibels for engine, score in self.scores.items() if engine != OURS]
        return self.scores[OURS].decibels - max(theirs) if theirs and OURS in self.scores else None

    def __str__(self) -> str:
        lines = [f"{self.name}, {self.samples} samples" + (f": margin {self.margin:+.1f} dB" if self.margin else "")]
        for engine, score in self.scores.items():
            lines.append(f"  {engine:24}{self.task.describe(score.figures):16}{score.decibels:5.1f} dB")
        lines += [f"  {engine:24}{textwrap.shorten(cause, 400)}" for engine, cause in self.failures.items()]
        if OURS in self.scores:
            layers = textwrap.shorten(", ".join(self.float_layers), 200) or "nothing"
            lines.append(f"  {self.int8_share:.1%} INT8 in {self.seconds:.1f} s; float: {layers}")
            lines.append(f"  guard: {', '.join(self.guard)}")
        return "\n".join(lines)


def measure_ours(trial: Trial, options: argparse.Namespace, result: Measurement) -> None:
    model, samples = trial.model, trial.calibration
    start = time.perf_counter()
    int8 = qfuse.quantize(model, samples, **dict(options.set))
    result.seconds = time.perf_counter() - start
    assert int8.report
    result.int8_share = int8.report.int8_share
    result.float_layers = [layer.node for layer in int8.report.float_layers]
    for output in int8.report.outputs:
        shift = "" if output.score_shift is None else f" shift {output.score_shift:.3f}"
        result.guard.append(f"{output.snr_db:.1f} dB{shift}")
    tallies = trial.tallies(trial.runner(int8), trial.evaluation(options.samples))
    result.scores[OURS], result.samples = Score.of(trial.task, tallies), len(tallies)
    if options.samples:
        return
    with tempfile.TemporaryDirectory() as scratch:
        int8.save(file := Path(scratch, "int8.onnx"))
        try:
            there = trial.score(trial.store.onnxruntime(file))
        except Exception as error:  # Its exceptions share no other base.
            result.failures["ONNX Runtime with qfuse's file"] = str(error)
            return
    result.lost_in_onnxruntime = result.scores[OURS].decibels - there.decibels


def measure(name: str, store: Store, options: argparse.Namespace) -> Measurement:
    trial = Trial(name, store)
    result = Measurement(name, trial.task)
    try:
        measure_ours(trial, options, result)
    except qfuse.Error as error:
        result.failures[OURS] = str(error)
    for peer in PEERS:
        theirs = peer.result(trial, run_if_missing=not options.cached_peers)
        if theirs and theirs.tried.get(theirs.setting) == math.inf:
            result.failures[peer.title] = "it rounds nothing, and gives float's results exactly"
        elif theirs and theirs.tallies:
            tallies = theirs.tallies[: options.samples]
            result.scores[peer.title], result.samples = Score.of(trial.task, tallies), len(tallies)
        elif theirs:
            result.failures[peer.title] = str(next(iter(theirs.tried.values())))
    print(result, file=sys.stderr, flush=True)
    return result
