"""What only a real card reaches: whole scans, and more tasks than a launch has blocks."""

import pytest
import torch

import resolvent as rv
from resolvent.mri import equispaced_mask, espirit, gaussian_mask, phantom_scan, reconstruct_scan
from support import assert_near

MASKS = {
    "columns": lambda height, width: equispaced_mask(width, 3),
    "rows": lambda height, width: equispaced_mask(height, 3)[:, None],
    "expanded": lambda height, width: equispaced_mask(width, 3).repeat(height, 1),
    "plane": lambda height, width: gaussian_mask((height, width), 4, seed=0),
}
every_mask = pytest.mark.parametrize("kind", MASKS)


@every_mask
@pytest.mark.parametrize("size", [(320, 320), (640, 368)])
def test_a_batch_of_full_size_solves(gpu, kind, size):
    _, maps, kspace = map(gpu, phantom_scan(size, coils=16))
    mask = gpu(MASKS[kind](*size))
    y = torch.cat([kspace.roll(shift, 1) for shift in range(8)])
    b = rv.ops.masked_ifft(y, mask, maps)
    assert_near(b, rv.reference.masked_ifft(y, mask, maps), 1e-5)
    solution = rv.ops.sense_solve(b, mask, maps, 0.1)
    assert solution.converged.all()
    product = rv.reference.masked_normal(solution.value, mask, maps) + 0.1 * solution.value
    assert_near(product, b, 2e-5)


@every_mask
def test_calibration_and_reconstruction_agree_with_the_cpu(gpu, kind):
    kspace = phantom_scan((64, 60), coils=6).kspace.to(torch.complex128) * MASKS[kind](64, 60)
    options = {"lam": 0.01, "tol": 0, "max_iter": 20}
    maps, image = espirit(gpu(kspace), crop=0), reconstruct_scan(gpu(kspace), **options)
    assert maps.device.type == image.device.type == gpu.device
    assert_near(maps, espirit(kspace, crop=0), 1e-4)
    assert_near(image, reconstruct_scan(kspace, **options), 1e-4)


def test_the_shipped_denoiser_agrees_with_the_cpu(gpu):
    # In double precision, as a GPU rounds the convolutions of single to TF32.
    kspace = phantom_scan((48, 40), coils=4).kspace.to(torch.complex128) * equispaced_mask(40, 2)
    assert_near(reconstruct_scan(gpu(kspace)), reconstruct_scan(kspace), 1e-3)
