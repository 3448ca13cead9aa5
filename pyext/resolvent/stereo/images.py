import torch
from torch import Tensor


def standardise(images: Tensor) -> Tensor:
    """Three channels, each of mean 0 and variance 1, which undoes exposure and white balance."""
    spread, mean = torch.std_mean(images, (2, 3), correction=0, keepdim=True)
    return ((images - mean) / spread.where(spread > 0, 1)).expand(-1, 3, -1, -1)
