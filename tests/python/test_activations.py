"""Activations and powers, however they are spelled, in a layer's step and on their own; and the casts that vanish."""

import math

import numpy as np
import pytest
from onnx import TensorProto

import qfuse
from chains import ACTIVATIONS
from onnx_builder import Builder
from plans import check, declined, only, operations, reorders
from qdq_builder import STEP, QdqBuilder, within_a_step


def gelu_tanh(g, x, cube):
    curve = g.Tanh(g.Mul(math.sqrt(2 / math.pi), g.Add(x, g.Mul(0.044715, cube))))
    return g.Mul(g.Mul(0.5, x), g.Add(1.0, curve))


FORMULAS = {
    "softplus": lambda g, x: g.Log(g.Add(1.0, g.Exp(x))),
    "negated_softplus": lambda g, x: g.Neg(g.Softplus(g.Mul(x, -1.0))),
    "log_of_sigmoid": lambda g, x: g.Log(g.Sigmoid(x)),
    "mish": lambda g, x: g.Mul(g.Tanh(g.Softplus(x)), x),
    "mish_in_full": lambda g, x: g.Mul(x, g.Tanh(g.Log(g.Add(g.Exp(x), 1.0)))),
    "gelu_half_last": lambda g, x: g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)), 0.5),
    "gelu_half_gate": lambda g, x: g.Mul(x, g.Div(g.Add(1.0, g.Erf(g.Mul(0.5**0.5, x))), 2.0)),
    "gelu_tanh_pow": lambda g, x: gelu_tanh(g, x, g.Pow(x, 3.0)),
    "gelu_tanh_mul": lambda g, x: gelu_tanh(g, x, g.Mul(g.Mul(x, x), x)),
    "square": lambda g, x: g.Mul(x, x),
}


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_formula_joins_the_layer(formula):
    g = Builder()
    model = g.model(FORMULAS[formula](g, g.linear(g.input([5, 12]), 12, 19)))
    (step,) = check(model, g.feeds())
    assert "activation-formula" in step.fusions
    assert not any("activation-formula" in step.fusions for step in check(model, g.feeds(), ["activation-formula"]))


def test_a_formula_with_other_constants_is_no_gelu():
    g = Builder()
    x = g.input([5, 12])
    y = g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 1.4)), 1.0)), 0.5)
    assert operations(check(g.model(y), g.feeds())) == ["div"]


@pytest.mark.parametrize("int8", [False, True], ids=["f32", "int8"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_fully_connected_layer_takes_an_activation_and_a_sum(activation, int8):
    g = QdqBuilder(exact=False)
    x, addend = g.input(["batch", 3, 24]), g.input(["batch", 3, 17])
    y = g.MatMul(g.rounded(x), g.int8_weights(24, 17, axis=1)) if int8 else g.MatMul(x, g.weights(24, 17, scale=0.2))
    y = g.Add(addend, ACTIVATIONS[activation](g, g.Add(y, g.weights(17))))
    steps = check(g.model(y), g.feeds(batch=2))
    assert operations(steps) == ["quantize"] * int8 + ["matmul"]
    assert only(steps, "matmul").dtype == ("int8" if int8 else "f32")


def softplus(x):
    return np.logaddexp(0, x)


EXACT = {
    "softplus": (lambda g, x: g.Softplus(x), softplus),
    "log_sigmoid": (lambda g, x: g.Log(g.Sigmoid(x)), lambda x: -softplus(-x)),
    "mish": (lambda g, x: g.Mish(x), lambda x: x * np.tanh(softplus(x))),
    "gelu": (lambda g, x: g.Gelu(x), lambda x: x * np.vectorize(math.erfc)(-x / 2**0.5) / 2),
    "gelu_tanh": (
        lambda g, x: g.Gelu(x, approximate="tanh"),
        lambda x: x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
    ),
    "elu": (lambda g, x: g.Elu(x), lambda x: np.where(x < 0, np.expm1(x), x)),
    "exp": (lambda g, x: g.Exp(x), np.exp),
    "log": (lambda g, x: g.Log(x), np.log),
    "sqrt": (lambda g, x: g.Sqrt(x), np.sqrt),
    "abs": (lambda g, x: g.Abs(x), np.abs),
    "square": (lambda g, x: g.Pow(x, 2), np.square),
    "power": (lambda g, x: g.Pow(x, -1.25), lambda x: x**-1.25),
}


@pytest.mark.parametrize("name", EXACT)
def test_a_fused_activation_is_accurate_over_all_floats(name):
    build, exact = EXACT[name]
    sizes = np.concatenate([np.geomspace(1e-30, 3e38, 400), np.linspace(0.1, 100, 600)])
    x = np.float32([sizes, -sizes]).reshape(1, 1, 2, -1)
    g = Builder()
    model = qfuse.load(g.model(build(g, g.Conv(g.input(x.shape), np.ones([8, 1, 1, 1], np.float32)))))
    assert operations(model.plan(x)) == ["conv"]
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64)).astype(np.float32)
    actual = model.run({"x": x})[model.outputs[0].name][:, 3:4]
    # These are x times a gate, which has to be right only to the last bit of 1, as in their formulas.
    gate_error = 2e-7 * np.clip(-x, 0, 20) if name in ("mish", "gelu", "gelu_tanh") else 0
    assert np.isclose(actual, expected, rtol=1e-6, atol=1e-30 + gate_error, equal_nan=True).all()


@pytest.mark.parametrize("exponent", [2, 3.0, -1.0, 0.5, 7.0, 1.2345678])
def test_a_power_and_a_factor_are_one_pass(exponent):
    g = Builder()
    model = g.model(g.Mul(g.Pow(g.input([7, 33]), exponent), 1.2345678e-7))
    assert operations(check(model, g.feeds())) == ["pow"]


@pytest.mark.parametrize("dtype", [np.int32, np.int8])
def test_powers_of_integers_stay_exact(dtype):
    g = Builder()
    x = np.arange(-3, 4, dtype=dtype) * dtype(1 if dtype == np.int8 else 267)
    y = g.Mul(g.Pow(g.input(x.shape, dtype), dtype(3)), dtype(-3))
    actual = qfuse.load(g.model(y)).run({"x": x})[y]
    assert actual.dtype == dtype
    np.testing.assert_array_equal(actual, x.astype(np.int64) ** 3 * -3)


@pytest.mark.parametrize("int8", [False, True], ids=["f32", "int8"])
@pytest.mark.parametrize(("channels", "kernel", "group"), [(10, 3, 1), (32, 1, 1), (20, 3, 20), (24, 3, 3)])
def test_prelu_joins_a_convolution(channels, kernel, group, int8):
    g = QdqBuilder(exact=False)
    x = g.input([2, channels, 6, 7])
    y = (g.int8_conv if int8 else g.conv)(g.rounded(x) if int8 else x, channels, channels, kernel, group=group)
    y = g.Add(g.PRelu(g.batch_norm(y, channels), g.weights(channels, 1, 1)), x)
    assert operations(check(g.model(y), g.feeds())) == ["quantize"] * int8 + ["conv"]


def test_prelu_joins_a_fully_connected_layer():
    g = Builder()
    y = g.PRelu(g.linear(g.input([5, 12]), 12, 19), g.weights(19))
    assert operations(check(g.model(y), g.feeds())) == ["matmul"]


def test_a_layers_slopes_run_along_one_axis(cli, tmp_path):
    g = Builder()
    x = g.input([2, 6, 6, 6])
    across = g.PRelu(g.conv(x, 6, 6), g.weights(6), name="across")
    twice = g.PRelu(g.PRelu(g.conv(x, 6, 6), g.weights(6, 1, 1)), g.weights(6, 1, 1), name="twice")
    mixed = g.PRelu(g.batch_norm(x, 6), g.weights(6, 1), name="mixed")
    model = g.model(across, twice, mixed)
    assert operations(check(model, g.feeds())).count("prelu") == 1
    assert {node for _, node, _ in declined(cli, tmp_path, model)} == {"across"}


@pytest.mark.parametrize("int8", [False, True], ids=["f32", "int8"])
@pytest.mark.parametrize("axis", range(4))
def test_batch_norm_and_relu_are_one_step_on_any_axis(axis, int8):
    g = QdqBuilder(exact=False)
    shape = [3, 10, 5, 19]
    x = g.rounded(g.input(shape), 0.023) if int8 else g.input(shape)
    along = [shape[axis]] + [1] * (3 - axis)
    y = g.Relu(g.batch_norm(x, 10) if axis == 1 else g.Add(g.Mul(x, g.weights(*along)), g.weights(*along)))
    if int8:
        steps = check(g.model(g.rounded(y, STEP, 0)), g.feeds(), compare=within_a_step(STEP))
    else:
        steps = check(g.model(y), g.feeds())
    assert [step.dtype for step in steps] == (["f32", "int8"] if int8 else ["f32"])


def test_a_photo_s_batch_norm_goes_straight_into_channels_last():
    g = QdqBuilder(exact=False)
    y = g.int8_conv(g.rounded(g.batch_norm(g.input([2, 3, 9, 7]), 3)), 3, 1)
    steps = check(g.model(y), g.feeds())
    assert (operations(steps), reorders(steps)) == (["batchnormalization", "conv"], 0)


def test_float64_layers_keep_their_type_and_stay_apart():
    g = Builder()
    filters, matrix = g.array([4, 3, 1, 1], np.float64), g.array([24, 5], np.float64)
    y = g.Relu(g.Gemm(g.Flatten(g.Relu(g.Conv(g.input([2, 3, 2, 3], np.float64), filters))), matrix))
    model, feeds = qfuse.load(g.model(y)), g.feeds()
    hidden = np.einsum("nchw,fc->nfhw", feeds["x"], filters[..., 0, 0]).clip(0)
    np.testing.assert_allclose(model.run(feeds)[y], (hidden.reshape(2, 24) @ matrix).clip(0), rtol=1e-12, strict=True)
    assert operations(model.plan(feeds)) == ["conv", "relu", "gemm", "relu"]


def test_copies_dropout_and_idle_casts_do_not_stop_a_chain():
    g = Builder()
    y = g.Relu(g.Dropout(g.linear(g.input([5, 12]), 12, 12), 0.5))
    y = g.Relu(g.Cast(g.Identity(g.linear(y, 12, 7)), to=TensorProto.FLOAT))
    assert operations(check(g.model(y), g.feeds())) == ["matmul", "matmul"]


@pytest.mark.parametrize(("disable", "casts"), [([], 2), (["remove-casts"], 5)])
def test_repeated_casts_go(disable, casts):
    g = Builder()
    x = g.input([4, 5], np.int32)
    wide = g.Unsqueeze(g.Cast(x, to=TensorProto.FLOAT), [1])
    outputs = [g.Cast(value, to=TensorProto.FLOAT) for value in (wide, wide, x)] + [g.Cast(x, to=TensorProto.INT8)]
    assert operations(check(g.model(*outputs), g.feeds(), disable)) == ["cast"] * casts


def test_arithmetic_on_sizes_is_done_while_planning():
    g = Builder()
    x = g.input(["rows", 6])
    sizes = g.Cast(g.Shape(x), to=TensorProto.FLOAT)
    counts = g.Cast(g.Mul(g.Sqrt(g.Mul(sizes, sizes)), 2.0), to=TensorProto.INT64)
    assert operations(check(g.model(g.Add(g.ConstantOfShape(counts), g.input([12]))), g.feeds(rows=3))) == ["add"]
