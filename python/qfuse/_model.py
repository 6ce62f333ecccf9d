"""Loading, running and quantizing models."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from os import PathLike
from typing import Any, SupportsFloat, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qfuse import _core
from qfuse._arrays import dtype_named
from qfuse._report import Report

Inputs: TypeAlias = Mapping[str, ArrayLike] | ArrayLike
"""Arrays by input name, or a bare array for a model with one input."""

_Source: TypeAlias = str | PathLike[str] | bytes | bytearray | memoryview


@dataclass(frozen=True)
class Port:
    """An input or an output of a model."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None
    """A dynamic size is a name, or a formula of names. None if only a run tells the rank."""

    def __str__(self) -> str:
        return f"{self.name!r}: {self.dtype}[{'...' if self.shape is None else ', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Step:
    """One step of a run."""

    op: str
    """The main operator in lower case."""
    kernel: str
    dtype: str
    """The type of the arithmetic: "int8", "bf16" or "f32"."""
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
        return [Port(name, dtype_named(dtype), shape) for name, dtype, shape in self._native.inputs()]

    @property
    def outputs(self) -> list[Port]:
        return [Port(name, dtype_named(dtype), shape) for name, dtype, shape in self._native.outputs()]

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
        """The steps that `run` executes for these inputs. Where they depend on the data, it runs to see them."""
        return [Step(*step) for step in self._native.plan(inputs)]

    def save(self, path: str | PathLike[str], *, external_data: bool = False) -> None:
        """Writes an ONNX file that needs none of the source's. A model that was there survives a failure.

        Past 2 GB, or with `external_data`, the weights go into a second file beside it, `path` + ".data".
        """
        self._native.save(path, bool(external_data))

    def __repr__(self) -> str:
        int8 = f", {self._report.int8_share:.1%} INT8" if self._report else ""
        return f"<qfuse.Model ({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.outputs))}){int8}>"


def _plain(source: _Source) -> str | PathLike[str] | bytes:
    return bytes(source) if isinstance(source, bytearray | memoryview) else source


def _by_name(items: object) -> dict[str, Any]:
    """The empty name stands for a model's only input."""
    return dict(items) if isinstance(items, Mapping) else {"": items}


def _score(metric: Callable[[Model], SupportsFloat], native: _core.Model) -> float:
    score = metric(Model(native))
    if not isinstance(score, SupportsFloat) or getattr(score, "ndim", 0) > 0:
        raise _core.Error(f"the metric must give one number, not {type(score).__name__}")
    return float(score)


def load(
    source: _Source,
    *,
    threads: int | None = None,
    precision: str = "f32",
    keep_float: str | Iterable[str] = (),
    disable: str | Iterable[str] = (),
    params: str | PathLike[str] | None = None,
    shapes: Mapping[str, Sequence[int]] | Sequence[int] | None = None,
    outputs: str | Iterable[str] | None = None,
    skip_padding: bool = False,
) -> Model:
    """Loads an ONNX model from a path or from its bytes, or an MXNet checkpoint from the path of its symbol.

    `threads` defaults to all that the process may use. `precision` is "f32" or "bf16", and under the second
    `keep_float` names nodes to leave in float32, with shell-style patterns. `disable` switches off fusions by the names
    that `fusions` lists, or "all". `outputs` names values to end at, instead of the file's outputs. With
    `skip_padding`, a transformer's outputs get zeros at the positions that its mask hides, which are not computed.

    For a symbol, `params` is the file of weights, by default the only one with its prefix, and `shapes` gives an
    example for each input whose rank or channels the graph leaves open.
    """
    if threads is not None and threads < 1:
        raise _core.Error(f"threads must be at least 1, or None for all, not {threads}")
    named = {} if shapes is None else _by_name(shapes)
    ends = () if outputs is None else outputs
    options = (threads or 0, precision, disable, params, named, ends, keep_float, bool(skip_padding))
    return Model(_core.load(_plain(source), *options, {}))


def quantize(
    model: Model | _Source,
    samples: Iterable[Inputs] | None = None,
    *,
    tolerance: float = 1.0,
    validate: Iterable[Inputs] | None = None,
    metric: Callable[[Model], SupportsFloat] | None = None,
    portable: bool = False,
    trust_data: bool = False,
    keep_float: str | Iterable[str] = (),
    keep_float_ops: str | Iterable[str] = (),
    calibration: str = "mse",
    percentile: float | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    mode: str = "smart",
    granularity: str = "channel",
) -> Model:
    """Makes an INT8 model, checked against float.

    Layers go back to float by themselves until the limits hold. If nothing useful can stay in INT8, it is an `Error`.

    `samples` is read once, and each is copied, so a generator may reuse its buffer. Some are held back for the check,
    unless `validate` gives others. `tolerance` scales the error that is accepted. `keep_float` names nodes to leave in
    float, with shell-style patterns, and `keep_float_ops` operators. `portable` also rounds each layer's result, so
    that ONNX Runtime runs the file fast.

    `metric` scores a `Model`, higher being better: first the float one, then each INT8 candidate. It decides in place
    of the limits, and may fall by 1% times `tolerance`.

    Samples that plainly contradict the model's first batch norm are an `Error`, or with `trust_data` a warning in the
    report.

    `calibration` finds the activations' ranges: "mse", "minmax", "entropy", "percentile" (with `percentile`), or "none"
    to find them in each run. `ranges` replaces those of the values that it names. Where no range is left to calibrate,
    `samples` may be None. `mode` is "smart" or "full", and `granularity` "channel" or "tensor".
    """
    if ranges is not None and not isinstance(ranges, Mapping):
        raise _core.Error(f"ranges maps names to (min, max), so it cannot be {type(ranges).__name__}")
    if metric is not None and not callable(metric):
        raise _core.Error(f"metric is a function that scores a model, so it cannot be {type(metric).__name__}")
    samples = () if samples is None else samples
    count = len(samples) if isinstance(samples, Sized) else None
    stream = iter(samples)
    if not isinstance(model, Model):
        first = list(islice(stream, 1))
        stream = chain(first, stream)
        arrays = _by_name(first[0]) if first else {}
        shapes = {name: array.shape for name, array in arrays.items() if hasattr(array, "shape")}
        model = Model(_core.load(_plain(model), 0, "f32", (), None, {}, (), (), False, shapes))
    recipe: dict[str, object] = {
        "keep_float": keep_float,
        "keep_float_ops": keep_float_ops,
        "calibration": calibration,
        "percentile": percentile,
        "ranges": dict(ranges or {}),
        "portable": bool(portable),
        "trust_data": bool(trust_data),
        "mode": mode,
        "granularity": granularity,
    }
    checks = None if validate is None else iter(validate)
    score = None if metric is None else partial(_score, metric)
    native, fields, files = _core.quantize(model._native, stream, count, tolerance, checks, score, recipe)
    return Model(native, Report._from_native(fields, files))


def fusions() -> dict[str, str]:
    """The names that `disable` takes, and what each fusion does."""
    return _core.fusions()
