"""From the options of a call to the arguments and flags of a command."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click

from whatwhere._utils.errors import InputError
from whatwhere._utils.signatures import REQUIRED, Option, written_types

_SPELLINGS = {
    "models": ["--model", "-m"],
    "model": ["--model", "-m"],
    "subjects": ["--subjects", "--subject"],
    "areas": ["--areas", "--area", "--regions", "--region"],
    "layers": ["--layers", "--layer"],
    "show_all": ["--all"],
}
"""Any other keyword is spelt with hyphens: `depth_model` is --depth-model."""
_METAVARS = {
    "models": "MODEL",
    "model": "MODEL",
    "given": "MODEL",
    "reference": "MODEL",
    "stimuli": "DIR",
    "out": "DIR",
    "memory": "SIZE",
    "window": "START STOP",
    "span": "START STOP",
}
_NEVER_ARGUMENTS = ("models", "task", "out")
"""Python takes these by position, and a command by name."""


def is_argument(option: Option) -> bool:
    """Whether a command takes it by position, as it does what stands before a call's ``*``."""
    return not option.is_keyword_only and option.name not in _NEVER_ARGUMENTS


def spellings(name: str) -> list[str]:
    """Give the flags for a keyword."""
    return _SPELLINGS.get(name, [f"--{name.replace('_', '-')}"])


def help_text(description: str, keywords: Collection[str]) -> str:
    """Take the markup out of a docstring's text, and spell the `keywords` in it as flags."""

    def plain(match: re.Match[str]) -> str:
        return spellings(match[1])[0] if match[1] in keywords else match[1]

    return re.sub(r"`+([^`]+)`+", plain, description)


def make_argument(option: Option) -> click.Argument:
    """Make a positional argument, which is repeated if the call takes a list."""
    listed = _alternative(option.types, list)
    return click.Argument(
        [option.name],
        required=option.default is REQUIRED,
        nargs=-1 if listed else 1,
        callback=_as_list if listed else None,
        type=_value_type(_item_types(listed) if listed else option.types),
        metavar=argument_name(option),
    )


def argument_name(option: Option) -> str:
    """Give an argument's name in the line of usage."""
    name = option.name.upper()
    return name if option.default is REQUIRED else f"[{name}]"


def make_flag(option: Option, text: str) -> click.Option:
    """Make the flag for a keyword, with `text` as its help. Its form follows from the type."""
    flags = spellings(option.name)
    if bool in option.types:
        if option.default is not False:
            flags = [f"{flags[0]}/--no-{flags[0].removeprefix('--')}"]
        default = option.default if isinstance(option.default, bool) else None
        return click.Option(
            [*flags, option.name], is_flag=True, default=default, show_default=True, help=text
        )

    form: dict[str, Any] = {"metavar": _METAVARS.get(option.name)}
    fixed = _alternative(option.types, tuple)
    listed = _alternative(option.types, list)
    if fixed:
        form["type"] = click.Tuple([_value_type(written_types(item)) for item in get_args(fixed)])
    elif listed:
        item_types = _item_types(listed)
        form["multiple"] = True
        # A path may hold a comma.
        if Path in item_types:
            form |= {"type": _value_type(item_types), "callback": _as_list}
            text += " Repeat it for each."
        else:
            form |= {"type": CommaList(_value_type(item_types)), "callback": _joined}
    elif _alternative(option.types, dict):
        form |= {"multiple": True, "metavar": "NAME=VALUE", "callback": split_pairs}
    else:
        form["type"] = _value_type(option.types, option.minimum)
        if isinstance(form["type"], click.IntRange):
            form["metavar"] = "INTEGER"

    # The call applies its default itself, so the default is only shown.
    if option.default not in (REQUIRED, None, (), ""):
        text += f"  [default: {option.default}]"
    required = option.default is REQUIRED
    return click.Option([*flags, option.name], required=required, help=text, **form)


class CommaList(click.ParamType):
    """Several values in one word, as in V1,V2."""

    name = "list"

    def __init__(self, item_type: click.ParamType) -> None:
        self._item_type = item_type

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        item = self._item_type.get_metavar(param, ctx) or self._item_type.name.upper()
        return f"{item},..."

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> list[Any]:
        words = [word.strip() for word in value.split(",")]
        return [self._item_type.convert(word, param, ctx) for word in words if word]


def split_pairs(_: click.Context, flag: click.Parameter, pairs: Sequence[str]) -> dict[str, str]:
    """Read the words of a repeated NAME=VALUE flag."""
    values = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"{flag.opts[0]} takes NAME=VALUE; not '{pair}'.")
        values[name.strip()] = value.strip()
    return values


def _as_list(_: click.Context, __: click.Parameter, values: Sequence[Any]) -> list[Any]:
    return list(values)


def _joined(_: click.Context, __: click.Parameter, lists: Sequence[list[Any]]) -> list[Any] | None:
    return [value for values in lists for value in values] or None


def _alternative(types: Sequence[Any], container: type) -> Any:
    """Find the list, tuple or dict among an option's types; None if it has none."""
    return next((kind for kind in types if get_origin(kind) is container), None)


def _item_types(listed: Any) -> tuple[Any, ...]:
    return written_types(get_args(listed)[0])


def _value_type(types: Sequence[Any], minimum: int | None = None) -> click.ParamType:
    """Choose the type of one word. Where the call takes text, the call reads the text itself."""
    choices = [value for kind in types if get_origin(kind) is Literal for value in get_args(kind)]
    if Path in types:
        return click.Path(readable=False)
    if str in types:
        return click.STRING
    if choices:
        return click.Choice(choices)
    if float in types:
        return click.FLOAT
    if int in types:
        return click.INT if minimum is None else click.IntRange(min=minimum)
    return click.STRING
