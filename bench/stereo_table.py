"""The lecture's table on the four classic scenes: CNN, +CRF, +Joint and +PW, beside SGBM.

RESOLVENT_DATA=... python bench/stereo_table.py FOLDER [--validation]

FOLDER is that of recipes/stereo.py, which is run first, and trains whatever is not there yet.
`--validation` scores the held-out training scene instead.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import mean

import torch
from torch import Tensor

import resolvent as rv
from resolvent.stereo.images import standardise
from resolvent.stereo.matcher import stereo_costs
from stereo_scenes import CLASSIC, DATA, SGBM, Scene, read

Method = Callable[[Scene], Tensor]


def best_match(net: rv.stereo.FeatureNet, scene: Scene) -> Tensor:
    left, right = net(standardise(scene.left)), net(standardise(scene.right))
    return stereo_costs(left, right, scene.labels - 1).argmin(1)


def unchecked(model: rv.stereo.Matcher, scene: Scene) -> Tensor:
    return model(scene.left, scene.right, scene.labels - 1)


def finished(model: rv.stereo.Matcher | None, scene: Scene) -> Tensor:
    return rv.stereo.disparity(scene.left, scene.right, scene.labels - 1, model=model)


def sgbm(scene: Scene) -> Tensor:
    matcher = SGBM(scene)
    return matcher.filled(matcher())


def methods(folder: Path) -> Iterator[tuple[str, Method]]:
    yield "SGBM, filled", sgbm
    for depth in (3, 7):
        net = rv.load(folder / f"cnn{depth}" / "model.safetensors")
        joint, learned = (rv.load(folder / f"cnn{depth}-{s}.safetensors") for s in ("joint", "pw"))
        yield f"CNN{depth}", partial(best_match, net)
        models = {"+CRF": rv.stereo.Matcher(net), "+Joint": joint, "+PW": learned}
        for name, model in models.items():
            yield f"CNN{depth} {name}", partial(unchecked, model)
        for name, model in models.items():
            yield f"CNN{depth} {name}, finished", partial(finished, model)
    yield "shipped", partial(finished, None)
    yield "shipped, own range", lambda scene: rv.stereo.disparity(scene.left, scene.right)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_args()
    recipe = Path(__file__).parents[1] / "recipes/stereo.py"
    subprocess.run([sys.executable, recipe, DATA.parent, options.folder], check=True)

    names, apart = (("moebius",), ()) if options.validation else (CLASSIC, ("artl",))
    scenes = [read(name) for name in (*names, *apart)]
    print(f"{'bad pixels, %':<24}", *(f"{name:>8}" for name in (*names, "mean", *apart)))
    for title, method in methods(options.folder):
        scores = [scene.bad(method(scene)) for scene in scenes]
        scores.insert(len(names), mean(scores[: len(names)]))
        print(f"{title:<24}", *(f"{score:8.2f}" for score in scores), flush=True)


if __name__ == "__main__":
    main()
