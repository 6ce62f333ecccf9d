"""What the guard measures, and what it refuses."""

import math

import numpy as np
import onnx
import pytest

import qfuse
from onnx_builder import Builder
from quantizing import centred_decibels, outputs_of, samples_of, two_convolutions


def headed(head):
    """The builder and the model whose output is head(g, features), for 32 features."""
    g = Builder()
    return g, g.model(head(g, g.Relu(g.linear(g.input(["batch", 32]), 32, 32))))


def logits(g, features, classes=10, size=3.0):
    return g.Mul(g.linear(features, 32, classes), size)


def softmax(values):
    powers = np.exp(values - values.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def unquantizable():
    """Only the small differences between large inputs matter."""
    g = Builder()
    weights = g.array([8, 8, 1, 1])
    model = g.model(g.Conv(g.input(["batch", 8, 6, 6]), weights - weights.mean(axis=1, keepdims=True), name="mix"))
    return model, g.array([48, 8, 6, 6]) + 50 * g.array([48, 1, 6, 6])


def test_the_reported_error_is_what_numpy_measures():
    g, model = two_convolutions()
    validate = samples_of(g, 20, height=7)
    int8 = qfuse.quantize(model, samples_of(g), validate=validate)

    (error,) = int8.report.outputs

    assert error.snr_db == pytest.approx(
        centred_decibels(outputs_of(int8, validate), outputs_of(model, validate)), abs=0.01
    )
    assert (error.name, error.snr_limit_db, error.score_shift, error.top1_agreement) == ("head_out", 20, None, None)


def test_the_reported_score_shift_is_what_numpy_measures():
    g, model = headed(logits)
    validate = samples_of(g, 300)
    int8 = qfuse.quantize(model, samples_of(g, 200), validate=validate)
    p, q = (softmax(np.concatenate(outputs_of(each, validate), dtype=np.float64)) for each in (model, int8))

    (error,) = int8.report.outputs

    assert error.score_shift == pytest.approx(np.sum(np.maximum(p, q) * abs(p - q)) / np.maximum(p, q).sum(), rel=1e-3)
    assert error.top1_agreement == pytest.approx(np.mean(p.argmax(axis=1) == q.argmax(axis=1)))


PLAIN, SCORES, CLASSES = (20, False, False), (10, True, False), (10, True, True)
HEADS = {
    "embedding": (lambda g, x: g.linear(x, 32, 128), [PLAIN]),
    "single number": (lambda g, x: g.linear(x, 32, 1), [PLAIN]),
    "class logits": (lambda g, x: logits(g, x, size=4.0), [CLASSES]),
    "softmax": (lambda g, x: g.Softmax(g.linear(x, 32, 10)), [CLASSES]),
    "log softmax": (lambda g, x: g.LogSoftmax(g.linear(x, 32, 10)), [CLASSES]),
    "reshaped sigmoid": (lambda g, x: g.Reshape(g.Sigmoid(logits(g, x)), [-1, 5, 2]), [SCORES]),
    "mask": (lambda g, x: g.Greater(g.Sigmoid(logits(g, x)), 0.5), [SCORES]),
    "concat": (
        lambda g, x: g.Transpose(
            g.Concat(g.linear(x, 32, 64), g.Sigmoid(logits(g, x)), g.Softmax(logits(g, x)), axis=1)
        ),
        [PLAIN, SCORES, CLASSES],
    ),
    "concat with an empty part": (
        lambda g, x: g.Concat(g.linear(x, 32, 64), g.Slice(x, [0], [0], [1]), axis=1),
        [PLAIN],
    ),
}


@pytest.mark.parametrize("head", HEADS)
def test_each_kind_of_output_gets_its_limits(head):
    build, expected = HEADS[head]
    g, model = headed(build)

    errors = qfuse.quantize(model, samples_of(g, 200)).report.outputs

    assert [(e.snr_limit_db, e.score_shift is not None, e.top1_agreement is not None) for e in errors] == expected
    assert all(25 < error.snr_db < 60 for error in errors)
    assert all(0 < error.score_shift < error.score_shift_limit == 0.03 for error in errors if error.snr_limit_db == 10)


def test_an_unquantizable_model_is_refused_unless_the_tolerance_allows_it():
    model, stack = unquantizable()
    (error,) = qfuse.quantize(model, stack, tolerance=6).report.outputs
    needed = 10 ** ((20 - error.snr_db) / 20)
    assert needed > 2

    for tolerance in (1, 0.99 * needed):
        with pytest.raises(qfuse.Error, match="too far from float: 'mix_out' is .* dB"):
            qfuse.quantize(model, stack, tolerance=tolerance)
    assert qfuse.quantize(model, stack, tolerance=1.01 * needed).report.outputs[0].snr_db == error.snr_db


def test_a_refusal_writes_nothing(cli, tmp_path):
    model, stack = unquantizable()
    (tmp_path / "model.onnx").write_bytes(model)
    np.save(tmp_path / "stack.npy", stack)
    call = ("quantize", "model.onnx", "--calib", "stack.npy", "-o", "int8.onnx")

    refused = cli(*call, cwd=tmp_path)

    assert (refused.returncode, "too far from float" in refused.stderr) == (1, True)
    assert {path.name for path in tmp_path.iterdir()} == {"model.onnx", "stack.npy"}
    assert cli(*call, "--tolerance", "inf", cwd=tmp_path).returncode == 0
    onnx.checker.check_model(tmp_path / "int8.onnx")


def test_validation_data_far_out_of_range_is_refused():
    g, model = two_convolutions()
    stack = g.array([48, 4, 10, 10])
    with pytest.raises(qfuse.Error, match="too far from float"):
        qfuse.quantize(model, stack, validate=stack * 20)
    assert qfuse.quantize(model, stack, validate=stack * 20, tolerance=math.inf).report.outputs[0].snr_db < 5


def test_scores_that_shift_are_refused_though_their_logits_are_close():
    g, model = headed(lambda g, x: g.Softmax(logits(g, x)))
    stack = g.array([200, 32])
    with pytest.raises(qfuse.Error, match="the scores of .* shift"):
        qfuse.quantize(model, stack, validate=stack * 3)


def test_a_large_part_of_a_concat_does_not_hide_a_ruined_small_one():
    _, stack = unquantizable()
    g = Builder()
    x = g.input(["batch", 8, 6, 6])
    mean = np.full([1, 8, 1, 1], 1 / 8, np.float32)
    differences = np.eye(8, dtype=np.float32).reshape(8, 8, 1, 1) - mean
    model = g.model(g.Concat(g.Conv(x, mean), g.Conv(x, differences, name="small"), axis=1))

    report = qfuse.quantize(model, stack).report

    assert [layer.node for layer in report.float_layers] == ["small"]
    assert qfuse.quantize(model, stack, tolerance=math.inf).report.outputs[1].snr_db < 10


def test_an_offset_does_not_hide_a_ruined_single_number():
    g = Builder()
    model = g.model(g.Gemm(g.input(["batch", 2]), [[0.0], [1.0]], [1000.0]))
    with pytest.raises(qfuse.Error, match="too far from float"):
        qfuse.quantize(model, g.array([96, 2]) * np.float32([1000, 1]))


@pytest.mark.parametrize("tolerance", [1, math.inf])
@pytest.mark.parametrize(
    "validate",
    [
        [],
        [np.zeros((0, 4, 5, 5), np.float32)],
        *([np.full((20, 4, 5, 5), value, np.float32)] for value in (0, np.nan, np.inf)),
    ],
    ids=["none", "empty", "zeros", "nan", "inf"],
)
def test_the_guard_needs_a_sample_that_proves_something(validate, tolerance):
    g, model = two_convolutions()
    with pytest.raises(qfuse.Error, match="no sample is left|cannot be checked"):
        qfuse.quantize(model, samples_of(g), validate=validate, tolerance=tolerance)


@pytest.mark.parametrize(
    "head",
    [
        lambda g, x: g.Sqrt(g.Sub(g.Neg(x), 1.0)),
        lambda g, x: g.Concat(x, g.Log(g.Sub(x, x)), axis=1),
        lambda g, x: g.Slice(x, [0], [0], [1]),
    ],
    ids=["nan", "infinite part", "empty"],
)
def test_the_guard_needs_numbers_to_compare(head):
    g, model = headed(head)
    with pytest.raises(qfuse.Error, match="cannot be checked"):
        qfuse.quantize(model, samples_of(g))


def detector(choose):
    """The builder and the model whose output is choose(g, boxes, scores), for 64 places and 4 classes."""
    g = Builder()
    features = g.Relu(g.conv(g.input([1, 8, 8, 8]), 8, 16, 3))
    boxes = g.Transpose(g.Reshape(g.conv(features, 16, 4), [1, 4, 64]), perm=[0, 2, 1], name="boxes")
    scores = g.Reshape(g.Sigmoid(g.Mul(g.conv(features, 16, 4), 3.0)), [1, 4, 64], name="scores")
    return g, g.model(*choose(g, boxes, scores))


def suppressed(g, boxes, scores):
    picks = g.NonMaxSuppression(boxes, scores, [20], [0.5], [0.6])
    return g.Gather(boxes, g.Gather(picks, 2, axis=1), axis=1), g.GatherND(scores, picks)


def best_places(g, boxes, scores):
    best, places = g.TopK(g.Reshape(scores, [256]), [30], outputs=2)
    return (g.Concat(g.Gather(g.Squeeze(boxes, [0]), g.Mod(places, 64)), g.Unsqueeze(best, [1]), axis=1),)


@pytest.mark.parametrize("choose", [lambda g, *both: both, suppressed, best_places], ids=["all", "nms", "top"])
def test_a_detector_is_checked_before_it_chooses_its_boxes(choose):
    g, model = detector(choose)
    samples = samples_of(g)

    report = qfuse.quantize(model, samples).report

    limits = {e.name.split(" < ")[-1]: (e.snr_limit_db, e.score_shift and e.score_shift_limit) for e in report.outputs}
    assert set(limits.values()) == {(15, None), (10, 0.05)}
    assert report.int8_share == 1
    whole = qfuse.quantize(detector(lambda g, *both: both)[1], samples).report
    assert {round(e.snr_db, 2) for e in report.outputs} == {round(e.snr_db, 2) for e in whole.outputs}


@pytest.mark.parametrize(
    ("head", "limits"),
    [
        (lambda g, x: g.Sigmoid(g.conv(x, 16, 1)), (10, 0.017)),
        (lambda g, x: g.DepthToSpace(g.conv(x, 16, 12), blocksize=2), (34, None)),
        (lambda g, x: g.conv(x, 16, 2), (20, None)),
    ],
    ids=["mask", "picture", "neither"],
)
def test_masks_and_pictures_have_tighter_limits(head, limits):
    g = Builder()
    model = g.model(head(g, g.Relu(g.conv(g.input([1, 3, 8, 8]), 3, 16, 3))))
    (error,) = qfuse.quantize(model, samples_of(g)).report.outputs
    assert (error.snr_limit_db, error.score_shift and error.score_shift_limit) == limits


def test_idle_places_do_not_hide_the_shift_of_a_detectors_few_objects():
    g = Builder()
    x = g.input([1, 2, 40, 40])
    model = g.model(g.Sigmoid(g.Conv(x, np.float32([[[[1]], [[0]]]]), np.float32([-2.5]))), g.conv(x, 2, 4))
    calibration, validate = g.array([2, 32, 1, 2, 40, 40]) / 4
    validate[..., 0, 0] = 5

    (scores, _) = qfuse.quantize(model, calibration, validate=validate, tolerance=math.inf).report.outputs

    assert scores.score_shift > 0.25
