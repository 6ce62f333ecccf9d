"""Each engine's own quantizer at its best settings. They import their engine late, in the worker that runs them."""

import hashlib
import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from networks import Images, has_random_weights
from worker import Worker


def quantize_with_qfuse(model: Path, photos: Images, output: Path) -> None:
    import qfuse

    # Random weights, which all the MXNet checkpoints have, leave the guard no accuracy to keep.
    tolerance = 1 if model.suffix == ".onnx" and not has_random_weights(model) else math.inf
    qfuse.quantize(str(model), (photo[None] for photo in photos), tolerance=tolerance).save(str(output))


def quantize_with_onnxruntime(layout: str, model: Path, photos: Images, output: Path) -> None:
    from onnxruntime import quantization

    class Reader:
        feeds = ({"input": photo[None]} for photo in photos)

        def get_next(self) -> dict[str, Images] | None:
            return next(self.feeds, None)

    with tempfile.TemporaryDirectory() as scratch:
        prepared = Path(scratch, "prepared.onnx")
        quantization.quant_pre_process(model, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            output,
            Reader(),
            quant_format=quantization.QuantFormat[layout],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )


def quantize_with_nncf(model: Path, photos: Images, output: Path) -> None:
    import nncf
    import openvino

    network = openvino.Core().read_model(model)
    network.reshape([1, *photos.shape[1:]])
    quantized = nncf.quantize(
        network,
        nncf.Dataset([photo[None] for photo in photos]),
        preset=nncf.QuantizationPreset.PERFORMANCE,
        target_device=nncf.TargetDevice.CPU,
        subset_size=len(photos),
    )
    openvino.save_model(quantized, output, compress_to_fp16=False)


def qfuse_build() -> str:
    package = find_spec("qfuse")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("qfuse is not installed; `make benchmark` builds it")
    return hashlib.sha256(next(Path(package.origin).parent.glob("_core.*.so")).read_bytes()).hexdigest()


@dataclass(frozen=True)
class Quantizer:
    name: str
    write: Callable[[Path, Images, Path], None]
    release: Callable[[], str]
    suffix: str = ".onnx"

    def cached_file(self, model: Path, photos: Images, cache: Path) -> Path:
        """Quantizes `model` unless this release has done so with these photos. Raises WorkerError if it can't."""
        key = hashlib.sha256(self.release().encode())
        for part in (Path(__file__).read_bytes(), model.read_bytes(), photos.tobytes()):
            key.update(part)
        path = cache / self.name / key.hexdigest()[:12] / f"model{self.suffix}"
        if not path.exists():
            # A whole folder is moved into place, since OpenVINO's format has two files.
            with tempfile.TemporaryDirectory(dir=cache) as draft, Worker() as worker:
                worker.keep(self.write, model, photos, Path(draft, path.name))
                path.parent.parent.mkdir(exist_ok=True)
                Path(draft).rename(path.parent)
        return path


QFUSE = Quantizer("qfuse", quantize_with_qfuse, qfuse_build)
QDQ = Quantizer("qdq", partial(quantize_with_onnxruntime, "QDQ"), partial(version, "onnxruntime"))
QOPERATOR = Quantizer("qoperator", partial(quantize_with_onnxruntime, "QOperator"), partial(version, "onnxruntime"))
NNCF = Quantizer("nncf", quantize_with_nncf, partial(version, "nncf"), ".xml")
