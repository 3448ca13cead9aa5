"""Figure 2.13: the training loss round a Neumann network and a gradient descent network."""

import chapter_2
import report
import torch
from experiment import Experiment, parser
from landscape import landscape, local_minima
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor, nn

PROBLEMS, METHODS = ("deblur", "sr10", "cs8"), ("NN", "GDN")
REACH, CROPS = 1.25, 8
BASIN = 10.0  # decibels above the centre


def rise(model: nn.Module, problem: Experiment, offsets: Tensor, seed: int) -> Tensor:
    """The loss on training crops, in decibels above that of the trained weights."""
    torch.manual_seed(seed)
    x = torch.stack([problem.data.training[index] for index in range(CROPS)])

    def loss(model: nn.Module) -> Tensor:
        return (problem.restore(model, x) - x).double().square().mean()

    return 10 * (landscape(model, loss, offsets, seed) / loss(model)).log10()


def plot(rises: dict[str, dict[str, Tensor]], offsets: Tensor) -> Figure:
    figure = Figure((2.6 * len(rises) + 0.8, 5), layout="constrained")
    grid = figure.subplots(len(METHODS), len(rises), sharex=True, sharey=True, squeeze=False)
    levels = [-1, 1, 3, 6, 10, 20, 30, 40, 60, 80]
    for column, (problem, methods) in zip(grid.T, rises.items(), strict=True):
        for axes, (method, values) in zip(column, methods.items(), strict=True):
            colours = colormaps["viridis"].resampled(len(levels))(range(len(levels)))
            filled = axes.contourf(offsets, offsets, values, levels, colors=colours, extend="max")
            axes.set(title=f"{method}, {problem}", aspect=1)
    figure.colorbar(filled, ax=grid, ticks=levels, label="loss above the centre (dB)")
    return figure


def main() -> None:
    arguments = parser(__doc__, PROBLEMS, **chapter_2.SCALE)
    arguments.add_argument("--points", type=int, default=10, help="on each side of the centre")
    options = arguments.parse_args()
    methods = chapter_2.Methods(options)
    offsets = torch.linspace(-REACH, REACH, 2 * options.points + 1)
    rises = {
        problem.name: {
            method: rise(methods.trained(method, problem), problem, offsets, options.seed)
            for method in METHODS
        }
        for problem in map(chapter_2.experiment, options.problems)
    }
    cells = {
        f"{problem}, {method}": {
            f"share within {BASIN:g} dB of the centre": f"{(values < BASIN).float().mean():.1%}",
            "median rise at the edge": f"{_edge(values).median():.0f} dB",
            "local minima": str(local_minima(values)),
        }
        for problem, each in rises.items()
        for method, values in each.items()
    }
    report.print_table(
        "The paper finds NN's basins wider, steeper outside, with fewer minima", cells
    )
    report.save(plot(rises, offsets), options.out / "figure_2_13.png")


def _edge(values: Tensor) -> Tensor:
    return torch.cat([values[[0, -1]].flatten(), values[1:-1, [0, -1]].flatten()])


if __name__ == "__main__":
    main()
