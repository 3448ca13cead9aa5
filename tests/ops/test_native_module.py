"""The compiled module trusts nothing, even when it is called directly."""

import inspect
import subprocess
import sys

import pytest
import torch

import resolvent as rv
from resolvent.ops import _native


def zeros(*shape, dtype=torch.complex64, **kwargs):
    return torch.zeros(shape, dtype=dtype, **kwargs)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": zeros(4, 6)}, ValueError, r"expected 4 dimensions, got shape \(4, 6\)"),
        ({"x": zeros(2, 1, 4, 6).conj()}, ValueError, "lazily conjugated"),
        ({"x": zeros(2, 1, 6, 4).mT}, ValueError, "expected a contiguous tensor"),
        ({"x": zeros(2, 1, 4, 6, device="meta")}, ValueError, "expected a CPU or CUDA tensor"),
        ({"x": zeros(1, 1, 1, 2**20 + 1)}, ValueError, "image sides from 1 to 1048576"),
        ({"mask": torch.ones(1, 1, 1, 5)}, ValueError, r"\(1, 1, 1, 6\), got \(1, 1, 1, 5\)"),
        ({"mask": torch.ones(1, 1, 1, 6).double()}, TypeError, "float32, got torch.float64"),
        ({"maps": zeros(1, 3, 4, 6, device="meta")}, ValueError, "device cpu, got meta"),
        ({"maps": zeros(3, 3, 4, 6)}, ValueError, r"maps: expected shape \(2, 3, 4, 6\)"),
        ({"output": zeros(2, 2, 4, 6)}, ValueError, r"output: expected shape \(2, 3, 4, 6\)"),
    ],
)
def test_direct_calls_are_checked(change, error, message):
    arguments = {
        "x": zeros(2, 1, 4, 6),
        "mask": torch.ones(1, 1, 1, 6),
        "maps": zeros(1, 3, 4, 6),
        "output": zeros(2, 3, 4, 6),
    }
    with pytest.raises(error, match=message):
        _native.kernels.masked_fft((1, 0), *(arguments | change).values())


def test_offsets_beyond_two_to_the_31():
    # Pages that are never written cost no memory, so only the last item's maps exist.
    batch, coils, side = 2**11 + 1, 2**4, 2**8
    try:
        maps = torch.empty(batch, coils, side, side, dtype=torch.complex64)
        b = torch.empty(batch, 1, side, side, dtype=torch.complex64)
    except RuntimeError:
        pytest.skip("this machine will not reserve 18 GB of address space")
    assert maps.numel() > 2**31
    maps[-1], b[-1] = 0.25, 3
    lam = torch.ones(batch)
    value = rv.ops.sense_solve(b, torch.ones(side), maps, lam, tol=0, max_iter=1).value
    torch.testing.assert_close(value[-1], torch.full_like(b[-1], 1.5))


def test_a_missing_module_says_how_to_get_it():
    program = "import sys; sys.modules['resolvent._kernels'] = None; import resolvent"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode != 0
    assert "ImportError: Resolvent's compiled module could not be loaded" in result.stderr
    assert "pip install ." in result.stderr


def test_import_loads_nothing_heavy():
    program = "import sys, resolvent; print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    loaded = set(result.stdout.split())
    assert "resolvent.ops" in loaded
    assert not loaded & {"scipy", "h5py", "typer", "matplotlib", "PIL", "torch._dynamo"}


def test_every_op_has_a_twin_with_its_signature():
    assert rv.ops.__all__ == rv.reference.__all__
    for name in rv.ops.__all__:
        ours, twin = (inspect.signature(getattr(module, name)) for module in (rv.ops, rv.reference))
        assert ours == twin


@pytest.mark.sanitize  # which, in CI, is the one build without CUDA
def test_a_baseline_build_says_how_to_get_cuda():
    if _native.kernels.has_cuda:
        pytest.skip("this build has CUDA kernels")

    class OnGpu(torch.Tensor):
        is_cuda = True
        device = torch.device("cuda", 0)

    x, mask, output = (
        t.as_subclass(OnGpu) for t in (zeros(1, 1, 2, 2), torch.ones(2), zeros(1, 1, 2, 2))
    )
    with pytest.raises(RuntimeError, match=r"no CUDA kernels.*nvcc on PATH"):
        _native.kernels.masked_fft((1, 0), x, mask, None, output)
