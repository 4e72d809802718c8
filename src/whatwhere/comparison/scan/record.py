"""What a time course or a searchlight records, and its notes on the design."""

from collections.abc import Iterator, Sequence
from typing import Any

from whatwhere._utils.errors import some
from whatwhere.comparison.record import dataset_record
from whatwhere.comparison.rsa.unequal_repeats import notes_on_unequal_repeats
from whatwhere.comparison.scan.scan import Scan
from whatwhere.results.record import base_record
from whatwhere.stats import design
from whatwhere.stats.fixed_design import MIN_FOR_HALVES


def scan_record(scan: Scan, settings: dict[str, Any], notes: Sequence[str]) -> dict[str, Any]:
    """Give the result's record, with a task's `settings` and `notes`."""
    dependence = scan.job.dependence
    shared = [*scan.dataset.notes, *dependence.notes, *scan.layers.notes, *_notes_on_size(scan)]
    shared += notes_on_unequal_repeats(scan.dataset, scan.options.distance)
    record = base_record(scan.job.seed, [*shared, *notes])
    record["settings"] = {
        "metric": scan.options.metric,
        "distance": scan.options.distance,
        "readout": scan.options.readout,
        "independent": scan.options.independent,
        **dependence.settings(),
        "fixed_design": scan.fixed,
        "splits": design.N_SPLITS,
        "null_draws": scan.n_null,
        "subsets": len(scan.brain.subsets),
        "has_choice": bool(scan.layers.with_choice),
        "seeds": scan.layers.seeds,
        **settings,
    }
    record["dataset"] = dataset_record(scan.dataset, stimuli_digest=scan.job.stimuli_digest)
    record["models"] = scan.layers.records
    return record


def _notes_on_size(scan: Scan) -> Iterator[str]:
    dependence = scan.job.dependence
    if len(scan.brain.subsets) > 1:
        yield (
            f"The {len(scan.dataset.stimuli):,} stimuli are scored in {len(scan.brain.subsets)} "
            "disjoint subsets, and the scores averaged."
        )
    if scan.fixed:
        yield (
            f"There are {scan.most_stimuli} stimuli, too few to generalise to new ones. They "
            "are taken as fixed by design: the results hold for these stimuli only."
        )
    if scan.most_stimuli < MIN_FOR_HALVES and scan.layers.with_choice:
        yield (
            f"Choosing a layer within one subject needs {MIN_FOR_HALVES} stimuli, so such "
            f"scores of {some(scan.layers.with_choice)} are left empty. Name one layer."
        )
    if scan.n_null or not scan.options.permutations:
        return
    if scan.most_stimuli < design.MIN_FOR_HELD_OUT:
        yield (
            f"There are {scan.most_stimuli} stimuli, and a corrected test needs "
            f"{design.MIN_FOR_HELD_OUT}: p is left empty."
        )
    elif dependence.timeline is not None:
        yield (
            f"The test needs {design.MIN_BLOCKS} blocks in one clip, so p is left empty. "
            "Smooth features score above zero on a movie whatever their content."
        )
