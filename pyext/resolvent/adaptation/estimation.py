"""Learning an unknown operator from its measurements (Gilton 2021, equations 3.4 and 3.9)."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from resolvent.adaptation.descent import Variable, descend
from resolvent.adaptation.examples import Example, spread
from resolvent.adaptation.judge import Judge, solver_of
from resolvent.adaptation.kernel_fit import fit_kernel
from resolvent.adaptation.line_fit import fit_lines, with_positions
from resolvent.adaptation.models import Corrected
from resolvent.adaptation.reuse import ReuseAndRegularize, varied
from resolvent.adaptation.tuning import relative_misfit
from resolvent.adaptation.variants import FILTERS, SCANNERS, rebuilt

# The lines are searched with this many steps of the model.
_SEARCH_STEPS = 2
_STEPS = 32
# Of a tensor's largest value.
_RATE = 0.02
_MAX_JUDGED = 4


def estimate_operator(
    reuse: ReuseAndRegularize, examples: Sequence[Example], seed: int
) -> list[Example] | None:
    """The examples with one estimate as their A1, or None if they show no change."""
    first = examples[0].A1
    if type(first) in SCANNERS:
        positions = fit_lines(varied(reuse, n=_SEARCH_STEPS), examples)
        if positions is None:
            return None
        return [
            e._replace(A1=with_positions(e.A1, positions, e.A1.adjoint(e.y).shape[2:]))
            for e in examples
        ]
    if type(first) in FILTERS:
        kernel = fit_kernel(examples)
        if kernel is None:
            return None
        return [e._replace(A1=rebuilt(e.A1, kernel=kernel)) for e in examples]
    if not list(first.parameters()):
        raise ValueError(
            "A1: expected the new operator; only a Blur, a Downsample, lines of k-space or an "
            f"operator with nn.Parameters can be estimated, got {type(first).__name__}"
        )
    return list(examples) if _refine(reuse, examples, seed) else None


def _refine(reuse: ReuseAndRegularize, examples: Sequence[Example], seed: int) -> bool:
    """Descends the held-out misfit by the operators' parameters, and keeps that if it helps."""
    parameters = list(nn.ModuleList(example.A1 for example in examples).parameters())
    start = [parameter.clone() for parameter in parameters]
    variables = [Variable(p, _RATE * (float(p.abs().max()) or 1)) for p in parameters]
    judge, generator = (
        Judge(spread(examples, _MAX_JUDGED), seed + 1),
        torch.Generator().manual_seed(seed),
    )
    before = judge.held_out(solver_of(reuse))

    def misfit(module: ReuseAndRegularize, step: int) -> Tensor:
        return relative_misfit(solver_of(module), examples[step % len(examples)], generator)

    try:
        descend(partial(misfit, reuse), variables, _STEPS)
    except RuntimeError:  # The model has no derivatives, so it counts as a constant.
        opaque = varied(reuse, model=Corrected(reuse.model, nn.Identity()))
        descend(partial(misfit, opaque), variables, _STEPS)
    if judge.held_out(solver_of(reuse)) < before:
        return True
    for parameter, value in zip(parameters, start, strict=True):
        parameter.copy_(value)
    return False
