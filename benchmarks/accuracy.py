"""Scores qfuse's INT8 models and its peers' against float, and prints Markdown tables. See docs/accuracy.md."""

import argparse
import ast
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import accuracy_guard_part
import accuracy_models_part
import accuracy_portable_part
import accuracy_tables
import accuracy_transformers_part
from accuracy_cases import CASES
from accuracy_store import Store
from compare import positive
from engines import stop_usage_reports

PARTS = ("models", "guard", "portable", "transformers")
TRANSFORMERS = accuracy_transformers_part.CASES


def setting(text: str) -> tuple[str, object]:
    name, value = text.split("=", 1)
    try:
        return name, float(value) if value == "inf" else ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def parse_options() -> argparse.Namespace:
    known = [*CASES, *TRANSFORMERS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"without any, all of: {', '.join(known)}")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=["models", "transformers"], help="the tables")
    parser.add_argument("--samples", type=positive, help="a quick look at this many samples")
    parser.add_argument("--set", nargs="+", type=setting, default=[], metavar="NAME=VALUE", help="for qfuse.quantize")
    parser.add_argument("--cached-peers", action="store_true", help="leave out a peer that would have to run")
    parser.add_argument("--peers-only", action="store_true", help="leave qfuse out of the part 'transformers'")
    parser.add_argument("--jobs", type=positive, default=2, help="cases at once; the threads of a timed run")
    parser.add_argument("--threads", type=positive, default=1, help="for each case")
    parser.add_argument("--data", type=Path, default=Store.data, help="the test data")
    parser.add_argument("--exports", type=Path, default=Store.exports, help="where exported networks are kept")
    parser.add_argument("--cache", type=Path, default=Store.cache, help="where float's and the peers' results are kept")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in known]:
        parser.error(f"there is no case {unknown[0]}; --help lists them")
    if not options.data.is_dir():
        parser.error(f"the test data is not in {options.data}; --data names its folder")
    return options


def main() -> None:
    options = parse_options()
    stop_usage_reports()
    store = Store(options.cache, options.exports, options.data, options.threads)
    names, transformers = (
        [name for name in options.cases or cases if name in cases] for cases in (CASES, TRANSFORMERS)
    )
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        if "models" in options.parts and names:
            results = list(pool.map(partial(accuracy_models_part.measure, store=store, options=options), names))
            if not options.samples:
                print(accuracy_tables.section(results), end="\n\n", flush=True)
        if "transformers" in options.parts and transformers:
            scored = pool.map(partial(accuracy_transformers_part.measure, store=store, options=options), transformers)
            print(accuracy_transformers_part.section(list(scored)), end="\n\n", flush=True)
        if "guard" in options.parts:
            fast = [name for name in names if name in accuracy_guard_part.CASES]
            found = pool.map(partial(accuracy_guard_part.variants, store=store), fast)
            print(accuracy_guard_part.section([each for case in found for each in case]), end="\n\n", flush=True)
    if "portable" in options.parts:
        print(accuracy_portable_part.section(names, store, options.jobs))


if __name__ == "__main__":
    main()
