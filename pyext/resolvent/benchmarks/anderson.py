"""Workloads of Anderson mixing and the fixed-point loop."""

from collections.abc import Iterator

import torch

from resolvent._acceleration import Anderson, Broyden, Method, Picard
from resolvent.benchmarks.timing import Workload

BATCH = 2
MEMORY = 5
ITERATIONS = 10


def workloads(side: int, device: torch.device) -> Iterator[Workload]:
    generator = torch.Generator().manual_seed(0)
    x, fx = torch.randn(2, BATCH, MEMORY, 2, side, side, generator=generator).to(device)
    state = f"{BATCH} items of 2 channels"
    yield Workload(
        "anderson_mix", f"{state}, {MEMORY} iterates", lambda module: module.anderson_mix(x, fx)
    )
    # With so cheap a map, the time is that of the method's own vector work.
    b, gains = x[:, 0].flatten(1), 0.99 * fx[:, 0].flatten(1).tanh()

    def solve(method: Method) -> Workload:
        return Workload(
            "find_fixed_point",
            f"{type(method).__name__}, {state}, {ITERATIONS} iterations",
            lambda module: (
                module.find_fixed_point(
                    lambda z: b.addcmul(gains, z), b, method, 0, ITERATIONS
                ).value
            ),
        )

    yield solve(Anderson(MEMORY))
    yield solve(Broyden(MEMORY))
    yield solve(Picard())
