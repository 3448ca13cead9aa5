"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# These examples open a scan of the reader's own.
NEEDS_A_FILE = re.compile(r"open_(scan|tomography)\(")
NEEDS_A_DOWNLOAD = ("changes.md",)


def examples(page):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
    return [block for block in blocks if not NEEDS_A_FILE.search(block)]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def marked(page):
    return pytest.param(page, marks=[pytest.mark.download] * (page.name in NEEDS_A_DOWNLOAD))


@pytest.mark.parametrize("page", list(map(marked, filter(examples, PAGES))), ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    exec(compile("\n".join(examples(page)), page.name, "exec"), {"__name__": "example"})


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_scripts_run_and_end_on_their_best_score(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    runpy.run_path(str(script))
    printed = capsys.readouterr().out
    scores = [float(score) for score in re.findall(r"([\d.]+) dB", printed)]
    assert printed
    assert not scores or scores[-1] == max(scores) > min(scores), printed


def test_the_api_reference_is_current():
    writer = runpy.run_path(str(ROOT / "scripts" / "api_reference.py"))
    assert writer["PAGE"].read_text("utf-8") == writer["page"](), "run `make api`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
