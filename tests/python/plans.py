"""Runs a model against ONNX Runtime, and reads its plan."""

import json

import numpy as np
import onnx

import qfuse
from onnx_builder import assert_matches, run_onnxruntime


def operations(steps):
    """The steps that compute something, by their operators."""
    return [step.op for step in moving(steps) if step.op != "reorder"]


def moving(steps):
    """The steps that touch any bytes."""
    return [step for step in steps if step.kernel not in ("view", "in place", "none")]


def only(steps, op):
    (step,) = (step for step in steps if step.op == op)
    return step


def reorders(steps):
    return sum(step.op == "reorder" for step in steps)


def assert_sound(model, steps):
    """The plan covers the file, names only fusions that exist, and has none of oneDNN's reference kernels."""
    in_file = {node.name for node in onnx.load_from_string(model).graph.node}
    assert not (differing := in_file ^ {name for step in steps for name in step.nodes}), differing
    assert {name for step in steps for name in step.fusions} <= set(qfuse.fusions())
    assert not (slow := [step for step in steps if "ref" in step.kernel]), slow


def check(model, feeds, disable=(), compare=assert_matches):
    """Compares a run with ONNX Runtime's, with `disable` and with no fusion at all. Returns the first one's plan."""
    expected = run_onnxruntime(model, feeds)
    assert any(np.unique(output).size > 1 for output in expected.values()), "constant outputs would prove nothing"
    originals = {name: array.copy() for name, array in feeds.items()}
    for disabled in ("all", disable):
        loaded = qfuse.load(model, disable=disabled)
        compare(loaded.run(feeds), expected)
        steps = loaded.plan(feeds)
        assert_sound(model, steps)
    for name, original in originals.items():
        np.testing.assert_array_equal(feeds[name], original, err_msg="a run wrote into its input")
    return steps


def declined(cli, folder, model):
    """The (fusion, node, reason) of each fusion that `inspect --plan` reports as declined."""
    path = folder / "model.onnx"
    path.write_bytes(model)
    result = cli("inspect", path, "--plan", "--json")
    assert result.returncode == 0, result.stderr
    return [(entry["fusion"], entry["node"], entry["reason"]) for entry in json.loads(result.stdout)["declined"]]


def kernels(steps):
    """The families of the kernels that touch any bytes."""
    return [step.kernel.split(":")[0] for step in moving(steps)]


def lying(g, shape, order, dtype=np.float32):
    """A view of a new input that has this shape, with its axes in memory in this order."""
    x = g.input([shape[axis] for axis in order], dtype)
    return g.Transpose(x, perm=np.argsort(order).tolist())
