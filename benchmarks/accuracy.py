"""Scores qfuse's INT8 models against float."""

import argparse
import ast
from pathlib import Path

import qfuse
from accuracy_cases import CASES
from accuracy_store import Store
from accuracy_trial import Trial, timed


def setting(text: str) -> tuple[str, object]:
    name, value = text.split("=", 1)
    try:
        return name, float(value) if value == "inf" else ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--samples", type=int)
    parser.add_argument("--set", nargs="+", type=setting, default=[])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cache", type=Path, default=Store.cache)
    parser.add_argument("--exports", type=Path, default=Store.exports)
    parser.add_argument("--data", type=Path, default=Store.data)
    options = parser.parse_args()
    store = Store(options.cache, options.exports, options.data, options.threads)
    for name in options.cases or CASES:
        trial = Trial(name, store)
        try:
            trial.model, trial.calibration
            int8, seconds = timed(lambda: trial.quantize(**dict(options.set)))
        except qfuse.Error as error:
            print(f"{name}: refused: {error}")
            continue
        score, report = trial.score(trial.runner(int8), options.samples), int8.report
        print(
            f"{name}: {trial.task.describe(score.figures)} {score.figures}, {score.decibels:.1f} dB, {report.int8_share:.1%} INT8, {seconds:.1f} s, {len(trial.calibration)} samples"
        )
        print(
            "  guard:",
            [(round(o.snr_db, 1), o.score_shift and round(o.score_shift, 4)) for o in report.outputs],
            "float:",
            [l.node for l in report.float_layers],
            flush=True,
        )


if __name__ == "__main__":
    main()
