"""The peak memory of a process that runs `Patchwise` on one 4096×4096 colour image."""

import argparse
import resource

import torch
from torch import nn

import resolvent as rv


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=8)
    parser.add_argument("--stride", type=int, default=4)
    parser.add_argument("--width", type=int, default=64, help="channels of the hidden layer")
    parser.add_argument("--backward", action="store_true", help="to the image and the weights")
    options = parser.parse_args()

    net = nn.Sequential(
        nn.Conv2d(3, options.width, 3, padding=1), nn.ReLU(), nn.Conv2d(options.width, 3, 1)
    )
    x = torch.rand(1, 3, 4096, 4096, requires_grad=options.backward)
    with torch.set_grad_enabled(options.backward):
        result = rv.Patchwise(net, options.size, options.stride)(x)
    if options.backward:
        result.sum().backward()
    kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"peak resident memory: {kibibytes * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
