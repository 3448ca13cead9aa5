"""Sparse linear bandits."""

__all__: list[str] = []
