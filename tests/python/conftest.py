"""Fixtures for the built command, and for the data and models that not every machine has."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED_DATA = ROOT.parent / "shared" / "data"

# The engines that we compare with would otherwise send usage reports.
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")

pytest.register_assert_rewrite("mxnet_oracle")


def pytest_addoption(parser):
    parser.addoption(
        "--require-data", action="store_true", help="fail, instead of skipping, without ../shared or the model hub"
    )
    parser.addoption("--fuzz-minutes", type=float, help="try new random graphs for this long")


@pytest.fixture(scope="session")
def unavailable(request):
    """Ends a test that lacks its data: unavailable(reason)."""
    return pytest.fail if request.config.getoption("--require-data") else pytest.skip


@pytest.fixture(scope="session")
def shared_data(unavailable):
    if not SHARED_DATA.is_dir():
        unavailable(f"needs the test data in {SHARED_DATA}")
    return SHARED_DATA


@pytest.fixture(scope="session")
def pretrained(unavailable):
    """pretrained("timm/resnet18.a1_in1k") is the path of that network's float ONNX file."""
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    from pretrained import onnx_file

    def fetch(name):
        try:
            return onnx_file(name)
        except (HfHubHTTPError, LocalEntryNotFoundError) as error:
            unavailable(f"needs {name} from the model hub: {error}")

    return fetch


@pytest.fixture(scope="session")
def mxnet(tmp_path_factory):
    """Real MXNet, in a process of its own; mxnet_oracle.py shows how to use it."""
    from mxnet_oracle import Oracle

    with contextlib.closing(Oracle(tmp_path_factory.mktemp("mxnet"))) as oracle:
        yield oracle


@pytest.fixture(scope="session")
def qfuse_command():
    build = Path(os.environ.get("QFUSE_BUILD", ROOT / "build"))
    command = shutil.which(build / "qfuse")
    assert command, f"{build} holds no qfuse command; `make build` makes it"
    return Path(command).absolute()


@pytest.fixture(scope="session")
def cli(qfuse_command):
    """cli("inspect", path) runs the command and returns the CompletedProcess, with its output as text.

    `env` adds to the environment; other keywords go to subprocess.run.
    """

    def run(*arguments, env=None, **options):
        options = {"capture_output": True, "text": True, "timeout": 600, **options}
        return subprocess.run([qfuse_command, *map(str, arguments)], env={**os.environ, **(env or {})}, **options)

    return run
