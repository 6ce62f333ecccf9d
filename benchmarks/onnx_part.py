"""ONNX networks on qfuse, ONNX Runtime and OpenVINO."""

import argparse
from collections.abc import Iterator

import report
from comparison import Comparison
from engines import OnnxRuntime, OpenVino
from networks import IMAGE_SIZE, NETWORKS, has_random_weights, load_photos
from quantizers import QFUSE
from setups import REFERENCE, SETUPS


def run(options: argparse.Namespace) -> Iterator[report.Section]:
    calibration = load_photos(options.calib)
    setups = [setup for setup in SETUPS if setup.suits_this_cpu()]
    if options.peers_only:
        setups = [setup for setup in setups if setup.quantizer != QFUSE]
    results = []
    for network in (NETWORKS[name] for name in options.models if name in NETWORKS):
        model = network.float_file(options.exports)
        title = network.title + (" (random weights)" if has_random_weights(model) else "")
        comparison = Comparison(title, model, calibration, options.cache, options)
        results.append(comparison.run(setups, REFERENCE, options.batch))
    conditions = (
        f"Batch {options.batch}, {IMAGE_SIZE}x{IMAGE_SIZE} float input; "
        f"{report.releases('onnxruntime', 'openvino', 'nncf')}."
    )
    yield report.comparison("ONNX networks", conditions, results, setups, (OnnxRuntime, OpenVino), REFERENCE)
