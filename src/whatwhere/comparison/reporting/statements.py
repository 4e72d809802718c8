"""What a comparison's report says beside its verdict: the overview, cautions, and each area."""

from collections.abc import Iterator

import pandas as pd

from whatwhere._utils.errors import some
from whatwhere.comparison.reporting.standings import Outcome, Standings
from whatwhere.comparison.reporting.text import describe_sample, models_with_ties, window_sentences
from whatwhere.comparison.reporting.verdict import clearest_interaction
from whatwhere.results.parts import ALPHA, counted, few_in_words, in_words, p_value
from whatwhere.results.result import Result

_REFERENCE_WORDS = {
    Outcome.AHEAD: "ahead",
    Outcome.LEVEL: "not reliably different",
    Outcome.BEHIND: "behind",
}
_TRAINING_WORDS = {
    Outcome.AHEAD: "helped",
    Outcome.BEHIND: "hurt",
    Outcome.LEVEL: "no reliable effect on",
    Outcome.UNTESTED: "not tested for",
}


def overview(result: Result) -> Iterator[str]:
    """Say what was compared, and whether a lead differs between the streams."""
    standings = Standings(result)
    n_twins = len(set(standings.twin_of.values()))
    models = counted(len(standings.models) - n_twins, "model")
    if n_twins:
        models += f" and {counted(n_twins, 'untrained twin')}"
    areas = counted(len(standings.areas), "area")
    yield f"{models} against {areas} ({describe_sample(result)})."
    if len(result.record["dataset"].get("windows", [])) == 1:
        yield from window_sentences(result.record["dataset"])
    if result.record["settings"].get("given"):
        yield f"Each is scored by what it adds to {few_in_words(result.record['settings']['given'])}."
    if standings.reference:
        yield f"The reference is {standings.reference}."

    interaction = clearest_interaction(result)
    if interaction is None:
        return
    more_dorsal, other, p_adjusted = interaction
    if p_adjusted > ALPHA:
        yield "No lead differs reliably between dorsal and ventral areas."
    else:
        yield (
            f"Relative to {other}, {more_dorsal} does better in dorsal than in ventral areas "
            f"(adjusted {p_value(p_adjusted)})."
        )


def cautions(result: Result) -> Iterator[str]:
    """Name the models that failed, and those whose ties favour them."""
    for name, reason in result.record.get("failed", {}).items():
        notes = [note for note in result.notes if note.startswith(f"{name} failed")]
        yield notes[0] if notes else f"{name} failed: {reason}"
    tied = models_with_ties(result)
    if tied:
        yield (
            f"Many dissimilarities of {some(tied)} are tied, which τ-b rewards. Against a model "
            "without ties, such as a network, τ-a is to be preferred (Nili et al., 2014): use "
            'metric="tau-a" (--metric tau-a).'
        )


def by_area(standings: Standings) -> pd.DataFrame:
    """For each area in words: the highest score, whether its lead holds, and training's effect."""
    rows = []
    for area, best in standings.best.items():
        scores = standings.rows[best, area]
        row = {"area": area, "highest score": best, "score": scores["score"]}
        if not pd.isna(scores["low"]):
            row["95% interval"] = f"{scores['low']:z.3f} to {scores['high']:z.3f}"
        if len(standings.models) == 1:
            row["against chance"] = _chance_words(standings, area, best)
        elif standings.reference:
            row["against the reference"] = _reference_words(standings, area)
        else:
            row["its lead"] = _lead_words(standings, area, best)
        if standings.trained():
            row["training"] = _training_words(standings, area)
        rows.append(row)
    table = pd.DataFrame(rows)
    if "95% interval" in table:
        table.insert(3, "95% interval", table.pop("95% interval"))
    return table


def _chance_words(standings: Standings, area: str, model: str) -> str:
    if not standings.is_tested(area, model):
        return "not tested"
    if standings.is_above_chance(area, model):
        return "above chance"
    if standings.beats_null(area, model):
        return "follows the responses, but predicts no better than their mean"
    return "not above chance"


def _lead_words(standings: Standings, area: str, best: str) -> str:
    if not standings.is_above_chance(area, best):
        return _chance_words(standings, area, best)
    if standings.winner(area):
        return "reliable over all others"
    level = standings.others_where(area, best, Outcome.LEVEL)
    if not level:
        return "not tested"
    if len(level) == len(standings.models) - 1 > 1:
        return "not reliable over any other model"
    return f"not reliable over {few_in_words(level)}"


def _reference_words(standings: Standings, area: str) -> str:
    parts = []
    for outcome, words in _REFERENCE_WORDS.items():
        models = standings.against_reference(area, outcome)
        if len(models) == 1:
            parts.append(f"{models[0]} {words}")
        elif models:
            parts.append(f"{len(models)} {words}")
    return "; ".join(parts) or "not tested"


def _training_words(standings: Standings, area: str) -> str:
    networks = standings.trained()
    parts = []
    for outcome, words in _TRAINING_WORDS.items():
        names = [name for name in networks if standings.training(area, name) is outcome]
        if not names:
            continue
        if len(names) == len(networks) > 1 and outcome in (Outcome.LEVEL, Outcome.UNTESTED):
            who = "either network" if len(names) == 2 else f"any of the {len(names)} networks"
        elif len(names) == len(networks) > 1:
            who = "both networks" if len(names) == 2 else f"all {len(names)} networks"
        elif len(networks) > 4:
            who = f"{len(names)} of {len(networks)}"
        else:
            who = in_words(names)
        parts.append(f"{words} {who}")
    return "; ".join(parts)
