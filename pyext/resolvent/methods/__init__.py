"""Reconstruction methods."""

from resolvent.methods.reconstruct import reconstruct
from resolvent.methods.tv import tv_reconstruct

__all__ = ["reconstruct", "tv_reconstruct"]
