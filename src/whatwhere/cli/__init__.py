"""The `whatwhere` command. Heavy libraries are imported inside commands, so that help is quick."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

import whatwhere as ww
from whatwhere._utils.errors import InputError
from whatwhere._utils.limits import usable_cores
from whatwhere._utils.progress import SPELL_OUT
from whatwhere.cli import jobs, models, scoring

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    models.demo,
    scoring.check,
    scoring.compare,
    scoring.areas,
    models.train,
    models.probe,
    scoring.layers,
    scoring.similarity,
    jobs.study,
    jobs.fetch,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"whatwhere {ww.__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Train models of the ventral and dorsal streams, and score any network against brains."""


def _suit_machine() -> None:
    # On Windows, a redirected stream has a code page that lacks τ and many users' names.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=SPELL_OUT)
    # PyTorch and BLAS do not see a container's quota. They read this when they load, which is later.
    n_cores = usable_cores()
    if n_cores < (os.process_cpu_count() or 1):
        os.environ.setdefault("OMP_NUM_THREADS", str(n_cores))


def main() -> None:
    _suit_machine()
    # The libraries make many objects as they load, and looking through them for cycles, then and
    # again at exit, slows a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="whatwhere")
    except (InputError, OSError) as error:
        if isinstance(error, OSError) and error.strerror:
            sys.exit(f"Error: {error.strerror}{f' ({error.filename})' if error.filename else ''}.")
        sys.exit(f"Error: {error}")
