"""Pretrained networks that describe each small cell of a frame, from Hugging Face or a folder."""

import json
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from resolvent.change.dinov2 import DINOv2
from resolvent.change.resnet import resnet_stages

DEFAULT_BACKBONE = "timm/resnet18.a1_in1k"
_FILES = ("config.json", "model.safetensors")
_KNOWN = "a ResNet-18 or ResNet-34 from timm, or DINOv2 up to the large one"


class Backbone(NamedTuple):
    network: Callable[[Tensor], Tensor]
    """From images (N, 3, H, W) of about unit contrast to (N, D, H / cell, W / cell)."""
    cell: int
    usual_distance: float
    """The squared distance that noise and light commonly put between the features of a cell."""


def load_backbone(source: str | Path, device: torch.device | str = "cpu") -> Backbone:
    """From a folder with config.json and model.safetensors, or else by its name on the hub."""
    if isinstance(source, Path) or Path(source).exists():
        config, weights = (Path(source, name).absolute() for name in _FILES)
        if not (config.is_file() and weights.is_file()):
            raise FileNotFoundError(f"{source}: expected a folder with {' and '.join(_FILES)}")
    else:
        config, weights = (_download(source, name) for name in _FILES)
    return _read(config, weights, weights.stat().st_mtime_ns, torch.device(device))


def _download(repository: str, name: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    except ImportError:
        raise ImportError(
            f"loading {repository} by name needs the change extra: pip install huggingface_hub"
        ) from None
    try:
        # A copy in the cache is used as it is, so that results repeat and need no network.
        cached = try_to_load_from_cache(repository, name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name))
    except Exception as error:  # Its HTTP client's errors share no base with its own.
        cause = str(error).strip().partition("\n")[0]
        if type(error).__name__ == "LocalEntryNotFoundError":
            cause = "no connection"
        raise OSError(
            f"{repository}: is no folder, and Hugging Face did not give its {name}: "
            f"{cause}; a folder with its {' and '.join(_FILES)} needs no network"
        ) from error


@lru_cache(maxsize=2)
def _read(config: Path, weights: Path, modified: int, device: torch.device) -> Backbone:
    try:
        settings = dict(json.loads(config.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{config}: expected a JSON object: {error}") from None
    kind = settings.get("architecture", settings.get("model_type"))
    if kind not in ("resnet18", "resnet34", "dinov2") or settings.get("use_swiglu_ffn"):
        raise ValueError(f"{config}: expected {_KNOWN}, found {kind!r}")
    try:
        network, cell, usual_distance = _build(kind, settings, load_file(weights))
        network(torch.zeros(1, 3, 2 * cell, 2 * cell, dtype=torch.float32))
    except (SafetensorError, KeyError, AttributeError, RuntimeError) as error:
        raise ValueError(f"{weights}: does not hold a whole {kind}: {error}") from None
    return Backbone(network.to(device), cell, usual_distance)


def _build(
    kind: str, settings: dict[str, Any], weights: dict[str, Tensor]
) -> tuple[nn.Module, int, float]:
    # Early layers: later ones overlook a small object, and cost more.
    if kind == "dinov2":
        return DINOv2(weights, settings["num_attention_heads"], 4), settings["patch_size"], 0.09
    # Strided layers centre each output on a cell's corner; the padding moves it to the middle.
    stages = resnet_stages(weights, 2)
    return nn.Sequential(nn.ZeroPad2d((4, 0, 4, 0)), stages, nn.ZeroPad2d((-1, 0, -1, 0))), 8, 0.08
