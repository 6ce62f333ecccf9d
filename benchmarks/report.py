"""The benchmark's results, and their Markdown tables."""

import platform
import re
import statistics
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from engines import Engine, Qfuse
from setups import OURS, Setup

Peers = Sequence[type[Engine]]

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

    def speed_up(self, peers: Peers) -> float | None:
        peer = self.fastest(*peers)
        return self.milliseconds[peer] / self.milliseconds[OURS] if peer and OURS in self.milliseconds else None


@dataclass
class Section:
    title: str
    paragraphs: list[str]
    failures: list[str]
    failed: bool
    """Whether one of the failures spoils it."""

    def __str__(self) -> str:
        return "\n\n".join(filter(None, (f"## {self.title}", *self.paragraphs, "\n".join(self.failures))))


def time(milliseconds: float | None, decimals: int = 3) -> str:
    return f"{milliseconds:.{decimals}f}" if milliseconds else NO_RESULT


def ratio(slower: float | None, faster: float | None) -> str:
    return f"{slower / faster:.2f}x" if slower and faster else NO_RESULT


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def summary_row(result: Result, peers: Peers, peak_gmacs: float) -> list[str]:
    fastest = (result.fastest(engine) for engine in peers)
    peer_cells = [f"{result.milliseconds[peer]:.3f} ({peer.label})" if peer else NO_RESULT for peer in fastest]
    if OURS not in result.milliseconds:
        return [result.title, NO_RESULT, NO_RESULT, NO_RESULT, *peer_cells, NO_RESULT, NO_RESULT]
    giga_multiply_adds = result.multiply_adds / 1e9
    speed_up = result.speed_up(peers)
    return [
        result.title,
        f"{giga_multiply_adds:.2f}",
        f"{result.int8_multiply_adds / result.multiply_adds:.1%}",
        f"{result.milliseconds[OURS]:.3f}",
        *peer_cells,
        f"{speed_up:.2f}x" if speed_up else NO_RESULT,
        f"{giga_multiply_adds / (result.milliseconds[OURS] / 1000) / peak_gmacs:.0%}",
    ]


def summary(results: Sequence[Result], peers: Peers) -> str:
    # Interference only ever lowers a measured peak.
    peak_gmacs = max(result.peak_gmacs for result in results)
    header = [
        "Network",
        "GMAC",
        "In INT8",
        "qfuse, ms",
        *(f"{peer.title}, ms" for peer in peers),
        "Speed-up",
        "Of peak",
    ]
    parts = [table(header, (summary_row(result, peers, peak_gmacs) for result in results))]
    if speed_ups := [speed_up for result in results if (speed_up := result.speed_up(peers))]:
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


def details(results: Sequence[Result], setups: Sequence[Setup], reference: Setup) -> str:
    tried = [setup for setup in setups if any(detail_cell(result, setup) != NO_RESULT for result in results)]
    rows = ([str(setup), *(detail_cell(result, setup) for result in results)] for setup in tried)
    if not any(result.signal_to_noise for result in results):
        return ""
    caption = f"Every set-up, in ms, with its signal-to-noise ratio on the timed batch against {reference}:"
    return f"{caption}\n\n{table(['Set-up', *(result.title for result in results)], rows)}"


def failures(title: str, causes: Mapping[Any, str]) -> list[str]:
    return [f"- {title} on {entrant}: {textwrap.shorten(cause, 300)}" for entrant, cause in causes.items()]


def machine() -> str:
    # Virtual machines often give a name that fits many generations, so the numbers go with it.
    cpu = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.M))
    name = "{model name} (family {cpu family}, model {model})".format_map(cpu) if len(cpu) == 3 else platform.machine()
    return f"{name}."


def releases(*packages: str) -> str:
    return ", ".join(f"{package} {version(package)}" for package in packages)


def comparison(
    title: str, conditions: str, results: Sequence[Result], setups: Sequence[Setup], peers: Peers, reference: Setup
) -> Section:
    return Section(
        title,
        [conditions, summary(results, peers), details(results, setups, reference)],
        [line for result in results for line in failures(result.title, result.failures)],
        failed=any(setup.engine == Qfuse for result in results for setup in result.failures),
    )
