"""Times qfuse in turns with its peers, each at its best, and prints Markdown tables."""

import argparse
import os
import sys
from pathlib import Path

import concat_part
import files_part
import fusions_part
import mxnet_part
import networks
import onnx_part
import overheads_part
import photos
import report
import transformers_part
from engines import stop_usage_reports
from transformer_rows import ROWS

PARTS = {
    "onnx": onnx_part.run,
    "transformers": transformers_part.run,
    "files": files_part.run,
    "overheads": overheads_part.run,
    "mxnet": mxnet_part.run,
    "concat": concat_part.run,
    "fusions": fusions_part.run,
}
TEST_MODELS = networks.ROOT.parent / "shared" / "data" / "onnx"
PART_OF_MODEL = (
    dict.fromkeys(networks.NETWORKS, "onnx")
    | dict.fromkeys(ROWS, "transformers")
    | dict.fromkeys(mxnet_part.NETWORKS, "mxnet")
)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    build = Path(os.environ.get("QFUSE_BUILD", "build"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, help="the tables; without it, all, or those of the rows")
    parser.add_argument("--models", nargs="+", choices=PART_OF_MODEL, help="the rows; without it, all")
    parser.add_argument("--folder", type=Path, default=TEST_MODELS, help="the ONNX models of the part 'files'")
    parser.add_argument("--files", nargs="+", metavar="WORD", help="only those with one of these in their names")
    parser.add_argument("--threads", type=positive, default=2, help="for each engine")
    parser.add_argument("--batch", type=positive, default=1, help="images in a run of an ONNX network")
    parser.add_argument("--batches", type=positive, nargs="+", default=[1, 64], help="the same for MXNet checkpoints")
    parser.add_argument("--rounds", type=positive, default=5, help="turns for each set-up")
    parser.add_argument("--turn", type=float, default=0.2, help="seconds timed in a turn")
    parser.add_argument("--limit", type=float, default=20, help="seconds for all rounds, where a run takes seconds")
    parser.add_argument("--calib", type=Path, help="a folder of photos to use instead of scikit-image's")
    parser.add_argument("--peers-only", action="store_true", help="leave out qfuse and its files")
    parser.add_argument("--qfuse", type=Path, default=build / "qfuse", help="the command, which measures the peak")
    parser.add_argument("--exports", type=Path, default=build / "networks", help="where exported networks are kept")
    parser.add_argument("--cache", type=Path, default=build / "benchmark", help="where quantized files are kept")
    options = parser.parse_args()
    has_rows = dict.fromkeys(PART_OF_MODEL[name] for name in options.models or PART_OF_MODEL)
    asked_for = [*(has_rows if options.models else ()), *(["files"] if options.files else ())]
    need_data = ("transformers", "files") if options.folder == TEST_MODELS else ("transformers",)
    possible = [part for part in PARTS if part not in need_data or TEST_MODELS.is_dir()]
    options.parts = options.parts or asked_for or possible
    options.models = options.models or list(PART_OF_MODEL)
    if empty := {part for part in options.parts if part in PART_OF_MODEL.values()} - has_rows.keys():
        parser.error(f"--models has no network of the part {empty.pop()}")
    if "transformers" in options.parts and not TEST_MODELS.is_dir():
        parser.error(f"the part transformers needs the test data in {TEST_MODELS.parent}")
    return options


def main() -> None:
    options = parse_options()
    stop_usage_reports()
    options.cache.mkdir(parents=True, exist_ok=True)
    if {"onnx", "mxnet", "fusions"} & set(options.parts):
        options.calib = options.calib or photos.write_calibration_photos(options.cache / "photos")

    print(f"Median time of a run through Python over up to {options.rounds} rounds; {options.threads} threads.")
    print(report.machine())
    failed = False
    for part in options.parts:
        for section in PARTS[part](options):
            print(f"\n{section}", flush=True)
            failed |= section.failed
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
