"""What `detect` returns."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from resolvent.change.smoothing import resized

Box = tuple[int, int, int, int]
_MOST_BOXES = 20
_OUTLINE_PIXELS = 512


@dataclass(frozen=True)
class Change:
    """When and where one change happened."""

    index: int
    """The last frame that shows the place as it was."""
    after: int
    """The first frame that shows the change. Any between were skipped or hidden there."""
    score: float
    """Above the detection's threshold. From a trained model, it is a probability."""
    heatmap: Tensor | None = field(repr=False)
    """(h, w) on a coarse grid over the whole of frame `after`: high where it changed."""
    boxes: list[Box]
    """Left, top, right and bottom of each changed region of frame `after`, strongest first."""
    caption: str | None = None
    """From a trained model that describes changes."""


@dataclass(frozen=True)
class Detection:
    """The changes in a stream, and the score of every cut."""

    changes: list[Change]
    """In order of time."""
    scores: Tensor = field(repr=False)
    """(T - 1,): entry k is for the cut between frames k and k + 1, and -inf where one side has no
    usable frame."""
    threshold: float
    curves: dict[str, Tensor] = field(repr=False)
    """The tables that `scores` comes from, by name, each (T - 1,)."""
    skipped: list[int]
    """Frames that were marked unusable, or that show nothing of the place."""

    @property
    def strongest(self) -> Change | None:
        return max(self.changes, key=lambda change: change.score, default=None)

    @property
    def index(self) -> int | None:
        """The last frame before the strongest change, or None if nothing changed."""
        return None if self.strongest is None else self.strongest.index


def detection(
    changes: list[Change],
    scores: Tensor,
    threshold: float,
    curves: dict[str, Tensor],
    numbers: list[int],
    length: int,
) -> Detection:
    """From tables over the cuts between the frames `numbers`, of a stream of `length`."""
    cuts = torch.searchsorted(torch.tensor(numbers), torch.arange(length - 1), right=True)

    def spread(table: Tensor) -> Tensor:
        return torch.nn.functional.pad(table, (1, 1), value=-torch.inf)[cuts.to(table.device)]

    return Detection(
        sorted(changes, key=lambda change: change.index),
        spread(scores),
        threshold,
        {name: spread(curve) for name, curve in curves.items()},
        sorted(set(range(length)) - set(numbers)),
    )


def regions(heatmap: Tensor, least: float, shape: tuple[int, int]) -> list[Box]:
    """In a frame of `shape`, around each peak of at least `least`, out to half its height."""
    from scipy import ndimage

    size = [min(n, _OUTLINE_PIXELS) for n in shape]
    heat = resized(heatmap[None].float(), size)[0].cpu().numpy()
    least = min(least, float(heat.max()))
    labels, _ = ndimage.label(heat > least / 2)
    found = []
    for label, window in enumerate(ndimage.find_objects(labels), start=1):
        values = heat[window] * (labels[window] == label)
        if values.max() >= least:
            rows, columns = (values >= values.max() / 2).nonzero()
            xs = (columns + window[1].start, shape[1] / size[1])
            ys = (rows + window[0].start, shape[0] / size[0])
            left, top = (int(places.min() * scale) for places, scale in (xs, ys))
            right, bottom = (round((int(places.max()) + 1) * scale) for places, scale in (xs, ys))
            found.append((values.max(), (left, top, right, bottom)))
    return [box for _, box in sorted(found, reverse=True)[:_MOST_BOXES]]
