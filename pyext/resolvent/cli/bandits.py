"""``resolvent bandits``: the dissertation's Figures 5.1 to 5.3, simulated again."""

import csv
import math
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from resolvent._output import check_output, replacing
from resolvent.bandits import SparseBandit, printed_exploration
from resolvent.bandits.simulation import contestants
from resolvent.cli.bandits_figure import Panel, save_panels
from resolvent.cli.figure import check_figure
from resolvent.cli.terminal import say
from resolvent.cli.volumes import counted, solved_slices
from resolvent.io.checkpoint import checkpoint_path

_FIGURES = ("5.1", "5.2", "5.3")
_SHARES_NONZERO = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0)
_NOISE_VARIANCES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)


def bandits(
    output: Annotated[Path, typer.Option("--output", "-o", help="The figure, a .png file.")] = Path(
        "bandits.png"
    ),
    figure: Annotated[
        list[str] | None,
        typer.Option(
            help="5.1: regret in each round; 5.2: against sparsity; 5.3: against noise. "
            "May be repeated.",
            show_default="all",
        ),
    ] = None,
    table: Annotated[Path | None, typer.Option(help="Also write the curves as CSV.")] = None,
    trials: Annotated[int, typer.Option(min=1, max=100_000, help="Problems for each point.")] = 30,
    rounds: Annotated[int, typer.Option(min=1, max=1_000_000, help="Rounds in a trial.")] = 200,
    dim: Annotated[int, typer.Option(min=1, help="Features of an arm.")] = 100,
    arms: Annotated[int, typer.Option(min=1, help="Arms to choose from.")] = 1000,
    nonzero: Annotated[
        int | None, typer.Option(min=1, help="Weights that are not zero.", show_default="5")
    ] = None,
    noise_std: Annotated[float, typer.Option(help="Standard deviation of the noise.")] = 0.1,
    estimate_noise: Annotated[
        bool, typer.Option("--estimate-noise", help="Do not tell the policies the noise level.")
    ] = False,
    printed: Annotated[
        bool, typer.Option("--printed", help="Sample with the dissertation's constant v.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="The first trial's seed.")] = 0,
) -> None:
    """Play five policies on simulated sparse linear bandits, and draw their regret."""
    if unknown := sorted(set(figure or []) - set(_FIGURES)):
        raise ValueError(f"--figure {unknown[0]}: expected one of {', '.join(_FIGURES)}")
    check_figure(output)
    if table is not None and table.suffix.lower() != ".csv":
        raise ValueError(f"{table}: expected a name that ends in .csv")
    outputs = [output] if table is None else [output, table]
    check_output(outputs)
    nonzero = min(5, dim) if nonzero is None else nonzero
    estimate_noise = estimate_noise or not noise_std
    exploration = printed_exploration(dim, rounds) if printed else 1.0
    # This also refuses bad sizes, before any work.
    names = list(contestants(SparseBandit(dim, arms, nonzero, noise_std), None))

    counts = sorted({max(1, round(share * dim)) for share in _SHARES_NONZERO})
    sweeps = {
        "5.1": [(nonzero, noise_std)],
        "5.2": [(count, noise_std) for count in counts],
        "5.3": [(nonzero, math.sqrt(variance)) for variance in _NOISE_VARIANCES],
    }
    sweeps = {name: sweep for name, sweep in sweeps.items() if not figure or name in figure}
    problems = sorted({problem for sweep in sweeps.values() for problem in sweep})

    def trial(number: int) -> np.ndarray:
        regrets = []
        for count, std in problems:
            bandit = SparseBandit(dim, arms, count, std, seed + number)
            policies = contestants(bandit, None if estimate_noise else std, exploration)
            regrets.append([bandit.play(policy, rounds) for policy in policies.values()])
        return np.array(regrets)

    settings = {"problems": problems, "options": (dim, arms, seed, estimate_noise, printed)}
    shape = trials, len(problems), len(names), rounds
    with solved_slices(
        trial,
        checkpoint_path(output),
        [],
        settings | {"shape": shape},
        shape,
        np.dtype(np.float64),
        noun="trial",
        activity="Playing",
    ) as done:
        regrets = done.records()
        panels = [
            _panel(name, sweep, [regrets[:, problems.index(problem)] for problem in sweep])
            for name, sweep in sweeps.items()
        ]
        caption = (
            f"{counted(dim, 'feature')}, {counted(arms, 'arm')}, {counted(rounds, 'round')}. "
            f"Mean of {counted(trials, 'trial')}, ± one standard deviation."
        )
        with replacing(*outputs) as temporaries:
            save_panels(temporaries[0], panels, names, caption)
            if table is not None:
                _save_table(temporaries[1], panels, names)
        if (nonzero, noise_std) in problems:
            say(f"Total regret, {nonzero} non-zero, noise {noise_std:g}. {caption}")
            totals = regrets[:, problems.index((nonzero, noise_std))].sum(-1)
            for name, mean, std in zip(names, totals.mean(0), totals.std(0), strict=True):
                say(f"  {name:<20}{mean:7.1f} ± {std:.1f}")
    say(f"Wrote {' and '.join(map(str, outputs))}")


def _panel(name: str, sweep: list[tuple[int, float]], regrets: list[np.ndarray]) -> Panel:
    """`regrets` has an array (trials, policies, rounds) for each problem of the sweep."""
    counts, stds = np.array(sweep).T
    if name == "5.1":
        values = regrets[0]
        title, labels = f"s = {counts[0]:g}, σ = {stds[0]:g}", ("round", "regret in the round")
        x = np.arange(1, values.shape[-1] + 1)
    else:
        values = np.stack([regret.sum(-1) for regret in regrets], -1)
        if name == "5.2":
            title, x, labels = f"σ = {stds[0]:g}", counts, ("non-zero weights s", "total regret")
        else:
            title, x, labels = f"s = {counts[0]:g}", stds**2, ("noise variance σ²", "total regret")
    return Panel(name, title, labels, name == "5.3", x, values.mean(0), values.std(0))


def _save_table(path: Path, panels: list[Panel], names: list[str]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["figure", "policy", "x", "mean", "std"])
        for panel in panels:
            for name, means, stds in zip(names, panel.mean, panel.std, strict=True):
                for point in zip(panel.x, means, stds, strict=True):
                    writer.writerow([panel.number, name, *(f"{value:.7g}" for value in point)])
