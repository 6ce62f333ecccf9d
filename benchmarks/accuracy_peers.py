"""The other quantizers on a case of the accuracy benchmark, each run by its own engine."""

import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnx

from accuracy_store import Runner, Store
from accuracy_tasks import Tally
from accuracy_trial import Trial
from real_inputs import Array, Feeds
from worker import Worker, WorkerError

# A setting is tried on this many samples, or on this many input values if that is more.
TRYOUT_SAMPLES, TRYOUT_VALUES = 48, 2_000_000
LAYERS = ["Conv", "ConvTranspose", "Gemm", "MatMul", "Relu", "Clip"]

Settings = Iterator[tuple[str, Callable[[], Runner]]]
"""Each setting's name, and what quantizes with it."""


class Reader:
    """ONNX Runtime's CalibrationDataReader."""

    def __init__(self, samples: list[Feeds]) -> None:
        self.samples, self.rest = samples, iter(samples)

    def __len__(self) -> int:
        return len(self.samples)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.rest = iter(self.samples[start_index:end_index])

    def get_next(self) -> Feeds | None:
        return next(self.rest, None)


def quantize_static(trial: Trial, model: Path, scratch: Path, **options: Any) -> Runner:
    from onnxruntime import quantization

    quantization.quantize_static(model, scratch / "int8.onnx", Reader(trial.calibration), **options)
    return trial.store.onnxruntime(scratch / "int8.onnx")


def onnxruntime_defaults(trial: Trial, scratch: Path) -> Settings:
    yield "defaults", partial(quantize_static, trial, trial.onnx_file, scratch)


def prepared(source: Path, path: Path) -> Path:
    """At an opset that has per-channel scales, and pre-processed where ONNX Runtime can."""
    from onnxruntime import quantization

    model = onnx.load(source)
    if next(opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")) < 13:
        model = onnx.version_converter.convert_version(model, 13)
        model.ir_version = max(model.ir_version, 7)
    # Old files list their weights as inputs, which keeps batch norms from being folded.
    weights = {tensor.name for tensor in model.graph.initializer}
    for value in [value for value in model.graph.input if value.name in weights]:
        model.graph.input.remove(value)
    onnx.save(model, path)
    for skip_symbolic_shape in (False, True):
        with suppress(Exception), chdir(path.parent):  # A failure leaves files in the working folder.
            quantization.quant_pre_process(path, better := path.with_stem("better"), False, False, skip_symbolic_shape)
            return better
    return path


def onnxruntime_tuned(trial: Trial, scratch: Path) -> Settings:
    """Unsigned weights keep all eight bits, and don't saturate on a CPU without VNNI."""
    from onnxruntime.quantization import CalibrationMethod, QuantType

    model = prepared(trial.onnx_file, scratch / "prepared.onnx")
    for method in (CalibrationMethod.MinMax, CalibrationMethod.Percentile):
        for scope, operators in (("all operators", None), ("layers only", LAYERS)):
            options = {
                "per_channel": True,
                "activation_type": QuantType.QUInt8,
                "weight_type": QuantType.QUInt8,
                "op_types_to_quantize": operators,
                "calibrate_method": method,
                "calibration_cache_path": scratch / f"{method.name}.json",
                "extra_options": {"CalibStridedMinMax": 8},  # Else it keeps every activation of every sample.
            }
            yield f"{method.name.lower()}, {scope}", partial(quantize_static, trial, model, scratch, **options)


def nncf_tuned(trial: Trial, scratch: Path) -> Settings:
    import nncf
    import openvino
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet

    def quantize(advanced: dict[str, Any], **options: Any) -> Runner:
        core = openvino.Core()
        network = core.read_model(trial.onnx_file)
        network.reshape({name: openvino.PartialShape(x.shape) for name, x in trial.calibration[0].items()})
        quantized = nncf.quantize(
            network,
            nncf.Dataset(trial.calibration),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(trial.calibration),
            advanced_parameters=nncf.AdvancedQuantizationParameters(**advanced),
            **options,
        )
        settings = {"INFERENCE_NUM_THREADS": trial.store.threads, "INFERENCE_PRECISION_HINT": "f32"}
        compiled = core.compile_model(quantized, "CPU", settings)

        def run(inputs: Any) -> list[Array]:
            return list(compiled(trial.feeds(inputs)).to_tuple())

        return run

    nncf.set_log_level(logging.ERROR)
    minmax = {"activations_range_estimator_params": RangeEstimatorParametersSet.MINMAX}
    narrow = {**minmax, "overflow_fix": nncf.OverflowFix.ENABLE}
    yield "default ranges", partial(quantize, {})
    yield "minmax", partial(quantize, minmax)
    yield "minmax, 7-bit weights", partial(quantize, narrow)
    if any(node.op_type in ("Erf", "Gelu") for node in onnx.load(trial.onnx_file).graph.node):
        yield "transformer", partial(quantize, narrow, model_type=nncf.ModelType.TRANSFORMER)


@dataclass
class PeerResult:
    setting: str = ""
    tallies: list[Tally] = field(default_factory=list)
    tried: dict[str, float | str] = field(default_factory=dict)
    """Each setting's decibels on the first samples, or why it failed."""


@dataclass(frozen=True)
class Peer:
    title: str
    packages: tuple[str, ...]
    settings: Callable[[Trial, Path], Settings]

    def entry(self, trial: Trial) -> str:
        return "-".join((f"{trial.folder}/{self.settings.__name__}", *map(version, self.packages)))

    def result(self, trial: Trial, run_if_missing: bool) -> PeerResult | None:
        failure = ""
        if not (trial.store.cache / self.entry(trial)).exists():
            if not run_if_missing:
                return None
            print(f"{trial.name}: running {self.title}", file=sys.stderr)
            try:
                with Worker() as worker:
                    worker.keep(self.cache_result, trial.name, trial.store)
            except WorkerError as error:
                failure = str(error)
        return trial.store.value(self.entry(trial), lambda: PeerResult(tried={"any": failure}))

    def cache_result(self, name: str, store: Store) -> None:
        os.environ["ORT_INTRA_OP_NUM_THREADS"] = str(store.threads)
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115 Both draw their progress there.
        logging.disable(logging.WARNING)
        trial = Trial(name, store)
        with tempfile.TemporaryDirectory() as scratch:
            store.value(self.entry(trial), partial(self.at_its_best, trial, Path(scratch)))

    def at_its_best(self, trial: Trial, scratch: Path) -> PeerResult:
        """The setting is chosen on evaluation samples, which can only favour the peer."""
        result, working = PeerResult(), {}
        count = max(TRYOUT_SAMPLES, TRYOUT_VALUES // sum(x.size for x in trial.calibration_inputs[0]))
        for setting, quantize in self.settings(trial, scratch):
            try:
                run = quantize()
                result.tried[setting] = decibels = trial.score(run, count).decibels
                working[setting] = decibels, run
            except Exception as error:
                result.tried[setting] = " ".join(f"{type(error).__name__}: {error}".split())
        if working:
            result.setting = max(working, key=lambda setting: working[setting][0])
            result.tallies = trial.tallies(working[result.setting][1], trial.evaluation())
        return result


PEERS = (
    Peer("ONNX Runtime, defaults", ("onnxruntime",), onnxruntime_defaults),
    Peer("ONNX Runtime, best", ("onnxruntime",), onnxruntime_tuned),
    Peer("NNCF", ("nncf", "openvino"), nncf_tuned),
)
