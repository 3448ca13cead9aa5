"""Captions as words, and words as numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

NO_CHANGE = "nochange"
"""The whole caption of a pair in which nothing that matters has changed."""

# The end also pads a caption, and starts one.
END, UNKNOWN, UNCHANGED = range(3)
_SPECIAL = ("<end>", "<unknown>", NO_CHANGE)
_INNER_MARKS = re.compile(r"(?<=\w)['-](?=\w)")


def words_of(caption: str) -> list[str]:
    """Lower-case words without punctuation, except apostrophes and hyphens inside them."""
    if not isinstance(caption, str):
        raise TypeError(f"caption: expected a string, got {type(caption).__name__}")
    text = unicodedata.normalize("NFC", caption).lower().replace("’", "'")
    inner = {match.start() for match in _INNER_MARKS.finditer(text)}
    # By category, since \w would split words at the vowel signs of many scripts.
    kept = (
        c if n in inner or unicodedata.category(c)[0] in "LMN" else " " for n, c in enumerate(text)
    )
    return "".join(kept).split()


def vocabulary_of(captions: Iterable[str], min_count: int = 1) -> list[str]:
    """The words that the captions use at least `min_count` times, in order."""
    counts = Counter(word for caption in captions for word in words_of(caption))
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
        if words == ["no", "change"]:
            words = [NO_CHANGE]
        numbers = [self.numbers.get(word, UNKNOWN) for word in words[:longest]]
        return numbers + [END] * (longest + 1 - len(numbers))

    def decode(self, numbers: Sequence[int]) -> str:
        return " ".join(self.words[number] for number in numbers if number != END)
