"""Where the lines of k-space really lie.

A line that is a column out of place is unrelated to the one expected, so descent from the reported
positions finds nothing. Instead the lines are placed from the centre outwards, each by a search.
An object has edges, so nearby lines are correlated by amounts that depend on their distance; the
model's reconstruction from the other lines tells where those edges are.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from resolvent.adaptation.examples import Example, spread
from resolvent.adaptation.judge import Solver, mean_log, solver_of, turned
from resolvent.adaptation.reuse import ReuseAndRegularize
from resolvent.adaptation.variants import coil_maps, rebuilt
from resolvent.operators import MRI, DisplacedLines, FourierLines, LinearOperator
from resolvent.operators.fourier_lines import down_columns, line_waves
from resolvent.operators.spectral import power

# In columns.
_REACH, _FINENESS = 2.25, 0.125
_RINGS, _FOLDS, _LAST_SWEEPS = 6, 3, 2
_NEIGHBOURS = 10
_MAX_ITEMS, _MAX_REHEARSED, _MAX_ROWS = 8, 4, 384
# A reconstruction's edges are softer than the object's, so their power is raised to this. Every
# pixel also gets this share of the mean, so that none is ruled out.
_SHARPENING, _BACKGROUND = 1.5, 0.01
# In columns from the centre. Further out, the edges' spectrum is the image's times the frequency.
_CORNER = 2.0
# The cost of a shift of one column, which settles lines that have no near neighbour.
_PULL = 0.01
# In the logarithm of a held-out line's squared misfit.
_LEAST_GAIN = 0.1


def fit_lines(reuse: ReuseAndRegularize, examples: Sequence[Example]) -> Tensor | None:
    """The positions, or None if the lines lie where they are said to.

    The unbroken run of lines at the centre is taken to be in place.
    """
    chosen = spread(examples, _MAX_ITEMS)
    search = _Search(_guide(reuse, chosen), chosen)
    if not len(search.outer):
        return None
    found = search.run()
    gain = search.held_out(search.reported) - search.held_out(found)
    return found if gain > _LEAST_GAIN * len(search.outer) else None


def _guide(reuse: ReuseAndRegularize, examples: Sequence[Example]) -> Solver:
    """The model reused, or simply given the lines: whichever rehearses better on displaced ones."""

    def told(example: Example) -> Tensor:
        return reuse.solve(example.y, example.A1)

    reused, rehearsals = solver_of(reuse), []
    if not reuse.takes_operator:
        return reused
    for example in spread(examples, _MAX_REHEARSED):
        x = turned(reused(example), ())
        positions, lines = _reported(example, x.shape[2:])
        displaced = _as_lines(example, positions + 0.5, lines, x.shape[2:])
        rehearsals.append((displaced._replace(y=displaced.A1(x)), x))

    def error(solver: Solver) -> float:
        return mean_log([solver(example) - x for example, x in rehearsals])

    try:
        return min(reused, told, key=error)
    except (AttributeError, RuntimeError, TypeError, ValueError):  # It knows only masks.
        return reused


def _as_lines(example: Example, positions: Tensor, lines: Tensor, size: Sequence[int]) -> Example:
    return example._replace(y=lines, A1=FourierLines(positions, size, coil_maps(example.A1)))


def with_positions(A: LinearOperator, positions: Tensor, size: Sequence[int]) -> LinearOperator:
    if isinstance(A, MRI):
        return DisplacedLines(positions, _columns(A, size), size, A.maps)
    return rebuilt(A, positions=positions)


def _columns(A: MRI, size: Sequence[int]) -> Tensor:
    mask = A.mask.expand(*A.mask.shape[:-1], size[1]).reshape(-1, size[1])
    if not ((mask == 0).all(0) | (mask == 1).all(0)).all():
        raise ValueError("A: expected a mask of whole columns in order to estimate their positions")
    return mask[0].nonzero()[:, 0]


def _reported(example: Example, size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The positions that the operator gives, and the lines of y."""
    A = example.A1
    if isinstance(A, MRI):
        return _columns(A, size), example.y[..., _columns(A, size)]
    assert isinstance(A, FourierLines | DisplacedLines)
    lines = example.y[..., A.columns] if isinstance(A, DisplacedLines) else example.y
    return A.positions.flatten(), lines


class _Search:
    def __init__(self, guide: Solver, examples: Sequence[Example]) -> None:
        self.guide, self.examples, self.turn = guide, examples, 0
        self.size = examples[0].A1.adjoint(examples[0].y).shape[2:]
        reported = [_reported(example, self.size)[0] for example in examples]
        if not all(torch.equal(other, reported[0]) for other in reported):
            raise ValueError("A: expected the same lines in every item in order to estimate them")
        self.reported = reported[0].to(examples[0].y.real.dtype)
        self.positions, self.centre = self.reported.clone(), self.size[1] // 2
        self.placed = self._central_run()
        outer = (~self.placed).nonzero()[:, 0]
        self.outer = outer[(self.reported[outer] - self.centre + 0.5).abs().argsort(stable=True)]

    def run(self) -> Tensor:
        for ring in self.outer.tensor_split(min(_RINGS, len(self.outer))):
            self._place(ring)
            self._sweep(self.outer[self.placed[self.outer]])
        for _ in range(_LAST_SWEEPS):
            self._unstretch()
            self._sweep(self.outer)
        self._unstretch()
        return self.positions

    def held_out(self, positions: Tensor) -> float:
        """How badly the model predicts outer lines from the others, if all lie at `positions`."""
        self.positions, total = positions, 0.0
        for fold in self._folds(self.outer):
            self.placed = torch.ones_like(self.placed).index_fill(0, fold, False)
            rows, measured, _ = self._rows(self.examples)
            predicted = rows @ line_waves(positions[fold], self.size[1])[0].to(rows.dtype)
            total += float(power(predicted - measured[:, fold]).mean(0).log().sum())
        return total

    def _unstretch(self) -> None:
        """Leaves only as much of a stretch as independent shifts would show by chance.

        Stretched lines show a narrower object, which is as plausible, so the search drifts.
        """
        offsets = self.reported[self.outer] - self.centre
        direction = F.normalize(offsets, dim=0)
        shifts = (self.positions - self.reported)[self.outer]
        stretch = shifts @ direction
        chance = (shifts - stretch * direction).std(correction=0)
        self.positions[self.outer] -= (stretch - stretch.clamp(-chance, chance)) * direction

    def _sweep(self, lines: Tensor) -> None:
        """Places `lines` again, now that they have neighbours on both sides."""
        for fold in self._folds(lines):
            self._place(fold)

    def _place(self, lines: Tensor) -> None:
        self.placed[lines] = False
        edges, measured, noise = self._evidence()
        shifts = torch.arange(-_REACH, _REACH + _FINENESS / 2, _FINENESS).to(self.positions)
        for line in lines.tolist():
            choices, near = self.reported[line] + shifts, self._near(self.reported[line])
            # A strength that followed the choice would draw a weak line outwards.
            here = self._waves(choices, self.reported[line])
            there = self._waves(self.positions[near], self.positions[near])
            mean, variance = _predicted(edges, noise, here, there, measured[:, near])
            surprise = (power(mean - measured[:, line, None]) / variance).mean(0).log()
            cost = surprise + variance.log().mean(0) + _PULL * shifts**2
            self.positions[line] = choices[cost.argmin()]
            self.placed[line] = True

    def _evidence(self) -> tuple[Tensor, Tensor, Tensor]:
        """As `_rows`, but with the power of each row's edges."""
        # Of a larger set, half serves in each turn.
        self.turn += 1
        halved = len(self.examples) > _MAX_ITEMS // 2
        chosen = self.examples[self.turn % 2 :: 2] if halved else self.examples
        rows, measured, noise = self._rows(chosen)
        offsets = torch.fft.fftfreq(self.size[1], 1 / self.size[1], device=rows.device)
        edges = power(torch.fft.ifft(torch.fft.fft(rows) * (_CORNER + 1j * offsets)))
        edges = F.avg_pool1d(edges, 3, 1, 1)
        sharper = edges**_SHARPENING
        return edges.mean() * (sharper / sharper.mean() + _BACKGROUND), measured, noise

    def _folds(self, lines: Tensor) -> list[Tensor]:
        lines = lines[self.reported[lines].argsort(stable=True)]
        return [lines[fold::_FOLDS] for fold in range(min(_FOLDS, len(lines)))]

    def _central_run(self) -> Tensor:
        offsets, order = (self.reported - self.centre).sort()
        runs = torch.cat([offsets.new_zeros(1), (offsets.diff() > 1.01).cumsum(0)])
        return (runs == runs[offsets.abs().argmin()])[order.argsort()]

    def _near(self, position: Tensor) -> Tensor:
        placed = self.placed.nonzero()[:, 0]
        return placed[(self.positions[placed] - position).abs().argsort(stable=True)[:_NEIGHBOURS]]

    def _rows(self, chosen: Sequence[Example]) -> tuple[Tensor, Tensor, Tensor]:
        """Rows of coil images from the placed lines, with all their lines and their noise."""
        parts = []
        for example in chosen:
            lines, maps = _reported(example, self.size)[1], coil_maps(example.A1)
            placed = self.positions[self.placed], lines[..., self.placed]
            x = self.guide(_as_lines(example, *placed, self.size))
            x = x if maps is None else maps * x
            peak = x.abs().max()
            rows, measured = (
                t.flatten(0, 2) / peak for t in (x, down_columns(torch.fft.ifft, lines))
            )
            noise = (example.splittable_noise() / peak).square().expand(len(rows), 1)
            step = math.ceil(len(rows) * len(chosen) / _MAX_ROWS)
            parts.append([t[::step] for t in (rows, measured, noise)])
        rows, measured, noise = map(torch.cat, zip(*parts, strict=True))
        return rows, measured, noise

    def _waves(self, positions: Tensor, nominal: Tensor) -> Tensor:
        """(W, L): from a row's edges to its lines, as strong as at the `nominal` positions."""
        return line_waves(positions, self.size[1])[0] / (_CORNER + 1j * (nominal - self.centre))


def _predicted(
    edges: Tensor, noise: Tensor, here: Tensor, there: Tensor, known: Tensor
) -> tuple[Tensor, Tensor]:
    """The Gaussian mean and variance of each line `here`, given the `known` lines `there`."""
    covariance = _weighted(edges, there, there.conj())
    covariance.diagonal(dim1=1, dim2=2).add_(noise)
    factor = torch.linalg.cholesky_ex(covariance).L
    right = torch.cat([_weighted(edges, there, here.conj()), known[..., None]], 2)
    whitened = torch.linalg.solve_triangular(factor, right, upper=False)
    links, data = whitened[..., :-1], whitened[..., -1:]
    alone = edges.double() @ power(here)
    return (links.conj() * data).sum(1), (alone - power(links).sum(1)).clamp(min=0) + 2 * noise


def _weighted(weights: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Σ weights[r, u] left[u, i] right[u, j], as (r, i, j)."""
    pairs = left[:, :, None] * right[:, None]
    sums = weights.to(pairs.real) @ torch.view_as_real(pairs).flatten(1)
    return torch.view_as_complex(sums.unflatten(1, (*pairs.shape[1:], 2)))
