"""Weights in files of their own, read and written."""

import resource
import shutil
import signal

import numpy as np
import onnx
import pytest

import qfuse
from onnx_builder import Builder, assert_matches, run_onnxruntime


class Network:
    """It has weights in the main graph, in a Constant node and in a branch."""

    def __init__(self, seed=0):
        g = Builder(seed=seed)
        y = g.Relu(g.conv(g.input([1, 8, 6, 6]), 8, 16, kernel=3))
        y = g.Add(g.conv(y, 16, 16, kernel=3), g.Constant(value=onnx.numpy_helper.from_array(g.array([16, 6, 6]))))
        branches = {name: g.branch(lambda b: b.Mul(y, b.weights(16, 6, 6))) for name in ("then_branch", "else_branch")}
        self.bytes = g.model(g.If(g.Greater(g.ReduceSum("x", keepdims=0), 0.0), **branches))
        self.feeds = g.feeds()
        self.samples = [g.feeds() for _ in range(20)]
        self.expected = run_onnxruntime(self.bytes, self.feeds)

    def write(self, path, location="weights.bin", **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        options |= {"save_as_external_data": True, "convert_attribute": True, "size_threshold": 100}
        onnx.save(onnx.load_from_string(self.bytes), path, location=location, **options)
        return path

    def assert_is_at(self, path):
        assert_matches(qfuse.load(path).run(self.feeds), self.expected)


@pytest.fixture(scope="module")
def network():
    return Network()


@pytest.fixture
def source(network, tmp_path):
    return network.write(tmp_path / "source" / "model.onnx")


def edit(path, **entries):
    """Changes the first tensor's entries; None removes one."""
    model = onnx.load(path, load_external_data=False)
    tensor = model.graph.initializer[0]
    entries = {entry.key: entry.value for entry in tensor.external_data} | entries
    tensor.ClearField("external_data")
    for key, value in entries.items():
        if value is not None:
            tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_one_file_or_one_for_each_tensor(network, source, tmp_path, monkeypatch):
    network.assert_is_at(source)
    network.assert_is_at(network.write(tmp_path / "each" / "model.onnx", all_tensors_to_one_file=False))
    monkeypatch.chdir(source.parent)
    network.assert_is_at("model.onnx")


def test_a_subfolder_without_offset_or_length(network, source):
    (source.parent / "sub").mkdir()
    shutil.copy(source.with_name("weights.bin"), source.parent / "sub/first")
    edit(source, location="./sub/first", offset=None, length=None)
    network.assert_is_at(source)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "../outside.bin"}, "not a path inside the model's folder"),
        ({"location": "{folder}/weights.bin"}, "not a path inside the model's folder"),
        ({"location": "weights.bin\0x"}, "weights.bin"),
        ({"location": "link"}, "a link to .*outside.bin"),
        ({"location": "up/outside.bin"}, "a link to .*outside.bin"),
        ({"location": "absent.bin"}, "absent.bin: No such file"),
        ({"location": "."}, "it is a folder"),
        ({"location": None}, "names no file"),
        ({"offset": -4}, "offset is '-4'"),
        ({"offset": "12 bytes"}, "offset is '12 bytes'"),
        ({"offset": 2**64 - 1}, "has only"),
        ({"length": 2**64}, "length is"),
        ({"length": 10**6}, "has only"),
        ({"length": 8}, "1152 elements, but the file holds 2"),
    ],
)
def test_a_bad_entry_is_refused(entries, cause, source):
    shutil.copy(source.with_name("weights.bin"), source.parent.with_name("outside.bin"))
    source.with_name("link").symlink_to("../outside.bin")
    source.with_name("up").symlink_to("..")
    edit(source, **{key: value and str(value).format(folder=source.parent) for key, value in entries.items()})
    with pytest.raises(qfuse.Error, match=f"model.onnx.*'constant0'.*{cause}"):
        qfuse.load(source)


def test_bytes_have_no_folder(source, monkeypatch):
    monkeypatch.chdir(source.parent)
    with pytest.raises(qfuse.Error, match="'weights.bin', so load the model by its path"):
        qfuse.load(source.read_bytes())


@pytest.mark.parametrize("in_shared_store", [(), ("weights.bin",), ("weights.bin", "model.onnx")])
def test_a_hugging_face_cache(in_shared_store, network, source, tmp_path):
    snapshot, blobs = tmp_path / "hub/models--a--b/snapshots/0123/onnx", tmp_path / "hub/models--a--b/blobs"
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    for number, name in enumerate(names_in(source.parent)):
        blob = source.with_name(name).rename(blobs / f"hash{number}")
        (snapshot / name).symlink_to(f"../../../blobs/{blob.name}")
        if name in in_shared_store:
            (tmp_path / f"hub/blobs/0{number}").mkdir(parents=True)
            blob.rename(tmp_path / f"hub/blobs/0{number}/hash")
            blob.symlink_to(f"../../blobs/0{number}/hash")
    network.assert_is_at(snapshot / "model.onnx")


def test_a_link_to_the_model_alone(network, source, tmp_path):
    (link := tmp_path / "latest.onnx").symlink_to(source)
    network.assert_is_at(link)
    other = Network(seed=1)
    qfuse.load(other.bytes).save(link, external_data=True)
    other.assert_is_at(link)
    other.assert_is_at(source)


@pytest.mark.parametrize("external_data", [False, True])
def test_a_saved_model_stands_alone(external_data, network, source, tmp_path):
    model = qfuse.load(source)
    shutil.rmtree(source.parent)
    (tmp_path / "first").mkdir()
    model.save(tmp_path / "first/out.onnx", external_data=external_data)
    saved = (tmp_path / "first").rename(tmp_path / "moved") / "out.onnx"

    assert names_in(saved.parent) == ["out.onnx", "out.onnx.data"][: 1 + external_data]
    assert (saved.stat().st_size < 4000) == external_data
    onnx.checker.check_model(saved, full_check=True)
    network.assert_is_at(saved)
    assert_matches(run_onnxruntime(saved, network.feeds), network.expected)


def test_saving_again_replaces_both_files(network, tmp_path):
    path, other = tmp_path / "out.onnx", Network(seed=1)
    qfuse.load(network.bytes).save(path, external_data=True)
    path.chmod(0o600)
    for each, model in ((network, qfuse.load(path)), (other, qfuse.load(other.bytes))):
        model.save(path, external_data=True)
        each.assert_is_at(path)
        assert names_in(tmp_path) == ["out.onnx", "out.onnx.data"]
    assert (tmp_path / "out.onnx.data").stat().st_mode & 0o777 == 0o600
    qfuse.load(path).save(path)
    assert names_in(tmp_path) == ["out.onnx"]
    other.assert_is_at(path)


@pytest.mark.parametrize("set_aside", [shutil.copy, shutil.move])
def test_another_model_keeps_its_data(set_aside, network, tmp_path):
    path, other = tmp_path / "out.onnx", Network(seed=1)
    qfuse.load(network.bytes).save(path, external_data=True)
    set_aside(path, tmp_path / "out.backup")
    qfuse.load(other.bytes).save(path, external_data=True)
    other.assert_is_at(path)
    network.assert_is_at(tmp_path / "out.backup")


def test_saving_over_the_source_loses_nothing(network, tmp_path):
    source = network.write(tmp_path / "model.onnx", location="model.onnx.data")
    data, model = tmp_path / "model.onnx.data", qfuse.load(source)
    weights = data.read_bytes()
    for each in (model, qfuse.quantize(model, network.samples, tolerance=np.inf)):
        with pytest.raises(qfuse.Error, match="holds the model's weights"):
            each.save(data)
    model.save(source, external_data=True)
    network.assert_is_at(source)
    assert data.read_bytes() == weights


def test_a_failed_save_leaves_the_old_model(network, source, cli, tmp_path):
    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))

    old, path = Network(seed=1), tmp_path / "out.onnx"
    qfuse.load(old.bytes).save(path, external_data=True)
    result = cli("convert", source, "-o", path, "--external-data", preexec_fn=fill_the_disk)
    assert result.returncode == 1 and "File too large" in result.stderr
    assert names_in(tmp_path) == ["out.onnx", "out.onnx.data", "source"]
    old.assert_is_at(path)


def test_the_commands(network, source, cli, tmp_path):
    samples, out = tmp_path / "samples.npy", tmp_path / "out.onnx"
    np.save(samples, np.concatenate([sample["x"] for sample in network.samples]))
    quantize = ["quantize", source, "--calib", samples, "--tolerance=inf"]
    for command in (quantize, ["convert", source], ["run", source, samples]):
        assert "holds the model's weights" in cli(*command, "-o", source.with_name("weights.bin")).stderr
    assert "a device or a pipe" in cli("convert", source, "-o", "/dev/null", "--external-data").stderr

    assert cli(*quantize, "-o", out, "--external-data").returncode == 0
    shutil.rmtree(source.parent)
    assert (tmp_path / "out.onnx.data").exists()
    assert_matches(run_onnxruntime(out, network.feeds), network.expected, at_least=25)
    assert_matches(qfuse.load(out).run(network.feeds), network.expected, at_least=25)
