"""Posed RGB-D scenes on disk: 7-Scenes, TUM, ScanNet's export, and that of Fang et al. (2020)."""

import functools
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from whatwhere._io import images
from whatwhere._utils.arrays import FloatArray, Pixels
from whatwhere._utils.errors import InputError, first_line
from whatwhere.datasets.stimuli.collect import is_hidden, media_files, natural_key

_INTRINSICS = "camera-intrinsics.txt"
_MILLIMETRES_PER_METRE = 1000
_TUM_UNITS_PER_METRE = 5000
_TUM_CAMERAS = {
    "freiburg1": (517.3, 516.5, 318.6, 255.3),
    "freiburg2": (520.9, 521.0, 325.1, 249.7),
    "freiburg3": (535.4, 539.2, 320.1, 247.6),
}
"""The focal lengths and the principal point, x before y."""
_TUM_MAX_LAG_SECONDS = 0.03


@dataclass(frozen=True)
class View:
    """One frame of a scene. Its images are read when they are called for."""

    colour: Callable[[], Pixels]
    depth: Callable[[], FloatArray]
    """Metres, and 0 where unknown."""
    intrinsics: FloatArray
    """(3, 3), of the depth image. The colour image covers the same field, at any size."""
    pose: FloatArray
    """(4, 4), camera to world; not finite where it was lost."""
    files: tuple[Path, ...]


def find_scenes(root: Path) -> Iterator[tuple[Path, Callable[[], list[View]]]]:
    """Yield each scene at or under `root`, and a function that lists its views."""
    if root.suffix == ".npz":
        yield root, functools.partial(_fang_views, root)
    elif any(root.glob("frame-*.pose.txt")):
        yield root, functools.partial(_seven_scenes_views, root)
    elif (root / "groundtruth.txt").exists():
        yield root, functools.partial(_tum_views, root)
    elif (root / "pose").is_dir():
        yield root, functools.partial(_scannet_views, root)
    elif root.is_dir():
        for child in sorted(root.iterdir(), key=lambda path: natural_key(path.name)):
            if not is_hidden(child.name):
                yield from find_scenes(child)


def _read_words(path: Path) -> list[list[str]]:
    """Split each line of a text file into words, without comments."""
    if not path.exists():
        raise InputError(f"{path} is missing.")
    text = path.read_text("utf-8-sig", "replace")
    lines = [line.partition("#")[0].strip() for line in text.splitlines()]
    return [re.split(r"[\s,;]+", line) for line in lines if line]


def _read_numbers(path: Path) -> FloatArray:
    """Read a table of numbers, which is empty if the file holds anything else."""
    words = _read_words(path)
    try:
        return np.array(words, float, ndmin=2)
    except ValueError:
        return np.empty((0, 0))


def _read_pose(path: Path) -> FloatArray:
    pose = _read_numbers(path)
    if pose.shape != (4, 4):
        raise InputError(f"{path} must hold 4 rows of 4 numbers.")
    return pose


def _read_intrinsics(*candidates: Path) -> FloatArray:
    """Read the first of the files that exists."""
    path = next((candidate for candidate in candidates if candidate.exists()), None)
    if path is None:
        raise InputError(
            "The camera's intrinsics are needed: write its 3 x 3 matrix, in pixels, to "
            f"{candidates[0]}."
        )
    matrix = _read_numbers(path)
    if matrix.shape not in ((3, 3), (4, 4)):
        raise InputError(f"{path} must hold 3 rows of 3 numbers.")
    return matrix[:3, :3]


def _view_from_files(
    colour: Path | None,
    depth: Path,
    intrinsics: FloatArray,
    pose: FloatArray,
    units_per_metre: float = _MILLIMETRES_PER_METRE,
) -> View:
    if not depth.exists():
        raise InputError(f"{depth} is missing.")
    if colour is None or not colour.exists():
        raise InputError(f"{depth} has no colour image.")
    return View(
        colour=functools.partial(images.read_image, colour),
        depth=lambda: images.read_depth(depth) / units_per_metre,
        intrinsics=intrinsics,
        pose=pose,
        files=(colour, depth),
    )


def _seven_scenes_views(folder: Path) -> list[View]:
    intrinsics = _read_intrinsics(folder / _INTRINSICS, folder.parent / _INTRINSICS)
    colours = {path.stem: path for path in media_files(folder, images.SUFFIXES)}
    views = []
    for path in media_files(folder, [".txt"]):
        if path.name.endswith(".pose.txt"):
            frame = path.name.removesuffix(".pose.txt")
            colour = colours.get(f"{frame}.color")
            depth = folder / f"{frame}.depth.png"
            views.append(_view_from_files(colour, depth, intrinsics, _read_pose(path)))
    return views


def _scannet_views(folder: Path) -> list[View]:
    intrinsics = _read_intrinsics(folder / "intrinsic/intrinsic_depth.txt")
    colours = {path.stem: path for path in media_files(folder / "color", images.SUFFIXES)}
    views = []
    for path in media_files(folder / "pose", [".txt"]):
        depth = folder / f"depth/{path.stem}.png"
        views.append(_view_from_files(colours.get(path.stem), depth, intrinsics, _read_pose(path)))
    return views


def _tum_views(folder: Path) -> list[View]:
    """Colour, depth and pose have separate clocks. Each depth image takes the nearest of both."""
    intrinsics = _tum_intrinsics(folder)
    # Each row is a time, a position and a quaternion.
    trajectory = _read_numbers(folder / "groundtruth.txt")
    if trajectory.shape[1] != 8:
        raise InputError(f"{folder / 'groundtruth.txt'} must hold rows of 8 numbers.")
    colours = _files_by_time(folder / "rgb.txt")
    colour_times = np.array(list(colours))
    views = []
    for time, depth in _files_by_time(folder / "depth.txt").items():
        colour_time = colour_times[np.abs(colour_times - time).argmin()]
        row = trajectory[np.abs(trajectory[:, 0] - time).argmin()]
        lag = max(abs(colour_time - time), abs(row[0] - time))
        if lag > _TUM_MAX_LAG_SECONDS or not np.linalg.norm(row[4:]) > 0:
            pose = np.full((4, 4), np.nan)
        else:
            pose = np.eye(4)
            pose[:3, :3] = Rotation.from_quat(row[4:]).as_matrix()
            pose[:3, 3] = row[1:4]
        colour = colours[colour_time]
        views.append(_view_from_files(colour, depth, intrinsics, pose, _TUM_UNITS_PER_METRE))
    return views


def _tum_intrinsics(folder: Path) -> FloatArray:
    if not (folder / _INTRINSICS).exists():
        for name, (focal_x, focal_y, centre_x, centre_y) in _TUM_CAMERAS.items():
            if name in folder.resolve().name:
                return np.array([[focal_x, 0, centre_x], [0, focal_y, centre_y], [0, 0, 1]])
    return _read_intrinsics(folder / _INTRINSICS)


def _files_by_time(path: Path) -> dict[float, Path]:
    lines = _read_words(path)
    try:
        files = {float(time): path.parent / name for time, name in lines}
    except ValueError:
        files = {}
    if not files:
        raise InputError(f"{path} needs a time and a file on each line.")
    return files


def _fang_views(path: Path) -> list[View]:
    intrinsics = _read_array(path, "pix_T_cams")[:, :3, :3].astype(float)
    shape = _read_array(path, "rgb_camXs").shape[1:3]
    return [
        View(
            colour=functools.partial(_fang_colour, path, index),
            depth=functools.partial(_fang_depth, path, index, intrinsics[index], shape),
            intrinsics=intrinsics[index],
            pose=pose.astype(float),
            files=(path,),
        )
        for index, pose in enumerate(_read_array(path, "origin_T_camXs"))
    ]


def _fang_colour(path: Path, index: int) -> Pixels:
    image = _read_array(path, "rgb_camXs")[index, ..., :3]
    runs_to_one = image.dtype.kind == "f" and image.max() <= 1
    if runs_to_one or not 0 <= image.min() <= image.max() <= 255:
        raise InputError(f"The colours in {path} must run from 0 to 255.")
    return image.astype(np.uint8)


def _fang_depth(
    path: Path, index: int, intrinsics: FloatArray, shape: tuple[int, ...]
) -> FloatArray:
    """Project a view's point cloud, keeping the nearest point in each pixel."""
    points = _read_array(path, "xyz_camXs")[index]
    points = points[np.isfinite(points).all(axis=1) & (points[:, 2] > 0)]
    projected = points / points[:, 2:] @ intrinsics.T
    column, row = np.rint(projected[:, :2]).astype(int).T
    height, width = shape
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    depth = np.full(shape, np.inf, np.float32)
    np.minimum.at(depth, (row[inside], column[inside]), points[inside, 2])
    return np.nan_to_num(depth, posinf=0)


def _read_array(path: Path, name: str) -> np.ndarray:
    return _read_array_cached(path, name, path.stat().st_mtime)


@functools.lru_cache(maxsize=8)
def _read_array_cached(path: Path, name: str, _modified: float) -> np.ndarray:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return arrays[name if name in arrays else f"{name}_raw"]
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} has no readable {name} ({first_line(error)}).") from error
