"""qfuse's portable files in ONNX Runtime, against the files of its own quantizer."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import report
from accuracy_store import Store
from accuracy_trial import Trial
from engines import OnnxRuntime
from quantizers import QDQ
from turns import Contest

CASES = ("resnet18", "resnet50")
SAMPLES = 100
TURNS = argparse.Namespace(rounds=5, turn=0.2, limit=20)


def row(trial: Trial, threads: int) -> list[str]:
    photos = np.concatenate([inputs[0] for inputs in trial.calibration_inputs])
    with tempfile.TemporaryDirectory() as scratch, Contest[str](trial.name, TURNS) as contest:
        files = {
            "ours": Path(scratch, "portable.onnx"),
            "theirs": QDQ.cached_file(trial.onnx_file, photos, trial.store.cache),
        }
        int8 = trial.quantize(portable=True)
        int8.save(files["ours"])
        runners = (trial.runner(int8), *map(trial.store.onnxruntime, files.values()))
        errors = [f"{trial.score(run, SAMPLES).decibels:.1f}" for run in runners]
        for entrant, file in files.items():
            contest.start(entrant, OnnxRuntime, file, photos[:1], threads, "f32")
        ours, theirs = map(contest.time_in_turns().get, files)
    verdict = "met" if ours and theirs and ours <= 1.2 * theirs else "**missed**"
    return [trial.name, report.time(ours, 2), report.time(theirs, 2), report.ratio(ours, theirs), verdict, *errors]


def section(names: list[str], store: Store, threads: int) -> report.Section:
    header = ["Model", "Portable, ms", "Its own, ms", "Ratio", "Within 20%"]
    header += ["Portable in qfuse, dB", "Portable, dB", "Its own, dB"]
    rows = [row(Trial(name, store), threads) for name in names if name in CASES]
    conditions = f"ONNX Runtime at batch 1 on {threads} threads, in turns; errors on {SAMPLES} photos."
    return report.Section("Portable files", [conditions, report.table(header, rows)], [], failed=False)
