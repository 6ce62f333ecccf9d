"""Real photos for calibration, from the files inside the scikit-image package."""

import random
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageOps

CALIBRATION_PHOTOS = (
    "astronaut.png",
    "brick.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "coins.png",
    "grass.png",
    "motorcycle_left.png",
    "rocket.jpg",
)


def packaged_photo(name: str) -> Path:
    # Found without importing the package, whose loaders download what it doesn't ship.
    package = find_spec("skimage")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("the photos come from scikit-image, which is not installed")
    return Path(package.origin).parent / "data" / name


def random_view(photo: Image.Image, generator: random.Random) -> Image.Image:
    side = round(min(photo.size) * generator.uniform(0.5, 1.0))
    left, top = (generator.randint(0, extent - side) for extent in photo.size)
    view = photo.resize((256, 256), Image.Resampling.BICUBIC, box=(left, top, left + side, top + side))
    return ImageOps.mirror(view) if generator.random() < 0.5 else view


def write_calibration_photos(folder: Path, views: int = 8) -> Path:
    """Fills `folder` with the same crops and flips of each photo every time."""
    folder.mkdir(parents=True, exist_ok=True)
    generator = random.Random(0)
    for name in CALIBRATION_PHOTOS:
        photo = Image.open(packaged_photo(name)).convert("RGB")
        for index in range(views):
            random_view(photo, generator).save(folder / f"{Path(name).stem}_{index}.jpg", quality=95)
    return folder
