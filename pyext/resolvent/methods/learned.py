"""Plug-and-play with the shipped denoiser, set for each kind of problem."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from resolvent._checks import check_choice, over_items
from resolvent._total_variation import to_planes
from resolvent.methods.arguments import Net
from resolvent.methods.denoisers import Frozen
from resolvent.methods.measurement import Measurement
from resolvent.methods.plug_and_play import PlugAndPlay
from resolvent.methods.sinograms import RampWeighted
from resolvent.methods.tv import tv_reconstruct
from resolvent.operators import MRI, Blur, Downsample, Identity, Inpaint, LinearOperator
from resolvent.priors import Complex, Denoiser, Patchwise, UNet
from resolvent.priors.layers import Network
from resolvent.priors.regularizer import Regularizer
from resolvent.shipped import pretrained
from resolvent.solvers.implicit import full_precision

# Settings of `PlugAndPlay`, chosen on held-out training images. The more that is unmeasured, the
# higher the level must start, and the more calls it takes to fill that in.
_SCHEDULES: dict[type | str, dict[str, Any]] = {
    Blur: {"n": 6, "first_level": 0.5, "last_level": 1.9},
    Downsample: {"n": 4, "first_level": 0.05, "last_level": 1.6},
    Inpaint: {"n": 12, "first_level": 0.2, "last_level": 1.6},
    # The noise of a weighted sinogram is already overstated, so it seldom needs more strength.
    RampWeighted: {"n": 8, "first_level": 0.1, "last_level": 1.6, "heavy_level": 1.0},
    MRI: {"n": 16, "first_level": 0.5, "last_level": 2.5},
    "holes": {"n": 12, "first_level": 0.15, "last_level": 8.0},
}
_ANY_OTHER: dict[str, Any] = {"n": 16, "first_level": 0.3, "last_level": 1.6}
# The largest departure from the median over the mean one. 99% of the training crops are under 16.
_PHOTOGRAPHIC_PEAK = 20
_START_TOL = 0.1


def learned_solve(
    y: Tensor,
    A: LinearOperator,
    noise_std: float | Tensor | None,
    model: Net | None = None,
    *,
    kind: type | str | None = None,
    x0: Tensor | None = None,
    span: Tensor | None = None,
    data: Measurement | None = None,
) -> Tensor:
    """With the shipped denoiser, or with `model`: one that takes the noise level, or a method.

    A variational model is of the first kind, through its `denoise`.

    `kind` names the schedule, if the type of `A` does not. `x0` and `span` are `PlugAndPlay`'s.
    `data` is Measurement(y, A), if the caller has made it.
    """
    with full_precision(y):
        if type(A) is Downsample and x0 is None and (model is None or takes_level(model)):
            # The denoiser keeps an edge that is already crisp, but is slow to sharpen one.
            with torch.no_grad():
                x0 = tv_reconstruct(y, A, noise_std=noise_std, tol=_START_TOL).value
        if model is None:
            return plug_and_play_for(None, A, kind, y.device).run(data, y, A, noise_std, x0, span)
        if is_network(model) and not takes_level(model) and type(A) is not Identity:
            raise ValueError(
                f"model: this {type(model).__name__} takes no noise level and no operator, so it "
                "can only denoise; train a unet denoiser, or a method for this problem"
            )
        if takes_level(model):
            model = plug_and_play_for(model, A, kind, y.device)
        try:
            if isinstance(model, PlugAndPlay):
                return model(y, A, noise_std, x0, span)
            return model(y) if is_network(model) else model(y, A)
        except (TypeError, ValueError) as error:
            like = A.adjoint(y)
            images = f"{'complex' if like.is_complex() else 'real'} {like.shape[1]}-channel images"
            raise ValueError(f"model: does not fit these {images}: {error}") from error


def plug_and_play_for(
    model: Net | None, A: LinearOperator, kind: type | str | None, device: torch.device
) -> PlugAndPlay:
    """A model with `transfer` has a scheme and settings of its own for each kind of problem."""
    if model is not None and hasattr(model, "transfer"):
        return model.transfer(kind or type(A))
    return PlugAndPlay(denoiser_on(device, model), **_SCHEDULES.get(kind or type(A), _ANY_OTHER))


def has_bright_points(x: Tensor) -> Tensor:
    """(B,): whether a few pixels stand far above all other detail, as stars or hot pixels do.

    The denoiser has seen nothing like that, and total variation undoes a blur of it far better.
    """
    planes = to_planes(x).flatten(2)
    departure = (planes - planes.median(2, keepdim=True).values).abs_()
    return departure.amax((1, 2)) > _PHOTOGRAPHIC_PEAK * departure.mean((1, 2))


def either(chosen: Tensor, first: Callable[[], Tensor], second: Callable[[], Tensor]) -> Tensor:
    """The `chosen` items of first(), and the others of second(). Neither is called in vain."""
    if not chosen.any():
        return second()
    x = first()
    return x if chosen.all() else torch.where(over_items(chosen, x), x, second())


def split_method(
    method: str | nn.Module | None, choices: object, is_tuned: bool
) -> tuple[Any, nn.Module | None]:
    """The name of a method, and the caller's own model. Tuning it by hand asks for TV."""
    if isinstance(method, nn.Module):
        return "learned", method
    name = method or ("tv" if is_tuned else "learned")
    check_choice("method", name, choices)
    return name, None


def denoiser_on(device: torch.device, model: Net | None = None) -> Net:
    """The shipped one, or `model`. A grey one is wrapped, so that it serves any image."""
    if model is None:
        return _shipped(device)
    if is_variational(model):
        return model.denoise  # type: ignore[attr-defined]
    return Denoiser(model) if isinstance(model, UNet) and model.channels == 1 else model


def is_network(model: Net) -> bool:
    """A prior, as opposed to a method that is called as model(y, A) and knows its one problem."""
    return isinstance(model, Network | Complex | Patchwise | Denoiser) or is_variational(model)


def is_variational(model: Net) -> bool:
    """Such as a Fields of Experts, whose denoise(x, noise_std) takes any image.

    One that was trained with an operator has a `noise_std` of None, and is a method.
    """
    # A caller's own method may well have something called `denoise`.
    has_energy = isinstance(getattr(model, "regularizer", None), Regularizer)
    return has_energy and hasattr(model, "denoise") and getattr(model, "noise_std", 1) is not None


def takes_level(model: Net) -> bool:
    if isinstance(model, Denoiser) or is_variational(model):
        return True
    parts = model.modules() if isinstance(model, nn.Module) and is_network(model) else ()
    return any(isinstance(part, UNet) and part.noise_level for part in parts)


def check_prior(model: nn.Module | None, name: str = "method") -> None:
    if model is not None and not takes_level(model):
        raise ValueError(
            f"{name}: expected a variational model or a denoiser that takes the noise level, "
            f"got a {type(model).__name__}"
        )


def uses_noise_std(model: Net | None) -> bool:
    return model is None or isinstance(model, PlugAndPlay) or takes_level(model)


@functools.cache
def _shipped(device: torch.device) -> Frozen:
    # The first caller's mode must not stick to the weights.
    with torch.inference_mode(False):
        return Frozen(pretrained("denoiser").to(device))
