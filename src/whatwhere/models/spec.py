"""The models of a comparison by name, so that each is loaded only when its turn comes."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from whatwhere._utils.errors import InputError
from whatwhere.models import load
from whatwhere.models.load import Scorable
from whatwhere.models.model import Features, Model


@dataclass(frozen=True, eq=False)
class ModelSpec:
    name: str
    source: Scorable = field(repr=False)
    """A name or a path; or a model that the user already holds in memory."""
    seed: int = 0
    """For any weights that are drawn at random."""
    group: str = ""
    """The group of seeds that it is a member of, if any."""

    def load(self) -> Model | Features:
        if isinstance(self.source, Features):
            return replace(self.source, name=self.name)
        return replace(load.load_model(self.source, seed=self.seed), name=self.name)


def model_specs(models: Scorable | Sequence[Scorable], *, seed: int = 0) -> list[ModelSpec]:
    """Each model under a name that no other has."""
    given = list(models) if isinstance(models, list | tuple) else [models]
    if not given:
        raise InputError("Name at least one model.")
    return _told_apart([_spec(model, seed) for model in given])


def _spec(model: Scorable, seed: int) -> ModelSpec:
    if isinstance(model, Features):
        return ModelSpec(model.name, model, seed)
    if load.is_function(model):
        # The function may name its model, so it has to run. Its network is not kept meanwhile.
        return ModelSpec(load.load_model(model, seed=seed).name, model, seed)
    if isinstance(model, str | os.PathLike):
        load.require_model_name(model)
        return ModelSpec(load.name_of(model), model, seed)
    loaded = load.load_model(model, seed=seed)
    return ModelSpec(loaded.name, loaded, seed)


def _told_apart(specs: Sequence[ModelSpec]) -> list[ModelSpec]:
    """Namesakes get the folders that they differ in, as in "a/run", or else a number."""
    names = [spec.name for spec in specs]
    for name, count in Counter(names).items():
        namesakes = [index for index, spec in enumerate(specs) if spec.name == name]
        folders = [_folders(specs[index]) for index in namesakes]
        for depth in range(1, max(map(len, folders)) + 1 if count > 1 else 0):
            longer = ["/".join([*parts[-depth:], name]) for parts in folders]
            if len(set(longer)) == count:
                for index, longer_name in zip(namesakes, longer, strict=True):
                    names[index] = longer_name
                break
    distinct: dict[str, ModelSpec] = {}
    for name, spec in zip(names, specs, strict=True):
        numbered = name
        number = 1
        while numbered in distinct:
            number += 1
            numbered = f"{name} ({number})"
        distinct[numbered] = replace(spec, name=numbered)
    return list(distinct.values())


def _folders(spec: ModelSpec) -> tuple[str, ...]:
    source = spec.source
    is_built_in = isinstance(source, str) and load.is_built_in(source)
    if is_built_in or not isinstance(source, str | os.PathLike):
        return ()
    return load.model_file(str(source)).resolve().parent.parts[1:]
