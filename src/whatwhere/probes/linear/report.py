"""The report of a linear probe."""

from collections.abc import Iterator

import pandas as pd

from whatwhere._utils.vocabulary import NO_PATHWAYS
from whatwhere.probes.figures import accuracy_curves
from whatwhere.probes.linear.result import LinearProbe
from whatwhere.results.parts import Methods, Section, in_words


def finding(result: LinearProbe) -> str:
    table = result.probe
    model, control = table["model"].unique()
    stimuli = result.record["dataset"]["name"]
    if result.record["settings"]["shuffle"]:
        stimuli += " with shuffled labels"
    return (
        f"On {stimuli}, a linear probe of {model} reaches {_accuracies(table, model)}, against "
        f"{_accuracies(table, control)} for the untrained network and "
        f"{table['chance'].iloc[0]:.0%} by chance."
    )


def _accuracies(table: pd.DataFrame, model: str) -> str:
    """As in "65% (path1) and 68% (path2)"."""
    texts = []
    for row in table[table["model"] == model].itertuples():
        pathway = "" if row.pathway == NO_PATHWAYS else f" ({row.pathway})"
        texts.append(f"{row.accuracy:.0%}{pathway}")
    return in_words(texts)


def sections(result: LinearProbe) -> Iterator[Section]:
    yield Section(
        "Accuracy",
        "On held-out stimuli, with 95% intervals. An untrained network can do well at a probe; "
        "what training added is the distance between the two. The table is for each pathway's "
        "last layer.",
        figure=("probe", lambda: accuracy_curves(result.curves)),
        table=result.probe,
    )
    yield Section(
        "Every point", "The values in the figure.", table=result.curves.drop(columns="task")
    )


def methods(result: LinearProbe) -> Methods:
    record = result.record
    settings = record["settings"]
    model = next(iter(record["models"]))
    text = (
        f"Using whatwhere {record['versions']['whatwhere']} with seed {record['seed']}, we trained "
        f"a classifier to tell {settings['description']}. Each frozen layer of {model} was "
        "averaged over space and time, standardised, and given to a multinomial logistic "
        f"regression (L2 penalty, C = 1), fitted on {settings['n_train']:,} stimuli and tested on "
        f"{settings['n_test']:,} others. Intervals are Wilson's, over the test stimuli. The "
        "control is the same architecture with the weights that its training starts from."
    )
    citations = {entry["citation"] for entry in record["models"].values()}
    citations.update(record["dataset"]["citations"])
    return Methods(text, sorted(filter(None, citations)))
