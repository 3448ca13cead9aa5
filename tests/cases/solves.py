import torch

import resolvent as rv
from cases.case import BATCH, Case
from cases.mri import COILS, HEIGHT, WIDTH, sampling
from support import dense_data_consistency, dense_solve, matrix_operator


def _mri(mask, maps=None):
    return rv.MRI(mask, maps), lambda x: rv.reference.masked_fft(x, mask, maps)


def _matrix(matrix):
    # A tensor computed from a leaf, which the operator only closes over.
    A = matrix_operator(matrix.to(torch.promote_types(matrix.dtype, torch.float32)).tanh() / 2)
    return A, A.forward


def _identity():
    return rv.Identity(), lambda x: x


IMAGE = (BATCH, 1, HEIGHT, WIDTH)
KSPACE = (BATCH, COILS, HEIGHT, WIDTH)

# name: the operator with its plain forward map, its tensors, the kind of data, the shape of y
OPERATORS = {
    "mri-lines": (_mri, lambda d: sampling(d, "lines"), "complex", KSPACE),
    "mri-plane": (_mri, lambda d: sampling(d, "plane"), "complex", KSPACE),
    "mri-one-coil": (_mri, lambda d: sampling(d, "plane", False), "complex", IMAGE),
    "identity": (_identity, lambda d: {}, "real", IMAGE),
    "real-matrix": (_matrix, lambda d: {"matrix": d.real(3, WIDTH)}, "real", (BATCH, 1, 3, 3)),
    "complex-matrix": (
        _matrix,
        lambda d: {"matrix": d.complex(3, WIDTH) / 2},
        "complex",
        (BATCH, 1, 3, 3),
    ),
}


def solve_cases(name, build, tensors, kind, y_shape):
    def inputs(**shapes):
        return lambda draw: (
            {key: getattr(draw, kind)(*shape) for key, shape in shapes.items()}
            | {"lam": 0.2 + draw.uniform(BATCH)}
            | tensors(draw)
        )

    def raw(b, lam, mask, maps):
        return torch.ops.resolvent.sense_solve.default, (b, mask, maps, lam, None, None, 100, True)

    traits = {"iterative": True, "traceable": build is not _matrix}
    yield Case(
        f"solve-{name}",
        lambda b, lam, **rest: rv.solve(build(**rest)[0], b, lam).value,
        lambda b, lam, **rest: dense_solve(build(**rest)[1], b, lam),
        inputs(b=IMAGE),
        data=("b",),
        raw=raw if y_shape == KSPACE else None,
        **traits,
    )
    yield Case(
        f"data_consistency-{name}",
        lambda y, z, lam, **rest: rv.data_consistency(build(**rest)[0], y, z, lam),
        lambda y, z, lam, **rest: dense_data_consistency(build(**rest)[1], y, z, lam),
        inputs(y=y_shape, z=IMAGE),
        data=("y", "z"),
        **traits,
    )


CASES = [case for name, parts in OPERATORS.items() for case in solve_cases(name, *parts)]
