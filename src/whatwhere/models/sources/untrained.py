"""The control for any network: the same architecture and input, as its training would start."""

from dataclasses import replace

import torch
from torch import nn

from whatwhere._utils.errors import InputError, some
from whatwhere._utils.vocabulary import UNTRAINED
from whatwhere.models.model import Model
from whatwhere.models.networks.backbone import Backbone
from whatwhere.models.seeding import seeded, twin_seed
from whatwhere.models.sources.reinitialise import DECLARE, is_constant, reinitialised


def untrained_model(model: Model, seed: int) -> Model:
    """Draw all of a network's weights anew. One that would keep a trained value is refused."""
    is_ours = model.training_seed is not None or isinstance(model.module, Backbone)
    if is_ours and model.untrained:
        # With a run's seed, this is exactly where the run started.
        module = model.untrained(seed)
    elif model.untrained is None and not any(True for _ in model.module.parameters()):
        module = _drawn(model, twin_seed(seed), strict=False)
    else:
        module = _drawn(model, twin_seed(seed), strict=True)
        _require_no_survivors(module, model)
    origin = model.provenance.partition(" (file digest")[0] or type(model.module).__name__
    return replace(model, module=module, provenance=as_untrained(origin, seed))


def as_untrained(origin: str, seed: int) -> str:
    """The provenance of an untrained network."""
    return f"untrained, from seed {seed}: the architecture of {origin}"


def untrained_twin(model: Model, seed: int) -> Model:
    """The control of a probe. A run's is its own start, whatever seed is asked for."""
    start = seed if model.training_seed is None else model.training_seed
    module = _drawn(model, start, strict=False)
    provenance = as_untrained(model.name, start)
    return replace(model, module=module, name=UNTRAINED, provenance=provenance)


def _drawn(model: Model, seed: int, *, strict: bool) -> nn.Module:
    with model.imports(), seeded(seed):
        if model.untrained is None:
            return reinitialised(model.module, model.name, strict=strict)
        module = model.untrained(seed)
    if not isinstance(module, nn.Module):
        raise InputError(
            f"The `untrained` of {model.name} must return an nn.Module, not a "
            f"{type(module).__name__}."
        )
    return module


def _require_no_survivors(twin: nn.Module, model: Model) -> None:
    """Frozen parameters beside trainable ones may be fixed by design, as sines of position are."""
    parameters = dict(twin.named_parameters())
    trainable = {name: value for name, value in parameters.items() if value.requires_grad}
    statistics = {name: value for name, value in twin.named_buffers() if "running_" in name}
    trained = dict(model.module.named_parameters()) | dict(model.module.named_buffers())
    survivors = [
        name
        for name, value in ((trainable or parameters) | statistics).items()
        if name in trained
        and not is_constant(value)
        and torch.equal(value.cpu(), trained[name].cpu().to(value.dtype))
    ]
    if survivors:
        raise InputError(
            f"The untrained twin of {model.name} would keep the trained values of "
            f"{some(survivors)}. {DECLARE}"
        )
