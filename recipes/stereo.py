"""Trains the shipped stereo and flow models, and those of the table in docs/stereo.md.

    python recipes/stereo.py DATA FOLDER [--ship]

DATA holds middlebury/train. The same command resumes. `--ship` writes the weights into the package.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import safetensors
import torch
from torch import nn

import resolvent as rv
from resolvent.io.displacements import read_disparity
from resolvent.stereo import CRF, EdgeWeights, FeatureNet, Matcher, Pairs, Scene
from resolvent.stereo.losses import accuracy

TRAINING, VALIDATION = ("baby1", "books", "dolls", "reindeer", "wood2"), "moebius"
CREDIT = (
    "Five scenes of the Middlebury stereo data sets of 2005 and 2006 (Scharstein and Pal 2007; "
    "Hirschmüller and Scharstein 2007), at a third of their size"
)
PRETRAINING_STEPS = {3: 2000, 7: 5000}
JOINT_STEPS = 500
EDGE_CHANNELS = 16


def read_scene(folder: Path) -> Scene:
    images = (rv.io.read_image(folder / f"view{view}.png") for view in (1, 5))
    return Scene(*images, *(read_disparity(folder / f"disp{view}.png", 3) for view in (1, 5)))


class Recipe:
    """Each stage has a folder, and a finished one is not run again."""

    def __init__(self, data: Path, folder: Path) -> None:
        self.scenes = [read_scene(data / "middlebury/train" / name) for name in TRAINING]
        self.held_out = [read_scene(data / "middlebury/train" / VALIDATION)] * 16
        self.folder = folder

    def features(self, depth: int) -> FeatureNet:
        steps = PRETRAINING_STEPS[depth]
        settings = rv.training.Settings(steps, 4, 4e-3, precision="bfloat16", validations=10)
        torch.manual_seed(0)
        return self._run(f"cnn{depth}", FeatureNet(depth), rv.stereo.matching_loss, Pairs, settings)

    def joint(self, depth: int, learned_edges: bool) -> Matcher:
        features = self.features(depth)
        torch.manual_seed(0)
        model = Matcher(features, EdgeWeights(channels=EDGE_CHANNELS * learned_edges))
        name = f"cnn{depth}-{'pw' if learned_edges else 'joint'}"
        pairs = partial(Pairs, size=(40, 128), roughness=0.5)
        settings = rv.training.Settings(JOINT_STEPS, 4, precision="bfloat16", validations=1, seed=1)
        trained = self._run(name, model, rv.stereo.joint_loss, pairs, settings, rates(model))
        # Rounded truth is a ragged staircase, from which the loss learns too low a P1.
        trained.crf = CRF(Matcher().crf.p1.item(), trained.crf.p2.item(), trained.crf.iterations)
        rv.save(trained, self.folder / f"{name}.safetensors")
        return trained

    def flow_features(self) -> FeatureNet:
        pairs = partial(Pairs, size=(56, 56), reach=7, motion=True)
        settings = rv.training.Settings(1200, 4, 2e-3, precision="bfloat16", validations=6)
        return self._run("flow", self.features(7), rv.stereo.matching_loss, pairs, settings)

    def _run(
        self,
        name: str,
        model: nn.Module,
        loss: Callable,
        pairs: Callable[[list[Scene]], Pairs],
        settings: rv.training.Settings,
        groups: list[dict] | None = None,
    ) -> nn.Module:
        result, done = self.folder / name / "model.safetensors", self.folder / name / "done"
        if not done.exists():
            rv.training.train(
                model,
                loss,
                pairs(self.scenes),
                settings,
                validate=partial(rv.training.evaluate, score=accuracy, data=pairs(self.held_out)),
                folder=result.parent,
                groups=groups,
                report=lambda _, row: row and print(name, row, flush=True),
            )
            done.touch()
        return rv.load(result)

    def ship(self, name: str, model: Matcher, *stages: str) -> None:
        notes = []
        for stage in stages:
            with safetensors.safe_open(self.folder / stage / "model.safetensors", "pt") as file:
                notes.append({key: file.metadata()[key] for key in ("recipe", "step", "score")})
        target = Path(__file__).parents[1] / f"pyext/resolvent/weights/{name}.safetensors"
        earlier = json.dumps([json.loads(stage["recipe"]) for stage in notes[:-1]])
        rv.save(model, target, half=True, notes={**notes[-1], "after": earlier, "data": CREDIT})


def rates(model: Matcher) -> list[dict]:
    """Trained features move slowly, a new network faster, and single numbers fastest."""
    others = [*model.edges.parameters(), *model.crf.parameters()]
    groups = [
        {"params": list(model.features.parameters()), "lr": 5e-4},
        {"params": [weight for weight in others if weight.ndim > 0], "lr": 4e-3},
        {"params": [weight for weight in others if weight.ndim == 0], "lr": 1e-2},
    ]
    return [group for group in groups if group["params"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ship", action="store_true")
    options = parser.parse_args()
    recipe = Recipe(options.data, options.folder)
    models = {key: recipe.joint(*key) for key in product((7, 3), (False, True))}
    # Chosen on the held-out scene: learned edges help flow, but not the finished disparity.
    flow = Matcher(recipe.flow_features(), models[7, True].edges, CRF(0.15, 1.3, 3))
    if options.ship:
        recipe.ship("stereo", models[7, False], "cnn7", "cnn7-joint")
        recipe.ship("flow", flow, "cnn7", "cnn7-pw", "flow")


if __name__ == "__main__":
    main()
