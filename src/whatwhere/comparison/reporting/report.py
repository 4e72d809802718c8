"""The report of a comparison: the answer first, and then the details."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from whatwhere._utils.vocabulary import BETWEEN_SUBJECTS
from whatwhere.comparison.method import method_of
from whatwhere.comparison.reporting import depth, main_figure, snapshots
from whatwhere.comparison.reporting.scale import Scale
from whatwhere.comparison.reporting.standings import Standings
from whatwhere.comparison.reporting.statements import by_area, cautions, overview
from whatwhere.comparison.reporting.text import methods
from whatwhere.comparison.reporting.verdict import finding
from whatwhere.results.parts import ALPHA, Section
from whatwhere.results.result import Result

__all__ = ["cautions", "finding", "methods", "overview", "sections"]

_MAIN = "Models side by side"
_SUMMARY_COLUMNS = (
    "model area layer score low high p ceiling ceiling_upper normalized hierarchy_index"
)
_MAX_CONTRASTS = 500
_BOLD = f"Bold rows are reliable: their adjusted p is {ALPHA} or less."


def sections(result: Result) -> Iterator[Section]:
    """The sections of every comparison, and then those of its method."""
    standings = Standings(result)
    yield from _answer(result, standings)
    if depth.shown_models(result, standings):
        yield Section(
            "Score against depth",
            _depth_caption(result, standings),
            figure=("depth", partial(depth.by_depth, result)),
        )
    yield from _tables(result, standings)
    yield from method_of(result).sections(result)


def _answer(result: Result, standings: Standings) -> Iterator[Section]:
    main = Section(
        _MAIN,
        _main_caption(result, standings),
        figure=("models", partial(main_figure.side_by_side, result)),
    )
    training = Section(
        "Score against training step",
        "Each snapshot's score, with its 95% interval as a band. Level lines are other models.",
        figure=("training", partial(snapshots.over_training, result)),
    )
    statement = Section(
        "Area by area",
        _statement_caption(standings),
        table=by_area(standings),
        in_words=True,
        part_of=_MAIN,
    )
    n_snapshots = sum(map(len, standings.runs().values()))
    if not n_snapshots:
        yield from (main, statement)
    elif 2 * n_snapshots > len(standings.without_twins()):
        yield from (training, statement, main)
    else:
        yield from (main, statement, training)


def _tables(result: Result, standings: Standings) -> Iterator[Section]:
    summary = result.tables["summary"]
    columns = _SUMMARY_COLUMNS.split()
    if "seeds" in result.tables:
        columns.append("n_seeds")
    yield Section("Scores", _summary_caption(result), table=summary.filter(columns), part_of=_MAIN)
    yield Section(
        "Trained against untrained",
        f"Each network's score less that of its untrained twin. {_BOLD}",
        table=result.tables.get("twins"),
    )
    yield Section(
        "Dorsal against ventral",
        "A lead is (A \N{MINUS SIGN} B) / (A + B). A positive difference means that A does better, "
        f"relative to B, in dorsal than in ventral areas. {_BOLD}",
        table=result.interactions.dropna(subset="difference"),
    )
    text = f"The first model's score less the second's, on the same stimuli and subjects. {_BOLD}"
    contrasts = result.contrasts
    if len(contrasts) > _MAX_CONTRASTS and not standings.reference:
        contrasts = _against_best(contrasts, standings)
        text += " These are the tests against each area's best model; contrasts.csv has all."
    yield Section("Model against model", text, table=contrasts)
    yield Section(
        "Each seed",
        "The members of each group, scored one by one.",
        table=result.tables.get("seeds"),
    )
    yield Section(
        "Each pathway",
        "Scores with the layer chosen inside one pathway.",
        table=result.pathways.drop(columns="metric"),
    )


def _against_best(contrasts: pd.DataFrame, standings: Standings) -> pd.DataFrame:
    best = contrasts["area"].map(standings.best)
    return contrasts[(contrasts["model_a"] == best) | (contrasts["model_b"] == best)]


def _main_caption(result: Result, standings: Standings) -> str:
    n_shown = len(main_figure.shown_models(standings))
    n_models = len(standings.without_twins())
    sentences = [_how_scored(result)]
    if Scale(result).is_normalized:
        sentences.append("It is drawn as a share of the ceiling; the tables give it undivided.")
    if main_figure.is_grid(n_shown, len(standings.areas)):
        sentences.append("For intervals, twins and ceilings, draw fewer areas: plot(areas=[...]).")
    elif result.record["settings"].get("fixed_stimuli"):
        sentences.append("Lines are 95% intervals over subjects, for these stimuli only.")
    elif result.summary["low"].notna().any():
        sentences.append("Lines are 95% intervals.")
    if result.contrasts["p"].notna().any():
        sentences.append(
            f"Reliable means an adjusted p of {ALPHA} or less in a paired test, which can hold "
            "where intervals overlap."
        )
    if standings.twin_of and not main_figure.is_grid(n_shown, len(standings.areas)):
        sentences.append("An arrow leads from a twin to its network where they differ reliably.")
    if n_shown < n_models:
        sentences.append(
            f"Of {n_models:,} models, the {n_shown} that are named are the best, with any "
            "baselines and reference; the table of scores names all."
        )
    return " ".join(sentences)


def _statement_caption(standings: Standings) -> str:
    if all(model in standings.twin_of for model in standings.trained()):
        return ""
    return "For a run without a twin, training is its last snapshot against its first."


def _depth_caption(result: Result, standings: Standings) -> str:
    sentences = ["Every layer, averaged over subjects."]
    has_bands = "layers" in result.tables and result.tables["layers"]["low"].notna().any()
    if has_bands and len(standings.areas) <= depth.MAX_COLUMNS:
        sentences.append("Bands are 95% intervals.")
    sentences.append("The peak of a curve is not held out, and flatters a model with many layers.")
    n_shown = len(depth.shown_models(result, standings))
    if n_shown < len(depth.deep_models(result, standings)):
        sentences.append(
            f'These are the best {n_shown} models; plot("depth", models=[...]) draws others.'
        )
    return " ".join(sentences)


def _how_scored(result: Result) -> str:
    if result.record["settings"].get("fixed_stimuli"):
        return "Each subject's layer was chosen on the other subjects, or on other stimuli."
    if method_of(result).held_out:
        return "Each score comes from stimuli that had no part in choosing the layer."
    return "Each score is the best layer's, chosen on the same data."


def _summary_caption(result: Result) -> str:
    sentences = []
    if method_of(result).held_out:
        sentences.append("Low and high bound the 95% interval, and p is against chance.")
    sentences.append("The hierarchy index is the best layer's depth, as a share of its pathway.")
    if (result.summary["ceiling_kind"] == BETWEEN_SUBJECTS).any():
        sentences.append(
            "The ceiling compares each subject with the others, so it is a lower bound."
        )
    return " ".join(sentences)
