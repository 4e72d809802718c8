"""Scoring models one at a time, so that many need the memory of one and a failure loses only its own."""

import itertools
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from whatwhere._utils.errors import InputError, first_line
from whatwhere._utils.progress import logger, progress_bar
from whatwhere.comparison.groups import Group
from whatwhere.comparison.method import Scorer
from whatwhere.comparison.scores import ModelScores
from whatwhere.comparison.tables import layer_rows
from whatwhere.features.source import FeatureSources
from whatwhere.models.model import UnknownNameError
from whatwhere.models.spec import ModelSpec


@dataclass
class Sweep:
    """What is kept of the models once they have been scored."""

    groups: dict[str, Group] = field(default_factory=dict)
    """By the name of their row."""
    specs: dict[str, list[ModelSpec]] = field(default_factory=dict)
    """Of each row's members that were scored."""
    records: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By the name of each single model or member."""
    layer_rows: list[dict[str, Any]] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """The reason, by the name of the model or member."""


def score_all(sources: FeatureSources, scorer: Scorer) -> Sweep:
    """Score every model that can be. If none of the user's can, the first error is raised."""
    sweep = Sweep()
    errors: list[BaseException] = []
    asked_for = [spec for spec in sources.specs if not spec.is_control]
    with progress_bar("Models", len(sources), show=len(sources) > 1) as progress:
        for row, specs in itertools.groupby(sources.specs, key=lambda spec: spec.row):
            members = {}
            for spec in specs:
                if not _is_twin_of_failed(spec, sweep, sources.specs):
                    scores = _try_to_score(spec, sources, scorer, sweep, errors)
                    if scores is not None:
                        members[spec.name] = scores
                if errors and all(wanted.name in sweep.failed for wanted in asked_for):
                    raise errors[0]
                progress.update()
            if members:
                _add_row(Group(row, members), scorer, sweep)
    if not sweep.groups:
        raise errors[0]
    return sweep


def _is_twin_of_failed(spec: ModelSpec, sweep: Sweep, specs: Sequence[ModelSpec]) -> bool:
    """Whether it is a control that was added for networks which have all failed."""
    if not (spec.is_control and spec.twin_of):
        return False
    return all(other.name in sweep.failed for other in specs if other.twin == spec.row)


def _try_to_score(
    spec: ModelSpec,
    sources: FeatureSources,
    scorer: Scorer,
    sweep: Sweep,
    errors: list[BaseException],
) -> ModelScores | None:
    """The network is freed when this returns."""
    try:
        source = sources.lazy_source(spec)
        scores = scorer.score(source)
        sweep.records[spec.name] = source.record()
    except UnknownNameError:
        raise
    except (Exception, SystemExit) as error:  # A user's code can fail in any way.
        if len(sources) == 1:
            raise
        sweep.failed[spec.name] = _reason(error)
        logger.warning(f"{spec.name} failed: {sweep.failed[spec.name]}")
        if not errors:
            errors.append(error)
        _free_frames(error)
        # The kept error refers to this frame.
        source = None
        return None
    sweep.specs.setdefault(spec.row, []).append(spec)
    return scores


def _reason(error: BaseException) -> str:
    if isinstance(error, InputError):
        return str(error)
    return f"{type(error).__name__}: {first_line(error)}."


def _free_frames(error: BaseException | None) -> None:
    """A traceback holds the variables of its frames, and so the network."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _add_row(group: Group, scorer: Scorer, sweep: Sweep) -> None:
    sweep.groups[group.name] = group
    sweep.layer_rows += layer_rows(scorer, group)
    # These draws are most of a model's scores, and only its curve over depth needed them.
    for scores in group.members.values():
        scores.layer_draws.clear()
