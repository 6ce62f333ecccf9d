"""The qfuse command."""

import contextlib
import os
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import qfuse
from cli_project import CLASSES, IMAGE_OPTIONS, QUANTIZE, Project, classifier
from onnx_builder import Builder, decibels


@pytest.fixture
def project(cli, tmp_path):
    return Project(cli, tmp_path)


def test_version_and_help(project):
    assert project.call("--version").stdout == f"qfuse {qfuse.__version__}\n"
    for command in ("quantize", "run", "bench", "eval", "inspect", "convert"):
        assert command in project.call("--help").stdout
        text = project.call(f"{command} --help").stdout
        assert all(name in text for name in qfuse.fusions())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "a command is needed"),
        ("quantise model.onnx", "quantise"),
        ("quantize model.onnx -o out.onnx", "--calib"),
        (f"{QUANTIZE} --tolerance nan", "--tolerance"),
        (f"{QUANTIZE} --tolerance -1", "--tolerance"),
        (f"{QUANTIZE} --calibration naive", "'naive' is not one of: mse, minmax, entropy, percentile, none"),
        (f"{QUANTIZE} --mode fast", "'fast' is not one of: smart, full"),
        (f"{QUANTIZE} --granularity row", "'row' is not one of: channel, tensor"),
        (f"{QUANTIZE} --percentile 99", "needs --calibration percentile"),
        ("quantize model.onnx --calib stack.npy --output int8.onnx", "use -o int8.onnx"),
        ("run model.onnx stack.npy --output out.npz", "use -o out.npz"),
        ("convert model.onnx", "-o is required"),
        ("bench model.onnx --precision f16", "'f16' is not one of: f32, bf16"),
        ("run model.onnx", "INPUT"),
        ("bench model.onnx --threads 0", "--threads"),
        ("bench model.onnx --shape x=1,three", "'three'"),
        ("inspect model.onnx --disable nonsense", "nonsense"),
        ("inspect model.onnx --unknown", "--unknown"),
    ],
)
def test_wrong_calls(project, line, cause):
    assert cause in project.error(line, status=2)


def test_bad_models(project):
    (project / "cut.onnx").write_bytes(classifier()[:1000])
    assert "absent.onnx: No such file" in project.error("inspect absent.onnx --json")
    assert "photos: it is a folder" in project.error("bench photos")
    assert "cut.onnx: " in project.error("run cut.onnx stack.npy")


def test_quantize(project):
    result = project.call(QUANTIZE)
    for part in ("Wrote int8.onnx", "of the multiply-adds", "held-back", "scores_out", "Size", "speed-up", "Samples"):
        assert part in result.stdout
    assert 0 < len(result.stderr.splitlines()) < 30
    assert "\x1b" not in result.stderr
    onnx.checker.check_model(project / "int8.onnx", full_check=True)
    assert decibels(project.logits("int8.onnx"), project.logits()) > 20

    first = (project / "int8.onnx").read_bytes()
    report = project.json(QUANTIZE)
    assert (project / "int8.onnx").read_bytes() == first
    assert report["int8_share"] > 0.9
    assert (report["float_bytes"], report["int8_bytes"]) == (len(classifier()), len(first))


def test_quantize_options(project):
    options = "--tolerance inf --keep-float first --keep-float 'th*' --validate stack.npy --threads 1"
    report = project.json(f"{QUANTIZE} {options}")
    assert {"first", "third"} <= {layer["node"] for layer in report["float_layers"]}
    assert (report["calibration_samples"], report["checked_samples"]) == (30, 30)


def test_the_file_keeps_its_preprocessing(project):
    project.call(QUANTIZE)
    assert project.json("inspect int8.onnx")["image_options"] == {"resize": "16x16", "mean": "0.5", "std": "0.25"}
    project.call("run int8.onnx photos -o stored.npy")
    assert decibels(np.load(project / "stored.npy"), project.logits("int8.onnx")) > 35
    project.call("run int8.onnx photos --pixel-range 1 -o given.npy")
    assert decibels(np.load(project / "given.npy"), project.logits("int8.onnx")) < 20
    assert project.json("bench int8.onnx --runs 1")["inputs"][0]["shape"] == [1, 3, 16, 16]


def test_a_failed_job_leaves_the_output_alone(project):
    (project / "int8.onnx").write_text("precious")
    before = sorted(project.folder.iterdir())
    project.error(f"{QUANTIZE} --tolerance 1e-9")
    (project / "photos/17.png").write_text("broken")
    assert "17.png" in project.error(QUANTIZE)
    assert "17.png" in project.error(f"run model.onnx photos {IMAGE_OPTIONS} -o int8.onnx")
    assert (project / "int8.onnx").read_text() == "precious"
    assert sorted(project.folder.iterdir()) == before


@pytest.mark.parametrize("job", ["quantize model.onnx --calib", "run model.onnx"])
def test_the_output_is_checked_first(project, job):
    (project / "link.onnx").symlink_to("model.onnx")
    assert "cannot write nowhere/out" in project.error(f"{job} absent -o nowhere/out")
    assert "is the input model" in project.error(f"{job} stack.npy -o link.onnx")
    assert "is an input" in project.error(f"{job} stack.npy -o ./stack.npy")
    assert (project / "model.onnx").read_bytes() == classifier()


def test_progress_is_redrawn_on_a_terminal(project):
    screen, terminal = os.openpty()
    project.call("bench model.onnx --shape 1,3,8,8 --runs 200", capture_output=False, stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    assert b"timing [====" in shown
    assert b"\n" not in shown
    assert shown.endswith(b"\r\x1b[K")


def test_run(project):
    logits = project.logits()
    (summary,) = project.json("run model.onnx stack.npy -o out.npz")["outputs"]
    assert decibels(np.load(project / "out.npz")["scores_out"], logits) > 80
    assert summary["shape"] == [30, CLASSES]
    expected = [logits.min(), logits.max(), logits.mean()]
    assert [summary["min"], summary["max"], summary["mean"]] == pytest.approx(expected, abs=1e-4)


def test_run_prints_the_top_classes(project):
    (project / "names.txt").write_text(
        "".join(f"kind {index}\n" for index in range(CLASSES)), "utf-8-sig", newline="\r\n"
    )
    predictions = project.json("run model.onnx stack.npy --labels names.txt --top 3")["predictions"]
    assert predictions[7]["source"] == "stack.npy[7]"
    for prediction, logits in zip(predictions, project.logits(), strict=True):
        best = np.argsort(-logits)[:3]
        assert [entry["name"] for entry in prediction["top"]] == [f"kind {index}" for index in best]
        scores = np.exp(logits[best]) / np.exp(logits).sum()
        assert [entry["score"] for entry in prediction["top"]] == pytest.approx(scores, abs=1e-4)
    assert "kind" in project.call("run model.onnx stack.npy --labels names.txt").stdout
    (project / "names.txt").write_text("cat\ndog\n")
    assert "names 2 classes" in project.error("run model.onnx stack.npy --labels names.txt")


def test_bench(project):
    result = project.json("bench --shape x=2,3,10,10 model.onnx --runs 7 --profile --threads 1")
    assert (result["runs"], result["threads"]) == (7, 1)
    assert result["macs"] == sum(step["macs"] for step in result["steps"]) == 2 * 16 * (100 * (27 + 144 + 16) + CLASSES)
    latency = result["latency_ms"]
    assert 0 < latency["min"] <= latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["max"]
    assert result["share_of_peak"] == pytest.approx(result["gmacs"] / result["peak_gmacs"])
    assert "Latency" in project.call("bench model.onnx --shape 1,3,8,8 --seconds 0.01 --profile").stdout
    assert "--shape x=N,3,N,N" in project.error("bench model.onnx")
    assert "no input 'y'" in project.error("bench model.onnx --shape y=1,3,8,8")


def test_eval_with_labels(project):
    ranking = np.argsort(-project.logits())
    labels = np.arange(30) % CLASSES
    expected = [np.mean(ranking[:, 0] == labels), np.mean((ranking[:, :5] == labels[:, None]).any(1))]

    def accuracy(options):
        result = project.json(f"eval model.onnx {IMAGE_OPTIONS} {options}")
        return pytest.approx([result["top1"], result["top5"]])

    assert "no labels" in project.error(f"eval model.onnx {IMAGE_OPTIONS} --data photos")
    lines = ["file\tclass", *(f"{index:02}.png\t{label}" for index, label in enumerate(labels))]
    (project / "list.tsv").write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    assert accuracy("--data photos --labels list.tsv") == expected

    for index, label in enumerate(labels):
        for folder in (f"numbers/{label}", f"sorted/{'abcdefgh'[label]}", f"named/n{9 - label}"):
            (project / folder).mkdir(parents=True, exist_ok=True)
            (project / folder / f"{index}.png").symlink_to(project / "photos" / f"{index:02}.png")
    (project / "names.txt").write_text("".join(f"n{9 - label} some thing\n" for label in range(CLASSES)))
    for data in ("numbers", "sorted", "named --classes names.txt"):
        assert accuracy(f"--data {data}") == expected


def test_eval_finds_where_two_models_part(project):
    same = project.json("eval model.onnx model.onnx --data stack.npy")["comparison"]
    assert (same["first_difference"], same["top1_agreement"], same["outputs"][0]["max_difference"]) == (None, 1, 0)

    changed = onnx.load(project / "model.onnx")
    (second,) = (node for node in changed.graph.node if node.name == "second")
    (bias,) = (tensor for tensor in changed.graph.initializer if tensor.name == second.input[2])
    bias.raw_data = (-2 * onnx.numpy_helper.to_array(bias)).tobytes()
    onnx.save(changed, project / "changed.onnx")
    ours, theirs = project.logits(), project.logits("changed.onnx")
    comparison = project.json("eval model.onnx changed.onnx --data stack.npy")["comparison"]
    assert comparison["first_difference"]["node"] == "second_relu"
    assert comparison["top1_agreement"] == pytest.approx(np.mean(ours.argmax(1) == theirs.argmax(1)))
    assert comparison["outputs"][0]["max_difference"] == pytest.approx(np.abs(ours - theirs).max(), rel=1e-3)
    assert "They part at second_relu" in project.call("eval model.onnx changed.onnx --data stack.npy").stdout


def test_eval_of_outputs_of_any_rank(project):
    g = Builder()
    x = g.conv(g.input([1, 3, 16, 16]), 3, 4)
    (project / "odd.onnx").write_bytes(g.model(g.ReduceMean(x, keepdims=0), g.NonZero(x), "x"))
    assert "They agree on all" in project.call("eval odd.onnx odd.onnx --data stack.npy").stdout


def test_eval_of_float_against_int8(project):
    project.call(f"{QUANTIZE} --keep-float first")
    (project / "trips").mkdir()
    (project / "photos").rename(project / "trips/holiday")
    result = project.json("eval model.onnx int8.onnx --data trips")
    assert result["top1"] is None
    assert "not taken as classes" in result["notes"][0]
    layers = {layer["node"]: layer["snr_db"] for layer in result["comparison"]["layers"]}
    assert 20 < layers["second_relu"] < 80
    assert result["comparison"]["first_jump"] is None


def with_a_fragile_layer(project):
    """Five layers, of which "third" reads a channel that it ignores and that is 200 times larger than the others."""
    g = Builder()
    x = g.Relu(g.conv(g.input([1, 3, 16, 16]), 3, 16, kernel=3, name="first"))
    large = np.float32([200] + [1] * 15)
    x = g.Relu(g.Conv(x, g.array((16, 16, 1, 1)) / 4 * large[:, None, None, None], name="second"), name="second_relu")
    x = g.Relu(g.Conv(x, g.array((16, 16, 1, 1)) / 4 * (large == 1)[:, None, None], name="third"), name="third_relu")
    x = g.conv(g.Relu(g.conv(x, 16, 16, name="fourth")), 16, 4, name="fifth")
    (project / "model.onnx").write_bytes(g.model(x))


@pytest.mark.parametrize("tool", ["qfuse", "QDQ", "QOperator", "renamed"])
def test_eval_finds_where_the_error_jumps(project, tool):
    with_a_fragile_layer(project)
    if tool == "qfuse":
        project.call("quantize model.onnx --calib stack.npy --calibration minmax --tolerance inf -o int8.onnx")
    else:
        feeds = iter({"x": sample[None]} for sample in project.stack)
        quantization.quantize_static(
            project / "model.onnx",
            project / "int8.onnx",
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            quantization.QuantFormat.QOperator if tool == "QOperator" else quantization.QuantFormat.QDQ,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    if tool == "renamed":
        onnx.save(onnx.compose.add_prefix(onnx.load(project / "int8.onnx"), "other/"), project / "int8.onnx")
    comparison = project.json("eval model.onnx int8.onnx --data stack.npy")["comparison"]
    assert comparison["first_difference"]["layer"] == "first"
    assert comparison["first_difference"]["snr_db"] > 30
    jump = comparison["first_jump"]
    assert (jump["node"], jump["layer"]) == ("third_relu", "third")
    assert jump["before_db"] > 30 > 15 > jump["snr_db"]
    assert comparison["jumps"][0] == jump
    text = project.call("eval model.onnx int8.onnx --data stack.npy").stdout
    assert "They part at third_relu (the layer third), where the error jumps" in text


def test_inspect(project):
    result = project.json("inspect model.onnx")
    assert result["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["batch", 3, "height", "width"]}]
    assert result["operators"]["Conv"] == 3
    steps = project.json("inspect model.onnx --plan --shape 1,3,16,16")["steps"]
    expected = qfuse.load(project / "model.onnx").plan(project.stack[:1])
    assert [(step["kernel"], tuple(step["nodes"])) for step in steps] == [(s.kernel, s.nodes) for s in expected]
    assert len(project.json("inspect --disable all model.onnx --plan --shape 1,3,16,16")["steps"]) > len(steps)


def test_inspect_says_why_a_fusion_was_declined(project):
    g = Builder()
    inner = g.conv(g.input([1, 4, 5, 5]), 4, 4)
    (project / "shared.onnx").write_bytes(g.model(inner, g.Relu(inner)))
    declined = project.json("inspect shared.onnx --plan")["declined"][0]
    assert declined["fusion"] in qfuse.fusions()
    assert declined["reason"] in project.call("inspect shared.onnx --plan").stdout


def test_names_stay_text(project):
    g = Builder()
    name = 'a"];\\\x1b[2J\n\x9b??'
    (project / "odd.onnx").write_bytes(
        g.model(g.Relu(g.input([1, 2], name=name), name=name)).replace(b"??", b"\xff\xfe")
    )
    np.save(project / "odd.npy", np.float32([[np.nan, np.inf]]))
    for line in ("inspect odd.onnx --plan", "run odd.onnx odd.npy", "bench odd.onnx --runs 1 --profile"):
        text = project.call(line).stdout
        assert r"\x1b[2J\x0a\xc2\x9b\xff\xfe" in text
        assert text.replace("\n", "").isprintable()
        project.json(line)
    assert project.error("run odd.onnx stack.npy").strip().isprintable()
    assert project.json("inspect odd.onnx")["inputs"][0]["name"] == name.replace("?", "\ufffd")
    dot = project.call("inspect odd.onnx --dot --plan").stdout
    assert dot.startswith("digraph")
    assert r'label="Relu\na\"];\\\\x1b[2J' in dot
