"""What is in each scene, and how it moves.

Lengths are in metres and time is in frames. The world's axes are those of the camera in its first
frame: x right, y down, z forward.
"""

from dataclasses import dataclass, fields

import numpy as np
from scipy.spatial.transform import Rotation

from whatwhere._utils.arrays import FloatArray, IntArray, generator
from whatwhere._utils.errors import require_known

SHAPES = ("sphere", "cube", "cylinder", "cone", "ring", "cross", "pyramid", "dumbbell")
TEXTURES = ("plain", "stripes", "checks", "spots")
N_PROPS = 4
FACTORS = ("shape", "texture", "layout", "motion", "camera")
_RANGE = np.array([0.75, 0.75, 0.5])
"""How far the object goes from the middle of the view before it bounces."""
_MIDDLE = np.array([0.0, 0.0, 2.7])
_SWAY_FRAMES = 12.0


@dataclass(frozen=True)
class Scenes:
    """One object before a camera, in a room with props. Every field's first axis is the scene."""

    shape: IntArray
    """An index into `SHAPES`."""
    orientation: FloatArray
    """(3,) a rotation vector."""
    texture: IntArray
    """An index into `TEXTURES`."""
    colour: FloatArray
    """(3,) from 0 to 1."""
    position: FloatArray
    """(3,) of the object in the first frame."""
    radius: FloatArray
    room: FloatArray
    """(2, 3) two opposite corners."""
    decor: FloatArray
    """(6 + N_PROPS, 4) a colour and a pattern number for each wall and prop."""
    props: FloatArray
    """(N_PROPS, 5) position, radius and shape."""
    velocity: FloatArray
    """(3,) of the object."""
    spin: FloatArray
    """(3,) of the object, as a rotation vector."""
    camera_velocity: FloatArray
    """(3,)"""
    camera_spin: FloatArray
    """(3,)"""

    def __len__(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: slice | IntArray) -> Scenes:
        return Scenes(*(getattr(self, field.name)[index] for field in fields(self)))

    @property
    def direction(self) -> IntArray:
        """The object's first heading in eighths of a turn: 0 right, 2 down, 4 left, 6 up."""
        return (
            np.rint(np.arctan2(self.velocity[:, 1], self.velocity[:, 0]) * 4 / np.pi).astype(int)
            % 8
        )

    def object_poses(self, times: FloatArray) -> FloatArray:
        """(n_scenes, n_times, 4, 4), object to world. It flies straight, and bounces.

        Here and for the camera, `times` is (n_times,) or (n_scenes, n_times).
        """
        free = (self.position - _MIDDLE)[:, None] + self.velocity[:, None] * times[..., None]
        place = _MIDDLE + _RANGE - np.abs((free + _RANGE) % (4 * _RANGE) - 2 * _RANGE)
        start = Rotation.from_rotvec(self.orientation).as_matrix()[:, None]
        return poses(_turned(self.spin, times) @ start, place)

    def camera_poses(self, times: FloatArray) -> FloatArray:
        """(n_scenes, n_times, 4, 4), camera to world. It sets off, and sways back."""
        swayed = _SWAY_FRAMES * np.sin(times / _SWAY_FRAMES)
        return poses(
            _turned(self.camera_spin, swayed), self.camera_velocity[:, None] * swayed[..., None]
        )


def _turned(spin: FloatArray, times: FloatArray) -> FloatArray:
    vectors = spin[:, None] * times[..., None]
    return Rotation.from_rotvec(vectors.reshape(-1, 3)).as_matrix().reshape(*vectors.shape, 3)


def poses(rotation: FloatArray, translation: FloatArray) -> FloatArray:
    matrix = np.zeros((*translation.shape[:-1], 4, 4))
    matrix[..., :3, :3], matrix[..., :3, 3], matrix[..., 3, 3] = rotation, translation, 1
    return matrix


def sample_scenes(n: int, seed: int = 0, **factor_seeds: int) -> Scenes:
    """`n` scenes. The first ones are the same however many are asked for.

    Each of `FACTORS` has its own random stream. ``sample_scenes(8, 0, motion=1)`` differs from
    ``sample_scenes(8, 0)`` in the objects' motion alone. Use `dataclasses.replace` to set a value.
    """
    for factor in factor_seeds:
        require_known("factor", factor, FACTORS)

    def draw(factor: str, name: str, low: object, high: object, *shape: int) -> FloatArray:
        rng = generator(factor_seeds.get(factor, seed), "world", name)
        return rng.uniform(np.asarray(low, float), np.asarray(high, float), (n, *shape))

    room = draw(
        "layout",
        "room",
        [[-3.6, -2.6, -2.5], [2.2, 1.6, 4.6]],
        [[-2.2, -1.7, -1.5], [3.6, 2.2, 7.0]],
        2,
        3,
    )
    # Props stand on the floor along the far wall, clear of the object's path.
    prop_radius = draw("layout", "prop radius", 0.35, 0.6, N_PROPS)
    across = (np.arange(N_PROPS) + draw("layout", "prop x", 0.25, 0.75, N_PROPS)) / N_PROPS
    props = [
        room[:, 0, :1] + across * (room[:, 1, :1] - room[:, 0, :1]),
        room[:, 1, 1:2] - 0.6 * prop_radius,
        room[:, 1, 2:] - 0.6 - draw("layout", "prop z", 0, 0.3, N_PROPS) * (room[:, 1, 2:] - 4.6),
        prop_radius,
        np.floor(draw("layout", "prop shape", 0, 4, N_PROPS)),
    ]
    heading, speed = draw("motion", "heading", 0, 2 * np.pi), draw("motion", "speed", 0.04, 0.09)
    hue = draw("texture", "hue", 0, 2 * np.pi)
    return Scenes(
        shape=draw("shape", "shape", 0, len(SHAPES)).astype(int),
        orientation=draw("layout", "orientation", [0.15, -0.7, -0.3], [0.4, 0.7, 0.3], 3),
        texture=draw("texture", "texture", 0, len(TEXTURES)).astype(int),
        colour=0.6 + 0.4 * np.cos(hue[:, None] - np.arange(3) * 2 * np.pi / 3),
        position=_MIDDLE + draw("layout", "position", -0.5 * _RANGE, 0.5 * _RANGE, 3),
        radius=draw("layout", "radius", 0.75, 0.95),
        room=room,
        decor=draw("layout", "decor", [0.3, 0.3, 0.3, 0], [0.55, 0.55, 0.55, 1000], 6 + N_PROPS, 4),
        props=np.stack(props, axis=-1),
        velocity=np.stack(
            [
                speed * np.cos(heading),
                speed * np.sin(heading),
                draw("motion", "approach", -0.02, 0.02),
            ],
            axis=1,
        ),
        spin=draw("motion", "spin", -0.04, 0.04, 3),
        camera_velocity=draw("camera", "camera velocity", -0.025, 0.025, 3),
        camera_spin=draw("camera", "camera spin", -0.008, 0.008, 3),
    )
