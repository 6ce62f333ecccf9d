"""Photos, speech and digits for the test data's ONNX models, and plausible inputs for any other model."""

import gzip
import wave
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from PIL import Image

from photos import packaged_photo

Array = NDArray[Any]
Feeds = dict[str, Array]
Runs = Callable[[Path], list[list[Array]]]
"""From the models' folder to the inputs of several runs, in the model's order. The first is the usual shape."""

PHOTOS = ("coco_0285.jpg", "grace_hopper.jpg", "coco_1503.jpg")


def photos(
    *sizes: tuple[int, int, int],
    files: Sequence[str] = PHOTOS,
    colours: str = "RGB",
    mean: Any = 0,
    std: Any = 1,
    channels_last: bool = False,
    dtype: type = np.float32,
) -> Runs:
    """A run for each batch, height and width."""

    def pixels(file: Path, height: int, width: int) -> Array:
        image = Image.open(file).convert("RGB").resize((width, height))
        planes = [image.convert("L") if colour == "L" else image.getchannel(colour) for colour in colours]
        return np.asarray((np.array(planes, np.float32).transpose(1, 2, 0) - mean) / std)

    def runs(folder: Path) -> list[list[Array]]:
        batches = [
            np.stack([pixels(folder / "inputs" / files[(run + i) % len(files)], height, width) for i in range(count)])
            for run, (count, height, width) in enumerate(sizes)
        ]
        return [[np.ascontiguousarray(x if channels_last else x.transpose(0, 3, 1, 2), dtype)] for x in batches]

    return runs


def digits(scale: float) -> Runs:
    def runs(folder: Path) -> list[list[Array]]:
        with gzip.open(folder.parent / "mxnet/mnist_test/t10k-images-idx3-ubyte.gz") as file:
            images = np.frombuffer(file.read(16 + 10 * 28 * 28), np.uint8, offset=16).reshape(-1, 1, 1, 28, 28)
        return [[image * np.float32(scale)] for image in images]

    return runs


def speech(folder: Path, rate: int = 16000) -> Array:
    with wave.open(str(folder / "inputs/jfk.wav")) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
        times = np.arange(0, len(samples), file.getframerate() / rate)
    return np.asarray(np.interp(times, np.arange(len(samples)), samples), np.float32)


def blocks(samples: Array, size: int, shift: int) -> Array:
    return np.lib.stride_tricks.sliding_window_view(samples, size)[::shift].copy()


def pitch_windows(folder: Path) -> list[list[Array]]:
    windows = blocks(speech(folder, 22050), 43844, 43844)[..., None]
    return [[windows[:1]], [windows[1:3]]]


def spectra(folder: Path) -> list[list[Array]]:
    magnitudes = np.abs(np.fft.rfft(blocks(speech(folder)[4000:30000], 512, 128))).astype(np.float32)
    return [[frame[None, None], np.zeros((1, 2, 128, 2), np.float32)] for frame in magnitudes]


def voice_chunks(folder: Path) -> list[list[Array]]:
    runs = []
    for rate, batch in ((16000, 1), (8000, 1), (16000, 3)):
        chunks = blocks(speech(folder, rate), 576 * rate // 16000, 512 * rate // 16000)
        streams = chunks[: 100 * batch].reshape(batch, 100, -1)
        state = np.zeros((2, batch, 128), np.float32)
        runs += [[streams[:, step].copy(), state, np.array(rate)] for step in range(100)]
    return runs


def template_and_search(folder: Path) -> list[list[Array]]:
    templates, searches = (photos(*[(1, side, side)] * 2, mean=114, std=58)(folder) for side in (128, 256))
    return [template + search for template, search in zip(templates, searches, strict=True)]


TEXT = ("text_page.jpg", "text_cls.jpg")
REAL_INPUTS: dict[str, Runs] = {
    "FastestDet": photos(*[(1, 352, 352)] * 2, colours="BGR", std=255),
    "basic_pitch": pitch_windows,
    "ch_ppocr_mobile_v2.0_cls_infer": photos(
        (1, 48, 192), (3, 48, 100), (2, 40, 321), files=TEXT[::-1], colours="BGR", mean=127.5, std=127.5
    ),
    "dtln_1": spectra,
    "en_PP-OCRv3_det_infer": photos(
        (1, 480, 640),
        (2, 64, 224),
        (1, 160, 96),
        files=TEXT,
        colours="BGR",
        mean=(123.7, 116.3, 103.5),
        std=(58.4, 57.1, 57.4),
    ),
    "mnist": digits(1),
    "mnist_mlp_mxnet": digits(1 / 255),
    "mobilenet_v1_0.5_128_quant": photos(*[(1, 128, 128)] * 3, channels_last=True, dtype=np.uint8),
    "mobilenet_v2_1.0_224_int8_per_tensor": photos((1, 224, 224), (3, 224, 224), channels_last=True, dtype=np.uint8),
    "mosaic_nc8_zeropad_128x128": photos(*[(1, 128, 128)] * 2),
    "selfie_segmentation": photos(*[(1, 256, 256)] * 2, files=PHOTOS[1:], std=255, channels_last=True),
    "silero_vad": voice_chunks,
    "super_resolution": photos((1, 224, 224), (2, 224, 224), colours="L", std=255),
    "ultraface_RFB_320": photos(*[(1, 240, 320)] * 2, files=PHOTOS[1:], mean=127, std=128),
    "vitTracker": template_and_search,
    "yolox_nano": photos(*[(1, 416, 416)] * 2, colours="BGR"),
    "yunet_n_dynamic": photos((1, 320, 320), (2, 96, 160), (1, 480, 352), files=PHOTOS[1:], colours="BGR"),
}

# For the dynamic axes of other models, by the input's rank: token or sample counts, and image sizes.
MADE_UP_SIZES = {2: ((1, 16000), (2, 5003), (3, 900)), 4: ((1, 3, 224, 224), (2, 3, 160, 288), (3, 3, 131, 97))}


def declared_inputs(model: Path) -> list[onnx.ValueInfoProto]:
    graph = onnx.load(model, load_external_data=False).graph
    constants = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in constants]


def made_up(value: onnx.ValueInfoProto, run: int) -> Array:
    """Normalized photos where they fit, else noise, or ones where the elements may be indices or a mask."""
    tensor = value.type.tensor_type
    dims, dtype = tensor.shape.dim, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    sizes = (run + 1, *[32 + 5 * run] * len(dims))
    if dtype.kind == "f" and len(dims) in MADE_UP_SIZES:
        sizes = MADE_UP_SIZES[len(dims)][run]
    shape = [dim.dim_value if dim.dim_value > 0 else size for dim, size in zip(dims, sizes, strict=False)]
    if dtype.kind == "f" and len(shape) == 4 and shape[1] == 3:
        files = [str(packaged_photo(name)) for name in ("chelsea.png", "astronaut.png", "coffee.png")]
        return photos((shape[0], shape[2], shape[3]), files=files, mean=114, std=58, dtype=dtype.type)(Path())[0][0]
    return (
        np.random.default_rng(run).standard_normal(shape).astype(dtype) if dtype.kind == "f" else np.ones(shape, dtype)
    )


def phonemes() -> list[list[Array]]:
    """For a Piper voice, with both its noise scales at zero."""
    sentences = [np.random.default_rng(length).integers(1, 120, (1, length)) for length in (60, 23, 7)]
    return [[ids, np.array([ids.size]), np.array([0, 1, 0], np.float32)] for ids in sentences]


def feeds_for(model: Path) -> list[Feeds]:
    """The inputs of several runs, of different shapes where the model allows it. The first is the one to time."""
    inputs = declared_inputs(model)
    names = [value.name for value in inputs]
    if model.stem in REAL_INPUTS and (model.parent / "inputs").is_dir():
        runs = REAL_INPUTS[model.stem](model.parent)
    elif names == ["input", "input_lengths", "scales"]:
        runs = phonemes()
    else:
        runs = [[made_up(value, run) for value in inputs] for run in range(3)]
    return [dict(zip(names, arrays, strict=True)) for arrays in runs]
