"""The operators that ONNX Runtime's optimizer makes of a transformer."""

import numpy as np
import onnx
import pytest

import qfuse
from onnx_builder import Builder, assert_matches, run_onnxruntime
from plans import operations

WIDTH, HEADS = 24, 3
SIZES = {"batch": 3, "length": 5, "past": 2, "total": 7, "twice": 6}


def microsoft(g, *outputs):
    opsets = [onnx.helper.make_opsetid(*each) for each in (("", g.opset), ("com.microsoft", 1))]
    return onnx.helper.make_model(g.graph(*outputs), opset_imports=opsets, ir_version=10).SerializeToString()


def fused(g, op_type, *inputs, **attributes):
    return g.node(op_type, *inputs, domain="com.microsoft", **attributes)


def compare(model, feeds):
    expected = run_onnxruntime(model, feeds)
    assert_matches(qfuse.load(model, disable="all").run(feeds), expected)
    loaded = qfuse.load(model)
    assert_matches(loaded.run(feeds), expected)
    return loaded.plan(feeds)


def tokens(g, length="length", width=WIDTH):
    return g.input(["batch", length, width])


def attention(g, x, *more, columns=3 * WIDTH, **attributes):
    weights = g.weights(WIDTH, columns, scale=0.3)
    return fused(g, "Attention", x, weights, g.weights(columns), *more, num_heads=HEADS, **attributes)


RAW = np.int32([[1, 1, 1, 1, 1], [1, 0, 1, 0, 0], [1, 1, 0, 0, 0]])
MASKS = {
    "none": None,
    "ends": (["batch"], np.int32([5, 2, 3])),
    "ends of a count that has its own name": (["twice"], np.int32([5, 2, 3])),
    "ends and starts": (["twice"], np.int32([5, 4, 3, 0, 2, 1])),
    "keys": (["batch", "length"], RAW),
    "pairs": (
        ["batch", "length", "length"],
        RAW[:, None] * np.int32(np.arange(25).reshape(5, 5) % 5 != [[1], [2], [3], [4], [1]]),
    ),
}


def masked(g, form):
    """The mask's input, and what to feed it."""
    if MASKS[form] is None:
        return None, {}
    shape, array = MASKS[form]
    return g.input(shape, np.int32, "mask"), {"mask": array}


@pytest.mark.parametrize("form", MASKS)
def test_attention_with_each_form_of_mask(form):
    g = Builder()
    x = tokens(g)
    mask, fed = masked(g, form)
    steps = compare(microsoft(g, attention(g, x, mask)), g.feeds(**SIZES) | fed)
    assert operations(steps)[-1] == "attention"


@pytest.mark.parametrize(
    "attributes",
    [
        {"unidirectional": 1},
        {"scale": 0.1, "mask_filter_value": -2.0},
        {"qkv_hidden_sizes": [12, 12, 30], "columns": 54},
    ],
)
def test_attention_with_attributes_and_a_bias(attributes):
    g = Builder()
    x = tokens(g)
    mask, fed = masked(g, "keys")
    result = attention(g, x, mask, None, g.input([1, HEADS, "length", "length"]), **attributes)
    assert "attention" in operations(compare(microsoft(g, result), g.feeds(**SIZES) | fed))


@pytest.mark.parametrize("length", [1, 5])
def test_attention_with_a_past(length):
    g = Builder()
    x, past = tokens(g), g.input([2, "batch", HEADS, "past", WIDTH // HEADS])
    mask = g.input(["batch", "total"], np.int32, "mask")
    model = microsoft(g, *attention(g, x, mask, past, unidirectional=1, outputs=2))
    fed = {"mask": np.pad(RAW[:, :length], ((0, 0), (2, 0)), constant_values=1)}
    assert "attention" in operations(compare(model, g.feeds(**SIZES | {"length": length}) | fed))


def test_a_mask_of_four_axes_is_cut_to_size():
    """ONNX Runtime has it only on GPUs."""
    whole = np.int32(np.random.default_rng(0).random((3, 1, 8, 8)) < 0.6) | np.eye(8, dtype=np.int32)
    results = []
    for run, mask in (
        (lambda *given: qfuse.load(given[0]).run(given[1]), whole),
        (run_onnxruntime, whole[:, 0, :5, :5]),
    ):
        g = Builder()
        results.append(run(microsoft(g, attention(g, g.input([3, 5, WIDTH]), mask)), g.feeds()))
    assert_matches(*results)


def test_quantized_attention():
    g = Builder()
    data, scale, zero_point = g.DynamicQuantizeLinear(tokens(g), outputs=3)
    mask, fed = masked(g, "keys")
    weights = g.array([WIDTH, 3 * WIDTH], np.int8) // 2
    scales = np.float32(g.random.uniform(0.002, 0.008, 3 * WIDTH))
    inputs = (data, weights, g.weights(3 * WIDTH), scale, scales, mask, zero_point, np.zeros(3 * WIDTH, np.int8))
    steps = compare(microsoft(g, fused(g, "QAttention", *inputs, num_heads=HEADS)), g.feeds(**SIZES) | fed)
    assert [step.dtype for step in steps if step.op == "matmul"] == ["int8"]


@pytest.mark.parametrize("form", ["none", "ends", "keys", "pairs"])
def test_multi_head_attention(form):
    g = Builder()
    operands = tokens(g), tokens(g), tokens(g, width=12)
    mask, fed = masked(g, form)
    more = g.weights(2 * WIDTH + 12), mask, g.input(["batch", 1, "length", "length"])
    model = microsoft(g, fused(g, "MultiHeadAttention", *operands, *more, num_heads=HEADS))
    assert "attention" in operations(compare(model, g.feeds(**SIZES) | fed))


def test_multi_head_attention_with_a_past():
    g = Builder()
    inputs = [tokens(g) for _ in range(3)] + [None] * 3 + [g.input(["batch", HEADS, "past", 8]) for _ in range(2)]
    outputs = fused(g, "MultiHeadAttention", *inputs, num_heads=HEADS, unidirectional=1, outputs=3)
    compare(microsoft(g, *outputs), g.feeds(**SIZES))


def test_multi_head_attention_on_keys_that_are_split_already():
    g = Builder()
    inputs = tokens(g), g.input(["batch", HEADS, "total", 8]), g.input(["batch", HEADS, "total", 8])
    model = microsoft(g, fused(g, "MultiHeadAttention", *inputs, g.weights(3 * WIDTH), num_heads=HEADS))
    compare(model, g.feeds(**SIZES))


@pytest.mark.parametrize("skip", [["batch", "length", WIDTH], [1, "length", WIDTH], ["length", WIDTH]])
@pytest.mark.parametrize("kind", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_a_norm_of_a_sum(kind, skip):
    g = Builder()
    constants = [g.weights(WIDTH) for _ in range(2 if "Simplified" in kind else 3)]
    result, *_, total = fused(g, kind, tokens(g), g.input(skip), *constants, epsilon=0.1, outputs=4)
    g._nodes[-1].output[1:3] = ["", ""]
    assert operations(compare(microsoft(g, result, total), g.feeds(**SIZES)))[-1] == "norm"


@pytest.mark.parametrize("given", [(), ("segments", "mask"), ("mask", "positions")])
def test_embeddings(given):
    g = Builder()
    ids, segments, mask, positions = (
        g.input(["batch", "length"], np.int32, name) if name in ("ids", *given) else None
        for name in ("ids", "segments", "mask", "positions")
    )
    tables = g.weights(9, WIDTH), g.weights(9, WIDTH), segments and g.weights(9, WIDTH)
    inputs = ids, segments, *tables, g.weights(WIDTH), g.weights(WIDTH), mask, positions
    model = microsoft(g, *fused(g, "EmbedLayerNormalization", *inputs, outputs=3))
    compare(model, {name: RAW if name == "mask" else array % 9 for name, array in g.feeds(**SIZES).items()})


ONE_STEP = {
    "Gelu": lambda g, x: fused(g, "Gelu", x),
    "BiasGelu": lambda g, x: fused(g, "BiasGelu", x, g.weights(WIDTH)),
    "FastGelu": lambda g, x: fused(g, "FastGelu", x),
    "FastGelu with a bias": lambda g, x: fused(g, "FastGelu", x, g.weights(WIDTH)),
    "QuickGelu": lambda g, x: fused(g, "QuickGelu", x),
    "QuickGelu with alpha": lambda g, x: fused(g, "QuickGelu", x, alpha=0.7),
    "SimplifiedLayerNormalization": lambda g, x: g.SimplifiedLayerNormalization(x, g.weights(WIDTH), epsilon=0.1),
}


@pytest.mark.parametrize("name", ONE_STEP)
def test_functions_of_one_tensor(name):
    g = Builder()
    assert len(operations(compare(microsoft(g, ONE_STEP[name](g, tokens(g))), g.feeds(**SIZES)))) == 1


@pytest.mark.parametrize(
    "flags", [(), ("transA",), ("transB", "transBatchA"), ("transA", "transBatchA", "transBatchB")]
)
def test_fused_matmul(flags):
    g = Builder()
    product = fused(g, "FusedMatMul", g.input([3] * 4), g.input([3] * 4), alpha=0.3, **dict.fromkeys(flags, 1))
    compare(microsoft(g, product), g.feeds())


REFUSED = {
    "do_rotary is not supported": lambda g, x: attention(g, x, do_rotary=1),
    "past_present_share_buffer is not supported": lambda g, x: attention(g, x, past_present_share_buffer=1),
    "past_sequence_length is not supported": lambda g, x: attention(g, x, None, None, None, np.int32(1)),
    r"the sizes \[8, 8, 8\]": lambda g, x: attention(g, x, qkv_hidden_sizes=[8, 8, 8]),
    "the mask cannot be float32": lambda g, x: attention(g, x, g.weights(3, 5)),
    "num_heads cannot be 0": lambda g, x: fused(g, "MultiHeadAttention", x, x, x),
    "in one input are not supported": lambda g, x: fused(g, "MultiHeadAttention", x, num_heads=HEADS),
    "not supported: com.microsoft.GroupQueryAttention": lambda g, x: fused(g, "GroupQueryAttention", x),
    "not supported: BiasGelu": lambda g, x: g.BiasGelu(x, x),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_the_rest_is_refused_by_name(reason):
    g = Builder()
    with pytest.raises(qfuse.Error, match=reason):
        qfuse.load(microsoft(g, REFUSED[reason](g, tokens(g))))


def test_a_fused_encoder_skips_its_padding_and_saves_as_standard_onnx(tmp_path):
    g = Builder()
    ids, mask = (g.input(["batch", "length"], np.int32, name) for name in ("ids", "mask"))
    constants = g.weights(9, WIDTH), g.weights(9, WIDTH), None, g.positive(WIDTH), g.weights(WIDTH)
    x, lengths = fused(g, "EmbedLayerNormalization", ids, None, *constants, mask, outputs=2)
    mixed = g.MatMul(attention(g, x, lengths), g.weights(WIDTH, WIDTH))
    x = fused(g, "SkipLayerNormalization", mixed, x, g.positive(WIDTH), g.weights(WIDTH), g.weights(WIDTH))
    model = microsoft(g, g.Gather(x, 0, axis=1))
    feeds = {"ids": g.array([3, 5], np.int32) % 9, "mask": -np.sort(-RAW)}
    steps = compare(model, feeds)
    assert [step.macs for step in steps if step.op == "matmul"] == [RAW.sum() * 3 * WIDTH**2, 3 * WIDTH**2]
    assert "plain" not in {step.kernel for step in steps}
    qfuse.load(model).save(path := tmp_path / "plain.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert_matches(run_onnxruntime(path, feeds), run_onnxruntime(model, feeds))
