"""One case of the accuracy benchmark, ready to score any engine against float."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import qfuse
from accuracy_cases import CASES
from accuracy_images import Sample
from accuracy_store import Runner, Store, digest
from accuracy_tasks import Score, Tally, tally
from real_inputs import Array, Feeds, declared_inputs


@dataclass
class Trial:
    """trial = Trial("selfie", Store()); print(trial.score(trial.runner(trial.quantize(tolerance=2)), 50))"""

    name: str
    store: Store

    def __post_init__(self) -> None:
        self.case = CASES[self.name]
        self.task = self.case.task

    @cached_property
    def source(self) -> Path:
        return self.case.source(self.store)

    @cached_property
    def onnx_file(self) -> Path:
        """The float model, as the peers get it."""
        if self.source.suffix == ".onnx":
            return self.source
        return self.store.file(f"models/{self.name}.onnx", lambda path: self.model.save(path))

    @cached_property
    def model(self) -> qfuse.Model:
        shapes = None if self.source.suffix == ".onnx" else self.calibration_inputs[0][0].shape
        return qfuse.load(self.source, threads=self.store.threads, shapes=shapes)

    @cached_property
    def calibration_inputs(self) -> list[list[Array]]:
        return [sample.inputs for sample in islice(self.case.samples(self.store, True), self.case.calibration)]

    @cached_property
    def calibration(self) -> list[Feeds]:
        return [self.feeds(inputs) for inputs in self.calibration_inputs]

    @cached_property
    def input_names(self) -> list[str]:
        return [value.name for value in declared_inputs(self.onnx_file)]

    @cached_property
    def folder(self) -> str:
        """In the cache. Another model or other samples get another."""
        samples = [*self.calibration_inputs, next(self.evaluation()).inputs]
        return f"{self.name}/{digest(self.onnx_file.read_bytes(), *(x for inputs in samples for x in inputs))}"

    @cached_property
    def reference(self) -> Runner:
        return self.store.onnxruntime(self.onnx_file)

    def feeds(self, inputs: Any) -> Feeds:
        return dict(zip(self.input_names, inputs, strict=True))

    def evaluation(self, count: int | None = None) -> Iterator[Sample]:
        return islice(self.case.samples(self.store, False), min(count or self.case.evaluation, self.case.evaluation))

    def quantize(self, **options: Any) -> qfuse.Model:
        return qfuse.quantize(self.model, self.calibration, **options)

    def runner(self, model: qfuse.Model) -> Runner:
        return lambda inputs: list(model.run(self.feeds(inputs)).values())

    def tallies(self, run: Runner, samples: Iterable[Sample]) -> list[Tally]:
        """`samples` are the first of `evaluation`."""

        def float_outputs(inputs: list[Array]) -> list[Array]:
            return self.reference(inputs)

        return [
            tally(self.task, self.store.value(f"{self.folder}/float/{i}", partial(float_outputs, x)), run(x), label)
            for i, (x, label) in enumerate(samples)
        ]

    def score(self, run: Runner, count: int | None = None) -> Score:
        return Score.of(self.task, self.tallies(run, self.evaluation(count)))
