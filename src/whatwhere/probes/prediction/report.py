"""The report of the prediction probe."""

from collections.abc import Iterator

from whatwhere._utils import references
from whatwhere.results import style
from whatwhere.results.parts import Methods, Section, counted
from whatwhere.results.result import Result

METHOD = (
    "From the start of a clip, a model predicted its next three blocks of five frames. "
    "Step accuracy is how often a prediction matched its own block better than the other two, "
    "at the same place in the same clip; ties share."
)


def finding(result: Result) -> str:
    model, untrained, *_ = result.tables["probe"].itertuples()
    interval = f" ({model.low:.0%} to {model.high:.0%})" if model.low <= model.high else ""
    return (
        f"In held-out clips of {result.record['dataset']['name']}, {model.model} picks the right "
        f"future step {model.accuracy:.0%} of the time{interval}, against {untrained.accuracy:.0%} "
        f"for the untrained network and {model.chance:.0%} by chance."
    )


def sections(result: Result) -> Iterator[Section]:
    table = result.tables["probe"]
    figure, (ax,) = style.panels(1, height=1.3, extra=0.2)
    ax.hlines(table["model"], 100 * table["low"], 100 * table["high"], color="black")
    ax.plot(100 * table["accuracy"], table["model"], "o", color="black")
    ax.axvline(100 * table["chance"][0], color=style.GREY, linestyle=":")
    ax.set(xlabel="Step accuracy (%)", xlim=(0, 100), ylim=(len(table) - 0.5, -0.5))
    yield Section(
        "Step accuracy",
        "With 95% intervals. Predictions made from another clip's past must be at chance, the dotted "
        "line; if they are not, a block gives away its own place in the sample.",
        ("prediction", figure),
        table.drop(columns=["pathway", "task"]),
    )


def methods(result: Result) -> Methods:
    record, settings = result.record, result.record["settings"]
    return Methods(
        f"Using whatwhere {record['versions']['whatwhere']} with seed {record['seed']}, we drew "
        f"{settings['n_samples']:,} held-out clips from "
        f"{counted(settings['n_sources'], 'independent source')}. {METHOD} Intervals are t "
        "intervals over the sources.",
        [references.BAKHTIARI],
    )
