"""Rendering scenes as colour, depth and surface maps."""

import math
from dataclasses import dataclass

import numpy as np

from whatwhere._utils.arrays import FloatArray, IntArray, Pixels
from whatwhere._utils.parallel import thread_spans
from whatwhere.world.rays import draw_frame
from whatwhere.world.scenes import N_PROPS, Scenes, poses

FIELD_OF_VIEW = 60.0
"""Degrees."""


@dataclass(frozen=True)
class Rendering:
    """What `render` gives. The camera's x is right, y down and z forward.

    Attributes
    ----------
    colour : (n_scenes, n_frames, size, size, 3)
        Red, green and blue, as uint8.
    depth : (n_scenes, n_frames, size, size)
        Metres along the camera's z, through the middle of each pixel.
    surface : (n_scenes, n_frames, size, size)
        What each pixel shows: a wall (0 to 5), a prop (6 to 9) or the object (10).
    poses : (n_scenes, n_frames, 4, 4)
        Camera to world.
    intrinsics : (3, 3)
        For all frames. The middle of the first pixel is (0, 0).

    Examples
    --------
    >>> import whatwhere as ww
    >>> rendering = ww.world.render(ww.world.sample_scenes(2), size=16)
    >>> object_mask = rendering.surface == 10
    >>> bool(object_mask.any())
    True
    """

    colour: Pixels
    depth: FloatArray
    surface: IntArray
    poses: FloatArray
    intrinsics: FloatArray


def render(
    scenes: Scenes,
    n_frames: int = 1,
    size: int = 64,
    *,
    cameras: FloatArray | None = None,
    start: FloatArray | float = 0.0,
) -> Rendering:
    """Render a clip of each scene, or several views of one moment of it.

    Parameters
    ----------
    scenes
        From `sample_scenes`.
    n_frames
        The length of each clip.
    size
        The height and width of a frame, in pixels.
    cameras : (n_scenes, n_views, 4, 4), optional
        Poses, camera to world. The scene then stands still, and views take the place of frames.
    start : float or (n_scenes,)
        The time of the first frame, in frames.

    Returns
    -------
    Rendering
        Colour, depth, surfaces, and the camera's poses and intrinsics.

    Examples
    --------
    >>> import whatwhere as ww
    >>> ww.world.render(ww.world.sample_scenes(2), n_frames=5, size=32).colour.shape
    (2, 5, 32, 32, 3)
    """
    first_time = np.reshape(start, (-1, 1))
    if cameras is None:
        times = first_time + np.arange(n_frames, dtype=float)
        cameras = scenes.camera_poses(times)
    else:
        n_frames = cameras.shape[1]
        times = first_time + np.zeros(n_frames)
        cameras = np.ascontiguousarray(cameras, float)
    n_scenes = len(scenes)
    focal = size / 2 / math.tan(math.radians(FIELD_OF_VIEW / 2))

    # The parts of a `View`, for every scene.
    prop_poses = poses(np.eye(3), scenes.props[..., :3])
    prop_poses = np.broadcast_to(prop_poses[:, None], (n_scenes, n_frames, N_PROPS, 4, 4))
    bodies = np.concatenate([prop_poses, scenes.object_poses(times)[:, :, None]], axis=2)
    radii = np.column_stack([scenes.props[..., 3], scenes.radius])
    shapes = np.column_stack([scenes.props[..., 4], scenes.shape]).astype(np.int64)
    object_material = np.column_stack([scenes.colour, scenes.texture])
    materials = np.concatenate([scenes.decor, object_material[:, None]], axis=1)
    rooms = np.ascontiguousarray(scenes.room, float)

    colour = np.empty((n_scenes, n_frames, size, size, 3), np.uint8)
    depth = np.empty((n_scenes, n_frames, size, size), np.float32)
    surface = np.empty((n_scenes, n_frames, size, size), np.uint8)

    def draw_frames(span: slice) -> None:
        for index in range(span.start, span.stop):
            scene, frame = divmod(index, n_frames)
            view = (
                cameras[scene, frame],
                focal,
                rooms[scene],
                bodies[scene, frame],
                radii[scene],
                shapes[scene],
                materials[scene],
            )
            draw_frame(view, colour[scene, frame], depth[scene, frame], surface[scene, frame])

    thread_spans(draw_frames, n_scenes * n_frames)
    middle = (size - 1) / 2
    intrinsics = np.array([[focal, 0, middle], [0, focal, middle], [0, 0, 1]])
    return Rendering(colour, depth, surface, cameras, intrinsics)
