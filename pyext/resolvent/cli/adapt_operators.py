"""The operators that `resolvent adapt` takes, written as KIND:VALUES."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

import resolvent as rv
from resolvent.adaptation.kernel_fit import RESAMPLERS
from resolvent.cli.files import decoders_silenced
from resolvent.io import Scan, open_mask, read_kernel
from resolvent.photo.restore import MAX_FACTOR

_FILE = "FILE"
# Each kind's values, and the largest that the first may be.
_KINDS = {
    "motion": ("LENGTH,DEGREES", 256),
    "gaussian": ("STD", 32),
    "kernel": (_FILE, 0),
    **dict.fromkeys(RESAMPLERS, ("FACTOR", MAX_FACTOR)),
    "mask": (_FILE, 0),
    "random": ("ACCELERATION", 64),
}


@dataclass(frozen=True)
class Spec:
    kind: str
    numbers: tuple[float, ...] = ()
    path: Path | None = None

    @property
    def is_kspace(self) -> bool:
        return self.kind in ("mask", "random")

    @property
    def factor(self) -> int:
        return int(self.numbers[0]) if self.kind in RESAMPLERS else 1

    def filter(self, size: Sequence[int], padding: str) -> rv.LinearOperator:
        if self.kind in RESAMPLERS:
            return rv.Downsample(self.factor, size, self.kind, padding)
        if self.path is not None:
            with decoders_silenced():
                kernel = read_kernel(self.path)
        elif self.kind == "gaussian":
            kernel = rv.gaussian_kernel(self.numbers[0])
        else:
            kernel = rv.motion_kernel(self.numbers[0], math.radians(self.numbers[1]))
        return rv.Blur(kernel, size, padding)

    def mask(self, scan: Scan, number: int) -> Tensor:
        if self.path is None:
            return rv.mri.random_mask(scan.plane[1], self.numbers[0], seed=0)
        with open_mask(self.path, scan) as masks:
            return torch.from_numpy(masks[number])


def parse_operator(option: str, text: str | None) -> Spec | None:
    if text is None:
        return None
    kind, _, values = text.partition(":")
    if kind not in _KINDS:
        forms = ", ".join(f"{name}:{form}" for name, (form, _) in _KINDS.items())
        raise ValueError(f"{option} {text}: expected one of {forms}")
    form, most = _KINDS[kind]
    if form == _FILE and values:
        return Spec(kind, path=Path(values))
    try:
        numbers = tuple(map(float, values.split(",")))
    except ValueError:
        numbers = ()
    if len(numbers) != len(form.split(",")) or not all(map(math.isfinite, numbers)):
        raise ValueError(f"{option} {text}: expected {kind}:{form}")
    if not 0 < numbers[0] <= most or (kind in RESAMPLERS and numbers[0] % 1):
        number = "a whole number" if kind in RESAMPLERS else "a number"
        raise ValueError(f"{option} {text}: expected {number} above 0 and at most {most}")
    if kind == "random" and option == "--new":
        raise ValueError(f"--new {text}: expected the real mask; leave it out to use the zeros")
    return Spec(kind, numbers)
