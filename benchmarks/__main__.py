"""Benchmark this library against its peers, and print each metric with its target."""

import argparse
import importlib
import time

from benchmarks import machine, report
from benchmarks.harness import Bench
from benchmarks.suites import SUITES


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; default: all")
    add("--data", metavar="DIRECTORY", help="the public data sets; without it they are skipped")
    add("--only", default="", metavar="SUBSTRING", help="only the cases with this in their name")
    add(
        "--repeats",
        type=int,
        metavar="N",
        help="N rounds of everything, with no peer stopped early",
    )
    add("--seeds", type=int, metavar="N", help="N seeds wherever results depend on the seed")
    add("--avx2", action="store_true", help="restrict numba and the peers to AVX2")
    add("--ours-only", action="store_true", help="run no peers")
    options = parser.parse_args()
    for name in options.suites:
        if name not in SUITES:
            parser.error(f"{name!r} is not a suite. Choose from {', '.join(SUITES)}.")
    for name in ("repeats", "seeds"):
        if (count := getattr(options, name)) is not None and count < 1:
            parser.error(f"--{name} must be at least 1, got {count}.")
    return options


def main():
    options = parse_arguments()
    report.print_line(f"# Benchmarks\n\n{machine.describe(options.avx2)}\n\n{report.LEGEND}")
    targets = []
    start_time = time.perf_counter()
    for name in options.suites or SUITES:
        suite = importlib.import_module(f"benchmarks.suites.{name}")
        suite_start_time = time.perf_counter()
        with Bench(options, report.Table(name, suite.__doc__)) as bench:
            suite.run(bench)
        if bench.table.has_rows:
            report.print_targets(bench.targets)
            report.print_line(f"\nThis suite took {time.perf_counter() - suite_start_time:.0f} s.")
        targets += bench.targets
    if len(options.suites) != 1:
        report.print_line(
            f"\n## All targets\n\nThe run took {time.perf_counter() - start_time:.0f} s."
        )
        report.print_targets(targets)


if __name__ == "__main__":
    main()
