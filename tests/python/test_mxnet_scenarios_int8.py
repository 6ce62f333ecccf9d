"""The graphs on which MXNet tested its INT8 operators and its quantizing. test_mxnet_quantized_nodes.py has those
that take or give integers."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import qfuse
from mxnet_scenarios import Scenario, spell, whole_numbers

IMAGES = (4, 8, 12, 12)


def error(scenario, model):
    return np.abs(next(iter(model.run(scenario.feeds).values())) - scenario.expected[0]).max()


@pytest.mark.parametrize(("copies", "axis"), list(itertools.product([2, 4], [-1, 1, 2, 3])))
def test_a_concat_of_copies(mxnet, copies, axis):
    scenario = Scenario(mxnet, f"conv(sym.concat(*[x] * {copies}, dim={axis}))", x=IMAGES)
    assert spell(scenario.in_int8()) == "quantize concat:int8 conv:int8"


def test_a_concat_of_both_signs(mxnet):
    steps = Scenario(mxnet, "conv(sym.concat(x, relu(conv(x))))", x=IMAGES).in_int8()
    assert spell(steps).count("conv:int8") == 2
    assert "dequantize" not in spell(steps)


def test_the_parts_of_a_concat_share_a_scale(mxnet):
    weights = np.random.default_rng(0).standard_normal((8, 8, 3, 3), np.float32) / 8
    params = {f"w{factor}": weights * factor for factor in range(1, 5)}
    code = "conv(sym.concat(*(conv(x, weight=w) for w in (w1, w2, w3, w4))))"
    steps = Scenario(mxnet, code, x=IMAGES, params=params).in_int8()
    # Only parts of one scale can be written straight into the whole.
    assert spell(steps) == "quantize" + " conv:int8" * 5
    assert [step.kernel for step in steps if step.op == "concat"] == ["in place"]


@pytest.mark.parametrize("layer", ["conv", "fc"])
@pytest.mark.parametrize(("data", "weights"), [(1, 0), (1, 1e-6), (0, 1), (1e-6, 1), (1e-6, 1e-6), (0, 0)])
def test_the_bias_does_not_overflow(mxnet, layer, data, weights):
    random = np.random.default_rng(0)
    x = np.float32(random.uniform(-data, data, (1, 32, 2, 2)))
    w = np.float32(random.uniform(-weights, weights, (8, 32, 3, 3) if layer == "conv" else (8, 128)))
    params = {"w": w, "b": np.float32(random.uniform(-1, 1, 8))}
    scenario = Scenario(mxnet, f"{layer}(x, 8, weight=w, bias=b)", x=x, params=params)
    for granularity in ("channel", "tensor"):
        # Zeros alone check nothing, so the guard asks for another sample.
        steps = scenario.in_int8(80, granularity=granularity, validate=[{"x": x + 1e-9}])
        assert spell(steps).endswith(":int8")


@pytest.mark.parametrize(("calibration", "mode"), list(itertools.product(["minmax", "none"], ["full", "smart"])))
@pytest.mark.parametrize("left", ["x", "relu(x)"])
@pytest.mark.parametrize(("add", "shape"), [("sym.elemwise_add", IMAGES), ("np_add", IMAGES), ("np_add", (8, 1, 12))])
def test_an_add(mxnet, calibration, mode, left, add, shape):
    scenario = Scenario(mxnet, f"conv({add}({left}, y))", x=IMAGES, y=shape)
    plan = spell(scenario.in_int8(calibration=calibration, mode=mode))
    assert plan.endswith("conv:int8")
    assert ("add:int8" in plan) == (mode == "full" and calibration == "minmax")


@pytest.mark.parametrize("lows", list(itertools.product([0, -128], repeat=2)), ids=str)
@pytest.mark.parametrize("op", ["sym.broadcast_add", "sym.broadcast_mul"])
@pytest.mark.parametrize("shape", [IMAGES, (1, 8, 1, 12)], ids=str)
def test_arithmetic_on_whole_numbers(mxnet, lows, op, shape):
    x, y = whole_numbers(IMAGES, lows[0], lows[0] + 255), whole_numbers(shape, lows[1], lows[1] + 255, 1)
    steps = Scenario(mxnet, f"{op}(x, y)", x=x, y=y).in_int8(100)
    assert spell(steps) == f"quantize quantize {op[-3:]}:int8"


@pytest.mark.parametrize("low", [0, -128])
@pytest.mark.parametrize(
    ("code", "shape", "step", "most"),
    [
        ("sym.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1))", IMAGES, "maxpool", 0),
        ("sym.Pooling(x, kernel=(3, 3), stride=(2, 2), pooling_convention='full')", IMAGES, "maxpool", 0),
        ("sym.Pooling(x, kernel=(2, 2, 2))", (2, 4, 5, 6, 7), "maxpool", 0),
        ("sym.Pooling(x, global_pool=True)", IMAGES, "maxpool", 0),
        ("sym.Pooling(x, kernel=(3, 3), pad=(1, 1), pool_type='avg')", IMAGES, "averagepool", 0.5),
        (
            "sym.Pooling(x, kernel=(3, 3), stride=(2, 2), pool_type='avg', pooling_convention='full')",
            IMAGES,
            "averagepool",
            0.5,
        ),
        ("sym.Pooling(x, kernel=(2, 2, 2), pool_type='avg')", (2, 4, 5, 6, 7), "averagepool", 0.5),
        ("sym.Pooling(x, global_pool=True, pool_type='avg')", IMAGES, "averagepool", 0.5),
        ("relu(x)", IMAGES, "relu", 0),
    ],
)
def test_pools_and_relu_on_whole_numbers(mxnet, low, code, shape, step, most):
    scenario = Scenario(mxnet, code, x=whole_numbers(shape, low, low + 255))
    model = scenario.quantized()
    assert error(scenario, model) <= most + 1e-4
    assert f"{step}:int8" in spell(model.plan(scenario.feeds))


def test_an_embedding_of_whole_numbers(mxnet):
    ids = np.float32(np.random.default_rng(0).integers(0, 40, (5, 6)))
    code = "sym.Embedding(ids, table, input_dim=40, output_dim=16)"
    scenario = Scenario(mxnet, code, ids=ids, params={"table": whole_numbers((40, 16), -127, 127)})
    assert "gather:int8" in spell(scenario.in_int8(100))


def test_a_batch_norm(mxnet):
    assert spell(Scenario(mxnet, "norm(x)", x=IMAGES).in_int8(35)) == "quantize batchnormalization:int8"


@pytest.mark.parametrize("directions", [1, 2])
@pytest.mark.parametrize("layers", [1, 2])
def test_an_lstm(mxnet, directions, layers):
    code = (
        f"sym.RNN(x, sym.var('w'), h, c, mode='lstm', state_size=32, num_layers={layers}, "
        f"bidirectional={directions == 2}, state_outputs=True)"
    )
    state = (layers * directions, 4, 32)
    steps = Scenario(mxnet, code, x=(10, 4, 24), h=state, c=state).in_int8()
    assert [step.dtype for step in steps if step.op == "lstm"] == ["int8"] * layers


def test_the_saved_model_has_int8_weights_and_all_inputs(mxnet, tmp_path):
    scenario = Scenario(mxnet, "fc(sym.concat(conv(x, name='c'), conv(y)), name='f')", x=IMAGES, y=(4, 3, 12, 12))
    scenario.quantized().save(tmp_path / "int8.onnx")
    stored = [numpy_helper.to_array(tensor) for tensor in onnx.load(tmp_path / "int8.onnx").graph.initializer]
    assert [array.dtype for array in stored if array.size > 100] == [np.int8] * 3
    model = qfuse.load(tmp_path / "int8.onnx")
    assert [port.name for port in model.inputs] == ["x", "y"]
    assert spell(scenario.check(model, 30)).count(":int8") >= 3


def test_shapes_may_be_deduced(mxnet):
    scenario = Scenario(mxnet, "conv(relu(conv(x)))", x=IMAGES)
    model = qfuse.quantize(scenario.net.path, [scenario.feeds], validate=[scenario.feeds])
    assert spell(scenario.check(model, 30)) == "quantize conv:int8 conv:int8"


@pytest.fixture(scope="module")
def resnet18(mxnet):
    return Scenario(mxnet, "mx.gluon.model_zoo.vision.resnet18_v1(classes=50)(x)", x=(2, 3, 32, 32))


@pytest.mark.parametrize(("calibration", "mode"), [("minmax", "full"), ("entropy", "smart"), ("none", "smart")])
def test_resnet18(resnet18, calibration, mode):
    steps = resnet18.in_int8(20, calibration=calibration, mode=mode)
    assert [step.dtype for step in steps if step.macs] == ["int8"] * 21
