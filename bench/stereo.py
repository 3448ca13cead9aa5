"""Whole pairs beside OpenCV. stereo_table.py and stereo_flow.py score more of them."""

from collections.abc import Iterator
from functools import partial

import cv2
import torch

import resolvent as rv
import stereo_flow
from harness import Comparison, Contender
from stereo_scenes import DATA, SGBM, Scene, read
from stereo_warps import KINDS, frames


def matchers(scene: Scene) -> dict[str, Contender]:
    cv2.setNumThreads(torch.get_num_threads())
    ours = partial(rv.stereo.disparity, scene.left, scene.right)
    peer = SGBM(scene)
    return {
        "resolvent": Contender(partial(ours, scene.labels - 1)),
        "resolvent, own range": Contender(ours),
        "OpenCV SGBM": Contender(peer, peer.filled),
    }


def comparisons() -> Iterator[Comparison]:
    if not DATA.is_dir():
        print("\nstereo: skipped, as RESOLVENT_DATA does not hold middlebury")
        return
    scene = read("cones")
    yield Comparison("disparity, 375×450×64", partial(matchers, scene), "bad %", scene.bad)
    pair = frames(scene.left, KINDS["objects, to 16 px"], seed=0)
    yield Comparison(
        "optical flow, 375×450, to 16 pixels",
        partial(stereo_flow.contenders, pair, 16),
        "end-point error",
        lambda flow: float(stereo_flow.errors(pair, flow).mean()),
    )
