"""The list of commands. Each is made from its public call when it is used, and no sooner."""

import ast
from pathlib import Path

import click

import whatwhere as ww
from whatwhere.cli import printers
from whatwhere.cli.printers import result_table

COMMANDS = {
    "demo": printers.print_demo,
    "check": printers.print_check,
    "compare": result_table("summary", "model area layer score low high ceiling normalized p"),
    "partition": result_table("partition", "area part score low high p"),
    "timecourse": result_table("summary", "model area time score p_corrected layer n_above_chance"),
    "searchlight": result_table("summary", "model subject score x y z p_corrected n_above_chance"),
    "fit-encoder": printers.print_encoder,
    "predict": printers.print_predictions,
    "areas": result_table("summary", "area stream ceiling v_score d_score"),
    "train": printers.print_run,
    "probe": result_table(
        "probe", "model pathway task layer accuracy low high chance n_silent osi dsi pattern_cells"
    ),
    "layers": printers.print_layers,
    "similarity": result_table("summary", "model_a pathway_a model_b pathway_b score"),
    "study": printers.print_study,
    "fetch": printers.print_nothing,
}
"""What each command prints. It runs the call of its name: "fit-encoder" runs `ww.fit_encoder`."""
_FORMATS = {"fetch": ("allen", "nsd")}
"""For a command that takes the options of only some data set formats."""
_MAY_ONLY_PRINT = ("check",)
"""Commands that are of use without --out."""


class Commands(click.Group):
    """The commands of `COMMANDS`, which it can list without importing their calls."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return make_command(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, _summary(_call_name(name))) for name in COMMANDS])


def make_command(name: str) -> click.Command:
    """Import a command's call, and make the command from it."""
    from whatwhere.cli.command import CallCommand

    call = getattr(ww, _call_name(name))
    return CallCommand(
        name, call, COMMANDS[name], _FORMATS.get(name), needs_out=name not in _MAY_ONLY_PRINT
    )


def _call_name(command: str) -> str:
    return command.replace("-", "_")


def _summary(call_name: str) -> str:
    """Read the first line of a call's docstring from its source: importing it would load PyTorch."""
    package = Path(ww.__file__).parent
    modules = {
        statement.names[0].name: statement.module
        for statement in _statements(package / "__init__.pyi")
        if isinstance(statement, ast.ImportFrom) and statement.module
    }
    source = package.joinpath(*modules[call_name].split(".")).with_suffix(".py")
    for statement in _statements(source):
        if isinstance(statement, ast.FunctionDef) and statement.name == call_name:
            docstring = ast.get_docstring(statement) or ""
            return docstring.partition("\n")[0].replace("`", "")
    return ""


def _statements(source: Path) -> list[ast.stmt]:
    return ast.parse(source.read_bytes()).body
