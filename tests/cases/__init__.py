"""Every op and solver, with small inputs. tests/contract checks each promise over this list."""

from cases import anderson, cut_scores, mri, operators, patches, radon, solves, tv

CASES = [
    *mri.CASES,
    *solves.CASES,
    *cut_scores.CASES,
    *patches.CASES,
    *radon.CASES,
    *operators.CASES,
    *anderson.CASES,
    *tv.CASES,
]
