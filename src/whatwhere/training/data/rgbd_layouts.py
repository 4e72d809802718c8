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
_TUM_CAMERAS = {
    "freiburg1": (517.3, 516.5, 318.6, 255.3),
    "freiburg2": (520.9, 521.0, 325.1, 249.7),
    "freiburg3": (535.4, 539.2, 320.1, 247.6),
}
_TUM_SECONDS = 0.03


@dataclass(frozen=True)
class View:
    colour: Callable[[], Pixels]
    depth: Callable[[], FloatArray]
    """Metres, and 0 where unknown."""
    intrinsics: FloatArray
    """Of the depth image. The colour image covers the same field, at any size."""
    pose: FloatArray
    """Camera to world; not finite where it was lost."""
    files: tuple[Path, ...]


def find_scenes(root: Path) -> Iterator[tuple[Path, Callable[[], list[View]]]]:
    """Each scene at or under `root`, and a function that lists its views."""
    if root.suffix == ".npz":
        yield root, functools.partial(_fang, root)
    elif any(root.glob("frame-*.pose.txt")):
        yield root, functools.partial(_seven_scenes, root)
    elif (root / "groundtruth.txt").exists():
        yield root, functools.partial(_tum, root)
    elif (root / "pose").is_dir():
        yield root, functools.partial(_scannet, root)
    elif root.is_dir():
        for child in sorted(root.iterdir(), key=lambda path: natural_key(path.name)):
            if not is_hidden(child.name):
                yield from find_scenes(child)


def _lines(path: Path) -> list[list[str]]:
    if not path.exists():
        raise InputError(f"{path} is missing.")
    lines = (
        line.partition("#")[0].strip()
        for line in path.read_text("utf-8-sig", "replace").splitlines()
    )
    return [re.split(r"[\s,;]+", line) for line in lines if line]


def _numbers(path: Path, columns: tuple[int, ...], *, square: bool = True) -> FloatArray:
    try:
        values = np.array(_lines(path), float)
        if (
            values.ndim == 2
            and values.shape[1] in columns
            and (not square or len(values) == values.shape[1])
        ):
            return values
    except ValueError as error:
        if isinstance(error, InputError):
            raise
    raise InputError(
        f"{path} must hold {f'{columns[0]} rows' if square else 'rows'} of {columns[0]} numbers."
    )


def _intrinsics(*places: Path) -> FloatArray:
    if not (path := next(filter(Path.exists, places), None)):
        raise InputError(
            "The camera's intrinsics are needed: write its 3 x 3 matrix, in pixels, to "
            f"{places[0]}."
        )
    return _numbers(path, (3, 4))[:3, :3]


def _file_view(
    colour: Path | None, depth: Path, per_metre: float, intrinsics: FloatArray, pose: FloatArray
) -> View:
    if colour is None or not colour.exists() or not depth.exists():
        raise InputError(
            f"{depth} is missing." if not depth.exists() else f"{depth} has no colour image."
        )
    return View(
        functools.partial(images.read_image, colour),
        lambda: images.read_depth(depth) / per_metre,
        intrinsics,
        pose,
        (colour, depth),
    )


def _seven_scenes(folder: Path) -> list[View]:
    intrinsics = _intrinsics(folder / _INTRINSICS, folder.parent / _INTRINSICS)
    colours = {path.stem: path for path in media_files(folder, images.SUFFIXES)}
    frames = [
        path.name.removesuffix(".pose.txt")
        for path in media_files(folder, [".txt"])
        if path.name.endswith(".pose.txt")
    ]
    return [
        _file_view(
            colours.get(f"{frame}.color"),
            folder / f"{frame}.depth.png",
            1000,
            intrinsics,
            _numbers(folder / f"{frame}.pose.txt", (4,)),
        )
        for frame in frames
    ]


def _scannet(folder: Path) -> list[View]:
    intrinsics = _intrinsics(folder / "intrinsic/intrinsic_depth.txt")
    colours = {path.stem: path for path in media_files(folder / "color", images.SUFFIXES)}
    return [
        _file_view(
            colours.get(pose.stem),
            folder / f"depth/{pose.stem}.png",
            1000,
            intrinsics,
            _numbers(pose, (4,)),
        )
        for pose in media_files(folder / "pose", [".txt"])
    ]


def _tum(folder: Path) -> list[View]:
    camera = next(
        (values for name, values in _TUM_CAMERAS.items() if name in folder.resolve().name), None
    )
    if camera and not (folder / _INTRINSICS).exists():
        intrinsics = np.array([[camera[0], 0, camera[2]], [0, camera[1], camera[3]], [0, 0, 1]])
    else:
        intrinsics = _intrinsics(folder / _INTRINSICS)
    track = _numbers(folder / "groundtruth.txt", (8,), square=False)
    try:
        colours, depths = (
            {float(time): folder / name for time, name in _lines(folder / f"{kind}.txt")}
            for kind in ("rgb", "depth")
        )
        colour_times, views = np.array(list(colours)), []
        for time, depth in depths.items():
            nearest, row = (
                colour_times[np.abs(colour_times - time).argmin()],
                track[np.abs(track[:, 0] - time).argmin()],
            )
            pose = np.eye(4)
            pose[:3, :3], pose[:3, 3] = Rotation.from_quat(row[4:]).as_matrix(), row[1:4]
            lost = max(abs(nearest - time), abs(row[0] - time)) > _TUM_SECONDS
            views.append(
                _file_view(
                    colours[nearest], depth, 5000, intrinsics, pose * (np.nan if lost else 1)
                )
            )
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            f"rgb.txt and depth.txt in {folder} need a time and a file on each line."
        ) from error
    return views


@functools.lru_cache(maxsize=8)
def _npz_array(path: Path, name: str, _stamp: float) -> np.ndarray:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return arrays[name if name in arrays else f"{name}_raw"]
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} has no readable {name} ({first_line(error)}).") from error


def _fang(path: Path) -> list[View]:
    def array(name: str) -> np.ndarray:
        return _npz_array(path, name, path.stat().st_mtime)

    def colour(index: int) -> Pixels:
        image = array("rgb_camXs")[index, ..., :3]
        if not 0 <= image.min() <= image.max() <= 255 or (
            image.dtype.kind == "f" and image.max() <= 1
        ):
            raise InputError(f"The colours in {path} must run from 0 to 255.")
        return image.astype(np.uint8)

    def depth(index: int) -> FloatArray:
        points = array("xyz_camXs")[index]
        points = points[np.isfinite(points).all(axis=1) & (points[:, 2] > 0)]
        column, row = np.rint(points / points[:, 2:] @ intrinsics[index].T).astype(int).T[:2]
        inside, nearest = (
            (column >= 0) & (column < width) & (row >= 0) & (row < height),
            np.full((height, width), np.inf, np.float32),
        )
        np.minimum.at(nearest, (row[inside], column[inside]), points[inside, 2])
        return np.nan_to_num(nearest, posinf=0)

    intrinsics, (height, width) = (
        array("pix_T_cams")[:, :3, :3].astype(float),
        array("rgb_camXs").shape[1:3],
    )
    return [
        View(
            functools.partial(colour, index),
            functools.partial(depth, index),
            intrinsics[index],
            pose.astype(float),
            (path,),
        )
        for index, pose in enumerate(array("origin_T_camXs"))
    ]
