"""INT8 3x3 convolutions give the same bytes by Winograd's form as by the direct one."""

import numpy as np
import pytest

import qfuse
from onnx_builder import Builder
from quantizing import samples_of


@pytest.mark.parametrize("calibration", ["mse", "none"])
def test_results_stay_exactly_the_same(calibration, tmp_path):
    g = Builder()
    x = g.Relu(g.conv(g.input(["batch", 64, "height", "width"]), 64, 64, 3))
    block = g.Relu(g.Add(g.conv(g.Relu(g.conv(x, 64, 64, 3)), 64, 64, 3), x))
    int8 = qfuse.quantize(g.model(g.conv(block, 64, 61, 3)), samples_of(g), calibration=calibration)
    int8.save(tmp_path / "int8.onnx")
    direct = qfuse.load(tmp_path / "int8.onnx", disable="winograd")

    def kernels(model, feeds):
        return [step.kernel.split(":")[0] for step in model.plan(feeds) if step.op == "conv"]

    # One pixel is too few for a tile, so one model has both forms.
    for height, width, form in [(27, 20, "winograd"), (1, 1, "direct")]:
        feeds = g.feeds(batch=2, height=height, width=width)
        assert (kernels(int8, feeds), kernels(direct, feeds)) == ([form] * 4, ["direct"] * 4)
        np.testing.assert_array_equal(*(next(iter(model.run(feeds).values())) for model in (int8, direct)))
