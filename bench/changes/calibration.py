"""The highest score in streams where nothing changes, by length and size. 1 is an alarm.

The streams come from the development photographs. Large scenes are mosaics of them.
"""

import argparse

import torch
from photo_streams import MARGIN, crop, filmed, photographs

import resolvent as rv

# Frames, tiles down and across, and streams.
SETTINGS = [(2, 1, 1, 100), (100, 1, 1, 10), (5, 4, 6, 10)]
TILE = 160 + 2 * MARGIN


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features")
    options = parser.parse_args()
    torch.manual_seed(0)
    pool, _ = photographs("development")
    for length, rows, columns, count in SETTINGS:
        peaks = []
        for _ in range(count):
            tiles = [crop(pool[i], TILE) for i in torch.randperm(len(pool))[: rows * columns]]
            scene = torch.cat([torch.cat(tiles[row::rows], 2) for row in range(rows)], 1)
            frames = filmed([scene] * length)
            peaks.append(float(rv.change.detect(frames, features=options.features).scores.max()))
        highest = ", ".join(f"{peak:.2f}" for peak in sorted(peaks)[:-6:-1])
        print(
            f"{length} frames of {frames.shape[2]}×{frames.shape[3]}: "
            f"{sum(peak > 1 for peak in peaks)} of {count} alarms; highest {highest}",
            flush=True,
        )


if __name__ == "__main__":
    main()
