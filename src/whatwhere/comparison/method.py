"""What a method of scoring models against brains must provide, and the table of methods."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from whatwhere._storage.cache import Cache
from whatwhere._storage.memory import Budget
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError, require_known
from whatwhere._utils.registry import Registry
from whatwhere.comparison.dependence import Dependence
from whatwhere.comparison.scores import AreaFacts, ModelScores
from whatwhere.datasets.dataset import Dataset
from whatwhere.results.parts import Methods, Section
from whatwhere.results.result import Result

if TYPE_CHECKING:
    # These load PyTorch, which the report of a stored result does not need.
    from whatwhere.features.source import FeatureSource
    from whatwhere.models.model import Model

DEFAULT_PROTOCOL = "default"
METHODS: Registry[type[Method]] = Registry(
    "method",
    "whatwhere.methods",
    {
        "rsa": "whatwhere.comparison.rsa.method:RSA",
        "rsa/paper": "whatwhere.comparison.rsa.paper:PaperRSA",
        "cka": "whatwhere.comparison.cka.method:CKA",
        "reweighted-rsa": "whatwhere.comparison.reweighted.method:ReweightedRSA",
        "encoding": "whatwhere.comparison.encoding.method:Encoding",
        "encoding/paper": "whatwhere.comparison.encoding.paper:PaperEncoding",
    },
)


@dataclass(frozen=True)
class Job:
    """What one call of `compare` gives its method, besides the data set."""

    dependence: Dependence
    """Whether a movie or drift ties the stimuli together. Splits and nulls must allow for it."""
    stimuli_digest: str
    """Names the data set's stimuli in the cache."""
    seed: int
    device: str | None
    budget: Budget
    cache: Cache
    given: Iterable[FeatureSource] = ()
    """Models that get no rows: each other model is scored by what it adds to these. Going through
    them loads them one at a time, and may be done more than once. Falsy if there are none."""


class Scorer(ABC):
    """A method set up for one data set. It scores one model at a time, and keeps none."""

    metric: str
    score_range: tuple[float, float] = (-np.inf, np.inf)
    supports_given: ClassVar[bool] = False
    """Whether it scores what a model adds to `Job.given`. If not, such a job is refused."""

    def __init__(self, dataset: Dataset, job: Job) -> None:
        if job.given and not self.supports_given:
            raise InputError(
                "This method cannot say what a model adds to the given ones. Leave `given` "
                "(--given) out, or use the method 'rsa', 'cka' or 'encoding' with the default "
                "protocol."
            )
        self.dataset = dataset
        self.job = job
        self.areas: dict[str, AreaFacts] = {}
        """Those that are scored."""
        self.notes: list[str] = []
        self.settings: dict[str, object] = {}
        """For the result's record, from which the methods text is written."""
        self.responses_digest = ""

    @abstractmethod
    def score(self, source: FeatureSource) -> ModelScores:
        """Score every layer of one model in each subject of each of `areas`."""

    def arrays(self) -> dict[str, np.ndarray]:
        """Give the arrays of the brain's side that are kept with the result."""
        return {}

    def to_ratio_scale(self, scores: FloatArray) -> FloatArray:
        """Take scores to a scale on which noise in the responses is a common factor."""
        return scores

    def revise_tables(self, tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        """Add to, or change, the tables that every method gets."""
        return tables


@dataclass(frozen=True)
class Method(ABC):
    """A way of scoring models against brain areas.

    A subclass is a frozen dataclass. Its fields are its options, which it checks in
    ``__post_init__``. It sets `name` and defines `prepare`; the rest is optional.

    Examples
    --------
    >>> import whatwhere as ww
    >>> from whatwhere.comparison.rsa.method import RSA
    >>> method = RSA(metric="spearman")
    >>> isinstance(method, ww.Method), method.name
    (True, 'rsa')
    """

    name: ClassVar[str]
    """As given to ``compare(method=...)`` and stored with a result."""
    protocol: ClassVar[str] = DEFAULT_PROTOCOL
    """As given to ``compare(protocol=...)``, for a variant of the method called `name`."""
    preface: ClassVar[str] = "With no stimuli held out"
    """The words that open the finding if the method is not `held_out`."""
    held_out: ClassVar[bool] = True
    """Whether a layer is chosen on other data than it is scored on. Our tests need that."""
    plots_normalized: ClassVar[bool] = False
    """Whether figures show each score as a share of its ceiling."""
    ratio_scale: ClassVar[str] = ""
    """For the methods text: what `Scorer.to_ratio_scale` turns scores into."""

    @abstractmethod
    def prepare(self, dataset: Dataset, job: Job) -> Scorer:
        """Work out the brain's side, once for all models.

        Parameters
        ----------
        dataset
            The stimuli and responses.
        job
            The dependence between stimuli, the seed, the device, the memory budget and the cache.

        Returns
        -------
        Scorer
            Its ``score(source)`` is called for each model in turn.
        """

    def adapt(self, model: Model) -> Model:
        """Change a network's input or layers before it is run.

        Parameters
        ----------
        model
            The network as it was loaded.

        Returns
        -------
        Model
            By default the same one.
        """
        return model

    @classmethod
    def methods_text(cls, result: Result) -> Methods:
        """Say how the scores were made, for the report's methods paragraph.

        Parameters
        ----------
        result
            A comparison by this method, perhaps reopened from a folder.

        Returns
        -------
        Methods
            The sentences, and the references that they cite.
        """
        return Methods(f"Models were scored by the method '{result.record['settings']['method']}'.")

    @classmethod
    def sections(cls, result: Result) -> Iterable[Section]:
        """Add to the sections that every comparison's report has.

        Parameters
        ----------
        result
            A comparison by this method, perhaps reopened from a folder.

        Returns
        -------
        Iterable of Section
            By default none.
        """
        return ()


def register_method[M: Method](method: type[M]) -> type[M]:
    """Make a method known to `compare` by its name, and to the reports of stored results.

    Parameters
    ----------
    method
        A subclass of `Method`.

    Returns
    -------
    type
        The same class, so that this can be used as a decorator.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> import whatwhere as ww
    >>> from whatwhere.comparison.rsa.method import RSA
    >>> @ww.register_method
    ... @dataclass(frozen=True)
    ... class SpearmanRSA(RSA):
    ...     name = "spearman-rsa"
    ...     metric: str = "spearman"
    """
    if not (isinstance(method, type) and issubclass(method, Method) and hasattr(method, "name")):
        raise InputError(
            f"register_method got {method!r}. It needs a subclass of ww.Method that sets `name`."
        )
    METHODS.register(_key(method.name, method.protocol), method)
    return method


def choose_method(method: str | Method, protocol: str, options: dict[str, object]) -> Method:
    """Give the method that the keywords of `compare` stand for, with these `options` set."""
    if isinstance(method, str):
        chosen = _by_name(method, protocol)()
    elif not isinstance(method, Method):
        raise InputError(f"The method must be a name or an instance of ww.Method, not {method!r}.")
    elif protocol not in (DEFAULT_PROTOCOL, method.protocol):
        raise InputError(
            f"{type(method).__name__} does not follow the protocol '{protocol}'. Give the method "
            f"by its name, '{method.name}', or leave the protocol out."
        )
    else:
        chosen = method
        if _key(method.name, method.protocol) not in METHODS:
            # The result's report will look its text up by name.
            register_method(type(method))

    known = {field.name for field in fields(chosen)}
    for option in options:
        if option not in known:
            raise InputError(f"The method '{chosen.name}' has no choice of {option}; leave it out.")
    return replace(chosen, **options)


def method_of(result: Result) -> type[Method]:
    """Give the method that made a comparison, or a plain stand-in if it is not installed here."""
    settings = result.record["settings"]
    key = _key(settings["method"], settings["protocol"])
    if key in METHODS:
        return METHODS[key]
    return Method if settings["held_out"] else _NotHeldOut


class _NotHeldOut(Method):
    held_out = False


def _by_name(name: str, protocol: str) -> type[Method]:
    require_known("method", name, METHODS)
    variants = [key.removeprefix(f"{name}/") for key in METHODS if key.startswith(f"{name}/")]
    require_known("protocol", protocol, [DEFAULT_PROTOCOL, *variants])
    return METHODS[_key(name, protocol)]


def _key(name: str, protocol: str) -> str:
    return name if protocol == DEFAULT_PROTOCOL else f"{name}/{protocol}"
