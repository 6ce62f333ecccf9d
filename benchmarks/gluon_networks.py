"""GluonCV's architectures as MXNet checkpoints with seeded weights."""

import hashlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

import mxnet_jobs
from engines import Floats
from mxnet_environment import HERE, mxnet_python
from networks import IMAGE_SIZE, load_photos
from worker import Worker

# Random weights have no accuracy to keep, and MXNet calibrates on all the photos at once.
CALIBRATION_PHOTOS = 9


@dataclass(frozen=True)
class GluonNetwork:
    title: str
    name: str
    """In GluonCV's model zoo."""
    image_size: int = IMAGE_SIZE

    def checkpoint(self, cache: Path) -> Path:
        """The float symbol, alone with its weights in a folder. It is made on first use."""
        recipe = hashlib.sha256(b"".join((HERE / file).read_bytes() for file in ("mxnet_jobs.py", "mxnet_seeding.py")))
        path = cache / f"{self.name}-{recipe.hexdigest()[:12]}" / "model-symbol.json"
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=cache) as draft, Worker(mxnet_python("gluoncv")) as worker:
                worker.keep(mxnet_jobs.export, self.name, self.image_size, Path(draft, path.name))
                Path(draft).rename(path.parent)
        return path

    def photos(self, folder: Path) -> Floats:
        photos = load_photos(folder, self.image_size)
        return photos[:: max(1, len(photos) // CALIBRATION_PHOTOS)][:CALIBRATION_PHOTOS].copy()


RESNET = GluonNetwork("ResNet-50 v1", "resnet50_v1")
MOBILENET = GluonNetwork("MobileNet 1.0", "mobilenet1.0")
SSD_MOBILENET = GluonNetwork("SSD-512 MobileNet", "ssd_512_mobilenet1.0_voc", 512)
SSD_VGG = GluonNetwork("SSD-300 VGG16", "ssd_300_vgg16_atrous_voc", 300)
SHUFFLENET = GluonNetwork("ShuffleNet v1", "shufflenet_v1")
SQUEEZENET = GluonNetwork("SqueezeNet 1.1", "squeezenet1.1")
