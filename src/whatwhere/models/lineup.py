"""All the models of one comparison: the user's, their controls, the reference and the given ones."""

import os
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from whatwhere._utils.errors import InputError, some
from whatwhere.models import load, patterns
from whatwhere.models.model import Model, UnknownNameError
from whatwhere.models.ready import LabelColumn, MatrixInFile
from whatwhere.models.spec import BASELINES, Models, ModelSpec, as_list, listed, told_apart


@dataclass(frozen=True)
class Lineup:
    scored: list[ModelSpec]
    given: list[ModelSpec]
    """Those that the others must add to. They are not scored."""
    reference: str | None
    """The row against which contrasts are made."""
    notes: list[str]


def line_up(
    models: Models,
    *,
    seed: int,
    given: Models | None = None,
    controls: bool = False,
    reference: object = None,
    has_pixels: bool = True,
) -> Lineup:
    """Settle every name before anything is scored. The arguments are those of `compare`."""
    has_given = given is not None and not (isinstance(given, list | tuple | dict) and not given)
    specs = listed(models, seed, come_first=not has_given)
    notes = []
    if controls and has_pixels:
        for baseline in listed([load.BUILT_IN + name for name in BASELINES], seed):
            if all(_identity(spec) != _identity(baseline) for spec in specs):
                specs.append(replace(baseline, is_control=True))
    elif controls:
        notes.append("The controls pixels and gabor are left out: the stimuli have no files.")

    given_specs = _given(given, specs, seed) if given is not None and has_given else []
    given_sources = {_identity(spec) for spec in given_specs}
    given_names = {spec.row for spec in given_specs if spec.is_named or spec.group}
    # One network under two names may have other layers under each.
    named_sources = {_identity(spec) for spec in given_specs if spec.is_named}
    specs = [
        spec
        for spec in specs
        if _identity(spec) not in given_sources
        or (spec.is_named and spec.row not in given_names and _identity(spec) in named_sources)
    ]
    if all(spec.is_control for spec in specs):
        raise InputError("Every model is among the given ones. Name another, to see what it adds.")
    for spec in specs:
        if (spec.is_named or spec.group) and spec.row in given_names:
            raise InputError(f"'{spec.row}' names both a model and another, given one. Rename one.")

    def settled(specs: Sequence[ModelSpec]) -> Lineup:
        named = told_apart([*specs, *given_specs])
        scored = _with_twins(named[: len(specs)], seed, add=controls)
        return Lineup(scored, named[len(specs) :], None, notes)

    lineup = settled(specs)
    if reference is None:
        return lineup
    if isinstance(reference, str) and any(spec.row == reference for spec in lineup.scored):
        return replace(lineup, reference=reference)
    wanted = _as_written(reference, seed)
    known = {_identity(spec) for spec in [*lineup.scored, *lineup.given]}
    if len({spec.row for spec in wanted}) == 1 and known.isdisjoint(map(_identity, wanted)):
        lineup = settled([*specs, *wanted])
    return replace(lineup, reference=_row_of(reference, wanted, lineup.scored))


def _given(given: Models, specs: Sequence[ModelSpec], seed: int) -> list[ModelSpec]:
    """A given model may go by the name that the user chose for it among the models."""
    items = as_list(given)
    chosen = {spec.row for spec in specs if spec.is_named or spec.group}
    by_name = [item for item in items if isinstance(item, str) and item in chosen]
    others = [item for item in items if not (isinstance(item, str) and item in chosen)]
    found = [spec for spec in specs if spec.row in by_name]
    return found + (listed(others, seed) if others else [])


def _identity(spec: ModelSpec) -> Hashable:
    """Equal for two ways of writing one model."""
    source = spec.source
    if isinstance(source, MatrixInFile | LabelColumn):
        return replace(source, path=source.path.resolve())
    if isinstance(source, Model):
        return id(source.module), repr(source.preprocessing()), repr(source.layers)
    return (_written(source), spec.seed) if isinstance(source, str | os.PathLike) else id(source)


def _written(source: str | os.PathLike[str]) -> str:
    if isinstance(source, str) and load.is_built_in(source):
        name = source.removeprefix(load.BUILT_IN)
        inner = name.removeprefix(load.UNTRAINED)
        return name if inner == name else load.UNTRAINED + _written(inner)
    return str(Path(source).expanduser().resolve())


def _as_written(reference: Any, seed: int) -> list[ModelSpec]:
    """The models that a reference stands for, if it is written as a model is."""
    try:
        return listed([reference], seed, come_first=False)
    except InputError:
        return []


def _row_of(reference: object, wanted: Sequence[ModelSpec], specs: Sequence[ModelSpec]) -> str:
    """The one row that holds the `wanted` models."""
    sources = set(map(_identity, wanted))
    found = {spec.row for spec in specs if _identity(spec) in sources and not spec.reinitialise}
    if len(found) != 1:
        rows = list(dict.fromkeys(spec.row for spec in specs))
        raise UnknownNameError(
            f"The reference '{reference}' must be one of the models: {some(rows, 20)}. Or write "
            "one more model, which is then scored too."
        )
    return found.pop()


def _with_twins(specs: Sequence[ModelSpec], seed: int, *, add: bool) -> list[ModelSpec]:
    """Link each network to a twin that the user listed; with `add`, make the missing ones."""
    rows: dict[str, list[ModelSpec]] = defaultdict(list)
    for spec in specs:
        rows[spec.row].append(spec)
    # The snapshots of a run share one twin.
    sharing: dict[Hashable, list[str]] = defaultdict(list)
    for row, members in rows.items():
        if all(member.is_network and member.role == "network" for member in members):
            sharing[frozenset(map(_origin, members))].append(row)

    added: dict[str, list[ModelSpec]] = {}
    for networks in sharing.values():
        last = networks[-1]
        twins = _listed_twins(rows[last], rows)
        if twins:
            twins = [replace(twin, role="twin", twin_of=last) for twin in twins]
            rows[twins[0].row] = twins
        elif add:
            taken = {spec.name for row in [*rows.values(), *added.values()] for spec in row}
            twins = _new_twins(rows[last], len(networks) > 1, taken | set(rows), seed)
            added[last] = twins
        for row in networks if twins else []:
            rows[row] = [replace(member, twin=twins[0].row) for member in rows[row]]
    return [spec for row, members in rows.items() for spec in [*members, *added.get(row, [])]]


def _origin(spec: ModelSpec) -> Hashable:
    snapshot = patterns.snapshot_of(spec.source)
    return (_written(snapshot[0]), spec.seed) if snapshot else _identity(spec)


def _listed_twins(
    members: Sequence[ModelSpec], rows: dict[str, list[ModelSpec]]
) -> list[ModelSpec]:
    """The row, if there is one, that holds untrained:MODEL of these models and nothing else."""
    wanted = set()
    for member in members:
        if isinstance(member.source, str | os.PathLike):
            snapshot = patterns.snapshot_of(member.source)
            for source in [member.source, *(snapshot[:1] if snapshot else [])]:
                wanted.add(load.UNTRAINED + _written(source))
    for row in rows.values() if wanted else []:
        if all(
            spec.role == "baseline"
            and isinstance(spec.source, str)
            and _written(spec.source) in wanted
            for spec in row
        ):
            return row
    return []


def _new_twins(
    members: Sequence[ModelSpec], is_shared: bool, taken: set[str], seed: int
) -> list[ModelSpec]:
    def name_for(network: str) -> str:
        name = load.UNTRAINED + network
        while name in taken:
            name += " (control)"
        return name

    first = members[0]
    row = name_for(first.run if is_shared and first.run else first.row)
    twins = []
    for place, member in enumerate(members):
        source = member.source
        is_written = isinstance(source, str | os.PathLike)
        if isinstance(source, os.PathLike):
            source = _written(source)
        twins.append(
            ModelSpec(
                name_for(member.name) if member.group else row,
                f"{load.UNTRAINED}{source}" if is_written else source,
                seed + place,
                group=row if member.group else "",
                role="twin",
                twin_of=member.row,
                reinitialise=not is_written,
                is_control=True,
            )
        )
    return twins
