import subprocess
import sys
from pathlib import Path

import onnx

import photos

DEMO = Path(__file__).resolve().parents[2] / "examples" / "demo.py"


def run_demo(*arguments):
    return subprocess.run([sys.executable, DEMO, *arguments], capture_output=True, text=True, timeout=600)


def test_the_demo_quantizes_a_resnet_that_then_recognizes_a_cat(qfuse_command, pretrained, tmp_path):
    pretrained("timm/resnet18.a1_in1k")

    demo = run_demo("--qfuse", qfuse_command, "--output", tmp_path)

    assert demo.returncode == 0, demo.stderr
    quantizing, classifying = demo.stdout.split("$ qfuse run")
    assert "dB" in quantizing
    assert "speed" in quantizing.lower()
    assert any(breed in classifying for breed in ("tabby", "tiger cat", "Egyptian cat"))
    assert quantizing.count("\nPassed") == 1
    assert "<svg" in (tmp_path / "report.html").read_text()
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(tmp_path / "model.int8.onnx").graph.node}


def test_the_demo_names_a_missing_command(tmp_path):
    demo = run_demo("--qfuse", tmp_path / "absent", "--output", tmp_path)

    assert demo.returncode == 2
    assert "absent" in demo.stderr


def test_the_calibration_photos_differ_from_each_other_but_not_between_runs(tmp_path):
    first, second = (
        [path.read_bytes() for path in sorted(photos.write_calibration_photos(tmp_path / name, views=2).iterdir())]
        for name in ("first", "second")
    )

    assert first == second
    assert len(set(first)) == 2 * len(photos.CALIBRATION_PHOTOS)
