"""MXNet checkpoints through the command and the Python package."""

import shutil

import numpy as np
import onnx
import pytest

import qfuse
from cli_project import IMAGE_OPTIONS, Project
from onnx_builder import decibels, run_onnxruntime

CONVOLUTIONS = """
hidden = sym.relu(sym.Convolution(data, kernel=(3, 3), num_filter=16, name="stem"), name="hidden")
sym.FullyConnected(sym.Pooling(hidden, global_pool=True, pool_type="avg"), num_hidden=8, name="scores")
"""
FLAT = "sym.FullyConnected(sym.relu(sym.FullyConnected(data, num_hidden=32)), num_hidden=8, name='scores')"
# Nothing in it tells the rank of its input.
OPEN = "sym.FullyConnected(sym.sum(data, axis=-1), num_hidden=8, name='scores')"


@pytest.fixture
def project(cli, tmp_path):
    return Project(cli, tmp_path)


@pytest.fixture
def save(mxnet, project):
    """Writes a checkpoint into the project, and returns MXNet's scores for its stack."""

    def checkpoint(code, prefix="net", seed=0, outputs=None):
        net = mxnet.checkpoint(code, data=project.stack, prefix=project / prefix, seed=seed)
        return net.run(net.feeds(), outputs)[0]

    return checkpoint


@pytest.mark.parametrize("code", [CONVOLUTIONS, FLAT, OPEN], ids=["convolutions", "flat", "open"])
def test_the_data_gives_the_shapes(project, save, code):
    expected = save(code)
    np.savez(project / "stack.npz", any_name=project.stack)
    for data in ("stack.npy", "stack.npz", f"photos {IMAGE_OPTIONS}"):
        project.call(f"run net-symbol.json {data} -o out.npy")
        assert decibels(np.load(project / "out.npy"), expected) > 80

    project.call("quantize net-symbol.json --calib stack.npy --tolerance inf -o int8.onnx")
    assert project.json("eval net-symbol.json int8.onnx --data stack.npy")["comparison"]["outputs"][0]["snr_db"] > 20
    samples = (sample[None] for sample in project.stack)
    int8 = qfuse.quantize(project / "net-symbol.json", samples, tolerance=np.inf)
    assert int8.report.calibration_samples + int8.report.checked_samples == len(project.stack)
    assert decibels(*int8.run(project.stack).values(), expected) > 20


@pytest.mark.parametrize("code", [CONVOLUTIONS, FLAT], ids=["convolutions", "flat"])
def test_a_sample_may_lack_its_batch_axis(project, save, code):
    expected = save(code)
    np.save(project / "one.npy", project.stack[0])
    project.call("run net-symbol.json one.npy -o out.npy")
    assert decibels(np.load(project / "out.npy"), expected[:1]) > 80
    for model in (project / "net-symbol.json", qfuse.load(project / "net-symbol.json")):
        int8 = qfuse.quantize(model, project.stack, tolerance=np.inf)
        assert decibels(*int8.run(project.stack).values(), expected) > 20


def test_a_flattened_input_takes_any_rank(project, save):
    expected = save(FLAT)
    project.call("convert net-symbol.json -o net.onnx")
    for file in ("net-symbol.json", "net.onnx"):
        model = qfuse.load(project / file)
        for batch in (project.stack, project.stack.reshape(30, 3, -1), project.stack.reshape(30, -1)):
            assert decibels(*model.run(batch).values(), expected) > 80
            assert sum(step.macs for step in model.plan(batch)) == 30 * (768 * 32 + 32 * 8)
        with pytest.raises(qfuse.Error, match=r"30, 3, 16, 15"):
            model.run(project.stack[..., 1:])
    np.save(project / "one.npy", project.stack[0])
    for data, count in (("stack.npy", 30), ("one.npy", 1)):
        project.call(f"run net.onnx {data} -o out.npy")
        assert decibels(np.load(project / "out.npy"), expected[:count]) > 80
    for pair in ("net-symbol.json net.onnx", "net.onnx net-symbol.json"):
        assert project.json(f"eval {pair} --data stack.npy")["comparison"]["top1_agreement"] == 1
    np.save(project / "double.npy", project.stack.reshape(15, 6, 16, 16))
    assert "15, 6, 16, 16" in project.error("run net.onnx double.npy")
    # Each sample's one channel looks like a batch axis.
    grey = project.stack.reshape(30, 1, 48, 16)
    assert (
        decibels(*qfuse.quantize(project / "net-symbol.json", grey, tolerance=np.inf).run(grey).values(), expected) > 20
    )


def test_shapes_are_asked_for(project, save):
    expected = save(OPEN)
    assert "--shape" in project.error("inspect net-symbol.json")
    assert project.json("bench net-symbol.json --shape 2,3,16,16 --runs 1")["inputs"][0]["shape"] == [2, 3, 16, 16]
    for shapes in ({"data": (1, 3, 16, 16)}, [1, 3, 16, 16]):
        model = qfuse.load(project / "net-symbol.json", shapes=shapes)
        assert decibels(*model.run(project.stack).values(), expected) > 80
    for shapes, cause in (({"image": (1, 3, 16, 16)}, "'image'"), ({"data": "big"}, "'big'"), ((1, -3), "-3")):
        with pytest.raises(qfuse.Error, match=cause):
            qfuse.load(project / "net-symbol.json", shapes=shapes)


def test_convert(project, save):
    expected = save(CONVOLUTIONS, outputs=["hidden_output"])
    result = project.json("convert net-symbol.json --output hidden_output -o net.onnx")
    assert result["file_bytes"] == (project / "net.onnx").stat().st_size
    assert [isinstance(size, str) for size in result["inputs"][0]["shape"]] == [True, False, True, True]
    onnx.checker.check_model(project / "net.onnx", full_check=True)
    assert decibels(run_onnxruntime(project / "net.onnx", {"data": project.stack})["hidden_output"], expected) > 80
    assert "Wrote net.onnx" in project.call("convert net-symbol.json -o net.onnx").stdout


def test_the_checkpoint_is_never_overwritten(project, save):
    save(CONVOLUTIONS)
    shutil.copy(project / "net-0000.params", project / "weights.bin")
    (project / "link.onnx").symlink_to("net-0000.params")
    files = ("net-symbol.json", "net-0000.params", "weights.bin")
    before = [(project / file).read_bytes() for file in files]
    for output in ("net-symbol.json", "./net-0000.params", "link.onnx", "weights.bin --params weights.bin"):
        assert "write to another file" in project.error(f"convert net-symbol.json -o {output}")
    assert [(project / file).read_bytes() for file in files] == before


def test_params_choose_the_epoch(project, save):
    first, later = save(CONVOLUTIONS), save(CONVOLUTIONS, "other", seed=1)
    (project / "other-0000.params").rename(project / "net-0007.params")
    assert "--params" in project.error("inspect net-symbol.json")
    model = qfuse.load(project / "net-symbol.json", params=project / "net-0007.params")
    assert decibels(*model.run(project.stack).values(), later) > 80

    def difference(models):
        return project.json(f"eval {models} --data stack.npy")["comparison"]["outputs"][0]["max_difference"]

    project.call("convert net-symbol.json --params net-0000.params -o first.onnx")
    for models in (
        "first.onnx net-symbol.json --params net-0007.params",
        "net-symbol.json first.onnx --params net-0007.params",
        "net-symbol.json net-symbol.json --params net-0000.params --other-params net-0007.params",
    ):
        assert difference(models) == pytest.approx(np.abs(first - later).max(), rel=1e-4)


def test_other_ways_to_name_a_checkpoint(project, save):
    save(CONVOLUTIONS)
    assert "the model is net-symbol.json" in project.error("inspect net")
    assert "the model is net-symbol.json" in project.error("inspect net-0000.params")
    (project / "net-0000.params").rename(project / "gluon.params")
    assert "export()" in project.error("inspect gluon.params")
    assert "only an MXNet symbol" in project.error("inspect model.onnx --params gluon.params")
    symbol = (project / "net-symbol.json").read_bytes()
    with pytest.raises(qfuse.Error, match="by its path"):
        qfuse.load(symbol)
    (project / "graph.txt").write_bytes(b"\xef\xbb\xbf\r\n" + symbol)
    assert project.json("inspect graph.txt --params gluon.params")["operators"]["Conv"] == 1
