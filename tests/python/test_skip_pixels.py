"""Convolutions don't compute the pixels that only strided 1x1 convolutions would skip."""

import numpy as np
import pytest

import qfuse
from onnx_builder import Builder
from plans import check
from quantizing import samples_of


def end_of_a_stage(g, stride=2, main=None, shortcut=None):
    """A bottleneck block of a first ResNet, and the two convolutions that start the next stage."""
    x = g.Relu(g.conv(g.input(["batch", 4, "height", "width"]), 4, 16))
    middle = g.Relu(g.conv(g.Relu(g.conv(x, 16, 8)), 8, 8, 3, name="middle"))
    block = g.Relu(g.Add(g.conv(middle, 8, 16, name="last"), x))
    sides = (g.conv(block, 16, 8, **{"stride": stride, **(changes or {})}) for changes in (main, shortcut))
    return block, *sides


def skipping(steps):
    return [
        name for step in steps if "skip-pixels" in step.fusions for name in ("middle", "last") if name in step.nodes
    ]


@pytest.mark.parametrize(("stride", "height", "width"), [(2, 8, 8), (2, 7, 10), (3, 10, 8), (2, 1, 1)])
def test_the_stride_moves_up_to_the_first_larger_window(stride, height, width):
    g = Builder()
    _, main, shortcut = end_of_a_stage(g, stride)
    steps = check(g.model(g.Add(main, shortcut)), g.feeds(batch=2, height=height, width=width))
    assert skipping(steps) == ["middle", "last"]
    (middle,) = (step for step in steps if "middle" in step.nodes)
    assert middle.macs == 2 * -(-height // stride) * -(-width // stride) * 8 * 8 * 9


def test_int8_results_stay_exactly_the_same(tmp_path):
    g = Builder()
    _, main, shortcut = end_of_a_stage(g)
    int8 = qfuse.quantize(g.model(g.Add(main, shortcut)), samples_of(g))
    int8.save(tmp_path / "int8.onnx")
    whole = qfuse.load(tmp_path / "int8.onnx", disable="skip-pixels")
    feeds = g.feeds(batch=3, height=13, width=18)
    assert (skipping(int8.plan(feeds)), skipping(whole.plan(feeds))) == (["middle", "last"], [])
    np.testing.assert_array_equal(*(next(iter(model.run(feeds).values())) for model in (int8, whole)))


@pytest.mark.parametrize("other", [{"stride": 1}, {"stride": 3}, {"kernel": 3}, {"pads": [1, 0, 0, 0]}, "output"])
def test_any_other_reader_keeps_all_pixels(other):
    g = Builder()
    block, *sides = end_of_a_stage(g, shortcut=None if other == "output" else other)
    model = g.model(*sides, *([block] if other == "output" else []))
    assert skipping(check(model, g.feeds(batch=1, height=9, width=8))) == []
