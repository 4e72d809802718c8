"""Running a method over models, one at a time, and gathering the result."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from whatwhere.comparison.method import Job, Method, Scorer
from whatwhere.comparison.record import dataset_record
from whatwhere.comparison.result import Comparison
from whatwhere.comparison.scores import ModelScores
from whatwhere.comparison.tables import make_tables
from whatwhere.datasets.dataset import Dataset
from whatwhere.features.source import FeatureSource
from whatwhere.results.record import base_record
from whatwhere.stats.inference import MIN_SUBJECTS

_NOT_HELD_OUT = (
    "Each model's best layer is chosen on the data that it is scored on, which favours models "
    "with many layers."
)


def run_comparison(
    sources: Iterable[FeatureSource],
    dataset: Dataset,
    method: Method,
    job: Job,
    settings: Mapping[str, Any],
) -> Comparison:
    """Score each source, and keep only its scores and record. `settings` are recorded too."""
    scorer = method.prepare(dataset, job)
    models = {}
    model_records = {}
    for source in sources:
        models[source.name] = scorer.score(source)
        model_records[source.name] = source.record()
        # Otherwise this network would stay in memory while the next one loads.
        del source

    tables, table_notes = make_tables(scorer, models)
    notes = [] if method.held_out else [_NOT_HELD_OUT]
    notes += [*dataset.notes, *job.dependence.notes, *scorer.notes, *table_notes]
    for name, scores in models.items():
        notes += [f"{name}: {note}" for note in scores.notes]
    notes += _notes_on_subjects(scorer)

    record = base_record(job.seed, notes)
    record["settings"] = {
        "method": method.name,
        "protocol": method.protocol,
        "held_out": method.held_out,
        **settings,
        "metric": scorer.metric,
        **job.dependence.settings(),
        **scorer.settings,
    }
    record["dataset"] = dataset_record(
        dataset, responses_digest=scorer.responses_digest, stimuli_digest=job.stimuli_digest
    )
    record["models"] = model_records
    arrays = scorer.arrays() | _model_arrays(models)
    return Comparison(scorer.revise_tables(tables), record, arrays)


def _notes_on_subjects(scorer: Scorer) -> Iterator[str]:
    if any(1 < len(facts.subjects) < MIN_SUBJECTS for facts in scorer.areas.values()):
        yield (
            f"Where an area has fewer than {MIN_SUBJECTS} subjects, its intervals and tests hold "
            "for these subjects only."
        )
    for area, facts in scorer.areas.items():
        if 0 < len(facts.ceilings) < len(facts.subjects):
            yield (
                f"In {area}, the ceiling and the normalized score are of the subjects that have "
                "a ceiling."
            )


def _model_arrays(models: Mapping[str, ModelScores]) -> dict[str, np.ndarray]:
    """Put each model's number, from 1, into its arrays' names: "matrix/model2/layer4"."""
    arrays = {}
    for number, scores in enumerate(models.values(), start=1):
        for name, array in scores.arrays.items():
            kind, _, rest = name.partition("/")
            arrays[f"{kind}/model{number}/{rest}"] = array
    return arrays
