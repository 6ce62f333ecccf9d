"""What a run costs besides its arithmetic, and what a new input shape adds."""

import argparse
import itertools
import json
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

import report
from engines import OnnxRuntime, OpenVino, Qfuse
from turns import Contest

ENGINES = (Qfuse, OnnxRuntime, OpenVino)
HEADER = '<ir_version: 10, opset_import: ["": 21]>'
ONE_NODE = "one_node (float[1, 8] x) => (float[1, 8] y) { y = Relu(x) }"
SMALL_NETWORK = """small (float[1, 3, h, w] x) => (float[1, 10] y) {
    a = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, stem)
    b = Relu(a)
    c = Conv<group = 16, pads = [1, 1, 1, 1]>(b, depthwise)
    d = HardSwish(c)
    e = Conv(d, pointwise)
    f = Add(e, b)
    g = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(f)
    i = Conv<pads = [1, 1, 1, 1]>(g, dense)
    j = GlobalAveragePool(i)
    k = Flatten(j)
    l = MatMul(k, classes)
    y = Softmax(l)
}"""
WEIGHTS = {
    "stem": (16, 3, 3, 3),
    "depthwise": (16, 1, 3, 3),
    "pointwise": (16, 16, 1, 1),
    "dense": (32, 16, 3, 3),
    "classes": (32, 10),
}


class NewShapes(Qfuse):
    def extra_seconds(self) -> list[float]:
        """For each of many image sizes, by how much the first run is slower than the third."""
        extras = []
        for height, width in itertools.product(range(32, 72, 3), repeat=2):
            self.feeds = {"x": np.ones((1, 3, height, width), np.float32)}
            clock = [time.perf_counter()]
            for _ in range(3):
                self.run()
                clock.append(time.perf_counter())
            first, _, third = np.diff(clock)
            extras.append(float(first - third))
        return extras


def write_model(text: str, weights: dict[str, tuple[int, ...]], folder: Path) -> Path:
    model = onnx.parser.parse_model(HEADER + text)
    random = np.random.default_rng(0)
    for name, shape in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.standard_normal(shape, np.float32), name))
    onnx.save(model, path := folder / f"{model.graph.name}.onnx")
    return path


def microseconds(milliseconds: float | None) -> str:
    return report.time(milliseconds and 1000 * milliseconds, 1)


def run(options: argparse.Namespace) -> Iterator[report.Section]:
    one_node, network = write_model(ONE_NODE, {}, options.cache), write_model(SMALL_NETWORK, WEIGHTS, options.cache)
    with Contest[str]("Overheads", options) as contest:
        for engine in ENGINES:
            contest.start(engine.title, engine, one_node, {"x": np.ones((1, 8), np.float32)}, options.threads, "f32")
        times = contest.time_in_turns()
    with Contest[str]("New shapes", options) as shapes:
        shapes.start(Qfuse.title, NewShapes, network, {}, options.threads, "f32")
        extras = shapes.ask_all("extra_seconds").get(Qfuse.title, [0])
    command = [options.qfuse, "bench", one_node, "--json", "--runs=100000", f"--threads={options.threads}"]
    native = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))["latency_ms"]["p50"]

    alone = [report.NO_RESULT] * 2
    rows = [
        ["A run of one node, from Python", *(microseconds(times.get(engine.title)) for engine in ENGINES)],
        ["The same from C++", microseconds(native), *alone],
        [
            "A new image size, extra, in a network of five layers",
            microseconds(1000 * statistics.median(extras)),
            *alone,
        ],
    ]
    table = report.table(["Cost", *(f"{engine.title}, µs" for engine in ENGINES)], rows)
    failures = [line for each in (contest, shapes) for line in report.failures(each.title, each.failures)]
    yield report.Section("Overheads", [table], failures, failed=bool(failures))
