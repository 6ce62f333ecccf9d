"""The fusions merge-layers, first-token and real-tokens, and the option skip_padding."""

import json

import numpy as np
import pytest

import qfuse
from onnx_builder import Builder, assert_matches, run_onnxruntime
from plans import check, operations
from test_token_scales import layer as row_layer
from test_token_scales import rounded

WIDTH, HEADS, WORDS = 32, 2, 50
# The multiply-adds of a block's layers for one token, and those of its keys and values alone.
BLOCK, KEYS = 8 * WIDTH**2, 2 * WIDTH**2


class Encoder(Builder):
    """A small BERT, whose last hidden state is `self.hidden`."""

    def __init__(self, blocks=2, int8=False, causal=False, pair_bias=False, shape=("batch", "length"), sentinel=-1e4):
        super().__init__()
        self.int8, self.causal, self.pair_bias, self.sentinel = int8, causal, pair_bias, sentinel
        self.hidden, self.mask = self.encode("", shape, blocks)

    def encode(self, suffix, shape, blocks):
        ids, mask = (self.input(shape, np.int64, name + suffix) for name in ("ids", "mask"))
        x = self.norm(self.Gather(self.weights(WORDS, WIDTH), ids))
        steps = self.Range(0, self.Gather(self.Shape(ids), 1), 1) if self.causal or self.pair_bias else None
        if self.causal:
            is_real = self.Cast(self.Unsqueeze(mask, [1, 2]), to=9)
            bias = self.Where(
                self.And(self.LessOrEqual(steps, self.Unsqueeze(steps, [1])), is_real), 0.0, self.sentinel
            )
        else:
            bias = self.Mul(self.Sub(1.0, self.Cast(self.Unsqueeze(mask, [1, 2]), to=1)), self.sentinel)
        if self.pair_bias:
            bias = self.Add(
                self.Gather(self.weights(HEADS, 12), self.Sub(steps, self.Unsqueeze(steps, [1])), axis=1), bias
            )
        for _ in range(blocks):
            x = self.norm(self.Add(self.dense(self.attend(x, bias), WIDTH, WIDTH)[0], x))
            inner = self.Gelu(self.dense(x, WIDTH, 2 * WIDTH)[0])
            x = self.norm(self.Add(self.dense(inner, 2 * WIDTH, WIDTH)[0], x))
        return x, mask

    def norm(self, x):
        return self.LayerNormalization(x, self.positive(WIDTH), self.weights(WIDTH, scale=0.2))

    def dense(self, x, features, *widths):
        if self.int8:
            data = rounded(self, x)
            return [row_layer(self, data, features, width) for width in widths]
        products = [self.MatMul(x, self.weights(features, width, scale=features**-0.5)) for width in widths]
        return [self.Add(product, self.weights(width)) for product, width in zip(products, widths, strict=True)]

    def attend(self, x, bias):
        q, k, v = (self.Reshape(each, [0, 0, HEADS, WIDTH // HEADS]) for each in self.dense(x, WIDTH, *[WIDTH] * 3))
        q, k, v = (self.Transpose(each, perm=[0, 2, *rest]) for each, rest in ((q, [1, 3]), (k, [3, 1]), (v, [1, 3])))
        if self.int8:
            q, k, v = (self.Mul(*rounded(self, each, axis=axis)) for each, axis in ((q, 3), (k, 2), (v, 3)))
        weights = self.Softmax(self.Add(self.Mul(self.MatMul(q, k), 0.25), bias))
        if self.sentinel == -np.inf:
            weights = self.Where(self.IsNaN(weights), 0.0, weights)
        return self.Reshape(self.Transpose(self.MatMul(weights, v), perm=[0, 2, 1, 3]), [0, 0, WIDTH])

    def mean(self, hidden=None, mask=None):
        """As sentence-transformers exports it."""
        hidden = hidden or self.hidden
        weights = self.Cast(self.Expand(self.Unsqueeze(mask or self.mask, [2]), self.Shape(hidden)), to=1)
        total, count = (self.ReduceSum(each, [1], keepdims=0) for each in (self.Mul(hidden, weights), weights))
        mean = self.Div(total, self.Clip(count, 1e-9))
        return self.Div(mean, self.Clip(self.ReduceL2(mean, [1]), 1e-12))

    def column(self, to=1):
        return self.Cast(self.Unsqueeze(self.mask, [2]), to=to)

    def token(self, position=0):
        return self.linear(self.Gather(self.hidden, position, axis=1), WIDTH, 3)

    def batch(self, mask):
        mask = np.int64(mask)
        feeds = self.feeds(batch=mask.shape[0], length=mask.shape[1])
        return feeds | {"ids": feeds["ids"] % WORDS, "mask": mask}


RIGHT = [[1, 1, 1, 1, 1, 1], [1, 1, 0, 0, 0, 0], [1, 1, 1, 1, 0, 0]]
ANYWHERE = [[0, 0, 0, 1, 1, 1], [1, 0, 1, 0, 0, 1], [0, 1, 1, 0, 0, 0]]


def layer_macs(steps):
    """Those of the blocks, whose results have three axes."""
    return sum(step.macs for step in steps if step.kernel.startswith(("gemm", "rows")) and step.output.count(",") == 2)


def test_layers_of_one_input_are_one_step():
    g = Builder()
    x = g.input([2, 5, 16])
    a, b, c = (g.Add(g.MatMul(x, g.weights(16, width)), g.weights(width)) for width in (8, 24, 16))
    model = g.model(g.Softmax(a), g.Mul(g.ReduceMax(b, [2]), g.Mul(c, x)), g.Relu(g.MatMul(x, g.weights(16, 4))))
    merged, alone = (step for step in check(model, g.feeds()) if step.op == "matmul")
    assert (merged.output, alone.output) == ("float32[2, 5, 48]", "float32[2, 5, 4]")
    assert "merge-layers" in merged.fusions
    assert operations(check(model, g.feeds(), disable="merge-layers")).count("matmul") == 4


def test_layers_merge_only_with_those_of_their_precision():
    g = Builder()
    x = g.input([5, 16])
    model = g.model(*(g.Softmax(g.linear(x, 16, 8 << index, name=f"layer{index}")) for index in range(4)))
    loaded = qfuse.load(model, precision="bf16", keep_float=["layer0", "layer2"])
    feeds = g.feeds()
    layers = [(step.dtype, step.output) for step in loaded.plan(feeds) if step.op == "matmul"]
    assert layers == [("f32", "float32[5, 40]"), ("bf16", "float32[5, 80]")]
    actual, expected = loaded.run(feeds), run_onnxruntime(model, feeds)
    for name, at_least in zip(expected, (100, 35, 100, 35), strict=True):
        assert_matches({name: actual[name]}, {name: expected[name]}, at_least)


@pytest.mark.parametrize("shape", [("batch", "length"), (3, 6)])
@pytest.mark.parametrize("position", [0, 2, -1])
def test_the_last_block_computes_only_the_token_that_is_read(position, shape):
    g = Encoder(shape=shape, pair_bias=True)
    model, feeds = g.model(g.token(position)), g.batch(RIGHT)
    assert layer_macs(check(model, feeds, disable="real-tokens")) == 18 * (BLOCK + KEYS) + 3 * (BLOCK - KEYS)
    real = 12 + {0: 0, 2: 1, -1: 2}[position]
    assert layer_macs(check(model, feeds)) == real * (BLOCK + KEYS) + 3 * (BLOCK - KEYS)
    assert layer_macs(check(model, feeds, disable="first-token")) == real * 2 * BLOCK


@pytest.mark.parametrize(("start", "end"), [(0, 1), (-1, 2**63 - 1), (-2, -1)])
def test_a_slice_picks_a_token_too(start, end):
    g = Encoder(blocks=1)
    model = g.model(g.Slice(g.hidden, [4, start], [20, end], [2, 1]))
    assert layer_macs(check(model, g.batch(np.ones((3, 6))))) == 18 * KEYS + 3 * (BLOCK - KEYS)


@pytest.mark.parametrize("position", [0, 1, -1])
def test_a_token_of_a_causal_model(position):
    g = Encoder(causal=True, sentinel=-np.inf)
    assert "pack" in operations(check(g.model(g.token(position)), g.batch(RIGHT)))


def test_a_causal_query_that_sees_no_key_averages_the_padding_too():
    g = Encoder(causal=True, sentinel=-1e30)
    assert "attention" in operations(check(g.model(g.token(0)), g.batch(ANYWHERE)))


def test_a_position_that_is_not_there_is_refused():
    g = Encoder(blocks=1)
    with pytest.raises(qfuse.Error, match="out of range"):
        qfuse.load(g.model(g.token(6))).run(g.batch(RIGHT))


EXITS = {
    "mean": lambda g: g.mean(),
    "narrow weights": lambda g: g.ReduceSum(g.Mul(g.column(), g.hidden), [1]),
    "masked output": lambda g: g.Mul(g.hidden, g.column()),
    "where": lambda g: g.ReduceMax(g.Where(g.column(to=9), g.hidden, -1e9), [1]),
    "masked fill": lambda g: g.Where(g.Not(g.column(to=9)), 7.0, g.hidden),
    "product": lambda g: g.MatMul(g.Cast(g.Unsqueeze(g.mask, [1]), to=1), g.hidden),
    "logits": lambda g: g.Mul(g.Squeeze(g.dense(g.hidden, WIDTH, 1)[0], [2]), g.Cast(g.mask, to=1)),
}


@pytest.mark.parametrize("name", EXITS)
def test_only_real_tokens_are_computed(name):
    g = Encoder()
    model = g.model(EXITS[name](g))
    for mask in (RIGHT, ANYWHERE):
        steps = check(model, g.batch(mask))
        assert layer_macs(steps) // BLOCK == 2 * np.sum(mask)
        assert name == "masked fill" or not {"plain", "strided copy"} & {step.kernel for step in steps}


@pytest.mark.parametrize("options", [{"causal": True, "sentinel": -np.inf}, {"pair_bias": True}, {"shape": (3, 6)}])
def test_packed_tokens_keep_their_positions(options):
    g = Encoder(**options)
    assert layer_macs(check(g.model(g.mean()), g.batch(ANYWHERE))) == 8 * 2 * BLOCK


def test_an_exit_may_need_tokens_that_the_mask_hides():
    g = Encoder()
    chosen = g.input(["batch", "length"], np.int64, "chosen")
    feeds = g.batch(ANYWHERE) | {"chosen": np.eye(3, 6, 3, np.int64) * 3}
    assert layer_macs(check(g.model(g.mean(mask=chosen), g.token(0)), feeds)) == (8 + 2 + 2) * 2 * BLOCK


def test_a_mask_that_is_soft_or_hides_everything_drops_nothing():
    soft = Encoder(sentinel=-3.0)
    assert layer_macs(check(soft.model(soft.mean()), soft.batch(RIGHT))) == 18 * 2 * BLOCK
    g = Encoder()
    model, feeds = g.model(g.mean(), g.token()), g.batch([[1, 1, 0], [0, 0, 0]])
    # Scores near -10,000 have few digits left.
    assert layer_macs(check(model, feeds, compare=lambda *runs: assert_matches(*runs, 60))) == 5 * 2 * BLOCK


@pytest.mark.parametrize("int8", [False, True])
def test_batches_without_elements(int8):
    g = Encoder(int8=int8)
    pooled, first = (qfuse.load(g.model(head)) for head in (g.mean(), g.token()))
    assert [each.shape for each in first.run(g.batch(np.ones((0, 4)))).values()] == [(0, 3)]
    for shape in ((0, 4), (2, 0)):
        np.testing.assert_array_equal(*pooled.run(g.batch(np.ones(shape))).values(), np.zeros((shape[0], WIDTH)))


def test_two_encoders_have_their_own_tokens():
    g = Encoder(blocks=1)
    second = g.mean(*g.encode("2", ("batch", "other"), 1))
    model = g.model(g.Mul(g.mean(), second))
    feeds = {"ids": g.array([3, 6], np.int64) % WORDS, "mask": np.int64(RIGHT)}
    feeds |= {"ids2": feeds["ids"][:, 1:], "mask2": np.int64(ANYWHERE)[:, 1:]}
    assert layer_macs(check(model, feeds)) == (12 + 7) * BLOCK


@pytest.mark.parametrize("head", [Encoder.mean, Encoder.token])
@pytest.mark.parametrize("int8", [False, True])
def test_a_result_depends_on_neither_padding_nor_batch_mates(int8, head):
    g = Encoder(int8=int8)
    model = g.model(head(g))
    loaded = qfuse.load(model)
    lengths = np.array([1, 2, 3, 7, 16, 17, 40, 70, 133] * 3)
    feeds = g.batch(np.arange(150) < lengths[:, None])
    assert_matches(loaded.run(feeds), run_onnxruntime(model, feeds), 40 if int8 else 80)
    assert {step.dtype for step in loaded.plan(feeds) if step.op == "attention"} == {"int8" if int8 else "f32"}
    (together,) = loaded.run(feeds).values()
    for row, length in enumerate(lengths[:9]):
        for padded in (length, length + 9):
            alone = {name: array[row : row + 1, :padded] for name, array in feeds.items()}
            np.testing.assert_array_equal(*loaded.run(alone).values(), together[row : row + 1])
        if head is Encoder.mean:
            left = {name: np.roll(array[row : row + 1], 5) for name, array in feeds.items()}
            np.testing.assert_array_equal(*loaded.run(left).values(), together[row : row + 1])


def test_bf16_skips_padding_too():
    g = Encoder()
    model, feeds = g.model(g.mean(), g.token()), g.batch(RIGHT)
    loaded = qfuse.load(model, precision="bf16")
    assert_matches(loaded.run(feeds), run_onnxruntime(model, feeds), 35)
    assert sum(step.macs for step in loaded.plan(feeds) if step.op == "matmul") == 12 * 2 * BLOCK + 9 * WIDTH


def question_answering(g):
    return [
        g.Squeeze(half, [-1]) for half in g.Split(g.dense(g.hidden, WIDTH, 2)[0], axis=-1, num_outputs=2, outputs=2)
    ]


@pytest.mark.parametrize("heads", [question_answering, lambda g: [g.hidden, g.token()]])
def test_skip_padding_leaves_zeros(heads):
    g = Encoder()
    model, feeds = g.model(*heads(g)), g.batch(RIGHT)
    assert "pack" not in operations(check(model, feeds))
    expected = run_onnxruntime(model, feeds)
    whole = [name for name, array in expected.items() if array.shape[1] == 6]
    session = qfuse.InferenceSession(model, skip_padding=True)
    actual = session.model.run(feeds)
    for name in whole:
        expected[name][feeds["mask"] == 0] = 0
        assert not actual[name][feeds["mask"] == 0].any()
    assert_matches(actual, expected)
    assert layer_macs(session.model.plan(feeds)) // BLOCK == 12 * 2


def test_skip_padding_spares_what_is_read_behind_a_size_from_the_data():
    g = Encoder(blocks=1)
    padded = g.Compress(g.Reshape(g.hidden, [-1, WIDTH]), g.Reshape(g.Equal(g.mask, 0), [-1]), axis=0)
    model, feeds = g.model(g.Relu(padded)), g.batch(RIGHT)
    assert_matches(qfuse.load(model, skip_padding=True).run(feeds), run_onnxruntime(model, feeds))


def test_a_quantized_model_keeps_skip_padding():
    g = Encoder(blocks=1)
    samples = [g.batch(RIGHT) for _ in range(8)]
    int8 = qfuse.quantize(qfuse.load(g.model(g.hidden), skip_padding=True), samples, tolerance=float("inf"))
    (hidden,) = int8.run(samples[0]).values()
    np.testing.assert_array_equal(hidden.any(-1), RIGHT)


def test_inspect_shows_the_unpadded_plan_and_what_is_in_the_way(cli, tmp_path):
    def inspect(model, *flags):
        (path := tmp_path / "model.onnx").write_bytes(model)
        result = json.loads(cli("inspect", path, "--plan", "--json", *flags).stdout)
        reasons = [entry["reason"] for entry in result["declined"] if entry["fusion"] == "real-tokens"]
        return [step["output"] for step in result["steps"] if step["op"] == "pack"], reasons

    g = Encoder(shape=(3, 6))
    assert inspect(g.model(g.hidden)) == ([], [f"the output '{g.hidden}' holds every position"])
    assert inspect(g.model(g.hidden), "--skip-padding") == ([f"float32[1, 18, {WIDTH}]"], [])
    assert inspect(g.model(g.hidden), "--skip-padding", "--disable", "real-tokens") == ([], ["it is switched off"])
    unmasked = g.model(g.ReduceMean(g.hidden, [1], name="mean"))
    assert inspect(unmasked, "--skip-padding") == ([], ["'mean' needs every position"])
    g = Builder()
    assert inspect(g.model(g.Relu(g.input([2, 3]))), "--skip-padding") == ([], ["no attention has a mask of padding"])
