"""Engines that take turns at one job, each in a process of its own."""

import argparse
import statistics
import sys
import time
from collections.abc import Collection, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Generic, TypeVar

from engines import LONG_RUN, Engine
from worker import Worker, WorkerError

Entrant = TypeVar("Entrant", bound=Hashable)

FAR_BEHIND = 1.3


class Contest(ExitStack, Generic[Entrant]):
    """An entrant that fails is noted and dropped, and the others go on. Leaving the context ends their processes."""

    def __init__(self, title: str, options: argparse.Namespace) -> None:
        super().__init__()
        self.title = title
        self.options = options
        self.workers: dict[Entrant, Worker] = {}
        self.failures: dict[Entrant, str] = {}

    def start(self, entrant: Entrant, engine: type[Engine], *arguments: object) -> None:
        with self.dropping_on_failure(entrant):
            self.workers[entrant] = self.enter_context(Worker(engine.python()))
            self.workers[entrant].keep(engine, *arguments)

    def ask_all(self, method: str, *arguments: object) -> dict[Entrant, Any]:
        answers = {}
        for entrant, worker in list(self.workers.items()):
            with self.dropping_on_failure(entrant):
                answers[entrant] = worker.call(method, *arguments)
        return answers

    def time_in_turns(self, rivals: Collection[Entrant] = ()) -> dict[Entrant, float]:
        """Median milliseconds. Short alternating turns spread any drift, and any noisy neighbour, over all entrants.

        One of `rivals` that is far behind another gets no more turns.
        """
        self.announce("timing")
        durations: dict[Entrant, list[float]] = {entrant: [] for entrant in self.workers}
        deadline = time.monotonic() + self.options.limit
        for _ in range(self.options.rounds):
            start = time.monotonic()
            for entrant, turn in self.ask_all("take_turn", self.options.turn).items():
                durations[entrant] += turn
            best = {rival: min(durations[rival]) for rival in rivals if rival in self.workers}
            for rival in (rival for rival in best if best[rival] > FAR_BEHIND * min(best.values())):
                del self.workers[rival]
            has_long_runs = any(turns and turns[-1] > LONG_RUN for turns in durations.values())
            if has_long_runs and 2 * time.monotonic() - start > deadline:
                break
        return {each: 1000 * statistics.median(durations[each]) for each in durations if each not in self.failures}

    @contextmanager
    def dropping_on_failure(self, *entrants: Entrant) -> Iterator[None]:
        try:
            yield
        except WorkerError as error:
            for entrant in entrants:
                self.announce(f"{entrant} failed: {error}")
                self.failures[entrant] = str(error)
                self.workers.pop(entrant, None)

    def announce(self, message: str) -> None:
        print(f"{self.title}: {message}", file=sys.stderr)
