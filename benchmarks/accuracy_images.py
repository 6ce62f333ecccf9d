"""Photos, faces, text and digits as samples. No calibration sample shares a photo with an evaluation sample."""

import gzip
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

import boxes
from accuracy_store import Store
from real_inputs import Array

T = TypeVar("T")


class Sample(NamedTuple):
    inputs: list[Array]
    label: int | None = None


Samples = Callable[[Store, bool], Iterator[Sample]]
"""Those for calibration if the flag is set, else those for evaluation, in an order in which any prefix is typical."""
Photos = Callable[[Store, bool], Iterator[Image.Image]]


@dataclass(frozen=True)
class Pixels:
    """A model's preprocessing."""

    width: int
    height: int
    colours: str = "RGB"
    mean: Any = 0
    std: Any = 1
    channels_last: bool = False
    letterbox: int | None = None

    def __call__(self, image: Image.Image) -> Array:
        size = (self.width, self.height)
        if self.letterbox is None:
            image = ImageOps.fit(image, size)
        else:
            image = ImageOps.pad(image, size, color=(self.letterbox,) * 3, centering=(0, 0))
        planes = [image.convert("L") if colour == "L" else image.getchannel(colour) for colour in self.colours]
        x = (np.array(planes).transpose(1, 2, 0) - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return np.ascontiguousarray((x if self.channels_last else x.transpose(2, 0, 1))[None], np.float32)


YUNET = Pixels(256, 256, "BGR")
SELFIE = Pixels(256, 256, std=255, channels_last=True)


def shuffled(items: Sequence[T]) -> list[T]:
    return random.Random(0).sample(items, len(items))


def part(items: Sequence[T], calibrating: bool, first: int) -> Sequence[T]:
    return items[:first] if calibrating else items[first:]


def read(path: Path) -> Image.Image:
    return Image.open(path).convert("RGB")


def imagenet_files(store: Store, calibrating: bool) -> list[Path]:
    return shuffled(sorted((store.data / "imagenet" / ("calib" if calibrating else "eval")).iterdir()))


def class_of(path: Path) -> int:
    return int(path.name.split("_")[0])


def centre(image: Image.Image, side: int) -> Image.Image:
    left, top = ((extent - side) // 2 for extent in image.size)
    return image.crop((left, top, left + side, top + side))


def imagenet(pixels: Pixels, first_class: int = 0) -> Samples:
    return lambda store, calibrating: (
        Sample([pixels(centre(read(path), 224))], first_class + class_of(path))
        for path in imagenet_files(store, calibrating)
    )


def cifar(store: Store, calibrating: bool) -> Iterator[Sample]:
    pixels = Pixels(32, 32, mean=(125.307, 122.961, 113.858), std=(51.587, 50.847, 51.255))
    for path in part(shuffled(sorted((store.data / "mxnet/cifar10_test").glob("*.jpg"))), calibrating, 64):
        yield Sample([pixels(read(path))], class_of(path))


def mnist(shape: tuple[int, ...], divisor: float) -> Samples:
    def samples(store: Store, calibrating: bool) -> Iterator[Sample]:
        images, labels = (
            np.frombuffer(gzip.decompress((store.data / f"mxnet/mnist_test/t10k-{name}-ubyte.gz").read_bytes()), "u1")
            for name in ("images-idx3", "labels-idx1")
        )
        for index in part(shuffled(range(10000)), calibrating, 1000):
            yield Sample([images[16:].reshape(-1, 1, *shape)[index] / np.float32(divisor)], int(labels[8 + index]))

    return samples


def of(photos: Photos, pixels: Pixels) -> Samples:
    return lambda store, calibrating: (Sample([pixels(photo)]) for photo in photos(store, calibrating))


def any_photos(store: Store, calibrating: bool) -> Iterator[Image.Image]:
    return map(read, imagenet_files(store, calibrating))


def details(store: Store, calibrating: bool) -> Iterator[Image.Image]:
    return (centre(photo, 128) for photo in any_photos(store, calibrating))


def chosen_by(model: str, pixels: Pixels, is_wanted: Callable[[list[Array]], bool]) -> Photos:
    """The photos of both ImageNet folders that a float model picks, then their mirror images. A third calibrates."""

    def photos(store: Store, calibrating: bool) -> Iterator[Image.Image]:
        def choose() -> list[Path]:
            run = store.onnxruntime(store.data / f"onnx/{model}.onnx")
            paths = shuffled(imagenet_files(store, True) + imagenet_files(store, False))
            return [path.relative_to(store.data) for path in paths if is_wanted(run([pixels(read(path))]))]

        chosen = store.value(f"photos/{model}", choose)
        paths = [store.data / path for path in part(chosen, calibrating, min(len(chosen) // 3, 96))]
        yield from map(read, paths)
        yield from (ImageOps.mirror(read(path)) for path in paths)

    return photos


with_faces = chosen_by("yunet_n_dynamic", YUNET, lambda outputs: len(boxes.yunet(outputs, 0.7).rows) > 0)
with_people = chosen_by("selfie_segmentation", SELFIE, lambda outputs: is_a_portrait(outputs[0]))


def is_a_portrait(mask: Array) -> bool:
    """The model is sure of a person that fills at least a tenth of the photo."""
    return bool(np.mean(mask > 0.9) >= 0.1)


def faces(store: Store, calibrating: bool) -> Iterator[tuple[Image.Image, Array, float, Array]]:
    """Each face's photo, centre, size and landmarks."""
    run = store.onnxruntime(store.data / "onnx/yunet_n_dynamic.onnx")
    for photo in with_faces(store, calibrating):
        square = ImageOps.fit(photo, (YUNET.width, YUNET.height))
        outputs = run([YUNET(square)])
        found = boxes.yunet(outputs, 0.7)
        for corners, landmarks in zip(found.corners, boxes.yunet_landmarks(outputs)[found.rows], strict=True):
            yield square, (corners[:2] + corners[2:]) / 2, max(corners[2:] - corners[:2]), landmarks


def square_at(photo: Image.Image, middle: Array, side: float) -> Image.Image:
    left, top, right, bottom = boxes.around(middle, np.full(2, max(side, 2)))
    return photo.crop((left, top, right, bottom))


def face_crops(pixels: Pixels, margin: float = 1, jitter: float = 0) -> Samples:
    """`jitter` moves each by up to that share of its size, as the proposals of a detector's first stage are."""

    def samples(store: Store, calibrating: bool) -> Iterator[Sample]:
        dice = np.random.default_rng(int(calibrating))
        for photo, middle, size, _ in faces(store, calibrating):
            yield Sample([pixels(square_at(photo, middle + size * dice.uniform(-jitter, jitter, 2), size * margin))])

    return samples


def landmark_patches(store: Store, calibrating: bool) -> Iterator[Sample]:
    pixels = Pixels(24, 24, "BGR", 127.5, 128)
    for photo, _, size, landmarks in faces(store, calibrating):
        yield Sample([np.concatenate([pixels(square_at(photo, point, size / 4)) for point in landmarks], axis=1)])


def tracked(store: Store, calibrating: bool) -> Iterator[Sample]:
    """A template from near the middle of a photo, and the photo to search for it."""
    template, search = (Pixels(side, side, "RGB", (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)) for side in (128, 256))
    dice = np.random.default_rng(int(calibrating))
    for photo in any_photos(store, calibrating):
        target = square_at(photo, np.array(photo.size) / 2 + dice.uniform(-40, 40, 2), dice.uniform(110, 150))
        yield Sample([template(target), search(photo)])


def sentences(store: Store, calibrating: bool) -> list[str]:
    rows = (store.data / "text" / ("sst2_calib.tsv" if calibrating else "sst2_dev.tsv")).read_text().splitlines()
    return [row.split("\t")[0].capitalize() for row in rows[1:]]


def paper(photo: Image.Image, size: tuple[int, int], dice: random.Random) -> tuple[Image.Image, tuple[int, ...]]:
    """A photo faded towards white or black, and an ink that stands out on it."""
    shade = dice.choice((255, 255, 0))
    ground = Image.blend(ImageOps.fit(photo, size), Image.new("RGB", size, (shade,) * 3), dice.uniform(0.5, 1))
    return ground, tuple(abs(255 - shade - dice.randrange(80)) for _ in "RGB")


def pages(store: Store, calibrating: bool) -> Iterator[Image.Image]:
    dice, lines = random.Random(calibrating), sentences(store, calibrating)
    for photo in any_photos(store, calibrating):
        page, ink = paper(photo, (320, 320), dice)
        top = dice.randrange(30)
        while top < 290:
            size, words = dice.randint(12, 28), dice.choice(lines).split()[: dice.randint(2, 8)]
            ImageDraw.Draw(page).text((dice.randrange(80), top), " ".join(words), ink, ImageFont.load_default(size))
            top += round(size * dice.uniform(1.4, 3))
        yield page


def text_lines(store: Store, calibrating: bool) -> Iterator[Sample]:
    """Class 1 is upside down."""
    dice, lines = random.Random(calibrating), sentences(store, calibrating)
    pixels = Pixels(192, 48, "BGR", 127.5, 127.5)
    for photo in any_photos(store, calibrating):
        line, ink = paper(photo, (192, 48), dice)
        font, label = ImageFont.load_default(dice.randint(24, 40)), dice.randrange(2)
        ImageDraw.Draw(line).text((dice.randrange(8), 24), dice.choice(lines), ink, font, anchor="lm")
        yield Sample([pixels(line.rotate(180 * label))], label)
