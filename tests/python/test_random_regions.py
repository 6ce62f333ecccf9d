"""Seeded random nests of branches, loops and sizes that depend on the data, against ONNX Runtime.

Every value is a matrix of four columns, whose number of rows varies and may be zero.
"""

import pytest
from onnx import TensorProto

import qfuse
from control_builder import body, choose, loop_body, unchecked
from onnx_builder import Builder, assert_matches, run_onnxruntime


def number(g, x):
    """A list of one integer, which follows from the sizes or from the data."""
    if g.random.random() < 0.5:
        return g.Shape(x, end=1)
    return g.ReduceSum(g.Cast(g.Greater(g.Slice(x, [0], [1], [1]), 0.0), to=TensorProto.INT64), [0], keepdims=0)


def filled(g, x):
    return g.Concat(x, g.weights(1, 4), axis=0)


def by_four(g, rows):
    return g.Concat(rows, [4], axis=0)


def ranks_differ(g, x, y, inner):
    lifted = choose(
        g, g.Greater(number(g, y), 2), lambda b: b.Unsqueeze(filled(b, inner(b)), [0]), lambda b: filled(b, x)
    )
    return g.Reshape(g.Tanh(lifted), [-1, 4])


def loop(g, x, y, inner):
    trip = loop_body(g, [[None, 4]], lambda b, _, go, carried: [b.Identity(go), inner(b, carried)])
    return g.Loop(g.Squeeze(g.Mod(number(g, y), 3), [0]), True, x, body=trip)


def scan(g, x, _, inner):
    def trip(b, state, row):
        total = b.Add(state, row)
        return [b.Reshape(b.Tanh(b.ReduceSum(inner(b, b.Unsqueeze(total, [0])), [0])), [4]), total]

    rows = filled(g, g.Slice(x, [0], [2]))
    return g.Scan(g.weights(4), rows, num_scan_inputs=1, outputs=2, body=body(g, [[4], [4]], trip))[1]


PLAIN = [
    lambda g, x, y: g.Tanh(g.linear(x, 4, 4)),
    lambda g, x, y: g.Add(g.Sigmoid(g.Neg(x)), x),
    lambda g, x, y: g.Sin(g.Add(x, g.ReduceSum(y, [0]))),
    lambda g, x, y: g.Concat(x, g.Slice(y, [0], [3]), axis=0),
    lambda g, x, y: g.Gather(x, g.Squeeze(g.NonZero(g.Greater(g.ReduceSum(x, [1], keepdims=0), -0.3)), [0])),
    lambda g, x, y: g.Slice(x, [0], number(g, y)),
    lambda g, x, y: g.Pad(filled(g, x), g.Concat(g.Mod(number(g, y), 3), [0, 1, 0], axis=0)),
    lambda g, x, y: g.Reshape(g.Relu(g.Reshape(x, [-1])), by_four(g, g.Shape(x, end=1)), allowzero=1),
    lambda g, x, y: g.Expand(g.ReduceSum(x, [0]), by_four(g, number(g, y))),
    lambda g, x, y: g.Tile(g.Slice(x, [0], [2]), g.Concat(g.Add(g.Mod(number(g, y), 2), 1), [1], axis=0)),
    lambda g, x, y: g.Reshape(g.Squeeze(filled(g, x)), [-1, 4]),
    lambda g, x, y: g.Add(g.ConstantOfShape(by_four(g, number(g, y))), g.weights(4)),
    lambda g, x, y: g.Squeeze(g.Unsqueeze(x, axis := g.Mod(number(g, y), 3)), axis),
]
NESTING = [
    lambda g, x, y, inner: choose(g, g.Greater(g.ReduceSum(x), 0.1), inner, inner),
    lambda g, x, y, inner: choose(g, g.Greater(g.Shape(x, end=1), int(g.random.integers(4))), inner, inner),
    ranks_differ,
    loop,
    scan,
]


def grow(g, values, depth, length):
    values = list(values)

    def pick():
        return values[-1 if g.random.random() < 0.5 else g.random.integers(len(values))]

    def inner(b, *more):
        return grow(b, [*values, *more], depth - 1, b.random.integers(1, 4))

    for _ in range(length):
        if depth > 0 and g.random.random() < 0.3:
            values.append(g.random.choice(NESTING)(g, pick(), pick(), inner))
        else:
            values.append(g.random.choice(PLAIN)(g, pick(), pick()))
    return g.Concat(values[-1], pick(), axis=0)


@pytest.mark.parametrize("seed", range(30))
def test_random_regions(seed, tmp_path):
    g = Builder(seed=seed)
    source = unchecked(g, grow(g, [g.input(["n", 4]), g.input([3, 4])], depth=2, length=5))
    model = qfuse.load(source)
    model.save(tmp_path / "saved.onnx")
    unfused = qfuse.load(tmp_path / "saved.onnx", disable="all")
    for rows in 3, 1, 5, 3:
        feeds = g.feeds(n=rows)
        expected = run_onnxruntime(source, feeds)
        assert_matches(model.run(feeds), expected)
        assert_matches(unfused.run(feeds), expected)
