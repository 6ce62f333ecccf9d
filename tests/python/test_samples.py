"""Sample files as the command reads and writes them, seen through a model that returns its input."""

import io
import struct
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from onnx_builder import Builder, assert_matches, run_onnxruntime

ANY_IMAGE = ["n", 3, "h", "w"]
RAW = ["--pixel-range", "255"]
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
ORIENTATION = 0x0112


class Echo:
    """Runs the command on a model that returns its input."""

    def __init__(self, cli, folder):
        self.cli, self.folder = cli, folder

    def call(self, shape, dtype, arguments):
        g = Builder()
        (self.folder / "echo.onnx").write_bytes(g.model(g.Identity(g.input(shape, dtype))))
        return self.cli("run", self.folder / "echo.onnx", *arguments, "-o", self.folder / "echo.npy")

    def __call__(self, shape, *arguments, dtype=np.float32):
        result = self.call(shape, dtype, arguments)
        assert result.returncode == 0, result.stderr
        return np.load(self.folder / "echo.npy")

    def pixels(self, *arguments):
        return self(ANY_IMAGE, *arguments, *RAW)[0].transpose(1, 2, 0)

    def error(self, shape, *arguments, dtype=np.float32, status=1):
        result = self.call(shape, dtype, arguments)
        assert result.returncode == status, result.stderr
        return result.stderr


@pytest.fixture
def echo(cli, tmp_path_factory):
    return Echo(cli, tmp_path_factory.mktemp("echo"))


def noise(height, width, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def save(path, pixels, mode="RGB", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).convert(mode).save(path, **options)
    return path


def as_pillow_reads(path):
    return np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))


def resized(pixels, height, width):
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))


def centre(pixels, height, width):
    top, left = round((pixels.shape[0] - height) / 2), round((pixels.shape[1] - width) / 2)
    return pixels[top : top + height, left : left + width]


def assert_within_a_level(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected.astype(np.float32), atol=1.001, rtol=0)


STACK = np.random.default_rng(1).standard_normal((5, 3, 4)).astype(np.float32)


@pytest.mark.parametrize("batch", ["n", 1, 2, 5, 8])
@pytest.mark.parametrize(
    "stored",
    [STACK, np.asfortranarray(STACK), STACK.astype(">f4"), np.asfortranarray(STACK.astype(">f8")), STACK[:, None]],
    ids=["plain", "fortran", "big-endian", "fortran-float64", "batches"],
)
def test_a_stack_gives_its_samples(echo, tmp_path, batch, stored):
    np.save(tmp_path / "a.npy", stored)
    np.savez_compressed(tmp_path / "b.npz", stored)
    np.savez(tmp_path / "c.npz", labels=np.arange(5), x=stored)
    np.testing.assert_array_equal(echo([batch, 3, 4], tmp_path), np.concatenate([STACK] * 3))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_a_sample_without_the_batch_axis(echo, tmp_path, version):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array(file, STACK[0], version)
    np.testing.assert_array_equal(echo(["n", 3, 4], tmp_path / "a.npy"), STACK[:1])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.float64, np.bool_])
@pytest.mark.parametrize("shape", [(), (7,), (2, 3)])
def test_arrays_survive_the_round_trip(echo, tmp_path, dtype, shape):
    array = Builder().array(shape, dtype)
    np.save(tmp_path / "a.npy", array)
    np.testing.assert_array_equal(echo(shape, tmp_path / "a.npy", dtype=dtype), array, strict=True)


def test_integers_change_width_only_if_they_fit(echo, tmp_path):
    np.save(tmp_path / "a.npy", np.array([[3, -200]], np.int16))
    assert echo([1, 2], tmp_path / "a.npy", dtype=np.int64).tolist() == [[3, -200]]
    assert "do not all fit into int8" in echo.error([1, 2], tmp_path / "a.npy", dtype=np.int8)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}, None]), "pickled Python objects"),
        (np.zeros(2, [("a", "f4")]), "records"),
        (np.zeros((1, 3, 4), np.complex64), "'<c8' are not supported"),
        (np.zeros((1, 3, 4), np.uint8), "uint8[1, 3, 4], but the input 'x' takes float32[n, 3, 4]"),
        (np.zeros((1, 4, 3), np.float32), "float32[1, 4, 3], but the input 'x' takes float32[n, 3, 4]"),
        (np.zeros((0, 3, 4), np.float32), "no samples"),
    ],
)
def test_unfit_arrays_are_refused(echo, tmp_path, array, cause):
    np.save(tmp_path / "bad.npy", array)
    message = echo.error(["n", 3, 4], tmp_path / "bad.npy")
    assert "bad.npy" in message
    assert cause in message


@pytest.mark.parametrize(("count", "cause"), [(10**12, "truncated"), (2**62, "overflows"), (-1, "negative")])
def test_a_header_cannot_promise_more_than_the_file_holds(echo, tmp_path, count, cause):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": True, "shape": (count, 3, 4)})
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", header.getvalue())
    for name in ("a.npy", "a.npz"):
        assert cause in echo.error(["n", 3, 4], tmp_path / name)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_a_changed_byte_in_an_archive_is_noticed(echo, tmp_path, write):
    write(tmp_path / "a.npz", x=np.random.default_rng(0).random((500, 3, 4), np.float32))
    contents = bytearray((tmp_path / "a.npz").read_bytes())
    contents[len(contents) // 2] ^= 1
    (tmp_path / "a.npz").write_bytes(contents)
    assert "damaged" in echo.error(["n", 3, 4], tmp_path / "a.npz")


def test_several_inputs_and_outputs(cli, tmp_path):
    g = Builder()
    a, b = g.input(["n", 4], name="a"), g.input(["n", 4], name="b")
    model = g.model(g.Sub(a, b, name="difference"), g.Add(a, b, name="/head/sum"))
    (tmp_path / "m.onnx").write_bytes(model)
    feeds = g.feeds(n=3)
    np.savez(tmp_path / "in.npz", b=feeds["b"], a=feeds["a"])
    assert cli("run", "m.onnx", "in.npz", "-o", "out.npz", cwd=tmp_path).returncode == 0
    expected = {name.lstrip("/"): array for name, array in run_onnxruntime(model, feeds).items()}
    assert_matches(dict(np.load(tmp_path / "out.npz")), expected)

    np.savez(tmp_path / "in.npz", a=feeds["a"], c=feeds["b"])
    assert "no array for the input 'b', only [a, c]" in cli("run", "m.onnx", "in.npz", cwd=tmp_path).stderr
    np.savez(tmp_path / "in.npz", a=feeds["a"], b=feeds["b"][:2])
    assert "holds 2 samples" in cli("run", "m.onnx", "in.npz", cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "RGB", {}),
        ("a.jpeg", "RGB", {"progressive": True, "subsampling": 0}),
        ("a.JPG", "L", {}),
        ("a.jpg", "CMYK", {}),
        ("a.png", "RGB", {}),
        ("a.png", "RGBA", {}),
        ("a.png", "LA", {}),
        ("a.png", "L", {}),
        ("a.png", "1", {}),
        ("a.png", "P", {"transparency": 3}),
        ("a.png", "P", {"bits": 4}),
        ("a png é.jpg", "RGB", {"format": "png"}),
    ],
)
def test_images_decode_as_in_pillow(echo, tmp_path, name, mode, options):
    pixels = noise(37, 50, 4 if "A" in mode else 3)
    if mode == "CMYK":
        Image.frombytes("CMYK", (50, 37), noise(37, 50, 4).tobytes()).save(tmp_path / name)
    else:
        save(tmp_path / name, pixels, mode, **options)
    assert_within_a_level(echo.pixels(tmp_path / name), as_pillow_reads(tmp_path / name))


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png_file(height, width, rows, bits=8, interlaced=False):
    header = struct.pack(">IIBBBBB", width, height, bits, 2, 0, 0, interlaced)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + png_chunk(b"IHDR", header) + png_chunk(b"IDAT", data) + png_chunk(b"IEND", b"")


def test_the_pngs_that_pillow_cannot_write(echo, tmp_path):
    pixels = noise(19, 21)
    (tmp_path / "deep.png").write_bytes(png_file(19, 21, (pixels.astype(int) * 257).astype(">u2"), bits=16))
    passes = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    rows = [row for y, down, x, across in passes for row in pixels[y::down, x::across]]
    (tmp_path / "interlaced.png").write_bytes(png_file(19, 21, rows, interlaced=True))
    for name in ("deep.png", "interlaced.png"):
        np.testing.assert_array_equal(echo.pixels(tmp_path / name), pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_exif_orientation(echo, tmp_path, name, orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    path = save(tmp_path / name, noise(11, 18), exif=exif)
    assert_within_a_level(echo.pixels(path), as_pillow_reads(path))


def test_real_odd_files(echo, shared_data):
    for path in (shared_data / "imagenet" / "odd").iterdir():
        assert_within_a_level(echo.pixels(path), as_pillow_reads(path))


@pytest.mark.parametrize(("name", "options"), [("a.jpg", {}), ("a.jpg", {"progressive": True}), ("a.png", {})])
def test_truncated_images_are_errors(echo, tmp_path, name, options):
    whole = save(tmp_path / name, noise(64, 64), **options).read_bytes()
    for size in (30, len(whole) // 2, len(whole) - 30):
        (tmp_path / name).write_bytes(whole[:size])
        message = echo.error(ANY_IMAGE, tmp_path / name, *RAW)
        assert name in message
        assert "truncated" in message


@pytest.mark.parametrize(
    ("contents", "cause"),
    [(b"", "it is empty"), (b"<html>", "neither a JPEG nor a PNG"), (png_file(10**5, 10**5, []), "the limit")],
    ids=["empty", "text", "huge"],
)
def test_other_bad_images(echo, tmp_path, contents, cause):
    (tmp_path / "a.png").write_bytes(contents)
    assert cause in echo.error(ANY_IMAGE, tmp_path / "a.png", *RAW)


def test_folders_are_sorted_and_searched(echo, tmp_path):
    names = ["a/1.PNG", "a/deep/2.png", "b é.png", *(f"c/{index:02}.png" for index in range(20))]
    for seed, name in reversed(list(enumerate(names))):
        save(tmp_path / name, noise(4, 5, seed=seed))
    (tmp_path / ".cache").mkdir()
    for stray in (".DS_Store", "a/._1.PNG", ".cache/x.png", "notes.txt"):
        (tmp_path / stray).write_text("stray")
    expected = [noise(4, 5, seed=seed) for seed in range(len(names))]
    np.testing.assert_array_equal(echo([4, 4, 5, 3], tmp_path, *RAW, dtype=np.uint8), expected)


def test_paths_without_samples(echo, tmp_path):
    (tmp_path / "notes.txt").touch()
    assert "holds no .jpg" in echo.error([1, 2], tmp_path)
    assert "notes.txt is not a .jpg" in echo.error([1, 2], tmp_path / "notes.txt")
    assert "absent.npy: No such file" in echo.error([1, 2], tmp_path / "absent.npy")


@pytest.mark.parametrize(("height", "width"), [(375, 500), (1201, 803), (90, 131), (256, 341), (256, 256)])
@pytest.mark.parametrize(("size", "shorter", "crop"), [(["h", "w"], 256, 224), ([112, 112], 128, 112)])
def test_the_imagenet_preset(echo, tmp_path, height, width, size, shorter, crop):
    pixels = noise(height, width)
    result = echo(["n", 3, *size], save(tmp_path / "a.png", pixels), "--preprocess", "imagenet")
    scaled = [side * shorter // min(height, width) for side in (height, width)]
    assert_within_a_level(
        (result[0].transpose(1, 2, 0) * STD + MEAN) * 255, centre(resized(pixels, *scaled), crop, crop)
    )


def test_geometry(echo, tmp_path):
    pixels = noise(40, 60)
    path = save(tmp_path / "a.png", pixels)
    assert_within_a_level(echo.pixels(path, "--resize", "25x70"), resized(pixels, 25, 70))
    assert_within_a_level(echo.pixels(path, "--resize", "20"), resized(pixels, 20, 30))
    assert_within_a_level(echo.pixels(path, "--crop", "11,21"), centre(pixels, 11, 21))

    boxed = np.pad(resized(pixels, 20, 30), [(5, 5), (0, 0), (0, 0)], constant_values=114)
    assert_within_a_level(echo.pixels(path, "--letterbox", "30"), boxed)
    assert_within_a_level(echo([1, 30, 30, 3], "--letterbox", path, *RAW)[0], boxed)
    boxed = np.pad(pixels, [(0, 0), (5, 6), (0, 0)])
    assert_within_a_level(echo.pixels(path, "--letterbox", "40x71", "--fill", "0"), boxed)


def test_values_follow_the_options_and_the_input(echo, tmp_path):
    pixels = noise(6, 7)
    path = save(tmp_path / "a.png", pixels)
    result = echo([1, 6, 7, 3], path, "--bgr", "--mean", "0.1,0.2,0.3", "--std", "0.5")
    np.testing.assert_allclose(result[0], (pixels[..., ::-1] / 255 - [0.1, 0.2, 0.3]) / 0.5, atol=1e-6)
    result = echo([3, 6, 7], path, "--mean", "127", "--std", "128", *RAW)
    np.testing.assert_allclose(result, (pixels.transpose(2, 0, 1) - 127.0) / 128, atol=1e-6)
    grey = np.asarray(Image.fromarray(pixels).convert("L"))
    np.testing.assert_array_equal(echo([1, 1, 6, 7], path, *RAW)[0, 0], grey)
    result = echo([1, 6, 7, 3], path, "--preprocess", "imagenet", "--resize", "6", dtype=np.uint8)
    np.testing.assert_array_equal(result[0], pixels, strict=True)


@pytest.mark.parametrize(
    ("shape", "options", "status", "cause"),
    [
        (ANY_IMAGE, "", 1, "pass --preprocess imagenet"),
        ([1, 3, 8, 8], "--bgr", 1, "takes images of 8x8, not 6x7"),
        (ANY_IMAGE, "--crop 7", 1, "too small to crop"),
        ([1, 10], "--preprocess imagenet", 1, "not an image"),
        ([1, 3, 6, 3], "--bgr", 1, "where an image's 1 or 3 channels go"),
        ([1, 1, 6, 7], "--preprocess imagenet", 1, "one channel"),
        (ANY_IMAGE, "--letterbox", 1, "--letterbox needs one"),
        (ANY_IMAGE, "--mean 123,117,104", 2, "add --pixel-range 255"),
        (ANY_IMAGE, "--std 0", 2, "--std: it must be positive"),
        (ANY_IMAGE, "--resize big", 2, "--resize: 'big'"),
        (ANY_IMAGE, "--preprocess coco", 2, "the only preset"),
        (ANY_IMAGE, "--letterbox 8 --crop 4", 2, "does not go with --crop"),
    ],
)
def test_preprocessing_is_never_guessed(echo, tmp_path, shape, options, status, cause):
    assert cause in echo.error(shape, save(tmp_path / "a.png", noise(6, 7)), *options.split(), status=status)
