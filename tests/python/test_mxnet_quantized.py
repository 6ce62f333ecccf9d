"""Checkpoints that MXNet itself fused or quantized."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image

import qfuse
from onnx_builder import decibels, run_onnxruntime
from plans import moving

FUSE = """
    sym.load(source).get_backend_symbol("MKLDNN").save(target)
"""
QUANTIZE = """
    from mxnet.contrib import quantization

    quantization.stats = "MXNet asks for SciPy, but does not use it"
    symbol, parameters = sym.load(source), load_parameters(source_params)
    symbol = symbol.get_backend_symbol("MKLDNN_QUANTIZE") if fuse else symbol
    states = {name: parameters.pop(name) for name in symbol.list_auxiliary_states()}
    batches = mx.io.NDArrayIter(feeds, batch_size=len(next(iter(feeds.values()))))
    symbol, parameters, states = quantization.quantize_model(
        symbol, parameters, states, list(feeds), (), calib_data=batches, **options
    )
    symbol = symbol.get_backend_symbol("MKLDNN_QUANTIZE") if fuse else symbol
    symbol.save(target)
    save_parameters(target_params, symbol, {**parameters, **states})
"""


def fused(net):
    target = f"{net.oracle.new_prefix()}-symbol.json"
    net.oracle.execute(FUSE, source=net.path, target=target)
    return net.oracle.open(target, net.params, **net.inputs)


def quantized(net, feeds, fuse=True, **options):
    prefix = net.oracle.new_prefix()
    result = net.oracle.open(f"{prefix}-symbol.json", f"{prefix}-0000.params", **net.inputs)
    options = {"calib_mode": "naive", "quantized_dtype": "auto", "quantize_mode": "full", **options}
    paths = {"source": net.path, "source_params": net.params, "target": result.path, "target_params": result.params}
    net.oracle.execute(QUANTIZE, feeds=feeds, fuse=fuse, options=options, **paths)
    return result


def operators(net):
    return {node["op"] for node in json.loads(net.path.read_text())["nodes"]}


def int8_share(steps):
    return sum(step.macs for step in steps if step.dtype == "int8") / sum(step.macs for step in steps)


def assert_converts(model, feeds, path, at_least=30):
    model.save(path)
    onnx.checker.check_model(path, full_check=True)
    ours, theirs = model.run(feeds), run_onnxruntime(path, feeds)
    for name in ours:
        assert decibels(theirs[name], ours[name]) > at_least


LAYERS = """
    conv = lambda x, n=16, k=3, **rest: sym.Convolution(x, kernel=(k, k), pad=(k // 2, k // 2), num_filter=n, **rest)
    norm = lambda x: sym.BatchNorm(x, fix_gamma=False, eps=0.01)
    relu = lambda x: sym.Activation(x, "relu")
    fc = lambda x, n=24, **rest: sym.FullyConnected(x, num_hidden=n, **rest)
    pool = lambda x, kind: sym.Pooling(x, kernel=(3, 3), stride=(2, 2), pool_type=kind, pooling_convention="full")
"""
IMAGES, ROWS = {"x": (8, 16, 10, 10)}, {"x": (64, 32)}
# The code, its inputs, and an operator that MXNet's quantized symbol must have.
NETWORKS = {
    "residual": ("y = relu(norm(conv(x, no_bias=True)))\n    relu(norm(conv(relu(conv(y)))) + y)", IMAGES, "conv"),
    "addend first": ("y = conv(x)\n    conv(y + sym.BatchNorm(conv(y, num_group=16)), k=1)", IMAGES, "conv"),
    "activations": ("conv(sym.LeakyReLU(conv(sym.clip(conv(3 * x), 0, 6), stride=(2, 2))))", IMAGES, "conv"),
    "pooling": ("fc(sym.Flatten(pool(conv(pool(relu(conv(x)), 'max')), 'avg')))", IMAGES, "pooling"),
    "concat": ("conv(sym.concat(relu(conv(x)), conv(x, k=1), relu(conv(4 * x))))", IMAGES, "concat"),
    "add": ("conv(pool(relu(conv(x)), 'max') + pool(conv(x), 'max'))", IMAGES, "elemwise_add"),
    "batch norm": ("conv(relu(norm(pool(conv(x), 'max'))))", IMAGES, "batch_norm"),
    "never negative": ("pool(relu(conv(sym.abs(x))), 'max')", IMAGES, "conv"),
    "dense": ("fc(fc(relu(fc(x)), no_bias=True))", ROWS, "fully_connected"),
    "dense on the last axis": ("fc(relu(fc(x, flatten=False)), flatten=False)", {"x": (8, 8, 32)}, "fully_connected"),
    "multiply": ("fc(fc(x) * fc(x))", ROWS, "elemwise_mul"),
    "embedding": (
        "fc(sym.Embedding(x, input_dim=50, output_dim=16))",
        {"x": np.random.default_rng(0).integers(0, 50, (64, 3)).astype(np.float32)},
        "embedding",
    ),
    "lstm": (
        "state = sym.zeros((1, 8, 24))\n"
        "    sym.RNN(x, sym.var('w'), state, state, mode='lstm', state_size=24, num_layers=1)",
        {"x": (6, 8, 16)},
        "rnn",
    ),
    "attention": (
        "qkv = fc(x, 96, flatten=False)\n"
        "    weights = sym.softmax(sym.contrib.interleaved_matmul_selfatt_qk(qkv, heads=2))\n"
        "    fc(sym.contrib.interleaved_matmul_selfatt_valatt(qkv, weights, heads=2), flatten=False)",
        {"x": (12, 4, 32)},
        "selfatt_valatt",
    ),
}


def network(mxnet, name):
    code, inputs, _ = NETWORKS[name]
    return mxnet.checkpoint(f"{LAYERS}    {code}", **inputs)


@pytest.mark.parametrize("name", [name for name in NETWORKS if name != "lstm"])
def test_fused_networks(mxnet, name):
    net = network(mxnet, name)
    after, feeds = fused(net), net.feeds()
    assert any(op.startswith("_sg_") for op in operators(after))
    model = after.expect([(feeds, net.run(feeds))])
    assert [step.op for step in model.plan(feeds)] == [step.op for step in net.load().plan(feeds)]


def test_fused_activations_that_stay_float(mxnet):
    acts = "[sym.Activation(layer(x), kind) for layer in (conv, fc) for kind in ('sigmoid', 'tanh', 'softrelu')]"
    code = f"{acts} + [sym.LeakyReLU(conv(x), act_type='gelu'), sym.square(fc(x)), sym.exp(fc(x)), sym.abs(fc(x))]"
    after = fused(mxnet.checkpoint(f"{LAYERS}    {code}", x=("N", 4, 6, 6)))
    assert "Activation" not in operators(after)
    after.check()


VARIANTS = [
    *((name, {}) for name in NETWORKS),
    *((name, {"calib_mode": "none"}) for name in ["pooling", "concat", "add", "dense", "multiply"]),
    *((name, {"calib_mode": "entropy"}) for name in ["never negative"]),
    *((name, {"quantized_dtype": "int8"}) for name in ["residual", "concat", "dense"]),
    *((name, {"quantize_granularity": "channel-wise"}) for name in ["dense", "pooling", "attention"]),
    *((name, {"fuse": False}) for name in ["never negative", "dense"]),
    ("dense", {"fuse": False, "calib_mode": "none"}),
]


@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
def test_quantized_networks(mxnet, tmp_path, name, options):
    net = network(mxnet, name)
    feeds = net.feeds()
    after = quantized(net, feeds, **options)
    assert any(op.endswith(NETWORKS[name][2]) and op.startswith("_") for op in operators(after))
    (expected,), (theirs,) = net.run(feeds), after.run(feeds)
    model = after.load()
    (ours,) = model.run(feeds).values()
    assert max(decibels(theirs, expected), 25) <= decibels(ours, expected) < 60
    assert int8_share(model.plan(feeds)) == 1
    assert_converts(model, feeds, tmp_path / "int8.onnx")


def test_excluded_nodes_stay_float(mxnet):
    net = mxnet.checkpoint(f"{LAYERS}    conv(conv(conv(x, name='a'), name='b'), name='c')", **IMAGES)
    feeds = net.feeds()
    steps = quantized(net, feeds, excluded_sym_names=["b"]).load().plan(feeds)
    assert [step.dtype for step in steps if step.op == "conv"] == ["int8", "f32", "int8"]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_trained_networks(mxnet, shared_data, version):
    files = sorted((shared_data / "mxnet/cifar10_test").glob("*.jpg"))[::5]
    pixels = np.stack([np.asarray(Image.open(file)) for file in files]) / 255
    images = np.float32((pixels - [0.4914, 0.4822, 0.4465]) / [0.2023, 0.1994, 0.2010]).transpose(0, 3, 1, 2)
    prefix = shared_data / f"mxnet/cifar_resnet/cifar_resnet20_{version}"
    net = mxnet.open(f"{prefix}-symbol.json", f"{prefix}-0000.params", data=("N", 3, 32, 32))
    feeds = {"data": images[1::2].copy()}
    # MXNet's fusion moves a shortcut of v2, so the float result to expect is that of the fused symbol.
    (expected,) = fused(net).run(feeds)
    fused(net).expect([(feeds, [expected])])

    after = quantized(net, {"data": images[::2].copy()})
    model = after.load()
    (ours,), (theirs,) = model.run(feeds).values(), after.run(feeds)
    assert decibels(ours, expected) >= max(decibels(theirs, expected), 18)
    assert int8_share(model.plan(feeds)) == 1


@pytest.mark.parametrize(
    ("name", "size"),
    [("mobilenet1.0", 64), ("resnet50_v1", 64), ("ssd_300_vgg16_atrous_voc", 300), ("ssd_512_mobilenet1.0_voc", 128)],
)
def test_gluoncv_symbols(mxnet, shared_data, tmp_path, name, size):
    net = mxnet.checkpoint(shared_data / f"mxnet/symbols/{name}_int8-symbol.json", data=(1, 3, size, size))
    feeds = net.feeds()
    model = net.load()
    steps = moving(model.plan(feeds))
    assert {step.dtype for step in steps if step.op == "conv"} == {"int8"}
    outputs = model.run(feeds)
    assert all(np.isfinite(output).all() and np.unique(output).size > 1 for output in outputs.values())
    model.save(tmp_path / "int8.onnx")
    onnx.checker.check_model(tmp_path / "int8.onnx")
    np.testing.assert_equal(qfuse.load(tmp_path / "int8.onnx").run(feeds), outputs)
    if size < 300:
        # The ranges were made for other weights, so the rounding is coarse. Of detections, the best scores count.
        runs = [outputs.values(), net.run(feeds), run_onnxruntime(tmp_path / "int8.onnx", feeds).values()]
        ours, *theirs = (list(run)[1][:, :20] if "ssd" in name else next(iter(run)) for run in runs)
        assert min(decibels(ours, each) for each in theirs) > 14
