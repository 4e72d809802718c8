"""The weights that `--init` names, and putting them into a new run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from whatwhere._utils.errors import InputError, some
from whatwhere.models.load import BUILT_IN, is_run
from whatwhere.models.sources import published, runs
from whatwhere.training.objective import Objective


@dataclass(frozen=True)
class StartingWeights:
    name: str
    """As the user wrote it."""
    network: str
    architecture: dict[str, Any]
    tensors: dict[str, Tensor]
    classes: Sequence[str] | None = None
    """Those of its classifier, in order, if known."""

    def check(self, objective: str, network: str, changes: Mapping[str, Any]) -> None:
        """Refuse another kind of network, and settings that would change the architecture."""
        if network != self.network:
            raise InputError(
                f"The starting weights {self.name} are of a {self.network} network, but {objective} "
                f"trains a {network} network. Start from a run of that kind, or leave out --init."
            )
        clashes = [
            f"{key} {value}"
            for key, value in self.architecture.items()
            if not _is_same_setting(changes.get(key, value), value)
        ]
        if clashes:
            raise InputError(
                f"The starting weights {self.name} have {', '.join(clashes)}, which a run that "
                "starts from them must keep."
            )

    def load_into(self, objective: Objective) -> str:
        """Fill the whole backbone, and each head that fits whole. Returns a line that says which."""
        given_parts = _by_part(self.tensors)
        needed_parts = _by_part(objective.state_dict())
        misfits = _misfits(given_parts.get("backbone", {}), needed_parts["backbone"])
        if misfits:
            raise InputError(
                f"The starting weights {self.name} do not fit the network: {some(misfits)} are "
                "missing, extra or of another shape. Name other weights, or leave out --init."
            )
        for copy in objective.backbone_copies():
            copy.load_state_dict(runs.backbone_weights(self.tensors))
        copies = [
            n for n, part in objective.named_children() if part in objective.backbone_copies()
        ]
        taken = [
            n for n, part in needed_parts.items() if not _misfits(given_parts.get(n, {}), part)
        ]
        # As many classes need not be the same classes.
        if "classifier" in taken and self.classes != list(getattr(objective.data, "classes", ())):
            taken.remove("classifier")
        for name in taken:
            objective.load_state_dict(given_parts[name], strict=False)
        new = [name for name in needed_parts if name not in (*taken, *copies)]
        line = f"Taken from {self.name}: {', '.join(taken)}."
        return f"{line} New: {', '.join(new)}." if new else line


def read_starting_weights(init: str) -> StartingWeights:
    """Of a run, one of its weights files, or a published checkpoint."""
    path = Path(init).expanduser()
    if init in published.FILES and (path / runs.WEIGHTS).exists():
        raise InputError(
            f"The starting weights '{init}' are both a published model and a run folder here. "
            f"Write ./{init} for the folder, or {BUILT_IN}{init} for the published one."
        )
    if init.removeprefix(BUILT_IN) in published.FILES:
        path = published.fetch(init.removeprefix(BUILT_IN))
    if not path.exists():
        raise InputError(f"The starting weights {path} do not exist.")
    if not is_run(path):
        tensors = published.read_weights(path)
        architecture = published.network_from(tensors, path).architecture
        return StartingWeights(init, "pathways", asdict(architecture), tensors)
    tensors, description = runs.load_tensors(runs.weights_file(path))
    config = runs.run_config(runs.weights_file(path), description)
    return StartingWeights(
        init,
        description["network"],
        description["architecture"],
        tensors,
        config.get("classes") if config else None,
    )


def _is_same_setting(asked: object, fixed: object) -> bool:
    # The command line gives every setting as text.
    return str(asked).lower() == str(fixed).lower()


def _by_part(tensors: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """Under the objective's top-level names: "backbone", "head" and so on."""
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        parts[name.partition(".")[0]][name] = tensor
    return dict(parts)


def _misfits(given: Mapping[str, Tensor], needed: Mapping[str, Tensor]) -> list[str]:
    reshaped = {name for name in given.keys() & needed if given[name].shape != needed[name].shape}
    return sorted(reshaped | (given.keys() ^ needed))
