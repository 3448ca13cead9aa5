"""Times Resolvent beside its peers, in one run. `make bench` installs the peers and calls this."""

import argparse
import json
from pathlib import Path

import torch

import bandits
import change
import crf
import cut_scores
import deep_variation
import experts
import fixed_point
import interop
import methods
import mri
import operators
import patches
import radon
import stereo
import tv
from harness import measure
from resolvent.cli.info import installation

SUITES = {
    "mri": mri.comparisons,
    "cut_scores": cut_scores.comparisons,
    "patches": patches.comparisons,
    "radon": radon.comparisons,
    "operators": operators.comparisons,
    "fixed_point": fixed_point.comparisons,
    "tv": tv.comparisons,
    "methods": methods.comparisons,
    "interop": interop.comparisons,
    "experts": experts.comparisons,
    "deep_variation": deep_variation.comparisons,
    "crf": crf.comparisons,
    "stereo": stereo.comparisons,
    "change": change.comparisons,
    "bandits": bandits.comparisons,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES), help=" ".join(SUITES))
    parser.add_argument("--match", default="", help="only comparisons whose title has this text")
    parser.add_argument("--seconds", type=float, default=1.5, help="time spent on each figure")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    machine = installation()
    print("; ".join(f"{name}: {value}" for name, value in machine.items()))
    results = [
        measure(comparison, options.seconds)
        for suite in options.suites
        for comparison in SUITES[suite]()
        if options.match in comparison.title
    ]
    if options.json:
        options.json.write_text(json.dumps({"machine": machine, "results": results}, indent=2))


if __name__ == "__main__":
    main()
