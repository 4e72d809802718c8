"""The models of a comparison by name, so that each is loaded only when its turn comes."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from whatwhere._utils.errors import InputError
from whatwhere.models import load, patterns
from whatwhere.models.fingerprint import weights_digest
from whatwhere.models.load import Scorable
from whatwhere.models.model import Features, Model, UnknownNameError
from whatwhere.models.ready import RDM, LabelColumn, Matrix, MatrixInFile, matrix_named
from whatwhere.models.sources.untrained import untrained_model

type Models = Scorable | Sequence[Scorable] | Mapping[str, Scorable | Sequence[Scorable]]
type Role = Literal["network", "twin", "baseline", "matrix"]

BASELINES = ("pixels", "gabor")
_SEVERAL = (list, tuple, Iterator, Set, ValuesView)


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """One model, which may be one seed of a group."""

    name: str
    source: Scorable | Matrix = field(repr=False)
    """A name or a path; or a model that the user already holds in memory."""
    seed: int = 0
    """For any weights that are drawn at random."""
    group: str = ""
    """The group of seeds that it is a member of, if any."""
    role: Role = "network"
    twin: str = ""
    """The row of its untrained twin, if that is scored too."""
    twin_of: str = ""
    """For a twin: the row of its network."""
    reinitialise: bool = False
    """Whether `source` is a network in memory, which is to be scored without its weights."""
    run: str = ""
    step: int | None = None
    """For a snapshot: its run's label and its training step."""
    is_named: bool = False
    """Whether the user chose `name`."""
    is_control: bool = False
    """Whether `controls` added it."""
    _loaded: list[Model] = field(default_factory=list, repr=False)
    """Its network, if that had to be loaded already and has not been used yet."""

    @property
    def row(self) -> str:
        """Its name in the summary, where a group has one row."""
        return self.group or self.name

    @property
    def is_network(self) -> bool:
        return not isinstance(self.source, Features | RDM | MatrixInFile | LabelColumn)

    @property
    def has_weights(self) -> bool:
        """Whether another seed could give another model. Ready features may be a network's."""
        is_written = isinstance(self.source, str) and load.is_built_in(self.source)
        is_fixed = is_written and load.name_of(str(self.source)) in BASELINES
        return not is_fixed and self.role != "matrix"

    def load(self) -> Model | Features:
        if isinstance(self.source, Features):
            return replace(self.source, name=self.name)
        if isinstance(self.source, RDM | MatrixInFile | LabelColumn):
            raise InputError(f"{self.name} is a matrix or a column of labels, and not a network.")
        model = self._loaded.pop() if self._loaded else load.load_model(self.source, seed=self.seed)
        if self.reinitialise:
            model = untrained_model(model, self.seed)
        return replace(model, name=self.name)


def model_specs(models: Models, *, seed: int = 0) -> list[ModelSpec]:
    """Each model under a name that no other has. The members of a group follow each other."""
    return told_apart(listed(models, seed))


def listed(models: Models, seed: int, *, come_first: bool = True) -> list[ModelSpec]:
    """The models that the user's words stand for. Their names may still clash."""
    entries = _entries(models)
    if not entries:
        raise InputError("Name at least one model.")
    specs: list[ModelSpec] = []
    for name, sources in entries:
        if name:
            specs += _named(name, sources, seed)
        else:
            for source in sources:
                specs.append(_spec(source, seed, ask_name=True, keep=come_first and not specs))
    return specs


def _entries(models: Models) -> list[tuple[str, list[Scorable]]]:
    """Each name, which may be empty, with its models. A name that is given again adds to its own."""
    entries: list[tuple[str, list[Scorable]]] = []
    by_name: dict[str, list[Scorable]] = {}
    for name, given in _pairs(models):
        items = as_list(given)
        if not items:
            raise InputError(f"The group '{name}' has no models.")
        sources = [source for item in items for source in _expanded(item)]
        if name in by_name:
            by_name[name] += sources
            continue
        entries.append((name, sources))
        if name:
            by_name[name] = sources
    return entries


def as_list(models: Any) -> list[Any]:
    """Several models in any container, or one alone. Those that come in no order are sorted."""
    if not isinstance(models, _SEVERAL):
        return [models]
    items = list(models)
    # Path.glob follows the file system, which differs between machines.
    is_listing = isinstance(models, Iterator) and all(isinstance(item, Path) for item in items)
    is_set = isinstance(models, set | frozenset)
    if is_listing or (is_set and all(isinstance(item, str | Path) for item in items)):
        return patterns.in_order(items)
    return items


def _pairs(models: Models) -> Iterator[tuple[str, Any]]:
    if isinstance(models, Mapping):
        for name, given in models.items():
            if not isinstance(name, str) or not name.strip():
                raise InputError(f"A model's name must be text, not {name!r}.")
            yield name, given
        return
    for model in as_list(models):
        if isinstance(model, Mapping):
            yield from _pairs(model)
        elif isinstance(model, _SEVERAL):
            raise InputError("A group of seeds needs a name, as in {'cpc': [a, b, c], 'mine': d}.")
        else:
            yield patterns.split_name(model) if isinstance(model, str) else ("", model)


def _expanded(model: Scorable) -> list[Scorable]:
    if isinstance(model, str) or (isinstance(model, Path) and not model.exists()):
        return list(patterns.expand(str(model)))
    return [model]


def _named(name: str, sources: Sequence[Scorable], seed: int) -> list[ModelSpec]:
    """One model, or a group of seeds; or of snapshots, one of those for each step."""
    members = []
    for place, source in enumerate(sources):
        # So ["untrained-2p"] * 5 is five seeds, and untrained:runs/cpc-* as many as there are runs.
        n_earlier = sum(_would_be_copies(source, other) for other in sources[:place])
        members.append(_spec(source, seed + n_earlier, ask_name=False, keep=False))

    snapshots = [patterns.snapshot_of(member.source) for member in members]
    runs = [snapshot[0] for snapshot in snapshots if snapshot]
    if len(set(runs)) == len(runs):
        return _as_row(name, members)
    # The snapshots of one run are no independent seeds.
    if len(runs) < len(members):
        raise InputError(
            f"'{name}' has several snapshots of one run among other models. A group holds one "
            "model of each seed; give the snapshots a name of their own."
        )
    by_step: dict[int, list[ModelSpec]] = defaultdict(list)
    for member in members:
        assert member.step is not None
        by_step[member.step].append(replace(member, run=name))
    rows = [_as_row(f"{name}/{at_step[0].name}", at_step) for _, at_step in sorted(by_step.items())]
    return [spec for row in rows for spec in row]


def _would_be_copies(a: Scorable, b: Scorable) -> bool:
    """Whether two members of a group may have the same weights under one seed."""
    if not (isinstance(a, str) and isinstance(b, str)):
        return False
    return a == b or _role(a) == _role(b) == "baseline"


def _as_row(name: str, members: Sequence[ModelSpec]) -> list[ModelSpec]:
    if len(members) == 1:
        return [replace(members[0], name=name, is_named=True)]
    return [replace(member, group=name) for member in members]


def _spec(model: Scorable, seed: int, *, ask_name: bool, keep: bool) -> ModelSpec:
    if isinstance(model, Features):
        return ModelSpec(model.name, model, seed)
    if isinstance(model, RDM):
        return ModelSpec(model.name, model, seed, role="matrix")
    if not isinstance(model, str | os.PathLike):
        loaded = load.load_model(model, seed=seed)
        return ModelSpec(loaded.name, loaded, seed)

    matrix = None if load.is_built_in(str(model)) else matrix_named(str(model))
    if matrix is not None:
        if not matrix.path.is_file():
            raise UnknownNameError(f"The model's file {matrix.path} does not exist.")
        return ModelSpec(matrix.name, matrix, seed, role="matrix")

    load.require_model_name(model, look_up=True)
    spec = ModelSpec(load.name_of(model), model, seed, role=_role(model))
    snapshot = patterns.snapshot_of(model)
    if snapshot:
        return replace(spec, run=snapshot[0].name, step=snapshot[1])
    return _as_it_names_itself(spec, keep) if ask_name and load.is_function(model) else spec


def _as_it_names_itself(spec: ModelSpec, keep: bool) -> ModelSpec:
    """A function may name its model, so it has to run. Only the first model in line is kept."""
    try:
        model = load.load_model(str(spec.source), seed=spec.seed)
    except UnknownNameError:
        raise
    except Exception, SystemExit:  # It will fail again in its turn, and be reported then.
        return spec
    return replace(spec, name=model.name, _loaded=[model] if keep else [])


def _role(model: str | os.PathLike[str]) -> Role:
    if not (isinstance(model, str) and load.is_built_in(model)):
        return "network"
    name = model.removeprefix(load.BUILT_IN)
    is_untrained = name.startswith(("untrained-", load.UNTRAINED))
    return "baseline" if is_untrained or name in BASELINES else "network"


def told_apart(specs: Sequence[ModelSpec]) -> list[ModelSpec]:
    """Namesakes get the folders that they differ in, as in "a/run"; or a digest of their weights."""
    chosen = {spec.group or spec.name for spec in specs if spec.group or spec.is_named}
    names = [spec.name for spec in specs]
    for name in dict.fromkeys(names.copy()):
        namesakes = [i for i, spec in enumerate(specs) if spec.name == name and not spec.is_named]
        if len(namesakes) + (name in chosen) > 1:
            longer = _longer_names([specs[index] for index in namesakes], specs)
            for index, longer_name in zip(namesakes, longer, strict=True):
                names[index] = longer_name

    taken = set(chosen)
    distinct = []
    for name, spec in zip(names, specs, strict=True):
        numbered = name
        number = 1
        while numbered in taken and not spec.is_named:
            number += 1
            numbered = f"{name} ({number})"
        taken.add(numbered)
        distinct.append(replace(spec, name=numbered))
    return _with_distinct_runs(distinct)


def _longer_names(namesakes: Sequence[ModelSpec], specs: Sequence[ModelSpec]) -> list[str]:
    name = namesakes[0].name
    by_folder = _by_folders([(*_folders(spec), name) for spec in namesakes])
    if by_folder and name not in by_folder:
        return by_folder
    names = []
    for spec in namesakes:
        if spec.group:
            members = [other for other in specs if other.group == spec.group]
            names.append(f"{spec.group}/{members.index(spec) + 1}")
        elif isinstance(spec.source, Model):
            names.append(f"{name}@{weights_digest(spec.source.module)[:6]}")
        else:
            names.append(name)
    counts = Counter(names)
    shortened = [name if counts[longer] > 1 else longer for longer in names]
    return by_folder if by_folder and len(set(shortened)) < len(names) else shortened


def _by_folders(paths: Sequence[tuple[str, ...]]) -> list[str] | None:
    """As few of the last parts of each path as tell them apart."""
    for depth in range(2, max(map(len, paths)) + 1):
        names = ["/".join(parts[-depth:]) for parts in paths]
        if len(set(names)) == len(paths):
            return names
    return None


def _folders(spec: ModelSpec) -> tuple[str, ...]:
    source = spec.source
    if isinstance(source, MatrixInFile | LabelColumn):
        return source.path.resolve().parts[1:]
    if not isinstance(source, str | os.PathLike):
        return ()
    if isinstance(source, str) and load.is_built_in(source):
        return ()
    snapshot = patterns.snapshot_of(source)
    folder = snapshot[0] if snapshot else load.model_file(str(source)).resolve().parent
    return folder.parts[1:]


def _with_distinct_runs(specs: Sequence[ModelSpec]) -> list[ModelSpec]:
    """Snapshots of a/run and of b/run must not be drawn as one curve."""
    folders: dict[str, dict[tuple[str, ...], None]] = defaultdict(dict)
    for spec in specs:
        if spec.run and _folders(spec)[-1:] == (spec.run,) and not spec.group:
            folders[spec.run][_folders(spec)] = None
    labels: dict[tuple[str, ...], str] = {}
    for paths in folders.values():
        if len(paths) > 1:
            labels.update(zip(paths, _by_folders(list(paths)) or [], strict=False))
    return [
        replace(spec, run=labels.get(_folders(spec), spec.run)) if spec.run else spec
        for spec in specs
    ]
