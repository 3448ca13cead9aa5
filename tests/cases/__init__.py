"""Every op and solver, with small inputs. tests/contract checks each promise over this list."""

from cases import (
    anderson,
    crf,
    cut_scores,
    deep_variation,
    experts,
    mri,
    operators,
    patches,
    radon,
    solves,
    tv,
)

CASES = [
    *mri.CASES,
    *solves.CASES,
    *cut_scores.CASES,
    *patches.CASES,
    *radon.CASES,
    *operators.CASES,
    *anderson.CASES,
    *tv.CASES,
    *experts.CASES,
    *deep_variation.CASES,
    *crf.CASES,
]
