"""Float ONNX files of the model hub's ResNets, built from their weights alone, so that PyTorch isn't needed.

Run it to build one and print its path: python examples/pretrained.py timm/resnet18.a1_in1k
"""

import argparse
import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import cached_assets_path, hf_hub_download
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from safetensors.numpy import load_file


@dataclass(frozen=True)
class ConvNorm:
    """The names of a convolution and of the batch norm after it."""

    conv: str
    norm: str

    def format(self, **fields: object) -> "ConvNorm":
        return ConvNorm(self.conv.format(**fields), self.norm.format(**fields))


@dataclass(frozen=True)
class Naming:
    """What one library calls the parts of a ResNet. It counts stages, and the layers in a block, from `first`."""

    first: int
    stem: ConvNorm
    block: str
    layer: ConvNorm
    shortcut: ConvNorm
    classifier: str


TIMM = Naming(
    first=1,
    stem=ConvNorm("conv1", "bn1"),
    block="layer{stage}.{index}",
    layer=ConvNorm("{block}.conv{index}", "{block}.bn{index}"),
    shortcut=ConvNorm("{block}.downsample.0", "{block}.downsample.1"),
    classifier="fc",
)
TRANSFORMERS = Naming(
    first=0,
    stem=ConvNorm("resnet.embedder.embedder.convolution", "resnet.embedder.embedder.normalization"),
    block="resnet.encoder.stages.{stage}.layers.{index}",
    layer=ConvNorm("{block}.layer.{index}.convolution", "{block}.layer.{index}.normalization"),
    shortcut=ConvNorm("{block}.shortcut.convolution", "{block}.shortcut.normalization"),
    classifier="classifier.1",
)
MODELS = {"timm/resnet18.a1_in1k": TIMM, "timm/resnet50.a1_in1k": TIMM, "microsoft/resnet-50": TRANSFORMERS}


class ResNetBuilder:
    """Writes the network that a checkpoint implies: its depth and widths follow from the weights it holds."""

    def __init__(self, weights: dict[str, NDArray[Any]], naming: Naming) -> None:
        self.weights = weights
        self.naming = naming
        self.nodes: list[onnx.NodeProto] = []

    def build(self, name: str) -> onnx.ModelProto:
        x = self.node("Relu", "stem.relu", [self.conv_norm("input", self.naming.stem, stride=2)])
        x = self.node("MaxPool", "stem.pool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for block, stride in self.blocks():
            x = self.residual_block(x, block, stride)
        x = self.node("Flatten", "flatten", [self.node("GlobalAveragePool", "pool", [x])])
        weight, bias = (f"{self.naming.classifier}.{part}" for part in ("weight", "bias"))
        self.nodes.append(helper.make_node("Gemm", [x, weight, bias], ["logits"], self.naming.classifier, transB=1))

        used = [value for node in self.nodes for value in node.input if value in self.weights]
        graph = helper.make_graph(
            self.nodes,
            name,
            [helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, ["batch", 3, "height", "width"])],
            [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", len(self.weights[bias])])],
            [numpy_helper.from_array(self.weights[value].astype(np.float32), value) for value in used],
        )
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])

    def blocks(self) -> Iterator[tuple[str, int]]:
        """Each block's name and stride. Every stage but the first begins by halving the image."""
        for stage in range(4):
            names = (self.naming.block.format(stage=stage + self.naming.first, index=index) for index in count())
            for index, block in enumerate(takewhile(self.layers, names)):
                yield block, 2 if stage > 0 and index == 0 else 1

    def layers(self, block: str) -> list[ConvNorm]:
        names = (self.naming.layer.format(block=block, index=index) for index in count(self.naming.first))
        return list(takewhile(self.exists, names))

    def residual_block(self, x: str, block: str, stride: int) -> str:
        layers = self.layers(block)
        strided = next(layer for layer in layers if self.kernel_size(layer) == 3)
        y = x
        for layer in layers:
            y = self.conv_norm(y, layer, stride if layer is strided else 1)
            if layer is not layers[-1]:
                y = self.node("Relu", f"{layer.norm}.relu", [y])
        shortcut = self.naming.shortcut.format(block=block)
        if self.exists(shortcut):
            x = self.conv_norm(x, shortcut, stride)
        return self.node("Relu", f"{block}.relu", [self.node("Add", f"{block}.add", [y, x])])

    def conv_norm(self, x: str, layer: ConvNorm, stride: int) -> str:
        size = self.kernel_size(layer)
        geometry = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        x = self.node("Conv", layer.conv, [x, f"{layer.conv}.weight"], **geometry)
        parameters = [f"{layer.norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        return self.node("BatchNormalization", layer.norm, [x, *parameters], epsilon=1e-5)

    def exists(self, layer: ConvNorm) -> bool:
        return f"{layer.conv}.weight" in self.weights

    def kernel_size(self, layer: ConvNorm) -> int:
        return int(self.weights[f"{layer.conv}.weight"].shape[-1])

    def node(self, operator: str, name: str, inputs: list[str], **attributes: Any) -> str:
        output = f"{name}.output"
        self.nodes.append(helper.make_node(operator, inputs, [output], name, **attributes))
        return output


def onnx_file(name: str) -> Path:
    """The cached file of one of MODELS, with a dynamic batch and image size. The first call downloads its weights."""
    naming = MODELS[name]
    builder_version = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    path = cached_assets_path("qfuse", name, builder_version) / "model.onnx"
    if not path.exists():
        model = ResNetBuilder(load_file(hf_hub_download(name, "model.safetensors")), naming).build(name)
        draft = path.with_suffix(f".{os.getpid()}.draft")
        draft.write_bytes(model.SerializeToString())
        draft.replace(path)
    return path


def imagenet_classes() -> list[str]:
    """The names of the classes that all of MODELS share; timm's repositories don't list them."""
    names = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text())["id2label"]
    return [names[str(index)] for index in range(len(names))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Builds a float ONNX file of a pretrained ResNet and prints its path.")
    parser.add_argument("name", choices=MODELS)
    print(onnx_file(parser.parse_args().name))
