"""Figure 6.5: what unlabelled pairs add to a few captioned ones, for our critic and for ST&D.

As in the dissertation, the features are frozen. They are those of recipes/captioner.py's encoder.
"""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import resolvent as rv
from resolvent import change
from resolvent.training import Settings

CRITICS = {"discriminator": ("discriminator", "-"), "embedding": ("ST&D", "--")}
MEASURES = ("BLEU-4", "CIDEr", "right change and object")


@torch.no_grad()
def encoded(frozen: change.Captioner, pairs: change.SyntheticPairs) -> list:
    result, source = [], iter(pairs)
    while batch := list(itertools.islice(source, 50)):
        before, after, captions = zip(*batch, strict=True)
        maps = (frozen.encode(torch.stack(side)).contiguous() for side in (before, after))
        result += zip(*maps, captions, strict=True)
    return result


def trial(critic: str, labelled: list, unlabelled: list, test: list, steps: int, seed: int) -> dict:
    torch.manual_seed(seed)
    channels, *size = labelled[0][0].shape
    words = change.vocabulary_of(captions for _, _, captions in labelled)
    encoder = change.FeatureEncoder(channels, size, width=32)
    model = change.Captioner(words, encoder, critic=critic, hidden=64, longest=8)
    settings = Settings(steps, 24, learning_rate=8e-3, validations=1, seed=seed)
    change.train_on_pairs(model, labelled, settings, unlabelled=unlabelled, joint_steps=steps // 4)

    before, after, references = zip(*test, strict=True)
    captions = model(torch.stack(before), torch.stack(after))
    said = map(change.Event.parse, captions)
    truths = (change.Event.parse(group[0]) for group in references)
    right = [bool(a) and a[:2] == b[:2] for a, b in zip(said, truths, strict=True)]
    scores = change.caption_scores(captions, references, meteor=False)
    return scores | {MEASURES[-1]: 100 * np.mean(right)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captioner", type=Path)
    parser.add_argument("--labelled", type=int, default=500)
    parser.add_argument("--unlabelled", type=int, nargs="+", default=[0, 500, 5000])
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--runs", type=int, default=2, help="seeds for each point")
    parser.add_argument("--critics", nargs="+", choices=CRITICS, default=list(CRITICS))
    parser.add_argument("--seed", type=int, default=2, help="of the scored pairs; 1 is validation")
    parser.add_argument("--figure", type=Path, default=Path("figure_6_5.png"))
    options = parser.parse_args()
    frozen = rv.load(options.captioner)
    labelled = encoded(frozen, change.SyntheticPairs(options.labelled, seed=10))
    spare = encoded(frozen, change.SyntheticPairs(max(options.unlabelled), unchanged=0, seed=11))
    test = encoded(frozen, change.SyntheticPairs(1000, unchanged=0, seed=options.seed))

    figure = Figure((9, 3), layout="constrained")
    panels = figure.subplots(1, len(MEASURES))
    places = [str(count) for count in options.unlabelled]
    for colour, critic in enumerate(options.critics):
        (label, style), table = CRITICS[critic], []
        for count, seed in itertools.product(options.unlabelled, range(options.runs)):
            scores = trial(critic, labelled, spare[:count], test, options.steps, seed)
            figures = ", ".join(f"{name} {value:.1f}" for name, value in scores.items())
            spent = f"{time.process_time():.0f} s of CPU so far"
            print(f"{label}, {count} unlabelled, seed {seed}: {figures} ({spent})", flush=True)
            table.append([scores[name] for name in MEASURES])
        values = np.reshape(table, (len(places), options.runs, -1))
        for axes, runs in zip(panels, np.moveaxis(values, 2, 0), strict=True):
            axes.plot(places, runs.mean(1), f"C{colour}{style}", label=label)
            axes.plot(places, runs, f"C{colour}.")
    for axes, name in zip(panels, MEASURES, strict=True):
        axes.set_title(name, fontsize=10)
        axes.set_xlabel("unlabelled pairs")
        axes.grid(alpha=0.3)
    panels[0].legend(fontsize=8)
    figure.suptitle(f"Synthetic pairs, {options.labelled} of them with captions", fontsize=10)
    figure.savefig(options.figure, dpi=100)


if __name__ == "__main__":
    main()
