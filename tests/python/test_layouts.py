"""Activations lie channels-last. Views of them are right, and bytes move only where they must."""

import itertools

import numpy as np
import pytest

from plans import check, operations, reorders
from qdq_builder import QdqBuilder

both_precisions = pytest.mark.parametrize("int8", [False, True], ids=["f32", "int8"])


class Layers(QdqBuilder):
    """Float or INT8 layers. The input is channels-last and so is the output, so that neither end needs a reorder."""

    def __init__(self, int8):
        super().__init__()
        self.int8 = int8

    def layer(self, x, channels, filters, kernel=1):
        if not self.int8:
            return self.conv(x, channels, filters, kernel)
        return self.int8_conv(self.rounded(x), channels, filters, kernel)

    def first(self, shape):
        batch, channels, *image = shape
        y = self.layer(self.Transpose(self.input([batch, *image, 5]), perm=[0, 3, 1, 2]), 5, channels)
        return self.rounded(y) if self.int8 else y

    def last(self, x, channels, kernel=3):
        return self.Transpose(self.layer(x, channels, 6, kernel), perm=[0, 2, 3, 1])

    def plan(self, *outputs, disable=(), **sizes):
        return check(self.model(*outputs), self.feeds(**sizes), disable)


@both_precisions
@pytest.mark.parametrize(
    ("before", "after", "moves"),
    [
        ([2, 8, 4, 6], [2, 8, 6, 4], False),
        ([2, 8, 4, 6], [2, 8, 24, 1], False),
        ([2, 8, 1, 1], [4, 4, 1, 1], False),
        ([2, 1, 4, 6], [4, 1, 3, 4], False),
        ([1, 8, 1, 2], [1, 16, 1, 1], True),
        ([2, 8, 4, 6], [2, 4, 8, 6], True),
        ([2, 8, 4, 6], [2, 32, 2, 3], True),
        ([2, 8, 4, 6], [1, 16, 4, 6], True),
        ([2, 8, 4, 6], [4, 4, 4, 6], True),
    ],
    ids=str,
)
def test_a_reshape_between_layers(before, after, moves, int8):
    g = Layers(int8)
    assert reorders(g.plan(g.last(g.Reshape(g.first(before), after), after[1]))) == moves


@both_precisions
def test_a_reshape_that_no_strides_describe_from_either_side(int8):
    g = Layers(int8)
    # A float layer reads a few channels where they lie, even channels-first.
    assert reorders(g.plan(g.last(g.Reshape(g.first([1, 6, 5, 2]), [1, 4, 3, 5]), 4))) == 1 + int8


@both_precisions
@pytest.mark.parametrize(
    ("shape", "moves"), [([2, 8, 1, 1], False), ([2, 1, 3, 4], False), ([2, 8, 3, 4], True), ([1, 8, 1, 2], True)]
)
def test_flatten_is_in_logical_order(shape, moves, int8):
    g = Layers(int8)
    y, features = g.Flatten(g.first(shape)), int(np.prod(shape[1:]))
    assert reorders(g.plan((g.int8_linear if int8 else g.linear)(y, features, 5))) == moves


@both_precisions
@pytest.mark.parametrize("permutation", list(itertools.permutations(range(4))), ids=str)
def test_every_transpose_between_layers(permutation, int8):
    g, shape = Layers(int8), [2, 7, 3, 4]
    y = g.Transpose(g.first(shape), perm=permutation)
    readable = [(0, 1, 2, 3)] if int8 else [(0, 1, 2, 3), (0, 2, 3, 1)]
    assert reorders(g.plan(g.last(y, shape[permutation[1]]))) == (permutation not in readable)


@both_precisions
def test_a_matmul_over_the_channels_needs_no_reorder(int8):
    g = Layers(int8)
    tokens = g.Transpose(g.Reshape(g.first([2, 8, 3, 4]), [2, 8, -1]), perm=[0, 2, 1])
    mixed = g.MatMul(tokens, g.int8_weights(8, 9, axis=1) if int8 else g.weights(8, 9))
    steps = g.plan(g.last(g.Reshape(g.Transpose(mixed, perm=[0, 2, 1]), [2, 9, 3, 4]), 9))
    assert reorders(steps) == 0
    assert {step.dtype for step in steps if step.macs} == {"int8" if int8 else "f32"}


@both_precisions
@pytest.mark.parametrize(
    ("axis", "start", "end", "step"),
    [(0, 1, 3, 1), (1, 2, 7, 1), (1, 0, 8, 2), (1, 7, -9, -1), (2, 1, 4, 1), (3, 0, 6, 2), (3, 4, 0, -2)],
)
def test_a_slice_between_layers(axis, start, end, step, int8):
    g = Layers(int8)
    y = g.Slice(g.first([3, 8, 5, 6]), [start], [end], [axis], [step])
    steps = g.plan(g.last(y, len(range(8)[start:end:step]) if axis == 1 else 8))
    # Kernels take any evenly spaced pixels.
    in_place = axis == 0 or (axis, step) in [(1, 1), (3, 2)]
    assert reorders(steps) == (not in_place)


@both_precisions
def test_a_channel_shuffle_moves_the_bytes_once(int8):
    g = Layers(int8)
    y = g.Transpose(g.Reshape(g.first(["n", 12, 3, 5]), [0, 3, 4, 3, 5]), perm=[0, 2, 1, 3, 4])
    assert reorders(g.plan(g.last(g.Reshape(y, [0, 12, 3, 5]), 12), n=2)) == 1


@both_precisions
def test_so_does_one_whose_result_is_cut_in_two(int8):
    g = Layers(int8)
    y = g.Transpose(g.Reshape(g.first([1, 12, 3, 5]), [0, 2, 6, 3, 5]), perm=[0, 2, 1, 3, 4])
    half = g.Slice(g.Reshape(y, [0, 12, 3, 5]), [6], [12], [1])
    assert reorders(g.plan(g.last(half, 6))) == 1


@both_precisions
def test_an_expanded_value_is_written_out_for_a_layer(int8):
    g = Layers(int8)
    assert reorders(g.plan(g.last(g.Expand(g.first([2, 8, 1, 1]), [1, 1, 4, 5]), 8))) == 1


@both_precisions
def test_readers_share_one_reordered_copy(int8):
    g = Layers(int8)
    y = g.Transpose(g.first([1, 8, 6, 6]), perm=[0, 1, 3, 2])
    assert reorders(g.plan(g.last(y, 8), g.last(y, 8))) == 1


def test_bytes_that_must_move_go_to_the_order_of_the_next_layer():
    g = Layers(int8=False)
    y = g.Tanh(g.Reshape(g.first([2, 8, 4, 6]), [2, 32, 2, 3]))
    y = g.Add(g.input([2, 32, 2, 3]), y)
    assert reorders(g.plan(g.last(y, 32))) == 2


def test_pools_and_activations_keep_the_order():
    g = Layers(int8=False)
    y = g.MaxPool(g.first([2, 8, 9, 9]), kernel_shape=[2, 2])
    y = g.AveragePool(g.Relu(g.batch_norm(y, 8)), kernel_shape=[2, 2])
    assert reorders(g.plan(g.last(g.Add(y, g.Sigmoid(y)), 8))) == 0


@pytest.mark.parametrize("batch", [1, 3])
def test_arithmetic_on_one_plane_of_an_input_reads_it_where_it_is(batch):
    g = Layers(int8=False)
    x = g.input(["batch", 3, 6, 5])
    planes = [g.Add(g.Mul(g.Unsqueeze(g.Gather(x, plane, axis=1), [1]), 0.5), 0.1 * plane) for plane in range(3)]
    assert reorders(g.plan(g.last(g.Concat(*planes, axis=1), 3), batch=batch)) == 0


@pytest.mark.parametrize("planes", [1, 2, 3, 4])
def test_a_photo_is_quantized_straight_into_channels_last(planes):
    g = Layers(int8=True)
    steps = g.plan(g.last(g.input([2, planes, 37, 31]), planes))
    assert (operations(steps), reorders(steps)) == (["quantize", "conv"], 0)


@both_precisions
def test_with_views_off_a_reshape_copies(int8):
    g = Layers(int8)
    y = g.last(g.Reshape(g.first([2, 8, 4, 6]), [2, 8, 6, 4], name="reshape"), 8)
    for disable, expected in ([], ("reshape", "view")), (["reshape-view"], ("reorder", "strided copy")):
        (step,) = (step for step in g.plan(y, disable=disable) if "reshape" in step.nodes)
        assert (step.op, step.kernel) == expected
