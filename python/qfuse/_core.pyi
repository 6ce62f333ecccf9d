from collections.abc import Callable, Iterable, Iterator, Sequence
from os import PathLike
from typing import Any, TypeAlias

from numpy.typing import NDArray

_Port: TypeAlias = tuple[str, str, tuple[int | str, ...] | None]
_Step: TypeAlias = tuple[str, str, str, tuple[str, ...], int, tuple[str, ...], str]

__version__: str

class Error(Exception): ...

class Model:
    def inputs(self) -> list[_Port]: ...
    def outputs(self) -> list[_Port]: ...
    def header(self) -> dict[str, Any]: ...
    def threads(self) -> int: ...
    def run(self, inputs: object) -> dict[str, NDArray[Any]]: ...
    def plan(self, inputs: object) -> list[_Step]: ...
    def save(self, path: str | PathLike[str], external_data: bool) -> int: ...

def load(
    source: str | PathLike[str] | bytes,
    threads: int,
    precision: str,
    disable: Iterable[str],
    params: str | PathLike[str] | None,
    shapes: dict[str, Sequence[int]],
    outputs: Iterable[str],
    keep_float: Iterable[str],
    skip_padding: bool,
    sample_shapes: dict[str, Sequence[int]],
) -> Model: ...
def quantize(
    model: Model,
    samples: Iterator[object],
    count: int | None,
    tolerance: float,
    validate: Iterator[object] | None,
    metric: Callable[[Model], float] | None,
    recipe: dict[str, object],
) -> tuple[Model, dict[str, Any], tuple[str, str]]: ...
def save_report(path: str | PathLike[str], html: str, json: str) -> None: ...
def fusions() -> dict[str, str]: ...
