"""What counts as a word of a caption, and which captions say that nothing changed."""

import re
import unicodedata
from collections.abc import Sequence

NO_CHANGE = "nochange"
"""The whole caption of a pair in which nothing that matters has changed."""

_INNER_MARKS = re.compile(r"(?<=\w)['-](?=\w)")
_DENIAL = re.compile(
    r"\b(no-?change|unchanged|identical|same|(no|nothing)\b.*\b(change[ds]?|differ\w*|happened))\b"
)
# A denial names no thing and no place, so all its words are among these.
_BARE = re.compile(
    r"no-?change|unchanged|identical|same|no|nothing|everything|change[ds]?|differen(t|ces?)"
    r"|(scene|image|picture|photo|frame)s?|the|this|these|they|both|either|two|2|before|and|after"
    r"|i|there|there's|here|is|are|was|were|has|have|to|be|as|in|between|about|almost|exact(ly)?"
    r"|visible|noticeable|(see|seem|look|appear|exist)s?|happened|occurred|spotted|observed"
)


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


def denies_change(words: Sequence[str]) -> bool:
    """True of "nochange", and of whole sentences such as "there is no difference"."""
    return all(map(_BARE.fullmatch, words)) and _DENIAL.search(" ".join(words)) is not None


def as_captions(captions: str | Sequence[str]) -> Sequence[str]:
    """One caption may stand for a list of them."""
    return [captions] if isinstance(captions, str) else captions
