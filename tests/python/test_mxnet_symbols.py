"""Reading a symbol: its spellings, its weights, its inputs' shapes, and files that are broken."""

import json
import shutil

import numpy as np
import pytest

import qfuse
from mxnet_oracle import assert_matches_mxnet

NETWORK = """
    y = sym.Convolution(data, kernel=(3, 3), num_filter=4, name="conv")
    y = sym.Activation(sym.BatchNorm(y, fix_gamma=False, name="norm"), act_type="relu", name="relu")
    y = sym.Pooling(y, global_pool=True, pool_type="avg", name="pool")
    sym.SoftmaxOutput(sym.FullyConnected(y, num_hidden=5, name="fc"), name="softmax")
"""


@pytest.fixture
def net(mxnet, tmp_path):
    return mxnet.checkpoint(NETWORK, prefix=tmp_path / "m", data=("N", 3, "H", "W"))


def edit(net, change):
    graph = json.loads(net.path.read_text())
    change(graph, {node["name"]: node for node in graph["nodes"]})
    net.path.write_text(json.dumps(graph))


def shapes_of(model):
    return {port.name: tuple(port.shape) for port in model.inputs}


@pytest.mark.parametrize("kernel", ["(3L, 3L)", "[3,3]", " (3, 3,) "])
@pytest.mark.parametrize("key", ["param", "attr"])
def test_older_spellings_and_a_file_saved_on_windows(net, key, kernel):
    expected = net.run(net.feeds())

    def change(graph, nodes):
        del graph["attrs"], graph["arg_nodes"], graph["node_row_ptr"]
        nodes["conv"]["attrs"] |= {"kernel": kernel, "stride": "()", "layout": "None", "weight_lr_mult": "2"}
        nodes["norm"]["attrs"]["fix_gamma"] = "0"
        nodes["norm"]["inputs"] = nodes["norm"]["inputs"][:3]
        nodes["softmax"]["op"] = "Softmax"
        for node in graph["nodes"]:
            node[key] = node.pop("attrs", {})
            node["inputs"] = [entry[:2] for entry in node["inputs"]]

    edit(net, change)
    net.path.write_bytes(b"\xef\xbb\xbf" + net.path.read_bytes().replace(b', "', b',\r\n"'))
    assert_matches_mxnet(qfuse.load(net.path).run(net.feeds()), expected)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_weights_of_another_width(mxnet, net, dtype):
    convert = "mx.nd.save(path, {name: a.astype(dtype) for name, a in mx.nd.load(path).items()})"
    mxnet.execute(convert, path=net.params, dtype=dtype)
    model = qfuse.load(net.path)
    computed = np.promote_types(dtype, np.float32)
    mxnet.execute(convert, path=net.params, dtype=computed.name)
    feeds = {"data": net.feeds()["data"].astype(computed)}
    actual = model.run(feeds)
    assert actual["softmax_output"].dtype == computed
    assert_matches_mxnet(actual, [softmax(net.run(feeds, ["fc_output"])[0])])


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


def test_names_of_outputs(mxnet):
    code = """
        parts = sym.split(x, num_outputs=2, axis=2, name="split")
        states = [sym.zeros((1, 0, 3)), sym.zeros((1, 0, 3))]
        settings = dict(mode="lstm", state_size=3, num_layers=1, state_outputs=True)
        rnn = sym.RNN(parts[0], sym.var("w"), *states, **settings, name="rnn")
        [parts[1], *rnn, sym.Dropout(x, name="drop")]
    """
    net = mxnet.checkpoint(code, x=("T", "N", 4))
    names = mxnet.execute("result = sym.load(path).list_outputs()", path=net.path)
    assert [port.name for port in net.check().outputs] == names
    net.check(outputs=["rnn_statecell_output", "split_output0"])


def test_a_cut_comes_before_unsupported_operators(net):
    expected = net.run(net.feeds(), ["relu_output", "conv_output"])

    def change(_, nodes):
        nodes["pool"]["op"], nodes["fc"]["op"] = "Custom", "Strange"

    edit(net, change)
    with pytest.raises(qfuse.Error, match=r"m-symbol\.json.*not supported: Custom, Strange"):
        qfuse.load(net.path)
    actual = qfuse.load(net.path, outputs=["relu", "conv_output"]).run(net.feeds())
    assert list(actual) == ["relu", "conv_output"]
    assert_matches_mxnet(actual, expected)
    with pytest.raises(qfuse.Error, match="no node or value 'rel'.*'relu'"):
        qfuse.load(net.path, outputs="rel")


def test_finding_the_weights(net, tmp_path):
    shutil.copy(net.params, tmp_path / "m-big-0000.params")
    qfuse.load(net.path)
    shutil.copy(net.params, tmp_path / "m-0007.params")
    with pytest.raises(qfuse.Error, match=r"m-0000\.params, m-0007\.params.*--params"):
        qfuse.load(net.path)
    for path in tmp_path.glob("m-0*.params"):
        path.unlink()
    with pytest.raises(qfuse.Error, match=r"no file m-NNNN\.params.*--params"):
        qfuse.load(net.path)


@pytest.mark.parametrize(
    ("kept", "message"),
    [
        ("{k: a for k, a in all.items() if k != 'arg:fc_bias'}", r"m-0000\.params lacks the weight 'fc_bias'$"),
        ("{k[4:].replace('_', '.'): a for k, a in all.items()}", "save_parameters.*export"),
        ("{**all, 'arg:conv_weight': all['arg:conv_weight'][:3]}", "node 'conv'"),
        ("{**all, 'arg:fc_weight': all['arg:fc_bias']}", "node 'fc'"),
    ],
)
def test_weights_that_do_not_fit(mxnet, net, kept, message):
    mxnet.execute(f"all = mx.nd.load(path); mx.nd.save(path, {kept})", path=net.params)
    with pytest.raises(qfuse.Error, match=message):
        qfuse.load(net.path)


@pytest.mark.parametrize(
    ("code", "example", "declared"),
    [
        (
            "sym.Convolution(sym.transpose(x, (0, 3, 1, 2)), kernel=(1, 1), num_filter=2)",
            (1, 5, 6, 3),
            "batch height width 3",
        ),
        ("sym.Convolution(sym.BatchNorm(x * 2), kernel=(3,), num_filter=2)", (1, 4, 9), "batch 4 axis2"),
        ("sym.Convolution(sym.concat(x, x), kernel=(1, 1), num_filter=2)", (1, 3, 5, 5), "batch 3 height width"),
        ("sym.FullyConnected(x / 255, num_hidden=2)", (1, 12), "batch 12"),
        ("sym.Embedding(x, input_dim=5, output_dim=2)", (2, 3), "batch axis1"),
    ],
)
def test_the_graph_tells_the_shape(mxnet, code, example, declared):
    model = mxnet.checkpoint(code, x=example).check(shapes=None)
    assert " ".join(map(str, model.inputs[0].shape)) == declared


@pytest.mark.parametrize(
    "code", ["sym.relu(x)", "sym.FullyConnected(x, num_hidden=2, flatten=False)", "sym.Pooling(x, global_pool=True)"]
)
def test_an_open_rank_needs_an_example(mxnet, code):
    net = mxnet.checkpoint(code, x=("N", "T", 4))
    with pytest.raises(qfuse.Error, match="--shape x=.*shapes="):
        qfuse.load(net.path)
    net.check()
    edit(net, lambda _, nodes: nodes["x"].update(attrs={"__shape__": "(0, 0, 4)"}))
    net.check(shapes=None)


def test_inputs_that_are_added_share_their_sizes(mxnet):
    code = "sym.Convolution(data1, kernel=(3, 3), num_filter=3) + sym.Convolution(data0, kernel=(3, 3), num_filter=3)"
    model = mxnet.checkpoint(code, data0=("N", 3, "H", "W"), data1=("N", 2, "H", "W")).check(shapes=None)
    assert list(shapes_of(model).items()) == [
        ("data0", ("batch", 3, "height", "width")),
        ("data1", ("batch", 2, "height", "width")),
    ]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [({"data": (1, 4, 8, 8)}, "node 'conv'"), ({"data": (3, 8, 8)}, "node 'conv'"), ({"x": (1,)}, "inputs are data")],
)
def test_an_example_that_does_not_fit(net, shapes, message):
    with pytest.raises(qfuse.Error, match=message):
        qfuse.load(net.path, shapes=shapes)


def setting(node, **attributes):
    return lambda _, nodes: nodes[node].setdefault("attrs", {}).update(attributes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (setting("conv", shuffle="True"), r"node 'conv' \(Convolution\): the attribute shuffle=True is not supported"),
        (setting("conv", kernel="(3, x)"), "node 'conv'.*kernel"),
        (setting("conv", stride="(0, 0)"), "node 'conv'.*stride"),
        (setting("conv", pad="(99999999999999, 1)"), "node 'conv'.*pad"),
        (setting("conv", num_group="0"), "node 'conv'"),
        (setting("conv", no_bias="perhaps"), "node 'conv'.*no_bias"),
        (setting("conv", kernel=[3, 3]), "node 'conv'.*kernel must be a string"),
        (setting("relu", act_type="swish"), "node 'relu'.*swish"),
        (setting("norm", axis="7"), "node 'norm'.*axis 7"),
        (setting("data", __dtype__="99"), "variable 'data'"),
        (lambda _, nodes: nodes["conv"].update(inputs=[]), "node 'conv'.*inputs"),
        (lambda _, nodes: nodes["conv"].update(inputs=nodes["fc"]["inputs"]), "node 'conv'.*before it"),
        (lambda _, nodes: nodes["relu"].update(inputs=[[0, 5]]), "node 'relu'.*output 5"),
        (lambda _, nodes: nodes["relu"].update(inputs=[[-1, 0]]), "node 'relu'"),
        (lambda _, nodes: nodes["relu"].pop("op"), '"op" must be a string'),
        (lambda graph, _: graph.update(heads=[[999, 0]]), "heads.*999"),
        (lambda graph, _: graph.update(heads=[]), "no outputs"),
        (lambda graph, _: graph.update(nodes=5), '"nodes" must be a list'),
        (lambda graph, _: graph.update(nodes=[5]), "node 0"),
    ],
)
def test_a_broken_symbol(net, change, message):
    edit(net, change)
    with pytest.raises(qfuse.Error, match=r"m-symbol\.json: .*" + message):
        qfuse.load(net.path)


def test_the_error_is_that_of_the_rank_that_fits(mxnet):
    net = mxnet.checkpoint("sym.Convolution(x, kernel=(3,), num_filter=2, name='conv')", x=(1, 2, 5))
    edit(net, setting("conv", shuffle="True"))
    with pytest.raises(qfuse.Error, match="shuffle=True is not supported$"):
        qfuse.load(net.path)


def test_a_broken_file(net):
    whole = net.path.read_text()
    nested = '{"heads": [], "nodes": [{"op": "a", "name": "a", "subgraphs": [' * 5000 + "]}]}" * 5000
    for text, message in [(whole[:200], "truncated"), ('{"a": 1}', "not an MXNet symbol"), (nested, "too deeply")]:
        net.path.write_text(text)
        with pytest.raises(qfuse.Error, match=r"m-symbol\.json: .*" + message):
            qfuse.load(net.path)


def test_each_range_has_a_name_that_gives_it_back(mxnet):
    code = """
        layer = lambda x: sym.FullyConnected(x, num_hidden=32)
        sym.concat(layer(x), layer(sym.exp(x)))
    """
    net = mxnet.checkpoint(code, x=(6, 8, 2, 2))
    int8 = qfuse.quantize(net.load(), [net.feeds()], tolerance=np.inf)
    assert all(int8.report.ranges)
    again = qfuse.quantize(net.load(), [net.feeds()], ranges=int8.report.ranges, tolerance=np.inf)
    assert_matches_mxnet(again.run(net.feeds()), net.run(net.feeds()), 25)
