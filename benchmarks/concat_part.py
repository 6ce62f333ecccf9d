"""A lone concat on qfuse, NumPy and MXNet."""

import argparse
import itertools
from collections.abc import Iterator

import report
from concat_engines import MxnetConcat, NumpyConcat, QfuseConcat
from turns import Contest

ENGINES = (QfuseConcat, NumpyConcat, MxnetConcat)
SIZES = {"100 kB": 10**5, "1 MB": 10**6, "10 MB": 10**7, "100 MB": 10**8}
AXES = {"first": 0, "last": 1}
COLUMNS = 125


def run(options: argparse.Namespace) -> Iterator[report.Section]:
    rows, failures = [], []
    for size, axis in itertools.product(SIZES, AXES):
        with Contest[str](f"Concat of {size} on the {axis} axis", options) as contest:
            shape = (SIZES[size] // (2 * 4 * COLUMNS), COLUMNS)
            for engine in ENGINES:
                contest.start(engine.title, engine, shape, AXES[axis], options.threads)
            times = contest.time_in_turns()
        ours, *peers = (times.get(engine.title) for engine in ENGINES)
        fastest = min(filter(None, peers), default=None)
        rows.append([size, axis, *(report.time(each, 4) for each in (ours, *peers)), report.ratio(fastest, ours)])
        failures += report.failures(contest.title, contest.failures)
    header = ["Output", "Axis", *(f"{engine.title}, ms" for engine in ENGINES), "Speed-up"]
    conditions = (
        f"Two float32 matrices of {COLUMNS} columns, from each library's own arrays into a new one; "
        f"{report.releases('numpy')}. The speed-up is over the faster peer."
    )
    yield report.Section("A lone concat", [conditions, report.table(header, rows)], failures, failed=bool(failures))
