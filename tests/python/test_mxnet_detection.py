"""MXNet's detection operators give its rows, in its order."""

import numpy as np
import pytest

import qfuse


def detections(*leading, seed=0, count=60):
    """Rows of class, score and corners. Many boxes overlap and many scores tie; some boxes are inside out."""
    random = np.random.default_rng(seed)
    shape = (*leading, count)
    low = random.uniform(-0.1, 0.2, (*shape, 2))
    high = low + random.uniform(0.4, 0.7, (*shape, 2)) * random.choice([1, -1], (*shape, 2), p=[0.9, 0.1])
    return np.float32(
        np.concatenate([random.integers(-1, 3, (*shape, 1)), random.integers(-2, 16, (*shape, 1)) / 16, low, high], -1)
    )


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        "id_index=0",
        "id_index=0, topk=25, valid_thresh=0.25, overlap_thresh=0.3",
        "id_index=0, background_id=1, topk=40, overlap_thresh=0.2",
        "id_index=0, background_id=1, force_suppress=True",
        "valid_thresh=2",
        "valid_thresh=-1, overlap_thresh=0",
        "overlap_thresh=1.5",
        "topk=0",
        "in_format='center', out_format='center', overlap_thresh=0.2",
        "in_format='center', overlap_thresh=0.2",
        "out_format='center', topk=30",
    ],
)
def test_box_nms(mxnet, attributes):
    net = mxnet.checkpoint(f"sym.contrib.box_nms(x, {attributes})", x=("N", 60, 6))
    net.check({"x": detections(2)}, {"x": detections(3, seed=1)}, at_least=120)


def test_the_boxes_give_suppression_work(mxnet):
    rows = detections(2)
    (kept,) = mxnet.checkpoint("sym.contrib.box_nms(x)", x=rows).run({"x": rows})
    assert 0.2 < (kept[..., 1] > 0).sum() / (rows[..., 1] > 0).sum() < 0.7


def test_box_nms_passes_over_scores_that_are_not_numbers(mxnet):
    rows = detections(2)
    rows[:, ::3, 1] = np.nan
    mxnet.check("sym.contrib.box_nms(x, topk=20)", x=rows)


def test_class_ids_may_lie_far_apart(mxnet):
    rows = detections(2)
    rows[..., 0] *= 1e9
    mxnet.check("sym.contrib.box_nms(x, id_index=0)", x=rows)


def test_box_nms_of_fewer_rows_than_topk(mxnet):
    net = mxnet.checkpoint("sym.contrib.box_nms(sym.reshape(x, (0, -1, 6)), id_index=0, topk=40)", x=(2, 1, 10, 36))
    net.check(*({"x": detections(2, count=count).reshape(2, 1, -1, 36)} for count in (60, 30)), at_least=np.inf)


@pytest.mark.parametrize("leading", [(), (2, 3)])
def test_box_nms_of_other_ranks_and_columns(mxnet, leading):
    rows = detections(*leading)[..., [2, 3, 4, 5, 0, 2, 1]]
    mxnet.check("sym.contrib.box_nms(x, coord_start=0, id_index=4, score_index=6, topk=50)", x=rows)


def test_an_overlap_that_equals_the_threshold(mxnet):
    """It suppresses in MultiBoxDetection, but not in box_nms."""
    rows = np.float32([[[0, 0.9, 0, 0, 1, 1], [0, 0.8, 0, 0, 1, 0.5]]])
    source = """
        boxes = sym.slice_axis(x, 2, 2, 6)
        scores = sym.transpose(sym.slice_axis(x, 2, 0, 2), (0, 2, 1))
        [sym.contrib.box_nms(x), sym.contrib.MultiBoxDetection(scores, sym.flatten(boxes) * 0, boxes)]
    """
    kept, suppressed = mxnet.check(source, x=rows).run({"x": rows}).values()
    assert (kept[0, 1, 0], suppressed[0, 1, 0]) == (0, -1)


def test_box_decode(mxnet):
    ways = "[{}, dict(format='corner'), dict(std0=0.1, std1=0.2, std2=0.3, std3=0.4, clip=0.1)]"
    mxnet.check(
        f"[sym.contrib.box_decode(x, anchors, **way) for way in {ways}]",
        x=("N", 60, 4),
        params={"anchors": detections(1)[..., 2:]},
    )


def test_multibox_prior(mxnet):
    source = """
        many = dict(sizes=(0.2, 0.5), ratios=(2, 1, 0.3))
        ways = [{}, many, dict(many, clip=True), dict(many, steps=(0.1, 0.05), offsets=(0.2, 0.7))]
        [sym.contrib.MultiBoxPrior(x, **way) for way in ways]
    """
    mxnet.check(source, x=("N", 3, "H", "W"))


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        "nms_topk=50, threshold=0.3, nms_threshold=0.3",
        "nms_topk=130, threshold=0.5, force_suppress=True",
        "nms_topk=1000, clip=False, variances=(0.2, 0.1, 0.3, 0.4)",
        "nms_threshold=0, threshold=0.4",
        "threshold=2",
    ],
)
def test_multibox_detection(mxnet, attributes):
    source = f"""
        anchors = sym.contrib.MultiBoxPrior(x, sizes=(0.4,))
        scores = sym.reshape(sym.round(abs(x) * 16) / 64, (0, 0, -1))
        sym.contrib.MultiBoxDetection(scores, sym.flatten(sym.transpose(x, (0, 2, 3, 1))), anchors, {attributes})
    """
    mxnet.check(source, x=("N", 4, "H", "W"))


def test_regions(mxnet):
    source = """
        size = dict(pooled_size=(2, 3), spatial_scale=0.5)
        ways = [{}, dict(sample_ratio=2), dict(aligned=True), dict(position_sensitive=True)]
        [sym.ROIPooling(x, regions, **size), *(sym.contrib.ROIAlign(x, regions, **size, **way) for way in ways)]
    """
    regions = np.float32([[0, 0, 0, 19, 23], [1, 3.3, 2.1, 9.6, 14.2], [1, 5, 5, 5.4, 5.6], [0, -4, 12, 40, 31]])
    mxnet.check(source, x=("N", 12, "H", "W"), regions=regions)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("sym.contrib.box_nms(x, overlap_thresh=-1)", "overlap_thresh"),
        (
            "sym.contrib.MultiBoxDetection(x, sym.zeros((1, 24)), sym.zeros((1, 6, 4)), background_id=1)",
            "background_id",
        ),
    ],
)
def test_refusals(mxnet, source, message):
    with pytest.raises(qfuse.Error, match=message):
        mxnet.checkpoint(source, x=(1, 5, 6)).load()
