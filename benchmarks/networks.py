"""The networks that the benchmark times, and the photos that it feeds them."""

import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from PIL import Image, ImageOps

import pretrained

ROOT = Path(__file__).resolve().parent.parent
IMAGE_SIZE = 224

Images = NDArray[np.float32]


@dataclass(frozen=True)
class Network:
    title: str
    source: str
    """One of pretrained.MODELS or of export_networks.NETWORKS."""

    def float_file(self, exports: Path) -> Path:
        if self.source in pretrained.MODELS:
            return pretrained.onnx_file(self.source)
        path = exports / f"{self.source}.torchscript.onnx"
        if not path.exists():
            # The exporter needs PyTorch, which make installs apart from everything else.
            selection = ["--output", str(exports.absolute()), "--networks", self.source, "--exporters", "torchscript"]
            command = ["make", "--silent", "networks", f"PYTHON={sys.executable}", f"ARGS={shlex.join(selection)}"]
            subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=True)
        return path


NETWORKS = {
    "resnet50": Network("ResNet-50", "timm/resnet50.a1_in1k"),
    "resnet18": Network("ResNet-18", "timm/resnet18.a1_in1k"),
    "mobilenetv2": Network("MobileNetV2", "timm_mobilenetv2"),
    "mobilenetv3": Network("MobileNetV3-L", "timm_mobilenetv3_large"),
    "efficientnet": Network("EfficientNet-B0", "timm_efficientnet_b0"),
    "mnasnet": Network("MnasNet", "torchvision_mnasnet"),
    "googlenet": Network("GoogLeNet", "torchvision_googlenet"),
    "squeezenet": Network("SqueezeNet 1.1", "torchvision_squeezenet1_1"),
    "resnext50": Network("ResNeXt-50", "timm_resnext50"),
    "shufflenet": Network("ShuffleNetV2", "torchvision_shufflenetv2"),
    "densenet": Network("DenseNet-121", "torchvision_densenet121"),
    "convnext": Network("ConvNeXt-T", "timm_convnext_tiny"),
}


def weights_of(model: Path) -> str:
    """What `make networks` noted: a name on the model hub, or "random"."""
    entries = onnx.load(model, load_external_data=False).metadata_props
    return next((str(entry.value) for entry in entries if entry.key == "weights"), "")


def has_random_weights(model: Path) -> bool:
    return weights_of(model) == "random"


def load_photos(folder: Path, size: int = IMAGE_SIZE) -> Images:
    """The folder's photos as one batch, scaled and normalized for ImageNet's networks."""
    paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if not paths:
        sys.exit(f"{folder} holds no JPEG or PNG photos")
    squares = (ImageOps.fit(Image.open(path).convert("RGB"), (size, size)) for path in paths)
    pixels = np.stack([np.asarray(square) for square in squares])
    normalized = (pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(normalized.transpose(0, 3, 1, 2), dtype=np.float32)
