"""ONNX Runtime's calling convention, so that switching is one import."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qfuse._core import Error
from qfuse._model import Model, Port, _Source, load

_CPU = "CPUExecutionProvider"
_TYPE_NAMES = {"float32": "float", "float64": "double"}


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Two options count. ONNX Runtime's others tune its own workings, so they may be set and have no effect."""

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        """0 for all that the process may use."""
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        """ORT_DISABLE_ALL switches every fusion off."""

    def add_session_config_entry(self, key: str, value: str) -> None:
        pass

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Needless, because every input shape gets a plan of its own."""


@dataclass(frozen=True)
class NodeArg:
    """An input or an output of a session."""

    name: str
    type: str
    """Such as "tensor(float)"."""
    shape: list[int | str | None]

    @classmethod
    def _from_port(cls, port: Port) -> "NodeArg":
        shape = [None if "?" in str(size) else size for size in port.shape or ()]
        return cls(port.name, f"tensor({_TYPE_NAMES.get(port.dtype.name, port.dtype.name)})", shape)


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    return [_CPU]


def _check_providers(providers: Sequence[str | tuple[str, Any]] | None) -> None:
    names = [each if isinstance(each, str) else each[0] for each in providers or ()]
    if names and _CPU not in names:
        warnings.warn(f"qfuse runs on the CPU, not on {', '.join(names)}", stacklevel=3)


class InferenceSession:
    """A model behind the methods of `onnxruntime.InferenceSession`. It takes ONNX Runtime's session options too."""

    def __init__(
        self,
        path_or_bytes: _Source | Model,
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Any]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        skip_padding: bool = False,
        **ignored: object,
    ) -> None:
        _check_providers(providers)
        self._options = options = sess_options or SessionOptions()
        if not hasattr(options, "intra_op_num_threads"):
            raise Error(f"sess_options must be SessionOptions, not {type(options).__name__}")
        if not isinstance(path_or_bytes, Model):
            disable = "all" if int(options.graph_optimization_level) == 0 else ()
            threads = options.intra_op_num_threads or None
            path_or_bytes = load(path_or_bytes, threads=threads, disable=disable, skip_padding=skip_padding)
        elif skip_padding:
            raise Error("the model is loaded already, so skip_padding belongs in its qfuse.load")
        self.model = path_or_bytes
        self._run = self.model._native.run
        self._dtypes = {port.name: port.dtype for port in self.model.inputs}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, ArrayLike], run_options: object = None
    ) -> list[NDArray[Any]]:
        """The outputs with those names, or with None all of them."""
        try:
            outputs = self._run(input_feed)
        except Error:
            if not (converted := self._converted_lists(input_feed)):
                raise
            outputs = self._run({**input_feed, **converted})
        if not output_names:
            return list(outputs.values())
        try:
            return [outputs[name] for name in output_names]
        except KeyError as unknown:
            raise Error(f"the model has no output {unknown}, only: {', '.join(outputs)}") from None

    def _converted_lists(self, feeds: object) -> dict[str, NDArray[Any]]:
        """Lists take their input's type, as in ONNX Runtime. Looked for only after a refusal, to keep runs cheap."""
        arrays = {}
        for name, value in feeds.items() if isinstance(feeds, Mapping) else ():
            if name in self.model._native.header()["defaulted_inputs"]:
                raise Error(f"the input {name!r} has an initializer, which qfuse compiles in, so it cannot be fed")
            if isinstance(value, list) and name in self._dtypes:
                try:
                    arrays[name] = np.array(value, self._dtypes[name])
                except (ValueError, TypeError, OverflowError) as error:
                    raise Error(f"the input {name!r} is not an array of {self._dtypes[name]}: {error}") from None
        return arrays

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg._from_port(port) for port in self.model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg._from_port(port) for port in self.model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None: initializers are compiled in, even those that the file also lists as inputs."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        fields = self.model._native.header()
        del fields["defaulted_inputs"]
        return ModelMetadata(**fields)

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return [_CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_CPU: {}}

    def set_providers(
        self,
        providers: Sequence[str | tuple[str, Any]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        _check_providers(providers)
