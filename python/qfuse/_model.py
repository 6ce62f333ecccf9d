"""Loading, running and quantizing models."""

from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qfuse import _core
from qfuse._report import Report

Inputs: TypeAlias = Mapping[str, ArrayLike] | ArrayLike
"""Arrays by input name, or a bare array for a model with one input."""

_Source: TypeAlias = str | PathLike[str] | bytes | bytearray | memoryview


@dataclass(frozen=True)
class Port:
    """An input or an output of a model."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    """A dynamic size is a name, or a formula of names."""

    def __str__(self) -> str:
        return f"{self.name!r}: {self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Step:
    """One step of a run."""

    op: str
    """The main operator in lower case."""
    kernel: str
    dtype: str
    """The type of the arithmetic: "int8" or "f32"."""
    nodes: tuple[str, ...]
    """The file's nodes that the step covers."""
    macs: int
    fusions: tuple[str, ...]
    """The fusions that made it, by the names that `disable` takes."""
    output: str
    """The type that it writes."""


class Model:
    """A network that is ready to run, from `load` or `quantize`. It never changes, so threads may share it."""

    def __init__(self, native: _core.Model, report: Report | None = None) -> None:
        self._native = native
        self._report = report

    @property
    def inputs(self) -> list[Port]:
        return [Port(name, np.dtype(dtype), shape) for name, dtype, shape in self._native.inputs()]

    @property
    def outputs(self) -> list[Port]:
        return [Port(name, np.dtype(dtype), shape) for name, dtype, shape in self._native.outputs()]

    @property
    def threads(self) -> int:
        return self._native.threads()

    @property
    def report(self) -> Report | None:
        """What `quantize` found, if it made this model."""
        return self._report

    def run(self, inputs: Inputs) -> dict[str, NDArray[Any]]:
        """The outputs by name, in the graph's order. Other threads go on meanwhile."""
        return self._native.run(inputs)

    def plan(self, inputs: Inputs) -> list[Step]:
        """The steps that `run` executes for inputs of these shapes."""
        return [Step(*step) for step in self._native.plan(inputs)]

    def save(self, path: str | PathLike[str]) -> None:
        """Writes one ONNX file that needs no other. A file that was there survives a failure."""
        self._native.save(path)

    def __repr__(self) -> str:
        int8 = f", {self._report.int8_share:.1%} INT8" if self._report else ""
        return f"<qfuse.Model ({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.outputs))}){int8}>"


def load(
    source: _Source, *, threads: int | None = None, precision: str = "f32", disable: str | Iterable[str] = ()
) -> Model:
    """Loads an ONNX model from a path or from its bytes.

    `threads` defaults to all that the process may use. `disable` switches off fusions by the names that `fusions`
    lists, or "all".
    """
    if threads is not None and threads < 1:
        raise _core.Error(f"threads must be at least 1, or None for all, not {threads}")
    if isinstance(source, bytearray | memoryview):
        source = bytes(source)
    return Model(_core.load(source, threads or 0, precision, disable))


def quantize(
    model: Model | _Source,
    samples: Iterable[Inputs],
    *,
    tolerance: float = 1.0,
    keep_float: str | Iterable[str] = (),
    validate: Iterable[Inputs] | None = None,
) -> Model:
    """Makes an INT8 model, checked against float. One that is past the limits is an `Error`.

    `samples` is read once, and each is copied, so a generator may reuse its buffer. Some are held back for the check,
    unless `validate` gives others. `tolerance` scales the error that is accepted. `keep_float` names nodes to leave in
    float, with shell-style patterns.
    """
    if not isinstance(model, Model):
        model = load(model)
    count = len(samples) if isinstance(samples, Sized) else None
    checks = None if validate is None else iter(validate)
    native, report = _core.quantize(model._native, iter(samples), count, tolerance, keep_float, checks)
    return Model(native, Report._from_native(report))


def fusions() -> dict[str, str]:
    """The names that `disable` takes, and what each fusion does."""
    return _core.fusions()
