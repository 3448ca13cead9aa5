"""Finding changes from features, beside ruptures' kernel detector on the same ones.

The scripts in changes/ measure accuracy on photographs.
"""

from collections.abc import Iterator

import torch

from harness import Comparison, Contender
from resolvent.change.cells import Cells
from resolvent.change.history import record
from resolvent.change.untrained import decide

SIDE, DEPTH = 28, 128  # the default network's features of a frame of 224×224
USUAL_DISTANCE = 0.08


def _comparison(length: int) -> Comparison:
    truth = {length // 3, 2 * length // 3}

    def contenders() -> dict[str, Contender]:
        import ruptures

        torch.manual_seed(0)
        noise = (USUAL_DISTANCE / 2 / DEPTH) ** 0.5
        features = noise * torch.randn(length, SIDE, SIDE, DEPTH)
        # Changes large enough for both to find.
        for place, index in enumerate(truth):
            features[index + 1 :, 10 * place : 10 * place + 8, :8] += 5 * noise * torch.randn(DEPTH)
        trust, pose = torch.ones(SIDE, SIDE), torch.eye(2, 3)
        cells = [Cells(t, f, trust, pose, (224, 224), 1.0) for t, f in enumerate(features)]
        signal = features.flatten(1).double().numpy()
        penalty = 2 * noise**2 * signal.shape[1]
        return {
            "Resolvent": Contender(
                lambda: decide(record(cells), USUAL_DISTANCE, 1, length),
                lambda found: {change.index for change in found.changes},
            ),
            "ruptures, linear kernel": Contender(
                lambda: ruptures.KernelCPD("linear", min_size=1).fit_predict(signal, pen=penalty),
                lambda ends: {end - 1 for end in ends[:-1]},
            ),
        }

    title = f"Changes in the features of {length} frames of 224×224"
    return Comparison(title, contenders, "errors", lambda found: len(found ^ truth))


def comparisons() -> Iterator[Comparison]:
    yield from map(_comparison, (10, 200))
