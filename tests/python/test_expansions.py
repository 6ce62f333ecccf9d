"""Operators beyond the common ones, at fixed and dynamic sizes, and what the expanded ones are good for."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto

import qfuse
from onnx_builder import Builder, assert_matches, decibels, run_onnxruntime
from test_operators import W, X, case, check

EQUATIONS = {
    "bhid,bhjd->bhij": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "bqc,bchw->bqhw": [(2, 3, 4), (2, 4, 5, 6)],
    "...ij,...jk": [(2, 1, 3, 4), (1, 5, 4, 2)],
    "i,j->ji": [(3,), (4,)],
    "ij,ij->": [(3, 4), (3, 4)],
    "iij,jkl->li": [(3, 3, 4), (4, 2, 5)],
    "aB, Bc, cd -> da": [(2, 3), (3, 4), (4, 5)],
    "ba": [(2, 3)],
    "ii": [(4, 4)],
}


def products():
    for equation, shapes in EQUATIONS.items():
        yield case("Einsum", *(X(*shape) for shape in shapes), equation=equation)
    yield case("Einsum", W(5, 4), X(2, 3, 4), equation="oi,bti->bto")
    yield case("Einsum", X(2, 3, dtype=np.int64), X(3, 4, dtype=np.int64), equation="ij,jk")
    yield case("MatMul", X(2, 2, 3, dtype=np.int32), W(3, 4, dtype=np.int32))
    yield case("Det", X(2, 5, 5))


def attentions():
    heads = X(2, 4, 3, 8), X(2, 2, 5, 8), X(2, 2, 5, 6)
    yield case("Attention", *heads, opset=23)
    yield case("Attention", *heads, X(3, 5), scale=0.5, opset=23)
    past = X(2, 2, 4, 8), X(2, 2, 4, 6)
    tokens = X(2, 3, 32), X(2, 3, 16), X(2, 3, 12)
    yield case("Attention", *tokens, None, *past, q_num_heads=4, kv_num_heads=2, is_causal=1, outputs=3, opset=23)
    for interleaved in (0, 1):
        angles = W(9, 2), W(9, 2), [[0, 8, 3], [4, 4, 1]]
        options = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": interleaved}
        yield case("RotaryEmbedding", X(2, 3, 12), *angles, **options, opset=23)
    yield case("RMSNormalization", X(2, 3, 4), W(3, 4), axis=1, opset=23)
    yield case("TensorScatter", X(2, 2, 5, 3), X(2, 2, 2, 3), [4, 1], mode="circular", opset=24)


def images():
    for mode in ("linear", "nearest", "cubic"):
        for padding in ("zeros", "border", "reflection"):
            options = {"mode": mode, "padding_mode": padding, "align_corners": len(mode + padding) % 2}
            yield case("GridSample", X(2, 3, 5, 6), X(2, 13, 11, 2), **options)
    yield case("GridSample", X(1, 2, 3, 4, 5), X(1, 2, 3, 4, 3))
    yield case("GridSample", X(1, 2, 3, 4), X(1, 2, 3, 2), mode="bicubic", opset=16)
    yield case("AffineGrid", X(2, 2, 3), [2, 1, 4, 5])
    yield case("AffineGrid", X(2, 3, 4), [2, 1, 3, 4, 5], align_corners=1)
    yield case("CenterCropPad", X(7, 4, 3), [4, 7], axes=[0, -2])
    yield case("Col2Im", X(2, 12, 12), [5, 6], [2, 3], strides=[2, 1], pads=[1, 0, 1, 0])
    options = {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    yield case("DeformConv", X(2, 4, 6, 5), W(6, 2, 3, 2), X(2, 24, 3, 4), W(6), X(2, 12, 3, 4), **options)
    for order in (0, 1):
        yield case(
            "MaxPool", X(2, 3, 5, 4, 6), kernel_shape=[2, 3, 2], strides=[2, 1, 3], storage_order=order, outputs=2
        )
    yield case("MaxUnpool", X(1, 2, 1, 2), [[[[1, 6]], [[12, 11]]]], kernel_shape=[2, 2], strides=[2, 2])
    yield case("GlobalLpPool", X(2, 3, 4, 5), p=3)


def signals():
    for length in (1, 2, 7, 16, 60, 147):
        yield case("DFT", X(2, length, 2), inverse=length % 2)
    yield case("DFT", X(5, 9, 3, 1), 12, 1, onesided=1)
    yield case("DFT", X(2, 9, 3, 2), 4, axis=1, opset=17)
    yield case("STFT", X(2, 50, 1), 7, W(20))


def others():
    yield case("Trilu", X(2, 3, 5), -1)
    yield case("Trilu", X(4, 3, dtype=np.bool_), upper=0)
    yield case("EyeLike", X(3, 5), k=1, dtype=TensorProto.INT64)
    yield case("Hardmax", X(2, 3, 4), axis=1)
    yield case("Hardmax", X(2, 3, 4), opset=11)
    yield case("Mean", X(2, 3), X(3), W(2, 1))
    yield case("Celu", X(50), alpha=0.7)
    yield case("Shrink", X(50), bias=0.2)
    yield case("LpNormalization", X(2, 3, 4), axis=1, p=1)
    yield case("MeanVarianceNormalization", X(2, 3, 4, 5))
    yield case("ReduceLogSumExp", X(2, 3, 4), axes=[0, -1], keepdims=0, opset=13)
    yield case("Dropout", X(2, 3), outputs=2)
    yield case("BatchNormalization", X(2, 3, 4), W(3), W(3), W(3), W(3), training_mode=1, outputs=3)
    yield case("SoftmaxCrossEntropyLoss", X(2, 4, 2), [[0, 3], [1, 2]], W(4), ignore_index=1)
    yield case("BitwiseXor", X(2, 3, dtype=np.int16), X(3, dtype=np.int16))
    yield case("CumProd", X(3, 4), 1, reverse=1, opset=26)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    "case", [*products(), *attentions(), *images(), *signals(), *others()], ids=lambda case: f"{case.op}-"
)
def test_operator(case, dynamic, tmp_path):
    model, feeds = case.build(dynamic)
    check(model, [feeds()], tmp_path)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (case("Einsum", X(2, 3), equation="ijk"), "do not fit"),
        (case("Einsum", X(2, 3), equation="ij->k"), "in an input"),
        (case("Einsum", X(2, 3), equation="ij,jk"), "for 1 inputs"),
        (case("Einsum", X(2, 3), equation="ii"), "reshape"),
        (case("Einsum", X(2, 3), X(4, 2), equation="ij,jk"), "inner sizes"),
        (case("Einsum", X(2, 3), X(3, 2), equation="ij,ij->"), "differ"),
        (case("Attention", X(1, 2, 8), X(1, 2, 8), X(1, 2, 8), opset=23), "number of heads"),
        (case("Attention", X(1, 3, 2, 4), X(1, 2, 2, 4), X(1, 2, 2, 4), opset=23), "reshape"),
        (case("Swish", X(3), beta=1.0, opset=24), "no attribute beta"),
        (case("Trilu", X(3)), "out of range"),
        (case("GridSample", X(1, 1, 4, 4), X(1, 2, 2, 3)), "does not fit"),
        (case("Col2Im", X(1, 4, 5), [3, 3], [2, 2]), "must have the shape"),
        (case("MaxUnpool", X(1, 1, 1), [[[2]]], kernel_shape=[2]), "out of range"),
        (case("DFT", X(4, 3)), "1 or 2"),
        (case("STFT", X(1, 9, 1), 0, W(4)), "zero"),
        (case("MelWeightMatrix", 4, 16, 8000, 0.0, 1e6), "sample rate"),
        (case("Det", X(2, 3)), "square"),
    ],
    ids=lambda value: getattr(value, "op", value),
)
def test_refusal_names_the_node_and_the_cause(case, cause):
    model, feeds = case.build(dynamic=False)
    with pytest.raises(qfuse.Error, match=cause) as error:
        qfuse.load(model).run(feeds())
    assert f"'{case.op.lower()}0" in str(error.value)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_may_point_anywhere(padding):
    g = Builder()
    points = np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30, 3e9]).reshape(1, 3, 1, 2)
    model = qfuse.load(g.model(g.GridSample(g.input([1, 1, 3, 3]), points, padding_mode=padding)))
    (result,) = model.run(np.ones((1, 1, 3, 3), np.float32)).values()
    np.testing.assert_allclose(result, 0 if padding == "zeros" else 1, 1e-6)


def test_expansion_takes_an_input_of_unknown_rank():
    g = Builder()
    model = g.proto(g.Einsum(g.Trilu(g.input([2, 3, 4])), g.weights(4, 5), equation="bij,jk->kib"))
    model.graph.input[0].type.tensor_type.ClearField("shape")
    model, feeds = model.SerializeToString(), g.feeds()
    assert_matches(qfuse.load(model).run(feeds), run_onnxruntime(model, feeds))


def test_einsum_with_weights_is_a_layer_that_quantizes():
    g = Builder()
    y = g.Einsum(g.weights(4, 16, 64), g.input([2, "tokens", 64]), equation="hdc,btc->bhtd", name="heads")
    model, feeds = g.model(y), g.feeds(tokens=9)
    int8 = qfuse.quantize(model, [g.feeds(tokens=32) for _ in range(8)])
    assert [step.dtype for step in int8.plan(feeds) if step.macs] == ["int8"]
    assert_matches(int8.run(feeds), run_onnxruntime(model, feeds), at_least=30)


def draws(op, *inputs, **attributes):
    """What two runs give, for each of two loads."""
    g = Builder()
    model = g.model(g.Add(g.Cast(g.node(op, *inputs, **attributes), to=TensorProto.FLOAT), g.input([])))
    loads = [qfuse.load(model), qfuse.load(model)]
    return np.array([[next(iter(each.run(np.float32(0)).values())).ravel() for _ in range(2)] for each in loads])


@pytest.mark.parametrize("seed", [{}, {"seed": 3.0}], ids=["unseeded", "seeded"])
@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "mean", "deviation"),
    [
        ("RandomNormal", [], {"shape": [100, 100], "mean": 2.0, "scale": 3.0}, 2, 3),
        ("RandomNormalLike", [np.zeros(10000, np.float16)], {}, 0, 1),
        ("RandomUniform", [], {"shape": [10000], "low": -1.0, "high": 5.0}, 2, 3**0.5),
        ("RandomUniformLike", [np.zeros(10000, np.int8)], {"dtype": TensorProto.DOUBLE}, 0.5, 12**-0.5),
        ("Bernoulli", [np.full(10000, 0.2)], {}, 0.2, 0.4),
        ("Multinomial", [np.float32([[0, -np.inf, np.log(4)]])], {"sample_size": 10000}, 1.6, 0.8),
    ],
)
def test_random_operator_draws_anew_in_each_run(op, inputs, attributes, mean, deviation, seed):
    first, second = draws(op, *inputs, **attributes, **seed)
    assert not np.array_equal(*first)
    assert np.array_equal(first, second) == bool(seed)
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.06 * deviation)


def small_network(dtype):
    """The same numbers, which 16 bits hold exactly, in any type."""
    g = Builder()

    def weights(*shape):
        return (g.random.integers(-32, 32, shape) / 128).astype(dtype)

    x = g.Relu(g.Conv(g.input([2, 8, "h", 9], dtype), weights(16, 8, 3, 3), weights(16)))
    x = g.Add(x, g.Clip(g.Conv(x, weights(16, 16, 1, 1)), dtype(0), dtype(6)))
    x = g.Flatten(g.GlobalAveragePool(g.MaxPool(x, kernel_shape=[2, 2])))
    return g.model(g.Gemm(g.LayerNormalization(x, weights(16)), weights(16, 10), weights(10)))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_model_runs_on_the_float32_kernels(dtype, tmp_path):
    narrow, wide = qfuse.load(small_network(dtype)), qfuse.load(small_network(np.float32))
    samples = list(Builder().array([8, 2, 8, 7, 9]).astype(dtype))
    x = samples[0]
    assert narrow.inputs[0].dtype == narrow.outputs[0].dtype == dtype
    (actual,), (expected,) = narrow.run(x).values(), wide.run(np.float32(x)).values()
    np.testing.assert_array_equal(np.float32(actual), np.float32(expected.astype(dtype)))
    steps = [(step.kernel, step.fusions) for step in narrow.plan(x) if step.macs]
    assert steps == [(step.kernel, step.fusions) for step in wide.plan(np.float32(x)) if step.macs]

    narrow.save(tmp_path / "saved.onnx")
    onnx.checker.check_model(tmp_path / "saved.onnx", full_check=True)
    assert qfuse.load(tmp_path / "saved.onnx").run(x).popitem()[1].tobytes() == actual.tobytes()


def test_float16_model_quantizes(tmp_path):
    samples = list(Builder().array([16, 2, 8, 7, 9], np.float16))
    int8 = qfuse.quantize(small_network(np.float16), samples)
    assert int8.report.int8_share > 0.8
    int8.save(tmp_path / "int8.onnx")
    feeds = {"x": samples[0]}
    assert_matches(int8.run(feeds), run_onnxruntime(small_network(np.float16), feeds), at_least=25)
    assert_matches(int8.run(feeds), run_onnxruntime(tmp_path / "int8.onnx", feeds), at_least=35)


@pytest.mark.parametrize(
    "call", ["run m.onnx x.npy", "bench m.onnx --shape x=2,8,7,9", "eval m.onnx m.onnx --data x.npy"]
)
def test_each_command_takes_a_float16_model(cli, tmp_path, call):
    (tmp_path / "m.onnx").write_bytes(small_network(np.float16))
    np.save(tmp_path / "x.npy", Builder().array([2, 8, 7, 9], np.float16))
    assert cli(*call.split(), "--json", cwd=tmp_path).returncode == 0


def test_cast_to_float16_still_rounds():
    g = Builder()
    half = g.Cast(g.input([100]), to=TensorProto.FLOAT16)
    model, feeds = g.model(g.Cast(g.Neg(half), to=TensorProto.FLOAT)), g.feeds()
    (actual,) = qfuse.load(model).run(feeds).values()
    np.testing.assert_array_equal(actual, -np.float16(feeds["x"]))


@pytest.mark.parametrize("op", ["Softmax", "LayerNormalization", "AveragePool", "ConvTranspose"])
def test_float64_keeps_its_precision(op):
    g = Builder()
    x, w = g.array([2, 1, 6], np.float64), g.array([6], np.float64)
    inputs, attributes, expected = {
        "Softmax": ([], {}, np.exp(x) / np.exp(x).sum(2, keepdims=True)),
        "LayerNormalization": ([w], {"epsilon": 0.0}, (x - x.mean(2, keepdims=True)) / x.std(2, keepdims=True) * w),
        "AveragePool": ([], {"kernel_shape": [2]}, (x[..., 1:] + x[..., :-1]) / 2),
        "ConvTranspose": ([w.reshape(1, 1, 6)], {}, [[np.convolve(row[0], w)] for row in x]),
    }[op]
    model = g.model(g.node(op, g.input(x.shape, np.float64), *inputs, **attributes))
    assert decibels(qfuse.load(model).run(x).popitem()[1], expected) > 250
