"""Other starts for the greedy search, which misses features that matter only together."""

import copy
import math

import numpy as np

from resolvent.bandits.relevance import Penalty, RelevanceModel

_LENIENT = Penalty(1.0)
# A nearly flat prior's precision, as a share of its feature's energy.
_FLAT = 1e-10
# The start from all features needs a dim × dim matrix.
_MOST_FEATURES = 2048


def restarted(
    model: RelevanceModel, noise_std: float | None, penalty: Penalty, tol: float, max_steps: int
) -> RelevanceModel:
    """The fitted model, or one that is clearly better."""

    def winner(rival: RelevanceModel) -> RelevanceModel:
        _, settled = rival.fit(noise_std, penalty, tol, max_steps)
        is_better = settled and rival.objective(penalty) > model.objective(penalty) + 1
        return rival if is_better and _is_sound(rival) else model

    if penalty.first > _LENIENT.first:
        # Many small weights cannot pay the penalty one at a time.
        rival = copy.copy(model)
        rival.fit(noise_std, _LENIENT, max(tol, 0.1), min(max_steps, 2 * model.data.count))
        model = winner(rival)
    if _all_features_explain_more(model):
        # The targets may follow the difference of two features, and neither alone.
        rival, energies = copy.copy(model), model.data.totals[0, :-1]
        varying = np.flatnonzero(energies)
        rival.start_from(varying, 1 / (_FLAT * energies[varying]))
        model = winner(rival)
    return model


def _is_sound(model: RelevanceModel) -> bool:
    """With huge weights that cancel, rounding can hide the misfit from the model's own sums."""
    data, weights = model.data, model.active_mean
    errors = data.table[:, -1] - data.table[:, model.active] @ weights
    misfit = errors @ errors + weights @ (weights / model.variances)
    return bool(misfit <= 1.01 * model.factors[0, -1] + 10 * _FLAT * data.totals[0, -1])


def _all_features_explain_more(model: RelevanceModel) -> bool:
    """An F test of least squares on all features against the model."""
    data = model.data
    if data.dim > min(2 * data.count, _MOST_FEATURES) or not data.totals[0, -1]:
        return False
    norms = np.sqrt(data.totals[0])
    table = data.table / np.where(norms > 0, norms, 1)
    gram = table.T @ table
    gram.flat[:: data.dim + 2] += _FLAT
    # Of each column, the share that those before it leave unexplained.
    shares = np.linalg.cholesky(gram).diagonal() ** 2
    rank = int(np.count_nonzero(shares[:-1] > 100 * _FLAT))
    added, spare = rank - len(model.active), data.count - rank
    if added < 1 or spare < 1:
        return False
    gain = model.factors[0, -1] / data.totals[0, -1] / shares[-1] - 1
    return bool(gain * spare / added > 1 + 3 * math.sqrt(2 / added + 2 / spare))
