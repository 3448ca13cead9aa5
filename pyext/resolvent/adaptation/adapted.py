"""What `adapt` returns."""

from typing import NamedTuple

from torch import Tensor

from resolvent.adaptation.models import Wrapping
from resolvent.adaptation.variants import for_measurements, with_coils_of
from resolvent.methods.arguments import Net
from resolvent.operators import LinearOperator
from resolvent.solvers.linear import check_operator


class Report(NamedTuple):
    """What adapting chose, and how well it did beside the original model."""

    method: str
    """The one that was kept, or "original"."""
    held_out: float
    """Its squared misfit to held-out measurements, over the original's."""
    rehearsal: float
    """Its gain in dB over the original, on simulated measurements of turned results."""
    noise_std: float
    """Given, or the median estimate."""
    steps: int
    """Of fine-tuning, in the weights that were kept."""
    operator: str
    """ "given", "estimated", or "unchanged" if the measurements showed no change."""

    baseline: str
    """Which operator the original does best with: "A0" or "A1"."""

    def __str__(self) -> str:
        facts = [f"noise {self.noise_std:.3g}", f"operator {self.operator}"]
        if self.method != "original":
            facts.append(f"held-out misfit {self.held_out:.0%} of the original's")
            facts += [f"{self.steps} steps"] if self.steps else []
        return f"{self.method} ({', '.join(facts)})"


class Adapted(Wrapping):
    """A model with the `operator` that it was adapted to, called as (y) or (y, A).

    With `fixed`, it keeps that operator and takes only the coil maps of an A: the operator was
    estimated, or the original model does best when told nothing of the change.
    """

    arguments = ("model", "operator", "fixed")

    report: Report | None = None
    """How `adapt` chose it. This is not saved."""

    def __init__(self, model: Net, operator: LinearOperator, fixed: bool = False) -> None:
        super().__init__(model)
        check_operator(operator)
        self.operator, self.fixed = operator, fixed

    def forward(self, y: Tensor, A: LinearOperator | None = None) -> Tensor:
        if A is None or self.fixed:
            own = for_measurements(self.operator, y)
            A = own if A is None else with_coils_of(own, A)
        return self.solve(y, A)
