"""Trained MXNet classifiers keep their accuracy in INT8, with default settings."""

import gzip

import numpy as np
import pytest
from PIL import Image

import qfuse


def top1(model, images, labels):
    scores = [next(iter(model.run(batch).values())) for batch in np.array_split(images, len(images) // 100)]
    return 100 * np.mean(np.concatenate(scores).argmax(1) == labels)


@pytest.fixture(scope="module")
def mnist(shared_data):
    def read(name, header):
        return np.frombuffer(gzip.decompress((shared_data / "mxnet/mnist_test" / name).read_bytes()), np.uint8)[header:]

    return read("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28), read("t10k-labels-idx1-ubyte.gz", 8)


@pytest.mark.parametrize(
    ("symbol", "shape", "divisor", "known"),
    [
        ("mnist_cnn/Neural_Net", (1, 28, 28), 255, 99.5),
        ("mnist_mlp/model", (1, 28, 28), 255, 96.5),
        ("mnist_lstm/Fused_Neural_Net", (28, 28), 1, 93.0),
        ("mnist_rnn/Fused_Neural_Net", (28, 28), 1, 54.6),
    ],
)
def test_mnist(shared_data, mnist, symbol, shape, divisor, known):
    images, labels = mnist
    images = images.reshape(-1, *shape).astype(np.float32) / divisor
    model = qfuse.load(shared_data / f"mxnet/{symbol}-symbol.json")
    int8 = qfuse.quantize(model, [images[-200:]])
    before, after = (top1(each, images[:2000], labels[:2000]) for each in (model, int8))
    assert top1(model, images[:1000], labels[:1000]) == pytest.approx(known)
    assert after >= before - 1


@pytest.mark.parametrize(("version", "known"), [("v1", 80.7), ("v2", 84.0)])
def test_cifar(shared_data, version, known):
    files = sorted((shared_data / "mxnet/cifar10_test").glob("*.jpg"))
    classes = sorted({file.stem.split("_")[0] for file in files})
    labels = np.array([classes.index(file.stem.split("_")[0]) for file in files])
    pixels = np.stack([np.asarray(Image.open(file).convert("RGB")) for file in files]) / 255
    images = ((pixels - [0.4914, 0.4822, 0.4465]) / [0.2023, 0.1994, 0.2010]).transpose(0, 3, 1, 2).astype(np.float32)
    model = qfuse.load(shared_data / f"mxnet/cifar_resnet/cifar_resnet20_{version}-symbol.json")
    # There are only 300 images, so each half is scored by a model that was calibrated on the other.
    halves = [qfuse.quantize(model, [images[1 - half :: 2]]) for half in (0, 1)]
    after = np.mean([top1(int8, images[half::2], labels[half::2]) for half, int8 in enumerate(halves)])
    before = top1(model, images, labels)
    assert min(int8.report.int8_share for int8 in halves) >= 0.9
    assert before == pytest.approx(known, abs=0.05)
    assert after >= before - 1
