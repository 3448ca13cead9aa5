from resolvent.reference.correlation import correlate, correlate_2d
from resolvent.reference.crf import chain_solve, crf_solve

__all__ = ["chain_solve", "correlate", "correlate_2d", "crf_solve"]
