"""The Middlebury scenes, their score, and OpenCV's matcher."""

import os
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

import resolvent as rv
from resolvent.io.displacements import read_disparity
from resolvent.stereo.refine import fill_from_behind

DATA = Path(os.environ.get("RESOLVENT_DATA", ".")) / "middlebury"
# The folder, its three files, the truth's scale, and the number of labels.
SCENES = {
    "tsukuba": ("classic/tsukuba", "imL.png", "imR.png", "truedisp.pgm", 16, 16),
    "venus": ("classic/venus", "imL.png", "imR.png", "disp2.pgm", 8, 32),
    "teddy": ("classic/teddy", "imL.png", "imR.png", "disp2.png", 4, 64),
    "cones": ("classic/cones", "imL.png", "imR.png", "disp2.png", 4, 64),
    "artl": ("eval3/artl", "im0.png", "im1.png", "disp0GT.pfm", 1, 64),
    "moebius": ("train/moebius", "view1.png", "view5.png", "disp1.png", 3, 80),
}
CLASSIC = ("tsukuba", "venus", "teddy", "cones")


class Scene(NamedTuple):
    left: Tensor
    right: Tensor
    truth: Tensor
    labels: int

    def bad(self, disparity: Tensor) -> float:
        """The percentage of known pixels, hidden ones included, that are off by more than 1."""
        right = (disparity[0] - self.truth).abs() <= 1
        return 100 - 100 * float(right.sum() / self.truth.isfinite().sum())


def read(name: str) -> Scene:
    folder, left, right, truth, scale, labels = SCENES[name]
    images = (rv.io.read_image(DATA / folder / file)[None] for file in (left, right))
    return Scene(*images, read_disparity(DATA / folder / truth, scale), labels)


def to_bytes(image: Tensor) -> np.ndarray:
    return (255 * image[0]).round().byte().movedim(0, 2).contiguous().numpy()


class SGBM:
    """With the penalties that OpenCV's manual advises. Its gaps are filled as ours are.

    The images are padded on the left, where it would leave `labels` columns blank.
    """

    def __init__(self, scene: Scene, block: int = 3, mode: int = cv2.STEREO_SGBM_MODE_SGBM) -> None:
        self.labels, area = scene.labels, 3 * block**2
        self.images = [
            cv2.copyMakeBorder(to_bytes(image), 0, 0, scene.labels, 0, cv2.BORDER_REPLICATE)
            for image in scene[:2]
        ]
        self.matcher = cv2.StereoSGBM_create(
            0, scene.labels, block, 8 * area, 32 * area, 1, 0, 10, 100, 2, mode
        )

    def __call__(self) -> np.ndarray:
        return self.matcher.compute(*self.images)

    def filled(self, result: np.ndarray) -> Tensor:
        disparity = torch.from_numpy(result[None, None, :, self.labels :] / 16)
        return fill_from_behind(disparity, disparity >= 0)[:, 0]
