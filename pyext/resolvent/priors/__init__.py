"""Learned and classical priors."""

from resolvent.priors.networks import Complex, DnCNN, ResNet
from resolvent.priors.patchwise import Patchwise
from resolvent.priors.unet import Autoencoder, UNet

__all__ = ["Autoencoder", "Complex", "DnCNN", "Patchwise", "ResNet", "UNet"]
