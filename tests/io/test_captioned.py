import json

import pytest
import torch

from resolvent import io
from resolvent._words import denies_change, words_of

PAIR = {"before": "a.png", "after": "sub/b.png"}


def paint(folder, *names):
    """Image n has the value n / 5."""
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        io.write_image(folder / name, torch.full((3, 2, 2), number / 5))


def contents(pairs):
    return [(round(5 * a.mean().item()), round(5 * b.mean().item()), c) for a, b, c in pairs]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_folder_as_people_write_it(tmp_path, encoding):
    paint(tmp_path, "a.png", "sub/b.png")
    records = [
        PAIR | {"captions": ["Un café.", " "], "place": "roof"},
        {"before": "a.png", "after": "sub\\b.png", "caption": "two"},
        {"before": "sub/b.png", "after": "a.png"},
        {"before": "a.png", "after": "a.png", "captions": "nochange"},
    ]
    text = json.dumps(records, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    (tmp_path / "captions.json").write_bytes(text.encode(encoding))
    pairs = io.open_captioned(tmp_path)
    assert contents(pairs) == [(0, 1, ("Un café.", "two")), (0, 0, ("nochange",))]
    assert contents(pairs.unlabelled) == [(1, 0, ())]
    assert contents(pairs[1:]) == [(0, 0, ("nochange",))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[{", "cannot be read as JSON"),
        ("[]", "at least one pair"),
        (json.dumps(PAIR), "expected a list"),
        ('["a.png"]', "entry 1: expected an object"),
        ('[{"before": "a.png"}]', "entry 1: expected text under 'after'"),
        (json.dumps([PAIR | {"Captions": ["x"]}]), r"expected the key 'captions', got \['Captions"),
        (json.dumps([PAIR | {"captions": [3]}]), "expected text or a list of texts"),
        ('[{"caption": "a", "caption": "b"}]', "repeats a key"),
        (json.dumps([PAIR]), "2 of its 2 images are missing, such as .*a.png"),
    ],
)
def test_a_bad_list_is_explained(tmp_path, text, message):
    (tmp_path / "list.json").write_text(text)
    with pytest.raises((ValueError, FileNotFoundError), match=f"list.json: .*{message}"):
        io.open_captioned(tmp_path / "list.json")


def test_spot_the_diff_merges_repeated_ids(tmp_path):
    paint(tmp_path, "7.png", "7_2.png")
    records = [{"img_id": "7", "sentences": ["one", ""]}, {"img_id": 7, "sentences": ["two"]}]
    (tmp_path / "val.json").write_text(json.dumps(records))
    pairs = io.open_spot_the_diff(tmp_path / "val.json", tmp_path)
    assert contents(pairs) == [(0, 1, ("one", "two"))]


def test_levir_cc_by_its_own_list(tmp_path):
    paint(tmp_path, *(f"images/val/{side}/{n}.png" for n in (1, 2) for side in "AB"))
    rows = [("val", 1, 1, " a road ."), ("val", 2, 0, "all is still"), ("test", 3, 1, "houses")]
    images = [
        {"split": split, "filename": f"{n}.png", "changeflag": flag, "sentences": [{"raw": raw}]}
        for split, n, flag, raw in rows
    ]
    (tmp_path / "LevirCCcaptions.json").write_text(json.dumps({"images": images}))
    assert contents(io.open_levir_cc(tmp_path, "val")) == [
        (0, 1, ("a road .",)),
        (2, 3, ("nochange",)),
    ]
    with pytest.raises(ValueError, match="no pair of the split train"):
        io.open_levir_cc(tmp_path)


def test_real_levir_cc(data_dir):
    ((before, after, captions),) = io.open_levir_cc(data_dir / "levir_cc")
    assert before.shape == after.shape == (3, 256, 256)
    assert captions[3] == "a row of houses is built by the road"
    tokens = json.loads((data_dir / "levir_cc/val_tokens_300.json").read_text())
    denials = [sum(denies_change(words_of(" ".join(t[1:-1]))) for t in v) for v in tokens.values()]
    assert (denials.count(0), denials.count(5)) == (218, 82)


def test_real_spot_the_diff_annotations(data_dir, tmp_path):
    path = data_dir / "spot_the_diff/val.json"
    for record in json.loads(path.read_text()):
        for suffix in ".png", "_2.png":
            (tmp_path / f"{record['img_id']}{suffix}").touch()
    pairs = io.open_spot_the_diff(path, tmp_path)
    assert len(pairs) + len(pairs.unlabelled) == 1493
    assert pairs.captions[1] == ("a blue car is pulling out of the parking lot",)
