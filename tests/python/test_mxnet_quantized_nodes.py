"""Single fused and quantized nodes, written by hand: those of MXNet 2, and those that take or give integers."""

import json
from dataclasses import dataclass, field

import numpy as np
import pytest

import qfuse
from mxnet_scenarios import whole_numbers
from onnx_builder import decibels

CODES = {"float32": 0, "uint8": 3, "int32": 4, "int8": 5}
LEVELS = {"uint8": 255.5, "int8": 127.5, "int32": 2**31 - 1}
random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def integers(dtype, *shape):
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def calibrated(array):
    return {"min_calib_range": f"{array.min():.6f}", "max_calib_range": f"{array.max():.6f}"}


def real(data, low, high):
    return data * (max(abs(low[0]), abs(high[0])) / LEVELS[data.dtype.name])


@dataclass
class Symbol:
    """Each node is the list of its three first outputs."""

    version: int = 20000
    nodes: list = field(default_factory=list)
    params: dict = field(default_factory=dict)
    feeds: dict = field(default_factory=dict)

    def node(self, op, *inputs, inner=None, name=None, **attributes):
        node = {"op": op, "name": name or f"n{len(self.nodes)}", "inputs": list(inputs)}
        node["attrs"] = {key: str(value) for key, value in attributes.items()}
        self.nodes.append(node | ({"subgraphs": [inner]} if inner else {}))
        return [[len(self.nodes) - 1, output, 0] for output in range(3)]

    def variable(self, arrays, array):
        arrays[name := f"v{len(self.nodes)}"] = array
        return self.node("null", name=name, __dtype__=CODES[array.dtype.name])[0]

    def input(self, array):
        return self.variable(self.feeds, array)

    def stored(self, array):
        return self.variable(self.params, np.asarray(array))

    def bounds(self, low, high, kind="stored"):
        return [getattr(self, kind)(np.float32([bound])) for bound in (low, high)]

    def stored_int8(self, array):
        most = np.abs(array).max()
        return [self.stored(np.int8(np.round(array * 127 / most))), *self.bounds(-most, most)]

    def quantized(self, array):
        return self.node("_contrib_quantize_v2", self.input(array), out_type="auto", **calibrated(array))

    def dequantized(self, value):
        return self.node("_contrib_dequantize", *value, out_type="float32")[0]

    def graph(self, *heads):
        attributes = {"mxnet_version": ["int", self.version], "is_np_shape": ["int", 1]}
        return {"nodes": self.nodes, "heads": heads, "attrs": attributes}


def chain(*links):
    """A subgraph of (operator, number of further inputs, attributes), whose variables all have one name."""
    s = Symbol()
    y = s.node("null", name="data")[0]
    for op, count, attributes in links:
        y = s.node(op, y, *(s.node("null", name="data")[0] for _ in range(count)), **attributes)[0]
    return s.graph(y)


def operands(*values):
    """All the data, and then the bounds of each."""
    return [value[0] for value in values] + [bound for value in values for bound in value[1:]]


@pytest.fixture
def run(tmp_path):
    """The outputs, and the operators of the steps that run in INT8."""

    def run(s, *heads):
        (tmp_path / "m-symbol.json").write_text(json.dumps(s.graph(*heads)))
        with (tmp_path / "m-0000.params").open("wb") as file:
            np.savez(file, **{f"arg:{name}": array for name, array in s.params.items()})
        model = qfuse.load(tmp_path / "m-symbol.json", shapes={name: a.shape for name, a in s.feeds.items()})
        return *model.run(s.feeds).values(), [step.op for step in model.plan(s.feeds) if step.dtype == "int8"]

    return run


def assert_near(actual, expected, quantized):
    assert actual.dtype == np.float32
    assert (30 if quantized else 100) < decibels(actual, expected) <= (70 if quantized else np.inf)


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("own_input", [False, True])
def test_a_convolution_with_a_sum(run, quantized, own_input):
    s, x, w = Symbol(), normal(2, 8, 5, 5), normal(8, 8, 1, 1) / 3
    addend = x if own_input else normal(2, 8, 5, 5)
    bias, gamma, beta, mean, variance = normal(8), normal(8), normal(8), normal(8), np.exp(normal(8) / 3)
    y = (np.einsum("nchw,oc->nhwo", x, w[..., 0, 0]) + bias - mean) / np.sqrt(variance + 0.1) * gamma + beta
    y = y.transpose(0, 3, 1, 2) + addend
    expected = y * np.tanh(np.log1p(np.exp(y)))

    inner = chain(
        ("Convolution", 2, {"kernel": (1, 1), "num_filter": 8}),
        ("BatchNorm", 4, {"eps": 0.1, "fix_gamma": False}),
        ("_npi_add", 1, {}),
        ("Activation", 0, {"act_type": "mish"}),
    )
    data = [s.quantized(array) if quantized else [s.input(array)] for array in [x, addend][: 2 - own_input]]
    first, *rest = operands(*data)
    flags = {"with_bn": True, "with_sum": True, "with_postsum_act": True, "dedup_sum": own_input}
    flags |= {"quantized": True, "enabled_float_output": "float32"} if quantized else {}
    weights = map(s.stored, [w, bias, gamma, beta, mean, variance])
    actual, int8 = run(s, s.node("_sg_onednn_conv", first, *weights, *rest, inner=inner, **flags)[0])
    assert_near(actual, expected, quantized)
    assert ("conv" in int8) == quantized


@pytest.mark.parametrize("weights", ["float", "tensor-wise", "channel-wise"])
@pytest.mark.parametrize("float_output", [False, True])
@pytest.mark.parametrize("activation", [False, True])
def test_a_fully_connected_layer_with_a_sum(run, weights, float_output, activation):
    s, x, w, bias, addend = Symbol(), normal(16, 32), normal(8, 32) / 5, normal(8), normal(16, 8)
    expected = (np.abs if activation else np.asarray)(x @ w.T + bias) + addend

    quantized = weights != "float"
    layer = ("FullyConnected", 2, {"num_hidden": 8})
    inner = chain(layer, ("_npi_absolute", 0, {}) if activation else ("elemwise_add", 1, {}))
    values = [s.quantized(x) if quantized else [s.input(x)]]
    values += [s.stored_int8(array) if weights == "tensor-wise" else [s.stored(array)] for array in (w, bias)]
    values += [s.quantized(addend) if quantized and not float_output else [s.input(addend)]]
    flags = {"with_eltwise": activation, "with_sum": True, "quantized": quantized}
    flags |= {"channel_wise_quantize": weights == "channel-wise"}
    flags |= {"enabled_float_output": "float32"} if float_output else calibrated(expected)
    y = s.node("_sg_onednn_fully_connected", *operands(*values), inner=inner, **flags)
    actual, int8 = run(s, s.dequantized(y) if quantized and not float_output else y[0])
    assert_near(actual, expected, quantized)
    assert ("matmul" in int8) == quantized


def heads(x):
    return x.reshape(*x.shape[:2], 2, -1).swapaxes(1, 2)


QKV, KEYS, WEIGHTS = normal(3, 5, 48), normal(3, 7, 48), np.abs(normal(3, 2, 5, 5))
Q, K, V = map(heads, np.split(QKV, 3, -1))
PRODUCTS = [
    ("_sg_onednn_selfatt_qk_split", [QKV], {"heads": 2}, Q @ K.mT),
    ("_sg_onednn_selfatt_qk", [QKV], {"heads": 2}, Q @ K.mT),
    ("_sg_onednn_selfatt_qk", [QKV, KEYS], {"heads": 2}, heads(QKV) @ heads(KEYS).mT),
    ("_sg_onednn_selfatt_valatt", [WEIGHTS, QKV], {"heads": 2}, (WEIGHTS @ V).swapaxes(1, 2).reshape(3, 5, 16)),
    ("_sg_onednn_batch_dot", [QKV, KEYS], {"transpose_b": True}, QKV @ KEYS.mT),
    ("_sg_onednn_batch_dot", [KEYS, KEYS + 1], {"transpose_a": True}, KEYS.mT @ (KEYS + 1)),
]


@pytest.mark.parametrize("form", ["float", "float output", "calibrated", "int32"])
@pytest.mark.parametrize(("op", "arrays", "attributes", "expected"), PRODUCTS, ids=[row[0] for row in PRODUCTS])
def test_products(run, form, op, arrays, attributes, expected):
    s = Symbol()
    values = [[s.input(array)] if form == "float" else s.quantized(array) for array in arrays]
    output = {"float output": {"enabled_float_output": "float32"}, "calibrated": calibrated(expected)}.get(form, {})
    y = s.node(op, *operands(*values), quantized=form != "float", **attributes, **output)
    y = s.node("_contrib_requantize", *y) if form == "int32" else y
    actual, int8 = run(s, y[0] if form.startswith("float") else s.dequantized(y))
    assert_near(actual, expected, form != "float")
    assert ("matmul" in int8) == (form != "float")


@pytest.mark.parametrize("op", ["_sg_onednn_batch_norm", "_contrib_quantized_batch_norm_relu"])
@pytest.mark.parametrize("fix_gamma", [False, True])
def test_a_batch_norm_with_relu(run, op, fix_gamma):
    s, x, quantized = Symbol(), normal(4, 6, 5, 5), "quantized" in op
    statistics = [normal(6), normal(6), normal(6), np.exp(normal(6) / 3)]
    gamma, beta, mean, variance = (array[:, None, None] for array in statistics)
    expected = np.maximum((x - mean) / np.sqrt(variance + 1e-3) * (1 if fix_gamma else gamma) + beta, 0)
    data, *bounds = s.quantized(x) if quantized else [s.input(x)]
    output = calibrated(expected) if quantized else {}
    y = s.node(op, data, *map(s.stored, statistics), *bounds, fix_gamma=fix_gamma, **output)
    assert_near(run(s, s.dequantized(y) if quantized else y[0])[0], expected, quantized)


@pytest.mark.parametrize("dtype", ["float32", "int32", "int8"])
@pytest.mark.parametrize("multiplier", [3, 0.123456789])
def test_a_power_times_a_scalar(run, dtype, multiplier):
    s, x = Symbol(), np.arange(-5, 6).astype(dtype)
    attributes = {"exponent": 2, "multiplier": multiplier, "exp_is_int": True, "mul_is_int": multiplier == 3}
    actual, _ = run(s, s.node("_sg_pow_mul_scalar", s.input(x), **attributes)[0])
    np.testing.assert_allclose(actual, x**2 * multiplier, rtol=1e-6)
    assert (actual.dtype == x.dtype) == (multiplier == 3 or dtype == "float32")


@pytest.mark.parametrize("out_type", ["int8", "uint8", "auto"])
@pytest.mark.parametrize("calibration", [{}, {"min_calib_range": 0, "max_calib_range": 2}], ids=["none", "calibrated"])
@pytest.mark.parametrize("source", ["float32", "bfloat16", "int32"])
def test_quantizing_gives_integers(run, out_type, calibration, source):
    s, x = Symbol(), np.round(normal(4, 50) * 32) / 32
    if source == "int32":
        inputs = [s.input(np.int32(x * 2**27)), *s.bounds(-16, 16, "input")]
    else:
        inputs = [s.node("amp_cast", s.input(x), dtype=source)[0]]
    op = "_contrib_requantize" if source == "int32" else "_contrib_quantize_v2"
    y = s.node(op, *inputs, out_type=out_type, **calibration)
    data, low, high, restored, _ = run(s, *y, s.dequantized(y))

    dtype = {"auto": "uint8" if calibration else "int8"}.get(out_type, out_type)
    most = 2 if calibration else np.abs(x).max()
    assert (data.dtype, low.shape, high.shape) == (dtype, (1,), (1,))
    assert max(-low[0], high[0]) == pytest.approx(most)
    expected = np.clip(x * LEVELS[dtype] / most, np.iinfo(dtype).min, np.iinfo(dtype).max)
    np.testing.assert_allclose(data, expected, atol=0.501, rtol=0)
    np.testing.assert_allclose(restored, real(data, low, high), atol=1e-6)


@pytest.mark.parametrize(("version", "levels"), [(10500, 255), (10600, 255.5)])
def test_a_lone_pair_rounds_as_its_version_did(run, version, levels):
    s, x = Symbol(version), normal(100)
    data = s.input(x)
    y = s.node("_contrib_quantize", data, s.stored(np.float32([0])), s.node("max", data)[0])
    expected = np.clip(np.round(x / x.max() * levels), 0, 255) * x.max() / levels
    np.testing.assert_allclose(run(s, s.dequantized(y))[0], expected, atol=1e-6)


@pytest.mark.parametrize("computed", [False, True])
def test_float_readers_of_a_quantized_value_get_it_whole(run, computed):
    s, x, w = Symbol(), normal(16, 32), normal(8, 32)
    data = s.node("_mul_scalar", s.input(x / 2), scalar=2)[0] if computed else s.input(x)
    narrow = s.node("_contrib_quantize_v2", data, min_calib_range=-1, max_calib_range=1)
    y = s.node("_contrib_quantized_fully_connected", *operands(narrow, s.stored_int8(w)), num_hidden=8, no_bias=True)
    wide = s.node("_contrib_quantize_v2", s.node("_mul_scalar", data, scalar=4)[0], **calibrated(4 * x))
    z = s.node("_contrib_quantized_fully_connected", *operands(wide, s.stored_int8(w)), num_hidden=8, no_bias=True)
    clipped, whole, negated, same, _ = run(s, s.dequantized(y), s.dequantized(z), s.node("negative", data)[0], data)
    assert_near(clipped, np.clip(x, -1, 1) @ w.T, True)
    assert_near(whole, 4 * x @ w.T, True)
    np.testing.assert_array_equal([-negated, same], [x, x])


def test_a_range_that_six_decimals_lost_is_found_again(run):
    s, x, w = Symbol(), normal(16, 32) * 1e-7, normal(8, 32)
    inner = chain(("FullyConnected", 1, {"num_hidden": 8, "no_bias": True}))
    inputs = operands(s.quantized(x), s.stored_int8(w))
    y = s.node("_sg_onednn_fully_connected", *inputs, inner=inner, quantized=True, **calibrated(x @ w.T))
    actual, int8 = run(s, s.dequantized(y))
    assert_near(actual, x @ w.T, True)
    assert "matmul" in int8


@pytest.mark.parametrize("low", [0, -128])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    ("data", "weights", "attributes"),
    [
        ((2, 4, 9, 9), (8, 4, 3, 3), {"pad": (1, 1)}),
        ((2, 4, 9, 9), (8, 4, 3, 3), {"dilate": (2, 2)}),
        ((2, 4, 5, 6, 7), (8, 4, 3, 3, 3), {}),
        ((6, 4, 3, 3), (8, 36), {}),
    ],
)
def test_layers_are_exact_on_whole_numbers(mxnet, run, low, bias, data, weights, attributes):
    s, x = Symbol(), whole_numbers(data, low, low + 255)
    parameters = [whole_numbers(weights, -127, 127), whole_numbers((1, 8), -127, 127)[0]][: 1 + bias]
    op, float_op = ("conv", "Convolution") if len(weights) > 2 else ("fully_connected", "FullyConnected")
    attributes = attributes | ({"kernel": weights[2:], "num_filter": 8} if op == "conv" else {"num_hidden": 8})
    attributes |= {"no_bias": not bias}
    y = s.node(f"_contrib_quantized_{op}", *operands(s.quantized(x), *map(s.stored_int8, parameters)), **attributes)
    actual, int8 = run(s, s.dequantized(y))
    code = f"result = mx.nd.{float_op}(*map(mx.nd.array, arrays), **attributes)"
    np.testing.assert_array_equal(actual, mxnet.execute(code, arrays=[x, *parameters], attributes=attributes))
    assert {"conv", "matmul"} & set(int8)


LEGACY_CODES = [(4, 0, 2), (6, 1, -1), (3, -1, 8), (-1,), (-2,), (2, -2), (-2, 1, 1), (-3, 4), (0, -3), (-3, -2)]
LEGACY_SHAPES = [(4, 3, 2), (6, 1, 4), (3, 1, 8), (24,), (2, 3, 4), (2, 3, 4), (2, 3, 4, 1, 1), (6, 4), (2, 12), (6, 4)]
NUMPY_CODES = [(-2, -1), (-5, -2), (-4,), (-6, 1, 2, -4), (-2, -2, -6, -1, 2), (-1, 6)]
NUMPY_SHAPES = [(2, 12), (6, 4), (2, 3, 4), (1, 2, 3, 4), (2, 3, 2, 2), (4, 6)]
MOVES = [
    ("_contrib_quantized_flatten", {}, (2, 3, 4), lambda x: x.reshape(2, 12)),
    *(("_npx_quantized_transpose", {}, (2, 3, 4, 5)[:rank], np.transpose) for rank in (0, 2, 3, 4)),
    ("_contrib_quantized_transpose", {"axes": (0, 2, 1)}, (2, 3, 4), lambda x: x.mT),
    ("_contrib_quantized_act", {"act_type": "relu"}, (2, 3, 4), lambda x: np.maximum(x, 0)),
    *(
        (op, {key: codes}, (2, 3, 4), lambda x, shape=shape: x.reshape(shape))
        for op, key, all_codes, shapes in [
            ("_contrib_quantized_reshape", "shape", LEGACY_CODES, LEGACY_SHAPES),
            ("_npx_quantized_reshape", "newshape", NUMPY_CODES, NUMPY_SHAPES),
        ]
        for codes, shape in zip(all_codes, shapes, strict=True)
    ),
]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_moving_keeps_the_bytes_and_the_range(run, dtype):
    for op, attributes, shape, move in MOVES:
        s, x, bounds = Symbol(), integers(dtype, *shape), (0 if dtype == "uint8" else -3, 2.5)
        data, low, high, _ = run(s, *s.node(op, s.input(x), *s.bounds(*bounds, "input"), **attributes))
        np.testing.assert_array_equal(data, move(x), err_msg=f"{op} {attributes}", strict=True)
        assert (low[0], high[0]) == bounds


@pytest.mark.parametrize("types", [(a, b) for a in ("int8", "uint8") for b in ("int8", "uint8")], ids="+".join)
@pytest.mark.parametrize(
    ("op", "shape", "function", "attributes"),
    [
        ("elemwise_add", (4, 30), np.add, {}),
        ("npi_add", (30,), np.add, {"min_calib_range": 0, "max_calib_range": 7}),
        ("elemwise_mul", (4, 30), np.multiply, {}),
        ("concat", (3, 7), lambda a, b: np.concatenate([a, b], None), {"dim": None, "num_args": 2}),
    ],
)
def test_arithmetic_on_given_integers(run, types, op, shape, function, attributes):
    s, a, b = Symbol(), integers(types[0], 4, 30), integers(types[1], *shape)
    values = [[s.input(array), *s.bounds(0, most, "input")] for array, most in [(a, 2), (b, 5)]]
    *actual, _ = run(s, *s.node(f"_contrib_quantized_{op}", *operands(*values), **attributes))
    dtype = "int32" if not attributes else "int8" if "int8" in types else "uint8"
    assert actual[0].dtype == dtype
    expected = function(real(a, [0], [2]), real(b, [0], [5]))
    np.testing.assert_allclose(real(*actual), expected, atol=max(7.01 / LEVELS[dtype], 1e-5), rtol=0)


FLAWS = {
    "needs a __dtype__": lambda s: s.node("_contrib_dequantize", s.input(normal(3)), *s.bounds(0, 1)),
    "2 inputs instead of 3": lambda s: s.node("_contrib_dequantize", *s.quantized(normal(3))[:2]),
    "not one number": lambda s: s.node("_contrib_dequantize", s.stored(np.int8([1])), *[s.stored(normal(2))] * 2),
    "from 2 to 1": lambda s: s.node("_contrib_quantize_v2", s.input(normal(3)), min_calib_range=2, max_calib_range=1),
    "shifted": lambda s: s.node("_contrib_quantize_v2", s.input(normal(3)), shifted=True),
    "only in front of": lambda s: s.node("_contrib_quantize_asym", s.input(normal(3))),
    "0 subgraphs": lambda s: s.node("_sg_onednn_conv", s.input(normal(1, 1, 2, 2))),
    "does not start with Convolution": lambda s: s.node("_sg_onednn_conv", s.input(normal(3)), inner=chain()),
    "into 3 times 5 heads": lambda s: s.node("_sg_onednn_selfatt_qk_split", s.input(QKV), heads=5),
    "into 3 times 0 heads": lambda s: s.node("_sg_onednn_selfatt_qk_split", s.input(QKV), heads=0),
}


@pytest.mark.parametrize("cause", FLAWS)
def test_flawed_nodes_are_refused(run, cause):
    s = Symbol()
    with pytest.raises(qfuse.Error, match=rf"m-symbol.json.*node 'n\d'.*{cause}"):
        run(s, FLAWS[cause](s)[0])
