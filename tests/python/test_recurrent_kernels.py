"""Recurrent layers with constant weights are one product for all steps' data, and a kernel for the steps."""

import numpy as np
import pytest

import qfuse
from onnx_builder import assert_matches, run_onnxruntime
from plans import check, only, operations, reorders
from qdq_builder import QdqBuilder

CELLS = {
    "lstm": ("LSTM", 4, {}),
    "gru": ("GRU", 3, {}),
    "linear_gru": ("GRU", 3, {"linear_before_reset": 1}),
    "tanh": ("RNN", 1, {}),
    "relu": ("RNN", 1, {"activations": ["Relu"]}),
}


def recurrent(g, cell, x, features, hidden, *rest, direction="forward", weights=None, bias=True, **attributes):
    """`weights(*shape)` makes the two tensors of weights, and `rest` are the inputs behind the biases."""
    op, gates, fixed = CELLS[cell]
    count = 2 if direction == "bidirectional" else 1
    weights = weights or (lambda *shape: g.weights(*shape, scale=shape[-1] ** -0.5))
    attributes = fixed | attributes
    if "activations" in attributes:
        attributes["activations"] = attributes["activations"] * count
    constants = [weights(count, gates * hidden, features), weights(count, gates * hidden, hidden)]
    constants.append(g.weights(count, 2 * gates * hidden, scale=0.3) if bias else None)
    outputs = 3 if op == "LSTM" else 2
    return g.node(op, x, *constants, *rest, outputs=outputs, hidden_size=hidden, direction=direction, **attributes)


def states(g, cell, shape):
    return [g.input(shape) for _ in range(2 if cell == "lstm" else 1)]


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("cell", CELLS)
def test_directions_lengths_and_initial_states(cell, direction):
    g = QdqBuilder()
    count = 2 if direction == "bidirectional" else 1
    x, lengths = g.input(["steps", "batch", 10]), g.input(["batch"], np.int32, "lengths")
    model = g.model(
        *recurrent(g, cell, x, 10, 19, lengths, *states(g, cell, [count, "batch", 19]), direction=direction)
    )
    steps = check(model, g.feeds(steps=6, batch=4) | {"lengths": np.array([6, 1, 0, 4], np.int32)})
    op, gates, _ = CELLS[cell]
    assert operations(steps) == ["matmul", op.lower()]
    assert only(steps, op.lower()).kernel.startswith("recurrent:")
    assert sum(step.macs for step in steps) == 6 * 4 * count * gates * 19 * (10 + 19)


@pytest.mark.parametrize("output", range(3))
def test_one_output_without_any_optional_input(output):
    g = QdqBuilder()
    outputs = recurrent(g, "lstm", g.input([5, 1, 7]), 7, 40, bias=False)
    assert operations(check(g.model(outputs[output]), g.feeds())) == ["matmul", "lstm"]


def test_stacked_layers_move_no_bytes():
    g = QdqBuilder()
    x = g.input([5, 3, 16])
    for cell in ("lstm", "gru"):
        y = recurrent(g, cell, x, 16, 8, direction="bidirectional")[0]
        x = g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, -1])
    assert reorders(check(g.model(x), g.feeds())) == 0


def test_the_batch_may_come_first():
    def build(layout):
        g = QdqBuilder()
        inputs = [g.input([3, 5, 7]), *states(g, "lstm", [3, 2, 9])]
        if not layout:
            inputs = [g.Transpose(value, perm=[1, 0, 2]) for value in inputs]
        y, *last = recurrent(g, "lstm", inputs[0], 7, 9, None, *inputs[1:], direction="bidirectional", layout=layout)
        if not layout:
            y, last = g.Transpose(y, perm=[2, 0, 1, 3]), [g.Transpose(value, perm=[1, 0, 2]) for value in last]
        return g.model(*(g.Identity(value, name=f"result{i}") for i, value in enumerate([y, *last]))), g.feeds()

    model, feeds = build(layout=1)
    assert_matches(qfuse.load(model).run(feeds), run_onnxruntime(*build(layout=0)))
    assert operations(qfuse.load(model).plan(feeds)) == ["matmul", "lstm"]


@pytest.mark.parametrize(
    "attributes", [{"clip": 0.7}, {"input_forget": 1}, {"activations": ["Sigmoid", "Relu", "Tanh"]}]
)
def test_unusual_attributes_are_honoured_without_the_kernel(attributes):
    g = QdqBuilder()
    steps = check(g.model(*recurrent(g, "lstm", g.input([4, 2, 5]), 5, 6, **attributes)), g.feeds())
    assert [step.kernel for step in steps] == ["plain"]


@pytest.mark.parametrize("rounding", ["rounded", "rounded_to_its_range"])
@pytest.mark.parametrize(("per_channel", "dtype"), [(True, np.int8), (False, np.int8), (True, np.uint8)])
@pytest.mark.parametrize(("cell", "direction"), [("lstm", "forward"), *((cell, "bidirectional") for cell in CELLS)])
def test_int8_weights_leave_the_state_unrounded(cell, direction, per_channel, dtype, rounding):
    g = QdqBuilder(exact=False)
    x = getattr(g, rounding)(g.input([9, 3, 20]))
    initial = states(g, cell, [2 if direction == "bidirectional" else 1, 3, 33])

    def weights(*shape):
        return g.int8_weights(*shape, axis=1, per_channel=per_channel, dtype=dtype)

    steps = check(
        g.model(*recurrent(g, cell, x, 20, 33, None, *initial, direction=direction, weights=weights)), g.feeds()
    )
    assert operations(steps) == ["quantize", "matmul", CELLS[cell][0].lower()]
    assert [step.dtype for step in steps if step.macs] == ["int8", "int8"]


def test_weights_with_a_zero_point_run_in_float():
    g = QdqBuilder()
    x = g.rounded(g.input([4, 2, 5]))
    outputs = recurrent(g, "lstm", x, 5, 6, weights=lambda *shape: g.dequantize(g.array(shape, np.uint8), 1 / 256, 140))
    assert [step.dtype for step in check(g.model(*outputs), g.feeds()) if step.macs] == ["f32", "f32"]


@pytest.mark.parametrize("length", [-1, 5])
def test_a_length_outside_the_data_is_refused(length):
    g = QdqBuilder()
    outputs = recurrent(g, "gru", g.input([4, 2, 5]), 5, 6, g.input([2], np.int32, "lengths"), name="encoder")
    with pytest.raises(qfuse.Error, match=f"'encoder'.*length {length} in 4 steps"):
        qfuse.load(g.model(*outputs)).run(g.feeds() | {"lengths": np.array([2, length], np.int32)})


@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (3, 0)])
def test_empty_data(steps, batch):
    g = QdqBuilder()
    model = qfuse.load(g.model(*recurrent(g, "lstm", g.input(["steps", "batch", 5]), 5, 6)))
    outputs = list(model.run(g.feeds(steps=steps, batch=batch)).values())
    assert [output.shape for output in outputs] == [(steps, 1, batch, 6), (1, batch, 6), (1, batch, 6)]
    assert not any(output.any() for output in outputs)
