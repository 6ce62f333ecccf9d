"""Any connected elementwise operators on floats and booleans run as one pass."""

import math

import numpy as np
import pytest
from onnx import TensorProto

import qfuse
from onnx_builder import Builder
from plans import check, kernels, lying, operations, reorders
from qdq_builder import assert_same

FLOAT, BOOL = TensorProto.FLOAT, TensorProto.BOOL
SPECIAL = np.float32(
    [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 1e30, -1e-30, 3e9, 1, -1, 0.49999997]
)

EXACT = {
    "floor": lambda g, a, b: g.Add(g.Floor(a), g.Ceil(b)),
    "round": lambda g, a, b: g.Mul(g.Round(a), g.Sign(b)),
    "softsign": lambda g, a, b: g.Sub(g.Softsign(a), b),
    "less": lambda g, a, b: g.Where(g.Less(a, b), a, g.Neg(b)),
    "greater": lambda g, a, b: g.Xor(g.Greater(a, b), g.LessOrEqual(a, 0.5)),
    "at_least": lambda g, a, b: g.And(g.GreaterOrEqual(a, b), g.Not(g.Equal(a, 1.0))),
    "nan": lambda g, a, b: g.Or(g.IsNaN(a), g.IsInf(b)),
    "inf": lambda g, a, b: g.Xor(g.IsInf(a, detect_negative=0), g.IsInf(b, detect_positive=0)),
    "casts": lambda g, a, b: g.Mul(g.Cast(g.Cast(a, to=BOOL), to=FLOAT), b),
    "variadic": lambda g, a, b: g.Sum(g.Max(a, b, 0.25), g.Min(b, a, -1.0), a),
    "prelu": lambda g, a, b: g.PRelu(g.Add(a, b), b),
}


@pytest.mark.parametrize("name", EXACT)
def test_every_pair_of_special_numbers(name):
    g = Builder()
    a, b = g.input([17, 16]), g.input([17, 16])
    feeds = {a: np.resize(SPECIAL, [17, 16]), b: np.resize(SPECIAL.repeat(16), [17, 16])}
    assert kernels(check(g.model(EXACT[name](g, a, b)), feeds, compare=assert_same)) == ["pointwise"]


@pytest.mark.parametrize(
    ("op", "exact"),
    [("Erf", np.vectorize(math.erf)), ("Sin", np.sin), ("Cos", np.cos), ("Sigmoid", lambda x: 1 / (1 + np.exp(-x)))],
)
def test_functions_are_accurate_over_all_floats(op, exact):
    sizes = np.concatenate([np.geomspace(1e-30, 3e38, 1000), np.linspace(0, 90, 4001), [np.inf, np.nan]])
    x = np.float32([sizes, -sizes])
    g = Builder()
    y = g.node(op, g.input(x.shape))
    model = qfuse.load(g.model(y))
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64))
    near_a_root = 1e-9 * np.minimum(np.nan_to_num(np.abs(x)), 100) if op in ("Sin", "Cos") else 0
    assert np.isclose(model.run({"x": x})[y], expected, rtol=5e-7, atol=1e-37 + near_a_root, equal_nan=True).all()
    assert kernels(model.plan(x)) == ["pointwise"]


@pytest.mark.parametrize("shape", [[1, 1, 1], [2, 3, 5], [3, 700, 2], [2, 33, 31], [2, 3, 1031], [5, 64, 64]], ids=str)
@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 0, 1)], ids=str)
def test_many_operands_that_broadcast_in_every_way(shape, order):
    g = Builder()
    x = lying(g, shape, order)
    a, b, c = (g.input([size if axis == kept else 1 for axis, size in enumerate(shape)]) for kept in range(3))
    mask = g.input(shape[1:], np.bool_)
    y = g.Mul(g.Sub(x, a), b)
    y = g.Where(mask, g.Div(y, g.Add(g.Exp(y), 1.0)), g.Mul(g.Add(x, c), g.input([])))
    steps = (
        check(g.model(y, x), g.feeds()) if math.prod(shape) > 1 else check(g.model(g.Concat(y, x, axis=0)), g.feeds())
    )
    assert kernels(steps).count("pointwise") == 1


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32, np.int64, np.bool_])
def test_a_cast_from_integers_starts_a_chain(dtype):
    g = Builder()
    x = g.Slice(g.input([7, 50], dtype), [1], [46], [1])
    y = g.Mul(g.Sub(g.Cast(x, to=FLOAT), g.weights(45)), g.input([7, 1]))
    assert operations(check(g.model(y), g.feeds())) == ["cast"]


def test_a_value_that_is_needed_outside_ends_a_chain():
    g = Builder()
    y = g.Sin(g.Mul(g.input([5, 40]), g.input([40])))
    assert operations(check(g.model(y, g.Add(g.Erf(y), y)), g.feeds())) == ["mul", "erf"]


def test_a_chain_of_more_inputs_and_terms_than_a_step_takes():
    g = Builder()
    y = g.input([3, 21])
    for _ in range(11):
        y = g.Add(g.Cos(y), g.input([3, 21]))
    for _ in range(30):
        y = g.Mul(g.Cos(y), g.Tanh(g.Add(y, 1.0)))
    assert 3 <= len(check(g.model(y), g.feeds())) <= 6


def test_a_chain_reads_a_split_and_writes_into_a_concat():
    g = Builder()
    first, second = g.Split(g.input([1, 301, 6]), axis=2, num_outputs=2, outputs=2)
    parts = g.Sub(g.Mul(first, g.weights(301, 3)), g.Mul(second, first)), g.Exp(second)
    steps = check(g.model(g.Concat(*parts, axis=2)), g.feeds())
    assert kernels(steps) == ["pointwise"] * 2


def test_a_quotient_that_is_rounded_is_a_true_quotient():
    g = Builder()
    x = g.input([8, 200])
    outputs = [g.Floor(g.Div(x, float(divisor))) for divisor in (41, 47, 55, 61)]
    check(g.model(*outputs), {x: np.arange(1600, dtype=np.float32).reshape(8, 200)}, compare=assert_same)


@pytest.mark.parametrize(
    "spelling",
    [
        lambda g, x, ramp: g.Div(g.Mul(x, ramp()), [6.0]),
        lambda g, x, ramp: g.Mul(g.Mul(1 / 6, ramp()), x),
        lambda g, x, ramp: g.Mul(g.Mul(x, 1 / 6), ramp()),
        lambda g, x, _: g.Mul(x, g.HardSigmoid(x, alpha=0.25, beta=0.4)),
    ],
)
def test_a_hard_swish_that_is_spelled_out_joins_its_layer(spelling):
    g = Builder()
    x = g.Mul(g.conv(g.input([1, 1, 7, 5]), 1, 8), 3.0)
    y = spelling(g, x, lambda: g.Clip(g.Add(x, [3.0]), 0.0, 6.0))
    steps = check(g.model(g.conv(y, 8, 1)), g.feeds())
    assert (operations(steps), reorders(steps)) == (["conv", "conv"], 0)


def test_casts_to_and_from_float16_round_as_numpy_does():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)[:-3]
    with np.errstate(all="ignore"):
        floats = np.float32(halves) * np.float32([[1], [1 + 2**-11], [1 + 2**-10 + 2**-11], [0.7], [3e-9], [1e9]])
        narrowed = floats.astype(np.float16)
    g = Builder()
    wide = g.Cast(g.input(halves.shape, np.float16), to=FLOAT)
    narrow = g.Cast(g.input(floats.shape), to=TensorProto.FLOAT16)
    model, feeds = qfuse.load(g.model(wide, narrow)), {"x": halves, "x1": floats}
    assert_same(model.run(feeds), {wide: floats[0], narrow: narrowed})
    assert kernels(model.plan(feeds)) == ["pointwise"] * 2
