"""Exports networks of torchvision, timm and transformers to ONNX, with dynamic sizes where possible. Needs PyTorch.

A network whose trained weights the model hub doesn't give has seeded random ones. Each file says which it has, under
"weights" in its metadata.
"""

import argparse
import logging
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
import timm
import torch
import torchvision
import transformers

from export_transformers import SOLE_EXPORTERS, TRANSFORMERS
from exporting import BATCH, EXPORTERS, IMAGES, RANDOM, Axes, Call, Network, export, noise


def settle_batch_norms(network: Any, gain: float = 1) -> None:
    """Gives batch norms varied parameters and true statistics, so that activations neither vanish nor explode."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.5 * gain, gain)
            torch.nn.init.normal_(module.bias, 0.1, 0.2)
            module.reset_running_stats()
            module.momentum = None  # A plain average over all passes.
    network.train()
    with torch.no_grad():
        for _ in range(2):
            # Like photos, and unlike white noise, these have both coarse and fine structure.
            coarse = torch.nn.functional.interpolate(torch.randn(4, 3, 7, 7), size=224, mode="bicubic")
            network(coarse + 0.3 * torch.randn_like(coarse))


def from_torchvision(name: str, **options: bool) -> Network:
    network = torchvision.models.get_model(name, **options)
    settle_batch_norms(network)
    return Network(network, RANDOM)


def from_timm(name: str) -> Network:
    try:
        return Network(timm.create_model(name, pretrained=True), f"timm/{name}")
    except OSError:
        print(f"The hub does not give timm/{name}; using random weights", flush=True)
        network = timm.create_model(name)
        settle_batch_norms(network)
        return Network(network, RANDOM)


def timm_family(name: str, axes: Axes = IMAGES, gain: float = 1) -> Network:
    network = timm.create_model(name)
    # Residual branches start scaled to nothing and biases at zero, which would hide a wrong result.
    for parameter in network.parameters():
        if parameter.numel() == 1 or parameter.min() == parameter.max():
            torch.nn.init.normal_(parameter, 0.1 if parameter.abs().max() < 0.01 else parameter.mean().item(), 0.1)
    settle_batch_norms(network, gain)
    return Network(network, RANDOM, noise(axes=axes))


def from_transformers(name: str, kind: str, example: tuple[int, ...], axes: Axes, **outputs: Axes) -> Network:
    def forward(model: Any, x: Any) -> tuple[Any, ...]:
        result = model(x)
        return tuple(result[output] for output in outputs)

    model = getattr(transformers, kind).from_pretrained(name)
    if kind == "WhisperModel":
        model = model.get_encoder()
    return Network(Call(model, forward), name, noise(example, axes), outputs)


NETWORKS: dict[str, Callable[[], Network]] = {
    "timm_resnet18": partial(from_timm, "resnet18.a1_in1k"),
    "timm_resnet50": partial(from_timm, "resnet50.a1_in1k"),
    "timm_resnet26d": partial(from_timm, "resnet26d.bt_in1k"),
    "timm_resnet50d": partial(from_timm, "resnet50d.ra2_in1k"),
    "timm_resnext50": partial(from_timm, "resnext50_32x4d.a1h_in1k"),
    "timm_mobilenetv2": partial(from_timm, "mobilenetv2_100.ra_in1k"),
    "timm_mobilenetv3_large": partial(from_timm, "mobilenetv3_large_100.ra_in1k"),
    "timm_mobilenetv3_small": partial(from_timm, "mobilenetv3_small_100.lamb_in1k"),
    "timm_efficientnet_b0": partial(from_timm, "efficientnet_b0.ra_in1k"),
    "timm_convnext_atto": partial(from_timm, "convnext_atto.d2_in1k"),
    "timm_convnext_tiny": partial(from_timm, "convnext_tiny.fb_in1k"),
    "timm_mnasnet": partial(from_timm, "mnasnet_100.rmsp_in1k"),
    "torchvision_resnet18": partial(from_torchvision, "resnet18"),
    "torchvision_resnet50": partial(from_torchvision, "resnet50"),
    "torchvision_resnext50": partial(from_torchvision, "resnext50_32x4d"),
    "torchvision_wide_resnet50": partial(from_torchvision, "wide_resnet50_2"),
    "torchvision_mobilenetv2": partial(from_torchvision, "mobilenet_v2"),
    "torchvision_mnasnet": partial(from_torchvision, "mnasnet1_0"),
    # transform_input is what the trained GoogLeNet uses.
    "torchvision_googlenet": partial(
        from_torchvision, "googlenet", aux_logits=False, init_weights=True, transform_input=True
    ),
    "torchvision_shufflenetv2": partial(from_torchvision, "shufflenet_v2_x1_0"),
    "torchvision_densenet121": partial(from_torchvision, "densenet121"),
    "torchvision_squeezenet1_0": partial(from_torchvision, "squeezenet1_0"),
    "torchvision_squeezenet1_1": partial(from_torchvision, "squeezenet1_1"),
    "detr": partial(
        from_transformers,
        "facebook/detr-resnet-50",
        "DetrForObjectDetection",
        (2, 3, 224, 256),
        IMAGES,
        logits=BATCH,
        pred_boxes=BATCH,
    ),
    "whisper_encoder": partial(
        from_transformers, "openai/whisper-tiny", "WhisperModel", (2, 80, 3000), BATCH, last_hidden_state=BATCH
    ),
    "wav2vec2": partial(
        from_transformers,
        "facebook/wav2vec2-base-960h",
        "Wav2Vec2ForCTC",
        (2, 8000),
        {0: "batch", 1: "samples"},
        logits={0: "batch", 1: "frames"},
    ),
    "timm_vit": partial(timm_family, "vit_tiny_patch16_224", BATCH),
    "timm_swin": partial(timm_family, "swin_tiny_patch4_window7_224", BATCH),
    "timm_convnext": partial(timm_family, "convnextv2_atto"),
    "timm_efficientnet": partial(timm_family, "tf_efficientnet_b0"),
    "timm_mobilenetv3": partial(timm_family, "mobilenetv3_small_100"),
    "timm_regnet": partial(timm_family, "regnety_002"),
    "timm_densenet": partial(timm_family, "densenet121"),
    "timm_mobilevit": partial(timm_family, "mobilevit_xxs", BATCH),
    "timm_poolformer": partial(timm_family, "poolformer_s12"),
    "timm_mixer": partial(timm_family, "mixer_s32_224", BATCH),
    # With more gain its attention is so sharp that rounding decides the result.
    "timm_levit": partial(timm_family, "levit_128s", BATCH, gain=0.4),
    "timm_ghostnet": partial(timm_family, "ghostnet_050"),
    "timm_nfnet": partial(timm_family, "nf_regnet_b0"),
    **TRANSFORMERS,
}

# These are published as ONNX: the repository, and the file in it.
DOWNLOADS = {"piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")}


def download(name: str, draft: Path) -> None:
    shutil.copyfile(huggingface_hub.hf_hub_download(*DOWNLOADS[name]), draft)


def main() -> None:
    names = [*NETWORKS, *DOWNLOADS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True, help="the folder for NETWORK.EXPORTER.onnx")
    parser.add_argument("--networks", nargs="+", default=["*"], metavar="PATTERN", help=", ".join(names))
    parser.add_argument("--exporters", nargs="+", choices=EXPORTERS, default=EXPORTERS)
    options = parser.parse_args()

    chosen = {pattern: [name for name in names if fnmatch(name, pattern)] for pattern in options.networks}
    if unknown := [pattern for pattern, matches in chosen.items() if not matches]:
        parser.error(f"no network is called {', '.join(unknown)}")
    makers: dict[str, Callable[[Path], None]] = {}
    for name in (name for matches in chosen.values() for name in matches):
        if name in DOWNLOADS:
            makers[f"{name}.onnx"] = partial(download, name)
            continue
        for exporter in options.exporters:
            if SOLE_EXPORTERS.get(name, exporter) == exporter:
                makers[f"{name}.{exporter}.onnx"] = partial(export, NETWORKS[name], exporter)

    logging.disable(logging.WARNING)  # torch.export logs a traceback for each size constraint it cannot simplify.
    options.output.mkdir(parents=True, exist_ok=True)
    failures = []
    for file, make in makers.items():
        if (path := options.output / file).exists():
            continue
        print(f"Making {path}", flush=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch, warnings.catch_warnings(action="ignore"):
            try:
                make(draft := Path(scratch, file))
                draft.replace(path)
            except (OSError, RuntimeError) as error:
                failures.append(f"{file}: {error}")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
