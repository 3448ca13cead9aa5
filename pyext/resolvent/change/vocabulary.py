"""Captions as numbers."""

from collections import Counter
from collections.abc import Iterable, Sequence

from resolvent._words import NO_CHANGE, as_captions, denies_change, words_of

# The end also pads a caption, and starts one.
END, UNKNOWN, UNCHANGED = range(3)
_SPECIAL = ("<end>", "<unknown>", NO_CHANGE)


def vocabulary_of(captions: Iterable[str | Sequence[str]], min_count: int = 1) -> list[str]:
    """The words that occur at least `min_count` times in captions, or in lists of them."""
    groups = [captions] if isinstance(captions, str) else captions
    sentences = (words_of(caption) for group in groups for caption in as_captions(group))
    counts = Counter(word for words in sentences if not denies_change(words) for word in words)
    return sorted(word for word, count in counts.items() if count >= min_count)


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        if isinstance(words, str) or not all(isinstance(word, str) for word in words):
            raise TypeError(f"vocabulary: expected a list of words, got {words!r:.80}")
        if strange := [word for word in words if words_of(word) != [word]]:
            raise ValueError(
                f"vocabulary: expected single lower-case words, got {strange[0]!r:.80}; "
                "make it with vocabulary_of(captions)"
            )
        self.words = list(dict.fromkeys([*_SPECIAL, *words]))
        self.numbers = {word: number for number, word in enumerate(self.words)}

    def __len__(self) -> int:
        return len(self.words)

    @property
    def ordinary(self) -> list[str]:
        return self.words[len(_SPECIAL) :]

    def encode(self, caption: str, longest: int) -> list[int]:
        """`longest` + 1 numbers, of which at least the last is the end."""
        words = words_of(caption)
        if not words:
            raise ValueError(f"caption: expected words, or {NO_CHANGE!r}, got {caption!r:.80}")
        if denies_change(words):
            words = [NO_CHANGE]
        numbers = [self.numbers.get(word, UNKNOWN) for word in words[:longest]]
        return numbers + [END] * (longest + 1 - len(numbers))

    def decode(self, numbers: Sequence[int]) -> str:
        return " ".join(self.words[number] for number in numbers if number != END)
