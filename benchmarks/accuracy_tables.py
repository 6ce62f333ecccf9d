"""The accuracy benchmark's Markdown tables."""

import statistics
from collections.abc import Callable, Iterator, Sequence

import report
from accuracy_cases import DATA_CASES, HUB_CASES
from accuracy_models_part import OURS, Measurement
from accuracy_peers import PEERS
from accuracy_tasks import Detection, Mask, Picture, Score
from report import NO_RESULT

ENGINES = (OURS, *(peer.title for peer in PEERS))

Results = Sequence[Measurement]
Target = tuple[str, str, bool]
"""What is asked, what was measured, and whether that meets it."""


def cells(result: Measurement, describe: Callable[[Score], str]) -> Iterator[str]:
    for engine in ENGINES:
        failure = "refused" if engine == OURS else "failed"
        missing = failure if engine in result.failures else NO_RESULT
        yield describe(result.scores[engine]) if engine in result.scores else missing


def task_row(result: Measurement) -> list[str]:
    in_float = next((result.task.describe_float(score.figures) for score in result.scores.values()), NO_RESULT)
    return [result.name, str(result.samples), in_float, *cells(result, lambda s: result.task.describe(s.figures))]


def task_tables(results: Results) -> Iterator[str]:
    for unit in dict.fromkeys(result.task.unit for result in results if result.task.unit):
        rows = (task_row(result) for result in results if result.task.unit == unit)
        yield f"{unit}:\n\n{report.table(['Model', 'Samples', 'Float', *ENGINES], rows)}"


def signed(decibels: float | None) -> str:
    return NO_RESULT if decibels is None else f"{round(decibels, 1) + 0:+.1f}"


def error_table(results: Results) -> str:
    rows = []
    for result in results:
        ours = [f"{result.int8_share:.1%}", str(len(result.float_layers)), f"{result.seconds:.1f}"]
        errors = cells(result, lambda score: f"{score.decibels:.1f}")
        rows.append(
            [result.name, *errors, signed(result.margin), *(ours if OURS in result.scores else [NO_RESULT] * 3)]
        )
    header = ["Model", *ENGINES, "Margin", "In INT8", "Float layers", "Seconds"]
    return f"The worst output's signal-to-noise ratio in dB, and what qfuse did:\n\n{report.table(header, rows)}"


def every(target: str, results: Results, holds: Callable[[Measurement], object]) -> Iterator[Target]:
    """A model that qfuse refused misses it."""
    if results:
        misses = [result.name for result in results if OURS not in result.scores or not holds(result)]
        exceptions = f", not {', '.join(misses)}" if misses else ""
        yield target, f"{len(results) - len(misses)} of {len(results)}{exceptions}", not misses


def meets_its_task(result: Measurement) -> bool | None:
    return result.task.is_met(result.scores[OURS].figures)


def disagrees_least(result: Measurement) -> bool:
    shares = {engine: score.figures["disagreement"] for engine, score in result.scores.items()}
    return all(shares[OURS] < share for engine, share in shares.items() if engine != OURS)


def targets(results: Results) -> Iterator[Target]:
    classifiers = [result for result in results if result.name in HUB_CASES]
    if figures := [result.scores[OURS].figures for result in classifiers if OURS in result.scores]:
        loss = statistics.mean(each["float"] - each["top1"] for each in figures)
        yield "ImageNet: top-1 within 0.5 point of float on average", f"{loss:.2f} lost", loss <= 0.5
    yield from every("ImageNet: each within 1 point", classifiers, meets_its_task)
    yield from every("ImageNet: less disagreement than any peer", classifiers, disagrees_least)

    kinds = {Detection: "Detectors keep 98% of the boxes", Mask: "Masks keep 97% IoU", Picture: "PSNR above 45 dB"}
    for kind, target in kinds.items():
        yield from every(target, [result for result in results if isinstance(result.task, kind)], meets_its_task)
    dense = [result for result in results if type(result.task) in kinds]
    yield from every("Those three kinds: 90% of the multiply-adds in INT8", dense, lambda each: each.int8_share >= 0.9)

    for group, cases in (("Test data's models", DATA_CASES), ("Hub's models", HUB_CASES)):
        if margins := {each.name: each.margin for each in results if each.name in cases and each.margin is not None}:
            median, worst = statistics.median(margins.values()), min(margins, key=margins.__getitem__)
            yield f"{group}: median margin of 6 dB", f"{signed(median)} dB over {len(margins)}", median >= 6
            yield f"{group}: no margin below 0", f"{signed(margins[worst])} dB on {worst}", margins[worst] >= 0

    written = [result for result in results if OURS in result.scores]
    yield from every(
        "qfuse's file loses under 1 dB in ONNX Runtime",
        written,
        lambda result: result.lost_in_onnxruntime is not None and result.lost_in_onnxruntime < 1,
    )


def section(results: Results) -> report.Section:
    verdicts = ([target, measured, "met" if is_met else "**missed**"] for target, measured, is_met in targets(results))
    paragraphs = [
        f"{report.machine()} {report.releases('onnxruntime', 'openvino', 'nncf')}.",
        report.table(["Target", "Measured", ""], verdicts),
        *task_tables(results),
        error_table(results),
    ]
    failures = [line for result in results for line in report.failures(result.name, result.failures)]
    return report.Section("Results", paragraphs, failures, failed=False)
