"""Hugging Face's transformers on qfuse, ONNX Runtime and OpenVINO."""

import argparse
import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import report
import transformer_files as files
from accuracy_store import Store
from comparison import signal_to_noise
from engines import Batches, OnnxRuntime, OpenVino, Qfuse
from overheads_part import HEADER, ONE_NODE
from setups import Setup
from transformer_files import Recipe
from transformer_rows import BATCH, ROWS, Row
from turns import Contest

PEERS = (OnnxRuntime, OpenVino)


@dataclass(frozen=True)
class Entrant(Setup):
    recipe: Recipe | None = None
    needs_one_shape: bool = False
    is_told_shape: bool = True
    """If there is only one."""

    def file(self, row: Row, store: Store) -> Path:
        if self.recipe:
            return self.recipe.file(row.model, store)
        return row.model.default_export(store) if self.engine is Qfuse else row.model.eager_export(store)


def openvino(label: str, recipe: Recipe | None = None, precision: str = "f32") -> Iterator[Entrant]:
    yield Entrant(OpenVino, f"{label}, static shape", precision=precision, recipe=recipe, needs_one_shape=True)
    yield Entrant(OpenVino, f"{label}, dynamic shape", precision=precision, recipe=recipe, is_told_shape=False)


IN_INT8 = (
    Entrant(Qfuse, "INT8", recipe=files.by_qfuse()),
    Entrant(OnnxRuntime, "optimizer, dynamic INT8", recipe=files.OPTIMIZED_SIGNED),
    Entrant(OnnxRuntime, "dynamic INT8", recipe=files.DYNAMIC),
    Entrant(OnnxRuntime, "static INT8", recipe=files.STATIC),
    *openvino("NNCF's INT8", files.NNCF),
    *openvino("NNCF's INT8 with bf16", files.NNCF, "bf16"),
    *openvino("bf16", precision="bf16"),
    # Without VNNI, its INT8 is slower than this on a few tokens.
    Entrant(OpenVino, "f32, static shape", needs_one_shape=True),
)
IN_FLOAT = (
    Entrant(Qfuse, "f32"),
    Entrant(OnnxRuntime, "optimizer, f32", recipe=files.OPTIMIZED),
    Entrant(OnnxRuntime, "f32"),
    *openvino("f32"),
)


def measure(row: Row, store: Store, options: argparse.Namespace) -> report.Result:
    batches = row.batches(row.model, store)
    ours, *theirs = IN_FLOAT if row.in_float else IN_INT8
    theirs = [each for each in theirs if each.suits_this_cpu() and (len(batches) == 1 or not each.needs_one_shape)]
    with Contest[Setup](row.title, options) as contest:
        contest.announce("loading")
        for each in theirs if options.peers_only else (ours, *theirs):
            with contest.dropping_on_failure(each):
                settings = (options.threads, each.precision, each.is_told_shape)
                contest.start(each, Batches, each.engine, each.file(row, store), batches, *settings)
        reference = Setup(OnnxRuntime, "reference")
        outputs = contest.ask_all("output") | {reference: files.float_outputs(row.model, store, batches[-1:])[0][0]}
        times = {setup: total / len(batches) for setup, total in contest.time_in_turns(rivals=theirs).items()}
        result = report.Result(row.title, times, signal_to_noise(outputs, reference), contest.failures)
        if ours in contest.workers:
            result.multiply_adds, result.int8_multiply_adds = contest.workers[ours].call("multiply_adds")
    return result


def measure_peak(options: argparse.Namespace) -> float:
    onnx.save(onnx.parser.parse_model(HEADER + ONE_NODE), model := options.cache / "one_node.onnx")
    command = [options.qfuse, "bench", model, "--runs=1", "--json", f"--threads={options.threads}"]
    return float(json.loads(subprocess.check_output(command))["peak_gmacs"])


def summary_row(row: Row, result: report.Result, store: Store, peak_gmacs: float) -> list[str]:
    masks = [feeds["attention_mask"].ravel() for feeds in row.batches(row.model, store) if "attention_mask" in feeds]
    padding = 1 - np.concatenate(masks).mean() if masks else 0
    fastest = {setup: result.milliseconds[setup] for peer in PEERS if (setup := result.fastest(peer))}
    theirs = {setup.engine: f"{time:.3f} ({setup.label})" for setup, time in fastest.items()}
    ours = result.milliseconds[setup] if (setup := result.fastest(Qfuse)) else None
    is_int8 = ours and not row.in_float
    return [
        row.title,
        f"{padding:.0%}",
        f"{result.multiply_adds / 1e9:.2f}" if ours else report.NO_RESULT,
        f"{result.int8_multiply_adds / result.multiply_adds:.1%}" if is_int8 else report.NO_RESULT,
        report.time(ours),
        *(theirs.get(peer, report.NO_RESULT) for peer in PEERS),
        report.ratio(min(fastest.values(), default=None), ours),
        f"{result.multiply_adds / ours / 1e6 / peak_gmacs:.0%}" if ours and is_int8 else report.NO_RESULT,
    ]


def run(options: argparse.Namespace) -> Iterator[report.Section]:
    store = Store(options.cache, options.exports, threads=options.threads)
    rows = [ROWS[name] for name in options.models if name in ROWS]
    results, peak_gmacs = [], 0.0
    for row in rows:
        results.append(measure(row, store, options))
        peak_gmacs = max(peak_gmacs, measure_peak(options))  # Interference only ever lowers it.
    peers = (f"{peer.title}, ms" for peer in PEERS)
    header = ["Model", "Padding", "GMAC", "In INT8", "qfuse, ms", *peers, "Speed-up", "Of peak"]
    paragraphs = [
        f"One text or photo, or one of a file's batches of {BATCH} on average; "
        f"{report.releases('onnxruntime', 'openvino', 'nncf')}.",
        report.table(header, (summary_row(*each, store, peak_gmacs) for each in zip(rows, results, strict=True))),
        f"Measured INT8 peak: {peak_gmacs:.0f} GMAC/s.",
        report.details(results, list(dict.fromkeys(IN_INT8 + IN_FLOAT)), Setup(OnnxRuntime, "f32")),
    ]
    yield report.Section(
        "Transformers",
        paragraphs,
        [line for result in results for line in report.failures(result.title, result.failures)],
        failed=any(setup.engine is Qfuse for result in results for setup in result.failures),
    )
