"""What the four commands for photographs share: from their options to restored files."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from torch import Tensor

from resolvent import photo
from resolvent.cli import image_options as shared
from resolvent.cli.options import (
    check_number,
    parse_device,
    parse_method,
)

if TYPE_CHECKING:
    from resolvent.cli.restoring import Restored, Source


@dataclass(frozen=True)
class Request:
    """The options that all four commands have."""

    inputs: list[Path]
    output: Path
    noise: float | None
    weight: float | None
    method: shared.Method | None
    model: Path | None
    figure: Path | None
    suffix: str | None
    device: str
    key: str | None
    axes: str | None
    page: int | None

    def run(
        self,
        description: str,
        restore: Callable[..., photo.Restoration],
        settings: dict[str, object],
        companion: Path | None = None,
        count_missing: Callable[[Tensor], str] | None = None,
    ) -> None:
        """With `count_missing`, which gives a remark on an image, NaN is let through."""
        from resolvent.cli.restoring import Restored, restore_images

        if self.noise is not None and self.weight is not None:
            raise ValueError("give --noise or --weight, not both")
        check_number("--noise", self.noise, allow_zero=True)
        check_number("--weight", self.weight)
        device = parse_device(self.device)
        method = parse_method(self.method, self.model, device, weight=self.weight)

        def restore_one(source: Source) -> Restored:
            remarks = [count_missing(source.image)] if count_missing else []
            result = restore(
                source.image,
                noise_std=None if self.noise is None else self.noise / source.white,
                weight=None if self.weight is None else self.weight / source.white,
                method=method,
                jpeg_step=source.jpeg_step,
                advance=source.advance,
            )
            for name, amount in (("noise", result.noise_std), ("weight", result.weight)):
                if amount is not None:
                    remarks.append(f"{name} {float(f'{amount.item() * source.white:.3g}'):g}")
            return Restored(result.image, ", ".join(remarks))

        restore_images(
            self.inputs,
            self.output,
            restore_one,
            description=description,
            settings={
                **settings,
                "noise": self.noise,
                "weight": self.weight,
                "method": self.method,
            },
            device=device,
            also_reads=[companion, self.model],
            figure=self.figure,
            suffix=self.suffix,
            key=self.key,
            axes=self.axes,
            page=self.page,
            allow_missing=count_missing is not None,
        )
