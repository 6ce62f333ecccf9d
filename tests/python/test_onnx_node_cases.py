"""Every documented operator against ONNX's own test cases."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import qfuse
from onnx_builder import run_onnxruntime

OPERATORS_PAGE = Path(__file__).resolve().parents[2] / "docs" / "operators.md"


def documented_operators():
    return set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*\|", OPERATORS_PAGE.read_text(), re.MULTILINE))))


def uses_only(graph, operators):
    return all(
        node.op_type in operators and all(uses_only(each.g, operators) for each in node.attribute)
        for node in graph.node
    )


@pytest.fixture(scope="module")
def onnx_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return collect_testcases()


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def as_in_real_models(model, feeds):
    """ONNX's cases feed axes, shapes and scales as inputs, where real models have constants."""
    lists = {name for name, array in feeds.items() if array.dtype in (np.int32, np.int64) and array.ndim <= 1}
    lists |= feeds.keys() & {"roi", "scales", "depth", "start", "limit", "delta"}
    frozen = onnx.ModelProto.FromString(model.SerializeToString())
    # They also declare the oldest opset that has their operator in its present form.
    frozen.opset_import[0].version = max(frozen.opset_import[0].version, 7)
    frozen.graph.initializer.extend(numpy_helper.from_array(feeds[name], name) for name in lists)
    return frozen, {name: array for name, array in feeds.items() if name not in lists}


ALLOWED_REFUSALS = re.compile(
    r"element type \w+ is not supported|float16 is not supported|quantizing (to )?u?int16|blocked quantization"
    r"|only tensors are supported|optional output|training mode|(ndarray of|no type for) bfloat16"
    r"|\(Scatter\w+\): reduction must be .* not 'mean'|\(SpaceToDepth\): the mode 'CRD'"
    r"|\((LogSoftmax|Softmax)\): float64 is not supported|\(Gemm\): the inputs must be matrices"
)

# This case divides by taps that lie beyond the padding, which ONNX Runtime does not.
FOLLOWS_ONNXRUNTIME = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


# ONNX's cases for the first two have outputs whose shapes depend on the data, and it has none for the last.
WITHOUT_ONNX_CASES = {"NonMaxSuppression", "NonZero", "MaxRoiPool"}


@pytest.mark.parametrize("op", sorted(documented_operators() - WITHOUT_ONNX_CASES))
def test_onnx_node_cases(op, onnx_cases):
    operators, passed = documented_operators(), 0
    for each in onnx_cases:
        graph = each.model.graph
        tensors_only = all(value.type.HasField("tensor_type") for value in [*graph.input, *graph.output])
        if not (tensors_only and graph.node[-1].op_type == op and uses_only(graph, operators)):
            continue
        for inputs, outputs in each.data_sets:
            feeds = {value.name: as_array(array) for value, array in zip(graph.input, inputs, strict=True)}
            model, feeds = as_in_real_models(each.model, feeds)
            try:
                results = qfuse.load(model.SerializeToString()).run(feeds)
            except qfuse.Error as error:
                assert ALLOWED_REFUSALS.search(str(error)), f"{each.name}: {error}"
                continue
            if each.name == FOLLOWS_ONNXRUNTIME:
                outputs = run_onnxruntime(model.SerializeToString(), feeds).values()
            for actual, expected in zip(results.values(), map(as_array, outputs), strict=True):
                assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), each.name
                np.testing.assert_allclose(actual, expected, each.rtol, max(each.atol, 1e-6), err_msg=each.name)
            passed += 1
    assert passed > 0
