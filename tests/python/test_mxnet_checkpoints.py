"""Networks that people published, against MXNet: directly, and as ONNX files."""

import numpy as np
import pytest

import qfuse
from mxnet_oracle import assert_matches_mxnet

# The input's declared shape, two shapes to run, and the scale of the data.
CHECKPOINTS = {
    "carn/CARN-Mobile_2x": (("batch", 3, "height", "width"), (1, 3, 12, 10), (2, 3, 7, 9), 1),
    "cifar_resnet/cifar_resnet20_v1": (("batch", 3, "height", "width"), (1, 3, 32, 32), (3, 3, 24, 40), 2),
    "cifar_resnet/cifar_resnet20_v2": (("batch", 3, "height", "width"), (1, 3, 32, 32), (3, 3, 24, 40), 2),
    "gender_age/model": (("batch", 3, "height", "width"), (1, 3, 112, 112), (2, 3, 112, 112), 255),
    "lapsrn/LapSRN_2x": (("batch", 1, "height", "width"), (1, 1, 12, 10), (2, 1, 7, 9), 1),
    "mnist_cnn/Neural_Net": (("batch", 1, "height", "width"), (1, 1, 28, 28), (5, 1, 28, 28), 1),
    "mnist_lstm/Fused_Neural_Net": (("batch", 28, 28), (1, 28, 28), (5, 28, 28), 1),
    "mnist_mlp/model": (("batch", 784), (1, 784), (5, 784), 1),
    "mnist_rnn/Fused_Neural_Net": (("batch", 28, 28), (1, 28, 28), (5, 28, 28), 1),
    "mtcnn/det1": (("batch", 3, "height", "width"), (1, 3, 12, 12), (2, 3, 37, 50), 1),
    "mtcnn/det2": (("batch", 3, "height", "width"), (1, 3, 24, 24), (3, 3, 24, 24), 1),
    "mtcnn/det3": (("batch", 3, "height", "width"), (1, 3, 48, 48), (3, 3, 48, 48), 1),
    "mtcnn/det4": (("batch", 15, "height", "width"), (1, 15, 24, 24), (3, 15, 24, 24), 1),
    "retinaface/mnet.25": (("batch", 3, "height", "width"), (1, 3, 64, 64), (2, 3, 75, 100), 255),
}

# The smallest inputs that they take, or nearly.
SYMBOLS = {
    "Inception_BN-symbol": (1, 3, 224, 224),
    "densenet-121-symbol": (2, 3, 64, 48),
    "inception_v3-symbol": (1, 3, 299, 299),
    "mobilenet-symbol": (2, 3, 64, 48),
    "mobilenet_v2-symbol": (2, 3, 64, 48),
    "resnet-152-symbol": (1, 3, 48, 32),
    "resnet-50-symbol": (2, 3, 64, 48),
    "resnet18-priv-symbol": (2, 3, 64, 48),
    "save_000800": (3, 20),
    "squeezenet_v1.1-symbol": (2, 3, 80, 64),
    "test_dnnl_test_dnnl_model_model1": (1, 3, 32, 32),
}
# Writing and reading these as ONNX would take most of the time, and they hold nothing that the others lack.
LARGE = {"inception_v3-symbol", "resnet-152-symbol", "resnet-50-symbol"}


def images(shape, scale=1, seed=0):
    return {"data": np.random.default_rng(seed).random(shape, np.float32) * scale}


@pytest.fixture
def published(mxnet, shared_data):
    def open_checkpoint(prefix):
        path = shared_data / "mxnet" / f"{prefix}-symbol.json"
        [params] = path.parent.glob(path.name.replace("symbol.json", "*.params"))
        return mxnet.open(path, params)

    return open_checkpoint


@pytest.fixture
def symbols(shared_data):
    return shared_data / "mxnet/symbols"


def test_no_checkpoint_is_left_out(shared_data):
    found = [path.relative_to(shared_data / "mxnet") for path in shared_data.glob("mxnet/*/*-symbol.json")]
    assert {str(path) for path in found if path.parts[0] != "symbols"} == {f"{p}-symbol.json" for p in CHECKPOINTS}


@pytest.mark.parametrize("prefix", CHECKPOINTS)
def test_a_checkpoint_needs_no_options(published, prefix):
    declared, first, second, scale = CHECKPOINTS[prefix]
    model = published(prefix).check(images(first, scale), images(second, scale, 1), params=None, shapes=None)
    assert [(port.name, tuple(port.shape)) for port in model.inputs] == [("data", declared)]


def test_a_network_that_flattens_takes_images_too(published):
    net, feeds = published("mnist_mlp/model"), images((3, 1, 28, 28))
    np.testing.assert_allclose(net.load().run(feeds)["softmax_output"], net.run(feeds)[0], atol=1e-6)
    assert tuple(net.check(feeds, shapes={"data": (1, 1, 28, 28)}).inputs[0].shape) == ("batch", 1, 28, 28)


@pytest.mark.parametrize("name", SYMBOLS)
def test_a_symbol_with_seeded_weights(mxnet, symbols, tmp_path, name):
    path, source = symbols / f"{name}.json", tmp_path / "source.json"
    # The author of one had a fork of MXNet, with another name for a grouped convolution.
    source.write_text(path.read_text().replace("ChannelwiseConvolution", "Convolution"))
    if name == "Inception_BN-symbol":
        # Pools rounded up when it was written, and no later MXNet runs it unless they say so.
        path = source
        source.write_text(source.read_text().replace('"pool_type"', '"pooling_convention": "full", "pool_type"'))
    net = mxnet.checkpoint(source, data=SYMBOLS[name])
    feeds = net.feeds()
    expected = net.run(feeds)
    assert expected[0].std() > 0.1 * expected[0].mean()
    # MXNet saved it in its newest form, and the original is what has to load.
    net.path = path
    if name in LARGE:
        assert_matches_mxnet(net.load(shapes=None).run(feeds), expected)
    else:
        net.expect([(feeds, expected)], shapes=None)
    net.params.unlink()


def test_a_language_model_takes_any_batch(mxnet, symbols):
    ids = [np.random.default_rng(0).integers(0, 10000, shape).astype(np.float32) for shape in [(6, 1), (4, 3)]]
    net = mxnet.checkpoint(symbols / "lstm_ptb-symbol.json", data=ids[0])
    runs = [({"data": array}, net.run({"data": array, "softmax_label": array})) for array in ids]
    net.path = symbols / "lstm_ptb-symbol.json"
    net.expect(runs, shapes=None)


def test_a_detector_with_its_preprocessing(mxnet, symbols):
    net = mxnet.checkpoint(symbols / "mobilefacedet_v1_mxnet-symbol.json", data=(1, 64, 64, 3))
    model = net.check(images((1, 64, 64, 3), 2), images((2, 96, 64, 3), 2), shapes=None)
    assert tuple(model.inputs[0].shape) == ("batch", "height", "width", 3)


def test_a_training_graph_loses_the_heads_that_need_a_label(mxnet, symbols):
    path = symbols / "ssd_sagemaker-symbol.json"
    label = np.full((1, 2, 5), -1, np.float32)
    net = mxnet.checkpoint(path, data=(1, 3, 64, 64), label=label)
    model = qfuse.load(path, params=net.params)
    assert [port.name for port in model.inputs] == ["data"]
    assert [port.name for port in model.outputs] == ["cls_prob_output", "det_out_output"]
    feeds = net.feeds()
    probabilities, _, _, detections = net.run(feeds)
    net.path = path
    net.expect([({"data": feeds["data"]}, [probabilities, detections])], shapes=None)
