"""The benchmark's results, and their Markdown tables."""

import platform
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from engines import Engine, OnnxRuntime, OpenVino
from setups import OURS, SETUPS, Setup

NO_RESULT = "-"


@dataclass
class Result:
    """What was measured for one network."""

    title: str
    milliseconds: dict[Setup, float] = field(default_factory=dict)
    signal_to_noise: dict[Setup, float] = field(default_factory=dict)
    failures: dict[Setup, str] = field(default_factory=dict)
    multiply_adds: int = 0
    int8_multiply_adds: int = 0
    peak_gmacs: float = 0

    def fastest(self, *engines: type[Engine]) -> Setup | None:
        setups = (setup for setup in self.milliseconds if setup.engine in engines)
        return min(setups, key=self.milliseconds.__getitem__, default=None)

    def speed_up(self) -> float | None:
        peer = self.fastest(OnnxRuntime, OpenVino)
        return self.milliseconds[peer] / self.milliseconds[OURS] if peer and OURS in self.milliseconds else None


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def summary_row(result: Result, peak_gmacs: float) -> list[str]:
    peers = (result.fastest(engine) for engine in (OnnxRuntime, OpenVino))
    peer_cells = [f"{result.milliseconds[peer]:.3f} ({peer.label})" if peer else NO_RESULT for peer in peers]
    if OURS not in result.milliseconds:
        return [result.title, NO_RESULT, NO_RESULT, NO_RESULT, *peer_cells, NO_RESULT, NO_RESULT]
    giga_multiply_adds = result.multiply_adds / 1e9
    speed_up = result.speed_up()
    return [
        result.title,
        f"{giga_multiply_adds:.2f}",
        f"{result.int8_multiply_adds / result.multiply_adds:.1%}",
        f"{result.milliseconds[OURS]:.3f}",
        *peer_cells,
        f"{speed_up:.2f}x" if speed_up else NO_RESULT,
        f"{giga_multiply_adds / (result.milliseconds[OURS] / 1000) / peak_gmacs:.0%}",
    ]


def summary(results: Sequence[Result]) -> str:
    # Interference only ever lowers a measured peak.
    peak_gmacs = max(result.peak_gmacs for result in results)
    header = ["Network", "GMAC", "In INT8", "qfuse, ms", "ONNX Runtime, ms", "OpenVINO, ms", "Speed-up", "Of peak"]
    parts = [table(header, (summary_row(result, peak_gmacs) for result in results))]
    if speed_ups := [speed_up for result in results if (speed_up := result.speed_up())]:
        mean = statistics.geometric_mean(speed_ups)
        parts.append(f"Speed-up over the fastest peer set-up, geometric mean of {len(speed_ups)}: {mean:.2f}x.")
    if peak_gmacs:
        parts.append(f"Measured INT8 peak: {peak_gmacs:.0f} GMAC/s.")
    return "\n\n".join(parts)


def detail_cell(result: Result, setup: Setup) -> str:
    if setup not in result.milliseconds:
        return "failed" if setup in result.failures else NO_RESULT
    accuracy = f" ({result.signal_to_noise[setup]:.0f} dB)" if setup in result.signal_to_noise else ""
    return f"{result.milliseconds[setup]:.3f}{accuracy}"


def details(results: Sequence[Result]) -> str:
    tried = [setup for setup in SETUPS if any(detail_cell(result, setup) != NO_RESULT for result in results)]
    rows = ([str(setup), *(detail_cell(result, setup) for result in results)] for setup in tried)
    caption = "Every set-up, in ms, with its signal-to-noise ratio against ONNX Runtime's f32 on the timed batch:"
    return f"{caption}\n\n{table(['Set-up', *(result.title for result in results)], rows)}"


def failures(results: Sequence[Result]) -> str:
    return "\n".join(
        f"- {result.title} on {setup}: {cause}" for result in results for setup, cause in result.failures.items()
    )


def machine() -> str:
    # Virtual machines often give a name that fits many generations, so the numbers go with it.
    cpu = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.M))
    name = "{model name} (family {cpu family}, model {model})".format_map(cpu) if len(cpu) == 3 else platform.machine()
    releases = ", ".join(f"{package} {version(package)}" for package in ("onnxruntime", "openvino", "nncf"))
    return f"{name}; {releases}."


def markdown(results: Sequence[Result], conditions: str) -> str:
    return "\n\n".join(filter(None, (conditions, machine(), summary(results), details(results), failures(results))))
