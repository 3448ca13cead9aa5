import torch

import resolvent as rv
from cases.case import BATCH, Case


def _mix(kind, ridge, beta):
    def inputs(draw):
        return {key: getattr(draw, kind)(BATCH, 4, 3, 7) for key in ("x", "fx")}

    return Case(
        f"anderson_mix-{kind}",
        lambda x, fx: rv.ops.anderson_mix(x, fx, ridge, beta),
        lambda x, fx: rv.reference.anderson_mix(x, fx, ridge, beta),
        inputs,
        data=("x", "fx"),
        raw=lambda x, fx: (torch.ops.resolvent.anderson_mix.default, (x, fx, ridge, beta)),
    )


CASES = [_mix("real", 1e-8, 1.0), _mix("complex", 0.1, 1.5)]
