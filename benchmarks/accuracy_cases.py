"""The trained models of the accuracy benchmark, each with its samples and its task."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import accuracy_images as images
import accuracy_sounds as sounds
import boxes
from accuracy_images import Pixels, Samples
from accuracy_store import Store
from accuracy_tasks import Classes, Detection, Mask, Picture, Task
from dequantizing import dequantize
from networks import Network, has_random_weights

Source = Callable[[Store], Path]


@dataclass(frozen=True)
class Case:
    source: Source
    """An ONNX file or an MXNet symbol."""
    samples: Samples
    evaluation: int
    """At most this many samples."""
    task: Task = field(default_factory=Task)
    calibration: int = 96


def hub(name: str) -> Source:
    def source(store: Store) -> Path:
        path = Network(name, name).float_file(store.exports)
        if has_random_weights(path):
            raise FileNotFoundError(f"the model hub did not give the trained weights of {name}")
        return path

    return source


def onnx_file(name: str) -> Source:
    return lambda store: store.data / f"onnx/{name}.onnx"


def dequantized(name: str) -> Source:
    return lambda store: store.file(f"models/{name}.onnx", partial(dequantize, onnx_file(name)(store)))


def checkpoint(prefix: str) -> Source:
    return lambda store: store.data / f"mxnet/{prefix}-symbol.json"


def classifier(source: Source, pixels: Pixels, first_class: int = 0) -> Case:
    return Case(source, images.imagenet(pixels, first_class), 1370, Classes())


def digits(source: Source, shape: tuple[int, ...], divisor: float) -> Case:
    return Case(source, images.mnist(shape, divisor), 2000, Classes())


def face_detector(source: Source, pixels: Pixels, task: Task) -> Case:
    return Case(source, images.of(images.with_faces, pixels), 400, task)


def mtcnn_stage(name: str, side: int, scores: int) -> Case:
    crops = images.face_crops(Pixels(side, side, "BGR", 127.5, 128), jitter=0.4)
    return Case(checkpoint(f"mtcnn/{name}"), crops, 400, Classes(scores))


IMAGENET = Pixels(224, 224, mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))
OCR = Pixels(320, 320, "BGR", IMAGENET.mean, IMAGENET.std)

HUB_CASES = {
    name: classifier(hub(source), IMAGENET)
    for name, source in {
        "resnet18": "timm/resnet18.a1_in1k",
        "resnet50": "timm/resnet50.a1_in1k",
        "mobilenetv2": "timm_mobilenetv2",
        "mobilenetv3_large": "timm_mobilenetv3_large",
        "mobilenetv3_small": "timm_mobilenetv3_small",
        "efficientnet_b0": "timm_efficientnet_b0",
        "convnext_atto": "timm_convnext_atto",
    }.items()
}
DATA_CASES = {
    "tflite_mobilenetv1": classifier(
        dequantized("mobilenet_v1_0.5_128_quant"), Pixels(128, 128, "RGB", 128, 128, channels_last=True), first_class=1
    ),
    "tflite_mobilenetv2": classifier(
        dequantized("mobilenet_v2_1.0_224_int8_per_tensor"), Pixels(224, 224, "RGB", 127, 127.5, channels_last=True)
    ),
    "cifar_v1": Case(checkpoint("cifar_resnet/cifar_resnet20_v1"), images.cifar, 236, Classes()),
    "cifar_v2": Case(checkpoint("cifar_resnet/cifar_resnet20_v2"), images.cifar, 236, Classes()),
    "mnist": digits(onnx_file("mnist"), (1, 28, 28), 1),
    "mnist_mlp_onnx": digits(onnx_file("mnist_mlp_mxnet"), (1, 28, 28), 255),
    "mnist_mlp": digits(checkpoint("mnist_mlp/model"), (784,), 255),
    "mnist_cnn": digits(checkpoint("mnist_cnn/Neural_Net"), (1, 28, 28), 255),
    "mnist_lstm": digits(checkpoint("mnist_lstm/Fused_Neural_Net"), (28, 28), 1),
    "mnist_rnn": digits(checkpoint("mnist_rnn/Fused_Neural_Net"), (28, 28), 1),
    "ocr_direction": Case(onnx_file("ch_ppocr_mobile_v2.0_cls_infer"), images.text_lines, 1000, Classes()),
    "gender_age": Case(
        checkpoint("gender_age/model"), images.face_crops(Pixels(112, 112), margin=1.2), 400, Classes(among=slice(2))
    ),
    "mtcnn_2": mtcnn_stage("det2", 24, scores=1),
    "mtcnn_3": mtcnn_stage("det3", 48, scores=2),
    "yolox_nano": Case(
        onnx_file("yolox_nano"),
        images.of(images.any_photos, Pixels(416, 416, "BGR", letterbox=114)),
        400,
        Detection(boxes.yolox),
    ),
    "fastestdet": Case(
        onnx_file("FastestDet"),
        images.of(images.any_photos, Pixels(352, 352, "BGR", std=255)),
        400,
        Detection(boxes.fastestdet),
    ),
    "ultraface": face_detector(
        onnx_file("ultraface_RFB_320"), Pixels(320, 240, "RGB", 127, 128), Detection(boxes.ultraface)
    ),
    "yunet": face_detector(onnx_file("yunet_n_dynamic"), Pixels(320, 320, "BGR"), Detection(boxes.yunet)),
    "retinaface": face_detector(checkpoint("retinaface/mnet.25"), Pixels(320, 320), Detection(boxes.retinaface)),
    "selfie": Case(onnx_file("selfie_segmentation"), images.of(images.with_people, images.SELFIE), 200, Mask(0.5)),
    "ocr_detection": Case(onnx_file("en_PP-OCRv3_det_infer"), images.of(images.pages, OCR), 80, Mask(0.3)),
    "super_resolution": Case(
        onnx_file("super_resolution"), images.of(images.any_photos, Pixels(224, 224, "L", std=255)), 32, Picture(), 48
    ),
    "carn": Case(checkpoint("carn/CARN-Mobile_2x"), images.of(images.details, Pixels(64, 64, std=255)), 48, Picture()),
    "lapsrn": Case(
        checkpoint("lapsrn/LapSRN_2x"), images.of(images.details, Pixels(64, 64, "L", std=255)), 48, Picture()
    ),
    "mtcnn_1": face_detector(checkpoint("mtcnn/det1"), Pixels(96, 96, "BGR", 127.5, 128), Task()),
    "mtcnn_4": Case(checkpoint("mtcnn/det4"), images.landmark_patches, 400),
    "mosaic": Case(onnx_file("mosaic_nc8_zeropad_128x128"), images.of(images.any_photos, Pixels(128, 128)), 64),
    "vit_tracker": Case(onnx_file("vitTracker"), images.tracked, 150),
    "basic_pitch": Case(onnx_file("basic_pitch"), sounds.music, 32, calibration=48),
    "dtln": Case(onnx_file("dtln_1"), sounds.spectra, 800),
    "silero_vad": Case(onnx_file("silero_vad"), sounds.voice_chunks, 200),
}
CASES = HUB_CASES | DATA_CASES
