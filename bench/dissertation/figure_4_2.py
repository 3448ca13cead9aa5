"""Figure 4.2: unrolled and equilibrium models, run for other lengths than in training."""

import copy

import chapter_4
import report
from chapter_4 import EQUILIBRIUM, UNROLLED, Started
from experiment import Experiment, parser
from matplotlib.figure import Figure

import resolvent as rv

LONGER = 4
PLOTTED, ITERATIONS = "mri8", (1, 2, 3, 5, 7, 10, 14, 20, 30, 45, 80, 120)


def psnr_after(model: Started, n: int, problem: Experiment, plain: bool = False) -> float:
    """`plain` iterates an equilibrium model's step with no acceleration, as unrolling does."""
    loop = copy.copy(model.loop)
    if plain or isinstance(loop, rv.Unrolled):
        loop = rv.Unrolled(loop.step, n)
    else:
        loop.tol, loop.max_iter = 0, n
    return problem.psnr(Started(loop, model.lam), problem.data.test).mean().item()


def plot(methods: chapter_4.Methods, problem: Experiment) -> Figure:
    figure = Figure((8, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    lines = [
        (left, "DE-Prox", "DE-Prox", False),
        (left, "DE-Prox", "DE-Prox, plain iteration", True),
        (left, "PnP-Prox", "PnP-Prox", False),
        (right, "DU-Prox-5", "trained for 5", False),
        (right, "DU-Prox", f"trained for {UNROLLED}", False),
        (right, "DU-Prox-20", "trained for 20", False),
    ]
    for axes, name, label, plain in lines:
        model = methods.ready(name, problem)
        psnr = [psnr_after(model, n, problem, plain) for n in ITERATIONS]
        axes.semilogx(ITERATIONS, psnr, ".-", label=label)
    # A model that diverges would squeeze the rest into a line.
    best = max(max(line.get_ydata()) for axes in (left, right) for line in axes.lines)
    left.set(title=f"Fixed points, {problem.name}", ylabel="PSNR (dB)", ylim=(best - 6, best + 0.3))
    right.set(title=f"DU-Prox, {problem.name}")
    for axes in (left, right):
        axes.set_xlabel("iterations")
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)
    return figure


def main() -> None:
    options = parser(__doc__, chapter_4.PROBLEMS, **chapter_4.SCALE).parse_args()
    methods = chapter_4.Methods(options)
    problems = [chapter_4.experiment(name) for name in options.problems]

    def change(name: str, problem: Experiment) -> str:
        model = methods.ready(name, problem)
        n = EQUILIBRIUM if isinstance(model.loop, rv.Equilibrium) else UNROLLED
        return f"{psnr_after(model, LONGER * n, problem) - psnr_after(model, n, problem):+.3f}"

    report.print_table(
        f"Change of mean PSNR in dB, run {LONGER} times longer than in training. "
        "The paper plots a steep fall for DU, and none for DE",
        {
            name: {problem.name: change(name, problem) for problem in problems}
            for name in chapter_4.TRAINED
            if name != "Neumann"
        },
    )
    report.save(plot(methods, chapter_4.experiment(PLOTTED)), options.out / "figure_4_2.png")


if __name__ == "__main__":
    main()
