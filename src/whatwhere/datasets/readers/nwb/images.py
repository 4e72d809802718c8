"""The stimuli that an NWB file holds, or whose files it names."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from whatwhere._io.labelled_arrays import as_texts
from whatwhere._io.reading import open_hdf5
from whatwhere._storage.hashing import digest
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.readers.nwb.files import is_a
from whatwhere.datasets.stimuli.collect import File, InMemory, LazyFrame, Source, Stimulus
from whatwhere.datasets.stimuli.ids import StimulusIndex, unmatched


@dataclass(frozen=True)
class _StoredFrames:
    """8-bit pixels that stay in their file."""

    content: str
    """A digest of the pixels."""
    frame_rate: float | None
    path: Path = field(compare=False)
    places: Sequence[tuple[str, int | None]] = field(compare=False)
    """Each frame's dataset, and its number in that."""

    def frames(self) -> Iterator[LazyFrame]:
        return (functools.partial(self._read, *place) for place in self.places)

    def _read(self, dataset: str, number: int | None) -> np.ndarray:
        with open_hdf5(self.path) as file:
            frame = _frame(file[dataset], number)
        return next(InMemory(frame[None]).frames())()

    def fingerprint(self) -> str:
        return digest("nwb-1", self.content, self.frame_rate)


def _frame(stored: Any, number: int | None) -> np.ndarray:
    """(height, width, n_channels). None stands for a dataset that is one image."""
    values = stored[()] if number is None else stored[number]
    if values.ndim == 2:
        return values[..., None]
    if values.ndim != 3 or values.shape[-1] not in (1, 3, 4):
        raise InputError(
            f"The images of '{stored.name}' in {stored.file.filename} have shape {values.shape}, not "
            "height by width, with any colours last. Give the stimuli as files, with --stimuli."
        )
    return values


@dataclass(frozen=True)
class Template:
    """An image or a clip that a file holds; or without frames, the name of a file of its own."""

    name: str
    frames: Sequence[tuple[Any, int | None]] = ()
    """Each frame's dataset, and its number in that."""
    frame_rate: float | None = None
    is_named: bool = True
    """False where the name is only a place in a series, which another session may fill otherwise."""


def frames_of(container: Any, path: Path) -> list[Template]:
    """The images of an Images or an ImageSeries, in the order that an IndexSeries counts them."""
    if is_a(container, "Images"):
        order = container.order_of_images
        return list(map(_image, container.images.values() if order is None else order.data[:]))
    if container.external_file is not None and len(container.external_file):
        firsts = np.asarray(
            container.starting_frame if container.starting_frame is not None else []
        )
        if (np.diff(firsts) > 1).any():
            raise InputError(
                f"The series '{container.name}' of {path} runs through external videos. Choose a "
                "table that names each trial's video, with --trials-table."
            )
        return [Template(name) for name in as_texts(container.external_file[:])]
    return [
        Template(f"{container.name}/{number}", [(container.data, number)], is_named=False)
        for number in range(len(container.data))
    ]


def _image(image: Any) -> Template:
    if is_a(image, "ExternalImage"):
        return Template(as_texts([image.data])[0])
    return Template(image.name, [(image.data, None)])


def named_templates(nwb: Any, path: Path) -> dict[str, Template]:
    """What a table's ids may name: images, whole series as clips, and frames such as scenes/12."""
    found = {}
    for container in [*nwb.stimulus_template.values(), *nwb.stimulus.values()]:
        if is_a(container, "Images"):
            for image in container.images.values():
                found[f"{container.name}/{image.name}"] = _image(image)
        elif is_a(container, "ImageSeries") and container.external_file is None:
            frames = frames_of(container, path)
            found[container.name] = as_clip(container.name, frames, _rate(container))
            found |= {frame.name: frame for frame in frames}
    return found


def as_clip(name: str, frames: Sequence[Template], frame_rate: float | None) -> Template:
    return Template(name, [place for frame in frames for place in frame.frames], frame_rate)


def _rate(series: Any) -> float | None:
    rate = series.rate
    if series.timestamps is not None and len(series.timestamps) > 1:
        with np.errstate(divide="ignore", invalid="ignore"):
            rate = 1 / np.median(np.diff(series.timestamps[:]))
    return float(rate) if rate and 0 < rate < np.inf else None


def find_templates(
    templates: dict[str, Template], ids: Sequence[str], origin: str
) -> list[Template] | None:
    """Each id's template, as ids are matched to files; None if no id names any."""
    is_count = "0" in ids and all(text.isdecimal() for text in ids)
    # Numbers name frames only where a 0 among them shows that they do not count from 1.
    usable = {
        name: template
        for name, template in templates.items()
        if template.is_named or is_count or "/" in ids[0]
    }
    index = StimulusIndex([Stimulus(name, None) for name in usable])
    positions = index.find(ids, origin)
    if (positions < 0).all():
        return None
    if (positions < 0).any():
        raise InputError(
            f"{origin} names stimuli that the file does not hold: {some(unmatched(ids, positions))}. "
            f"It holds {some(usable)}. Give a folder of all stimuli with --stimuli; or if an id "
            "stands for no stimulus, name it with --blank."
        )
    listed = list(usable.values())
    return [listed[position] for position in positions]


def as_stimuli(
    subject: SubjectFolder, path: Path, templates: Sequence[Template], origin: str
) -> list[Stimulus | None]:
    """From the folder of stimuli if it is meant for these; otherwise from the file."""
    catalogue = subject.catalogue
    names = [template.name for template in templates]
    distinct = {id(template): template for template in templates}
    is_inside = all(template.frames for template in distinct.values())
    if catalogue.stimulus_folder and (subject.options.stimuli or not is_inside):
        return subject.stimuli_of(names, origin)
    if not is_inside:
        return _external_files(subject, path, names, origin)

    stimuli = {
        key: None if catalogue.is_blank(template.name) else _embedded(subject, template)
        for key, template in distinct.items()
    }
    n_stimuli = len(set(stimuli.values()) - {None})
    subject.understood.append(
        f"{n_stimuli:,} stimuli are read from {path.name}, each with its first axis as the rows."
    )
    return [stimuli[id(template)] for template in templates]


def _external_files(
    subject: SubjectFolder, path: Path, names: list[str], origin: str
) -> list[Stimulus | None]:
    """NWB gives their paths from the file's folder. Where they are not there, ids must do."""
    stimuli = subject.stimuli_of(names, origin)
    files = {name: path.parent / name.replace("\\", "/") for name in set(names)}
    if not all(file.is_file() for file in files.values()):
        return stimuli
    return [
        stimulus and replace(stimulus, source=File(files[name].resolve()))
        for stimulus, name in zip(stimuli, names, strict=True)
    ]


def _embedded(subject: SubjectFolder, template: Template) -> Stimulus:
    """The same pixels in another session or subject are the same stimulus; a namesake is not."""
    content = digest([digest(_frame(*place)) for place in template.frames])
    known = subject.catalogue.embedded
    key = (content, template.name if template.is_named else "")
    if key not in known:
        name = template.name
        if name in known:
            name = f"{name}-{content[:6]}"
        known[key] = known[name] = Stimulus(name, _source(template, content))
    return known[key]


def _source(template: Template, content: str) -> Source:
    stored = template.frames[0][0]
    rate = template.frame_rate
    if all(dataset.dtype == np.uint8 for dataset, _ in template.frames):
        path = Path(stored.file.filename).absolute()
        places = [(dataset.name, number) for dataset, number in template.frames]
        return _StoredFrames(content, rate, path, places)
    # Deeper pixels are needed together, to tell which value is white.
    clip = np.stack([_frame(*place) for place in template.frames])
    return InMemory(clip, seconds=(1 / rate,) * len(clip) if rate else None)
