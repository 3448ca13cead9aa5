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
    "blur-reflect": (_blur("reflect"), _kernel, "real", IMAGE, False),
    "halve": (_halve, lambda d: {}, "real", (BATCH, 1, 2, 3), True),
    "inpaint": (_inpaint, lambda d: {"mask": d.weights(*IMAGE)}, "real", IMAGE, True),
    "dense": (_dense, lambda d: {"matrix": d.real(6, 15) / 4}, "real", (BATCH, 6), False),
    "lines": (
        _lines,
        lambda d: {"positions": WIDTH * d.uniform(2)},
        "complex",
        (BATCH, 1, HEIGHT, 2),
        True,
    ),
}

SOLVES = [
    replace(case, traceable=closed)
    for name, (*parts, closed) in OPERATORS.items()
    for case in solve_cases(name, *parts)
    # Data consistency goes through the operator, its adjoint and its solve.
    if case.name.startswith("data_consistency")
]

SIZES = 6, 4, 3

FFT_FILTER = Case(
    "fft_filter",
    lambda x, spectrum: rv.ops.fft_filter(x, spectrum, *SIZES),
    lambda x, spectrum: rv.reference.fft_filter(x, spectrum, *SIZES),
    lambda draw: {"x": draw.real(BATCH, 2, *SIZE), "spectrum": draw.complex(BATCH, 1, 5, 4)},
    data=("x",),
    raw=lambda x, spectrum: (torch.ops.resolvent.fft_filter.default, (x, spectrum, *SIZES)),
)

CASES = [FFT_FILTER, *SOLVES]
