"""What each engine's own tools make of a transformer. They run in a worker, and their files are kept."""

import logging
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnx

from accuracy_peers import Reader
from accuracy_store import Store, digest
from quantizers import qfuse_build
from real_inputs import Array, Feeds
from transformer_models import Transformer
from worker import Worker

Run = Callable[[Feeds], list[Array]]

REPORT = "report.json"


@cache
def fingerprint(model: Transformer, store: Store) -> str:
    samples = (array for feeds in model.calibration(store) for array in feeds.values())
    return digest(model.eager_export(store).read_bytes(), *samples)


def kept_outputs(store: Store, entry: str, start: Callable[[], Run], batches: Sequence[Feeds]) -> list[list[Array]]:
    """Each batch's outputs are kept, and the engine starts only if one is missing."""
    engine = cache(start)

    def run(feeds: Feeds) -> list[Array]:
        return engine()(feeds)

    return [store.value(f"{entry}.outputs/{digest(*feeds.values())}", partial(run, feeds)) for feeds in batches]


def in_onnxruntime(file: Path, store: Store) -> Run:
    run = store.onnxruntime(file)
    return lambda feeds: run(list(feeds.values()))


def float_outputs(model: Transformer, store: Store, batches: Sequence[Feeds]) -> list[list[Array]]:
    entry = f"{model.name}/{fingerprint(model, store)}/float"
    return kept_outputs(store, entry, partial(in_onnxruntime, model.eager_export(store), store), batches)


@dataclass(frozen=True)
class Recipe:
    name: str
    write: Callable[[Transformer, Store, Path], object]
    release: Callable[[], str]
    file_name: str = "model.onnx"

    def entry(self, model: Transformer, store: Store) -> str:
        return f"{model.name}/{fingerprint(model, store)}/{self.name}-{self.release()}"

    def file(self, model: Transformer, store: Store) -> Path:
        """Raises WorkerError if the tool fails."""

        def write_folder(folder: Path) -> None:
            print(f"{model.name}: making the file {self.name}", file=sys.stderr)
            folder.mkdir()
            with Worker() as worker:
                worker.keep(write_quietly, self.write, model, store, folder.absolute() / self.file_name)

        return store.file(self.entry(model, store), write_folder).absolute() / self.file_name


def write_quietly(write: Callable[..., object], *arguments: object) -> None:
    sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115 The peers draw their progress there.
    logging.disable(logging.WARNING)
    write(*arguments)


def with_qfuse(options: dict[str, Any], model: Transformer, store: Store, path: Path) -> None:
    import qfuse

    source = qfuse.load(model.default_export(store), threads=store.threads)
    int8 = qfuse.quantize(source, model.calibration(store), **options)
    assert int8.report
    int8.save(path)
    int8.report.save(path.with_name(REPORT))


def fuse_unmasked_attention(graph: Any, heads: int) -> None:
    """Does for the optimizer what it misses in vision transformers, so that ONNX Runtime gets its flash attention."""
    makers, readers = graph.output_name_to_node(), graph.input_name_to_nodes()
    for softmax in graph.get_nodes_by_op_type("Softmax"):
        if not (scores := graph.match_parent_path(softmax, ["Mul", "MatMul"], [0, 0], makers)):
            continue
        (mixing,) = readers[softmax.output[0]]
        merging = readers[readers[mixing.output[0]][0].output[0]][0]
        splits = [
            graph.match_parent_path(product, ["Transpose", "Reshape"], [side, 0], makers)[-1]
            for product, side in ((scores[1], 0), (scores[1], 1), (mixing, 1))
        ]
        graph.remove_node(merging)
        inputs = [split.input[0] for split in splits]
        settings = {"name": merging.name, "domain": "com.microsoft", "num_heads": heads}
        graph.add_node(onnx.helper.make_node("MultiHeadAttention", inputs, merging.output, **settings))
    graph.prune_graph()


def with_optimizer(model: Transformer, store: Store, path: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    # Level 0 leaves the general rewrites to the session that loads the file.
    graph = optimize_model(str(model.eager_export(store)), "bert", model.heads, model.width, opt_level=0)
    fuse_unmasked_attention(graph, model.heads)
    graph.save_model_to_file(str(path))


def with_dynamic_ranges(optimized: bool, signed: bool, model: Transformer, store: Store, path: Path) -> None:
    """Signed weights are the fast ones, but without VNNI they saturate unless they have seven bits."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    source = onnx.load(OPTIMIZED.file(model, store) if optimized else model.eager_export(store))
    quantize_dynamic(
        source,
        path,
        ["MatMul", "Attention"],
        per_channel=True,
        reduce_range=signed,
        weight_type=QuantType.QInt8 if signed else QuantType.QUInt8,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )


def with_static_ranges(model: Transformer, store: Store, path: Path) -> None:
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

    source, samples = model.eager_export(store).absolute(), Reader(model.calibration(store))
    with chdir(path.parent):
        quantize_static(
            onnx.load(source),
            path,
            samples,
            QuantFormat.QOperator,
            ["MatMul"],
            per_channel=True,
            reduce_range=True,
            activation_type=QuantType.QUInt8,
        )


def with_nncf(overflow_fix: str, model: Transformer, store: Store, path: Path) -> None:
    import nncf
    import openvino

    samples = model.calibration(store)
    quantized = nncf.quantize(
        openvino.Core().read_model(model.eager_export(store)),
        nncf.Dataset(samples),
        model_type=nncf.ModelType.TRANSFORMER,
        target_device=nncf.TargetDevice.CPU,
        subset_size=len(samples),
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix[overflow_fix]),
    )
    openvino.save_model(quantized, path, compress_to_fp16=False)


def by_qfuse(**options: Any) -> Recipe:
    return Recipe("qfuse", partial(with_qfuse, options), lambda: digest(f"{qfuse_build()}{options}".encode()))


ONNXRUNTIME_RELEASE, NNCF_RELEASE = partial(version, "onnxruntime"), partial(version, "nncf")

OPTIMIZED = Recipe("optimized", with_optimizer, ONNXRUNTIME_RELEASE)
DYNAMIC = Recipe("dynamic", partial(with_dynamic_ranges, False, True), ONNXRUNTIME_RELEASE)
OPTIMIZED_SIGNED = Recipe("optimized_signed", partial(with_dynamic_ranges, True, True), ONNXRUNTIME_RELEASE)
OPTIMIZED_UNSIGNED = Recipe("optimized_unsigned", partial(with_dynamic_ranges, True, False), ONNXRUNTIME_RELEASE)
STATIC = Recipe("static", with_static_ranges, ONNXRUNTIME_RELEASE)
NNCF = Recipe("nncf", partial(with_nncf, "FIRST_LAYER"), NNCF_RELEASE, "model.xml")
NNCF_NARROW = Recipe("nncf_7_bits", partial(with_nncf, "ENABLE"), NNCF_RELEASE, "model.xml")
