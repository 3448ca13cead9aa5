"""Examples and losses that train a `Captioner` or an `ImageOnlyDetector` with `rv.training`."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from resolvent._checks import check_data
from resolvent._words import as_captions
from resolvent.change.captioner import AttentiveModel, Captioner, ImageOnlyDetector
from resolvent.change.speaker import Discriminator
from resolvent.change.vocabulary import UNCHANGED, Vocabulary
from resolvent.training.batches import Examples

# Park et al.'s penalty on the attention maps, for each cell.
_SPARSITY = 0.1


class _Attended(NamedTuple):
    vectors: Tensor
    """Of the L labelled pairs, and then of the unlabelled ones."""
    words: Tensor
    """(L, longest + 1)."""
    changed: Tensor
    """For every pair."""
    sparsity: Tensor


class Captioning:
    """Pairs (before, after, captions) for `rv.training.train`, with the losses 6.4 to 6.11.

    Each time a pair is drawn, one of its captions is. Every pair of `unlabelled` must show a
    change; one of them joins each example, and any captions it has are ignored.

    Args:
        model: Gives the size and the vocabulary.
        generator_weight: λ_G of 6.7, in `joint_loss`.
        critic_weight: λ_D of 6.8, in `joint_loss`.
    """

    def __init__(
        self,
        model: AttentiveModel,
        pairs: Examples,
        unlabelled: Examples = (),
        *,
        generator_weight: float = 0.1,
        critic_weight: float = 0.1,
    ) -> None:
        if not isinstance(model, Captioner | ImageOnlyDetector):
            raise TypeError(
                f"model: expected a Captioner or an ImageOnlyDetector, got {type(model).__name__}"
            )
        for name, weight in ("generator", generator_weight), ("critic", critic_weight):
            if not 0 <= weight < math.inf:
                raise ValueError(f"{name}_weight: expected 0 or more, and finite, got {weight}")
        self.pairs, self.unlabelled, self.fit = pairs, unlabelled, model.encoder.fit
        self.generator_weight, self.critic_weight = generator_weight, critic_weight
        speaks = isinstance(model, Captioner)
        self.vocabulary: Any = model.vocabulary if speaks else Vocabulary([])
        self.longest: Any = model.longest if speaks else 1

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        """Frames (1 or 2, 2, C, H, W), the labelled pair first, and its caption's numbers."""
        pair = self.pairs[index]
        frames = self._frames(f"pair {index}", pair)
        caption = random.choice(_captions_of(f"pair {index}", pair))
        if len(self.unlabelled):
            other = random.randrange(len(self.unlabelled))
            frames += self._frames(f"unlabelled pair {other}", self.unlabelled[other])
        with _naming(f"pair {index}"):
            words = torch.tensor(self.vocabulary.encode(caption, self.longest))
        return torch.cat(frames).unflatten(0, (-1, 2)), words

    def loss(self, model: AttentiveModel, batch: Any) -> dict[str, Tensor]:
        """Pre-training: G's likelihood, and 6.4, 6.5 and 6.11, or the triplet loss, for D.

        For an `ImageOnlyDetector`, the cross-entropy of whether each pair changed.
        """
        return _total(_pretraining(model, _attend(model, batch)))

    def joint_loss(self, model: Captioner, batch: Any) -> dict[str, Tensor]:
        """`loss`, with 6.7 by REINFORCE and 6.8, over labelled and unlabelled pairs."""
        if not isinstance(model, Captioner):
            raise TypeError(f"model: expected a Captioner, got {type(model).__name__}")
        seen = _attend(model, batch)
        terms = _pretraining(model, seen)
        # Two captions for each pair: each one's reward is the other's baseline.
        twice = seen.vectors.repeat(2, 1, 1)
        speech = model.generator.speak(twice, model.longest, sample=True)
        if isinstance(model.critic, Discriminator):
            # Through the shared vectors, D would otherwise teach G to say what D rejects.
            logit = model.critic(twice.detach(), speech.words).float()
            reward = F.logsigmoid(logit).detach()
            # A caption that equals the true one cannot be a negative example too.
            true = (speech.words.unflatten(0, (2, -1))[:, : len(seen.words)] == seen.words).all(2)
            true = F.pad(true, (0, len(seen.vectors) - len(seen.words))).flatten()
            terms["generated"] = self.critic_weight * (F.softplus(logit) * ~true).mean()
        else:
            with torch.no_grad():
                own = torch.arange(len(seen.vectors), device=twice.device).repeat(2)
                rivals = _rivals(seen).repeat(2, 1)
                reward = -model.critic.triplet_loss(seen.vectors, speech.words, own, rivals).float()
        advantage = reward - reward.roll(len(seen.vectors))
        terms["reinforce"] = -self.generator_weight * (advantage * speech.log_probability).mean()
        return _total(terms) | {"reward": reward.mean()}

    def score(self, model: AttentiveModel, batch: Any) -> Tensor:
        """For `evaluate`: the log-likelihood of the caption, or of whether the pair changed."""
        seen = _attend(model, batch)
        if isinstance(model, Captioner):
            return model.generator.log_probability(seen.vectors[: len(seen.words)], seen.words)
        return -_pretraining(model, seen)["change"]

    def _frames(self, name: str, pair: Sequence[Any]) -> list[Tensor]:
        if len(pair) < 2:
            raise ValueError(f"{name}: expected before and after, got {len(pair)} values")
        for frame in pair[:2]:
            check_data(name, frame)
            if frame.ndim != 3:
                raise ValueError(f"{name}: expected frames (C, H, W), got {tuple(frame.shape)}")
            # The trainer would skip each batch that held it, and say nothing.
            if not math.isfinite(frame.sum(dtype=torch.float64)):
                raise ValueError(f"{name}: expected finite frames, got NaN or infinity")
        with _naming(name):
            return [self.fit(frame[None]) for frame in pair[:2]]


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error


def _captions_of(name: str, pair: Sequence[Any]) -> Sequence[str]:
    if len(pair) != 3 or not pair[2]:
        raise ValueError(
            f"{name}: expected (before, after, captions); give pairs without captions as "
            "`unlabelled`, and caption those that did not change as 'nochange'"
        )
    return as_captions(pair[2])


def _attend(model: AttentiveModel, batch: Any) -> _Attended:
    frames, words = batch
    encoded = model.encode(frames.transpose(0, 1).flatten(0, 2))
    vectors, maps = model.attend(encoded[0::2], encoded[1::2])
    changed = F.pad(words[:, 0] != UNCHANGED, (0, len(vectors) - len(words)), value=True)
    return _Attended(vectors, words, changed, _SPARSITY * maps.float().mean())


def _pretraining(model: AttentiveModel, seen: _Attended) -> dict[str, Tensor]:
    vectors, words, changed, sparsity = seen
    if not isinstance(model, Captioner):
        assert isinstance(model, ImageOnlyDetector)
        return {"change": _cross_entropy(model.classify(vectors)[0], changed), "sparsity": sparsity}
    terms = {
        "caption": -model.generator.log_probability(vectors[: len(words)], words).mean(),
        "sparsity": sparsity,
        # Every pair meets "nochange", so that 6.9 is a probability at the data's share of changes.
        "change": _cross_entropy(model.critic.change(vectors), changed),
    }
    if isinstance(model.critic, Discriminator):
        return terms | {"match": _matching(model.critic, seen)}
    own = torch.arange(len(words), device=words.device)
    rivals = _rivals(seen)[: len(words)]
    return terms | {"triplet": model.critic.triplet_loss(vectors, words, own, rivals).mean()}


def _matching(critic: Discriminator, seen: _Attended) -> Tensor:
    """Each caption of a change is true of its pair. Every pair also meets another's, as false."""
    vectors, words, changed, _ = seen
    told = changed[: len(words)].nonzero()[:, 0]
    if not len(told):
        return vectors.new_zeros(())
    pairs = torch.arange(len(vectors), device=words.device)
    lent = words[told[torch.randint_like(pairs, len(told))]]
    false = F.pad((lent[: len(words)] != words).any(1), (0, len(pairs) - len(words)), value=True)
    logit = critic(vectors[torch.cat([told, pairs[false]])], torch.cat([words[told], lent[false]]))
    return _cross_entropy(logit, torch.arange(len(logit), device=words.device) < len(told))


def _rivals(seen: _Attended) -> Tensor:
    """(pairs, pairs): true unless the two are one pair, or have the same caption."""
    count, labelled = len(seen.vectors), len(seen.words)
    rivals = ~torch.eye(count, dtype=torch.bool, device=seen.words.device)
    rivals[:labelled, :labelled] = (seen.words[:, None] != seen.words).any(2)
    return rivals


def _cross_entropy(logit: Tensor, truth: Tensor) -> Tensor:
    return F.softplus(torch.where(truth, -logit, logit).float()).mean()


def _total(terms: dict[str, Tensor]) -> dict[str, Tensor]:
    return {"loss": torch.stack([term.float() for term in terms.values()]).sum(), **terms}
