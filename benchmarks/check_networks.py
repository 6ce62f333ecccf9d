"""Checks that qfuse agrees with ONNX Runtime on ONNX files, at several input shapes where they are dynamic.

It also counts the attentions that qfuse fused.
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
import onnx

from engines import OnnxRuntime, Qfuse
from real_inputs import Array, Feeds, feeds_for
from token_inputs import takes_tokens, token_feeds
from worker import Worker, WorkerError

WHOLE_ATTENTIONS = ("Attention", "MultiHeadAttention", "QAttention")
AFTER_SOFTMAX = ("Cast", "Dropout", "Expand", "Identity", "Mul", "Reshape", "Where")


def decibels(actual: Array, expected: Array) -> float:
    """The signal-to-noise ratio. A wrong type or shape, or a NaN, is all noise."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return -np.inf
    if np.array_equal(actual, expected):
        return np.inf
    signal, noise = np.square(expected, dtype=float).sum(), np.square(np.subtract(actual, expected, dtype=float)).sum()
    return float(np.nan_to_num(10 * np.log10(signal / noise), nan=-np.inf))


def count_attentions(file: Path) -> int:
    """Those that are one node, and softmaxes whose result is multiplied."""
    count = 0
    probabilities: set[str] = set()
    for node in onnx.load(file, load_external_data=False).graph.node:
        reads_them = not probabilities.isdisjoint(node.input)
        if node.op_type == "Softmax" or (reads_them and node.op_type in AFTER_SOFTMAX):
            probabilities.add(node.output[0])
        count += node.op_type in WHOLE_ATTENTIONS or (reads_them and node.op_type in ("MatMul", "Einsum"))
    return count


class Check:
    def __init__(self, file: Path, threads: int) -> None:
        self.ours = Qfuse(file, {}, threads, "f32").model
        self.theirs = OnnxRuntime(file, {}, threads, "f32").session

    def worst_output(self, feeds: Feeds) -> float:
        return min(map(decibels, self.ours.run(feeds).values(), self.theirs.run(None, feeds)))

    def fused_attentions(self, feeds: Feeds) -> int:
        return sum(step.op == "attention" for step in self.ours.plan(feeds))


def agrees(file: Path, options: argparse.Namespace) -> bool:
    ratios, notes = [], []
    with Worker() as worker:
        try:
            worker.keep(Check, file, options.threads)
            runs = token_feeds(file) if takes_tokens(file) else feeds_for(file)
            for feeds in runs[: options.shapes]:
                notes.append("x".join(map(str, next(iter(feeds.values())).shape)))
                ratios.append(worker.call("worst_output", feeds))
                notes[-1] += f": {ratios[-1]:.0f} dB"
            if attentions := count_attentions(file):
                notes.append(f"{worker.call('fused_attentions', runs[0])} of {attentions} attentions fused")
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
