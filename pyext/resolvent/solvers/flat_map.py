"""A user's map of tensors, as one repeatable map of real (B, N) vectors."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from resolvent._acceleration import as_reals, from_reals
from resolvent._checks import check_data, check_like, real_dtype, working_dtype

State = Tensor | tuple[Tensor, ...]


class WiderState(Exception):
    """f is complex, or more precise than the state: the solve has to begin again from `start`."""

    def __init__(self, start: State) -> None:
        self.start = start


class FlatMap:
    """Every call of f draws the same random numbers, so dropout keeps one mask for a solve."""

    def __init__(self, f: Callable[[Any], Any], x0: State) -> None:
        if not callable(f):
            raise TypeError(f"f: expected a callable, got {type(f).__name__}")
        self.f, self.is_tuple = f, isinstance(x0, tuple | list)
        parts = tuple(x0) if isinstance(x0, tuple | list) else (x0,)
        if not parts:
            raise ValueError("x0: expected at least one tensor, got an empty tuple")
        for index, part in enumerate(parts):
            name = self._name("x0", index)
            check_data(name, part, parts[0].device if index else None)
            if part.ndim == 0:
                raise ValueError(f"{name}: expected a batch axis, got shape ()")
            if len(part) != len(parts[0]):
                raise ValueError(f"{name}: expected {len(parts[0])} batch items, got {len(part)}")
        self.parts = [part.detach().to(working_dtype(part)) for part in parts]
        self.dtype = real_dtype(working_dtype(*parts))
        self.rewind_random = _random_rewinder(parts[0].device)

    def start(self) -> Tensor:
        return self._pack(self.parts)

    def unpack(self, flat: Tensor) -> State:
        if not self.is_tuple:
            return from_reals(flat, self.parts[0].shape, self.parts[0].dtype)
        sizes = [part.shape[1:].numel() * (1 + part.is_complex()) for part in self.parts]
        # A copy, since a complex view cannot begin at an odd offset.
        return tuple(
            from_reals(piece.clone(memory_format=torch.contiguous_format), part.shape, part.dtype)
            for piece, part in zip(flat.split(sizes, 1), self.parts, strict=True)
        )

    def __call__(self, flat: Tensor) -> Tensor:
        self.rewind_random()
        result = self.f(self.unpack(flat))
        images = result if self.is_tuple else (result,)
        if not isinstance(images, tuple | list):
            raise TypeError(f"f(x): expected a tuple like x0, got {type(result).__name__}")
        if len(images) != len(self.parts):
            raise ValueError(f"f(x): expected {len(self.parts)} tensors, got {len(images)}")
        pairs = list(zip(images, self.parts, strict=True))
        for index, (image, part) in enumerate(pairs):
            check_like(self._name("f(x)", index), image, part)
        if any(working_dtype(image, part) != part.dtype for image, part in pairs):
            wider = tuple(part.to(working_dtype(image, part)) for image, part in pairs)
            raise WiderState(wider if self.is_tuple else wider[0])
        return self._pack([image.to(part.dtype) for image, part in pairs])

    def _pack(self, parts: list[Tensor]) -> Tensor:
        reals = [as_reals(part, 1).to(self.dtype) for part in parts]
        return torch.cat(reals, 1) if self.is_tuple else reals[0]

    def _name(self, name: str, index: int) -> str:
        return f"{name}[{index}]" if self.is_tuple else name


def _random_rewinder(device: torch.device) -> Callable[[], None]:
    """Sets the global generators of the CPU and of `device` back to where they are now."""
    cpu_state = torch.get_rng_state()
    # CUDA lets no generator be read or set while it captures a graph.
    if device.type == "cpu" or (device.type == "cuda" and torch.cuda.is_current_stream_capturing()):
        return lambda: torch.set_rng_state(cpu_state)
    module = torch.get_device_module(device)
    state = module.get_rng_state(device)

    def rewind() -> None:
        torch.set_rng_state(cpu_state)
        module.set_rng_state(state, device)

    return rewind
