"""The models that judge a pair of frames: with language, and from images alone."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from resolvent._checks import check_choice, check_count, check_like
from resolvent.change.dual_attention import DualAttention, perceptron
from resolvent.change.encoders import FeatureEncoder, FrameEncoder
from resolvent.change.pair_model import PairScores
from resolvent.change.speaker import Discriminator, Generator, JointEmbedding
from resolvent.change.vocabulary import Vocabulary

Encoder = FrameEncoder | FeatureEncoder
Critic = Literal["discriminator", "embedding"]

_LONGEST_CAPTION = 1000


class AttentiveModel(nn.Module):
    """An encoder and DUDA's attention. Methods on pairs take frames that `encode` has given."""

    def __init__(self, encoder: Encoder | None, hidden: int, beta: float) -> None:
        super().__init__()
        self.encoder = FrameEncoder() if encoder is None else encoder
        if not isinstance(self.encoder, Encoder):
            raise TypeError(
                f"encoder: expected a FrameEncoder or FeatureEncoder, got {type(encoder).__name__}"
            )
        if not 0 <= beta < math.inf:
            raise ValueError(f"beta: expected a finite number that is not negative, got {beta}")
        self.hidden, self.beta = check_count("hidden", hidden, 2), beta
        self.attention = DualAttention(self.encoder.width)

    def config(self) -> dict[str, Any]:
        return {"encoder": self.encoder, "hidden": self.hidden, "beta": self.beta}

    def encode(self, frames: Tensor) -> Tensor:
        """Feature maps of frames (N, C, H, W), which serve every pair that a frame is in."""
        return self.encoder(frames)

    def attend(self, before: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
        """The before, after and difference vectors (N, 3, width), and the maps (N, 2, h, w)."""
        check_like("after", after, before)
        if before.ndim != 4 or before.shape[1] != self.encoder.width:
            raise ValueError(
                f"before: expected the result of encode, of shape (N, {self.encoder.width}, h, w), "
                f"got {tuple(before.shape)}"
            )
        return self.attention(before, after)

    def locate(self, before: Tensor, after: Tensor) -> Tensor:
        """(N, h, w): the greater of the two attention maps."""
        return self.attend(before, after)[1].amax(1)


class Captioner(AttentiveModel):
    """DUDA's generator G, and a critic D that reads the same attended vectors.

    Args:
        vocabulary: The words it can say, from `vocabulary_of`.
        critic: "discriminator", or "embedding" for Show, Tell and Discriminate.
        longest: Captions are cut after this many words.
        beta: The weight of the cut beside consistency, for `detect`.
    """

    def __init__(
        self,
        vocabulary: Sequence[str],
        encoder: Encoder | None = None,
        *,
        critic: Critic = "discriminator",
        hidden: int = 96,
        longest: int = 40,
        beta: float = 1.0,
    ) -> None:
        super().__init__(encoder, hidden, beta)
        check_choice("critic", critic, Critic)
        self.vocabulary = Vocabulary(vocabulary)
        self.longest = check_count("longest", longest, 1, _LONGEST_CAPTION)
        sizes = len(self.vocabulary), self.encoder.width, hidden
        self.generator = Generator(*sizes)
        self.critic = (Discriminator if critic == "discriminator" else JointEmbedding)(*sizes)

    def config(self) -> dict[str, Any]:
        critic = "discriminator" if isinstance(self.critic, Discriminator) else "embedding"
        own = {"vocabulary": self.vocabulary.ordinary, "critic": critic, "longest": self.longest}
        return own | super().config()

    def compare(self, before: Tensor, after: Tensor) -> PairScores:
        """How badly "nochange" fits each pair (6.9), and the generator's final hidden state."""
        vectors, _ = self.attend(before, after)
        speech = self.generator.speak(vectors, self.longest)
        return PairScores(self.critic.change(vectors).sigmoid(), speech.state)

    @torch.no_grad()
    def describe(self, before: Tensor, after: Tensor) -> list[str]:
        """A caption for each pair, which is "nochange" if nothing that matters has changed."""
        vectors, _ = self.attend(before, after)
        if not vectors.isfinite().all():
            bad = int(vectors.isfinite().flatten(1).all(1).int().argmin())
            raise ValueError(f"pair {bad}: expected finite frames, got NaN or infinity")
        words = self.generator.speak(vectors, self.longest).words
        return [self.vocabulary.decode(row) for row in words.tolist()]

    def forward(self, before: Tensor, after: Tensor) -> list[str]:
        """The captions of pairs of frames (N, C, H, W)."""
        with torch.no_grad():
            return self.describe(self.encode(before), self.encode(after))


class ImageOnlyDetector(AttentiveModel):
    """The same attention under a classifier, which learns only whether a pair changed (6.10)."""

    def __init__(
        self, encoder: Encoder | None = None, *, hidden: int = 96, beta: float = 1.0
    ) -> None:
        super().__init__(encoder, hidden, beta)
        self.layers = perceptron(3 * self.encoder.width, hidden, hidden)
        self.output = nn.Linear(hidden, 1)

    def classify(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The logit of a change, and the penultimate layer."""
        features = self.layers(vectors.flatten(1)).tanh()
        return self.output(features)[:, 0], features

    def compare(self, before: Tensor, after: Tensor) -> PairScores:
        logit, features = self.classify(self.attend(before, after)[0])
        return PairScores(logit.sigmoid(), features)

    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        """The probability of a change between frames (N, C, H, W)."""
        return self.compare(self.encode(before), self.encode(after)).probability
