"""What was understood of a set of stimuli, in sentences."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from whatwhere._io import videos
from whatwhere._utils.errors import InputError
from whatwhere._utils.parallel import thread_map
from whatwhere.datasets.stimuli.sources import File, InMemory, Stimulus

_MOST_FILES = 500
"""Of more files than this, so many are examined, evenly spaced."""


@dataclass(frozen=True)
class _Facts:
    size: tuple[int, int]
    seconds: list[float | None]
    """Of each frame."""
    traits: list[str]


def describe_stimuli(stimuli: Sequence[Stimulus]) -> list[str]:
    """Sentences that say what was understood. Files that cannot be read are left out."""
    distinct = dict.fromkeys(stimulus.source for stimulus in stimuli)
    sources = [source for source in distinct if isinstance(source, File | InMemory)]
    n_examined = min(len(sources), _MOST_FILES)
    examined = [sources[index * len(sources) // n_examined] for index in range(n_examined)]
    found = [facts for facts in thread_map(_facts, examined) if facts]
    stills = [facts for facts in found if len(facts.seconds) == 1]
    clips = [facts for facts in found if len(facts.seconds) > 1]
    sentences = []
    if n_examined < len(sources):
        sentences.append(f"Of {len(sources):,} stimuli, {n_examined:,} are described here.")
    if stills:
        sentences.append(f"Still images: {len(stills):,}, {_sizes(stills)}.")
    if clips:
        lengths = _span(len(clip.seconds) for clip in clips)
        sentences.append(
            f"Clips: {len(clips):,}, {_sizes(clips)}, of {lengths} frames{_rates(clips)}."
        )
    traits = sorted(trait for facts in found for trait in facts.traits)
    for trait, alike in itertools.groupby(traits):
        sentences.append(f"In {len(list(alike)):,} of the stimuli, {trait}.")
    return sentences


def _facts(source: File | InMemory) -> _Facts | None:
    try:
        if isinstance(source, File) and source.is_video:
            return _completed(_video_facts(source), source)
        return _completed(_image_facts(source), source)
    except InputError:
        return None


def _completed(facts: _Facts, source: File | InMemory) -> _Facts:
    """With the traits that images and videos share."""
    if source.white:
        facts.traits.append(f"values are {source.encoding()}s, and white is {source.white:,.10g}")
    if len(facts.seconds) > 1 and not any(facts.seconds):
        facts.traits.append("the frame times are unknown, so video models take consecutive frames")
    elif len(facts.seconds) > 1 and np.ptp([seconds or 0 for seconds in facts.seconds]) > 1e-3:
        facts.traits.append("frames are shown for unequal times, and count by those")
    return facts


def _video_facts(source: File) -> _Facts:
    frames = videos.decode(source.path)
    first = next(frames)
    aspect = first.display.pixel_aspect
    transparent = first.has_alpha and first.stored.to_ndarray(format="rgba")[..., 3].min() < 255
    traits = {
        "the frames are turned upright": first.display.turned,
        "the frames are mirrored, as the file asks": first.display.mirrored,
        f"stored pixels are {aspect:.3g} times as wide as high, and are made square": aspect != 1,
        "what is transparent shows mid-grey": transparent,
    }
    seconds: list[float | None] = [first.seconds, *(frame.seconds for frame in frames)]
    return _Facts(first.size, seconds, [trait for trait, holds in traits.items() if holds])


def _image_facts(source: File | InMemory) -> _Facts:
    pictures = source.pictures()
    first = next(pictures)
    alpha = first.upright().values[..., -1]
    traits = []
    if first.has_alpha and alpha.min() < max(alpha.max(), 1):
        traits.append("what is transparent shows mid-grey")
    if first.orientation != 1:
        traits.append("the picture is turned or mirrored, as its orientation tag asks")
    height, width = alpha.shape
    return _Facts((width, height), [first.seconds, *(each.seconds for each in pictures)], traits)


def _sizes(found: list[_Facts]) -> str:
    widths = _span(facts.size[0] for facts in found)
    heights = _span(facts.size[1] for facts in found)
    return f"{widths} pixels wide and {heights} high"


def _rates(clips: list[_Facts]) -> str:
    timed = [clip.seconds for clip in clips if any(clip.seconds)]
    rates = [len(seconds) / sum(filter(None, seconds)) for seconds in timed]
    return f", at {_span(rates)} frames a second" if rates else ""


def _span(values: Iterable[float]) -> str:
    ordered = sorted(round(value, 2) for value in values)
    return " to ".join(dict.fromkeys(f"{value:,.10g}" for value in (ordered[0], ordered[-1])))
