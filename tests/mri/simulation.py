"""Plain-torch transforms and scores that the MRI tests measure against."""

import torch


def fft(images):
    shifted = torch.fft.ifftshift(images, (-2, -1))
    return torch.fft.fftshift(torch.fft.fft2(shifted, norm="ortho"), (-2, -1))


def ifft(kspace):
    return fft(kspace.conj()).conj()


def rss(coil_images):
    return coil_images.abs().square().sum(1, keepdim=True).sqrt()


def psnr(image, reference):
    error = (image.abs() - reference.abs()).square().mean()
    return float(10 * torch.log10(reference.abs().max() ** 2 / error))


def relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def complex_noise(*shape):
    return torch.randn(shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
