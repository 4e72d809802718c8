"""The tables of a partition."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from whatwhere.comparison.contrasts import interval_and_p
from whatwhere.comparison.encoding.joint_scorer import ChosenLayers, chosen_layer_table
from whatwhere.comparison.method import Scorer
from whatwhere.comparison.partition.parts import Members, fit_name, part_name, subsets
from whatwhere.comparison.partition.scorer import AreaParts
from whatwhere.comparison.scores import Place
from whatwhere.results.tables import table_of
from whatwhere.stats import inference
from whatwhere.stats.inference import Sampling, TestResult


def make_tables(
    scorer: Scorer, models: Sequence[ChosenLayers], found: Mapping[Place, AreaParts]
) -> dict[str, pd.DataFrame]:
    """Give the tables that `Partition` describes."""
    names = [model.name for model in models]
    part_rows = []
    fit_rows = []
    subject_rows = []
    unit_tables = []
    for area, facts in scorer.areas.items():
        subjects = {subject: found[subject, area] for subject in facts.subjects}
        ceiling = np.nan
        if len(facts.ceilings) == len(subjects):
            ceiling = float(np.mean(list(facts.ceilings.values())))
        for members in subsets(tuple(range(len(models)))):
            part = part_name(members, names)
            test = _test_part(subjects, members, facts.sampling)
            row = {"area": area, "part": part, "score": test.value}
            part_rows.append(row | interval_and_p(scorer, test))

            estimates = {subject: each.fits[members] for subject, each in subjects.items()}
            test = inference.against_chance(estimates, facts.sampling).within(*scorer.score_range)
            row = {"area": area, "models": fit_name(members, names), "score": test.value}
            fit_rows.append(row | interval_and_p(scorer, test) | {"ceiling": ceiling})

            for subject, each in subjects.items():
                place = {"subject": subject, "area": area, "part": part}
                subject_rows.append(place | {"score": each.parts[members].score})
                columns = {"unit": each.units, "score": each.parts_by_unit[members]}
                unit_tables.append(pd.DataFrame(place | columns))
    return {
        "partition": table_of(part_rows, "area part", "score low high p"),
        "fits": table_of(fit_rows, "area models", "score low high ceiling"),
        "subjects": table_of(subject_rows, "subject area part", "score"),
        "layers": chosen_layer_table(models),
        "units": pd.concat(unit_tables, ignore_index=True),
    }


def _test_part(subjects: Mapping[str, AreaParts], part: Members, sampling: Sampling) -> TestResult:
    """Test a part against zero. Models share nothing unless each of them, alone, is above zero."""
    estimates = {subject: each.parts[part] for subject, each in subjects.items()}
    if len(part) == 1:
        return inference.against_chance(estimates, sampling)
    p_values = []
    for model in part:
        alone = {subject: each.fits[model,] for subject, each in subjects.items()}
        # A shared part has no null draws of its own.
        with_null = {name: replace(estimates[name], null=alone[name].null) for name in subjects}
        test = inference.against_chance(with_null, sampling)
        p_values += [test.p, inference.against_chance(alone, sampling).p]
    return replace(test, p=float(np.max(p_values)))
