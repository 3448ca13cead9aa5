"""Restoring whole photographs: of any size, with real borders, and with no tuning."""

from resolvent.photo.restore import Restoration, deblur, denoise, inpaint, upscale

__all__ = ["Restoration", "deblur", "denoise", "inpaint", "upscale"]
