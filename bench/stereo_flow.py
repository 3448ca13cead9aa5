"""Scores optical flow on known warps of real photographs, beside OpenCV's DIS and Farnebäck.

RESOLVENT_DATA=... python bench/stereo_flow.py [--validation]

The photographs are the left views of the classic scenes, or with `--validation` both views of the
held-out training scene. The figures are the mean end-point error, and the share of errors over 1.
"""

import argparse
from functools import partial

import cv2
import torch
from torch import Tensor

import resolvent as rv
from harness import Contender
from stereo_scenes import CLASSIC, read, to_bytes
from stereo_warps import KINDS, Frames, frames


def peers(pair: Frames) -> dict[str, Contender]:
    grey = [cv2.cvtColor(to_bytes(image), cv2.COLOR_RGB2GRAY) for image in pair[:2]]
    medium, finest = (cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM) for _ in "ab")
    finest.setFinestScale(0)
    runs = {
        "DIS, medium": partial(medium.calc, *grey, None),
        "DIS, at full size": partial(finest.calc, *grey, None),
        "Farnebäck": partial(cv2.calcOpticalFlowFarneback, *grey, None, 0.5, 5, 15, 5, 7, 1.5, 0),
    }
    return {
        name: Contender(run, lambda flow: torch.from_numpy(flow).movedim(2, 0)[None])
        for name, run in runs.items()
    }


def contenders(pair: Frames, reach: int | None = None) -> dict[str, Contender]:
    ours = Contender(partial(rv.stereo.flow, pair.first, pair.second, reach))
    return {"resolvent": ours, **peers(pair)}


def errors(pair: Frames, flow: Tensor) -> Tensor:
    """The end-point errors of the pixels that stay in the frame."""
    return (flow - pair.truth).norm(dim=1)[pair.truth[:, 0].isfinite()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--validation", action="store_true")
    validating = parser.parse_args().validation
    images = read("moebius")[:2] if validating else [read(name).left for name in CLASSIC]
    for number, (title, kind) in enumerate(KINDS.items()):
        found: dict[str, list[Tensor]] = {}
        for index, image in enumerate(images):
            pair = frames(image, kind, seed=100 * validating + 10 * number + index)
            for name, (run, convert) in contenders(pair).items():
                found.setdefault(name, []).append(errors(pair, convert(run())))
        print(title)
        for name, parts in found.items():
            error = torch.cat(parts)
            print(
                f"  {name:<20}{error.mean():7.3f} px {(error > 1).float().mean():7.1%}", flush=True
            )


if __name__ == "__main__":
    main()
