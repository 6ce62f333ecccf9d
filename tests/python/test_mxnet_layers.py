"""MXNet's neural-network operators and their attributes, against MXNet."""

import json

import numpy as np
import pytest

import qfuse
from mxnet_oracle import assert_matches_mxnet

IMAGE = ("N", 4, "H", "W")
LINE = ("N", 4, "W")
VOLUME = ("N", 4, "T", "H", "W")

VARIANTS = {
    IMAGE: [
        "Convolution(x, kernel=(3, 2), num_filter=6)",
        "Convolution(x, kernel=(3, 3), num_filter=6, stride=(2, 1), pad=(1, 2), dilate=(1, 2), num_group=2)",
        "Convolution_v1(x, kernel=(3, 3), num_filter=4, num_group=4, pad=(1, 1), no_bias=True)",
        "Deconvolution(x, kernel=(4, 4), num_filter=6, stride=(2, 2), pad=(1, 1))",
        "Deconvolution(x, kernel=(3, 2), num_filter=6, stride=(3, 2), adj=(2, 1), num_group=2, no_bias=False)",
        "Deconvolution(x, kernel=(3, 3), num_filter=2, dilate=(2, 1), pad=(0, 1))",
        "BatchNorm(x)",
        "BatchNorm(x, fix_gamma=False, eps=0.1, use_global_stats=True, momentum=0.5)",
        "BatchNorm_v1(x, fix_gamma=False)",
        "contrib.SyncBatchNorm(x, fix_gamma=False, ndev=2, key='a')",
        "contrib.BatchNormWithReLU(x, fix_gamma=False)",
        "InstanceNorm(x)",
        "InstanceNorm(x, eps=0.5)",
        "LayerNorm(x, axis=1, eps=0.1)",
        "GroupNorm(x, num_groups=2)",
        "GroupNorm(x, eps=0.1)",
        "L2Normalization(x)",
        "L2Normalization(x, mode='channel', eps=0.5)",
        "L2Normalization(x, mode='spatial')",
        "LRN(x, nsize=3)",
        "LRN(x, nsize=5, alpha=0.5, beta=0.6, knorm=1)",
        *(f"Activation(x, act_type='{kind}')" for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign")),
        *(f"LeakyReLU(x, act_type='{kind}')" for kind in ("leaky", "elu", "prelu", "selu", "gelu")),
        "LeakyReLU(x, act_type='elu', slope=1.5)",
        "hard_sigmoid(x)",
        "hard_sigmoid(x, alpha=0.7, beta=0.2)",
        "clip(x, -0.3, 0.6)",
        "softmax(x)",
        "softmax(x, axis=1, temperature=2.5)",
        "log_softmax(x, axis=-2, temperature=0.5)",
        "softmin(x, axis=0)",
        "SoftmaxActivation(x)",
        "SoftmaxActivation(x, mode='channel')",
        "SoftmaxOutput(x, multi_output=True)",
        "SoftmaxOutput(x, preserve_shape=True)",
        "LinearRegressionOutput(x, grad_scale=2)",
        "MAERegressionOutput(x)",
        "LogisticRegressionOutput(x)",
        "SVMOutput(x, margin=2, use_linear=True)",
        "Dropout(x, p=0.4, axes=(1,))",
        "MakeLoss(sym.BlockGrad(sym.identity(sym.make_loss(x))), grad_scale=3, valid_thresh=1)",
        "Crop(x, h_w=(5, 4), offset=(2, 1), num_args=1)",
        "Crop(x, h_w=(5, 4), center_crop=True, num_args=1)",
        "Crop(x, sym.Pooling(x, kernel=(4, 3)), offset=(1, 2), num_args=2)",
        "Crop(x, sym.Pooling(x, kernel=(2, 2), stride=(2, 2)), center_crop=True, num_args=2)",
        "UpSampling(x, scale=3, sample_type='nearest')",
        "UpSampling(x, sym.UpSampling(x * 2, scale=2, sample_type='nearest'), scale=4, sample_type='nearest')",
        "UpSampling(x, x * x, scale=2, sample_type='nearest', multi_input_mode='sum')",
        "UpSampling(x, sym.var('w'), scale=2, sample_type='bilinear', num_filter=4)",
        "UpSampling(x, sym.var('w'), scale=3, sample_type='bilinear', num_filter=4)",
        "contrib.BilinearResize2D(x, height=17, width=6)",
        "contrib.BilinearResize2D(x, height=17, width=6, align_corners=False)",
        "contrib.BilinearResize2D(x, height=17, width=6, scale_width=2)",
        "contrib.BilinearResize2D(x, scale_height=1.5, scale_width=0.7)",
        "contrib.BilinearResize2D(x, scale_height=1.5, scale_width=0.7, align_corners=False)",
        "contrib.BilinearResize2D(x, sym.Pooling(x, kernel=(4, 3)), mode='like')",
        "contrib.BilinearResize2D(x, scale_height=2, scale_width=3, mode='odd_scale')",
        *(f"contrib.BilinearResize2D(x, mode='to_{way}')" for way in ("even_up", "even_down", "odd_up", "odd_down")),
        "contrib.AdaptiveAvgPooling2D(x)",
        "contrib.AdaptiveAvgPooling2D(x, output_size=3)",
        "contrib.AdaptiveAvgPooling2D(x, output_size=(5, 2))",
        "Pad(x, mode='constant', constant_value=1.5, pad_width=(0, 0, 0, 0, 1, 2, 3, 0))",
        "Pad(x, mode='edge', pad_width=(0, 0, 0, 0, 1, 2, 3, 0))",
        "Pad(x, mode='reflect', pad_width=(0, 0, 0, 0, 1, 2, 3, 0))",
        *(f"Pooling(x, global_pool=True, kernel=(2, 2), pool_type='{kind}')" for kind in ("max", "avg", "sum")),
        "Pooling(x, global_pool=True, pool_type='lp', p_value=2)",
        "Pooling_v1(x, kernel=(2, 3))",
        *(
            f"Pooling_v1(x - 1, kernel=(3, 3), stride=(2, 2), pad=(1, 1), {kind}, pooling_convention='{way}')"
            for kind in ("pool_type='max'", "pool_type='avg'")
            for way in ("valid", "full")
        ),
        "contrib.gradientmultiplier(x, scalar=2)",
        "image.normalize(x.slice_axis(1, 0, 3), mean=(0.1, 0.2, 0.3), std=2)",
        "linalg.gemm2(x, x * x, transpose_a=True, alpha=0.5)",
        *(
            f"Pooling(x, {window}, {kind}, pooling_convention='{convention}')"
            for window in ("kernel=(3, 2), stride=(2, 2)", "kernel=(3, 3), stride=(2, 2), pad=(1, 1)")
            for kind in (
                "pool_type='max'",
                "pool_type='avg'",
                "pool_type='avg', count_include_pad=False",
                "pool_type='sum'",
                "pool_type='lp', p_value=2",
            )
            for convention in ("valid", "full")
        ),
        # The last window may start in the padding.
        "Pooling(x, kernel=(2, 2), stride=(2, 2), pad=(1, 1), pool_type='avg', pooling_convention='full')",
        "Pooling(x, kernel=(3, 3), stride=(3, 3), pad=(1, 1), pool_type='sum', pooling_convention='full')",
    ],
    LINE: [
        "Convolution(x, kernel=(3,), num_filter=6, stride=(2,), pad=(1,))",
        "Deconvolution(x, kernel=(3,), num_filter=6, stride=(2,))",
        "Pooling(x, kernel=(3,), stride=(2,), pooling_convention='full')",
        "LeakyReLU(x, act_type='prelu')",
        "InstanceNorm(x)",
    ],
    VOLUME: [
        "Convolution(x, kernel=(2, 3, 3), num_filter=6, pad=(1, 0, 1))",
        "Pooling(x, kernel=(2, 2, 3), stride=(2, 2, 2), pool_type='avg', pooling_convention='full')",
        "Pad(x, mode='edge', pad_width=(0, 0, 0, 0, 1, 0, 0, 2, 1, 1))",
    ],
    ("N", "H", "W", 4): [
        "Pooling(x, kernel=(3, 2), stride=(2, 2), layout='NHWC')",
        "Pooling(x, global_pool=True, pool_type='avg', layout='NHWC')",
        "BatchNorm(x, axis=-1, fix_gamma=False)",
        "LayerNorm(x)",
        "FullyConnected(x, num_hidden=5, flatten=False)",
        "FullyConnected(x, num_hidden=5, flatten=False, no_bias=True)",
    ],
    ("N", 4, 6, 5): [
        "FullyConnected(x, num_hidden=5)",
        "FullyConnected(x, num_hidden=5, no_bias=True)",
        "contrib.AdaptiveAvgPooling2D(x, output_size=(3, 5))",
    ],
    ("N", 7): [
        "BatchNorm(x, fix_gamma=False)",
        "IdentityAttachKLSparseReg(x, penalty=0.1, sparseness_target=0.2)",
        "LeakyReLU(x, act_type='prelu')",
        "SoftmaxOutput(x, grad_scale=2, use_ignore=True, ignore_label=0, normalization='valid', smooth_alpha=0.1)",
    ],
    (7,): ["BatchNorm(x, axis=0, fix_gamma=False)", "FullyConnected(x, num_hidden=3)", "softmax(x)"],
}


@pytest.mark.parametrize(
    ("code", "shape"), [(code, shape) for shape, codes in VARIANTS.items() for code in codes], ids=str
)
def test_variant(mxnet, code, shape):
    mxnet.check("sym." + code, x=shape)


@pytest.mark.parametrize(
    ("code", "same"),
    [
        ("sym.SoftmaxOutput(x)", "sym.SoftmaxOutput(x.flatten()).reshape_like(x)"),
        (
            "sym.Deconvolution(x, kernel=(4, 4), num_filter=2, stride=(2, 2), pad=(5, 5), target_shape=(11, 10))",
            "sym.Deconvolution(x, kernel=(4, 4), num_filter=2, stride=(2, 2)).slice((0, 0, 2, 1), (2, 2, 13, 11))",
        ),
    ],
)
def test_what_mxnet_gets_wrong_on_onednn(mxnet, code, same):
    twin, net = (mxnet.checkpoint(source, x=(2, 4, 6, 5)) for source in (same, code))
    net.expect([(net.feeds(), twin.run(net.feeds()))])


def test_pooling_to_the_same_size(mxnet):
    """MXNet 1.9 fails to infer its shape."""
    net = mxnet.checkpoint("sym.Pooling(x, kernel=(3,), stride=(2,), pooling_convention='full')", x=LINE)
    net.path.write_text(net.path.read_text().replace('"full"', '"same"'))
    arrays = [net.feeds(W=width)["x"] for width in (9, 10)]
    net.expect([({"x": x}, [np.stack([x[..., i : i + 3].max(-1) for i in range(0, 9, 2)], -1)]) for x in arrays])


def test_a_random_slope_is_its_mean(mxnet):
    net = mxnet.checkpoint("sym.LeakyReLU(x, act_type='rrelu', lower_bound=0.1, upper_bound=0.5)[0]", x=IMAGE)
    feeds = net.feeds()
    net.expect([(feeds, [np.maximum(feeds["x"], np.float32(0.3) * feeds["x"])])])


def test_a_convolution_with_its_channels_last(mxnet):
    """MXNet runs this layout only on a GPU."""
    weights = {"w": np.random.default_rng(0).standard_normal((6, 3, 2, 4), np.float32)}
    rest = "kernel=(3, 2), num_filter=6, stride=(2, 1), no_bias=True"
    first = f"sym.Convolution(x.transpose((0, 3, 1, 2)), w.transpose((0, 3, 1, 2)), {rest}).transpose((0, 2, 3, 1))"
    twin = mxnet.checkpoint(first, params=weights, x=("N", "H", "W", 4))
    net = mxnet.checkpoint(f"sym.Convolution(x, w, layout='NHWC', {rest})", params=weights, x=("N", "H", "W", 4))
    net.expect([(net.feeds(), twin.run(net.feeds()))], shapes=None)


def test_gluons_transforms(mxnet):
    code = "sym.image.normalize(sym.image.to_tensor(x), mean=(0.5, 0.4, 0.3), std=(0.2, 0.3, 0.4))"
    for shape in (("N", "H", "W", 3), ("H", "W", 3)):
        mxnet.check(code, x=shape)


def as_mxnet_2(net, op, **attributes):
    """Replaces the symbol with one operator that MXNet 1.9 lacks, and compares that with the symbol's results."""
    feeds = net.feeds()
    expected = net.run(feeds)
    nodes = [node for node in json.loads(net.path.read_text())["nodes"] if node["op"] == "null"]
    nodes.append({"op": op, "name": "y", "attrs": attributes, "inputs": [[i, 0] for i in range(len(nodes))]})
    net.path.write_text(json.dumps({"nodes": nodes, "heads": [[len(nodes) - 1, 0]]}))
    net.expect([(feeds, expected)], at_least=100)


def test_gelu_by_tanh(mxnet):
    net = mxnet.checkpoint("x * (1 + sym.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x))) / 2", x=IMAGE)
    as_mxnet_2(net, "LeakyReLU", act_type="gelu_tanh")


def test_a_masked_softmax(mxnet):
    mask = np.float32([[1, 0, 1], [0, 0, 1], [1, 0, 0], [1, 0, 1]])
    net = mxnet.checkpoint("sym.softmax(x / 2 + (mask - 1) * 1e4, axis=0) * mask", x=(4, 3), mask=mask)
    as_mxnet_2(net, "masked_softmax", axis="0", temperature="2")


def test_a_group_norm_with_parameters_for_each_channel(mxnet):
    code = """
        y = sym.GroupNorm(x, sym.ones(2), sym.zeros(2), num_groups=2)
        sym.broadcast_add(sym.broadcast_mul(y, gamma.reshape((4, 1, 1))), beta.reshape((4, 1, 1)))
    """
    params = {"gamma": np.float32([1, -2, 3, 0.5]), "beta": np.float32([0, 1, -1, 2])}
    as_mxnet_2(mxnet.checkpoint(code, params=params, x=IMAGE), "GroupNorm", num_groups="2")


def test_an_embedding_truncates_and_clamps_its_ids(mxnet):
    mxnet.check("sym.Embedding(x, input_dim=5, output_dim=3)", x=np.float32([[0, 1.9, 4], [-1, 7, 2]]))


def test_a_softmax_ends_at_each_length(mxnet):
    code = "sym.softmax(x, sym.cast(n, 'int32'), use_length=True, axis={})"
    mxnet.check(code.format(-1), x=(2, 2, 5), n=np.float32([[5, 1], [3, 0]]))
    mxnet.check(code.format(1), x=(2, 5, 2), n=np.float32([[5, 1], [3, 2]]))


def recurrent(mode, layers, directions, more=""):
    states = ", ".join([f"sym.zeros(({layers * directions}, 0, 6))"] * (1 + (mode == "lstm")))
    return f"""list(sym.RNN(x, sym.var('w'), {states}, mode='{mode}', state_size=6, num_layers={layers},\
        bidirectional={directions == 2}, {more}))"""


@pytest.mark.parametrize("mode", ["rnn_relu", "rnn_tanh", "lstm", "gru"])
@pytest.mark.parametrize(("layers", "directions"), [(1, 1), (1, 2), (3, 1), (2, 2)])
def test_recurrent_layers(mxnet, mode, layers, directions):
    code = recurrent(mode, layers, directions, f"p=0.5, state_outputs={layers + directions > 2}")
    mxnet.checkpoint(code, x=("T", "N", 5)).check(shapes=None)


@pytest.mark.parametrize(("layers", "directions"), [(1, 1), (2, 1), (1, 2)])
@pytest.mark.parametrize("given", [False, True])
def test_a_projected_lstm(mxnet, layers, directions, given):
    code = f"""
        states = [h, c] if {given} else [sym.zeros(({layers * directions}, 0, size)) for size in (4, 6)]
        more = dict(num_layers={layers}, bidirectional={directions == 2}, state_outputs=True)
        list(sym.RNN(x, sym.var("w"), *states, mode="lstm", state_size=6, projection_size=4, **more))
    """
    states = {"h": (layers * directions, "N", 4), "c": (layers * directions, "N", 6)} if given else {}
    mxnet.check(code, x=("T", "N", 5), **states)


def test_a_time_axis_is_not_taken_for_samples(mxnet, cli, tmp_path):
    net = mxnet.checkpoint(recurrent("gru", 1, 1), prefix=tmp_path / "m", x=("T", "N", 5))
    sequences = [net.feeds(seed) for seed in range(3)]
    np.save(tmp_path / "stack.npy", [feeds["x"] for feeds in sequences])
    assert cli("run", net.path, "stack.npy", "-o", "out.npy", cwd=tmp_path).returncode == 0
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), [net.run(feeds)[0] for feeds in sequences], atol=1e-5)


def test_sequences_are_calibrated_whole(mxnet):
    net = mxnet.checkpoint("mx.gluon.rnn.LSTM(32, input_size=32)(x)", x=(7, 2, 32))
    int8 = qfuse.quantize(net.load(), [net.feeds(seed) for seed in range(12)])
    assert int8.report.calibration_samples + int8.report.checked_samples == 12
    assert_matches_mxnet(int8.run(net.feeds(12)), net.run(net.feeds(12)), 25)


def test_each_sequence_ends_at_its_length(mxnet):
    """MXNet takes lengths only on a GPU, so it runs each sequence alone."""
    whole = mxnet.checkpoint(recurrent("gru", 2, 2), x=(5, 2, 3))
    feeds = {**whole.feeds(), "n": np.int32([5, 3])}
    expected = np.zeros((5, 2, 12), np.float32)
    for i, length in enumerate(feeds["n"]):
        expected[:length, i] = whole.run({"x": feeds["x"][:length, i : i + 1]})[0][:, 0]
    graph = json.loads(whole.path.read_text())
    rnn = graph["nodes"].pop()
    rnn["attrs"]["use_sequence_length"] = "True"
    rnn["inputs"].append([len(graph["nodes"]), 0])
    graph["nodes"] += [{"op": "null", "name": "n", "attrs": {"__dtype__": "4"}}, rnn]
    graph["heads"][0][0] += 1
    whole.path.write_text(json.dumps(graph))
    whole.expect([(feeds, [expected])], shapes={"n": (2,)})


def test_recurrent_states_as_inputs(mxnet):
    code = "list(sym.RNN(x, sym.var('w'), h, c, mode='lstm', state_size=6, num_layers=2, state_outputs=True))"
    mxnet.checkpoint(code, x=("T", "N", 5), h=(2, "N", 6), c=(2, "N", 6)).check(shapes=None)


@pytest.mark.parametrize(
    "code",
    [
        "mx.gluon.rnn.GRU(6, num_layers=2, bidirectional=True, input_size=5, layout='NTC')(x)",
        "sym.FullyConnected(sym.concat(sym.zeros((0, 2)), x.flatten()), num_hidden=2)",
        "mx.rnn.LSTMCell(6).unroll(3, x, merge_outputs=True)[0]",
    ],
)
def test_recurrent_front_ends(mxnet, code):
    mxnet.check(code, x=("N", 3, 5))


@pytest.mark.parametrize(
    ("code", "shape", "name"),
    [
        ("sym.Dropout(x, mode='always')", IMAGE, "mode"),
        (recurrent("lstm", 1, 1, "lstm_state_clip_min=-1, lstm_state_clip_max=1"), (3, 2, 5), "lstm_state_clip"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(mxnet, code, shape, name):
    with pytest.raises(qfuse.Error, match=name):
        mxnet.checkpoint(code, x=shape).load()
