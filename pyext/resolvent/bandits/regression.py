"""Sparse Bayesian regression, with scikit-learn's conventions."""

import importlib
import math
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from resolvent._checks import check_count
from resolvent.bandits.arrays import (
    MAX_DIM,
    Array,
    as_array,
    as_matrix,
    check_finite,
    check_number,
    joined,
    optional_number,
)
from resolvent.bandits.columns import Names, columns_state, same_columns, stored_columns
from resolvent.bandits.relevance import Penalty, RelevanceModel
from resolvent.bandits.restarts import restarted
from resolvent.bandits.saved import Saved
from resolvent.convergence import ConvergenceWarning

# Nats for each feature, beyond those that it takes to say which one it is.
_BASE_COST = 2.0
_OWN_NUMBERS = "_seen", "_centred", "_searched_at", "n_iter_"


class NotFittedError(ValueError, AttributeError):
    """Both, as scikit-learn's tools expect."""


class RelevanceVectorRegressor(Saved):
    """y = Xθ + b + noise with θᵢ ~ N(0, 1/αᵢ), and α chosen by the marginal likelihood.

    A feature must raise the log likelihood by `penalty` nats, or its α is infinite. 0 is Tipping
    and Faul's own rule, which keeps about a third of the irrelevant features. By default the kth
    feature costs 2 + log(dim / k). `noise_std=None` estimates the noise. The search stops when no
    step gains `tol` nats, or after `max_iter` steps.
    """

    def __init__(
        self,
        noise_std: float | None = None,
        *,
        penalty: float | None = None,
        fit_intercept: bool = True,
        tol: float = 1e-6,
        max_iter: int = 100_000,
    ) -> None:
        self.noise_std, self.penalty, self.fit_intercept = noise_std, penalty, fit_intercept
        self.tol, self.max_iter = tol, max_iter
        self._model: RelevanceModel | None = None
        self._columns: Names = ()

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Forget earlier data, and fit X (n, dim) and y (n,)."""
        return self._fit(X, y, None)

    def partial_fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit all the data so far, starting from the present α."""
        return self._fit(X, y, self._model)

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The predictive mean, and if asked its standard deviation, which includes the noise."""
        model = self._fitted()
        features = as_matrix("X", X, model.data.dim)
        same_columns("X", X, self._columns)
        check_finite("X", features)
        centred = features[:, model.active] - self._means[model.active]
        mean = centred @ model.active_mean + self._means[-1]
        if not return_std:
            return mean
        spread = centred @ model.root.T
        variance = 1 + np.vecdot(spread, spread) + (1 / self._seen if self._centred else 0)
        return mean, self.noise_std_ * np.sqrt(variance)

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """R²."""
        predicted, actual = joined(self.predict(X)[:, None], as_array("y", y), ("X", "y")).T
        error, variance = np.mean((actual - predicted) ** 2), actual.var()
        return float(1 - error / variance if variance else error == 0)

    @property
    def coef_(self) -> Array:
        return self._fitted().mean()

    @property
    def intercept_(self) -> float:
        coefficients = self.coef_
        return float(self._means[-1] - self._means[:-1] @ coefficients)

    @property
    def support_(self) -> Array:
        """The features with a finite α, in rising order."""
        return np.sort(self._fitted().active)

    @property
    def precisions_(self) -> Array:
        """α, for every feature."""
        with np.errstate(divide="ignore"):
            return 1 / self._fitted().prior_variances()

    @property
    def covariance_(self) -> Array:
        """The posterior covariance of `coef_[support_]`."""
        model = self._fitted()
        root = model.root[:, np.argsort(model.active)]
        return model.noise_variance * (root.T @ root)

    @property
    def noise_std_(self) -> float:
        return math.sqrt(self._fitted().noise_variance)

    @property
    def log_evidence_(self) -> float:
        """log p(y | α, σ); with an intercept, of the n − 1 contrasts of y."""
        return self._fitted().log_evidence()

    @property
    def n_features_in_(self) -> int:
        return self._fitted().data.dim

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return self.config()

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self.config().keys():
            raise ValueError(f"expected some of {list(self.config())}, got {sorted(unknown)}")
        vars(self).update(params)
        return self

    def state(self) -> dict[str, Array]:
        model = self._fitted().state()
        return model | self._gather(*_OWN_NUMBERS, "_means") | columns_state(self._columns)

    def restore(self, state: dict[str, Array]) -> None:
        self._start(len(state["means"]) - 1).restore(state)
        self._scatter(state, _means=(None,), **dict.fromkeys(_OWN_NUMBERS, ()))
        self._columns = stored_columns(state)

    def __sklearn_is_fitted__(self) -> bool:
        return self._model is not None

    def __sklearn_tags__(self) -> Any:
        tags = importlib.import_module("sklearn.utils")  # only scikit-learn calls this
        target = tags.TargetTags(required=True)
        return tags.Tags("regressor", target, regressor_tags=tags.RegressorTags())

    def _fitted(self) -> RelevanceModel:
        if self._model is None:
            raise NotFittedError("this regressor is not fitted yet: call fit or partial_fit")
        return self._model

    def _start(self, dim: int) -> RelevanceModel:
        self._model = RelevanceModel(check_count("dim", dim, 1, MAX_DIM))
        self._means, self._centred = np.zeros(dim + 1), bool(self.fit_intercept)
        self._seen = self._searched_at = self.n_iter_ = 0
        return self._model

    def _fit(self, X: ArrayLike, y: ArrayLike, model: RelevanceModel | None) -> Self:
        features = as_matrix("X", X, model.data.dim if model else None)
        rows, dim = joined(features, as_array("y", y), ("X", "y")), features.shape[1]
        noise_std, tol = optional_number("noise_std", self.noise_std), check_number("tol", self.tol)
        max_iter = check_count("max_iter", self.max_iter, 1)
        cost = optional_number("penalty", self.penalty, least=0)
        penalty = Penalty(_BASE_COST + math.log(dim), 1.0) if cost is None else Penalty(cost)

        self._columns = same_columns("X", X, self._columns if model else ())
        model = model or self._start(dim)
        model.add(self._contrasts(rows) if self._centred else rows)
        self._seen += len(rows)
        self.n_iter_, converged = model.fit(noise_std, penalty, tol, max_iter)
        if converged and self._seen >= 2 * self._searched_at:
            self._searched_at = self._seen
            self._model = restarted(model, noise_std, penalty, tol, max_iter)
        if not converged:
            advice = f"the fit still gained after max_iter={max_iter} steps; raise it, or tol"
            warnings.warn(advice, ConvergenceWarning, stacklevel=3)
        return self

    def _contrasts(self, rows: Array) -> Array:
        """Orthonormal differences of the rows, which are free of the intercept."""
        if not self._seen:
            self._means = rows[0].copy()  # so that a constant column gives exact zeros
        rows -= self._means
        count, shift = len(rows), rows.mean(0)
        self._means = self._means + shift * (count / (self._seen + count))
        rows[1:] -= (rows[0] + math.sqrt(count) * shift) / (1 + math.sqrt(count))
        rows[0] = shift * math.sqrt(self._seen * count / (self._seen + count))
        return rows if self._seen else rows[1:]
