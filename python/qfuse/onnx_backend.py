"""The `onnx.backend` interface, which ONNX's own test suite drives. It needs the `onnx` package."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from qfuse._core import Error
from qfuse._model import Model, load

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(arrays) != len(names):
        raise Error(f"the model takes {len(names)} inputs, not {len(arrays)}")
    return dict(zip(names, arrays, strict=True))


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, model: Model, proto: onnx.ModelProto) -> None:
        self.model = model
        weights = {tensor.name for tensor in proto.graph.initializer}
        self._inputs = [value.name for value in proto.graph.input if value.name not in weights]
        self._outputs = [value.name for value in proto.graph.output]
        self._results = base.namedtupledict("Outputs", self._outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in the graph's order, a dict or one array. The outputs can be indexed by place or by name."""
        outputs = self.model.run(_by_name(self._inputs, inputs))
        return self._results(*(outputs[name] for name in self._outputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """True for any model on the CPU: `prepare` says what is missing, where a test suite would skip in silence."""
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Passes `threads`, `precision`, `keep_float` and `disable` on to `qfuse.load`, and ignores other options."""
        if not cls.supports_device(device):
            raise Error(f"qfuse runs on the CPU, not on {device}")
        options = {name: kwargs[name] for name in ("threads", "precision", "keep_float", "disable") if name in kwargs}
        return BackendRep(load(model.SerializeToString(), **options), model)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one node, of the newest opset unless `opset_version` names another."""
        arrays = {name: np.asarray(value) for name, value in _by_name(list(filter(None, node.input)), inputs).items()}
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", min(onnx.defs.onnx_opset_version(), 29)))
        model = helper.make_model(helper.make_graph([node], "node", ports, outputs), opset_imports=[opset])
        return cls.run_model(model, arrays, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
