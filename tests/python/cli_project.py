"""A folder in which to call the qfuse command."""

import json
import shlex

import numpy as np
from PIL import Image

from onnx_builder import Builder, run_onnxruntime

CLASSES = 8
IMAGE_OPTIONS = "--resize 16x16 --mean 0.5 --std 0.25"
QUANTIZE = f"quantize model.onnx --calib photos {IMAGE_OPTIONS} -o int8.onnx"


def classifier():
    g = Builder()
    x = g.Relu(g.conv(g.input(["batch", 3, "height", "width"]), 3, 16, kernel=3, name="first"), name="first_relu")
    x = g.Relu(g.conv(x, 16, 16, kernel=3, name="second"), name="second_relu")
    x = g.Relu(g.conv(x, 16, 16, name="third"), name="third_relu")
    return g.model(g.linear(g.Flatten(g.GlobalAveragePool(x), name="features"), 16, CLASSES, name="scores"))


def refuse_constant(name):
    raise ValueError(f"{name} is not JSON")


class Project:
    """A folder with a model, photos, and the same photos as an array."""

    def __init__(self, cli, folder):
        self.cli, self.folder = cli, folder
        random = np.random.default_rng(0)
        pixels = (random.integers(0, 200, (30, 1, 1, 3)) + random.integers(0, 56, (30, 16, 16, 3))).astype(np.uint8)
        (folder / "photos").mkdir()
        for index, photo in enumerate(pixels):
            Image.fromarray(photo).save(folder / "photos" / f"{index:02}.png")
        self.stack = ((pixels.transpose(0, 3, 1, 2) / 255 - 0.5) / 0.25).astype(np.float32)
        np.save(folder / "stack.npy", self.stack)
        (folder / "model.onnx").write_bytes(classifier())

    def __truediv__(self, name):
        return self.folder / name

    def call(self, line, status=0, **options):
        result = self.cli(*shlex.split(line), cwd=self.folder, **options)
        assert result.returncode == status, result.stderr
        return result

    def json(self, line):
        return json.loads(self.call(line + " --json").stdout, parse_constant=refuse_constant)

    def error(self, line, status=1):
        result = self.call(line, status)
        assert result.stdout == ""
        return result.stderr

    def logits(self, name="model.onnx"):
        return run_onnxruntime(self / name, {"x": self.stack})["scores_out"]
