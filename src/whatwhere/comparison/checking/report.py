"""The page of `check`."""

from collections.abc import Iterator
from functools import partial

from whatwhere.comparison.checking import figures
from whatwhere.comparison.checking.sample import MAX_UNITS
from whatwhere.comparison.reporting.text import describe_sample, window_sentences
from whatwhere.results.parts import Methods, Section, counted
from whatwhere.results.result import Result


def finding(result: Result) -> str:
    """Say whether anything looks wrong."""
    record = result.record
    if record["faults"]:
        return f"{counted(len(record['faults']), 'stimulus', 'stimuli')} cannot be read."
    n_subjects = len(record["dataset"]["subjects"])
    if record["misaligned"]:
        subjects = f"{len(record['misaligned'])} of {counted(n_subjects, 'subject')}"
        whose = f" of {subjects}" if n_subjects > 1 else ""
        if record["could_be_noise"]:
            return f"The data{whose} are very noisy, or misaligned."
        return f"The data{whose} look misaligned."
    if result.tables["table"].filter(["reliability", "agreement"]).isna().all(axis=None):
        return "With no repeats and no second subject, the alignment cannot be tested."
    if record["doubts"]:
        return "No sign of misalignment, but reliability is near zero in some areas."
    if record["fixed_order"]:
        return "No sign of misalignment, though in this fixed order a shift of all rows would not show."
    return "No sign of misalignment."


def overview(result: Result) -> Iterator[str]:
    areas = counted(result.tables["table"]["area"].nunique(), "area")
    yield f"{areas} ({describe_sample(result)})."
    if len(result.record["dataset"]["windows"]) == 1:
        yield from window_sentences(result.record["dataset"])


def cautions(result: Result) -> list[str]:
    return [*result.record["faults"], *result.record["doubts"]]


def sections(result: Result) -> Iterator[Section]:
    table = result.tables["table"]
    if len(result.tables["time_course"]):
        yield Section(
            "Time course",
            "The mean over trials and units, and how well single trials of one stimulus agree. "
            "The shaded window should cover the time at which they agree best."
            + _first_subjects(result, result.tables["time_course"]["subject"].nunique()),
            ("time-course", partial(figures.time_course, result)),
        )
    if len(result.tables["trials"]):
        yield Section(
            "Trial order",
            "Which stimulus each trial showed. A shuffled order fills the panel; diagonal lines "
            "are a fixed order, in which a shift of the rows cannot be detected, and drift can "
            "pass for tuning." + _first_subjects(result, figures.MAX_SUBJECTS),
            ("trials", partial(figures.trial_order, result)),
        )
    measured = table.filter(["reliability", "agreement"]).notna().any(axis=None)
    yield Section(
        "Reliability",
        "Reliability is Kendall's τ-b between the similarity matrices of two halves of the "
        "repeats. Without repeats, agreement is τ-b between a subject and the mean of the others.",
        ("reliability", partial(figures.reliability, result))
        if measured and len(table) > 1
        else None,
        table,
    )
    yield Section("What was read", "", lines=result.record["understood"])


def _first_subjects(result: Result, n_drawn: int) -> str:
    n_subjects = result.tables["trials"]["subject"].nunique()
    if n_drawn >= n_subjects:
        return ""
    return f" These are {n_drawn} of {n_subjects} subjects; `subjects` (--subject) chooses others."


def methods(result: Result) -> Methods:
    return Methods(
        "To look for misalignment, we took the correlation between two trials of the same stimulus, "
        f"averaged over up to about {MAX_UNITS:,} evenly spaced units of each subject. We compared "
        "it with that of shuffled trials, of trials shifted by one or two rows (all of them, or "
        "from some trial on), and of other windows. A mistake that gives every repeat of a "
        "stimulus the same wrong name leaves the repeats in agreement, and cannot show here.",
        result.record["dataset"]["citations"],
    )
