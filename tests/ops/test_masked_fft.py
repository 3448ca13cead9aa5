import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import resolvent as rv
from support import Draw, assert_near, dense, single

NAMES = ["masked_fft", "masked_ifft", "masked_normal"]


def check_against_reference(backend, mask, maps, batch, channels, size, precise=False):
    draw = Draw(3)
    for name in NAMES:
        count = channels if maps is None or name == "masked_ifft" else 1
        inputs = [draw.complex(batch, count, *size), mask, maps]
        expected = getattr(rv.reference, name)(*inputs)
        result = getattr(rv.ops, name)(*(backend(v if precise else single(v)) for v in inputs))
        assert_near(result, expected, 1e-13 if precise else 2e-6)


@given(st.data())
def test_random_shapes_and_masks(backend, data):
    batch, coils = data.draw(st.integers(1, 3)), data.draw(st.integers(1, 4))
    size = data.draw(st.tuples(st.integers(1, 70), st.integers(1, 70)))
    draw = Draw(data.draw(st.integers(0, 1000)))
    shape = [n if data.draw(st.booleans()) else 1 for n in (batch, coils, *size)]
    share = data.draw(st.sampled_from([0.0, 0.02, 0.3, 1.0]))
    mask = draw.weights(*shape[data.draw(st.integers(0, 4)) :] or [1], share=share)
    maps_batch = data.draw(st.sampled_from([None, 1, batch]))
    maps = maps_batch and draw.complex(maps_batch, coils, *size)
    check_against_reference(backend, mask, maps, batch, coils, size, data.draw(st.booleans()))


# Every butterfly as a first, middle and last stage; shared primes; and sizes that need padding.
SIDES = [
    *range(1, 18),
    36,
    49,
    61,
    67,
    100,
    121,
    143,
    144,
    230,
    256,
    317,
    343,
    368,
    372,
    1000,
    4096,
]


@pytest.mark.parametrize("side", SIDES)
def test_every_kind_of_length(backend, side):
    draw = Draw(side)
    for size in [(3, side), (side, 3)]:
        for shape in [size, (size[1],), (size[0], 1)]:
            check_against_reference(
                backend, draw.weights(*shape), draw.maps(1, 2, *size), 1, 2, size
            )


@pytest.mark.sanitize
@pytest.mark.parametrize("size", [(19, 36), (40, 11), (2, 2311)])
@pytest.mark.parametrize("axes", ["rows", "columns", "both"])
def test_partial_tiles_and_lines_too_long_for_shared_memory(backend, size, axes):
    draw, coils = Draw(), 19 if size[1] < 100 else 2
    shape = {"rows": (1, size[1]), "columns": (size[0], 1), "both": size}[axes]
    check_against_reference(
        backend, draw.weights(*shape), draw.maps(1, coils, *size), 1, coils, size
    )


def test_the_convention_is_numpy_s_centred_orthonormal_transform(backend):
    x = Draw().complex(1, 1, 5, 6)
    expected = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(x[0, 0].numpy()), norm="ortho"))
    result = rv.ops.masked_fft(backend(x), backend(torch.ones(6)))
    assert_near(result[0, 0], torch.from_numpy(expected), 1e-14)


@pytest.mark.parametrize("size", [(1, 1), (1, 6), (2, 2), (5, 7)])
def test_the_adjoint_is_the_dense_transpose(backend, size):
    draw = Draw()
    A = rv.MRI(backend(draw.weights(*size, share=0.9)), backend(draw.complex(1, 2, *size)))
    x = backend(draw.complex(1, 1, *size))
    matrix = dense(A, x)
    assert_near(dense(A.adjoint, A(x)), matrix.mH, 1e-14)
    assert_near(dense(A.normal, x), matrix.mH @ matrix, 1e-14)


@pytest.mark.parametrize("shape", [(20,), (18, 20)])
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_unsampled_points_are_ignored(backend, shape, poison):
    draw = Draw()
    mask, maps = backend(draw.weights(*shape)), backend(draw.maps(1, 3, 18, 20))
    clean = backend(draw.complex(2, 3, 18, 20))
    outcomes = []
    for y in (clean * (mask != 0), torch.where(mask != 0, clean, poison)):
        tracked = [t.clone().requires_grad_() for t in (y, mask, maps)]
        x = rv.data_consistency(rv.MRI(*tracked[1:]), tracked[0], clean[:, :1], 0.5)
        one_coil = rv.data_consistency(rv.MRI(tracked[1]), tracked[0], clean, 0.5)
        loss = x.abs().sum() + one_coil.abs().sum()
        by_y, by_mask, by_maps = torch.autograd.grad(loss, tracked)
        assert by_mask.isfinite().all()
        outcomes.append([x, one_coil, by_y, by_maps, by_mask[mask != 0]])
    for expected, actual in zip(*outcomes, strict=True):
        assert_near(actual, expected, 1e-12)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float16, torch.float64])
def test_a_mask_s_dtype_does_not_matter(backend, dtype):
    draw = Draw()
    x, mask = backend(single(draw.complex(1, 1, 6, 7))), backend(draw.uniform(7) < 0.5)
    result = rv.ops.masked_fft(x, mask.to(dtype))
    assert result.dtype == torch.complex64
    assert torch.equal(result, rv.ops.masked_fft(x, mask))


def test_weights_apply_in_the_operator_and_again_in_its_adjoint(backend):
    x, half = backend(Draw().complex(1, 1, 4, 6)), backend(torch.full((6,), 0.5))
    assert_near(rv.ops.masked_ifft(rv.ops.masked_fft(x, half), half), x / 4, 1e-14)
    assert_near(rv.ops.masked_normal(x, half), x / 4, 1e-14)


@pytest.mark.parametrize("batch", [1, 3, 4])
def test_the_thread_count_changes_no_bit(backend, threads, batch):
    draw = Draw()
    x, maps = (backend(single(draw.complex(batch, c, 90, 100))) for c in (1, 2))
    masks = backend(single(draw.weights(batch, 1, 90, 100)))
    masks[-1] = masks[-1, :, :1].clone()
    outcomes = []
    for count in (1, 2, 3):
        threads(count)
        y = rv.ops.masked_fft(x, masks, maps)
        generic = rv.ops.conjugate_gradient(
            lambda v: v.flip(3) + 2 * v, maps, 0.1, tol=0, max_iter=2
        )
        outcomes.append(
            [
                y,
                rv.ops.masked_ifft(y, masks, maps),
                rv.ops.masked_normal(x, masks, maps),
                *rv.ops.sense_solve(x, masks, maps, 0.1, tol=0, max_iter=2),
                *rv.ops.sense_solve(x, masks[-1:], maps, 0.1, tol=0, max_iter=2),
                *generic,
            ]
        )
    for first, *others in zip(*outcomes, strict=True):
        assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("module", [rv.ops, rv.reference])
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": torch.zeros(4, 6)}, ValueError, r"x: expected shape \(B, C, H, W\).*got \(4, 6\)"),
        ({"x": torch.zeros(2, 1, 0, 6)}, ValueError, "H, W > 0"),
        (
            {"x": torch.zeros(2, 3, 4, 6)},
            ValueError,
            r"expected shape \(2, 1, 4, 6\).*\(2, 3, 4, 6\)",
        ),
        ({"x": np.zeros((2, 1, 4, 6))}, TypeError, "x: expected a tensor, got ndarray"),
        ({"mask": torch.ones(4)}, ValueError, r"mask: .*\(2, 3, 4, 6\), got \(4,\)"),
        ({"mask": torch.ones(1, 1, 1, 1, 6)}, ValueError, "mask: expected at most 4"),
        ({"mask": torch.ones(6) * 1j}, TypeError, "mask: expected a real.*complex64"),
        ({"mask": torch.ones(6, device="meta")}, ValueError, "mask: expected device cpu, got meta"),
        ({"mask": None}, TypeError, "mask: expected a tensor, got NoneType"),
        ({"maps": torch.ones(3, 4, 6)}, ValueError, r"maps: expected shape \(B or 1"),
        ({"maps": torch.ones(5, 3, 4, 6)}, ValueError, r"expected shape \(5, 1, 4, 6\)"),
        ({"maps": torch.ones(1, 3, 6, 4)}, ValueError, r"expected shape \(2, 1, 6, 4\)"),
    ],
)
def test_bad_arguments_name_expected_and_actual(module, change, error, message):
    inputs = {"x": torch.zeros(2, 1, 4, 6), "mask": torch.ones(6), "maps": torch.ones(1, 3, 4, 6)}
    with pytest.raises(error, match=message):
        module.masked_fft(**inputs | change)


@pytest.mark.filterwarnings("ignore:Complex modules are a new feature")
@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize(
    ("cast", "dtype", "tolerance"),
    [
        (lambda model: model.to(torch.float32), torch.complex64, 0),
        (lambda model: model.to(torch.float64), torch.complex128, 1e-6),
        (lambda model: model.to(torch.complex128), torch.complex128, 1e-6),
        (lambda model: model.double(), torch.complex128, 1e-6),
        (lambda model: model.to(torch.bfloat16), torch.complex64, 1e-2),
    ],
)
def test_casting_a_model_keeps_the_phase_of_its_maps(cast, dtype, tolerance, learned):
    draw = Draw()
    x, mask, maps = map(single, (draw.complex(1, 1, 4, 6), draw.weights(6), draw.maps(1, 2, 4, 6)))
    model = torch.nn.Sequential(rv.MRI(mask, torch.nn.Parameter(maps) if learned else maps))
    expected = model(x).detach()
    result = cast(model)(x)
    assert (result.dtype, result.requires_grad) == (dtype, learned)
    assert_near(result, expected, tolerance)


def test_batched_gradients_by_the_maps():
    draw = Draw()
    x, mask, maps = draw.complex(1, 1, 3, 4), draw.weights(4), draw.maps(1, 2, 3, 4)
    weights = draw.complex(2, *x.shape)
    maps.requires_grad_()
    actual, expected = (
        torch.autograd.grad(
            module.masked_normal(x, mask, maps), maps, weights, is_grads_batched=True
        )[0]
        for module in (rv.ops, rv.reference)
    )
    assert_near(actual, expected, 1e-13)


@pytest.mark.parametrize("shape", [(1, 5), (35, 1)])
def test_one_stray_weight_in_any_row_ends_a_line_mask(backend, shape):
    draw, rows = Draw(), torch.arange(35)
    masks = draw.weights(*shape).expand(35, 1, 35, 5).clone()
    masks[rows, 0, rows, rows % 5] = 3
    x = draw.complex(35, 1, 35, 5)
    result = rv.ops.masked_normal(backend(x), backend(masks))
    assert_near(result, rv.reference.masked_normal(x, masks), 1e-13)
