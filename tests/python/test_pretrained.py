"""The main job on trained networks and real photos."""

import json

import numpy as np
import pytest
from PIL import Image

import qfuse
from accuracy_store import Store
from accuracy_trial import Trial
from onnx_builder import assert_matches, run_onnxruntime
from pretrained import MODELS

CLOSE_CALLS = 120


@pytest.fixture(scope="module")
def imagenet(shared_data):
    return shared_data / "imagenet"


@pytest.mark.parametrize("name", MODELS)
def test_float_matches_onnx_runtime(name, pretrained, imagenet):
    path = pretrained(name)
    photos = [Image.open(photo).resize((224, 224)) for photo in sorted((imagenet / "calib").iterdir())[:2]]
    batch = np.stack(photos).transpose(0, 3, 1, 2) / np.float32(64) - 2
    feeds = {qfuse.load(path).inputs[0].name: batch}
    expected = run_onnxruntime(path, feeds)

    for disable in ((), "all"):
        assert_matches(qfuse.load(path, disable=disable).run(feeds), expected, at_least=80)


@pytest.mark.parametrize("name", MODELS)
def test_int8_is_within_one_point_of_float(name, pretrained, imagenet, cli, tmp_path):
    def succeed(*arguments):
        result = cli(*arguments, "--preprocess", "imagenet", "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def logits(model, files):
        succeed("run", model, *(imagenet / "eval" / file for file in files), "-o", tmp_path / "logits.npy")
        return np.load(tmp_path / "logits.npy")

    original, int8 = pretrained(name), tmp_path / "int8.onnx"
    files, labels = np.loadtxt(imagenet / "eval.tsv", str, skiprows=1, usecols=(0, 1), unpack=True)
    labels = labels.astype(int)

    assert succeed("quantize", original, "--calib", imagenet / "calib", "-o", int8)["int8_share"] >= 0.95

    # A subset would be too noisy to show one point. So INT8 sees every photo, and the slower float model only those
    # that INT8 gets wrong or nearly so. It is credited with all the others, which can only overstate the loss.
    scores = logits(int8, files)
    is_right = scores.argmax(axis=1) == labels
    second, best = np.sort(scores)[:, -2:].T
    doubtful = np.argsort(np.where(is_right, best - second, -1))[: np.sum(~is_right) + CLOSE_CALLS]
    float_mistakes = np.sum(logits(original, files[doubtful]).argmax(axis=1) != labels[doubtful])
    float_top1_at_most = 1 - float_mistakes / len(files)
    print(f"top-1: INT8 {is_right.mean():.2%}, float at most {float_top1_at_most:.2%}")
    assert is_right.mean() > 0.65
    assert float_top1_at_most - is_right.mean() <= 0.01


def test_a_detector_that_other_quantizers_spoil_keeps_its_boxes(shared_data, tmp_path):
    trial = Trial("yolox_nano", Store(tmp_path, data=shared_data, threads=2))
    int8 = qfuse.quantize(trial.model, trial.calibration[:48])
    figures = trial.score(trial.runner(int8), 200).figures
    assert figures["boxes"] > 150
    assert figures["kept"] >= 98
    assert int8.report.int8_share >= 0.9
