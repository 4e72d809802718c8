"""Running a study, and gathering its one report."""

import datetime
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from whatwhere._storage import output
from whatwhere._storage.memory import format_size
from whatwhere._utils.errors import InputError, first_line
from whatwhere._utils.progress import logger
from whatwhere.results.page import write_page
from whatwhere.results.record import base_record
from whatwhere.results.result import Folder, check_output
from whatwhere.studies import analyses, file
from whatwhere.studies.cluster import on_cluster
from whatwhere.studies.plan import Planner
from whatwhere.studies.result import StudyResult
from whatwhere.studies.steps import Step, perform


def study(
    source: Folder,
    out: Folder,
    *,
    quick: bool = False,
    published: bool = False,
    data: Mapping[str, str] | None = None,
    dry_run: bool = False,
    scheduler: str | None = None,
    seed: int = 0,
    device: str | None = None,
    memory: str | None = None,
) -> pd.DataFrame:
    """Do the steps of a study file that are not done yet, and write its report.

    Parameters
    ----------
    source
        A TOML file, "bakhtiari2021", "sarch2023" or "specialisation".
    out
        The folder for the runs, the analyses and the report.
    quick
        Train at the tiny preset, and apply the file's `quick` changes.
    published
        Use published weights in place of runs, and skip what would need training.
    data
        Paths for the study's data, by name.
    dry_run
        Only list the steps, with their rough time and disk.
    scheduler
        A Dask scheduler's address, or "slurm" to start a cluster from the file's [slurm] table.
    seed
        For the analyses. Runs have their own seeds.
    device
        "cpu", "cuda" and so on. By default the best that is present.
    memory
        A limit for each step, such as "8GB".

    Returns
    -------
    DataFrame
        Each analysis and its finding; under `dry_run`, each step with its state, time and disk.
    """
    check_output(out)
    folder = Path(out).expanduser()
    read, home = file.read_study(os.fspath(source), quick=quick, paths=data or {})
    plan = Planner(read, home, folder, published=published, seed=seed)
    steps = list(plan.steps.values())
    pending = _pending(steps)
    if dry_run:
        return pd.DataFrame(
            {
                "step": s.name,
                "state": "to do" if s in pending else "done",
                "time": str(datetime.timedelta(seconds=round(s.seconds))),
                "disk": format_size(s.n_bytes),
            }
            for s in steps
        )
    ended = (
        on_cluster(pending, scheduler, read.slurm, device, memory)
        if scheduler
        else _here(pending, device, memory)
    )
    failures = []
    for count, (step, error) in enumerate(ended, 1):
        logger.info(
            f"Step {count} of {len(pending)} {'failed' if error else 'is done'}: {step.name}"
        )
        failures += [(step, error)] if error else []
    if failures:
        step, error = failures[0]
        raise InputError(
            f"The step '{step.name}' failed: {first_line(error)}. {len(steps) - len(failures)} "
            f"of {len(steps)} steps "
            f"are done and kept in {folder}; mend the cause, and the same command does the rest."
        ) from error
    return _gather(read, plan, folder, quick, seed)


def _pending(steps: Sequence[Step]) -> list[Step]:
    """Those not done, and those whose runs are not. Runs come before the steps that need them."""
    pending: dict[str, Step] = {}
    for step in steps:
        if any(name in pending for name in step.needs) or not step.is_done():
            pending[step.name] = step
    return list(pending.values())


def _here(
    steps: Sequence[Step], device: str | None, memory: str | None
) -> Iterator[tuple[Step, BaseException | None]]:
    """A failure stops only the steps that need the failed one."""
    errors: dict[str, Exception | None] = {}
    for step in steps:
        errors[step.name] = next((errors[name] for name in step.needs if errors.get(name)), None)
        try:
            if errors[step.name] is None:
                perform(step, device, memory)
        except Exception as error:
            errors[step.name] = error
        yield step, errors[step.name]


def _gather(read: file.Study, plan: Planner, folder: Path, quick: bool, seed: int) -> pd.DataFrame:
    chapters = [
        chapter
        for step in plan.steps.values()
        if not isinstance(step.spec, file.Run)
        for chapter in analyses.chapters(step.name, step.spec, list(step.models), step.folder)
    ]
    notes = [
        "This is the quick form of the study. Its networks are tiny and barely trained, and its "
        "results say nothing about brains."
    ] * quick
    notes += [f"Left out, as it would need training: {title}." for title in plan.skipped]
    table = pd.DataFrame(
        {"analysis": c.name, "finding": c.result.finding, "reported": c.reported} for c in chapters
    )
    simulated = any(chapter.result.simulated for chapter in chapters)
    result = StudyResult(
        {"findings": table},
        base_record(seed, notes) | {"dataset": {"name": read.title, "simulated": simulated}},
    )
    with output.replace_contents(folder, result.stored_record()) as stage:
        result.write(stage)
        write_page(result, chapters, stage)
    return table[["analysis", "finding"]] if len(table) else table
