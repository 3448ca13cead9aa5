"""Table 2.1: Neumann networks and six other methods, on seven inverse problems."""

from collections import defaultdict

import chapter_2
import paper
import report
from datasets import most_varied
from experiment import parser

import resolvent as rv


def main() -> None:
    options = parser(__doc__, chapter_2.PROBLEMS, **chapter_2.SCALE).parse_args()
    methods = chapter_2.Methods(options)
    psnr: paper.Table = defaultdict(dict)
    images = {}
    for name in options.problems:
        problem = chapter_2.experiment(name)
        truth, shown = problem.data.test, most_varied(problem.data.test)
        images[name] = {"truth": truth[shown]}
        for method in chapter_2.METHODS:
            x = problem.restore(methods.ready(method, problem), truth)
            psnr[method][name] = rv.metrics.psnr(x, truth, 1.0).quantile(0.5).item()
            images[name][method] = x[shown]
            report.progress(f"{name}, {method}: {psnr[method][name]:.2f} dB")
    report.print_beside("Median PSNR in dB", psnr, paper.TABLE_2_1)
    report.save(report.gallery(images), options.out / "table_2_1.png")


if __name__ == "__main__":
    main()
