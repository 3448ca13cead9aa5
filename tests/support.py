"""Seeded inputs, dense oracles and comparisons."""

import torch

import resolvent as rv

COMPLEX = {torch.float32: torch.complex64, torch.float64: torch.complex128}


class Draw:
    """Seeded tensors in double precision."""

    def __init__(self, seed=0):
        self.generator = torch.Generator().manual_seed(seed)

    def real(self, *shape):
        return torch.randn(shape, dtype=torch.float64, generator=self.generator)

    def complex(self, *shape):
        return torch.randn(shape, dtype=torch.complex128, generator=self.generator)

    def uniform(self, *shape):
        return torch.rand(shape, dtype=torch.float64, generator=self.generator)

    def like(self, tensor):
        draw = self.complex if tensor.is_complex() else self.real
        return draw(*tensor.shape).to(tensor.device, tensor.dtype)

    def weights(self, *shape, share=0.6):
        """A mask of fractional weights, with zeros."""
        return (0.5 + self.uniform(*shape) / 2) * (self.uniform(*shape) < share)

    def maps(self, *shape):
        maps = self.complex(*shape)
        return maps / torch.linalg.vector_norm(maps, dim=1, keepdim=True)


def single(value):
    """A tensor, or the tensors of a dict, in single precision."""
    if isinstance(value, dict):
        return {key: single(item) for key, item in value.items()}
    if not isinstance(value, torch.Tensor) or not (value.is_floating_point() or value.is_complex()):
        return value
    return value.to(torch.complex64 if value.is_complex() else torch.float32)


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    actual, expected = (t.detach().cpu().to(torch.complex128) for t in (actual, expected))
    error = (actual - expected).norm()
    return float(error / expected.norm()) if error != 0 else 0.0


def assert_near(actual, expected, tolerance):
    error = relative_error(actual, expected)
    assert error <= tolerance, f"relative error {error:.3g} exceeds {tolerance:g}"


def dense(function, like):
    """The matrix of a linear map for each batch item, (B, outputs, inputs)."""
    basis = torch.eye(like[0].numel(), dtype=like.dtype, device=like.device)
    columns = [function(e.view(like.shape[1:]).expand_as(like)).flatten(1) for e in basis]
    return torch.stack(columns, dim=2)


def dense_solve(forward, b, lam):
    """(AᴴA + lam I)⁻¹ b by a direct, differentiable solve."""
    matrix = dense(forward, b.detach())
    identity = torch.eye(matrix.shape[2], dtype=b.dtype, device=b.device)
    lam = torch.as_tensor(lam, dtype=torch.float64, device=b.device).reshape(-1, 1, 1)
    return torch.linalg.solve(matrix.mH @ matrix + lam * identity, b.flatten(1)).view(b.shape)


def dense_data_consistency(forward, y, z, lam):
    back = dense(forward, z.detach()).mH @ y.flatten(1)[..., None]
    weight = torch.as_tensor(lam, dtype=torch.float64, device=z.device).reshape(-1, 1, 1, 1)
    return dense_solve(forward, back.view(z.shape) + weight * z, lam)


class Operator(rv.LinearOperator):
    """Two closures, as a user might wrap them: no shortcuts, and no registered tensors."""

    def __init__(self, forward, adjoint):
        self.apply_forward, self.apply_adjoint = forward, adjoint

    def forward(self, x):
        return self.apply_forward(x)

    def adjoint(self, y):
        return self.apply_adjoint(y)


def matrix_operator(matrix):
    """Multiplies the last axis."""
    return Operator(lambda x: x @ matrix.mT, lambda y: y @ matrix.conj())
