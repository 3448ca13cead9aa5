"""Everything that an object has learned, as named arrays."""

import numpy as np

from resolvent.bandits.arrays import Array

Shape = tuple[int | None, ...]


class Stateful:
    def state(self) -> dict[str, Array]:
        raise NotImplementedError

    def restore(self, state: dict[str, Array]) -> None:
        """Fill a new object from `state()` of one with the same settings."""
        raise NotImplementedError

    def _gather(self, *names: str) -> dict[str, Array]:
        return {name.lstrip("_"): np.asarray(getattr(self, name)) for name in names}

    def _scatter(self, state: dict[str, Array], **shapes: Shape) -> None:
        """Set attributes, which keep their types. None in a shape is any length."""
        for name, shape in shapes.items():
            dtype = np.asarray(getattr(self, name)).dtype
            array = self._stored(state, name.lstrip("_"), shape).astype(dtype, casting="equiv")
            setattr(self, name, array if shape else array.item())

    @staticmethod
    def _stored(state: dict[str, Array], name: str, shape: Shape) -> Array:
        array = state[name]
        sizes = zip(shape, array.shape, strict=False)
        if array.ndim != len(shape) or any(want not in (None, got) for want, got in sizes):
            raise ValueError(f"{name}: expected shape {shape}, got {array.shape}")
        return array
