"""Finding changes with pretrained features alone."""

import warnings
from pathlib import Path

import torch
from torch import Tensor

from resolvent.change.alignment import into_frame
from resolvent.change.backbone import Backbone, load_backbone
from resolvent.change.bookmark import Bookmark
from resolvent.change.cells import GreyAmongColor, describe_frames
from resolvent.change.evidence import threshold, weigh
from resolvent.change.frames import Stream
from resolvent.change.history import History, record
from resolvent.change.result import Change, Detection, detection, regions

_SIZES = (128, 1024)
_LEAST_OVERLAP = 0.6


def detect_untrained(
    stream: Stream,
    source: str | Path,
    size: int | None,
    sensitivity: float,
    device: torch.device | None,
    bookmark: Bookmark,
) -> Detection:
    typical = stream.typical()
    device = device or typical.device
    backbone = load_backbone(source, device)
    history = observe(stream, typical, backbone, size, device, bookmark)
    pairs = zip(history.numbers, history.overlaps, strict=True)
    if strayed := [number for number, overlap in pairs if overlap < _LEAST_OVERLAP]:
        warnings.warn(
            f"{len(strayed)} frames, from frame {strayed[0]} on, share under {_LEAST_OVERLAP:.0%} "
            "of the first frame's view, and only that view is searched; split the stream there",
            stacklevel=5,
        )
    return decide(history, backbone.usual_distance, sensitivity, stream.length)


def observe(
    stream: Stream,
    typical: Tensor,
    backbone: Backbone,
    size: int | None,
    device: torch.device,
    bookmark: Bookmark,
) -> History:
    longer = size or min(max(*typical.shape[1:], _SIZES[0]), _SIZES[1])

    def look(grey: bool) -> History | None:
        grey = bookmark.kept("grey", grey)
        frames = describe_frames(stream, typical, backbone, longer, device, grey, bookmark)
        return record(frames, bookmark)

    try:
        history = look(grey=len(typical) == 1)
    except GreyAmongColor:
        bookmark.state.clear()
        history = look(grey=True)
    stream.check_enough(len(history.numbers) if history else 0)
    assert history is not None
    return history


def decide(history: History, usual_distance: float, sensitivity: float, length: int) -> Detection:
    step, cut = weigh(history, usual_distance)
    unit = threshold(*step.shape)
    evidence = torch.minimum(step, cut).div_(unit)
    if evidence.max().isneginf():
        raise ValueError("frames: no part of the scene is seen in two frames")
    changes = _changes(evidence, 1 / sensitivity, history)
    scores, best = evidence.max(1)
    curves = {"step": step, "cut": cut}
    curves = {name: table.gather(1, best[:, None])[:, 0] / unit for name, table in curves.items()}
    return detection(changes, scores, 1 / sensitivity, curves, history.numbers, length)


def _changes(evidence: Tensor, least: float, history: History) -> list[Change]:
    """From `evidence` (K - 1, cells), starting with the cut that most cells support.

    A cell that was hidden for a while supports every cut in that time. Once one is chosen, its
    evidence for the others is erased.
    """
    sightings = history.seen.flatten(1).cumsum(0, dtype=torch.int32)
    support = (evidence - least).clamp_(min=0).sum(1)
    changes = []
    while support.max() > 0:
        cut = int(support.argmax())
        cells = evidence[cut].clamp(min=0)
        later = int((sightings[:, cells.argmax()] <= sightings[cut, cells.argmax()]).sum())
        heatmap = into_frame(cells.view(1, *history.seen.shape[1:]), history.poses[later])[0]
        boxes = regions(heatmap, least, history.frame_shapes[later])
        numbers = history.numbers[cut], history.numbers[later]
        changes.append(Change(*numbers, float(cells.max()), heatmap, boxes))

        used = (cells > least).nonzero()[:, 0]
        same_gap = sightings[:-1, used] == sightings[cut, used]
        same_gap[cut] = False
        evidence[:, used] = evidence[:, used].masked_fill(same_gap, 0)
        touched = same_gap.any(1)
        support[touched] = (evidence[touched] - least).clamp_(min=0).sum(1)
        support[cut] = 0
    return changes
