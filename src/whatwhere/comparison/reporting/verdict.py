"""The one line that opens a comparison's report.

Each clause comes in several wordings, from the fullest to the briefest, and the line takes the
fullest that fit. A model is called a winner only where its lead is reliable.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from whatwhere.comparison.method import method_of
from whatwhere.comparison.reporting.standings import Outcome, Standings
from whatwhere.results.parts import ALPHA, counted, few_in_words, in_words
from whatwhere.results.result import Result

LINE_LENGTH = 100
_AREAS_BY_NAME = 3
_SOURCE_AND_FOLDER = re.compile(r"\b(hf|timm|torchvision):(.*/)?")


def finding(result: Result) -> str:
    """Say which model wins where, and whether training helped."""
    standings = Standings(result)
    clauses = [
        list(_models_clause(result, standings)),
        list(_training_clause(standings)),
        # The sentences under this line give it too, so it may be dropped.
        [*_interaction_clause(result), ""],
        list(_failure_clause(result)),
    ]
    room = LINE_LENGTH - len("On simulated data: ") * result.simulated
    wordings = itertools.product(*(clause for clause in clauses if clause))
    ending = "."
    if result.record["settings"].get("fixed_stimuli"):
        ending = f", for these {result.record['dataset']['n_stimuli']} stimuli."
    lines = ["; ".join(filter(None, parts)) + ending for parts in wordings]
    return next((line for line in lines if len(line) <= room), min(lines, key=len))


def _models_clause(result: Result, standings: Standings) -> Iterator[str]:
    settings = result.record["settings"]
    method = method_of(result)
    best = standings.best
    if not best:
        yield "There are too few stimuli for a held-out score"
    elif not method.held_out:
        for top in _top_score(standings):
            yield f"{method.preface}, {top}; nothing is tested"
    elif not any(standings.is_tested(area, model) for area, model in best.items()):
        if settings.get("drift"):
            yield "Responses drift with the order of trials, so no score is evidence of tuning"
        else:
            for top in _top_score(standings):
                yield f"The data are too few to test; {top}"
    elif not any(standings.is_above_chance(area, model) for model, area in standings.rows):
        level = "what drift gives" if settings.get("drift") else "chance"
        claim = f"scores above {level}"
        if settings.get("given"):
            claim = f"reliably adds to {few_in_words(settings['given'], 2)}"
        tested = [area for area, model in best.items() if standings.is_tested(area, model)]
        for where in _places(tested, standings, "or"):
            yield f"No model {claim} in {where}"
    elif len(standings.models) == 1:
        yield from _one_model(standings, settings.get("given"))
    elif not _contested_areas(standings):
        yield "The data are too few to test one model against another"
    else:
        wordings = _against_reference(standings) if standings.reference else _winners(standings)
        for wording in wordings:
            if settings.get("given"):
                given = few_in_words(settings["given"], 2)
                yield f"Beyond {given}: {wording}"
            else:
                yield wording


def _top_score(standings: Standings) -> Iterator[str]:
    """All that can be said without a test."""
    scores = {area: standings.rows[model, area]["score"] for area, model in standings.best.items()}
    area = max(scores, key=scores.__getitem__)
    top = f"the top score is {scores[area]:z.2f}"
    yield f"{top} ({standings.best[area]} in {area})"
    yield top


def _one_model(standings: Standings, given: Sequence[str] | None) -> Iterator[str]:
    (model,) = standings.models
    above = [area for area in standings.areas if standings.is_above_chance(area, model)]
    claim = f"adds to {few_in_words(given, 2)}" if given else "scores above chance"
    for name in (model, "The model"):
        for where in _places(above, standings):
            yield f"{name} {claim} in {where}"


def _winners(standings: Standings) -> Iterator[str]:
    wins: dict[str, list[str]] = {}
    undecided = []
    for area in standings.areas:
        winner = standings.winner(area)
        if winner is None:
            undecided.append(area)
        else:
            wins.setdefault(winner, []).append(area)

    if not wins:
        for where in _places(_contested_areas(standings), standings, "or"):
            yield f"No clear winner in {where}"
        return
    wins = dict(sorted(wins.items(), key=lambda item: -len(item[1])))
    if undecided and len(undecided) <= _AREAS_BY_NAME:
        elsewhere = f"no clear winner in {in_words(undecided, 'or')}"
        for names in _namings(standings):
            yield f"{_who_wins(wins, standings, names)}; {elsewhere}"
    for by_name in (_AREAS_BY_NAME, 0):
        for names in _namings(standings):
            yield _who_wins(wins, standings, names, by_name)
    decided = [area for area in standings.areas if area not in undecided]
    yield f"Clear winners in {_share(decided, standings)}"


def _namings(standings: Standings) -> Iterator[dict[str, str]]:
    """Name the models in full, and then without source and folder if that keeps them apart."""
    yield {model: model for model in standings.models}
    brief = {model: _SOURCE_AND_FOLDER.sub("", model) for model in standings.models}
    if len(set(brief.values())) == len(brief):
        yield brief


def _who_wins(
    wins: Mapping[str, Sequence[str]],
    standings: Standings,
    names: Mapping[str, str],
    by_name: int = _AREAS_BY_NAME,
) -> str:
    """As in "a wins in V1 and V2, b in IT"."""
    parts: list[str] = []
    for model, areas in wins.items():
        verb = "in" if parts else "wins in"
        where = in_words(areas) if len(areas) <= by_name else _share(areas, standings)
        parts.append(f"{names[model]} {verb} {where}")
    return ", ".join(parts)


def _contested_areas(standings: Standings) -> list[str]:
    """Those in which some model was tested against another."""
    n_others = len(standings.models) - 1
    return [
        area
        for area, best in standings.best.items()
        if len(standings.others_where(area, best, Outcome.UNTESTED)) < n_others
    ]


def _against_reference(standings: Standings) -> Iterator[str]:
    reference = standings.reference
    assert reference is not None
    ahead = {area: standings.against_reference(area, Outcome.AHEAD) for area in standings.areas}
    n_rivals = len(set(standings.without_twins()) - {reference})
    areas = [area for area, models in ahead.items() if models]
    models = list(dict.fromkeys(itertools.chain(*ahead.values())))
    if not models and any(standings.winner(area) for area in standings.areas):
        yield from _winners(standings)
        return
    for name in (reference, "the reference"):
        if not models:
            yield f"No model is reliably ahead of {name}"
            continue
        if len(models) == 1:
            for where in _places(areas, standings):
                yield f"{models[0]} beats {name} in {where}"
        who = f"{len(models)} of {counted(n_rivals, 'model')}"
        verb = "beats" if len(models) == 1 else "beat"
        if all(len(ahead[area]) == len(models) for area in areas):
            for where in _places(areas, standings):
                yield f"{who} {verb} {name} in {where}"
        else:
            yield f"{who} {verb} {name} in at least one area"


def _training_clause(standings: Standings) -> Iterator[str]:
    networks = standings.trained()
    outcomes = {
        (model, area): standings.training(area, model)
        for model in networks
        for area in standings.areas
    }
    n_tested = sum(outcome is not Outcome.UNTESTED for outcome in outcomes.values())
    helped = [pair for pair, outcome in outcomes.items() if outcome is Outcome.AHEAD]
    n_hurt = sum(outcome is Outcome.BEHIND for outcome in outcomes.values())
    if not n_tested:
        return
    tests = counted(n_tested, "test")
    if n_hurt:
        also = f"helped in {len(helped)} and " if helped else ""
        yield f"training {also}hurt in {n_hurt} of {tests}"
        if helped:
            yield "training had mixed effects"
    elif not helped:
        yield "training did not reliably help"
    elif len(helped) == len(outcomes):
        who = {1: "", 2: " both networks"}.get(len(networks), f" all {len(networks)} networks")
        if len(standings.areas) > 1:
            yield f"training helped{who} in {_share(standings.areas, standings)}"
        yield f"training helped{who}"
    else:
        models = list(dict.fromkeys(model for model, _ in helped))
        areas = list(dict.fromkeys(area for _, area in helped))
        # Only then does naming the networks and the areas claim no more than was found.
        if len(helped) == len(models) * len(areas):
            for names in _namings(standings):
                who = f"{in_words(names[model] for model in models)} "
                for where in _places(areas, standings):
                    yield f"training helped {'' if models == networks else who}in {where}"
        yield f"training helped in {len(helped)} of {tests}"
        yield "training partly helped"


def clearest_interaction(result: Result) -> tuple[str, str, float] | None:
    """Give the model that leans dorsal, its rival and the adjusted p, of the smallest p if any."""
    tested = result.tables["interactions"].dropna(subset="p")
    if tested.empty:
        return None
    row = tested.loc[tested["p"].idxmin()]
    if row["difference"] > 0:
        return row["a"], row["b"], row["p_adjusted"]
    return row["b"], row["a"], row["p_adjusted"]


def _interaction_clause(result: Result) -> Iterator[str]:
    interaction = clearest_interaction(result)
    if interaction is None:
        return
    more_dorsal, other, p_adjusted = interaction
    if p_adjusted <= ALPHA:
        yield f"relative to {other}, {more_dorsal} does better in dorsal areas"


def _failure_clause(result: Result) -> Iterator[str]:
    if result.record.get("failed"):
        yield f"{counted(len(result.record['failed']), 'model')} failed"


def _places(areas: Sequence[str], standings: Standings, conjunction: str = "and") -> Iterator[str]:
    """Name the areas if they are few, and then count them."""
    if len(areas) <= _AREAS_BY_NAME:
        yield in_words(areas, conjunction)
    if conjunction == "or" and len(areas) == len(standings.areas) > 1:
        yield f"any of {len(areas)} areas"
    else:
        yield _share(areas, standings)


def _share(areas: Sequence[str], standings: Standings) -> str:
    total = len(standings.areas)
    if len(areas) < total:
        return f"{len(areas)} of {total} areas"
    return {1: "the one area", 2: "both areas"}.get(total, f"all {total} areas")
