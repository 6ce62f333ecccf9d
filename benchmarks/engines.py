"""Each engine, set up for the lowest latency. They import their package late, so a process holds only one of them."""

import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from networks import Images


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
    title: str

    @abstractmethod
    def __init__(self, model: Path, batch: Images, threads: int, precision: str) -> None:
        """`precision` is that of whatever the file leaves in float."""

    @abstractmethod
    def run(self) -> Any:
        """Takes the float batch to the first output."""

    def output(self) -> NDArray[np.float32]:
        result = np.array(self.run(), dtype=np.float32)
        wait_until_idle()
        return result

    def take_turn(self, seconds: float) -> list[float]:
        """The durations of the runs that fill one turn, after a warm-up that wakes threads and refills caches."""
        self.time_runs(seconds / 3)
        durations = self.time_runs(seconds)
        wait_until_idle()
        return durations

    def time_runs(self, seconds: float) -> list[float]:
        durations: list[float] = []
        deadline = time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline or len(durations) < 3:
            self.run()
            durations.append(time.perf_counter() - start)
        return durations


class Qfuse(Engine):
    title = "qfuse"

    def __init__(self, model: Path, batch: Images, threads: int, precision: str) -> None:
        import qfuse

        self.model = qfuse.load(str(model), threads=threads)
        self.feeds = {"input": batch}

    def run(self) -> Any:
        return self.model.run(self.feeds)["logits"]

    def multiply_adds(self) -> tuple[int, int]:
        """Those of one run: in all, and in INT8."""
        steps = self.model.plan(self.feeds)
        return sum(step.macs for step in steps), sum(step.macs for step in steps if step.dtype == "int8")


class OnnxRuntime(Engine):
    title = "ONNX Runtime"

    def __init__(self, model: Path, batch: Images, threads: int, precision: str) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        for name, size in (("batch", batch.shape[0]), ("height", batch.shape[2]), ("width", batch.shape[3])):
            options.add_free_dimension_override_by_name(name, size)
        self.session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self.feeds = {"input": batch}

    def run(self) -> Any:
        return self.session.run(["logits"], self.feeds)[0]


class OpenVino(Engine):
    title = "OpenVINO"

    def __init__(self, model: Path, batch: Images, threads: int, precision: str) -> None:
        import openvino

        core = openvino.Core()
        network = core.read_model(model)
        network.reshape(list(batch.shape))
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
        self.batch = batch

    def run(self) -> Any:
        return self.request.infer(self.batch, share_inputs=True, share_outputs=True)[0]
