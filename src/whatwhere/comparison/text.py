"""The words of a comparison's report: the sentence that opens it, and its methods paragraph."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from whatwhere._utils import references
from whatwhere.comparison.method import method_of
from whatwhere.results.parts import Methods, counted, in_words, p_value
from whatwhere.results.result import Result
from whatwhere.results.style import METRIC_LABELS

ALPHA = 0.05
_READOUTS = {
    "full": "whole",
    "pooled": "averaged over space, time and tokens",
    "cls": "at the class token, or else averaged over space",
}
_FITS = {"stretch": "", "pad": ", padded", "crop": ", cropped"}


def is_contiguous(settings: Mapping[str, Any]) -> bool:
    """Whether splits were contiguous and the null was made of shifts, for a movie or for drift."""
    return bool(settings["movie"] or settings.get("contiguous"))


def finding(result: Result) -> str:
    """Say which models lead where, and how sure that is."""
    summary = result.tables["summary"].dropna(subset="score")
    if summary.empty:
        return "There are too few stimuli for a held-out score, so no model can be said to match."
    settings = result.record["settings"]
    best = summary.loc[summary.groupby("area", sort=False)["score"].idxmax()]
    if settings.get("drift") and best["p"].isna().all():
        return (
            "The responses drift or carry over between trials, and the order of trials ties the "
            "stimuli to time, so no score can be tested or taken as evidence of tuning."
        )
    if (summary["p"] > ALPHA).all():
        level = "what drift along the order of trials gives" if settings.get("drift") else "chance"
        return f"No model scores above {level} in {_which_areas(best, len(best))}."

    wins = best["model"].value_counts(sort=False).sort_values(ascending=False, kind="stable")
    leaders = "; ".join(
        _leader_clause(result, best[best["model"] == model], len(best)) for model in wins.index[:2]
    )
    method = method_of(result)
    if not method.held_out:
        return f"{method.preface}, {leaders}."
    if best["p"].isna().all():
        return f"{leaders}; but the data are too few to test that."
    return f"{leaders}{_interaction_clause(result.tables['interactions'])}."


def _leader_clause(result: Result, won: pd.DataFrame, n_areas: int) -> str:
    """Of one model. `won` holds its summary's rows in the areas where it scores highest."""
    model = won["model"].iloc[0]
    metric = won["metric"].iloc[0]
    lowest = f"{won['score'].min():.2f}"
    highest = f"{won['score'].max():.2f}"
    scores = lowest if lowest == highest else f"{lowest} to {highest}"
    is_alone = len(result.record["models"]) == 1
    verb = "matches" if is_alone else "scores highest in"
    areas = _which_areas(won, n_areas)
    clause = f"{model} {verb} {areas} ({METRIC_LABELS.get(metric, metric)} {scores})"
    if won["p"].isna().all():
        return clause

    above_chance = won[won["p"] <= ALPHA]
    if above_chance.empty:
        clause = f"{model} is not above chance in {areas}"
        return clause if is_alone else f"{clause}, where it scores highest"
    if not is_alone:
        contrasts = result.tables["contrasts"]
        return clause + _lead_clause(contrasts, model, above_chance, len(won), n_areas)
    if len(above_chance) < len(won):
        return f"{clause}, above chance in {_which_areas(above_chance, n_areas)}"
    return f"{clause}, above chance"


def _which_areas(rows: pd.DataFrame, n_areas: int) -> str:
    if len(rows) <= 3:
        return in_words(rows["area"])
    if len(rows) == n_areas:
        return f"all {n_areas} areas"
    return f"{len(rows)} of {n_areas} areas"


def _lead_clause(
    contrasts: pd.DataFrame, leader: str, above_chance: pd.DataFrame, n_won: int, n_areas: int
) -> str:
    """Of whether the `leader` is ahead of the rest, in the areas where it is `above_chance`."""
    has_leader = (contrasts["model_a"] == leader) | (contrasts["model_b"] == leader)
    tests = contrasts[has_leader & contrasts["area"].isin(above_chance["area"])]
    if tests["p"].isna().all():
        return ", but the data are too few to test its lead"
    beats_all = (tests["p_adjusted"] <= ALPHA).groupby(tests["area"]).all()
    ahead = above_chance[above_chance["area"].isin(beats_all.index[beats_all])]
    if ahead.empty:
        return ", but is not reliably ahead of every other model"
    if len(ahead) == n_won:
        return ", reliably ahead of every other model"
    return f", reliably ahead of every other model in {_which_areas(ahead, n_areas)}"


def _interaction_clause(interactions: pd.DataFrame) -> str:
    tested = interactions.dropna(subset="p")
    if tested.empty:
        return ""
    row = tested.loc[tested["p"].idxmin()]
    if row["p_adjusted"] > ALPHA:
        return "; no lead differs reliably between dorsal and ventral areas"
    more_dorsal = row["a"] if row["difference"] > 0 else row["b"]
    other = row["b"] if row["difference"] > 0 else row["a"]
    return (
        f"; relative to {other}, {more_dorsal} does better in dorsal than in ventral areas "
        f"(adjusted {p_value(row['p_adjusted'])})"
    )


def methods(result: Result) -> Methods:
    """Write the methods paragraph: the data and models, the method's part, and the inference."""
    record = result.record
    method = method_of(result)
    scoring = method.methods_text(result)
    sentences = [*_data_sentences(result), scoring.text]
    cited = [*scoring.references, *record["dataset"]["citations"]]
    cited += [model["citation"] for model in record["models"].values()]
    if method.held_out:
        sentences += _inference_sentences(result, method.ratio_scale)
        cited += _inference_references(result)
    return Methods(" ".join(sentences), sorted({source for source in cited if source}))


def _data_sentences(result: Result) -> Iterator[str]:
    record = result.record
    settings = record["settings"]
    dataset = record["dataset"]
    models = in_words(_describe_model(name, model) for name, model in record["models"].items())
    responses = "simulated responses" if dataset["simulated"] else "responses"
    areas = in_words(result.tables["summary"]["area"].unique())
    subjects = counted(len(dataset["subjects"]), "subject")
    if settings["movie"]:
        stimuli = counted(dataset["n_stimuli"], "movie block")
    else:
        stimuli = counted(dataset["n_stimuli"], "stimulus", "stimuli")
    yield (
        f"We compared {models} with {responses} of {areas} ({subjects}, {stimuli}), "
        f"using whatwhere {record['versions']['whatwhere']} with seed {record['seed']}."
    )
    yield f"Stimuli were resized bilinearly, and layers were read {_READOUTS[settings['readout']]}."
    if settings.get("independent") and not settings["movie"]:
        yield (
            "The stimuli were declared independent (no movie, and trials not listed in the order "
            "of presentation), so dependence between them was not measured."
        )


def _describe_model(name: str, model: Mapping[str, Any]) -> str:
    layers = counted(len(model["layers"]), "layer")
    shown = model["input"]
    if not shown:
        return f"{name} ({layers} of given features)"
    size = f"{shown['size'][0]} \N{MULTIPLICATION SIGN} {shown['size'][1]} pixels"
    pixels = f"{_describe_frames(shown)}{size}{_FITS[shown['fit']]}{_describe_scaling(shown)}"
    if "depth" in model:
        return f"{name} ({layers}; {pixels}; depth from {model['depth']})"
    return f"{name} ({layers}; {pixels})"


def _describe_frames(shown: Mapping[str, Any]) -> str:
    n_frames = shown["frames"]
    if not n_frames:
        return ""
    if shown.get("sampling") != "windows":
        return f"{n_frames} frames of "
    if shown["frame_rate"]:
        return f"windows of {n_frames} frames at {shown['frame_rate']:.3g} a second, "
    return f"windows of {n_frames} consecutive frames, "


def _describe_scaling(shown: Mapping[str, Any]) -> str:
    if shown["z_score"]:
        return ", each standardised"
    if set(shown["mean"]) == {0} and set(shown["std"]) == {1}:
        return ""
    mean = _by_channel(shown["mean"])
    deviation = _by_channel(shown["std"])
    order = ", in BGR order" if shown.get("channel_order") == "BGR" else ""
    return f", normalised by mean {mean} and deviation {deviation}{order}"


def _by_channel(values: list[float]) -> str:
    """As in "0.485/0.456/0.406", or one number if they are equal."""
    if len(set(values)) == 1:
        values = values[:1]
    return "/".join(f"{value:.3g}" for value in values)


def _inference_sentences(result: Result, ratio_scale: str) -> Iterator[str]:
    """One for each kind of interval or test that the tables hold."""
    settings = result.record["settings"]
    tables = result.tables
    if tables["summary"]["low"].notna().any():
        yield _interval_sentence(result)
    if tables["summary"]["p"].notna().any():
        if is_contiguous(settings):
            null = (
                f"{settings['null_draws']} shifts of the model past a central window of the "
                "responses, without wrapping (Harris, 2020)"
            )
        else:
            null = f"{settings['null_draws']:,} permutations of the stimuli"
        yield f"Scores were tested against chance, one-sided, with {null}."
    if tables["contrasts"]["p"].notna().any():
        shifts = " and against their own shift null" if is_contiguous(settings) else ""
        yield (
            "Differences between models were paired, tested two-sided against the variance over "
            f"half-samples{shifts}, and adjusted for the false discovery rate (Benjamini and "
            "Hochberg, 1995)."
        )
    if tables["interactions"]["p"].notna().any():
        scale = f"on the scale of {ratio_scale}, " if ratio_scale else ""
        yield (
            "The interaction is the relative lead (A \N{MINUS SIGN} B) / (A + B) in dorsal areas "
            f"less that in ventral areas, {scale}so that a noisier stream does not produce one."
        )
        if settings.get("interaction_tested_twice"):
            yield (
                "Since noise also worsens a fit, it had to hold both for R² and for the covariance "
                "of responses with predictions made under one penalty for all units."
            )
    if settings.get("drift"):
        yield (
            "Responses depended on neighbouring trials, in an order that tied the stimuli to time, "
            "so no interval is given and no noise ceiling was estimated."
        )


def _interval_sentence(result: Result) -> str:
    settings = result.record["settings"]
    if settings.get("resample") == "units":
        pieces = "units"
    elif settings["movie"]:
        pieces = "contiguous stretches of the movie"
    else:
        pieces = "stimuli"
    sentence = (
        "The 95% intervals are t intervals, with the variance taken from "
        f"{settings['resamples']:,} half-samples of the {pieces}"
    )
    if _generalises_to_subjects(result):
        sentence += ", and from the spread between subjects (Hillis, 2007)"
    return f"{sentence}."


def _generalises_to_subjects(result: Result) -> bool:
    return bool(result.tables["summary"]["n_subjects"].max() > 2)


def _inference_references(result: Result) -> Iterator[str]:
    if _generalises_to_subjects(result):
        yield references.HILLIS
    if is_contiguous(result.record["settings"]) and result.tables["summary"]["p"].notna().any():
        yield references.HARRIS
    if result.tables["contrasts"]["p"].notna().any():
        yield references.BENJAMINI
