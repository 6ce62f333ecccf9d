"""Which kernel a float layer or product gets, what it reads in place, and that its numbers depend on neither."""

import numpy as np
import pytest

import qfuse
from onnx_builder import Builder, assert_matches, run_onnxruntime
from plans import check, only, operations, reorders


def family(step):
    return step.kernel.split(":")[0]


LAYERS = {
    "gemm": ([32, 5, 7], 48, {}),
    "direct": ([32, 9, 9], 48, {"kernel": 3, "stride": 2}),
    "narrow": ([64, 9, 9], 1, {"kernel": 5}),
    "depthwise": ([24, 9, 19], 24, {"kernel": 5, "group": 24}),
    "winograd2": ([64, 8, 7], 64, {"kernel": 3}),
    "winograd4": ([48, 31, 30], 48, {"kernel": 3}),
}


def layer(name):
    g = Builder()
    image, filters, attributes = LAYERS[name]
    return g, g.conv(g.input(["n", *image]), image[0], filters, **attributes)


@pytest.mark.parametrize("name", LAYERS)
def test_results_depend_on_neither_the_threads_nor_the_batch(name):
    g, y = layer(name)
    model, feeds = g.model(y), g.feeds(n=3)
    loaded = qfuse.load(model, threads=2)
    assert family(only(loaded.plan(feeds), "conv")) == name
    together = loaded.run(feeds)
    assert_matches(together, run_onnxruntime(model, feeds), at_least=110)
    ((key, images),) = feeds.items()
    (alone,) = qfuse.load(model, threads=1).run({key: images[2:]}).values()
    np.testing.assert_array_equal(alone, next(iter(together.values()))[2:])


@pytest.mark.parametrize("name", LAYERS)
def test_a_nan_reaches_its_windows_alone_and_survives_a_relu(name):
    g, y = layer(name)
    model, feeds = g.model(g.Relu(y)), g.feeds(n=1)
    next(iter(feeds.values()))[0, 3, 4, 4] = np.nan
    (actual,) = qfuse.load(model).run(feeds).values()
    (sums,) = run_onnxruntime(g.model(y), feeds).values()
    assert 0 < np.isnan(sums).sum() < sums.size
    np.testing.assert_allclose(actual, np.maximum(sums, 0), atol=1e-4)


@pytest.mark.parametrize("outlier", [np.inf, -1e30, -1e9])
@pytest.mark.parametrize("activation", ["Identity", "Abs"])
@pytest.mark.parametrize("name", ["winograd2", "winograd4"])
def test_an_outlier_anywhere_in_a_tile_spoils_only_its_windows(name, activation, outlier):
    g, y = layer(name)
    model, feeds = g.model(g.node(activation, y)), g.feeds(n=17)
    (images,) = feeds.values()
    for index in range(16):
        images[index, 5, 2 + index // 4, 2 + index % 4] = outlier
    images[16, 0, 0, 0] = images[16, -1, -1, -1] = outlier
    (actual,), (expected,) = qfuse.load(model).run(feeds).values(), run_onnxruntime(model, feeds).values()
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("image", [[40], [13, 11]], ids=str)
def test_a_first_layer_reads_channels_first_images_in_place(image):
    g = Builder()
    rank = len(image)
    y = g.Conv(g.input([2, 3, *image]), g.weights(16, 3, *[3] * rank), strides=[2] * rank, pads=[1] * 2 * rank)
    assert reorders(check(g.model(g.GlobalAveragePool(y)), g.feeds())) == 0


def test_a_long_sum_rounds_alike_in_any_batch():
    g = Builder()
    model = qfuse.load(g.model(g.linear(g.input(["n", 2000]), 2000, 50)))
    ((key, rows),) = g.feeds(n=30).items()
    (together,), (alone,) = model.run({key: rows}).values(), model.run({key: rows[:1]}).values()
    np.testing.assert_array_equal(alone, together[:1])


def test_a_float_layer_writes_over_its_addend():
    g = Builder()
    x = g.conv(g.input([1, 3, 9, 9]), 3, 20)
    y = g.Add(g.conv(g.Relu(g.conv(x, 20, 20)), 20, 20, name="residual"), x)
    steps = check(g.model(g.conv(y, 20, 16)), g.feeds())
    assert [step.nodes[0] for step in steps if "add-in-place" in step.fusions] == ["residual"]


def test_attention_reads_its_heads_in_place():
    g = Builder()
    queries, keys = g.input([2, 9, 3, 10]), g.input([2, 21, 3, 10])
    scores = g.MatMul(g.Transpose(queries, perm=[0, 2, 1, 3]), g.Transpose(keys, perm=[0, 2, 3, 1]))
    steps = check(g.model(scores), g.feeds())
    assert (operations(steps), reorders(steps)) == (["matmul"], 0)


@pytest.mark.parametrize(
    ("a", "b"), [([7], [7, 5]), ([2, 3, 7], [7]), ([7], [2, 7, 3]), ([2, 1, 3, 7], [4, 7, 9])], ids=str
)
def test_products_of_vectors_and_of_stacks_that_broadcast(a, b):
    g = Builder()
    assert family(only(check(g.model(g.MatMul(g.input(a), g.input(b))), g.feeds()), "matmul")) == "product"


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("transposes", [(0, 0), (0, 1), (1, 0), (1, 1)], ids=str)
def test_any_gemm_has_kernels(transposes, constant):
    g = Builder()
    a, b = (shape[::-1] if flag else shape for shape, flag in zip(([5, 7], [7, 9]), transposes, strict=True))
    operands = g.input(a), g.weights(*b) if constant else g.input(b), g.input([5, 1])
    y = g.Gemm(*operands, transA=transposes[0], transB=transposes[1], alpha=0.5, beta=-2.0)
    assert "plain" not in {step.kernel for step in check(g.model(y), g.feeds())}


@pytest.mark.parametrize(("image", "group"), [([17], 1), ([8, 9], 2), ([8, 9], 6), ([4, 5, 6], 1)], ids=str)
def test_a_convolution_whose_weights_are_an_input(image, group):
    g = Builder()
    operands = g.input([2, 6, *image]), g.input([6, 6 // group, *[3] * len(image)]), g.input([6])
    y = g.Conv(*operands[: 2 if group == 2 else 3], group=group, pads=[1] * 2 * len(image))
    assert family(only(check(g.model(y), g.feeds()), "conv")) == "packing"


@pytest.mark.parametrize("kernel", ["narrow", "product"])
def test_an_infinity_where_two_vectors_overlap_stays_one(kernel):
    g, depth = Builder(), 67
    column = np.abs(g.array([depth, 1])) + 0.1
    x = g.input([depth + 2, depth])
    y = g.MatMul(x, column if kernel == "narrow" else g.input([depth, 1]))
    feeds = g.feeds() | ({} if kernel == "narrow" else {"x1": column})
    np.fill_diagonal(feeds["x"], np.inf)
    feeds["x"][depth, depth - 5] = np.nan
    loaded = qfuse.load(g.model(y))
    assert family(only(loaded.plan(feeds), "matmul")) == kernel
    expected = (feeds["x"] * column.T).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(loaded.run(feeds)[y], expected, rtol=1e-5, atol=1e-5)
