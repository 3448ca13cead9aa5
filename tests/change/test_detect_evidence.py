"""From features to changes, on made-up features."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from resolvent.change import evidence
from resolvent.change.cells import Cells
from resolvent.change.history import record
from resolvent.change.untrained import decide

SIDE, DEPTH, USUAL = 12, 16, 0.08


def noise(length, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(length, SIDE, SIDE, DEPTH, generator=generator) * (USUAL / 2 / DEPTH) ** 0.5


def found_in(features, seen=None):
    trust = torch.ones(features.shape[:3]) if seen is None else seen.float()
    cells = [Cells(t, f, trust[t], torch.eye(2, 3), (96, 96), 1.0) for t, f in enumerate(features)]
    return decide(record(cells), USUAL, 1, len(features))


@given(st.integers(2, 40), st.data())
def test_changes_in_different_places_are_all_found(length, data):
    cuts = data.draw(st.lists(st.integers(0, length - 2), max_size=3, unique=True))
    features = noise(length, seed=length)
    for place, cut in enumerate(cuts):
        features[cut + 1 :, 4 * place : 4 * place + 3, 2:5] += 0.3
    assert [change.index for change in found_in(features).changes] == sorted(cuts)


def test_a_change_scores_alike_at_the_ends_and_in_the_middle():
    scores = []
    for cut in range(9):
        features = noise(10, seed=cut)
        features[cut + 1 :, 4:8, 4:8] += 0.25
        scores.append(found_in(features).scores[cut])
    assert max(scores) < 1.3 * min(scores)


@given(st.integers(0, 5), st.integers(1, 12), st.integers(1, 5))
def test_a_change_is_found_once_however_long_it_was_hidden(last_seen, hidden, rest):
    again = last_seen + hidden + 1
    features = noise(again + rest)
    features[last_seen + 1 :, 2:6, 2:6] += 0.3
    seen = torch.ones(features.shape[:3], dtype=torch.bool)
    seen[last_seen + 1 : again, :8, :8] = False
    (change,) = found_in(features, seen).changes
    assert (change.index, change.after) == (last_seen, again)


def test_a_restless_place_is_no_change():
    features = noise(12)
    features[:, :4, :4] *= 4
    assert found_in(features).index is None


def test_working_in_pieces_changes_nothing(monkeypatch):
    features, seen = noise(9), noise(9, seed=1)[..., 0] > -0.05
    expected = found_in(features, seen).scores
    monkeypatch.setattr(evidence, "_SCORES_AT_ONCE", 45)
    torch.testing.assert_close(found_in(features, seen).scores, expected)
