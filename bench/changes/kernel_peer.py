"""ruptures' kernel detector, told that there is at most one change."""

import ruptures
import torch
from torch import Tensor
from torch.nn import functional as F

KERNELS = ("rbf", "linear", "cosine")


def kernel_cut(signal: Tensor, kernel: str) -> tuple[int, float]:
    """The best cut of features (T, D), and the share of the cost that it removes."""
    signal = signal.double()
    # The cosine kernel's cost is that of unit vectors. CostCosine's is offset, and spoils a share.
    if kernel == "cosine":
        signal, kernel = F.normalize(signal, dim=1), "linear"
    # The same inner products in T dimensions, which is only quicker.
    values, vectors = torch.linalg.eigh(signal @ signal.T)
    points = (vectors * values.clamp(min=0).sqrt()).numpy()
    search = ruptures.KernelCPD(kernel, min_size=1).fit(points)
    ends = search.predict(n_bkps=1)
    return ends[0] - 1, 1 - search.cost.sum_of_costs(ends) / search.cost.error(0, len(points))
