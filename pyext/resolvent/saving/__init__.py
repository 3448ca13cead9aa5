"""Models as safetensors files that describe their own architecture."""

from resolvent.saving.model_file import load, save

__all__ = ["load", "save"]
