"""The untrained detector on streams made from LEVIR-CD pairs, and on a Sentinel-2 series."""

import json

import numpy as np
import torch
from photo_streams import MARGIN, data, filmed
from scipy.stats import mannwhitneyu

import resolvent as rv
from resolvent.change.smoothing import resized

LENGTH = 10


def levir() -> None:
    """Each pair is filmed three times: with the change at either end, and in the middle."""
    root = data() / "levir_cd"
    pairs = [(path, root / "B" / path.name) for path in sorted((root / "A").iterdir())]
    captioned = data() / "levir_cc/images/train"
    pairs += [(path, captioned / "B" / path.name) for path in (captioned / "A").iterdir()]
    torch.manual_seed(0)
    for first, second in pairs:
        before, after = rv.io.read_image(first), rv.io.read_image(second)
        answers = {}
        for index in (0, LENGTH - 2, LENGTH // 2 - 1):
            found = rv.change.detect(
                filmed([before] * (index + 1) + [after] * (LENGTH - 1 - index))
            )
            answers[index] = [change.index for change in found.changes]
        line = f"{first.stem:<22}truth: found {answers}"
        label = root / "label" / first.name
        if label.exists() and found.strongest:
            built = rv.io.read_image(label)[0, MARGIN:-MARGIN, MARGIN:-MARGIN] > 0.5
            if built.any():
                heat = resized(found.strongest.heatmap[None], built.shape)[0]
                wins = mannwhitneyu(heat[built], heat[~built]).statistic
                line += f"; heat map's ROC area {wins / (built.sum() * (~built).sum()):.2f}"
            else:
                line += "; no building changed"
        print(line, flush=True)


def sentinel() -> None:
    root = data() / "sentinel2_ndvi"
    series = np.load(root / "series.npz")
    frames, clouds = torch.from_numpy(series["ndvi"])[:, None], torch.from_numpy(series["cloud"])
    dates = [stamp[:10] for stamp in json.loads((root / "timestamps.json").read_text())]
    for name, ignore in (("with cloud masks", clouds), ("without them", None)):
        found = rv.change.detect(frames, ignore=ignore)
        print(f"Sentinel-2 {name}: {len(found.skipped)} of {len(frames)} frames skipped")
        for change in found.changes:
            period = f"{dates[change.index]} to {dates[change.after]}"
            print(f"  {period}: score {change.score:.1f}, at {change.boxes[0]}")


if __name__ == "__main__":
    levir()
    sentinel()
