"""A folder's ONNX files, as they are, on qfuse, ONNX Runtime and OpenVINO."""

import argparse
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import onnx

import report
from comparison import signal_to_noise
from engines import OnnxRuntime, OpenVino, Qfuse
from real_inputs import feeds_for
from setups import Setup
from turns import Contest

PEERS = (OnnxRuntime, OpenVino)
OURS, *THEIRS = (Setup(engine, "all threads") for engine in (Qfuse, *PEERS))
# Below this many seconds a run, a peer may be faster without its thread pool.
SHORT_RUN = 0.001


def chosen_files(options: argparse.Namespace) -> list[Path]:
    files = sorted(options.folder.glob("*.onnx"), key=lambda file: file.name.lower())
    for word in options.files or [""]:
        if not any(word in file.name for file in files):
            sys.exit(f"{options.folder} holds no file *{word}*.onnx; --folder names another folder")
    return [file for file in files if any(word in file.name for word in options.files or [""])]


def is_quantized(file: Path) -> bool:
    nodes = onnx.load(file, load_external_data=False).graph.node
    return any(node.op_type.endswith(("QuantizeLinear", "DequantizeLinear")) for node in nodes)


def measure(file: Path, options: argparse.Namespace) -> report.Result:
    feeds = feeds_for(file)[0]
    with Contest[Setup](file.stem, options) as contest:
        for setup in THEIRS if options.peers_only else (OURS, *THEIRS):
            contest.start(setup, setup.engine, file, feeds, options.threads, "f32")
        accuracy = signal_to_noise(contest.ask_all("output"), THEIRS[0])
        for setup, durations in contest.ask_all("take_turn", 0.01).items():
            if setup != OURS and options.threads > 1 and min(durations) < SHORT_RUN:
                contest.start(Setup(setup.engine, "one thread"), setup.engine, file, feeds, 1, "f32")
        return report.Result(file.stem, contest.time_in_turns(), accuracy, contest.failures)


def summary(kind: str, results: list[report.Result]) -> str:
    rows, speed_ups = [], []
    for result in results:
        ours, fastest = result.milliseconds.get(OURS), [result.fastest(peer) for peer in PEERS]
        theirs = [result.milliseconds[setup] if setup else None for setup in fastest]
        best = min(filter(None, theirs), default=None)
        if ours and best:
            speed_ups.append(best / ours)
        accuracy = f"{result.signal_to_noise[OURS]:.0f}" if OURS in result.signal_to_noise else report.NO_RESULT
        rows.append(
            [result.title, *(report.time(each, 4) for each in (ours, *theirs)), report.ratio(best, ours), accuracy]
        )
    header = [f"{kind} model", *(f"{engine.title}, ms" for engine in (Qfuse, *PEERS)), "Speed-up", "dB"]
    if not speed_ups:
        return report.table(header, rows) if rows else ""
    mean = f"geometric mean of {len(speed_ups)}: {statistics.geometric_mean(speed_ups):.2f}x"
    return f"{report.table(header, rows)}\n\nSpeed-up over the faster peer, {mean}; lowest: {min(speed_ups):.2f}x."


def run(options: argparse.Namespace) -> Iterator[report.Section]:
    results: dict[str, list[report.Result]] = {"Float": [], "INT8": []}
    for file in chosen_files(options):
        results["INT8" if is_quantized(file) else "Float"].append(measure(file, options))
    conditions = (
        f"Each file as it is, with float steps in f32; {report.releases('onnxruntime', 'openvino')}. Peers are told "
        "the input shapes, and get one thread where that is faster. dB is qfuse's first output against ONNX Runtime's."
    )
    every = [result for kind in results.values() for result in kind]
    yield report.Section(
        "ONNX files",
        [conditions, *(summary(kind, results[kind]) for kind in results)],
        [line for result in every for line in report.failures(result.title, result.failures)],
        failed=any(OURS in result.failures for result in every),
    )
