"""Attention is found in any spelling, and gives the file's results, also for queries that see no key."""

import numpy as np
import pytest

import qfuse
from attention_builder import HEADS, LINEAR_MASKS, LOWEST, MASKS, OPERANDS, SCALES, SIZE, WIDTH, Block, inverted, real
from onnx_builder import Builder, assert_matches, run_onnxruntime
from plans import check, declined, moving, only, operations, reorders

UNMERGED = ["merge-layers"]


def roughly(actual, expected):
    """Adding -10,000 leaves a score three decimals."""
    assert_matches(actual, expected, at_least=65)


def assert_fused(steps, count=1):
    assert operations(steps).count("attention") == count
    assert "softmax" not in operations(steps)


@pytest.mark.parametrize("sizes", [("batch", "length"), (4, 7), (1, "length")])
@pytest.mark.parametrize("operands", OPERANDS)
def test_operands_are_read_where_their_layers_write_them(operands, sizes):
    g = Block(sizes=sizes)
    steps = check(g.model(g.attend(g.x, operands)), g.padded_feeds(), UNMERGED)
    assert [step.op for step in moving(steps) if step.op != "matmul"] == ["attention"]
    assert "attention" in only(steps, "attention").fusions
    if operands != "interleaved":
        assert {step.op for step in steps} <= {"matmul", "slice", "attention"}


@pytest.mark.parametrize("scale", SCALES)
def test_scales_take_no_step(scale):
    g = Block()
    steps = check(g.model(g.attend(g.x, scale=scale)), g.padded_feeds(), UNMERGED)
    assert [step.op for step in steps] == ["matmul"] * 3 + ["attention", "matmul"]


@pytest.mark.parametrize("sizes", [("batch", "length"), (4, 7)])
@pytest.mark.parametrize("mask", MASKS)
def test_masks(mask, sizes):
    g = Block(sizes=sizes)
    steps = check(g.model(g.attend(g.x, mask=mask)), g.padded_feeds(), compare=roughly)
    assert_fused(steps)
    if mask in LINEAR_MASKS:
        assert not [step for step in moving(steps) if step.output.endswith("7, 7]") or step.op.startswith("gather")]


@pytest.mark.parametrize("mask", ["filled", "gathered", "causal and infinite"])
def test_layers_share_their_mask(mask):
    def other_steps(layers):
        g = Block()
        x = g.x
        for _ in range(layers):
            x = g.attend(x, mask=mask)
        steps = check(g.model(x), g.padded_feeds())
        assert_fused(steps, layers)
        return [op for op in operations(steps) if op not in ("matmul", "attention")]

    assert other_steps(3) == other_steps(1)


@pytest.mark.parametrize("seed", range(40))
def test_random_blocks(seed):
    random = np.random.default_rng(seed)
    g = Block(seed, sizes=[("batch", "length"), (4, "length"), ("batch", 7)][seed % 3])
    x = g.x
    for _ in range(2):
        choices = (str(random.choice(list(table))) for table in (OPERANDS, SCALES, MASKS))
        x = g.LayerNormalization(g.Add(x, g.attend(x, *choices)), g.positive(WIDTH))
    model, feeds = g.model(x), g.padded_feeds(int(random.integers(1, 13)))
    loaded = qfuse.load(
        model, disable=[name for name in qfuse.fusions() if name != "attention" and random.random() < 0.2]
    )
    assert_matches(loaded.run(feeds), run_onnxruntime(model, feeds), at_least=60)
    assert_fused(loaded.plan(feeds), 2)


def test_a_table_of_positions_keeps_the_length_known():
    g = Block()
    g.x = x = g.Add(g.x, g.Slice(g.weights(1, 16, WIDTH), [0], g.Shape("x", start=1, end=2), [1]))
    steps = check(g.model(g.attend(x, scale="sizes", mask="filled")), g.padded_feeds())
    assert_fused(steps)
    assert "transpose" not in [step.op for step in steps]


def test_time_comes_first():
    """As torch.nn.MultiheadAttention has it."""
    g = Builder()
    x, memory = g.input(["queries", "batch", WIDTH]), g.input(["keys", "batch", WIDTH])

    def heads(source, order):
        shape = g.Concat(g.Shape(source, end=1), [-1, SIZE], axis=0)
        return g.Transpose(g.Reshape(g.MatMul(source, g.weights(WIDTH, WIDTH, scale=0.4)), shape), perm=order)

    weights = g.Softmax(g.MatMul(g.Mul(heads(x, [1, 0, 2]), 0.5), heads(memory, [1, 2, 0])))
    y = g.Reshape(g.Transpose(g.MatMul(weights, heads(memory, [1, 0, 2])), perm=[1, 0, 2]), g.Shape(x))
    assert_fused(check(g.model(y), g.feeds(queries=5, keys=6, batch=2)))


@pytest.mark.parametrize(("past", "length"), [(0, 5), (4, 1), (3, 4)])
def test_keys_with_a_past(past, length):
    g = Block()
    mask = g.input(["batch", "total"], np.int64, "mask")
    old = [g.input(["batch", HEADS, "past", SIZE]) for _ in range(2)]
    k, v = (g.Concat(part, g.by_head(g.layer(g.x)), axis=2) for part in old)
    places = g.Add(g.count(g.length, 2), g.Shape(old[0], start=2, end=3))
    earlier = g.LessOrEqual(g.count(g.Shape(k, start=2, end=3), 3), places)
    bias = g.Where(g.And(earlier, g.Cast(g.Unsqueeze(mask, [1, 2]), to=9)), 0.0, LOWEST)
    y = g.MatMul(g.Softmax(g.Add(g.MatMul(g.by_head(g.layer(g.x)), g.swapped(k)), bias)), v)
    feeds = g.feeds(batch=3, length=length, past=past, total=past + length)
    feeds["mask"] = np.int64(np.arange(past + length) >= np.array([[0], [4], [9]]))
    steps = check(g.model(y, k, v), feeds)
    assert_fused(steps)
    assert length == 1 or not [step for step in steps if step.output.endswith(f"{length}, {past + length}]")]


def test_a_mask_for_each_window():
    g = Builder()
    q, k, v = (g.input(["windows", 2, *shape]) for shape in ([5, 4], [4, 5], [5, 4]))
    scores = g.Reshape(g.Add(g.MatMul(q, k), g.weights(1, 2, 5, 5)), [-1, 3, 2, 5, 5])
    scores = g.Reshape(g.Add(scores, np.float32(g.array([1, 3, 1, 5, 5], bool) * -100)), [-1, 2, 5, 5])
    assert_fused(check(g.model(g.MatMul(g.Softmax(scores), v)), g.feeds(windows=6)))


@pytest.mark.parametrize(
    "shapes",
    [
        ([5, 4], [4, 6], [6, 3]),
        ([2, 5, 4], [2, 4, 6], [2, 6, 3]),
        ([2, 5, 4], [4, 6], [6, 3]),
        ([1, 3, 5, 4], [2, 3, 4, 6], [2, 3, 6, 3]),
        ([2, 3, 5, 4], [1, 3, 4, 6], [2, 3, 6, 3]),
        ([2, 2, 3, 5, 4], [2, 2, 1, 4, 6], [2, 2, 1, 6, 3]),
        ([2, 3, 1, 4], [2, 3, 4, 6], [2, 3, 6, 1]),
    ],
    ids=str,
)
def test_other_ranks_and_shared_operands(shapes):
    g = Builder()
    q, k, v = map(g.input, shapes)
    assert_fused(check(g.model(g.MatMul(g.Softmax(g.MatMul(q, k)), v)), g.feeds()))


def rounded(g, x, axis=-1, levels=127.0):
    scale = g.Max(g.Div(g.ReduceMax(g.Abs(x), [axis]), levels), 1e-20)
    zero = np.uint8(128)
    return g.Mul(g.DequantizeLinear(g.QuantizeLinear(g.Div(x, scale), 1.0, zero), 1.0, zero), scale)


@pytest.mark.parametrize("operands", ["separate", "keys_through_rank_3", "unbound"])
@pytest.mark.parametrize(("axis", "levels", "dtype"), [(-2, 127.0, "int8"), (-1, 127.0, "f32"), (-2, 60.0, "f32")])
def test_operands_that_are_rounded_alike_are_int8(operands, axis, levels, dtype):
    g = Block()
    q, k, v = OPERANDS[operands](g, g.x)
    scores = g.MatMul(rounded(g, g.Mul(q, 0.5)), rounded(g, k, axis, levels))
    model = g.model(g.MatMul(MASKS["gathered"](g, scores), rounded(g, v)))
    steps = check(model, g.padded_feeds(), compare=lambda *runs: assert_matches(*runs, at_least=55))
    assert only(steps, "attention").dtype == dtype
    assert dtype == "f32" or "roundrows" not in operations(steps)


@pytest.mark.parametrize("rank", [3, 4])
@pytest.mark.parametrize("key_heads", [1, 2, 4])
@pytest.mark.parametrize("option", ["plain", "causal", "boolean mask", "float mask", "past", "both"])
def test_the_operator(option, key_heads, rank):
    g = Builder(opset=23)

    def operand(heads):
        return g.input(["batch", "length", heads * 4] if rank == 3 else ["batch", heads, "length", 4])

    inputs = [operand(4), operand(key_heads), operand(key_heads)]
    if "mask" in option or option == "both":
        inputs.append(g.input(["batch", 1, "length", "length"], np.float32 if option == "float mask" else bool))
    if option == "past":
        inputs += [None, *(g.input(["batch", key_heads, "past", 4]) for _ in range(2))]
    heads = {"q_num_heads": 4, "kv_num_heads": key_heads} if rank == 3 else {}
    causal = int(option in ("causal", "past", "both"))
    outputs = g.Attention(*inputs, is_causal=causal, outputs=3 if option == "past" else 1, **heads)
    feeds = g.feeds(batch=2, length=5, past=3)
    if option in ("boolean mask", "both"):
        feeds["x3"][..., 0] = True
        feeds["x3"][1, 0, 2] = False
    steps = check(g.model(*np.atleast_1d(outputs).tolist()), feeds)
    assert_fused(steps)
    assert rank == 4 or option == "past" or reorders(steps) == 0


def shown(g, scores):
    return (p := g.Softmax(scores, name="p")), p


NEAR_MISSES = {
    "'p_out' is an output": shown,
    "'odd' neither scales": lambda g, scores: (g.Softmax(g.Mul(scores, inverted(g), name="odd")),),
    "'mild' neither scales": lambda g, scores: (g.Softmax(g.Where(real(g), scores, -5.0, name="mild")),),
    "'late' neither scales": lambda g, scores: (
        g.Softmax(g.Add(g.Where(real(g), scores, -1e4), g.Mul(g.swapped(inverted(g)), -1e4), name="late")),
    ),
    "'half' neither scales": lambda g, scores: (g.Mul(g.Softmax(scores), 0.5, name="half"),),
}


@pytest.mark.parametrize("reason", NEAR_MISSES)
def test_a_near_miss_is_declined(reason, cli, tmp_path):
    g = Block(sizes=(4, 7))
    q, k, v = OPERANDS["separate"](g, g.x)
    weights, *others = NEAR_MISSES[reason](g, g.MatMul(q, k))
    model = g.model(g.MatMul(weights, v, name="mixing"), *others)
    assert "softmax" in operations(check(model, g.padded_feeds(), compare=roughly))
    ((node, given),) = (entry[1:] for entry in declined(cli, tmp_path, model) if entry[0] == "attention")
    assert node == "mixing"
    assert given.startswith(reason)


@pytest.mark.parametrize("transposed", [0, 1])
def test_a_gemm_between_reshapes_takes_what_follows(transposed):
    g = Block()
    flat = g.Gemm(g.Reshape(g.x, [-1, WIDTH]), g.weights(WIDTH, WIDTH), g.weights(WIDTH), transB=transposed)
    y = g.Add(g.Gelu(g.reshape(flat, g.batch, g.length, WIDTH)), g.x)
    assert [step.op for step in check(g.model(y), g.padded_feeds())] == ["matmul"]
