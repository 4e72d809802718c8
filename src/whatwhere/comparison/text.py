"""The finding and the methods paragraph of a comparison."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from whatwhere._utils import references
from whatwhere._utils.vocabulary import BETWEEN_SUBJECTS, FROM_REPEATS, SPLIT_HALF
from whatwhere.results.parts import Methods, counted, in_words, p_value
from whatwhere.results.result import Result
from whatwhere.results.style import METRIC_LABELS

ALPHA = 0.05
_BY_PAPER = {
    "rsa": (
        "We followed the protocol of Bakhtiari et al. (2021): the similarity matrix of a random "
        "half of the repeats was scored "
        "100 times, and divided by the agreement between the halves. A block's score is the "
        "mean over its convolutions, image models "
        "saw a clip's first frame, and the best layer was chosen on the data that it "
        "was scored on.",
        references.BAKHTIARI,
    ),
    "encoding": (
        "We followed the protocol of Sarch et al. (2023): ridge regression from 1,000 principal "
        "components, tested on 15% of the "
        "stimuli, with each unit's R² divided by its noise ceiling. The best layer was chosen "
        "on the test stimuli, and models were "
        "compared by unadjusted paired t-tests across subjects.",
        references.SARCH,
    ),
}


def is_contiguous(settings: Mapping[str, Any]) -> bool:
    """Whether splits were contiguous and the null was made of shifts, for a movie or for drift."""
    return bool(settings["movie"] or settings.get("contiguous"))


def finding(result: Result) -> str:
    summary = result.tables["summary"].dropna(subset="score")
    if summary.empty:
        return "There are too few stimuli for a held-out score, so no model can be said to match."
    best = summary.loc[summary.groupby("area", sort=False)["score"].idxmax()]
    if result.record["settings"].get("drift") and best["p"].isna().all():
        return (
            "The responses drift or carry over between trials, and the order of trials ties the "
            "stimuli to time, so no score can be tested or taken as evidence of tuning."
        )
    if summary["p"].notna().all() and not (summary["p"] <= ALPHA).any():
        drift = result.record["settings"].get("drift")
        level = "what drift along the order of trials gives" if drift else "chance"
        return f"No model scores above {level} in {_where(best, len(best))}."
    leaders = best["model"].value_counts(sort=False).sort_values(ascending=False, kind="stable")
    clauses = [
        _leader(result, best[best["model"] == name], len(best)) for name in leaders.index[:2]
    ]
    if result.record["settings"]["protocol"] == "paper":
        return f"By the paper's protocol, {'; '.join(clauses)}."
    if best["p"].isna().all():
        return f"{'; '.join(clauses)}; but the data are too few to test that."
    return f"{'; '.join(clauses)}{_interaction(result.tables['interactions'])}."


def _leader(result: Result, won: pd.DataFrame, n_areas: int) -> str:
    """A clause on one model and the areas in which it scores highest."""
    model, metric = won["model"].iloc[0], METRIC_LABELS[won["metric"].iloc[0]]
    scores = " to ".join(
        dict.fromkeys(f"{score:.2f}" for score in won["score"].agg(["min", "max"]))
    )
    alone, above = len(result.record["models"]) == 1, won[won["p"] <= ALPHA]
    clause = (
        f"{model} {'matches' if alone else 'scores highest in'} {_where(won, n_areas)} "
        f"({metric} {scores})"
    )
    if won["p"].isna().all():
        return clause
    if above.empty:
        return (
            f"{model} is not above chance in {_where(won, n_areas)}"
            + ", where it scores highest" * (not alone)
        )
    if alone:
        return f"{clause}, above chance" + f" in {_where(above, n_areas)}" * (len(above) < len(won))
    return clause + _against_the_rest(result.tables["contrasts"], model, above, len(won), n_areas)


def _where(rows: pd.DataFrame, n_areas: int) -> str:
    if len(rows) <= 3:
        return in_words(rows["area"])
    return f"all {n_areas} areas" if len(rows) == n_areas else f"{len(rows)} of {n_areas} areas"


def _against_the_rest(
    contrasts: pd.DataFrame, leader: str, above: pd.DataFrame, n_won: int, n_areas: int
) -> str:
    own = contrasts[
        contrasts["area"].isin(above["area"])
        & ((contrasts["model_a"] == leader) | (contrasts["model_b"] == leader))
    ]
    if own["p"].isna().all():
        return ", but the data are too few to test its lead"
    clear = (own["p_adjusted"] <= ALPHA).groupby(own["area"]).all()
    ahead = above[above["area"].isin(clear.index[clear])]
    if ahead.empty:
        return ", but is not reliably ahead of every other model"
    return ", reliably ahead of every other model" + (
        "" if len(ahead) == n_won else f" in {_where(ahead, n_areas)}"
    )


def _interaction(interactions: pd.DataFrame) -> str:
    tested = interactions.dropna(subset="p")
    if tested.empty:
        return ""
    row = tested.loc[tested["p"].idxmin()]
    if row["p_adjusted"] > ALPHA:
        return "; no lead differs reliably between dorsal and ventral areas"
    a, b = (row["a"], row["b"]) if row["difference"] > 0 else (row["b"], row["a"])
    return (
        f"; relative to {b}, {a} does better in dorsal than in ventral areas (adjusted "
        f"{p_value(row['p_adjusted'])})"
    )


def methods(result: Result) -> Methods:
    record, summary = result.record, result.tables["summary"]
    settings, dataset = record["settings"], record["dataset"]
    stimuli = counted(
        dataset["n_stimuli"], *(("movie block",) if settings["movie"] else ("stimulus", "stimuli"))
    )
    models = [_model(name, model) for name, model in record["models"].items()]
    readout = {
        "full": "whole",
        "pooled": "averaged over space, time and tokens",
        "cls": "at the class token, or else averaged over space",
    }
    method, cited = (_rsa if settings["method"] == "rsa" else _encoding)(
        settings, set(summary["ceiling_kind"])
    )
    inference = _inference(result)
    if settings["protocol"] == "paper":
        (*method, source), inference = _BY_PAPER[settings["method"]], []
        cited = [source]
    sentences = [
        f"We compared {in_words(models)} with {'simulated ' * dataset['simulated']}responses of "
        f"{in_words(summary['area'].unique())} ({counted(len(dataset['subjects']), 'subject')}, "
        f"{stimuli}), "
        f"using whatwhere {record['versions']['whatwhere']} with seed {record['seed']}.",
        f"Stimuli were resized bilinearly, and layers were read {readout[settings['readout']]}.",
        *method,
        *inference,
    ]
    cited += [references.HILLIS] * bool(summary["n_subjects"].max() > 2) + [
        references.HARRIS
    ] * bool(is_contiguous(settings) and summary["p"].notna().any())
    cited += [references.BENJAMINI] * bool(result.tables["contrasts"]["p"].notna().any())
    cited = cited[:1] if settings["protocol"] == "paper" else cited
    cited += [*dataset["citations"], *(model["citation"] for model in record["models"].values())]
    return Methods(" ".join(sentences), sorted(set(filter(None, cited))))


def _model(name: str, model: Mapping[str, Any]) -> str:
    if not (given := model["input"]):
        return f"{name} ({counted(len(model['layers']), 'layer')} of given features)"
    frames = f"{given['frames']} frames of " if given["frames"] else ""
    if given["frames"] and given.get("sampling") == "windows":
        rate = given["frame_rate"]
        spacing = f"frames at {rate:.3g} a second" if rate else "consecutive frames"
        frames = f"windows of {given['frames']} {spacing}, "
    scaling = ", each standardised" if given["z_score"] else _normalisation(given)
    depth = f"; depth from {model['depth']}" if "depth" in model else ""
    fit = {"stretch": "", "pad": ", padded", "crop": ", cropped"}[given["fit"]]
    return (
        f"{name} ({counted(len(model['layers']), 'layer')}; {frames}{given['size'][0]} "
        f"\N{MULTIPLICATION SIGN} {given['size'][1]} pixels{fit}{scaling}{depth})"
    )


def _normalisation(given: Mapping[str, Any]) -> str:
    if set(given["mean"]) == {0} and set(given["std"]) == {1}:
        return ""
    mean, std = (
        "/".join(f"{value:.3g}" for value in (values if len(set(values)) > 1 else values[:1]))
        for values in (given["mean"], given["std"])
    )
    order = ", in BGR order" if given.get("channel_order") == "BGR" else ""
    return f", normalised by mean {mean} and deviation {std}{order}"


def _rsa(settings: Mapping[str, Any], ceilings: set[str]) -> tuple[list[str], list[str]]:
    sentences = [
        "For representational similarity analysis (Kriegeskorte et al., 2008), repeats "
        "were averaged, "
        "each unit and feature was centred across stimuli, and each pair of stimuli was "
        "compared by "
        "Pearson's correlation; matrices that came ready-made were used as given.",
        f"Matrices were compared by {METRIC_LABELS[settings['metric']]} over the entries above "
        "the diagonal"
        + (
            f", in {settings['subsets']} disjoint subsets of the stimuli."
            if settings["subsets"] > 1
            else "."
        ),
        "For each subject and area, the layer was chosen on one "
        f"{'contiguous' if is_contiguous(settings) else 'random'} "
        "half of the stimuli and scored on the other, both ways, over "
        f"{settings['splits']} splits.",
    ]
    if SPLIT_HALF in ceilings:
        sentences.append(
            "The noise ceiling is the score expected of the true model, found from the "
            "agreement between "
            "random halves of the repeats with the Spearman-Brown correction."
        )
    if BETWEEN_SUBJECTS in ceilings:
        sentences.append(
            "Without repeats, the ceiling is each subject's agreement with the mean ranks of "
            "the others, "
            "a lower bound (Nili et al., 2014)."
        )
    return sentences, [references.KRIEGESKORTE] + [references.NILI] * (BETWEEN_SUBJECTS in ceilings)


def _encoding(settings: Mapping[str, Any], ceilings: set[str]) -> tuple[list[str], list[str]]:
    sentences = [
        "For encoding models (Naselaris et al., 2011), repeats were averaged, and "
        f"{'the last' if is_contiguous(settings) else 'a random'} "
        f"{settings['test_share']:.0%} of the stimuli were set aside for testing. On the rest, "
        "each layer was reduced to "
        f"at most {settings['components']:,} principal components, and a ridge regression with "
        "an intercept was fitted "
        f"to each unit, with one of {settings['penalties']} penalties chosen by "
        f"{settings['folds']}-fold cross-validation.",
        "The same cross-validation chose the layer for each subject and area, and the score is "
        "the area's mean R² on the test stimuli.",
    ]
    if FROM_REPEATS in ceilings:
        sentences.append(
            "A unit's noise ceiling is the share of its variance that is signal (Allen et al., "
            "2022); units below "
            f"{settings['min_ceiling']:.0%} were left out, and the noise-corrected score is the "
            "mean R² over the mean ceiling."
        )
    return sentences, [references.NASELARIS] + [references.ALLEN_NSD] * (FROM_REPEATS in ceilings)


def _inference(result: Result) -> list[str]:
    settings, summary = result.record["settings"], result.tables["summary"]
    pieces = (
        "units"
        if settings["resample"] == "units"
        else "contiguous stretches of the movie"
        if settings["movie"]
        else "stimuli"
    )
    null = (
        f"{settings['null_draws']} shifts of the model past a central window of the responses, "
        "without wrapping (Harris, 2020)"
        if is_contiguous(settings)
        else f"{settings['null_draws']:,} permutations of the stimuli"
    )
    said = {
        "The 95% intervals are t intervals, with the variance taken from "
        f"{settings['resamples']:,} half-samples of the {pieces}"
        + (
            ", and from the spread between subjects (Hillis, 2007)."
            if summary["n_subjects"].max() > 2
            else "."
        ): summary["low"],
        f"Scores were tested against chance, one-sided, with {null}.": summary["p"],
        "Differences between models were paired, tested two-sided against the variance over "
        "half-samples"
        + (" and against their own shift null" if is_contiguous(settings) else "")
        + ", and adjusted for the false discovery rate (Benjamini and "
        "Hochberg, 1995).": result.tables["contrasts"]["p"],
        "The interaction is the relative lead (A \N{MINUS SIGN} B) / (A + B) in dorsal areas "
        "less that in ventral areas, "
        + "on the scale of Pearson's r, " * (settings["method"] == "rsa")
        + "so that a noisier stream does not produce one."
        + " Since noise also worsens a fit, it had to hold both for R² and for the covariance of "
        "responses with predictions made under one penalty for all units."
        * settings.get("interaction_tested_twice", False): result.tables["interactions"]["p"],
    }
    sentences = [sentence for sentence, values in said.items() if values.notna().any()]
    if settings.get("drift"):
        sentences.append(
            "Responses depended on neighbouring trials, in an order that tied the stimuli to time, "
            "so no interval is given and no noise ceiling was estimated."
        )
    return sentences
