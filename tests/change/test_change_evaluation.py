import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from resolvent.change import NO_CHANGE, caption_scores, precision_recall

STREAM = st.tuples(
    st.lists(st.integers(0, 3), min_size=3, max_size=3), st.none() | st.integers(0, 2)
)


@given(st.lists(STREAM, max_size=8), st.integers(0, 1))
def test_the_curve_is_a_count_at_each_threshold(streams, tolerance):
    streams = [*streams, ([1, 0, 0], 2)]
    tables, truth = zip(*streams, strict=True)
    curve = precision_recall(torch.tensor(tables).float(), truth, tolerance)
    assert curve.threshold.tolist() == sorted({max(table) for table in tables}, reverse=True)
    for precision, recall, threshold in zip(*curve, strict=True):
        reports = [(t.index(max(t)), k) for t, k in streams if max(t) >= threshold]
        hits = sum(k is not None and abs(found - k) <= tolerance for found, k in reports)
        assert precision == hits / len(reports)
        assert recall == hits / sum(k is not None for k in truth)


def test_average_precision_counts_false_alarms_and_unusable_streams():
    scores = torch.tensor([[4, 0], [3, 0], [0, 2], [-math.inf, -math.inf]])
    curve = precision_recall(scores, [0, None, 1, 0])
    assert curve.average_precision == pytest.approx((1 + 2 / 3) / 3)


@pytest.mark.parametrize(
    ("scores", "truth", "message"),
    [
        ([[0.0, 1]], [0, 1], r"expected shape \(2, T - 1\)"),
        ([[0.0, 1]], [2], "expected 0 to 1, got 2"),
        ([[0.0, 1]], [None], "at least one stream with a change"),
        ([[0.0, math.nan]], [0], "got NaN"),
    ],
)
def test_bad_tables_are_refused(scores, truth, message):
    with pytest.raises(ValueError, match=message):
        precision_recall(torch.tensor(scores), truth)


def test_scores_match_their_definitions():
    scores = caption_scores(["a b c d x"], [["a b c d e"]], meteor=False)
    assert scores["BLEU-4"] == pytest.approx(100 * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25)
    assert scores["ROUGE-L"] == pytest.approx(80)


def test_case_punctuation_and_the_no_change_token_cost_nothing(capsys):
    captions = ["The red car left.", NO_CHANGE]
    scores = caption_scores(captions, ["the red  car\nleft", ["There is no difference"]], False)
    assert scores == pytest.approx({"BLEU-4": 100, "ROUGE-L": 100, "CIDEr": 1000})
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("script", "message"), [(None, "needs `java`"), ("echo no heap >&2", "failed: no heap")]
)
def test_a_missing_or_failing_java_is_reported(tmp_path, monkeypatch, script, message):
    if script:
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises((FileNotFoundError, RuntimeError), match=message):
        caption_scores(["a car"], ["a car"])


@pytest.mark.parametrize(("captions", "references"), [([], []), (["a"], []), (["a"], [["."]])])
def test_missing_references_are_refused(captions, references):
    with pytest.raises(ValueError, match="expected"):
        caption_scores(captions, references)
