"""The baseline that uses the operator only once."""

from torch import Tensor

from resolvent.methods.arguments import Configured, Net, apply_net, check_net
from resolvent.methods.problem import Problem, check_measurements
from resolvent.operators import LinearOperator, Radon
from resolvent.solvers.implicit import full_precision


class Postprocessor(Configured):
    """net(x) for x = Aᴴy / |A|², called as model(y, A): a residual U-Net or autoencoder.

    `residual` gives x + net(x), for a network with no skip connection of its own. `start="fbp"`
    begins from the filtered back-projection of a `Radon`.
    """

    arguments = ("net", "residual", "start")

    def __init__(self, net: Net, *, residual: bool = False, start: str = "adjoint") -> None:
        super().__init__()
        if start not in ("adjoint", "fbp"):
            raise ValueError(f"start: expected 'adjoint' or 'fbp', got {start!r}")
        self.net, self.residual, self.start = check_net("net", net), residual, start

    def forward(self, y: Tensor, A: LinearOperator) -> Tensor:
        check_measurements(y, A)
        if self.start == "adjoint":
            x = Problem(y, A).first_image()
        elif isinstance(A, Radon):
            with full_precision(y):
                x = A.fbp(y)
        else:
            raise TypeError(f"A: expected a Radon for start='fbp', got {type(A).__name__}")
        result = apply_net(self.net, x)
        return x + result if self.residual else result
