"""Pictures of solids under a camera and a light that wander.

Each shape is ray-traced once into a table of normals. A frame only looks those up and lights them.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from resolvent.change.scenes import COLOURS, RADII, SHAPES, Solid

_ELEVATION = math.radians(50)
_SIN, _COS = math.sin(_ELEVATION), math.cos(_ELEVATION)
# Columns of a view: pan across and down, azimuth, log zoom, the light's azimuth and log strength,
# and its log tint in each channel.
_START_SPREAD = np.array([0.01, 0.01, 0.0, 0.02, 0.6, 0.1, 0.02, 0.02, 0.02])
_STEP = np.array([0.012, 0.012, 0.025, 0.01, 0.15, 0.06, 0.012, 0.012, 0.012])
_LIMIT = np.array([0.07, 0.07, 1e9, 0.08, 1.4, 0.4, 0.1, 0.1, 0.1])
_PERSPECTIVE, _NOISE = 0.3, 0.01
# A table covers this many radii on each side of a solid's centre.
_TABLE_SIDE, _TABLE_REACH, _YAWS = 64, 1.9, 12
_ALBEDOS = {name: 0.08 + 0.85 * np.array(rgb, np.float32) / 255 for name, rgb in COLOURS.items()}


def draw_views(random: np.random.Generator, length: int, wander: float) -> np.ndarray:
    """A random walk (length, 9), reflected where objects would leave the picture or the light."""
    steps = random.standard_normal((length, len(_STEP)))
    steps[0] *= _START_SPREAD
    steps[1:] *= wander * _STEP
    return _LIMIT - np.abs((steps.cumsum(0) + _LIMIT) % (4 * _LIMIT) - 2 * _LIMIT)


def render(
    scenes: Sequence[Sequence[Solid]], views: np.ndarray, side: int, random: np.random.Generator
) -> np.ndarray:
    """One frame for each scene and its view: (T, 3, side, side), float32 in [0, 1]."""
    solids = [solid for scene in scenes for solid in scene]
    frame = np.repeat(np.arange(len(scenes)), [len(scene) for scene in scenes])
    view = views[frame]
    place = np.array([complex(solid.x, solid.y) for solid in solids]) * np.exp(1j * view[:, 2])
    scale = side * np.exp(view[:, 3]) / (1 - _PERSPECTIVE * place.imag)
    radius = scale * [RADII[solid.size] for solid in solids]
    centre = side * (0.5 + view[:, :2]) + (scale * [place.real, _SIN * place.imag]).T
    patch = math.ceil(2 * _TABLE_REACH * radius.max())
    corner = np.rint(centre - patch / 2).astype(int)
    # The offsets of each patch's pixel centres, in radii: (N, 2, patch).
    offsets = ((corner - centre)[..., None] + np.arange(0.5, patch)) / radius[:, None, None]
    glow, passed = _lit(solids, view, offsets.astype(np.float32))

    canvas = _ground(views, side)
    for n in np.argsort(place.imag).tolist():
        left, top = corner[n].tolist()
        down, across = max(-top, 0), max(-left, 0)
        window = canvas[frame[n], :, top + down : top + patch, left + across : left + patch]
        inside = np.s_[..., down : down + window.shape[1], across : across + window.shape[2]]
        window *= passed[n][inside]
        window += glow[n][inside]
    canvas *= np.exp(views[:, 5:6] + views[:, 6:]).astype(np.float32)[..., None, None]
    noise = random.random(canvas.shape, np.float32) - np.float32(0.5)
    canvas += np.float32(_NOISE * math.sqrt(12)) * noise
    return canvas.clip(0, 1, out=canvas)


def _ground(views: np.ndarray, side: int) -> np.ndarray:
    """Grey, and brighter towards the light."""
    ramp, light = np.linspace(-0.06, 0.06, side), views[:, 4, None]
    across = (0.48 + np.sin(light) * ramp).astype(np.float32)
    down = (np.cos(light) * ramp).astype(np.float32)
    return (across[:, None, None] + down[:, None, :, None]).repeat(3, 1)


def _lit(
    solids: Sequence[Solid], view: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The light that each solid sends (N, 3, P, P), and the share it lets by from behind."""
    count, _, patch = offsets.shape
    turns = (np.array([solid.yaw for solid in solids]) + view[:, 2]) / (math.pi / 2)
    sheet = np.array([SHAPES.index(solid.shape) for solid in solids])
    sheet = np.where(sheet == 0, (turns * _YAWS).astype(int) % _YAWS, _YAWS - 1 + sheet)
    cell = ((offsets / _TABLE_REACH + 1) * (_TABLE_SIDE / 2)).astype(int).clip(0, _TABLE_SIDE - 1)
    rows = (sheet[:, None] * _TABLE_SIDE + cell[:, 1]) * _TABLE_SIDE
    surface = _tables().take((rows[:, :, None] + cell[:, 0, None]).reshape(count, -1), axis=0)

    azimuth = view[:, 4]
    light = np.stack([0.7 * np.sin(azimuth), 0.7 * np.cos(azimuth), np.full(count, 0.714)], 1)
    halfway = light + np.array([0, _COS, _SIN])
    halfway /= np.linalg.norm(halfway, axis=1, keepdims=True)
    directions = np.stack([light, halfway], 1).astype(np.float32)
    diffuse, mirror = (directions @ surface[..., :3].mT).clip(0).swapaxes(0, 1)
    cover = surface[..., 3]
    mirror *= mirror
    sheen = np.square(mirror * mirror)
    metal = np.array([solid.material == "metal" for solid in solids], np.float32)[:, None]
    # Metal is dark except where it mirrors the light, and has a white glint.
    body = (0.45 - 0.15 * metal) + (0.6 - 0.35 * metal) * diffuse + 0.7 * metal * sheen
    glint = 0.6 * metal * np.square(sheen * sheen)
    albedo = np.array([_ALBEDOS[solid.colour] for solid in solids])[..., None]
    glow = albedo * (body * cover)[:, None] + (glint * cover)[:, None]

    foot = np.stack([-0.7 * light[:, 0], 0.55 - 0.5 * light[:, 1]], 1).astype(np.float32)
    across, down = np.exp(-np.square(np.square(offsets - foot[..., None]))).swapaxes(0, 1)
    passed = (1 - 0.45 * down[:, :, None] * across[:, None]) * (1 - cover).reshape(-1, patch, patch)
    return glow.reshape(count, 3, patch, patch), passed


@functools.cache
def _tables() -> np.ndarray:
    """Normals and coverage of the cube at each yaw, the sphere and the cylinder, as rows of 4."""
    from scipy.ndimage import gaussian_filter

    line = ((np.arange(_TABLE_SIDE) + 0.5) / _TABLE_SIDE * 2 - 1) * _TABLE_REACH
    ray = -np.array([0, _COS, _SIN])
    start = line[:, None, None] * np.array([0, _SIN, -_COS]) + line[:, None] * [1, 0, 0] - 3 * ray

    def prism(sides: int, yaw: float, apothem: float, height: float) -> np.ndarray:
        angles = yaw + np.arange(sides) * math.tau / sides
        walls = np.stack([np.cos(angles), np.sin(angles), 0 * angles], 1)
        faces = np.concatenate([walls, [[0, 0, 1], [0, 0, -1]]])
        slopes = faces @ ray
        times = (np.array([apothem] * sides + [height] * 2) - start @ faces.T) / slopes
        entries = np.where(slopes < 0, times, -np.inf)
        hit = entries.max(2) < np.where(slopes > 0, times, np.inf).min(2)
        return np.dstack([faces[entries.argmax(2)], np.ones_like(hit)]) * hit[..., None]

    depth = 1 - line[:, None] ** 2 - line**2
    ball = start + (3 - np.sqrt(depth.clip(0)))[..., None] * ray
    sheets = [prism(4, (n + 0.5) / _YAWS * math.pi / 2, 0.8, 0.8) for n in range(_YAWS)]
    sheets.append(np.dstack([ball, np.ones_like(depth)]) * (depth > 0)[..., None])
    sheets.append(prism(48, 0.01, 0.8, 1.05))
    # The blur stands in for a pixel's area. Normals spread outwards with the coverage.
    tables = gaussian_filter(np.stack(sheets), (0, 1.3, 1.3, 0))
    tables[..., :3] /= np.linalg.norm(tables[..., :3], axis=3, keepdims=True).clip(1e-9)
    return tables.reshape(-1, 4).astype(np.float32)
