"""Concat on any axis, in float and INT8, and producers that write straight into it."""

import numpy as np
import pytest

from plans import check, only, operations
from qdq_builder import STEP, QdqBuilder, assert_same

SHAPE = [2, 6, 5, 4]
both_precisions = pytest.mark.parametrize("int8", [False, True], ids=["f32", "int8"])
every_axis = pytest.mark.parametrize("axis", [0, 1, 2, 3, -1, -3])


def resized(axis, size, batch=2):
    shape = [batch, *SHAPE[1:]]
    shape[axis] = size
    return shape


def produce(g, shape, int8):
    """A layer's result of this shape, from an input of its own."""
    x = g.input([shape[0], 5, *shape[2:]])
    return g.int8_conv(g.rounded(x), 5, shape[1], kernel=3) if int8 else g.conv(x, 5, shape[1], kernel=3)


def consume(g, x, channels, int8):
    return g.int8_conv(g.rounded(x), channels, 7, kernel=3) if int8 else g.conv(x, channels, 7, kernel=3)


def channels_of(axis, total):
    return resized(axis, total)[1]


@both_precisions
@every_axis
@pytest.mark.parametrize("batch", [1, 3])
def test_between_layers(axis, batch, int8):
    g = QdqBuilder()
    parts = [g.Relu(produce(g, resized(axis, size, batch), int8)) for size in (3, 1, 17)]
    steps = check(g.model(consume(g, g.Concat(*parts, axis=axis), channels_of(axis, 21), int8)), g.feeds())
    assert [op for op in operations(steps) if op not in ("quantize", "concat")] == ["conv"] * 4
    concat = only(steps, "concat")
    assert concat.dtype == ("int8" if int8 else "f32")
    # A part must be evenly spaced pixels for a kernel to write it.
    contiguous = axis == 0 or (axis == 2 and batch == 1)
    assert (concat.kernel == "in place") == (contiguous or axis % 4 == 1)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int8, np.int64])
@pytest.mark.parametrize(("rank", "axis"), [(rank, axis) for rank in (1, 2, 3, 5) for axis in range(rank)])
def test_of_inputs(rank, axis, dtype):
    g = QdqBuilder()
    parts = [g.input([size if index == axis else 3 for index in range(rank)], dtype) for size in (2, 0, 5)]
    steps = check(g.model(g.Concat(*parts, parts[0], axis=axis)), g.feeds(), compare=assert_same)
    assert [step.op for step in steps] == ["concat"]


@every_axis
@pytest.mark.parametrize("output", [(STEP, 121, np.uint8), (STEP / 2, 20, np.int8), (STEP * 4, 0, np.uint8)], ids=str)
def test_differing_scales_and_signs_come_to_the_output_s(axis, output):
    g = QdqBuilder()
    roundings = [(STEP, 121, np.uint8), (STEP, -7, np.int8), (STEP * 2, 0, np.int8), (STEP / 4, 0, np.uint8)]
    parts = [g.rounded(produce(g, resized(axis, 3), int8=True), *rounding) for rounding in roundings]
    y = g.int8_conv(g.rounded(g.Concat(*parts, axis=axis), *output), channels_of(axis, 12), 7)
    steps = check(g.model(y), g.feeds(), compare=assert_same)
    assert only(steps, "concat").dtype == "int8"
    assert not {"dequantize", "requantize"} & set(operations(steps))
    steps = check(g.model(y), g.feeds(), ["conv-activation"], compare=assert_same)
    # Signed bytes with zero point -7 stand for the same numbers as unsigned ones with 121.
    assert operations(steps).count("requantize") == (2 if output == roundings[0] else 4)


def test_parts_of_one_scale_stay_int8_without_a_pair_behind_them():
    g = QdqBuilder()
    parts = [g.rounded(produce(g, SHAPE, int8=True)) for _ in range(2)]
    steps = check(g.model(g.int8_conv(g.Concat(*parts, axis=1), 12, 7)), g.feeds(), compare=assert_same)
    assert [step.dtype for step in steps if step.op in ("conv", "concat")] == ["int8"] * 4


def test_parts_of_different_scales_meet_in_float_without_a_pair_behind_them():
    g = QdqBuilder()
    parts = [g.rounded(produce(g, SHAPE, int8=True), scale) for scale in (STEP, 2 * STEP)]
    assert only(check(g.model(g.Concat(*parts, axis=1)), g.feeds(), compare=assert_same), "concat").dtype == "f32"


@both_precisions
@every_axis
@pytest.mark.parametrize("position", [0, 1, 2])
def test_an_empty_part_adds_nothing(axis, position, int8):
    g = QdqBuilder()
    empty = g.Relu(g.input(resized(axis, 0)))
    parts = [produce(g, resized(axis, 3), int8) for _ in range(2)]
    parts.insert(position, g.rounded(empty, 1.0, 3, np.int8) if int8 else empty)
    steps = check(g.model(consume(g, g.Concat(*parts, axis=axis), channels_of(axis, 6), int8)), g.feeds())
    assert only(steps, "concat").dtype == ("int8" if int8 else "f32")


@both_precisions
@pytest.mark.parametrize("sizes", [(0, 2), (2, 0), (1, 1)], ids=str)
def test_a_part_that_is_empty_in_some_runs(sizes, int8):
    g = QdqBuilder()
    parts = [produce(g, resized(0, name), int8) for name in ("a", "b")]
    model = g.model(consume(g, g.Concat(*parts, axis=0), 6, int8))
    assert only(check(model, g.feeds(a=sizes[0], b=sizes[1])), "concat").kernel == "in place"


@both_precisions
@every_axis
def test_repeated_parts(axis, int8):
    g = QdqBuilder()
    a, b = (produce(g, resized(axis, 3), int8) for _ in range(2))
    steps = check(g.model(consume(g, g.Concat(a, b, a, a, axis=axis), channels_of(axis, 12), int8)), g.feeds())
    assert operations(steps).count("conv") == 3
    assert only(steps, "concat").kernel == "strided copy"


@both_precisions
@pytest.mark.parametrize("outer", [0, 1, 2, 3])
@pytest.mark.parametrize("inner", [0, 1, 2, 3])
def test_nested(inner, outer, int8):
    g = QdqBuilder()
    halves = [g.Concat(*(produce(g, resized(inner, size), int8) for size in (2, 3)), axis=inner) for _ in range(2)]
    channels = channels_of(inner, 5) * (2 if outer == 1 else 1)
    steps = check(g.model(consume(g, g.Concat(*halves, axis=outer), channels, int8)), g.feeds())
    concats = [step for step in steps if step.op == "concat"]
    assert [step.dtype for step in concats] == ["int8" if int8 else "f32"] * 3
    if {inner, outer} <= ({0, 1} if int8 else {0}):
        assert {step.kernel for step in concats} == {"in place"}


@both_precisions
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("other", ["output", "layer", "addend", "concat", "reshape"])
def test_a_part_that_is_needed_elsewhere(other, axis, int8):
    g = QdqBuilder()
    a, b = (produce(g, SHAPE, int8) for _ in range(2))
    if int8:
        a, b = g.rounded(a), g.rounded(b)
    y = consume(g, g.Concat(b, a, axis=axis), 12 if axis == 1 else 6, int8)
    second = {
        "output": lambda: a,
        "layer": lambda: consume(g, a, 6, int8),
        "addend": lambda: consume(g, g.Add(produce(g, SHAPE, int8), a), 6, int8),
        "concat": lambda: consume(g, g.Concat(a, b, a, axis=1), 18, int8),
        "reshape": lambda: g.Flatten(a),
    }[other]()
    steps = check(g.model(y, second), g.feeds())
    assert {step.dtype for step in steps if step.op == "concat"} == {"int8" if int8 else "f32"}


@both_precisions
def test_a_dense_block_grows_in_one_buffer(int8):
    g = QdqBuilder()
    stored = g.rounded if int8 else g.Identity
    y, channels = stored(produce(g, SHAPE, int8)), 6
    for _ in range(3):
        y, channels = stored(g.Concat(y, consume(g, y, channels, int8), axis=1)), channels + 7
    steps = check(g.model(consume(g, y, channels, int8)), g.feeds())
    assert [step.kernel for step in steps if step.op == "concat"] == ["in place"] * 3


@both_precisions
def test_pools_constants_and_inputs_as_parts(int8):
    g = QdqBuilder()
    x = g.input(SHAPE)
    pooled = g.MaxPool(produce(g, SHAPE, int8), kernel_shape=[3, 3], pads=[1] * 4)
    y = g.Concat(x, g.fractions(*SHAPE), pooled, g.Relu(x), axis=1)
    assert "concat-in-place" in only(check(g.model(consume(g, y, 24, int8)), g.feeds()), "concat").fusions


def test_a_concat_of_one_part_that_is_an_output_too():
    g = QdqBuilder()
    part = g.Relu(g.input([3, 4]))
    assert only(check(g.model(g.Concat(part, axis=0), part), g.feeds()), "concat").kernel == "in place"


@pytest.mark.parametrize(
    ("disable", "dtype", "in_place"),
    [([], "int8", True), (["concat-in-place"], "int8", False), (["int8-concat"], "f32", True)],
)
def test_the_switches(disable, dtype, in_place):
    g = QdqBuilder()
    y = consume(g, g.Concat(*(produce(g, SHAPE, int8=True) for _ in range(2)), axis=1), 12, int8=True)
    concat = only(check(g.model(y), g.feeds(), disable, compare=assert_same), "concat")
    assert (concat.dtype, concat.kernel == "in place") == (dtype, in_place)
    assert set(concat.fusions) == {"int8-concat", "concat-in-place"} - set(disable)
