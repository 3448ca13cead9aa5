"""Every op and solver, with small inputs. tests/contract checks each promise over this list."""

from cases import cut_scores, mri, solves

CASES = [*mri.CASES, *solves.CASES, *cut_scores.CASES]
