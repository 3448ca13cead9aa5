"""Pairs of images with captions of their change: a user's folder, Spot-the-Diff and LEVIR-CC."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from torch import Tensor

from resolvent._words import NO_CHANGE, as_captions, denies_change, words_of
from resolvent.io.images import read_image
from resolvent.io.stored import check_input, reading

_INDEX, _LEVIR_INDEX = "captions.json", "LevirCCcaptions.json"
_MAX_BYTES = 2**28

Files = tuple[Path, Path]


class CaptionedPairs:
    """Items (before, after, captions), whose images (C, H, W) are read when they are asked for.

    Attributes:
        files: The two paths of each pair.
        captions: The captions of each pair.
    """

    def __init__(
        self,
        files: Iterable[Files],
        captions: Iterable[Iterable[str]],
        others: Iterable[Files] = (),
    ) -> None:
        self.files, self._others = list(files), list(others)
        self.captions = [tuple(group) for group in captions]

    @property
    def unlabelled(self) -> "CaptionedPairs":
        """The pairs that were listed without a caption, which are not among these."""
        return CaptionedPairs(self._others, [()] * len(self._others))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: Any) -> Any:
        """A pair; or for a slice, those pairs, as for a validation set."""
        if isinstance(index, slice):
            return CaptionedPairs(self.files[index], self.captions[index], self._others)
        before, after = self.files[index]
        return read_image(before), read_image(after), self.captions[index]

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor, tuple[str, ...]]]:
        return (self[index] for index in range(len(self)))


def open_captioned(path: str | Path) -> CaptionedPairs:
    """A JSON list of {"before": file, "after": file, "captions": [...]}, or its folder.

    In a folder, the list is captions.json. Files are relative to the list.
    """
    path = Path(path)
    path = path / _INDEX if path.is_dir() else path
    entries = []
    for where, record in _records(path, _read_json(path)):
        names = (_field(where, record, key, str) for key in ("before", "after"))
        before, after = (path.parent / name.replace("\\", "/") for name in names)
        keys = [key for key in ("captions", "caption") if key in record]
        # Otherwise a misspelt key would pass for a pair without captions.
        if not keys and (others := sorted(set(record) - {"before", "after"})):
            raise ValueError(
                f"{where}: expected the key 'captions', got {others!r:.80}; "
                "give an empty list if the pair has none"
            )
        entries.append(((before, after), [c for key in keys for c in _texts(where, record[key])]))
    return _gathered(path, entries)


def open_spot_the_diff(annotations: str | Path, images: str | Path) -> CaptionedPairs:
    """One split's JSON file, and the folder of ID.png and ID_2.png. Repeated ids are merged."""
    path, images = Path(annotations), Path(images)
    entries = []
    for where, record in _records(path, _read_json(path)):
        name = _field(where, record, "img_id", str | int)
        files = images / f"{name}.png", images / f"{name}_2.png"
        entries.append((files, _texts(where, _field(where, record, "sentences", list))))
    return _gathered(path, entries)


def open_levir_cc(folder: str | Path, split: str = "train") -> CaptionedPairs:
    """images/SPLIT/A and B, with captions from LevirCCcaptions.json, or else from tokens/*.txt."""
    folder = Path(folder)
    if split not in ("train", "val", "test"):
        raise ValueError(f"split: expected train, val or test, got {split!r}")
    if (index := folder / _LEVIR_INDEX).exists():
        named = list(_levir_records(index, split))
    elif (index := folder / "tokens").is_dir():
        named = [(f"{p.stem}.png", _levir_tokens(p)) for p in sorted(index.glob(f"{split}_*.txt"))]
    else:
        raise FileNotFoundError(f"{folder}: expected {_LEVIR_INDEX} or the folder tokens in it")
    if not named:
        raise ValueError(f"{index}: has no pair of the split {split}")
    images = folder / "images" / split
    return _gathered(index, [((images / "A" / n, images / "B" / n), said) for n, said in named])


def _levir_records(path: Path, split: str) -> Iterator[tuple[str, list[str]]]:
    for where, record in _records(path, _field(str(path), _read_json(path), "images", list)):
        if _field(where, record, "split", str) == split:
            sentences = _field(where, record, "sentences", list)
            captions = [_field(where, sentence, "raw", str) for sentence in sentences]
            if record.get("changeflag") == 0:
                captions = [c if denies_change(words_of(c)) else NO_CHANGE for c in captions]
            yield _field(where, record, "filename", str), captions


def _levir_tokens(path: Path) -> list[str]:
    return [
        " ".join(token for token in _texts(where, tokens) if token not in ("<START>", "<END>"))
        for where, tokens in _records(path, _read_json(path), list)
    ]


def _gathered(source: Path, entries: Iterable[tuple[Files, list[str]]]) -> CaptionedPairs:
    merged: dict[Files, list[str]] = {}
    for files, captions in entries:
        merged.setdefault(files, []).extend(c.strip() for c in captions if words_of(c))
    if not merged:
        raise ValueError(f"{source}: expected at least one pair, got none")
    paths = dict.fromkeys(path for files in merged for path in files)
    if missing := [path for path in paths if not path.is_file()]:
        raise FileNotFoundError(
            f"{source}: {len(missing)} of its {len(paths)} images are missing, such as {missing[0]}"
        )
    labelled = {files: captions for files, captions in merged.items() if captions}
    return CaptionedPairs(labelled, labelled.values(), (f for f in merged if f not in labelled))


def _read_json(path: Path) -> Any:
    check_input(path)
    if (size := path.stat().st_size) > _MAX_BYTES:
        raise ValueError(f"{path}: expected at most {_MAX_BYTES} bytes, got {size}")
    content = path.read_bytes()
    with reading(path, "JSON"):
        return json.loads(content, object_pairs_hook=_without_repeats)


def _without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(items)
    if len(record) < len(items):
        raise ValueError(f"an object repeats a key, among {[key for key, _ in items]!r:.80}")
    return record


def _records(path: Path, records: Any, kind: type = dict) -> Iterator[tuple[str, Any]]:
    if not isinstance(records, list):
        raise ValueError(f"{path}: expected a list, got {records!r:.80}")
    for number, record in enumerate(records, 1):
        if not isinstance(record, kind):
            expected = "an object" if kind is dict else "a list"
            raise ValueError(f"{path}: entry {number}: expected {expected}, got {record!r:.80}")
        yield f"{path}: entry {number}", record


def _field(where: str, record: Any, key: str, kind: Any) -> Any:
    if not isinstance(record, dict) or not isinstance(record.get(key), kind):
        expected = "a list" if kind is list else "text"
        raise ValueError(f"{where}: expected {expected} under {key!r}, got {record!r:.120}")
    return record[key]


def _texts(where: str, value: Any) -> list[str]:
    texts = as_captions([] if value is None else value)
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise ValueError(f"{where}: expected text or a list of texts, got {value!r:.80}")
    return texts
