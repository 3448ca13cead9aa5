"""Time and peak memory for 1,000 frames, in which an object comes and later goes."""

import argparse
import resource
import time
from collections.abc import Iterator, Sequence

import torch
from photo_streams import MARGIN, pasted, photographs, shot

from resolvent.change.backbone import DEFAULT_BACKBONE, load_backbone
from resolvent.change.cells import Cells, describe_frames
from resolvent.change.frames import Stream
from resolvent.change.history import record
from resolvent.change.smoothing import resized
from resolvent.change.untrained import decide

LENGTH, ARRIVES, LEAVES = 1000, 400, 750


class Camera(Sequence):
    """Films each frame when it is asked for, as a folder is read."""

    def __init__(self, height: int, width: int) -> None:
        torch.manual_seed(0)
        _, color = photographs("development")
        scene = resized(color[2], (height + 2 * MARGIN, width + 2 * MARGIN))
        self.scenes = scene, pasted(scene, color[4])[0]

    def __len__(self) -> int:
        return LENGTH

    def __getitem__(self, number: int) -> torch.Tensor:
        torch.manual_seed(number)
        return shot(self.scenes[ARRIVES <= number < LEAVES], 0.015)


def replayed(camera: Camera, describe, distinct: int) -> Iterator[Cells]:
    """The features of a few frames of each scene, over and over: the same work after them."""
    few = [camera[start + i] for start in (0, ARRIVES) for i in range(distinct)]
    cells = list(describe(Stream(few, None, None)))
    for number in range(LENGTH):
        present = ARRIVES <= number < LEAVES
        yield cells[distinct * present + number % distinct]._replace(number=number)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, default=(224, 224), metavar=("H", "W"))
    parser.add_argument("--replay", type=int, help="describe only this many frames of each scene")
    options = parser.parse_args()
    camera, backbone = Camera(*options.size), load_backbone(DEFAULT_BACKBONE)
    on_features = 0.0

    def describe(stream: Stream) -> Iterator[Cells]:
        device = torch.device("cpu")
        return describe_frames(stream, camera[0], backbone, max(options.size), device, grey=False)

    def timed(frames: Iterator[Cells]) -> Iterator[Cells]:
        nonlocal on_features
        start = time.process_time()
        for cells in frames:
            on_features += time.process_time() - start
            yield cells
            start = time.process_time()

    start = time.process_time()
    if options.replay:
        frames = replayed(camera, describe, options.replay)
    else:
        frames = describe(Stream(camera, None, None))
    found = decide(record(timed(frames)), backbone.usual_distance, 1, LENGTH)
    rest = time.process_time() - start - on_features
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"CPU time: filming and features {on_features:.1f} s, then {rest:.1f} s; {peak:.2f} GB")
    print(f"expected {[ARRIVES - 1, LEAVES - 1]}, found {[c.index for c in found.changes]}")


if __name__ == "__main__":
    main()
