"""qfuse and its peers on trained transformers."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

import qfuse
import report
import transformer_files as files
import transformer_models as models
from accuracy_store import Store
from real_inputs import Feeds
from transformer_files import Recipe, Run, float_outputs, in_onnxruntime, kept_outputs
from transformer_tasks import Outputs, Photos, Sentiment, Similarity, Spans, Task
from worker import WorkerError

Load = Callable[[Path, Store], Run]

CASES: dict[str, tuple[models.Transformer, Callable[[models.Transformer, Store, int | None], Task]]] = {
    model.name: (model, task)
    for model, task in (
        (models.SENTIMENT, Sentiment),
        (models.ANSWERS, Spans),
        (models.MINILM, Similarity),
        (models.MPNET, Similarity),
        (models.E5, Similarity),
        (models.VIT, Photos),
    )
}
OURS = "qfuse"
LEAST_INT8_SHARE = 0.9
# A peer's setting is chosen on about this share of the batches, which can only favour the peer.
TRYOUT = 1 / 16


def in_qfuse(file: Path, store: Store) -> Run:
    model = qfuse.load(file, threads=store.threads)
    return lambda feeds: list(model.run(feeds).values())


def in_openvino(file: Path, store: Store) -> Run:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": store.threads, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino.Core().compile_model(file, "CPU", settings)
    return lambda feeds: list(compiled(feeds).to_tuple())


PEERS: dict[str, tuple[Load, tuple[Recipe, ...]]] = {
    "ONNX Runtime": (in_onnxruntime, (files.OPTIMIZED_UNSIGNED,)),
    "NNCF": (in_openvino, (files.NNCF, files.NNCF_NARROW)),
}


class NotCachedError(Exception):
    pass


@dataclass
class Trial:
    model: models.Transformer
    task: Task
    store: Store

    def quantized(self, recipe: Recipe, load: Load, batches: Sequence[Feeds], may_run: bool = True) -> Outputs:
        def start() -> Run:
            if not may_run:
                raise NotCachedError
            return load(recipe.file(self.model, self.store), self.store)

        return kept_outputs(self.store, recipe.entry(self.model, self.store), start, batches)

    def at_its_best(self, load: Load, recipes: Sequence[Recipe], may_run: bool) -> Outputs:
        tryout = self.task.batches[:: round(1 / TRYOUT)]

        def error(recipe: Recipe) -> float:
            pairs = zip(
                self.quantized(recipe, load, tryout, may_run),
                float_outputs(self.model, self.store, tryout),
                strict=True,
            )
            return sum(float(np.square(actual[0] - expected[0]).mean()) for actual, expected in pairs)

        return self.quantized(min(recipes, key=error), load, self.task.batches, may_run)


@dataclass
class Measurement:
    title: str
    measures: str
    count: int
    in_float: float
    scores: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Each engine's score, and its agreement with float."""
    failures: dict[str, str] = field(default_factory=dict)
    int8_share: float = 0
    is_met: bool = False

    def cell(self, engine: str) -> str:
        if engine in self.scores:
            return "{:.2f} ({:.4f})".format(*self.scores[engine])
        return "failed" if engine in self.failures else report.NO_RESULT

    def row(self) -> list[str]:
        ours = [f"{self.int8_share:.1%}", "met" if self.is_met else "**missed**"]
        cells = map(self.cell, (OURS, *PEERS))
        return [self.title, self.measures, str(self.count), f"{self.in_float:.2f}", *cells, *ours]


def measure(name: str, store: Store, options: argparse.Namespace) -> Measurement:
    model, make_task = CASES[name]
    task = make_task(model, store, options.samples)
    trial, ours = Trial(model, task, store), files.by_qfuse(**dict(options.set))
    expected = task.answers(float_outputs(model, store, task.batches))
    result = Measurement(model.title, f"{task.measure} ({task.agreement_measure})", task.count, task.score(expected))

    engines = {} if options.peers_only else {OURS: partial(trial.quantized, ours, in_qfuse, task.batches)}
    engines |= {title: partial(trial.at_its_best, *peer, not options.cached_peers) for title, peer in PEERS.items()}
    for title, outputs in engines.items():
        try:
            answers = task.answers(outputs())
            result.scores[title] = task.score(answers), task.agreement(answers, expected)
        except (WorkerError, qfuse.Error) as error:
            result.failures[title] = str(error)
        except NotCachedError:
            continue
    if OURS in result.scores:
        result.int8_share = json.loads(ours.file(model, store).with_name(files.REPORT).read_text())["int8_share"]
        score, agreement = result.scores[OURS]
        is_close = result.in_float - score <= task.allowed_loss and agreement >= task.least_agreement
        result.is_met = is_close and result.int8_share >= LEAST_INT8_SHARE
    print(" | ".join(result.row()), file=sys.stderr, flush=True)
    return result


def section(results: Sequence[Measurement]) -> report.Section:
    header = ["Model", "Score (and agreement with float)", "Samples", "Float", OURS, *PEERS, "In INT8", "Target"]
    paragraphs = [
        f"{report.machine()} {report.releases('onnxruntime', 'openvino', 'nncf')}.",
        report.table(header, (result.row() for result in results)),
    ]
    failures = [line for result in results for line in report.failures(result.title, result.failures)]
    return report.Section("Transformers", paragraphs, failures, failed=False)
