"""One network on several set-ups."""

import argparse
import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from engines import Floats
from report import Result
from setups import OURS, Setup
from turns import Contest


@dataclass
class Comparison:
    title: str
    model: Path
    calibration: Floats
    cache: Path
    """Where its quantized files are kept."""
    options: argparse.Namespace

    def run(self, setups: Sequence[Setup], reference: Setup, batch_size: int) -> Result:
        batch = np.resize(self.calibration, (batch_size, *self.calibration.shape[1:]))
        with Contest[Setup](self.title, self.options) as contest:
            files = self.prepare_files(setups, contest)
            contest.announce("loading")
            for setup, file in files.items():
                contest.start(setup, setup.engine, file, batch, self.options.threads, setup.precision)
            accuracy = signal_to_noise(contest.ask_all("output"), reference)
            result = Result(self.title, contest.time_in_turns(), accuracy, contest.failures)
            if OURS in contest.workers:
                result.multiply_adds, result.int8_multiply_adds = contest.workers[OURS].call("multiply_adds")
                result.peak_gmacs = self.measure_peak(files[OURS])
        return result

    def prepare_files(self, setups: Sequence[Setup], contest: Contest[Setup]) -> dict[Setup, Path]:
        files = {setup: self.model for setup in setups if setup.quantizer is None}
        for quantizer in dict.fromkeys(setup.quantizer for setup in setups if setup.quantizer):
            contest.announce(f"preparing the {quantizer.name} file")
            readers = [setup for setup in setups if setup.quantizer == quantizer]
            with contest.dropping_on_failure(*readers):
                files |= dict.fromkeys(readers, quantizer.cached_file(self.model, self.calibration, self.cache))
        return files

    def measure_peak(self, model: Path) -> float:
        shape = ",".join(map(str, self.calibration[:1].shape))
        settings = ["--shape", shape, "--runs=1", "--json", f"--threads={self.options.threads}"]
        return float(json.loads(subprocess.check_output([self.options.qfuse, "bench", model, *settings]))["peak_gmacs"])


def signal_to_noise(outputs: dict[Setup, Floats], reference: Setup) -> dict[Setup, float]:
    if (expected := outputs.pop(reference, None)) is None:
        return {}
    signal = expected.var() or np.square(expected).mean()  # A lone score has no variance.
    with np.errstate(divide="ignore"):
        return {setup: 10 * np.log10(signal / np.square(output - expected).mean()) for setup, output in outputs.items()}
