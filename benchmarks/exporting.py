"""A PyTorch module with its inputs and outputs, and its export to ONNX by either of PyTorch's exporters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
import torch

Axes = dict[int, str]
"""The names of a tensor's dynamic axes."""
Inputs = dict[str, tuple[Any, Axes]]
"""A tensor to trace for each input. With a size of one, torch.export would fix the axis."""

RANDOM = "random"
BATCH = {0: "batch"}
IMAGES = {0: "batch", 2: "height", 3: "width"}


def noise(shape: tuple[int, ...] = (2, 3, 224, 224), axes: Axes = IMAGES, name: str = "input") -> Inputs:
    return {name: (torch.randn(shape), axes)}


@dataclass
class Network:
    module: Any
    weights: str
    inputs: Inputs = field(default_factory=noise)
    outputs: dict[str, Axes] = field(default_factory=lambda: {"logits": BATCH})
    opset: int | None = None


class Call(torch.nn.Module):  # type: ignore[misc]
    """`function(model, *inputs)` as a module."""

    def __init__(self, model: Any, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs: Any) -> Any:
        return self.function(self.model, *inputs)


def by_torchscript(network: Network) -> dict[str, Any]:
    axes = {name: axes for name, (_, axes) in network.inputs.items()}
    return {"dynamo": False, "dynamic_axes": axes | network.outputs}


def by_dynamo(network: Network) -> dict[str, Any]:
    axes = tuple(axes for _, axes in network.inputs.values())
    return {"dynamo": True, "dynamic_shapes": (axes,) if isinstance(network.module, Call) else axes, "verbose": False}


EXPORTERS = {"torchscript": by_torchscript, "dynamo": by_dynamo}


def export(build: Callable[[], Network], exporter: str, draft: Path) -> None:
    torch.manual_seed(0)
    network = build()
    with torch.no_grad():
        torch.onnx.export(
            network.module.eval(),
            tuple(example for example, _ in network.inputs.values()),
            draft,
            input_names=list(network.inputs),
            output_names=list(network.outputs),
            opset_version=network.opset,
            **EXPORTERS[exporter](network),
        )
    model = onnx.load(draft)
    model.metadata_props.add(key="weights", value=network.weights)
    onnx.save(model, draft)
