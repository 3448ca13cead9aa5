"""Figure 6.4: four scores with and without language, and ruptures, on synthetic streams.

recipes/captioner.py trains the two models.
"""

import argparse
import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from kernel_peer import KERNELS, kernel_cut
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

import resolvent as rv
from resolvent import change
from resolvent.change.pair_model import score_streams
from resolvent.change.scenes import KINDS

LENGTH, TEST_SEED = 10, 2
SCORES = ("step", "consistency", "cut", "regularised cut")
# Titles, wander and shares of the streams. The first is too easy to rank the scores.
CONDITIONS = (
    ("Synthetic streams like those of training", 1, 1),
    ("Camera and light wander four times as fast", 4, 0.5),
)
VIEWS = {"maps": lambda maps: maps.flatten(1), "mean": lambda maps: maps.mean((2, 3))}


def kernel_table(signal: Tensor, kernel: str) -> Tensor:
    cut, gain = kernel_cut(signal, kernel)
    table = torch.full((LENGTH - 1,), -torch.inf)
    table[cut] = gain
    return table


@torch.no_grad()
def tables_of(model, streams: change.SyntheticStreams) -> dict[str, Tensor]:
    rows = defaultdict(list)
    for start in range(0, len(streams), 20):
        frames = torch.stack([streams[n].frames for n in range(len(streams))[start : start + 20]])
        encoded = model.encode(frames.flatten(0, 1)).unflatten(0, (-1, LENGTH))
        scores = score_streams(model, encoded)
        tables = scores.step, scores.consistency, scores.cut, scores.regularized(model.beta)
        for name, table in zip(SCORES, tables, strict=True):
            rows[name] += table
        for maps, view, kernel in itertools.product(encoded, VIEWS, KERNELS):
            rows[f"{kernel} on {view}"].append(kernel_table(VIEWS[view](maps), kernel))
    return {name: torch.stack(table) for name, table in rows.items()}


def report_scores(models, streams: change.SyntheticStreams, axes: Axes) -> None:
    truth = [stream.index for stream in streams]
    cuts = torch.tensor([-1 if index is None else index for index in truth])
    ends = (cuts == 0) | (cuts == LENGTH - 2)
    groups = {"all": cuts >= 0, "ends": ends, "middle": (cuts >= 0) & ~ends}
    print({name: int(group.sum()) for name, group in groups.items()}, "streams with a change")
    print(f"{'exact frame, %':<30}" + "".join(f"{name:>8}" for name in [*groups, "AP"]))
    for (title, model), style in zip(models.items(), ("-", ":"), strict=True):
        tables = tables_of(model, streams)
        right = {name: table.argmax(1) == cuts for name, table in tables.items()}
        # The peer gets the best of its settings, chosen against the answers.
        peer = max(sorted(set(tables) - set(SCORES)), key=lambda name: right[name].sum())
        for colour, name in enumerate([*SCORES, peer]):
            curve = change.precision_recall(tables[name], truth)
            shares = [right[name][group].double().mean() for group in groups.values()]
            label = f"{title}: {name if name in SCORES else 'ruptures'}"
            figures = "".join(f"{100 * x:8.1f}" for x in [*shares, curve.average_precision])
            print(f"{label:<30}{figures}", name if name == peer else "", flush=True)
            axes.plot(curve.recall, curve.precision, f"C{colour}{style}", label=label)
        by_cut = [right[SCORES[-1]][cuts == k].double().mean() for k in range(LENGTH - 1)]
        print(f"{title}: regularised cut, at each cut:", *(f"{100 * x:.0f}" for x in by_cut))
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel="recall", ylabel="precision")
    axes.grid(alpha=0.3)


def report_detect(model: change.Captioner, streams: change.SyntheticStreams, meteor: bool) -> None:
    """What a user gets: `detect` is not told whether there is a change, and a miss is an error."""
    tallies, captions, references = defaultdict(list), [], []
    for stream in streams:
        found = change.detect(stream.frames, model=model)
        if stream.event is None:
            tallies["false alarms"].append(found.index is not None)
            continue
        caption = next((c.caption for c in found.changes if c.index == found.index), None)
        said = change.Event.parse(caption or "")
        named = said is not None and said[:2] == stream.event[:2]
        tallies["exact frame"].append(found.index == stream.index)
        tallies["exact frame and no other"].append(
            [c.index for c in found.changes] == [stream.index]
        )
        tallies["right change and object"].append(named)
        tallies["right new colour or material too"].append(said == stream.event)
        tallies[stream.event.kind].append(named)
        captions.append(caption or change.NO_CHANGE)
        references.append(stream.captions)
    for name in sorted(tallies, key=lambda name: name in KINDS):
        print(f"detect: {name}: {100 * np.mean(tallies[name]):.1f}% of {len(tallies[name])}")
    scores = change.caption_scores(captions, references, meteor)
    print("detect:", ", ".join(f"{name} {value:.1f}" for name, value in scores.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captioner", type=Path)
    parser.add_argument("image_only", type=Path)
    parser.add_argument("--streams", type=int, default=600)
    parser.add_argument("--seed", type=int, default=TEST_SEED, help="1 is for validation")
    parser.add_argument("--no-meteor", action="store_true", help="needs no Java")
    parser.add_argument("--figure", type=Path, default=Path("figure_6_4.png"))
    options = parser.parse_args()
    models = {"language": rv.load(options.captioner), "image only": rv.load(options.image_only)}
    figure = Figure((9, 4.6), layout="constrained")
    panels = figure.subplots(1, 2)
    for axes, (title, wander, share) in zip(panels, CONDITIONS, strict=True):
        count = round(share * options.streams)
        streams = change.SyntheticStreams(count, unchanged=0.1, wander=wander, seed=options.seed)
        print(f"\n{title}")
        axes.set_title(title, fontsize=10)
        report_scores(models, streams, axes)
        report_detect(models["language"], streams, meteor=wander == 1 and not options.no_meteor)
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=2, fontsize=8)
    figure.savefig(options.figure, dpi=100)


if __name__ == "__main__":
    main()
