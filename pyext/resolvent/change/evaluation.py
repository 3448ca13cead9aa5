"""How well changes were found, and how well they were described."""

import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor

from resolvent._checks import check_count, check_data
from resolvent._words import NO_CHANGE, as_captions, words_of

# Data sets write this as a sentence, and so their references are left as they are.
_NO_CHANGE_SENTENCE = "there is no difference"

Texts = dict[int, list[str]]


class PrecisionRecall(NamedTuple):
    """Entry n counts the streams whose best score is at least threshold[n], which falls."""

    precision: Tensor
    recall: Tensor
    threshold: Tensor

    @property
    def average_precision(self) -> float:
        gains = self.recall.diff(prepend=self.recall.new_zeros(1))
        return float((gains * self.precision).sum())


def precision_recall(
    scores: Tensor, truth: Sequence[int | None], tolerance: int = 0
) -> PrecisionRecall:
    """The curve of a detector that reports each stream's best cut if it reaches a threshold.

    Args:
        scores: A table (B, T - 1), such as those of `rv.ops.cut_scores`.
        truth: For each stream, the last frame before its change, or None.
        tolerance: A report is right if it is within this many frames.
    """
    check_data("scores", scores)
    check_count("tolerance", tolerance)
    if scores.ndim != 2 or len(scores) != len(truth) or scores.shape[1] == 0:
        raise ValueError(f"scores: expected shape ({len(truth)}, T - 1), got {tuple(scores.shape)}")
    if scores.isnan().any():
        raise ValueError("scores: expected numbers, got NaN")
    last = scores.shape[1] - 1
    known = truth.tolist() if isinstance(truth, Tensor) else truth
    cuts = torch.tensor([-1 if k is None else check_count("truth", k, 0, last) for k in known])
    if not (cuts >= 0).any():
        raise ValueError("truth: expected at least one stream with a change, got none")
    best, found = scores.detach().cpu().max(1)
    right = (cuts >= 0) & ((found - cuts).abs() <= tolerance)
    # A stream with no usable cut reports nothing.
    right, best = right[best > -torch.inf], best[best > -torch.inf]
    best, order = best.sort(descending=True)
    threshold, ties = best.unique_consecutive(return_counts=True)
    reports = ties.cumsum(0)
    hits = right[order].cumsum(0)[reports - 1].double()
    return PrecisionRecall(hits / reports, hits / (cuts >= 0).sum(), threshold)


def caption_scores(
    captions: Sequence[str], references: Sequence[str | Sequence[str]], meteor: bool = True
) -> dict[str, float]:
    """BLEU-4, METEOR, ROUGE-L and CIDEr of a whole set, times 100, by the COCO evaluation's code.

    METEOR runs on Java and takes some seconds to start; `meteor=False` leaves it out.
    """
    if isinstance(captions, str) or isinstance(references, str):
        raise TypeError(
            "captions, references: expected lists with an item for each pair, got a str"
        )
    if len(captions) != len(references) or len(captions) == 0:
        raise ValueError(
            "captions, references: expected equal lengths of at least 1, "
            f"got {len(captions)} and {len(references)}"
        )
    said = {n: [_plain(caption)] for n, caption in enumerate(captions)}
    truths = {
        n: list(filter(None, map(_plain, as_captions(group)))) for n, group in enumerate(references)
    }
    if empty := [n for n, group in truths.items() if not group]:
        raise ValueError(f"references[{empty[0]}]: expected at least one caption, got none")
    if find_spec("pycocoevalcap") is None:
        raise ImportError(
            "caption scores need pycocoevalcap (the captions extra): pip install pycocoevalcap"
        )
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    scores = {"BLEU-4": Bleu(4).compute_score(truths, said, verbose=0)[0][3]}
    if meteor:
        scores["METEOR"] = _meteor(truths, said)
    scores["ROUGE-L"] = Rouge().compute_score(truths, said)[0]
    scores["CIDEr"] = Cider().compute_score(truths, said)[0]
    return {name: 100 * float(value) for name, value in scores.items()}


def _plain(caption: str) -> str:
    text = " ".join(words_of(caption))
    return _NO_CHANGE_SENTENCE if text == NO_CHANGE else text


def _meteor(truths: Texts, said: Texts) -> float:
    from pycocoevalcap.meteor.meteor import Meteor

    if shutil.which("java") is None:
        raise FileNotFoundError("METEOR needs `java` on the PATH: install it, or give meteor=False")
    scorer = Meteor()
    try:
        return scorer.compute_score(truths, said)[0]
    except (BrokenPipeError, ValueError) as error:
        scorer.meteor_p.kill()
        cause = scorer.meteor_p.communicate()[1].decode(errors="replace").strip()
        raise RuntimeError(
            f"METEOR's Java process, which may take 2 GB, failed: {cause:.300}"
        ) from error
    finally:
        # The library keeps its lock after an error or Ctrl-C, and its destructor would wait for it.
        if scorer.lock.locked():
            scorer.lock.release()
