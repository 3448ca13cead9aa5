"""What a user would write with other libraries: python peer_scripts.py NAME OUTPUT INPUT...

Each imports only what it needs, as its start is timed beside that of our commands.
"""

import os
import sys
from functools import cache
from pathlib import Path

import numpy as np

DNCNN = Path(os.environ.get("RESOLVENT_DATA", "."), "published_weights/dncnn_25.pth")


@cache
def _dncnn_layers():
    import torch

    weights = torch.load(DNCNN, weights_only=True)
    return [
        (
            weights[f"model.{layer}.weight"].to(memory_format=torch.channels_last),
            weights[f"model.{layer}.bias"],
        )
        for layer in range(0, 34, 2)
    ]


def dncnn_noise(x):
    """The published network for noise of 25 levels, in plain PyTorch."""
    import torch

    for index, (kernel, bias) in enumerate(_dncnn_layers()):
        x = torch.conv2d(x.relu_() if index else x, kernel, bias, padding=1)
    return x


def dncnn(image):
    import torch

    return image - dncnn_noise(torch.from_numpy(image)[None, None])[0, 0].numpy()


def chambolle(image):
    from skimage.restoration import denoise_tv_chambolle, estimate_sigma

    return denoise_tv_chambolle(image, 0.8 * estimate_sigma(image))


def richardson_lucy(image, kernel):
    from skimage import restoration

    edge = len(kernel)
    padded = np.pad(image, edge, "edge")
    # At this noise, more iterations score less.
    return restoration.richardson_lucy(padded, kernel / kernel.sum(), 8)[edge:-edge, edge:-edge]


def biharmonic(image, missing):
    from skimage.restoration import inpaint_biharmonic

    return inpaint_biharmonic(image, missing > 0)


def iradon(sinogram):
    from skimage import transform

    return transform.iradon(sinogram.T, circle=True)


def sgbm(left, right):
    import cv2

    matcher = cv2.StereoSGBM_create(0, 64, 3, 8 * 27, 32 * 27)
    return matcher.compute(*map(_bytes, (left, right))) / 16


def dis(first, second):
    import cv2

    grey = [cv2.cvtColor(_bytes(image), cv2.COLOR_RGB2GRAY) for image in (first, second)]
    return cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(*grey, None)


def _bytes(image):
    return (255 * image.clip(0, 1)).round().astype(np.uint8)


def main() -> None:
    from PIL import Image

    name, output, *paths = sys.argv[1:]
    inputs = [
        np.load(path) if path.endswith(".npy") else np.asarray(Image.open(path), np.float32) / 255
        for path in paths
    ]
    result = globals()[name](*inputs)
    if output.endswith(".npy"):
        np.save(output, result)
    else:
        Image.fromarray(_bytes(result)).save(output)


if __name__ == "__main__":
    main()
