"""The parts of a report that the methods which compare matrices share."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from whatwhere._utils import references
from whatwhere._utils.vocabulary import BETWEEN_SUBJECTS, SPLIT_HALF
from whatwhere.results.parts import Methods, Section
from whatwhere.results.result import Result
from whatwhere.stats.distance import CORRELATION, EUCLIDEAN


def joined(parts: Sequence[Methods]) -> Methods:
    """Make one paragraph of several."""
    cited = [reference for part in parts for reference in part.references]
    return Methods(" ".join(part.text for part in parts if part.text), cited)


def in_subsets(settings: Mapping[str, Any]) -> str:
    """Give the end of a sentence, if the stimuli were scored in subsets."""
    if settings["subsets"] > 1:
        return f", in {settings['subsets']} disjoint subsets of the stimuli"
    return ""


def distance_text(distance: str, folds: Sequence[str] = ("runs or else repeats",)) -> Methods:
    """Say how the brain's matrix was made. `folds` is what crossnobis was cross-validated over."""
    if distance == CORRELATION:
        return Methods(
            "Repeats were averaged, each unit and feature was centred across stimuli, and each "
            "pair of stimuli was compared by Pearson's correlation; matrices that came ready-made "
            "were used as given."
        )
    if distance == EUCLIDEAN:
        return Methods(
            "Repeats were averaged, and each pair of stimuli was compared by the squared Euclidean "
            "distance."
        )
    return Methods(
        "Responses to each pair of stimuli were compared by the crossnobis distance (Walther et "
        f"al., 2016), cross-validated over {' or '.join(reversed(folds))}, with the noise "
        "covariance shrunk towards its diagonal (Schäfer and Strimmer, 2005) and a leave-one-out "
        "correction for estimating it from the same trials.",
        [references.WALTHER, references.SCHAEFER],
    )


def given_text(regression: str, settings: Mapping[str, Any]) -> Methods:
    """Say how given models were taken out, after the method's own sentence on its `regression`."""
    if settings.get("contiguous"):
        regression += " The regression also held a spline in the time between the two stimuli."
    return Methods(
        f"{regression} Each given model entered at its own best layer, chosen without the data "
        "that were scored. The null moved the model's residuals (Freedman and Lane, 1983), and a "
        "score also had to exceed zero by a t test on its standard error; the larger p is given.",
        [references.FREEDMAN_LANE],
    )


def design_text(result: Result) -> Methods:
    """Say how the layer was chosen; and for a fixed design, how the scores were tested."""
    # Imported late, with Matplotlib.
    from whatwhere.comparison.reporting.text import is_contiguous

    settings = result.record["settings"]
    split = "contiguous" if is_contiguous(settings) else "random"
    on_halves = (
        f"chosen on one {split} half of the stimuli and scored on the other, both ways, over "
        f"{settings['splits']} splits"
    )
    if not settings.get("fixed_stimuli"):
        return Methods(f"For each subject and area, the layer was {on_halves}.")

    summary = result.tables["summary"]
    sentences = ["The stimuli were few, and were treated as fixed by design."]
    if (summary["n_subjects"] > 1).any():
        sentences.append(
            "Each subject was scored on all stimuli, at the layer that was best in the others."
        )
    if (summary["n_subjects"] == 1).any():
        sentences.append(
            "In an area with one subject, a model with one layer was scored on all stimuli; for "
            f"any other the layer was {on_halves}."
        )
    if summary["low"].notna().any():
        sentences.append(
            "The 95% intervals and all contrasts are t statistics over subjects, with the "
            "uncertainty of the layer added, and hold for these stimuli only. Contrasts were "
            "adjusted for the false discovery rate (Benjamini and Hochberg, 1995). Against chance, "
            "p is the larger of that of a one-sided t test and, where the design allows enough "
            f"relabellings, that of {settings['null_draws']:,} permutations of the stimuli."
        )
        return Methods(" ".join(sentences), [references.BENJAMINI])
    if summary["p"].notna().any():
        sentences.append(
            f"Scores were tested against chance, one-sided, with {settings['null_draws']:,} "
            "permutations of the stimuli."
        )
    return Methods(" ".join(sentences))


def ceiling_text(result: Result) -> Methods:
    """Describe each kind of noise ceiling that the result has."""
    kinds = set(result.tables["summary"]["ceiling_kind"])
    parts = []
    if SPLIT_HALF in kinds:
        correction = "with the Spearman-Brown correction"
        if result.record["settings"].get("distance", CORRELATION) != CORRELATION:
            correction = "and that of each half with the whole"
        parts.append(
            Methods(
                "The noise ceiling is the score expected of the true model, found from the "
                f"agreement between random halves of the repeats {correction}."
            )
        )
    if BETWEEN_SUBJECTS in kinds:
        parts.append(
            Methods(
                "Without repeats, the ceiling is each subject's agreement with the mean of the "
                "others, a lower bound; with the subject in that mean it is an upper one (Nili et "
                "al., 2014).",
                [references.NILI],
            )
        )
    return joined(parts)


def matrices_section(result: Result, remark: str = "") -> Section:
    """Show the areas' matrices beside the models'."""
    # Imported late, with Matplotlib.
    from whatwhere.comparison.reporting import figures

    caption = (
        "The areas, then each model's best layer over all areas. Up to 200 stimuli, in the order "
        f"of their ids. {remark}"
    )
    return Section(
        "Similarity matrices", caption.strip(), ("matrices", partial(figures.matrices, result))
    )
