import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import resolvent as rv
from support import Draw, assert_near, single


def check(backend, x_shape, spectrum_shape, *sizes):
    draw = Draw()
    first, second = ((draw.real(*x_shape), draw.complex(*spectrum_shape)) for _ in range(2))
    for arguments in (*first, *sizes), (*first, *sizes, *second):
        expected = rv.reference.fft_filter(*arguments)
        assert_near(rv.ops.fft_filter(*map(backend, arguments)), expected, 1e-12)
        assert_near(rv.ops.fft_filter(*map(backend, map(single, arguments))), expected, 1e-5)


@given(data=st.data(), grid=st.tuples(st.integers(1, 40), st.integers(1, 40)))
def test_any_shapes(backend, data, grid):
    size, kept = ([data.draw(st.integers(1, n)) for n in grid] for _ in range(2))
    items, channels = (data.draw(st.sampled_from([1, n])) for n in (2, 3))
    check(backend, (2, 3, *size), (items, channels, grid[0], grid[1] // 2 + 1), grid[1], *kept)


@pytest.mark.sanitize
@pytest.mark.parametrize("grid", [(1, 1), (2, 2), (67, 6), (5, 67), (33, 36)])
def test_awkward_grids(backend, grid):
    smaller = [max(1, n - 3) for n in grid]
    spectrum = (1, 2, grid[0], grid[1] // 2 + 1)
    check(backend, (1, 2, *grid), spectrum, grid[1], *smaller)
    check(backend, (1, 2, *smaller), spectrum, grid[1], *grid)


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_threads_change_no_bit(threads, channels):
    x, spectrum = single(Draw().real(1, channels, 250, 270)), single(Draw().complex(1, 1, 256, 141))
    arguments, results = (x, spectrum, 280, 201, 280, x.flip(3), spectrum.flip(2)), []
    for count in (1, 2):
        threads(count)
        results.append(rv.ops.fft_filter(*arguments))
    assert torch.equal(*results)
    assert_near(results[0], rv.reference.fft_filter(*arguments), 1e-6)


@pytest.mark.parametrize("module", [rv.ops, rv.reference])
def test_bad_arguments_are_named(module):
    x, spectrum = torch.ones(2, 1, 4, 6), torch.ones(1, 1, 4, 4)
    with pytest.raises(TypeError, match="x: expected a real dtype"):
        module.fft_filter(x + 0j, spectrum, 6, 4, 6)
    with pytest.raises(ValueError, match=r"spectrum: .* grid height, 5\), got \(1, 1, 4, 4\)"):
        module.fft_filter(x, spectrum, 8, 4, 6)
    with pytest.raises(ValueError, match=r"grid's \(4, 6\), got \(5, 6\)"):
        module.fft_filter(x, spectrum, 6, 5, 6)
    with pytest.raises(ValueError, match="expected both or neither"):
        module.fft_filter(x, spectrum, 6, 4, 6, x)
    with pytest.raises(ValueError, match=r"other: expected shape \(2, 1, 4, 6\), got \(1,"):
        module.fft_filter(x, spectrum, 6, 4, 6, x[:1], spectrum)
