"""Exports torchvision's and timm's networks to ONNX, with a dynamic batch and image size. Needs PyTorch.

A network whose trained weights the model hub doesn't give has seeded random ones. Each file says which it has, under
"weights" in its metadata.
"""

import argparse
import logging
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import timm
import torch
import torchvision

RANDOM = "random"


def settle_batch_norms(network: Any) -> None:
    """Gives batch norms varied parameters and true statistics, so that activations neither vanish nor explode."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.5, 1.0)
            torch.nn.init.normal_(module.bias, 0.1, 0.2)
            module.reset_running_stats()
            module.momentum = None  # A plain average over all passes.
    network.train()
    with torch.no_grad():
        for _ in range(2):
            # Like photos, and unlike white noise, these have both coarse and fine structure.
            coarse = torch.nn.functional.interpolate(torch.randn(4, 3, 7, 7), size=224, mode="bicubic")
            network(coarse + 0.3 * torch.randn_like(coarse))


def from_torchvision(name: str, **options: bool) -> tuple[Any, str]:
    network = torchvision.models.get_model(name, **options)
    settle_batch_norms(network)
    return network, RANDOM


def from_timm(name: str) -> tuple[Any, str]:
    try:
        return timm.create_model(name, pretrained=True), f"timm/{name}"
    except OSError:
        print(f"The hub does not give timm/{name}; using random weights", flush=True)
        network = timm.create_model(name)
        settle_batch_norms(network)
        return network, RANDOM


NETWORKS: dict[str, Callable[[], tuple[Any, str]]] = {
    "timm_resnet18": partial(from_timm, "resnet18.a1_in1k"),
    "timm_resnet50": partial(from_timm, "resnet50.a1_in1k"),
    "timm_resnet26d": partial(from_timm, "resnet26d.bt_in1k"),
    "timm_resnet50d": partial(from_timm, "resnet50d.ra2_in1k"),
    "timm_resnext50": partial(from_timm, "resnext50_32x4d.a1h_in1k"),
    "timm_mobilenetv2": partial(from_timm, "mobilenetv2_100.ra_in1k"),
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
    "torchvision_squeezenet1_0": partial(from_torchvision, "squeezenet1_0"),
    "torchvision_squeezenet1_1": partial(from_torchvision, "squeezenet1_1"),
}

DYNAMIC_AXES = {0: "batch", 2: "height", 3: "width"}
EXPORTERS: dict[str, dict[str, Any]] = {
    "torchscript": {"dynamo": False, "dynamic_axes": {"input": DYNAMIC_AXES, "logits": {0: "batch"}}},
    "dynamo": {"dynamo": True, "dynamic_shapes": (DYNAMIC_AXES,), "verbose": False},
}


def export(name: str, exporter: str, path: Path) -> None:
    torch.manual_seed(0)
    network, weights = NETWORKS[name]()
    example = torch.randn(2, 3, 224, 224)  # With one image, torch.export would fix the batch size.
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch, warnings.catch_warnings(action="ignore"):
        draft = Path(scratch, path.name)
        torch.onnx.export(
            network.eval(), (example,), draft, input_names=["input"], output_names=["logits"], **EXPORTERS[exporter]
        )
        model = onnx.load(draft)
        model.metadata_props.add(key="weights", value=weights)
        onnx.save(model, draft)
        draft.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True, help="the folder for NETWORK.EXPORTER.onnx")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=NETWORKS, metavar="NETWORK")
    parser.add_argument("--exporters", nargs="+", choices=EXPORTERS, default=EXPORTERS)
    options = parser.parse_args()

    logging.disable(logging.WARNING)  # torch.export logs a traceback for each size constraint it cannot simplify.
    options.output.mkdir(parents=True, exist_ok=True)
    for name in options.networks:
        for exporter in options.exporters:
            path = options.output / f"{name}.{exporter}.onnx"
            if not path.exists():
                print(f"Exporting {path}", flush=True)
                export(name, exporter, path)


if __name__ == "__main__":
    main()
