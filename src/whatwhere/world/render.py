"""Casting rays into scenes."""

import math
from dataclasses import dataclass

import numpy as np

from whatwhere._utils.arrays import FloatArray, IntArray, Pixels
from whatwhere._utils.parallel import thread_spans
from whatwhere.world.scenes import N_PROPS, Scenes, poses
from whatwhere.world.surfaces import compiled, distance, mottle, pattern

FIELD_OF_VIEW = 60.0
"""Degrees."""
OBJECT = 6 + N_PROPS
"""The main object's number in `Rendering.surface`. Walls are 0 to 5, and props follow."""
_TOUCH, _MAX_STEPS = 1e-4, 96
_LIGHT = (-0.45, -0.7, -0.555)


@dataclass(frozen=True)
class Rendering:
    """The first axes are (n_scenes, n_frames)."""

    colour: Pixels
    """(size, size, 3)"""
    depth: FloatArray
    """(size, size): metres along the camera's z, through the middle of each pixel."""
    surface: IntArray
    """(size, size): what each pixel shows."""
    poses: FloatArray
    """(4, 4), camera to world."""
    intrinsics: FloatArray
    """(3, 3) for all frames; the middle of the first pixel is (0, 0)."""


def render(
    scenes: Scenes,
    n_frames: int = 1,
    size: int = 64,
    *,
    cameras: FloatArray | None = None,
    start: FloatArray | float = 0.0,
) -> Rendering:
    """A clip of each scene; or, from `cameras` (n_scenes, n_views, 4, 4), its first moment.

    `start` is the time of that first moment in frames, for all scenes or for each.
    """
    steps = np.arange(n_frames, dtype=float) if cameras is None else np.zeros(cameras.shape[1])
    times = np.reshape(start, (-1, 1)) + steps
    cameras = (
        scenes.camera_poses(times) if cameras is None else np.ascontiguousarray(cameras, float)
    )
    shape = (len(scenes), len(steps))
    props = np.broadcast_to(
        poses(np.eye(3), scenes.props[..., :3])[:, None], (*shape, N_PROPS, 4, 4)
    )
    bodies = np.concatenate([props, scenes.object_poses(times)[:, :, None]], axis=2)
    radii = np.column_stack([scenes.props[..., 3], scenes.radius])
    shapes = np.column_stack([scenes.props[..., 4], scenes.shape]).astype(np.int64)
    looks = np.concatenate(
        [scenes.decor, np.column_stack([scenes.colour, scenes.texture])[:, None]], axis=1
    )
    room, focal = (
        np.ascontiguousarray(scenes.room, float),
        size / 2 / math.tan(math.radians(FIELD_OF_VIEW / 2)),
    )
    colour = np.empty((*shape, size, size, 3), np.uint8)
    depth, surface = np.empty(colour.shape[:-1], np.float32), np.empty(colour.shape[:-1], np.uint8)

    def fill(part: slice) -> None:
        for index in range(part.start, part.stop):
            at = divmod(index, len(steps))
            view = (
                cameras[at],
                focal,
                room[at[0]],
                bodies[at],
                radii[at[0]],
                shapes[at[0]],
                looks[at[0]],
            )
            _draw(view, colour[at], depth[at], surface[at])

    thread_spans(fill, math.prod(shape))
    middle = (size - 1) / 2
    return Rendering(
        colour,
        depth,
        surface,
        cameras,
        np.array([[focal, 0, middle], [0, focal, middle], [0, 0, 1]]),
    )


@compiled
def _draw(view: tuple, colour: Pixels, depth: FloatArray, surface: IntArray) -> None:
    size = len(depth)
    middle = (size - 1) / 2
    for row in range(size):
        for column in range(size):
            depth[row, column], surface[row, column], r, g, b = _cast(
                view, column - middle, row - middle
            )
            colour[row, column, 0], colour[row, column, 1], colour[row, column, 2] = r, g, b
    # Four rays for each pixel on the object's outline, or slow motion would come in jumps.
    for row in range(size):
        for column in range(size):
            up, down = surface[max(row - 1, 0), column], surface[min(row + 1, size - 1), column]
            left, right = surface[row, max(column - 1, 0)], surface[row, min(column + 1, size - 1)]
            near = (surface[row, column], up, down, left, right)
            if max(near) != OBJECT or min(near) == OBJECT:
                continue
            red = green = blue = 0.0
            for du, dv in ((-0.375, -0.125), (0.125, -0.375), (0.375, 0.125), (-0.125, 0.375)):
                _, _, r, g, b = _cast(view, column - middle + du, row - middle + dv)
                red, green, blue = red + r / 4, green + g / 4, blue + b / 4
            colour[row, column, 0], colour[row, column, 1], colour[row, column, 2] = (
                red,
                green,
                blue,
            )


@compiled
def _turn_back(
    pose: FloatArray, body: int, x: float, y: float, z: float
) -> tuple[float, float, float]:
    return (
        pose[body, 0, 0] * x + pose[body, 1, 0] * y + pose[body, 2, 0] * z,
        pose[body, 0, 1] * x + pose[body, 1, 1] * y + pose[body, 2, 1] * z,
        pose[body, 0, 2] * x + pose[body, 1, 2] * y + pose[body, 2, 2] * z,
    )


@compiled
def _cast(view: tuple, u: float, v: float) -> tuple[float, int, float, float, float]:
    """The depth, surface and colour at (u, v) pixels from the middle of the image."""
    camera, focal, room, bodies, radii, shapes, looks = view
    length = math.sqrt(u * u + v * v + focal * focal)
    origin = (camera[0, 3], camera[1, 3], camera[2, 3])
    ray = (
        (camera[0, 0] * u + camera[0, 1] * v + camera[0, 2] * focal) / length,
        (camera[1, 0] * u + camera[1, 1] * v + camera[1, 2] * focal) / length,
        (camera[2, 0] * u + camera[2, 1] * v + camera[2, 2] * focal) / length,
    )
    reach, hit, lit, (x, y, z) = 1e9, 0, 0.0, origin
    for axis in range(3):
        side = 1 if ray[axis] > 0 else 0
        wall = abs(room[side, axis] - origin[axis]) / max(abs(ray[axis]), 1e-12)
        if wall < reach:
            reach, hit, lit = wall, 2 * axis + side, _LIGHT[axis] * (1 - 2 * side)
    for body in range(len(radii)):
        radius = radii[body]
        ox, oy, oz = (
            origin[0] - bodies[body, 0, 3],
            origin[1] - bodies[body, 1, 3],
            origin[2] - bodies[body, 2, 3],
        )
        nearest = -(ox * ray[0] + oy * ray[1] + oz * ray[2])
        inside = radius * radius - (ox * ox + oy * oy + oz * oz - nearest * nearest)
        if inside <= 0:
            continue
        start = _turn_back(bodies, body, ox / radius, oy / radius, oz / radius)
        along = _turn_back(bodies, body, *ray)
        near, far = max(nearest - math.sqrt(inside), 0.0), min(nearest + math.sqrt(inside), reach)
        t = _march(shapes[body], start, along, near / radius, far / radius)
        if t >= 0:
            reach, hit = t * radius, 6 + body
            x, y, z = start[0] + t * along[0], start[1] + t * along[1], start[2] + t * along[2]
            lit = _facing(shapes[body], x, y, z, _turn_back(bodies, body, *_LIGHT))
    # Light does not depend on the viewer, so a point has one colour in every view.
    if hit == OBJECT:
        red = green = blue = 255 * (0.62 + 0.38 * lit) * pattern(int(looks[hit, 3]), x, y, z)
    else:
        x, y, z = origin[0] + reach * ray[0], origin[1] + reach * ray[1], origin[2] + reach * ray[2]
        blotch, tint = mottle(looks[hit, 3], x, y, z), mottle(looks[hit, 3], z, x, y)
        green = 255 * (0.75 + 0.25 * lit) * (1 + 0.3 * blotch)
        red, blue = green * (1 + 0.15 * tint), green * (1 - 0.15 * tint)
    return (
        reach * focal / length,
        hit,
        min(red * looks[hit, 0], 255.0),
        min(green * looks[hit, 1], 255.0),
        min(blue * looks[hit, 2], 255.0),
    )


@compiled
def _march(shape: int, start: tuple, along: tuple, t: float, far: float) -> float:
    """How far along the ray the surface is, or -1."""
    for _ in range(_MAX_STEPS):
        if t > far:
            break
        step = distance(
            shape, start[0] + t * along[0], start[1] + t * along[1], start[2] + t * along[2]
        )
        if step < _TOUCH:
            return t
        t += step
    return -1.0


@compiled
def _facing(shape: int, x: float, y: float, z: float, light: tuple) -> float:
    """The cosine between the surface's normal and the light."""
    step = 1e-3
    moved = distance(shape, x + step * light[0], y + step * light[1], z + step * light[2])
    return (moved - distance(shape, x, y, z)) / step
