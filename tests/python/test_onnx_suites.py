"""ONNX's own suites, unmodified, through qfuse.onnx_backend. `pytest -s` prints the counts."""

import re
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.backend.test import BackendTest

import qfuse
from onnx_builder import Builder, run_onnxruntime
from onnx_suites import NEWEST_OPSET, newest_node_cases, stored_cases
from qfuse import onnx_backend

MISSING = r"not supported: ({})(, |$)"
# Each refusal must give one of these reasons.
REFUSALS = {
    "narrow types": r"element type (float8|float4|int4|int2) |" + MISSING.format("Pack|Unpack|DequantizePacked"),
    "strings and images": r"element type string |"
    + MISSING.format(r"String\w+|RegexFullMatch|TfIdfVectorizer|ImageDecoder"),
    "training and other domains": r"training mode|" + MISSING.format(r"ai\.onnx\.[\w.]+"),
    "sequences and optionals as inputs or outputs": r"only tensors are supported|\(Optional\)|"
    + MISSING.format("SequenceMap"),
    "Scan before opset 9": r"\(Scan\).*before opset 9",
}

# Cases whose expected values we doubt. They run, must still differ, and must match a second opinion.
DOUBTED = {
    "random numbers": r"test_bernoulli.*",
    # NumPy's transform in float32 leaves 2e-7 where the result is 0, and the tolerance is 1e-7.
    "rounding noise": r"test_dft_inverse(_opset19)?",
    # The expanded graph takes the logarithm of a sum that rounds to 1, and is expected not to give 0.
    "out of the graph's own reach": r"test_logsoftmax_small_log_probability_float(32|64)_.*_expanded(_ver18)?",
}
# It divides by taps that lie beyond the padding, unlike ONNX Runtime and the same case in the stored release.
NEWLY_DOUBTED = {"beyond the padding": r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
# The newest release expects other values for these, and there they pass.
SINCE_CORRECTED = {
    "since corrected": r"test_attention_\w+_qk_matmul_(softcap|bias(_[34]d_mask(_causal)?)?)"
    r"|test_maxunpool_export_with_output_shape|test_resize_downsample_scales_(cubic|linear)_align_corners"
    r"|test_qlinearmatmul_[23]D_int8_float(16|32)"
}


def has_second_opinion(case):
    """Whether NumPy's transform in float64, or else ONNX Runtime, gives our answer at the case's own tolerance."""
    inputs = case.data_sets[0][0]
    if case.name.startswith("test_dft"):
        signal = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
        opinion = [np.stack([signal.real, signal.imag], axis=-1).astype(np.float32)]
    else:
        feeds = {port.name: value for port, value in zip(case.model.graph.input, inputs, strict=True)}
        opinion = list(run_onnxruntime(case.model.SerializeToString(), feeds).values())
    ours = onnx_backend.prepare(case.model).run(inputs)
    return all(np.allclose(a, b, case.rtol, case.atol) for a, b in zip(ours, opinion, strict=True))


def outcome(case, doubted):
    doubt = next((reason for reason, names in doubted.items() if re.fullmatch(names, case.name)), None)
    try:
        prepared = onnx_backend.prepare(case.model)
        for inputs, expected in case.data_sets:
            BackendTest.assert_similar_outputs(expected, prepared.run(inputs), case.rtol, case.atol)
    except qfuse.Error as error:
        if any(each.version > NEWEST_OPSET for each in case.model.opset_import):
            return "refused: a later opset"
        reasons = (f"refused: {reason}" for reason, message in REFUSALS.items() if re.search(message, str(error)))
        return next(reasons, f"FAULT in {case.name}: {error}")
    except AssertionError:
        if doubt != "random numbers" and not (doubt and has_second_opinion(case)):
            return f"FAULT in {case.name}: a wrong answer"
        return f"doubted: {doubt}"
    if doubt == "random numbers":
        return f"doubted: {doubt}"
    return f"FAULT in {case.name}: it passes, so doubt it no more" if doubt else "passed"


@pytest.mark.parametrize(
    ("suite", "at_least"),
    [("newest", 1900), ("node", 1400), ("simple", 15), ("pytorch-converted", 82), ("pytorch-operator", 35)],
)
def test_suite(suite, at_least):
    cases, doubted = (
        (newest_node_cases(), NEWLY_DOUBTED) if suite == "newest" else (stored_cases(suite), SINCE_CORRECTED)
    )
    counts = Counter(outcome(case, DOUBTED | doubted) for case in cases)
    print(suite, counts.total(), dict(counts))
    assert [each for each in counts if each.startswith("FAULT")] == []
    assert counts["passed"] >= at_least


def test_backend_takes_lists_dicts_and_single_nodes():
    g = Builder()
    model, feeds = g.proto(g.Sub(g.input([3]), g.input([3]), name="difference")), g.feeds()
    expected = feeds["x"] - feeds["x1"]
    np.testing.assert_array_equal(onnx_backend.run_model(model, feeds)["difference_out"], expected)
    np.testing.assert_array_equal(onnx_backend.run_node(model.graph.node[0], list(feeds.values()))[0], expected)
    square = helper.make_node("Mul", ["a", "a"], ["b"])
    np.testing.assert_array_equal(onnx_backend.run_node(square, [expected, expected])[0], expected**2)
    with pytest.raises(qfuse.Error, match="takes 2 inputs, not 1"):
        onnx_backend.prepare(model).run(expected)
    assert not onnx_backend.supports_device("CUDA")
    assert isinstance(onnx_backend.prepare(model), onnx.backend.base.BackendRep)
