import torch

import resolvent as rv
from cases.case import BATCH, Case

# Enough to reach double precision on images this small.
ITERATIONS = 400


def _case(name, kind, channels, weight):
    def raw(x, weight):
        solution, dual = rv.ops.tv_solve(x.detach(), weight.detach(), None, 0, ITERATIONS)
        arguments = x, weight, solution.value, dual, 0.0, ITERATIONS, False
        return torch.ops.resolvent.tv_minimiser.default, arguments

    return Case(
        f"tv_prox-{name}",
        lambda x, weight: rv.ops.tv_prox(x, weight, 0, ITERATIONS),
        lambda x, weight: rv.reference.tv_prox(x, weight, 0, ITERATIONS),
        # Weights that leave both flat pixels and edges.
        lambda draw: {
            "x": getattr(draw, kind)(BATCH, channels, 3, 4),
            "weight": weight * (1 + draw.uniform(BATCH)),
        },
        data=("x", "weight"),
        raw=raw if kind == "real" else None,
        iterative=True,
    )


CASES = [_case("grey", "real", 1, 0.2), _case("complex-colour", "complex", 2, 0.4)]
