"""Running a method over models, and gathering the result."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._utils.errors import some
from whatwhere.comparison import contrasts, tables
from whatwhere.comparison.contrasts import Pairing
from whatwhere.comparison.groups import Group
from whatwhere.comparison.method import Method, Scorer
from whatwhere.comparison.record import dataset_record
from whatwhere.comparison.result import Comparison
from whatwhere.comparison.set_up import SetUp
from whatwhere.comparison.sweep import Sweep, score_all
from whatwhere.datasets.dataset import Dataset
from whatwhere.models.spec import ModelSpec
from whatwhere.results.record import base_record
from whatwhere.stats.inference import MIN_SUBJECTS

_NOT_HELD_OUT = (
    "Each model's best layer is chosen on the data that it is scored on, which favours models "
    "with many layers."
)
_SINGLE_WEIGHTS = (
    "A contrast with a single network holds for those weights only. A claim about an objective or "
    "an architecture needs a group of seeds on each side, as in --model 'cpc=runs/cpc-*'."
)


def run_comparison(
    prepared: SetUp, dataset: Dataset, method: Method, settings: Mapping[str, Any]
) -> Comparison:
    """Score each model, and keep only its scores and record. `settings` are recorded too."""
    job = prepared.job
    lineup = prepared.lineup
    scorer = method.prepare(dataset, job)
    given_records = {spec.name: prepared.sources.record(spec) for spec in lineup.given}
    sweep = score_all(prepared.sources, scorer)
    groups = list(sweep.groups.values())
    pairing = Pairing(groups, lineup.reference if lineup.reference in sweep.groups else None)
    made, table_notes = _make_tables(scorer, sweep, pairing)

    notes = [f"{name} failed, and is left out: {why}" for name, why in sweep.failed.items()]
    notes += [] if method.held_out else [_NOT_HELD_OUT]
    notes += [*dataset.notes, *job.dependence.notes, *scorer.notes, *table_notes, *lineup.notes]
    notes += _notes_on_models(sweep, pairing, lineup.reference)
    notes += _notes_on_subjects(scorer)

    record = base_record(job.seed, notes)
    record["settings"] = {
        **{
            name: value
            for name, value in vars(method).items()
            if isinstance(value, str | int | float)
        },
        "method": method.name,
        "protocol": method.protocol,
        "held_out": method.held_out,
        **settings,
        "reference": pairing.reference,
        "contrasts": pairing.kind,
        "given": list(given_records),
        "metric": scorer.metric,
        **job.dependence.settings(),
        **scorer.settings,
    }
    record["dataset"] = dataset_record(
        dataset, responses_digest=scorer.responses_digest, stimuli_digest=job.stimuli_digest
    )
    record["models"] = {row: _row_record(specs, sweep) for row, specs in sweep.specs.items()}
    record["given"] = given_records
    record["failed"] = sweep.failed
    arrays = scorer.arrays() | _model_arrays(groups)
    return Comparison(scorer.revise_tables(made), record, arrays)


def _make_tables(
    scorer: Scorer, sweep: Sweep, pairing: Pairing
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """Give the tables that `Comparison` describes, and notes on what is empty in them."""
    groups = pairing.groups
    interactions, notes = contrasts.interaction_table(scorer, pairing)
    made = {
        "summary": tables.summary_table(scorer, groups),
        "scores": tables.score_table(scorer, groups),
        "contrasts": contrasts.contrast_table(scorer, pairing),
        "interactions": interactions,
        "pathways": tables.pathway_table(scorer, groups),
        "subjects": tables.subject_table(scorer, groups),
        "layers": tables.layer_table(sweep.layer_rows),
    }
    twins = [
        (sweep.groups[row], sweep.groups[specs[0].twin])
        for row, specs in sweep.specs.items()
        if specs[0].twin in sweep.groups
    ]
    if twins:
        made["twins"] = contrasts.twin_table(scorer, twins)
    of_seeds = [sweep.groups[row] for row, specs in sweep.specs.items() if specs[0].group]
    if of_seeds:
        made["seeds"] = tables.seed_table(scorer, of_seeds)
    if any(group.first.units for group in groups):
        made["units"] = tables.unit_table(scorer, groups)
    return made, notes


def _row_record(specs: Sequence[ModelSpec], sweep: Sweep) -> dict[str, Any]:
    """Describe a single model, or a group with its members."""
    first = specs[0]
    record = sweep.records[first.name] | {"role": first.role}
    if first.twin in sweep.groups:
        record["twin"] = first.twin
    networks = [row for row, others in sweep.specs.items() if others[0].twin == first.row]
    if networks:
        record["twin_of"] = networks[-1]
    elif first.role == "twin":
        record["role"] = "baseline"
    if first.step is not None and all(spec.step == first.step for spec in specs):
        is_one_run = all(spec.run == first.run for spec in specs)
        record |= {"run": first.run if is_one_run else first.row, "step": first.step}
    if first.group:
        members = {spec.name: sweep.records[spec.name] for spec in specs}
        each = [f"{name} ({member['provenance']})" for name, member in members.items()]
        record["members"] = members
        record["provenance"] = f"a group of {len(members)} seeds: {', '.join(each)}"
    return record


def _notes_on_models(sweep: Sweep, pairing: Pairing, reference: str | None) -> Iterator[str]:
    for group in pairing.groups:
        for name, scores in group.members.items():
            yield from (f"{name}: {note}" for note in scores.notes)
        if len(group.seeds) < len(group.members):
            yield (
                f"{group.name} has {len(group.members)} members, but copies count once: it is "
                f"tested as {len(group.seeds)}."
            )
        unshared = {layer for seed in group.seeds for layer in seed.layers} - set(group.layers)
        if unshared:
            yield (
                f"Not every member of {group.name} has {some(sorted(unshared))}. A group is meant "
                "for seeds of one recipe, and its curve over depth has only the layers of all."
            )
    if reference is not None and pairing.reference is None:
        yield f"The reference {reference} failed, so contrasts are made without one."
    if pairing.kind == "leader":
        yield (
            f"With over {contrasts.MAX_FOR_ALL_PAIRS} models, each is tested only against the "
            "best of each area; p_adjusted allows for all pairs. Choose another with --reference."
        )
    has_single_network = any(
        specs[0].has_weights and len(sweep.groups[row].seeds) == 1
        for row, specs in sweep.specs.items()
    )
    if has_single_network and len(pairing.groups) > 1:
        yield _SINGLE_WEIGHTS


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


def _model_arrays(groups: Sequence[Group]) -> dict[str, np.ndarray]:
    """Put each model's number, from 1, into its arrays' names: "matrix/model2/layer4"."""
    arrays = {}
    for number, group in enumerate(groups, start=1):
        for name, array in group.first.arrays.items():
            kind, _, rest = name.partition("/")
            arrays[f"{kind}/model{number}/{rest}"] = array
    return arrays
