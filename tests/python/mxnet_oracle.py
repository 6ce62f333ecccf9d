"""Real MXNet as the oracle, through the `mxnet` fixture.

mxnet.check("sym.Convolution(x, kernel=(3, 3), num_filter=8)", x=("N", 3, "H", "W"))

net = mxnet.checkpoint("sym.take(table, ids)", ids=np.float32([2, 0]), params={"table": table})
assert_matches_mxnet(net.load().run(net.feeds()), net.run(net.feeds()))

mxnet.execute("result = mx.nd.relu(mx.nd.array(x))", x=array)
"""

import contextlib
import itertools
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import mxnet_environment
from mxnet_messages import receive, send
from onnx_builder import assert_matches, run_onnxruntime

# What the dynamic sizes stand for, in the first run of a check and in the second.
SIZES = ({"N": 2, "T": 5, "H": 12, "W": 10}, {"N": 3, "T": 7, "H": 9, "W": 16})


class MXNetError(Exception):
    """What the code raised in the worker, with its traceback."""


def assert_matches_mxnet(actual, expected, at_least=80.0):
    """Compares outputs by name with MXNet's list of them."""
    assert len(actual) == len(expected)
    assert_matches(actual, dict(zip(actual, expected, strict=True)), at_least)


@dataclass
class Checkpoint:
    """`inputs` has, for each name, an array or a shape, in which a string is a dynamic size."""

    oracle: "Oracle"
    path: Path
    params: Path
    inputs: dict
    numpy: bool = False

    @property
    def shapes(self):
        return {name: array.shape for name, array in self.feeds().items()}

    def feeds(self, seed=0, **sizes):
        """The arrays among the inputs, and standard normal ones for the shapes."""
        random, sizes = np.random.default_rng(seed), {**SIZES[0], **sizes}
        return {
            name: value
            if isinstance(value, np.ndarray)
            else random.standard_normal([sizes.get(size, size) for size in value], np.float32)
            for name, value in self.inputs.items()
        }

    def run(self, feeds, outputs=None):
        """MXNet's outputs, as a list. `outputs` names inner values, such as "fc1_output"."""
        return self.call("run", self.path, self.params, feeds, outputs)

    def call(self, function, *arguments):
        """Calls one of the worker's functions, under this checkpoint's rules for shapes."""
        code = f"with mx.np_shape({self.numpy}): result = {function}(*arguments)"
        return self.oracle.execute(code, arguments=arguments)

    def load(self, **options):
        import qfuse

        return qfuse.load(self.path, **{"params": self.params, "shapes": self.shapes, **options})

    def check(self, *feeds, at_least=80.0, **options):
        """Asserts that qfuse agrees with MXNet, and that so does its ONNX file, in ONNX Runtime and in qfuse.

        Without `feeds` it draws some, at both SIZES if a shape is dynamic. `options` go to qfuse.load, whose model it
        returns.
        """
        if not feeds:
            shapes = [value for value in self.inputs.values() if not isinstance(value, np.ndarray)]
            dynamic = any(isinstance(size, str) for shape in shapes for size in shape)
            feeds = [self.feeds(seed, **sizes) for seed, sizes in enumerate(SIZES[: 1 + dynamic])]
        return self.expect([(feed, self.run(feed, options.get("outputs"))) for feed in feeds], at_least, **options)

    def expect(self, runs, at_least=80.0, **options):
        """As `check`, for pairs of feeds and the outputs that they should give."""
        import qfuse

        model = self.load(**options)
        converted = self.oracle.new_prefix().with_suffix(".onnx")
        model.save(converted)
        onnx.checker.check_model(converted, full_check=True)
        reloaded = qfuse.load(converted)
        for feed, expected in runs:
            assert_matches_mxnet(model.run(feed), expected, at_least)
            assert_matches_mxnet(run_onnxruntime(converted, feed), expected, at_least)
            assert_matches_mxnet(reloaded.run(feed), expected, at_least)
        converted.unlink()
        return model


class Oracle:
    def __init__(self, folder):
        self._folder = Path(folder)
        self._numbers = itertools.count()
        self._worker = None

    def close(self):
        if self._worker:
            self._worker.kill()
            with contextlib.suppress(BrokenPipeError):
                self._worker.communicate()
            self._worker = None

    def new_prefix(self):
        return self._folder / f"net{next(self._numbers)}"

    def execute(self, code, /, **variables):
        """Runs code among `variables` and the names of mxnet_worker.py, and returns what it assigns to `result`.

        Arrays travel both ways, inside any containers. MXNet's arrive as NumPy's, and paths as strings.
        """
        self._worker = self._worker or self._start()
        try:
            send(self._worker.stdin, (code, variables))
            result, error = receive(self._worker.stdout)
        except (EOFError, BrokenPipeError):
            self.close()
            raise MXNetError("MXNet crashed") from None
        if error:
            raise MXNetError(error)
        return result

    def checkpoint(self, source, /, params=None, seed=0, prefix=None, numpy=False, **inputs):
        """Saves a symbol with seeded weights, but for those in `params`.

        `source` is a JSON file, or code whose last line is a symbol or a list of them. It sees `mx`, `sym`, `np`, and a
        variable for each input and each of `params`. With `numpy`, they belong to MXNet's NumPy front end.
        """
        prefix = prefix or self.new_prefix()
        net = self.open(f"{prefix}-symbol.json", f"{prefix}-0000.params", **inputs)
        net.numpy = numpy
        net.call("save", source, net.shapes, params or {}, seed, net.path, net.params)
        return net

    def open(self, path, params, /, **inputs):
        """A checkpoint that exists already."""
        return Checkpoint(self, Path(path), Path(params), inputs)

    def check(self, source, /, **arguments):
        return self.checkpoint(source, **arguments).check()

    def _start(self):
        environment = {
            **os.environ,
            "PYTHONPATH": str(mxnet_environment.HERE),
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            # Its INT8 results differ between instruction sets.
            "DNNL_MAX_CPU_ISA": "AVX2",
            # Errors surface in the call that causes them.
            "MXNET_ENGINE_TYPE": "NaiveEngine",
            # Nothing is fused unless a test asks for it.
            "MXNET_SUBGRAPH_BACKEND": "NONE",
        }
        command = [mxnet_environment.mxnet_python(), Path(__file__).with_name("mxnet_worker.py")]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
