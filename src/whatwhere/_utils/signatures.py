"""A call's options, read from its signature and its NumPy docstring.

The commands and the keys of a study file are both made from these, so an option is declared once.
"""

import dataclasses
import inspect
import os
import typing
from annotationlib import Format, ForwardRef
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

import docstring_parser
from docstring_parser import DocstringStyle

REQUIRED = inspect.Parameter.empty
_MINIMUMS = {"seed": 0, "samples": 1}
_NEVER_PASSED_ON = ("subjects", "areas", "cache")
"""A call declares these itself, where they make sense for it."""


@dataclasses.dataclass(frozen=True)
class Option:
    """A parameter of a call that can be written as text."""

    name: str
    types: tuple[Any, ...]
    """The alternatives that it takes, as `written_types` gives them."""
    default: Any
    description: str
    is_keyword_only: bool

    @property
    def minimum(self) -> int | None:
        """The least value of a whole number, where every call has the same."""
        return _MINIMUMS.get(self.name)


def options_of(call: Callable[..., Any]) -> list[Option]:
    """List the parameters of a function, or the fields of a dataclass.

    One that cannot be written as text, such as a function or a tensor, is for Python alone and is
    left out. So is ``**keywords``.
    """
    descriptions = parameter_descriptions(call)
    options = []
    for name, parameter in inspect.signature(call).parameters.items():
        types = written_types(_evaluated(parameter.annotation, call.__module__))
        if parameter.kind is parameter.VAR_KEYWORD or set(types) <= {NoneType}:
            continue
        is_keyword_only = parameter.kind is parameter.KEYWORD_ONLY
        description = descriptions.get(name, "")
        options.append(Option(name, types, parameter.default, description, is_keyword_only))
    return options


def _evaluated(annotation: Any, module: str) -> Any:
    """Under ``from __future__ import annotations``, an annotation is text."""
    if not isinstance(annotation, str):
        return annotation
    return ForwardRef(annotation, module=module).evaluate(format=Format.FORWARDREF)


def passed_on_options(call: Callable[..., Any], target: Callable[..., Any]) -> list[Option]:
    """List the keywords of `target` that reach it through the ``**keywords`` of `call`."""
    declared = inspect.signature(call).parameters
    return [
        option
        for option in options_of(target)
        if option.is_keyword_only and option.name not in {*declared, *_NEVER_PASSED_ON}
    ]


def open_keywords(call: Callable[..., Any]) -> str | None:
    """Give the name of a call's ``**keywords``, if it has them."""
    for parameter in inspect.signature(call).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            return parameter.name
    return None


def parse_docstring(call: Callable[..., Any]) -> docstring_parser.Docstring:
    """Split a NumPy docstring into its sections. Those of a class's attributes are added."""
    if dataclasses.is_dataclass(call):
        return docstring_parser.parse_from_object(call, DocstringStyle.NUMPYDOC)
    return docstring_parser.parse(inspect.getdoc(call) or "", DocstringStyle.NUMPYDOC)


def parameter_descriptions(call: Callable[..., Any]) -> dict[str, str]:
    """Give each documented parameter's text on one line. An entry may name several: "a, b"."""
    descriptions = {}
    for entry in parse_docstring(call).params:
        for name in entry.arg_name.split(","):
            descriptions[name.strip(" *\\")] = " ".join((entry.description or "").split())
    return descriptions


def written_types(annotation: Any) -> tuple[Any, ...]:
    """Reduce an annotation to those of its alternatives that text can hold.

    They are None, bool, int, float, str, Path and Literal, and list, tuple and dict of such. For
    example ``Dataset | Folder | None`` gives ``(str, Path, NoneType)``.
    """
    origin = get_origin(annotation) or annotation
    arguments = get_args(annotation)
    if isinstance(origin, TypeAliasType):
        return written_types(origin.__value__)
    if origin is Annotated:
        return written_types(arguments[0])
    if origin is Union:
        alternatives = [kind for member in arguments for kind in written_types(member)]
        return tuple(dict.fromkeys(alternatives))
    if annotation is None:
        return (NoneType,)
    if origin in (NoneType, bool, int, float, str, Literal):
        return (annotation,)
    if origin in (os.PathLike, Path):
        return (Path,)
    if origin is Any:
        return (str,)
    if origin is tuple and arguments and Ellipsis not in arguments:
        return _container(tuple, arguments)
    if origin in (list, tuple, Sequence, Collection, Iterable):
        return _container(list, arguments[:1])
    if origin in (dict, Mapping):
        return _container(dict, arguments)
    return ()


def union_of(types: Sequence[Any]) -> Any:
    """Join alternatives into one annotation."""
    return typing.Union[tuple(types)]  # noqa: UP007


def _container(kind: Any, item_annotations: Sequence[Any]) -> tuple[Any, ...]:
    items = [written_types(annotation) for annotation in item_annotations]
    if not items or not all(items):
        return ()
    return (kind[tuple(union_of(types) for types in items)],)
