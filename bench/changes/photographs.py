"""The untrained detector beside ruptures' kernel detector, on streams made from photographs.

Both get the same features of the same aligned frames. ruptures is told that there is at most one
change, and gets the kernel, pooling and penalty that suit the scored streams best. Our threshold
was set on the development streams.
"""

import argparse
from collections import defaultdict
from itertools import product

import numpy as np
import torch
from kernel_peer import KERNELS, kernel_cut
from photo_streams import streams
from torch import Tensor

from resolvent.change.backbone import DEFAULT_BACKBONE, Backbone, load_backbone
from resolvent.change.bookmark import Bookmark
from resolvent.change.frames import Stream
from resolvent.change.result import Detection
from resolvent.change.untrained import decide, observe

POOLINGS = {
    "all cells": lambda cells: cells.flatten(1),
    "mean of cells": lambda cells: cells.mean(2),
    "maximum of cells": lambda cells: cells.amax(2),
}


def detect_keeping_features(frames: Tensor, backbone: Backbone) -> tuple[Detection, Tensor]:
    """As `rv.change.detect`, with the features (T, D, cells) of the cells that all frames see."""
    outputs = []

    def network(images: Tensor) -> Tensor:
        outputs.append(backbone.network(images))
        return outputs[-1]

    stream = Stream(frames, None, None)
    history = observe(
        stream,
        stream.typical(),
        backbone._replace(network=network),
        None,
        frames.device,
        Bookmark(),
    )
    features = torch.cat(outputs[-len(frames) :])[..., history.seen.all(0)]
    found = decide(history, backbone.usual_distance, 1, len(frames))
    return found, features / features.square().mean((1, 2), keepdim=True).sqrt()


def tally(name: str, answers: list[list[int]], truths: list[int | None], length: int) -> str:
    wrong = np.array(
        [a != ([] if t is None else [t]) for a, t in zip(answers, truths, strict=True)]
    )
    still = np.array([t is None for t in truths])
    ends = np.array([t in (0, length - 2) for t in truths])
    groups = {"false alarms": still, "at the ends": ends, "between": ~still & ~ends}
    counts = ", ".join(f"{key} {wrong[g].sum()}/{g.sum()}" for key, g in groups.items())
    return f"{name:<58}errors {wrong.sum()}/{len(wrong)}: {counts}"


def best_penalty(
    cuts: list[tuple[int, float]], truths: list[int | None], most_false: float
) -> tuple[int, list[list[int]]]:
    """The fewest errors that any penalty gives within a rate of false alarms, and its answers."""
    options = []
    for _, penalty in cuts:
        answers = [[cut] if gain > penalty else [] for cut, gain in cuts]
        pairs = list(zip(answers, truths, strict=True))
        if np.mean([bool(a) for a, t in pairs if t is None]) <= most_false:
            options.append((sum(a != ([] if t is None else [t]) for a, t in pairs), answers))
    return min(options)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=("development", "test"), default="test")
    parser.add_argument("--streams", type=int, default=216)
    parser.add_argument("--length", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--features", default=DEFAULT_BACKBONE)
    options = parser.parse_args()
    backbone = load_backbone(options.features)

    truths, ours, boxed, theirs = [], [], [], defaultdict(list)
    for stream in streams(options.split, options.streams, options.length, options.seed):
        found, features = detect_keeping_features(stream.frames, backbone)
        truths.append(stream.index)
        ours.append([change.index for change in found.changes])
        if stream.center and found.index == stream.index:
            (left, top, right, bottom), (x, y) = found.strongest.boxes[0], stream.center
            boxed.append(left <= x <= right and top <= y <= bottom)
        for (pooling, pool), kernel in product(POOLINGS.items(), KERNELS):
            theirs[f"{kernel}, {pooling}"].append(kernel_cut(pool(features), kernel))

    print(tally("Resolvent", ours, truths, options.length))
    print(f"The first box holds the object's centre in {sum(boxed)} of {len(boxed)}")
    for label, most_false in (("any false alarms", 1), ("5% false alarms", 0.05)):
        tuned = {name: best_penalty(cuts, truths, most_false) for name, cuts in theirs.items()}
        best = min(tuned, key=tuned.get)
        print(tally(f"ruptures ({best}), {label}", tuned[best][1], truths, options.length))


if __name__ == "__main__":
    main()
