"""What is in each scene, and how it moves.

Lengths are in metres and time is in frames. The world's axes are those of the camera in its first
frame: x right, y down, z forward.
"""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from whatwhere._utils.arrays import FloatArray, IntArray, generator
from whatwhere._utils.errors import require_known

SHAPES = ("sphere", "cube", "cylinder", "cone", "ring", "cross", "pyramid", "dumbbell")
TEXTURES = ("plain", "stripes", "checks", "spots")
FACTORS = ("shape", "texture", "layout", "motion", "camera")
N_WALLS = 6
"""With the floor and the ceiling."""
N_PROPS = 4
_MIDDLE = np.array([0.0, 0.0, 2.7])
"""The middle of the box that the object flies in."""
_RANGE = np.array([0.75, 0.75, 0.5])
"""How far the object goes from that middle before it bounces."""
_NEAREST_BACK_WALL = 4.6
_SWAY_FRAMES = 12.0
"""The camera sways as the sine of the time over this."""


@dataclass(frozen=True)
class Scenes:
    """Scenes of one object before a camera, in a room with props. `sample_scenes` makes them.

    Lengths are in metres, angles in radians and time in frames; x is right, y down and z forward.

    Attributes
    ----------
    shape : (n_scenes,)
        An index into `SHAPES`.
    orientation : (n_scenes, 3)
        The object's in the first frame, as a rotation vector.
    texture : (n_scenes,)
        An index into `TEXTURES`.
    colour : (n_scenes, 3)
        The object's red, green and blue, from 0 to 1.
    position : (n_scenes, 3)
        The object's in the first frame.
    radius : (n_scenes,)
        Of a sphere that holds the object.
    room : (n_scenes, 2, 3)
        Two opposite corners.
    decor : (n_scenes, 10, 4)
        A colour and the number of a pattern, for each of six walls and four props.
    props : (n_scenes, 4, 5)
        Each prop's position, radius and shape.
    velocity, spin : (n_scenes, 3)
        The object's; the spin is a rotation vector.
    camera_velocity, camera_spin : (n_scenes, 3)
        The camera's in the first frame.

    Examples
    --------
    >>> import whatwhere as ww
    >>> scenes = ww.world.sample_scenes(10)
    >>> scenes[:3].velocity.shape
    (3, 3)
    """

    shape: IntArray
    orientation: FloatArray
    texture: IntArray
    colour: FloatArray
    position: FloatArray
    radius: FloatArray
    room: FloatArray
    decor: FloatArray
    props: FloatArray
    velocity: FloatArray
    spin: FloatArray
    camera_velocity: FloatArray
    camera_spin: FloatArray

    def __len__(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: slice | IntArray) -> Scenes:
        return Scenes(*(getattr(self, field.name)[index] for field in fields(self)))

    @property
    def direction(self) -> IntArray:
        """The object's first heading in eighths of a turn: 0 right, 2 down, 4 left, 6 up."""
        heading = np.arctan2(self.velocity[:, 1], self.velocity[:, 0])
        return np.rint(heading * 4 / np.pi).astype(int) % 8

    def object_poses(self, times: FloatArray) -> FloatArray:
        """Compute where the object is. It flies straight, and bounces inside a box.

        Parameters
        ----------
        times : (n_times,) or (n_scenes, n_times)
            In frames, from 0.

        Returns
        -------
        (n_scenes, n_times, 4, 4)
            Object to world.

        Examples
        --------
        >>> import numpy as np
        >>> import whatwhere as ww
        >>> ww.world.sample_scenes(2).object_poses(np.arange(5.0)).shape
        (2, 5, 4, 4)
        """
        travelled = self.velocity[:, None] * times[..., None]
        unbounded = (self.position - _MIDDLE)[:, None] + travelled
        # A triangle wave folds the straight path into the box.
        folded = np.abs((unbounded + _RANGE) % (4 * _RANGE) - 2 * _RANGE)
        position = _MIDDLE + _RANGE - folded
        first_rotation = Rotation.from_rotvec(self.orientation).as_matrix()[:, None]
        return poses(_rotations(self.spin, times) @ first_rotation, position)

    def camera_poses(self, times: FloatArray) -> FloatArray:
        """Compute where the camera is. It sets off at its velocity, and sways back.

        Parameters
        ----------
        times : (n_times,) or (n_scenes, n_times)
            In frames, from 0.

        Returns
        -------
        (n_scenes, n_times, 4, 4)
            Camera to world.

        Examples
        --------
        >>> import numpy as np
        >>> import whatwhere as ww
        >>> first = ww.world.sample_scenes(1).camera_poses(np.zeros(1))
        >>> np.allclose(first, np.eye(4))
        True
        """
        sway = _SWAY_FRAMES * np.sin(times / _SWAY_FRAMES)
        position = self.camera_velocity[:, None] * sway[..., None]
        return poses(_rotations(self.camera_spin, sway), position)


def _rotations(spin: FloatArray, times: FloatArray) -> FloatArray:
    """(n_scenes, n_times, 3, 3): the rotation that each (n_scenes, 3) spin has made by each time."""
    vectors = spin[:, None] * times[..., None]
    matrices = Rotation.from_rotvec(vectors.reshape(-1, 3)).as_matrix()
    return matrices.reshape(*vectors.shape, 3)


def poses(rotation: FloatArray, translation: FloatArray) -> FloatArray:
    """(..., 4, 4) rigid motions, from (..., 3, 3) rotations and (..., 3) translations."""
    matrix = np.zeros((*translation.shape[:-1], 4, 4))
    matrix[..., :3, :3] = rotation
    matrix[..., :3, 3] = translation
    matrix[..., 3, 3] = 1
    return matrix


def sample_scenes(n: int, seed: int = 0, **factor_seeds: int) -> Scenes:
    """Draw random scenes. The first ones are the same however many are asked for.

    Parameters
    ----------
    n
        How many scenes.
    seed
        Of every factor that is given no seed in `factor_seeds`.
    factor_seeds
        A seed for shape, texture, layout, motion or camera, which changes that factor alone.

    Returns
    -------
    Scenes
        Use `dataclasses.replace` to set a value.

    Examples
    --------
    >>> import whatwhere as ww
    >>> scenes = ww.world.sample_scenes(8, seed=0)
    >>> moved = ww.world.sample_scenes(8, seed=0, motion=1)
    >>> bool((scenes.shape == moved.shape).all()), bool((scenes.velocity == moved.velocity).any())
    (True, False)
    """
    for factor in factor_seeds:
        require_known("factor", factor, FACTORS)

    def uniform(factor: str, name: str, low: ArrayLike, high: ArrayLike, *shape: int) -> FloatArray:
        """(n, *shape), from the random stream called `name`."""
        rng = generator(factor_seeds.get(factor, seed), "world", name)
        return rng.uniform(np.asarray(low, float), np.asarray(high, float), (n, *shape))

    lowest_corners = [[-3.6, -2.6, -2.5], [2.2, 1.6, _NEAREST_BACK_WALL]]
    highest_corners = [[-2.2, -1.7, -1.5], [3.6, 2.2, 7.0]]
    room = uniform("layout", "room", lowest_corners, highest_corners, 2, 3)
    left_wall = room[:, 0, :1]
    right_wall = room[:, 1, :1]
    floor = room[:, 1, 1:2]
    back_wall = room[:, 1, 2:]

    # Props stand on the floor along the back wall, clear of the object's path.
    prop_radius = uniform("layout", "prop radius", 0.35, 0.6, N_PROPS)
    across = (np.arange(N_PROPS) + uniform("layout", "prop x", 0.25, 0.75, N_PROPS)) / N_PROPS
    forward = uniform("layout", "prop z", 0, 0.3, N_PROPS)
    prop_x = left_wall + across * (right_wall - left_wall)
    prop_y = floor - 0.6 * prop_radius
    prop_z = back_wall - 0.6 - forward * (back_wall - _NEAREST_BACK_WALL)
    prop_shape = np.floor(uniform("layout", "prop shape", 0, 4, N_PROPS))

    heading = uniform("motion", "heading", 0, 2 * np.pi)
    speed = uniform("motion", "speed", 0.04, 0.09)
    approach = uniform("motion", "approach", -0.02, 0.02)
    hue = uniform("texture", "hue", 0, 2 * np.pi)
    lowest_decor = [0.3, 0.3, 0.3, 0]
    highest_decor = [0.55, 0.55, 0.55, 1000]
    return Scenes(
        shape=uniform("shape", "shape", 0, len(SHAPES)).astype(int),
        orientation=uniform("layout", "orientation", [0.15, -0.7, -0.3], [0.4, 0.7, 0.3], 3),
        texture=uniform("texture", "texture", 0, len(TEXTURES)).astype(int),
        colour=0.6 + 0.4 * np.cos(hue[:, None] - np.arange(3) * 2 * np.pi / 3),
        position=_MIDDLE + uniform("layout", "position", -0.5 * _RANGE, 0.5 * _RANGE, 3),
        radius=uniform("layout", "radius", 0.75, 0.95),
        room=room,
        decor=uniform("layout", "decor", lowest_decor, highest_decor, N_WALLS + N_PROPS, 4),
        props=np.stack([prop_x, prop_y, prop_z, prop_radius, prop_shape], axis=-1),
        velocity=np.stack([speed * np.cos(heading), speed * np.sin(heading), approach], axis=1),
        spin=uniform("motion", "spin", -0.04, 0.04, 3),
        camera_velocity=uniform("camera", "camera velocity", -0.025, 0.025, 3),
        camera_spin=uniform("camera", "camera spin", -0.008, 0.008, 3),
    )


def unseen_scenes(n: int, seed: int, purpose: str) -> Scenes:
    """Scenes other than ``sample_scenes(n, seed)``, which a model may have been trained on."""
    return sample_scenes(n, int(generator(seed, purpose).integers(2**62)))
