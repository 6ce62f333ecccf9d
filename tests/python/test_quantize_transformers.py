"""The quantizer on models with attention: scales for each token, smoothing, padding and tables."""

import numpy as np
import onnx
import pytest

import qfuse
from onnx_builder import Builder, decibels, run_onnxruntime
from plans import operations

WIDTH, HEADS = 64, 2


class Block(Builder):
    """One block of an encoder. `outlier` scales one channel of its input, and `key_shift` moves all of its keys."""

    def __init__(self, outlier=1.0, key_shift=0.0, words=50):
        super().__init__()
        self.words = words
        ids, mask = (self.input(["batch", "length"], np.int64, name) for name in ("ids", "mask"))
        sizes = np.float32([outlier] + [1] * (WIDTH - 1))
        x = self.LayerNormalization(self.Gather(self.weights(words, WIDTH), ids, name="table"), sizes)

        def heads(name, order, shift=0.0):
            weights = np.float32(self.array([WIDTH, WIDTH]) / sizes[:, None] * WIDTH**-0.5)
            y = self.Add(self.MatMul(x, weights, name=name), np.float32(self.array([WIDTH]) * (0.1 + shift)))
            return self.Transpose(self.Reshape(y, [0, 0, HEADS, WIDTH // HEADS]), perm=order)

        scores = self.MatMul(heads("queries", [0, 2, 1, 3]), heads("keys", [0, 2, 3, 1], key_shift), name="scores")
        bias = self.Where(self.Cast(self.Unsqueeze(mask, [1, 2]), to=9), 0.0, -np.inf)
        mixed = self.MatMul(self.Softmax(self.Add(self.Mul(scores, 0.25), bias)), heads("values", [0, 2, 1, 3]))
        joined = self.Reshape(self.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
        inner = self.Gelu(self.MatMul(joined, self.weights(WIDTH, 2 * WIDTH, scale=0.3), name="up"))
        self.file = self.model(self.MatMul(inner, self.weights(2 * WIDTH, WIDTH, scale=0.1), name="down"))

    def sentences(self, count, seed=0):
        random = np.random.default_rng(seed)
        ids = (random.integers(self.words, size=(1, length)) for length in random.integers(3, 20, count))
        return [{"ids": each, "mask": np.ones_like(each)} for each in ids]

    def quantized(self, **options):
        return qfuse.quantize(self.file, self.sentences(48), **options)

    def decibels(self, model):
        runs = [(model.run(feeds), run_onnxruntime(self.file, feeds)) for feeds in self.sentences(8, seed=1)]
        return decibels(
            *(np.concatenate([next(iter(run.values()))[0] for run in side]) for side in zip(*runs, strict=True))
        )


def saved(model, folder):
    model.save(path := folder / "int8.onnx")
    return path.read_bytes()


def in_int8(model, g):
    return {step.op for step in model.plan(g.sentences(1)[0]) if step.dtype == "int8"}


def test_layers_and_attention_run_in_int8_as_the_file_says(tmp_path):
    g = Block()
    int8 = g.quantized()
    assert (int8.report.int8_share, int8.report.ranges) == (1, {})
    assert g.decibels(int8) > 30
    (feeds,) = g.sentences(1, seed=2)
    ours, theirs = int8.run(feeds), run_onnxruntime(saved(int8, tmp_path), feeds)
    assert decibels(*ours.values(), *theirs.values()) > 42
    steps = [op for op in operations(int8.plan(feeds)) if op != "cast"]
    assert steps == ["gather", "norm", "matmul", "attention", "quantize", "matmul", "quantize", "matmul"]


@pytest.mark.parametrize("trouble", [{"outlier": 60.0}, {"key_shift": 30.0}])
def test_what_would_take_up_the_levels_costs_little(trouble):
    g = Block(**trouble)
    assert g.decibels(g.quantized(tolerance=np.inf)) > 25


def test_padding_changes_nothing_in_the_file(tmp_path):
    g = Block()
    sentences = g.sentences(48)
    padded = {
        name: np.concatenate([np.pad(each[name], ((0, 0), (0, 24 - each[name].size))) for each in sentences])
        for name in ("ids", "mask")
    }
    assert saved(qfuse.quantize(g.file, [padded]), tmp_path) == saved(qfuse.quantize(g.file, sentences), tmp_path)


@pytest.mark.parametrize(
    ("words", "options", "is_rounded"),
    [(4096, {}, True), (4095, {}, False), (4096, {"keep_float_ops": "Gather"}, False)],
)
def test_a_large_table_is_rounded(words, options, is_rounded, tmp_path):
    g = Block(words=words)
    int8 = g.quantized(**options)
    tensors = onnx.load_from_string(saved(int8, tmp_path)).graph.initializer
    (table,) = (tensor for tensor in tensors if list(tensor.dims) == [words, WIDTH])
    assert (table.data_type == onnx.TensorProto.INT8) == is_rounded == ("gather" in in_int8(int8, g))
    assert g.decibels(int8) > 28


@pytest.mark.parametrize("options", [{"keep_float": "scores"}, {"portable": True}, {"calibration": "minmax"}])
def test_attention_may_stay_float(options):
    g = Block()
    int8 = g.quantized(**options)
    assert in_int8(int8, g) == {"matmul"}
    assert "attention" in operations(int8.plan(g.sentences(1)[0]))
    assert g.decibels(int8) > 25


def test_parts_go_back_to_float_under_a_tight_limit():
    g = Block()
    int8 = g.quantized(tolerance=0.15)
    assert 0 < int8.report.int8_share < 1
    assert g.decibels(int8) > g.decibels(g.quantized()) + 2
