"""One NIfTI, GIFTI or CIFTI file or image, as a grid and a series of maps."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import numpy as np

from whatwhere._io.reading import reading
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere._utils.parallel import spans
from whatwhere.datasets.readers.imaging.grids import Grid, cifti_grid, surface_grid, volume_grid
from whatwhere.datasets.space import LEFT, RIGHT
from whatwhere.datasets.trial_store import trials_at_once

_ENDING = re.compile(
    r"(\.(func|shape|label|surf|time|dscalar|dlabel|dtseries))?\.(nii|gii|img|mgz)(\.gz)?$",
    re.IGNORECASE,
)
_HEMISPHERE = re.compile(
    r"(?<![a-z0-9])(hemi-)?(?P<side>lh|rh|l|r|left|right)(?![a-z0-9])", re.IGNORECASE
)
_GEOMETRY_INTENTS = {1008, 1009}
_NODE_INDEX_INTENT = 2002


@dataclass(frozen=True)
class Places:
    """Where to read, worked out once for all the files of a series."""

    flat: IntArray
    """Rising indices into the flattened grid."""
    on_disk: IntArray
    """The same places in NIfTI's order, where x runs fastest."""

    @classmethod
    def of(cls, flat: IntArray, shape: tuple[int, ...]) -> Places:
        position_on_disk = np.arange(math.prod(shape)).reshape(shape, order="F")
        return cls(flat, position_on_disk.ravel()[flat])


@dataclass(frozen=True)
class MapFile:
    """What a file's header tells, and the way to its values."""

    location: Path | None
    """The file that it came from, if any."""
    path: Path | None
    """The same, unless the values are in memory, where they may have been changed."""
    grid: Grid
    n_maps: int
    dtype: np.dtype
    """A floating-point type that holds its values."""
    read: Callable[[Places], Iterator[FloatArray]]
    """Yields each map's values at the places."""
    map_names: Sequence[str] = ()
    labels: dict[int, str] = field(default_factory=dict)
    """Its table of labels."""

    @property
    def name(self) -> str:
        return _name(self.location)

    @property
    def structure(self) -> str | None:
        """Of a GIFTI file, its one surface."""
        is_gifti = self.grid.brain_models is None and self.grid.surfaces
        return next(iter(self.grid.surfaces)) if is_gifti else None


def _name(location: Path | None) -> str:
    return location.name if location else "the image"


def is_map_file(path: Path) -> bool:
    return bool(_ENDING.search(path.name)) and not is_mesh_file(path)


def is_mesh_file(path: Path) -> bool:
    return path.name.lower().endswith(".surf.gii")


def ending(name: str) -> str:
    """Such as .nii.gz or .func.gii; "" for a name that is no map's."""
    match = _ENDING.search(name)
    return match[0].lower() if match else ""


def stem(name: str) -> str:
    """V1 of V1.nii.gz; and of lh.V1.label.gii too, since a surface's files come in pairs."""
    short = _ENDING.sub("", name)
    if ".gii" not in name.lower():
        return short
    return re.sub(r"([._-])[._-]+", r"\1", _HEMISPHERE.sub("", short)).strip("._-")


@contextlib.contextmanager
def _reading(path: Path | None) -> Iterator[None]:
    import nibabel
    from isal import isal_zlib

    faults: tuple[Any, ...] = (
        nibabel.filebasedimages.ImageFileError,
        nibabel.spatialimages.HeaderDataError,
        nibabel.cifti2.Cifti2HeaderError,
        ExpatError,
        isal_zlib.error,
    )
    with reading(path, *faults) if path else contextlib.nullcontext():
        yield


def load_image(path: Path) -> Any:
    import nibabel

    with _reading(path):
        return nibabel.load(path)


def open_maps(given: Any) -> MapFile:
    """From a path or one of nibabel's images."""
    import nibabel

    path = None
    image = given
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        image = load_image(path)
    elif not isinstance(given, nibabel.filebasedimages.FileBasedImage):
        raise InputError(
            f"A map must be a path or a nibabel image, not {type(given).__name__}. Wrap an array "
            "in nibabel.Nifti1Image(array, affine)."
        )
    location = path or (Path(image.get_filename()) if image.get_filename() else None)
    if isinstance(image, nibabel.GiftiImage):
        return _gifti(image, location, path)
    proxy = image.dataobj
    if not image.in_memory and isinstance(getattr(proxy, "file_like", None), str | os.PathLike):
        path = Path(proxy.file_like)
    is_cifti = isinstance(image, nibabel.Cifti2Image)
    return _cifti(image, location, path) if is_cifti else _volume(image, location, path)


def _float_type(stored: np.dtype, name: str) -> np.dtype:
    if stored.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, not {stored}.")
    return np.result_type(stored, np.float32)


def _volume(image: Any, location: Path | None, path: Path | None) -> MapFile:
    from nibabel.arrayproxy import ArrayProxy

    name = _name(location)
    series = [int(length) for length in image.shape[3:] if length != 1]
    if len(series) > 1:
        raise InputError(
            f"{name} has shape {image.shape}, but needs three axes of space and one of trials."
        )
    n_maps = series[0] if series else 1
    grid = volume_grid(image)
    data = image.dataobj
    is_plain = path and re.search(r"\.(nii|img)(\.gz)?$", path.name, re.IGNORECASE)
    if is_plain and isinstance(data, ArrayProxy):
        read = partial(_stored_volumes, data, grid.size, n_maps)
    else:
        path = None
        read = partial(_volumes_in_memory, image, grid.shape)
    return MapFile(location, path, grid, n_maps, _float_type(data.dtype, name), read)


def _stored_volumes(proxy: Any, size: int, n_maps: int, places: Places) -> Iterator[FloatArray]:
    """One pass through the file with one buffer; only the wanted voxels are converted."""
    from isal import igzip

    path = Path(proxy.file_like)
    opener: Any = igzip.open if path.suffix.lower() == ".gz" else open
    volume = np.empty(size, proxy.dtype)
    is_scaled = proxy.slope != 1 or proxy.inter != 0
    with _reading(path), opener(path, "rb") as file:
        file.seek(proxy.offset)
        for number in range(n_maps):
            if file.readinto(volume.view(np.uint8).data) < volume.nbytes:
                raise EOFError(f"it ends in map {number + 1:,} of {n_maps:,}")
            values = volume.take(places.on_disk)
            yield values * np.float64(proxy.slope) + proxy.inter if is_scaled else values
        # The checksum of a compressed file is tested only at its end.
        file.read(1)


def _volumes_in_memory(image: Any, shape: tuple[int, ...], places: Places) -> Iterator[FloatArray]:
    # get_fdata() keeps the array that it gave, with the user's changes.
    data = image.get_fdata() if image.in_memory and _is_proxy(image) else np.asarray(image.dataobj)
    volumes = data.reshape(*shape, -1)
    voxels = np.unravel_index(places.flat, shape)
    for maps in spans(volumes.shape[3], trials_at_once(len(places.flat), volumes.dtype)):
        yield from volumes[..., maps][voxels].T


def _is_proxy(image: Any) -> bool:
    return not isinstance(image.dataobj, np.ndarray)


def _cifti(image: Any, location: Path | None, path: Path | None) -> MapFile:
    from nibabel import cifti2

    name = _name(location)
    with _reading(path):
        axes = [image.header.get_axis(number) for number in range(image.ndim)]
    series = (cifti2.ScalarAxis, cifti2.SeriesAxis, cifti2.LabelAxis)
    if len(axes) != 2 or not (
        isinstance(axes[0], series) and isinstance(axes[1], cifti2.BrainModelAxis)
    ):
        kinds = " by ".join(type(axis).__name__ for axis in axes)
        raise InputError(
            f"{name} holds {kinds}, but must hold maps over grayordinates, as a .dscalar.nii or a "
            ".dlabel.nii does."
        )
    maps, brain_models = axes
    labels = {}
    if isinstance(maps, cifti2.LabelAxis):
        labels = {int(key): text for key, (text, _) in maps.label[0].items()}
    dtype = _float_type(image.dataobj.dtype, name)

    def read(places: Places) -> Iterator[FloatArray]:
        # Each grayordinate's maps lie together, so a batch costs a pass over the file: take many.
        with _reading(path):
            for batch in spans(len(maps), 8 * trials_at_once(len(brain_models), dtype)):
                for values in np.asarray(image.dataobj[batch]):
                    yield values[places.flat]

    map_names = [str(text) for text in getattr(maps, "name", ())]
    return MapFile(
        location, path, cifti_grid(brain_models), len(maps), dtype, read, map_names, labels
    )


def _gifti(image: Any, location: Path | None, path: Path | None) -> MapFile:
    """GIFTI has no header apart from its data, so a file is parsed again when it is read."""
    name = _name(location)
    maps = _gifti_maps(image, name)
    grid = surface_grid([structure_of(image, name)], [len(maps[0])])
    in_memory = None if path else maps

    def read(places: Places) -> Iterator[FloatArray]:
        for values in in_memory or _gifti_maps(load_image(path), name):  # type: ignore[arg-type]
            yield values[places.flat]

    map_names = [array.meta.get("Name", "") for array in image.darrays]
    labels = {int(each.key): getattr(each, "label", "") or "" for each in image.labeltable.labels}
    dtype = _float_type(np.result_type(*{values.dtype for values in maps}), name)
    return MapFile(location, path, grid, len(maps), dtype, read, map_names, labels)


def _gifti_maps(image: Any, name: str) -> list[FloatArray]:
    """Each (n_vertices,). An array with several columns holds a map in each."""
    intents = {array.intent for array in image.darrays}
    if not intents or intents & _GEOMETRY_INTENTS:
        raise InputError(
            f"{name} holds a mesh or nothing, but needs a value for each vertex, as a .func.gii has."
        )
    if _NODE_INDEX_INTENT in intents:
        raise InputError(
            f"{name} lists only some vertices; save it with a value for every vertex of the mesh."
        )
    arrays = [array.data.reshape(len(array.data), -1) for array in image.darrays]
    counts = dict.fromkeys(len(array) for array in arrays)
    if len(counts) > 1:
        raise InputError(f"The maps of {name} have {some(counts)} vertices, and need the same.")
    return [column for array in arrays for column in array.T]


def structure_of(image: Any, name: str) -> str:
    """The hemisphere of a GIFTI image, by its metadata or its file's name; "" if neither tells."""
    metadata = [image.meta, *(array.meta for array in image.darrays[:1])]
    stated = [meta.get("AnatomicalStructurePrimary", "") for meta in metadata]
    structure = next((text for text in stated if text and text != "Invalid"), "")
    sides = {match["side"][0].lower() for match in _HEMISPHERE.finditer(name)}
    named = "" if len(sides) != 1 else LEFT if sides == {"l"} else RIGHT
    if named and structure in (LEFT, RIGHT) and named != structure:
        raise InputError(
            f"{name} is named as {named} but its metadata say {structure}; correct one of them."
        )
    return structure or named
