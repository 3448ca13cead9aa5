"""Learned and classical priors."""

from resolvent.priors.denoiser import Denoiser
from resolvent.priors.networks import Complex, DnCNN, ResNet
from resolvent.priors.patchwise import Patchwise
from resolvent.priors.unet import Autoencoder, UNet

__all__ = ["Autoencoder", "Complex", "Denoiser", "DnCNN", "Patchwise", "ResNet", "UNet"]
