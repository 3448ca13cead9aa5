"""Where the lines of k-space really lie.

A line that is a column out of place is unrelated to the one expected, so descent from the reported
positions finds nothing. Instead the lines are placed from the centre outwards, each by a search.
An object has edges, so nearby lines are correlated by amounts that depend on their distance; the
model's reconstruction from the other lines tells where those edges are.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from resolvent.adaptation.examples import Example, spread
from resolvent.adaptation.reuse import ReuseAndRegularize
from resolvent.adaptation.variants import coil_maps, rebuilt
from resolvent.operators import MRI, DisplacedLines, FourierLines, LinearOperator
from resolvent.operators.fourier_lines import down_columns, line_waves
from resolvent.operators.spectral import power

# In columns.
_REACH, _FINENESS = 2.25, 0.125
_RINGS, _FOLDS, _LAST_SWEEPS = 6, 3, 2
_NEIGHBOURS = 10
_MAX_ITEMS, _MAX_ROWS = 8, 384
# Of the brightest pixel's power: no pixel is ruled out.
_BACKGROUND = 1e-3
# The error in a line, over its share of the object's power, is about this over its frequency².
_DETAIL = 40.0
# The cost of a shift of one column, which settles lines that have no near neighbour.
_PULL = 0.01
_LEAST_SHIFT = 0.3


def fit_lines(reuse: ReuseAndRegularize, examples: Sequence[Example]) -> Tensor | None:
    """The positions, or None if the lines lie where they are said to.

    The unbroken run of lines at the centre is taken to be in place.
    """
    search = _Search(reuse, spread(examples, _MAX_ITEMS))
    outer = (~search.placed).nonzero()[:, 0]
    outer = outer[(search.reported[outer] - search.centre + 0.5).abs().argsort(stable=True)]
    if not len(outer):
        return None
    for ring in outer.tensor_split(min(_RINGS, len(outer))):
        search.place(ring)
        search.sweep(outer[search.placed[outer]])
    for _ in range(_LAST_SWEEPS):
        search.sweep(outer)
    found = search.positions
    if (found - search.reported)[outer].abs().median() < _LEAST_SHIFT:
        return None
    before, after = (search.held_out(positions, outer) for positions in (search.reported, found))
    return found if after < before else None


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
    def __init__(self, reuse: ReuseAndRegularize, examples: Sequence[Example]) -> None:
        self.reuse, self.examples, self.turn = reuse, examples, 0
        self.size = examples[0].A1.adjoint(examples[0].y).shape[2:]
        reported = [_reported(example, self.size)[0] for example in examples]
        if not all(torch.equal(other, reported[0]) for other in reported):
            raise ValueError("A: expected the same lines in every item in order to estimate them")
        self.reported = reported[0].to(examples[0].y.real.dtype)
        self.positions, self.centre = self.reported.clone(), self.size[1] // 2
        self.placed = self._central_run()

    def sweep(self, lines: Tensor) -> None:
        """Places `lines` again, now that they have neighbours on both sides."""
        for fold in self._folds(lines):
            self.place(fold)

    def held_out(self, positions: Tensor, lines: Tensor) -> float:
        """How badly the model predicts `lines` from the others, if all lie at `positions`."""
        self.positions, total = positions, 0.0
        for fold in self._folds(lines):
            self.placed[fold] = False
            rows, measured, _ = self._rows(self.examples)
            total += float(_log_misfit(rows, positions[fold], measured[:, fold]).sum())
            self.placed[fold] = True
        return total

    def place(self, lines: Tensor) -> None:
        self.placed[lines] = False
        # Of a larger set, half serves in each turn.
        self.turn += 1
        halved = len(self.examples) > _MAX_ITEMS // 2
        rows, measured, noise = self._rows(
            self.examples[self.turn % 2 :: 2] if halved else self.examples
        )
        shifts = torch.arange(-_REACH, _REACH + _FINENESS / 2, _FINENESS).to(self.positions)
        for line in lines.tolist():
            choices = self.reported[line] + shifts
            near = self._near(self.reported[line])
            mean, variance = self._predicted(rows, measured, noise, choices, near)
            surprise = (power(mean - measured[:, line, None]) / variance).mean(0).log()
            # The Gaussian's choice errs outwards, and that of the model's own misfit inwards.
            misfit = _log_misfit(rows, choices, measured[:, line, None])
            cost = surprise + variance.log().mean(0) + misfit + _PULL * shifts**2
            self.positions[line] = choices[cost.argmin()]
            self.placed[line] = True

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
            A = FourierLines(self.positions[self.placed], self.size, maps)
            x = self.reuse(lines[..., self.placed], A, example.noise_std, example.A0)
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

    def _predicted(
        self, rows: Tensor, measured: Tensor, noise: Tensor, choices: Tensor, near: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The Gaussian mean and variance (rows, choices) of a line, given those `near` it."""
        here, there = (self._waves(p).to(rows.dtype) for p in (choices, self.positions[near]))
        envelope = (power(rows) + _BACKGROUND).to(rows.dtype)
        covariance = _weighted(envelope, there, there.conj()).to(torch.complex128)
        covariance.diagonal(dim1=1, dim2=2).add_(noise)
        factor = torch.linalg.cholesky_ex(covariance).L
        right = torch.cat([_weighted(envelope, there, here.conj()), measured[:, near, None]], 2)
        whitened = torch.linalg.solve_triangular(factor, right.to(torch.complex128), upper=False)
        links, data = whitened[..., :-1], whitened[..., -1:]
        alone = envelope.real @ power(here)
        return (links.conj() * data).sum(1), (alone - power(links).sum(1)).clamp(min=0) + 2 * noise

    def _waves(self, positions: Tensor) -> Tensor:
        """(W, L), each as strong as an image is at its frequency."""
        strength = (_DETAIL / (4 + (positions - self.centre).square())).sqrt()
        return line_waves(positions, self.size[1])[0] * strength


def _log_misfit(rows: Tensor, positions: Tensor, measured: Tensor) -> Tensor:
    predicted = rows @ line_waves(positions, rows.shape[1])[0].to(rows.dtype)
    return power(predicted - measured).mean(0).log()


def _weighted(weights: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Σ weights[r, u] left[u, i] right[u, j], as (r, i, j)."""
    pairs = left[:, :, None] * right[:, None]
    return (weights @ pairs.flatten(1)).unflatten(1, pairs.shape[1:])
