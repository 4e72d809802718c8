"""Finding a subject's maps, atlas and masks in its folder, or among the arguments of a call."""

import contextlib
import glob
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from whatwhere._io import tables
from whatwhere._storage.cache import Cache
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.readers.contents import Contents, in_folder
from whatwhere.datasets.readers.folder import layout
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.readers.imaging.files import (
    ending,
    is_map_file,
    is_mesh_file,
    open_maps,
    stem,
)
from whatwhere.datasets.readers.imaging.maps import AreaSources, as_list, read_maps
from whatwhere.datasets.readers.imaging.pairing import FIT_A_GLM
from whatwhere.datasets.readers.imaging.trials import (
    TrialTable,
    is_attributes_file,
    read_trials,
)
from whatwhere.datasets.recording import Recording
from whatwhere.datasets.stimuli.collect import natural_key

_MAP_FOLDERS = ("responses", "betas")
_RESPONSES = re.compile(r"(?<![a-z])responses?(?![a-z])", re.IGNORECASE)
_BETAS = re.compile(r"(?<![a-z])betas?(?![a-z])", re.IGNORECASE)
_BOLD = re.compile(r"(?<![a-z])bold(?![a-z])", re.IGNORECASE)
_OTHER_RECORDINGS = re.compile(r"responses\..*|.*\.(r[ds]m\.\w+|nwb|fif)|spike_times\.npy|suite2p")


class ImagingReader:
    """NIfTI, GIFTI or CIFTI maps, one for each trial."""

    expected = "maps named like responses.nii.gz or beta_0001.nii, with an atlas or masks/"
    tables = ("trials", "atlas")

    def files(self, folder: Path) -> list[Path]:
        maps = _find_maps(folder)
        if not maps:
            return []
        regions = _area_sources([folder])
        masks = [path for group in regions.masks.values() for path in group]
        attributes = list(filter(is_attributes_file, layout.children(folder)))
        return [*maps, *regions.atlases, *masks, *attributes]

    def opens(self, path: Path) -> bool:
        return is_map_file(path)

    def read(self, subject: SubjectFolder, files: list[Path]) -> Recording:
        folder = subject.path
        maps = _find_maps(folder) if subject.source.is_dir() else _with_twins([subject.source])
        sheets = subject.options.variable or ()
        trials = _trials_file(folder, subject.root, maps)
        table = read_trials(trials, subject.options.stimulus_column, sheets)
        places = list(dict.fromkeys([folder, subject.root]))
        regions = _area_sources(places)
        regions = replace(regions, name_column=subject.options.area_column, sheets=sheets)
        if not (regions.atlases or regions.masks):
            others = [path.name for path in _map_files(folder) if path not in maps]
            raise InputError(
                f"{folder} has no atlas.nii.gz (or atlas.label.gii, atlas.dlabel.nii), masks/ or "
                f"mask.nii.gz to tell its areas{f', but it has {some(others)}' if others else ''}."
            )
        return in_folder(subject, read_maps(subject.name, maps, table, regions, subject.cache))


def _map_files(folder: Path) -> list[Path]:
    return [path for path in layout.children(folder) if is_map_file(path)]


def _is_region_file(path: Path) -> bool:
    return stem(path.name).lower() in ("atlas", "mask")


def _find_maps(folder: Path) -> list[Path]:
    """Those that the trials name; or else those named responses, betas or bold, in natural order."""
    children = layout.children(folder)
    loose = [path for path in children if is_map_file(path) and not _is_region_file(path)]
    responses = [path for path in loose if _RESPONSES.search(path.name)]
    # Beside recordings of another kind, a stray image is no recording.
    others = [path for path in children if _OTHER_RECORDINGS.fullmatch(path.name.lower())]
    if not responses and not all(map(is_map_file, others)):
        return []
    trials = layout.find_all(folder, "trials", tables.SUFFIXES)
    with contextlib.suppress(InputError):
        named = _named_files(read_trials(trials[0], None), folder) if trials else []
        # Beside a file of responses, the column may only say which run each came from.
        if named and not (responses and _BOLD.search(named[0].name)):
            return named
    inner = [path for path in children if path.name.lower() in _MAP_FOLDERS and path.is_dir()]
    nested = [path for each in inner for path in _maps_in(each)]
    betas = [path for path in loose if _BETAS.search(path.name)]
    return responses or nested or betas or [path for path in loose if _BOLD.search(path.name)]


def _maps_in(folder: Path) -> list[Path]:
    """SPM leaves other images beside its betas."""
    maps = [path for path in _map_files(folder) if not _is_region_file(path)]
    return [path for path in maps if _BETAS.search(path.name)] or maps


def _named_files(table: TrialTable, folder: Path) -> list[Path]:
    """Those of the table's column `file`, if any of them is there."""
    paths = []
    for name in filter(None, dict.fromkeys(table.file_names or ())):
        places = [folder / inner / name for inner in ("", *_MAP_FOLDERS)]
        found = next((path for path in places if path.exists()), places[0])
        paths.append(Path(os.path.normpath(found)))
    return _with_twins(paths) if any(path.exists() for path in paths) else []


def _with_twins(paths: list[Path]) -> list[Path]:
    """Each GIFTI file with that of the other hemisphere."""

    def pair_of(path: Path) -> tuple[Path, str, str]:
        return path.parent, stem(path.name), ending(path.name)

    folders = {path.parent for path in paths if ".gii" in ending(path.name) and path.exists()}
    pairs = defaultdict(list)
    for folder in folders:
        for path in _map_files(folder):
            pairs[pair_of(path)].append(path)
    return list(dict.fromkeys(twin for path in paths for twin in pairs[pair_of(path)] or [path]))


def _trials_file(folder: Path, root: Path, maps: list[Path]) -> Path:
    """The subject's; or else one at the data set's root, for subjects whose maps are in one order."""
    path = layout.find(folder, "trials")
    if path:
        return path
    children = layout.children(folder)
    attributes = list(filter(is_attributes_file, children))
    if attributes:
        return layout.only_file(attributes)
    shared = layout.find(root, "trials")
    if shared:
        return shared
    others = [each.name for each in children if each.suffix.lower() in tables.SUFFIXES]
    is_raw = _BOLD.search(maps[0].name) or any("events" in name for name in others)
    raise InputError(
        f"{folder} has {some((each.name for each in maps), 3)} but no trials.csv, which must name "
        f"the stimulus of each map{f'; its tables are {some(others)}' if others else ''}."
        + (f" {FIT_A_GLM}" if is_raw else "")
    )


def _area_sources(folders: list[Path]) -> AreaSources:
    """From the first of `folders` that has areas; a lone mask counts only if none has."""
    names = [path for each in folders for path in layout.find_all(each, "atlas", tables.SUFFIXES)]
    meshes = [
        path for each in folders[::-1] for path in layout.children(each) if is_mesh_file(path)
    ]
    meshes.sort(key=lambda path: "inflated" in path.name.lower())
    for folder in folders:
        atlases = [path for path in _map_files(folder) if stem(path.name).lower() == "atlas"]
        masks = _masks(
            [path for each in layout.find_all(folder, "masks", [""]) for path in _map_files(each)]
        )
        if atlases or masks:
            table = layout.find(names[0].parent, "atlas") if names and atlases else None
            return AreaSources(atlases, table, masks=masks, meshes=meshes)
    for folder in folders:
        masks = _masks(list(filter(_is_region_file, _map_files(folder))))
        if masks:
            return AreaSources(masks=masks, meshes=meshes)
    return AreaSources()


def _masks(paths: list[Path]) -> dict[str, list[Path]]:
    """By the name of their area, which the two hemispheres share."""
    masks = defaultdict(list)
    for path in paths:
        masks[stem(path.name)].append(path)
    return dict(masks)


def read_arguments(
    subject: str, betas: Any, table: TrialTable, atlas: Any, names: Any, cache: Cache
) -> Contents:
    """For `Dataset.from_nifti`."""
    listed = as_list(betas)
    sources = [each for given in listed for each in _expanded(given, table)]
    if isinstance(atlas, Mapping) and {"maps", "labels"} <= atlas.keys():
        # As nilearn fetches it. Its list of labels need not follow their numbers, but its table does.
        listed_names = atlas.get("lut", atlas["labels"])
        regions = AreaSources([atlas["maps"]], listed_names if names is None else names)
    elif isinstance(atlas, Mapping):
        regions = AreaSources(masks={str(name): as_list(mask) for name, mask in atlas.items()})
    elif isinstance(atlas, str | os.PathLike) and Path(atlas).expanduser().is_dir():
        regions = AreaSources(masks=_masks(_map_files(Path(atlas).expanduser())))
        if not regions.masks:
            raise InputError(f"{atlas} holds no masks, such as V1.nii.gz.")
    elif atlas is None:
        regions = AreaSources()
    else:
        atlases = as_list(atlas)
        regions = AreaSources(atlases, _table_beside(atlases[0]) if names is None else names)
    return read_maps(subject, sources, table, regions, cache, is_listed=len(listed) == len(sources))


def _expanded(given: Any, table: TrialTable) -> list[Any]:
    """A folder or a pattern stands for its maps, in natural order."""
    if not isinstance(given, str | os.PathLike):
        return [given]
    path = Path(given).expanduser()
    if path.is_dir():
        return _named_files(table, path) or _find_maps(path) or _maps_in(path)
    matches = [] if path.exists() else sorted(glob.glob(str(path)), key=natural_key)  # noqa: PTH207
    return [*matches] or [path]


def _table_beside(atlas: Any) -> Path | None:
    """atlas.csv for atlas.nii.gz, also if that was loaded already."""
    name = atlas if isinstance(atlas, str | os.PathLike) else open_maps(atlas).location
    path = Path(name).expanduser() if name else None
    return layout.find(path.parent, stem(path.name).lower()) if path and path.exists() else None
