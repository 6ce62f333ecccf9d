"""Products of two activations, and lookups in tables, read bytes."""

import itertools
import math

import numpy as np
import pytest

import qfuse
from plans import check, declined, moving, only, operations, reorders
from qdq_builder import STEP, QdqBuilder, assert_same, within_a_step

SIGNS = [(np.uint8, 0), (np.uint8, 97), (np.int8, 0), (np.int8, -13)]


@pytest.mark.parametrize(("first", "second"), list(itertools.product(SIGNS, SIGNS)))
def test_any_two_signs_and_zero_points(first, second):
    g = QdqBuilder()
    a = g.rounded(g.input([2, 3, 7, 21]), STEP, first[1], first[0])
    b = g.rounded(g.input([2, 3, 21, 19]), STEP / 2, second[1], second[0])
    steps = check(g.model(g.MatMul(a, b)), g.feeds(), compare=assert_same)
    assert operations(steps) == ["quantize", "quantize", "matmul"]
    assert (steps[-1].dtype, steps[-1].macs) == ("int8", 2 * 3 * 7 * 21 * 19)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([5, 9], [9, 4]),
        ([2, 1, 5, 9], [3, 9, 4]),
        ([5, 9], [2, 3, 9, 4]),
        ([2, 3, 5, 9], [9, 4]),
        ([2, 3, 5, 9], [1, 1, 9, 4]),
        ([9], [3, 9, 4]),
        ([3, 5, 9], [9]),
        ([3, 1, 1], [3, 1, 6]),
        ([2, 40_000], [40_000, 3]),
    ],
    ids=str,
)
def test_leading_axes_broadcast(first, second):
    g = QdqBuilder()
    steps = check(g.model(g.MatMul(g.rounded(g.input(first)), g.rounded(g.input(second)))), g.feeds())
    assert only(steps, "matmul").dtype == "int8"


def test_a_product_of_nothing_is_zero():
    g = QdqBuilder()
    model = qfuse.load(g.model(g.MatMul(g.rounded(g.input([2, 3, "n"])), g.rounded(g.input([2, "n", 4])))))
    (product,) = model.run(g.feeds(n=0)).values()
    np.testing.assert_array_equal(product, np.zeros([2, 3, 4]))


@pytest.mark.parametrize("pair_first", [True, False])
@pytest.mark.parametrize("first", [(0, 2, 1, 3), (0, 2, 3, 1)], ids=str)
@pytest.mark.parametrize("second", [(0, 2, 1, 3), (0, 2, 3, 1)], ids=str)
def test_transposed_operands_are_read_where_they_lie(first, second, pair_first):
    g = QdqBuilder()

    def operand(permutation):
        x = g.input([2, 13, 3, 13])
        if pair_first:
            return g.Transpose(g.rounded(x), perm=permutation)
        return g.rounded(g.Transpose(x, perm=permutation))

    steps = check(g.model(g.MatMul(operand(first), operand(second))), g.feeds(), compare=assert_same)
    assert [step.op for step in moving(steps)] == ["quantize", "quantize", "matmul"]
    assert steps[-1].dtype == "int8"


def test_an_operand_without_dense_rows_or_columns_is_copied():
    g = QdqBuilder()
    a = g.Transpose(g.rounded(g.input([5, 6, 3])), perm=[2, 0, 1])
    steps = check(g.model(g.MatMul(a, g.rounded(g.input([3, 6, 4])))), g.feeds(), compare=assert_same)
    assert (only(steps, "matmul").dtype, reorders(steps)) == ("int8", 1)


@pytest.mark.parametrize(
    ("disable", "last_steps"),
    [
        ([], []),
        (["fold-dequantize"], ["dequantize"]),
        (["fold-requantize", "pointwise-chain"], ["quantize", "dequantize"]),
    ],
)
def test_a_scale_and_a_pair_fold_into_the_product(disable, last_steps):
    g = QdqBuilder(exact=False)
    x = g.rounded(g.input(["batch", 17, 24]), 0.027)
    scores = g.Mul(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1])), 1 / math.sqrt(24))
    model = g.model(g.rounded(scores, 0.041, 3, np.int8))
    steps = check(model, g.feeds(batch=3), disable, compare=within_a_step(0.041))
    assert operations(steps) == ["quantize", "matmul", *last_steps]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_constant_stack_of_weights(dtype):
    g = QdqBuilder()
    y = g.MatMul(g.rounded(g.input([3, 5, 12])), g.dequantize(g.array([3, 12, 7], dtype), 1 / 256, dtype=dtype))
    steps = check(g.model(g.quantize(y)), g.feeds(), compare=assert_same)
    assert (only(steps, "matmul").dtype, only(steps, "matmul").output) == ("int8", "uint8[3, 5, 7]")


def test_a_stack_of_weights_with_several_scales_runs_in_float(cli, tmp_path):
    g = QdqBuilder()
    model = g.model(g.MatMul(g.rounded(g.input([3, 5, 12])), g.int8_weights(3, 12, 7), name="product"))
    assert only(check(model, g.feeds()), "matmul").dtype == "f32"
    assert declined(cli, tmp_path, model) == [("int8-layer", "product", "its stack of weights has more than one scale")]


def table(g, dtype, per_row, shape=(50, 19)):
    count = shape[:1] if per_row else ()
    scale = np.asarray(g.random.uniform(0.01, 0.02, count), np.float32)
    return g.DequantizeLinear(g.array(shape, dtype), scale, g.array(count, dtype), axis=0)


@pytest.mark.parametrize("index_type", [np.int64, np.int32])
@pytest.mark.parametrize("per_row", [True, False])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(("shape", "indices"), [((101, 19), [3, 40]), ((101, 2, 5), [])], ids=str)
def test_an_embedding_dequantizes_only_its_rows(dtype, per_row, index_type, shape, indices):
    g = QdqBuilder()
    model = g.model(g.Gather(table(g, dtype, per_row, shape), g.input(indices, index_type)))
    steps = check(model, g.feeds(), compare=assert_same)
    assert operations(steps) == (["gather"] if per_row else ["gather", "dequantize"])
    assert (steps[0].dtype, steps[0].kernel.split(":")[0]) == ("int8", "embedding")


def test_an_embedding_passes_its_bytes_to_a_layer():
    g = QdqBuilder()
    rows = g.Gather(g.dequantize(g.array([101, 24], np.int8), dtype=np.int8), g.input([2, 9], np.int64))
    steps = check(g.model(g.MatMul(rows, g.int8_weights(24, 7, axis=1))), g.feeds(), compare=assert_same)
    assert [(step.op, step.dtype) for step in steps] == [("gather", "int8"), ("matmul", "int8")]


def test_a_table_may_be_the_weights_of_a_layer_too():
    g = QdqBuilder()
    tied = table(g, np.int8, per_row=True, shape=(101, 8))
    steps = check(g.model(g.Add(g.MatMul(g.Gather(tied, g.input([6], np.int64)), g.Transpose(tied)), 1.5)), g.feeds())
    assert [(step.op, step.dtype) for step in steps] == [("gather", "int8"), ("matmul", "f32")]


@pytest.mark.parametrize("index", [50, -51, 1 << 40])
def test_an_index_outside_the_table_is_refused(index):
    g = QdqBuilder()
    model = qfuse.load(g.model(g.Gather(table(g, np.int8, per_row=True), g.input([2], np.int64), name="words")))
    with pytest.raises(qfuse.Error, match=f"'words'.*index {index} is out of range"):
        model.run({"x": np.array([3, index])})
