"""`resolvent adapt` on images: reading them to calibrate on, and restoring them."""

from fractions import Fraction
from pathlib import Path

from torch import nn

import resolvent as rv
from resolvent.adaptation import Adapted
from resolvent.cli.adapt_data import Data, Item, Request, as_taken
from resolvent.cli.adapt_operators import Spec
from resolvent.cli.files import decoders_silenced
from resolvent.cli.restoring import Restored, Source, restore_images
from resolvent.io.images import IMAGE_SUFFIXES, read_picture
from resolvent.photo.tiling import in_tiles

# A larger image is calibrated on its middle.
_MAX_SIDE = 128
_MARGIN = 32


class Images(Data):
    def __init__(self, request: Request, new: Spec | None, padding: str, page: int | None) -> None:
        super().__init__(request, new, tuple(IMAGE_SUFFIXES))
        self.padding, self.page = str(padding), page

    def _items(self, path: Path, model: nn.Module, old: Spec, most: int) -> list[Item]:
        with decoders_silenced():
            picture = read_picture(
                path, key=self.request.key, axes=self.request.axes, page=self.page
            )
        if not picture.pixels.isfinite().all():
            raise ValueError(f"{path}: holds NaN or infinity")
        # A part of an image does not wrap round.
        side = max(picture.pixels.shape[1:]) if self.padding == "circular" else _MAX_SIDE
        y = rv.training.Crops([picture.pixels], side, random=False)[0][None].to(self.request.device)
        new = self.new or old
        size = [length * new.factor for length in y.shape[2:]]
        A0, A1 = (
            old.filter(size, "circular").to(y.device),
            new.filter(size, self.padding).to(y.device),
        )
        taken = as_taken(path, Adapted(model, A0), A0(A1.adjoint(y)))
        y = y.reshape(*taken.shape[:2], *y.shape[2:])
        return [Item(y, A0, A1, picture.white)] if y.any() else []

    def reconstruct(self, model: nn.Module) -> None:
        assert isinstance(model, Adapted)
        A, request = model.operator, self.request

        def restore(source: Source) -> Restored:
            image = source.image
            y = as_taken(None, model, image[..., : 2 * _MARGIN, : 2 * _MARGIN])
            planes = image.reshape(*y.shape[:2], *image.shape[2:])
            if getattr(A, "padding", "circular") == "circular":
                x = model(planes)
            else:
                kernel = getattr(A, "kernel", None)
                margin = max(_MARGIN, 0 if kernel is None else 2 * max(kernel.shape))
                factor = Fraction(getattr(A, "factor", 1)).limit_denominator(100)
                x = in_tiles(model, [planes], margin, source.advance, factor)
            return Restored(x.reshape(1, -1, *x.shape[2:]))

        restore_images(
            request.inputs,
            request.output,
            restore,
            description="Reconstructing",
            settings=request.settings,
            device=request.device,
            also_reads=request.companions,
            suffix=request.suffix,
            key=request.key,
            axes=request.axes,
            page=self.page,
        )
