"""Seeded random graphs give the same results fused, unfused and in ONNX Runtime.

QFUSE_RANDOM_SEEDS=1000:5000 runs that range of seeds instead of the short one, and pytest's option --fuzz-minutes
goes on from there for as long as it says.
"""

import itertools
import math
import multiprocessing
import os
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

import qfuse
from onnx_builder import assert_matches, run_onnxruntime
from plans import assert_sound
from qdq_builder import QdqBuilder, assert_same
from wide_graph import STEPS, WideGraph

SEEDS = range(*map(int, os.environ.get("QFUSE_RANDOM_SEEDS", "0:500").split(":")))
MOST_ELEMENTS = 30_000


class Image(NamedTuple):
    name: str
    shape: tuple[int, ...]
    rounded: bool = False


class RandomGraph:
    """With `int8`, values pass through Q/DQ pairs and all arithmetic is exact, so that results must be identical."""

    def __init__(self, seed, int8):
        self.g = QdqBuilder(exact=int8, seed=seed)
        self.int8 = int8
        self.favourite_rounding = self.any_rounding()
        self.images, self.unread = [], {}
        self.sizes = {}
        self.add(self.new_input((self.pick(1, 1, 2, 3), self.channels(), self.between(1, 14), self.between(1, 14))))
        growths = [self.conv] * 4 + [self.residual, self.activation, self.concat] * 2
        growths += [self.affine, self.sum, self.pool, self.reshape, self.transpose, self.slice, self.split]
        for _ in range(self.between(2, 14)):
            self.add(self.pick(*growths)(self.take()))

    def model(self):
        outputs = [*self.unread, *(image.name for image in self.images[1:] if self.chance(0.08))]
        return self.g.model(*dict.fromkeys(outputs))

    def feeds(self):
        feeds = self.g.feeds(**self.sizes)
        return {name: np.round(array * 64) / 64 for name, array in feeds.items()} if self.int8 else feeds

    def between(self, low, high):
        return int(self.g.random.integers(low, high, endpoint=True))

    def pick(self, *choices):
        return choices[self.between(0, len(choices) - 1)]

    def chance(self, probability):
        return self.g.random.random() < probability

    def channels(self):
        return self.pick(1, 2, 3, 4, 6, 8, 16, 17, 32, 68)

    def new_input(self, shape):
        self.sizes.update({f"size{size}": size for size in shape})
        return Image(self.g.input([f"size{size}" if self.chance(0.25) else size for size in shape]), shape)

    def any_rounding(self):
        dtype = self.pick(np.uint8, np.int8)
        return 2.0 ** -self.between(3, 5), self.between(40, 200) - (128 if dtype == np.int8 else 0), dtype

    def round(self, x):
        if not self.int8:
            return x
        rounding = self.favourite_rounding if self.chance(0.7) else self.any_rounding()
        return Image(self.g.rounded(x.name, *rounding), x.shape, rounded=True)

    def add(self, x):
        x = self.round(x) if self.chance(0.5) else x
        self.images.append(x)
        self.unread[x.name] = x

    def take(self, fits=lambda _: True):
        """Mostly the newest image, which makes chains; any other makes a fork."""
        candidates = [image for image in self.images if fits(image)]
        if not candidates:
            return None
        x = candidates[-1] if self.chance(0.6) else self.pick(*candidates)
        self.unread.pop(x.name, None)
        return x

    def window(self, x, kernel, dilation=1):
        """Attributes that fit the image, and the sizes of the result."""
        extent = (kernel - 1) * dilation + 1
        pads = [self.between(0, kernel - 1) for _ in range(4)]
        if any(size + pads[axis] + pads[axis + 2] < extent for axis, size in enumerate(x.shape[2:])):
            return self.window(x, 1)
        strides = [self.pick(1, 1, 2) for _ in range(2)]
        sizes = [(x.shape[2 + axis] + sum(pads[axis::2]) - extent) // strides[axis] + 1 for axis in range(2)]
        return {"kernel_shape": [kernel] * 2, "pads": pads, "strides": strides}, sizes

    def layer(self, x, filters, kernel, **attributes):
        channels = x.shape[1]
        common = math.gcd(channels, filters)
        attributes["group"] = self.pick(1, common, math.gcd(common, 2))
        if not self.int8:
            return self.g.conv(x.name, channels, filters, kernel, **attributes)
        x = x if x.rounded else self.round(x)
        return self.g.int8_conv(x.name, channels, filters, kernel, per_channel=self.chance(0.7), **attributes)

    def conv(self, x):
        dilation, filters = self.pick(1, 1, 1, 2), self.pick(x.shape[1], self.channels())
        attributes, sizes = self.window(x, self.pick(1, 1, 2, 3, 3, 5), dilation)
        y = self.layer(x, filters, attributes["kernel_shape"][0], dilations=[dilation] * 2, **attributes)
        return Image(y, (x.shape[0], filters, *sizes))

    def residual(self, x):
        source = self.take(lambda other: other.shape[0] == x.shape[0] and other.shape[2:] == x.shape[2:])
        y = Image(self.layer(source, x.shape[1], self.pick(1, 3)), x.shape)
        y = self.activation(y) if self.chance(0.3) else y
        return self.added(x, y)

    def sum(self, x):
        return self.added(x, self.take(lambda other: other.shape == x.shape))

    def added(self, a, b):
        return Image(self.g.Add(*self.pick((a.name, b.name), (b.name, a.name))), a.shape)

    def activation(self, x):
        exact = [self.g.Relu, lambda y: self.g.Clip(y, -0.5, 1.25), lambda y: self.g.LeakyRelu(y, alpha=0.5)]
        curved = [self.g.Tanh, self.g.HardSwish, lambda y: self.g.Mul(y, self.g.Sigmoid(y))]
        return Image(self.pick(*exact, *([] if self.int8 else curved))(x.name), x.shape)

    def affine(self, x):
        if not self.int8 and self.chance(0.5):
            return Image(self.g.batch_norm(x.name, x.shape[1]), x.shape)
        axis = self.pick(None, 1, 1, 2, 3)
        shape = [] if axis is None else [x.shape[axis]] + [1] * (3 - axis)
        constant = np.asarray(self.g.random.choice([-1, 0.5, 1, 2], shape), np.float32)
        return Image(self.g.node(self.pick("Add", "Sub", "Mul", "Div"), x.name, constant), x.shape)

    def pool(self, x):
        if not self.int8 and self.chance(0.2):
            return Image(self.g.GlobalAveragePool(x.name), (*x.shape[:2], 1, 1))
        average = self.chance(0.4)
        # An average of one, two or four values is exact.
        attributes, sizes = self.window(x, 2 if average and self.int8 else self.pick(2, 3))
        if average:
            attributes["count_include_pad"] = self.between(0, 1)
        return Image(self.g.node("AveragePool" if average else "MaxPool", x.name, **attributes), (*x.shape[:2], *sizes))

    def concat(self, x):
        axis, parts = self.pick(0, 1, 1, 1, 2, 3), [x]

        def with_size(shape, size):
            return (*shape[:axis], size, *shape[axis + 1 :])

        for _ in range(self.between(0, 3) if math.prod(x.shape) < MOST_ELEMENTS else 0):
            if self.chance(0.15):
                part = self.new_input(with_size(x.shape, self.between(0, 2)))
            elif self.chance(0.5):
                part = self.take(lambda other: with_size(other.shape, 0) == with_size(x.shape, 0))
            else:
                filters = self.channels() if axis == 1 else x.shape[1]
                part = Image(self.layer(x, filters, self.pick(1, 3)), (x.shape[0], filters, *x.shape[2:]))
            parts.insert(self.between(0, len(parts)), self.round(part) if self.chance(0.3) else part)
        y = self.g.Concat(*(part.name for part in parts), axis=axis)
        return Image(y, with_size(x.shape, sum(part.shape[axis] for part in parts)))

    def reshape(self, x):
        shape = list(x.shape)
        source, target = self.between(0, 3), self.between(0, 3)
        factor = self.pick(*(size for size in range(1, shape[source] + 1) if shape[source] % size == 0))
        shape[source] //= factor
        shape[target] *= factor
        if shape[1] > 300:
            shape = list(x.shape)
        return Image(self.g.Reshape(self.g.Flatten(x.name) if self.chance(0.2) else x.name, shape), tuple(shape))

    def transpose(self, x):
        order = self.g.random.permutation(4).tolist() if max(x.shape) <= 300 else [0, 1, 3, 2]
        return Image(self.g.Transpose(x.name, perm=order), tuple(x.shape[axis] for axis in order))

    def slice(self, x):
        axis, step = self.between(0, 3), self.pick(1, 1, 1, 2, -1)
        size = x.shape[axis]
        start = self.between(0, size - 1)
        end = self.between(start + 1, size) if step > 0 else -size - 1
        shape = (*x.shape[:axis], len(range(size)[start:end:step]), *x.shape[axis + 1 :])
        return Image(self.g.Slice(x.name, [start], [end], [axis], [step]), shape)

    def split(self, x):
        axis = self.pick(0, 1, 1, 2, 3)
        first = self.between(1, x.shape[axis])
        sizes = [size for size in (first, x.shape[axis] - first) if size]
        names = np.atleast_1d(self.g.Split(x.name, sizes, axis=axis, outputs=len(sizes))).tolist()
        parts = [
            Image(name, (*x.shape[:axis], size, *x.shape[axis + 1 :])) for name, size in zip(names, sizes, strict=True)
        ]
        if len(parts) == 2 and self.chance(0.8):
            self.add(parts.pop(0))
        return self.pick(*parts)


@pytest.mark.parametrize("int8", [False, True], ids=["f32", "int8"])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed, int8):
    graph = RandomGraph(seed, int8)
    source, feeds = graph.model(), graph.feeds()
    expected = run_onnxruntime(source, feeds)
    for disable in (), "all", [name for name in qfuse.fusions() if graph.chance(0.25)]:
        model = qfuse.load(source, disable=disable)
        # The second run finds the first one's leftovers in its memory, which must not matter.
        model.run(graph.feeds())
        (assert_same if int8 else assert_matches)(model.run(feeds), expected)
        assert_sound(source, model.plan(feeds))


@pytest.mark.parametrize("seed", SEEDS)
def test_wide_graph(seed, tmp_path):
    graph = WideGraph(seed)
    source = graph.model()
    runs = [(feeds, run_onnxruntime(source, feeds)) for feeds in (graph.feeds, *graph.other_feeds())]
    for disable in "all", [name for name in qfuse.fusions() if graph.chance(0.25)], ():
        model = qfuse.load(source, disable=disable)
        for feeds, expected in runs[::-1]:
            assert_matches(model.run(feeds), expected)
    if graph.chance(0.2):
        model.save(tmp_path / "saved.onnx")
        assert_matches(run_onnxruntime(tmp_path / "saved.onnx", graph.feeds), runs[0][1])


def test_every_step_of_a_wide_graph_can_be_kept():
    missing, seeds = set(STEPS), iter(range(300))
    while missing and (seed := next(seeds, None)) is not None:
        missing -= set(WideGraph(seed).kinds)
    assert not missing


def test_new_seeds_for_a_while(request, tmp_path):
    minutes = request.config.getoption("--fuzz-minutes")
    if minutes is None:
        pytest.skip("runs only with --fuzz-minutes")
    tests = {
        "f32": partial(test_random_graph, int8=False),
        "int8": partial(test_random_graph, int8=True),
        "wide": partial(test_wide_graph, tmp_path=tmp_path),
    }
    # In another process, so that a crash is one more failure with its seed.
    new_process = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("fork"))
    process, failures, deadline = new_process(), [], time.monotonic() + 60 * minutes
    for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(SEEDS.stop)):
        for kind, test in tests.items():
            if error := process.submit(test, seed).exception():
                failures.append(f"{kind} seed {seed}: {type(error).__name__}: {error}".splitlines()[0])
                print(failures[-1], flush=True)
                process = new_process() if isinstance(error, BrokenExecutor) else process
    process.shutdown()
    print(f"seeds {SEEDS.stop} to {seed}: {len(tests) * (seed + 1 - SEEDS.stop)} graphs, {len(failures)} failed")
    assert not failures
