"""Reads the files in which Total Deep Variation's authors publish their models."""

import math
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from resolvent.priors.deep_variation import DeepVariation

# The file does not say. The authors' script scales any other level to this one.
PUBLISHED_NOISE_STD = 25 / 255
_CONSTRAINT_TOL = 1e-4


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The regulariser, steps, time and data weight, as arguments of `TotalDeepVariation`."""
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:
            # Torch's own message would advise running the file's code.
            raise ValueError(
                f"{path}: expected a PyTorch file of tensors and plain values; this one is "
                "damaged, is of another kind, or holds objects that only running it could build"
            ) from error
    try:
        if not isinstance(content, Mapping):
            raise TypeError(f"it holds a {type(content).__name__}")
        return _arguments(content["config"], content["model"])
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise ValueError(
            f"{path}: is not a Total Deep Variation checkpoint: {cause:.300}"
        ) from error


def _arguments(config: Mapping[str, Any], state: Mapping[str, Tensor]) -> dict[str, Any]:
    kinds = config["R"]["type"], config["D"]["type"], config["D"]["config"]["use_prox"]
    if kinds != ("tdv", "denoise", True):
        raise ValueError(f"expected the types and use_prox ('tdv', 'denoise', True), got {kinds}")
    time, total_weight = float(state["T"]), float(state["lmbda"])
    if not (0 < time < math.inf and 0 < total_weight < math.inf):
        raise ValueError(f"expected a positive T and lmbda, got {time} and {total_weight}")
    if not isinstance(steps := config["S"], int) or steps < 1:
        raise ValueError(f"S: expected a positive integer, got {steps!r}")
    return {
        "regularizer": _regularizer(config["R"]["config"], state),
        "time": time,
        "steps": steps,
        "data_weight": total_weight / time,
    }


def _regularizer(config: Mapping[str, Any], state: Mapping[str, Tensor]) -> DeepVariation:
    # Nothing is allocated for sizes that the file only claims.
    with torch.device("meta"):
        model = DeepVariation(
            config["in_channels"],
            config["num_features"],
            config["num_mb"],
            config.get("num_scales", 3),
            widening=config["multiplier"],
            zero_mean=config.get("zero_mean", True),
            gain=1.0,
        )
    names = dict(published_names(model))
    if unknown := {key for key in state if key.endswith((".weight", ".bias"))} - {*names.values()}:
        raise ValueError(f"its configuration has no place for {min(unknown)}")
    weights = {}
    for name, blank in model.named_parameters():
        stored, shape = state[names[name]], (1, len(blank), 1, 1) if name == "last" else blank.shape
        if stored.shape != shape or not stored.is_floating_point():
            raise ValueError(
                f"{names[name]}: expected real values of shape {tuple(shape)}, "
                f"got {stored.dtype} of shape {tuple(stored.shape)}"
            )
        if stored.untyped_storage().nbytes() < stored.nbytes or not stored.isfinite().all():
            raise ValueError(f"{names[name]}: expected a finite value for each entry")
        weights[name] = stored.detach().float().reshape(blank.shape).clone()
    model.load_state_dict(weights, assign=True)
    rounding = max(_CONSTRAINT_TOL, torch.finfo(state[names["first"]].dtype).eps)
    if (model.filters() - model.first).abs().max() > rounding:
        raise ValueError("R.K1.weight: expected filters of zero mean and a norm of at most 1")
    return model


def published_names(model: DeepVariation) -> Iterator[tuple[str, str]]:
    """Each parameter's name here and in the file."""
    yield "first", "R.K1.weight"
    yield "last", "R.KN.weight"
    for number, block in enumerate(model.blocks):
        ours, theirs = f"blocks.{number}", f"R.mb.{number}"
        for turn, side in enumerate(("falling", "rising")):
            for scale in range(len(getattr(block, side))):
                for layer, name in enumerate(("inner", "outer"), 1):
                    stored = f"{theirs}.mb.{scale}.{turn}.conv{layer}.weight"
                    yield f"{ours}.{side}.{scale}.{name}", stored
        for side in ("down", "up"):
            for scale in range(len(block.down)):
                yield f"{ours}.{side}.{scale}", f"{theirs}.conv_{side}.{scale}.weight"
