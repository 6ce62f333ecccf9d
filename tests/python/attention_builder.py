"""Attention as exporters spell it. A block is one choice from each table."""

from functools import cached_property

import numpy as np

from onnx_builder import Builder

HEADS, SIZE = 3, 4
WIDTH = HEADS * SIZE
LOWEST, INFINITY = float(np.finfo(np.float32).min), float("inf")
LONGEST = 16


class Block(Builder):
    """Self-attention on x[batch, length, WIDTH], with a padding mask. `sizes` fixes the two."""

    def __init__(self, seed=0, opset=21, sizes=("batch", "length")):
        super().__init__(opset, seed)
        self.sizes = sizes
        self.x = self.input([*sizes, WIDTH])

    @cached_property
    def mask(self):
        return self.input(self.sizes, np.int64, "mask")

    @cached_property
    def batch(self):
        return self.Shape(self.x, end=1)

    @cached_property
    def length(self):
        return self.Shape(self.x, start=1, end=2)

    def shape(self, *sizes):
        return self.Concat(*(size if isinstance(size, str) else [size] for size in sizes), axis=0)

    def reshape(self, x, *sizes):
        return self.Reshape(x, self.shape(*sizes))

    def count(self, size, axis):
        return self.Unsqueeze(self.Range(0, self.Squeeze(size), 1), [other for other in range(4) if other != axis])

    def layer(self, x, outputs=WIDTH):
        return self.Add(self.MatMul(x, self.weights(WIDTH, outputs, scale=0.4)), self.weights(outputs))

    def by_head(self, x, order=(0, 2, 1, 3)):
        return self.Transpose(self.reshape(x, self.batch, self.length, -1, SIZE), perm=order)

    def swapped(self, x):
        return self.Transpose(x, perm=[0, 1, 3, 2])

    def attend(self, x, operands="separate", scale="scores", mask="none"):
        """The output projection's result."""
        q, k, v = OPERANDS[operands](self, x)
        weights = MASKS[mask](self, SCALES[scale](self, q, k))
        joined = self.Transpose(self.MatMul(weights, v), perm=[0, 2, 1, 3])
        return self.layer(self.reshape(joined, self.batch, self.length, -1))

    def padded_feeds(self, length=7):
        """Sequences that are padded on the right, on the left with a hole, everywhere and nowhere."""
        feeds = self.feeds(batch=4, length=length)
        if "mask" in feeds:
            mask = feeds["mask"] = np.ones_like(feeds["mask"])
            mask[0, 4:] = mask[1, :2] = mask[1, 5:6] = mask[2] = 0
        return feeds


def separate(g, x):
    return g.by_head(g.layer(x)), g.by_head(g.layer(x), (0, 2, 3, 1)), g.by_head(g.layer(x))


def keys_through_rank_3(g, x):
    k = g.Transpose(g.reshape(g.by_head(g.layer(x)), -1, g.length, SIZE), perm=[0, 2, 1])
    return g.by_head(g.layer(x)), g.reshape(k, g.batch, HEADS, SIZE, g.length), g.by_head(g.layer(x))


def split(g, x):
    flat = g.Gemm(g.Reshape(x, [-1, WIDTH]), g.weights(WIDTH, 3 * WIDTH, scale=0.4), g.weights(3 * WIDTH))
    q, k, v = g.Split(g.reshape(flat, g.batch, g.length, 3 * WIDTH), [WIDTH] * 3, axis=2, outputs=3)
    return g.by_head(q), g.swapped(g.by_head(k)), g.by_head(v)


def unbound(g, x):
    packed = g.Transpose(g.reshape(g.layer(x, 3 * WIDTH), g.batch, g.length, 3, HEADS, SIZE), perm=[2, 0, 3, 1, 4])
    q, k, v = (g.Gather(packed, part) for part in range(3))
    return q, g.swapped(k), v


def interleaved(g, x):
    q, k, v = g.Split(g.reshape(g.layer(x, 3 * WIDTH), g.batch, g.length, HEADS, -1), [SIZE] * 3, axis=3, outputs=3)
    return g.Transpose(q, perm=[0, 2, 1, 3]), g.Transpose(k, perm=[0, 2, 3, 1]), g.Transpose(v, perm=[0, 2, 1, 3])


def repeated(g, x):
    def shared():
        one = g.Unsqueeze(g.by_head(g.layer(x, SIZE)), [2])
        return g.reshape(g.Expand(one, g.shape(g.batch, 1, HEADS, g.length, SIZE)), g.batch, HEADS, g.length, SIZE)

    return g.by_head(g.layer(x)), g.swapped(shared()), shared()


def broadcast(g, x):
    return g.by_head(g.layer(x)), g.by_head(g.layer(x, SIZE), (0, 2, 3, 1)), g.by_head(g.layer(x, SIZE))


OPERANDS = {f.__name__: f for f in (separate, keys_through_rank_3, split, unbound, interleaved, repeated, broadcast)}


def by_sizes(g, q, k):
    root = g.Sqrt(g.Div([1.0], g.Sqrt(g.Cast(g.Shape(q, start=-1), to=1))))
    return g.MatMul(g.Mul(q, root), g.Mul(root, k))


SCALES = {
    "none": lambda g, q, k: g.MatMul(q, k),
    "scores": lambda g, q, k: g.Div(g.MatMul(q, k), 2.0),
    "queries": lambda g, q, k: g.MatMul(g.Mul(q, 0.3), k),
    "sizes": by_sizes,
}


def real(g):
    return g.Cast(g.Unsqueeze(g.mask, [1, 2]), to=9)


def inverted(g):
    return g.Sub(1.0, g.Cast(g.Unsqueeze(g.mask, [1, 2]), to=1))


def square(g, x):
    return g.Expand(x, g.shape(g.batch, 1, g.length, g.length))


def gathered(g):
    index = g.Add(g.count(g.length, 3), g.Mul(g.count(g.batch, 0), g.length))
    picked = g.Gather(g.Flatten(g.Cast(g.mask, to=9), axis=2), index)
    return g.Reshape(g.Reshape(picked, [-1]), g.Shape(index))


def gathered_nd(g):
    rows, columns = g.count(g.batch, 0), g.count(g.length, 3)
    shape = g.Shape(g.Max(rows, columns))
    index = g.Concat(*(g.Unsqueeze(g.Expand(part, shape), [-1]) for part in (rows, columns)), axis=-1)
    return g.GatherND(g.Cast(g.mask, to=9), index)


def everywhere(g):
    return g.And(np.True_, g.GreaterOrEqual(g.count(g.length, 2), 0))


def earlier(g, shift=0):
    return g.LessOrEqual(g.count(g.length, 3), g.Add(g.count(g.length, 2), shift))


def cut_triangle(g):
    table = np.tri(LONGEST, dtype=np.float32)[None, None]
    return g.Slice(g.Slice(table, [0], g.length, [2]), [0], g.length, [3])


def positions(g):
    distance = g.Abs(g.Sub(g.count(g.length, 2), g.count(g.length, 3)))
    return g.Transpose(g.Gather(g.weights(LONGEST, HEADS), g.Squeeze(distance, [0, 1])), perm=[2, 0, 1])


def hiding(g, shown, sentinel=LOWEST):
    return g.Where(shown, 0.0, sentinel)


def adding(*terms, zeroes_nans=False):
    def weights(g, scores):
        for term in terms:
            scores = g.Add(scores, term(g))
        p = g.Softmax(scores)
        return g.Where(g.IsNaN(p), 0.0, p) if zeroes_nans else p

    return weights


def expanded(g):
    hidden = g.Sub(1.0, g.Cast(square(g, g.Unsqueeze(g.mask, [1, 2])), to=1))
    return g.Where(g.Cast(hidden, to=9), LOWEST, hidden)


def filled(g, scores):
    return g.Softmax(g.Where(g.Expand(g.Equal(g.Unsqueeze(g.mask, [1, 2]), 0), g.Shape(scores)), -1e4, scores))


def zeroed(g, scores):
    shown = square(g, real(g))
    return g.Where(shown, g.Softmax(g.Where(shown, scores, LOWEST)), 0.0)


def in_rank_3(g, scores):
    bias = g.Expand(hiding(g, real(g)), g.shape(g.batch, HEADS, 1, g.length))
    flat = g.Add(g.reshape(scores, -1, g.length, g.length), g.reshape(bias, -1, 1, g.length))
    return g.reshape(g.Softmax(flat), g.batch, HEADS, g.length, g.length)


def ones(g):
    return g.Expand(1.0, g.shape(g.length, g.length))


# These take no memory for pairs of tokens in a run.
LINEAR_MASKS = {
    "none": adding(),
    "times -10000": adding(lambda g: g.Mul(inverted(g), -1e4)),
    "times lowest": adding(lambda g: g.Mul(inverted(g), LOWEST)),
    "subtracted": lambda g, scores: g.Softmax(g.Sub(scores, g.Mul(inverted(g), 1e30))),
    "scaled afterwards": lambda g, scores: g.Softmax(g.Mul(g.Add(scores, g.Mul(inverted(g), -1e30)), 0.5)),
    "expanded": adding(expanded),
    "filled": filled,
    "zeroed": zeroed,
    "in rank 3": in_rank_3,
    "gathered": adding(lambda g: hiding(g, square(g, g.And(everywhere(g), gathered(g))))),
    "gathered by pairs": adding(lambda g: hiding(g, g.And(everywhere(g), gathered_nd(g)))),
    "infinite": adding(lambda g: hiding(g, square(g, real(g)), -INFINITY)),
    "infinite without NaNs": adding(lambda g: hiding(g, square(g, real(g)), -INFINITY), zeroes_nans=True),
    "positions, then padding": adding(positions, lambda g: hiding(g, square(g, real(g)))),
    "positions plus padding": adding(lambda g: g.Add(positions(g), g.Mul(inverted(g), LOWEST))),
    "positions or padding": adding(lambda g: g.Where(square(g, real(g)), positions(g), LOWEST)),
    "causal": adding(lambda g: hiding(g, earlier(g), -1e4)),
    "causal by Trilu": adding(lambda g: g.Where(g.Equal(g.Trilu(ones(g), upper=0), 0.0), -INFINITY, 0.0)),
    "causal by a table": lambda g, scores: g.Softmax(g.Where(g.Equal(cut_triangle(g), 0.0), -INFINITY, scores)),
    "causal and padding": adding(lambda g: hiding(g, g.And(earlier(g), gathered(g)))),
    "causal within padding": adding(lambda g: g.Where(g.Cast(expanded(g), to=9), LOWEST, hiding(g, earlier(g)))),
    "causal and infinite": adding(lambda g: hiding(g, g.And(earlier(g), gathered(g)), -INFINITY), zeroes_nans=True),
    "infinitely causal, then padding": adding(lambda g: hiding(g, earlier(g), -INFINITY), expanded),
    "causal, then infinite padding": adding(lambda g: hiding(g, earlier(g)), lambda g: hiding(g, real(g), -INFINITY)),
    "one past causal": adding(lambda g: hiding(g, earlier(g, 1), -INFINITY)),
    "one short of causal": adding(lambda g: hiding(g, earlier(g, -1))),
}
MASKS = {
    **LINEAR_MASKS,
    "causal, then padding": lambda g, scores: adding(expanded)(g, g.Where(earlier(g), scores, LOWEST)),
    "mildly causal and padding": adding(lambda g: hiding(g, g.And(earlier(g), real(g)), -1e4)),
    "padded queries": adding(lambda g: hiding(g, g.And(real(g), g.swapped(real(g))))),
    "padding of other sequences": adding(
        lambda g: hiding(g, g.Gather(real(g), g.Squeeze(g.Mul(g.count(g.batch, 0), 0), [1, 2, 3])))
    ),
    "window and padding": adding(lambda g: hiding(g, g.Not(earlier(g, -3))), expanded),
}
