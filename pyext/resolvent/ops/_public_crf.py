from resolvent.ops.correlation import correlate, correlate_2d
from resolvent.ops.crf import chain_solve, crf_energy, crf_solve

__all__ = ["chain_solve", "correlate", "correlate_2d", "crf_energy", "crf_solve"]
