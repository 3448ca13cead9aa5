"""What the image commands share, through a command that only inverts."""

import io
import math
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import typer
from PIL import Image
from rich.console import Console

from image_files import COLOUR, GREY
from resolvent.cli import app, terminal
from resolvent.cli import image_options as options
from resolvent.cli.figure import save_figure
from resolvent.cli.restoring import Restored, restore_images
from resolvent.cli.terminal import reporting_failures


@pytest.fixture(autouse=True)
def events(monkeypatch):
    """What the next restorations do before they invert; None for nothing."""
    events = []

    def invert(
        inputs: options.InputsArgument,
        output: options.OutputOption,
        figure: options.FigureOption = None,
        suffix: options.FormatOption = None,
        key: options.KeyOption = None,
        axes: options.AxesOption = None,
        page: options.PageOption = None,
        top: float = 1,
        kernel: Path | None = None,
    ):
        def restore(source):
            event = events.pop(0) if events else None
            if isinstance(event, Warning):
                warnings.warn(event, stacklevel=1)
            elif event is not None:
                raise event
            return Restored(top - source.image, f"white is {source.white:g}")

        restore_images(
            inputs,
            output,
            restore,
            description="Inverting",
            settings={"top": top},
            device=torch.device("cpu"),
            also_reads=[kernel],
            figure=figure,
            suffix=suffix,
            key=key,
            axes=axes,
            page=page,
        )

    command = typer.models.CommandInfo("invert", callback=reporting_failures(invert))
    monkeypatch.setattr(app, "registered_commands", [*app.registered_commands, command])
    return events


@pytest.fixture(autouse=True)
def _folder_of_three(tmp_path):
    (tmp_path / "in").mkdir()
    for name, samples in {"a.png": COLOUR, "b.TIF": GREY, "c.png": GREY}.items():
        Image.fromarray(samples).save(tmp_path / "in" / name)


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def written(output):
    return [line.split()[1][4:-1] for line in output.splitlines() if line.startswith("Wrote")]


def test_one_file(run):
    assert run("invert", "in/a.png", "-o", "x.tif") == "Wrote x.tif: 20x30, white is 255\n"
    np.testing.assert_array_equal(Image.open("x.tif"), 255 - COLOUR)
    run("invert", "in/a.png", "-o", ".")
    assert names(".") == ["a.png", "in", "x.tif"]


def test_a_folder(run):
    for name in ("notes.txt", "._a.png"):
        Path("in", name).write_text("no image")
    Path("in/more.png").mkdir()
    assert "left out in/more.png and 1 more" in run("invert", "in", "-o", "out/new")
    assert names("out/new") == ["a.png", "b.TIF", "c.png"]
    np.testing.assert_array_equal(Image.open("out/new/b.TIF"), 255 - GREY)


def test_results_do_not_share_a_line_with_the_progress_bar(run, monkeypatch):
    screen = io.StringIO()
    for name in ("_results", "_messages"):
        console = Console(file=screen, force_terminal=True, _environ={"TERM": "xterm"})
        monkeypatch.setattr(terminal, name, console)
    run("invert", "in", "-o", "out")
    erase_line = "\x1b[2K"
    shown = [line.rpartition(erase_line)[2] for line in screen.getvalue().split("\n")]
    assert [line[:5] for line in shown if "Wrote" in line] == ["Wrote"] * 3
    assert "Inverting" in screen.getvalue().rpartition("Wrote")[2]


def test_several_files_in_another_format(run):
    run("invert", "in/a.png", "in/b.TIF", "in/a.png", "-o", "out", "--format", "NPY")
    assert names("out") == ["a.npy", "b.npy"]
    np.testing.assert_array_equal(np.load("out/a.npy"), 255 - COLOUR)


def test_bad_files_are_named_and_skipped(run, events, capfd):
    whole = Path("in/a.png").read_bytes()
    Path("in/a.png").write_bytes(whole[:500])
    Path("in/d.png").symlink_to("gone.png")
    events += [ValueError("too small")]
    lines = run("invert", "in", "-o", "out", status=1).splitlines()
    assert lines[0].startswith("skipped: in/a.png: cannot be read")
    assert lines[1:] == [
        "skipped: in/b.TIF: too small",
        "Wrote out/c.png: 20x30, white is 255",
        "skipped: in/d.png: no such file",
        "error: skipped 3 of 4 files",
    ]
    assert capfd.readouterr().err == ""
    Path("in/a.png").write_bytes(whole)
    Path("in/d.png").unlink()
    assert written(run("invert", "in", "-o", "out")) == ["a.png", "b.TIF"]
    assert names("out") == names("in")


@pytest.mark.filterwarnings("default")
def test_a_warning_names_each_file(run, events):
    events += [UserWarning("slow")] * 2
    output = run("invert", "in", "-o", "out")
    assert "warning: in/a.png: slow" in output
    assert "warning: in/b.TIF: slow" in output


@pytest.mark.parametrize(
    ("change", "arguments", "redone"),
    [
        (lambda: None, [], []),
        (lambda: Image.fromarray(GREY).save("in/a.png"), [], ["a.png"]),
        (lambda: Path("out/b.TIF").unlink(), [], ["b.TIF"]),
        (lambda: Path("out/b.TIF").write_text("edited"), [], ["b.TIF"]),
        (lambda: Path("k").write_text("other"), [], ["a.png", "b.TIF"]),
        (lambda: None, ["--top", 0.5], ["a.png", "b.TIF"]),
    ],
)
def test_an_interrupted_folder_continues(run, events, change, arguments, redone):
    Path("k").write_text("kernel")
    command = ["invert", "in", "-o", "out", "--kernel", "k"]
    events += [None, None, KeyboardInterrupt()]
    assert "2 of 3 files are done" in run(*command, status=130)
    change()
    assert written(run(*command, *arguments)) == [*redone, "c.png"]
    assert names("out") == names("in")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in/a.png -o in/a.png", "overwrite the input"),
        ("in/a.png -o in", "overwrite the input"),
        ("in/a.png -o link.png", "overwrite the input"),
        ("in/a.png -o in/c.png --kernel in/c.png", "overwrite the input"),
        ("in/a.png -o x.png --figure in/a.png", "overwrite the input"),
        ("in/a.png in/c.png -o in", "overwrite the input"),
        ("in -o in/../in --format npy", "also an input"),
        ("in other -o out", "both the result of in/a.png and the result of other/A.png"),
        ("other -o out --format tif", "both the result of other/A.npy and"),
        ("in/a.png -o x.png --figure x.png", "both the result of in/a.png and the figure"),
        ("in -o x.png", "expected a folder"),
        ("in -o out --format gif", "--format"),
        ("in/a.png -o x.png --format tif", "leave out --format"),
        ("in/a.png -o x.gif", "ends in .png"),
        ("in/a.png -o x.png --figure x.pdf", "ends in .png"),
        ("in/a.png -o no/x.png", "does not exist"),
        ("in/a.png in/z.png -o out", "in/z.png: no such file"),
        ("empty -o out", "holds no file"),
        ("in/a.png -o x.png --key x", "leave out --key"),
        ("other/A.npy -o x.npy", "other/A.npy: NaN or infinity in 5 of its 25"),
        ("in/a.png -o x.tif --top nan", "in/a.png: the result is not finite"),
    ],
)
def test_refusals(refused, arguments, cause):
    Path("link.png").symlink_to("in/a.png")
    Path("empty").mkdir()
    Path("other").mkdir()
    Image.fromarray(GREY).save("other/A.png")
    np.save("other/A.npy", np.diag([math.inf] * 5))
    assert cause in refused("invert", *arguments.split())
    assert not Path("out").exists()


def test_figures_need_matplotlib_before_any_work(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in refused("invert", "in", "-o", "out", "--figure", "figures")


@pytest.mark.filterwarnings("error::UserWarning")
def test_names_in_a_figure_stay_plain_text(run):
    name = "$\\nothing{$ 雪\udcff\x1b.png"
    Path("in/a.png").rename(Path("in", name))
    run("invert", Path("in", name), "in/c.png", "-o", "out", "--figure", "figures")
    assert names("figures") == [f"{name}.png", "c.png.png"]


def test_panels_share_one_scale_and_large_ones_get_a_detail():
    panels = {"dark": torch.full((1, 300, 300), 20.0), "bright": torch.full((3, 600, 600), 80.0)}
    save_figure(Path("f.png"), panels, (0, 100))
    figure = np.array(Image.open("f.png").convert("L"))
    height, width = figure.shape
    centres = figure[height // 4 :: height // 2, width // 4 :: width // 2]
    np.testing.assert_allclose(centres, [[51, 204], [51, 204]], atol=1)


def test_a_final_slash_makes_a_folder_for_one_input(run):
    run("invert", "in/a.png", "-o", "new/deep.v2/", "--figure", "figures/")
    assert Path("new/deep.v2/a.png").is_file()
    assert Path("figures/a.png.png").is_file()


@pytest.mark.parametrize("arguments", ["none.png -o new/", "in/a.png -o new/ --format doc"])
def test_a_refusal_makes_no_folder(refused, arguments):
    refused("invert", *arguments.split())
    assert not Path("new").exists()
