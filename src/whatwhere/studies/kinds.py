"""The kinds of analysis. Each is a call, and that call's keywords are its keys in a study file."""

import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import whatwhere as ww
from whatwhere._utils.signatures import Option, options_of, passed_on_options

_SUPPLIED = {
    "models",
    "model",
    "runs",
    "dataset",
    "data",
    "seed",
    "device",
    "memory",
    "cache",
    "out",
}
"""Parameters whose values the study gives to a call, so that they are not passed on as written."""
_CHOSEN_BY_WRAPPERS = ("areas", "controls", "given", "reference")


@dataclass(frozen=True)
class Kind:
    """A call that makes a result. Its parameters say what it needs of the study.

    `models` gets what loads each model by its name, `runs` the folders of the study's runs by name, and
    `dataset` the opened data set.
    """

    call_name: str
    """As "module:function". It is imported when a study uses it."""
    wraps_compare: bool = False
    """Whether its ``**keywords`` go to `compare`, on areas that it chooses itself."""
    groups_seeds: bool = False
    """Whether the seeds of a run are one model to it, and not several."""

    @property
    def call(self) -> Callable[..., Any]:
        return pkgutil.resolve_name(self.call_name)

    def takes(self, parameter: str) -> bool:
        """Whether the call has this parameter, or passes it on."""
        if parameter in inspect.signature(self.call).parameters:
            return True
        return self.wraps_compare and parameter in ("seed", "device", "memory", "cache")

    def options(self) -> list[Option]:
        """List the keywords that a study file may set."""
        options = options_of(self.call)
        if self.wraps_compare:
            options += [
                option
                for option in KINDS["compare"].options()
                if option.name not in _CHOSEN_BY_WRAPPERS
            ]
        return [option for option in options if option.name not in _SUPPLIED]

    def reading_options(self) -> list[Option]:
        """List the keywords of `load_dataset` that a study file may set, such as `window`."""
        if self.wraps_compare:
            return KINDS["compare"].reading_options()
        return passed_on_options(self.call, ww.load_dataset) if self.takes("dataset") else []


PROBE = "probe"
KINDS = {
    "compare": Kind("whatwhere:compare", groups_seeds=True),
    "partition": Kind("whatwhere:partition"),
    "timecourse": Kind("whatwhere:timecourse", groups_seeds=True),
    "searchlight": Kind("whatwhere:searchlight", groups_seeds=True),
    "fit-encoder": Kind("whatwhere:fit_encoder"),
    "areas": Kind("whatwhere:areas"),
    "similarity": Kind("whatwhere:similarity"),
    "units": Kind("whatwhere:dorsal_units"),
    PROBE: Kind("whatwhere:probe"),
    "objectives": Kind("whatwhere.studies.objectives.compare:compare_objectives"),
    "seeds": Kind("whatwhere.studies.over_runs:compare_seeds", wraps_compare=True),
    "training": Kind("whatwhere.studies.over_runs:compare_snapshots", wraps_compare=True),
}
