"""`pip install .` into an empty venv gives a package and a command that need nothing from the build."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

pytestmark = pytest.mark.packaging

ROOT = Path(__file__).resolve().parents[2]
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so")


def run(*command, cwd=None):
    """Runs a command as a user would: without the build tree or its tools in reach."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"PATH": os.defpath}
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def pip(venv, *arguments):
    return run(sys.executable, "-m", "pip", "--python", venv / "bin/python", *arguments)


@pytest.fixture(scope="module")
def venv(tmp_path_factory, qfuse_command):
    # The tests' own Python comes with a recent libstdc++, which would hide a dependency on one.
    python = os.environ.get("QFUSE_USER_PYTHON", sys.executable)
    folder = tmp_path_factory.mktemp("venv")
    run(python, "-m", "venv", "--without-pip", folder)
    # An empty folder at the build tree's own path lets ccache serve nearly every object.
    build = qfuse_command.parent
    aside = build.rename(build.with_name(f"{build.name}-aside-{os.getpid()}"))
    try:
        pip(folder, "install", f"--config-settings=build-dir={build}", ROOT)
    finally:
        shutil.rmtree(build, ignore_errors=True)
        aside.rename(build)
    return folder


@pytest.fixture
def job(tmp_path):
    """A folder with a small network and samples for it."""
    generator = np.random.default_rng(0)
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        convolution (float[batch, 8, 12, 12] x) => (float[batch, 16, 10, 10] y) { y = Conv(x, w) }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(generator.standard_normal((16, 8, 3, 3), "f"), "w"))
    onnx.save(model, tmp_path / "model.onnx")
    (tmp_path / "samples").mkdir()
    for index in range(40):
        np.save(tmp_path / f"samples/{index}.npy", generator.standard_normal((1, 8, 12, 12), "f"))
    return tmp_path


def test_numpy_is_the_only_dependency(venv):
    assert {package["name"] for package in json.loads(pip(venv, "list", "--format=json"))} == {"numpy", "qfuse"}


def test_every_library_comes_from_the_package_or_the_system(venv):
    (module,) = venv.glob("lib/*/site-packages/qfuse/_core.*.so")
    for binary in (module, venv / "bin/qfuse"):
        for name, path in re.findall(r"(\S+) => (\S+)", run("ldd", binary)):
            home = ("/lib", "/usr/lib") if SYSTEM_LIBRARY.match(name) else str(module.parent)
            assert os.path.normpath(path).startswith(home), f"{binary.name} finds {name} at {path}"


def test_the_package_is_typed(venv):
    assert list(venv.glob("lib/*/site-packages/qfuse/py.typed"))


def test_the_native_command_quantizes_and_runs(venv, job):
    command = venv / "bin/qfuse"
    assert command.read_bytes().startswith(b"\x7fELF")

    run(command, "quantize", "model.onnx", "--calib", "samples", "-o", "int8.onnx", cwd=job)
    run(command, "run", "int8.onnx", "samples/0.npy", "-o", "outputs.npz", cwd=job)

    assert np.load(job / "outputs.npz")["y"].shape == (1, 16, 10, 10)


def test_python_quantizes_and_runs(venv, job):
    script = (
        "import glob, numpy, qfuse\n"
        "samples = [numpy.load(path) for path in glob.glob('samples/*')]\n"
        "print(qfuse.quantize('model.onnx', samples).run(samples[0])['y'].shape)"
    )

    assert run(venv / "bin/python", "-c", script, cwd=job).strip() == "(1, 16, 10, 10)"
