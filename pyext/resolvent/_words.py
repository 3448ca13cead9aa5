"""What counts as a word of a caption, and which captions say that nothing changed."""

import re
import unicodedata
from collections.abc import Sequence

NO_CHANGE = "nochange"
"""The whole caption of a pair in which nothing that matters has changed."""

_INNER_MARKS = re.compile(r"(?<=\w)['-](?=\w)")
_PICTURES = r"(the|this|these|both)( two| before and after)? (scene|image|picture|photo|frame)s?"
_DENIAL = re.compile(
    r"no-?change|unchanged|same (scene|image|picture|photo)"
    r"|((there (is|are|was|were)|there's|i see) )?no( visible| noticeable)? (change|difference)s?"
    rf"( (has |have )?(occurred|spotted))?( (in|between) {_PICTURES})?"
    r"|(almost )?nothing (has )?(changed|happened)"
    rf"|{_PICTURES} (is|are|seems?|looks?) (identical|unchanged|the same( as before)?)"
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
    return _DENIAL.fullmatch(" ".join(words)) is not None


def as_captions(captions: str | Sequence[str]) -> Sequence[str]:
    """One caption may stand for a list of them."""
    return [captions] if isinstance(captions, str) else captions
