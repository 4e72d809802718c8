"""The report on a searchlight."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from whatwhere._utils import references
from whatwhere.comparison.brain_maps.brain_pictures import brain_figure, view_of
from whatwhere.comparison.scan import text
from whatwhere.comparison.searchlight.result import FOLDER, GROUP
from whatwhere.datasets.space import Space
from whatwhere.results import style
from whatwhere.results.drawing import chosen
from whatwhere.results.parts import ALPHA, Methods, Section, counted, in_words
from whatwhere.results.result import Result

_MOST_SUBJECTS_DRAWN = 4
_MOST_MODELS_DRAWN = 8


def finding(result: Result) -> str:
    """Say where the best model peaks, in the mean over subjects if there is one."""
    summary = result.tables["summary"]
    settings = result.record["settings"]
    if _has_group(result):
        summary = summary.head(len(settings["mapped_models"]))
    summary = summary.dropna(subset="score")
    if summary.empty:
        return "The subjects' mean has no score; see each subject's map."
    tested = summary["p_corrected"].notna().any()
    candidates = summary[summary["n_above_chance"] > 0] if tested else summary
    if candidates.empty:
        whose = " of the subjects' mean" if _has_group(result) else ""
        return f"No model scores above chance in any sphere{whose}, after correcting over voxels."
    best = candidates.iloc[candidates["score"].argmax()]
    place = ", ".join(f"{best[axis]:z.0f}" for axis in "xyz")
    is_one_of_several = len(settings["mapped_subjects"]) > 1 and not _has_group(result)
    whose = f" in {best['subject']}" if is_one_of_several else ""
    score = f"{style.metric_label(settings)} {best['score']:.2f}"
    peak = f"{best['model']} peaks at ({place}) mm{whose} ({score})"
    if tested:
        return f"{peak}, and is above chance in {counted(int(best['n_above_chance']), 'sphere')}."
    return f"{peak}, {text.why_untested(settings)}."


def sections(result: Result) -> Iterator[Section]:
    settings = result.record["settings"]
    subjects = settings["mapped_subjects"]
    shown = dict(list(subjects.items())[:_MOST_SUBJECTS_DRAWN])
    if _has_group(result):
        shown = {GROUP: f"the mean of {len(subjects)} subjects"} | shown
    for place, (owner, whose) in enumerate(shown.items()):
        caption = f"{view_of(_space(result, owner))}."
        if f"p/{owner}" in result.arrays:
            caption += f" Lines enclose centres above chance (p ≤ {ALPHA}, corrected over voxels)."
        if place == 0:
            caption += (
                f" A voxel shows its whole sphere of {settings['radius']:g} mm, so an effect looks "
                f"that much wider than it is. {FOLDER}/ has every model's and subject's files."
            )
        name = f"map-{owner}" if place else "map"
        yield Section(f"Map of {whose}", caption, (name, partial(draw_maps, result, owner)))
    yield Section(
        "Peaks",
        "Each map's highest sphere, and its centre in millimetres. Being the highest of many, its "
        "score is too high on average.",
        table=result.tables["summary"],
    )


def methods(result: Result) -> Methods:
    settings = result.record["settings"]
    sizes = settings["sphere_voxels"]
    size = in_words(sizes) if len(sizes) == 1 else f"{sizes[0]} to {sizes[-1]}"
    sentences = [
        f"In a searchlight (Kriegeskorte et al., 2006), each voxel of the mask was the centre of a "
        f"sphere of {settings['radius']:g} mm ({size} voxels, fewer at the mask's edge), which was "
        "scored by representational similarity analysis (Kriegeskorte et al., 2008).",
        *text.rsa_sentences(result),
    ]
    if settings["has_choice"]:
        sentences.append(
            f"For each subject and sphere, {text.held_out_clause(settings)}; a model of one layer "
            "was scored on all stimuli."
        )
    if _has_group(result):
        sentences.append("Subjects were averaged on their common grid, in the voxels that all had.")
    sentences.append(text.null_sentence(settings, "sphere", "each map"))
    return text.paragraphs(result, sentences, [references.KRIEGESKORTE_SEARCHLIGHT])


def draw_maps(result: Result, owner: str, models: Sequence[str] | None = None) -> Figure:
    """A row of slices for each model; by default for those with the highest peaks."""
    settings = result.record["settings"]
    names = settings["mapped_models"]
    scores = result.arrays[f"score/{owner}"]
    if models is None:
        by_peak = np.argsort(-np.nan_to_num(scores, nan=-1).max(axis=1), kind="stable")
        models = [names[number] for number in np.sort(by_peak[:_MOST_MODELS_DRAWN])]
    space = _space(result, owner)
    p = result.arrays.get(f"p/{owner}", np.ones_like(scores))
    labels = style.short_labels(chosen("model", models, names))
    panels = {label: space.grid(scores[names.index(model)]) for model, label in labels.items()}
    outlines = {
        label: (space.grid(p[names.index(model)]) <= ALPHA).astype(int)
        for model, label in labels.items()
    }
    return brain_figure(space, panels, style.metric_label(settings), outline=outlines)


def _space(result: Result, owner: str) -> Space:
    space = Space.from_arrays(result.arrays, owner)
    assert space is not None
    return space


def _has_group(result: Result) -> bool:
    return f"score/{GROUP}" in result.arrays
