"""The methods text of a comparison."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from whatwhere._utils import references
from whatwhere.comparison.method import method_of
from whatwhere.results.parts import Methods, counted, in_words
from whatwhere.results.result import Result

_MANY_TIES = 0.05
"""The share of tied pairs from which tau-b exceeds tau-a by more than 2.5%."""
_MAX_SNAPSHOTS = 10
"""Up to so many of a run are named one by one. The record identifies them all."""
_READOUTS = {
    "full": "whole",
    "pooled": "averaged over space, time and tokens",
    "cls": "at the class token, or else averaged over space",
}
_FITS = {"stretch": "", "pad": ", padded", "crop": ", cropped"}


def is_contiguous(settings: Mapping[str, Any]) -> bool:
    """Whether splits were contiguous and the null was made of shifts, for a movie or for drift."""
    return bool(settings["movie"] or settings.get("contiguous"))


def models_with_ties(result: Result) -> list[str]:
    """List the matrix models whose ties give them an advantage, under tau-b, over other models."""
    models = result.record["models"]
    tied = [name for name, model in models.items() if model.get("ties", 0) >= _MANY_TIES]
    is_tau_b = result.record["settings"]["metric"] == "tau-b"
    return tied if is_tau_b and len(tied) < len(models) else []


def methods(result: Result) -> Methods:
    """Write three paragraphs: the data and models, the method's part, and the inference."""
    record = result.record
    method = method_of(result)
    scoring = method.methods_text(result)
    paragraphs = [list(data_sentences(result)), [scoring.text]]
    cited = [*scoring.references, *record["dataset"]["citations"]]
    models = [*record["models"].values(), *record.get("given", {}).values()]
    cited += [model["citation"] for model in models]
    tied = models_with_ties(result)
    if tied:
        paragraphs[1].append(
            f"τ-b favours models with many tied dissimilarities ({in_words(tied)}); for comparing "
            "those with other models, τ-a is to be preferred (Nili et al., 2014)."
        )
        cited.append(references.NILI)
    if method.held_out:
        paragraphs.append(list(_inference_sentences(result, method.ratio_scale)))
        cited += _inference_references(result)
    text = "\n\n".join(" ".join(sentences) for sentences in paragraphs if sentences)
    return Methods(text, sorted({source for source in cited if source}))


def describe_sample(result: Result) -> str:
    """As in "15 subjects, 92 stimuli"."""
    dataset = result.record["dataset"]
    if result.record["settings"].get("movie"):
        stimuli = counted(dataset["n_stimuli"], "movie block")
    else:
        stimuli = counted(dataset["n_stimuli"], "stimulus", "stimuli")
    return f"{counted(len(dataset['subjects']), 'subject')}, {stimuli}"


def data_sentences(result: Result) -> Iterator[str]:
    """Say what was compared with what: the data, the response window, and each model's origin."""
    record = result.record
    settings = record["settings"]
    dataset = record["dataset"]
    responses = "simulated responses" if dataset["simulated"] else "responses"
    areas = ""
    if "area" in result.main_table:
        areas = f" of {in_words(result.main_table['area'].unique())}"
    yield (
        f"We compared {counted(len(record['models']), 'model')} with {responses}{areas} "
        f"({describe_sample(result)}), using whatwhere {record['versions']['whatwhere']} with "
        f"seed {record['seed']}."
    )
    yield from window_sentences(dataset)
    noun = "model was" if len(record["models"]) == 1 else "models were"
    yield f"The {noun} {_describe_models(record['models'])}."
    if settings.get("given"):
        given = (
            _describe_models(record["given"])
            if record.get("given")
            else in_words(settings["given"])
        )
        yield f"Each was scored by what it adds to {given}."
    if any(model["input"] for model in record["models"].values()):
        readout = _READOUTS[settings["readout"]]
        whole = [name for name, model in record["models"].items() if model.get("readout") == "full"]
        if whole and settings["readout"] != "full":
            readout += f", but {in_words(whole)} whole"
        yield f"Stimuli were resized bilinearly, and layers were read {readout}."
    if record.get("failed"):
        yield f"We left out {in_words(record['failed'])}, which could not be scored."
    if settings.get("independent") and not settings["movie"]:
        yield (
            "The stimuli were declared independent (no movie, and trials not listed in the order "
            "of presentation), so dependence between them was not measured."
        )


def window_sentences(dataset: Mapping[str, Any]) -> Iterator[str]:
    """State each response window in the record of a `dataset`."""
    windows = dataset.get("windows", [])
    for window in windows:
        whose = f" of {in_words(window['subjects'])}"
        if len(windows) == 1 and len(window["subjects"]) == len(dataset["subjects"]):
            whose = ""
        varies = " (medians, as the window varied between trials)" if window["varies"] else ""
        yield (
            f"Responses{whose} were averaged from {window['start']:g} to {window['stop']:g} s "
            f"after onset{varies}."
        )


def _describe_models(models: Mapping[str, Mapping[str, Any]]) -> str:
    """List the models with their origins. Neighbours that share an input have it stated once."""
    parts = []
    for shared, alike in itertools.groupby(models, lambda name: _describe_input(models[name])):
        names = list(alike)
        origins = dict(_origins({name: models[name] for name in names}))
        if len(names) == 1:
            ((name, origin),) = origins.items()
            details = "; ".join(filter(None, [origin, shared]))
            parts.append(f"{name} ({details})")
        else:
            named = [f"{name} ({origin})" if origin else name for name, origin in origins.items()]
            parts.append(f"{in_words(named)} (each with {shared})")
    return "; ".join(parts[:-1]) + f"; and {parts[-1]}" if len(parts) > 1 else parts[0]


def _origins(models: Mapping[str, Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    """Give each name with its origin. The snapshots of a run share one, from the last of them."""
    for run, of_run in itertools.groupby(models, lambda name: models[name].get("run")):
        names = list(of_run)
        if not run or len(names) == 1:
            yield from ((name, _describe_origin(models[name])) for name in names)
            continue
        names.sort(key=lambda name: models[name]["step"])
        listed = in_words(names) if len(names) <= _MAX_SNAPSHOTS else f"{names[0]} to {names[-1]}"
        last = _describe_origin(models[names[-1]])
        yield listed, f"{len(names)} snapshots of {run}, the last being {last}"


def _describe_origin(model: Mapping[str, Any]) -> str:
    members = model.get("members")
    if not members:
        return model.get("provenance", "")
    origins = [member.get("provenance") or name for name, member in members.items()]
    return f"a group of {counted(len(members), 'seed')}: {' | '.join(origins)}"


def _describe_input(model: Mapping[str, Any]) -> str:
    if model.get("role") == "matrix":
        return "a dissimilarity for each pair of stimuli"
    layers = counted(len(model["layers"]), "layer")
    shown = model["input"]
    if not shown:
        return f"{layers} of given features"
    size = f"{shown['size'][0]} \N{MULTIPLICATION SIGN} {shown['size'][1]} pixels"
    pixels = f"{_describe_frames(shown)}{size}{_FITS[shown['fit']]}{_describe_scaling(shown)}"
    if "depth" in model:
        return f"{layers}; {pixels}; depth from {model['depth']}"
    return f"{layers}; {pixels}"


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
    # With fixed stimuli, the method's text gives its own intervals and tests.
    resampled = not settings.get("fixed_stimuli")
    if resampled and tables["summary"]["low"].notna().any():
        yield _interval_sentence(result)
        if "seeds" in tables:
            yield (
                "Seeds were a random factor beside stimuli and subjects: the variance between seeds "
                "(with Welch's degrees of freedom) was joined to the rest by Banerjee's (1961) "
                "conservative interval."
            )
    has_null = resampled and not settings.get("tested_against_zero")
    if has_null and tables["summary"]["p"].notna().any():
        if is_contiguous(settings):
            null = (
                f"{settings['null_draws']} shifts of the model past a central window of the "
                "responses, without wrapping (Harris, 2020)"
            )
        else:
            null = f"{settings['null_draws']:,} permutations of the stimuli"
        yield f"Scores were tested against chance, one-sided, with {null}."
    if resampled and tables["contrasts"]["p"].notna().any():
        shifts = " and against their own shift null" if is_contiguous(settings) else ""
        yield (
            "Differences between models were paired, tested two-sided against the variance over "
            f"half-samples{shifts}, and adjusted for the false discovery rate (Benjamini and "
            "Hochberg, 1995)."
        )
    yield from _choice_of_contrasts(settings)
    if "twins" in tables and tables["twins"]["p"].notna().any():
        yield (
            "Each network was tested in the same way against its untrained twin, the same "
            "architecture and input with its initial weights, and those tests were adjusted together."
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


def _choice_of_contrasts(settings: Mapping[str, Any]) -> Iterator[str]:
    if settings.get("reference"):
        yield f"Each model was tested against {settings['reference']} only."
    elif settings.get("contrasts") == "leader":
        yield (
            "Each model was tested against an area's best only, with the adjustment counting all "
            "pairs."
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
    if result.record["settings"].get("fixed_stimuli"):
        return False
    return bool(result.tables["summary"]["n_subjects"].max() > 2)


def _inference_references(result: Result) -> Iterator[str]:
    if _generalises_to_subjects(result):
        yield references.HILLIS
    if is_contiguous(result.record["settings"]) and result.tables["summary"]["p"].notna().any():
        yield references.HARRIS
    if result.tables["contrasts"]["p"].notna().any():
        yield references.BENJAMINI
    if "seeds" in result.tables and result.tables["summary"]["low"].notna().any():
        yield references.BANERJEE
