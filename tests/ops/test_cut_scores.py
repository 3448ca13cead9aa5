import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import resolvent as rv
from cases.cut_scores import literal_scores
from resolvent.ops import _native
from support import Draw, assert_near

both_modules = pytest.mark.parametrize("module", [rv.ops, rv.reference], ids=["ops", "reference"])


def pairs(batch, frames, depth, dtype=torch.float32, seed=0):
    draw = Draw(seed)
    change, features = draw.real(batch, frames, frames), draw.real(batch, frames, frames, depth) + 1
    return change.to(dtype), features.to(dtype)


def spoil_unread(change, features, usable):
    unread = ~(usable[:, :, None] & usable[:, None, :]).triu(1)
    return change.masked_fill(unread, torch.nan), features.masked_fill(unread[..., None], torch.nan)


def in_blocks(module, block_size, **options):
    def score(change, features):
        return module.cut_scores_in_blocks(
            lambda first, second: (change[:, first, second], features[:, first, second]),
            change.shape[1],
            block_size=block_size,
            **options,
        )

    return score


def evaluate(score, change, features, loss_scale=1.0):
    """The stacked tables, and the gradients of a fixed loss."""
    leaves = change.detach().requires_grad_(), features.detach().requires_grad_()
    tables = torch.stack(tuple(score(*leaves)))
    if not tables.requires_grad:
        return tables, *map(torch.zeros_like, leaves)
    # What arrives for an entry that is no cut must be ignored.
    weights = (Draw(1).like(tables) * loss_scale).masked_fill(tables.isneginf(), torch.nan)
    return tables.detach(), *torch.autograd.grad(tables, leaves, weights, materialize_grads=True)


def assert_same(actual, expected, tolerance):
    """Scores and gradients here are of order 1, or exactly 0."""
    for found, wanted in zip(actual, expected, strict=True):
        torch.testing.assert_close(
            found.cpu().double(), wanted.cpu().double(), rtol=tolerance, atol=tolerance
        )


@st.composite
def streams(draw):
    batch, frames = draw(st.integers(1, 2)), draw(st.integers(2, 7))
    depth, seed = draw(st.sampled_from([1, 2, 7, 16, 37, 70])), draw(st.integers(0, 99))
    change, features = pairs(batch, frames, depth, seed=seed)
    features[Draw(seed).uniform(batch, frames, frames) < 0.15] = 0
    usable = Draw(seed + 1).uniform(batch, frames) < 0.8
    lengths = [frames - draw(st.integers(0, 2)) for _ in range(batch)]
    return change, features, usable, lengths


def check_against_the_literal_sums(module, backend, stream, block_size):
    change, features, usable, lengths = stream
    kept = usable & (torch.arange(usable.shape[1]) < torch.tensor(lengths)[:, None])
    expected = evaluate(lambda c, f: literal_scores(c, f, kept), change.double(), features.double())
    spoiled = [backend(tensor) for tensor in spoil_unread(change, features, kept)]
    options = {"lengths": lengths, "usable": usable}
    assert_same(evaluate(lambda c, f: module.cut_scores(c, f, **options), *spoiled), expected, 2e-5)
    assert_same(evaluate(in_blocks(module, block_size, **options), *spoiled), expected, 2e-5)


@settings(max_examples=15)
@given(stream=streams(), block_size=st.integers(2, 8))
def test_the_kernels_equal_the_literal_sums(backend, stream, block_size):
    check_against_the_literal_sums(rv.ops, backend, stream, block_size)


@given(stream=streams(), block_size=st.integers(1, 8))
def test_the_reference_equals_the_literal_sums(device, stream, block_size):
    check_against_the_literal_sums(rv.reference, device, stream, block_size)


def test_three_frames_by_hand(backend):
    change = torch.tensor([[[0.0, 1, 5], [0, 0, 3], [0, 0, 0]]])
    features = torch.zeros(1, 3, 3, 2)
    features[0, [0, 0, 1], [1, 2, 2]] = torch.tensor([[2.0, 0], [3, 4], [0, -7]])
    scores = rv.ops.cut_scores(backend(change), backend(features))
    expected = torch.tensor([[[1, 3]], [[3 - 3, 4 - 1]], [[0.6, -0.8]], [[0.6, -0.5]]])
    assert_same([*scores, scores.regularized()], expected, 1e-6)


def test_two_frames_have_no_other_pair(backend):
    change, features = map(backend, pairs(2, 2, 3))
    step, cut, consistency = rv.ops.cut_scores(change, features)
    assert torch.equal(step, change[:, 0, 1:])
    assert torch.equal(cut, step)
    assert (consistency == 0).all()


@pytest.mark.sanitize
@pytest.mark.parametrize(("batch", "frames", "depth"), [(1, 19, 37), (2, 35, 2), (1, 3, 4200)])
def test_several_tiles_and_long_features(backend, batch, frames, depth):
    change, features = pairs(batch, frames, depth)
    expected = evaluate(rv.reference.cut_scores, change.double(), features.double())
    assert_same(evaluate(rv.ops.cut_scores, backend(change), backend(features)), expected, 2e-6)
    blocks = in_blocks(rv.ops, frames - 2)(backend(change), backend(features))
    assert_same(blocks, expected[0], 2e-6)


@pytest.mark.parametrize("batch", [1, 3, 4])
@pytest.mark.parametrize("count", [2, 3])
def test_threads_share_a_stream_or_a_batch(device, threads, batch, count):
    inputs = [device(tensor) for tensor in pairs(batch, 30, 130)]
    threads(1)
    expected = evaluate(rv.ops.cut_scores, *inputs)
    threads(count)
    first, second = evaluate(rv.ops.cut_scores, *inputs), evaluate(rv.ops.cut_scores, *inputs)
    assert_same(first, expected, 1e-6)
    assert all(map(torch.equal, first, second))


def test_a_skipped_frame_is_as_if_removed_and_its_cuts_tie(backend):
    change, features = map(backend, pairs(2, 7, 5))
    kept = [1, 2, 4, 5]
    usable = torch.zeros(7).index_fill(0, torch.tensor(kept), 1)
    tables = torch.stack(rv.ops.cut_scores(change, features, usable=usable))
    short = rv.ops.cut_scores(change[:, kept][:, :, kept], features[:, kept][:, :, kept])
    assert_near(tables[..., [1, 2, 4]], torch.stack(short), 1e-6)
    assert torch.equal(tables[..., 2], tables[..., 3])
    assert tables[..., [0, 5]].isneginf().all()


@pytest.mark.parametrize("start", [0.0, 0.1])
def test_training_never_picks_padding(device, start):
    change, features = (device(tensor).requires_grad_() for tensor in pairs(2, 6, 4))
    beta = device(torch.tensor(start)).requires_grad_()
    scores = rv.ops.cut_scores(change - 100, features, lengths=[3, 6]).regularized(beta)
    assert scores[0].isneginf().tolist() == [False, False, True, True, True]
    loss = torch.nn.functional.cross_entropy(scores, device(torch.tensor([1, 4])))
    gradients = torch.autograd.grad(loss, (change, features, beta))
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert [bool(gradient.any()) for gradient in gradients] == [start > 0, True, True]


@both_modules
@pytest.mark.parametrize(("dtype", "reach"), [(torch.float32, 120), (torch.float64, 1000)])
def test_each_feature_vector_may_have_any_scale(backend, module, dtype, reach):
    change, features = map(backend, pairs(1, 12, 9, dtype))
    exponents = ((2 * Draw(3).uniform(1, 12, 12, 1) - 1) * reach).round()
    scales = backend(exponents.exp2().to(dtype))
    expected = evaluate(module.cut_scores, change, features)
    tables, by_change, by_features = evaluate(module.cut_scores, change, features * scales)
    assert_same([tables, by_change, by_features * scales], expected, 20 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("scale", [2.0**-149, 2.0**125])
def test_features_at_the_ends_of_the_range(backend, scale):
    change, features = map(backend, pairs(1, 4, 40))
    features = features.round()
    scaled = (features.double() * scale).float()
    assert_same(rv.ops.cut_scores(change, scaled), rv.ops.cut_scores(change, features), 1e-6)


@pytest.mark.parametrize(("scale", "loss"), [(1e-14, 1e14), (1e-14, 1e-12), (1e22, 1e-8)])
def test_gradients_scale_with_the_loss_and_the_features(backend, scale, loss):
    change, features = map(backend, pairs(1, 5, 9))
    expected = evaluate(rv.ops.cut_scores, change, features)[2]
    found = evaluate(rv.ops.cut_scores, change, features * scale, loss)[2]
    assert_near(found.double() * scale / loss, expected, 2e-6)


def test_a_long_stream_keeps_the_accuracy_of_its_last_cut(device):
    frames = 1000
    change, features = pairs(1, frames, 2)
    change = change + 1e4
    leaves = device(change), device(features).requires_grad_()
    _, cut, consistency = rv.ops.cut_scores(*leaves)

    read = torch.ones(frames - 1, frames - 1, dtype=torch.bool).triu(1)
    expected_cut = change[0, :-1, -1].double().mean() - change[0, :-1, :-1][read].double().mean()
    last = features[0, :-1, -1].double().requires_grad_()
    units = last / last.norm(dim=1, keepdim=True)
    expected = (units @ units.T)[read].mean()
    assert_near(cut[0, -1], expected_cut, 2e-7)
    assert_near(consistency[0, -1], expected, 2e-7)
    (gradient,) = torch.autograd.grad(consistency[0, -1], leaves[1])
    assert_near(gradient[0, :-1, -1], torch.autograd.grad(expected, last)[0], 1e-6)
    assert not gradient[0, :, :-1].any()


@both_modules
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_bad_feature_shows_in_the_cuts_that_it_crosses(backend, module, value):
    change, features = map(backend, pairs(2, 5, 3))
    features[0, 1, 3, 0] = value
    step, cut, consistency = module.cut_scores(change, features)
    assert consistency[0, 1:3].isnan().all()
    assert all(table.isfinite().all() for table in (step, cut, consistency[1]))


@both_modules
def test_without_features_or_their_gradient(backend, module):
    change, features = map(backend, pairs(2, 5, 3))
    change.requires_grad_()
    full, bare = module.cut_scores(change, features), module.cut_scores(change, None)
    assert torch.equal(bare.cut, full.cut)
    assert not bare.consistency.any()
    expected = torch.autograd.grad(literal_scores(change, features)[1].sum(), change)
    for scores in (full, bare):
        assert_same(torch.autograd.grad(scores.cut.sum(), change), expected, 1e-6)


def test_second_derivatives_ignore_unread_and_zero_features(device):
    change, features = pairs(1, 5, 3, torch.float64)
    features[0, 0, 2] = 0
    usable = torch.tensor([[True, True, True, True, False]])
    change, features = map(device, spoil_unread(change, features, usable))
    features.requires_grad_()
    loss = rv.ops.cut_scores(change, features, usable=usable).consistency[:, :2].sum()
    (native,) = torch.autograd.grad(loss, features, retain_graph=True)
    (first,) = torch.autograd.grad(loss, features, create_graph=True)
    assert_near(first, native, 1e-12)
    assert torch.autograd.grad(first.sum(), features)[0].isfinite().all()


def test_half_precision_features_get_their_gradient(device):
    change, features = map(device, pairs(2, 5, 3))
    found = evaluate(rv.ops.cut_scores, change, features.half())[2]
    assert torch.equal(
        found, evaluate(rv.ops.cut_scores, change, features.half().float())[2].half()
    )


def test_padded_streams_compile(device):
    change, features = map(device, pairs(2, 5, 3))

    def score(change, features, lengths):
        return rv.ops.cut_scores(change, features, lengths=lengths).regularized()

    arguments = change, features, torch.tensor([3, 5])
    compiled = torch.compile(score, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(*arguments), score(*arguments))


@pytest.mark.parametrize(("training", "recompute"), [(False, False), (True, True)])
def test_blocks_are_not_kept(device, training, recompute):
    frames = device(Draw().real(2, 11, 4)).requires_grad_(training)
    storages = []

    def compare(first, second):
        assert not any(storage() for storage in storages)
        difference = frames[:, None, second] - frames[:, first, None]
        storages.append(weakref.ref(difference.untyped_storage()))
        return difference.square().sum(3), difference

    scores = rv.ops.cut_scores_in_blocks(compare, 11, block_size=4, recompute=recompute)
    assert len(storages) == 6
    found = torch.autograd.grad(scores.regularized().sum(), frames) if training else ()
    whole = rv.ops.cut_scores(*compare(slice(None), slice(None)))
    assert_same(scores, whole, 1e-12)
    if training:
        assert_same(found, torch.autograd.grad(whole.regularized().sum(), frames), 1e-12)


def test_nothing_waits_for_the_device(emulator):
    before = emulator.rv_emulated_synchronizations()
    evaluate(rv.ops.cut_scores, *pairs(1, 4, 3))
    assert emulator.rv_emulated_synchronizations() == before


@both_modules
@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ({"change": [[1.0]]}, TypeError, "change: expected a tensor, got list"),
        ({"change": torch.ones(4, 4)}, ValueError, r"change: expected shape .* got \(4, 4\)"),
        ({"change": torch.ones(2, 1, 1), "features": None}, ValueError, "T at least 2"),
        ({"change": torch.ones(2, 4, 3), "features": None}, ValueError, r"got \(2, 4, 3\)"),
        ({"features": torch.ones(2, 4, 3)}, ValueError, r"\(2, 4, 4, D\), got \(2, 4, 3\)"),
        ({"features": torch.ones(2, 4, 4, 3) * 1j}, TypeError, "real .* got torch.complex64"),
        ({"features": torch.ones(2, 4, 4, 3, device="meta")}, ValueError, "device cpu, got meta"),
        ({"lengths": [4]}, ValueError, r"lengths: expected shape \(2,\), got \(1,\)"),
        ({"lengths": [4, 5]}, ValueError, r"from 0 to 4, got \[4, 5\]"),
        ({"lengths": [-1, 4]}, ValueError, "from 0 to 4"),
        ({"lengths": [2.5, 4]}, TypeError, "lengths: expected an integer dtype"),
        ({"usable": torch.ones(2, 3)}, ValueError, r"usable: expected .* got \(2, 3\)"),
    ],
)
def test_bad_arguments_are_refused(module, bad, error, message):
    change, features = pairs(2, 4, 3)
    with pytest.raises(error, match=message):
        module.cut_scores(**{"change": change, "features": features} | bad)


def test_bad_blocks_are_refused():
    block = pairs(1, 2, 3)
    with pytest.raises(ValueError, match=r"\(1, 1, 1, 3\) for frames 2:3 and 2:3, got \(1, 2, 2"):
        rv.ops.cut_scores_in_blocks(lambda *_: block, 3, block_size=2)
    with pytest.raises(TypeError, match=r"expected \(change, features\), got Tensor"):
        rv.ops.cut_scores_in_blocks(lambda *_: block[0], 2)
    with pytest.raises(ValueError, match="frames: expected at least 2, got 1"):
        rv.ops.cut_scores_in_blocks(lambda *_: block, 1)
    with pytest.raises(ValueError, match="block_size: expected at least 1, got 0"):
        rv.ops.cut_scores_in_blocks(lambda *_: block, 2, block_size=0)
    with pytest.raises(ValueError, match=r"beta: expected .* not negative"):
        rv.ops.cut_scores(*block).regularized(-1)


def test_the_kernels_check_their_own_arguments():
    change, features = pairs(1, 4, 3)
    with pytest.raises(ValueError, match="pairs of at most 3 frames"):
        torch.ops.resolvent.cut_sums(change, features, torch.ones(1, 3, dtype=torch.int64))
    with pytest.raises(ValueError, match=r"change: expected shape \(1, 4, 4\)"):
        torch.ops.resolvent.cut_sums(change[..., :3], features, None)
    with pytest.raises(ValueError, match="at least 2 frames and 8 columns"):
        torch.ops.resolvent.cut_tables(torch.ones(1, 4, 7), torch.float32)
    with pytest.raises(ValueError, match=r"sums: expected shape \(1, 4, 11\)"):
        _native.kernels.cut_sums((1, 0), change, features, None, change.double())
