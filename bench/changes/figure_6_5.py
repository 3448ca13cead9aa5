"""Figure 6.5: what unlabelled pairs add to a few captioned ones, for our critic and for ST&D.

As in the dissertation, the features are frozen. They are those of recipes/captioner.py's encoder.
"""

import argparse
import itertools
import multiprocessing
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import resolvent as rv
from resolvent import change
from resolvent.training import Settings

CRITICS = {"discriminator": ("discriminator", "-"), "embedding": ("ST&D", "--")}
MEASURES = ("BLEU-4", "CIDEr", "right change and object")
# The forked processes find the features here, without a copy.
PAIRS: dict[str, list] = {}


@torch.no_grad()
def encoded(frozen: change.Captioner, pairs: change.SyntheticPairs) -> list:
    result, source = [], iter(pairs)
    while batch := list(itertools.islice(source, 50)):
        before, after, captions = zip(*batch, strict=True)
        maps = (frozen.encode(torch.stack(side)).contiguous() for side in (before, after))
        result += zip(*maps, captions, strict=True)
    return result


def trial(critic: str, count: int, seed: int, steps: int) -> list[float]:
    labelled, unlabelled, test = PAIRS["labelled"], PAIRS["spare"][:count], PAIRS["test"]
    torch.manual_seed(seed)
    channels, *size = labelled[0][0].shape
    words = change.vocabulary_of(captions for _, _, captions in labelled)
    encoder = change.FeatureEncoder(channels, size, width=32)
    model = change.Captioner(words, encoder, critic=critic, hidden=64, longest=8)
    settings = Settings(steps, 32, learning_rate=6e-3, validations=1, seed=seed)
    change.train_on_pairs(model, labelled, settings, unlabelled=unlabelled, joint_steps=steps // 5)

    before, after, references = zip(*test, strict=True)
    captions = model(torch.stack(before), torch.stack(after))
    said = map(change.Event.parse, captions)
    truths = (change.Event.parse(group[0]) for group in references)
    right = [bool(a) and a[:2] == b[:2] for a, b in zip(said, truths, strict=True)]
    scores = change.caption_scores(captions, references, meteor=False)
    scores[MEASURES[-1]] = 100 * np.mean(right)
    figures = ", ".join(f"{name} {value:.1f}" for name, value in scores.items())
    print(f"{CRITICS[critic][0]}, {count} unlabelled, seed {seed}: {figures}", flush=True)
    return [scores[name] for name in MEASURES]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captioner", type=Path)
    parser.add_argument("--labelled", type=int, default=2000)
    parser.add_argument("--unlabelled", type=int, nargs="+", default=[0, 2000, 8000])
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--runs", type=int, default=1, help="seeds for each point")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time")
    parser.add_argument("--seed", type=int, default=2, help="of the scored pairs; 1 is validation")
    parser.add_argument("--figure", type=Path, default=Path("figure_6_5.png"))
    options = parser.parse_args()
    frozen = rv.load(options.captioner)
    PAIRS.update(
        labelled=encoded(frozen, change.SyntheticPairs(options.labelled, seed=10)),
        spare=encoded(frozen, change.SyntheticPairs(max(options.unlabelled), unchanged=0, seed=11)),
        test=encoded(frozen, change.SyntheticPairs(1000, unchanged=0, seed=options.seed)),
    )
    trials = itertools.product(CRITICS, options.unlabelled, range(options.runs), [options.steps])
    with multiprocessing.get_context("fork").Pool(options.jobs, torch.set_num_threads, [1]) as pool:
        table = pool.starmap(trial, trials, chunksize=1)

    figure = Figure((9, 3), layout="constrained")
    panels = figure.subplots(1, len(MEASURES))
    places = [str(count) for count in options.unlabelled]
    table = np.reshape(table, (len(CRITICS), len(places), options.runs, len(MEASURES)))
    for colour, ((label, style), values) in enumerate(zip(CRITICS.values(), table, strict=True)):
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
