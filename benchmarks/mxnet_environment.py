"""Finds the Python that has MXNet, which can't share an environment with a current NumPy."""

import functools
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


@functools.cache
def mxnet_python(group: str = "mxnet") -> Path:
    """The interpreter, installed on first use."""
    provision = HERE.parent / "cmake" / "provision.py"
    command = [sys.executable, str(provision), "--environment", str(HERE / "mxnet.yml"), "--group", group]
    return Path(subprocess.check_output(command, text=True).strip(), "bin", "python")
