"""Finding and describing changes with a model that judges pairs of frames."""

import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor

from resolvent._cuts import CutScores
from resolvent._words import NO_CHANGE
from resolvent.change.bookmark import Bookmark
from resolvent.change.frames import Shape, Stream
from resolvent.change.model_frames import ModelFrames
from resolvent.change.pair_model import PairModel, compare_all
from resolvent.change.result import Box, Change, Detection, detection, regions
from resolvent.methods.arguments import evaluating
from resolvent.ops.cut_scores import cut_scores

# Longer streams are judged in overlapping windows, so the pairs grow only as the frames do.
_WINDOW, _MARGIN = 16, 3
_CAPTION_REACH = 3


def detect_trained(
    stream: Stream,
    model: PairModel,
    size: int | None,
    sensitivity: float,
    device: torch.device | None,
    bookmark: Bookmark,
) -> Detection:
    least = 1 / (1 + sensitivity)
    beta = getattr(model, "beta", 0.1)
    frames = ModelFrames(stream, model, size, device)
    with evaluating(model):
        numbers, shapes, encoded = frames.encode_all(bookmark)
        few = encoded[:_WINDOW]
        if model.compare(few, few).probability.mean() > 0.5:
            warnings.warn(
                "the model finds a change between a frame and itself, so its answers mean little; "
                "train it on pairs of such scenes, among them some captioned 'nochange'",
                stacklevel=5,
            )
        changes: list[Change] = []
        parts = []
        for start, stop, core in _windows(len(numbers)):
            window = encoded[start:stop]
            probability, features = compare_all(model, window[None])
            tables = cut_scores(probability, features)
            parts.append(torch.cat([*tables, tables.regularized(beta)])[:, core])
            # A model takes more motion than it was trained on for a change, so it is asked again.
            cuts = [
                cut
                for cut in _search(probability, features, beta, least)
                if frames.aligned_probability(*numbers[start + cut : start + cut + 2]) > least
            ]
            for cut, first, last in _with_neighbours(cuts, len(window)):
                if core.start <= cut < core.stop:
                    before, after = window[first : cut + 1], window[cut + 1 : last]
                    score = _crossing(probability, cut, first, last)
                    index, later = numbers[start + cut : start + cut + 2]
                    explanation = _explain(model, before, after, shapes[start + cut + 1])
                    changes.append(Change(index, later, score, *explanation))
    *curves, scores = torch.cat(parts, dim=1)
    named = dict(zip(CutScores._fields, curves, strict=True))
    return detection(changes, scores, least, named, numbers, stream.length)


def _windows(frames: int) -> Iterator[tuple[int, int, slice]]:
    """Each window's frames, and the cuts within it that it answers for."""
    done = 0
    while done < frames - 1:
        start = max(0, min(done - _MARGIN, frames - _WINDOW))
        stop = min(start + _WINDOW, frames)
        reached = frames - 1 if stop == frames else stop - 1 - _MARGIN
        yield start, stop, slice(done - start, reached - start)
        done = reached


def _search(probability: Tensor, features: Tensor, beta: float, least: float) -> list[int]:
    """Split at the best regularised cut, and then on either side, while any pair differs.

    Cuts are judged afterwards, between their neighbours. Judged at once, an object that comes and
    then goes would be missed, since the pairs that span both show no change.
    """

    def split(first: int, last: int) -> list[int]:
        span = (slice(None), slice(first, last), slice(first, last))
        if last - first < 2 or not probability[span].max() > least:
            return []
        scores = cut_scores(probability[span], features[span]).regularized(beta)
        cut = first + int(scores.argmax())
        return [cut, *split(first, cut + 1), *split(cut + 1, last)]

    frames = probability.shape[1]
    cuts = split(0, frames)
    while cuts:
        support = {
            cut: _crossing(probability, cut, first, last)
            for cut, first, last in _with_neighbours(cuts, frames)
        }
        weakest = min(cuts, key=support.__getitem__)
        if support[weakest] > least:
            break
        cuts.remove(weakest)
    return cuts


def _with_neighbours(cuts: list[int], frames: int) -> Iterator[tuple[int, int, int]]:
    """Each cut, with the range of frames that no other cut divides from it."""
    edges = [-1, *sorted(cuts), frames - 1]
    for before, cut, after in zip(edges, edges[1:], edges[2:], strict=False):
        yield cut, before + 1, after + 1


def _crossing(probability: Tensor, cut: int, first: int, last: int) -> float:
    return float(probability[0, first : cut + 1, cut + 1 : last].mean())


def _explain(
    model: PairModel, before: Tensor, after: Tensor, shape: Shape
) -> tuple[Tensor | None, list[Box], str | None]:
    """The heat map, its boxes, and the caption that most pairs near the cut agree on."""
    pairs = list(product(before.flip(0)[:_CAPTION_REACH], after[:_CAPTION_REACH]))
    earlier, later = (torch.stack(side) for side in zip(*pairs, strict=True))
    heatmap, boxes, caption = None, [], None
    if hasattr(model, "locate"):
        heatmap = model.locate(earlier[:1], later[:1])[0]
        boxes = regions(heatmap, 0.75 * float(heatmap.max()), shape)
    if hasattr(model, "describe"):
        votes = Counter(text for text in model.describe(earlier, later) if text != NO_CHANGE)
        caption = max(votes, key=votes.__getitem__, default=None)
    return heatmap, boxes, caption
