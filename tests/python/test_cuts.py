"""Ending an ONNX model at inner values."""

import numpy as np
import pytest

import qfuse
from cli_project import Project
from onnx_builder import Builder, assert_matches, run_onnxruntime


@pytest.fixture
def g():
    """Its output needs a second input, and an operator that is not supported."""
    g = Builder()
    hidden = g.Relu(g.conv(g.input(["batch", 3, 4, 4]), 3, 8, kernel=3, name="stem"), name="stem_relu")
    g.StringSplit(g.Add(hidden, g.input([4], name="offset"), name="shifted"), name="head")
    return g


@pytest.mark.parametrize("outputs", [["stem_relu_out"], ["stem_relu_out", "stem_out"], ["x", "stem_out"]], ids=str)
def test_a_cut_drops_what_lies_behind_it(g, outputs):
    with pytest.raises(qfuse.Error, match="not supported: StringSplit"):
        qfuse.load(g.model("head_out"))
    model, feeds = qfuse.load(g.model("head_out"), outputs=outputs), g.feeds(batch=2)
    assert [port.name for port in model.inputs] == ["x"]
    actual = model.run(feeds["x"])
    assert list(actual) == outputs
    headless = g.proto(*outputs)
    del headless.graph.node[-1]
    assert_matches(actual, run_onnxruntime(headless.SerializeToString(), feeds))


def test_a_cut_keeps_what_a_branch_uses():
    g = Builder()
    doubled = g.Mul(g.input([5]), 2.0)
    branches = {"then_branch": g.branch(lambda b: b.Relu(doubled)), "else_branch": g.branch(lambda b: b.Neg(doubled))}
    chosen = g.If(g.input([], np.bool_), **branches)
    model, x = qfuse.load(g.model(g.Exp(chosen)), outputs=chosen), g.array([5])
    np.testing.assert_array_equal(model.run({"x": x, "x1": np.array(False)})[chosen], -2 * x)


@pytest.mark.parametrize(
    ("outputs", "cause"),
    [
        ("Stem_rleu_out", "no value 'Stem_rleu_out'; did you mean 'stem_relu_out'"),
        ("zzzzzz", "no value 'zzzzzz'$"),
        ("", "no value ''"),
        ("stem", "'stem' is not a value but a node, which writes: stem_out"),
        (["stem_out", "stem_out"], "'stem_out' is asked for twice"),
    ],
)
def test_bad_names(g, outputs, cause):
    with pytest.raises(qfuse.Error, match=cause):
        qfuse.load(g.model("head_out"), outputs=outputs)


def test_the_commands_cut(cli, tmp_path):
    project = Project(cli, tmp_path)
    project.call("run --output features_out --output scores_out model.onnx stack.npy -o both.npz")
    both = np.load(project / "both.npz")
    assert_matches({"scores": both["scores_out"]}, {"scores": project.logits()})

    project.call("convert model.onnx --output features_out -o cut.onnx")
    assert_matches({"features_out": both["features_out"]}, run_onnxruntime(project / "cut.onnx", {"x": project.stack}))
    report = project.json("quantize model.onnx --output features_out --calib stack.npy -o int8.onnx")
    assert [output["name"] for output in report["outputs"]] == ["features_out"]
