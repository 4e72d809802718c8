"""Models against a data set."""

from collections.abc import Sequence
from typing import Any

from whatwhere.comparison import paper
from whatwhere.comparison.record import dataset_record
from whatwhere.comparison.result import Comparison
from whatwhere.comparison.scores import Method
from whatwhere.comparison.tables import Tables
from whatwhere.datasets.dataset import Dataset
from whatwhere.features.source import FeatureSource
from whatwhere.results.record import base_record
from whatwhere.stats.inference import MIN_SUBJECTS


def compare(
    sources: Sequence[FeatureSource],
    dataset: Dataset,
    method: Method,
    settings: dict[str, Any],
    seed: int,
) -> Comparison:
    method.prepare(sources)
    evidence = {source.name: method.evidence(source) for source in sources}
    tables = Tables(method, evidence, dataset.streams)
    made, by_paper = tables.all(), settings["protocol"] == "paper"
    if by_paper and "units" in made:
        made = paper.with_the_authors_tests(made)
    notes = [*[paper.NOTE] * by_paper, *dataset.notes, *method.notes, *tables.notes]
    notes += [f"{model}: {note}" for model, own in evidence.items() for note in own.notes]
    if any(1 < len(facts.subjects) < MIN_SUBJECTS for facts in method.areas.values()):
        notes.append(
            f"Where an area has fewer than {MIN_SUBJECTS} subjects, its intervals and tests hold "
            "for these subjects only."
        )
    notes += [
        f"In {area}, the ceiling and the normalized score are of the subjects that have a ceiling."
        for area, facts in method.areas.items()
        if 0 < len(facts.ceilings) < len(facts.subjects)
    ]
    record = base_record(seed, notes) | {
        "settings": settings | {"metric": method.metric} | method.settings,
        "dataset": dataset_record(
            dataset, responses_digest=method.data_digest, stimuli_digest=method.stimuli_digest
        ),
        "models": {source.name: source.record() for source in sources},
    }
    arrays = method.arrays()
    for index, own in enumerate(evidence.values()):
        for name, array in own.arrays.items():
            kind, _, rest = name.partition("/")
            arrays[f"{kind}/model{index + 1}/{rest}"] = array
    return Comparison(made, record, arrays)
