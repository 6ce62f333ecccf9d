"""The main job from end to end: quantizes a pretrained ResNet-18 on real photos, then classifies one."""

import argparse
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import photos
import pretrained

MODEL = "timm/resnet18.a1_in1k"


def prepare(folder: Path) -> None:
    """Gathers what a user would bring: a model, photos to calibrate on, class names and a photo to classify."""
    print(f"Fetching {MODEL} and some photos into {folder}", flush=True)
    photos.write_calibration_photos(folder / "photos")
    shutil.copyfile(photos.packaged_photo("chelsea.png"), folder / "cat.png")
    shutil.copyfile(pretrained.onnx_file(MODEL), folder / "model.onnx")
    (folder / "labels.txt").write_text("".join(f"{name}\n" for name in pretrained.imagenet_classes()))


def show_and_run(qfuse: Path, folder: Path, arguments: str) -> None:
    print(f"\n$ qfuse {arguments}", flush=True)
    if status := subprocess.run([qfuse, *shlex.split(arguments)], cwd=folder, check=False).returncode:
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qfuse", default="qfuse", help="the command to run (default: the one on PATH)")
    parser.add_argument("--output", type=Path, default=Path("demo"), help="the folder to work in")
    options = parser.parse_args()
    command = shutil.which(options.qfuse)
    if command is None:
        parser.error(f"there is no command {options.qfuse}")
    qfuse = Path(command).absolute()

    try:
        prepare(options.output)
    except OSError as error:
        sys.exit(f"Could not prepare the demo, which needs huggingface.co the first time: {error}")
    quantize = "quantize model.onnx --calib photos --preprocess imagenet -o model.int8.onnx --report report.html"
    show_and_run(qfuse, options.output, quantize)
    show_and_run(qfuse, options.output, "run model.int8.onnx cat.png --labels labels.txt")
    print(f"\nOpen {options.output / 'report.html'} in a browser to see the full report.")


if __name__ == "__main__":
    main()
