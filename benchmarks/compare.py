"""Times qfuse, ONNX Runtime and OpenVINO in turns, each peer at its best, and prints Markdown tables."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

import photos
import report
from networks import IMAGE_SIZE, NETWORKS, Images, Network, has_random_weights, load_photos
from quantizers import QFUSE
from setups import OURS, REFERENCE, SETUPS, Setup
from worker import Worker, WorkerError


class Comparison:
    """One network on every set-up. A set-up that fails is noted and dropped, and the others go on."""

    def __init__(self, network: Network, calibration: Images, options: argparse.Namespace) -> None:
        self.model = network.float_file(options.exports)
        self.calibration = calibration
        self.batch = np.resize(calibration, (options.batch, *calibration.shape[1:]))
        self.options = options
        self.result = report.Result(network.title + (" (random weights)" if has_random_weights(self.model) else ""))
        self.workers: dict[Setup, Worker] = {}

    def run(self, setups: list[Setup]) -> report.Result:
        files = self.prepare_files(setups)
        with ExitStack() as processes:
            self.start_engines(files, processes)
            self.time_in_turns()
            if OURS in self.workers:
                self.result.multiply_adds, self.result.int8_multiply_adds = self.workers[OURS].call("multiply_adds")
                self.result.peak_gmacs = self.measure_peak(files[OURS])
        return self.result

    def prepare_files(self, setups: list[Setup]) -> dict[Setup, Path]:
        files = {setup: self.model for setup in setups if setup.quantizer is None}
        for quantizer in dict.fromkeys(setup.quantizer for setup in setups if setup.quantizer):
            self.announce(f"preparing the {quantizer.name} file")
            readers = [setup for setup in setups if setup.quantizer == quantizer]
            with self.dropping_on_failure(*readers):
                files |= dict.fromkeys(readers, quantizer.cached_file(self.model, self.calibration, self.options.cache))
        return files

    def start_engines(self, files: dict[Setup, Path], processes: ExitStack) -> None:
        self.announce("loading")
        outputs = {}
        for setup, file in files.items():
            with self.dropping_on_failure(setup):
                worker = self.workers[setup] = processes.enter_context(Worker())
                worker.keep(setup.engine, file, self.batch, self.options.threads, setup.precision)
                outputs[setup] = worker.call("output")
        if (reference := outputs.pop(REFERENCE, None)) is not None:
            for setup, output in outputs.items():
                with np.errstate(divide="ignore"):
                    self.result.signal_to_noise[setup] = 10 * np.log10(
                        reference.var() / np.square(output - reference).mean()
                    )

    def time_in_turns(self) -> None:
        """Short alternating turns spread any drift of the clock, and any noisy neighbour, over all set-ups."""
        self.announce("timing")
        durations: dict[Setup, list[float]] = {setup: [] for setup in self.workers}
        for _ in range(self.options.rounds):
            for setup, worker in list(self.workers.items()):
                with self.dropping_on_failure(setup):
                    durations[setup] += worker.call("take_turn", self.options.turn)
        self.result.milliseconds = {setup: 1000 * statistics.median(durations[setup]) for setup in self.workers}

    def measure_peak(self, model: Path) -> float:
        shape = f"input=1,3,{IMAGE_SIZE},{IMAGE_SIZE}"
        command = [self.options.qfuse, "bench", model, "--shape", shape, "--json", f"--threads={self.options.threads}"]
        return float(json.loads(subprocess.check_output(command))["peak_gmacs"])

    @contextmanager
    def dropping_on_failure(self, *setups: Setup) -> Iterator[None]:
        try:
            yield
        except WorkerError as error:
            for setup in setups:
                self.announce(f"{setup} failed: {error}")
                self.result.failures[setup] = str(error)
                self.workers.pop(setup, None)

    def announce(self, message: str) -> None:
        print(f"{self.result.title}: {message}", file=sys.stderr)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    build = Path(os.environ.get("QFUSE_BUILD", "build"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=NETWORKS, default=list(NETWORKS), help="the rows")
    parser.add_argument("--threads", type=positive, default=2, help="for each engine")
    parser.add_argument("--batch", type=positive, default=1, help="images in a run")
    parser.add_argument("--rounds", type=positive, default=5, help="turns for each set-up")
    parser.add_argument("--turn", type=float, default=0.2, help="seconds timed in a turn")
    parser.add_argument("--calib", type=Path, help="a folder of photos to use instead of scikit-image's")
    parser.add_argument("--peers-only", action="store_true", help="leave out qfuse and its files")
    parser.add_argument("--qfuse", type=Path, default=build / "qfuse", help="the command, which measures the peak")
    parser.add_argument("--exports", type=Path, default=build / "networks", help="where exported networks are kept")
    parser.add_argument("--cache", type=Path, default=build / "benchmark", help="where quantized files are kept")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    # The peers would otherwise send usage reports, from threads of their own.
    os.environ.update(NNCF_CI="1", OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")
    options.cache.mkdir(parents=True, exist_ok=True)
    calibration = load_photos(options.calib or photos.write_calibration_photos(options.cache / "photos"))
    setups = [setup for setup in SETUPS if setup.suits_this_cpu()]
    if options.peers_only:
        setups = [setup for setup in setups if setup.quantizer != QFUSE]

    results = [Comparison(NETWORKS[name], calibration, options).run(setups) for name in options.models]
    conditions = (
        f"Median time of a run through Python over {options.rounds} rounds; {options.threads} threads, "
        f"batch {options.batch}, {IMAGE_SIZE}x{IMAGE_SIZE} float input."
    )
    print(report.markdown(results, conditions))
    if any(OURS in result.failures for result in results):
        sys.exit(1)


if __name__ == "__main__":
    main()
