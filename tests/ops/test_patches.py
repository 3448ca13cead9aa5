import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import resolvent as rv
from resolvent.ops import _native
from support import Draw, assert_near, single

BLENDS = ["uniform", "tapered", "sum"]


@st.composite
def axes(draw, largest):
    size = draw(st.integers(1, largest))
    return size + draw(st.integers(0, 9)), size, draw(st.integers(1, size))


def starts(length, size, stride):
    return [*range(0, length - size, stride), length - size]


def everything(module, x, size, stride, blend):
    """The three ops, with their gradients for seeded weights."""
    x, draw = x.detach().requires_grad_(), Draw(1)
    plain = module.extract_patches(x, size, stride)
    centered = module.extract_centered_patches(x, size, stride)
    parts = [draw.like(part).requires_grad_() for part in centered]
    image = module.combine_patches(parts[0], x.shape[2:], stride, parts[1], blend)
    found = [plain, *centered, image]
    for outputs, inputs in [([plain], [x]), (centered, [x]), ([image], parts)]:
        found += torch.autograd.grad(outputs, inputs, [draw.like(output) for output in outputs])
    return found


def assert_as_reference(backend, x, size, stride, blend):
    expected = everything(rv.reference, x, size, stride, blend)
    actual = everything(rv.ops, backend(x), size, stride, blend)
    for ours, theirs in zip(actual, expected, strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("blend", BLENDS)
def test_the_reference_is_the_loop_over_patches(blend):
    x = Draw().real(2, 3, 10, 11)
    boxes = [
        (..., slice(top, top + 4), slice(left, left + 5))
        for top in starts(10, 4, 4)
        for left in starts(11, 5, 2)
    ]
    patches = rv.reference.extract_patches(x, (4, 5), (4, 2))
    assert torch.equal(patches, torch.stack([x[box] for box in boxes], 1))

    patches, sums, totals = Draw(1).like(patches), torch.zeros_like(x), torch.zeros_like(x)
    down, across = ((2 * torch.arange(n).double() + 1) / n - 1 for n in (4, 5))
    window = torch.outer(1 - down**2, 1 - across**2) ** 2 if blend == "tapered" else 1
    for box, patch in zip(boxes, patches.unbind(1), strict=True):
        sums[box] += window * patch
        totals[box] += window
    image = rv.reference.combine_patches(patches, (10, 11), (4, 2), blend=blend)
    assert_near(image, sums if blend == "sum" else sums / totals, 1e-14)


@pytest.mark.sanitize
@pytest.mark.parametrize("kind", ["real", "complex"])
@pytest.mark.parametrize("channels", [1, 3])
def test_patches_of_one_pixel(backend, kind, channels):
    x = single(getattr(Draw(), kind)(2, channels, 5, 15))
    patches = rv.ops.extract_patches(backend(x), 1, 1)
    assert torch.equal(patches.cpu()[..., 0, 0], x.flatten(2).mT)


@given(
    rows=axes(6),
    columns=axes(36),
    channels=st.integers(1, 3),
    kind=st.sampled_from(["real", "complex"]),
    double=st.booleans(),
    blend=st.sampled_from(BLENDS),
)
def test_any_geometry_equals_the_reference(backend, rows, columns, channels, kind, double, blend):
    shape, size, stride = zip(rows, columns, strict=True)
    x = getattr(Draw(), kind)(2, channels, *shape)
    assert_as_reference(backend, x if double else single(x), size, stride, blend)


@pytest.mark.sanitize
@pytest.mark.parametrize("kind", ["real", "complex"])
@pytest.mark.parametrize("width", [1, 2, 3, 4, 6, 8, 11, 16, 20])
def test_every_vector_and_pack_width(backend, width, kind):
    x = single(getattr(Draw(), kind)(1, 2, 4, 2 * width))
    assert_as_reference(backend, x, (3, width), (2, max(1, width // 2)), BLENDS[width % 3])


@pytest.mark.sanitize
def test_planes_that_take_a_whole_cuda_block(backend):
    assert_as_reference(backend, single(Draw().complex(1, 1, 34, 70)), (33, 65), 20, "tapered")


def test_patches_that_start_at_an_odd_address(backend):
    x = backend(single(Draw().real(1, 1, 8, 8)))
    patches = rv.ops.extract_patches(x, 4, 4)
    shifted = F.pad(patches.flatten(), (1, 0))[1:].view_as(patches)
    assert torch.equal(rv.ops.combine_patches(shifted, (8, 8), 4), x)


@pytest.mark.parametrize(("shape", "stride"), [((10, 11), 4), ((4, 8), 1), ((4, 4), 3)])
def test_patches_cover_the_image(backend, shape, stride):
    x = backend(single(Draw().real(2, 3, *shape)))
    whole = (x * 10000).round()  # sums of these are not rounded
    plain = rv.ops.extract_patches(whole, 4, stride)
    assert torch.equal(rv.ops.combine_patches(plain, shape, stride), whole)
    patches, means = rv.ops.extract_centered_patches(x, 4, stride)
    for blend in ("uniform", "tapered"):
        assert_near(rv.ops.combine_patches(patches, shape, stride, means, blend), x, 3e-7)


def test_a_nan_stays_in_its_own_pixel(backend):
    patches = torch.ones(1, 2, 1, 1, 11)
    patches[0, 0, 0, 0, 5] = torch.nan
    image = rv.ops.combine_patches(backend(patches), (1, 14), (1, 3))
    assert image.isnan().flatten().nonzero().tolist() == [[5]]


def test_the_mean_of_a_large_bright_patch_is_accurate(device):
    x = device(single(1000 + Draw().uniform(1, 1, 700, 700)))
    assert_near(
        rv.ops.extract_centered_patches(x, 700, 1)[1].flatten(), x.double().mean()[None], 1e-6
    )


@pytest.mark.parametrize("blend", BLENDS)
@pytest.mark.parametrize(("size", "stride"), [((9, 8), (4, 3)), (1, 1)])
def test_threads_change_no_bit(threads, blend, size, stride):
    x = single(Draw().real(2, 2, 101, 90))
    outcomes = []
    for count in (1, 3):
        threads(count)
        outcomes.append(everything(rv.ops, x, size, stride, blend))
    assert all(map(torch.equal, *outcomes))


@pytest.mark.parametrize("output", [0, 1])
def test_a_gradient_through_one_output_alone(output):
    x = Draw().real(1, 2, 5, 6).requires_grad_()
    results = [m.extract_centered_patches(x, 3, 2)[output] for m in (rv.ops, rv.reference)]
    assert_near(*(torch.autograd.grad(r, x, Draw(1).like(r))[0] for r in results), 1e-14)


@pytest.mark.parametrize("blend", BLENDS)
def test_the_adjoints_for_other_devices_equal_the_kernels(blend):
    x, twins, native = Draw().complex(2, 2, 7, 9), rv.reference.patches, torch.ops.resolvent
    patches, sums = native.combine_patches_adjoint(x, [3, 4], [2, 3], blend)
    torch.testing.assert_close(
        (patches, sums), twins.combine_patches_adjoint(x, (3, 4), (2, 3), blend)
    )
    arguments = patches, [7, 9], [2, 3], sums.flip(1)
    expected = twins.extract_centered_patches_adjoint(*arguments)
    assert_near(native.extract_centered_patches_adjoint(*arguments), expected, 1e-14)


def test_the_backward_pass_keeps_no_tensor():
    x, kept = torch.ones(1, 1, 6, 6, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
        patches, means = rv.ops.extract_centered_patches(x, 4, 2)
        rv.ops.combine_patches(patches, 6, 2, means)
    assert not kept


def test_one_compilation_serves_every_image_size():
    def round_trip(x):
        patches, means = rv.ops.extract_centered_patches(x, 4, 3)
        return rv.ops.combine_patches(patches, x.shape[2:], 3, means)

    torch.compiler.reset()
    compiled = torch.compile(round_trip, fullgraph=True, dynamic=True, backend="aot_eager")
    compiled(Draw().real(2, 3, 9, 11))
    x = Draw().real(2, 3, 13, 17)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_near(compiled(x), x, 1e-14)


def test_kernels_never_wait_for_the_device(emulator):
    before = emulator.rv_emulated_synchronizations()
    everything(rv.ops, Draw().real(1, 1, 6, 6), 4, 2, "tapered")
    assert emulator.rv_emulated_synchronizations() == before


IMAGE, PATCHES = torch.zeros(1, 2, 6, 6), torch.zeros(1, 4, 2, 4, 4)


@pytest.mark.parametrize("module", [rv.ops, rv.reference])
@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("extract_patches", (IMAGE, 2, 3), ValueError, r"stride: .*\(2, 2\).*got \(3, 3\)"),
        ("extract_patches", (IMAGE, (4, 7), 1), ValueError, r"size: .*\(6, 6\), got \(4, 7\)"),
        ("extract_patches", (IMAGE, 4, 0), ValueError, "stride: expected at least 1, got 0"),
        ("extract_patches", (IMAGE, 2.5, 1), TypeError, "size: expected an integer"),
        ("extract_patches", (IMAGE, (2, 2, 2), 1), TypeError, "size: .*pair"),
        ("extract_patches", (IMAGE.numpy(), 2, 1), TypeError, "x: expected a tensor"),
        ("extract_centered_patches", (IMAGE[0], 2, 1), ValueError, r"x: .*got \(2, 6, 6\)"),
        ("combine_patches", (PATCHES, (6, 6), 1), ValueError, "expected 9 patches.*got 4"),
        ("combine_patches", (PATCHES, (9, 9), 5), ValueError, "stride: expected at most"),
        ("combine_patches", (PATCHES[0], (6, 6), 2), ValueError, "patches: expected shape"),
        ("combine_patches", (PATCHES, (6, 6), 2, PATCHES), ValueError, "means: expected shape"),
        ("combine_patches", (PATCHES, (6, 6), 2, None, "hann"), ValueError, "blend: .*'hann'"),
    ],
)
def test_bad_arguments_are_refused(module, name, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(module, name)(*arguments)


@pytest.mark.parametrize("kernel", ["cut_patches", "paste_patches"])
@pytest.mark.parametrize(
    ("patches", "stride", "centered", "error"),
    [
        (PATCHES, (0, 2), False, ValueError),
        (PATCHES, (1, 1), False, ValueError),
        (PATCHES, (2, 2), True, TypeError),
        (PATCHES.double(), (2, 2), False, TypeError),
    ],
)
def test_the_native_module_trusts_nothing(kernel, patches, stride, centered, error):
    with pytest.raises(error, match="expected"):
        getattr(_native.kernels, kernel)((1, 0), IMAGE, patches, None, stride, "sum", centered)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128])
@pytest.mark.parametrize(("width", "stride"), [(12, 4), (12, 2), (13, 4), (10, 3)])
def test_pieces_of_one_channels_rows(dtype, width, stride):
    x = torch.randn(2, 1, 5, width, dtype=dtype, generator=torch.Generator().manual_seed(0))
    arguments = x, (1, 4), (1, stride)
    assert torch.equal(rv.ops.extract_patches(*arguments), rv.reference.extract_patches(*arguments))
