"""Table 4.1: plug-and-play, unrolled and equilibrium methods, on five inverse problems."""

from collections import defaultdict

import chapter_4
import paper
import report
from datasets import GREY, most_varied
from experiment import parser

import resolvent as rv


def main() -> None:
    options = parser(__doc__, chapter_4.PROBLEMS, **chapter_4.SCALE).parse_args()
    methods = chapter_4.Methods(options)
    psnr: paper.Table = defaultdict(dict)
    ssim: paper.Table = defaultdict(dict)
    images = {}
    for name in options.problems:
        problem = chapter_4.experiment(name)
        truth, shown = problem.data.test, most_varied(problem.data.test)
        images[name] = {"truth": truth[shown]}
        # SSIM compares brightness, so photographs go back to the range from 0 to 1.
        grey = 0 if truth.is_complex() else GREY
        for method in chapter_4.METHODS:
            x = problem.restore(methods.ready(method, problem), truth)
            psnr[method][name] = rv.metrics.psnr(x, truth, 1.0).mean().item()
            ssim[method][name] = rv.metrics.ssim(x + grey, truth + grey, 1.0).mean().item()
            images[name][method] = x[shown]
            report.progress(f"{name}, {method}: {psnr[method][name]:.2f} dB")
    report.print_beside("Mean PSNR in dB", psnr, paper.TABLE_4_1_PSNR)
    report.print_beside("Mean SSIM", ssim, paper.TABLE_4_1_SSIM)
    report.save(report.gallery(images), options.out / "table_4_1.png")


if __name__ == "__main__":
    main()
