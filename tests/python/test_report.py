"""The quantizer's report in the terminal, as JSON and as a page, and the user's own metric."""

import dataclasses
import json
import math
import pickle
import re
import signal
from html.parser import HTMLParser

import numpy as np
import pytest

import qfuse
from cli_project import Project, refuse_constant
from onnx_builder import Builder, decibels

QUANTIZE = "quantize model.onnx --calib stack.npy -o int8.onnx"


@pytest.fixture
def project(cli, tmp_path):
    return Project(cli, tmp_path)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.pieces = [], []
        self.feed(path.read_text("utf-8"))
        self.text = " ".join(self.pieces)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.lasttag != "style":
            self.pieces.append(data)

    def assert_stands_alone(self):
        assert not {tag for tag, _ in self.tags} & {"script", "link", "img", "iframe", "a", "object"}
        for _, attributes in self.tags:
            assert not any(name.startswith("on") or name in ("src", "href") for name in attributes)
            assert not re.search(r"\b(nan|inf)\b", str(attributes))

    def points(self):
        """The chart's, as (x, y, kind) with y growing downwards."""
        placed = [attributes for tag, attributes in self.tags if tag == "svg" and "x" in attributes]
        return [(float(point["x"][:-1]), float(point["y"][:-1]), point["class"]) for point in placed]


def test_the_page(project):
    report = project.json(f"{QUANTIZE} --keep-float second --report report.html")
    page = Page(project / "report.html")
    page.assert_stands_alone()
    parts = ["Passed", "Speed", "Size", "Error against float", "Samples", "against its time", "What stayed float"]
    places = [page.text.index(part) for part in [*parts, "Ranges of the worst layers"]]
    assert places == sorted(places)
    assert f"{report['outputs'][0]['snr_db']:.1f} dB" in page.text
    assert report["float_layers"][0]["reason"] in page.text

    layers = report["layers"]
    assert [layer["node"] for layer in layers] == ["first", "second", "third", "scores"]
    assert all(layer["float_ms"] > 0 and layer["int8_ms"] > 0 for layer in layers)
    measured = [layer for layer in layers if layer["error"] is not None]
    points = sorted(page.points(), key=lambda point: point[1])
    measured.sort(key=lambda layer: -layer["error"])
    assert len(points) == len(measured) >= 3
    times = np.log([layer["float_ms"] for layer in measured])
    assert np.corrcoef([x for x, _, _ in points], times)[0, 1] > 0.999


def test_the_command_and_python_write_the_same_json(project):
    printed = project.call(f"{QUANTIZE} --json --report report.json").stdout
    assert (project / "report.json").read_text() == printed
    with_report = (project / "int8.onnx").read_bytes()
    project.call(QUANTIZE)
    assert (project / "int8.onnx").read_bytes() == with_report

    report = qfuse.quantize(project / "model.onnx", project.stack).report
    copy = pickle.loads(pickle.dumps(report))
    assert copy == report
    copy.save(project / "python.json")
    ours, theirs = (
        json.loads(text, parse_constant=refuse_constant) for text in (printed, (project / "python.json").read_text())
    )
    assert list(ours) == list(theirs)
    assert all(ours[key] == theirs[key] for key in ("outputs", "inputs", "ranges", "float_confidence"))
    assert json.loads(json.dumps(dataclasses.asdict(report))).items() <= theirs.items()
    report.save(str(project / "python.html"))
    assert report.verdict.detail in Page(project / "python.html").text
    for path, cause in (
        (project / "report.txt", ".html or a .json"),
        (project / "no/a.html", "cannot write"),
        (3, "path"),
    ):
        with pytest.raises(qfuse.Error, match=cause):
            report.save(path)


def test_the_report_s_path_is_checked_first(project):
    (project / "link.html").symlink_to("int8.onnx")
    (project / "model.json").symlink_to("model.onnx")
    for path, cause in {
        "nowhere/report.html": "cannot write nowhere/report.html",
        "report.pdf": ".html or a .json",
        "model.json": "is the input model",
        "./int8.onnx": "where the INT8 model goes",
        "link.html": "where the INT8 model goes",
    }.items():
        assert cause in project.error(f"quantize model.onnx --calib absent -o int8.onnx --report {path}")
    project.error(f"{QUANTIZE} --tolerance 1e-9 --report report.html")
    assert not (project / "report.html").exists()


def test_the_verdict_comes_first(project):
    def verdict(line):
        text = project.call(f"{line} --report report.json").stdout
        report = json.loads((project / "report.json").read_text())
        assert text.startswith(f"{report['verdict']['headline']}. {report['verdict']['detail']}\n")
        assert ("INT8 is not faster" in text) == ((report["speedup"] or 2) < 1.05)
        return report["verdict"]["status"], report["verdict"]["detail"]

    g = Builder()
    (project / "model.onnx").write_bytes(g.model(g.conv(g.input(["batch", 3, 16, 16]), 3, 8, name="only")))
    (project / "coarse.json").write_text('{"x": [-300, 300]}')
    assert verdict(QUANTIZE)[0] == verdict(f"{QUANTIZE} --tolerance inf")[0] == "passed"
    for tolerance in ("50", "inf"):
        status, detail = verdict(f"{QUANTIZE} --ranges coarse.json --tolerance {tolerance}")
        assert status == "past_limits"
        assert f"only because the tolerance is {tolerance}." in detail
    unchecked = "quantize model.onnx --calibration none -o int8.onnx"
    assert verdict(unchecked)[0] == "unchecked"
    project.call(f"{unchecked} --report report.html")
    Page(project / "report.html").assert_stands_alone()


def test_long_lists_are_short_in_the_terminal(project):
    g = Builder()
    x = g.input(["batch", 3, 16, 16])
    heads = [g.conv(x, 3, 4, name=f"{'kept' if i % 2 else 'head'}{i}") for i in range(30)]
    (project / "model.onnx").write_bytes(g.model(*heads))
    call = f"{QUANTIZE} --keep-float 'kept*' --report report.html"
    worst = min(project.json(call)["outputs"], key=lambda error: error["snr_db"] or math.inf)
    text = project.call(call).stdout
    assert len(text.splitlines()) < 35
    assert all(part in text for part in (worst["name"], "and 24 more", "and 9 more"))
    assert all(head in Page(project / "report.html").pieces for head in heads)
    assert len(repr(qfuse.quantize(project / "model.onnx", project.stack, keep_float="kept*").report).splitlines()) < 20


def test_names_stay_text(project):
    name = "</title></code></svg><script>alert('{}')</script><img src=x onerror=\"y\">&amp;\u202e\x1b??"
    g = Builder()
    x = g.Relu(g.conv(g.input(["batch", 3, 16, 16], name=f"in{name}"), 3, 8, name=f"a{name}"))
    x = g.conv(g.conv(x, 8, 8, name=f"b{name}"), 8, 8, name="long" * 5000)
    (project / "<b>.onnx").write_bytes(g.model(x).replace(b"\x1b??", b"\x1b\xff\xfe"))
    text = project.call(
        "quantize '<b>.onnx' --calib stack.npy --keep-float 'b*' -o int8.onnx --report report.html"
    ).stdout
    assert text.replace("\n", "").isprintable()
    report = qfuse.quantize(project / "<b>.onnx", project.stack, keep_float="b*").report
    assert report.inputs[0].name == f"in{name}".replace("??", "\udcff\udcfe")
    assert (
        repr(qfuse.quantize(project / "<b>.onnx", 255 * (project.stack + 2) / 4).report).replace("\n", "").isprintable()
    )
    report.save(project / "python.html")
    for page in (Page(project / "report.html"), Page(project / "python.html")):
        page.assert_stands_alone()
        assert "<b>.onnx" in page.text
        assert all(start + name[:-4] + r"\xe2\x80\xae\x1b\xff\xfe" in page.pieces for start in ("in", "a", "b"))


def test_the_metric_decides(project):
    model = qfuse.load(project / "model.onnx")
    expected, seen = project.logits(), []

    def closeness(candidate):
        seen.append(candidate)
        return np.float32(min(decibels(candidate.run(project.stack)["scores_out"], expected), 100))

    loose = qfuse.quantize(model, project.stack, metric=closeness, tolerance=90)
    assert [any(step.dtype == "int8" for step in seen[i].plan(project.stack)) for i in (0, -1)] == [False, True]
    assert dataclasses.astuple(loose.report.metric) == pytest.approx((100, closeness(loose), 10))
    assert loose.report.int8_share == pytest.approx(1)
    assert "Your metric went from 100 to" in loose.report.verdict.detail
    assert loose.report.verdict.status == "past_limits"

    def dislikes_first(candidate):
        return 0 if any("first" in step.nodes and step.dtype == "int8" for step in candidate.plan(project.stack)) else 1

    report = qfuse.quantize(model, project.stack, metric=dislikes_first).report
    assert "first" in [layer.node for layer in report.float_layers]
    assert report.metric.int8_score == 1


@pytest.mark.parametrize(
    ("scores", "cause"),
    [
        ([math.nan], "gave nan for the float model"),
        ([1, math.inf], "gave inf for an INT8 model"),
        ([None], "one number, not NoneType"),
        (["0.5"], "one number, not str"),
        ([np.ones(2)], "one number, not ndarray"),
    ],
)
def test_a_score_that_is_no_number(project, scores, cause):
    scores = iter(scores)
    with pytest.raises(qfuse.Error, match=cause):
        qfuse.quantize(project / "model.onnx", project.stack, metric=lambda _: next(scores))


def test_exceptions_pass_through_the_metric(project):
    def quantize(metric):
        qfuse.quantize(project / "model.onnx", project.stack, metric=metric)

    with pytest.raises(ZeroDivisionError):
        quantize(lambda _: 1 / 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts out ignoring it.
    with pytest.raises(KeyboardInterrupt):
        quantize(lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(qfuse.Error, match="cannot be str"):
        quantize("top1")
