"""The networks that write a caption from DUDA's three vectors, and those that judge one."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from resolvent.change.dual_attention import perceptron
from resolvent.change.vocabulary import END, UNCHANGED, UNKNOWN

_MARGIN = 0.2


class Speech(NamedTuple):
    words: Tensor
    """(N, L), padded with the end."""
    log_probability: Tensor
    state: Tensor
    """(N, hidden): the hidden state that ended the caption."""


class DynamicLSTM(nn.Module):
    """At each word, one LSTM weighs before, after and difference, and a second reads their mix."""

    def __init__(self, words: int, width: int, hidden: int) -> None:
        super().__init__()
        self.summary = nn.Linear(3 * width, hidden // 2)
        self.chooser = nn.LSTMCell(hidden // 2 + hidden, hidden // 2)
        self.weights = nn.Linear(hidden // 2, 3)
        self.embedding = nn.Embedding(words, hidden // 2)
        self.reader = nn.LSTMCell(hidden // 2 + width, hidden)

    def start(self, vectors: Tensor) -> Callable[[Tensor], Tensor]:
        """A function from each word in turn to the hidden state after it."""
        summary = self.summary(vectors.flatten(1)).relu()
        choosing = (vectors.new_zeros(len(vectors), self.chooser.hidden_size),) * 2
        reading = (vectors.new_zeros(len(vectors), self.reader.hidden_size),) * 2

        def step(word: Tensor) -> Tensor:
            nonlocal choosing, reading
            choosing = self.chooser(torch.cat([summary, reading[0]], 1), choosing)
            mix = (self.weights(choosing[0]).softmax(1)[..., None] * vectors).sum(1)
            reading = self.reader(torch.cat([self.embedding(word), mix], 1), reading)
            return reading[0]

        return step

    def forward(self, vectors: Tensor, words: Tensor) -> Tensor:
        step = self.start(vectors)
        return torch.stack([step(word) for word in words.unbind(1)], 1)


class Generator(nn.Module):
    def __init__(self, words: int, width: int, hidden: int) -> None:
        super().__init__()
        self.lstm = DynamicLSTM(words, width, hidden)
        self.output = nn.Linear(hidden, words)

    def log_probability(self, vectors: Tensor, words: Tensor) -> Tensor:
        """Of each whole caption, with its end."""
        words = words[:, : int(_lengths(words).max()) + 1]
        previous = F.pad(words[:, :-1], (1, 0), value=END)
        surprise = F.cross_entropy(
            self.output(self.lstm(vectors, previous)).mT, words, reduction="none"
        )
        spoken = torch.arange(words.shape[1], device=words.device) <= _lengths(words)[:, None]
        return -(surprise * spoken).sum(1)

    def speak(self, vectors: Tensor, longest: int, sample: bool = False) -> Speech:
        """The likeliest word at each step, or with `sample` a draw. A caption is never empty."""
        step, count = self.lstm.start(vectors), len(vectors)
        words = torch.full((count, longest + 1), END, device=vectors.device)
        word, going = words[:, 0].clone(), torch.ones_like(words[:, 0], dtype=torch.bool)
        total, final = vectors.new_zeros(count), vectors.new_zeros(count, self.output.in_features)
        for position, barred in enumerate(self._barred(longest, vectors.device)):
            state = step(word)
            scores = self.output(state).masked_fill(barred, -torch.inf).log_softmax(1)
            # Gumbel's noise draws a sample and, unlike multinomial, lets a NaN through.
            noise = -torch.empty_like(scores).exponential_().clamp_(1e-30).log() if sample else 0
            choice = (scores.detach() + noise).argmax(1)
            # "nochange" is a whole caption.
            free = going & (word != UNCHANGED)
            total = total + torch.where(free, scores.gather(1, choice[:, None])[:, 0], 0)
            final = torch.where(going[:, None], state, final)
            words[:, position] = word = torch.where(free, choice, END)
            if not (going := word != END).any():
                break
        return Speech(words, total, final)

    def _barred(self, longest: int, device: torch.device) -> Iterator[Tensor]:
        numbers = torch.arange(self.output.out_features, device=device)
        yield (numbers == UNKNOWN) | (numbers == END)
        yield from [(numbers == UNKNOWN) | (numbers == UNCHANGED)] * (longest - 1)
        yield numbers != END


class Discriminator(nn.Module):
    """The logit that a caption is true of a pair."""

    def __init__(self, words: int, width: int, hidden: int) -> None:
        super().__init__()
        self.lstm = DynamicLSTM(words, width, hidden)
        self.classifier = perceptron(hidden, hidden, 1)

    def forward(self, vectors: Tensor, words: Tensor) -> Tensor:
        states = self.lstm(vectors, _trimmed(words))
        return self.classifier(_last(states, words))[:, 0]

    def change(self, vectors: Tensor) -> Tensor:
        """The logit of equation 6.9 plus 1."""
        return -self(vectors, _no_change(vectors))


class JointEmbedding(nn.Module):
    """Show, Tell and Discriminate (Liu et al. 2018): pairs and captions as unit vectors."""

    def __init__(self, words: int, width: int, hidden: int) -> None:
        super().__init__()
        self.of_pair = perceptron(3 * width, hidden, hidden)
        self.embedding = nn.Embedding(words, hidden // 2)
        self.reader = nn.GRU(hidden // 2, hidden, batch_first=True)
        # The triplet loss orders cosines, but does not say at which one a change begins.
        self.threshold = nn.Parameter(torch.tensor(0.5))
        self.log_slope = nn.Parameter(torch.tensor(2.0))

    def forward(self, vectors: Tensor, words: Tensor) -> Tensor:
        """Cosines (captions, pairs)."""
        captions = _last(self.reader(self.embedding(_trimmed(words)))[0], words)
        return F.normalize(captions, dim=1) @ F.normalize(self.of_pair(vectors.flatten(1))).T

    def triplet_loss(self, vectors: Tensor, words: Tensor, own: Tensor, rivals: Tensor) -> Tensor:
        """How far caption n is from preferring pair own[n] to all pairs where rivals[n] is true."""
        cosines = self(vectors, words)
        hardest = cosines.masked_fill(~rivals, -2).amax(1)
        return (_MARGIN - cosines.gather(1, own[:, None])[:, 0] + hardest).relu()

    def change(self, vectors: Tensor) -> Tensor:
        """The cosine with "nochange" as a logit. Its gradient reaches only the calibration."""
        with torch.no_grad():
            cosine = self(vectors, _no_change(vectors.new_empty(1)))[0]
        return self.log_slope.exp() * (self.threshold - cosine)


def _no_change(vectors: Tensor) -> Tensor:
    return torch.full((len(vectors), 1), UNCHANGED, device=vectors.device)


def _lengths(words: Tensor) -> Tensor:
    return (words != END).sum(1)


def _trimmed(words: Tensor) -> Tensor:
    return words[:, : max(_lengths(words).tolist(), default=1)]


def _last(states: Tensor, words: Tensor) -> Tensor:
    return states[torch.arange(len(words), device=words.device), _lengths(words) - 1]
