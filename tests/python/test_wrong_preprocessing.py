"""Samples that the model was not made for are caught, and unusual ones that are right are not."""

import math

import numpy as np
import pytest
from PIL import Image, ImageOps

import qfuse
from cli_project import Project
from onnx_builder import Builder, run_onnxruntime

MEAN = np.float32([0.485, 0.456, 0.406])[:, None, None]
STD = np.float32([0.229, 0.224, 0.225])[:, None, None]
SCALES = {
    "0 to 255": lambda pixels: pixels,
    "0 to 1": lambda pixels: pixels / 255,
    "-1 to 1": lambda pixels: pixels / 127.5 - 1,
    "divided by their std": lambda pixels: (pixels / 255 - MEAN) / STD,
}
LOOSE = 1000  # Unlike inf, it leaves the stops on.


def pixels(count=24, seed=0):
    """Patches of brightness with some colour and grain, as in photos."""
    random = np.random.default_rng(seed)
    patches = random.normal(115, 58, (count, 1, 4, 4)) + random.normal(0, 22, (count, 3, 4, 4))
    grain = random.normal(0, 12, (count, 3, 12, 12))
    return np.clip(patches.repeat(3, 2).repeat(3, 3) + grain, 0, 255).astype(np.float32)


def trained_on(images, norm_first=False):
    """A network whose batch norms have the true statistics of `images`."""
    g = Builder()
    x = g.input(["batch", 3, 12, 12])

    def norm(value, name):
        seen = images if value == "x" else run_onnxruntime(g.model(value), {"x": images})[value]
        ones = np.ones(seen.shape[1], np.float32)
        return g.BatchNormalization(value, ones, ones / 4, seen.mean((0, 2, 3)), seen.var((0, 2, 3)), name=name)

    x = norm(x, "first_norm") if norm_first else x
    x = norm(g.conv(x, 3, 16, kernel=3, name="stem"), "second_norm" if norm_first else "first_norm")
    return qfuse.load(g.model(g.conv(g.Relu(x), 16, 8)), threads=1)


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("0 to 1", "0 to 255"),
        ("0 to 255", "0 to 1"),
        ("divided by their std", "0 to 255"),
        ("divided by their std", "0 to 1"),
        ("-1 to 1", "0 to 1"),
        ("0 to 1", "-1 to 1"),
        ("0 to 1", "divided by their std"),
    ],
)
def test_a_mistake_is_stopped_and_named(right, wrong, norm_first):
    model = trained_on(SCALES[right](pixels(200, seed=1)), norm_first)
    with pytest.raises(qfuse.Error, match=f"'x' goes from .* like pixels .*{wrong}.*'first_norm'.* like .*{right}"):
        qfuse.quantize(model, SCALES[wrong](pixels()), tolerance=LOOSE)


@pytest.mark.parametrize("scale", SCALES)
def test_unusual_images_on_the_right_scale_pass(scale):
    training = SCALES[scale](pixels(200, seed=1))
    model = trained_on(training)
    spoilt = pixels()
    spoilt[0], spoilt[4], spoilt[8] = np.nan, 0, spoilt[8] * 1000
    for fog in (80, 150):  # It may get a warning, but no stop.
        qfuse.quantize(model, SCALES[scale](fog + 0.3 * pixels()), tolerance=LOOSE)
    night_first = np.concatenate([pixels() / 100, pixels()])
    for images in (0.3 * pixels(), spoilt, night_first, pixels()):
        report = qfuse.quantize(model, SCALES[scale](images), tolerance=math.inf).report
        assert report.warnings == ()
    (x,) = report.inputs
    seen = SCALES[scale](pixels())
    assert [x.min, x.max, x.mean, x.deviation] == pytest.approx(
        [seen.min(), seen.max(), seen.mean(dtype=float), seen.std(dtype=float)], rel=1e-5
    )
    assert [x.expected_mean, x.expected_deviation] == pytest.approx(
        [training.mean(), training.std()], abs=0.15 * float(training.std())
    )


def test_the_stop_comes_early_and_can_be_passed():
    model = trained_on(pixels(200) / 255)
    stream = iter(pixels(100))
    with pytest.raises(qfuse.Error, match="trust_data=True"):
        qfuse.quantize(model, stream)
    assert len(list(stream)) > 80
    with pytest.raises(qfuse.Error, match="first_norm"):
        qfuse.quantize(model, validate=pixels(), calibration="none")
    for way in ({"trust_data": True}, {"tolerance": math.inf}):
        report = qfuse.quantize(model, pixels(), **way).report
        assert report.verdict.status == "doubtful"
        assert "first_norm" in report.warnings[0]


def test_a_mean_and_std_for_another_pixel_range():
    model = trained_on(SCALES["divided by their std"](pixels(200)))
    with pytest.raises(qfuse.Error, match="that are meant for 0 to 255"):
        qfuse.quantize(model, (pixels() / 255 - 255 * MEAN) / (255 * STD))
    with pytest.raises(qfuse.Error, match="that are meant for 0 to 1"):
        qfuse.quantize(model, (pixels() - MEAN) / STD)


def test_features_that_were_not_standardized():
    g = Builder()
    mean, deviation = np.linspace(-50, 900, 12, dtype=np.float32), np.geomspace(0.1, 300, 12, dtype=np.float32)
    ones = np.ones(12, np.float32)
    model = g.model(g.linear(g.BatchNormalization(g.input(["batch", 12]), ones, ones, mean, deviation**2), 12, 1))
    standard = g.array((40, 12))
    assert qfuse.quantize(model, standard * deviation + mean, tolerance=LOOSE).report.warnings == ()
    with pytest.raises(qfuse.Error, match=r"first batch norm.* deviations off"):
        qfuse.quantize(model, standard * deviation, tolerance=LOOSE)


@pytest.mark.parametrize("gain", [0.01, 1, 30])
def test_made_up_statistics_stop_no_ordinary_data(gain):
    for seed, channels in enumerate([4, 8, 8, 32]):
        g = Builder(seed=seed)
        x = g.Conv(g.input(["batch", 3, 12, 12]), g.weights(channels, 3, 3, 3, scale=gain / 5))
        model = qfuse.load(g.model(g.batch_norm(x, channels)), threads=1)
        for data in (g.array((6, 3, 12, 12)), g.random.random((6, 3, 12, 12), np.float32), pixels(6) / 255):
            assert qfuse.quantize(model, data, tolerance=math.inf).report.warnings == ()


@pytest.mark.parametrize(("right", "wrong", "advice"), [(1 / 255, 1, "smaller"), (1, 1 / 255, "larger")])
def test_a_folded_batch_norm_gives_a_warning(right, wrong, advice):
    g = Builder()
    model = g.model(g.Conv(g.input(["batch", 3, 12, 12]), g.weights(8, 3, 3, 3, scale=1 / (300 * right)), name="stem"))
    assert qfuse.quantize(model, pixels() * right).report.warnings == ()
    (warning,) = qfuse.quantize(model, pixels() * wrong).report.warnings
    assert "'stem'" in warning
    assert advice in warning


@pytest.mark.parametrize(
    ("path", "size", "right", "wrong"),
    [
        ("mxnet/cifar_resnet/cifar_resnet20_v2-symbol.json", (32, 32), "divided by their std", "0 to 1"),
        ("mxnet/gender_age/model-symbol.json", (112, 112), "0 to 255", "-1 to 1"),
        ("onnx/ch_ppocr_mobile_v2.0_cls_infer.onnx", (192, 48), "-1 to 1", "0 to 1"),
    ],
)
def test_trained_models(shared_data, path, size, right, wrong):
    files = sorted((shared_data / "imagenet/calib").iterdir())[::25]
    photos = np.float32([ImageOps.fit(Image.open(file), size) for file in files]).transpose(0, 3, 1, 2)
    report = qfuse.quantize(shared_data / path, SCALES[right](photos), tolerance=math.inf, calibration="none").report
    assert not any("batch norm" in warning for warning in report.warnings)
    with pytest.raises(qfuse.Error, match=f"{wrong}.*batch norm.*{right}"):
        qfuse.quantize(shared_data / path, SCALES[wrong](photos))


def brightness_classifier(classes, sharpness=400):
    """Class k is an image whose mean is nearest to (k + 0.5) / 8."""
    g = Builder()
    centres = np.float32((np.arange(classes) + 0.5) / 8)
    means = g.Flatten(g.GlobalAveragePool(g.input(["batch", 3, 4, 4])))
    weights = np.float32(np.tile(2 * sharpness * centres / 3, (3, 1)))
    return g.model(g.Softmax(g.Gemm(means, weights, -sharpness * centres**2), name="scores"))


def test_confidence():
    images = np.float32(np.random.default_rng(0).random((30, 1, 1, 1)) * np.ones((3, 4, 4)))
    for sharpness, is_low in ((400, False), (4, True)):
        model = brightness_classifier(8, sharpness)
        report = qfuse.quantize(model, images, tolerance=LOOSE).report
        expected = run_onnxruntime(model, {"x": images})["scores_out"].max(1).mean()
        assert report.float_confidence == pytest.approx(expected, abs=1e-4)
        assert ["confidence is low" in warning for warning in report.warnings] == [True] * is_low
    (warning,) = qfuse.quantize(brightness_classifier(10), images * 255, tolerance=LOOSE).report.warnings
    assert "into class 9" in warning


def test_logits_may_be_an_embedding():
    g = Builder()
    features = g.linear(g.input(["batch", 16]), 16, 64, name="features")
    report = qfuse.quantize(g.model(features), g.array((48, 16))).report
    assert (report.warnings, report.verdict.status) == ((), "passed")
    assert report.notes[0].startswith("If 'features_out' holds class scores, the float model's confidence is low")
    report = qfuse.quantize(g.model(g.Sigmoid(features)), g.array((48, 16))).report
    assert (report.notes, report.float_confidence) == ((), None)


@pytest.fixture
def project(cli, tmp_path):
    project = Project(cli, tmp_path)
    (project / "model.onnx").write_bytes(brightness_classifier(8))
    return project


def write_classes(project, folder, names):
    """Six images of each class, in the subfolder of its name."""
    for label, name in enumerate(names):
        (project / f"{folder}/{name}").mkdir(parents=True, exist_ok=True)
        for index in range(6):
            Image.new("RGB", (4, 4), (32 * label + 13 + index,) * 3).save(
                project / f"{folder}/{name}/{label}_{index}.png"
            )
    return f"quantize model.onnx --tolerance {LOOSE} -o int8.onnx --calib {folder}"


def test_labels_in_folders(project):
    call = write_classes(project, "sorted", "abcdefgh")
    report = project.json(f"{call} --pixel-range 1")
    assert (report["float_top1"], report["classified_samples"], report["warnings"]) == (1, 48, [])
    assert "top-1 of 100.0%, on 48 labelled samples" in project.call(f"{call} --pixel-range 1").stdout

    (project / "int8.onnx").unlink()
    assert "gets 12.5% of 48 labelled samples right" in project.error(f"{call} --pixel-range 255")
    assert "12.5%" in project.error(
        f"{call.replace('--calib', '--calib photos --validate')} --resize 4 --pixel-range 255"
    )
    assert not (project / "int8.onnx").exists()
    assert "Warning: The float model gets 12.5%" in project.call(f"{call} --pixel-range 255 --trust-data").stdout


def test_labels_in_a_list(project):
    call = write_classes(project, "flat", ["."] * 8) + " --labels list.tsv"
    files = sorted(path.name for path in (project / "flat").iterdir())
    (project / "list.tsv").write_text("".join(f"{file}\t{file[0]}\n" for file in files))
    assert project.json(f"{call} --pixel-range 1")["float_top1"] == 1
    assert "guessing" in project.error(f"{call} --mean 0.5 --std 0.001 --pixel-range 255")
    (project / "list.tsv").write_text("".join(f"{file}\t{file[0]}9\n" for file in files))
    assert "there is no class" in project.error(f"{call} --pixel-range 1")


@pytest.mark.parametrize(
    ("classes", "names"),
    [(8, "hgfedcba"), (8, "12345670"), (100, "210"), (100, ["cats", "dogs"]), (8, ["."] * 8), (8, ["0"] * 8)],
)
def test_labels_that_are_numbered_otherwise_stop_nothing(project, classes, names):
    (project / "model.onnx").write_bytes(brightness_classifier(classes))
    report = project.json(write_classes(project, "data", names) + " --pixel-range 1")
    assert report["warnings"] == []
    assert report["float_top1"] in (None, pytest.approx(1 / 3))
