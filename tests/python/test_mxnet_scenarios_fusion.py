"""The graphs on which MXNet tested its fusions, in float and in INT8: the result, and the plan."""

import itertools

import numpy as np
import pytest

import qfuse
from mxnet_scenarios import Scenario, spell

SHAPES = [(64, 4, 10, 10), (4, 3, 24, 24), (1, 16, 32, 32)]
SETTINGS = [(shape, bias) for bias in (True, False) for shape in SHAPES]
ACTIVATIONS = ["relu", "relu6", "leaky", "gelu_erf", "gelu_tanh", "sigmoid", "log_sigmoid", "mish", "softrelu", "tanh"]
ELEMENTWISE = [*ACTIVATIONS, "elu", "square", "exp", "absolute"]

CONV, TWO_CONVS = ("conv", "quantize conv:int8"), ("conv conv", "quantize conv:int8 conv:int8")
DENSE, TWO_DENSE = ("matmul", "quantize matmul:int8"), ("matmul matmul", "quantize matmul:int8 matmul:int8")
MOVED = ("matmul", "quantize matmul:int8 dequantize")
BOTTLENECK = "norm(conv(relu6(norm(conv(relu6(norm(conv(y, 24, 1))), 24, num_group=24))), k=1))"
PLANS = {
    "conv(x)": CONV,
    "norm(conv(x))": CONV,
    **{f"{act}(conv(x))": CONV for act in ACTIVATIONS},
    **{f"{act}(norm(conv(x)))": CONV for act in ACTIVATIONS},
    "conv(x) + pool(conv(x))": ("conv averagepool conv", "quantize conv:int8 averagepool:int8 conv:int8"),
    "pool(conv(x)) + conv(x)": ("conv averagepool conv", "quantize conv:int8 averagepool:int8 conv:int8"),
    **{f"{act}(conv(x)) + conv(x)": TWO_CONVS for act in ACTIVATIONS},
    **{f"{act}(norm(conv(x)) + conv(x))": TWO_CONVS for act in ACTIVATIONS},
    "x + conv(x)": CONV,
    "conv(x + conv(x))": TWO_CONVS,
    "x + norm(conv(x))": CONV,
    "np_add(norm(conv(x)), x)": CONV,
    f"y = conv(x); y + {BOTTLENECK}": ("conv " * 3 + "conv", "quantize" + " conv:int8" * 4),
    f"y = conv(x); {BOTTLENECK} + y": ("conv " * 3 + "conv", "quantize" + " conv:int8" * 4),
    "conv(sym.transpose(conv(x), (0, 1, 3, 2)))": TWO_CONVS,
    "y = conv(x); conv(new('_npi_transpose', [y], sym.transpose(y, (0, 1, 3, 2)), axes=(0, 1, 3, 2)))": TWO_CONVS,
    "conv(sym.reshape(conv(x), (0, 0, -1, 4)))": TWO_CONVS,
    "y = conv(x); conv(new('_npx_reshape', [y], y.reshape((0, 0, -1, 4)), newshape=(-2, -2, -1, 4)))": TWO_CONVS,
    "sym.reshape(fc(x), (0, 4, -1))": MOVED,
    "y = fc(x); new('_npx_reshape', [y], y.reshape((0, 4, -1)), newshape=(-2, 4, -1))": MOVED,
    "sym.transpose(fc(x))": MOVED,
    "y = fc(x); new('_npi_transpose', [y], sym.transpose(y))": MOVED,
    "fc(x)": DENSE,
    "fc(x, flatten=False)": DENSE,
    **{f"{op}(fc(x))": DENSE for op in ELEMENTWISE},
    **{f"{op}(fc(x, flatten=False))": DENSE for op in ELEMENTWISE},
    "y = fc(x); [fc(y), sym.softmax(y)]": (
        "matmul matmul softmax",
        "quantize matmul:int8 quantize matmul:int8 softmax",
    ),
    "relu(sym.Dropout(fc(relu(sym.Dropout(fc(x))))))": TWO_DENSE,
    "copy = lambda y: new('_npi_copy', [y], y); relu(copy(fc(relu(copy(fc(x))))))": TWO_DENSE,
}
# The first rows run in every setting, and the others take turns.
CASES = [*itertools.product(list(PLANS)[:2], SETTINGS), *zip(list(PLANS)[2:], itertools.cycle(SETTINGS))]


@pytest.mark.parametrize(("code", "setting"), CASES, ids=str)
def test_fused(mxnet, code, setting):
    scenario = Scenario(mxnet, code, x=setting[0], bias=setting[1])
    in_float, in_int8 = PLANS[code]
    assert spell(scenario.in_float()) == in_float
    for granularity in ["channel", "tensor"][: 2 if "fc" in code else 1]:
        assert spell(scenario.in_int8(granularity=granularity)) == in_int8


@pytest.mark.parametrize("flatten", [True, False])
def test_a_root_behind_a_fully_connected_layer(mxnet, flatten):
    code = f"sqrt(sym.FullyConnected(x, bias=b, num_hidden=8, flatten={flatten}))"
    scenario = Scenario(mxnet, code, x=SHAPES[1], params={"b": np.linspace(9, 12, 8, dtype=np.float32)})
    assert spell(scenario.in_float()) == "matmul"
    assert spell(scenario.in_int8(50)) == "quantize matmul:int8"


@pytest.mark.parametrize("code", ["x + norm(conv(x))", f"y = conv(x); {BOTTLENECK} + y"])
def test_adding_in_place_changes_nothing(mxnet, tmp_path, code):
    scenario = Scenario(mxnet, code, x=SHAPES[0])
    model = scenario.quantized()
    model.save(tmp_path / "int8.onnx")
    copying = qfuse.load(tmp_path / "int8.onnx", disable="add-in-place")
    np.testing.assert_equal(copying.run(scenario.feeds), model.run(scenario.feeds))


STAGES = "c = conv(x, name='c'); n = norm(c, name='n'); a = sym.elemwise_add(n, x, name='a'); "
# The nodes that must share a step with the layer `c`, and no others.
FORKS = {
    "[pool(c), n]": "c",
    "[pool(c), sym.relu(c)]": "c",
    "[pool(c), c + x]": "c",
    "[pool(c), sym.relu(n)]": "c",
    "[pool(n), sym.relu(n)]": "c n",
    "r = sym.relu(n, name='r'); [pool(r), r]": "c n r",
    "[pool(c), sym.relu(a)]": "c",
    "[pool(n), sym.relu(a)]": "c n",
    "[pool(a), sym.relu(a)]": "c n a",
    "r = sym.relu(a, name='r'); [pool(r), r]": "c n a r",
    "c = fc(x, name='c'); [relu(c), sigmoid(c)]": "c",
    "c = fc(x, 4, name='c'); [c + sym.sum(x, (2, 3)), c * 200]": "c",
}
BATCH_NORM_APART = ["[pool(c), n]", "[pool(c), sym.relu(n)]", "[pool(c), sym.relu(a)]"]


@pytest.mark.parametrize("code", FORKS)
def test_a_chain_fuses_up_to_its_fork(mxnet, code):
    scenario = Scenario(mxnet, STAGES + code, x=SHAPES[0])
    # The quantizer folds a batch norm into the weights that it writes, so its name is gone from there.
    for steps, names in [(scenario.in_float(), "cnar"), (scenario.in_int8(), "car")]:
        (layer,) = (step for step in steps if step.op in ("conv", "matmul"))
        assert {*layer.nodes} & {*names} == {*FORKS[code].split()} & {*names}
        assert any("n" in step.nodes for step in steps if step != layer) == (code in BATCH_NORM_APART)


@pytest.mark.parametrize("axis", range(4))
def test_a_batch_norm_and_relu_on_any_axis(mxnet, axis):
    steps = Scenario(mxnet, f"relu(norm(x, axis={axis}))", x=(4, 3, 6, 5)).in_float()
    assert len(spell(steps).split()) == 1


@pytest.mark.parametrize(
    "layer", ["sym.Convolution(x, w, b, kernel=(3, 3), num_filter=5)", "sym.FullyConnected(x, w, b, 5)"]
)
def test_float64_stays_float64(mxnet, layer):
    random = np.random.default_rng(0)
    w = random.standard_normal((5, 3, 3, 3) if "Conv" in layer else (5, 48))
    code = f"x = sym.var('x', dtype='float64'); relu({layer.replace('b, 5', 'b, num_hidden=5')})"
    scenario = Scenario(mxnet, code, x=random.standard_normal((2, 3, 4, 4)), params={"w": w, "b": random.random(5)})
    assert scenario.expected[0].dtype == np.float64
    scenario.check(scenario.net.load(), 250)


@pytest.mark.parametrize("code", ["fc(x) + t", "t + fc(x)", "gelu_erf(fc(x)) + t", "t + gelu_erf(fc(x))"])
def test_a_fully_connected_layer_takes_the_sum(mxnet, code):
    scenario = Scenario(mxnet, code, x=SHAPES[0], t=(64, 24))
    assert spell(scenario.in_float()) == "matmul"
    for mode in ("full", "smart"):
        steps = scenario.in_int8(mode=mode)
        assert spell(steps).replace("quantize ", "") == "matmul:int8"
    assert steps[-1].output.startswith("float32")


@pytest.mark.parametrize("dtype", ["float32", "int32", "int8"])
@pytest.mark.parametrize(("power", "factor"), [(2, 3), (3, 0.123456789), (1.5, 2), (0.5, -2.5)])
def test_a_power_and_a_factor(mxnet, dtype, power, factor):
    whole = isinstance(power, int), isinstance(factor, int)
    code = (
        f"x = sym.var('x', dtype='{dtype}'); "
        f"p = new('_npi_power_scalar', [x], x.astype('float32') ** {power}, scalar={power}, is_int={whole[0]}); "
        f"new('_npi_multiply_scalar', [p], p * {factor}, scalar={factor}, is_int={whole[1]})"
    )
    scenario = Scenario(mxnet, code, x=np.random.default_rng(0).uniform(0, 5, (8, 30)).astype(dtype))
    model = scenario.net.load()
    (actual,) = model.run(scenario.feeds).values()
    np.testing.assert_allclose(actual, scenario.expected[0], rtol=1e-5)
    assert (actual.dtype == dtype) == (all(whole) or dtype == "float32")
    assert dtype != "float32" or spell(model.plan(scenario.feeds)) == "pow"


# A product writes float32 itself wherever that is wanted, so no cast ever follows the last.
BF16 = {
    "fc(fc(x))": "cast matmul:bf16 matmul:bf16",
    "conv(conv(x))": "cast conv:bf16 conv:bf16",
    "y = sym.flatten(x); sym.concat(fc(y), fc(y))": "cast matmul:bf16 matmul:bf16 concat",
    "y = fc(x); [y, fc(y)]": "cast matmul:bf16 cast matmul:bf16",
}


@pytest.mark.parametrize("code", BF16)
def test_bfloat16(mxnet, code):
    assert spell(Scenario(mxnet, code, x=SHAPES[0]).in_bf16()) == BF16[code]


def test_a_node_that_is_kept_from_bfloat16(mxnet):
    scenario = Scenario(mxnet, "fc(relu(fc(relu(fc(x)), name='kept')))", x=SHAPES[0])
    steps = scenario.in_bf16(keep_float="kept")
    assert [step.dtype for step in steps if step.op == "matmul"] == ["bf16", "f32", "bf16"]


ATTENTION = (
    "split = lambda y: sym.swapaxes(sym.reshape(y, (0, 0, {heads}, -1)), 1, 2); "
    "q, k, v = sym.split(fc(x, 3 * {width}, flatten=False), 3, axis=-1); "
    "k, v = (sym.concat(y, y, dim=1) if {doubled} else y for y in (k, v)); "
    "scores = sym.batch_dot(split(q) * {factor}, split(k), transpose_b=True) if {factor} > 1 else "
    "sym.batch_dot(split(q), split(k), transpose_b=True); "
    "y = sym.batch_dot(sym.softmax(scores / ({width} / {heads}) ** 0.5), split(v)); "
    "sym.reshape(sym.transpose(y, (0, 2, 1, 3)), (0, 0, -1))"
)


@pytest.mark.parametrize(
    ("batch", "length", "width", "heads", "doubled", "factor"),
    [
        (1, 124, 256, 4, False, 1),
        (1, 384, 256, 8, False, 1),
        (1, 12, 768, 4, False, 1),
        (32, 12, 256, 8, True, 1),
        (1, 124, 256, 4, True, 2),
    ],
)
def test_self_attention(mxnet, batch, length, width, heads, doubled, factor):
    code = ATTENTION.format(width=width, heads=heads, doubled=doubled, factor=factor)
    scenario = Scenario(mxnet, code, x=(batch, length, width))
    assert spell(scenario.in_float()).count("attention") == 1
    assert spell(scenario.in_int8(22 if length < 384 else 17)).count("matmul:int8") == 3
    assert spell(scenario.in_int8(27, calibration="mse", mode="smart")).count("attention:int8") == 1
    if length < 384:
        steps = spell(scenario.check(scenario.net.load(precision="bf16"), 35))
        assert (steps.count("matmul:bf16"), steps.count("attention")) == (1, 1)


@pytest.mark.parametrize(
    "code",
    [
        "y = fc(x, 96, flatten=False); scores = sym.contrib.interleaved_matmul_selfatt_qk(y, heads=4); "
        "sym.contrib.interleaved_matmul_selfatt_valatt(y, sym.softmax(scores), heads=4)",
        "q, y = fc(x, 32, flatten=False), fc(x, 64, flatten=False); "
        "scores = sym.contrib.interleaved_matmul_encdec_qk(q, y, heads=4); "
        "sym.contrib.interleaved_matmul_encdec_valatt(y, sym.softmax(scores), heads=4)",
    ],
)
def test_interleaved_attention(mxnet, code):
    scenario = Scenario(mxnet, code, x=(9, 3, 32))
    assert spell(scenario.in_float()).count("attention") == 1
    assert spell(scenario.in_int8(calibration="mse", mode="smart")).count("attention:int8") == 1


@pytest.mark.parametrize(("batch", "length", "width", "heads"), [(1, 384, 768, 8), (32, 31, 256, 4)])
def test_batch_dot(mxnet, batch, length, width, heads):
    shape = (batch, heads, length, width // heads)
    scenario = Scenario(mxnet, "sym.batch_dot(x, y, transpose_b=True)", x=shape, y=shape)
    assert spell(scenario.in_float()) == "matmul"
    assert spell(scenario.in_int8()) == "quantize quantize matmul:int8"
