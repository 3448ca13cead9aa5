"""The data so far, in a form that makes ridge regression a few matrix-vector products."""

import numpy as np

from resolvent.bandits.arrays import SMALLEST, Array
from resolvent.bandits.state import Stateful
from resolvent.ops import _native

# Beyond this, I + ρXXᵀ loses its I to rounding.
MAX_STRENGTH = 1e8
_SPARE_ROWS = 48
_BLOCK_COLUMNS = 1024
# Up to here, appending rows one by one costs less than factorising them together.
_FEW_ROWS = 8


class Observations(Stateful):
    """Rows [X y] under the prior θ ~ N(0, σ² ρ I), whitened: Z = W [X y], WᵀW = (I + ρXXᵀ)⁻¹.

    W is lower triangular, so a new observation appends a row to Z and to W. Once there are
    clearly more rows than features, a triangular factor stands in for them. So time and memory go
    with dim × min(count, dim), and no dim × dim matrix exists while the data are fewer.

    ρ is `strength` over the mean squared norm of the rows of X, to within a factor of two.
    """

    def __init__(self, dim: int, strength: float = 0.0) -> None:
        self.dim, self.strength = dim, strength
        self.count, self.energy = 0, 0.0
        self.floor = 0.0
        """ρ."""
        self.totals = np.zeros((2, dim + 1))
        """The diagonal and the last row of ZᵀZ."""
        self._rows = 0
        self._table, self._whitener = np.zeros((0, dim + 1)), np.zeros((0, 0))

    @property
    def table(self) -> Array:
        return self._table[: self._rows]

    @property
    def whitener(self) -> Array:
        """W. Without a floor it is the identity, and is not stored."""
        return self._whitener[: self._rows, : self._rows]

    def add(self, rows: Array) -> Array:
        """Take in rows [X y]. ZᵀZ grows by AᵀA, for the A that is returned, unless ρ changes."""
        count, limit = len(rows), self.dim + 1 + max(_SPARE_ROWS, self.dim // 4)
        self.count += count
        if self.strength:
            self.energy += float(np.vdot(features := rows[:, :-1], features))
            if not 0.5 < self.floor * self.energy / (self.count * self.strength) < 2:
                self.set_strength(self.strength)
        if count > limit:
            rows = _condensed(rows)
        if self._rows + len(rows) > limit and self._rows > self.dim + 1:
            self._compress()
        start = self._rows
        if self.floor and len(rows) <= _FEW_ROWS:
            self._resize(start + len(rows))
            for k in range(len(rows)):
                _native.kernels.whitened_append(
                    self._table, self._whitener, start + k, self.floor, rows[k], self.totals
                )
        else:
            self._append_block(rows)
        return self._table[start : self._rows]

    def set_strength(self, strength: float) -> None:
        self.strength = strength
        if self.energy > SMALLEST**2:
            self._whiten(strength * self.count / self.energy)

    def ridge_mean(self) -> Array:
        return self.floor * self.totals[1, :-1]

    def draw(self, centre: Array, scale: float, rng: np.random.Generator) -> Array:
        """θ for the prior mean `centre`, which it overwrites, spread as if σ were `scale`."""
        noise = rng.normal(0, scale, self.dim + self._rows)
        _native.kernels.whitened_draw(
            self._table, self._whitener, self._rows, self.floor, noise, centre
        )
        return centre

    def ridge_variances(self, arms: Array) -> Array:
        """xᵀ(I/ρ + XᵀX)⁻¹x for each arm."""
        return self.floor * np.vecdot(arms, arms) - self.explained(arms, self.table)

    def explained(self, arms: Array, rows: Array) -> Array:
        """What these rows of Z take off each arm's variance."""
        overlaps = arms @ rows[:, :-1].T
        overlaps *= self.floor
        return np.vecdot(overlaps, overlaps)

    def log_determinant(self) -> float:
        """Of I + ρXᵀX."""
        return -2 * float(np.log(self.whitener.diagonal()).sum())

    def state(self) -> dict[str, Array]:
        return self._gather("strength", "count", "energy", "floor", "totals", "table", "whitener")

    def restore(self, state: dict[str, Array]) -> None:
        self._scatter(state, strength=(), count=(), energy=(), floor=(), totals=self.totals.shape)
        rows = len(self._stored(state, "table", (None, self.dim + 1)))
        whitener = self._stored(state, "whitener", (rows if self.floor else 0,) * 2)
        self._resize(rows)
        self.table[:], self.whitener[:] = state["table"], whitener

    def _append_block(self, rows: Array) -> None:
        old = self._rows
        if self.floor:
            overlaps = self.floor * (rows[:, :-1] @ self.table[:, :-1].T)
            rows, mixing = rows - overlaps @ self.table, -overlaps @ self.whitener
            # The new rows' covariance as a sum of squares, which cannot cancel.
            spread = self.floor * (rows[:, :-1] @ rows[:, :-1].T) + mixing @ mixing.T
            scale = _inverse_root(np.eye(len(rows)) + spread)
            rows, mixing = scale @ rows, np.hstack([scale @ mixing, scale])
        self._resize(old + len(rows))
        self.table[old:] = rows
        if self.floor:
            self.whitener[old:] = mixing
        self._tally(rows)

    def _whiten(self, floor: float) -> None:
        table = self.table
        whitener = self.whitener if self.floor else np.eye(self._rows)
        features = table[:, :-1]
        change = _inverse_root(whitener @ whitener.T + floor * (features @ features.T))
        for start in range(0, self.dim + 1, _BLOCK_COLUMNS):  # no second copy of a wide table
            block = table[:, start : start + _BLOCK_COLUMNS]
            block[:] = change @ block
        if not self.floor:
            self._whitener = np.zeros((len(self._table),) * 2)
        self.floor = floor
        self.whitener[:] = change @ whitener
        self.totals[:] = 0
        self._tally(table)

    def _compress(self) -> None:
        floor = self.floor
        rows = _condensed(_invert_lower(self.whitener) @ self.table if floor else self.table)
        self._rows = 0
        self._resize(len(rows))
        self.table[:] = rows
        if floor:
            self.floor = 0.0
            self._whiten(floor)

    def _resize(self, rows: int) -> None:
        # The capacity follows from the size alone, as BLAS may round differently for each stride.
        capacity = 1 << max(4, (rows - 1).bit_length())
        if capacity != len(self._table):
            table, whitener = self.table, self.whitener
            self._table = np.zeros((capacity, self.dim + 1))
            self._whitener = np.zeros((capacity if self.floor else 0,) * 2)
            self.table[:], self.whitener[:] = table, whitener
        self._rows = rows

    def _tally(self, rows: Array) -> None:
        self.totals[0] += np.einsum("ij,ij->j", rows, rows)
        self.totals[1] += np.dot(rows[:, -1], rows)


def _condensed(rows: Array) -> Array:
    """A square table with the same Gram matrix."""
    try:
        return np.linalg.cholesky(rows.T @ rows).T.copy()
    except np.linalg.LinAlgError:
        return np.ascontiguousarray(np.linalg.qr(rows, "r"))


def _inverse_root(matrix: Array) -> Array:
    return _invert_lower(np.linalg.cholesky(matrix))


def _invert_lower(lower: Array) -> Array:
    """By halves. SciPy's routine would wake a second BLAS, whose threads spin against NumPy's."""
    half = len(lower) // 2
    inverse = np.zeros(lower.shape)
    if half < 40:
        _native.kernels.invert_lower(np.ascontiguousarray(lower), inverse)
        return inverse
    inverse[:half, :half] = top = _invert_lower(lower[:half, :half])
    inverse[half:, half:] = bottom = _invert_lower(lower[half:, half:])
    inverse[half:, :half] = -bottom @ (lower[half:, :half] @ top)
    return inverse
