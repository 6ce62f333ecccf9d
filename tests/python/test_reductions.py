"""Reductions, softmax and the norms have kernels for any axes, and take a tensor in the order in which it lies."""

import numpy as np
import pytest

import qfuse
from onnx_builder import Builder, decibels
from plans import check, kernels, lying, operations, reorders
from qdq_builder import QdqBuilder, within_a_step

ROW_MAJOR, CHANNELS_LAST = (0, 1, 2, 3), (0, 2, 3, 1)
both_orders = pytest.mark.parametrize("order", [ROW_MAJOR, CHANNELS_LAST], ids=["planar", "channels-last"])
SHAPES = [[2, 3, 5, 7], [1, 19, 33, 18], [2, 300, 1, 3], [1, 5, 131, 129]]
FOLDS = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceProd": np.prod,
    "ReduceL1": lambda x, **how: np.sum(np.abs(x), **how),
    "ReduceL2": lambda x, **how: np.sqrt(np.sum(x * x, **how)),
    "ReduceSumSquare": lambda x, **how: np.sum(x * x, **how),
}


def run(model, feeds):
    """The outputs, which the number of threads does not change, and the plan."""
    one, several = (qfuse.load(model, threads=threads) for threads in (1, 2))
    outputs = list(several.run(feeds).values())
    for alone, shared in zip(one.run(feeds).values(), outputs, strict=True):
        np.testing.assert_array_equal(alone, shared)
    return outputs, several.plan(feeds)


@both_orders
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("op", FOLDS)
def test_reductions(op, shape, order):
    cases = [((1,), 1), ((-1,), 0), ((2,), 0), ((1, 2), 1), ((0, 2), 0), ((1, 3), 1), ((0, 1, 2, 3), 0)]
    g = Builder()
    x = lying(g, shape, order)
    model = g.model(*(g.node(op, x, list(axes), keepdims=keep) for axes, keep in cases))
    clean = g.feeds()["x"] * 0.01 + 1 if op == "ReduceProd" else g.feeds()["x"] + 0.3
    spoiled = clean.copy()
    spoiled.flat[[4, 77, -1]] = np.nan, np.inf, -np.inf
    for data in (clean, spoiled):
        outputs, steps = run(model, {"x": data})
        for output, (axes, keep) in zip(outputs, cases, strict=True):
            with np.errstate(invalid="ignore"):
                expected = FOLDS[op](np.float64(data).transpose(np.argsort(order)), axis=axes, keepdims=bool(keep))
            assert decibels(output, expected) > (90 if op == "ReduceProd" else 120), axes
    assert kernels(steps).count("reduce") == len(cases)


@both_orders
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
def test_the_place_of_an_extreme_among_ties(op, shape, order):
    g = Builder()
    x = lying(g, shape, order)
    outputs = [g.node(op, x, axis=axis, keepdims=last, select_last_index=last) for axis in range(4) for last in (0, 1)]
    data = np.round(g.feeds()["x"])
    data.flat[[5, 50]] = np.inf, -np.inf
    assert kernels(check(g.model(*outputs), {"x": data})).count("reduce") == 8


@both_orders
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_softmax_along_every_axis(shape, order):
    g = Builder()
    x = lying(g, shape, order)
    model = g.model(*(g.node(op, x, axis=axis) for axis in range(4) for op in ("LogSoftmax", "Softmax")))
    data = g.feeds()["x"] * 20
    data.flat[[4, 77, 100, -1]] = np.nan, np.inf, -1e30, -np.inf
    outputs, steps = run(model, {"x": data})
    for axis in range(4):
        with np.errstate(invalid="ignore"):
            shifted = np.float64(data).transpose(np.argsort(order))
            shifted -= shifted.max(axis, keepdims=True)
            logarithm = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
        np.testing.assert_allclose(outputs[2 * axis], logarithm, rtol=1e-6, atol=1e-6)
        np.testing.assert_allclose(outputs[2 * axis + 1], np.exp(logarithm), rtol=1e-5, atol=1e-37)
    assert kernels(steps).count("softmax") == 8


@pytest.mark.parametrize("length", [3, 40])
def test_the_logarithm_of_a_probability_next_to_one_keeps_its_digits(length):
    g = Builder()
    y = g.LogSoftmax(g.input([length]))
    output = qfuse.load(g.model(y)).run({"x": np.float32([0] + [-22] * (length - 1))})[y]
    assert output[0] == pytest.approx(-(length - 1) * np.exp(-22), rel=1e-6, abs=0)


def test_a_reduction_between_layers_moves_nothing():
    g = Builder()
    y = g.conv(g.input([2, 1, 9, 7]), 1, 12)
    y = g.Mul(g.Sub(y, g.ReduceMax(y, [1])), g.ReduceL2(y, [2]))
    assert reorders(check(g.model(g.conv(g.Softmax(y, axis=1), 12, 1)), g.feeds())) == 0


def spelled(g, x, axes, centers=True, divide=lambda g, x, y: g.Div(x, g.Sqrt(y))):
    deviation = g.Sub(x, g.ReduceMean(x, axes)) if centers else x
    return divide(g, deviation, g.Add(g.ReduceMean(g.Pow(deviation, 2.0), axes), 1e-3))


def flattening(g, x, shape):
    def mean(value):
        return g.ReduceMean(g.Reshape(value, [*shape[:2], 1, -1]), [3])

    deviation = g.Sub(x, mean(x))
    return g.Div(deviation, g.Sqrt(g.Add(mean(g.Mul(deviation, deviation)), 1e-5)))


def by_instances(g, x, shape):
    grouped = g.InstanceNormalization(g.Reshape(x, [0, 2, -1]), g.positive(2), g.weights(2))
    return g.Reshape(grouped, shape)


def affine(g, x, *shape):
    return g.Add(g.Mul(x, g.weights(*shape)), g.weights(*shape))


NORMS = {
    "layer": lambda g, x, s: g.LayerNormalization(x, g.weights(s[3]), g.weights(s[3])),
    "layer_without_bias": lambda g, x, s: g.LayerNormalization(x, g.weights(s[3]), epsilon=0.1),
    "instance": lambda g, x, s: g.InstanceNormalization(x, g.weights(s[1]), g.weights(s[1])),
    "group": lambda g, x, s: g.GroupNormalization(x, g.weights(s[1]), g.weights(s[1]), num_groups=2),
    "spelled_layer": lambda g, x, s: affine(g, spelled(g, x, [-1]), s[3]),
    "spelled_channels": lambda g, x, s: affine(g, spelled(g, x, [1]), s[1], 1, 1),
    "spelled_instance": lambda g, x, s: affine(g, spelled(g, x, [2, 3]), s[1], 1, 1),
    "spelled_apart": lambda g, x, s: spelled(g, x, [1, 3], divide=lambda g, x, y: g.Mul(g.Pow(y, -0.5), x)),
    "flattening_instance": lambda g, x, s: affine(g, flattening(g, x, s), 1, s[1], 1, 1),
    "torch_group": lambda g, x, s: affine(g, by_instances(g, x, s), s[1], 1, 1),
    "rms": lambda g, x, s: g.Mul(
        g.weights(s[3]), spelled(g, x, [3], False, lambda g, x, y: g.Mul(x, g.Div(1.0, g.Sqrt(y))))
    ),
    "rms_of_images": lambda g, x, s: spelled(g, x, [2, 3], False, lambda g, x, y: g.Mul(x, g.Reciprocal(g.Sqrt(y)))),
}


@both_orders
@pytest.mark.parametrize("shape", [[2, 6, 5, 7], [1, 22, 41, 50]], ids=str)
@pytest.mark.parametrize("name", NORMS)
def test_a_norm_and_what_follows_are_one_step(name, shape, order):
    g = Builder()
    x = lying(g, shape, order)
    y = g.Add(x, g.Relu(NORMS[name](g, x, shape)))
    assert operations(check(g.model(y), {"x": g.feeds()["x"] * 3 + 2})) == ["norm"]


@pytest.mark.parametrize("name", ["instance", "group", "spelled_channels", "flattening_instance", "torch_group"])
def test_a_norm_between_layers_moves_nothing(name):
    g = Builder()
    y = NORMS[name](g, g.conv(g.input([2, 1, 9, 7]), 1, 12, 3), [2, 12, 9, 7])
    assert reorders(check(g.model(g.conv(y, 12, 1)), g.feeds())) == 0


@both_orders
@pytest.mark.parametrize("axes", [(3,), (2, 3)], ids=str)
def test_a_large_mean_cancels_nothing_and_a_nan_stays_in_its_set(axes, order):
    g = Builder()
    model = g.model(spelled(g, lying(g, [2, 4, 90, 100], order), list(axes)))
    data = g.feeds()["x"] + 3000
    data.flat[[7, -3]] = np.nan, np.inf
    (output,), _ = run(model, {"x": data})
    x = np.float64(data).transpose(np.argsort(order))
    with np.errstate(invalid="ignore"):
        assert decibels(output, (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-3)) > 60


def test_layer_norms_whose_scale_is_not_one_constant_row():
    g = Builder()
    x = g.input([3, 4, 9])
    wide = g.LayerNormalization(x, g.weights(4, 9), g.weights(9), axis=1)
    assert kernels(check(g.model(wide, g.LayerNormalization(x, g.input([9]))), g.feeds())) == ["norm", "pointwise"] * 2


def test_look_alikes_are_no_norms():
    g = Builder()
    x, other = g.input([3, 8, 8]), g.input([3, 8, 8])

    def spread(value, axis):
        return g.Sqrt(g.Add(g.ReduceMean(g.Mul(value, value), [axis]), 1e-5))

    centered = g.Sub(x, g.ReduceMean(x, [2]))
    dropped = g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [0], keepdims=0), 1e-5))
    outputs = g.Div(x, spread(other, 2)), g.Div(x, spread(centered, 2)), g.Div(other, dropped)
    assert "norm" not in operations(check(g.model(*outputs), g.feeds()))
    check(g.model(*outputs, g.Div(centered, spread(centered, 1))), g.feeds())


def test_a_norm_quantizes_its_result():
    g = QdqBuilder(exact=False)
    y = g.rounded(g.LayerNormalization(g.input([70, 45]), g.weights(45), g.weights(45)), 0.05)
    assert operations(check(g.model(y), g.feeds(), compare=within_a_step(0.05))) == ["norm", "dequantize"]


def test_a_long_sum_of_equal_elements_stays_accurate():
    g = Builder()
    y = g.ReduceSum(g.input([9, 16_000]), [1])
    x = np.repeat(np.linspace(0.1, 0.9, 9, dtype=np.float32)[:, None], 16_000, axis=1)
    np.testing.assert_allclose(qfuse.load(g.model(y)).run({"x": x})[y].ravel(), x.sum(axis=1, dtype=float), rtol=2e-6)
