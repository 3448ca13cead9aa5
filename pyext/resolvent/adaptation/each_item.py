"""The methods that fine-tune a model anew for each measurement."""

import torch
from torch import Tensor

from resolvent.adaptation.contest import PERTURB, REUSE_PLUS
from resolvent.adaptation.models import Wrapping
from resolvent.adaptation.procedure import PROXIMITY, adapt, check_settings
from resolvent.adaptation.reuse import check_noise
from resolvent.adaptation.variants import for_each_item, for_images, for_measurements
from resolvent.methods.arguments import Net, without_derivatives
from resolvent.methods.problem import Problem
from resolvent.operators import LinearOperator
from resolvent.solvers.linear import check_operator


class _ForEachItem(Wrapping):
    """Called as (y, A1), or as (y) to estimate the operator too. It has no derivatives.

    The arguments are those of `adapt`, which fits one model to a whole set instead.
    """

    arguments = ("model", "A0", "noise_std", "steps", "rate", "proximity", "seed")
    method: str

    def __init__(
        self,
        model: Net,
        A0: LinearOperator,
        *,
        noise_std: float | None = None,
        steps: int | None = None,
        rate: float | None = None,
        proximity: float = PROXIMITY,
        seed: int = 0,
    ) -> None:
        super().__init__(model)
        check_operator(A0)
        check_settings(self.method, steps, rate, proximity, seed)
        self.A0, self.noise_std = A0, check_noise(noise_std)
        self.steps, self.rate, self.proximity, self.seed = steps, rate, proximity, seed

    def forward(self, y: Tensor, A1: LinearOperator | None = None) -> Tensor:
        A = for_measurements(self.A0, y) if A1 is None else A1
        settings = {name: getattr(self, name) for name in self.arguments[2:]}
        with torch.no_grad():
            x = Problem(y, A).back_projection.clone()
            old = for_each_item(for_images(self.A0, x.shape[2:]), x)
            for item, new in enumerate(for_each_item(A, x)):
                # The back-projection of a blank or spoilt item is already its result.
                if x[item].any() and x[item].isfinite().all():
                    one, given = y[item, None], None if A1 is None else new
                    adapted = adapt(
                        self.model, old[item], one, given, method=self.method, **settings
                    )
                    x[item] = adapted(one)[0]
        return without_derivatives(self, x, A, y)


class ParameterizeAndPerturb(_ForEachItem):
    """Gives `model` the new operator, and tunes its weights to each item (algorithm 1)."""

    method = PERTURB


class ReuseAndRegularizePlus(_ForEachItem):
    """`ReuseAndRegularize`, with the model's weights tuned to each item (algorithm 3)."""

    method = REUSE_PLUS
