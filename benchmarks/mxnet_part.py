"""MXNet checkpoints on qfuse and on MXNet, which both start from the same float checkpoint."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import mxnet_jobs
import report
from comparison import Comparison
from engines import Floats, Mxnet, Qfuse
from gluon_networks import MOBILENET, RESNET, SSD_MOBILENET, SSD_VGG
from mxnet_environment import mxnet_python
from quantizers import Quantizer
from setups import OURS, Setup
from worker import Worker

NETWORKS = {"resnet50v1": RESNET, "mobilenet": MOBILENET, "ssd-mobilenet": SSD_MOBILENET, "ssd-vgg": SSD_VGG}


def quantize_with_mxnet(model: Path, photos: Floats, output: Path) -> None:
    with Worker(mxnet_python()) as worker:
        worker.keep(mxnet_jobs.quantize, model, photos, output)


MXNET = Quantizer("mxnet", quantize_with_mxnet, lambda: str(mxnet_python()), "-symbol.json")
REFERENCE = Setup(Mxnet, "fused f32")
SETUPS = (OURS, Setup(Qfuse, "MXNet's INT8", MXNET), Setup(Mxnet, "fused INT8", MXNET), REFERENCE)


def run(options: argparse.Namespace) -> Iterator[report.Section]:
    """Large batches are slow, so after the smallest only MXNet's fastest set-up goes on against qfuse."""
    entries = []
    for network in (NETWORKS[name] for name in options.models if name in NETWORKS):
        model = network.checkpoint(options.cache)
        title = f"{network.title} (random weights)"
        comparison = Comparison(title, model, network.photos(options.calib), model.parent, options)
        entries.append((comparison, [setup for setup in SETUPS if setup.engine == Mxnet or not options.peers_only]))
    for batch in sorted(options.batches):
        results = [comparison.run(setups, REFERENCE, batch) for comparison, setups in entries]
        conditions = "From a float NumPy batch to NumPy outputs; MXNet 1.9.1, with a static executor."
        yield report.comparison(f"MXNet checkpoints, batch {batch}", conditions, results, SETUPS, (Mxnet,), REFERENCE)
        for (_, setups), result in zip(entries, results, strict=True):
            setups[:] = [setup for setup in setups if setup in (OURS, result.fastest(Mxnet))]
