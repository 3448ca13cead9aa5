from collections.abc import Callable
from dataclasses import dataclass

from support import Draw

BATCH = 4


@dataclass(frozen=True)
class Case:
    name: str
    run: Callable
    """Takes the inputs by name, and returns one tensor with a batch axis."""

    oracle: Callable
    """The same, from plain differentiable PyTorch."""

    draw: Callable
    """Draw -> the inputs, in double precision. Those with BATCH rows are per item."""

    data: tuple[str, ...]
    """The inputs that, scaled together, scale the result."""

    raw: Callable | None = None
    """The inputs by name -> a torch.ops overload and its arguments."""

    iterative: bool = False
    traceable: bool = True
    """False if it loops around a function of the user's."""

    own_kernel: bool = True
    """False if other cases check all the kernels that it runs, so that one CPU back end will do."""

    def __str__(self):
        return self.name

    def inputs(self, seed=0):
        return self.draw(Draw(seed))

    @property
    def tolerance(self):
        """Against the oracle, in single precision."""
        return 1e-4 if self.iterative else 2e-6
