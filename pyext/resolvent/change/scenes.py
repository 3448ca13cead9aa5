"""Solids on a plane, the five ways in which they change, and the sentences that say so."""

import itertools
import math
from random import Random
from typing import NamedTuple

KINDS = ("colour", "material", "add", "drop", "move")
# Lengths are shares of the image's side.
RADII = {"small": 0.058, "large": 0.088}
COLOURS = {
    "grey": (87, 87, 87),
    "red": (173, 35, 35),
    "blue": (42, 75, 215),
    "green": (29, 105, 20),
    "brown": (129, 74, 25),
    "purple": (129, 38, 192),
    "cyan": (41, 208, 208),
    "yellow": (255, 238, 51),
}
MATERIALS = ("rubber", "metal")
SHAPES = ("cube", "sphere", "cylinder")
STAGE_RADIUS = 0.37

_LOOKS = tuple(itertools.product(RADII, COLOURS, MATERIALS, SHAPES))
_FEWEST, _MOST = 4, 7
_GAP, _SHORTEST_MOVE = 0.03, 0.2
_TRIES = 30
_BECAME = ("the {} became {}", "the {} turned {}", "the {} changed to {}")
_TEMPLATES = {
    "colour": _BECAME,
    "material": _BECAME,
    "add": ("the {} appeared", "the {} has been added", "the {} is new"),
    "drop": ("the {} disappeared", "the {} is missing", "the {} is gone"),
    "move": ("the {} moved", "the {} changed its location", "the {} is somewhere else"),
}


class Solid(NamedTuple):
    size: str
    colour: str
    material: str
    shape: str
    x: float
    y: float
    yaw: float

    @property
    def name(self) -> str:
        return " ".join((self.size, self.colour, self.material, self.shape))


class Event(NamedTuple):
    """What changed in a synthetic stream."""

    kind: str
    """One of colour, material, add, drop and move."""
    object: str
    """Its size, colour, material and shape, before any change. No other object has all four."""
    result: str = ""
    """The new colour or material."""

    @property
    def captions(self) -> tuple[str, ...]:
        return tuple(text.format(self.object, self.result) for text in _TEMPLATES[self.kind])

    @classmethod
    def parse(cls, caption: str) -> "Event | None":
        """The event that a caption states, or None if it follows no template."""
        words = caption.split()
        if tuple(words[1:5]) not in _LOOKS:
            return None
        results = {"colour": tuple(COLOURS), "material": MATERIALS}
        events = (
            cls(kind, " ".join(words[1:5]), result)
            for kind in KINDS
            for result in results.get(kind, ("",))
        )
        return next((event for event in events if " ".join(words) in event.captions), None)


def draw_scenes(random: Random) -> tuple[list[Solid], list[Solid], Event]:
    """The solids before and after a change, whose kind is uniform over `KINDS`."""
    kind, count = random.choice(KINDS), random.randint(_FEWEST, _MOST)
    while True:
        if scenes := _attempt(random, kind, count):
            return scenes


def _attempt(
    random: Random, kind: str, count: int
) -> tuple[list[Solid], list[Solid], Event] | None:
    solids: list[Solid] = []
    for look in random.sample(_LOOKS, count):
        if (solid := _placed(random, Solid(*look, 0, 0, 0), solids)) is None:
            return None
        solids.append(solid)
    # The first to be placed lies anywhere, while later ones are pushed outwards.
    subject = solids.pop(random.randrange(count))
    whole = [*solids, subject]
    if kind in ("add", "drop"):
        before, after = (solids, whole) if kind == "add" else (whole, solids)
        return before, after, Event(kind, subject.name)
    if kind == "move":
        moved = _placed(random, subject, solids)
        if moved is None or _distance(moved, subject) < _SHORTEST_MOVE:
            return None
        return whole, [*solids, moved], Event(kind, subject.name)
    choices = COLOURS if kind == "colour" else MATERIALS
    result = random.choice([value for value in choices if value != getattr(subject, kind)])
    altered = subject._replace(**{kind: result})  # type: ignore[arg-type]
    return whole, [*solids, altered], Event(kind, subject.name, result)


def _placed(random: Random, solid: Solid, others: list[Solid]) -> Solid | None:
    for _ in range(_TRIES):
        reach, angle = STAGE_RADIUS * math.sqrt(random.random()), random.uniform(0, math.tau)
        x, y, room = reach * math.cos(angle), reach * math.sin(angle), RADII[solid.size] + _GAP
        if all(math.hypot(x - o.x, y - o.y) > room + RADII[o.size] for o in others):
            return solid._replace(x=x, y=y, yaw=random.uniform(0, math.tau))
    return None


def _distance(first: Solid, second: Solid) -> float:
    return math.hypot(first.x - second.x, first.y - second.y)
