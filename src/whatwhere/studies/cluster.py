"""Running a study's steps on a Dask cluster, whose workers share this machine's folders."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from whatwhere._utils.errors import InputError, first_line
from whatwhere._utils.extras import import_extra
from whatwhere._utils.progress import logger
from whatwhere.studies.steps import Resources, Step, perform

SLURM = "slurm"
_LOOPBACK = "127.0.0.1:0"
_SLURM_KEYS = ("jobs", "cores", "memory", "queue", "account", "walltime", "interface", "gpus")


def perform_on_cluster(
    steps: Sequence[Step], resources: Resources, scheduler: str, slurm: Mapping[str, Any]
) -> Iterator[tuple[Step, BaseException | None]]:
    """Yield each step as it ends, with its error. Dask gives a lost worker's step to another."""
    with _connect(scheduler, slurm) as client:
        from distributed import as_completed

        futures: dict[str, Any] = {}
        for step in steps:
            needed = [futures[name] for name in step.needs if name in futures]
            futures[step.name] = client.submit(perform, step, resources, *needed, pure=False)
        steps_by_key = {futures[step.name].key: step for step in steps}
        for future in as_completed(futures.values(), loop=client.loop):
            is_cancelled = future.status == "cancelled"
            error = InputError("It was cancelled.") if is_cancelled else future.exception()
            yield steps_by_key[future.key], error


def slurm_options(table: Mapping[str, Any]) -> tuple[int, dict[str, Any]]:
    """Give the number of jobs, and what SLURMCluster takes. A study cannot add shell commands."""
    for key, value in table.items():
        if key not in _SLURM_KEYS or not re.fullmatch(r"[\w.:,-]+", str(value)):
            raise InputError(
                f"In the study, slurm.{key} must be one word, for one of {', '.join(_SLURM_KEYS)}."
            )
    for key in ("cores", "memory"):
        if key not in table:
            raise InputError(f"In the study, slurm.{key} is needed.")
    options = {key: value for key, value in table.items() if key not in ("jobs", "gpus")}
    options |= {
        # A worker runs one step at a time, and that step uses all the cores of its job.
        "cores": 1,
        "job_cpu": table["cores"],
        "processes": 1,
        "nanny": False,
        "job_extra_directives": [f"--gpus={table['gpus']}"] if "gpus" in table else [],
        "security": True,
        # Dask serves plain HTTP even without its dashboard, so that is kept to loopback.
        "scheduler_options": {"dashboard": False, "dashboard_address": _LOOPBACK},
        "worker_extra_args": ["--no-dashboard", "--dashboard-address", _LOOPBACK],
    }
    if "walltime" not in table:
        # dask-jobqueue would ask for 30 minutes.
        options["job_directives_skip"] = ["#SBATCH -t "]
        logger.info(
            "The study has no slurm.walltime, so its jobs get the queue's default time limit."
        )
    return int(table.get("jobs", 1)), options


@contextlib.contextmanager
def _connect(scheduler: str, slurm: Mapping[str, Any]) -> Iterator[Any]:
    """Yield a Dask client, having started the cluster if `scheduler` is "slurm"."""
    distributed = import_extra("distributed")
    with contextlib.ExitStack() as stack:
        cluster: Any = scheduler
        if scheduler == SLURM:
            n_jobs, options = slurm_options(slurm)
            cluster = stack.enter_context(import_extra("dask_jobqueue").SLURMCluster(**options))
            cluster.adapt(minimum_jobs=0, maximum_jobs=n_jobs)
        try:
            client = stack.enter_context(distributed.Client(cluster, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(
                f"The scheduler {scheduler} cannot be reached ({first_line(error)})."
            ) from error
        yield client
