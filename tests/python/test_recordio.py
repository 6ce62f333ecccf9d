"""MXNet's RecordIO files as data for run, eval and quantize."""

import io
import json
import struct

import numpy as np
import pytest
from PIL import Image

import qfuse
from onnx_builder import Builder

MAGIC = struct.pack("<I", 0xCED7230A)
RAW = ["--pixel-range", "255"]


def encoded(pixels, **options):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG", **options)
    return stream.getvalue()


def decoded(contents):
    return np.float32(Image.open(io.BytesIO(contents)).convert("RGB")).transpose(2, 0, 1)


def coloured(channel):
    pixels = np.random.default_rng(channel).integers(0, 100, (6, 8, 3), np.uint8)
    pixels[..., channel] += 100
    return encoded(pixels)


@pytest.fixture
def write(mxnet, tmp_path):
    """write([(label, image), ...]) has MXNet write a file."""

    def write(records, name="data.rec", image_id=0):
        code = """
            file = mx.recordio.MXRecordIO(path, "w")
            for label, image in records:
                file.write(mx.recordio.pack(mx.recordio.IRHeader(0, label, image_id, 0), image))
            file.close()
        """
        mxnet.execute(code, path=tmp_path / name, records=records, image_id=image_id)
        return tmp_path / name

    return write


@pytest.fixture
def echo(cli, tmp_path):
    def run(*arguments):
        g = Builder()
        (tmp_path / "echo.onnx").write_bytes(g.model(g.Identity(g.input(["n", 3, "h", "w"]))))
        result = cli("run", tmp_path / "echo.onnx", *arguments, *RAW, "-o", tmp_path / "echo.npy")
        return np.load(tmp_path / "echo.npy") if result.returncode == 0 else result.stderr

    return run


@pytest.fixture
def classifier(tmp_path):
    """Its class is the brightest colour. The batch of 2 leaves the last of an odd number of samples alone."""
    g = Builder()
    x = g.Conv(g.input([2, 3, 6, 8]), np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1))
    (tmp_path / "colour.onnx").write_bytes(g.model(g.Flatten(g.GlobalAveragePool(x))))
    return tmp_path / "colour.onnx"


def test_a_real_file(mxnet, echo, shared_data):
    path = shared_data / "mxnet/recordio/sample-data_test.rec"
    code = "result = [mx.recordio.unpack(record)[1] for record in iter(mx.recordio.MXRecordIO(path, 'r').read, None)]"
    images = [decoded(image) for image in mxnet.execute(code, path=path)]
    middles = [image[:, :, round((image.shape[2] - 64) / 2) :][:, :, :64] for image in images]
    assert len(images) == 8
    np.testing.assert_allclose(echo(path, "--crop", "32x64"), middles, atol=1)
    np.testing.assert_array_equal(echo(path.parent, "--crop", "32x64"), echo(path, "--crop", "32x64"))


def test_split_records_are_joined_and_those_without_an_image_skipped(write, echo):
    # Rows of 25 bytes, stored as they are, put the magic number at every alignment, also twice in a row.
    pixels = np.frombuffer(MAGIC * 30, np.uint8).reshape(5, 8, 3)
    images = [encoded(np.ascontiguousarray(pixels[:1]), compress_level=0)]
    images += [encoded(np.roll(pixels[:1], shift), compress_level=0) for shift in range(1, 4)]
    records = [([1, 5], b""), *((7, image + MAGIC * 2) for image in images), (0, b""), ([1, 2, 3], images[0])]
    path = write(records, image_id=0xCED7230A)
    kinds = [struct.unpack_from("<I", piece)[0] >> 29 for piece in path.read_bytes().split(MAGIC)[1:] if piece[3:]]
    assert {1, 2, 3} <= set(kinds)
    np.testing.assert_array_equal(echo(path), [decoded(image) for image in [*images, images[0]]])


def test_a_folder_means_its_images_before_its_records(write, echo, tmp_path):
    (tmp_path / "set").mkdir()
    path = write([(0, coloured(0)), (1, coloured(1))], "set/packed.rec")
    (tmp_path / "set/blue.png").write_bytes(coloured(2))
    np.testing.assert_array_equal(echo(tmp_path / "set"), [decoded(coloured(2))])
    mixed = echo(tmp_path / "set", path, tmp_path / "set", path)
    np.testing.assert_array_equal(mixed, [decoded(coloured(channel)) for channel in [2, 0, 1, 2, 0, 1]])


def test_eval_uses_the_labels_and_quantize_the_images(cli, write, classifier, tmp_path):
    first = write([([1, 2], b""), (0, coloured(0)), ([1], coloured(1)), (0, coloured(2))], "first.rec")
    second = write([(2, coloured(2)), (1, coloured(0))], "second.rec")
    report = json.loads(cli("eval", classifier, "--data", first, "--data", second, *RAW, "--json").stdout)
    assert report["samples"] == 5
    assert report["top1"] == pytest.approx(3 / 5)

    many = write([(i % 3, coloured(i % 3)) for i in range(20)])
    result = cli("quantize", classifier, "--calib", many, *RAW, "-o", tmp_path / "int8.onnx")
    assert result.returncode == 0, result.stderr
    assert "top-1 of 100.0%, on 20 labelled samples" in result.stdout
    lost = write([(i % 3, coloured(0)) for i in range(90)], "lost.rec")
    assert "33.3% of 90" in cli("quantize", classifier, "--calib", lost, *RAW, "-o", tmp_path / "none.onnx").stderr
    steps = qfuse.load(tmp_path / "int8.onnx").plan(np.zeros((2, 3, 6, 8), np.float32))
    assert any(step.dtype == "int8" for step in steps)
    report = json.loads(cli("eval", classifier, tmp_path / "int8.onnx", "--data", many, *RAW, "--json").stdout)
    assert [report["top1"], report["other"]["top1"]] == [1, 1]


@pytest.mark.parametrize(
    ("label", "cause"),
    [([1, 2], "several labels"), (3, "label 3 is not a class"), (0.5, "label 0.5"), (np.nan, "label nan"), (-1, "-1")],
)
def test_labels_that_are_no_class(cli, write, classifier, label, cause):
    path = write([(0, coloured(0)), (label, coloured(1))])
    error = cli("eval", classifier, "--data", path, *RAW).stderr
    assert "data.rec[1]" in error
    assert cause in error
    assert cli("eval", classifier, classifier, "--data", path, *RAW).returncode == 0


def test_bad_files(write, echo):
    path = write([(0, coloured(0)), (1, coloured(1))])
    whole = path.read_bytes()
    second = whole.index(MAGIC, 4)
    for contents, cause in [
        (b"", "no samples"),
        (coloured(0), "not in MXNet's RecordIO format"),
        (whole[:-9], "record 1: it is truncated"),
        (whole[: second + 5], "record 1: it is truncated"),
        (whole[:second] + bytes(4) + whole[second + 4 :], f"record 1: it is damaged at byte {second}"),
        (MAGIC + struct.pack("<I", 3 << 29), "damaged at byte 0"),
        (MAGIC + struct.pack("<I", 1 << 29), "truncated"),
        (MAGIC + struct.pack("<I", 2**29 - 1), "truncated"),
        (MAGIC + struct.pack("<I", 4) + b"text", "not an image"),
        (whole[:8] + b"\xff" * 4 + whole[12:], "record 0: it is not an image"),
        (whole[: second + 32] + b"text" + whole[second + 36 :], "data.rec[1]: it is neither a JPEG nor a PNG"),
    ]:
        path.write_bytes(contents)
        error = echo(path)
        assert "data.rec" in error
        assert cause in error
