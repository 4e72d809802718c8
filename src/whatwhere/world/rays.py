"""The compiled ray caster, which draws one frame.

Points and directions are three numbers, never arrays: these loops allocate nothing. The order of
their arithmetic fixes every pixel of the world that runs are trained on, so it must not change.
"""

import math

from whatwhere._utils.arrays import FloatArray, IntArray, Pixels
from whatwhere.world.scenes import N_PROPS, N_WALLS
from whatwhere.world.surfaces import compiled, distance, mottle, pattern

OBJECT = N_WALLS + N_PROPS
"""The main object's number in `Rendering.surface`. Walls are 0 to 5, and props follow."""
_TOUCHING = 1e-4
"""A ray that comes this near a surface has hit it, in radii of the body."""
_MAX_STEPS = 96
_LIGHT = (-0.45, -0.7, -0.555)
"""The direction toward the light, in the world."""
_SUBPIXELS = ((-0.375, -0.125), (0.125, -0.375), (0.375, 0.125), (-0.125, 0.375))

type Vector = tuple[float, float, float]
type View = tuple[FloatArray, float, FloatArray, FloatArray, FloatArray, IntArray, FloatArray]
"""One camera in one scene at one moment. The bodies are the props, and last the object.

camera : (4, 4), camera to world
focal : in pixels
room : (2, 3), two opposite corners
bodies : (n_bodies, 4, 4), body to world
radii, shapes : (n_bodies,)
materials : (N_WALLS + n_bodies, 4), red, green, blue and the number of a pattern
"""


@compiled
def draw_frame(view: View, colour: Pixels, depth: FloatArray, surface: IntArray) -> None:
    """Fill `colour` (size, size, 3), and `depth` and `surface` (size, size)."""
    size = len(depth)
    middle = (size - 1) / 2
    for row in range(size):
        for column in range(size):
            z, hit, red, green, blue = _cast(view, column - middle, row - middle)
            depth[row, column] = z
            surface[row, column] = hit
            colour[row, column, 0] = red
            colour[row, column, 1] = green
            colour[row, column, 2] = blue
    # Anti-alias the object's outline, or slow motion would come in jumps.
    for row in range(size):
        for column in range(size):
            if not _is_on_outline(surface, row, column):
                continue
            red = green = blue = 0.0
            for du, dv in _SUBPIXELS:
                _, _, r, g, b = _cast(view, column - middle + du, row - middle + dv)
                red += r / 4
                green += g / 4
                blue += b / 4
            colour[row, column, 0] = red
            colour[row, column, 1] = green
            colour[row, column, 2] = blue


@compiled
def _is_on_outline(surface: IntArray, row: int, column: int) -> bool:
    """Whether some, but not all, of a pixel and its four neighbours show the object."""
    last = len(surface) - 1
    shown = (
        surface[row, column],
        surface[max(row - 1, 0), column],
        surface[min(row + 1, last), column],
        surface[row, max(column - 1, 0)],
        surface[row, min(column + 1, last)],
    )
    return max(shown) == OBJECT and min(shown) != OBJECT


@compiled
def _cast(view: View, u: float, v: float) -> tuple[float, int, float, float, float]:
    """The depth, surface, red, green and blue at (u, v) pixels from the middle of the image."""
    camera, focal, room, bodies, radii, shapes, materials = view
    length = math.sqrt(u * u + v * v + focal * focal)
    origin = (camera[0, 3], camera[1, 3], camera[2, 3])
    ray = (
        (camera[0, 0] * u + camera[0, 1] * v + camera[0, 2] * focal) / length,
        (camera[1, 0] * u + camera[1, 1] * v + camera[1, 2] * focal) / length,
        (camera[2, 0] * u + camera[2, 1] * v + camera[2, 2] * focal) / length,
    )

    # The nearest hit so far: its distance, its surface, its lighting, and its point on a body.
    to_hit = 1e9
    hit = 0
    lighting = 0.0
    x, y, z = origin
    for axis in range(3):
        side = 1 if ray[axis] > 0 else 0
        to_wall = abs(room[side, axis] - origin[axis]) / max(abs(ray[axis]), 1e-12)
        if to_wall < to_hit:
            to_hit = to_wall
            hit = 2 * axis + side
            lighting = _LIGHT[axis] * (1 - 2 * side)

    for body in range(len(radii)):
        # March only along the chord that the ray cuts from the body's bounding sphere.
        radius = radii[body]
        ox = origin[0] - bodies[body, 0, 3]
        oy = origin[1] - bodies[body, 1, 3]
        oz = origin[2] - bodies[body, 2, 3]
        to_chord = -(ox * ray[0] + oy * ray[1] + oz * ray[2])
        half_chord_squared = radius * radius - (ox * ox + oy * oy + oz * oz - to_chord * to_chord)
        if half_chord_squared <= 0:
            continue
        start = _to_body_axes(bodies, body, ox / radius, oy / radius, oz / radius)
        direction = _to_body_axes(bodies, body, *ray)
        near = max(to_chord - math.sqrt(half_chord_squared), 0.0)
        far = min(to_chord + math.sqrt(half_chord_squared), to_hit)
        t = _march(shapes[body], start, direction, near / radius, far / radius)
        if t >= 0:
            to_hit = t * radius
            hit = N_WALLS + body
            x, y, z = _along(start, direction, t)
            lighting = _lighting(shapes[body], x, y, z, _to_body_axes(bodies, body, *_LIGHT))

    # Light does not depend on the viewer, so a point has one colour in every view.
    pattern_number = materials[hit, 3]
    if hit == OBJECT:
        red = green = blue = 255 * (0.62 + 0.38 * lighting) * pattern(int(pattern_number), x, y, z)
    else:
        x, y, z = _along(origin, ray, to_hit)
        blotch = mottle(pattern_number, x, y, z)
        tint = mottle(pattern_number, z, x, y)
        green = 255 * (0.75 + 0.25 * lighting) * (1 + 0.3 * blotch)
        red = green * (1 + 0.15 * tint)
        blue = green * (1 - 0.15 * tint)
    return (
        to_hit * focal / length,
        hit,
        min(red * materials[hit, 0], 255.0),
        min(green * materials[hit, 1], 255.0),
        min(blue * materials[hit, 2], 255.0),
    )


@compiled
def _along(start: Vector, direction: Vector, t: float) -> Vector:
    return start[0] + t * direction[0], start[1] + t * direction[1], start[2] + t * direction[2]


@compiled
def _to_body_axes(bodies: FloatArray, body: int, x: float, y: float, z: float) -> Vector:
    """Rotate a vector from the world's axes to a body's."""
    return (
        bodies[body, 0, 0] * x + bodies[body, 1, 0] * y + bodies[body, 2, 0] * z,
        bodies[body, 0, 1] * x + bodies[body, 1, 1] * y + bodies[body, 2, 1] * z,
        bodies[body, 0, 2] * x + bodies[body, 1, 2] * y + bodies[body, 2, 2] * z,
    )


@compiled
def _march(shape: int, start: Vector, direction: Vector, t: float, far: float) -> float:
    """Sphere tracing from `t` to `far`: how far along the ray the surface is, or -1."""
    for _ in range(_MAX_STEPS):
        if t > far:
            break
        x, y, z = _along(start, direction, t)
        step = distance(shape, x, y, z)
        if step < _TOUCHING:
            return t
        t += step
    return -1.0


@compiled
def _lighting(shape: int, x: float, y: float, z: float, light: Vector) -> float:
    """The cosine between the surface's normal and the light, by a finite difference."""
    step = 1e-3
    moved = distance(shape, x + step * light[0], y + step * light[1], z + step * light[2])
    return (moved - distance(shape, x, y, z)) / step
