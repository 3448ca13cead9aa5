"""The numbers that decide a training run."""

import math
from dataclasses import dataclass

OPTIMIZERS = ("soap", "adam")
PRECISIONS = ("float32", "bfloat16", "float16")
_DEFAULT_RATES = {"soap": 3e-3, "adam": 1e-3}


@dataclass(frozen=True)
class Settings:
    """The length, batch size, optimiser and schedule of a training run."""

    steps: int = 1000
    batch_size: int = 8
    """Over all processes together."""
    learning_rate: float | None = None
    """The peak; by default 3e-3 for SOAP and 1e-3 for Adam."""
    optimizer: str = "soap"
    weight_decay: float = 0.0
    warmup: float = 0.03
    """The share of the steps over which the rate rises. It then falls linearly to 0."""
    averaging: float = 0.03
    """The weights are averaged over about this share of the steps so far; 0 keeps the last."""
    precision: str = "float32"
    """A 16-bit type runs the loss under autocast."""
    validations: int = 20
    """How many times the run is scored and logged, evenly spaced."""
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least in (("steps", 1), ("batch_size", 1), ("validations", 1), ("seed", 0)):
            if not isinstance(value := getattr(self, name), int) or value < least:
                raise ValueError(f"{name}: expected an integer of at least {least}, got {value}")
        for name, limit in (("weight_decay", math.inf), ("warmup", 1), ("averaging", 1)):
            if not 0 <= (value := getattr(self, name)) < limit:
                raise ValueError(f"{name}: expected a number in [0, {limit}), got {value}")
        for name, choices in (("optimizer", OPTIMIZERS), ("precision", PRECISIONS)):
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name}: expected one of {', '.join(choices)}, got {value!r}")
        if not 0 < self.peak_rate < math.inf:
            raise ValueError(f"learning_rate: expected a number above 0, got {self.peak_rate}")

    @property
    def peak_rate(self) -> float:
        return _DEFAULT_RATES[self.optimizer] if self.learning_rate is None else self.learning_rate

    def schedule(self, step: int) -> float:
        """The share of the peak rate at a step, counted from 0."""
        rising = max(1, round(self.warmup * self.steps))
        return min((step + 1) / rising, (self.steps - step) / (self.steps - rising + 1))

    def validates_after(self, done: int) -> bool:
        return done * self.validations // self.steps > (done - 1) * self.validations // self.steps
