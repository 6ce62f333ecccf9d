"""Each engine, set up for the lowest latency. They import their package late, so a process holds only one of them."""

import os
import sys
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxnet_environment import mxnet_python

Floats = NDArray[np.float32]
Feeds = dict[str, NDArray[Any]]
Inputs = Floats | Feeds
"""A batch for a network's only input, or arrays by name."""

# A run of more seconds than this needs no warm-up and no repeats.
LONG_RUN = 0.5


def stop_usage_reports() -> None:
    """The peers would otherwise send them, from threads of their own."""
    os.environ.update(NNCF_CI="1", OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")


def wait_until_idle() -> None:
    """Thread pools spin for a while after a run, which would take cores from the engine whose turn is next."""
    interval = 0.02
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline:
        before = time.process_time()
        time.sleep(interval)
        if time.process_time() - before < interval / 20:
            return
    raise TimeoutError("its threads keep spinning between runs")


class Engine(ABC):
    """One for networks takes a file, inputs, threads, and the precision of whatever the file leaves in float."""

    title: str
    is_slow = False

    @staticmethod
    def python() -> Path:
        """The interpreter that it runs in."""
        return Path(sys.executable)

    @abstractmethod
    def run(self) -> Any:
        """Takes the inputs to all outputs, and returns the first."""

    def feed(self, feeds: Feeds) -> None:
        """Replaces the inputs."""
        self.feeds = feeds

    def output(self) -> Floats:
        start = time.perf_counter()
        result = np.array(self.run(), dtype=np.float32)
        self.is_slow = time.perf_counter() - start > 4 * LONG_RUN  # A first run also packs the weights.
        wait_until_idle()
        return result

    def take_turn(self, seconds: float) -> list[float]:
        """The durations of the runs that fill one turn, after a warm-up that wakes threads and refills caches."""
        if not self.is_slow:
            self.time_runs(seconds / 3)
        durations = self.time_runs(seconds)
        wait_until_idle()
        return durations

    def time_runs(self, seconds: float) -> list[float]:
        durations: list[float] = []
        deadline = time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline or (len(durations) < 3 and sum(durations) < LONG_RUN):
            self.run()
            durations.append(time.perf_counter() - start)
        return durations


class Qfuse(Engine):
    title = "qfuse"

    def __init__(
        self, model: Path, inputs: Inputs, threads: int, precision: str, disable: tuple[str, ...] = ()
    ) -> None:
        import qfuse

        self.model = qfuse.load(str(model), threads=threads, precision=precision, disable=disable)
        self.feeds = inputs if isinstance(inputs, dict) else {self.model.inputs[0].name: inputs}

    def run(self) -> Any:
        return next(iter(self.model.run(self.feeds).values()))

    def step_count(self) -> int:
        return len(self.model.plan(self.feeds))

    def multiply_adds(self) -> tuple[int, int]:
        """Those of one run: in all, and in INT8."""
        steps = self.model.plan(self.feeds)
        return sum(step.macs for step in steps), sum(step.macs for step in steps if step.dtype == "int8")


class OnnxRuntime(Engine):
    title = "ONNX Runtime"

    def __init__(self, model: Path, inputs: Inputs, threads: int, precision: str) -> None:
        import onnxruntime

        from real_inputs import declared_inputs

        declared = declared_inputs(model)
        self.feeds = inputs if isinstance(inputs, dict) else {declared[0].name: inputs}
        sizes = defaultdict(set)
        for value in (value for value in declared if value.name in self.feeds):
            for dim, size in zip(value.type.tensor_type.shape.dim, self.feeds[value.name].shape, strict=True):
                sizes[dim.dim_param].add(size)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        for name, (size, *others) in sizes.items():
            if name and not others:
                options.add_free_dimension_override_by_name(name, size)
        self.session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self.outputs = [output.name for output in self.session.get_outputs()]

    def run(self) -> Any:
        return self.session.run(self.outputs, self.feeds)[0]


class OpenVino(Engine):
    title = "OpenVINO"

    def __init__(self, model: Path, inputs: Inputs, threads: int, precision: str) -> None:
        import openvino

        core = openvino.Core()
        network = core.read_model(model)
        feeds = inputs if isinstance(inputs, dict) else {network.input().any_name: inputs}
        network.reshape({name: openvino.PartialShape(array.shape) for name, array in feeds.items()})
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": precision,
        }
        compiled = core.compile_model(network, "CPU", settings)
        if compiled.get_property("INFERENCE_NUM_THREADS") < threads:
            # The latency hint stops at one thread for each core, where the other engines would use them all.
            compiled = core.compile_model(network, "CPU", {**settings, "ENABLE_HYPER_THREADING": True})
        self.request = compiled.create_infer_request()
        self.feed(feeds)

    def feed(self, feeds: Feeds) -> None:
        import openvino

        # Bound once, which spares each run the slow conversion of its arguments.
        for name, array in feeds.items():
            self.request.set_tensor(name, openvino.Tensor(array))

    def run(self) -> Any:
        return self.request.infer(share_outputs=True)[0]


class Batches(Engine):
    """Another engine, with a run that takes each batch in turn."""

    def __init__(
        self, engine: type[Engine], model: Path, batches: list[Feeds], threads: int, precision: str, tell_shape: bool
    ) -> None:
        make: Any = engine
        self.engine = make(model, batches[0] if tell_shape and len(batches) == 1 else {}, threads, precision)
        self.batches = batches
        self.engine.feed(batches[0])

    def run(self) -> Any:
        if len(self.batches) == 1:
            return self.engine.run()
        for feeds in self.batches:
            self.engine.feed(feeds)
            result = self.engine.run()
        return result

    def output(self) -> Floats:
        result = super().output()
        self.is_slow |= len(self.batches) > 1
        return result

    def multiply_adds(self) -> list[int]:
        """Those of the mean batch: in all, and in INT8."""
        counts = []
        for feeds in self.batches:
            self.engine.feed(feeds)
            counts.append(self.engine.multiply_adds())
        return [sum(column) // len(counts) for column in zip(*counts, strict=True)]


def prefix_of(symbol: Path) -> str:
    return str(symbol).removesuffix("-symbol.json")


class MxnetEngine(Engine):
    title = "MXNet"

    @staticmethod
    def python() -> Path:
        return mxnet_python()

    @staticmethod
    def import_mxnet(threads: int) -> Any:
        # The naive engine works in the caller's thread, which saves a hand-over for each operator.
        os.environ.update(OMP_NUM_THREADS=str(threads), MXNET_ENGINE_TYPE="NaiveEngine", MXNET_SUBGRAPH_VERBOSE="0")
        import mxnet

        return mxnet


class Mxnet(MxnetEngine):
    def __init__(self, model: Path, batch: Floats, threads: int, precision: str) -> None:
        mx = self.import_mxnet(threads)
        symbol, weights, states = mx.model.load_checkpoint(prefix_of(model), 0)
        self.data, self.batch = mx.nd.empty(batch.shape), batch
        fused = symbol.get_backend_symbol("MKLDNN")
        self.executor = fused.bind(mx.cpu(), {**weights, "data": self.data}, grad_req="null", aux_states=states)

    def run(self) -> Any:
        self.data[:] = self.batch
        outputs = [output.asnumpy() for output in self.executor.forward(is_train=False)]
        return outputs[0]
