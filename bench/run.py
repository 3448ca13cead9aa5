"""Times Resolvent beside its peers. `make bench` installs the peers and calls this."""

import argparse
import importlib
import re

import machine
import records
from harness import measure
from suites import SUITES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES), help=" ".join(SUITES))
    parser.add_argument("--match", default="", help="a pattern that the title must have")
    parser.add_argument("--seconds", type=float, default=0.5, help="time spent on each figure")
    parser.add_argument("--threads", type=int, nargs="+", default=[2, 1])
    parser.add_argument("--save", action="store_true", help="keep the rows, for page.py")
    parser.add_argument("--resume", action="store_true", help="skip the rows that are kept")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite is called {min(unknown)}")

    here = machine.describe()
    print("; ".join(f"{name}: {value}" for name, value in here.items()))
    print(f"Times and ratios with {' and '.join(map(str, options.threads))} threads")
    for suite in options.suites:
        kept = records.read(suite)
        # A file describes one machine, so rows from another are not carried over.
        in_part = (options.match or options.resume) and kept["machine"] == here
        rows = kept["rows"] if in_part else {}
        for comparison in importlib.import_module(suite).comparisons():
            title = comparison.title
            if re.search(options.match, title) and not (options.resume and title in rows):
                rows[title] = measure(comparison, options.seconds, options.threads)
                if options.save:
                    records.write(suite, here, rows)


if __name__ == "__main__":
    main()
