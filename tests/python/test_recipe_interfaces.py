"""The quantizer's options reach it alike from the command and from Python."""

import json
import math

import pytest

import qfuse
from cli_project import Project
from onnx_builder import decibels

QUANTIZE = "quantize model.onnx --tolerance inf -o int8.onnx"


@pytest.fixture
def project(cli, tmp_path):
    return Project(cli, tmp_path)


def quantize_in_python(project, samples, **options):
    int8 = qfuse.quantize(project / "model.onnx", samples, tolerance=math.inf, **options)
    int8.save(project / "python.onnx")
    return int8.report, (project / "python.onnx").read_bytes()


def test_each_choice_gives_its_own_file(project):
    choices = {
        "": {},
        "--calibration minmax": {"calibration": "minmax"},
        "--calibration entropy": {"calibration": "entropy"},
        "--calibration percentile --percentile 95": {"calibration": "percentile", "percentile": 95},
        "--calibration percentile --percentile 90": {"calibration": "percentile", "percentile": 90},
        "--calibration none": {"calibration": "none"},
        "--granularity tensor": {"granularity": "tensor"},
        "--portable": {"portable": True},
        "--keep-float-op Conv": {"keep_float_ops": "Conv"},
        "--keep-float scores": {"keep_float": "scores"},
        "--keep-float scores --mode full": {"keep_float": "scores", "mode": "full"},
    }
    files = set()
    for flags, options in choices.items():
        project.call(f"{QUANTIZE} --calib stack.npy {flags}")
        _, file = quantize_in_python(project, project.stack, **options)
        assert (project / "int8.onnx").read_bytes() == file, flags
        assert file not in files, flags
        files.add(file)


def test_no_samples(project):
    text = project.call(f"{QUANTIZE} --calibration none").stdout
    assert "without calibration" in text
    assert not any(part in text for part in ("Time", "Error against", "nan"))
    assert decibels(project.logits("int8.onnx"), project.logits()) > 20
    report = project.json(f"{QUANTIZE} --calibration none")
    assert (report["outputs"], report["float_ms"], report["speedup"]) == ([], None, None)

    report, _ = quantize_in_python(project, None, calibration="none")
    assert (report.int8_ms, report.speedup) == (None, None)
    assert "as fast" not in repr(report)
    with pytest.raises(qfuse.Error, match="sample"):
        quantize_in_python(project, None)


def test_reported_ranges_can_be_given_back(project):
    report = project.json(f"{QUANTIZE} --calib stack.npy --calibration minmax --granularity tensor")
    assert report["ranges"]["x"][0] == pytest.approx(project.stack.min(), rel=0.05)
    (project / "report.json").write_text(json.dumps(report))
    (project / "ranges.json").write_text(json.dumps(report["ranges"], indent=1), "utf-8-sig", newline="\r\n")
    python, file = quantize_in_python(project, None, ranges=report["ranges"])
    assert python.ranges["x"] == pytest.approx(report["ranges"]["x"])
    for name in ("report.json", "ranges.json"):
        project.call(f"{QUANTIZE} --ranges {name}")
        assert (project / "int8.onnx").read_bytes() == file
    assert decibels(project.logits("int8.onnx"), project.logits()) > 20


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"x": [0, 1', "ranges.json: it is not a JSON object"),
        ("[0, 1]", "ranges.json: it is not a JSON object"),
        ('{"x": [0, "1"]}', "'x' is not two numbers"),
        ('{"x": [1, -1]}', "'x'"),
        ('{"x": [0, 1e300]}', "'x'"),
        ('{"absent": [0, 1]}', "'absent'"),
    ],
)
def test_bad_files_of_ranges(project, text, cause):
    (project / "ranges.json").write_text(text)
    assert cause in project.error(f"{QUANTIZE} --calib stack.npy --ranges ranges.json")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"calibration": "naive"}, "'naive' is not one of"),
        ({"percentile": 99}, "needs calibration='percentile'"),
        ({"calibration": "percentile", "percentile": 101}, "101"),
        ({"ranges": {"x": 3}}, "'x' is not two numbers"),
        ({"ranges": "ranges.json"}, "cannot be str"),
    ],
)
def test_bad_keywords(project, options, cause):
    with pytest.raises(qfuse.Error, match=cause):
        quantize_in_python(project, project.stack, **options)
