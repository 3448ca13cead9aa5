import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import resolvent as rv
from filming import CENTERS, HEIGHT, WIDTH, film, surrounds
from resolvent.cli.changes_frames import FIGURE_MARK, FrameFiles, in_order


def save(story, names, folder="yard"):
    Path(folder).mkdir()
    for frame, name in zip(film(story), names, strict=True):
        Image.fromarray((frame.permute(1, 2, 0) * 255).byte().numpy()).save(Path(folder, name))


def report(name="yard-changes.json"):
    return json.loads(Path(name).read_text())


@pytest.fixture
def no_figure(monkeypatch):
    def draw(path, *_):
        path.write_text(f"Software\0{FIGURE_MARK}")

    monkeypatch.setattr("resolvent.cli.changes_figure.draw", draw)


@given(
    st.lists(st.integers(0, 10**12), unique=True), st.sampled_from(["{}", "IMG_{:03}", "é ({})"])
)
def test_numbers_sort_by_value(numbers, pattern):
    paths = {Path(pattern.format(number) + ".png"): number for number in numbers}
    assert [paths[path] for path in in_order(list(paths))] == sorted(numbers)


@pytest.mark.parametrize(
    "names",
    [
        ["before.png", "after.png"],
        ["x_Pre1.png", "x_pre2.png", "x_post1.png"],
        ["1_pm.png", "2_am.png", "2_pm.png", "10_am.png"],
        ["photo.png", "photo (1).png", "photo (2).png", "poster.png"],
    ],
)
def test_a_folder_and_a_glob_come_in_order(names):
    for name in names:
        Path(name).touch()
    assert FrameFiles([Path()], None, []).names == names
    assert FrameFiles(sorted(map(Path, names)), None, []).names == names


def test_listed_files_keep_the_order_of_their_words():
    paths = list(map(Path, ["may 9.png", "may 10.png", "june 1.png", "august.png"]))
    assert in_order(paths) == paths


@pytest.mark.download
def test_a_new_folder_is_made_for_the_report(run, no_figure):
    save("..aa", ["1.png", "2.png", "3.png", "4.png"])
    run("changes", "yard", "-o", "new/")
    assert report("new/yard-changes.json")["index"] == 1


@pytest.mark.download
def test_an_untidy_folder(run):
    save("..aa", ["1.JPG", "2.tif", "10 $[b]^$.png", "11.png"])
    grey = np.asarray(Image.open("yard/11.png").convert("L").resize((2 * WIDTH, 2 * HEIGHT)))
    Image.fromarray(grey.astype(np.uint16) * 16).save("yard/11.png")
    Path("yard/3.png").write_bytes(Path("yard/11.png").read_bytes()[:100])
    Path("yard/notes.txt").touch()
    Path("yard/._1.JPG").touch()
    output = run("changes", "yard")
    assert "Change between 2.tif and 10 $[b]^$.png" in output
    assert output.count("3.png") == 1
    found = report()
    assert found["frames"] == ["1.JPG", "2.tif", "3.png", "10 $[b]^$.png", "11.png"]
    assert (found["index"], list(found["skipped"]), len(found["scores"])) == (1, ["3.png"], 4)
    (change,) = found["changes"]
    assert surrounds(change["boxes"][0], "a")
    assert Image.open("yard-changes.png").width > 1000


@pytest.mark.download
def test_no_change_and_its_own_figure_is_no_frame(run, monkeypatch):
    save("..", ["a.png", "b.png"])
    monkeypatch.chdir("yard")
    assert "No change in 2 frames" in run("changes", ".")
    monkeypatch.setattr("resolvent.cli.changes_figure.draw", lambda path, *_: path.touch())
    run("changes", ".")
    assert (report()["index"], report()["frames"]) == (None, ["a.png", "b.png"])


@pytest.mark.download
@pytest.mark.usefixtures("no_figure")
def test_masks_transparency_and_skipping(run):
    save("..ax", ["1.png", "2.png", "3.png", "night.png"])
    mask, (x, y) = np.zeros((HEIGHT, WIDTH), np.uint8), CENTERS["a"]
    mask[y - 24 : y + 24, x - 24 : x + 24] = 255
    Path("masks").mkdir()
    Image.fromarray(mask[::2, ::2]).save("masks/3.tif")
    arguments = ("changes", "yard", "--skip", "ni*", "-o", "out.json")
    assert "Change between 2.png and 3.png" in run(*arguments)
    assert "No change in 3 frames" in run(*arguments, "--ignore", "masks")
    assert "No change in 3 frames" in run(*arguments, "--ignore", "masks/3.tif")
    Image.fromarray(np.dstack([Image.open("yard/3.png"), 255 - mask])).save("yard/3.png")
    assert "No change in 3 frames" in run(*arguments)
    assert report("out.json")["scores"][-1] is None


@pytest.mark.usefixtures("no_figure")
@pytest.mark.parametrize("model", [pytest.param(False, marks=pytest.mark.download), True])
def test_an_interrupted_run_continues(run, monkeypatch, model):
    save("...xaa", [f"{n}.png" for n in range(6)])
    Path("yard/1.png").write_bytes(b"cut")
    arguments = ["changes", "yard"]
    if model:
        encoder = rv.change.FrameEncoder((16, 16), width=8)
        rv.save(rv.change.ImageOnlyDetector(encoder, hidden=8), "model.safetensors")
        # With no change to confirm, no frame is read again.
        arguments += ["--model", "model.safetensors", "--sensitivity", 1e-6]
    run(*arguments, "-o", "whole.json")
    monkeypatch.setattr("resolvent.cli.changes_checkpoint._LEAST_SECONDS", 0)
    monkeypatch.setattr("resolvent.cli.changes_checkpoint._WORK_PER_WRITE", 0)
    read, fetch = [], FrameFiles.__getitem__

    def interrupted_once(files, number):
        read.append(number)
        if number == 4 and read.count(4) == 1:
            raise KeyboardInterrupt
        return fetch(files, number)

    monkeypatch.setattr(FrameFiles, "__getitem__", interrupted_once)
    assert "4 of 6 frames are done" in run(*arguments, status=130)
    checkpoint = Path("yard-changes.json.partial")
    kept = checkpoint.read_bytes()
    assert "continuing: 4 of 6" in run(*arguments)
    assert (report(), read.count(2), checkpoint.exists()) == (report("whole.json"), 1, False)
    if model:
        checkpoint.write_bytes(kept[:-50])
        assert "damaged; starting again" in run(*arguments)
        checkpoint.write_bytes(kept)
        Path("yard/0.png").write_bytes(Path("yard/2.png").read_bytes())
        assert "other frames, options or software; starting again" in run(*arguments)


def test_a_trained_model_gives_its_caption(run, monkeypatch):
    save("..a", ["1.png", "2.png", "3.png"])
    encoder = rv.change.FrameEncoder((16, 16), width=8)
    rv.save(rv.change.Captioner(["a"], encoder, hidden=8, longest=3), "model.safetensors")
    monkeypatch.setattr(rv.change.Captioner, "describe", lambda _, x, y: ["a $cup^$ [b]"] * len(x))
    output = run("changes", "yard", "--model", "model.safetensors", "--sensitivity", 1000)
    assert "Change between 2.png and 3.png: a $cup^$ [b] (score" in output
    assert report()["changes"][0]["caption"] == "a $cup^$ [b]"
    assert "consistency" in report()["curves"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere"),
        (["yard/1.png"], "at least 2 frames, found 1"),
        (["yard", "masks"], "expected one folder"),
        (["yard", "--figure", "yard/2.png"], "would overwrite the input"),
        (["yard", "-o", "yard/2.json"], "would overwrite the input"),
        (["yard", "-o", "out.png"], "ends in .json"),
        (["yard", "--skip", "3.png"], "matches no frame"),
        (["yard", "-o", "map.json"], "map.png: is in the way of the figure"),
        pytest.param(
            ["yard", "--skip", "2"], "at least 2 usable, got 1 of 2", marks=pytest.mark.download
        ),
        (["yard", "--ignore", "masks"], "such as 1.png, found other.npy"),
        (["yard", "--ignore", "masks/other.npy"], "expected the proportions"),
        (["yard", "--ignore", "yard"], "holds the frames"),
        (["yard", "--sensitivity", "nan"], "finite number above 0"),
        (["yard", "--features", "masks"], "expected a folder with config.json"),
        (["yard", "--model", "model.safetensors"], "expected a change model"),
    ],
)
def test_refusals(refused, arguments, message):
    save("..", ["1.png", "2.png"])
    Path("map.png").touch()
    Path("masks").mkdir()
    np.save("masks/other.npy", np.zeros((9, 9)))
    if "--model" in arguments:
        rv.save(rv.pretrained("denoiser"), "model.safetensors")
    assert message in refused("changes", *arguments)
