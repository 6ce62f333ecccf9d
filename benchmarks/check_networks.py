"""Checks that qfuse agrees with ONNX Runtime on ONNX files, at several input shapes where they are dynamic."""

import argparse
import os
import sys
from pathlib import Path

import numpy as np

from engines import OnnxRuntime, Qfuse
from real_inputs import Array, Feeds, feeds_for
from worker import Worker, WorkerError


def decibels(actual: Array, expected: Array) -> float:
    """The signal-to-noise ratio. A wrong type or shape, or a NaN, is all noise."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return -np.inf
    if np.array_equal(actual, expected):
        return np.inf
    signal, noise = np.square(expected, dtype=float).sum(), np.square(np.subtract(actual, expected, dtype=float)).sum()
    return float(np.nan_to_num(10 * np.log10(signal / noise), nan=-np.inf))


class Check:
    def __init__(self, file: Path, threads: int) -> None:
        self.ours = Qfuse(file, {}, threads, "f32").model
        self.theirs = OnnxRuntime(file, {}, threads, "f32").session

    def worst_output(self, feeds: Feeds) -> float:
        return min(map(decibels, self.ours.run(feeds).values(), self.theirs.run(None, feeds)))


def agrees(file: Path, options: argparse.Namespace) -> bool:
    ratios, notes = [], []
    with Worker() as worker:
        try:
            worker.keep(Check, file, options.threads)
            for feeds in feeds_for(file)[: options.shapes]:
                notes.append("x".join(map(str, next(iter(feeds.values())).shape)))
                ratios.append(worker.call("worst_output", feeds))
                notes[-1] += f": {ratios[-1]:.0f} dB"
        except WorkerError as error:
            ratios.append(-np.inf)
            notes.append(str(error))
    is_good = bool(min(ratios) >= options.decibels)
    print("ok    " if is_good else "FAILED", file.name, "; ".join(notes), flush=True)
    return is_good


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path, help="ONNX files, or folders of them")
    parser.add_argument("--decibels", type=float, default=70, help="the least signal-to-noise ratio of any output")
    parser.add_argument("--shapes", type=int, choices=(1, 2, 3), default=3, help="runs of each file")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    os.environ.update(ORT_DISABLE_TELEMETRY="1")
    files = [file for path in options.paths for file in (sorted(path.glob("*.onnx")) if path.is_dir() else [path])]
    verdicts = [agrees(file, options) for file in files]
    print(f"{sum(verdicts)} of {len(files)} agree")
    sys.exit(0 if files and all(verdicts) else 1)


if __name__ == "__main__":
    from check_networks import main as imported  # A worker finds Check by its module's name.

    imported()
