"""Features made elsewhere, joined to the stimuli of a data set by id."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._io import labelled_arrays
from whatwhere._io.labelled_arrays import LabelledArray
from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest
from whatwhere._storage.memory import Budget
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere._utils.parallel import spans
from whatwhere._utils.vocabulary import NO_PATHWAYS
from whatwhere.datasets.labels import counts_up, stimulus_labels
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.datasets.stimuli.ids import StimulusIndex
from whatwhere.features.stored import StoredLayer, layer_writer
from whatwhere.models.model import Features


class GivenFeatures:
    """Ready features as a source. A layer's ids are `Features.ids`, or its index."""

    def __init__(
        self,
        features: Features,
        stimuli: Sequence[Stimulus],
        budget: Budget,
        *,
        cache: Cache,
    ) -> None:
        self.cache = cache
        self.name = features.name
        self.budget = budget
        self.layers: dict[str, FloatArray] = {}
        self._rows: dict[str, IntArray] = {}
        self._digests: dict[str, str] = {}
        if not len(features.layers):
            raise InputError(f"{self.name} has no layers; give a dict of arrays by name.")
        if isinstance(features.layers, pd.DataFrame | np.ndarray):
            raise InputError(f"The layers of {self.name} must be a dict, as in {{'layer': table}}.")
        index = StimulusIndex(stimuli)
        ids = None if features.ids is None else labelled_arrays.as_texts(features.ids)
        for name, given in features.layers.items():
            origin = f"Layer {name} of {self.name}"
            layer = _as_layer(given, origin)
            self.layers[name] = layer.values
            self._rows[name] = stimulus_rows(layer, ids, index, self.name)
            self._require_finite(name, stimuli, origin)
            self._digests[name] = digest(layer.values, self._rows[name])

    def _batches(self, layer: str) -> Iterator[FloatArray]:
        """The layer's rows in the order of the stimuli, a few at a time."""
        rows = self._rows[layer]
        for part in spans(len(rows), self.budget.how_many(4 * self.n_bytes(layer, 1), 256)):
            yield self.layers[layer][rows[part]]

    def _require_finite(self, layer: str, stimuli: Sequence[Stimulus], origin: str) -> None:
        batches = (np.isfinite(batch).reshape(len(batch), -1) for batch in self._batches(layer))
        finite = np.concatenate([batch.all(axis=1) for batch in batches])
        if not finite.all():
            gaps = some(stimuli[position].label for position in np.flatnonzero(~finite).tolist())
            raise InputError(
                f"{origin} has missing (masked, empty or NaN) or infinite values for {gaps}. A "
                "model needs every feature of every stimulus: fill them in, or drop those features."
            )

    def pathway(self, layer: str) -> str:
        return NO_PATHWAYS

    def key(self, layer: str, stimuli_digest: str) -> str:
        return digest("given", layer, self._digests[layer])

    def n_bytes(self, layer: str, n_stimuli: int) -> int:
        return 4 * n_stimuli * self.layers[layer][0].size

    def stored(
        self, stimuli: Sequence[Stimulus], stimuli_digest: str, layers: Iterable[str] | None = None
    ) -> Iterator[tuple[str, StoredLayer]]:
        for name in self.layers if layers is None else layers:
            self.cache.reserve(self.n_bytes(name, len(stimuli)), f"Storing {name} of {self.name}")
            shape = (len(stimuli), *self.layers[name].shape[1:])
            with layer_writer(self.cache, self.key(name, stimuli_digest), shape) as writer:
                for batch in self._batches(name):
                    writer.write(batch.astype(np.float32))
            yield name, StoredLayer(writer.entry)
        self.cache.trim()

    def record(self) -> dict[str, Any]:
        content_digest = digest(self._digests)
        return {
            "weights_digest": content_digest,
            "provenance": f"features made elsewhere; digest {content_digest[:12]}",
            "input": None,
            "layers": list(self.layers),
            "citation": "",
        }


def _as_layer(given: Any, origin: str) -> LabelledArray:
    if isinstance(given, pd.Series):
        given = given.to_frame(name=0)
    if isinstance(given, pd.DataFrame):
        return labelled_arrays.from_table(given, origin)
    if labelled_arrays.is_xarray(given):
        given = given.transpose(labelled_arrays.stimulus_dimension(given) or given.dims[0], ...)
    values = np.atleast_1d(labelled_arrays.as_numbers(given, origin))
    return LabelledArray(values, labelled_arrays.first_axis_labels(given))


def stimulus_rows(
    layer: LabelledArray,
    ids: list[str] | None,
    index: StimulusIndex,
    name: str,
    noun: str = "features",
) -> IntArray:
    """(n_stimuli,) the layer's row for each stimulus. Rows of other stimuli are left out."""
    origin = f"the features {name}"
    found = stimulus_labels(layer.rows, index, origin, numbers=True)
    if ids is not None:
        if len(ids) != len(layer.values):
            raise InputError(
                f"A layer of {name} has {len(layer.values):,} rows, and needs one row for each "
                f"of its {len(ids):,} ids."
            )
        positions = index.find(ids, origin)
        labelled = found and not counts_up(layer.rows[found[0]], [0])
        if found and labelled and not np.array_equal(found[1], positions):
            raise InputError(
                f"The index of a layer of {name} and its `ids` name different stimuli for the "
                "same rows. Leave out `ids`, or pass the layer's .to_numpy()."
            )
    elif found:
        ids = layer.rows[found[0]]
        positions = found[1]
    else:
        ids = [str(row) for row in range(len(layer.values))]
        positions = np.full(len(ids), -1)
        if all(counts_up(texts, [0]) for texts in layer.rows.values()):
            positions = _numbered_stimuli(ids, index.stimuli)

    rows = np.full(len(index.stimuli), -1)
    for row, position in enumerate(positions.tolist()):
        if position >= 0 and rows[position] >= 0:
            raise InputError(
                f"{name} has two rows for one stimulus, '{ids[rows[position]]}' and '{ids[row]}'; "
                "give no id twice."
            )
        if position >= 0:
            rows[position] = row
    if (rows < 0).any():
        missing = some(
            index.stimuli[position].label for position in np.flatnonzero(rows < 0).tolist()
        )
        advice = "name its rows with `ids`, or with an index"
        if noun != "features" and (rows >= 0).any():
            advice = "every stimulus of the data set needs one"
        raise InputError(f"{name} has no {noun} for {missing}; {advice}.")
    return rows


def _numbered_stimuli(numbers: list[str], stimuli: Sequence[Stimulus]) -> IntArray:
    """Rows without ids are stimuli "0", "1" ..., unless the stimuli's order says otherwise."""
    known = {stimulus.label: position for position, stimulus in enumerate(stimuli)}
    positions = np.array([known.get(number, -1) for number in numbers], np.int64)
    in_order = (np.diff(positions[positions >= 0]) > 0).all()
    return positions if in_order else np.full(len(numbers), -1)
