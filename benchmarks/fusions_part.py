"""What each of the founding behaviours is worth: a network with it, and with it switched off."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass

import report
from engines import Qfuse
from gluon_networks import MOBILENET, RESNET, SHUFFLENET, SQUEEZENET, GluonNetwork
from quantizers import QFUSE
from turns import Contest


@dataclass(frozen=True)
class Behaviour:
    title: str
    switches: tuple[str, ...]
    network: GluonNetwork
    int8: bool = True


CONV_FUSION = ("conv-batch-norm", "conv-activation", "conv-add")
BEHAVIOURS = (
    Behaviour("Convolution fusion", CONV_FUSION, RESNET, int8=False),
    Behaviour("Convolution fusion", CONV_FUSION, RESNET),
    Behaviour("Reshape without a copy", ("reshape-view",), SHUFFLENET),
    Behaviour("Concat", ("concat-in-place", "int8-concat"), SQUEEZENET),
    Behaviour("INT8 reshape", ("int8-reshape",), SHUFFLENET),
    Behaviour("Requantize folding", ("fold-requantize", "fold-dequantize"), MOBILENET),
)


def measure(behaviour: Behaviour, contest: Contest[str], options: argparse.Namespace) -> list[str]:
    model = behaviour.network.checkpoint(options.cache)
    photos = behaviour.network.photos(options.calib)
    with contest.dropping_on_failure("on", "off"):
        file = QFUSE.cached_file(model, photos, model.parent) if behaviour.int8 else model
        for state, disable in (("on", ()), ("off", behaviour.switches)):
            contest.start(state, Qfuse, file, photos[:1], options.threads, "f32", disable)
    times, steps = contest.time_in_turns(), contest.ask_all("step_count")
    on, off = times.get("on"), times.get("off")
    return [
        behaviour.title,
        ", ".join(f"`{name}`" for name in behaviour.switches),
        f"{behaviour.network.title}, {'INT8' if behaviour.int8 else 'f32'}",
        ", ".join(str(steps.get(state, report.NO_RESULT)) for state in ("on", "off")),
        report.time(on),
        report.time(off),
        report.ratio(off, on),
    ]


def run(options: argparse.Namespace) -> Iterator[report.Section]:
    rows, failures = [], []
    for behaviour in BEHAVIOURS:
        with Contest[str](f"{behaviour.title} in {behaviour.network.title}", options) as contest:
            rows.append(measure(behaviour, contest, options))
        failures += report.failures(contest.title, contest.failures)
    header = ["Behaviour", "Switches", "Network", "Steps on, off", "On, ms", "Off, ms", "Worth"]
    parts = ["Batch 1; GluonCV's networks, with random weights.", report.table(header, rows)]
    yield report.Section("What the fusions are worth", parts, failures, failed=bool(failures))
