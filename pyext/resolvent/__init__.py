"""Fast native PyTorch ops for learned inverse problems in imaging."""


class ConvergenceWarning(UserWarning):
    """A solver stopped before it reached its tolerance."""
