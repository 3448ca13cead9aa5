import re
import sys

import pytest
from PIL import Image


def test_the_demo_saves_a_figure_and_beats_zero_filling(run):
    pytest.importorskip("matplotlib")
    output = run("demo", "--size", 96)
    zero_filled, reconstruction = map(float, re.findall(r"([\d.]+) dB", output))
    assert reconstruction > zero_filled + 3
    assert re.search(r"ms native, .* ms in pure PyTorch, [\d.]+x", output)
    with Image.open("demo.png") as figure:
        assert figure.width > 3 * figure.height


def test_without_matplotlib_the_remedy_is_named(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in refused("demo")


@pytest.mark.parametrize(("output", "cause"), [("a.pdf", ".png"), ("no/a.png", "does not exist")])
def test_the_output_is_checked(refused, output, cause):
    assert cause in refused("demo", "-o", output)
