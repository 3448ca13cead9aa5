from dataclasses import replace

import torch
from torch.nn.functional import conv2d, pad

import resolvent as rv
from cases.case import BATCH, Case
from cases.solves import HEIGHT, WIDTH, solve_cases

SIZE = (HEIGHT, WIDTH)


def _blur(mode):
    def build(kernel):
        def forward(x):
            x = x if mode == "valid" else pad(x, (1, 1, 0, 1), mode)
            return conv2d(x, kernel.flip(0, 1)[None, None])

        return rv.Blur(kernel, SIZE, mode), forward

    return build


HALVE = rv.Downsample(2, SIZE, "box", "replicate")


def _halve():
    return HALVE, lambda x: torch.nn.functional.avg_pool2d(pad(x, (0, 1, 0, 1), "replicate"), 2)


def _inpaint(mask):
    return rv.Inpaint(mask), lambda x: mask * x


def _dense(matrix):
    return rv.Dense(matrix, (1, *SIZE)), lambda x: x.flatten(1) @ matrix.T


def _lines(positions):
    def forward(x):
        rows, columns = (torch.arange(n, dtype=torch.float64) - n // 2 for n in SIZE)
        down = torch.exp(-2j * torch.pi * rows[:, None] * rows / HEIGHT)
        across = torch.exp(-2j * torch.pi * columns[:, None] * (positions - WIDTH // 2) / WIDTH)
        return down @ x @ across / (HEIGHT * WIDTH) ** 0.5

    return rv.FourierLines(positions, SIZE), forward


def _kernel(draw):
    return {"kernel": draw.real(2, 3) / 2}


IMAGE = (BATCH, 1, *SIZE)

# name: as in cases/solves.py, and whether it has a closed form while its tensor has a derivative
OPERATORS = {
    "blur-circular": (_blur("circular"), _kernel, "real", IMAGE, True),
    "halve": (_halve, lambda d: {}, "real", (BATCH, 1, 2, 3), True),
    "inpaint": (_inpaint, lambda d: {"mask": d.weights(*IMAGE)}, "real", IMAGE, True),
    "dense": (_dense, lambda d: {"matrix": d.real(2, 15) / 4}, "real", (BATCH, 2), False),
    "lines": (
        _lines,
        lambda d: {"positions": WIDTH * d.uniform(2)},
        "complex",
        (BATCH, 1, HEIGHT, 2),
        True,
    ),
}

SOLVES = [
    replace(case, traceable=closed, own_kernel=False)
    for name, (*parts, closed) in OPERATORS.items()
    for case in solve_cases(name, *parts)
    # Data consistency goes through the operator, its adjoint and its solve.
    if case.name.startswith("data_consistency")
]


def _plain_normal(x, kernel):
    y, transposed = torch.func.vjp(_blur("reflect")(kernel)[1], x)
    return transposed(y)[0]


# This product is all that an iterative solve takes from an operator.
PADDED_BLUR = Case(
    "normal-blur-reflect",
    lambda x, kernel: _blur("reflect")(kernel)[0].normal(x),
    _plain_normal,
    lambda draw: {"x": draw.real(*IMAGE)} | _kernel(draw),
    data=("x",),
    own_kernel=False,
)

SIZES = 6, 4, 3


def _filtering(function):
    return lambda x, spectrum, other, other_spectrum: function(
        x, spectrum, *SIZES, other, other_spectrum
    )


# With both terms. One alone is what the padded blur runs.
FFT_FILTER = Case(
    "fft_filter",
    _filtering(rv.ops.fft_filter),
    _filtering(rv.reference.fft_filter),
    lambda draw: (
        {key: draw.real(BATCH, 2, *SIZE) for key in ("x", "other")}
        | {key: draw.complex(BATCH, 1, 5, 4) for key in ("spectrum", "other_spectrum")}
    ),
    data=("x", "other"),
    raw=_filtering(lambda *arguments: (torch.ops.resolvent.fft_filter.default, arguments)),
)

CASES = [FFT_FILTER, PADDED_BLUR, *SOLVES]
