"""bf16 on request: what is rounded, where casts remain, and what stays as it was."""

import numpy as np
import pytest
from onnx import TensorProto

import qfuse
from onnx_builder import Builder, assert_matches, decibels, run_onnxruntime
from plans import assert_sound, only, operations
from qdq_builder import QdqBuilder, assert_same


class Network(Builder):
    """With `spelled_out`, casts stand wherever bf16 must round, so that ONNX Runtime gives the expected numbers."""

    def __init__(self, spelled_out):
        super().__init__()
        self.spelled_out = spelled_out

    def narrow(self, x):
        return self.Cast(self.Cast(x, to=TensorProto.BFLOAT16), to=TensorProto.FLOAT) if self.spelled_out else x

    def fc(self, x, features=16, kept=False, **options):
        factors = [x, self.weights(features, 16, scale=0.25)]
        return self.Gemm(*(factors if kept else map(self.narrow, factors)), self.weights(16), **options)

    def cv(self, x, channels=8, group=1):
        weights = self.weights(8, channels // group, 3, 3, scale=0.2)
        return self.Conv(self.narrow(x), self.narrow(weights), self.weights(8), pads=[1] * 4, group=group)

    def product(self, a, b):
        return self.MatMul(self.narrow(a), self.narrow(b))


def plan_of(build, **options):
    """Each step that computes, as "op arithmetic output", once its numbers are shown to be right."""
    g, oracle = Network(False), Network(True)
    model = g.model(*build(g))
    feeds = g.feeds()
    expected = run_onnxruntime(oracle.model(*build(oracle)), feeds).values()
    loaded = qfuse.load(model, precision="bf16", **options)
    for actual, wanted, in_float in zip(
        loaded.run(feeds).values(), expected, qfuse.load(model).run(feeds).values(), strict=True
    ):
        assert actual.dtype == np.float32
        # A sum next to a tie may round the other way, but bf16 itself is further than that from float.
        assert decibels(actual, wanted) > 70 > decibels(actual, in_float) > 35
    steps = loaded.plan(feeds)
    assert_sound(model, steps)
    return [f"{step.op} {step.dtype} {step.output.split('[')[0]}" for step in steps if operations([step])]


CAST = "cast f32 bfloat16"


def test_only_the_last_layer_writes_float():
    def chain(g):
        return [g.fc(g.Gelu(g.fc(g.input([9, 16]))))]

    assert plan_of(chain) == [CAST, "matmul bf16 bfloat16", "matmul bf16 float32"]
    assert plan_of(chain, disable=["fold-casts"]) == [CAST, "matmul bf16 float32"] * 2


@pytest.mark.parametrize("group", [1, 8])
def test_a_residual_block(group):
    def block(g):
        x = g.narrow(g.Relu(g.cv(g.input([2, 3, 6, 7]), 3)))
        return [g.Relu(g.Add(g.cv(g.PRelu(g.cv(x, group=group), g.weights(8, 1, 1))), x))]

    assert plan_of(block) == [CAST, *["conv bf16 bfloat16"] * 2, "conv bf16 float32"]


def test_pools_views_concats_and_pointwise_steps_need_no_casts():
    def network(g):
        x = g.narrow(g.cv(g.Tanh(g.input([2, 8, 6, 6]))))
        window = {"kernel_shape": [3, 3], "pads": [1] * 4}
        y = g.Concat(g.MaxPool(x, **window), g.AveragePool(x, **window), g.Mul(x, g.cv(x)), axis=1)
        return [g.fc(g.Flatten(y), 24 * 36)]

    plan = plan_of(network)
    assert CAST not in plan
    assert {"maxpool bf16 bfloat16", "averagepool bf16 bfloat16", "mul f32 bfloat16"} < set(plan)


def test_layers_in_front_of_a_last_concat_write_float_and_share_a_cast():
    def network(g):
        x = g.input([9, 16])
        return [g.Concat(g.fc(x), g.fc(x), axis=1)]

    assert plan_of(network) == [CAST, "matmul bf16 float32", "matmul bf16 float32", "concat f32 float32"]


@pytest.mark.parametrize("other", ["Identity", "Softmax", "Tanh"])
def test_a_layer_writes_float_at_a_fork(other):
    def network(g):
        y = g.fc(g.input([9, 16]))
        return [g.fc(y), g.node(other, y)]

    assert plan_of(network)[:4] == [CAST, "matmul bf16 float32"] * 2


def test_the_products_of_attention_that_is_not_fused():
    def network(g):
        x = g.input([12, 16])
        q, k, v = (g.Reshape(g.fc(x), [2, 6, 16]) for _ in range(3))
        scores = g.Softmax(g.Mul(g.product(q, g.Transpose(k, perm=[0, 2, 1])), 0.125))
        return [g.product(g.weights(5, 6), g.product(scores, v))]

    products = [step.split()[1:] for step in plan_of(network, disable="attention") if step.startswith("matmul")]
    assert products == [["bf16", output] for output in ["bfloat16"] * 3 + ["float32", "bfloat16", "float32"]]


@pytest.mark.parametrize("pattern", ["middle", "*_relu"])
def test_a_named_node_keeps_its_whole_step_in_float(pattern):
    def chain(g):
        return [g.fc(g.Relu(g.fc(g.fc(g.input([9, 16])), kept=True, name="middle"), name="middle_relu"))]

    last = [CAST, "matmul bf16 float32"]
    assert plan_of(chain, keep_float=[pattern]) == [*last, "matmul f32 float32", *last]


def test_a_name_that_matches_nothing_is_refused():
    g = Builder()
    with pytest.raises(qfuse.Error, match="'absent' names no node"):
        qfuse.load(g.model(g.linear(g.input([2, 4]), 4, 4)), precision="bf16", keep_float=["absent"])


def test_int8_layers_stay_int8():
    g = QdqBuilder()
    model, feeds = g.model(g.int8_conv(g.rounded(g.input([1, 8, 5, 5])), 8, 8)), g.feeds()
    loaded = qfuse.load(model, precision="bf16")
    assert_same(loaded.run(feeds), run_onnxruntime(model, feeds))
    assert only(loaded.plan(feeds), "conv").dtype == "int8"


def test_a_product_of_no_depth_is_zero():
    g = Builder()
    y = g.MatMul(g.input([3, "depth"]), g.input(["depth", 4]))
    np.testing.assert_array_equal(qfuse.load(g.model(y), precision="bf16").run(g.feeds(depth=0))[y], np.zeros([3, 4]))


@pytest.mark.parametrize("to", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
def test_a_file_s_own_casts_round(to):
    g = Builder()
    y = g.Cast(g.Transpose(g.Cast(g.input([7, 40]), to=to)), to=TensorProto.FLOAT)
    model, feeds = g.model(y), g.feeds()
    actual = qfuse.load(model).run(feeds)
    assert not np.array_equal(actual[y], feeds["x"].T)
    assert_matches(actual, run_onnxruntime(model, feeds), at_least=np.inf)
